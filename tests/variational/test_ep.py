import numpy as np
import pytest
from scipy import special, stats

import sumprod as sp


def on_grid(log_joint, lower, upper):
    grid = np.linspace(lower, upper, 100_001)
    logs = log_joint(grid)
    weights = special.softmax(logs)
    mean = weights @ grid
    return special.logsumexp(logs) + np.log(grid[1] - grid[0]), mean, weights @ (grid - mean) ** 2


def summary(model, name="x", **options):
    posterior = sp.infer(model, "ep", **options).marginals()
    return posterior.log_z, posterior[name].mean, posterior[name].variance


def clutter(x, y):
    return np.logaddexp(stats.norm.logpdf(y, x), stats.norm.logpdf(y, 0, 10**0.5)) + np.log(0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_tree_equals_the_exact_engine(seed, jit):
    random, size = np.random.default_rng(seed), 13
    parents = np.array([random.integers(2 * factor + 1) for factor in range(6)])
    scopes = np.stack([parents, np.arange(1, size, 2), np.arange(2, size, 2)], axis=1)
    weights, values, means = random.normal(size=(6, 3)), random.normal(size=6), random.normal(size=size)
    m, graph = sp.Model(), sp.GaussianGraph()
    x, ids = m.gaussian("x", mean=means, sd=np.where(np.arange(size) == 5, np.inf, 2)), graph.add_variables("x", size)
    m.gaussian("y", mean=sum(x[scopes[:, k]] * weights[:, k] for k in range(3)), sd=0.5, observed=values)
    for place in set(range(size)) - {5}:
        graph.add_prior(ids[place], mean=means[place], sd=2)
    for scope, row, value in zip(scopes, weights, values, strict=True):
        graph.add_factor(dict(zip(ids[scope].tolist(), row, strict=True)), value=value, sd=0.5)
    exact = sp.infer(graph).marginals()
    log_z, mean, variance = summary(m)
    assert mean == pytest.approx(exact[ids].mean, abs=1e-7)
    assert variance == pytest.approx(exact[ids].variance, rel=1e-7)
    assert log_z == pytest.approx(sp.infer(graph).log_z())


@pytest.mark.parametrize("centre", [-40, -3, 0.5, 40])
def test_each_rule_equals_quadrature(centre):
    cases = [
        (lambda m, x: m.greater("f", 2 * x, 1, sd=0.1), lambda x: stats.norm.logcdf(2 * x, 1, 0.1)),
        (lambda m, x: m.probit("f", x, observed=[0, None]), lambda x: stats.norm.logcdf(-x)),
        (lambda m, x: m.likelihood("f", lambda x, y: -np.abs(x - y) / 0.02, x, y=1), lambda x: -np.abs(x - 1) / 0.02),
        (lambda m, x: m.likelihood("f", clutter, x, y=4), lambda x: clutter(x, 4)),
    ]
    for add, log_factor in cases:
        m = sp.Model()
        add(m, m.gaussian("x", mean=centre, sd=1))
        grid = np.linspace(-50, 50, 10_001)
        peak = grid[np.argmax(log_factor(grid) + stats.norm.logpdf(grid, centre))]
        expected = on_grid(lambda x, f=log_factor: f(x) + stats.norm.logpdf(x, centre), peak - 8, peak + 8)
        assert summary(m) == pytest.approx(expected, rel=2e-5, abs=1e-7)
    m, cut = sp.Model(), stats.truncnorm(-1 - centre, 1 - centre, centre)
    m.interval("f", m.gaussian("x", mean=centre, sd=1), -1, 1)
    assert summary(m) == pytest.approx((stats.norm.logpdf(0, centre) - cut.logpdf(0), cut.mean(), cut.var()), rel=1e-6)


def test_a_narrow_peak_under_a_wide_prior_is_found():
    m = sp.Model()
    m.likelihood(
        "f", lambda x, y: np.logaddexp(stats.norm.logpdf(x, y, 0.01), -9), m.gaussian("x", mean=0, sd=1000), y=777
    )
    peak = stats.norm.pdf(777, 0, 1000)
    log_z, mean, _ = summary(m)
    assert (log_z, mean) == pytest.approx((np.log(peak + np.exp(-9)), 777 * peak / (peak + np.exp(-9))))


@pytest.mark.parametrize("seed", range(8))
def test_clutter(seed):
    random, m = np.random.default_rng(seed), sp.Model()
    y = np.where(random.random(40) < 0.5, random.normal(2, 1, 40), random.normal(0, 10**0.5, 40))
    m.likelihood("y", clutter, m.gaussian("x", mean=0, sd=10), y=y)
    expected = on_grid(lambda x: sum(clutter(x, each) for each in y) + stats.norm.logpdf(x, 0, 10), -30, 30)
    assert summary(m) == pytest.approx(expected, abs=0.02)


def test_the_guard_keeps_beliefs_proper_where_there_is_no_fixed_point():
    m = sp.Model()
    m.likelihood("y", clutter, m.gaussian("x", mean=0, sd=10), y=[-6, -6.5, 6, 6.5])
    for step in sp.infer(m, "ep", max_iterations=60, damping=0).steps():
        assert step.beliefs["x"].variance > 0
        assert np.isfinite(step.log_z)


def textbook_probit_cov(rows):
    precisions, shifts = np.zeros((2, len(rows)))
    for place in list(range(len(rows))) * 15:
        cov, row = np.linalg.inv(np.eye(2) / 4 + rows.T * precisions @ rows), rows[place]
        variance = 1 / (1 / (row @ cov @ row) - precisions[place])
        mean = variance * (row @ cov @ rows.T @ shifts / (row @ cov @ row) - shifts[place])
        score = mean / (1 + variance) ** 0.5
        ratio = np.exp(-(score**2) / 2) / (2 * np.pi) ** 0.5 / special.ndtr(score)
        new_variance = variance - variance**2 * ratio * (score + ratio) / (1 + variance)
        precisions[place] = 1 / new_variance - 1 / variance
        shifts[place] = (mean + variance * ratio / (1 + variance) ** 0.5) / new_variance - mean / variance
    return cov


def test_probit_regression_equals_a_grid():
    random, m = np.random.default_rng(0), sp.Model()
    rows = np.vstack([random.normal(size=(60, 2)) + 1, [0, 0]])
    y = rows @ [1, -1.5] + random.normal(size=61) > 0
    m.probit("y", rows @ m.vector_gaussian("w", mean=0, sd=2, dimension=2), observed=y)
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 201)] * 2), axis=-1).reshape(-1, 2)
    logs = special.log_ndtr(grid @ rows.T * (2 * y - 1)).sum(1) + stats.norm(0, 2).logpdf(grid).sum(1)
    found, weights = sp.infer(m, "ep").marginals(), special.softmax(logs)
    assert found["w"].mean == pytest.approx(weights @ grid, abs=0.003)
    assert found["w"].cov == pytest.approx(np.cov(grid.T, aweights=weights, ddof=0), rel=0.12)
    assert found["w"].cov == pytest.approx(textbook_probit_cov((rows.T * (2 * y - 1)).T[:-1]), rel=1e-6)
    assert found.log_z == pytest.approx(special.logsumexp(logs) + 2 * np.log(0.05), abs=0.03)


