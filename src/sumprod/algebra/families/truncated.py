"""The moments of a Gaussian that is cut to an interval, accurate however far into the tail the interval lies."""

import math

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.runtime import helper, kernel

_ROOT_HALF = math.sqrt(0.5)
_LOG_PEAK = -0.5 * math.log(2 * math.pi)
_TAIL, _TAIL_TERMS = 4.0, 40
_NARROW = 0.1
# Gauss-Legendre with four points on (-1/2, 1/2).
_NODES = (-0.4305681557970263, -0.16999052179242816, 0.16999052179242816, 0.4305681557970263)
_WEIGHTS = (0.17392742256872692, 0.32607257743127305, 0.32607257743127305, 0.17392742256872692)


@helper
def _beyond(edge: float) -> tuple[float, float, float]:
    """Mills's ratio, and the first two moments of the excess over `edge`, from Laplace's continued fraction."""
    second = 0.0
    for term in range(_TAIL_TERMS, 1, -1):
        second = term / (edge + second)
    first = 1 / (edge + second)
    return 1 / (edge + first), first, first * second


@helper
def _narrow(middle: float, width: float) -> tuple[float, float, float]:
    mass, first, second = 0.0, 0.0, 0.0
    for place in range(4):
        offset = width * _NODES[place]
        weight = _WEIGHTS[place] * math.exp(-offset * (middle + offset / 2))
        mass, first, second = mass + weight, first + weight * offset, second + weight * offset * offset
    first /= mass
    return _LOG_PEAK - middle * middle / 2 + np.log(mass * width), middle + first, second / mass - first * first


@helper
def _in_tail(lower: float, upper: float) -> tuple[float, float, float]:
    ratio, first, second = _beyond(lower)
    mass, width = 1.0, upper - lower
    if upper < math.inf:
        far_ratio, far_first, far_second = _beyond(upper)
        lost = math.exp(-width * (lower + upper) / 2) * far_ratio / ratio
        if lost > 0:
            mass = 1 - lost
            first = (first - lost * (width + far_first)) / mass
            second = (second - lost * (width * (width + 2 * far_first) + far_second)) / mass
    return _LOG_PEAK - lower * lower / 2 + np.log(ratio * mass), lower + first, second - first * first


@helper
def _central(lower: float, upper: float) -> tuple[float, float, float]:
    mass, first = math.erfc(lower * _ROOT_HALF) / 2, math.exp(_LOG_PEAK - lower * lower / 2)
    second = lower * first if first > 0 else 0.0
    if upper < math.inf:
        density = math.exp(_LOG_PEAK - upper * upper / 2)
        mass, first, second = mass - math.erfc(upper * _ROOT_HALF) / 2, first - density, second - upper * density
    first /= mass
    return np.log(mass), first, 1 + second / mass - first * first


@helper
def within(mean: float, variance: float, noise: float, lower: float, upper: float) -> tuple[float, float, float]:
    """Condition a Gaussian x on lower < x + e < upper, where e has variance `noise`.

    Returns the log probability of that, and the new mean and variance of x.
    """
    total = variance + noise
    if total == 0:
        return 0.0 if lower < mean < upper else -math.inf, mean, 0.0
    sd = np.sqrt(total)
    low, high, width, sign = (lower - mean) / sd, (upper - mean) / sd, (upper - lower) / sd, 1.0
    if high < -low:
        low, high, sign = -high, -low, -1.0
    if width < _NARROW and width * (1 + abs(low)) < _NARROW:
        log_mass, shift, spread = _narrow(low + width / 2, width)
    elif low > _TAIL:
        log_mass, shift, spread = _in_tail(low, high)
    else:
        log_mass, shift, spread = _central(low, high)
    return log_mass, mean + sign * shift * variance / sd, variance * (noise + variance * spread) / total


@kernel
def _each_within(given: Floats, found: Floats) -> None:
    for row in range(given.shape[1]):
        moments = within(given[0, row], given[1, row], given[2, row], given[3, row], given[4, row])
        found[0, row], found[1, row], found[2, row] = moments


def interval_moments(
    mean: Floats, variance: Floats, noise: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Floats]:
    """`within` over arrays that broadcast together."""
    given = np.array(np.broadcast_arrays(mean, variance, noise, lower, upper), float)
    found = np.empty((3, *given.shape[1:]))
    _each_within.sized(10 * given.size)(given.reshape(5, -1), found.reshape(3, -1))
    return found[0], found[1], found[2]
