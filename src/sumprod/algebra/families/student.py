"""A Gaussian factor whose precision is a Gamma variable: the projection of its tilted distribution.

Given the precision all is Gaussian, so one integral over its log gives the moments of both. That integrand is smooth
and has known bounds on its range and its curvature, so the trapezoid rule is exact to about 1e-11 with no adapting.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.elementary import DOUBLE
from sumprod.algebra.families.gaussian import LOG_TWO_PI
from sumprod.runtime import inline, kernel
from sumprod.runtime.threads import for_each

_ROWS_A_CALL, _LANES = 8192, 32
_DROP = 30.0  # In logs, from the peak to the ends of the range.
_STEP = 0.85  # In sds of the narrowest possible peak.
_MOST_NODES = 1 << 18
_exp = DOUBLE.exp

# The kernel's scratch is one flat array, since the compiler vectorises only if it can see that these never overlap.
_GIVEN, _FOUND = 8, 12
_SHAPE, _WIDTH, _SQUARE, _LOG, _STRIDE, _RATIO, _EXCESS, _GROWTH = range(0, _GIVEN * _LANES, _LANES)
(
    _PEAK, _PEAK_RATIO, _PEAK_PULL, _PEAK_COST, _MASS, _KEPT,
    _SUM_RATIO, _SUM_RATIO_SQUARED, _SUM_PULL, _SUM_PULL_SQUARED, _SUM_COST, _SUM_RATIO_COST,
) = range(_GIVEN * _LANES, (_GIVEN + _FOUND) * _LANES, _LANES)  # fmt: skip


class Projected(NamedTuple):
    """The log integral, and the messages that give the sum and the Gamma their tilted means and variances."""

    log_mass: Floats  # With the Gamma's cavity not normalised.
    precision: Floats
    shift: Floats
    concentration: Floats
    rate: Floats


def projected(mean: Floats, variance: Floats, concentration: Floats, rate: Floats, multiple: Floats) -> Projected:
    """Project N(x; 0, 1 / (multiple tau)) N(x; mean, variance) tau^(concentration - 1) exp(-rate tau), in each row.

    A row is NaN if its factor and its cavities are too far apart to integrate.
    """
    found = np.empty((len(Projected._fields), len(mean)))

    def task(start: int) -> None:
        rows = slice(start, start + _ROWS_A_CALL)
        with np.errstate(all="ignore"):
            found[:, rows] = _projected(mean[rows], variance[rows], concentration[rows], rate[rows], multiple[rows])

    for_each(task, range(0, len(mean), _ROWS_A_CALL))
    return Projected(*found)


def _projected(mean: Floats, variance: Floats, concentration: Floats, rate: Floats, multiple: Floats) -> Projected:
    """Work in `ratio = tau / centre`, and in units of the noise at that centre.

    The Gamma's message is a tiny difference of two large concentrations. Integration by parts gives it directly: its
    rate is the slope of `cost` regressed on tau. So rounding does not grow with the number of readings.
    """
    shape = concentration + 0.5
    centre = shape / rate
    unit = multiple * centre
    width, square = variance * unit, mean**2 * unit
    low, high = _range(shape, width, square)
    nodes = np.ceil((high - low) * np.sqrt(shape + 8) / _STEP)
    is_valid = nodes <= _MOST_NODES
    # The lanes of a block all take as many nodes as its neediest.
    counts = np.maximum.reduceat(np.where(is_valid, nodes, 1), np.arange(0, len(mean), _LANES))
    stride = np.where(is_valid, high - low, np.nan) / np.repeat(counts, _LANES)[: len(mean)]
    given = np.array([shape, width, square, low, stride, np.exp(low), np.expm1(low), np.expm1(stride)])
    found, scratch = np.empty((_FOUND, len(mean))), np.empty((_GIVEN + _FOUND) * _LANES)
    # The interpreter is slower than usual at `_exp`.
    _integrate.sized(20 * counts.mean() * len(mean))(given, counts.astype(np.int64) + 1, found, scratch)

    peak, peak_ratio, peak_pull, peak_cost, mass = found[:5]
    kept, ratio, ratio_squared, pull, pull_squared, cost, ratio_cost = found[5:] / mass
    slope = (ratio_cost - ratio * cost) / (ratio_squared - ratio**2)
    doubt, pull = square * (pull_squared - pull**2), peak_pull + pull
    scale = unit / (kept + width * doubt)
    log_mass = peak + np.log(mass * stride * np.sqrt(unit)) + concentration * np.log(centre) - shape - LOG_TWO_PI / 2
    added = 0.5 - (peak_cost + cost) + (peak_ratio + ratio) * slope
    return Projected(log_mass, scale * (pull - doubt), -scale * doubt * mean, added, slope / centre)


def _range(shape: Floats, width: Floats, square: Floats) -> tuple[Floats, Floats]:
    """Logs of the ratio beyond which the integrand is negligible.

    It is a Gamma times a falling function. Each lower limit is safe alone: the first is past the lowest possible peak,
    and the second is where the Gamma has lost all that the function can gain.
    """

    def reach(share: Floats) -> Floats:
        return np.sqrt(2 * share) + share

    usual, gain = reach(_DROP / shape), (np.log1p(width) + square / (1 + width)) / 2
    low = np.minimum(np.log1p((width + square) / (2 * shape)) + usual, reach((_DROP + gain) / shape))
    return -low, np.log1p(usual)


@inline
def _node(scratch: Floats, lane: int) -> tuple[float, float, float, float, float]:
    """Take the next node. The integrand is `exp(height) sqrt(kept)`, and `cost` is minus the factor's log slope."""
    ratio, excess, log = scratch[_RATIO + lane], scratch[_EXCESS + lane], scratch[_LOG + lane]
    # The ratio less one is carried apart, since a large shape multiplies its rounding.
    step = ratio * scratch[_GROWTH + lane]
    scratch[_RATIO + lane], scratch[_EXCESS + lane] = ratio + step, excess + step
    scratch[_LOG + lane] = log + scratch[_STRIDE + lane]
    width, square = scratch[_WIDTH + lane], scratch[_SQUARE + lane]
    kept = 1 / (1 + width * ratio)
    pull = ratio * kept
    height = scratch[_SHAPE + lane] * (log - excess) - square * pull / 2
    return height, ratio, kept, pull, pull * (width + square * kept) / 2


