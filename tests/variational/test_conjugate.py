"""With one conjugate unknown, both engines equal the closed form, evidence included."""

import numpy as np
import pytest
from scipy import special, stats

import sumprod as sp

pytestmark = pytest.mark.parametrize("method", ["vmp", "ep"])
READINGS = np.array([0.3, 2.1, -0.4, 1.7, 0.9])
POINTS = np.random.default_rng(0).normal(size=(7, 2)) @ [[1, 0.6], [0, 1]] + 1
MATRIX = np.array([[2, 0.5], [0.5, 1]])


def solved(model, method, name, log_z):
    posterior = sp.infer(model, method).marginals()
    assert posterior.log_z == pytest.approx(log_z, abs=1e-6)
    return posterior[name]


@pytest.mark.parametrize("far", [0, 1e8])
def test_gaussian_mean(method, far, jit):
    m = sp.Model()
    m.gaussian("y", mean=2 * m.gaussian("mu", mean=far, sd=3) + 1, variance=4, observed=[*(READINGS + 2 * far), None])
    mu = solved(m, method, "mu", stats.multivariate_normal(np.ones(5), 36 + 4 * np.eye(5)).logpdf(READINGS))
    precision = 1 / 9 + 5
    assert (mu.mean - far, mu.variance) == pytest.approx(((READINGS - 1).sum() / 2 / precision, 1 / precision))
    assert mu.report.exact


def test_gamma_precision(method):
    m = sp.Model()
    m.gaussian("y", mean=1, precision=2 * m.gamma("tau", concentration=3, rate=4), observed=READINGS)
    tau = solved(m, method, "tau", stats.multivariate_t(np.ones(5), np.eye(5) * 4 / 6, df=6).logpdf(READINGS))
    assert (tau.concentration, tau.rate) == pytest.approx((5.5, 4 + ((READINGS - 1) ** 2).sum()))
    assert tau.to_scipy().cdf(tau.interval(0.9)) == pytest.approx([0.05, 0.95])


def test_gamma_rates(method):
    m, counts, exposure = sp.Model(), np.array([3, 0, 7]), np.array([1, 0.5, 2])
    rate = m.gamma("rate", concentration=2, rate=1.5)
    m.poisson("k", rate=rate * exposure, observed=counts)
    m.gamma("wait", concentration=3, rate=2 * rate, observed=[0.7, np.nan])
    posterior = stats.gamma(2 + 10 + 3, scale=1 / (1.5 + 3.5 + 1.4))
    joint = stats.gamma(2, scale=1 / 1.5).logpdf(1) + stats.poisson(exposure).logpmf(counts).sum()
    found = solved(m, method, "rate", joint + stats.gamma(3, scale=0.5).logpdf(0.7) - posterior.logpdf(1))
    assert (found.mean, found.sd) == pytest.approx((posterior.mean(), posterior.std()))


def test_beta_and_dirichlet(method):
    m = sp.Model()
    coins = m.beta("coins", successes=2, failures=3, shape=2)
    m.bernoulli("toss", probability=coins[[0, 0, 0, 1, 1]], observed=[True, True, False, None, 0])
    m.categorical("roll", probabilities=m.dirichlet("die", concentration=[1, 2, 3]), observed=[2, 2, 0])
    log_z = special.betaln([4, 2], [4, 4]).sum() - 2 * special.betaln(2, 3) + np.log(3 / 6 * 4 / 7 * 1 / 8)
    assert solved(m, method, "coins", log_z).mean == pytest.approx([1 / 2, 1 / 3])
    die = solved(m, method, "die", log_z)
    assert die.cov == pytest.approx(stats.dirichlet([2, 2, 5]).cov())
    assert die.interval(0.5)[0][2] == pytest.approx(stats.beta(5, 4).ppf(0.25))


def test_wishart(method):
    m = sp.Model()
    m.vector_gaussian("x", mean=[1, 1], precision=3 * m.wishart("L", degrees=4, scale=MATRIX), observed=POINTS)
    posterior = stats.wishart(11, np.linalg.inv(np.linalg.inv(MATRIX) + 3 * (POINTS - 1).T @ (POINTS - 1)))
    joint = stats.wishart(4, MATRIX).logpdf(np.eye(2)) + stats.norm(1, 3**-0.5).logpdf(POINTS).sum()
    found = solved(m, method, "L", joint - posterior.logpdf(np.eye(2)))
    assert found.mean == pytest.approx(posterior.mean())
    assert found.variance == pytest.approx(posterior.var())
    draws = posterior.rvs(40_000, 0)
    assert np.array(found.interval(0.8)) == pytest.approx(np.quantile(draws, [0.1, 0.9], axis=0), abs=0.03)


