import itertools

import networkx as nx
import numpy as np
import pytest
from random_models import random_graph, random_network

import sumprod as sp
from sumprod.structure import independent, local_statements, markov_blanket, open_path, pairwise_statements


def model_and_peer(seed, **sizes):
    """Each kind in turn, and its directed or undirected graph in NetworkX."""
    rng = np.random.default_rng(seed)
    model = (random_graph if seed % 3 else random_network)(rng, "plain", **sizes)
    if seed % 3 == 2:
        model = sp.to_markov_network(model)
        if len(model.variables) > 1:
            model.add_edge(*rng.permutation(len(model.variables))[:2])
    peer = nx.empty_graph(model.variables, nx.Graph if seed % 3 else nx.DiGraph)
    peer.add_edges_from((sp.to_markov_network(model) if seed % 3 else model).edges)
    return model, peer, rng


def random_sets(rng, model):
    names = [model.variables[variable] for variable in rng.permutation(len(model.variables))]
    ends = np.cumsum([0, rng.integers(1, 3), rng.integers(1, 3), rng.integers(0, 4)])
    return [names[start:stop] for start, stop in itertools.pairwise(ends)]


def is_open(peer, path, given):
    for before, variable, after in zip(path, path[1:], path[2:], strict=False):
        if peer.is_directed() and peer.has_edge(before, variable) and peer.has_edge(after, variable):
            if not {variable, *nx.descendants(peer, variable)} & set(given):
                return False
        elif variable in given:
            return False
    return True


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_networkx_and_the_path_is_a_shortest_open_one(seed, jit):
    model, peer, rng = model_and_peer(seed, variables=10)
    links = peer.to_undirected()
    for _ in range(15):
        first, second, given = random_sets(rng, model)
        if peer.is_directed():
            expected = nx.is_d_separator(peer, set(first), set(second), set(given))
        else:
            rest = nx.restricted_view(peer, given, [])
            expected = not any(nx.has_path(rest, *ends) for ends in itertools.product(first, second))
        assert independent(model, first, second, given) is expected
        path = open_path(model, first, second, given)
        assert (path is None) is expected
        if path:
            assert path[0] in first and path[-1] in second
            assert nx.is_simple_path(links, path) and is_open(peer, path, given)
            paths = (each for start in first for each in nx.all_simple_paths(links, start, second, len(path) - 2))
            assert not any(is_open(peer, each, given) for each in paths)


@pytest.mark.parametrize("seed", [seed for seed in range(90) if seed % 3 < 2])
def test_agrees_with_numerical_independence(seed):
    model, _, rng = model_and_peer(seed, variables=6, most_states=3)
    engine, counts = sp.infer(model, "enumerate"), model.variables.counts
    for _ in range(8):
        sets = random_sets(rng, model)
        shape = [counts[model.variables.select(names)].prod() for names in sets]
        joint = engine.joint([name for names in sets for name in names]).to_numpy().reshape(shape)
        joint = joint / joint.sum(axis=(0, 1))
        error = np.abs(joint - joint.sum(axis=0) * joint.sum(axis=1, keepdims=True)).max()
        if independent(model, *sets):
            assert error < 1e-14
        elif counts.min() > 1:  # A variable with one state passes nothing on.
            assert error > 1e-13


@pytest.mark.parametrize("seed", range(30))
def test_blankets_and_statements(seed):
    model, peer, _ = model_and_peer(seed)
    moral = nx.moral_graph(peer) if peer.is_directed() else peer
    local = {statement.first[0]: statement for statement in local_statements(model)}
    for name in model.variables:
        assert markov_blanket(model, name) == [other for other in model.variables if other in moral[name]]
        near = set(peer.pred[name] if peer.is_directed() else peer[name])
        rest = set(peer) - near - {name} - (nx.descendants(peer, name) if peer.is_directed() else set())
        assert (set(local[name].second), set(local[name].given)) == (rest, near) if rest else name not in local
    pairwise = list(pairwise_statements(model))
    apart = sorted(map(sorted, nx.non_edges(peer.to_undirected())))
    assert sorted(sorted(each.first + each.second) for each in pairwise) == apart
    assert all(independent(model, *statement) for statement in [*local.values(), *pairwise])


def test_a_long_chain_with_no_tables():
    net = sp.BayesianNetwork()
    x = net.add_variables("x", 100_000, states=2)
    net.add_tables(x[1:], x[:-1])
    assert len(open_path(net, x[-1], x[0])) == len(x)
    assert independent(net, x[:500], x[501:], given={"x[500]"})
    assert markov_blanket(net, x[5:8]) == ["x[4]", "x[8]"]


def test_a_wide_factor_is_never_joined_in_pairs():
    graph = sp.MarkovNetwork()
    x = graph.add_variables("x", 100_000, states=2)
    graph.add_factor(x[1:], kind=sp.factors.Parity())
    assert independent(graph, x[0], x[1:]) and open_path(graph, x[1], x[-1]) == ["x[1]", "x[99999]"]
    assert len(markov_blanket(graph, x[1])) == len(x) - 2 and not sp.structure.is_forest(graph)
    for question in (sp.structure.width, sp.to_bayesian_network):
        with pytest.raises(sp.TooLargeError):
            question(graph)


def test_bad_input_is_named():
    net = sp.BayesianNetwork()
    for name in ("rain", "wet", "slip"):
        net.add_variable(name, 2)
    with pytest.raises(sp.QueryError, match="'rain' cannot be both in the first set and in the second"):
        independent(net, ["rain"], ["wet", "rain"])
    with pytest.raises(sp.QueryError, match="'wet' cannot be both in the second set and given"):
        open_path(net, "rain", "wet", "wet")
    with pytest.raises(sp.UnknownNameError, match="Did you mean 'rain'"):
        markov_blanket(net, "rainn")
    with pytest.raises(sp.QueryError, match="not as a dict"):
        independent(net, "rain", "wet", given={"slip": "1"})
    with pytest.raises(sp.QueryError, match="needs a model, not a str"):
        local_statements("alarm.bif")
    net.add_tables(["rain", "wet"], ["wet", "rain"])
    with pytest.raises(sp.ModelError, match="directed cycle"):
        independent(net, "rain", "slip")


def test_answers_follow_each_edit_of_a_model_and_not_those_of_its_copy():
    net = sp.BayesianNetwork()
    net.add("a", 2), net.add("b", 2, parents=["a"]), net.add_variable("c", 2)
    assert (net.children("a"), sp.structure.markov_blanket(net, "a")) == (["b"], ["b"])
    assert sp.structure.independent(net, "a", "c")
    twin = net.copy()
    net.add_table("c", ["a"])
    assert (net.children("a"), sp.structure.markov_blanket(net, "a")) == (["b", "c"], ["b", "c"])
    assert not sp.structure.independent(net, "a", "c")
    assert (twin.children("a"), sp.structure.independent(twin, "a", "c")) == (["b"], True)
    assert net.do({"c": 0}).children("a") == ["b"]
    net.add_variables("d", 2, states=2)
    assert net.children("d[1]") == sp.structure.markov_blanket(net, "d[1]") == []

    graph = sp.structure.moral_graph(twin)
    assert graph.neighbours("b") == sp.structure.markov_blanket(graph, "b") == ["a"]
    graph.add_edge("c", "b")
    assert graph.neighbours("b") == sp.structure.markov_blanket(graph, "b") == ["a", "c"]
    assert sp.structure.markov_blanket(graph.to_factor_graph(), "b") == []
