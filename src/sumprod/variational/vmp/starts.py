"""Seeded first beliefs. Mixtures and products are symmetric, and ascent never leaves a symmetric start."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.families.discrete import Categorical
from sumprod.algebra.families.gaussian import Gaussian
from sumprod.errors import QueryError
from sumprod.variational import arguments
from sumprod.variational.expressions import SELECTORS, Variable, numbers
from sumprod.variational.plates import known_values
from sumprod.variational.sums import Beliefs
from sumprod.variational.vmp.rules import Messenger

_MOST_SEEDING_POINTS = 5000
_NARROWING = 100.0
_REFINEMENTS = 5


def given_start(variable: Variable, values: Any) -> Floats:
    """Check a user's start: a state for each element, or a mean."""
    if variable.family in SELECTORS:
        found = arguments.readings(variable.name, variable.family, numbers(values, "A start"), (), variable.states)
    elif variable.family in ("gaussian", "vector_gaussian"):
        found = numbers(values, f"The start of {variable.name!r}")
    else:
        raise QueryError(f"Only Gaussian and categorical variables take a start, and {variable.name!r} is not one.")
    if found.shape != variable.shape + variable.event:
        raise QueryError(f"The start of {variable.name!r} must have shape {variable.shape + variable.event}.")
    return found.reshape(variable.size, *variable.event)


def placed(variable: Variable, prior: Any, values: Floats | Ints) -> Any:
    """A belief that is narrow about these values, or about the observed ones where there are any."""
    observed, known = known_values(variable)
    values = values if known is None else np.where(known, observed, values)
    if variable.family in SELECTORS:
        return Categorical.certain(values.astype(np.int64), variable.states)
    return type(prior)(values, prior.precision * _NARROWING, known)


def drawn(prior: Gaussian, random: np.random.Generator) -> Floats:
    return prior.mean + np.sqrt(prior.variance) * random.standard_normal(prior.mean.shape)


def looks_alike(variable: Variable, choosing: Sequence[Messenger], beliefs: Beliefs) -> bool:
    """Whether the priors fail to tell some of a variable's alternatives apart."""
    logs = sum(rule.messages(variable, beliefs)[0][0][:, :_MOST_SEEDING_POINTS] for rule in choosing)
    return len({row.tobytes() for row in np.asarray(logs)}) < variable.states


def labels(variable: Variable, choosing: Sequence[Messenger], random: np.random.Generator) -> Ints:
    """First states: clusters of the numbers that the variable explains, or random ones if there are none."""
    features = [found for rule in choosing if (found := _features(variable, rule)) is not None]
    if not features:
        return random.integers(variable.states, size=variable.size)
    return clusters(np.hstack(features), variable.states, random)


def _features(selector: Variable, rule: Messenger) -> Floats | None:
    """The numbers that were observed for each element of the selector, standardised."""
    factor = rule.plate.factor
    if factor.variable is None or factor.variable.observed is None or factor.variable.states or not factor.selector:
        return None
    owners = np.broadcast_to(factor.selector.ids[..., 0], factor.shape).ravel()
    # An element that was pruned has no number.
    places = np.flatnonzero(owners >= 0)
    places, owners = places[np.argsort(owners[places], kind="stable")], owners[places]
    if not len(owners) or len(owners) % selector.size or (np.bincount(owners) != len(owners) // selector.size).any():
        return None
    values = factor.variable.observed.reshape(math.prod(factor.shape), -1)[places].reshape(selector.size, -1)
    seen = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / seen)
    return centred / np.maximum(np.sqrt((centred**2).sum(axis=0) / seen), 1e-300)


def clusters(points: Floats, count: int, random: np.random.Generator) -> Ints:
    """Greedy k-means++ seeds and a few of Lloyd's steps on a sample, then each point's nearest centre."""
    sample = points[random.choice(len(points), min(len(points), _MOST_SEEDING_POINTS), replace=False)]
    centres, distances = np.tile(sample[0], (count, 1)), ((sample - sample[0]) ** 2).sum(axis=1)
    for place in range(1, count):
        if distances.any():
            tried = sample[random.choice(len(sample), 2 + int(2 * math.log(count)), p=distances / distances.sum())]
            after = np.array([np.minimum(distances, ((sample - each) ** 2).sum(axis=1)) for each in tried])
            best = after.sum(axis=1).argmin()
            centres[place], distances = tried[best], after[best]

    def nearest(some: Floats) -> Ints:
        return (some @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)

    for _ in range(_REFINEMENTS):
        owners = nearest(sample)
        for place in np.unique(owners):
            centres[place] = sample[owners == place].mean(axis=0)
    return nearest(points)
