"""Bringing cases to a fixed point: each climbs a ladder of solvers until one converges.

On each rung a case runs in plain probabilities, and again in logs if its numbers leave their range.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.arithmetic import Rule, arithmetic
from sumprod.loopy.double_loop import double_loop
from sumprod.loopy.loading import log_range
from sumprod.loopy.problem import Problem
from sumprod.loopy.run import NEVER, Run, Tuning
from sumprod.loopy.sweeps import CONVERGED, EXHAUSTED, IMPOSSIBLE, IMPROVEMENT, OUT_OF_RANGE, RUNNING, STALLED, Goal
from sumprod.model.findings import Findings
from sumprod.model.results import Report
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each

DEFAULT_TOLERANCES = {"float64": 1e-6, "float32": 1e-4}
# The cases that run side by side, and the bytes past which that no longer helps.
_CASES_AT_ONCE, _BLOCK_BYTES = (32, 8), 2.5e8
# With less room than this, in logs, plain probabilities are not worth trying.
_LEAST_RANGE = 3.0
_AS_GOOD_AS_ZERO = 100.0  # In logs.
_SWEEPS_BETWEEN_GAPS = 100
_ENTRIES_AT_ONCE = 1 << 16


class Rung(NamedTuple):
    name: str
    schedule: str
    damping: float = 0.0
    patience: int = 1 << 62  # Sweeps with no improvement, before the next rung is tried.
    double_loop: bool = False


class Recipe(NamedTuple):
    """All that decides how a query is solved."""

    rule: Rule
    rungs: tuple[Rung, ...]
    max_iterations: int
    tolerance: float
    precision: str = "float64"
    reweighted: bool = False
    scale: float = 1.0
    offset: float = 0.0


# Sets up a run for some of the query's cases, with one for each of its lanes.
Starter = Callable[[Run, Ints], None]


def cold_start(run: Run, cases: Ints) -> None:
    """Start from uniform messages."""
    run.collect()


class Solution:
    """For each case of a query, the run and the lane that hold its answer."""

    def __init__(self, problem: Problem, recipe: Recipe, cases: int) -> None:
        self.problem, self.recipe = problem, recipe
        self.status, self.iterations = np.full(cases, RUNNING), np.zeros(cases, int)
        self.residual, self.solver = np.full(cases, math.inf), np.empty(cases, object)
        self.parts: list[tuple[Run, Ints, Ints]] = []

    def record(self, run: Run, cases: Ints, rung: Rung, keeps: Ints) -> None:
        """Note how a run's cases ended. The lanes in `keeps` hold their final answers."""
        done = run.progress[: len(cases)]
        self.status[cases], self.residual[cases], self.solver[cases] = done["status"], done["residual"], rung.name
        self.iterations[cases] += done["sweeps"] * (done["status"] != OUT_OF_RANGE)
        if len(keeps):
            self.parts.append((run, cases[keeps], keeps))

    def gathered(self, read: Callable[[Run], Any], shape: tuple[int, ...]) -> Floats:
        """Put together an array whose first axis is over cases, from one over the lanes of each run."""
        if len(self.parts) == 1 and self.parts[0][0].layout.cases == 1:
            return read(self.parts[0][0])
        values = np.empty((len(self.status), *shape))

        def take(part: tuple[Run, Ints, Ints]) -> None:
            values[part[1]] = read(part[0])[part[2]]

        for_each(take, self.parts)
        return values

    def as_start(self, keeps_zeros: bool = False) -> Starter:
        """Start other runs from these messages. A lone case starts every case."""
        pieces = []
        for number, family in enumerate(self.problem.families.families):
            # A piece at a time, since working out where messages lie takes several times their room.
            step = _ENTRIES_AT_ONCE // sum(family.shape) + 1
            for first in range(0, len(family.scopes), step):
                factors = range(first, min(first + step, len(family.scopes)))
                read = functools.partial(_messages_by_case, number, np.arange(first, factors.stop))
                pieces.append((number, factors, self.gathered(read, (len(factors), sum(family.shape)))))

        def start(run: Run, cases: Ints) -> None:
            for number, factors, logs in pieces:
                own = np.moveaxis(logs[cases % len(logs)], 0, -1)
                run.set_messages(number, np.arange(factors.start, factors.stop), own, keeps_zeros)
            run.collect()

        return start

    def report(self, method: str) -> Report:
        converged = self.status == CONVERGED
        if self.recipe.tolerance == 0:
            converged = self.residual <= DEFAULT_TOLERANCES[self.recipe.precision]
        return Report(
            method, False, converged, self.iterations, None, self.status == IMPOSSIBLE, self.solver, self.residual
        )


def _messages_by_case(family: int, factors: Ints, run: Run) -> Floats:
    return np.moveaxis(run.log_messages(family, factors), -1, 0)


def solve(problem: Problem, recipe: Recipe, findings: Findings, start: Starter, room: float) -> Solution:
    """Run every case until it converges, or its iterations are spent. `room` is the bytes that lanes may take."""
    solution = Solution(problem, recipe, len(findings.observed))
    pending = np.arange(len(findings.observed))
    for rung in recipe.rungs:
        cases = pending
        for scaled in _domains(problem, recipe, rung):
            _run_blocks(solution, rung, scaled, findings, cases, start, room)
            cases = cases[solution.status[cases] == OUT_OF_RANGE]
        pending = pending[solution.status[pending] == STALLED]
    return solution


