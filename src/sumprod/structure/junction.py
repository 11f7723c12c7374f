"""Junction trees: the maximal cliques of an elimination order, joined so that messages are exact."""

from collections import Counter
from typing import NamedTuple

from sumprod.errors import ModelError, TooLargeError
from sumprod.structure.elimination_tree import elimination_tree
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.ordering import Ordering


class JunctionTree(NamedTuple):
    """A forest of cliques, one tree for each connected part of the graph."""

    cliques: list[tuple[int, ...]]  # Variable ids, in rising order.
    edges: list[tuple[int, int]]
    homes: list[int]  # For each of the graph's factors a clique that holds its scope, or -1 if that is empty.


def junction_tree(graph: Hypergraph, ordering: Ordering) -> JunctionTree:
    """Build the junction tree of an order, and check that it has the running intersection property."""
    if not ordering.complete:
        raise TooLargeError(f"The search for an order stopped at a clique of {ordering.clique_cells.max():.3g} cells.")
    tree = elimination_tree(graph, ordering.order, ordering.width)
    parents, lengths = tree.parent.tolist(), tree.separator_length.tolist()
    cliques: list[tuple[int, ...]] = []
    clique_of = {-1: -1}
    for variable in ordering.order.tolist():
        if variable not in clique_of:
            clique_of[variable] = len(cliques)
            cliques.append(tuple(sorted([variable, *tree.separator[variable, : lengths[variable]].tolist()])))
        # A parent whose whole clique is this separator is not maximal, and shares this clique.
        parent = parents[variable]
        if parent >= 0 and lengths[parent] + 1 == lengths[variable]:
            clique_of.setdefault(parent, clique_of[variable])
    links = ((clique_of[variable], clique_of[parents[variable]]) for variable in ordering.order.tolist())
    edges = [(lower, upper) for lower, upper in links if upper not in (-1, lower)]
    junction = JunctionTree(cliques, edges, [clique_of[parent] for parent in parents[len(graph.sizes) :]])
    check_running_intersection(junction)
    return junction


def check_running_intersection(junction: JunctionTree) -> None:
    """Raise unless the cliques that hold each variable are connected.

    In a forest they are exactly when they outnumber the edges among them by one.
    """
    parts = Counter(variable for clique in junction.cliques for variable in clique)
    for one, other in junction.edges:
        parts.subtract(set(junction.cliques[one]).intersection(junction.cliques[other]))
    for variable, count in parts.items():
        if count != 1:
            raise ModelError(f"This is no junction tree: the cliques that hold variable {variable} form {count} parts.")
