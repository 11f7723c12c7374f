"""Where messages and beliefs lie, and the order in which a sweep updates them.

Factors lie in blocks of one family. A block's arrays have a row for each state or parameter, and along a row a
lane for each factor and case. A variable has a slot for each state, or one slot for the ratio of its two states.

A sweep is a list of stages. A stage first sends messages, each task from one block to one position of its scopes or
to all, and then collects the beliefs of its variables. Factors share a block only if their variables' stages match.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records, runs, starts_of
from sumprod.errors import TooLargeError
from sumprod.loopy.families import TABLE, Families, Family
from sumprod.runtime import kernel

EVERY_POSITION = -1

_BLOCK_FIELDS = "rule arity count structure first slots messages parameters columns shared cost"
BLOCK = np.dtype([(name, np.int64) for name in _BLOCK_FIELDS.split()])
# `row` is the position's first row of messages. Its variables' slots lie from `low` to `high`.
TASK = np.dtype(
    [("block", np.int32), ("position", np.int32), ("row", np.int32), ("low", np.uint32), ("high", np.uint32)]
)
# A stage's tasks that send and that collect, and its runs.
STAGE = np.dtype([(name, np.int64) for name in "sends sends_stop collects collects_stop runs runs_stop".split()])  # noqa: SIM905
# Consecutive variables of one stage with the same number of slots.
RUN = np.dtype([("start", np.int64), ("stop", np.int64), ("slots", np.int64), ("is_ratio", np.int64)])

_BLOCK_BYTES, _LEAST_LANES, _MOST_LANES = 96_000, 8, 512
# A shared table with weights is repeated for each factor, unless that would take more cells than this.
MOST_REPEATED = 100_000
# Estimated nanoseconds.
_CELL_TIME, _TASK_TIME = 1.5, 600.0


class Program(NamedTuple):
    """The part of a layout that kernels read."""

    blocks: Records
    structure: Ints
    slots: Ints  # uint32: for each block and position, the first slot of each factor's variable.
    tasks: Records
    stages: Records
    runs: Records
    ratios: bool


class Schedule(NamedTuple):
    """Each variable's stage, or None to update all at once."""

    stage_of: Ints | None
    # Go down through the stages and then up, sending only the messages that can have changed.
    both_ways: bool = False
    sends_all: bool = False  # Send the others too, as a start that has no messages needs.


class Placed(NamedTuple):
    """Where one family lies."""

    order: Ints  # Its factors, in the order of its blocks.
    block_starts: Ints
    first_block: int
    rows: Ints  # Where each position's rows of messages start, and then their number.
    by_weight: bool  # Whether the factors of a block have one weight, so that they can still share a table.


