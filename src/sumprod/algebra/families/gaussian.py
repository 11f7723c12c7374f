"""Plates of Gaussians, scalar and vector.

A message is a pair: the slope of its log at the current mean, and its precision. Working about the mean keeps values
that lie far from zero accurate.
"""

import functools
import math
from typing import Self

import numpy as np

from sumprod.algebra.arrays import Flags, Floats

LOG_TWO_PI = math.log(2 * math.pi)


class Gaussian:
    """`mean` and `precision` have shape (elements,). Elements marked `known` are point masses."""

    def __init__(self, mean: Floats, precision: Floats, known: Flags | None = None) -> None:
        self.mean, self.known = mean, known
        self.precision = precision if known is None else np.where(known, 1.0, precision)
        if not (self.precision > 0).all():
            raise np.linalg.LinAlgError("A precision is not positive.")
        self.variance = 1 / self.precision if known is None else np.where(known, 0.0, 1 / self.precision)

    def step(self, slope: Floats) -> Floats:
        """The change of mean that cancels a slope."""
        return self.variance * slope

    def at(self, mean: Floats) -> Self:
        """The same spread about another mean."""
        moved = object.__new__(type(self))
        vars(moved).update(vars(self), mean=mean)
        vars(moved).pop("second_moments", None)
        return moved

    @functools.cached_property
    def second_moments(self) -> Floats:
        """The upper triangle of E[x x'], a row an element."""
        return (self.variance + self.mean**2)[:, np.newaxis]

    def entropy(self) -> float:
        return 0.5 * (self._unknowns() * (1 + LOG_TWO_PI) - float(np.log(self.precision).sum()))

    def _unknowns(self) -> int:
        return self.mean.size - (0 if self.known is None else int(self.known.sum()))


class VectorGaussian(Gaussian):
    """`mean` and `known` have shape (elements, dimension), and `precision` has the last axis twice."""

    def __init__(self, mean: Floats, precision: Floats, known: Flags | None = None) -> None:
        self.mean, self.known = mean, known
        if known is not None:
            fixed = known[:, :, np.newaxis] | known[:, np.newaxis, :]
            precision = np.where(fixed, np.eye(mean.shape[1]), precision)
        self.precision = precision
        self.cov, self._log_determinants = inverse_and_log_determinant(precision)
        if known is not None:
            self.cov[fixed] = 0
        self.variance = self.cov.diagonal(0, 1, 2).copy()

    def step(self, slope: Floats) -> Floats:
        return np.einsum("nij,nj->ni", self.cov, slope)

    def mapped(self, matrix: Floats, dual: Floats) -> Self:
        """The belief of `matrix @ x`, where none is known. `dual` is the transpose of the matrix's inverse."""
        moved = self.at(self.mean @ matrix.T)
        moved.cov, moved.precision = _congruent(matrix, self.cov), _congruent(dual, self.precision)
        moved.variance = moved.cov.diagonal(0, 1, 2).copy()
        moved._log_determinants = self._log_determinants + 2 * np.linalg.slogdet(dual)[1]
        return moved

    @functools.cached_property
    def second_moments(self) -> Floats:
        rows, columns = np.triu_indices(self.mean.shape[1])
        return np.ascontiguousarray(self.cov[:, rows, columns] + self.mean[:, rows] * self.mean[:, columns])

    def entropy(self) -> float:
        return 0.5 * (self._unknowns() * (1 + LOG_TWO_PI) - float(self._log_determinants.sum()))


def _congruent(matrix: Floats, symmetric: Floats) -> Floats:
    """`matrix @ each @ matrix.T`, as two large products in place of many small ones."""
    for _ in range(2):
        symmetric = (symmetric.mT.reshape(-1, len(matrix)) @ matrix.T).reshape(symmetric.shape)
    return symmetric


def log_determinant(matrices: Floats) -> Floats:
    """Raises `LinAlgError` unless every matrix is positive definite."""
    return 2 * np.log(np.linalg.cholesky(matrices).diagonal(0, -2, -1)).sum(axis=-1)


def inverse_and_log_determinant(matrices: Floats) -> tuple[Floats, Floats]:
    logs, inverse = log_determinant(matrices), np.linalg.inv(matrices)
    return 0.5 * (inverse + inverse.mT), logs


def log_density(distance: Floats, variance: Floats) -> Floats:
    """The log of a scalar Gaussian's density, at a distance from its mean."""
    return -0.5 * (LOG_TWO_PI + np.log(np.abs(variance)) + distance**2 / variance)
