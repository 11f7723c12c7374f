"""Many points against a few Gaussians: the two passes over the data that a mixture needs.

Points have shape (dimension, points), so that loops run along the plate. Each component works about its own centre,
which keeps tight clusters accurate wherever they lie.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.contractions import add_scaled
from sumprod.runtime import inline, kernel
from sumprod.runtime.threads import for_each

_BLOCK = 1024
_LANES = 64
_WORK_A_CALL = 1 << 20


class Scatter(NamedTuple):
    """Weighted sums over the points, for each component, of 1, x - centre, and the outer square of that."""

    centres: Floats
    counts: Floats
    first: Floats
    second: Floats

    def about(self, centres: Floats) -> "Scatter":
        move = self.centres - centres
        first = self.first + self.counts[:, np.newaxis] * move
        second = self.second + move[:, :, None] * first[:, None] + self.first[:, :, None] * move[:, None]
        return Scatter(centres, self.counts, first, second)


def scores(points: Floats, centres: Floats, precisions: Floats, constants: Floats) -> Floats:
    """constant - (x - centre)' precision (x - centre) / 2, with shape (components, points)."""
    roots = np.ascontiguousarray(np.linalg.cholesky(precisions / 2, upper=True))
    found, centres, constants = (
        np.empty((len(centres), points.shape[1])),
        np.array(centres, order="C"),
        constants.copy(),
    )
    run = _score.sized(found.size * len(points) ** 2 / 2)
    for_each(
        lambda span: run(
            points, centres, roots, constants, span[0], span[1], found, np.empty((len(points) + 1, _BLOCK))
        ),
        _spans(points, centres),
    )
    return found


def scatter(points: Floats, centres: Floats, weights: Floats) -> Scatter:
    """`weights` has shape (components, points)."""
    dimension, spans, centres = len(points), _spans(points, centres), np.array(centres, order="C")
    parts = np.zeros((len(spans), len(centres), dimension + 1, dimension + 1))
    run = _scatter.sized(weights.size * (dimension + 1) ** 2 / 2)

    def task(place: int) -> None:
        run(points, centres, weights, *spans[place], parts[place], np.empty((dimension + 3, _BLOCK)))

    for_each(task, range(len(spans)))
    sums = parts.sum(axis=0)
    return Scatter(centres, sums[:, -1, -1], sums[:, -1, :-1], sums[:, :-1, :-1])


def _spans(points: Floats, centres: Floats) -> list[tuple[int, int]]:
    dimension, count = points.shape
    step = _BLOCK * max(_WORK_A_CALL // (_BLOCK * len(centres) * (dimension + 1) ** 2), 4)
    return [(start, min(start + step, count)) for start in range(0, count, step)]


@inline
def _centre(points: Floats, centre: Floats, start: int, stop: int, centred: Floats) -> None:
    for axis in range(centre.size):
        source, target, middle = points[axis, start:stop], centred[axis], centre[axis]
        for lane in range(source.size):
            target[lane] = source[lane] - middle


@inline
def _dot(left: Floats, right: Floats, lanes: Floats) -> float:
    """A running sum for each lane, since a single one would not vectorise."""
    for lane in range(_LANES):
        lanes[lane] = 0.0
    for start in range(0, left.size, _LANES):
        ours, theirs = left[start : start + _LANES], right[start : start + _LANES]
        for lane in range(ours.size):
            lanes[lane] += ours[lane] * theirs[lane]
    total = 0.0
    for lane in range(_LANES):
        total += lanes[lane]
    return total


@kernel
def _score(
    points: Floats,
    centres: Floats,
    roots: Floats,
    constants: Floats,
    first: int,
    last: int,
    found: Floats,
    work: Floats,
) -> None:
    """found = constant - |root (x - centre)|^2, where each root is upper triangular."""
    dimension = len(points)
    for start in range(first, last, _BLOCK):
        stop = min(start + _BLOCK, last)
        whitened = work[dimension, : stop - start]
        for component in range(len(centres)):
            _centre(points, centres[component], start, stop, work)
            score, constant = found[component, start:stop], constants[component]
            for lane in range(score.size):
                score[lane] = constant
            for axis in range(dimension):
                for lane in range(score.size):
                    whitened[lane] = 0.0
                for other in range(axis + 1, dimension):
                    add_scaled(whitened, roots[component, axis, other], work[other])
                centred, diagonal = work[axis], roots[component, axis, axis]
                for lane in range(score.size):
                    value = whitened[lane] + diagonal * centred[lane]
                    score[lane] -= value * value


@kernel
def _scatter(
    points: Floats, centres: Floats, weights: Floats, first: int, last: int, sums: Floats, work: Floats
) -> None:
    """Add to each component's weighted outer square of (x - centre, 1)."""
    dimension = len(points)
    ones, lanes = work[dimension], work[dimension + 2]
    for lane in range(_BLOCK):
        ones[lane] = 1.0
    for start in range(first, last, _BLOCK):
        stop = min(start + _BLOCK, last)
        scaled = work[dimension + 1, : stop - start]
        for component in range(len(centres)):
            _centre(points, centres[component], start, stop, work)
            weight = weights[component, start:stop]
            for axis in range(dimension + 1):
                centred = work[axis]
                for lane in range(scaled.size):
                    scaled[lane] = weight[lane] * centred[lane]
                for other in range(axis + 1):
                    sums[component, axis, other] += _dot(scaled, work[other], lanes)
                    sums[component, other, axis] = sums[component, axis, other]
