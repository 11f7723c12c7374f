import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from gaussian_models import assert_marginals, grid_precision, path_laplacian, random_evidence, random_model
from scipy import sparse, stats

import sumprod as sp
from sumprod.gaussian import factorisation, plan


@pytest.fixture(params=["kernels", "lapack", "rotations"])
def route(request, monkeypatch):
    if request.param == "lapack":
        monkeypatch.setattr(plan, "_LARGE_FRONT", 30)
    if request.param == "rotations":
        monkeypatch.setattr(factorisation, "WELL_CONDITIONED", 0)
    return "rotations" if request.param == "rotations" else "Cholesky"


@pytest.mark.parametrize("seed", range(6))
def test_equals_dense_algebra(seed, route, jit):
    graph, dense = random_model(seed, count=3 + 4 * seed, extra=2 * seed)
    engine, (evidence, row) = sp.infer(graph), random_evidence(seed, graph, dense)
    assert_marginals(engine.marginals(), dense, row * np.nan)
    posterior = engine.marginals(evidence)
    assert_marginals(posterior, dense, row)
    assert posterior.report.exact and posterior.report.solver == route
    mean, cov, log_z = dense.given(row)
    chosen = np.r_[dense.starts[2] : dense.starts[3], dense.starts[0] : dense.starts[1]]
    joint, best = engine.joint(["v2", "v0"], evidence), engine.map(evidence)
    np.testing.assert_allclose(joint.cov, cov[np.ix_(chosen, chosen)], atol=1e-10)
    np.testing.assert_allclose(joint.mean, mean[chosen], atol=1e-10)
    np.testing.assert_allclose(best.assignment.to_numpy(), mean, atol=1e-10)
    assert best.log_score == best.upper_bound == pytest.approx(dense.score(mean))
    assert engine.log_z(evidence) == pytest.approx(log_z)


@pytest.mark.parametrize("seed", range(10))
def test_larger_models_and_given_orders(seed, route):
    graph, dense = random_model(seed, count=120, extra=10 * seed)
    evidence, row = random_evidence(seed, graph, dense, share=0.05 * seed)
    order = np.random.default_rng(seed).permutation(120) if seed % 2 else None
    assert_marginals(sp.infer(graph, order=order).marginals(evidence), dense, row)


def test_a_grid_equals_its_spectral_form():
    side = 90
    values, vectors = np.linalg.eigh(path_laplacian(side).toarray())
    spectrum = values[:, None] + values + 0.01
    precision, information = grid_precision(side, 0.01), np.random.default_rng(0).normal(size=side * side)
    posterior = sp.infer(sp.GaussianGraph.from_precision(precision, information)).marginals()
    np.testing.assert_allclose(posterior.variance, (vectors**2 @ (1 / spectrum) @ vectors.T**2).ravel(), rtol=1e-10)
    np.testing.assert_allclose(precision @ posterior.mean, information, atol=1e-11)
    expected = (information @ posterior.mean + np.log(2 * np.pi / spectrum).sum()) / 2
    assert posterior.log_z == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("size", [None, 3])
def test_a_dense_precision_with_factors_added(size):
    rng = np.random.default_rng(1)
    root, information = rng.normal(size=(150, 200)), rng.normal(size=150)
    graph = sp.GaussianGraph.from_precision(root @ root.T, information, size=size)
    graph.add_variable("extra")
    graph.add_factor({"extra": 1, 0: [-1] + [0] * ((size or 1) - 1)}, 2, sd=3)
    posterior, cov = sp.infer(graph).marginals(), np.linalg.inv(root @ root.T)
    np.testing.assert_allclose(posterior.mean[:150], cov @ information, atol=1e-12)
    assert posterior["extra"].variance == pytest.approx(cov[0, 0] + 9)
    if size:
        np.testing.assert_allclose(posterior["1"].cov, cov[3:6, 3:6], atol=1e-14)


