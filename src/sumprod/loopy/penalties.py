"""Models with huge finite penalties, such as -1e18 in place of a zero.

A message that large swallows the ordinary numbers that are added to it, and the bound with them. So the ascent runs on
a model whose penalties are capped. No score is lower there, so its bound holds for the true model too.
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.ascent import Standing
from sumprod.loopy.families import Parameters, Potentials
from sumprod.loopy.problem import Problem

# Messages up to this size leave enough digits in single precision.
MOST_IN_SINGLE = 1e4
# The cap is this many times what the best assignment is known to pay, or at first this many times one.
HEADROOM = 1e6


class _Capped(Potentials):
    def __init__(self, potentials: Potentials, cap: float) -> None:
        vars(self).update(vars(potentials))
        self._cap = cap

    def parameters(self, family: int) -> Parameters:
        parameters = super().parameters(family)
        return parameters._replace(logs=_raised(parameters.logs, -self._cap))


def greatest_penalty(problem: Problem, log_prior: Floats) -> float:
    """About the most that one factor can put in a message. A prior passes whole only through a factor with zeros."""
    if not problem.potentials.has_zeros:
        return problem.potentials.spread
    below = _peaks(problem, log_prior).repeat(problem.families.sizes) - log_prior
    return max(problem.potentials.spread, float(below.max(where=below < math.inf, initial=0.0)))


def climb_capped(
    problem: Problem,
    log_prior: Floats,
    climb: Callable[[Problem, Floats], Standing],
    log_score: Callable[[Floats, Ints], float],
) -> Standing:
    """Climb under a cap, and raise it while the bound shows that penalties of about its size must be paid."""
    peaks, greatest, cap = _peaks(problem, log_prior), greatest_penalty(problem, log_prior), HEADROOM
    ceiling = problem.potentials.log_scale + float(peaks.sum())
    while True:
        capped = copy.copy(problem)
        capped.potentials, capped._loaded = _Capped(problem.potentials, cap), {}
        standing = climb(capped, _raised(log_prior, (peaks - cap).repeat(problem.families.sizes)))
        paid = ceiling - standing.bound
        if cap >= greatest or not cap / math.sqrt(HEADROOM) < paid < math.inf:
            return standing._replace(score=log_score(log_prior, standing.states))
        cap = paid * HEADROOM


def _peaks(problem: Problem, log_prior: Floats) -> Floats:
    peaks = np.maximum.reduceat(log_prior, problem.potentials.variables.state_starts[:-1])
    return np.where(peaks > -math.inf, peaks, 0.0)


def _raised(logs: Floats, floor: Floats | float) -> Floats:
    return np.where(logs > -math.inf, np.maximum(logs, floor), logs)
