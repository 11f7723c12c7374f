"""The loops that every kind of fitting shares: EM, L-BFGS and seeded restarts."""

import warnings
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ConvergenceWarning
from sumprod.model import options
from sumprod.runtime import progress

Point = TypeVar("Point")


class Climb(NamedTuple, Generic[Point]):
    """Where a climb ended. The last of `history` is the objective at `point`."""

    point: Point
    history: tuple[float, ...]
    converged: bool


def ascend(
    step: Callable[[Point], tuple[float, Point]], start: Point, max_iterations: int, tolerance: float
) -> Climb[Point]:
    """Repeat a step that gives the objective at a point and a better point, as an iteration of EM does.

    It stops when the objective rises by at most `tolerance` times its size. A tolerance of zero never stops early.
    """
    rounds, tolerance = options.limits(max_iterations, tolerance)
    objective, better = step(start)
    point, history = start, []
    for done in range(rounds):
        progress.report("Fitting", done / rounds)
        before, point = objective, better
        objective, better = step(point)
        history.append(objective)
        if tolerance and objective - before <= tolerance * abs(objective):
            return Climb(point, tuple(history), True)
    return Climb(point, tuple(history), False)


def maximise(
    value_and_gradient: Callable[[Floats], tuple[float, Floats]], start: Floats, max_iterations: int, tolerance: float
) -> Climb[Floats]:
    """Climb a smooth function by L-BFGS, until it rises by at most `tolerance` times its size."""
    from scipy.optimize import minimize

    rounds, tolerance = options.limits(max_iterations, tolerance)
    history: list[float] = []

    def negated(point: Floats) -> tuple[float, Floats]:
        value, gradient = value_and_gradient(point)
        return -value, -gradient

    def record(intermediate_result: Any) -> None:
        history.append(-float(intermediate_result.fun))
        progress.report("Fitting", len(history) / rounds)

    limits = {"maxiter": rounds, "ftol": tolerance, "gtol": 0}
    found = minimize(negated, start, jac=True, method="L-BFGS-B", callback=record, options=limits)
    return Climb(found.x, tuple(history or [-float(found.fun)]), bool(found.success))


def best_of(restarts: int, seed: Any, attempt: Callable[[np.random.Generator], Climb[Point]]) -> Climb[Point]:
    """The highest of several climbs, each with a stream of random numbers of its own."""
    streams = options.generator(seed).spawn(options.count("restarts", restarts, 1))
    return max(map(attempt, streams), key=lambda climb: climb.history[-1])


def warn_unless_converged(climb: Climb[Any], tolerance: float, advice: str = "") -> None:
    """Call this from the function that `sp.learn.fit` hands a model to."""
    if tolerance and not climb.converged:
        message = f"Fitting did not converge within {len(climb.history):,} iterations. {advice}"
        warnings.warn(message.rstrip(), ConvergenceWarning, stacklevel=4)
