"""The loopy engines' kernels: sweeps, and the sums that bounds and free energies are made of."""

import math
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.beliefs import collect
from sumprod.loopy.layout import EVERY_POSITION, Program
from sumprod.loopy.messages import Numbers, Scratch, Settings, State, send, work_out
from sumprod.loopy.rules import fill
from sumprod.runtime import helper, kernel, wide

RUNNING, CONVERGED, STALLED, EXHAUSTED, IMPOSSIBLE, OUT_OF_RANGE = range(6)
PROGRESS = np.dtype(
    [
        ("status", np.int64),
        ("sweeps", np.int64),
        ("limit", np.int64),
        ("residual", np.float64),
        ("mark", np.float64),  # The residual to improve on.
        ("marked_at", np.int64),
    ]
)
# A residual has improved once it is this fraction of the mark.
IMPROVEMENT = 0.7


class Goal(NamedTuple):
    """When a case stops."""

    tolerance: float  # Negative if no residual is enough.
    patience: int  # Sweeps with no improvement.


@helper
def _move_anchors(state: State, entry: Any, goal: Goal) -> None:
    """Start a double loop's next outer round, once the inner one has improved or the patience has run out.

    The mark is the inner loop's first residual. If none is measured, only the patience counts.
    """
    waited = entry["sweeps"] - entry["marked_at"]
    if waited == 1:
        entry["mark"] = entry["residual"]
    if waited >= goal.patience or entry["residual"] < IMPROVEMENT * entry["mark"]:
        entry["marked_at"] = entry["sweeps"]
        for cell in range(len(state.anchors)):
            state.anchors[cell] = state.beliefs[cell]


@helper
def _judge(state: State, worst: Floats, progress: Records, goal: Goal) -> None:
    """End a sweep: take each case's residual from its lanes, and stop the cases that are done."""
    cases = len(progress)
    for case in range(cases):
        entry, residual = progress[case], 0.0
        for lane in range(case, len(worst), cases):
            residual = max(residual, worst[lane])
        if entry["status"] != RUNNING:
            continue
        entry["sweeps"], entry["residual"] = entry["sweeps"] + 1, residual
        if len(state.anchors):
            _move_anchors(state, entry, goal)
        elif residual <= IMPROVEMENT * entry["mark"]:
            entry["mark"], entry["marked_at"] = residual, entry["sweeps"]
        if residual == math.inf:
            entry["status"] = OUT_OF_RANGE
        elif state.impossible[case]:
            entry["status"] = IMPOSSIBLE
        elif residual <= goal.tolerance:
            entry["status"] = CONVERGED
        elif entry["sweeps"] >= entry["limit"]:
            entry["status"] = EXHAUSTED
        elif entry["sweeps"] - entry["marked_at"] > goal.patience and len(state.anchors) == 0:
            entry["status"] = STALLED
        else:
            continue
        state.stopped[0] += 1
        for lane in range(case, len(state.frozen), cases):
            state.frozen[lane] = 1
    for lane in range(len(worst)):
        worst[lane] = 0


@kernel
def sweep(
    arithmetic: Arithmetic,
    program: Program,
    numbers: Numbers,
    state: State,
    scratch: Scratch,
    settings: Settings,
    phases: tuple[int, int, int],
    share: tuple[int, int],
    progress: Records,
    goal: Goal,
    sweeps: int,
) -> None:
    """Run `range(*phases)` up to `sweeps` times, or until every case has stopped.

    Phase 2s sends stage s's messages, and phase 2s + 1 collects its beliefs. The phase after those judges the sweep.
    `share` is (part, parts): this thread's share of each phase.
    """
    for _ in range(sweeps):
        for phase in range(phases[0], phases[1], phases[2]):
            if phase == 2 * len(program.stages):
                _judge(state, scratch.worst, progress, goal)
                if state.stopped[0] == len(progress):
                    return
                continue
            stage = program.stages[phase >> 1]
            if phase & 1:
                collect(arithmetic, program, numbers, state, scratch, settings, stage, share)
                continue
            tasks = program.tasks[stage["sends"] : stage["sends_stop"]]
            for task in tasks[len(tasks) * share[0] // share[1] : len(tasks) * (share[0] + 1) // share[1]]:
                send(
                    arithmetic, program, numbers, state, scratch, settings, wide(task["block"]), wide(task["position"])
                )


@helper
def _add_remainders(slots: Ints, place: int, row: Floats, cases: int, remainders: Floats) -> None:
    for factor in range(len(slots)):
        cell = (2 * wide(slots[factor]) + place) * cases
        for case in range(cases):
            remainders[cell + case] += row[factor * cases + case]


@kernel
def reparameterise(
    arithmetic: Arithmetic,
    program: Program,
    numbers: Numbers,
    state: State,
    scratch: Scratch,
    parent_weights: Floats,
    totals: Floats,
    remainders: Floats,
) -> None:
    """Split the log score of every assignment into a constant, conditionals of the factors' beliefs, and remainders.

    With Z the sum, or maximum, of a factor's potential ** (1 / weight) times its cavities, and b that over Z:

        totals[case] += weight * log Z
        remainders[variable, state] += parent_weight * log b(state) - weight * log cavity(state)

    `parent_weights` lies like the slots, or is empty for zeros. State s of a variable is at twice its slot, plus s.
    Under mean field Z is the expected log potential, and is added as it is.
    """
    cases = len(totals)
    for number in range(len(program.blocks)):
        work_out(arithmetic, program, numbers, state, scratch, number, wide(EVERY_POSITION))
        block = program.blocks[number]
        shape, count, lanes = (
            program.structure[block["structure"] :][: block["arity"]],
            block["count"],
            block["count"] * cases,
        )
        all_rows = 0
        for states in shape:
            all_rows += states
        cavities, messages, log_z = scratch.rows, scratch.rows[all_rows * lanes :], scratch.rows[2 * all_rows * lanes :]
        fill(log_z, lanes, arithmetic.zero)
        for place in range(shape[0]):
            cavity, message = cavities[place * lanes :], messages[place * lanes :]
            for lane in range(lanes):
                log_z[lane] = arithmetic.plus(log_z[lane], arithmetic.times(cavity[lane], message[lane]))
        if not arithmetic.averages:
            for lane in range(lanes):
                log_z[lane] = arithmetic.to_log(log_z[lane])
            for cell in range((2 if len(parent_weights) else 1) * all_rows * lanes):
                cavities[cell] = arithmetic.to_log(cavities[cell])
        weights, parents, row = log_z[lanes:], log_z[2 * lanes :], 0
        for factor in range(count):
            weight = numbers.weights[block["first"] + factor] if len(numbers.weights) else 1.0
            for case in range(cases):
                weights[factor * cases + case] = weight
                totals[case] += weight * log_z[factor * cases + case]
        for position in range(0 if arithmetic.averages else len(shape)):
            first = block["slots"] + position * count
            for factor in range(count):
                fill(parents[factor * cases :], cases, parent_weights[first + factor] if len(parent_weights) else 0.0)
            for place in range(shape[position]):
                cavity, message = cavities[row * lanes :], messages[row * lanes :]
                for lane in range(lanes):
                    belief = parents[lane] * (cavity[lane] + message[lane] - log_z[lane]) if parents[lane] > 0 else 0.0
                    cavity[lane] = -math.inf if cavity[lane] == -math.inf else belief - weights[lane] * cavity[lane]
                _add_remainders(program.slots[first : first + count], place, cavity, cases, remainders)
                row += 1
