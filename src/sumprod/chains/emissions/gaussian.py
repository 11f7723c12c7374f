"""Readings that are real numbers or vectors of them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.chains import parameters
from sumprod.chains.emissions import densities
from sumprod.chains.emissions.base import BuiltIn, Settings
from sumprod.chains.emissions.statistics import LEAST_WEIGHT, rough_clusters, weighted_moments
from sumprod.chains.passes import allocate
from sumprod.chains.potentials import Scores
from sumprod.chains.readings import plain_reading
from sumprod.errors import ModelError
from sumprod.factors.tables import real_array
from sumprod.model.holders import labels_of

# A collapsing variance is held at this share of the data's, and a collapsing correlation at this eigenvalue.
_LEAST_SHARE, _LEAST_EIGENVALUE = 1e-16, 1e-12
# Readings far from zero cannot resolve less than this share of their square.
_RESOLUTION = 1e-24


class Gaussian(BuiltIn):
    """Each state has a mean and a spread. Give one of `sd`, `variance` and `cov`, or no parameters to fit them.

    Parameters
    ----------
    mean
        Shape (states,) or (states, width).
    sd, variance
        For independent columns: the shape of `mean`, or one number for all, or (states,) for one in each state.
    cov
        Shape (states, width, width), or (width, width) for all states. Each is positive definite.
    full
        With no parameters, whether to fit whole covariances rather than independent columns.

    Examples
    --------
    >>> Gaussian([0, 3], sd=[1, 2]).log_likelihoods([1.0]).round(4).tolist()
    [[-1.4189, -2.1121]]
    """

    by_state = ("mean", "variance", "cov")

    def __init__(
        self,
        mean: ArrayLike | None = None,
        *,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        full: bool = False,
    ) -> None:
        self.is_complete, self.full = mean is not None, bool(full) or cov is not None
        self._mean: Any = None
        self._variance: Any = None
        self._cov: Any = None
        if sum(spread is not None for spread in (sd, variance, cov)) != self.is_complete:
            raise ModelError("Give Gaussian a mean and one of sd=, variance= and cov=, or none of them to fit it.")
        if mean is None:
            return
        self._mean = parameters.shaped(mean, "mean", (1, 2), "(states,) or (states, width)")
        parameters.check_entries(self._mean, "mean", np.isfinite, "finite")
        self.row_labels = [rows for each in (mean, sd, variance) for rows in labels_of(each)[:1]]
        self._centres = self._mean.reshape(len(self._mean), -1)
        self.state_count, self.width = states, width = self._centres.shape
        if cov is None:
            self._variance = self._variances(variance, "variance", 1) if sd is None else self._variances(sd, "sd", 2)
            self._cov = frozen(self._diagonal()) if self.full else None
        else:
            self._cov = _checked_covariances(cov, states, width)
            self._variance = np.diagonal(self._cov, axis1=1, axis2=2).reshape(self._mean.shape)
        self.parameters = states * (width + (width * (width + 1) // 2 if self.full else width))

    def _variances(self, given: Any, name: str, power: int) -> Floats:
        values = real_array(given, name)
        if values.shape not in ((), self._mean.shape[:1], self._mean.shape):
            raise ModelError(f"{name} has shape {values.shape}, but mean has shape {self._mean.shape}.")
        with np.errstate(over="ignore", under="ignore"):
            variances = values**power
        parameters.check_entries(
            values, name, lambda _: (values > 0) & (variances > 0) & (variances < np.inf), "above 0"
        )
        return frozen(np.broadcast_to(variances.T, self._mean.shape[::-1]).T.copy())

    def _diagonal(self) -> Floats:
        return self._variance.reshape(*self._centres.shape, 1) * np.eye(self._centres.shape[1])

    @property
    def mean(self) -> Floats:
        return self._mean

    @property
    def variance(self) -> Floats:
        """In the shape of `mean`."""
        return self._variance

    @property
    def sd(self) -> Any:
        return np.sqrt(self._variance) if self.is_complete else None

    @property
    def cov(self) -> Floats:
        """Shape (states, width, width)."""
        return self._diagonal() if self.is_complete and not self.full else self._cov

    def arguments(self) -> dict[str, Any]:
        spread = {"cov": self._cov} if self.full else {"variance": self._variance}
        return {"mean": self._mean, "full": self.full} | spread

    def sample(self, states: Ints, generator: np.random.Generator) -> Floats:
        noise = generator.standard_normal((len(states), self._centres.shape[1]))
        if self.full:
            for state, factor in enumerate(np.linalg.cholesky(self._cov)):
                noise[states == state] = noise[states == state] @ factor.T
        else:
            noise *= self.sd.reshape(self._centres.shape)[states]
        return (self._centres[states] + noise).reshape(len(states), *self._mean.shape[1:])

    def moments(self) -> tuple[Floats, Floats]:
        return self._mean, self._variance if self._mean.ndim == 1 else self.cov

    @functools.cached_property
    def _terms(self) -> Any:
        if self.full:
            return densities.whitening(self._centres, self._cov)
        return densities.diagonal_terms(self._centres, self._variance.reshape(self._centres.shape))

    def scores(self, values: Floats, states: int) -> Scores:
        logs = allocate((len(values), len(self._centres)), "the log-likelihoods")
        if self.full:
            return Scores(densities.full_logs(values, self._terms, self._cov, logs))
        return Scores(densities.diagonal_logs(values, self._terms, logs))

    def score_plain(self, reading: Any) -> Floats | None:
        if (values := plain_reading(reading, self.width)) is None:
            return None
        fill = densities.whitened_logs if self.full else densities.diagonal_logs
        return fill(values, self._terms, np.empty((1, len(self._centres))))[0]

    def guess(self, values: Floats, labels: Ints | None, states: int, generator: np.random.Generator) -> "Gaussian":
        centres, within = rough_clusters(values, labels, states, generator)
        # States may differ in spread alone, so they start with unequal ones.
        variance = within * generator.lognormal(0, 0.5, (states, 1))
        if values.shape[1] == 1:
            centres, variance = centres[:, 0], variance[:, 0]
        return Gaussian(centres, variance=variance, full=self.full)

    def improved(self, values: Floats, weights: Floats, settings: Settings) -> "Gaussian":
        # Moments are taken about the old means, so that a narrow state far from zero loses no digits.
        old = self._variance.reshape(self._centres.shape)
        if self.full:
            totals, shift, products = densities.full_moments(values, weights, self._centres, self._cov)
            cov = products - shift[:, :, np.newaxis] * shift[:, np.newaxis]
            totals, variance = np.broadcast_to(totals[:, np.newaxis], old.shape), np.diagonal(cov, axis1=1, axis2=2)
        else:
            totals, shift, squares = weighted_moments(values, weights, self._centres)
            variance = squares - shift**2
        mean, is_used = self._centres + shift, totals > LEAST_WEIGHT
        natural = np.minimum(_least_variance(totals, mean, variance), old)
        floor = natural if settings.min_variance is None else settings.min_variance
        collapsed = bool((is_used & (variance <= natural)).any())
        variance = np.where(is_used, np.maximum(variance, floor), old)
        if self.full:
            cov, is_flat = _definite(np.where(is_used[:, :, np.newaxis], cov, self._cov), variance)
            better = Gaussian(mean.reshape(self._mean.shape), cov=cov)
        else:
            better, is_flat = self._moved(mean, variance), False
        better.collapsed = collapsed or is_flat
        return better

    def _moved(self, mean: Floats, variance: Floats) -> "Gaussian":
        """Independent columns with fitted numbers, which need the constructor's checks only if they overflowed."""
        shape = self._mean.shape
        if not variance.max() < np.inf:
            return Gaussian(mean.reshape(shape), variance=variance.reshape(shape))
        moved = Gaussian()
        moved.is_complete, moved.parameters, moved._centres = True, self.parameters, frozen(mean.copy())
        moved._mean, moved._variance = moved._centres.reshape(shape), frozen(variance.reshape(shape).copy())
        moved.state_count, moved.width = mean.shape
        return moved


