import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sumprod as sp


def grouped(observed=(1.0, 2.0, 4.0, 6.0, None)):
    m = sp.Model()
    mu, tau = m.gaussian("mu", mean=0, sd=10, shape=2), m.gamma("tau", concentration=3, rate=3)
    m.gaussian("y", mean=mu[pd.Series([0, 0, 1, 1, 1])], precision=tau, observed=observed)
    return m


@pytest.mark.parametrize("method", ["vmp", "ep"])
def test_an_engine_is_a_snapshot_that_pickles_and_serves_threads(method):
    data = np.array([1, 2, 4, 6, np.nan])
    m = grouped(data)
    engine, expected = sp.infer(m, method), sp.infer(grouped(), method).marginals()
    data[0] = 50
    m.gaussian("later", mean=0, sd=1)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda each: each.marginals(), [engine, engine, pickle.loads(pickle.dumps(engine))]))
    for found in [*results, pickle.loads(pickle.dumps(expected)), list(engine.steps())[-1].beliefs]:
        assert list(found) == ["mu", "tau"]
        assert found["mu"].mean == pytest.approx(expected["mu"].mean)
    assert list(engine.marginals(targets=["tau"])) == ["tau"]
    assert "mu[1]" in repr(expected)
    assert "<table" in expected._repr_html_()
    with pytest.raises(ValueError, match="read-only"):
        expected["mu"].mean[0] = 0
    with pytest.warns(sp.ConvergenceWarning):
        assert not sp.infer(m, method, max_iterations=2).marginals().report.converged
    assert sp.infer(m, method, max_iterations=3, tolerance=0).log_z().report.iterations == 3


def test_blanks_in_any_container():
    values, expected = [1, 2, 4, 6, None], sp.infer(grouped(), "vmp").log_z()
    for column in (pd.Series(values, dtype="Int64"), pl.Series(values), np.ma.masked_equal([1, 2, 4, 6, 9], 9)):
        assert sp.infer(grouped(column), "vmp").log_z() == expected


def test_expressions_follow_numpy():
    random, m = np.random.default_rng(0), sp.Model()
    a, v, matrix = random.normal(size=(3, 4)), random.normal(size=(3, 2)), random.normal(size=(5, 4))
    x, u = m.gaussian("x", mean=a, sd=1), m.vector_gaussian("u", mean=v, sd=1)
    posterior = sp.infer(m, "vmp").marginals()
    for form in (
        lambda x: (2 * x - 1)[:, None, [3, 0]] / [1, 2],
        lambda x: 1 - x[..., ::2] + x[0, 1],
        lambda x: x[a > 0],
        lambda x: (matrix @ (x[1] + 2))[1:],
        lambda x: x[2] @ matrix.T,
        lambda x: x[0].sum() * x.shape[1],
        lambda x: x[0] * x[1],
    ):
        assert posterior.predict(form(x)).mean == pytest.approx(form(a))
    assert posterior.predict(x[0] + x[0] - x[0, 0]).variance == pytest.approx([1, 5, 5, 5])
    assert posterior.predict((u[0] - 2 * u[1] + 1) @ matrix[:, :2]).mean == pytest.approx(
        matrix[:, :2] @ (v[0] - 2 * v[1] + 1)
    )
    assert posterior.predict(u[0] @ u[1]).variance == pytest.approx(2 + (v[:2] ** 2).sum())


def test_a_missing_rule_names_the_factor_and_the_rules():
    m = sp.Model()
    x = m.gaussian("x", mean=0, sd=1)
    m.greater("wins", x)
    with pytest.raises(sp.QueryError, match=r"'wins', which is greater\(value: gaussian\).*'ep' has one.*poisson\("):
        sp.infer(m, "vmp")
    m.poisson("count", rate=x, observed=3)
    with pytest.raises(sp.QueryError, match=r"'count', which is poisson\(rate: gaussian\).*probit\("):
        sp.infer(m, "ep")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m, x: m.gaussian("x", mean=0, sd=1), "already"),
        (lambda m, x: m.gaussian("y", mean=0), "exactly one"),
        (lambda m, x: m.gaussian("y", mean=0, sd=[1, -1]), r"sd of 'y' must be above 0, but is -1.0 at \[1\]"),
        (lambda m, x: m.gaussian("y", mean=0, sd=np.nan), "above 0"),
        (lambda m, x: m.gaussian("y", mean=np.nan, sd=1), "finite"),
        (lambda m, x: m.gaussian("y", mean=0, sd=x), "precision="),
        (lambda m, x: m.gaussian("y", mean=x, sd=1, observed=[1, 2]), "broadcast"),
        (lambda m, x: m.gaussian("y", mean=0, sd=1, observed=["a"]), "numbers"),
        (lambda m, x: m.gaussian("y", mean=0, sd=1, shape=10**14), "would take"),
        (lambda m, x: sp.Model().gaussian("y", mean=x, sd=1), "another model"),
        (lambda m, x: x[[0, 3]], "no index"),
        (lambda m, x: x[m.bernoulli("z", probability=0.5)], "2 states"),
        (lambda m, x: m.bernoulli("z", probability=0.5, observed=2), "a state from 0 to 1"),
        (lambda m, x: m.categorical("z", probabilities=[0.5, 0.2]), "0.7"),
        (lambda m, x: m.poisson("k", rate=1, observed=1.5), "whole"),
        (lambda m, x: m.wishart("L", degrees=3, scale=[[1, 2], [2, 1]]), "positive definite"),
        (lambda m, x: m.vector_gaussian("v", mean=0, sd=1), "dimension="),
        (lambda m, x: m.interval("f", x, 1, 1), "below the upper"),
        (lambda m, x: m.factor("f", "probit", x), "built in"),
        (lambda m, x: (m.gaussian("y", mean=x * x, sd=1), sp.infer(m, "vmp").marginals()), "one element of 'x'"),
        (lambda m, x: (m.likelihood("f", np.log, x), sp.infer(m, "ep").marginals()), "must be -inf"),
        (lambda m, x: sp.infer(m, "vmp").marginals({"x": 1}), "observed="),
        (lambda m, x: sp.infer(m, "vmp").map(), "marginals"),
        (lambda m, x: sp.infer(m, "vmp").marginals()["q"], "'x'"),
        (lambda m, x: sp.infer(m, "ep", damping=1), "damping"),
    ],
)
def test_bad_input_is_named(action, message):
    m = sp.Model()
    with pytest.raises(sp.SumprodError, match=message):
        action(m, m.gaussian("x", mean=0, sd=1, shape=3))


def test_sums_along_axes_and_columns_on_the_left():
    values, m = np.arange(6.0).reshape(2, 3), sp.Model()
    x = m.gaussian("x", mean=values, sd=1)
    predict = sp.infer(m, "vmp").marginals().predict
    for axis in (None, 0, -1):
        assert predict((x + 1).sum(axis)).mean == pytest.approx((values + 1).sum(axis))
    column = pd.Series([1.0, 2.0, 3.0], index=[5, 1, 3])
    assert predict(column - column * +x[1]).mean == pytest.approx([-2, -6, -12])
    for action in (lambda: x**2, lambda: 1 / x, lambda: x > 0):
        with pytest.raises(sp.ModelError, match=r"Model\.likelihood"):
            action()
    with pytest.raises(sp.ModelError, match="complex"):
        x + np.array([1j])
