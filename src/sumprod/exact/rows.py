"""The route for a batch whose rows each have their own blanks: its set-up, its cost, and its threads."""

import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, starts_of
from sumprod.algebra.semirings import LOG_SUM_PRODUCT, SUM_PRODUCT, Semiring
from sumprod.exact.blanks import answer_rows
from sumprod.exact.flat import FlatTables
from sumprod.exact.planning import NOTHING, Planner
from sumprod.exact.wiring import (
    BARREN,
    BLANK,
    LANES,
    TOO_LARGE,
    Entries,
    Rows,
    Space,
    Task,
    Wiring,
    make_space,
    space_bytes,
    wiring_of,
)
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each

# Fewer rows than this do not repay the set-up, if one plan could serve them all.
LEAST_ROWS = 8
_REHEARSED_ROWS = 32
# A row whose cliques pass this many cells gains more from a plan of its own than the planning costs.
_MOST_CELLS, _CELLS_A_NANOSECOND, _BYTES_A_CELL = 1 << 22, 1.0, 24
# Estimated nanoseconds for a variable or a link in the steps over lanes, and for a call.
_LANE_TIME, _TIME_A_CHUNK = 0.8, 2e6
# Each chunk of a round adds to counts of its own, so that their sum does not depend on the threads.
_CHUNKS_A_ROUND, _BYTES_OF_COUNTS = 16, 1 << 26
_LEAST_LOG, _MOST_ENTRIES = -700.0, 1 << 29
# With a larger share of targets, few parts are without one.
_FEW_TARGETS = 0.5
_NO_FLOATS = np.empty(0)


class Request(NamedTuple):
    """What is wanted of each row, besides its total."""

    targets: Ints = NOTHING
    chooses: bool = False  # The targets' best states with the rest summed out, in place of their beliefs.
    prunes: bool = False
    needs_totals: bool = True  # If not, a total tells only whether its row is possible.
    weights: Floats | None = None  # With these, the expected count of each entry of each table.


class Solved(NamedTuple):
    values: Floats | Ints
    totals: Floats
    counts: Floats
    left: Ints  # The rows that were too large, and have no answer yet.


