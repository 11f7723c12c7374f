"""Every query equals enumeration on random models, by every route, compiled and interpreted."""

import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_models import log_score, random_evidence, random_model

import sumprod as sp


def queries(jit, first_seed):
    """Both engines for each of many models, with one case and then with a batch."""
    for seed in range(first_seed, first_seed + (90 if jit == "on" else 15)):
        large = jit == "on" and seed % 2
        model, rng = random_model(seed, variables=8 if large else 6, most_states=5 if large else 4)
        exact, oracle = sp.infer(model), sp.infer(model, "enumerate")
        batch = [
            random_evidence(rng, model)
            for _ in range(rng.choice([1, 2, 5, 37] if jit == "on" and not large else [2, 5]))
        ]
        for evidence in (random_evidence(rng, model), batch):
            yield model, rng, exact, oracle, evidence


def assert_same(found, expected):
    assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-10, atol=1e-10)


def some_variables(rng, model, most):
    return rng.permutation(len(model.variables))[: rng.integers(0, most + 1)]


def test_marginals_and_log_z(jit, route):
    impossible = 0
    for model, rng, exact, oracle, evidence in queries(jit, 0):
        for targets in (None, some_variables(rng, model, 3)):
            found, expected = (each.marginals(evidence, targets, on_error="mark") for each in (exact, oracle))
            assert_same(found.to_numpy(), expected.to_numpy())
            assert_same(found.log_z, expected.log_z)
            assert_array_equal(found.report.impossible, expected.report.impossible)
            for factor in model.factors[:3]:
                assert_same(found.factor(factor), expected.factor(factor))
        assert_same(exact.log_z(evidence), expected.log_z)
        impossible += np.sum(expected.report.impossible)
    assert impossible > 0


def test_joint(jit, route):
    for model, rng, exact, oracle, evidence in queries(jit, 1000):
        scope = some_variables(rng, model, 4)
        assert_same(*(each.joint(scope, evidence, on_error="mark") for each in (exact, oracle)))


def test_map_reaches_the_best_score(jit, route):
    for model, _, exact, oracle, evidence in queries(jit, 2000):
        found, expected = (each.map(evidence, on_error="mark") for each in (exact, oracle))
        assert_same(found.log_score, expected.log_score)
        assert_same(found.upper_bound, expected.log_score)
        cases = evidence if isinstance(evidence, list) else [evidence]
        for number, (case, score) in enumerate(zip(cases, np.ravel(expected.log_score), strict=True)):
            assignment = {name: np.ravel(states)[number] for name, states in found.assignment.items()}
            if score > -math.inf:
                assert_same(log_score(model, assignment, case), score)
            else:
                assert set(assignment.values()) == {None}


def test_max_marginals(jit, route):
    for model, rng, exact, oracle, evidence in queries(jit, 3000):
        targets = some_variables(rng, model, 3) if rng.random() < 0.5 else None
        found, expected = (each.max_marginals(evidence, targets, on_error="mark") for each in (exact, oracle))
        assert_same(found.to_numpy(), expected.to_numpy())
        assert_same(found.log_score, expected.log_score)


LEAST_COST = sp.Semiring(min, operator.add, math.inf, 0, logs=True, encode=operator.neg)


@pytest.mark.parametrize("name", ["SUM_PRODUCT", "MAX_PRODUCT", "LOG_SUM_PRODUCT", "LOG_MAX_PRODUCT", "own"])
def test_reduce(jit, name):
    semiring = getattr(sp.semirings, name, LEAST_COST)
    for model, rng, exact, oracle, evidence in queries(jit, 4000):
        keep = some_variables(rng, model, 2) if rng.random() < 0.5 else None
        found, expected = (np.asarray(each.reduce(semiring, evidence, keep=keep)) for each in (exact, oracle))
        assert_allclose(found, expected, rtol=1e-9, atol=1e-10 if semiring.logs else 1e-305)


def test_samples_follow_the_joint(jit, route):
    count = 4000 if jit == "on" else 150
    for seed in range(5000, 5060 if jit == "on" else 5015):
        model, rng = random_model(seed, variables=5)
        evidence = random_evidence(rng, model)
        joint = sp.infer(model, "enumerate").joint(model.variables, evidence, on_error="mark")
        if joint.report.impossible:
            with pytest.raises(sp.ImpossibleEvidenceError):
                sp.infer(model).sample(count, evidence, seed=seed)
            continue
        expected, seen = joint.to_numpy(), np.zeros(joint.to_numpy().shape)
        np.add.at(seen, tuple(sp.infer(model).sample(count, evidence, seed=seed).to_numpy().T), 1)
        assert not seen[expected == 0].any()
        assert (np.abs(seen - count * expected) <= 5 * np.sqrt(count * expected) + 3).all()


def test_new_log_tables_equal_a_new_model(jit, route):
    for model, rng, exact, _, evidence in queries(jit, 6000):
        before = exact.log_z(evidence)
        changes = {}
        for factor in model.factors[::2]:
            shape = model.table(factor).shape
            changes[factor] = np.where(rng.random(shape) < 0.1, -np.inf, rng.normal(size=shape))
        rebuilt = sp.FactorGraph()
        for name in model.variables:
            rebuilt.add_variable(name, model.states(name))
        for factor in model.factors:
            rebuilt.add_factor(model.scope(factor), log_table=changes.get(factor, model.log_table(factor)))
        targets = some_variables(rng, model, 2)
        found = exact.with_log_tables(changes).marginals(evidence, targets, on_error="mark")
        expected = sp.infer(rebuilt, "enumerate").marginals(evidence, targets, on_error="mark")
        assert_same(found.to_numpy(), expected.to_numpy())
        assert_same(found.log_z, expected.log_z)
        assert_same(exact.log_z(evidence), before)


def test_any_given_order_gives_the_same_answer(jit, route):
    for model, rng, _, oracle, evidence in queries(jit, 7000):
        exact = sp.infer(model, order=rng.permutation(len(model.variables)))
        assert_same(*(each.marginals(evidence, on_error="mark").to_numpy() for each in (exact, oracle)))
