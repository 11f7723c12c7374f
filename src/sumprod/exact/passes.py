"""The two passes over a contraction tree, for a block of cases at a time.

With n contractions, steps 0 to n - 1 go to the root, and give the total. Steps n to 3n - 1 come back: two
for each contraction, from the last, one for each operand's gradient. The belief of a leaf is its value times
its gradient. A slot is a tensor's number for its value, and that plus the number of tensors for its gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, Records
from sumprod.algebra.semirings import Semiring
from sumprod.exact.contraction import (
    FEW_CELLS,
    LEFT,
    RESULT,
    RIGHT,
    Scratch,
    add_multiples,
    add_products,
    contract_blocked,
    contract_listed,
    describe_axes,
    fill,
    list_offsets,
)
from sumprod.exact.program import Program
from sumprod.exact.ranges import BOUNDS, bound_product, centre, product_fits
from sumprod.runtime import helper, inline, kernel, wide

FINISHED = -1
# Starting a step costs about as much as this many of its cells.
STEP_CELLS = 80
_LOG_2 = math.log(2)
# Rows of `Workspace.lanes`.
_TAKEN, _IGNORED, _ROOT = 0, 1, 2


class Workspace(NamedTuple):
    """All that a run writes. Each tensor's cells hold a number for each lane, side by side."""

    cells: Floats
    bounds: Records  # For each slot.
    needed: Flags  # Whether each tensor's gradient is.
    lanes: Floats  # For each lane: what scaling took out of the total, a place for what does not matter, the root.
    scratch: Scratch


class Cases(NamedTuple):
    """The evidence of a run, and its results, with a row for each case."""

    asked: Ints  # Those of the program's wanted leaves whose beliefs fill a row of answers.
    normalise: bool
    observed: Ints
    weight_starts: Ints  # Where each variable's soft evidence starts in a row, or -1. Empty if there is none.
    weights: Floats
    answers: Floats  # Must start as the semiring's zero.
    totals: Floats  # Must start as what was taken out of the weights. Ends as NaN if the range was too small.


def make_workspace(program: Program, leaf_bounds: Records, cells: Floats, lanes: int, scratch: Scratch) -> Workspace:
    bounds = np.zeros(2 * len(program.tree.tensors), BOUNDS)
    bounds[: len(leaf_bounds)] = leaf_bounds
    return Workspace(cells, bounds, np.empty(len(program.tree.tensors), bool), np.empty((3, lanes)), scratch)


@inline
def is_constant(program: Program, slot: int) -> bool:
    tree = program.tree
    return len(program.variables) <= slot < len(tree.tensors) - len(tree.contractions)


@inline
def locate(program: Program, slot: int, lanes: int) -> tuple[int, int, int]:
    """Where a slot starts and ends in its array, and its number of lanes."""
    tensors = program.tree.tensors
    width = 1 if is_constant(program, slot) else lanes
    entry = tensors[slot if slot < len(tensors) else slot - len(tensors)]
    start = entry["value"] if slot < len(tensors) else entry["gradient"]
    return start * width, (start + entry["size"]) * width, width


@inline
def _slots(program: Program, step: int) -> tuple[int, tuple[int, int, int], tuple[int, int, int]]:
    """A step's contraction, and the slots and the roles of its target and its two operands."""
    tensors, count = len(program.tree.tensors), len(program.tree.contractions)
    number = step if step < count else count - 1 - ((step - count) >> 1)
    contraction = program.tree.contractions[number]
    result, left, right = (
        tensors - count + number,
        wide(contraction["left"]),
        wide(contraction["right"]),
    )
    if step < count:
        return number, (result, left, right), (RESULT, LEFT, RIGHT)
    if (step - count) & 1:
        return number, (tensors + right, tensors + result, left), (RIGHT, RESULT, LEFT)
    return number, (tensors + left, tensors + result, right), (LEFT, RESULT, RIGHT)


@helper
def _make_room(semiring: Semiring, program: Program, work: Workspace, one: int, other: int, taken: int) -> bool:
    """Centre two tensors, and tell whether their product then fits. Constants were centred when loaded."""
    lanes = work.lanes.shape[1]
    for slot in (one, other):
        if not is_constant(program, slot):
            start, stop, _ = locate(program, slot, lanes)
            centre(semiring, work.cells[start:stop], lanes, work.bounds, slot, work.lanes[taken])
    return not semiring.scaled or product_fits(work.bounds, one, other)


@inline
def _prepare(semiring: Semiring, program: Program, work: Workspace, one: int, other: int, taken: int) -> bool:
    if semiring.shifted or (semiring.scaled and not product_fits(work.bounds, one, other)):
        return _make_room(semiring, program, work, one, other, taken)
    return True


