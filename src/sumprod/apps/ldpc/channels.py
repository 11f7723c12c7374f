"""Channels with binary input: the ratios that each delivers, and its capacity."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Ints
from sumprod.algebra.elementary import SINGLE, polynomial
from sumprod.apps.ldpc.slices import LANES, bit_of
from sumprod.runtime import kernel

Ratios = NDArray[np.float32]
Draws = NDArray[np.uint32]

_real = np.float32
_log = SINGLE.log
_HALF, _MINUS_TWO, _PER_DRAW, _RADIANS_PER_DRAW = _real(0.5), _real(-2), _real(2.0**-32), _real(math.pi * 2.0**-32)
# Taylor's series in the square of an angle. Within a quarter turn they are right to single precision.
_SINE = tuple(_real((-1) ** term / math.factorial(2 * term + 1)) for term in reversed(range(6)))
_COSINE = tuple(_real((-1) ** term / math.factorial(2 * term)) for term in reversed(range(8)))


class Channel(NamedTuple):
    """A family of channels, each with one level of noise."""

    label: str  # What a level is.
    least: float
    most: float
    send: Callable[[Ints, Draws, float, float], Ratios]  # From slices, a draw for each bit, the level and the rate.
    capacity: Callable[[float, float], float]  # In bits a use, from the level and the rate.
    has_ties: bool  # Whether a posterior ratio can be just zero.

    def shannon_limit(self, rate: float) -> float:
        """The level past which no code of this rate can be reliable."""
        from scipy.optimize import brentq

        if rate == 1:
            return 0.0 if self.has_ties else math.inf
        return float(brentq(lambda level: self.capacity(level, rate) - rate, self.least, self.most, xtol=1e-14))


def _mean_ratio(decibels: float, rate: float) -> float:
    """2 / noise variance, for symbols of +1 and -1. The ratios' variance is twice this."""
    return 4 * rate * 10 ** (decibels / 10)


def _send_gaussian(words: Ints, draws: Draws, decibels: float, rate: float) -> Ratios:
    ratios, mean = np.empty(draws.shape, _real), _mean_ratio(decibels, rate)
    _add_noise.sized(2 * draws.size)(words, draws, _real(mean), _real(math.sqrt(2 * mean)), ratios)
    return ratios


def _send_flipping(words: Ints, draws: Draws, probability: float, _: float) -> Ratios:
    ratio = math.log((1 - probability) / probability) if probability else math.inf
    return _send_discrete(words, draws, probability, ratio, -ratio)


def _send_erasing(words: Ints, draws: Draws, probability: float, _: float) -> Ratios:
    return _send_discrete(words, draws, probability, math.inf, 0.0)


def _send_discrete(words: Ints, draws: Draws, probability: float, clean: float, hit: float) -> Ratios:
    ratios = np.empty(draws.shape, _real)
    _hit_some.sized(draws.size)(words, draws, round(probability * 2**32), _real(clean), _real(hit), ratios)
    return ratios


def _gaussian_capacity(decibels: float, rate: float) -> float:
    """1 - E[log2(1 + exp(-ratio))], by the trapezium rule, whose error falls exponentially on so smooth a curve."""
    noise, mean = np.linspace(-12, 12, 2401), _mean_ratio(decibels, rate)
    losses = np.logaddexp(0, -mean - math.sqrt(2 * mean) * noise) / math.log(2)
    return float(1 - np.average(losses, weights=np.exp(-(noise**2) / 2)))


def _flipping_capacity(probability: float, _: float) -> float:
    return 1 + sum(each * math.log2(each) for each in (probability, 1 - probability) if each)


def _erasing_capacity(probability: float, _: float) -> float:
    return 1 - probability


@kernel
def _add_noise(words: Ints, draws: Draws, mean: Any, sd: Any, ratios: Ratios) -> None:
    """Box and Muller's method gives two frames their noise from two draws, out to 6.7 sds."""
    for pair in range(len(ratios) // 2):
        frame = 2 * pair
        word, radii, angles = words[frame // LANES], draws[frame], draws[frame + 1]
        first, second = ratios[frame], ratios[frame + 1]
        for bit in range(len(word)):
            radius = sd * np.sqrt(_MINUS_TWO * _log((_real(radii[bit]) + _HALF) * _PER_DRAW))
            # The lowest bit chooses the half of the circle, and the others an angle within it.
            radius = radius if angles[bit] & 1 else -radius
            angle = _real(np.int32(angles[bit])) * _RADIANS_PER_DRAW
            sine, cosine = angle * polynomial(_SINE, angle * angle), polynomial(_COSINE, angle * angle)
            first[bit] = radius * sine + (-mean if bit_of(word[bit], frame) else mean)
            second[bit] = radius * cosine + (-mean if bit_of(word[bit], frame + 1) else mean)


@kernel
def _hit_some(words: Ints, draws: Draws, threshold: int, clean: Any, hit: Any, ratios: Ratios) -> None:
    for frame in range(len(ratios)):
        word, drawn, row = words[frame // LANES], draws[frame], ratios[frame]
        for bit in range(len(word)):
            ratio = hit if drawn[bit] < threshold else clean
            row[bit] = -ratio if bit_of(word[bit], frame) else ratio


CHANNELS = {
    "awgn": Channel("Eb/N0 (dB)", -50, 100, _send_gaussian, _gaussian_capacity, has_ties=False),
    "bsc": Channel("flip probability", 0, 0.5, _send_flipping, _flipping_capacity, has_ties=True),
    "erasure": Channel("erasure probability", 0, 1, _send_erasing, _erasing_capacity, has_ties=True),
}
