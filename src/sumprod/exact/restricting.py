"""Narrowing one case's findings by soft evidence, which leaves the plan of a query as it was."""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.model.findings import UNOBSERVED, Findings


def quick_split(findings: Findings, counts: Ints, variable: int, state: int) -> Findings:
    """Like `split`, but a free variable with two states is observed, which costs less to enter."""
    if counts[variable] != 2 or findings.observed[0, variable] != UNOBSERVED or len(findings.weighed):
        return split(findings, counts, variable, state)
    observed = findings.observed.repeat(2, axis=0)
    observed[0, variable], observed[1, variable] = state, 1 - state
    return Findings(observed, findings.weighed, findings.log_weights, False)


def split(findings: Findings, counts: Ints, variable: int, state: int) -> Findings:
    """One case as two: where a variable has a state, and where it has any other."""
    sides = np.zeros((2, counts[variable]))
    sides[0], sides[0, state], sides[1, state] = -math.inf, 0.0, -math.inf
    observed = findings.observed.repeat(2, axis=0)
    if not len(findings.weighed):
        return Findings(observed, np.array([variable]), sides, False)
    weighed, logs = findings.weighed, findings.log_weights.repeat(2, axis=0)
    start = int(counts[weighed[weighed < variable]].sum())
    stop = start + sides.shape[1] * (variable in weighed)
    own: Floats = sides + logs[:, start:stop] if stop > start else sides
    return Findings(observed, np.union1d(weighed, [variable]), np.hstack([logs[:, :start], own, logs[:, stop:]]), False)