@pytest.mark.parametrize(
    ("count", "scale", "prior", "within"), [(1, 1, 2, 1e-5), (40, 1, 1, 0.03), (40, 300, 1e-3, 0.03)]
)
def test_an_unknown_mean_and_precision_equal_quadrature(count, scale, prior, within):
    random, m = np.random.default_rng(0), sp.Model()
    group = np.arange(count) % 4
    y = scale * (3 * group + 2 + random.normal(size=count))
    mu, tau = m.gaussian("mu", mean=0, sd=10 * scale, shape=4), m.gamma("tau", concentration=prior, rate=prior)
    m.gaussian("y", mean=mu[group], precision=tau, observed=y)
    sizes, axes = np.linalg.eigh(100 * scale**2 * (group == group[:, None]))
    taus = np.exp(np.linspace(-25, 5, 3001))
    variances = np.maximum(sizes, 0) + 1 / taus[:, None]
    logs = (
        stats.norm.logpdf(y @ axes, 0, variances**0.5).sum(1)
        + stats.gamma(prior, scale=1 / prior).logpdf(taus)
        + np.log(taus)
    )
    weights, found = special.softmax(logs), sp.infer(m, "ep").marginals()
    spreads = 1 / (0.01 / scale**2 + taus * (group == 0).sum())
    means = spreads * taus * y[group == 0].sum()
    assert found.log_z == pytest.approx(special.logsumexp(logs) + np.log(0.01), abs=5 * within)
    assert found[tau].mean == pytest.approx(weights @ taus, rel=within)
    assert found[mu].mean[0] == pytest.approx(weights @ means, rel=within)
    assert found[mu].variance[0] == pytest.approx(
        weights @ (spreads + means**2) - (weights @ means) ** 2, rel=2 * within
    )


def test_a_hierarchy_with_an_unknown_spread_equals_quadrature():
    m, y = sp.Model(), np.random.default_rng(0).normal(3, 2, 30)
    top, tau = m.gaussian("top", mean=0, sd=10), m.gamma("tau", concentration=2, rate=2)
    m.gaussian("y", mean=m.gaussian("theta", mean=top, precision=tau, shape=31)[:30], sd=1, observed=y)
    taus = np.linspace(0.01, 4, 400)
    logs = [stats.multivariate_normal(cov=100 + (1 + 1 / each) * np.eye(30)).logpdf(y) for each in taus]
    logs += stats.gamma(2, scale=0.5).logpdf(taus)
    found = sp.infer(m, "ep").marginals()
    assert found[tau].mean == pytest.approx(special.softmax(logs) @ taus, rel=0.05)
    assert found.log_z == pytest.approx(special.logsumexp(logs) + np.log(0.01), abs=0.1)
    assert found["theta"].mean[30] == pytest.approx(found[top].mean)