def test_log_z_is_the_likelihood_of_a_regression():
    rng = np.random.default_rng(2)
    design, readings = rng.normal(size=(30, 4)), rng.normal(size=30)
    graph = sp.GaussianGraph()
    slope = graph.add_variable("slope", 4)
    graph.add_prior(slope, sd=2)
    graph.add_factors(np.full((30, 1), slope), [design[:, None]], readings, variance=0.5)
    expected = stats.multivariate_normal(cov=4 * design @ design.T + 0.5 * np.eye(30)).logpdf(readings)
    assert sp.infer(graph).log_z() == pytest.approx(expected)


def test_samples_have_the_right_moments(route):
    graph, dense = random_model(3, count=6, extra=3)
    engine, (evidence, row) = sp.infer(graph), random_evidence(3, graph, dense)
    draws, (mean, cov, _) = engine.sample(40_000, evidence, seed=0).to_numpy(), dense.given(row)
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=5 * np.sqrt(cov.max() / 40_000))
    np.testing.assert_allclose(np.cov(draws.T), cov, atol=7 * cov.max() / 200)
    assert np.array_equal(engine.sample(5, evidence, seed=0).to_numpy(), draws[:5])


@pytest.mark.parametrize("order", [None, ["a", "b", "gap"], ["gap", "b", "a"], ["b", "gap", "a"]])
def test_variances_from_1e_minus_10_to_1e10(order, jit):
    graph = sp.GaussianGraph()
    for name in ("a", "b", "gap"):
        graph.add_variable(name)
    graph.add_prior("a", 5, variance=1e10)
    graph.add_factor({"b": 1, "a": -1}, 3, variance=1e-10)
    graph.add_factor({"gap": 1, "b": -1, "a": 1}, variance=1e-10)
    posterior = sp.infer(graph, order=order).marginals()
    np.testing.assert_allclose(posterior.mean, [5, 8, 3], rtol=1e-7)
    np.testing.assert_allclose(posterior.variance, [1e10, 1e10, 2e-10], rtol=1e-6)
    assert posterior.log_z == pytest.approx(0, abs=1e-6)


def test_a_stiff_loop_equals_exact_arithmetic():
    rng, graph = np.random.default_rng(4), sp.GaussianGraph()
    x = graph.add_variables("x", 5)
    scopes, sds = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3)], 2.0 ** rng.integers(-17, 17, 6)
    graph.add_factors(scopes, [1, -1], sd=sds)
    graph.add_prior(x[2], sd=2.0**17)
    rows = np.array([[Fraction(int(i + 5 == j)) for j in range(10)] for i in range(5)])
    rows[2, 2] += Fraction(1, 2**34)
    for (one, other), sd in zip(scopes, sds, strict=True):
        rows[np.ix_([one, other], [one, other])] += np.array([[1, -1], [-1, 1]]) / Fraction(sd) ** 2
    for pivot in range(5):
        lead = rows[pivot] / rows[pivot, pivot]
        rows -= np.outer(rows[:, pivot], lead)
        rows[pivot] = lead
    np.testing.assert_allclose(sp.infer(graph).marginals().variance, rows[:, 5:].diagonal().astype(float), rtol=1e-9)


def test_a_long_walk_far_from_zero():
    graph = sp.GaussianGraph()
    x = graph.add_variables("x", 100_000)
    graph.add_prior(x[0], 1e9, sd=0.3)
    graph.add_factors(sp.grid_edges(x), [-1, 1], 0.5, sd=0.3)
    posterior = sp.infer(graph).marginals()
    np.testing.assert_allclose(posterior.variance, 0.09 * (x + 1), rtol=1e-9)
    np.testing.assert_allclose(posterior.mean - 1e9, 0.5 * x, atol=1e-4)
    assert posterior.log_z == pytest.approx(0, abs=1e-6)


