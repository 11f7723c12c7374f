"""Sums over a plate of rows that each pick vectors or matrices by index. None copies out what a row picks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.runtime import inline, kernel
from sumprod.runtime.threads import for_each, thread_count
from sumprod.runtime.vectors import Width, from_bits, load, spread, store, where

_CELLS_A_CALL = 1 << 22
_WIDE = 32  # Narrower rows cost less to add than another thread spends in skipping them.
_LANES = 4


class _FourLanes(Width):
    cache_name = "four_doubles"


_FOUR = _FourLanes(_LANES, "float64")


def gathered_sums(count: int, targets: Ints, table: Floats, sources: Ints, weights: Floats) -> Floats:
    """`sums[targets[row]] += weights[row] * table[sources[row]]`, for `count` targets."""
    flat = _rows_of(table)
    sums, width = np.zeros((count, flat.shape[1])), flat.shape[1]
    run, weights = _add_rows.sized(len(targets) * (2 + width / 4)), _plain(weights)
    # Each thread owns a range of targets, so a sum's order does not depend on their number.
    shares = thread_count() if width >= _WIDE and len(targets) * width > _CELLS_A_CALL / 8 else 1
    for rows in _slices(len(targets), width // shares):
        task = functools.partial(run, sums, _plain(targets[rows]), flat, _plain(sources[rows]), weights[rows], shares)
        if shares == 1:
            task(0)
        else:
            for_each(task, range(shares))
    return sums.reshape(count, *table.shape[1:])


def paired_dots(left: Floats, left_ids: Ints, right: Floats, right_ids: Ints) -> Floats:
    """For each row, the sum of the entries of `left[left_ids[row]] * right[right_ids[row]]`."""
    left, right, dots = _rows_of(left), _rows_of(right), np.empty(len(left_ids))
    run = _dot_rows.sized(len(dots) * (2 + left.shape[1] / 3))

    def task(rows: slice) -> None:
        run(_FOUR, left, _plain(left_ids[rows]), right, _plain(right_ids[rows]), dots[rows], np.empty(_LANES))

    _in_slices(task, dots, left)
    return dots


def outer_sums(count: int, targets: Ints, vectors: Floats, weights: Floats) -> Floats:
    """`sums[targets[row]] += weights[row] * outer(vectors[row], vectors[row])`."""
    if count == 1:
        return ((vectors.T * weights) @ vectors)[np.newaxis]
    sums = np.zeros((count, vectors.shape[1], vectors.shape[1]))
    run = _add_outers.sized(vectors.size * vectors.shape[1])
    for rows in _slices(len(targets), sums[:1].size):
        run(sums, _plain(targets[rows]), _plain(vectors[rows]), _plain(weights[rows]))
    return sums


def transformed(matrices: Floats, ids: Ints, vectors: Floats) -> Floats:
    """`matrices[ids[row]] @ vectors[row]` for each row. The matrices are symmetric."""
    if len(matrices) == 1:
        return vectors @ matrices[0]
    matrices, images = _plain(matrices), np.zeros(vectors.shape)
    run = _transform.sized(vectors.size * vectors.shape[1])
    _in_slices(lambda rows: run(matrices, _plain(ids[rows]), _plain(vectors[rows]), images[rows]), images, matrices)
    return images


def _plain(array: Any) -> Any:
    """Each layout of an array, and a read-only one, would compile a kernel again."""
    return array if array.flags.carray else np.array(array, order="C")


def _rows_of(table: Floats) -> Floats:
    return _plain(table.reshape(len(table), math.prod(table.shape[1:])))


def _slices(count: int, width: int) -> list[slice]:
    step = max(_CELLS_A_CALL // (width + 8), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _in_slices(task: Callable[[slice], object], results: Floats, table: Floats) -> None:
    for_each(task, _slices(len(results), table[:1].size))


@inline
def add_scaled(target: Floats, weight: float, source: Floats) -> None:
    for place in range(target.size):
        target[place] += weight * source[place]


@kernel
def _add_rows(
    sums: Floats, targets: Ints, table: Floats, sources: Ints, weights: Floats, shares: int, share: int
) -> None:
    first, last = len(sums) * share // shares, len(sums) * (share + 1) // shares
    for row in range(targets.size):
        if first <= targets[row] < last:
            add_scaled(sums[targets[row]], weights[row], table[sources[row]])


@kernel
def _dot_rows(
    lanes: Width, left: Floats, left_ids: Ints, right: Floats, right_ids: Ints, dots: Floats, spare: Floats
) -> None:
    """A running sum in each lane. A row's last vector overlaps the one before, and `is_new` masks the repeats."""
    width, whole = left.shape[1], (left.shape[1] - 1) // _LANES * _LANES
    if width < _LANES:
        for row in range(dots.size):
            total = 0.0
            for place in range(width):
                total += left[left_ids[row], place] * right[right_ids[row], place]
            dots[row] = total
        return
    last, zeros = width - _LANES, spread(lanes, 0.0)
    is_new = from_bits(lanes, (1 << _LANES) - (1 << (whole - last)))
    for row in range(dots.size):
        ours, theirs = left[left_ids[row]], right[right_ids[row]]
        sums = where(is_new, load(lanes, ours, last) * load(lanes, theirs, last), zeros)
        for start in range(0, whole, _LANES):
            sums = sums + load(lanes, ours, start) * load(lanes, theirs, start)
        store(spare, 0, sums)
        dots[row] = (spare[0] + spare[1]) + (spare[2] + spare[3])


@kernel
def _add_outers(sums: Floats, targets: Ints, vectors: Floats, weights: Floats) -> None:
    for row in range(targets.size):
        for axis in range(vectors.shape[1]):
            add_scaled(sums[targets[row], axis], weights[row] * vectors[row, axis], vectors[row])


@kernel
def _transform(matrices: Floats, ids: Ints, vectors: Floats, images: Floats) -> None:
    for row in range(ids.size):
        for axis in range(vectors.shape[1]):
            add_scaled(images[row], vectors[row, axis], matrices[ids[row], axis])
