"""L-BFGS for many parameters. An iteration reads its memory twice, and does the rest on their inner products.

With a CRF's hundreds of thousands of weights, SciPy's takes twice as long as the objective itself. With few
parameters, `climbing.maximise` uses SciPy's, which needs fewer evaluations.
"""

import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.learn.climbing import Climb
from sumprod.model import options
from sumprod.runtime import kernel, progress
from sumprod.runtime.threads import by_rows

Objective = Callable[[Floats], tuple[float, Floats]]

MEMORY = 6
# The Wolfe conditions: the share of the promised rise that a step must make, and of the slope that it may leave.
_RISE, _SLOPE = 1e-4, 0.9
_MOST_TRIALS = 60
# One iteration can gain little by chance, so the rise is averaged over this many.
_PERIOD = 5
_LANES = 256


def maximise(value_and_gradient: Objective, start: Floats, max_iterations: int, tolerance: float) -> Climb[Floats]:
    """Climb a smooth function until it rises by at most `tolerance` times its size, or one, in an iteration.

    Examples
    --------
    >>> bowl = lambda x: (-float(((x - 3) ** 2 * [1, 100]).sum()), -2 * (x - 3) * [1, 100])
    >>> maximise(bowl, np.zeros(2), 100, 1e-12).point.round(6).tolist()
    [3.0, 3.0]
    """
    rounds, tolerance = options.limits(max_iterations, tolerance)
    point, memory = np.array(start, np.float64), _Memory(len(start))
    value, gradient = value_and_gradient(point)
    history = [value]
    for done in range(rounds):
        progress.report("Fitting", done / rounds)
        direction = memory.direction(gradient)
        found = _line_search(value_and_gradient, point, value, inner(direction, gradient), direction)
        if found is None:
            if not memory.slots:
                # Not even the gradient leads higher, so this is the top to within rounding.
                return Climb(point, tuple(history[1:] or history), math.isfinite(value))
            memory.slots.clear()
            continue
        length, point, value, slope = found
        memory.remember(length, direction, gradient, slope)
        gradient = slope
        history.append(value)
        recent = history[-1 - _PERIOD :]
        if tolerance and len(recent) > _PERIOD and value - recent[0] <= _PERIOD * tolerance * max(abs(value), 1):
            return Climb(point, tuple(history[1:]), True)
    return Climb(point, tuple(history[1:] or history), False)


def inner(left: Floats, right: Floats) -> float:
    """An inner product without BLAS, whose threads would go on spinning against ours."""
    return float(np.einsum("i,i", left, right))


def _line_search(
    objective: Objective, point: Floats, value: float, slope: float, direction: Floats
) -> tuple[float, Floats, float, Floats] | None:
    """A length of step that rises enough, with the point, value and gradient there."""
    length, short, long, best = 1.0, 0.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        if not value + length * slope > value:
            break
        trial = point + (direction if length == 1 else length * direction)
        new_value, gradient = objective(trial)
        if new_value > value + _RISE * length * slope:
            best, short = (length, trial, new_value, gradient), length
            if inner(gradient, direction) <= _SLOPE * slope:
                break
            length = min(4 * length, (length + long) / 2)
        elif short:
            break
        else:
            # The top of the parabola through what is known, held to a sensible share of the step.
            shortfall = value + length * slope - new_value
            share = length * slope / (2 * shortfall) if 0 < shortfall < math.inf else 0.0
            length, long = length * min(max(share, 0.1), 0.5), length
    return best


class _Memory:
    """The last steps, and the falls of the gradient over them. Slot i has the rows 2i and 2i + 1."""

    def __init__(self, size: int) -> None:
        self.vectors = np.zeros((2 * MEMORY, size))
        self.slots: list[int] = []  # From the oldest.
        self.on_gradient = np.zeros(2 * MEMORY)
        self.on_falls = np.zeros((2 * MEMORY, MEMORY))

    def remember(self, length: float, direction: Floats, old: Floats, new: Floats) -> None:
        slot = self.slots.pop(0) if len(self.slots) == MEMORY else min(set(range(MEMORY)) - set(self.slots))
        step, fall = self.vectors[2 * slot : 2 * slot + 2]
        np.multiply(direction, length, out=step)
        np.subtract(old, new, out=fall)
        before, self.on_gradient = self.on_gradient, self._project(new)
        self.on_falls[:, slot] = before - self.on_gradient
        self.on_falls[2 * slot : 2 * slot + 2, slot] = inner(step, fall), inner(fall, fall)
        self.on_falls[2 * slot + 1] = self.on_falls[1::2, slot]
        if self.on_falls[2 * slot : 2 * slot + 2, slot].min() > 0:
            self.slots.append(slot)

    def direction(self, gradient: Floats) -> Floats:
        """The two-loop recursion, on the coefficients of the gradient and the remembered vectors."""
        if not self.slots:
            return gradient / (math.sqrt(inner(gradient, gradient)) or 1)
        crossed, falls = self.on_falls[0::2], self.on_falls[1::2]
        of_falls, of_steps = np.zeros(MEMORY), np.zeros(MEMORY)
        for slot in reversed(self.slots):
            of_falls[slot] = (self.on_gradient[2 * slot] - crossed[slot] @ of_falls) / crossed[slot, slot]
        scale = crossed[self.slots[-1], self.slots[-1]] / falls[self.slots[-1], self.slots[-1]]
        for slot in self.slots:
            along = scale * (self.on_gradient[2 * slot + 1] - falls[slot] @ of_falls) + of_steps @ crossed[:, slot]
            of_steps[slot] = of_falls[slot] - along / crossed[slot, slot]
        coefficients, direction = np.column_stack([of_steps, -scale * of_falls]).ravel(), np.empty_like(gradient)
        work = self.vectors.size / 2
        run = _combine.sized(work * 4)
        by_rows(lambda a, b: run(self.vectors, coefficients, gradient, scale, a, b, direction), len(gradient), work)
        return direction

    def _project(self, vector: Floats) -> Floats:
        work = self.vectors.size / 2
        run = _project.sized(work * 4)

        def share(first: int, stop: int) -> Floats:
            sums = np.zeros((len(self.vectors), _LANES))
            run(self.vectors, vector, first, stop, sums)
            return sums.sum(axis=1)

        return np.sum(by_rows(share, len(vector), work), axis=0)


@kernel
def _project(vectors: Floats, vector: Floats, first: int, stop: int, sums: Floats) -> None:
    """Add a part of vectors @ vector to the lanes of `sums`."""
    for start in range(first, stop, _LANES):
        block = vector[start : min(start + _LANES, stop)]
        for row in range(len(vectors)):
            own, total = vectors[row][start:], sums[row]
            for lane in range(len(block)):
                total[lane] += own[lane] * block[lane]


@kernel
def _combine(
    vectors: Floats, coefficients: Floats, vector: Floats, scale: float, first: int, stop: int, out: Floats
) -> None:
    """Fill a part of out = scale * vector + coefficients @ vectors."""
    for start in range(first, stop, _LANES):
        block, own = out[start : min(start + _LANES, stop)], vector[start:]
        for lane in range(len(block)):
            block[lane] = scale * own[lane]
        for row in range(len(vectors)):
            other, coefficient = vectors[row][start:], coefficients[row]
            for lane in range(len(block)):
                block[lane] += coefficient * other[lane]
