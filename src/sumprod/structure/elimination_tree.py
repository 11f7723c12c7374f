"""The elimination tree of an order, and rotations that make it cheaper.

Nodes are the variables, then the factors. A factor hangs under the first of its variables to go.
A variable's separator is the union of its children's, less itself, and its parent is the first of those to go.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.runtime import helper, inline, kernel, wide
from sumprod.structure.hypergraph import Hypergraph


class EliminationTree(NamedTuple):
    sizes: Ints
    parent: Ints  # -1 at a root.
    first_child: Ints
    next_sibling: Ints
    separator: Ints  # (nodes + 1, width + 2). The last row is spare. A factor's separator is its scope.
    separator_length: Ints
    clique_cells: Floats
    marked: Ints  # All zero between steps.


def elimination_tree(graph: Hypergraph, order: Ints, width: int) -> EliminationTree:
    """Build the tree of an order whose width is known."""
    variables = len(graph.sizes)
    nodes = variables + len(graph.factors)
    parent, first_child, next_sibling = np.full((3, nodes), -1, np.int32)
    tree = EliminationTree(
        graph.sizes,
        parent,
        first_child,
        next_sibling,
        np.empty((nodes + 1, width + 2), np.int32),
        np.zeros(nodes + 1, np.int32),
        np.zeros(variables),
        np.zeros(variables, np.int32),
    )
    rank = np.zeros(variables, np.int32)
    rank[order] = np.arange(len(order))
    _grow.sized(20 * nodes * (width + 1))(graph, order, rank, tree)
    return tree


def order_of(tree: EliminationTree) -> Ints:
    """An order in which each variable goes before its parent."""
    order = np.empty(np.count_nonzero(tree.sizes > 1), np.int32)
    _list_downwards.sized(10 * len(tree.parent))(tree, order)
    return order[::-1].copy()


@inline
def _hang(tree: EliminationTree, node: int, parent: int) -> None:
    tree.parent[node] = parent
    if parent >= 0:
        tree.next_sibling[node], tree.first_child[parent] = tree.first_child[parent], node


@inline
def _holds(tree: EliminationTree, node: int, variable: int) -> bool:
    found = False
    for place in range(tree.separator_length[node]):
        found |= tree.separator[node, place] == variable
    return found


@helper
def _unite(tree: EliminationTree, variable: int, lower: int, row: int) -> float:
    """Write a variable's separator into `row`, and give its clique's cells, or infinity if it does not fit.

    If `lower` is one of its children, this is the separator that it would have if the two traded places.
    """
    length, cells = 0, float(tree.sizes[variable])
    tree.marked[variable] = 1
    for holder in (variable, lower):
        child = tree.first_child[holder] if holder >= 0 else -1
        while child >= 0:
            if child != lower and (holder == variable or _holds(tree, child, variable)):
                for place in range(tree.separator_length[child]):
                    member = tree.separator[child, place]
                    if not tree.marked[member] and length < tree.separator.shape[1]:
                        tree.marked[member], tree.separator[row, length] = 1, member
                        length += 1
            child = tree.next_sibling[child]
    tree.marked[variable], tree.separator_length[row] = 0, length
    for place in range(length):
        tree.marked[tree.separator[row, place]] = 0
        cells *= tree.sizes[tree.separator[row, place]]
    return cells if length < tree.separator.shape[1] else math.inf


@helper
def _hang_under_first(tree: EliminationTree, node: int, rank: Ints) -> None:
    first = -1
    for member in tree.separator[node, : tree.separator_length[node]]:
        if first < 0 or rank[member] < rank[first]:
            first = member
    _hang(tree, node, first)


@kernel
def _grow(graph: Hypergraph, order: Ints, rank: Ints, tree: EliminationTree) -> None:
    node = len(graph.sizes)
    for factor in graph.factors:
        for member in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
            if graph.sizes[member] > 1:
                tree.separator[node, tree.separator_length[node]] = member
                tree.separator_length[node] += 1
        _hang_under_first(tree, node, rank)
        node += 1
    for variable in order:
        tree.clique_cells[variable] = _unite(tree, wide(variable), wide(-1), wide(variable))
        _hang_under_first(tree, variable, rank)


@kernel
def _list_downwards(tree: EliminationTree, found: Ints) -> None:
    count = 0
    for variable in range(len(tree.sizes)):
        if tree.sizes[variable] > 1 and tree.parent[variable] < 0:
            found[count] = variable
            count += 1
    for place in range(len(found)):
        child = tree.first_child[found[place]]
        while child >= 0:
            if child < len(tree.sizes):
                found[count] = child
                count += 1
            child = tree.next_sibling[child]


@inline
def _copy_separator(tree: EliminationTree, source: int, target: int) -> None:
    tree.separator_length[target] = tree.separator_length[source]
    for place in range(tree.separator_length[source]):
        tree.separator[target, place] = tree.separator[source, place]


@helper
def _rotate(tree: EliminationTree, lower: int, upper: int) -> None:
    """Put `lower` above its parent, whose new separator is in the spare row."""
    _copy_separator(tree, upper, lower)
    _copy_separator(tree, len(tree.parent), upper)
    above = wide(tree.parent[upper])
    for holder in (above, upper, lower):
        if holder >= 0:
            child, tree.first_child[holder] = tree.first_child[holder], -1
            while child >= 0:
                following = tree.next_sibling[child]
                if child != lower and child != upper:
                    _hang(tree, child, upper if holder == lower and _holds(tree, child, upper) else holder)
                child = following
    _hang(tree, lower, above)
    _hang(tree, upper, lower)


@kernel
def anneal(tree: EliminationTree, picks: Ints, allowances: Floats) -> None:
    """Try to rotate each picked variable above its parent.

    Only those two cliques change. The rotation is made if their cells grow by no more than the factor allowed.
    """
    spare = len(tree.parent)
    for move in range(len(picks)):
        lower = wide(picks[move])
        upper = wide(tree.parent[lower])
        if upper >= 0:
            raised = tree.clique_cells[upper] / tree.sizes[upper] * tree.sizes[lower]
            lowered = _unite(tree, upper, lower, spare)
            if raised + lowered <= allowances[move] * (tree.clique_cells[lower] + tree.clique_cells[upper]):
                _rotate(tree, lower, upper)
                tree.clique_cells[lower], tree.clique_cells[upper] = raised, lowered