def test_a_hub_with_many_neighbours():
    graph = sp.GaussianGraph()
    hub, leaves = graph.add_variable("hub"), graph.add_variables("leaf", 50_000)
    graph.add_prior(hub, sd=1)
    graph.add_factors(np.stack([leaves, np.full_like(leaves, hub)], axis=1), [1, -1], sd=2)
    engine = sp.infer(graph)
    assert engine.plan().width < 10
    np.testing.assert_allclose(engine.marginals()[leaves].variance, 5)


@pytest.mark.parametrize("side", [2, 7, 60])
def test_a_model_with_no_anchor_is_refused_until_evidence_gives_one(side):
    graph = sp.GaussianGraph()
    graph.add_prior(graph.add_variable("fine"), sd=1)
    x = graph.add_variables("x", (side, side))
    edges = sp.grid_edges(x)
    graph.add_factors(edges, [1, -1], sd=np.random.default_rng(side).uniform(0.1, 3, len(edges)))
    engine = sp.infer(graph)
    with pytest.raises(sp.ModelError, match=r"not positive definite at 'x\["):
        engine.marginals()
    np.testing.assert_allclose(engine.marginals({"x[0,0]": 4})[x].mean, 4)
    with pytest.raises(sp.ModelError, match="not positive definite at '"):
        sp.infer(sp.GaussianGraph.from_precision(0.7 * grid_precision(side, 0))).log_z()


def test_the_error_names_the_variable_at_fault(route):
    precision = sparse.block_diag([grid_precision(4, 1), [[1, 2], [2, 1]], grid_precision(3, 1)])
    with pytest.raises(sp.ModelError, match=r"not positive definite at '1[67]'"):
        sp.infer(sp.GaussianGraph.from_precision(precision)).marginals()
    graph = sp.GaussianGraph()
    graph.add_factor({graph.add_variable("pose", 2): [1, 0]}, sd=1)
    with pytest.raises(sp.ModelError, match="entry 1 of 'pose'"):
        sp.infer(graph).map()


def test_a_plan_that_does_not_fit_is_refused():
    graph = sp.GaussianGraph.from_precision(grid_precision(60, 1))
    cost = sp.infer(graph).plan()
    assert sorted(cost.order) == list(range(3600)) and cost.cells < 3600 * 60 / 2
    sp.infer(graph, max_memory=cost.memory).marginals()
    for limit in (0.99 * cost.memory, 2e5):
        with pytest.raises(sp.TooLargeError, match=r"max_memory is .*'bp'"):
            sp.infer(graph, max_memory=limit).marginals()


def test_one_wide_factor_is_refused_before_its_square_is_formed():
    graph = sp.GaussianGraph()
    x = graph.add_variables("x", 30_000)
    graph.add_factors(sp.grid_edges(x), [1, -1], sd=1)
    graph.add_factors(x[None], [1] * len(x), sd=1)
    with pytest.raises(sp.TooLargeError):
        sp.infer(graph, max_memory="50MB").marginals()


def test_an_engine_is_a_snapshot_for_many_threads():
    graph, dense = random_model(5)
    engine = sp.infer(graph)
    graph.add_prior("v0", sd=0.01)
    cases = [random_evidence(seed, graph, dense) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        posteriors = list(pool.map(engine.marginals, [evidence for evidence, _ in cases]))
    for posterior, (_, row) in zip(posteriors, cases, strict=True):
        assert_marginals(pickle.loads(pickle.dumps(posterior)), dense, row)
    assert_marginals(pickle.loads(pickle.dumps(engine)).marginals(cases[0][0]), dense, cases[0][1])


def test_nothing_is_left_to_infer():
    assert sp.infer(sp.GaussianGraph()).marginals().log_z == 0
    graph = sp.GaussianGraph()
    graph.add_prior(graph.add_variable("a"), 1, sd=2)
    assert sp.infer(graph).log_z({"a": 3}) == pytest.approx(stats.norm(1, 2).logpdf(3))
