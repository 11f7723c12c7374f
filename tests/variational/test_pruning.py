import numpy as np
import pytest
from scipy import stats

import sumprod as sp


def solved(model, **options):
    return sp.infer(model, "vmp", **options).marginals()


def test_labels_of_blank_points_follow_the_weights():
    def mixture(points):
        m = sp.Model()
        z = m.categorical("z", probabilities=m.dirichlet("w", concentration=[1, 1]), shape=len(points))
        means = m.vector_gaussian("mu", mean=0, sd=10, dimension=2, shape=2)
        m.vector_gaussian("x", mean=means[z], sd=1, observed=points)
        return m

    points = np.random.default_rng(0).normal(size=(12, 2)) + np.repeat([[0, 0], [9, 9]], [9, 3], axis=0)
    padded = mixture(np.vstack([np.full((30, 2), np.nan), points]))
    post, plain = solved(padded), solved(mixture(points))
    assert (post.log_z, sorted(post["w"].concentration)) == (pytest.approx(plain.log_z), pytest.approx([4, 10]))
    assert post["z"].probabilities[0] == pytest.approx(post["w"].mean)
    assert solved(padded, start={"z": [0] * 39 + [1] * 3})["z"].mode[-4:].tolist() == [0, 1, 1, 1]


def test_a_start_may_name_a_variable_that_has_no_data():
    m = sp.Model()
    means = m.gaussian("means", mean=m.gaussian("top", mean=1, sd=3), sd=4, shape=2)
    m.gaussian("y", mean=means, sd=1, observed=[None, None])
    found = solved(m, start={"means": [7, 8]})["means"]
    assert (found.mean, found.sd) == (pytest.approx([1, 1]), pytest.approx([5, 5]))
    with pytest.raises(sp.QueryError, match=r"shape \(2,\)"):
        solved(m, start={"means": [7]})


def test_a_rate_with_no_counts():
    m = sp.Model()
    rates = m.gamma("rates", concentration=3, rate=m.gamma("level", concentration=2, rate=1), shape=5)
    m.poisson("counts", rate=rates, observed=[4, None, 7, None, None])
    post = solved(m)
    assert post["level"].concentration == pytest.approx(2 + 2 * 3)
    assert post["rates"].variance[1] == pytest.approx(stats.betaprime(3, 8, scale=post["level"].rate).var())


@pytest.mark.parametrize("is_matrix", [False, True])
def test_vectors_with_no_data_in_a_product(is_matrix):
    def model(count, users):
        m = sp.Model()
        spread = (
            m.wishart("spread", degrees=5, scale=np.eye(2))
            if is_matrix
            else m.gamma("spread", concentration=3, rate=1, shape=2)
        )
        u = m.vector_gaussian("u", mean=m.vector_gaussian("top", mean=[1, 0], sd=1), precision=spread, shape=count)
        v = m.vector_gaussian("v", mean=[1, 2], sd=1, shape=2)
        m.gaussian("y", mean=u[users, None] @ v, sd=0.5, observed=[[1, 2], [3, 5]])
        return m

    post, plain = solved(model(6, [2, 5])), solved(model(2, [0, 1]))
    spread = plain["spread"]
    noise = np.linalg.inv(spread.scale) / (spread.degrees - 3) if is_matrix else np.diag(spread.rate / 3)
    assert post.log_z == pytest.approx(plain.log_z)
    assert post["u"].cov[[2, 5]] == pytest.approx(plain["u"].cov)
    assert post["u"].cov[0] == pytest.approx(plain["top"].cov + noise)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_hierarchy_with_gaps_has_exact_means(seed):
    random, m = np.random.default_rng(seed), sp.Model()
    levels, links = [m.gaussian("level 0", mean=1, sd=1, shape=5)], np.zeros((20, 20))
    y = np.where(random.random(5) < 0.5, random.normal(size=5), np.nan)
    for level in (1, 2, 3):
        mean = 0
        for parent in random.integers(level, size=2):
            ids, weights = random.integers(5, size=5), random.integers(-1, 2, size=5)
            links[5 * level + np.arange(5), 5 * parent + ids] += weights
            matrix = np.eye(5)[ids] * weights[:, None]
            mean += matrix @ levels[parent] if random.random() < 0.5 else weights * levels[parent][ids]
        levels.append(m.gaussian(f"level {level}", mean=mean, sd=1, observed=y if level == 3 else None))
    spread, seen = np.linalg.inv(np.eye(20) - links), 15 + np.flatnonzero(~np.isnan(y))
    means, cov = spread[:, :5].sum(axis=1), spread @ spread.T
    means += cov[:, seen] @ np.linalg.solve(cov[np.ix_(seen, seen)], y[seen - 15] - means[seen])
    for method in ("vmp", "ep"):
        post = sp.infer(m, method).marginals()
        assert np.ravel([post[level].mean for level in levels[:3]]) == pytest.approx(means[:15], abs=1e-5)
