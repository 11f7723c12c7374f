import itertools

import numpy as np
import pytest
from scipy import sparse, special, stats

import sumprod as sp
from sumprod.algebra.families.contractions import paired_dots


def climbed(model, **options):
    steps = list(sp.infer(model, "vmp", **options).steps())
    bounds = np.array([step.log_z for step in steps])
    assert (np.diff(bounds) >= -1e-11 * np.abs(bounds[1:])).all()
    assert steps[-1].beliefs.report.bound == "lower"
    return steps[-1].beliefs


@pytest.mark.parametrize("seed", range(4))
def test_elements_that_meet_get_exact_means_and_the_mean_field_bound(seed):
    random = np.random.default_rng(seed)
    dense, y = random.normal(size=(20, 6)) + 2, random.normal(size=20)
    left, right = random.integers(6, size=(2, 20))
    m = sp.Model()
    x = m.gaussian("x", mean=0, sd=2, shape=6)
    m.gaussian(
        "y", mean=(sparse.csr_array(dense) if seed % 2 else dense) @ x + x[left] - 3 * x[right], sd=1, observed=y
    )
    design = dense + np.eye(6)[left] - 3 * np.eye(6)[right]
    precision, posterior = design.T @ design + np.eye(6) / 4, climbed(m)
    assert posterior[x].mean == pytest.approx(np.linalg.solve(precision, design.T @ y), abs=1e-8)
    assert posterior[x].variance == pytest.approx(1 / np.diag(precision))
    gap = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert posterior.log_z == pytest.approx(
        stats.multivariate_normal(cov=4 * design @ design.T + np.eye(20)).logpdf(y) - gap
    )


def test_the_bound_equals_a_sampled_expectation():
    random = np.random.default_rng(0)
    rows, columns, y = random.integers(3, size=12), random.integers(2, size=12), 3 * random.normal(size=12)
    m = sp.Model()
    tau, z = m.gamma("tau", concentration=3, rate=2, shape=2), m.bernoulli("z", probability=0.3, shape=12)
    shape = m.wishart("shape", degrees=5, scale=np.eye(2) / 9)
    u, v = (
        m.vector_gaussian("u", mean=1, precision=shape, shape=3),
        m.vector_gaussian("v", mean=1, precision=tau, shape=2),
    )
    m.gaussian("y", mean=u[rows] @ v[columns] + m.gaussian("b", mean=0, sd=1, shape=2)[z], precision=tau[z], observed=y)
    q, count = climbed(m), 40_000
    draw, total = {}, np.zeros(count)
    for name in ("tau", "z", "b"):
        each = q[name].to_scipy()
        draw[name] = each.rvs((count, *q[name].shape), random_state=random)
        total += np.sum(each.entropy())
    for name in ("u", "v"):
        each = [q[name][place].to_scipy() for place in range(q[name].shape[0])]
        draw[name] = np.stack([one.rvs(count, random) for one in each], axis=1)
        total += sum(one.entropy() for one in each)
    matrices = q["shape"].to_scipy().rvs(count, random)
    log_sizes = np.linalg.slogdet(matrices)[1]
    total += q["shape"].to_scipy().entropy() + stats.wishart(5, np.eye(2) / 9).logpdf(np.eye(2))
    total += log_sizes - 4.5 * (np.trace(matrices, axis1=1, axis2=2) - 2)
    total += (
        1.5 * log_sizes
        - 3 * np.log(2 * np.pi)
        - np.einsum("sni,sij,snj->s", draw["u"] - 1, matrices, draw["u"] - 1) / 2
    )
    total += stats.gamma(3, scale=0.5).logpdf(draw["tau"]).sum(1) + stats.bernoulli(0.3).logpmf(draw["z"]).sum(1)
    total += stats.norm.logpdf(draw["b"]).sum(1) + stats.norm.logpdf(draw["v"], 1, draw["tau"][:, None] ** -0.5).sum(
        (1, 2)
    )
    mean = (draw["u"][:, rows] * draw["v"][:, columns]).sum(2) + np.take_along_axis(draw["b"], draw["z"], 1)
    total += stats.norm.logpdf(y, mean, np.take_along_axis(draw["tau"], draw["z"], 1) ** -0.5).sum(1)
    assert q.log_z == pytest.approx(total.mean(), abs=4 * total.std() / count**0.5)