def _least_variance(totals: Floats, mean: Floats, variance: Floats) -> Floats:
    """The floor for each column, from the mean and variance of all its readings."""
    shares = totals / np.maximum(totals.sum(axis=0), LEAST_WEIGHT)
    middle = (shares * mean).sum(axis=0)
    spread = (shares * (np.maximum(variance, 0) + (mean - middle) ** 2)).sum(axis=0)
    floor = np.maximum(_LEAST_SHARE * spread, _RESOLUTION * middle**2)
    return np.where(floor > 0, floor, _LEAST_SHARE)


def _definite(cov: Floats, variance: Floats) -> tuple[Floats, bool]:
    """Covariances with these diagonals that are positive definite, and whether any had to be made so."""
    scales = np.sqrt(variance)[:, :, np.newaxis] * np.sqrt(variance)[:, np.newaxis]
    # In a state that has collapsed, `cov` is all rounding error, which is neither symmetric nor within the scales.
    correlations = np.where(np.eye(cov.shape[1], dtype=bool), 1, np.clip((cov + cov.mT) / 2, -scales, scales) / scales)
    values, vectors = np.linalg.eigh(correlations)
    is_flat = values[:, 0] < _LEAST_EIGENVALUE
    raised = (vectors * np.maximum(values, _LEAST_EIGENVALUE)[:, np.newaxis]) @ vectors.transpose(0, 2, 1)
    correlations[is_flat] = raised[is_flat]
    return correlations * scales, bool(is_flat.any())


def _checked_covariances(given: ArrayLike, states: int, width: int) -> Floats:
    cov = real_array(given, "cov")
    if cov.shape not in ((width, width), (states, width, width)):
        raise ModelError(
            f"cov has shape {cov.shape}, but must have shape {(states, width, width)}. "
            "For independent columns, give variance=."
        )
    parameters.check_entries(cov, "cov", np.isfinite, "finite")
    cov = np.broadcast_to(cov, (states, width, width))
    for state, own in enumerate(cov):
        scale = np.sqrt(np.abs(own.diagonal()))
        if (np.abs(own - own.T) > 1e-8 * np.outer(scale, scale)).any():
            raise ModelError(f"The covariance of state {state} is not symmetric.")
        try:
            np.linalg.cholesky(own)
        except np.linalg.LinAlgError:
            raise ModelError(f"The covariance of state {state} is not positive definite.") from None
    return frozen(np.tril(cov) + np.tril(cov, -1).transpose(0, 2, 1))
