"""Sequential tree-reweighted max-product: the dual ascent behind `map` under "trw".

Each variable in turn takes in its factors' messages, and hands an equal share of its belief to each factor that the
sweep has still to finish. No such step can raise the bound.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.arithmetic import arithmetic
from sumprod.loopy.decoding import decode, score_bound
from sumprod.loopy.problem import FROM_ROOTS, ORDERED, Problem
from sumprod.loopy.run import NEVER, Run, Tuning
from sumprod.loopy.scoring import Scorer

# The ascent has stalled when a round closes less than this share of the gap.
_LEAST_GAIN = 1e-4
# A gap this many times the bound comes from an assignment that is all but impossible, and is no measure of progress.
_WIDEST_GAP = 1e3


class Dual(Protocol):
    """The messages of one case."""

    sweep_time: float  # Estimated nanoseconds.
    most_between_checks: int  # Rounds. They are fewer where decoding is cheap.

    def ascend(self, rounds: int) -> float:
        """Sweep, and give the bound. It is -inf if the case is impossible."""

    def decode(self) -> tuple[Ints, float]:
        """An assignment that the messages favour, and its log score."""

    def certified(self, bound: float) -> float:
        """The bound in double precision, given the least that `ascend` gave. Only `hints` may follow it."""

    def hints(self, states: Ints) -> Floats:
        """Logs over all states that guide a search for a possible assignment near these states."""


class BlockDual:
    """A `Dual` for any model, on the blocks of factors that the other loopy methods use."""

    most_between_checks = 50

    def __init__(self, problem: Problem, scorer: Scorer, log_prior: Floats, precision: str) -> None:
        self.scorer, structure = scorer, problem.structure
        # On a forest whole beliefs may be handed on, and one round is exact.
        is_forest = structure.is_forest and structure.order is None
        schedule = FROM_ROOTS if is_forest else ORDERED
        firsts, lasts = structure.ends(schedule, last=False), structure.ends(schedule, last=True)
        shares = np.maximum(problem.families.degrees - np.minimum(*map(structure.sum_at_variables, (firsts, lasts))), 1)
        self.parent_weights = firsts if is_forest else lasts
        loaded = problem.loaded(schedule, 1, arithmetic("max", False, precision))
        self.sweep_time = loaded.layout.sweep_time
        self.run = Run(loaded, log_prior[np.newaxis], Tuning(), None if is_forest else 1 / shares)
        self.run.collect()

    def ascend(self, rounds: int) -> float:
        self.run.advance(rounds, NEVER, measures=False)
        with np.errstate(invalid="ignore"):
            return float(score_bound(self.run, self.parent_weights)[0]) if self.run.is_running else -math.inf

    def decode(self) -> tuple[Ints, float]:
        states = decode(self.run)[0]
        return states, self.scorer.log_score(self.run.log_priors[0], states)

    def certified(self, bound: float) -> float:
        return bound

    def hints(self, states: Ints) -> Floats:
        return self.run.log_beliefs()[0]


class Standing(NamedTuple):
    """The best assignment so far, and the least bound."""

    states: Ints
    score: float = -math.inf
    bound: float = math.inf
    rounds: int = 0
    is_settled: bool = False

    def is_within(self, gap: float) -> bool:
        return self.bound - self.score <= gap * max(abs(self.bound), 1)


def climb(dual: Dual, variables: int, most_rounds: int, gap: float, stops_early: bool) -> Standing:
    """Ascend until the score is within `gap` of the bound, as a share of it, or the bound has stalled."""
    standing = Standing(np.zeros(variables, np.int32))
    while standing.rounds < most_rounds and not (standing.is_settled and stops_early):
        rounds = min(1 + standing.rounds // 3, dual.most_between_checks, most_rounds - standing.rounds)
        before = standing.bound
        standing = standing._replace(bound=min(before, dual.ascend(rounds)), rounds=standing.rounds + rounds)
        if standing.bound == -math.inf:
            return standing
        states, score = dual.decode()
        if score >= standing.score:
            standing = standing._replace(states=states, score=score)
        left = standing.bound - standing.score if standing.is_within(_WIDEST_GAP) else 1.0
        has_stalled = before - standing.bound < _LEAST_GAIN * rounds * left
        standing = standing._replace(is_settled=standing.is_within(gap) or has_stalled)
    return standing._replace(bound=dual.certified(standing.bound))
