"""Arithmetic on the rows of small flat matrices, in two forms that give the same answers to rounding.

The general form adds one row to another, at any size, and can turn a sum that cancels into an exact zero. The
unrolled form knows its size when it is compiled, so it keeps its sums in registers. In both the vector axis runs along
a row.
"""

import functools
from typing import Any

from sumprod.algebra.arrays import Floats
from sumprod.runtime import at, helper, inline
from sumprod.runtime.vectors import Width, from_bits, load, spread, store, where

VECTOR = 4
LARGEST_UNROLLED = 16
# The length of a row of lanes. It is no power of two, so that rows do not compete for places in the cache.
LANES = 72


@inline
def space_for(size: int, readings: int) -> tuple[int, int]:
    """The shape of the `space` whose rows serve any of the recursions as working arrays."""
    return 16, max(2 * size * size, max(size, readings) * max(LANES, readings)) + 2 * VECTOR


@inline
def known(form: "Form", size: int) -> int:
    """The size, as a constant if the form has one. A helper is optimised before it is inlined, so each must ask."""
    return form.size if form.size else size


@inline
def settled(left: float, right: float, tolerance: float) -> float:
    """A sum, or zero if its terms cancel to within the tolerance."""
    total = left + right
    return 0.0 if abs(total) < tolerance * abs(right) else total


@inline
def copy(target: Floats, to: int, source: Floats, start: int, width: int) -> None:
    for place in range(width):
        target[at(to + place)] = source[at(start + place)]


@inline
def clear(target: Floats, to: int, width: int) -> None:
    for place in range(width):
        target[at(to + place)] = 0.0


@helper
def zeroed(array: Floats) -> None:
    for place in range(len(array)):
        array[at(place)] = 0.0


@helper
def add_row(target: Floats, to: int, scale: float, source: Floats, start: int, width: int, tolerance: float) -> None:
    """target += scale * source, over `width` entries from `to` and from `start`."""
    if scale != 0:
        for place in range(width):
            target[at(to + place)] = settled(target[at(to + place)], scale * source[at(start + place)], tolerance)


@helper
def _multiply(
    form: "Form",
    target: Floats,
    stride: int,
    left: Floats,
    left_stride: int,
    right: Floats,
    size: int,
    tolerance: float,
) -> None:
    """target = left @ right, all square. The rows of `right` lie end to end."""
    for row in range(size):
        clear(target, row * stride, size)
        for inner in range(size):
            add_row(target, row * stride, left[at(row * left_stride + inner)], right, inner * size, size, tolerance)