def test_vector_mean(method, jit):
    m = sp.Model()
    m.vector_gaussian("x", mean=m.vector_gaussian("mu", mean=0, sd=[2, 3]), variance=MATRIX, observed=POINTS)
    cov = np.kron(np.ones((7, 7)), np.diag([4, 9])) + np.kron(np.eye(7), MATRIX)
    mu = solved(m, method, "mu", stats.multivariate_normal(cov=cov).logpdf(POINTS.ravel()))
    assert mu.cov == pytest.approx(np.linalg.inv(np.diag([1 / 4, 1 / 9]) + 7 * np.linalg.inv(MATRIX)))
    assert mu.mean == pytest.approx(mu.cov @ np.linalg.solve(MATRIX, POINTS.sum(axis=0)))


def test_regressions_by_group(method):
    m, group = sp.Model(), np.array([0, 1, 0, 1, 1])
    weights = m.vector_gaussian("w", mean=0, variance=MATRIX, shape=2)
    m.gaussian("y", mean=POINTS[:5] @ weights[group], sd=0.5, observed=READINGS)
    cov = POINTS[:5] @ MATRIX @ POINTS[:5].T * (group == group[:, None]) + np.eye(5) / 4
    found = solved(m, method, "w", stats.multivariate_normal(cov=cov).logpdf(READINGS))
    rows = POINTS[:5][group == 1]
    assert found[1].cov == pytest.approx(np.linalg.inv(np.linalg.inv(MATRIX) + 4 * rows.T @ rows))
    predicted = sp.infer(m, method).marginals().predict(POINTS[6] @ weights[1] + 2)
    assert (predicted.mean, predicted.variance) == pytest.approx(
        (POINTS[6] @ found[1].mean + 2, POINTS[6] @ found[1].cov @ POINTS[6])
    )


def test_labels(method):
    m, prior, centres = sp.Model(), np.array([0.2, 0, 0.8]), np.array([[0, 0], [1, 1], [2, 1.0]])
    z = m.categorical("z", probabilities=prior, shape=7)
    m.vector_gaussian("x", mean=sp.variational.choose(z, centres), variance=MATRIX, observed=POINTS)
    m.poisson("k", rate=sp.variational.choose(z, [1, 2, 3]), observed=np.arange(7))
    joint = np.array([stats.multivariate_normal(centre, MATRIX).pdf(POINTS) for centre in centres]).T
    joint *= prior * stats.poisson([1, 2, 3]).pmf(np.arange(7)[:, None])
    found = solved(m, method, "z", np.log(joint.sum(axis=1)).sum())
    assert found.probabilities == pytest.approx(joint / joint.sum(axis=1, keepdims=True))
    assert found[3].to_scipy().mean() == pytest.approx(found.mean[3])


def test_a_blank_coordinate_is_conditioned_on_the_rest(method):
    m = sp.Model()
    m.vector_gaussian("x", mean=0, variance=MATRIX, observed=[[np.nan, 2]])
    m.poisson("count", rate=3.5)
    found = solved(m, method, "x", stats.norm.logpdf(2))
    assert (*found.mean[0], *found.variance[0]) == pytest.approx((1, 2, 1.75, 0))
    assert sp.infer(m, method).marginals()["count"].variance == pytest.approx(3.5)


def test_a_blank_that_another_factor_reads(method):
    m = sp.Model()
    m.gaussian("y", mean=m.gaussian("x", mean=0, sd=1, observed=[1, None]), sd=1, observed=[0, 2])
    found = solved(m, method, "x", stats.norm.logpdf([1, 1]).sum() + stats.norm(0, 2**0.5).logpdf(2))
    assert (*found.mean, *found.variance) == pytest.approx((1, 1, 0, 0.5))


def test_impossible_data(method):
    m = sp.Model()
    m.bernoulli("x", probability=sp.variational.choose(m.bernoulli("z", probability=0), [0, 1]), observed=1)
    assert sp.infer(m, method).log_z() == -np.inf
    with pytest.raises(sp.ImpossibleEvidenceError, match="'z'"):
        sp.infer(m, method).marginals()
