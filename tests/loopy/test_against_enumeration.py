"""Exact on forests, and bounded on loops, on random models with zeros, ties and huge ranges."""

import math

import numpy as np
import pytest
from loopy_models import random_forest
from numpy.testing import assert_allclose, assert_array_equal
from random_models import log_score, random_evidence, random_model

import sumprod as sp


def cases(make, jit, first_seed):
    for seed in range(first_seed, first_seed + (75 if jit == "on" else 10)):
        model, rng = make(seed)
        batch = [random_evidence(rng, model) for _ in range(rng.choice([2, 5, 20]) if jit == "on" else 2)]
        for evidence in (random_evidence(rng, model), batch):
            yield model, sp.infer(model, "enumerate"), evidence


def assert_scores_match(model, best, evidence):
    for number, case in enumerate(evidence if isinstance(evidence, list) else [evidence]):
        if not np.ravel(best.report.impossible)[number]:
            assignment = {name: np.ravel(states)[number] for name, states in best.assignment.items()}
            assert log_score(model, assignment, case) == pytest.approx(np.ravel(best.log_score)[number], abs=1e-8)


def assert_at_most(lesser, greater):
    lesser, greater = np.asarray(lesser), np.asarray(greater)
    assert ((lesser <= greater) | np.isclose(lesser, greater, rtol=1e-11, atol=1e-9)).all()


@pytest.mark.parametrize(
    ("method", "options"),
    [("bp", {}), ("trw", {}), ("bp", {"schedule": "parallel"}), ("bp", {"schedule": "sequential"})],
)
def test_marginals_are_exact_on_forests(jit, method, options):
    for model, oracle, evidence in cases(random_forest, jit, 0):
        found, expected = (
            each.marginals(evidence, on_error="mark") for each in (sp.infer(model, method, **options), oracle)
        )
        assert_array_equal(found.report.impossible, expected.report.impossible)
        assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-9)
        assert_allclose(found.log_z, expected.log_z, rtol=1e-10, atol=1e-9)
        for factor in model.factors:
            assert_allclose(found.factor(factor), expected.factor(factor), atol=1e-9)


@pytest.mark.parametrize("method", ["bp", "trw"])
def test_map_is_exact_on_forests_through_ties(jit, method):
    for model, oracle, evidence in cases(random_forest, jit, 1000):
        found, expected = (each.map(evidence, on_error="mark") for each in (sp.infer(model, method), oracle))
        assert_allclose([found.log_score, found.upper_bound], [expected.log_score] * 2, rtol=1e-10, atol=1e-9)
        assert_scores_match(model, found, evidence)
        if method == "bp":
            found, expected = (
                each.max_marginals(evidence, on_error="mark") for each in (sp.infer(model, method), oracle)
            )
            assert_allclose(found.to_numpy(), expected.to_numpy(), rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize(
    "options", [{"max_iterations": 1}, {"max_iterations": 40}, {"max_iterations": 9, "precision": "float32"}]
)
def test_bounds_hold_whether_or_not_they_converged(jit, options):
    for model, oracle, evidence in cases(random_model, jit, 2000):
        log_z = oracle.log_z(evidence)
        lower, upper = (
            sp.infer(model, method, tolerance=0, **options).log_z(evidence) for method in ("mean-field", "trw")
        )
        assert_at_most(lower, log_z), assert_at_most(log_z, upper)
        assert_array_equal(np.isfinite([lower, upper]), [log_z > -math.inf] * 2)
        assert (lower.report.bound, upper.report.bound) == ("lower", "upper")


@pytest.mark.filterwarnings("ignore::sumprod.ConvergenceWarning")
@pytest.mark.parametrize("method", ["bp", "trw"])
def test_the_best_score_lies_between_the_assignment_and_the_bound(jit, method):
    for model, oracle, evidence in cases(random_model, jit, 3000):
        found = sp.infer(model, method, max_iterations=30).map(evidence, on_error="mark")
        expected = oracle.map(evidence, on_error="mark")
        assert_array_equal(found.report.impossible, expected.report.impossible)
        assert_at_most(found.log_score, expected.log_score), assert_at_most(expected.log_score, found.upper_bound)
        assert_scores_match(model, found, evidence)
        if method == "trw":
            assert_allclose(found.log_score, expected.log_score, rtol=1e-8, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sumprod.ConvergenceWarning")
def test_beliefs_on_loops_are_distributions_that_keep_every_possible_state(jit):
    for model, oracle, evidence in cases(random_model, jit, 4000):
        found = sp.infer(model, "bp", max_iterations=2000 if jit == "on" else 20).marginals(evidence, on_error="mark")
        expected = oracle.marginals(evidence, on_error="mark")
        assert_array_equal(np.isnan(found.to_numpy()), np.isnan(expected.to_numpy()))
        assert_array_equal(np.isfinite(found.log_z), np.isfinite(expected.log_z))
        for name in model.variables:
            assert_allclose(found[name].to_numpy().sum(axis=-1), expected[name].to_numpy().sum(axis=-1))
