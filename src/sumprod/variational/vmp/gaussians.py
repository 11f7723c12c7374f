"""The rules of Gaussian factors, and users' rules for a sum of Gaussians."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.families import components
from sumprod.algebra.families.contractions import gathered_sums, outer_sums, paired_dots, transformed
from sumprod.algebra.families.gaussian import LOG_TWO_PI
from sumprod.variational.expressions import Variable
from sumprod.variational.plates import Plate, Rows, residual
from sumprod.variational.sums import Beliefs, Message, Sum
from sumprod.variational.table import three_arrays
from sumprod.variational.vmp.beliefs import improper
from sumprod.variational.vmp.rules import Argument, Messenger


class _OverSum(Messenger):
    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.sum = Sum(repr(plate.factor.name), residual(plate.factor), plate.rows)
        self.coupled, self.curved, self.multiplied = self.sum.coupled, self.sum.squared, self.sum.multiplied


class ScalarRule(_OverSum):
    """log f = (log precision - log 2 pi - precision * residual^2) / 2"""

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.precision = Argument(plate, "precision")

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        squares = self.sum.mean_square(beliefs)
        return (self.precision.log(beliefs) - LOG_TWO_PI - self.precision.mean(beliefs) * squares) / 2

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        if variable is self.precision.variable:
            rates = self.precision.sums(weights * self.precision.weights * self.sum.mean_square(beliefs))
            return [(self.precision.sums(weights) / 2, rates / 2)]
        precision = weights * self.precision.mean(beliefs)
        return self.sum.messages(variable, beliefs, -precision * self.sum.mean(beliefs), precision)


class OwnRule(_OverSum):
    """A user's expected log, whose derivatives make a Gaussian message (Knowles and Minka's non-conjugate update)."""

    def __init__(self, plate: Plate, function: Callable[..., Any]) -> None:
        super().__init__(plate)
        self.function, self.data = function, plate.data()
        self.curved = set(plate.factor.parts["value"].variables())

    def _evaluated(self, beliefs: Beliefs) -> tuple[Floats, Floats, Floats]:
        mean, variance = self.sum.mean(beliefs), self.sum.variance(beliefs)
        return three_arrays(self.plate.factor, self.function, mean, variance, self.data)

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        return self._evaluated(beliefs)[0]

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        _, by_mean, by_variance = self._evaluated(beliefs)
        return self.sum.messages(variable, beliefs, weights * by_mean, -2 * weights * by_variance)


class VectorRule(Messenger):
    """log f = (log |precision| - dimension * log 2 pi - residual' precision residual) / 2"""

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        difference = residual(plate.factor)
        self.offset = plate.rows.flat(difference.offset, difference.event)
        self.entries, self.precision = plate.rows.entries(difference.terms), Argument(plate, "precision")
        self.coupled = {each.variable for each in self.entries if each.is_coupled}

    def _residuals(self, beliefs: Beliefs) -> Floats:
        parts = (
            gathered_sums(len(self.offset), rows, beliefs[variable].mean, ids, weights)
            for variable, rows, ids, weights in self.entries
        )
        return sum(parts, self.offset)

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        belief, groups, residuals = self.precision.belief(beliefs), self.precision.ids, self._residuals(beliefs)
        squares = np.einsum("ni,ni->n", residuals, transformed(belief.mean, groups, residuals))
        for variable, rows, ids, weights in self.entries:
            traces = paired_dots(belief.mean, groups[rows], beliefs[variable].cov, ids)
            squares += np.bincount(rows, weights**2 * traces, len(squares))
        scale = residuals.shape[1] * (self.precision.log_weights - LOG_TWO_PI)
        return (belief.log[groups] + scale - self.precision.weights * squares) / 2

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        groups, scales, residuals = self.precision.ids, weights * self.precision.weights, self._residuals(beliefs)
        if variable is self.precision.variable:
            rates = outer_sums(variable.size, groups, residuals, scales)
            for other, rows, ids, multiples in self.entries:
                rates += gathered_sums(
                    variable.size, groups[rows], beliefs[other].cov, ids, scales[rows] * multiples**2
                )
            return [(self.precision.sums(weights), rates)]
        matrices = self.precision.belief(beliefs).mean
        _, rows, ids, multiples = next(each for each in self.entries if each.variable is variable)
        pulls = transformed(matrices, groups, residuals)
        slopes = gathered_sums(variable.size, ids, pulls, rows, -scales[rows] * multiples)
        return [(slopes, gathered_sums(variable.size, ids, matrices, groups[rows], scales[rows] * multiples**2))]


class ComponentsRule(Messenger):
    """`VectorRule` where known points choose among a few Gaussians that they all share.

    The points then matter only through each component's `Scatter`, which is kept until the choices change.
    """

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        factor, few = plate.factor, Rows((), plate.rows.alternatives)
        value, mean = factor.parts["value"], factor.parts["mean"]
        points = np.broadcast_to(value.offset, (*factor.shape, 1, *value.event)).reshape(-1, *value.event)
        self.points = np.array((points if plate.rows.kept is None else points[plate.rows.kept]).T, order="C")
        self.offset, self.entries = few.flat(mean.offset, mean.event), few.entries(mean.terms)
        self.precision = Argument(Plate(factor, few), "precision")
        self.coupled = {each.variable for each in self.entries if each.is_coupled}
        self._kept: tuple[Any, components.Scatter] | None = None

    def _means(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        """The mean and the covariance of each component's mean."""
        means, covs = np.array(self.offset), np.zeros(self.offset.shape + self.offset.shape[1:])
        for variable, rows, ids, weights in self.entries:
            np.add.at(means, rows, weights[:, np.newaxis] * beliefs[variable].mean[ids])
            np.add.at(covs, rows, _scaled(weights**2, beliefs[variable].cov[ids]))
        return means, covs

    def _densities(self, beliefs: Beliefs, covs: Floats) -> tuple[Floats, Floats]:
        """Each component's expected precision, and its expected log at its own mean."""
        belief, groups = self.precision.belief(beliefs), self.precision.ids
        precisions = _scaled(self.precision.weights, belief.mean[groups])
        scale = len(self.points) * (self.precision.log_weights - LOG_TWO_PI)
        return precisions, (belief.log[groups] + scale - np.einsum("kij,kij->k", precisions, covs)) / 2

    def _scatter(self, beliefs: Beliefs, means: Floats) -> components.Scatter:
        assert self.selector
        if self._kept is None or self._kept[0] is not beliefs[self.selector]:
            choices = self.choices(beliefs)
            # At first the means say nothing of where the points lie.
            centres = (
                means if self._kept else choices @ self.points.T / np.maximum(choices.sum(axis=1), 1e-300)[:, None]
            )
            self._kept = beliefs[self.selector], components.scatter(self.points, centres, choices)
        return self._kept[1].about(means)

    def expected_log(self, beliefs: Beliefs) -> float:
        means, covs = self._means(beliefs)
        (precisions, peaks), found = self._densities(beliefs, covs), self._scatter(beliefs, means)
        return float(found.counts @ peaks - np.vdot(precisions, found.second) / 2)

    def messages(self, variable: Variable, beliefs: Beliefs) -> list[Message]:
        means, covs = self._means(beliefs)
        if variable is self.selector:
            precisions, peaks = self._densities(beliefs, covs)
            try:
                return [(self.to_selector(components.scores(self.points, means, precisions, peaks)),)]
            except np.linalg.LinAlgError:
                raise improper(self.precision.variable or variable) from None
        found = self._scatter(beliefs, means)
        if variable is self.precision.variable:
            rates = _scaled(self.precision.weights, found.second + _scaled(found.counts, covs))
            return [(self.precision.sums(found.counts), _summed(variable, self.precision.ids, rates))]
        _, rows, ids, weights = next(each for each in self.entries if each.variable is variable)
        precisions = self._densities(beliefs, covs)[0]
        slopes = weights[:, np.newaxis] * np.einsum("kij,kj->ki", precisions, found.first)[rows]
        matrices = _scaled(weights**2 * found.counts[rows], precisions[rows])
        return [(_summed(variable, ids, slopes), _summed(variable, ids, matrices))]


def vector_rule(plate: Plate) -> Messenger:
    parts = plate.factor.parts
    is_shared = all(
        part.offset.ndim == 1 + len(part.event) and all(term.ids.ndim == term.weights.ndim == 1 for term in part.terms)
        for part in (parts["mean"], parts["precision"])
    )
    if plate.factor.selector and is_shared and not parts["value"].terms:
        return ComponentsRule(plate)
    return VectorRule(plate)


def _scaled(weights: Floats, matrices: Floats) -> Floats:
    return weights[:, np.newaxis, np.newaxis] * matrices


def _summed(variable: Variable, ids: Ints, values: Floats) -> Floats:
    sums = np.zeros((variable.size, *values.shape[1:]))
    np.add.at(sums, ids, values)
    return sums
