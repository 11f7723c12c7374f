"""Where each tensor is stored. Large ones reuse the space of those that are finished with."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.exact.tree import Tree
from sumprod.runtime import allocating_kernel, helper

# For each state of the longest axis, a thread's scratch has three floats and three offsets of half that size.
SCRATCH_CELLS = 4.5
_LEAST_REUSED = 256
_MOST_GAPS = 64
_ALIGNMENT = 8
_TOP, _PEAK, _GAPS = 0, 1, 2


class _Space(NamedTuple):
    gap_starts: Ints
    gap_ends: Ints
    counters: Ints


@helper
def _take(space: _Space, size: int) -> int:
    """Take the tightest gap that fits, or else new space."""
    counters = space.counters
    if size >= _LEAST_REUSED:
        size = -(-size // _ALIGNMENT) * _ALIGNMENT
        best = -1
        for gap in range(counters[_GAPS]):
            room = space.gap_ends[gap] - space.gap_starts[gap]
            if room >= size and (best < 0 or room < space.gap_ends[best] - space.gap_starts[best]):
                best = gap
        if best >= 0:
            space.gap_starts[best] += size
            return space.gap_starts[best] - size
        counters[_TOP] = -(-counters[_TOP] // _ALIGNMENT) * _ALIGNMENT
    counters[_TOP] += size
    counters[_PEAK] = max(counters[_PEAK], counters[_TOP])
    return counters[_TOP] - size


@helper
def _release(space: _Space, start: int, size: int) -> None:
    """Make a gap, merged with any that it touches. When there are too many, the smallest is given up."""
    if size < _LEAST_REUSED:
        return
    starts, ends, end = space.gap_starts, space.gap_ends, start - (-size // _ALIGNMENT) * _ALIGNMENT
    count = smallest = 0
    for gap in range(space.counters[_GAPS]):
        if ends[gap] == start or starts[gap] == end:
            start, end = min(start, starts[gap]), max(end, ends[gap])
        elif ends[gap] > starts[gap]:
            starts[count], ends[count] = starts[gap], ends[gap]
            if ends[count] - starts[count] < ends[smallest] - starts[smallest]:
                smallest = count
            count += 1
    if end == space.counters[_TOP]:
        space.counters[_TOP] = start
    elif count < _MOST_GAPS:
        starts[count], ends[count] = start, end
        count += 1
    else:
        starts[smallest], ends[smallest] = start, end
    space.counters[_GAPS] = count


@allocating_kernel
def place_tensors(tree: Tree, inputs: int, wanted: Ints, keep_all: bool) -> tuple[int, int, float, float]:
    """Set where each value and gradient goes, but for the constants' values.

    A gradient is needed on the way from the root to each `wanted` leaf, and a value is kept for as long as
    its partner's gradient needs it. Returns the workspace's cells, the constants' cells if none were
    shared, the multiplications of a run, and the cells of the scratch and of the lists of states and places.
    """
    tensors, contractions = tree.tensors, tree.contractions
    leaves = len(tensors) - len(contractions)
    space = _Space(np.zeros(_MOST_GAPS, np.int64), np.zeros(_MOST_GAPS, np.int64), np.zeros(3, np.int64))
    constant_cells, operations, longest_axis, largest_leaf = 0, 0.0, 0, 0
    for leaf in range(leaves):
        tensors[leaf]["gradient"] = -1
        largest_leaf = max(largest_leaf, tensors[leaf]["size"])
        if leaf < inputs:
            longest_axis = max(longest_axis, tensors[leaf]["size"])
            tensors[leaf]["value"] = space.counters[_TOP]
            space.counters[_TOP] += tensors[leaf]["size"]
        else:
            constant_cells += tensors[leaf]["size"]
    # An input's states are listed by the fit, in half a cell each, and again by the program.
    other_cells = 1.5 * space.counters[_TOP] + largest_leaf + SCRATCH_CELLS * longest_axis
    for leaf in wanted:
        tensors[leaf]["gradient"] = 0

    for step in range(len(contractions)):
        left, right, result = contractions[step]["left"], contractions[step]["right"], tensors[leaves + step]
        result["value"] = _take(space, result["size"])
        result["gradient"] = max(tensors[left]["gradient"], tensors[right]["gradient"])
        operations += contractions[step]["cells"]
        for operand, partner in ((left, right), (right, left)):
            if operand >= leaves and tensors[partner]["gradient"] < 0 and not keep_all:
                _release(space, tensors[operand]["value"], tensors[operand]["size"])
    if len(wanted):
        root = tensors[len(tensors) - 1]
        root["gradient"] = _take(space, root["size"])

    for step in range(len(contractions) - 1, -1, -1):
        left, right, result = contractions[step]["left"], contractions[step]["right"], tensors[leaves + step]
        if result["gradient"] < 0:
            continue
        for operand in (left, right):
            if tensors[operand]["gradient"] >= 0:
                tensors[operand]["gradient"] = _take(space, tensors[operand]["size"])
                operations += contractions[step]["cells"]
        for operand, partner in ((left, right), (right, left)):
            if operand >= leaves and tensors[partner]["gradient"] >= 0:
                _release(space, tensors[operand]["value"], tensors[operand]["size"])
        _release(space, result["gradient"], result["size"])
    return space.counters[_PEAK], constant_cells, operations, other_cells