@inline
def _copy(source: Floats, target: Floats) -> None:
    for lane in range(min(source.size, target.size)):
        target[lane] = source[lane]


@inline
def _rewind(given: Floats, start: int, scratch: Floats) -> None:
    for row in range(_GIVEN):
        _copy(given[row, start:], scratch[row * _LANES : (row + 1) * _LANES])


@kernel
def _integrate(given: Floats, counts: Ints, found: Floats, scratch: Floats) -> None:
    """For each block of lanes, one pass finds the peak and another sums moments about it."""
    for block in range(counts.size):
        start = block * _LANES
        lanes = min(given.shape[1] - start, _LANES)
        for place in range(_PEAK, scratch.size):
            scratch[place] = -math.inf if place < _PEAK + _LANES else 0.0
        _rewind(given, start, scratch)
        for _ in range(counts[block]):
            for lane in range(lanes):
                height, ratio, kept, pull, cost = _node(scratch, lane)
                if height > scratch[_PEAK + lane]:
                    scratch[_PEAK + lane], scratch[_PEAK_RATIO + lane] = height, ratio
                    scratch[_PEAK_PULL + lane], scratch[_PEAK_COST + lane] = pull, cost
        _rewind(given, start, scratch)
        for _ in range(counts[block]):
            for lane in range(lanes):
                height, ratio, kept, pull, cost = _node(scratch, lane)
                weight = _exp(height - scratch[_PEAK + lane]) * np.sqrt(kept)
                ratio, pull = ratio - scratch[_PEAK_RATIO + lane], pull - scratch[_PEAK_PULL + lane]
                cost -= scratch[_PEAK_COST + lane]
                scratch[_MASS + lane] += weight
                scratch[_KEPT + lane] += weight * kept
                scratch[_SUM_RATIO + lane] += weight * ratio
                scratch[_SUM_RATIO_SQUARED + lane] += weight * ratio * ratio
                scratch[_SUM_PULL + lane] += weight * pull
                scratch[_SUM_PULL_SQUARED + lane] += weight * pull * pull
                scratch[_SUM_COST + lane] += weight * cost
                scratch[_SUM_RATIO_COST + lane] += weight * ratio * cost
        for row in range(_FOUND):
            _copy(scratch[_PEAK + row * _LANES : _PEAK + (row + 1) * _LANES], found[row, start:])
