"""Running a loaded program on cases: lanes, threads, and calls short enough for Ctrl-C."""

import functools
import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records, exp, starts_of
from sumprod.algebra.semirings import Semiring
from sumprod.exact.compression import compressed
from sumprod.exact.contraction import Scratch, make_scratch
from sumprod.exact.flat import FlatTables, Values, encoded, scaled_exp
from sumprod.exact.passes import Cases, Workspace, make_workspace, run_part, run_steps
from sumprod.exact.planning import NOTHING, Blueprint
from sumprod.exact.program import Program, load
from sumprod.exact.storage import place_tensors
from sumprod.model.evidence import Findings
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each, thread_count

# Estimated nanoseconds for a multiplication and for a contraction's three steps, dense and compressed.
DENSE_TIME, DENSE_STEP_TIME = 0.5, 150.0
_LISTED_TIME, _LISTED_STEP_TIME = 0.9, 50.0

_MOST_LANES = 32
# Lanes help while the workspace stays in cache. Larger tensors fill the vectors by themselves.
_LANE_BYTES = 16e6
_KEPT_BYTES = 64e6
# A contraction with this many cells is worth waking another thread for.
_SHARED_CELLS = 1 << 18
_CELLS_A_PART = 1 << 24
_NEVER = 1 << 62
_TIME_A_CALL, _TIME_A_CHUNK = 1e8, 2e6

_NO_WEIGHTS = np.empty((0, 0))

# Is called with a workspace, and the cases that it holds, once they have reached the root.
AtRoot = Callable[[Workspace, slice], None]


