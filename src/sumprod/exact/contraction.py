"""The one operation of the exact engine, in any semiring:

    target[...] = plus over the other axes of times(one[...], other[...])

Three tensors take part in a contraction. Going to the root its result is the target. Coming back, the
gradient of an operand is the target, and the result's gradient stands in for the result.

The cases of a batch are one more axis, the fastest, which constants lack.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.exact.tree import Tree
from sumprod.runtime import helper, inline

RESULT, LEFT, RIGHT = 0, 1, 2
# Rows of `Scratch.axes` that follow the three rows of strides.
LENGTH, _OUTER, _COUNTER = 3, 4, 5

# A block's three rows stay in the first-level cache.
BLOCK = 1024
# Up to this many cells it is quicker to list each one than to choose a block.
FEW_CELLS = 96
_MOST_AXES = 66
# The cost of starting a block, in units of gathering one cell.
_BLOCK_COST = 28.0

_ABSENT, _CONTIGUOUS, _SCATTERED = 0, 1, 2


class Scratch(NamedTuple):
    """One thread's working space."""

    axes: Ints  # For each axis, the fastest first: a stride for each role, the length, and loop state.
    offsets: Ints  # For each role, where the cells of a block lie.
    rows: Floats


def make_scratch(longest_axis: int) -> Scratch:
    block = max(BLOCK, longest_axis)
    return Scratch(np.empty((6, _MOST_AXES), np.int64), np.empty((3, block), np.uint32), np.empty((3, block)))


@helper
def describe_axes(tree: Tree, step: int, widths: tuple[int, int, int], axes: Ints) -> int:
    """Write the length and the three strides of each axis of a contraction, and give the number of axes.

    `widths` has each role's number of lanes. If the result has more than one they form axis 0.
    """
    tensors, members, contraction = tree.tensors, tree.members, tree.contractions[step]
    result = tensors[len(tensors) - len(tree.contractions) + step]
    left, right = tensors[contraction["left"]], tensors[contraction["right"]]
    to_result, to_left, to_right = int(result["axes"]), int(left["axes"]), int(right["axes"])
    result_stride, left_stride, right_stride = widths
    count = 0
    if result_stride > 1:
        axes[LENGTH, 0], axes[RESULT, 0], axes[LEFT, 0], axes[RIGHT, 0] = (
            result_stride,
            1,
            left_stride > 1,
            right_stride > 1,
        )
        count = 1
    while to_left or to_right:
        of_left = members[left["scope"] + to_left - 1] if to_left else -1
        of_right = members[right["scope"] + to_right - 1] if to_right else -1
        variable = max(of_left, of_right)
        length = axes[LENGTH, count] = int(tree.lengths[variable])
        axes[RESULT, count] = axes[LEFT, count] = axes[RIGHT, count] = 0
        if of_left == variable:
            axes[LEFT, count], left_stride, to_left = left_stride, left_stride * length, to_left - 1
        if of_right == variable:
            axes[RIGHT, count], right_stride, to_right = right_stride, right_stride * length, to_right - 1
        if to_result and members[result["scope"] + to_result - 1] == variable:
            axes[RESULT, count], result_stride, to_result = (
                result_stride,
                result_stride * length,
                to_result - 1,
            )
        count += 1
    return count


@helper
def list_offsets(scratch: Scratch, count: int) -> int:
    """Write where each cell of the first `count` axes lies in each role, and give the number of cells."""
    axes, offsets, cells = scratch.axes, scratch.offsets, 1
    offsets[RESULT, 0] = offsets[LEFT, 0] = offsets[RIGHT, 0] = 0
    for axis in range(count):
        behind = np.uint64(cells)
        cells *= axes[LENGTH, axis]
        for cell in range(behind, np.uint64(cells)):
            offsets[RESULT, cell] = offsets[RESULT, cell - behind] + axes[RESULT, axis]
            offsets[LEFT, cell] = offsets[LEFT, cell - behind] + axes[LEFT, axis]
            offsets[RIGHT, cell] = offsets[RIGHT, cell - behind] + axes[RIGHT, axis]
    return cells


