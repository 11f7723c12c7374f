"""Questions about the graph alone. NetworkX is given its graph ready-made, as we are ours."""

import itertools

import networkx as nx

import sumprod as sp
from benchmarks.survey.inputs import network, square, strip
from benchmarks.survey.rows import Area

row = Area()


def versus(title, usual, ours, theirs, convert=lambda answer: answer, theirs_convert=None):
    @row(f"{title}, nodes", usual, "NetworkX")
    def _(size, random):
        net = network(size)
        yield lambda: ours(net), convert
        graph = sp.exchange.to_networkx(net)
        yield lambda: theirs(graph), theirs_convert or convert


def unordered(groups):
    return set(map(frozenset, groups))


def blanket(graph, name):
    spouses = {parent for child in graph.succ[name] for parent in graph.pred[child]}
    return {*graph.pred[name], *graph.succ[name], *spouses} - {name}


def min_fill(graph):
    return nx.approximation.treewidth_min_fill_in(nx.moral_graph(graph))


def covers(cliques):
    """Any order is valid, so all that two trees must share is their variables."""
    return {name for clique in cliques for name in clique}


@row("`independent` of the two ends, nodes", 2_000, "NetworkX")
def _(size, random):
    net, sets = network(size), ({"n0"}, {f"n{size - 1}"}, {f"n{size // 2}"})
    yield lambda: sp.structure.independent(net, *sets)
    graph = sp.exchange.to_networkx(net)
    yield lambda: nx.is_d_separator(graph, *sets)


@row("`open_path` between corners, pixels", 10_000, "NetworkX")
def _(size, random):
    net = square(size)
    ends = net.variables[0], net.variables[-1]
    yield lambda: sp.structure.open_path(net, *ends), len
    graph = sp.exchange.to_networkx(net)
    yield lambda: nx.shortest_path(graph, *ends), len


versus(
    "`markov_blanket` of each",
    200,
    lambda net: [set(sp.structure.markov_blanket(net, name)) for name in net.variables],
    lambda graph: [blanket(graph, name) for name in graph],
)
versus("`moral_graph`", 2_000, sp.structure.moral_graph, nx.moral_graph, lambda graph: unordered(graph.edges))
versus("`is_chordal`", 300, sp.structure.is_chordal, lambda graph: nx.is_chordal(nx.moral_graph(graph)))
versus(
    "`maximal_cliques`", 1_000, sp.structure.maximal_cliques, lambda g: [*nx.find_cliques(nx.moral_graph(g))], unordered
)
versus("`is_tree`", 2_000, sp.structure.is_tree, nx.is_tree)
versus("`is_forest`", 2_000, sp.structure.is_forest, nx.is_forest)
versus("`width`, held to be at most five", 300, sp.structure.width, lambda g: min_fill(g)[0], lambda width: width <= 5)
versus("`junction_tree`", 300, lambda net: sp.structure.junction_tree(net).cliques, lambda g: min_fill(g)[1], covers)
row.on(network, "`triangulate`, nodes", 300, sp.structure.triangulate)
row.on(strip, "`width` of a strip, variables", 1_000, sp.structure.width)
row.on(square, "`junction_tree` of a grid, pixels", 100, sp.structure.junction_tree, needs=32)
row.on(network, "`factor_adjacency`, nodes", 1_000, sp.structure.factor_adjacency)
row.on(network, "`local_statements`, nodes", 100, lambda net: [*sp.structure.local_statements(net)], needs=100)
row.on(
    network,
    "The first 100 `pairwise_statements`, nodes",
    500,
    lambda net: [*itertools.islice(sp.structure.pairwise_statements(net), 100)],
)
