import itertools

import numpy as np
import pytest
from loopy_models import factors_of, ising
from numpy.testing import assert_allclose
from published import log_z_of, uai_instance
from scipy.linalg import null_space
from scipy.optimize import minimize

import sumprod as sp
from sumprod.loopy import ascent


def convex_optimum(model, weight_of):
    """Maximise the energy plus the reweighted entropy over beliefs that agree, with a general optimiser."""
    factors, counts = [each for each in factors_of(model) if len(each[1]) > 1], model.variables.counts
    starts = np.cumsum([0, *counts, *(logs.size for _, _, logs in factors)])
    scores, entropy_weights, uniform = (
        np.zeros(starts[-1]),
        np.ones(starts[-1]),
        np.repeat(1 / np.diff(starts), np.diff(starts)),
    )
    blocks = [np.arange(start, stop) for start, stop in itertools.pairwise(starts)]
    constraints = [np.isin(np.arange(starts[-1]), block) * 1.0 for block in blocks]
    for _, (variable,), logs in (each for each in factors_of(model) if len(each[1]) == 1):
        scores[blocks[variable]] += logs
    for (factor, scope, logs), block in zip(factors, blocks[len(counts) :], strict=True):
        scores[block], entropy_weights[block] = logs.ravel(), weight_of(factor)
        for axis, variable in enumerate(scope):
            entropy_weights[blocks[variable]] -= weight_of(factor)
            for state, cell in enumerate(blocks[variable]):
                constraints.append(np.zeros(starts[-1]))
                constraints[-1][block.reshape(logs.shape).take(state, axis)], constraints[-1][cell] = 1, -1
    basis = null_space(constraints)

    def loss(point):
        beliefs = np.maximum(uniform + basis @ point, 1e-12)
        slope = scores - entropy_weights * (np.log(beliefs) + 1)
        return -beliefs @ (scores - entropy_weights * np.log(beliefs)), -basis.T @ slope

    positive = {"type": "ineq", "fun": lambda point: uniform + basis @ point - 1e-9, "jac": lambda _: basis}
    return -minimize(loss, np.zeros(basis.shape[1]), jac=True, method="SLSQP", constraints=positive, tol=1e-13).fun


@pytest.mark.parametrize(
    "scopes", [[[0, 1], [1, 2], [0, 2]], [[0, 1], [1, 2], [2, 3], [0, 3], [1, 3]], [[0, 1, 2], [1, 2, 3], [0, 3]]]
)
def test_the_upper_bound_is_the_convex_optimum(scopes):
    rng, graph = np.random.default_rng(len(scopes)), sp.FactorGraph()
    counts = np.array([2, 3, 2, 2])
    graph.add_variables("x", 4, counts)
    for scope in (*scopes, [0], [2]):
        graph.add_factor(scope, log_table=0.6 * rng.normal(size=counts[scope]))
    engine = sp.infer(graph, "trw", tolerance=1e-12)
    assert engine.log_z() == pytest.approx(convex_optimum(graph, engine.weights), abs=1e-7)
    assert engine.log_z() > sp.infer(graph).log_z() + 1e-3


def test_weights_come_from_spanning_trees():
    model, ids, pairs = ising((5, 6))
    weights = sp.infer(model, "trw").weights(pairs)
    assert weights.sum() == pytest.approx(ids.size - 1)
    assert 0.4 < weights.min() <= weights.max() < 0.8


def test_every_round_bounds_log_z_and_the_elbo_never_falls():
    model = ising((5, 5), coupling=1.5)[0]
    log_z = sp.infer(model).log_z()
    lower, upper = (
        [-step.free_energy for step in sp.infer(model, method, tolerance=1e-5).steps()]
        for method in ("mean-field", "trw")
    )
    assert min(len(lower), len(upper)) > 5
    assert (np.diff(lower) >= -1e-12).all()
    assert lower[-1] < log_z < min(upper)


def test_the_elbo_is_that_of_the_beliefs_and_they_are_a_fixed_point():
    rng, model = np.random.default_rng(0), ising((3, 3))[0]
    model.add_factor([0, 4, 8], table=rng.random((2, 2, 2)))
    posterior = sp.infer(model, "mean-field", tolerance=1e-12).marginals()
    beliefs = posterior.to_numpy().reshape(9, 2)
    logs = np.log(sp.infer(model).joint(model.variables).to_numpy()) + sp.infer(model).log_z()

    def expected(keep):
        others = [part for variable in range(9) if variable not in keep for part in (beliefs[variable], [variable])]
        return np.einsum(logs, range(9), *others, keep)

    assert posterior.log_z == pytest.approx(expected([]) - np.sum(beliefs * np.log(beliefs)))
    assert_allclose([np.diff(expected([variable])) for variable in range(9)], np.diff(np.log(beliefs)), atol=1e-9)


def test_the_dual_bound_never_worsens(monkeypatch):
    rng, graph, bounds = np.random.default_rng(0), sp.FactorGraph(), []
    ids = graph.add_variables("x", (6, 6), 3)
    graph.add_factors(sp.grid_edges(ids), log_table=rng.normal(size=(60, 3, 3)))
    graph.add_factors([rng.permutation(36)[:3] for _ in range(8)], log_table=rng.normal(size=(8, 3, 3, 3)))
    measure = ascent.score_bound
    monkeypatch.setattr(ascent.BlockDual, "most_between_checks", 1)
    monkeypatch.setattr(ascent, "score_bound", lambda *given: bounds.append(measure(*given)) or bounds[-1])
    best = sp.infer(graph, "trw").map()
    assert len(bounds) > 10
    assert (np.diff(np.ravel(bounds)) <= 1e-10).all()
    assert best.log_score == pytest.approx(sp.infer(graph).map().log_score)


def test_the_gap_closes_on_an_attractive_grid():
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", (12, 12), 2)
    graph.add_factors(ids.reshape(-1, 1), log_table=np.random.default_rng(0).normal(size=(144, 2)))
    graph.add_factors(sp.grid_edges(ids), log_table=0.7 * np.eye(2))
    best = sp.infer(graph, "trw").map()
    assert best.upper_bound == pytest.approx(best.log_score, abs=1e-6) == sp.infer(graph).map().log_score
    assert best.report.iterations < 100


@pytest.mark.parametrize(
    "name", ["CSP_12", "Grids_12", "ObjectDetection_11", "Pedigree_11", "Promedus_24", "linkage_16"]
)
def test_bounds_hold_the_published_log_z(data, name):
    path = data / "uai" / "mar_pr" / name
    model, evidence = uai_instance(path)
    lower, upper = (
        sp.infer(model, method, max_iterations=200, tolerance=0).log_z(evidence) for method in ("mean-field", "trw")
    )
    assert -np.inf < lower < log_z_of(path).expected < upper < np.inf


@pytest.mark.parametrize(
    ("penalty", "options"), [(np.inf, {"order": [2, 0, 1]}), (5, {}), (1e39, {"precision": "float32"})]
)
def test_mean_field_finds_one_mode_of_a_symmetric_model(penalty, options):
    graph = sp.FactorGraph()
    graph.add_variables("x", 3, 2)
    graph.add_factors([[0, 1], [1, 2], [0, 2]], sp.factors.Potts(penalty))
    assert sp.infer(graph, "mean-field", **options).log_z() == pytest.approx(0, abs=1e-3)
