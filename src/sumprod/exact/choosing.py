"""Whole assignments from a plan that was made for a trace: the best ones, or samples."""

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.exact.passes import Workspace
from sumprod.exact.planning import NOTHING
from sumprod.exact.runner import Runner
from sumprod.exact.solver import Solver
from sumprod.exact.tracing import sample_forwards, trace_back
from sumprod.model.findings import Findings
from sumprod.runtime import progress

_NO_UNIFORMS = np.empty((0, 0))
_UNIFORMS_AT_ONCE = 1 << 18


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

    def draw(work: Workspace, _: slice) -> None:
        for first in range(0, len(states), chunk):
            rows = states[first : first + chunk]
            uniforms = generator.random(rows.shape)
            _trace(runner, work, uniforms, rows)
            if len(families):
                sample_forwards.sized(20 * rows.size)(graph, families, table_starts, entries, uniforms, rows)
            progress.report("Sampling", (first + len(rows)) / len(states))

    return float(runner.run(findings, 0.0, NOTHING, 0, at_root=draw)[1][0])


def _trace(runner: Runner, work: Workspace, uniforms: Floats, states: Ints) -> None:
    order = runner.blueprint.ordering.order
    trace_back.sized(30 * states.size)(
        runner.semiring, runner.program, work, order, uniforms, np.empty_like(order), states
    )
