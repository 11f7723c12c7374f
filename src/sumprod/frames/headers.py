"""Which column holds which variable. A header that was probably meant for a variable is never passed over."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from sumprod.errors import EvidenceError, QueryError, UnknownNameError, listing
from sumprod.frames.sources import Source
from sumprod.model.states import loose
from sumprod.model.variables import Variables

# The least share of their letters that two names have in common if one is taken for a slip of the other.
_NEAR = 0.75
# The fewest letters of a header that is taken for the start of a name, as Temp is of temperature.
_SHORTEST_ABBREVIATION = 4
_ASIDE = re.compile(r"\s*[(\[][^\d()\[\]]*[)\]]\s*$")


def place_of(name: object, source: Source) -> int:
    """The place of one column. A name matches exactly, or else without regard to case or outer spaces."""
    text = str(name)
    places = [place for place, header in enumerate(source.names) if header == text]
    places = places or [place for place, header in enumerate(source.names) if loose(header) == loose(text)]
    if len(places) > 1:
        raise UnknownNameError(f"{len(places)} columns of {source.title} are called {text!r}. Rename all but one.")
    if not places:
        raise UnknownNameError(f"There is no column {text!r} in {source.title}. It has {listing(source.names)}.")
    return places[0]


def headed(source: Source, variables: Variables, columns: Any) -> Source:
    """The table below any title that only the model can tell from a header, as one above a single column."""
    if not source.is_text:
        return source
    paired = {loose(str(header)) for header in columns} if isinstance(columns, Mapping) else set()
    return source.below_title(lambda cell: loose(cell) in paired or _variable_called(cell, variables) is not None)


def match_headers(
    source: Source,
    variables: Variables,
    columns: Mapping[Any, Any] | None = None,
    absent: Collection[int] = (),
    reserved: Collection[int] = (),
) -> dict[int, int]:
    """The place of the column of each variable that has one.

    Parameters
    ----------
    columns
        `{header: variable}` for the headers that are not a variable's name, and `{header: None}` for any to leave out.
    absent
        The variables that need no column, so that no header is taken for a slip of their names.
    reserved
        The places of columns that have another use.
    """
    if columns is not None and not isinstance(columns, Mapping):
        raise QueryError(f"columns takes a dict, {{header: variable}}, not a {type(columns).__name__}.")
    given: dict[int, Any] = {}
    for header, name in (columns or {}).items():
        if given.setdefault(place_of(header, source), name) != name:
            raise QueryError(f"The column {header!r} of {source.title} is given two different uses. Keep one.")
    places: dict[int, int] = {}
    strangers = []
    for place, header in enumerate(source.names):
        if place in reserved and given.get(place) is not None:
            raise QueryError(f"The column {header!r} cannot hold both the weights and {given[place]!r}.")
        if place in reserved or given.get(place, header) is None:
            continue
        variable = variables.find(given[place]) if place in given else _variable_called(header, variables)
        if variable is None:
            strangers.append(header)
        elif places.setdefault(variable, place) != place:
            raise EvidenceError(
                f"The columns {source.names[places[variable]]!r} and {header!r} of {source.title} both hold "
                f"{variables[variable]!r}. Rename one, or leave it out."
            )
    if strangers or source.index_names:
        missing = [name for variable, name in enumerate(variables) if variable not in places and variable not in absent]
        if missing:
            _check_strangers(source, strangers, missing, variables)
    if not places:
        raise EvidenceError(
            f"No column of {source.title} matches a variable. The columns are {listing(source.names)}, and the "
            f"variables are {listing(variables)}. The first row must be the header. Pair other names with "
            "columns={header: variable}, or --column HEADER=VARIABLE."
        )
    return places


def _variable_called(header: str, variables: Variables) -> int | None:
    if header in variables.named:
        return variables.named[header][0]
    # `find` would search for a hint to give with its error.
    if not variables.blocks and loose(header) not in variables._loose_named:
        return None
    try:
        return variables.find(header)
    except UnknownNameError:
        return None


def _check_strangers(source: Source, strangers: list[str], missing: list[str], variables: Variables) -> None:
    by_letters = {_letters(name): name for name in missing}
    for name in source.index_names:
        if _letters(name) in by_letters:
            raise EvidenceError(f"{name!r} is the index of the table, not a column. Use reset_index() to make it one.")
    for header in strangers:
        # The column of an earlier prediction.
        if any(header[:place] in variables for place, letter in enumerate(header) if letter == "="):
            continue
        near = _nearest(_letters(header), by_letters) or _nearest(_letters(_ASIDE.sub("", header)), by_letters)
        if near:
            name = by_letters[near]
            raise EvidenceError(
                f"The column {header!r} of {source.title} nearly matches the variable {name!r}, which has no column. "
                f"To use it, give columns={{{header!r}: {name!r}}} or --column '{header}={name}'. To leave it out, "
                f"give columns={{{header!r}: None}} or --ignore '{header}'."
            )


def _letters(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


def _nearest(text: str, names: Collection[str]) -> str | None:
    if text in names:
        return text
    longer = (name for name in names if len(text) >= _SHORTEST_ABBREVIATION and name.startswith(text))
    return next(iter(difflib.get_close_matches(text, names, 1, _NEAR) or longer), None)
