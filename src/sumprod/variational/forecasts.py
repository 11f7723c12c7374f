"""The predictive moments of the elements that `pruning` took out of a run, from their parents' beliefs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, log
from sumprod.algebra.families.contractions import gathered_sums
from sumprod.algebra.families.discrete import Categorical, Poisson
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian
from sumprod.algebra.families.positive import Dirichlet, Gamma, Wishart
from sumprod.variational.expressions import SELECTORS, Variable
from sumprod.variational.model import Factor
from sumprod.variational.plates import Plate, by_coordinate, known_values, plate_of
from sumprod.variational.posteriors import Overdispersed
from sumprod.variational.pruning import Split
from sumprod.variational.sums import Beliefs, Sum
from sumprod.variational.vmp.conjugate import DirichletRule
from sumprod.variational.vmp.rules import Argument


def with_forecasts(beliefs: Beliefs, splits: Sequence[Split]) -> dict[Variable, Any]:
    """The beliefs of the model's own variables."""
    wholes = {split.kept: split.variable for split in splits}
    found = {wholes.get(variable, variable): belief for variable, belief in beliefs.items()}
    for variable, is_kept, kept, rest in splits:
        forecast = _forecast(rest, found)
        found[variable] = forecast if kept is None else _joined(variable, is_kept, beliefs[kept], forecast)
    return found


def _joined(variable: Variable, is_kept: Flags, kept: Any, rest: Any) -> Any:
    def whole(first: Floats, second: Floats) -> Floats:
        values = np.empty((variable.size, *first.shape[1:]))
        values[is_kept], values[~is_kept] = first, second
        return values

    if isinstance(kept, Categorical):
        return Categorical(whole(kept.probabilities.T, rest.probabilities.T).T, np.nan)
    if isinstance(kept, Gaussian):
        return type(kept)(whole(kept.mean, rest.mean), whole(kept.precision, rest.precision), known_values(variable)[1])
    names = {Gamma: ("concentration", "rate"), Wishart: ("degrees", "rate"), Dirichlet: ("concentration",)}[type(kept)]
    return type(kept)(*(whole(getattr(kept, name), getattr(rest, name)) for name in names))