class Layout:
    """A program for `cases` cases at a time, with what is needed to move arrays in and out of its order."""

    def __init__(
        self, families: Families, schedule: Schedule, cases: int, ratios: bool, weights: Floats | None
    ) -> None:
        self.weights = weights
        self.families, self.schedule, self.cases, self.ratios = families, schedule, cases, ratios
        sizes = families.sizes
        self.stage_of = np.zeros(len(sizes), np.int32) if schedule.stage_of is None else schedule.stage_of
        self.slot_counts = np.where(ratios & (sizes == 2), 1, sizes).astype(np.int32)
        self.slot_of, variable_runs, run_stages = self._place_variables()
        self.slot_count = int(self.slot_counts.sum())
        if self.slot_count >= 1 << 32:
            raise TooLargeError(f"The variables have {self.slot_count:,} states in all. The limit is 2^32.")
        self.placed: list[Placed] = []
        self.message_count = self.lanes = self.scratch_size = 0
        blocks, tasks = [np.empty(0, BLOCK)], [np.empty(0, TASK)]
        slots: list[Ints] = [np.empty(0, np.uint32)]
        task_stages: list[Ints] = []
        self._used = dict.fromkeys(("blocks", "structure", "slots"), 0)
        for family in families.families:
            own_blocks, own_slots, own_tasks, own_stages = self._place(family)
            blocks.append(own_blocks)
            slots.append(own_slots)
            tasks.append(own_tasks)
            task_stages.append(own_stages)
        structure = np.concatenate([np.empty(0, np.int64), *(family.structure for family in families.families)])
        all_blocks = np.concatenate(blocks)
        all_tasks, stages = self._stages(np.concatenate(tasks), task_stages, run_stages)
        self.program = Program(all_blocks, structure, np.concatenate(slots), all_tasks, stages, variable_runs, ratios)
        self._estimate()

    def _place_variables(self) -> tuple[Ints, Records, Ints]:
        sizes = self.families.sizes
        keys = self.stage_of.astype(np.int64) * (int(sizes.max(initial=0)) + 1) + sizes
        order = _sorted(keys)
        starts, slot_of = starts_of(self.slot_counts[order]), np.empty(len(sizes), np.uint32)
        slot_of[order] = starts[:-1]
        edges = _changes(keys[order])
        found = np.empty(len(edges) - 1, RUN)
        found["start"], found["stop"], leaders = starts[edges[:-1]], starts[edges[1:]], order[edges[:-1]]
        found["slots"], found["is_ratio"] = self.slot_counts[leaders], self.slot_counts[leaders] < sizes[leaders]
        return slot_of, found, self.stage_of[leaders]

    def _place(self, family: Family) -> tuple[Records, Ints, Records, Ints]:
        """Cut a family into blocks. Gives them, their slots, a task for each position, and those tasks' stages."""
        arity = len(family.shape)
        rows = 2 * sum(family.shape) + family.work_rows + 1
        fitting = _BLOCK_BYTES / 8 / (rows + family.cost // (1 if family.rule == TABLE else 8))
        lanes = 1 << int(math.log2(min(max(fitting, _LEAST_LANES), _MOST_LANES)))
        most = min(max(lanes // self.cases, 1), len(family.scopes))
        by_weight = self.weights is not None and family.cost > 8 and family.cost * len(family.scopes) > MOST_REPEATED
        order, edges = self._order(family, by_weight)
        pieces = -(-np.diff(edges) // most)
        block_starts = np.append(edges[:-1].repeat(pieces) + most * runs(0 * pieces, pieces), len(order))
        message_rows = starts_of(self.slot_counts[family.scopes[0]])
        placed = Placed(order.astype(np.int32), block_starts, self._used["blocks"], message_rows, by_weight)
        self.placed.append(placed)
        self.lanes = max(self.lanes, most * self.cases)
        self.scratch_size = max(self.scratch_size, rows * most * self.cases)

        blocks, firsts = np.zeros(len(block_starts) - 1, BLOCK), block_starts[:-1]
        blocks["rule"], blocks["arity"], blocks["count"] = family.rule, arity, np.diff(block_starts)
        blocks["structure"], blocks["first"] = self._used["structure"], family.first + firsts
        blocks["slots"] = self._used["slots"] + arity * firsts
        blocks["messages"] = self.message_count + message_rows[-1] * firsts
        blocks["cost"] = blocks["count"] * self.cases * family.cost
        self.message_count += int(message_rows[-1]) * len(order)
        for name, used in (
            ("blocks", len(blocks)),
            ("structure", len(family.structure)),
            ("slots", arity * len(order)),
        ):
            self._used[name] += used

        slots = interleaved(placed, self.slot_of[family.scopes])
        tasks: Records = np.empty((len(blocks), arity), TASK)
        tasks["block"], tasks["position"] = placed.first_block + np.arange(len(blocks))[:, np.newaxis], np.arange(arity)
        row_starts = (arity * firsts[:, np.newaxis] + np.arange(arity) * blocks["count"][:, np.newaxis]).ravel()
        tasks["row"], tasks = message_rows[:-1], tasks.ravel()
        tasks["low"], tasks["high"] = np.minimum.reduceat(slots, row_starts), np.maximum.reduceat(slots, row_starts)
        return blocks, slots, tasks, self.stage_of[family.scopes[order[firsts]]]

    def _order(self, family: Family, by_weight: bool) -> tuple[Ints, Ints]:
        """Sort factors by their variables' stages, and by weight if asked. Also gives where those change."""
        scopes, count = family.scopes, len(family.scopes)
        order = np.arange(count)
        if (scopes[1:4096] == scopes[: min(count, 4096) - 1]).any(axis=1).sum() > min(count, 4096) / 2:
            # Neighbouring lanes that share a variable would wait for each other in collecting its belief.
            step = next(step for step in range(int(0.618 * count), 2 * count + 2) if math.gcd(step, count) == 1)
            order = order * step % count
        if self.schedule.stage_of is None and not by_weight:
            return order, np.array([0, count])
        keys, stages = np.zeros(count, np.int64), int(self.stage_of.max()) + 1
        if by_weight and self.weights is not None:
            keys = np.unique(self.weights[family.first : family.first + count], return_inverse=True)[1]
        for column in scopes.T:
            if keys.max() > (1 << 62) // stages:
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * stages + self.stage_of[column]
        order = order[_sorted(keys[order])]
        return order, _changes(keys[order])

    def _stages(self, tasks: Records, task_stages: list[Ints], run_stages: Ints) -> tuple[Records, Records]:
        """Put tasks in the order of their stages, and list the stages of a sweep."""
        stage_of = np.concatenate([np.empty(0, np.int32), *task_stages], axis=None)
        numbers = np.arange(int(self.stage_of.max(initial=0)) + 2)
        if self.schedule.stage_of is None:
            sends = tasks[tasks["position"] == 0]
            sends["position"] = EVERY_POSITION
            stage = (len(tasks), len(tasks) + len(sends), 0, len(tasks), 0, len(run_stages))
            return np.concatenate([tasks, sends]), np.array([stage], STAGE)
        # Within a stage come the tasks whose variable is its factors' first, then the middle ones, then the last.
        places = [
            1 + (each == each.max(1, keepdims=True)) - (each == each.min(1, keepdims=True)) for each in task_stages
        ]
        keys = 3 * stage_of.astype(np.int64) + np.concatenate([np.empty(0, int), *places], axis=None)
        order = _sorted(keys)
        starts = keys[order].searchsorted(np.arange(3 * numbers[-1] + 1))
        stages = np.empty(len(numbers) - 1, STAGE)
        stages["sends"] = stages["collects"] = starts[:-1:3]
        stages["sends_stop"] = stages["collects_stop"] = starts[3::3]
        stages["runs"], stages["runs_stop"] = (
            run_stages.searchsorted(numbers[:-1]),
            run_stages.searchsorted(numbers[1:]),
        )
        if self.schedule.both_ways:
            down = stages.copy()
            if not self.schedule.sends_all:
                down["sends_stop"], stages["sends"] = starts[2::3], starts[1::3]
            stages = np.concatenate([down[::-1], stages])
        return tasks[order], stages

    def stages_once_through(self) -> Records:
        """The stages of a two-way schedule going up once, with every message sent."""
        stages = self.program.stages[len(self.program.stages) // 2 :].copy()
        stages["sends"] = stages["collects"]
        return stages

    @functools.cached_property
    def state_signs(self) -> Ints:
        """For all states end to end: -1 and 1 for the two that share a ratio, and else 0."""
        sizes = self.families.sizes
        signs = (self.slot_counts < sizes).astype(np.int8).repeat(sizes)
        signs[starts_of(sizes)[:-1]] *= -1
        return signs

    @functools.cached_property
    def state_slots(self) -> Ints:
        slots = self._from_each(self.slot_of, np.uint32)
        slots -= self.state_signs > 0
        return slots

    @property
    def remainder_places(self) -> Ints:
        return self._from_each(2 * self.slot_of.astype(np.int64), np.int64)

    def _from_each(self, firsts: Ints, kind: type[np.integer]) -> Ints:
        """`runs` over the variables' states, with one array of that length. Unsigned steps back wrap round."""
        sizes = self.families.sizes
        steps = np.ones(int(sizes.sum()), kind)
        steps[starts_of(sizes)[:-1]] = firsts - np.append(0, (firsts + sizes - 1)[:-1]).astype(kind)
        return np.cumsum(steps, out=steps, dtype=kind)

    def cell_places(self, family: int, columns: int, factors: Ints) -> Ints:
        """Where `interleaved` puts the rows of some factors."""
        starts, ranks = self.placed[family].block_starts, self._ranks[family][factors]
        blocks = starts.searchsorted(ranks, side="right") - 1
        firsts, counts = starts[blocks], starts[blocks + 1] - starts[blocks]
        return ((columns - 1) * firsts + ranks)[:, np.newaxis] + np.arange(columns) * counts[:, np.newaxis]

    @functools.cached_property
    def _ranks(self) -> list[Ints]:
        ranks = [np.empty_like(placed.order) for placed in self.placed]
        for own, placed in zip(ranks, self.placed, strict=True):
            own[placed.order] = np.arange(len(own), dtype=own.dtype)
        return ranks

    def _estimate(self) -> None:
        """Each phase's cost in cells, and whether threads can share it."""
        tasks, stages, blocks = self.program.tasks, self.program.stages, self.program.blocks
        of_task = blocks[tasks["block"]]
        entries = (
            of_task["count"]
            * self.cases
            * self.program.structure[of_task["structure"] + np.maximum(tasks["position"], 0)]
        )
        sending = (of_task["cost"] + 2 * entries) * np.where(tasks["position"] < 0, of_task["arity"], 1)

        def by_stage(values: Ints, field: str) -> Ints:
            totals = starts_of(values)
            return totals[stages[field + "_stop"]] - totals[stages[field]]

        slots = by_stage(self.program.runs["stop"] - self.program.runs["start"], "runs")
        collecting = by_stage(2 * entries, "collects") + 2 * self.cases * slots
        self.phase_costs = np.stack([by_stage(sending, "sends"), collecting], axis=1).ravel()
        self.cost = float(self.phase_costs.sum()) + 20 * len(tasks)
        self.sweep_time = _CELL_TIME * self.cost + _TASK_TIME * len(tasks)
        # Each thread reads every task that reaches into its slots, so sharing needs tasks that are local.
        spans = by_stage(tasks["high"].astype(np.int64) - tasks["low"], "collects")
        is_local = 4 * spans <= slots * (stages["collects_stop"] - stages["collects"])
        self.phase_splits = np.stack([np.ones_like(is_local), is_local | (self.cases > 1)], axis=1).ravel()

    def by_slot(self, per_variable: Floats) -> Floats:
        """Repeat a number for each variable over its slots."""
        spread = np.empty(self.slot_count)
        spread[runs(self.slot_of, self.slot_counts)] = per_variable.repeat(self.slot_counts)
        return spread


def _sorted(keys: Ints) -> Ints:
    """A stable order. NumPy sorts short integers by radix, in linear time."""
    return np.argsort(keys.astype(np.uint16) if keys.max(initial=0) < 1 << 16 else keys, kind="stable")


def _changes(keys: Ints) -> Ints:
    """Where runs of equal keys start, and then where the last ends."""
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True] * bool(len(keys))]))


def interleaved(placed: Placed, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Turn a row for each factor of a family into its blocks' order: block, column, factor."""
    out = np.empty(rows.size, rows.dtype) if out is None else out
    _interleave.sized(2 * rows.size)(np.require(rows, out.dtype, ["C", "W"]), placed.order, placed.block_starts, out)
    return out


@kernel
def _interleave(rows: np.ndarray, order: Ints, block_starts: Ints, out: np.ndarray) -> None:
    columns = rows.shape[1]
    for block in range(len(block_starts) - 1):
        factors = order[block_starts[block] : block_starts[block + 1]]
        cells = out[columns * block_starts[block] :]
        for lane in range(len(factors)):
            for column in range(columns):
                cells[column * len(factors) + lane] = rows[factors[lane], column]
