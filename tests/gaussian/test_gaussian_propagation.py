import warnings

import numpy as np
import pytest
from gaussian_models import assert_marginals, grid_precision, random_evidence, random_model

import sumprod as sp


@pytest.mark.parametrize("options", [{}, {"schedule": "parallel"}, {"schedule": "parallel", "damping": 0.3}])
@pytest.mark.parametrize("seed", range(3))
def test_a_forest_is_exact(seed, options, jit):
    graph, dense = random_model(seed, count=7, tree=True)
    engine, (evidence, row) = sp.infer(graph, "bp", tolerance=1e-10, **options), random_evidence(seed, graph, dense)
    assert_marginals(engine.marginals(), dense, row * np.nan, 1e-8)
    posterior = engine.marginals(evidence)
    assert_marginals(posterior, dense, row, 1e-8)
    assert posterior.report.exact and posterior.report.converged


@pytest.mark.parametrize("seed", range(5))
def test_one_sweep_solves_a_forest_and_a_second_shows_it(seed):
    graph, dense = random_model(seed, count=200, tree=True)
    posterior = sp.infer(graph, "bp").marginals()
    assert posterior.report.iterations == 2
    assert_marginals(posterior, dense, np.full(dense.starts[-1], np.nan))


def test_factors_on_the_same_variables_make_no_loop():
    graph = sp.GaussianGraph.from_precision([[2, 0.5], [0.5, 1]], [1, 2])
    graph.add_variable("seen")
    graph.add_factor({1: 1, 0: -1}, 3, sd=1)
    graph.add_factor({0: 2, "seen": 1, 1: 1}, sd=2)
    posterior, exact = (sp.infer(graph, method).marginals({"seen": 1}) for method in ("bp", "exact"))
    assert posterior.report.exact and posterior.log_z == pytest.approx(exact.log_z)
    np.testing.assert_allclose([posterior.mean, posterior.variance], [exact.mean, exact.variance])


@pytest.mark.parametrize("schedule", ["parallel", "sequential"])
@pytest.mark.parametrize("seed", range(4))
def test_loops_have_exact_means_and_say_that_variances_are_not(seed, schedule):
    graph, dense = random_model(seed, count=20, extra=15, strength=0.3)
    evidence, row = random_evidence(seed, graph, dense, share=0.1)
    posterior, (mean, cov, _) = sp.infer(graph, "bp", schedule=schedule).marginals(evidence), dense.given(row)
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-7)
    assert 1e-8 < np.abs(posterior.variance - cov.diagonal()).max() < 0.3
    assert posterior.report.converged and not posterior.report.exact
    assert "variances and log Z approximate" in repr(posterior)


@pytest.mark.parametrize("size", [None, 2])
def test_a_ring_has_the_variances_of_an_endless_chain(size):
    ring = 3 * np.eye(5) - np.roll(np.eye(5), 1, 0) - np.roll(np.eye(5), -1, 0)
    graph = sp.GaussianGraph.from_precision(np.kron(ring, np.eye(size or 1)), size=size)
    posterior = sp.infer(graph, "bp").marginals()
    np.testing.assert_allclose(posterior.variance, 1 / np.sqrt(3**2 - 4))
    each = (np.log(2 * np.pi) - np.log((3 + np.sqrt(5)) / 2)) / 2
    assert posterior.log_z == pytest.approx(5 * (size or 1) * each)


@pytest.mark.parametrize("options", [{}, {"schedule": "parallel"}])
@pytest.mark.parametrize("coupling", [0.2, 0.28, 0.5, 0.99])
def test_divergence_gives_finite_numbers_and_a_warning(coupling, options):
    graph = sp.GaussianGraph.from_precision(np.eye(6) + coupling * (1 - np.eye(6)), np.arange(6))
    with warnings.catch_warnings(record=True, action="always") as caught:
        posterior = sp.infer(graph, "bp", **options).marginals()
    assert np.isfinite([*posterior.mean, *posterior.sd, posterior.log_z]).all()
    assert [each.category for each in caught] == [sp.ConvergenceWarning] * (not posterior.report.converged)
    assert not posterior.report.converged or coupling < 0.25
    if posterior.report.converged:
        np.testing.assert_allclose(posterior.mean, sp.infer(graph).marginals().mean, atol=1e-6)


def test_a_fixed_number_of_sweeps_does_not_warn():
    graph = sp.GaussianGraph.from_precision(grid_precision(5, 0.1), np.ones(25))
    report = sp.infer(graph, "bp", tolerance=0, max_iterations=3).log_z().report
    assert (report.iterations, report.converged) == (3, False)


@pytest.mark.parametrize("precision", [[[1, 2], [2, 1]], [[1, -1], [-1, 1]], [[1, 0], [0, 0]], grid_precision(6, -0.1)])
def test_a_model_that_is_not_positive_definite_is_an_error(precision):
    with pytest.raises(sp.ModelError, match="not positive definite at '"):
        sp.infer(sp.GaussianGraph.from_precision(precision), "bp").marginals()


