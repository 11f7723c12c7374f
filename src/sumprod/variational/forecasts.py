"""Variables on which no data depend, such as the next reading.

They sum to one, so they say nothing of their parents. An engine that took them in would still let them narrow those.
So they are left out of the run, and each then gets its predictive moments from its parents' beliefs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, log
from sumprod.algebra.families.contractions import gathered_sums
from sumprod.algebra.families.discrete import Categorical, Poisson
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian
from sumprod.algebra.families.positive import Gamma, Wishart
from sumprod.variational import table
from sumprod.variational.expressions import SELECTORS, Variable
from sumprod.variational.model import Factor
from sumprod.variational.plates import Plate, Rows, by_coordinate
from sumprod.variational.posteriors import Overdispersed
from sumprod.variational.sums import Beliefs, Sum
from sumprod.variational.vmp.beliefs import belief_of, total
from sumprod.variational.vmp.rules import Argument


def with_forecasts(beliefs: Beliefs, factors: Sequence[Factor]) -> dict[Variable, Any]:
    """The beliefs, and after them one for the variable of each factor."""
    found = dict(beliefs)
    for factor in factors:
        assert factor.variable
        found[factor.variable] = _forecast(factor.variable, factor, found)
    return found


def _forecast(variable: Variable, factor: Factor, beliefs: Beliefs) -> Any:
    plate, shares = _plate(factor), np.ones((variable.size, 1))
    if factor.selector:
        shares = beliefs[factor.selector.variable].probabilities.T[plate.rows.each(factor.selector.ids)]

    def mixed(values: Floats) -> Any:
        return np.einsum("nk,nk...->n...", shares, values.reshape(*shares.shape, *values.shape[1:]))

    def deviations(means: Floats) -> Floats:
        return means - np.repeat(mixed(means), shares.shape[1], axis=0)

    if variable.family == "gaussian":
        centre = Sum(repr(factor.name), factor.parts["mean"], plate.rows)
        means = centre.mean(beliefs)
        spreads = centre.variance(beliefs) + _noise(plate, beliefs) + deviations(means) ** 2
        return Gaussian(mixed(means), 1 / mixed(spreads))
    if variable.family == "vector_gaussian":
        means, covs = _vector_moments(variable, plate, beliefs)
        covs += np.einsum("ni,nj->nij", deviations(means), deviations(means))
        return VectorGaussian(mixed(means), np.linalg.inv(mixed(covs)))
    if variable.family in SELECTORS:
        chances = Argument(plate, "probability" if variable.family == "bernoulli" else "probabilities")
        return Categorical(mixed(chances.belief(beliefs).mean[chances.ids]).T, np.nan)
    if variable.family == "poisson":
        rate = Argument(plate, "rate")
        means, belief = np.broadcast_to(rate.mean(beliefs), plate.rows.count), rate.belief(beliefs)
        spreads = means**2 / (rate.picked(belief.concentration) if isinstance(belief, Gamma) else np.inf)
        excess = mixed(spreads + deviations(means) ** 2)
        return Overdispersed(mixed(means), excess) if excess.any() else Poisson(log(mixed(means)))
    rule = table.find("vmp", factor)
    assert rule
    return belief_of(variable, total(rule.at(plate).messages(variable, beliefs)), None)


def _plate(factor: Factor) -> Plate:
    return Plate(factor, Rows(factor.shape, factor.selector.variable.states if factor.selector else 1))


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


def _vector_moments(variable: Variable, plate: Plate, beliefs: Beliefs) -> tuple[Floats, Floats]:
    factor, rows = plate
    centre, (dimension,) = factor.parts["mean"], variable.event
    if factor.parts["precision"].event:
        covs = _noise(plate, beliefs)
    else:
        noise = _noise(_plate(by_coordinate(factor)), beliefs).reshape(variable.size, dimension, rows.alternatives)
        covs = np.swapaxes(noise, 1, 2).reshape(rows.count, dimension, 1) * np.eye(dimension)
    means = np.array(rows.flat(centre.offset, centre.event))
    for parent, owners, ids, weights in rows.entries(centre.terms):
        means += gathered_sums(rows.count, owners, beliefs[parent].mean, ids, weights)
        covs += gathered_sums(rows.count, owners, beliefs[parent].cov, ids, weights**2)
    return means, covs