@inline
def _multiply_unrolled(
    form: "Form",
    target: Floats,
    stride: int,
    left: Floats,
    left_stride: int,
    right: Floats,
    size: int,
    tolerance: float,
) -> None:
    # Four rows at once share the loads of `right`, and their sums do not wait on each other.
    for band in range(form.size // VECTOR):
        top, to = VECTOR * band * left_stride, VECTOR * band * stride
        for part in range(form.size // VECTOR):
            entries = load(form, right, VECTOR * part)
            first, second = left[at(top)] * entries, left[at(top + left_stride)] * entries
            third, fourth = left[at(top + 2 * left_stride)] * entries, left[at(top + 3 * left_stride)] * entries
            for inner in range(1, form.size):
                entries = load(form, right, inner * form.size + VECTOR * part)
                first += left[at(top + inner)] * entries
                second += left[at(top + left_stride + inner)] * entries
                third += left[at(top + 2 * left_stride + inner)] * entries
                fourth += left[at(top + 3 * left_stride + inner)] * entries
            store(target, to + VECTOR * part, first)
            store(target, to + stride + VECTOR * part, second)
            store(target, to + 2 * stride + VECTOR * part, third)
            store(target, to + 3 * stride + VECTOR * part, fourth)


@helper
def _project(
    form: "Form", target: Floats, rows: Floats, vector: Floats, start: int, size: int, tolerance: float
) -> None:
    """target = rows @ vector, for the left half of rows that are `2 * size` long."""
    for row in range(size):
        total = 0.0
        for place in range(size):
            total = settled(total, rows[at(2 * size * row + place)] * vector[at(start + place)], tolerance)
        target[row] = total


@inline
def _project_unrolled(
    form: "Form", target: Floats, rows: Floats, vector: Floats, start: int, size: int, tolerance: float
) -> None:
    # With no flat source the rows are upper triangular, so each band of them starts further along.
    for band in range(form.size // VECTOR):
        top = 2 * form.size * VECTOR * band
        first = second = third = fourth = 0.0
        for place in range(VECTOR * band, form.size):
            entry = vector[at(start + place)]
            first += rows[at(top + place)] * entry
            second += rows[at(top + 2 * form.size + place)] * entry
            third += rows[at(top + 4 * form.size + place)] * entry
            fourth += rows[at(top + 6 * form.size + place)] * entry
        target[at(VECTOR * band)], target[at(VECTOR * band + 1)] = first, second
        target[at(VECTOR * band + 2)], target[at(VECTOR * band + 3)] = third, fourth


@helper
def _reflect(
    form: "Form",
    pivot_row: Floats,
    rows: Floats,
    column: Floats,
    count: int,
    stride: int,
    span: tuple[int, int],
    shares: tuple[float, float, float, float],
    tolerance: float,
) -> None:
    """One reflection, over the places in `span`, of which the first is the pivot.

    `column` holds the rows' entries at the pivot, then those times their weights, then room for a row.

        new pivot row = (own * pivot row + weighted column @ rows) * scale
        rows -= column * (new pivot row * fresh + old pivot row * stale)
    """
    own, scale, fresh, stale = shares
    pivot, end = span
    spare, width = 2 * count, end - pivot
    clear(column, spare, width)
    add_row(column, spare, own, pivot_row, pivot, width, tolerance)
    for row in range(count):
        add_row(column, spare, column[count + row], rows, row * stride + pivot, width, tolerance)
    for place in range(width):
        new = column[at(spare + place)] * scale
        column[at(spare + place)] = settled(new * fresh, pivot_row[at(pivot + place)] * stale, tolerance)
        pivot_row[at(pivot + place)] = new
    pivot_row[pivot] = column[spare] = 1.0
    for row in range(count):
        add_row(rows, row * stride + pivot, -column[row], column, spare, width, tolerance)


@inline
def _reflect_unrolled(
    form: "Form",
    pivot_row: Floats,
    rows: Floats,
    column: Floats,
    count: int,
    stride: int,
    span: tuple[int, int],
    shares: tuple[float, float, float, float],
    tolerance: float,
) -> None:
    own, scale, fresh, stale = shares
    pivot, end = span
    # Places before the pivot hold zeros, so the loop can start on a whole vector.
    for part in range(pivot // VECTOR, end // VECTOR):
        place, one = VECTOR * part, spread(form, 1.0)
        old = load(form, pivot_row, place)
        even, odd = own * old, spread(form, -0.0)
        for square in range(count // form.size):
            for pair in range(form.size // 2):
                row = square * form.size + 2 * pair
                even += column[at(count + row)] * load(form, rows, row * stride + place)
                odd += column[at(count + row + 1)] * load(form, rows, (row + 1) * stride + place)
        new, is_pivot = (even + odd) * scale, from_bits(form, (1 << pivot) >> place)
        shift = where(is_pivot, one, new * fresh + old * stale)
        store(pivot_row, place, where(is_pivot, one, new))
        for square in range(count // form.size):
            for within in range(form.size):
                row = square * form.size + within
                store(rows, row * stride + place, load(form, rows, row * stride + place) - column[at(row)] * shift)


@helper
def _sweep(
    form: "Form", gain: Floats, rows: Floats, column: Floats, scale: float, size: int, width: int, tolerance: float
) -> None:
    """From the last row up: row -= column[row] * gain, while gain += column[size + row] * the row as it was.

    The gain is then scaled.
    """
    clear(gain, 0, width)
    for row in range(size - 1, -1, -1):
        if column[row] != 0 or column[size + row] != 0:
            for place in range(width):
                entry = rows[at(2 * size * row + place)]
                rows[at(2 * size * row + place)] = settled(entry, -column[at(row)] * gain[at(place)], tolerance)
                gain[at(place)] = settled(gain[at(place)], column[at(size + row)] * entry, tolerance)
    for place in range(width):
        gain[at(place)] *= scale


@inline
def _sweep_unrolled(
    form: "Form", gain: Floats, rows: Floats, column: Floats, scale: float, size: int, width: int, tolerance: float
) -> None:
    for part in range(width // VECTOR):
        total = spread(form, 0.0)
        for done in range(form.size):
            row = form.size - 1 - done
            entries = load(form, rows, 2 * form.size * row + VECTOR * part)
            store(rows, 2 * form.size * row + VECTOR * part, entries - column[at(row)] * total)
            total += column[at(form.size + row)] * entries
        store(gain, VECTOR * part, total * scale)


@inline
def _move(form: "Form", target: Floats, to: int, source: Floats, start: int, width: int) -> None:
    """Copy whole padded rows."""
    copy(target, to, source, start, width)


@inline
def _move_unrolled(form: "Form", target: Floats, to: int, source: Floats, start: int, width: int) -> None:
    for row in range(width // form.size):
        for part in range(form.size // VECTOR):
            place = row * form.size + VECTOR * part
            store(target, to + place, load(form, source, start + place))


class Form(Width):
    """The unrolled form for states padded to `size`, or the general form if that is zero."""

    def __init__(self, size: int) -> None:
        super().__init__(VECTOR, "float64")
        self.size, self.cache_name = size, f"kalman_{size}"
        self.multiply = _multiply_unrolled if size else _multiply
        self.project = _project_unrolled if size else _project
        self.reflect = _reflect_unrolled if size else _reflect
        self.move = _move_unrolled if size else _move
        self.sweep = _sweep_unrolled if size else _sweep

    def __reduce__(self) -> Any:
        return form_of, (self.size,)


@functools.cache
def form_of(size: int) -> Form:
    return Form(size)


GENERAL = form_of(0)