def mixture(points, centre=0.0, general=False):
    m = sp.Model()
    z = m.categorical("z", probabilities=m.dirichlet("w", concentration=[1, 1, 1]), shape=len(points))
    means, shapes = (
        m.vector_gaussian("mu", mean=centre, sd=10, dimension=2, shape=3),
        m.wishart("L", degrees=3, scale=np.eye(2), shape=3),
    )
    m.vector_gaussian(
        "x", mean=means[z] + (np.zeros(points.shape) if general else 0), precision=shapes[z], observed=points
    )
    return m


def test_a_mixture_is_the_same_by_either_rule_and_far_from_zero():
    points = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat([[0, 0], [5, 0], [0, 5]], 30, axis=0)
    near, *others = (
        climbed(model, max_iterations=15, tolerance=0)
        for model in (mixture(points), mixture(points, general=True), mixture(points + 1e8, 1e8))
    )
    assert np.sort(near["w"].mean) == pytest.approx(1 / 3, abs=0.03)
    for other in others:
        assert other.log_z == pytest.approx(near.log_z, abs=1e-5)
        assert other["L"].mean == pytest.approx(near["L"].mean, abs=1e-6)


def test_the_bound_of_a_small_mixture_is_near_its_enumerated_mode():
    y, m = np.array([-5.2, -4.1, -6.0, 4.4, 5.9]), sp.Model()
    z = m.bernoulli("z", probability=m.beta("p", successes=1, failures=1), shape=5)
    m.gaussian("y", mean=m.gaussian("mu", mean=0, sd=5, shape=2)[z], sd=1, observed=y)
    terms = [
        stats.multivariate_normal(cov=25 * (labels == labels[:, None]) + np.eye(5)).logpdf(y)
        + special.betaln(1 + labels.sum(), 6 - labels.sum())
        for labels in np.array(list(itertools.product([0, 1], repeat=5)))
    ]
    assert climbed(m).log_z == pytest.approx(max(terms), abs=1e-6)
    assert climbed(m, start={"z": [1, 1, 1, 0, 0]})["z"].mode.tolist() == [1, 1, 1, 0, 0]