@inline
def _contract(semiring: Semiring, program: Program, work: Workspace, step: int, part: int, parts: int) -> None:
    number, slots, roles = _slots(program, step)
    lanes = work.lanes.shape[1]
    start, stop, _ = locate(program, slots[0], lanes)
    target = work.cells[start:stop]
    start, stop, one_lanes = locate(program, slots[1], lanes)
    one = (program.constants if is_constant(program, slots[1]) else work.cells)[start:stop]
    start, stop, other_lanes = locate(program, slots[2], lanes)
    other = (program.constants if is_constant(program, slots[2]) else work.cells)[start:stop]

    if len(program.cell_starts):
        cells, start, stop = program.cells, program.cell_starts[number], program.cell_starts[number + 1]
    elif program.tree.contractions[number]["cells"] <= FEW_CELLS:
        count = describe_axes(program.tree, number, (1, 1, 1), work.scratch.axes)
        cells, start, stop = work.scratch.offsets, 0, list_offsets(work.scratch, count)
    else:
        # Constants are never targets, and a result or its gradient always has all the lanes.
        left_lanes = one_lanes if roles[0] == RESULT else lanes if roles[0] == LEFT else other_lanes
        widths = (lanes, left_lanes, lanes if roles[0] == RIGHT else other_lanes)
        count = describe_axes(program.tree, number, widths, work.scratch.axes)
        contract_blocked(semiring, (target, one, other), roles, work.scratch, count, part, parts)
        return
    at = (cells[roles[0], start:stop], cells[roles[1], start:stop], cells[roles[2], start:stop])
    fill(target, semiring.zero)
    if lanes == 1:
        contract_listed(semiring, target, one, other, at[0], at[1], at[2])
    else:
        _contract_lanes(semiring, (target, one, other), at, (lanes, one_lanes, other_lanes))


@helper
def _contract_lanes(
    semiring: Semiring,
    tensors: tuple[Floats, Floats, Floats],
    at: tuple[Ints, Ints, Ints],
    widths: tuple[int, int, int],
) -> None:
    """Contract over a list of cells, with each cell a row of lanes."""
    target, one, other = tensors
    at_target, at_one, at_other = at
    lanes, one_lanes, other_lanes = widths
    if one_lanes < other_lanes:
        one, other, at_one, at_other, one_lanes, other_lanes = (
            other,
            one,
            at_other,
            at_one,
            other_lanes,
            one_lanes,
        )
    for cell in range(len(at_target)):
        row = target[wide(at_target[cell]) * lanes :][:lanes]
        if other_lanes > 1:
            add_products(
                semiring,
                row,
                one[wide(at_one[cell]) * lanes :],
                other[wide(at_other[cell]) * lanes :],
            )
        elif one_lanes > 1:
            add_multiples(semiring, row, one[wide(at_one[cell]) * lanes :], other[at_other[cell]])
        else:
            fill(row, semiring.plus(row[0], semiring.times(one[at_one[cell]], other[at_other[cell]])))


@helper
def _enter_evidence(semiring: Semiring, program: Program, work: Workspace, cases: Cases, first_case: int) -> None:
    """Set the inputs. Lanes past the last case repeat it."""
    lanes, last_case = work.lanes.shape[1], len(cases.totals) - 1
    for lane in range(lanes):
        work.lanes[_TAKEN, lane] = program.log_scale + cases.totals[min(first_case + lane, last_case)]
    for leaf in range(len(program.variables)):
        variable, entry = program.variables[leaf], program.tree.tensors[leaf]
        weights_at = cases.weight_starts[variable] if len(cases.weight_starts) else -1
        for lane in range(lanes):
            case = min(first_case + lane, last_case)
            seen = cases.observed[case, variable]
            for cell in range(entry["value"], entry["value"] + entry["size"]):
                state = program.input_states[cell]
                weight = semiring.one if weights_at < 0 else cases.weights[case, weights_at + state]
                work.cells[cell * lanes + lane] = weight if (seen < 0) | (seen == state) else semiring.zero
        work.bounds[leaf]["low"] = work.bounds[leaf]["high"] = 0
        if weights_at >= 0 and semiring.scaled:
            values = work.cells[entry["value"] * lanes : (entry["value"] + entry["size"]) * lanes]
            centre(semiring, values, lanes, work.bounds, leaf, work.lanes[_TAKEN])


@helper
def _reach_root(semiring: Semiring, program: Program, work: Workspace, totals: Floats) -> None:
    """Write the totals, as logs in the package's own semirings, and start the pass back."""
    tensors, lanes = program.tree.tensors, work.lanes.shape[1]
    root = tensors[len(tensors) - 1]
    for lane in range(min(lanes, len(totals))):
        total, taken = work.cells[root["value"] * lanes + lane], work.lanes[_TAKEN, lane]
        if semiring.scaled:
            total = (math.log(total) if total > 0 else -math.inf) + taken * _LOG_2
        totals[lane] = total + taken if semiring.shifted else total
        work.lanes[_ROOT, lane] = work.cells[root["value"] * lanes + lane]
    if root["gradient"] >= 0:
        fill(work.cells[root["gradient"] * lanes :][:lanes], semiring.one)
        work.bounds[len(work.bounds) - 1]["low"] = work.bounds[len(work.bounds) - 1]["high"] = 0


