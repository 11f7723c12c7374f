"""A program: a contraction tree with its numbers loaded and the places of its answers."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records, copied
from sumprod.algebra.semirings import Semiring
from sumprod.exact.fitting import Fit, spread
from sumprod.exact.flat import FlatTables, Values
from sumprod.exact.planning import NOTHING, Blueprint
from sumprod.exact.ranges import BOUNDS, centre
from sumprod.exact.tree import Tree
from sumprod.runtime import allocating_kernel, helper, inline

_NO_CELLS = np.empty((3, 0), np.uint32)
# Leaves that would be equal are found again through a table with this many slots.
_MEMO = 61
# Fewer constants than this are not worth counting twice.
_FEW_CONSTANTS = 1 << 14


class Program(NamedTuple):
    """All that a run reads. It is never changed, so threads share it."""

    tree: Tree
    variables: Ints  # The variable of each input.
    input_states: Ints  # The state of each cell of the inputs, which lie at the start of the workspace.
    constants: Floats
    wanted: Ints  # The leaves whose beliefs are the answer.
    first_columns: Ints  # Where each of those beliefs starts in a row of the answer, and then the row's length.
    columns: Ints  # Where each cell of those beliefs goes in a row of the answer.
    # If the program is compressed: the cells that can matter, and where each contraction's begin.
    cells: Ints
    cell_starts: Ints
    log_scale: float  # What was taken out of the constants, in the units of `ranges.centre`.


def load(semiring: Semiring, plan: Blueprint, tables: FlatTables, values: Values) -> tuple[Program, Records]:
    """Copy the live cells of each table into the tree's order of axes. Also gives the bounds of the leaves.

    A wanted leaf's belief is laid out like its table. A factor past the model's own is all ones.
    """
    tree = plan.tree
    assert tree is not None
    if plan.shared:
        # Loading writes where each constant lies, which depends on the tables that this model's factors share.
        tree = tree._replace(tensors=copied(tree.tensors))
    leaves = len(tree.tensors) - len(tree.contractions)
    constants, bounds = np.empty(int(plan.constant_cells)), np.zeros(leaves, BOUNDS)
    source = _Source(plan.fit, plan.variables, plan.ordering.order, tables.table_of, tables.starts, *values)
    run = _load.sized(100 * leaves + 3 * len(constants), semiring)
    log_scale, states, columns = run(semiring, tree, source, plan.wanted, plan.first_columns, constants, bounds)
    return Program(
        tree,
        plan.variables,
        states,
        constants,
        plan.wanted,
        plan.first_columns,
        columns,
        _NO_CELLS,
        NOTHING,
        log_scale,
    ), bounds


def with_shared_constants(plan: Blueprint, tables: FlatTables) -> Blueprint:
    """The plan, with room for only those constants that `load` will not find again."""
    if plan.constant_cells < _FEW_CONSTANTS or plan.tree is None or len(tables.table_of) == len(tables.lengths):
        return plan
    nothing = np.empty(0)
    source = _Source(plan.fit, plan.variables, plan.ordering.order, tables.table_of, tables.starts, nothing, nothing)
    return plan._replace(constant_cells=_count_constants.sized(30 * len(plan.tree.tensors))(plan.tree, source))


class _Source(NamedTuple):
    fit: Fit
    variables: Ints
    order: Ints
    table_of: Ints
    table_starts: Ints
    entries: Floats
    exponents: Floats


@helper
def _locate(tree: Tree, source: _Source, leaf: int, strides: Ints) -> tuple[int, int]:
    """Write the stride of each of a leaf's variables in its table, and give the place of its first cell.

    Also gives a code for the order of its axes, or -1 if any state was dropped.
    """
    graph, starts = source.fit.graph, source.fit.state_starts
    scope = source.variables[leaf : leaf + 1]
    if leaf >= len(source.variables):
        factor = graph.factors[leaf - len(source.variables)]
        scope = graph.members[graph.starts[factor] : graph.starts[factor + 1]]
    first, stride = 0, 1
    for axis in range(len(scope) - 1, -1, -1):
        variable = scope[axis]
        strides[variable] = stride
        if graph.sizes[variable] == 1:
            first += stride * int(source.fit.live_states[starts[variable]])
        stride *= starts[variable + 1] - starts[variable]
    entry = tree.tensors[leaf]
    if entry["size"] < stride or entry["axes"] > 3 or stride >= 1 << 20:
        return first, -1
    code = 0
    for ranked in tree.members[entry["scope"] : entry["scope"] + entry["axes"]]:
        code = (code << 20) + strides[source.order[ranked]]
    return first, code


@helper
def _list_places(tree: Tree, source: _Source, leaf: int, strides: Ints, first: int, places: Ints) -> None:
    """Write where each cell of a leaf that was just located lies in its table."""
    entry, count, places[0] = tree.tensors[leaf], 1, first
    for ranked in tree.members[entry["scope"] : entry["scope"] + entry["axes"]]:
        variable = source.order[ranked]
        start = source.fit.state_starts[variable]
        count = spread(places, count, source.fit.live_states[start : start + tree.lengths[ranked]], strides[variable])


@inline
def _is_ones(tree: Tree, source: _Source, leaf: int) -> bool:
    """Whether a constant is the tree's own one, or a probe."""
    if leaf == len(tree.tensors) - len(tree.contractions) - 1:
        return True
    return bool(source.fit.graph.factors[leaf - len(source.variables)] == len(source.table_of))


