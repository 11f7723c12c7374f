"""Choosing states from the root down: the best ones, or random ones."""

import math

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.exact.passes import Workspace, is_constant, locate
from sumprod.exact.program import Program
from sumprod.runtime import helper, inline, kernel, wide
from sumprod.structure.hypergraph import Hypergraph


@inline
def _line(program: Program, tensor: int, variable: int, chosen: Ints, lanes: int, lane: int) -> tuple[int, int]:
    """The start and the stride of a tensor's cells along `variable`, with its other states as chosen."""
    tree, entry = program.tree, program.tree.tensors[tensor]
    start, _, width = locate(program, tensor, lanes)
    cell = stride = 0
    for member in tree.members[entry["scope"] : entry["scope"] + entry["axes"]]:
        length = int(tree.lengths[member])
        cell = cell * length + (0 if member == variable else int(chosen[member]))
        stride = 1 if member == variable else stride * length
    return start + cell * width + min(lane, width - 1), stride * width


@helper
def _draw(weights: Floats, uniform: float) -> int:
    """Pick a place in proportion to its weight. Rounding never leads to one of weight zero."""
    total = 0.0
    for weight in weights:
        total += weight
    rest, picked = uniform * total, 0
    for place in range(len(weights)):
        if weights[place] > 0 and rest >= 0:
            picked = place
        rest -= weights[place]
    return picked


@kernel
def trace_back(
    semiring: Semiring,
    program: Program,
    work: Workspace,
    order: Ints,
    uniforms: Floats,
    chosen: Ints,
    states: Ints,
) -> None:
    """Fill in rows of `states` after the pass to the root of a stepwise tree.

    With no `uniforms`, each row is the best assignment of a lane, and ties go to the first state.
    With a row of them for each row of `states`, each is a sample from lane 0. `chosen` is working space.
    """
    tree, lanes, terms = program.tree, work.lanes.shape[1], work.scratch.rows[0]
    leaves = len(tree.tensors) - len(tree.contractions)
    for row in range(len(states)):
        lane = 0 if len(uniforms) else row
        for number in range(len(tree.contractions) - 1, -1, -1):
            contraction = tree.contractions[number]
            if contraction["cells"] == tree.tensors[leaves + number]["size"]:
                continue
            left, right = wide(contraction["left"]), wide(contraction["right"])
            variable = tree.members[tree.tensors[right]["scope"]]
            left_at, left_stride = _line(program, left, variable, chosen, lanes, lane)
            right_at, right_stride = _line(program, right, variable, chosen, lanes, lane)
            left_values = program.constants if is_constant(program, left) else work.cells
            right_values = program.constants if is_constant(program, right) else work.cells
            best = 0
            for state in range(tree.lengths[variable]):
                terms[state] = semiring.times(
                    left_values[left_at + state * left_stride], right_values[right_at + state * right_stride]
                )
                best = state if terms[state] > terms[best] else best
            if len(uniforms):
                peak = terms[best]
                for state in range(tree.lengths[variable] if semiring.shifted else 0):
                    terms[state] = math.exp(terms[state] - peak)
                best = _draw(terms[: tree.lengths[variable]], uniforms[row, order[variable]])
            chosen[variable] = best
        for leaf in range(len(program.variables)):
            entry = tree.tensors[leaf]
            cell = entry["value"] + (chosen[tree.members[entry["scope"]]] if entry["axes"] else 0)
            states[row, program.variables[leaf]] = program.input_states[cell]


@kernel
def sample_forwards(
    graph: Hypergraph, families: Ints, table_starts: Ints, entries: Floats, uniforms: Floats, states: Ints
) -> None:
    """Sample the children of a Bayesian network's `families`, in turn, each given its parents."""
    for row in range(len(states)):
        for place in range(len(families)):
            scope, cell = graph.members[graph.starts[families[place]] : graph.starts[families[place] + 1]], 0
            child = scope[len(scope) - 1]
            states[row, child] = 0
            for member in scope:
                cell = cell * int(graph.sizes[member]) + int(states[row, member])
            start = table_starts[place] + cell
            states[row, child] = _draw(entries[start : start + graph.sizes[child]], uniforms[row, child])