@helper
def _read_beliefs(semiring: Semiring, program: Program, work: Workspace, answers: Floats, normalise: bool) -> bool:
    """Write value times gradient for each wanted leaf, either normalised or at its true scale."""
    lanes, done, skipped = work.lanes.shape[1], 0, 0
    for place in range(len(program.wanted)):
        leaf = program.wanted[place]
        back, columns = (
            leaf + len(work.needed),
            program.columns[done : done + program.tree.tensors[leaf]["size"]],
        )
        done += len(columns)
        if not work.needed[leaf]:
            skipped += program.first_columns[place + 1] - program.first_columns[place]
            continue
        if not _prepare(semiring, program, work, leaf, back, wide(_IGNORED)):
            return False
        start, stop, width = locate(program, leaf, lanes)
        value = (program.constants if is_constant(program, leaf) else work.cells)[start:stop]
        gradient = work.cells[locate(program, back, lanes)[0] :]
        for lane in range(min(lanes, len(answers))):
            total, own_lane = semiring.zero, min(lane, width - 1)
            for cell in range(len(columns)):
                belief = semiring.times(value[cell * width + own_lane], gradient[cell * lanes + lane])
                answers[lane, columns[cell] - skipped], total = belief, semiring.plus(total, belief)
            if total == semiring.zero or not (semiring.scaled or semiring.shifted):
                continue
            for column in columns:
                answers[lane, column - skipped] = _restore(
                    semiring, work, lane, answers[lane, column - skipped], total, normalise
                )
    return True


@inline
def _restore(semiring: Semiring, work: Workspace, lane: int, belief: float, total: float, normalise: bool) -> float:
    """Undo the scaling of a belief, given the total of its table, which at the true scale is the root's."""
    if normalise:
        return belief / total if semiring.scaled else belief - total
    root, taken = work.lanes[_ROOT, lane], work.lanes[_TAKEN, lane]
    if semiring.shifted:
        return belief - total + root + taken
    # The scale is a power of two, so counts stay whole numbers.
    exponent = math.log2(root) - math.log2(total) + taken
    return np.ldexp(belief, math.floor(min(exponent, 3000.0) + 0.5)) if exponent > -3000.0 else 0.0


@helper
def _mark_needed(program: Program, asked: Ints, needed: Flags) -> None:
    """Mark the tensors on the way from the root to the leaves that are asked about."""
    contractions = program.tree.contractions
    leaves = len(needed) - len(contractions)
    for leaf in range(leaves):
        needed[leaf] = False
    for leaf in asked:
        needed[leaf] = True
    for number in range(len(contractions)):
        needed[leaves + number] = needed[contractions[number]["left"]] | needed[contractions[number]["right"]]


@kernel
def run_steps(
    semiring: Semiring,
    program: Program,
    work: Workspace,
    cases: Cases,
    first: int,
    shared_from: int,
    budget: int,
) -> tuple[int, int, int]:
    """Run each block of cases from step `first` on. Returns the next step or FINISHED, and two counts of cells.

    A lone block pauses once its steps pass `budget` cells, the first count. It also pauses after preparing a
    step of `shared_from` cells or more, the second count: `run_part` must then do that step.
    """
    tensors, count, lanes = len(program.tree.tensors), len(program.tree.contractions), work.lanes.shape[1]
    done = 0
    if first == 0:
        _mark_needed(program, cases.asked, work.needed)
    for first_case in range(0, len(cases.totals), lanes):
        in_range, totals = True, cases.totals[first_case : first_case + lanes]
        if first == 0:
            _enter_evidence(semiring, program, work, cases, first_case)
        for step in range(first, 3 * count):
            if step == count:
                _reach_root(semiring, program, work, totals)
                if len(cases.asked) == 0:
                    break
            number, (target, one, other), _ = _slots(program, step)
            if step >= count and not work.needed[target - tensors]:
                continue
            in_range = _prepare(semiring, program, work, one, other, _TAKEN if step < count else _IGNORED)
            if not in_range:
                break
            cells = program.tree.contractions[number]["cells"]
            if semiring.scaled:
                bound_product(work.bounds, target, one, other, cells)
            done += cells + STEP_CELLS
            if cells >= shared_from:
                return step + 1, done, cells
            _contract(semiring, program, work, step, wide(0), wide(1))
            if done > budget:
                return step + 1, done, 0
        if not (in_range and _read_beliefs(semiring, program, work, cases.answers[first_case:], cases.normalise)):
            fill(totals, math.nan)
    return FINISHED, done, 0


@kernel
def run_part(semiring: Semiring, program: Program, work: Workspace, step: int, part: int, parts: int) -> None:
    """Do one thread's share of a step that `run_steps` has prepared."""
    _contract(semiring, program, work, step, part, parts)