@inline
def _recall(memo: Ints, table: int, code: int) -> tuple[int, bool]:
    """A leaf's slot in the memo, and whether an equal leaf was there. If not, this one takes the slot."""
    slot = (table + code) % _MEMO
    found = code >= 0 and memo[2 * slot] == table + 1 and memo[2 * slot + 1] == code
    memo[2 * slot], memo[2 * slot + 1] = table + 1, code
    return slot, found


@allocating_kernel
def _count_constants(tree: Tree, source: _Source) -> int:
    graph, inputs, cells = source.fit.graph, len(source.variables), 0
    strides, memo = np.empty(len(graph.sizes), np.int64), np.zeros(2 * _MEMO, np.int64)
    for leaf in range(inputs, len(tree.tensors) - len(tree.contractions)):
        found = False
        if not _is_ones(tree, source, leaf):
            _, code = _locate(tree, source, leaf, strides)
            _, found = _recall(memo, source.table_of[graph.factors[leaf - inputs]], code)
        cells += 0 if found else tree.tensors[leaf]["size"]
    return cells


@allocating_kernel
def _load(
    semiring: Semiring,
    tree: Tree,
    source: _Source,
    wanted: Ints,
    first_columns: Ints,
    constants: Floats,
    bounds: Records,
) -> tuple[float, Ints, Ints]:
    tensors, graph, inputs = tree.tensors, source.fit.graph, len(source.variables)
    input_cells = answer_cells = largest = 0
    for leaf in range(len(bounds)):
        largest = max(largest, tensors[leaf]["size"])
        input_cells += tensors[leaf]["size"] if leaf < inputs else 0
    for leaf in wanted:
        answer_cells += tensors[leaf]["size"]
    input_states, columns = np.empty(input_cells, np.int64), np.empty(answer_cells, np.int64)
    strides, places = np.empty(len(graph.sizes), np.int64), np.empty(largest, np.int64)
    memo, memo_leaf = np.zeros(2 * _MEMO, np.int64), np.empty(_MEMO, np.int64)
    memo_scale = np.empty(_MEMO, np.float64)

    for leaf in range(inputs):
        start = source.fit.state_starts[source.variables[leaf]]
        for cell in range(tensors[leaf]["size"]):
            input_states[tensors[leaf]["value"] + cell] = source.fit.live_states[start + cell]

    log_scale, used = 0.0, 0
    for leaf in range(inputs, len(bounds)):
        entry = tensors[leaf]
        values = constants[used : used + entry["size"]]
        if _is_ones(tree, source, leaf):
            for cell in range(len(values)):
                values[cell] = semiring.one
            entry["value"], used = used, used + len(values)
            continue
        table = source.table_of[graph.factors[leaf - inputs]]
        first, code = _locate(tree, source, leaf, strides)
        slot, found = _recall(memo, table, code)
        if found:
            entry["value"], bounds[leaf] = tensors[memo_leaf[slot]]["value"], bounds[memo_leaf[slot]]
        else:
            _list_places(tree, source, leaf, strides, first + source.table_starts[table], places)
            for cell in range(len(values)):
                values[cell] = source.entries[places[cell]]
            memo_leaf[slot], memo_scale[slot] = leaf, source.exponents[table]
            if semiring.scaled or semiring.shifted:
                centre(semiring, values, 1, bounds, leaf, memo_scale[slot:])
            entry["value"], used = used, used + len(values)
        log_scale += memo_scale[slot]

    done = 0
    for place in range(len(wanted)):
        first, _ = _locate(tree, source, wanted[place], strides)
        _list_places(tree, source, wanted[place], strides, first + first_columns[place], columns[done:])
        done += tensors[wanted[place]]["size"]
    return log_scale, input_states, columns