def test_a_singular_model_with_loops_never_counts_as_converged():
    with pytest.warns(sp.ConvergenceWarning):
        posterior = sp.infer(sp.GaussianGraph.from_precision(grid_precision(6, 0)), "bp").marginals()
    assert not posterior.report.converged


def test_options_and_queries_are_checked():
    graph, _ = random_model(0)
    for options in ({"schedule": "fast"}, {"damping": 1}, {"tolerance": -1}, {"order": ["v0"]}, {"scale": 1}):
        with pytest.raises(sp.QueryError):
            sp.infer(graph, "bp", **options)
    with pytest.raises(sp.QueryError, match="Use 'exact'"):
        sp.infer(graph, "bp").sample(3)
    with pytest.raises(sp.TooLargeError):
        sp.infer(graph, "bp", max_memory=5000).marginals()


def tight_chain(sd):
    graph = sp.GaussianGraph()
    chain = graph.add_variables("x", 5)
    graph.add_prior(chain, 1.1 * np.arange(5), sd=1.3)
    graph.add_factors(sp.grid_edges(chain), [1, -1], sd=sd)
    return graph


@pytest.mark.filterwarnings("ignore::sumprod.errors.ConvergenceWarning")
def test_a_forest_that_loses_its_digits_is_not_called_exact():
    assert sp.infer(tight_chain(1e-2), "bp").marginals().report.exact
    assert not sp.infer(tight_chain(1e-6), "bp").marginals().report.exact
    with pytest.raises(sp.ModelError, match="'exact' can answer"):
        sp.infer(tight_chain(1e-7), "bp").marginals()
    assert sp.infer(tight_chain(1e-7)).marginals().mean == pytest.approx(np.full(5, 2.2))


@pytest.mark.parametrize("query", ["top_k", "marginal_map", "predict"])
def test_questions_about_states_name_what_to_use(query):
    with pytest.raises(sp.QueryError, match="Use "):
        getattr(sp.infer(tight_chain(1), "bp"), query)(1)


def grid(anchor=0.1, seed=0):
    information = np.random.default_rng(seed).normal(size=64)
    return sp.GaussianGraph.from_precision(grid_precision(8, anchor), information)


@pytest.mark.parametrize("options", [{}, {"schedule": "parallel", "damping": 0.2}])
def test_steps_end_where_marginals_does(options):
    engine = sp.infer(grid(), "bp", **options)
    steps, posterior = list(engine.steps({"3": 1})), engine.marginals({"3": 1})
    assert [step.iteration for step in steps] == list(range(1, posterior.report.iterations + 1))
    assert np.array_equal(steps[-1].beliefs.mean, posterior.mean) and steps[-1].free_energy == -posterior.log_z
    third = sp.infer(grid(), "bp", max_iterations=3, tolerance=0, **options)
    assert np.array_equal(steps[2].beliefs.variance, third.marginals({"3": 1}).variance)
    sixth = third.marginals({"3": 1}, warm_start=steps[2].beliefs)
    assert np.allclose(sixth.mean, steps[5].beliefs.mean, rtol=0, atol=1e-12)
    with pytest.raises(sp.QueryError, match="one case"):
        engine.steps([{}, {}])
    with pytest.raises(sp.QueryError, match="Use 'bp'"):
        sp.infer(grid()).steps()


def test_a_warm_start_saves_sweeps_and_changes_no_answer():
    engine, near = sp.infer(grid(), "bp"), sp.infer(grid(0.1001), "bp")
    earlier = engine.marginals({"3": 1})
    assert engine.marginals({"3": 1}, warm_start=earlier).report.iterations == 1
    for asked, evidence, gains in [
        (near, {"3": 1.001}, True),
        (engine, [{"3": 1}, {"3": 1.001}], True),
        (near, {"4": 1}, False),
    ]:
        cold, warm = asked.marginals(evidence), asked.marginals(evidence, warm_start=earlier)
        assert np.allclose([warm.mean, warm.variance], [cold.mean, cold.variance], rtol=0, atol=1e-7)
        assert np.all(warm.report.iterations < cold.report.iterations) == gains
    with pytest.raises(sp.QueryError, match="warm_start must be"):
        engine.marginals(warm_start=sp.infer(grid()).marginals())


@pytest.mark.parametrize("tree", [False, True])
def test_a_warm_start_with_vectors(tree):
    engine = sp.infer(random_model(1, tree=tree, strength=0.3)[0], "bp")
    assert engine.marginals(warm_start=engine.marginals()).report.iterations == 1


@pytest.mark.parametrize(
    "precision", [grid_precision(4, 0.1).toarray(), np.eye(3) * 2 - np.eye(3, k=1) - np.eye(3, k=-1)]
)
def test_messages_that_do_not_fit_the_numbers_are_dropped(precision):
    earlier = sp.infer(sp.GaussianGraph.from_precision(1e6 * precision), "bp").marginals()
    graph = sp.GaussianGraph.from_precision(precision, np.ones(len(precision)))
    found = sp.infer(graph, "bp").marginals(warm_start=earlier)
    assert np.allclose(found.mean, np.linalg.solve(precision, np.ones(len(precision))))
