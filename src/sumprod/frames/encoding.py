"""From a table to the positions of a model's states."""

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.errors import EvidenceError, UnknownNameError
from sumprod.frames.cells import UNKNOWN, CellReader, marks_by_column, position_type
from sumprod.frames.headers import headed, match_headers, place_of
from sumprod.frames.labels import cell_at
from sumprod.frames.numerals import NumberReader
from sumprod.frames.reading import open_table
from sumprod.frames.sources import Batch, Source
from sumprod.model import options
from sumprod.model.findings import UNOBSERVED
from sumprod.model.variables import Variable, Variables
from sumprod.runtime.threads import for_each

# Each column of a batch has a fixed cost in Python, so batches are long. Most cells then take one byte.
_BATCH_CELLS = 1 << 25
_MOST_BATCH_ROWS = 1 << 17
# Cells that are turned from columns to rows at once, which stay in the cache.
_TURNED_CELLS = 1 << 17
# Below this many rows, threads would spend their time waiting for the interpreter's lock.
LEAST_THREADED_ROWS = 20_000


class Coded(NamedTuple):
    """A table in the terms of one model."""

    observed: Ints  # (rows, variables) of int32: a state's position, or UNOBSERVED.
    weights: Floats | None  # What each row counts for, if not one.
    has_column: Flags  # For each variable.


def encode(
    data: Any,
    variables: Variables,
    *,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    unknown: str = "raise",
    weights: Any = None,
    absent: Iterable[Variable] = (),
) -> Coded:
    """Match all of a table to a model's variables.

    Parameters
    ----------
    data
        A data frame of pandas, Polars or Arrow, or the path of a CSV file, a Parquet file or a folder of them.
    columns
        `{header: variable}` for the headers that are not a variable's name, and `{header: None}` for any to leave out.
    blanks
        More values that mean a blank: a list, or a dict of lists by header.
    unknown
        For a cell that is no state of its variable: "raise", or "blank".
    weights
        The name of a column, or a number for each row.
    absent
        The variables that are known to have no column, so that no header is taken for a slip of their names.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"]), net.add("age", sp.Intervals([0, 30, 120]))
    >>> encode({"Rain": ["YES", None], "age": [12, 70]}, net.variables).observed.tolist()
    [[1, 0], [-1, 1]]
    """
    source = headed(open_table(data), variables, columns).without_empty_rows()
    options.choice("unknown", unknown, ("raise", "blank"))
    weigher = Weigher(weights, source)
    places = match_headers(source, variables, columns, {variables.find(name) for name in absent}, weigher.places)
    encoder, parts = Encoder(source, variables, places, blanks), []
    part = source.parts[0]
    for batch in source.batches([*places.values(), *weigher.places], batch_rows(len(places))):
        if batch.part is not part:
            part, encoder, weigher.numbers = batch.part, encoder.afresh(source), NumberReader(source)
        positions, faults = encoder.positions(batch)
        if faults is not None and unknown == "raise":
            raise encoder.error(batch, faults, "unknown='blank' (--unknown blank) treats such cells as blank.")
        parts.append(positions)
        weigher.read(batch)
    observed = encoder.by_rows(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))
    has_column = np.zeros(len(variables), bool)
    has_column[encoder.ids] = True
    return Coded(observed, weigher.weights(len(observed)), has_column)


