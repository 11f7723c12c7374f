"""Running a loaded program on cases: lanes, threads, and calls short enough for Ctrl-C."""

import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records, aligned_empty, exp, starts_of
from sumprod.algebra.semirings import Semiring
from sumprod.exact.compression import compressed
from sumprod.exact.contraction import make_scratch
from sumprod.exact.flat import encoded, scaled_exp
from sumprod.exact.passes import FINISHED, Cases, Workspace, make_workspace, run_part, run_steps
from sumprod.exact.planning import NOTHING, Blueprint
from sumprod.exact.program import Program
from sumprod.exact.storage import SCRATCH_CELLS, place_tensors
from sumprod.model.findings import Findings
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each, thread_count

# Estimated nanoseconds for a multiplication and for a contraction's three steps, dense and compressed.
DENSE_TIME, DENSE_STEP_TIME = 0.6, 150.0
_LISTED_TIME, _LISTED_STEP_TIME = 0.9, 50.0

_MOST_LANES = 32
# Lanes help while the workspace stays in cache. Larger tensors fill the vectors by themselves.
_LANE_BYTES = 16e6
# Fresh memory costs as much as a pass over it, so a workspace up to this size is kept for the next query.
_KEPT_BYTES = 128e6
# A contraction with this many cells is worth waking another thread for.
_SHARED_CELLS = 1 << 19
# Each of those threads needs scratch as long as the longest axis, which plans do not count.
_LONGEST_SHARED = 1 << 14
_CELLS_A_CALL = 1 << 25
_TIME_A_CHUNK = 4e6
_NEVER = 1 << 62

_NO_WEIGHTS = _NO_ANSWERS = np.empty((0, 0))
_FIRST = slice(1)

# Is called with a workspace, and the cases that it holds, once they have reached the root.
AtRoot = Callable[[Workspace, slice], None]
Spare = list[tuple[Program, Workspace]]