def _domains(problem: Problem, recipe: Recipe, rung: Rung) -> tuple[bool, ...]:
    """Whether to use plain probabilities, for each try."""
    if recipe.rule == "mean":
        return (True,)
    # Maxima are as quick in logs, unless damping must add probabilities. Scales and offsets are defined on logs.
    prefers_logs = recipe.rule == "max" and (not rung.damping or (recipe.scale, recipe.offset) != (1, 0))
    weights = problem.structure.forests.weights if recipe.reweighted else None
    room = log_range(
        problem.families.widest, problem.potentials, arithmetic(recipe.rule, True, recipe.precision), weights
    )
    return (False,) if prefers_logs or rung.double_loop or room < _LEAST_RANGE else (True, False)


def _run_blocks(
    solution: Solution, rung: Rung, scaled: bool, findings: Findings, cases: Ints, start: Starter, room: float
) -> None:
    problem, recipe = solution.problem, solution.recipe
    most = min(2 * len(cases), min(_BLOCK_BYTES, room) // max(problem.bytes_a_case(), 1))
    width = 1 if rung.double_loop else next((width for width in _CASES_AT_ONCE if width <= most), 1)
    if len(cases):
        # Made here, so that threads do not each make it.
        problem.loaded(rung.schedule, width, arithmetic(recipe.rule, scaled, recipe.precision), recipe.reweighted)

    def run_block(first: int) -> None:
        own = cases[first : first + width]
        lanes = np.append(own, own[-1:].repeat(width - len(own)))
        run = _begin(problem, recipe, rung, scaled, problem.potentials.log_priors(findings.of_cases(lanes)))
        run.threads = run.threads if len(cases) <= width else 1
        start(run, lanes)
        run.progress["limit"] = recipe.max_iterations - solution.iterations[lanes]
        *_, run = _rounds(run, recipe, rung, watched=False)
        solution.record(
            run, own, rung, np.flatnonzero(~np.isin(run.progress["status"][: len(own)], (STALLED, OUT_OF_RANGE)))
        )
        if len(cases) > width:
            progress.report("Answering cases", first / len(cases))

    for_each(run_block, range(0, len(cases), width))


def _begin(problem: Problem, recipe: Recipe, rung: Rung, scaled: bool, log_priors: Floats) -> Run:
    kind = arithmetic(recipe.rule, scaled, recipe.precision)
    loaded = problem.loaded(rung.schedule, len(log_priors), kind, recipe.reweighted)
    tuning = Tuning(rung.damping, recipe.scale, recipe.offset)
    if not rung.double_loop:
        return Run(loaded, log_priors, tuning)
    return Run(
        loaded, log_priors, tuning, 1 / np.maximum(problem.structure.weighted_degrees(loaded.weights), 1), anchored=True
    )


def _rounds(run: Run, recipe: Recipe, rung: Rung, watched: bool) -> Iterator[Run]:
    """Sweep until the cases stop. Yields the state at the end, or after each sweep if it is watched."""
    limit = int(run.progress["limit"].max())
    goal = Goal(recipe.tolerance, rung.patience) if recipe.tolerance else NEVER
    if rung.double_loop:
        yield from double_loop(run, goal.tolerance, watched)
        return
    if not (recipe.tolerance or watched):
        # With a fixed number of rounds only the last one's residual is wanted.
        run.advance(limit - 1, goal, measures=False)
    # A damped entry nears a huge finite penalty as slowly as it would a zero.
    potentials = run.loaded.potentials
    as_zeros = potentials.has_zeros or (rung.damping > 0 and potentials.spread > _AS_GOOD_AS_ZERO)
    fades = recipe.tolerance > 0 and recipe.rule != "mean" and as_zeros
    goal = goal._replace(patience=min(goal.patience, _SWEEPS_BETWEEN_GAPS)) if fades else goal
    best_gaps = np.full(run.layout.cases, math.inf)
    while run.is_running:
        run.advance(1 if watched else limit, goal)
        if fades and not run.is_running:
            _judge_fading(run, goal.tolerance, best_gaps, may_stall=rung.patience < NEVER.patience)
        if watched:
            yield run.fork()
    if not watched:
        yield run


def _judge_fading(run: Run, tolerance: float, best_gaps: Floats, may_stall: bool) -> None:
    """Judge stalled cases by their beliefs. With hard zeros, a message's entry may converge by fading without end."""
    stalled = (run.progress["status"] == STALLED) & (best_gaps >= 0)
    if stalled.any():
        gaps = run.belief_gaps()
        agrees = stalled & (gaps <= tolerance)
        goes_on = stalled & ~agrees & ((gaps < IMPROVEMENT * best_gaps) | (not may_stall))
        run.progress["status"][agrees], run.progress["residual"][agrees] = CONVERGED, gaps[agrees]
        # A case that stays stalled is not judged again.
        best_gaps[stalled] = np.where(goes_on, gaps, -1)[stalled]
        run.resume(goes_on)


def watch(problem: Problem, recipe: Recipe, findings: Findings, start: Starter) -> Iterator[Solution]:
    """Solve one case in logs, and yield its state after each sweep."""
    log_priors, case, spent = problem.potentials.log_priors(findings), np.zeros(1, int), 0
    for rung in recipe.rungs:
        run = _begin(problem, recipe, rung, recipe.rule == "mean", log_priors)
        start(run, case)
        run.progress["limit"] = recipe.max_iterations - spent
        for state in _rounds(run, recipe, rung, watched=True):
            solution = Solution(problem, recipe, 1)
            solution.iterations[:] = spent
            solution.record(state, case, rung, case)
            yield solution
        if solution.status[0] in (CONVERGED, EXHAUSTED, IMPOSSIBLE):
            return
        spent = int(solution.iterations[0])
