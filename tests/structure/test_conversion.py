import numpy as np
import pytest
from random_models import random_model

import sumprod as sp
from sumprod.algebra.arrays import log_sum
from sumprod.model.table import aligned


def log_scores(model):
    """The log score of each assignment, straight from the tables."""
    scores = np.zeros(model.variables.counts)
    for group in model.factors:
        for row, scope in enumerate(group.scopes.tolist()):
            scores = scores + aligned(model.log_table(group[row]), scope, range(scores.ndim))
    return scores


def assert_same_distribution(net, model):
    net.check()
    scores = log_scores(model)
    np.testing.assert_allclose(log_scores(net), scores - log_sum(scores), atol=1e-9)
    for name in model.variables:
        assert net.states(name) == model.states(name)
        np.testing.assert_allclose(net.table(name).sum(axis=-1), 1)
    ours, theirs = sp.infer(net).marginals(), sp.infer(model, "enumerate").marginals()
    for name in model.variables:
        np.testing.assert_allclose(ours[name].to_numpy(), theirs[name].to_numpy(), atol=1e-9)


@pytest.mark.parametrize("seed", range(120))
def test_the_distribution_survives(seed):
    model, _ = random_model(seed)
    markov = sp.to_markov_network(model)
    assert type(markov) is sp.MarkovNetwork and np.array_equal(log_scores(markov), log_scores(model))
    if log_scores(model).max() == -np.inf:
        with pytest.raises(sp.ModelError, match="score of zero"):
            sp.to_bayesian_network(markov)
    else:
        assert_same_distribution(sp.to_bayesian_network(markov), model)


def test_bulk_groups_kinds_and_info():
    graph = sp.FactorGraph("ring")
    x = graph.add_variables("x", (3, 3), states=2)
    graph.add_factors(x.reshape(-1, 1), log_table=np.random.default_rng(0).normal(size=(9, 2)))
    graph.add_factors(sp.grid_edges(x), sp.factors.TruncatedLinear(weight=1, cap=2))
    graph.add_factor(x.ravel()[:7], kind=sp.factors.Parity())
    graph.set_info("x[1,1]", title="Centre")
    net = sp.to_bayesian_network(graph)
    assert_same_distribution(net, graph)
    assert (net.name, net.info("x[1,1]").title) == ("ring", "Centre")
    assert sp.to_bayesian_network(net).edges == net.edges


def test_refusals():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", (16, 16), states=2)
    graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 2]])
    with pytest.raises(sp.TooLargeError, match="max_memory is 1 MB"):
        sp.to_bayesian_network(graph, max_memory="1MB")

    swamped = sp.FactorGraph()
    swamped.add_variable("a", 2)
    for logs in ([0, -1e30], [-1e30, 0], [0, 1]):
        swamped.add_factor(["a"], log_table=logs)
    with pytest.raises(sp.ModelError, match="swamps the precision"):
        sp.to_bayesian_network(swamped)

    bare = sp.BayesianNetwork()
    bare.add("a", 2)
    with pytest.raises(sp.ModelError, match="no table yet"):
        sp.to_markov_network(bare)