class Runner:
    """A program with its numbers, in one semiring.

    `spare` holds workspaces that are not in use, each with its program. All of an engine's runners share it.
    """

    def __init__(
        self, semiring: Semiring, blueprint: Blueprint, program: Program, leaf_bounds: Records, spare: Spare
    ) -> None:
        self.semiring, self.blueprint, self.program = semiring, blueprint, program
        self._leaf_bounds, self._spare = leaf_bounds, spare
        self._is_listed = len(program.cell_starts) > 0
        self.time = blueprint.operations * (_LISTED_TIME if self._is_listed else DENSE_TIME)
        self.time += len(program.tree.contractions) * (_LISTED_STEP_TIME if self._is_listed else DENSE_STEP_TIME)

    def compressed(self) -> "Runner":
        """The same sum-product program, over only the cells that can be non-zero."""
        program = compressed(self.program)
        place = place_tensors.sized(30 * len(program.tree.tensors))
        cells, _, operations, _ = place(program.tree, len(program.variables), program.wanted, False)
        blueprint = self.blueprint._replace(tree=program.tree, workspace_cells=cells, operations=operations)
        return Runner(self.semiring, blueprint, program, self._leaf_bounds, self._spare)

    def run(
        self,
        findings: Findings,
        room: float,
        asked: Ints,
        width: int,
        normalise: bool = True,
        at_root: AtRoot | None = None,
    ) -> tuple[Floats, Floats]:
        """Give `width` answers a case, for the `asked` leaves, and the totals: NaN where the range was too small.

        `room` is the bytes that further lanes and threads may take.
        """
        count = len(findings.observed)
        answers = np.full((count, width), self.semiring.zero) if self.semiring.zero else np.zeros((count, width))
        starts, weights, totals = self._weights(findings)
        cases = Cases(asked, normalise, findings.observed, starts, weights, answers, totals)
        if count == 1:
            self._run_chunk(cases, 1, False, at_root, _FIRST)
        elif count:
            self._run_batch(cases, room, at_root)
        return answers, totals

    def run_each(self, findings: Findings, at_end: AtRoot) -> Floats:
        """Run both passes for each case alone, and leave the reading of its workspace to `at_end`. Gives the totals."""
        starts, weights, totals = self._weights(findings)
        for case in range(len(totals)):
            rows = slice(case, case + 1)
            one = Cases(
                self.program.wanted, True, findings.observed[rows], starts, weights[rows], _NO_ANSWERS, totals[rows]
            )
            self._run_chunk(one, 1, False, at_end, rows)
        return totals

    def _weights(self, findings: Findings) -> tuple[Ints, Floats, Floats]:
        """Soft evidence in this semiring: where each variable's starts, the weights, and what was taken out."""
        if not len(findings.weighed):
            return NOTHING, _NO_WEIGHTS, np.zeros(len(findings.observed))
        state_starts, weighed, logs = self.blueprint.fit.state_starts, findings.weighed, findings.log_weights
        starts, counts = np.full(len(state_starts) - 1, -1), state_starts[weighed + 1] - state_starts[weighed]
        starts[weighed] = starts_of(counts)[:-1]
        if self.semiring.scaled:
            weights, exponents, intact = scaled_exp(logs, counts)
            return starts, weights, np.where(intact, exponents.sum(axis=1), math.nan)
        weights = encoded(self.semiring, logs if self.semiring.logs else exp(logs))
        if findings.blank is not None:
            # In a user's own semiring a potential of one need not be the identity.
            weights = np.where(findings.blank, self.semiring.one, weights)
        return starts, np.ascontiguousarray(weights), np.zeros(len(logs))

    def _run_batch(self, cases: Cases, room: float, at_root: AtRoot | None) -> None:
        count, size = len(cases.totals), 8.0 * self.blueprint.workspace_cells + 1
        lanes = int(min(_MOST_LANES, count, min(_LANE_BYTES, size + room) // size))
        lanes = 1 if lanes < 4 else lanes if lanes == count else 1 << (lanes.bit_length() - 1)
        scratch = 8.0 * SCRATCH_CELLS * int(self.program.tree.lengths.max(initial=1))
        threads = 1 + int(max(room - (lanes - 1) * size, 0) // (lanes * size + scratch))
        chunk = lanes if at_root is not None else lanes * max(1, int(_TIME_A_CHUNK // (self.time * lanes)))
        finished: list[int] = []

        def run_chunk(first: int) -> None:
            rows = slice(first, first + chunk)
            part = cases._replace(
                observed=cases.observed[rows],
                weights=cases.weights[rows],
                answers=cases.answers[rows],
                totals=cases.totals[rows],
            )
            # Threads go to the cases if there are several chunks of them, and else to large contractions.
            self._run_chunk(part, lanes, count > chunk and threads > 1, at_root, rows)
            finished.append(first)
            progress.report("Answering cases", min(len(finished) * chunk / count, 1.0))

        for_each(run_chunk, range(0, count, chunk), threads)

    def _run_chunk(self, cases: Cases, lanes: int, alone: bool, at_root: AtRoot | None, rows: slice) -> None:
        """Run all the steps. A chunk of several blocks is short, and so never pauses."""
        work, steps = self._workspace(lanes), run_steps.sized(self.time * len(cases.totals), self.semiring)
        pauses = not self._is_listed and len(cases.totals) <= lanes
        shared_from = _SHARED_CELLS if pauses else _NEVER
        budget, step, done = _CELLS_A_CALL // lanes if pauses else _NEVER, 0, 0
        while True:
            step, cells, shared = steps(self.semiring, self.program, work, cases, step, shared_from, budget)
            if step == FINISHED:
                break
            if shared:
                self._share(work, step - 1, shared, 1 if alone else thread_count())
            done += cells
            if not alone:
                progress.report("Passing messages", min(done * DENSE_TIME / self.time, 1.0))
        if at_root is not None and not math.isnan(cases.totals[0]):
            at_root(work, rows)
        if work.cells.nbytes + work.bounds.nbytes <= _KEPT_BYTES:
            self._spare.append((self.program, work))

    def _workspace(self, lanes: int) -> Workspace:
        try:
            program, old = self._spare.pop()
        except IndexError:
            program, old = None, None
        if old is not None and program is self.program and old.lanes.shape[1] == lanes:
            return old
        size, longest_axis = (
            int(self.blueprint.workspace_cells) * lanes,
            int(self.program.tree.lengths.max(initial=1)),
        )
        cells = old.cells if old is not None and len(old.cells) >= size else None
        scratch = old.scratch if old is not None and old.scratch.rows.shape[1] >= longest_axis else None
        # The old cells must go before larger ones are made.
        del old
        cells = aligned_empty(size) if cells is None else cells
        return make_workspace(self.program, self._leaf_bounds, cells, lanes, scratch or make_scratch(longest_axis))

    def _share(self, work: Workspace, step: int, cells: int, threads: int) -> None:
        longest_axis = work.scratch.rows.shape[1]
        threads = threads if longest_axis <= _LONGEST_SHARED else 1
        parts = threads * max(1, cells // (threads * _CELLS_A_CALL))
        run = run_part.sized(cells, self.semiring)

        def run_one(part: int) -> None:
            own = work if threads == 1 else work._replace(scratch=make_scratch(longest_axis))
            run(self.semiring, self.program, own, step, part, parts)

        for_each(run_one, range(parts), threads)