def test_mixtures_of_regressions_and_of_answers():
    random = np.random.default_rng(0)
    truth, x = random.integers(2, size=300), random.normal(size=(300, 2))
    slopes, chances = np.array([[2, -1], [-1, 0.5]]), np.array([[0.9, 0.1, 0.8, 0.9], [0.2, 0.8, 0.1, 0.3]])
    m = sp.Model()
    z = m.categorical("z", probabilities=[0.5, 0.5], shape=300)
    w, p = (
        m.vector_gaussian("w", mean=0, sd=3, dimension=2, shape=2),
        m.beta("p", successes=1, failures=1, shape=(2, 4)),
    )
    m.gaussian("y", mean=x @ w[z], sd=0.3, observed=(x * slopes[truth]).sum(1) + 0.3 * random.normal(size=300))
    m.bernoulli(
        "answers",
        probability=p[z],
        observed=np.where(random.random((300, 4)) < 0.1, np.nan, random.random((300, 4)) < chances[truth]),
    )
    found = climbed(m)
    order = np.argsort(-found[w].mean[:, 0])
    assert found[w].mean[order] == pytest.approx(slopes, abs=0.1)
    assert found[p].mean[order] == pytest.approx(chances, abs=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_a_product_within_one_variable_never_lowers_the_bound(seed):
    random, (left, right) = np.random.default_rng(seed), np.triu_indices(8, 1)
    truth, m = random.normal(size=(8, 2)), sp.Model()
    u, y = m.vector_gaussian("u", mean=0, sd=1, dimension=2, shape=8), (truth[left] * truth[right]).sum(1)
    m.gaussian("y", mean=u[left] @ u[right], sd=0.1, observed=y)
    found = climbed(m, max_iterations=60, tolerance=0, restarts=2)
    assert np.std(found.predict(u[left] @ u[right]).mean - y) < 0.2 * y.std()


def test_a_users_rule_reaches_the_best_gaussian():
    @sp.variational.rule("vmp", "log-poisson")
    def expected(mean, variance, count):
        rate = np.exp(mean + variance / 2)
        return count * mean - rate, count - rate, -rate / 2

    m = sp.Model()
    m.factor("counts", "log-poisson", m.gaussian("x", mean=0, sd=3), count=[30, 41, None])
    x = climbed(m)["x"]
    rate = 2 * np.exp(x.mean + x.variance / 2)
    assert (x.mean / 9 + rate, 1 / x.variance) == pytest.approx((71, 1 / 9 + rate), rel=1e-5)


def test_a_vague_alternative_is_not_shunned():
    m, choose = sp.Model(), sp.variational.choose
    x, z = m.gaussian("x", mean=0, sd=10), m.bernoulli("z", probability=0.5, shape=5)
    m.gaussian("y", mean=choose(z, [0, x]), sd=choose(z, [3, 1]), observed=[8, 8.5, 7.6, 0, -2])
    assert climbed(m)[z].mode.tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("event", [{}, {"dimension": 2}])
def test_a_product_with_fixed_priors_settles_quickly(event):
    m, y = sp.Model(), np.outer([1, 2, -1, 1, 0], [1, 1, -1, 2])
    declare = m.vector_gaussian if event else m.gaussian
    a, b = declare("a", mean=0, sd=3, shape=5, **event), declare("b", mean=0, sd=1, shape=4, **event)
    product = a[:, None] @ b if event else a[:, None] * b
    m.gaussian("y", mean=product, sd=0.1, observed=y)
    found = climbed(m)
    assert found.report.iterations < 100
    assert found.predict(product).mean == pytest.approx(y, abs=0.02)


@pytest.mark.parametrize("far", [30, 2e3, 1e5])
def test_an_intercept_and_a_slope_are_found_far_from_zero(far):
    random = np.random.default_rng(0)
    x = far + random.normal(size=50)
    y = 1 + 2 * x + random.normal(size=50)
    m = sp.Model()
    line = m.gaussian("intercept", mean=0, sd=1e9) + m.gaussian("slope", mean=0, sd=1e9) * x
    m.gaussian("y", mean=line, precision=m.gamma("tau", concentration=1e-3, rate=1e-3), observed=y)
    post = climbed(m)
    assert post.report.converged
    assert post["slope"].mean == pytest.approx(stats.linregress(x, y).slope, rel=1e-4)


@pytest.mark.parametrize("width", [1, 3, 4, 5, 7, 8, 10, 55])
def test_paired_dots_of_any_width(width, jit):
    random = np.random.default_rng(width)
    (left, right), (ours, theirs) = random.normal(size=(2, 6, width)), random.integers(6, size=(2, 20))
    assert paired_dots(left, ours, right, theirs) == pytest.approx((left[ours] * right[theirs]).sum(axis=1))


@pytest.mark.parametrize("sd", [10, 1e3, np.inf])
def test_a_steep_rule_is_climbed_from_a_wide_prior(sd):
    @sp.variational.rule("vmp", "steep")
    def steep(mean, variance, count):
        rate = np.exp(mean + variance / 2)
        return count * mean - rate, count - rate, -rate / 2

    m = sp.Model()
    w = m.vector_gaussian("w", mean=0, sd=sd, dimension=2)
    m.factor("counts", "steep", np.array([[1, 0], [1, 3]]) @ w, count=[2000, 50_000])
    assert climbed(m)["w"].mean == pytest.approx([np.log(2000), np.log(25) / 3], abs=1e-3)


@pytest.mark.parametrize("event", [{}, {"dimension": 2}])
def test_a_product_with_biases_climbs_to_where_plain_turns_do(event, monkeypatch):
    random, m = np.random.default_rng(0), sp.Model()
    declare = m.vector_gaussian if event else m.gaussian
    a, b = declare("a", mean=0, sd=2, shape=8, **event), declare("b", mean=0.5, sd=1, shape=6, **event)
    bias = m.gaussian("bias", mean=1, precision=m.gamma("tau", concentration=1, rate=1), shape=8)
    product, y = a[:, None] @ b if event else a[:, None] * b, np.outer(random.normal(size=8), random.normal(2, 1, 6))
    m.gaussian("y", mean=2 * (product + bias[:, None]), sd=random.uniform(1, 2, y.shape), observed=3 * y)
    fast = climbed(m)
    monkeypatch.setattr("sumprod.variational.vmp.ascent.symmetries", lambda *_: [])
    monkeypatch.setattr("sumprod.variational.vmp.ascent.scales", lambda *_: {})
    plain = climbed(m, start={"a": fast["a"].mean, "b": fast["b"].mean})
    assert fast.log_z == pytest.approx(plain.log_z, abs=1e-6)
    assert fast["bias"].mean == pytest.approx(plain["bias"].mean, abs=1e-3)
