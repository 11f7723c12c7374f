"""Symbolic elimination for models whose cliques are dense matrices: a junction tree of fronts.

Each variable stands for as many rows of a matrix as its weight, and rows are numbered in the order of elimination. A
node of the tree eliminates a run of rows, its pivots. Its border is the later rows that they are then joined to. Pivots
and border make up its front, and the border lies within the parent's front.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.runtime import kernel
from sumprod.structure.incidence import Incidence

_MOST_STEPS_AT_ONCE = 20_000_000
# A node joins its parent if that stores only so many zeros: a few, and a share of the whole.
_FEW_ZEROS, _SHARE_OF_ZEROS = 6, 0.1


class Supernodes(NamedTuple):
    """The sizes of the fronts, which give the cost. Each node follows the nodes below it, with none between."""

    order: Ints  # The variables.
    first_variables: Ints  # Node k eliminates order[first_variables[k] : first_variables[k + 1]].
    pivots: Ints
    borders: Ints
    parent: Ints  # -1 at a root.


class FrontTree(NamedTuple):
    """The rows of each front, and how the fronts are joined."""

    first_rows: Ints  # Node k's pivots are the rows from first_rows[k] up to first_rows[k + 1].
    border_starts: Ints  # Its border is border[border_starts[k] : border_starts[k + 1]], in rising order.
    border: Ints
    place_in_parent: Ints  # For each entry of `border`, that row's place in the parent's front.
    child_starts: Ints
    children: Ints


class _Trace(NamedTuple):
    order: Ints
    first_rows: Ints  # Of each place in the order, and then the number of rows.
    nodes: Ints  # The node of each place in the order.
    entries: Ints  # For each factor, the node of its first variable, or -1 until that is reached.
    parent: Ints
    visitor: Ints
    ends: Ints  # Where each node's border ends so far.
    border: Ints  # Empty if the borders are only to be counted.


def supernodes_of(graph: Incidence, weights: Ints, order: Ints, give_up: float = math.inf) -> Supernodes | None:
    """Group an order's variables into nodes. The result is None if the borders have over `give_up` rows in all."""
    count = len(order)
    trace = _traced(graph, weights, order, np.arange(count), np.zeros(count, np.int64), 0, give_up)
    if trace is None:
        return None
    places, joins = np.empty(count, np.int64), np.zeros(count, bool)
    _place_after_children.sized(10 * count)(trace.parent, np.ones(count, np.int64), places)
    moved = np.empty_like(places)
    moved[places] = np.arange(count)
    order, borders, parent = order[moved], trace.ends[moved], trace.parent[moved]
    joins[1:] = parent[:-1] == moved[1:]
    _limit_zeros.sized(10 * count)(weights[order].astype(float), borders.astype(float), joins)
    firsts = np.append(np.flatnonzero(~joins), count)
    lasts, node_of = firsts[1:] - 1, np.append((np.cumsum(~joins) - 1)[places], -1)
    return Supernodes(order, firsts, np.diff(starts_of(weights[order])[firsts]), borders[lasts], node_of[parent[lasts]])


def front_tree(graph: Incidence, weights: Ints, supernodes: Supernodes) -> FrontTree:
    """List the rows of each front."""
    order, firsts, pivots, borders, parent = supernodes
    count, first_rows, border_starts = len(pivots), starts_of(pivots), starts_of(borders)
    nodes = np.arange(count).repeat(np.diff(firsts))
    trace = _traced(graph, weights, order, nodes, border_starts[:-1].copy(), int(border_starts[-1]), math.inf)
    assert trace is not None
    children = np.argsort(parent, kind="stable")[np.count_nonzero(parent < 0) :]
    child_starts = starts_of(np.bincount(parent[children], minlength=count))
    tree = FrontTree(first_rows, border_starts, trace.border, np.empty_like(trace.border), child_starts, children)
    _place_in_parents.sized(10 * len(tree.border))(tree, np.empty(first_rows[-1], np.int64))
    return tree


def _traced(
    graph: Incidence, weights: Ints, order: Ints, nodes: Ints, ends: Ints, room: int, give_up: float
) -> _Trace | None:
    entries = np.full(len(graph.starts) - 1, -1)
    parent, visitor = np.full((2, len(ends)), -1)
    trace = _Trace(order, starts_of(weights[order]), nodes, entries, parent, visitor, ends, np.empty(room, np.int64))
    place = 0
    while place < len(order):
        place = _spread_rows.sized(50 * (len(order) + len(graph.members)))(graph, trace, place)
        if ends.sum() > give_up:
            return None
    return trace


@kernel
def _spread_rows(graph: Incidence, trace: _Trace, start: int) -> int:
    """Add each variable's rows to the borders on the paths from its factors up to its own node, and so grow the tree.

    Returns the place in the order from which to go on.
    """
    steps = 0
    for place in range(start, len(trace.order)):
        if steps > _MOST_STEPS_AT_ONCE:
            return place
        variable, own = trace.order[place], trace.nodes[place]
        first_row, weight = trace.first_rows[place], trace.first_rows[place + 1] - trace.first_rows[place]
        trace.visitor[own] = place
        for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            if trace.entries[factor] < 0:
                trace.entries[factor] = own
            node = trace.entries[factor]
            while trace.visitor[node] != place:
                if len(trace.border):
                    for row in range(weight):
                        trace.border[trace.ends[node] + row] = first_row + row
                trace.ends[node] += weight
                if trace.parent[node] < 0:
                    trace.parent[node] = own
                trace.visitor[node], node, steps = place, trace.parent[node], steps + 1
    return len(trace.order)


@kernel
def _place_after_children(parent: Ints, room: Ints, places: Ints) -> None:
    """Number a forest in postorder. Parents have higher numbers than their children, and `room` starts as ones."""
    for node in range(len(parent)):
        if parent[node] >= 0:
            room[parent[node]] += room[node]
    free = len(parent)
    # From here on, a placed node's `room` is where the space for its other children ends.
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] < 0:
            places[node], free = free - 1, free - room[node]
        else:
            places[node] = room[parent[node]] - 1
            room[parent[node]] -= room[node]
        room[node] = places[node]


@kernel
def _limit_zeros(weights: Floats, borders: Floats, joins: Flags) -> None:
    """`joins` marks the variables that could share a node with the one before. Unmark those that should not."""
    pivots = needed = 0.0
    for place in range(len(joins)):
        weight, border = weights[place], borders[place]
        own = weight * ((weight + 1) / 2 + border)
        stored = (pivots + weight) * ((pivots + weight + 1) / 2 + border)
        if not joins[place] or stored - needed - own > _FEW_ZEROS + _SHARE_OF_ZEROS * stored:
            joins[place], pivots, needed = False, 0.0, 0.0
        pivots, needed = pivots + weight, needed + own


@kernel
def _place_in_parents(tree: FrontTree, places: Ints) -> None:
    for node in range(len(tree.first_rows) - 1):
        first, pivots = tree.first_rows[node], tree.first_rows[node + 1] - tree.first_rows[node]
        for place in range(pivots):
            places[first + place] = place
        for place, row in enumerate(tree.border[tree.border_starts[node] : tree.border_starts[node + 1]]):
            places[row] = pivots + place
        for child in tree.children[tree.child_starts[node] : tree.child_starts[node + 1]]:
            for entry in range(tree.border_starts[child], tree.border_starts[child + 1]):
                tree.place_in_parent[entry] = places[tree.border[entry]]
