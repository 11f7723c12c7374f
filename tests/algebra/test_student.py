import numpy as np
import pytest
from scipy import special, stats

from sumprod.algebra.families.student import projected


def brute_force(mean, variance, concentration, rate, multiple):
    logs, step = np.linspace(-110, 14, 200_001, retstep=True)
    taus = np.exp(logs)
    heights = concentration * logs - rate * taus + stats.norm.logpdf(mean, 0, (variance + 1 / (multiple * taus)) ** 0.5)
    weights, spreads = special.softmax(heights), 1 / (1 / variance + multiple * taus)
    means = spreads * mean / variance
    x, tau = weights @ means, weights @ taus
    moments = x, weights @ (spreads + (means - x) ** 2), tau, weights @ (taus - tau) ** 2
    return special.logsumexp(heights) + np.log(step), *moments


def test_the_messages_give_the_tilted_moments(jit):
    random = np.random.default_rng(0)
    rows = 10 ** random.uniform([-2, -4, -3, -3, -1], [3, 4, 3, 3, 1], size=(35, 5))
    # These have two peaks: the cavity explains the reading, or the noise does.
    rows[:2] = [8, 1, 5, 0.05, 1], [-14, 4, 10, 1, 1]
    (mean, variance, concentration, rate, _), found = rows.T, projected(*rows.T)
    precision, concentration, rate = (
        1 / variance + found.precision,
        concentration + found.concentration,
        rate + found.rate,
    )
    moments = (mean / variance + found.shift) / precision, 1 / precision, concentration / rate, concentration / rate**2
    expected = np.array([brute_force(*row) for row in rows])
    assert np.transpose([found.log_mass, *moments]) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("concentration", [1e-3, 1, 1e4, 1e9])
def test_a_known_sum_sends_the_conjugate_message_however_large_the_concentration(concentration):
    found = projected(*np.array([[3.0], [0], [concentration], [concentration], [2]]))
    assert (found.concentration[0], found.rate[0]) == pytest.approx((0.5, 9), rel=1e-9)


def test_a_row_past_all_bounds_spoils_no_other():
    found = projected(np.array([1e200, 1]), *np.ones((4, 2)))
    assert np.isnan(found.log_mass[0])
    assert found.log_mass[1] == pytest.approx(brute_force(1, 1, 1, 1, 1)[0])
