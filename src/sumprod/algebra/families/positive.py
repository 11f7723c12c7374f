"""Plates of Gamma, Wishart and Dirichlet distributions. A Beta is a Dirichlet over two states.

Each has its `mean` and its expected `log`, which for a Wishart is that of the determinant. A message adds to the
arguments of the class.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.gaussian import inverse_and_log_determinant


class Point(NamedTuple):
    """Known values, where a rule expects one of these families."""

    mean: Floats
    log: Floats


class Gamma:
    """Density proportional to x^(concentration - 1) exp(-rate x). Both have shape (elements,)."""

    def __init__(self, concentration: Floats, rate: Floats) -> None:
        self.concentration, self.rate = concentration, rate
        self.mean, self.variance = concentration / rate, concentration / rate**2
        self.log = digamma(concentration) - np.log(rate)

    def entropy(self) -> float:
        scale = gamma_log_normaliser(self.concentration, self.rate)
        return float((scale - (self.concentration - 1) * self.log + self.concentration).sum())


class Wishart:
    """Density proportional to |X|^((degrees - dimension - 1) / 2) exp(-trace(rate X) / 2).

    `rate` is the inverse of the scale matrix, with shape (elements, dimension, dimension).
    """

    def __init__(self, degrees: Floats, rate: Floats) -> None:
        self.degrees, self.rate, self.dimension = degrees, rate, rate.shape[-1]
        self.scale, self._log_rate = inverse_and_log_determinant(rate)
        self.mean = degrees[:, np.newaxis, np.newaxis] * self.scale
        self.log = digamma(_halves(degrees, self.dimension)).sum(axis=1) + self.dimension * math.log(2) - self._log_rate

    def entropy(self) -> float:
        scale = wishart_log_normaliser(self.degrees, self._log_rate, self.dimension)
        return float(
            (scale - (self.degrees - self.dimension - 1) / 2 * self.log + self.degrees * self.dimension / 2).sum()
        )


class Dirichlet:
    """Density proportional to the product of p^(concentration - 1), with shape (elements, states)."""

    def __init__(self, concentration: Floats) -> None:
        self.concentration = concentration
        total = concentration.sum(axis=1, keepdims=True)
        self.mean = concentration / total
        self.log = digamma(concentration) - digamma(total)

    def entropy(self) -> float:
        return float(dirichlet_log_normaliser(self.concentration).sum() - np.vdot(self.concentration - 1, self.log))


def gamma_log_normaliser(concentration: Floats, rate: Floats) -> Floats:
    return gammaln(concentration) - concentration * np.log(rate)


def wishart_log_normaliser(degrees: Floats, log_rate: Floats, dimension: int) -> Floats:
    log_gamma = gammaln(_halves(degrees, dimension)).sum(axis=1) + dimension * (dimension - 1) / 4 * math.log(math.pi)
    return log_gamma + degrees / 2 * (dimension * math.log(2) - log_rate)


def dirichlet_log_normaliser(concentration: Floats) -> Floats:
    return gammaln(concentration).sum(axis=-1) - gammaln(concentration.sum(axis=-1))


def _halves(degrees: Floats, dimension: int) -> Floats:
    return (degrees[:, np.newaxis] - np.arange(dimension)) / 2
