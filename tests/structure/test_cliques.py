import itertools
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from random_models import random_model

import sumprod as sp
from sumprod import structure


def peer_of(model):
    peer = nx.empty_graph(model.variables)
    peer.add_edges_from(sp.to_markov_network(model).edges)
    return peer


def random_markov_network(seed):
    rng = np.random.default_rng(seed)
    net = sp.MarkovNetwork()
    x = net.add_variables("x", 9, states=rng.integers(1, 3, 9))
    pairs = np.array(list(itertools.combinations(x, 2)))
    net.add_edges(pairs[rng.random(len(pairs)) < rng.uniform(0.1, 0.7)])
    return net


MODELS = [*(random_model(seed, variables=10)[0] for seed in range(40)), *map(random_markov_network, range(40))]


def as_sets(lists):
    return sorted(map(sorted, lists))


@pytest.mark.parametrize("model", MODELS)
def test_cliques_and_chords(model):
    peer = peer_of(model)
    assert nx.utils.graphs_equal(peer_of(structure.moral_graph(model)), peer)
    assert as_sets(structure.maximal_cliques(model)) == as_sets(nx.find_cliques(peer))
    assert structure.is_chordal(model) is nx.is_chordal(peer)
    filled = peer_of(structure.triangulate(model))
    assert nx.is_chordal(filled) and all(filled.has_edge(*edge) for edge in peer.edges)
    assert (len(filled.edges) == len(peer.edges)) is nx.is_chordal(peer)

    tree = structure.junction_tree(model)
    assert as_sets(tree.cliques) == as_sets(nx.find_cliques(filled))
    assert tree.width == structure.width(model) == structure.width(model, tree.order) == max(map(len, tree.cliques)) - 1
    links = nx.empty_graph(len(tree.cliques))
    links.add_edges_from(tree.edges)
    assert nx.is_forest(links)
    for name in model.variables:
        assert nx.is_connected(links.subgraph(place for place in links if name in tree.cliques[place]))
    for (one, other), separator in zip(tree.edges, tree.separators, strict=True):
        assert set(separator) == set(tree.cliques[one]) & set(tree.cliques[other])


@pytest.mark.parametrize("model", MODELS)
def test_trees_and_factors(model):
    own = nx.empty_graph(model.variables)
    if type(model) is sp.FactorGraph:
        own.add_edges_from((factor, name) for factor in model.factors for name in model.scope(factor))
    else:
        own.add_edges_from(model.edges)
    assert (structure.is_forest(model), structure.is_tree(model)) == (nx.is_forest(own), nx.is_tree(own))
    adjacency = structure.factor_adjacency(model)
    assert list(adjacency) == model.factors
    for one, other in itertools.combinations(model.factors, 2):
        shared = adjacency.get_edge_data(one, other, {"shared": []})["shared"]
        assert sorted(shared) == sorted(set(model.scope(one)) & set(model.scope(other)))


def test_bulk_groups_and_wide_kinds():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", 202, states=2)
    check = graph.add_factor(x[:200], kind=sp.factors.Parity())
    pairs = graph.add_factors(sp.grid_edges(x[199:]), table=[[2, 1], [1, 2]])
    assert structure.width(graph) == 199 and structure.is_tree(graph) and structure.is_chordal(graph)
    assert sorted(map(len, structure.junction_tree(graph).cliques)) == [2, 2, 200]
    assert list(structure.factor_adjacency(graph).edges) == [(check, pairs[0]), (pairs[0], pairs[1])]


def test_a_model_with_no_variables():
    empty = sp.FactorGraph()
    assert structure.junction_tree(empty) == ([], [], [], [], 0) and structure.maximal_cliques(empty) == []
    assert structure.is_forest(empty) and structure.is_chordal(empty) and not structure.is_tree(empty)
    assert structure.triangulate(empty).edges == [] and structure.independent(empty, [], [])
    assert sp.to_bayesian_network(empty).variables == []


def test_refusals():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", 3, states=2)
    with pytest.raises(sp.QueryError, match=r"leaves out 'x\[2\]'"):
        structure.width(graph, order=x[:2])
    with pytest.raises(sp.QueryError, match=r"repeats 'x\[0\]'"):
        structure.width(graph, order=[0, 0, 1, 2])
    leaves = graph.add_variables("leaf", 1_000_000, states=2)
    graph.add_factors(np.column_stack([0 * leaves, leaves]), table=np.ones((2, 2)))
    with pytest.raises(sp.TooLargeError, match="499,999,500,000 edges"):
        structure.factor_adjacency(graph)


def test_the_questions_are_imported_only_when_asked():
    script = """
import sys, sumprod as sp, sumprod.exact.engine
assert "sumprod.structure.outline" not in sys.modules
assert all(getattr(sp.structure, name).__name__ == name for name in sp.structure.__all__)
assert not {"networkx", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
