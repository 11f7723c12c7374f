"""Whole assignments from a plan that was made for a trace: the best ones, or samples."""

import functools

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.exact.passes import Workspace
from sumprod.exact.planning import NOTHING
from sumprod.exact.runner import Runner
from sumprod.exact.solver import Solver
from sumprod.exact.tracing import sample_forwards, trace_back
from sumprod.model.findings import Findings
from sumprod.runtime import progress
from sumprod.runtime.threads import by_rows

_NO_UNIFORMS = np.empty((0, 0))
_UNIFORMS_AT_ONCE = 1 << 18
# Estimated nanoseconds to draw one state. It is set low, so that shares keep enough rows to fill their lanes.
_DRAW_TIME = 4.0


def find_best(runner: Runner, findings: Findings, room: float, states: Ints) -> Floats:
    """Fill a row of `states` for each case, and give their log scores."""

    def trace(work: Workspace, rows: slice) -> None:
        _trace(runner, work, _NO_UNIFORMS, states[rows])

    return runner.run(findings, room, NOTHING, 0, at_root=trace)[1]


def draw_samples(
    solver: Solver, runner: Runner, findings: Findings, generator: "np.random.Generator", states: Ints
) -> float:
    """For one case, sample what the plan holds from its tree, and what was pruned from it forwards. Gives log Z."""
    graph, families, entries = solver.planner.whole.graph, NOTHING, np.empty(0)
    if solver.downwards is not None:
        families = solver.family_of[solver.downwards[runner.blueprint.fit.graph.sizes[solver.downwards] == 0]]
        entries = solver.tables.potentials
    table_starts = solver.tables.starts[solver.tables.table_of[families]]
    chunk = max(1, _UNIFORMS_AT_ONCE // max(states.shape[1], 1))

    uniforms = np.empty(states[:chunk].shape)

    def draw_share(work: Workspace, rows: Ints, first: int, stop: int) -> None:
        own, rows = uniforms[first:stop], rows[first:stop]
        _trace(runner, work, own, rows)
        if len(families):
            sample_forwards.sized(20 * rows.size)(graph, families, table_starts, entries, own, rows)

    def draw(work: Workspace, _: slice) -> None:
        for first in range(0, len(states), chunk):
            rows = states[first : first + chunk]
            generator.random(out=uniforms[: len(rows)])
            by_rows(functools.partial(draw_share, work, rows), len(rows), _DRAW_TIME * rows.size)
            progress.report("Sampling", (first + len(rows)) / len(states))

    return float(runner.run(findings, 0.0, NOTHING, 0, at_root=draw)[1][0])


def _trace(runner: Runner, work: Workspace, uniforms: Floats, states: Ints) -> None:
    order = runner.blueprint.ordering.order
    trace_back.sized(30 * states.size)(runner.semiring, runner.program, work, order, uniforms, states)
