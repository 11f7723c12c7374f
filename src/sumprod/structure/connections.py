"""What is joined to what: blankets, the moral graph, loops, and factors that share a variable."""

from typing import Any

import numpy as np

from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.variables import Selection
from sumprod.structure.hypergraph import hypergraph_of
from sumprod.structure.incidence import breadth_first, incidence_of
from sumprod.structure.outline import (
    OBJECT_EDGE,
    check_model,
    edges_of,
    indexed_outline_of,
    names_of,
    neighbours_of,
    network_of,
    outline_of,
    pairs_within,
    reserve_pairs,
    with_scopes,
)


def markov_blanket(model: Graph, variables: Selection) -> list[str]:
    """The variables that separate one variable, or a set, from all the others, in the model's order.

    In a Bayesian network they are its parents, its children and their other parents. Elsewhere they are its neighbours.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("a", 2), net.add("b", 2), net.add("c", 2, parents=["a", "b"]), net.add("d", 2, parents=["c"])
    >>> markov_blanket(net, "a")
    ['b', 'c']
    """
    graph = indexed_outline_of(model)
    return names_of(model, neighbours_of(graph, model.variables.select(variables, ordered=False).ravel().tolist()))


def moral_graph(model: Graph) -> MarkovNetwork:
    """The undirected graph that joins each two variables that share a factor, and so marries each child's parents.

    It has no potentials. `sp.to_markov_network` gives the same edges with the model's numbers.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("a", 2), net.add("b", 2), net.add("c", 2, parents=["a", "b"])
    >>> moral_graph(net).edges
    [('a', 'b'), ('a', 'c'), ('b', 'c')]
    """
    return network_of(model, outline_of(model))


def is_forest(model: Graph) -> bool:
    """Tell whether the model's own graph has no loop.

    That graph is a Bayesian network's edges without their directions, a Markov network's edges, or a factor graph's
    links between variables and factors. So two factors over one pair are a loop only in a factor graph, and one factor
    over three variables is a loop only in a Markov network.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> _ = graph.add_factor(graph.add_variables("x", 3, states=2), kind=sp.factors.Parity())
    >>> is_forest(graph), is_forest(moral_graph(graph))
    (True, False)
    """
    return _tree_count(model) is not None


def is_tree(model: Graph) -> bool:
    """Tell whether the model `is_forest` and its variables are all connected. A Bayesian network is then a polytree.

    Examples
    --------
    >>> net = MarkovNetwork()
    >>> _ = net.add_variables("x", 3, states=2)
    >>> net.add_edge("x[0]", "x[1]")
    >>> is_tree(net), is_forest(net)
    (False, True)
    """
    return _tree_count(model) == 1


def _tree_count(model: Graph) -> int | None:
    """The number of connected parts, or None if there is a loop."""
    graph = outline_of(model)
    if isinstance(model, MarkovNetwork):
        if np.diff(graph.starts).max(initial=0) > 2:
            return None
        edges = edges_of(graph)
        graph = with_scopes(graph, np.full(len(edges), 2), edges)
    if not breadth_first(incidence_of(graph)).is_forest:
        return None
    # In a forest, a scope of n variables makes one part out of n.
    return len(graph.sizes) - int(np.maximum(np.diff(graph.starts) - 1, 0).sum())


def factor_adjacency(model: Graph) -> Any:
    """The graph whose nodes are the factors, with an edge between each two that share a variable.

    Returns
    -------
    A `networkx.Graph`. A node is a factor's handle, or `group[row]` in a bulk group, and has its names as "scope".
    An edge has the names that its ends share as "shared".

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> a, b, c = net.add("a", 2), net.add("b", 2, parents=["a"]), net.add("c", 2, parents=["b"])
    >>> graph = factor_adjacency(net)
    >>> graph.edges[b, c]["shared"], graph.has_edge(a, c)
    (['b'], False)
    """
    import networkx as nx

    check_model(model)
    incidence = incidence_of(hypergraph_of(model))
    reserve_pairs(incidence.factor_starts, OBJECT_EDGE, "the graph of factors")
    handles = [group[row] if group.bulk else group for group in model.factors for row in range(len(group))]
    graph = nx.Graph()
    graph.add_nodes_from((handle, {"scope": model.scope(handle)}) for handle in handles)
    earlier, later = pairs_within(incidence.factor_starts)
    shared = names_of(model, np.searchsorted(incidence.factor_starts, earlier, side="right") - 1)
    for one, other, name in zip(incidence.factors[earlier], incidence.factors[later], shared, strict=True):
        graph.add_edge(handles[one], handles[other])
        graph.edges[handles[one], handles[other]].setdefault("shared", []).append(name)
    return graph
