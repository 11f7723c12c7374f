"""Cliques of the moral graph: the maximal ones, chordality, triangulation, and junction trees by name."""

from typing import NamedTuple

import numpy as np

from sumprod.errors import TooLargeError
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.variables import Selection
from sumprod.runtime.memory import check_room
from sumprod.structure import junction
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.ordering import Ordering, given_order, search_order
from sumprod.structure.outline import (
    ARRAY_EDGE,
    OBJECT_EDGE,
    edges_of,
    names_of,
    network_of,
    outline_of,
    reserve_pairs,
    with_scopes,
)

# The search counts a clique's cells in a float, whose range ends soon after 2^1000.
_LARGEST_CLIQUE = 1000
# The order is itself the answer here, so it gets the effort that an engine would spend for this many queries,
# but no run will repay a search of more than this many nanoseconds.
_RUNS, _MOST_TIME = 30, 7e8


class CliqueTree(NamedTuple):
    """A junction tree, or one for each connected part. The cliques that hold any one variable are connected.

    Attributes
    ----------
    cliques
        The maximal cliques of the triangulated graph, as names.
    edges
        Pairs of places in `cliques`.
    separators
        For each edge, the names that its two cliques share.
    order
        The elimination order that gave it.
    width
        The size of the largest clique, less one.
    """

    cliques: list[list[str]]
    edges: list[tuple[int, int]]
    separators: list[list[str]]
    order: list[str]
    width: int


def maximal_cliques(model: Graph) -> list[list[str]]:
    """The cliques of the moral graph that lie in no larger one. A dense graph can have exponentially many.

    Examples
    --------
    >>> net = MarkovNetwork()
    >>> _ = [net.add_variable(name, 2) for name in "abcd"]
    >>> net.add_edges([["a", "b"], ["b", "c"], ["a", "c"], ["c", "d"]])
    >>> maximal_cliques(net)
    [['a', 'b', 'c'], ['c', 'd']]
    """
    import networkx as nx

    edges = edges_of(outline_of(model), OBJECT_EDGE)
    graph = nx.empty_graph(len(model.variables))
    graph.add_edges_from(edges.tolist())
    return [names_of(model, clique) for clique in sorted(map(sorted, nx.find_cliques(graph)))]


def is_chordal(model: Graph) -> bool:
    """Tell whether each loop of four or more variables in the moral graph has a chord.

    Examples
    --------
    >>> import sumprod as sp
    >>> square = sp.MarkovNetwork()
    >>> square.add_edges(sp.grid_edges(square.add_variables("x", (2, 2), states=2)))
    >>> is_chordal(square), is_chordal(triangulate(square))
    (False, True)
    """
    edges = edges_of(outline_of(model), OBJECT_EDGE)
    neighbours: list[set[int]] = [set() for _ in range(len(model.variables))]
    for one, other in edges.tolist():
        neighbours[one].add(other)
        neighbours[other].add(one)
    # Maximum cardinality search, which is linear where NetworkX's test is quadratic. Take the variable with the most
    # neighbours already taken. The graph is chordal exactly if those are always joined to the last of them.
    earlier: list[list[int]] = [[] for _ in neighbours]
    waiting, taken = [list(range(len(neighbours)))], set()
    while waiting:
        if not waiting[-1]:
            waiting.pop()
        elif (variable := waiting[-1].pop()) not in taken:
            if earlier[variable] and not neighbours[earlier[variable][-1]].issuperset(earlier[variable][:-1]):
                return False
            taken.add(variable)
            waiting.append([])
            for other in neighbours[variable] - taken:
                earlier[other].append(variable)
                waiting[len(earlier[other])].append(other)
    return True


def triangulate(model: Graph, order: Selection | None = None) -> MarkovNetwork:
    """The moral graph with the chords that an elimination order adds, and no potentials.

    Parameters
    ----------
    order
        All the variables. The default is the best order found, which adds nothing to a chordal graph.

    Examples
    --------
    >>> net = MarkovNetwork()
    >>> _ = [net.add_variable(name, 2) for name in "abc"]
    >>> net.add_edges([["a", "b"], ["b", "c"]])
    >>> triangulate(net, order=["b", "a", "c"]).edges
    [('a', 'b'), ('a', 'c'), ('b', 'c')]
    """
    graph = outline_of(model)
    cliques = _junction(graph, _ordering(model, graph, order)).cliques
    lengths = np.array([len(clique) for clique in cliques], np.int64)
    return network_of(model, with_scopes(graph, lengths, np.array([each for clique in cliques for each in clique])))


def junction_tree(model: Graph, order: Selection | None = None) -> CliqueTree:
    """Join the maximal cliques of the graph that `triangulate` gives, for the same `order`, into a junction tree.

    Examples
    --------
    >>> net = MarkovNetwork()
    >>> _ = [net.add_variable(name, 2) for name in "abc"]
    >>> net.add_edges([["a", "b"], ["b", "c"]])
    >>> tree = junction_tree(net, order=["a", "b", "c"])
    >>> tree.cliques, tree.edges, tree.separators
    ([['a', 'b'], ['b', 'c']], [(0, 1)], [['b']])
    """
    graph = outline_of(model)
    ordering = _ordering(model, graph, order)
    cliques, edges, _ = _junction(graph, ordering)
    separators = [names_of(model, sorted(set(cliques[one]).intersection(cliques[other]))) for one, other in edges]
    named = [names_of(model, clique) for clique in cliques]
    return CliqueTree(named, edges, separators, names_of(model, ordering.order), ordering.width)


def width(model: Graph, order: Selection | None = None) -> int:
    """The width of `order`, or else of the best order found: the size of its largest clique, less one.

    That is an upper bound on the treewidth, and equals it on a chordal graph. The same graph always gives one answer.

    Examples
    --------
    >>> import sumprod as sp
    >>> grid = sp.MarkovNetwork()
    >>> grid.add_edges(sp.grid_edges(grid.add_variables("x", (3, 3), states=2)))
    >>> width(grid)
    3
    """
    return _ordering(model, outline_of(model), order).width


def _ordering(model: Graph, graph: Hypergraph, order: Selection | None) -> Ordering:
    if np.diff(graph.starts).max(initial=0) < _LARGEST_CLIQUE:
        reserve_pairs(graph.starts, ARRAY_EDGE, "the undirected graph")
        ids, most_cells = model.variables.ordering(order), 2.0**_LARGEST_CLIQUE
        ordering = (
            search_order(graph, _RUNS, most_cells, _MOST_TIME) if ids is None else given_order(graph, ids, most_cells)
        )
        if ordering.complete:
            return ordering
    raise TooLargeError(f"The graph is too wide: its cliques reach the limit of about {_LARGEST_CLIQUE:,} variables.")


def _junction(graph: Hypergraph, ordering: Ordering) -> junction.JunctionTree:
    # The elimination tree has a row of the full width for each variable and factor.
    size = 4.0 * (len(graph.sizes) + len(graph.factors)) * (ordering.width + 2)
    check_room(size, None, f"a junction tree of width {ordering.width:,}")
    return junction.junction_tree(graph, ordering)