@inline
def fill(values: Floats, value: float) -> None:
    for cell in range(len(values)):
        values[cell] = value


@inline
def add_products(semiring: Semiring, target: Floats, one: Floats, other: Floats) -> None:
    for cell in range(len(target)):
        target[cell] = semiring.plus(target[cell], semiring.times(one[cell], other[cell]))


@inline
def add_multiples(semiring: Semiring, target: Floats, one: Floats, multiplier: float) -> None:
    if multiplier != semiring.zero:
        for cell in range(len(target)):
            target[cell] = semiring.plus(target[cell], semiring.times(one[cell], multiplier))


@inline
def contract_listed(
    semiring: Semiring,
    target: Floats,
    one: Floats,
    other: Floats,
    at_target: Ints,
    at_one: Ints,
    at_other: Ints,
) -> None:
    """Contract over a list of cells, given by where each lies in the three tensors."""
    for cell in range(len(at_target)):
        product = semiring.times(one[at_one[cell]], other[at_other[cell]])
        target[at_target[cell]] = semiring.plus(target[at_target[cell]], product)


@inline
def _fold(semiring: Semiring, row: Floats) -> float:
    # Four running totals, so that no step waits for the one before.
    first = second = third = fourth = semiring.zero
    for quad in range(len(row) >> 2):
        first, second = semiring.plus(first, row[4 * quad]), semiring.plus(second, row[4 * quad + 1])
        third, fourth = semiring.plus(third, row[4 * quad + 2]), semiring.plus(fourth, row[4 * quad + 3])
    for cell in range(len(row) & ~3, len(row)):
        first = semiring.plus(first, row[cell])
    return semiring.plus(semiring.plus(first, second), semiring.plus(third, fourth))


@inline
def _shape_with(shape: int, stride: int, cells: int) -> int:
    """How a tensor lies along a block of `cells` once the next axis is added."""
    if stride == 0:
        return _ABSENT if cells == 1 or shape == _ABSENT else _SCATTERED
    return _CONTIGUOUS if stride == cells and (cells == 1 or shape == _CONTIGUOUS) else _SCATTERED


@helper
def _choose_block(axes: Ints, count: int, roles: tuple[int, int, int]) -> tuple[int, int, int, int, int]:
    """Choose how many of the fastest axes form the block that vector instructions run over.

    Returns that number, the block's cells, and how the target and the two operands lie along it.
    """
    all_cells = terms = 1.0
    for axis in range(count):
        all_cells *= axes[LENGTH, axis]
        terms *= axes[LENGTH, axis] if axes[roles[0], axis] == 0 else 1
    best, least = (0, 0, 0, 0, 0), math.inf
    cells, target, one, other = 1, _ABSENT, _ABSENT, _ABSENT
    for axis in range(count):
        target = _shape_with(target, axes[roles[0], axis], cells)
        one, other = (
            _shape_with(one, axes[roles[1], axis], cells),
            _shape_with(other, axes[roles[2], axis], cells),
        )
        cells *= axes[LENGTH, axis]
        terms /= axes[LENGTH, axis] if axes[roles[0], axis] == 0 else 1
        if axis and cells > BLOCK:
            break
        cost = _BLOCK_COST / cells + (one == _SCATTERED) + (other == _SCATTERED)
        cost += (0.0 if target == _CONTIGUOUS else 1.0 if target == _ABSENT else 4.0) / terms
        if max(target, one, other) == _SCATTERED:
            cost += 3 * cells / all_cells
        if cost < least:
            best, least = (axis + 1, cells, target, one, other), cost
    return best


@inline
def _gather(source: Floats, offsets: Ints, row: Floats) -> None:
    for cell in range(len(row)):
        row[cell] = source[offsets[cell]]