class _Mixing:
    """Averages the rows of a plate over each element's alternatives."""

    def __init__(self, plate: Plate, beliefs: Beliefs) -> None:
        selector, self.shares = plate.factor.selector, np.ones((plate.rows.count, 1))
        if selector:
            self.shares = beliefs[selector.variable].probabilities.T[plate.rows.each(selector.ids)]

    def mean(self, values: Floats) -> Any:
        return np.einsum("nk,nk...->n...", self.shares, values.reshape(*self.shares.shape, *values.shape[1:]))

    def deviations(self, means: Floats) -> Floats:
        return means - np.repeat(self.mean(means), self.shares.shape[1], axis=0)

    def moments(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        return self.mean(means), self.mean(variances + self.deviations(means) ** 2)


def _forecast(factor: Factor, beliefs: Beliefs) -> Any:
    variable, plate = factor.variable, plate_of(factor)
    assert variable
    if variable.family == "vector_gaussian":
        return _vectors(variable, plate, beliefs)
    mixing = _Mixing(plate, beliefs)
    if variable.family == "gaussian":
        centre = Sum(repr(factor.name), factor.parts["mean"], plate.rows)
        mean, variance = mixing.moments(centre.mean(beliefs), centre.variance(beliefs) + _noise(plate, beliefs))
        return Gaussian(mean, 1 / variance)
    if variable.family in SELECTORS:
        chances = Argument(plate, "probability" if variable.family == "bernoulli" else "probabilities")
        return Categorical(mixing.mean(chances.belief(beliefs).mean[chances.ids]).T, np.nan)
    if variable.family in ("poisson", "gamma"):
        rate = Argument(plate, "rate")
        rates, belief = np.broadcast_to(rate.mean(beliefs), plate.rows.count), rate.belief(beliefs)
        # The rate's variance over its squared mean.
        doubt = 1 / rate.picked(belief.concentration) if isinstance(belief, Gamma) else np.zeros(1)
        if variable.family == "poisson":
            mean, excess = mixing.moments(rates, rates**2 * doubt)
            return Overdispersed(mean, excess) if excess.any() else Poisson(log(mean))
        # Past a half the variance is infinite, and the rate is taken at its mean.
        doubt, concentration = np.where(doubt < 0.5, doubt, 0.0), plate.known("concentration")
        means = concentration / (rates * (1 - doubt))
        mean, variance = mixing.moments(means, means**2 * ((1 - doubt) / concentration + doubt) / (1 - 2 * doubt))
        return Gamma(mean**2 / variance, mean / variance)
    if variable.family == "wishart":
        # The degrees match the variances of the diagonal, as far as a Wishart can.
        degrees = plate.known("degrees")[:, np.newaxis, np.newaxis]
        means = degrees * np.linalg.inv(plate.known("rate"))
        mean, variance = mixing.moments(means, 2 * means**2 / degrees)
        matched = 2 / np.diagonal(variance / np.where(mean == 0, 1, mean) ** 2, 0, 1, 2).mean(axis=1)
        matched = np.maximum(matched, min(variable.event[0], degrees.min(initial=np.inf)))
        return Wishart(matched, matched[:, np.newaxis, np.newaxis] * np.linalg.inv(mean))
    counts = DirichletRule(plate).concentration
    totals = counts.sum(axis=1, keepdims=True)
    mean, variance = mixing.moments(counts / totals, counts * (totals - counts) / (totals**2 * (totals + 1)))
    return Dirichlet(mean * (np.sum(mean * (1 - mean), axis=1) / variance.sum(axis=1) - 1)[:, np.newaxis])


def _noise(plate: Plate, beliefs: Beliefs) -> Floats:
    """Each row's expected inverse precision or, where that is infinite, the inverse of its expected precision."""
    precision = Argument(plate, "precision")
    belief = precision.belief(beliefs)
    if isinstance(belief, Gamma):
        inverse = belief.rate / np.where(belief.concentration > 1, belief.concentration - 1, belief.concentration)
    elif isinstance(belief, Wishart):
        excess = belief.degrees - belief.dimension - 1
        inverse = belief.rate / np.where(excess > 0, excess, belief.degrees)[:, np.newaxis, np.newaxis]
    else:
        inverse = 1 / belief.mean if belief.mean.ndim == 1 else np.linalg.inv(belief.mean)
    return (inverse[precision.ids].T / precision.weights).T


def _vectors(variable: Variable, plate: Plate, beliefs: Beliefs) -> VectorGaussian:
    factor, (dimension,) = plate.factor, variable.event
    centre, spread = factor.parts["mean"], plate_of(by_coordinate(factor)) if factor.is_by_coordinate else plate
    noise = _Mixing(spread, beliefs).mean(_noise(spread, beliefs))
    noise = noise.reshape(-1, dimension, 1) * np.eye(dimension) if factor.is_by_coordinate else noise
    plate = plate_of(replace(factor, selector=centre.selector))
    rows, mixing = plate.rows, _Mixing(plate, beliefs)
    means, covs = np.array(rows.flat(centre.offset, centre.event)), np.zeros((rows.count, dimension, dimension))
    for parent, owners, ids, weights in rows.entries(centre.terms):
        means += gathered_sums(rows.count, owners, beliefs[parent].mean, ids, weights)
        covs += gathered_sums(rows.count, owners, beliefs[parent].cov, ids, weights**2)
    covs += np.einsum("ni,nj->nij", mixing.deviations(means), mixing.deviations(means))
    return VectorGaussian(mixing.mean(means), np.linalg.inv(mixing.mean(covs) + noise))