class RowSolver:
    """Answers rows one by one in compiled code.

    `upwards` lists a Bayesian network's factors with children first, and is None for other graphs.
    """

    def __init__(
        self, planner: Planner, tables: FlatTables, upwards: Ints | None, planning_time: float, max_memory: float
    ) -> None:
        self._planner, self._tables, self._upwards = planner, tables, upwards
        self._graph, self._planning_time, self._max_memory = planner.whole.graph, planning_time, max_memory
        self._lane_time = _LANE_TIME * (len(self._graph.sizes) + len(self._graph.members))
        self._numbers: dict[Semiring, tuple[Entries, float] | None] = {}

    def solve(self, observed: Ints, request: Request, other_time: float) -> Solved | None:
        """Answer the rows that are small enough, or give None if a route that takes `other_time` a row is quicker."""
        graph, rows = self._graph, len(observed)
        width = len(request.targets) if request.chooses else int(graph.sizes[request.targets].sum())
        entries = int(self._tables.starts[-1])
        slots = 0 if request.weights is None else min(_CHUNKS_A_ROUND, 2 + _BYTES_OF_COUNTS // (8 * entries + 1))
        room = self._max_memory - 8.0 * (rows * (width + 1) + (slots + 2) * entries)
        lane_bytes = space_bytes(graph, min(rows, LANES))
        cells = int(min(_MOST_CELLS, _CELLS_A_NANOSECOND * self._planning_time, (room - lane_bytes) / _BYTES_A_CELL))
        if cells <= 0 or entries > _MOST_ENTRIES:
            return None

        wiring, task = self._task(request)
        sample = rehearsed(observed)
        times = self._run(wiring, task._replace(rehearsal=True), self._blank(sample, Request(), 0, 0), cells, 0.0, 1)
        fitting = times[times != TOO_LARGE]
        time = self._lane_time + float(fitting.mean()) if len(fitting) else math.inf
        if not self._is_quicker(time, len(fitting) / len(times), other_time):
            return None
        threads = int(room // (lane_bytes + _BYTES_A_CELL * cells))
        whole = self._blank(observed, request, width, slots * entries)
        totals = self._run(wiring, task, whole, cells, time, threads)
        counts = whole.counts.reshape(slots, entries).sum(axis=0) if slots else _NO_FLOATS
        values = whole.choices if request.chooses else whole.beliefs
        return Solved(values, totals, counts, np.flatnonzero(totals == TOO_LARGE))

    def _is_quicker(self, time: float, share: float, other_time: float) -> bool:
        """Whether to try each row here, given the `time` of the `share` of rows that fit. The rest cost both."""
        return share > 0 and time < share * other_time

    @staticmethod
    def _blank(observed: Ints, request: Request, width: int, counts: int) -> Rows:
        rows = len(observed)
        return Rows(
            observed,
            _NO_FLOATS if request.weights is None else np.array(request.weights, np.float64),
            np.empty(rows),
            np.zeros((rows, 0 if request.chooses else width)),
            np.zeros((rows, width if request.chooses else 0), np.int32),
            np.zeros(counts),
        )

    def _task(self, request: Request) -> tuple[Wiring, Task]:
        wiring, count = self._planner.wiring, len(self._graph.sizes)
        is_target = np.zeros(count, bool)
        is_target[request.targets] = True
        if request.chooses and not is_target.all():
            wiring = wiring_of(self._graph, wiring.ids[is_target[wiring.ids].argsort(kind="stable")])
        turns, columns = np.empty(count, np.uint32), np.full(count, -1)
        turns[wiring.ids] = np.arange(count)
        targets = turns[request.targets]
        if not request.chooses:
            columns[targets] = starts_of(wiring.sizes[targets])[:-1]
        upwards = self._upwards if request.prunes and self._upwards is not None else NOTHING
        codes = np.where(is_target[wiring.ids] | (len(upwards) == 0), BLANK, BARREN).astype(np.int32)
        codes[wiring.sizes == 1] = 0
        first_chosen = count - len(targets) * request.chooses
        skips = not request.needs_totals and len(targets) < count * _FEW_TARGETS
        harmless = turns[self._harmless if skips else NOTHING]
        return wiring, Task(codes, upwards.astype(np.uint32), harmless, targets, columns, first_chosen, False)

    @functools.cached_property
    def _harmless(self) -> Ints:
        graph, tables = self._graph, self._tables
        meets_zero = np.zeros(len(graph.sizes), bool)
        meets_zero[graph.members[tables.has_zero[tables.table_of].repeat(np.diff(graph.starts))]] = True
        return np.flatnonzero(~meets_zero)

    def _entries(self, semiring: Semiring) -> tuple[Entries, float] | None:
        """The tables, each divided by its peak, and the log of all that was taken out. None if they span too much."""
        if semiring not in self._numbers:
            tables, (logs, offset) = self._tables, self._levelled
            first_cells = tables.starts[tables.table_of].astype(np.uint32)
            if semiring.scaled and ((logs < _LEAST_LOG) & (logs > -np.inf)).any():
                self._numbers[semiring] = None
            else:
                plain = tables.potentials if self._upwards is not None else exp(logs)
                self._numbers[semiring] = Entries(first_cells, plain if semiring.scaled else logs, logs), offset
        return self._numbers[semiring]

    @functools.cached_property
    def _levelled(self) -> tuple[Floats, float]:
        tables = self._tables
        if self._upwards is not None:
            return tables.logs, 0.0
        peaks = np.maximum.reduceat(tables.logs, tables.starts[:-1])
        peaks[peaks == -np.inf] = 0.0
        return tables.logs - peaks.repeat(tables.lengths), float(peaks[tables.table_of].sum())

    def _run(self, wiring: Wiring, task: Task, whole: Rows, cells: int, time: float, threads: int) -> Floats:
        """Fill in all the rows, a chunk at a time, and give their totals."""
        count, size = len(whole.totals), int(self._tables.starts[-1])
        chunk = LANES * max(1, int(_TIME_A_CHUNK / (LANES * time + 1)))
        counts = whole.counts.reshape(-1, size) if len(whole.counts) else None
        spare: list[Space] = []
        finished: list[int] = []

        def run_chunk(first: int) -> None:
            part = whole.part(slice(first, first + chunk))
            part = part if counts is None else part._replace(counts=counts[first // chunk % len(counts)])
            try:
                space = spare.pop()
            except IndexError:
                space = make_space(wiring, min(count, LANES), cells)
            self._answer(wiring, task, space, part, time)
            spare.append(space)
            finished.append(len(part.totals))
            if count > chunk and counts is None:
                progress.report("Answering cases", min(len(finished) * chunk / count, 1.0))

        round_rows = count if counts is None else chunk * len(counts)
        for start in range(0, count, round_rows):
            for_each(run_chunk, range(start, min(start + round_rows, count), chunk), threads)
        return whole.totals

    def _answer(self, wiring: Wiring, task: Task, space: Space, rows: Rows, time: float) -> None:
        """Run in plain probabilities, and then in logs for the rows whose numbers left the range."""
        semiring = LOG_SUM_PRODUCT if self._entries(SUM_PRODUCT) is None else SUM_PRODUCT
        self._answer_in(semiring, wiring, task, space, rows, time)
        lost = np.flatnonzero(np.isnan(rows.totals))
        if len(lost):
            again = rows.part(lost)
            self._answer_in(LOG_SUM_PRODUCT, wiring, task, space, again, time)
            rows.totals[lost], rows.beliefs[lost], rows.choices[lost] = again.totals, again.beliefs, again.choices

    def _answer_in(self, semiring: Semiring, wiring: Wiring, task: Task, space: Space, rows: Rows, time: float) -> None:
        numbers = self._entries(semiring)
        assert numbers is not None
        work = len(rows.totals) * max(time, 50 * self._lane_time * task.rehearsal)
        answer_rows.sized(work, semiring)(semiring, wiring, numbers[0], task, space, rows)
        if numbers[1] and not task.rehearsal:
            rows.totals[:] += numbers[1]


def rehearsed(observed: Ints) -> Ints:
    """A few rows, evenly spread, from which the cost of all is estimated."""
    return np.ascontiguousarray(observed[:: -(-len(observed) // _REHEARSED_ROWS)])