def batch_rows(columns: int, cells: int = _BATCH_CELLS) -> int:
    return max(1, min(_MOST_BATCH_ROWS, cells // max(columns, 1)))


class Encoder:
    """Reads the batches of one table. `places` has the column of each variable that is to be read."""

    def __init__(self, source: Source, variables: Variables, places: Mapping[int, int], blanks: Any) -> None:
        self.source, self.variables = source, variables
        self.ids, self.places = np.array(list(places), np.int64), list(places.values())
        marks = marks_by_column(blanks, source)
        self.readers = [
            CellReader(variables[variable], variables.states_of(variable), marks(place), source)
            for variable, place in places.items()
        ]
        self.dtype = position_type(variables.counts[self.ids])

    def afresh(self, source: Source) -> "Encoder":
        """An encoder for another part. Each file shows its own decimal mark, so any order of reading gives the same."""
        twin = copy.copy(self)
        twin.source, twin.readers = (
            source,
            [CellReader(old.name, old.states, old.marks, source) for old in self.readers],
        )
        return twin

    def header(self, column: int) -> str:
        return self.source.names[self.places[column]]

    def positions(self, batch: Batch) -> tuple[Ints, Flags | None]:
        """Each cell's position, as (columns, rows), and which are blank for being no state, if any are."""
        positions = np.empty((len(self.places), len(batch.rows)), self.dtype)
        suspect = np.zeros(len(self.places), bool)

        def read(column: int) -> None:
            place = functools.partial(batch.place, column=self.header(column))
            suspect[column] = self.readers[column].read(batch.columns[self.places[column]], positions[column], place)

        for_each(read, range(len(self.places)), None if len(batch.rows) >= LEAST_THREADED_ROWS else 1)
        if not any((positions[column] == UNKNOWN).any() for column in np.flatnonzero(suspect)):
            return positions, None
        faults = positions == UNKNOWN
        positions[faults] = UNOBSERVED
        return positions, faults

    def by_rows(self, positions: Ints) -> Ints:
        """Turn positions into the `observed` of findings, which has every variable."""
        count, width = positions.shape[1], len(self.variables)
        if not np.array_equal(self.ids, np.arange(width)):
            every = np.full((width, count), UNOBSERVED, positions.dtype)
            every[self.ids] = positions
            positions = every
        observed, step = np.empty((count, width), np.int32), max(64, _TURNED_CELLS // width)

        def turn(first: int) -> None:
            observed[first : first + step] = positions[:, first : first + step].T

        for_each(turn, range(0, count, step))
        return observed

    def error(self, batch: Batch, faults: Flags, advice: str) -> UnknownNameError:
        """The error for the first cell that is no state."""
        row = int(faults.any(axis=0).argmax())
        column = int(faults[:, row].argmax())
        complaint = self.readers[column].complaint(cell_at(batch.columns[self.places[column]], row))
        return UnknownNameError(
            f"{batch.place(row, self.header(column))}: {complaint} If it marks a blank, list it in blanks (--blank). "
            f"{advice}"
        )


class Weigher:
    """Reads the option `weights`: nothing, the name of a column, or a number for each row."""

    def __init__(self, given: Any, source: Source) -> None:
        self.given, self.source, self.numbers = given, source, NumberReader(source)
        self.places = [place_of(given, source)] if isinstance(given, str) else []
        self.parts: list[Floats] = []

    def read(self, batch: Batch) -> None:
        for column in self.places:
            place = functools.partial(batch.place, column=self.source.names[column])
            self.parts.append(self.numbers.read(batch.columns[column], place))
            for row in _faulty(self.parts[-1]):
                cell = cell_at(batch.columns[column], row)
                shown = "a blank" if cell is None else repr(cell)
                raise EvidenceError(f"{place(row)}: A weight must be a finite number from 0 up, not {shown}.")

    def weights(self, rows: int) -> Floats | None:
        if self.places or self.given is None:
            return np.concatenate(self.parts) if self.places else None
        try:
            weights = np.array(self.given, np.float64)
        except (TypeError, ValueError):
            raise EvidenceError("weights must be the name of a column, or a number for each row.") from None
        if weights.shape != (rows,):
            raise EvidenceError(f"The table has {rows:,} rows, but weights has the shape {weights.shape}.")
        for row in _faulty(weights):
            raise EvidenceError(f"A weight must be a finite number from 0 up, but that of row {row} is {weights[row]}.")
        return weights


def _faulty(weights: Floats) -> list[int]:
    return np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1].tolist()
