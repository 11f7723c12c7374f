"""What fitting needs to know of numeric readings: their weighted moments, and rough clusters to start from."""

import functools

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.chains.products import Size, count_of, size_for
from sumprod.errors import EvidenceError
from sumprod.runtime import kernel
from sumprod.runtime.threads import by_rows

# A state with less weight than this has nothing to learn from, and keeps its parameters.
LEAST_WEIGHT = 1e-100
_MOST_SAMPLED, _ROUNDS = 20_000, 3


def weighted_moments(values: Floats, weights: Floats, centres: Floats) -> tuple[Floats, Floats, Floats]:
    """Each state's total weight, and its mean and mean square of `values - centres`, leaving out what is missing.

    `centres` and the results have shape (states, width). Both means are zero where there is no weight.
    """
    steps, states = weights.shape
    work, about = 2 * weights.size * values.shape[1], centres.T.copy()
    size, run, readings = size_for(states, steps), _sum_moments.sized(work), frozen(values.view())

    def add(first: int, stop: int) -> Floats:
        sums = np.zeros((3, *about.shape))
        run(size, readings[first:stop], weights[first:stop], about, sums)
        return sums

    sums = functools.reduce(np.add, by_rows(add, steps, work)).transpose(0, 2, 1)
    means = np.divide(sums[1:], sums[0], out=np.zeros((2, *centres.shape)), where=sums[0] > LEAST_WEIGHT)
    return sums[0], means[0], means[1]


@kernel
def _sum_moments(size: Size, values: Floats, weights: Floats, centres: Floats, sums: Floats) -> None:
    """sums[power, column, state] += weights[t, state] * (values[t, column] - centres[column, state]) ** power"""
    states = count_of(size, weights.shape[1])
    for step in range(len(values)):
        own = weights[step]
        for column in range(values.shape[1]):
            value, centre = values[step, column], centres[column]
            if value == value:
                total, first, second = sums[0, column], sums[1, column], sums[2, column]
                for state in range(states):
                    weight, gap = own[state], value - centre[state]
                    total[state] += weight
                    first[state] += weight * gap
                    second[state] += weight * gap * gap


def rough_clusters(
    values: Floats, labels: Ints | None, states: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Centres for the states, as (states, width), and a variance about them for each column.

    A state with labelled steps is centred on those. The others are seeded far apart, and moved by a little k-means.
    """
    is_seen = ~np.isnan(values)
    for column in np.flatnonzero(~is_seen.any(axis=0))[:1]:
        raise EvidenceError(f"Column {column} of the readings is missing at every step, so it cannot be fitted.")
    middle, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    scale[scale == 0] = 1

    def standard(rows: Floats) -> Floats:
        return np.nan_to_num((rows - middle) / scale)

    usable = np.flatnonzero(is_seen.any(axis=1))
    points = standard(values[usable if len(usable) <= _MOST_SAMPLED else generator.choice(usable, _MOST_SAMPLED)])
    centres, is_pinned = np.zeros((states, values.shape[1])), np.zeros(states, bool)
    for state in range(states if labels is not None else 0):
        if len(own := usable[labels[usable] == state]):  # type: ignore[index]
            centres[state], is_pinned[state] = standard(values[own]).mean(axis=0), True
    distances = np.full(len(points), np.inf)
    for state in np.argsort(~is_pinned, kind="stable"):
        if not is_pinned[state]:
            total = distances.sum()
            centres[state] = points[generator.choice(len(points), p=distances / total if 0 < total < np.inf else None)]
        distances = np.minimum(distances, ((points - centres[state]) ** 2).sum(axis=1))
    for _ in range(_ROUNDS):
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        sums, counts = np.zeros_like(centres), np.bincount(nearest, minlength=states)
        np.add.at(sums, nearest, points)
        moves = (counts > 0) & ~is_pinned
        centres[moves] = sums[moves] / counts[moves, np.newaxis]
    within = ((points - centres[nearest]) ** 2).mean(axis=0) + 0.01 / states
    return middle + centres * scale, within * scale**2
