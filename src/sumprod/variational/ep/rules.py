"""The rules of expectation propagation. Each reads the cavity of a sum of Gaussians, in every row of a plate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.algebra.families import quadrature, student
from sumprod.algebra.families.gaussian import log_density
from sumprod.algebra.families.positive import Gamma, gamma_log_normaliser
from sumprod.algebra.families.truncated import interval_moments
from sumprod.errors import ImpossibleEvidenceError, QueryError
from sumprod.variational.plates import Plate
from sumprod.variational.sums import Beliefs, Message
from sumprod.variational.table import three_arrays
from sumprod.variational.vmp.rules import Argument

Moments = tuple[Floats, Floats, Floats]


class SiteRule:
    """A rule at work on one plate, in one run. A cavity's variance is infinite where it is flat."""

    def __init__(self, plate: Plate) -> None:
        self.plate = plate

    def begin(self, bounds: Floats, stand_ins: Floats, beliefs: Beliefs) -> None:
        """Fill in this plate's part of the sweep's arrays."""

    def log_normalisers(self, mean: Floats, variance: Floats, beliefs: Beliefs) -> Floats:
        """The log integral of each factor times its cavity. A flat cavity counts as a density of one."""
        raise NotImplementedError


class LinearRule(SiteRule):
    """A Gaussian factor, which stands in for itself."""

    def begin(self, bounds: Floats, stand_ins: Floats, beliefs: Beliefs) -> None:
        stand_ins[:, 0] = self.plate.known("precision")

    def log_normalisers(self, mean: Floats, variance: Floats, beliefs: Beliefs) -> Floats:
        return np.where(variance == np.inf, 0.0, log_density(mean, variance + 1 / self.plate.known("precision")))


class IntervalRule(SiteRule):
    """The sum plus Gaussian noise lies in an interval. The sweep itself refits these."""

    def _bounds(self) -> Moments:
        return self.plate.known("sd") ** 2, self.plate.known("lower"), self.plate.known("upper")

    def begin(self, bounds: Floats, stand_ins: Floats, beliefs: Beliefs) -> None:
        bounds[:, 0], bounds[:, 1], bounds[:, 2] = self._bounds()

    def log_normalisers(self, mean: Floats, variance: Floats, beliefs: Beliefs) -> Floats:
        noise, lower, upper = self._bounds()
        return np.where(
            variance == np.inf, np.log(upper - lower), interval_moments(mean, variance, noise, lower, upper)[0]
        )


class ArrayRule(SiteRule):
    """A rule that refits all its plate's sites at once, between sweeps."""

    def tilted(self, mean: Floats, variance: Floats) -> Moments:
        """The log normaliser, mean and variance of each factor times its cavity."""
        raise NotImplementedError

    def _checked(self, mean: Floats, variance: Floats) -> Moments:
        name = self.plate.factor.name
        if not np.isfinite(variance).all():
            raise QueryError(f"The factor {name!r} needs a proper prior, which is not far wider than the posterior.")
        log_mass, new_mean, new_variance = self.tilted(mean, variance)
        for row in np.flatnonzero(log_mass == -np.inf)[:1]:
            raise ImpossibleEvidenceError(f"The factor {name!r} is zero wherever its value can be, at element {row}.")
        is_valid = np.isfinite(log_mass + new_mean + new_variance) & ((new_variance > 0) | (variance == 0))
        for row in np.flatnonzero(~is_valid)[:1]:
            raise QueryError(
                f"The rule for {name!r} gave a log normaliser of {log_mass[row]:g}, a mean of {new_mean[row]:g} and a "
                f"variance of {new_variance[row]:g}, for a cavity of mean {mean[row]:g} and variance {variance[row]:g}."
            )
        return log_mass, new_mean, new_variance

    def refit(self, mean: Floats, variance: Floats, beliefs: Beliefs, damping: float) -> Floats:
        """The new stand-ins, undamped: the Gaussian with the tilted moments, divided by the cavity."""
        _, new_mean, new_variance = self._checked(mean, variance)
        precision = 1 / new_variance - 1 / variance
        stand_ins = np.stack([precision, precision * mean + (new_mean - mean) / new_variance], axis=1)
        return np.where(variance[:, np.newaxis] > 0, stand_ins, 0.0)

    def log_normalisers(self, mean: Floats, variance: Floats, beliefs: Beliefs) -> Floats:
        return self._checked(mean, variance)[0]


class OwnRule(ArrayRule):
    def __init__(self, plate: Plate, function: Callable[..., Any]) -> None:
        super().__init__(plate)
        self.function, self.data = function, plate.data()

    def tilted(self, mean: Floats, variance: Floats) -> Moments:
        return three_arrays(self.plate.factor, self.function, mean, variance, self.data)


