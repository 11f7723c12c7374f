import numpy as np
import pytest
from scipy import special, stats

import sumprod as sp

pytestmark = pytest.mark.parametrize("method", ["vmp", "ep"])


def test_future_flips_say_nothing_of_the_coin(method):
    m = sp.Model()
    p = m.beta("p", successes=1, failures=1)
    m.bernoulli("seen", probability=p, observed=[1, 1, None, 0])
    flips = m.bernoulli("next", probability=p, shape=100)
    m.gaussian("prize", mean=sp.variational.choose(flips[0], [0, 10]), sd=1)
    post = sp.infer(m, method).marginals()
    assert (post["p"].successes, post["p"].failures, post.log_z) == pytest.approx((3, 2, special.betaln(3, 2)))
    assert post["next"].mean == pytest.approx(np.full(100, 0.6))
    assert (post["prize"].mean, post["prize"].variance) == pytest.approx((6, 1 + 100 * 0.6 * 0.4))


def test_a_walk_past_the_last_reading_widens(method):
    m = sp.Model()
    x = m.gaussian("x", mean=0, sd=1)
    m.gaussian("y", mean=x, sd=1, observed=1)
    m.gaussian("later", mean=2 * m.gaussian("next", mean=x, sd=0.1, shape=10) + 1, sd=1)
    post = sp.infer(m, method).marginals()
    assert (post["x"].mean, post["x"].variance) == pytest.approx((0.5, 0.5))
    assert (post["later"].mean[3], post["later"].variance[3]) == pytest.approx((2, 4 * 0.51 + 1))
    assert post.log_z == pytest.approx(stats.norm(0, 2**0.5).logpdf(1))


def test_forecasts_from_a_gamma(method):
    m = sp.Model()
    rate = m.gamma("rate", concentration=2, rate=1)
    m.poisson("seen", rate=rate, observed=3)
    m.poisson("count", rate=2 * rate), m.gaussian("noise", mean=1, precision=3 * rate)
    m.gamma("wait", concentration=1, rate=rate)
    post = sp.infer(m, method).marginals()
    assert (post["rate"].concentration, post["rate"].rate, post["count"].mean) == pytest.approx((5, 2, 5))
    assert post["count"].variance == pytest.approx(stats.nbinom(5, 0.5).var())
    assert post["count"].interval(0.9) == stats.nbinom(5, 0.5).interval(0.9)
    assert post["noise"].variance == pytest.approx(stats.t(10, scale=(3 * 5 / 2) ** -0.5).var())
    assert (post["wait"].mean, post["wait"].variance) == pytest.approx(stats.betaprime(1, 5, scale=2).stats())


def test_forecasts_of_vectors(method):
    cov, centres = np.array([[2, 1], [1, 3.0]]), np.array([[0, 0], [2, 4.0]])
    m = sp.Model()
    w, z = m.vector_gaussian("w", mean=[1, 2], variance=cov), m.bernoulli("z", probability=0.5, shape=3)
    m.vector_gaussian("full", mean=2 * w, precision=m.wishart("shape", degrees=7, scale=np.linalg.inv(cov)))
    m.vector_gaussian("apart", mean=w, sd=[1, 2], shape=3)
    m.vector_gaussian("mixed", mean=sp.variational.choose(z, centres), variance=cov)
    post = sp.infer(m, method).marginals()
    assert post["full"].cov == pytest.approx(4 * cov + stats.invwishart(7, cov).mean())
    assert post["apart"].cov[2] == pytest.approx(cov + np.diag([1, 4]))
    assert post["mixed"].mean[1] == pytest.approx([1, 2])
    assert post["mixed"].cov[1] == pytest.approx(cov + np.outer([1, 2], [1, 2]))


def test_forecasts_under_a_choice(method):
    m, choose = sp.Model(), sp.variational.choose
    z = m.bernoulli("z", probability=0.25, shape=3)
    m.vector_gaussian("v", mean=choose(z, [[0, 0], [4, 4]]), sd=[1, 2])
    m.beta("p", successes=choose(z, [1, 9]), failures=choose(z, [9, 1]))
    m.wishart("w", degrees=20, scale=choose(z, [[[1.0]], [[1.2]]]))
    post = sp.infer(m, method).marginals()
    assert post["v"].cov[2] == pytest.approx(3 + np.diag([1, 4]))
    assert (post["p"].mean[0], post["p"].variance[0]) == pytest.approx((0.3, stats.beta(1, 9).var() + 0.12))
    assert (post["w"].mean[0].item(), post["w"].variance[0].item()) == pytest.approx((21, 44.4 + 3))


def hierarchy(shape, reading, y):
    m = sp.Model()
    top, between = m.gaussian("top", mean=0, sd=10), m.gamma("between", concentration=2, rate=2)
    m.gaussian("y", mean=reading(m.gaussian("mu", mean=top, precision=between, shape=shape)), sd=1, observed=y)
    return m


@pytest.mark.parametrize(
    ("reading", "y"),
    [
        (lambda mu: mu[[1, 4, 4, 7]], [1, 2, 3, 6]),
        (lambda mu: mu[[0, 1, 4, 4, 7, 8]], [None, 1, 2, 3, 6, None]),
        (lambda mu: np.eye(9)[[1, 4, 4, 7]] @ mu, [1, 2, 3, 6]),
        (lambda mu: mu[[1, 4, 4, 7]] + 0 * mu[0], [1, 2, 3, 6]),
    ],
)
def test_empty_groups_change_nothing_and_get_the_predictive_spread(method, reading, y):
    post = sp.infer(hierarchy(9, reading, y), method).marginals()
    plain = sp.infer(hierarchy(3, lambda mu: mu[[0, 1, 1, 2]], [1, 2, 3, 6]), method).marginals()
    top, between = plain["top"], plain["between"]
    assert (post.log_z, post["top"].sd, post["between"].sd) == pytest.approx((plain.log_z, top.sd, between.sd))
    assert post["mu"].sd[[1, 4, 7]] == pytest.approx(plain["mu"].sd)
    spread = top.variance + stats.invgamma(between.concentration, scale=between.rate).mean()
    assert (post["mu"].mean[0], post["mu"].variance[8]) == pytest.approx((top.mean, spread))


def test_elements_with_no_data_keep_their_prior_through_levels(method):
    m = sp.Model()
    middle = m.gaussian("middle", mean=m.gaussian("top", mean=0, sd=3), sd=2, shape=2)
    low = m.gaussian("low", mean=middle[:, None], sd=1, observed=[[None, None], [None, None]])
    m.gaussian("y", mean=low, sd=1, observed=[None, None])
    post = sp.infer(m, method).marginals()
    assert (post["top"].variance, post["middle"].variance[1], post["low"].variance[1, 0]) == pytest.approx((9, 13, 14))
    assert post.log_z == pytest.approx(0, abs=1e-12)


def test_a_blank_that_only_a_forecast_reads(method):
    m = sp.Model()
    y = m.gaussian("y", mean=m.gaussian("x", mean=0, sd=1), sd=1, observed=[1, None, None])
    m.gaussian("total", mean=y[0] + y[1], sd=1)
    post = sp.infer(m, method).marginals()
    assert (post["x"].variance, post["total"].mean, post["total"].variance) == pytest.approx((0.5, 1.5, 2.5))
    assert post["y"].variance == pytest.approx([0, 1.5, 1.5])
    assert post.log_z == pytest.approx(stats.norm(0, 2**0.5).logpdf(1))