@inline
def advance(
    axes: Ints, first: int, stop: int, roles: tuple[int, int, int], at: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Step the counters of the outer axes `first` to `stop`, and give the three new positions."""
    at_target, at_one, at_other = at
    for place in range(first, stop):
        axis = axes[_OUTER, place]
        axes[_COUNTER, place] += 1
        move = 1
        if axes[_COUNTER, place] == axes[LENGTH, axis]:
            axes[_COUNTER, place], move = 0, 1 - axes[LENGTH, axis]
        at_target += move * axes[roles[0], axis]
        at_one += move * axes[roles[1], axis]
        at_other += move * axes[roles[2], axis]
        if move > 0:
            break
    return at_target, at_one, at_other


@helper
def start_loops(axes: Ints, first: int, stop: int, target: int) -> tuple[int, int, int]:
    """Order the outer axes: those that are summed, then those of the target.

    Returns the number of summed axes, and the cells that each kind spans.
    """
    summed, terms, blocks = 0, 1, 1
    for axis in range(first, stop):
        axes[_COUNTER, axis - first] = 0
        if axes[target, axis] == 0:
            axes[_OUTER, summed], summed, terms = axis, summed + 1, terms * axes[LENGTH, axis]
    place = summed
    for axis in range(first, stop):
        if axes[target, axis]:
            axes[_OUTER, place], place, blocks = axis, place + 1, blocks * axes[LENGTH, axis]
    return summed, terms, blocks


@helper
def contract_blocked(
    semiring: Semiring,
    tensors: tuple[Floats, Floats, Floats],
    roles: tuple[int, int, int],
    scratch: Scratch,
    count: int,
    part: int,
    parts: int,
) -> None:
    """Contract over all cells, a block at a time: gather, multiply and add, scatter.

    Each block of the target is finished before the next, so `parts` threads can share them out, and
    the result does not depend on how many there are.
    """
    axes, offsets = scratch.axes, scratch.offsets
    target, one, other = tensors
    inner, cells, target_shape, one_shape, other_shape = _choose_block(axes, count, roles)
    if one_shape == _ABSENT:
        # Only `other` is ever a single number along the block.
        one, other, roles = other, one, (roles[0], roles[2], roles[1])
        one_shape, other_shape = other_shape, one_shape
    if target_shape == _SCATTERED or one_shape != _CONTIGUOUS or other_shape == _SCATTERED:
        list_offsets(scratch, inner)
    summed, terms, blocks = start_loops(axes, inner, count, roles[0])

    first = rest = blocks * part // parts
    at = (0, 0, 0)
    for place in range(summed, count - inner):
        axis = axes[_OUTER, place]
        rest, state = rest // axes[LENGTH, axis], rest % axes[LENGTH, axis]
        axes[_COUNTER, place] = state
        at = (
            at[0] + state * axes[roles[0], axis],
            at[1] + state * axes[roles[1], axis],
            at[2] + state * axes[roles[2], axis],
        )

    gathered_one = gathered_other = -1
    for _ in range(first, blocks * (part + 1) // parts):
        total = target[at[0] : at[0] + cells] if target_shape == _CONTIGUOUS else scratch.rows[0, :cells]
        fill(total, semiring.zero)
        for _ in range(terms):
            if other_shape != _ABSENT or other[at[2]] != semiring.zero:
                one_row = one[at[1] :] if one_shape == _CONTIGUOUS else scratch.rows[1, :cells]
                if one_shape != _CONTIGUOUS and gathered_one != at[1]:
                    _gather(one[at[1] :], offsets[roles[1]], one_row)
                    gathered_one = at[1]
                if other_shape == _ABSENT:
                    add_multiples(semiring, total, one_row, other[at[2]])
                else:
                    other_row = other[at[2] :] if other_shape == _CONTIGUOUS else scratch.rows[2, :cells]
                    if other_shape == _SCATTERED and gathered_other != at[2]:
                        _gather(other[at[2] :], offsets[roles[2]], other_row)
                        gathered_other = at[2]
                    add_products(semiring, total, one_row, other_row)
            at = advance(axes, 0, summed, roles, at)
        if target_shape == _ABSENT:
            target[at[0]] = _fold(semiring, total)
        elif target_shape == _SCATTERED:
            block, places = target[at[0] :], offsets[roles[0]]
            for cell in range(cells):
                block[places[cell]] = semiring.zero
            for cell in range(cells):
                block[places[cell]] = semiring.plus(block[places[cell]], total[cell])
        at = advance(axes, summed, count - inner, roles, at)
