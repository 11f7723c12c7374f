"""Finds the variables of a table that has no model yet: each column's states, or its intervals."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import EvidenceError, QueryError, UnknownNameError
from sumprod.frames.cells import marks_by_column
from sumprod.frames.encoding import LEAST_THREADED_ROWS, Weigher
from sumprod.frames.headers import place_of
from sumprod.frames.labels import as_arrow
from sumprod.frames.numerals import number_in
from sumprod.frames.reading import open_table, stacked
from sumprod.frames.sources import Batch, Column, Source
from sumprod.learn.domains import Finder
from sumprod.model import options
from sumprod.model.states import Intervals, States, as_states
from sumprod.runtime.threads import for_each

DEFAULT_BINS = 5
# States depend on the whole of a column, so there is no use in short batches.
_ROWS_AT_ONCE = 1 << 30
_NO_HEADER = "If there is no header, give --no-header, or sp.csv_file(path, header=False) in Python."


class Columns(NamedTuple):
    """A table as variables."""

    names: list[str]
    states: list[States]
    positions: list[Ints]  # For each variable, each row's state, or UNOBSERVED.
    weights: Floats | None


def read_columns(data: Any, *, drop: Any, blanks: Any, bins: Any, states: Any, weights: Any) -> Columns:
    """Make a variable of each column. The options are those of `chow_liu`."""
    source = open_table(data).without_empty_rows()
    weigher, marks = Weigher(weights, source), marks_by_column(blanks, source)
    dropped = [drop] if isinstance(drop, str) or not isinstance(drop, Iterable) else drop
    skipped = {*weigher.places, *(place_of(name, source) for name in dropped if name is not None)}
    places = [place for place in range(len(source.names)) if place not in skipped]
    names = [source.names[place].strip() for place in places]
    _check_names(names, source)
    chosen = dict(bins) if isinstance(bins, Mapping) else {...: bins}
    usual_bins = options.optional_count("bins", chosen.pop(..., DEFAULT_BINS), 1)
    own_bins = _by_place(chosen, "bins", source)
    declared = _by_place(states, "states", source)
    batches = list(source.batches([*places, *weigher.places], _ROWS_AT_ONCE))
    for batch in batches:
        weigher.read(batch)
    ends = np.cumsum([len(batch.rows) for batch in batches])
    if not ends[-1]:
        raise EvidenceError(f"There are no rows in {source.title} to learn from.")

    def where(row: int, column: str) -> str:
        number = int(ends.searchsorted(row, side="right"))
        return batches[number].place(row - int(ends[number]), column)

    found: dict[int, Any] = {}

    def read(number: int) -> None:
        place, name = places[number], names[number]
        finder = Finder(name, source, marks(place), functools.partial(where, column=name))
        try:
            column = _joined(batches, place)
            if place in declared:
                found[number] = finder.declared(column, as_states(declared[place], name))
            else:
                found[number] = finder.find(column, own_bins.get(place, usual_bins), place in own_bins)
        except (EvidenceError, UnknownNameError) as error:
            found[number] = error

    for_each(read, range(len(places)), None if ends[-1] >= LEAST_THREADED_ROWS else 1)
    results = [found[number] for number in range(len(places))]
    for error in (result for result in results if isinstance(result, Exception)):
        raise error
    all_states, positions = map(list, zip(*results, strict=True))
    _check_header(names, all_states, source)
    return Columns(names, all_states, positions, weigher.weights(int(ends[-1])))


def _by_place(given: Any, option: str, source: Source) -> dict[int, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise QueryError(f"{option} takes a dict by header, not a {type(given).__name__}.")
    return {place_of(name, source): value for name, value in (given or {}).items()}


def _joined(batches: list[Batch], place: int) -> Column:
    if len(batches) == 1:
        return batches[0].columns[place]
    return stacked([pa.table({"": as_arrow(batch.columns[place])}) for batch in batches]).column(0)


def _check_names(names: list[str], source: Source) -> None:
    if not names:
        raise EvidenceError(f"There are no columns in {source.title} to learn from.")
    if "" in names:
        raise EvidenceError(
            f"Column {[name.strip() for name in source.names].index('') + 1} of {source.title} has no name. Give it "
            "one or, if it only numbers the rows, leave it out with drop=[''] or --drop ''."
        )
    if len(set(names)) < len(names):
        twice = next(name for name, count in Counter(names).items() if count > 1)
        advice = _NO_HEADER * source.is_text
        raise EvidenceError(f"Two columns of {source.title} are called {twice!r}. Rename one. {advice}".strip())


def _check_header(names: list[str], states: list[States], source: Source) -> None:
    """Refuse a header that is one more row of values."""
    if not source.is_text or names == list(map(str, range(len(names)))):
        return
    values = [
        number_in(name, ".") is not None if isinstance(own, Intervals) else name in own.positions
        for name, own in zip(names, states, strict=True)
    ]
    # Such as years, or the questions of a survey.
    is_numbered = len(names) > 2 and all(map(str.isdecimal, names)) and len(set(np.diff(list(map(int, names))))) == 1
    if 2 * sum(values) > len(values) and not is_numbered:
        example = names[values.index(True)]
        raise EvidenceError(
            f"The header of {source.title} looks like a row of values: {example!r} is also a value of its column. "
            f"Remove any line that repeats the header. {_NO_HEADER}"
        )
