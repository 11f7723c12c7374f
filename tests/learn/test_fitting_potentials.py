"""Fitting the potentials of Markov networks and factor graphs."""

import math

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.learn import fit, log_likelihood

RING = [(0, 1), (1, 2), (2, 3), (0, 3)]


def structure(edges=RING):
    net = sp.MarkovNetwork()
    for name, states in zip("abcd", [2, 3, 2, 3], strict=True):
        net.add_variable(name, states)
    net.add_edges(edges)
    return net


def rows_of(count, blank=0.0, seed=0):
    rng = np.random.default_rng(seed)
    states = np.array(np.unravel_index(rng.choice(36, count, p=rng.dirichlet([2] * 36)), (2, 3, 2, 3))).T
    return pd.DataFrame(np.where(rng.random(states.shape) < blank, np.nan, states), columns=list("abcd"))


def shares(frame, one, other):
    return pd.crosstab(frame.iloc[:, one], frame.iloc[:, other], normalize=True).to_numpy()


def test_marginals_equal_the_datas_on_a_loop():
    frame, net = rows_of(2000), structure()
    fitted = fit(net, frame)
    for edge in RING:
        np.testing.assert_allclose(
            sp.infer(fitted, "enumerate").joint(edge).to_numpy(), shares(frame, *edge), atol=1e-6
        )
    report = fitted.fit_report
    assert (type(fitted), net.factors, report.converged, report.parameters) == (sp.MarkovNetwork, [], True, 6 + 8)
    assert report.log_likelihood == pytest.approx(log_likelihood(fitted, frame).sum())
    assert (np.diff(report.history) >= -1e-9).all()


@pytest.mark.parametrize("method", ["exact", "enumerate", "bp", "trw", "kikuchi"])
@pytest.mark.parametrize("blank", [0, 0.2])
def test_on_a_tree_each_method_reaches_the_fit_of_a_directed_chain(method, blank):
    frame, chain = rows_of(300, blank), sp.BayesianNetwork()
    for name, states, parents in zip("abcd", [2, 3, 2, 3], [[], ["a"], ["b"], ["c"]], strict=True):
        chain.add(name, states, parents)
    fitted, best = fit(structure(RING[:3]), frame, method=method), fit(chain, frame, tolerance=1e-13)
    assert fitted.fit_report.log_likelihood == pytest.approx(best.fit_report.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(log_likelihood(fitted, frame, method=method), log_likelihood(best, frame), atol=2e-3)


@pytest.mark.parametrize("blank", [0, 0.2])
def test_a_cell_that_no_row_can_have_is_zero_unless_penalised(blank):
    frame = rows_of(500, blank)
    frame = frame[(frame.a == 1) | (frame.b > 0)]
    plain, penalised = (sp.infer(fit(structure(), frame, l2=l2)).joint(["a", "b"]).to_numpy() for l2 in (0, 1))
    assert plain[0, 0] == 0 < penalised[0, 0] < 0.02
    assert plain.sum() == pytest.approx(1)


def test_the_penalised_optimum_with_weights_has_no_gradient():
    frame, weights = rows_of(100), np.random.default_rng(1).random(100)
    graph = sp.FactorGraph()
    graph.add_variable("a", 2)
    graph.add_factor(["a"], table=[1, 0], name="bias")
    fitted = fit(graph, frame, l2=3, weights=weights)
    expected = weights.sum() * sp.infer(fitted).marginals()["a"].to_numpy()
    np.testing.assert_allclose(
        np.bincount(frame.a.astype(int), weights) - expected, 3 * fitted.log_table("bias"), atol=1e-4
    )
    assert fitted.fit_report.log_likelihood == pytest.approx(weights @ log_likelihood(fitted, frame))


def test_a_shared_table_beside_fixed_factors_and_a_kind():
    def grid(table):
        graph = sp.FactorGraph()
        x = graph.add_variables("x", (3, 3), 2)
        graph.add_factors(sp.grid_edges(x), table=table, name="edges")
        graph.add_factor([x[0, 0]], table=[1, 4], name="corner")
        graph.add_factor([x[0, 0], x[2, 2]], sp.factors.Potts(0.5), name="far")
        return graph

    truth, start = grid([[2, 1], [1, 1.8]]), grid(np.ones((2, 2)))
    states = sp.infer(truth).sample(3000, seed=0).to_numpy()
    frame = pd.DataFrame(states, columns=list(truth.variables))
    fitted, ends = fit(start, frame, fixed=["corner"]), states[:, truth.factor("edges").scopes]
    counted = np.bincount((2 * ends[..., 0] + ends[..., 1]).ravel()) / 3000
    np.testing.assert_allclose(
        sp.infer(fitted).marginals().factor("edges").to_numpy().sum(axis=0).ravel(), counted, atol=1e-5
    )
    assert len(fitted.factor("edges").numbers.values) == 1
    assert all(fitted.factor(name) is start.factor(name) for name in ("corner", "far"))
    assert fitted.fit_report.log_likelihood == pytest.approx(log_likelihood(fitted, frame).sum())


def test_a_hidden_variable_explains_a_dependence():
    net = sp.MarkovNetwork()
    for name in ("left", "right", "cause"):
        net.add_variable(name, 2)
    net.add_edges([["left", "cause"], ["right", "cause"]])
    frame = pd.DataFrame({"left": [0, 0, 1, 1], "right": [0, 1, 0, 1], "n": [40, 10, 10, 40]})
    report = fit(net, frame, hidden=["cause"], weights="n").fit_report
    assert report.log_likelihood == pytest.approx(80 * math.log(0.4) + 20 * math.log(0.1))


def test_refusals():
    graph = sp.FactorGraph()
    graph.add_variable("a", 2)
    rule = graph.add_factor(["a"], table=[1, 0])
    with pytest.raises(sp.SumprodError, match="nothing to fit"):
        fit(graph, {"a": [0, 1]}, fixed=rule)
    graph.add_factor(["a"], table=[1, 1])
    with pytest.raises(sp.ImpossibleEvidenceError, match="Row 1 "):
        fit(graph, {"a": [0, 1]}, fixed=rule)
    with pytest.raises(sp.SumprodError, match="no method 'gibbs'"):
        fit(graph, {"a": [0, 1]}, method="gibbs")
