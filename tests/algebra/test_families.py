import numpy as np
import pytest
from scipy import integrate, special, stats

from sumprod.algebra.families import components, contractions, quadrature
from sumprod.algebra.families.discrete import Categorical
from sumprod.algebra.families.gaussian import VectorGaussian
from sumprod.algebra.families.positive import Dirichlet, Gamma, Wishart
from sumprod.algebra.families.truncated import interval_moments


def by_quadrature(lower, upper):
    anchor = np.clip(0, lower, upper)
    reach = 45 / max(abs(anchor), 4)
    ends = max(lower - anchor, -reach), min(upper - anchor, reach)

    def integral(function):
        return integrate.fixed_quad(lambda y: function(y) * np.exp(-y * (anchor + y / 2)), *ends, n=200)[0]

    mass = integral(np.ones_like)
    mean = integral(lambda y: y) / mass
    return np.log(mass) + stats.norm.logpdf(anchor), anchor + mean, integral(lambda y: (y - mean) ** 2) / mass


def test_cut_gaussians_equal_quadrature_far_into_both_tails(jit):
    for lower in (-1000, -40, -6, -1, -0.01, 0, 2, 3.99, 4.01, 12, 40, 1000):
        for width in (1e-9, 1e-3, 0.019, 0.021, 0.11, 1, 7, np.inf):
            expected = by_quadrature(lower, lower + width)
            log_mass, mean, variance = interval_moments(0, 1, 0, lower, lower + width)
            assert (log_mass, mean) == pytest.approx(expected[:2], rel=1e-10, abs=1e-10)
            assert variance == pytest.approx(expected[2], rel=2e-8, abs=0)
            assert interval_moments(0, 1, 0, -lower - width, -lower) == pytest.approx((log_mass, -mean, variance))


def test_quadrature_finds_far_narrow_and_cut_densities():
    centres, sds = np.array([0, 40, -300, 2.5]), np.array([1, 1, 0.5, 1e-5])
    nodes = quadrature.integrate(
        lambda x, rows: stats.norm.logpdf(x, centres[rows, None], sds[rows, None]) - 5000, np.zeros((4, 1))
    )
    mean, variance = nodes.moments(nodes.points)
    assert nodes.log_mass == pytest.approx(-5000, abs=1e-8)
    assert mean == pytest.approx(centres, abs=1e-9)
    assert variance == pytest.approx(sds**2, rel=1e-7, abs=0)
    cut = quadrature.integrate(lambda x, _: np.where(x > 41.3, stats.norm.logpdf(x), -np.inf), np.zeros((1, 1)))
    assert np.ravel([cut.log_mass, *cut.moments(cut.points)]) == pytest.approx(by_quadrature(41.3, np.inf), rel=1e-7)


def test_entropies_equal_scipys():
    matrix = np.array([[2, 0.5], [0.5, 1]])
    assert Gamma(np.array([2.5]), np.array([3.0])).entropy() == pytest.approx(stats.gamma(2.5, scale=1 / 3).entropy())
    assert Dirichlet(np.array([[1, 2, 0.5]])).entropy() == pytest.approx(stats.dirichlet([1, 2, 0.5]).entropy())
    wishart = stats.wishart(4.5, np.linalg.inv(matrix))
    assert Wishart(np.array([4.5]), matrix[None]).entropy() == pytest.approx(wishart.entropy())
    normal = stats.multivariate_normal(cov=np.linalg.inv(matrix))
    assert VectorGaussian(np.zeros((1, 2)), matrix[None]).entropy() == pytest.approx(normal.entropy())


def test_softmax_keeps_zeros_exact(jit):
    logs = np.random.default_rng(0).normal(size=(3, 600)) * 30 + 1e4
    logs[1, ::2] = -np.inf
    expected, found = special.softmax(logs, axis=0), Categorical.from_logs(logs.copy())
    assert found.probabilities == pytest.approx(expected, rel=1e-12, abs=0)
    assert found.entropy() == pytest.approx(special.entr(expected).sum())


def test_contractions_equal_einsum(jit):
    random = np.random.default_rng(1)
    left, right, weights = random.integers(4, size=30), random.integers(5, size=30), random.normal(size=30)
    table, vectors = random.normal(size=(5, 3, 3)), random.normal(size=(30, 3))
    table += table.transpose(0, 2, 1)
    picks = np.eye(4)[left] * weights[:, None]
    assert contractions.gathered_sums(4, left, table, right, weights) == pytest.approx(
        np.einsum("nt,nij->tij", picks, table[right])
    )
    assert contractions.paired_dots(table, left, table, right) == pytest.approx(
        (table[left] * table[right]).sum((1, 2))
    )
    assert contractions.outer_sums(4, left, vectors, weights) == pytest.approx(
        np.einsum("nt,ni,nj->tij", picks, vectors, vectors)
    )
    assert contractions.transformed(table, right, vectors) == pytest.approx(
        np.einsum("nij,nj->ni", table[right], vectors)
    )


@pytest.mark.parametrize("threads", ["1", "3"])
def test_large_passes_equal_einsum_on_any_number_of_threads(threads, monkeypatch):
    monkeypatch.setenv("SUMPROD_THREADS", threads)
    random = np.random.default_rng(2)
    points, centres, weights = random.normal(size=(3, 40_001)), random.normal(size=(4, 3)), random.random((4, 40_001))
    precisions = stats.wishart(5, np.eye(3)).rvs(4, random)
    away = points - centres[:, :, None]
    expected = 1 - np.einsum("kin,kij,kjn->kn", away, precisions, away) / 2
    assert np.allclose(components.scores(points, centres, precisions, np.ones(4)), expected)
    found = components.scatter(points, centres + 1, weights).about(centres)
    assert np.allclose(found.second, np.einsum("kn,kin,kjn->kij", weights, away, away))
    assert np.allclose(found.first, np.einsum("kn,kin->ki", weights, away))
    targets, sources, table = random.integers(7, size=40_001), random.integers(9, size=40_001), random.random((9, 40))
    sums = contractions.gathered_sums(7, targets, table, sources, weights[0])
    assert np.allclose(sums, (np.eye(7)[targets].T * weights[0]) @ table[sources])
