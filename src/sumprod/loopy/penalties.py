"""Models with huge finite penalties, such as -1e18 in place of a zero.

A message that large swallows the ordinary numbers that are added to it, and the bound with them. So "trw" runs on
a model whose penalties are capped. No score is lower there, so its bounds hold for the true model too.
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.ascent import Standing
from sumprod.loopy.families import Parameters, Potentials
from sumprod.loopy.ladder import Solution
from sumprod.loopy.problem import Problem
from sumprod.loopy.run import Run
from sumprod.model.findings import Findings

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

    def log_priors(self, findings: Findings) -> Floats:
        return self.raised_prior(super().log_priors(findings))

    def raised_prior(self, log_prior: Floats) -> Floats:
        return _raised(log_prior, (_peaks(self, log_prior) - self._cap).repeat(self.variables.counts, axis=-1))


def greatest_penalty(problem: Problem, log_prior: Floats) -> float:
    """About the most that one factor can put in a message. A prior passes whole only through a factor with zeros."""
    if not problem.potentials.has_zeros:
        return problem.potentials.spread
    below = _peaks(problem.potentials, log_prior).repeat(problem.families.sizes) - log_prior
    return max(problem.potentials.spread, float(below.max(where=below < math.inf, initial=0.0)))


def greatest_log(problem: Problem, findings: Findings) -> float:
    """About the greatest size of a finite log in the tables or the evidence."""
    own = (np.abs(logs) for logs in (problem.potentials.log_prior, findings.log_weights))
    return max(problem.potentials.spread, *(float(sizes.max(where=sizes < math.inf, initial=0.0)) for sizes in own))


def climb_capped(
    problem: Problem,
    log_prior: Floats,
    climb: Callable[[Problem, Floats], Standing],
    log_score: Callable[[Floats, Ints], float],
) -> Standing:
    """Climb under a cap, and raise it while the bound shows that penalties of about its size must be paid."""
    ceiling, greatest = float(_ceiling(problem, log_prior)), greatest_penalty(problem, log_prior)
    cap = HEADROOM
    while True:
        potentials = _Capped(problem.potentials, cap)
        standing = climb(_with(problem, potentials), potentials.raised_prior(log_prior))
        paid = ceiling - standing.bound
        if cap >= greatest or not _is_felt(cap, paid):
            return standing._replace(score=log_score(log_prior, standing.states))
        cap = paid * HEADROOM


def solve_capped(
    problem: Problem, findings: Findings, solve: Callable[[Problem], Solution], bound_of: Callable[[Run], Floats]
) -> Solution:
    """The same for the bound on log Z. The cases of a batch share a cap."""
    ceilings, cap = _ceiling(problem, problem.potentials.log_priors(findings)), HEADROOM
    while cap < greatest_log(problem, findings):
        solution = solve(_with(problem, _Capped(problem.potentials, cap)))
        with np.errstate(invalid="ignore"):
            shortfalls = ceilings - solution.gathered(bound_of, ())
        paid = float(shortfalls.max(where=np.isfinite(shortfalls), initial=0.0))
        if not _is_felt(cap, paid):
            return solution
        cap = paid * HEADROOM
    return solve(problem)


def _with(problem: Problem, potentials: Potentials) -> Problem:
    twin = copy.copy(problem)
    twin.potentials, twin._loaded = potentials, {}
    return twin


def _ceiling(problem: Problem, log_prior: Floats) -> Floats:
    """The log score if every factor could be at its peak."""
    return problem.potentials.log_scale + _peaks(problem.potentials, log_prior).sum(axis=-1)


def _is_felt(cap: float, paid: float) -> bool:
    return cap / math.sqrt(HEADROOM) < paid < math.inf


def _peaks(potentials: Potentials, log_prior: Floats) -> Floats:
    peaks = np.maximum.reduceat(log_prior, potentials.variables.state_starts[:-1], axis=-1)
    return np.where(peaks > -math.inf, peaks, 0.0)


def _raised(logs: Floats, floor: Floats | float) -> Floats:
    return np.where(logs > -math.inf, np.maximum(logs, floor), logs)