class QuadratureRule(ArrayRule):
    """Any likelihood of one number. Likelihoods tend to peak or jump at their data, so those places are looked at."""

    def tilted(self, mean: Floats, variance: Floats) -> Moments:
        found, data = np.empty((3, len(mean))), self.plate.data()
        for start in range(0, len(mean), quadrature.ROWS_AT_ONCE):
            rows = slice(start, start + quadrature.ROWS_AT_ONCE)
            found[:, rows] = self._integrated(
                mean[rows], np.sqrt(variance[rows]), {key: data[key][rows] for key in data}
            )
        return found[0], found[1], found[2]

    def _integrated(self, mean: Floats, sd: Floats, data: dict[str, Floats]) -> Moments:
        factor = self.plate.factor

        def log_tilted(standard: Floats, rows: Ints) -> Floats:
            assert factor.function
            points = mean[rows, np.newaxis] + sd[rows, np.newaxis] * standard
            logs = np.asarray(factor.function(points, **{key: data[key][rows, np.newaxis] for key in data}), float)
            if logs.shape != points.shape:
                raise QueryError(
                    f"The likelihood {factor.name!r} must return an array shaped like its first argument. Give it all "
                    "that differs along the plate as keywords."
                )
            for place in np.argwhere(~(logs < np.inf))[:1]:
                raise QueryError(
                    f"The log-likelihood {factor.name!r} is {logs[*place]} at {points[*place]:g}. Where a value is "
                    "impossible it must be -inf."
                )
            return logs + log_density(standard, np.ones(1))

        landmarks = np.stack([mean, *data.values()], axis=1)
        nodes = quadrature.integrate(log_tilted, (landmarks - mean[:, np.newaxis]) / sd[:, np.newaxis])
        shift, spread = nodes.moments(nodes.points)
        return nodes.log_mass, mean + sd * shift, sd**2 * spread


class SpreadRule(ArrayRule):
    """A Gaussian factor whose precision is a multiple of a Gamma variable.

    Each row keeps a message to the Gamma, which matches its mean and variance.
    """

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.precision, self.sent = Argument(plate, "precision"), np.zeros((plate.rows.count, 2))
        self._is_new = True

    def begin(self, bounds: Floats, stand_ins: Floats, beliefs: Beliefs) -> None:
        stand_ins[:, 0] = self.precision.mean(beliefs)

    def message(self) -> Message:
        return self.precision.sums(self.sent[:, 0]), self.precision.sums(self.sent[:, 1])

    def cavities(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        belief: Gamma = self.precision.belief(beliefs)
        ids = self.precision.ids
        return belief.concentration[ids] - self.sent[:, 0], belief.rate[ids] - self.sent[:, 1]

    def improper(self, beliefs: Beliefs) -> Flags:
        return np.minimum(*self.cavities(beliefs)) <= 0

    def refit(self, mean: Floats, variance: Floats, beliefs: Beliefs, damping: float) -> Floats:
        (concentration, rate), is_flat = self.cavities(beliefs), variance == np.inf
        if self._is_new:
            # A vague prior is a poor cavity for every row at once, so the first messages are variational ones.
            self._is_new, shrunk = False, 1 / (1 + self.precision.mean(beliefs) * variance)
            squares = (mean * shrunk) ** 2 + variance * shrunk
            self.sent[~is_flat] = np.stack([np.ones(len(mean)), self.precision.weights * squares], axis=1)[~is_flat] / 2
            return np.stack([self.precision.mean(beliefs), np.zeros(len(mean))], axis=1)
        _, precision, shift, *added = self._projected(mean, variance, concentration, rate)
        wanted = np.stack(added, axis=1)
        self.sent = (1 - damping) * np.where(is_flat[:, np.newaxis], 0.0, wanted) + damping * self.sent
        # With nothing known of the sum it is a Student's t, whose variance is finite only past a concentration of one.
        alone = self.precision.weights * np.where(concentration > 1, concentration - 1, concentration) / rate
        return np.stack([np.where(is_flat, alone, precision), np.where(is_flat, 0.0, shift)], axis=1)

    def log_normalisers(self, mean: Floats, variance: Floats, beliefs: Beliefs) -> Floats:
        """With the terms by which the Gamma's cavity and message enter the evidence."""
        cavity, belief, ids = self.cavities(beliefs), self.precision.belief(beliefs), self.precision.ids
        logs = np.where(variance == np.inf, gamma_log_normaliser(*cavity), self._projected(mean, variance, *cavity)[0])
        logs -= gamma_log_normaliser(belief.concentration, belief.rate)[ids]
        return logs + self.sent[:, 0] * belief.log[ids] - self.sent[:, 1] * belief.mean[ids]

    def _projected(self, mean: Floats, variance: Floats, concentration: Floats, rate: Floats) -> student.Projected:
        is_flat = variance == np.inf
        mean, variance = np.where(is_flat, 0.0, mean), np.where(is_flat, 0.0, variance)
        found = student.projected(mean, variance, concentration, rate, self.precision.weights)
        if np.isnan(found.log_mass).any():
            raise QueryError(
                f"The factor {self.plate.factor.name!r} conflicts with the prior of its precision, or its numbers are "
                "too far apart in size. Widen that prior, or rescale the data."
            )
        return found
