"""Puts states into the blanks of a column, in the column's own type where that can hold them."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral, Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.algebra.arrays import Flags, Ints
from sumprod.frames.cells import UNKNOWN, CellReader
from sumprod.frames.labels import as_arrow, is_numeric, is_text, whole
from sumprod.frames.numerals import number_in
from sumprod.frames.sources import Column, Labelled
from sumprod.model.findings import UNOBSERVED
from sumprod.model.states import Intervals, short

# Python objects are filled as the first of these Arrow types that suits them all would be, or else as text.
_HELD_AS: list[tuple[Any, Any]] = [(bool | np.bool_, pa.bool_()), (Integral, pa.int64()), (Number, pa.float64())]


def filled(column: Column, reader: CellReader, rows: Flags, positions: Ints) -> Column:
    """The column with these rows set to the states at their `positions`, or the same object if nothing changes.

    Its Arrow type does not depend on its cells.
    """
    if isinstance(column, Labelled):
        return _relabelled(column, reader, rows, positions)
    has_blanks = rows.any()
    if not has_blanks and is_text(column):
        return column
    array = whole(as_arrow(column))
    if pa.types.is_dictionary(array.type):
        return as_arrow(filled(array.dictionary_decode(), reader, rows, positions)).dictionary_encode()
    values = _values(reader, array)
    if values.type != array.type:
        array = array.cast(values.type, safe=False)
    elif not has_blanks:
        return column
    return pc.if_else(rows, values.take(positions * rows), array)


def _relabelled(column: Labelled, reader: CellReader, rows: Flags, positions: Ints) -> Labelled:
    spelled = {reader.position(label): label for label in reversed(column.labels)}
    if not rows.any() and all(position in spelled for position in range(reader.states.count)):
        return column
    kinds = {type(label) for label in column.labels if reader.position(label) != UNOBSERVED}
    fitting = (kind for base, kind in _HELD_AS if kinds and all(issubclass(each, base) for each in kinds))
    values = _values(reader, pa.nulls(0, next(fitting, pa.string()))).to_pylist()
    labels = [spelled.get(position, value) for position, value in enumerate(values)]
    codes = np.where(rows, len(column.labels) + positions.astype(np.int32), column.codes)
    return Labelled(codes, column.labels + labels)


def _values(reader: CellReader, array: Any) -> Any:
    """What stands for each state in a column of this one's type."""
    states, kind = reader.states, array.type
    if is_text(array):
        return pa.array(_texts(reader), kind)
    if pa.types.is_boolean(kind):
        truths = {reader.position(truth): truth for truth in (False, True)}
        if truths.keys() == set(range(states.count)):
            return pa.array([truths[position] for position in range(states.count)])
    elif is_numeric(array) and isinstance(states, Intervals):
        is_whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale <= 0)
        middles = pa.array(_middles(states, is_whole), pa.float64())
        with suppress(pa.ArrowException):
            rounded = middles.cast(kind)
            spans = zip(map(float, rounded.to_pylist()), itertools.pairwise(states.edges), strict=True)
            if all(low <= value < high for value, (low, high) in spans):
                return rounded
        return middles
    elif is_numeric(array) and None not in (numbers := [number_in(name, ".") for name in states.names]):
        # The names come first, since a float would round a long code.
        for spelled in (pa.array(states.names), pa.array(numbers)):
            with suppress(pa.ArrowException):
                held = spelled.cast(kind)
                if not pa.types.is_decimal(kind) or list(map(float, held.to_pylist())) == numbers:
                    return held
        return pa.array(numbers)
    return pa.array(states.names)


def _texts(reader: CellReader) -> Sequence[str]:
    """The states' names or, among numbers that are written as text, the intervals' middles written alike."""
    # An empty column of a file has no type, and other programs read it as one of numbers.
    shown = reader.shown or ("numbers" if reader.is_from_text else "names")
    if shown == "names" or not isinstance(reader.states, Intervals):
        return reader.states.names
    mark = reader.numbers.mark or ("," if reader.numbers.favours_commas else ".")
    texts = [short(middle).replace(".", mark) for middle in _middles(reader.states, shown == "whole numbers")]
    # A number that is also a name, or the mark of a blank, would read back as that.
    return [
        text if reader.position(text) in (position, UNKNOWN) else reader.states.name(position)
        for position, text in enumerate(texts)
    ]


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