def test_the_filter_is_a_kalman_filter_when_steps_say_so(jit):
    m, y = sp.Model(), np.random.default_rng(0).normal(size=6)
    x = m.gaussian("x", mean=0, sd=[2] + [np.inf] * 5)
    m.gaussian("y", mean=x, sd=1, observed=y, step=np.arange(6))
    m.gaussian("move", mean=x[1:] - x[:-1], sd=0.5, observed=0, step=np.arange(5) + 0.5)
    found, cov = sp.infer(m, "ep").filter(), 4 + np.minimum.outer(np.arange(6), np.arange(6)) / 4
    means = [cov[t, : t + 1] @ np.linalg.solve(cov[: t + 1, : t + 1] + np.eye(t + 1), y[: t + 1]) for t in range(6)]
    assert found[x].mean == pytest.approx(means)
    assert found.log_z == pytest.approx(stats.multivariate_normal(cov=cov + np.eye(6)).logpdf(y))
    assert found.log_z == pytest.approx(sp.infer(m, "ep").log_z())


def test_loops_give_exact_means():
    random, m = np.random.default_rng(0), sp.Model()
    rows, y, group = random.normal(size=(40, 3)) + 1, random.normal(size=40), np.arange(40) % 5
    w, b = m.vector_gaussian("w", mean=0, sd=1, dimension=3), m.gaussian("b", mean=0, sd=1, shape=5)
    m.gaussian("y", mean=rows @ w + b[group], sd=1, observed=y)
    design, found = np.hstack([rows, np.eye(5)[group]]), sp.infer(m, "ep").marginals()
    assert [*found[w].mean, *found[b].mean] == pytest.approx(
        np.linalg.solve(design.T @ design + np.eye(8), design.T @ y), abs=1e-6
    )


def test_an_interval_bounds_a_flat_prior_and_nothing_else_does():
    m = sp.Model()
    x = m.gaussian("x", mean=0, sd=np.inf)
    for method in ("ep", "vmp"):
        with pytest.raises(sp.QueryError, match="'x' is not a distribution"):
            sp.infer(m, method).marginals()
    m.interval("range", x, 1, 4)
    assert summary(m) == pytest.approx((np.log(3), 2.5, 0.75))


def test_factors_that_conflict_give_an_error():
    m = sp.Model()
    x = m.gaussian("x", mean=0, sd=1)
    m.interval("both", x, [1, None], [None, 0])
    with pytest.raises(sp.SumprodError, match="conflict"):
        summary(m)


def test_one_site_on_a_vector_and_a_scalar_is_exact():
    m, cov, row = sp.Model(), np.array([[2, 0.5], [0.5, 1]]), np.array([1, -2.0])
    w, b = m.vector_gaussian("w", mean=[1, 2], variance=cov), m.gaussian("b", mean=0.5, sd=1)
    m.greater("f", row @ w + b)
    spread, found = row @ cov @ row + 1, sp.infer(m, "ep").marginals()
    cut = stats.truncnorm(2.5 / spread**0.5, np.inf, -2.5, spread**0.5)
    assert found.log_z == pytest.approx(stats.norm.logsf(2.5 / spread**0.5))
    assert found[w].mean == pytest.approx([1, 2] + cov @ row * (cut.mean() + 2.5) / spread)


def test_a_line_through_uncentred_data_with_unknown_noise_converges():
    random = np.random.default_rng(0)
    x = 30 + random.normal(size=50)
    y = 1 + 2 * x + random.normal(size=50)
    m = sp.Model()
    line = m.gaussian("intercept", mean=0, sd=1e5) + m.gaussian("slope", mean=0, sd=1e5) * x
    m.gaussian("y", mean=line, precision=m.gamma("tau", concentration=1e-3, rate=1e-3), observed=y)
    post = sp.infer(m, "ep").marginals()
    assert post.report.converged
    assert post["slope"].mean == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-4)


@pytest.mark.parametrize("count", [1000, 20_000])
def test_readings_with_unknown_noise_settle_quickly_at_the_damped_answer(count):
    random, m = np.random.default_rng(0), sp.Model()
    group = random.integers(count // 100, size=count)
    means, tau = m.gaussian("x", mean=0, sd=10, shape=count // 100), m.gamma("tau", concentration=1, rate=1)
    m.gaussian("y", mean=means[group], precision=tau, observed=group % 5 + random.normal(size=count))
    post, damped = (sp.infer(m, "ep", damping=damping).marginals() for damping in (None, 0.5))
    assert post.report.iterations <= 12
    assert (post[tau].sd, *post[means].sd) == pytest.approx((damped[tau].sd, *damped[means].sd))
