"""Finds the variables of a table that has no model yet: each column's states, or its intervals."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import EvidenceError, QueryError, UnknownNameError
from sumprod.frames.cells import Marks, marks_by_column
from sumprod.frames.encoding import LEAST_THREADED_ROWS, Weigher
from sumprod.frames.headers import place_of
from sumprod.frames.labels import as_arrow
from sumprod.frames.numerals import number_in
from sumprod.frames.reading import open_table, stacked
from sumprod.frames.sources import Batch, Column, Source
from sumprod.learn.domains import Finder
from sumprod.model import options
from sumprod.model.states import Intervals, States, as_states
from sumprod.runtime.executors import IN_TURN, Workers
from sumprod.runtime.threads import for_each

DEFAULT_BINS = 5
# States depend on the whole of a column, so there is no use in short batches.
_ROWS_AT_ONCE = 1 << 30
# Where pandas keeps a frame's index in a Parquet file. As in the frame, it is no column.
_STORED_INDEX = re.compile(r"__index_level_[0-9]+__")
_NO_HEADER = "If there is no header, give --no-header, or sp.csv_file(path, header=False) in Python."


class Columns(NamedTuple):
    """A table as variables."""

    names: list[str]
    states: list[States]
    positions: list[Ints]  # For each variable, each row's state, or UNOBSERVED.
    weights: Floats | None


class _Request(NamedTuple):
    """How one column is to be read."""

    place: int
    name: str
    marks: Marks
    bins: Any
    has_own_bins: bool
    states: Any
    has_states: bool


def read_columns(
    data: Any, *, drop: Any, blanks: Any, bins: Any, states: Any, weights: Any, workers: Workers = IN_TURN
) -> Columns:
    """Make a variable of each column. The options are those of `chow_liu`.

    States depend on the whole of a column, so a worker takes one column of all the files of a folder.
    """
    source = open_table(data).without_empty_rows()
    weigher, marks = Weigher(weights, source), marks_by_column(blanks, source)
    dropped = [drop] if isinstance(drop, str) or not isinstance(drop, Iterable) else drop
    skipped = {*weigher.places, *(place_of(name, source) for name in dropped if name is not None)}
    places = [at for at, name in enumerate(source.names) if at not in skipped and not _STORED_INDEX.fullmatch(name)]
    names = [source.names[place].strip() for place in places]
    _check_names(names, source)
    chosen = dict(bins) if isinstance(bins, Mapping) else {...: bins}
    usual_bins = options.optional_count("bins", chosen.pop(..., DEFAULT_BINS), 1)
    own_bins = _by_place(chosen, "bins", source)
    declared = _by_place(states, "states", source)
    for at in own_bins | declared:
        if at in skipped:
            option = "bins" if at in own_bins else "states"
            raise QueryError(f"{option} names the column {source.names[at]!r}, which is dropped or holds the weights.")
        if at in own_bins and at in declared:
            raise QueryError(f"The column {source.names[at]!r} has both bins and states. Keep one.")
    requests = [
        _Request(at, name, marks(at), own_bins.get(at, usual_bins), at in own_bins, declared.get(at), at in declared)
        for at, name in zip(places, names, strict=True)
    ]
    is_spread = workers is not IN_TURN and len(source.parts) > 1
    wanted = weigher.places if is_spread else [*places, *weigher.places]
    batches = list(source.batches(wanted, _ROWS_AT_ONCE)) if wanted else []
    for batch in batches:
        weigher.read(batch)
    rows = sum(part.length() for part in source.parts) if is_spread else sum(len(batch.rows) for batch in batches)
    if not rows:
        raise EvidenceError(f"There are no rows in {source.title} to learn from.")
    if is_spread:
        results = list(workers.results(_read_column, requests, [source], "Reading"))
    else:
        results = _all_found(source, batches, requests, None if rows >= LEAST_THREADED_ROWS else 1)
    all_states, positions = map(list, zip(*results, strict=True))
    _check_header(names, all_states, source)
    return Columns(names, all_states, positions, weigher.weights(rows))


def _all_found(
    source: Source, batches: list[Batch], requests: list[_Request], most_threads: int | None
) -> list[tuple[States, Ints]]:
    """Of several faulty columns the first is refused, whichever thread comes to one first."""
    found: list[Any] = [None] * len(requests)

    def read(number: int) -> None:
        try:
            found[number] = _found(source, batches, requests[number])
        except (EvidenceError, UnknownNameError) as error:
            found[number] = error

    for_each(read, range(len(requests)), most_threads)
    for error in (result for result in found if isinstance(result, Exception)):
        raise error
    return found


def _read_column(source: Source, request: _Request) -> tuple[States, Ints]:
    return _found(source, list(source.batches([request.place], _ROWS_AT_ONCE)), request)


def _found(source: Source, batches: list[Batch], request: _Request) -> tuple[States, Ints]:
    def where(row: int) -> str:
        ends = np.cumsum([len(batch.rows) for batch in batches])
        number = int(ends.searchsorted(row, side="right"))
        return batches[number].place(row - int(ends[number]), request.name)

    finder, column = Finder(request.name, source, request.marks, where), _joined(batches, request.place)
    if request.has_states:
        return finder.declared(column, as_states(request.states, request.name))
    return finder.find(column, request.bins, request.has_own_bins)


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
