import numpy as np
import pytest

import sumprod as sp


def flat(model, name, **more):
    return (model.vector_gaussian if "dimension" in more else model.gaussian)(name, mean=0, sd=np.inf, **more)


def refused(model, method="vmp"):
    try:
        sp.infer(model, method, max_iterations=1, tolerance=0).marginals()
    except sp.QueryError as error:
        if "is not a distribution" not in str(error):
            raise
        return True
    return False


@pytest.mark.parametrize("seed", range(30))
def test_a_model_is_refused_just_when_its_precision_is_singular(seed):
    random, m = np.random.default_rng(seed), sp.Model()
    rows = random.integers(-1, 2, size=(random.integers(3, 9), 6)) * 10.0 ** random.integers(-3, 4, size=6)
    has_prior = random.random(6) < 0.15
    m.gaussian("y", mean=rows @ m.gaussian("x", mean=0, sd=np.where(has_prior, 1, np.inf)), sd=1, observed=1)
    assert refused(m) == (np.linalg.matrix_rank(np.vstack([np.sign(rows), np.diag(has_prior)])) < 6)


@pytest.mark.parametrize(("order", "readings"), [(1, 0), (1, 1), (2, 1), (2, 2)])
def test_a_long_walk_needs_a_reading_for_each_order(order, readings):
    m = sp.Model()
    moves = x = flat(m, "x", shape=3000)
    for _ in range(order):
        moves = moves[1:] - moves[:-1]
    m.gaussian("moves", mean=moves, sd=1, observed=0)
    m.gaussian("y", mean=x[[5, 2000]], sd=1, observed=np.where(np.arange(2) < readings, 1, np.nan))
    assert refused(m) == (readings < order)


@pytest.mark.parametrize("method", ["vmp", "ep"])
@pytest.mark.parametrize("seed", range(4))
def test_columns_that_are_dependent_up_to_rounding(method, seed):
    rows = np.random.default_rng(seed).normal(size=(20, 3))
    for third, is_improper in ((rows[:, :2] @ [0.1, 0.7], True), (rows[:, 0] + 1e-4 * rows[:, 2], False)):
        m = sp.Model()
        m.gaussian("y", mean=np.c_[rows[:, :2], third] @ flat(m, "w", dimension=3), sd=1, observed=rows[:, 2])
        assert refused(m, method) == is_improper


def test_a_level_that_moves_a_whole_hierarchy():
    m = sp.Model()
    mu = m.vector_gaussian("mu", mean=flat(m, "top", dimension=2), variance=np.eye(2), shape=2)
    m.vector_gaussian("gap", mean=mu[0] - mu[1], variance=np.eye(2), observed=[1, 2])
    m.gaussian("first", mean=np.array([1, 0]) @ mu[0], sd=1, observed=0)
    assert refused(m)
    m.gaussian("second", mean=np.array([1, 1]) @ mu[1], sd=1, observed=0)
    assert not refused(m)


@pytest.mark.parametrize("sd", [1, np.inf])
def test_the_scale_of_a_product(sd):
    m = sp.Model()
    product = flat(m, "a", shape=3)[:, None] * m.gaussian("b", mean=0, sd=sd, shape=4)
    m.gaussian("y", mean=product, sd=1, observed=np.outer([1, 2, 3], [4, 3, 2, 1]))
    assert refused(m) == (sd == np.inf)


@pytest.mark.parametrize(
    ("labels", "is_improper"),
    [
        ({"probability": 0.5, "shape": 3}, True),
        ({"probability": 0.5, "observed": [0, None, 0]}, True),
        ({"probability": 0.5, "observed": [0, None, 1]}, False),
        ({"probability": [0, 0.5, 1]}, False),
    ],
)
def test_a_component_that_may_be_empty(labels, is_improper):
    m = sp.Model()
    z = m.bernoulli("z", **labels)
    m.gaussian("y", mean=flat(m, "mu", shape=2)[z], sd=1, observed=[0, 1, 9])
    assert refused(m) == is_improper


def test_a_choice_of_noise_leaves_a_mean_bounded():
    m = sp.Model()
    sd = sp.variational.choose(m.bernoulli("z", probability=0.5, shape=3), [1, 10])
    m.gaussian("y", mean=flat(m, "mu"), sd=sd, observed=[0, 1, 9])
    assert not refused(m)
