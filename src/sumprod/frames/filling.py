"""Puts states into the blanks of a column, in the column's own type where that can hold them."""

import itertools
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.algebra.arrays import Flags, Ints
from sumprod.frames.cells import CellReader
from sumprod.frames.labels import as_arrow, is_numeric, whole
from sumprod.frames.numerals import number_in
from sumprod.frames.sources import Column, Labelled
from sumprod.model.states import Intervals


def filled(column: Column, reader: CellReader, rows: Flags, positions: Ints) -> Column:
    """The column with these rows set to the states at their `positions`. Its type does not depend on its cells."""
    positions = np.where(rows, positions, 0)
    if isinstance(column, Labelled):
        spelled = {reader.position(label): label for label in reversed(column.labels)}
        labels = [spelled.get(position, name) for position, name in enumerate(reader.states.names)]
        return Labelled(np.where(rows, len(column.labels) + positions, column.codes), column.labels + labels)
    array = whole(as_arrow(column))
    if pa.types.is_dictionary(array.type):
        return filled(array.dictionary_decode(), reader, rows, positions).dictionary_encode()
    values = _values(reader, array.type)
    return pc.if_else(rows, values.take(positions), array.cast(values.type, safe=False))


def _values(reader: CellReader, kind: Any) -> Any:
    """What stands for each state in a column of this type."""
    states, names = reader.states, pa.array(reader.states.names)
    if pa.types.is_boolean(kind):
        truths = {reader.position(truth): truth for truth in (False, True)}
        if truths.keys() == set(range(states.count)):
            return pa.array([truths[position] for position in range(states.count)])
    elif is_numeric(pa.nulls(0, kind)):
        if isinstance(states, Intervals):
            numbers: list[Any] = _middles(states, pa.types.is_integer(kind))
        else:
            numbers = [number_in(name, ".") for name in states.names]
        if None not in numbers:
            try:
                return pa.array(numbers, pa.float64()).cast(kind)
            except pa.ArrowException:
                return pa.array(numbers, pa.float64())
    return names.cast(kind) if kind == pa.large_string() else names


def _middles(intervals: Intervals, prefers_whole: bool) -> list[float]:
    """The middle of each interval. One with no end is taken to be as wide as its neighbour."""
    edges = [edge for edge in intervals.edges if math.isfinite(edge)] or [0.0]
    widths = np.diff(edges).tolist() or [1.0]
    middles = []
    for low, high in itertools.pairwise(intervals.edges):
        start = edges[0] - widths[0] if math.isinf(low) else low
        stop = edges[-1] + widths[-1] if math.isinf(high) else high
        middle = start / 2 + stop / 2
        near = [float(math.floor(middle)), float(math.ceil(middle))] * prefers_whole
        # Twelve digits hide the rounding of the sum.
        middles.append(next((each for each in [*near, float(f"{middle:.12g}")] if low <= each < high), middle))
    return middles
