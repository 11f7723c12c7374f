"""From max-product messages to an assignment, and to a bound on the score of any."""

import math

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.run import NEVER, Run, Tuning


def decode(run: Run) -> Ints:
    """Fix the variables stage by stage, each to its best state given those fixed before it.

    Taking each one's best belief alone can join halves of different best assignments where there are ties.
    """
    fixing = run.fork(anchored=False)
    fixing.resume()
    fixing.program = run.program._replace(stages=run.layout.stages_once_through())
    fixing.tuning = Tuning()
    fixing.advance(1, NEVER, measures=False, decides=True)
    return run.segments.best_states(fixing.log_beliefs())


def score_bound(run: Run, parent_weights: Flags) -> Floats:
    """No assignment scores more than the sum of the maxima of the parts that the messages split the score into."""
    totals, remainders = run.split(parent_weights)
    return totals + run.segments.peaks(remainders).sum(axis=1)


def repaired(search: FeasibleSearch, log_prior: Floats, states: Ints, log_beliefs: Floats) -> tuple[Ints, float, bool]:
    """An assignment, its log score, and whether the case is proved impossible. One that scores zero is replaced."""
    score = search.scorer.log_score(log_prior, states)
    if score > -math.inf:
        return states, score, False
    found = search.find(log_prior, np.nan_to_num(log_beliefs, nan=0.0, neginf=-1e300))
    if found.states is None:
        return states, score, found.impossible
    return found.states, search.scorer.log_score(log_prior, found.states), False
