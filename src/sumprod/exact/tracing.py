"""Choosing states from the root down: the best ones, or random ones. The lanes are a block of rows."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.exact.passes import Workspace, is_constant, locate
from sumprod.exact.program import Program
from sumprod.runtime import allocating_kernel, at, helper, inline, wide
from sumprod.structure.hypergraph import Hypergraph

# A block's terms stay in the first-level cache.
_MOST_ROWS, _MOST_TERMS = 256, 2048


class _Block(NamedTuple):
    terms: Floats  # (states, rows)
    numbers: Floats  # (rows,)
    cells: Ints  # (rows,)
    chosen: Ints  # (variables, rows)


@inline
def _rows_at_once(rows: int, longest: int) -> int:
    return max(1, min(rows, _MOST_ROWS, _MOST_TERMS // longest))


@inline
def _longest(lengths: Ints) -> int:
    longest = 1
    for length in lengths:
        longest = max(longest, length)
    return longest


@inline
def _extend(cells: Ints, length: int, states: Ints) -> None:
    """Add a faster axis to the cell of each row."""
    for row in range(len(cells)):
        cells[row] = cells[row] * length + states[row]


@helper
def _lines(program: Program, tensor: int, chosen: Ints, cells: Ints) -> int:
    """Write each row's cell with the tensor's first variable at its first state, and give that variable's stride."""
    tree, entry, stride = program.tree, program.tree.tensors[tensor], 1
    for row in range(len(cells)):
        cells[row] = 0
    for member in tree.members[entry["scope"] + 1 : entry["scope"] + entry["axes"]]:
        _extend(cells, wide(tree.lengths[member]), chosen[member])
        stride *= tree.lengths[member]
    return stride


@inline
def _pick_best(terms: Floats, peaks: Floats, picked: Ints) -> None:
    """Find each row's greatest term. Ties go to the first."""
    for row in range(len(peaks)):
        peaks[row], picked[row] = terms[0, row], 0
    for state in range(1, len(terms)):
        own = terms[state]
        for row in range(len(peaks)):
            picked[row] = state if own[row] > peaks[row] else picked[row]
            peaks[row] = own[row] if own[row] > peaks[row] else peaks[row]


@helper
def _draw(weights: Floats, uniforms: Floats, column: int, rests: Floats, picked: Ints) -> None:
    """Pick a state for each row in proportion to its weight. Rounding never leads to one of weight zero."""
    for row in range(len(rests)):
        rests[row], picked[row] = 0.0, 0
    for state in range(len(weights)):
        own = weights[state]
        for row in range(len(rests)):
            rests[row] += own[row]
    for row in range(len(rests)):
        rests[row] *= uniforms[row, at(column)]
    for state in range(len(weights)):
        own = weights[state]
        for row in range(len(rests)):
            picked[row] = state if (own[row] > 0) & (rests[row] >= 0) else picked[row]
            rests[row] -= own[row]


@helper
def _gather_terms(
    semiring: Semiring, program: Program, work: Workspace, number: int, block: _Block, rows: int, lane_step: int
) -> int:
    """Fill `terms` along the variable that a contraction sums, given the chosen states of the others. Gives it."""
    tree, lanes, contraction = program.tree, work.lanes.shape[1], program.tree.contractions[number]
    left, right = wide(contraction["left"]), wide(contraction["right"])
    variable = wide(tree.members[tree.tensors[right]["scope"]])
    for tensor in (right, left):
        start, _, width = locate(program, tensor, lanes)
        values, cells = (program.constants if is_constant(program, tensor) else work.cells)[start:], block.cells[:rows]
        # Only the constant one, which has no axes, lacks the variable.
        stride = _lines(program, tensor, block.chosen, cells) * (tree.tensors[tensor]["axes"] > 0)
        for row in range(rows if width > 1 else 0):
            cells[row] = cells[row] * width + row * lane_step
        for state in range(tree.lengths[variable]):
            terms, line = block.terms[state], values[state * stride * width :]
            for row in range(rows):
                value = line[at(cells[row])]
                terms[row] = value if tensor == right else semiring.times(value, terms[row])
    return variable


@allocating_kernel
def trace_back(
    semiring: Semiring, program: Program, work: Workspace, order: Ints, uniforms: Floats, states: Ints
) -> None:
    """Fill in rows of `states` after the pass to the root of a stepwise tree.

    With no `uniforms`, each row is the best assignment of a lane. With a row of them for each row of `states`, each is
    a sample from lane 0.
    """
    tree, is_random = program.tree, len(uniforms) > 0
    leaves, longest = len(tree.tensors) - len(tree.contractions), _longest(tree.lengths)
    most = _rows_at_once(len(states), longest) if is_random else max(len(states), 1)
    block = _Block(
        np.empty((longest, most)), np.empty(most), np.empty(most, np.int64), np.empty((len(order), most), np.int32)
    )
    for first in range(0, len(states), most):
        rows = min(most, len(states) - first)
        for number in range(len(tree.contractions) - 1, -1, -1):
            if tree.contractions[number]["cells"] == tree.tensors[leaves + number]["size"]:
                continue
            variable = _gather_terms(semiring, program, work, number, block, rows, wide(not is_random))
            terms, peaks, picked = block.terms[: tree.lengths[variable]], block.numbers[:rows], block.chosen[variable]
            if semiring.shifted or not is_random:
                _pick_best(terms, peaks, picked)
            if is_random:
                for state in range(len(terms) if semiring.shifted else 0):
                    for row in range(rows):
                        terms[state, row] = math.exp(terms[state, row] - peaks[row])
                _draw(terms, uniforms[first:], wide(order[variable]), peaks, picked)
        for leaf in range(len(program.variables)):
            entry, column = tree.tensors[leaf], at(program.variables[leaf])
            live, out = program.input_states[entry["value"] :], states[first:]
            for row in range(rows):
                out[row, column] = live[at(block.chosen[at(tree.members[entry["scope"]]), row] if entry["axes"] else 0)]


@allocating_kernel
def sample_forwards(
    graph: Hypergraph, families: Ints, table_starts: Ints, entries: Floats, uniforms: Floats, states: Ints
) -> None:
    """Sample the children of a Bayesian network's `families`, in turn, each given its parents."""
    longest = _longest(graph.sizes)
    most = _rows_at_once(len(states), longest)
    block = _Block(np.empty((longest, most)), np.empty(most), np.empty(most, np.int64), np.empty((1, most), np.int32))
    for first in range(0, len(states), most):
        out, picked = states[first : first + most], block.chosen[0]
        for place in range(len(families)):
            scope = graph.members[graph.starts[families[place]] : graph.starts[families[place] + 1]]
            child, cells = wide(scope[len(scope) - 1]), block.cells[: len(out)]
            for row in range(len(out)):
                cells[row] = 0
            for parent in scope[: len(scope) - 1]:
                _extend(cells, wide(graph.sizes[parent]), out[:, parent])
            size = graph.sizes[child]
            for state in range(size):
                terms, line = block.terms[state], entries[table_starts[place] + state :]
                for row in range(len(out)):
                    terms[row] = line[at(cells[row] * size)]
            _draw(block.terms[:size], uniforms[first:], child, block.numbers[: len(out)], picked)
            for row in range(len(out)):
                out[row, at(child)] = picked[row]
