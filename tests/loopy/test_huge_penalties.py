"""A huge finite penalty that some assignment avoids must act as a zero does."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sumprod as sp
from sumprod.runtime import jit_mode


@pytest.fixture(autouse=True)
def interpreted():
    """Each precision and width of batch would be compiled apart."""
    with jit_mode("off"):
        yield


def ring(place, state, low, edges):
    generator, graph = np.random.default_rng(15), sp.FactorGraph()
    x = graph.add_variables("x", 4, 2)
    priors, pairs, weights = generator.normal(size=(4, 2)), generator.normal(size=(4, 2, 2)), np.zeros(2)
    {"prior": priors[1], "tied prior": priors[1], "column": pairs[0].T, "evidence": weights}[place][state] = low
    if place == "tied prior":
        pairs[1][[0, 1], [1, 0]] = -math.inf
    graph.add_factors(x[:, np.newaxis], log_table=priors)
    graph.add_factors(np.stack([x, np.roll(x, -1)], axis=1)[:edges], log_table=pairs[:edges])
    return graph, sp.Evidence().weigh(1, weights)


@pytest.mark.parametrize("place", ["prior", "tied prior", "column", "evidence"])
@pytest.mark.parametrize("method", ["bp", "trw"])
@pytest.mark.parametrize(("low", "precision"), [(-1e18, "float64"), (-1e9, "float32")])
def test_a_penalty_gives_the_answer_of_a_zero(place, method, low, precision):
    for state, edges, reference in [(0, 3, "enumerate"), (1, 3, "enumerate"), (0, 4, method), (1, 4, method)]:
        graph, evidence = ring(place, state, -math.inf, edges)
        expected = sp.infer(graph, reference).marginals(evidence)
        graph, evidence = ring(place, state, low, edges)
        found = sp.infer(graph, method, precision=precision).marginals(evidence)
        assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-3)
        assert found.log_z == pytest.approx(expected.log_z, abs=1e-3)
        *_, last = sp.infer(graph, method, precision=precision).steps(evidence)
        assert last.beliefs.log_z == pytest.approx(expected.log_z, abs=1e-3)


def test_penalties_that_must_be_paid_are_not_capped():
    graph = sp.FactorGraph()
    graph.add_variables("x", 2, 2)
    graph.add_factor([0, 1], log_table=[[0, 0], [-2e8, -1e8]])
    found = sp.infer(graph, "trw").marginals([{0: "1"}, {0: "0"}])
    assert_allclose(found[1].to_numpy(), [[0, 1], [0.5, 0.5]], atol=1e-6)
    assert_allclose(found.log_z, [-1e8, math.log(2)], atol=1e-6)