class Runner:
    """A program with its numbers, in one semiring."""

    def __init__(
        self, semiring: Semiring, blueprint: Blueprint, program: Program, leaf_bounds: Records
    ) -> None:
        self.semiring, self.blueprint, self.program, self._leaf_bounds = (
            semiring,
            blueprint,
            program,
            leaf_bounds,
        )
        self._count = len(program.tree.contractions)
        self._stop = 3 * self._count + 1
        self._columns = int(blueprint.first_columns[-1])
        self._longest_axis = int(program.tree.lengths.max(initial=1))
        listed = len(program.cell_starts) > 0
        self.time = blueprint.operations * (_LISTED_TIME if listed else DENSE_TIME)
        self.time += self._count * (_LISTED_STEP_TIME if listed else DENSE_STEP_TIME)
        self._is_small = listed or (blueprint.operations < _SHARED_CELLS and self.time < _TIME_A_CALL)
        self._spare: list[Workspace] = []

    @classmethod
    def loaded(cls, semiring: Semiring, blueprint: Blueprint, tables: FlatTables, values: Values) -> "Runner":
        return cls(semiring, blueprint, *load(semiring, blueprint, tables, values))

    def compressed(self) -> "Runner":
        """The same sum-product program, over only the cells that can be non-zero."""
        program = compressed(self.program)
        place = place_tensors.sized(30 * len(program.tree.tensors))
        cells, _, operations = place(program.tree, len(program.variables), program.wanted, False)
        blueprint = self.blueprint._replace(tree=program.tree, workspace_cells=cells, operations=operations)
        return Runner(self.semiring, blueprint, program, self._leaf_bounds)

    def run(
        self,
        findings: Findings,
        room: float,
        beliefs: bool = True,
        normalise: bool = True,
        at_root: AtRoot | None = None,
    ) -> tuple[Floats, Floats, bool]:
        """Give the answers, the totals, and whether every case stayed in range. Those that did not total NaN.

        `room` is the bytes that further lanes and threads may take.
        """
        count = len(findings.observed)
        answers = np.zeros((count, self._columns if beliefs else 0))
        if self.semiring.zero:
            answers.fill(self.semiring.zero)
        if len(findings.weighed):
            cases = Cases(findings.observed, *self._weights(findings, answers))
        else:
            cases = Cases(findings.observed, NOTHING, _NO_WEIGHTS, answers, np.zeros(count))
        if count == 1 and self._is_small and at_root is None:
            work = self._workspace(1)
            steps = run_steps.sized(self.time)
            in_range = steps(self.semiring, self.program, work, cases, normalise, 0, self._stop, _NEVER)
            self._spare.append(work)
            return answers, cases.totals, in_range and not math.isnan(cases.totals[0])
        self._run_many(cases, room, normalise, at_root)
        return answers, cases.totals, not np.isnan(cases.totals).any()

    def _weights(self, findings: Findings, answers: Floats) -> tuple[Ints, Floats, Floats, Floats]:
        counts = np.diff(self.blueprint.fit.state_starts)
        starts = np.full(len(counts), -1)
        starts[findings.weighed] = starts_of(counts[findings.weighed])[:-1]
        if self.semiring.scaled:
            weights, exponents, intact = scaled_exp(findings.log_weights, counts[findings.weighed])
            return starts, weights, answers, np.where(intact, exponents.sum(axis=1), math.nan)
        weights = encoded(
            self.semiring, findings.log_weights if self.semiring.logs else exp(findings.log_weights)
        )
        return starts, np.ascontiguousarray(weights), answers, np.zeros(len(answers))

    def _workspace(self, lanes: int) -> Workspace:
        try:
            work = self._spare.pop()
            if work.lanes.shape[1] == lanes:
                return work
        except IndexError:
            pass
        cells = int(self.blueprint.workspace_cells)
        return make_workspace(self.program, self._leaf_bounds, cells, lanes, self._longest_axis)

    def _run_many(self, cases: Cases, room: float, normalise: bool, at_root: AtRoot | None) -> None:
        count, size = len(cases.totals), 8.0 * self.blueprint.workspace_cells + 1
        lanes = int(min(_MOST_LANES, count, min(_LANE_BYTES, size + room) // size))
        lanes = 1 if lanes < 4 else lanes if lanes == count else 1 << (lanes.bit_length() - 1)
        threads = 1 + int(max(room - (lanes - 1) * size, 0) // (lanes * size))
        if at_root is not None or self.time * lanes > _TIME_A_CHUNK:
            chunk = lanes
        else:
            chunk = lanes * int(4 * _TIME_A_CHUNK // (self.time * lanes))
        # Threads go to the cases if there are several chunks of them, and else to large contractions.
        by_case = count > chunk and threads > 1
        done: list[int] = []

        def run_chunk(first: int) -> None:
            rows = slice(first, first + chunk)
            part = Cases(
                cases.observed[rows],
                cases.weight_starts,
                cases.weights[rows],
                cases.answers[rows],
                cases.totals[rows],
            )
            work = self._workspace(lanes)
            if self._run_block(work, part, normalise, alone=by_case) and at_root is not None:
                at_root(work, rows)
            if lanes * size <= _KEPT_BYTES:
                self._spare.append(work)
            done.append(first)
            if count > chunk:
                progress.report("Answering cases", min(len(done) * chunk / count, 1.0))

        for_each(run_chunk, range(0, count, chunk), threads)

    def _run_block(self, work: Workspace, cases: Cases, normalise: bool, alone: bool) -> bool:
        """Run all steps, pausing for the large ones. Only a small program may have more cases than lanes."""
        steps = run_steps.sized(self.time * len(cases.totals))
        if self._is_small or len(cases.totals) > work.lanes.shape[1]:
            return steps(self.semiring, self.program, work, cases, normalise, 0, self._stop, _NEVER)
        first, scratches = 0, [work.scratch]
        for step, cells, fraction in self._pauses:
            if step >= self._count and not cases.answers.shape[1]:
                break
            if not steps(self.semiring, self.program, work, cases, normalise, first, step + 1, _SHARED_CELLS):
                return False
            if cells >= _SHARED_CELLS:
                self._share(work, scratches, step, cells, 1 if alone else thread_count())
            if not alone:
                progress.report("Passing messages", fraction)
            first = step + 1
        return steps(self.semiring, self.program, work, cases, normalise, first, self._stop, _SHARED_CELLS)

    def _share(self, work: Workspace, scratches: list[Scratch], step: int, cells: int, threads: int) -> None:
        parts = threads * max(1, cells // (threads * _CELLS_A_PART))
        part_of = run_part.sized(cells)

        def run(part: int) -> None:
            try:
                scratch = scratches.pop()
            except IndexError:
                scratch = make_scratch(self._longest_axis)
            part_of(self.semiring, self.program, work._replace(scratch=scratch), step, part, parts)
            scratches.append(scratch)

        for_each(run, range(parts), threads)

    @functools.cached_property
    def _pauses(self) -> list[tuple[int, int, float]]:
        """The steps after which Python takes over: each with its cells, and the fraction then done."""
        tensors, contractions = self.program.tree.tensors, self.program.tree.contractions
        if self.time < _TIME_A_CALL and contractions["cells"].max() < _SHARED_CELLS:
            return []
        needed = tensors["gradient"] >= 0
        back = contractions["cells"][:, np.newaxis] * np.stack(
            [needed[contractions[side]] for side in ("left", "right")], 1
        )
        cells = np.append(contractions["cells"], back[::-1])
        elapsed = np.cumsum(cells * DENSE_TIME + DENSE_STEP_TIME / 3)
        due = elapsed.searchsorted(np.arange(_TIME_A_CALL, elapsed[-1], _TIME_A_CALL))
        steps = np.union1d(np.flatnonzero(cells >= _SHARED_CELLS), due)
        return list(
            zip(steps.tolist(), cells[steps].tolist(), (elapsed[steps] / elapsed[-1]).tolist(), strict=True)
        )
