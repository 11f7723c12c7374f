"""The kernel over rows, and the steps of it that take a block of rows as lanes.

Those are the steps that are the same work for every row: finding which blanks matter, each factor's cell and bucket,
and the product of the factors that have no blank. `buckets.py` then eliminates each row's own blanks.
"""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring
from sumprod.exact.buckets import at, choose, eliminate, pass_back
from sumprod.exact.wiring import BLANK, LANES, Entries, Rows, Space, Task, Wiring
from sumprod.runtime import inline, kernel

# A factor's bucket is twice its first blank, plus one if it has others; or else one of these.
_NO_BLANK, _LEFT_OUT = 1 << 30, -1
# For a moment, the state of a blank that other blanks join to a target.
_REACHED = -3


@inline
def _load_states(wiring: Wiring, task: Task, observed: Ints, states: Ints) -> None:
    lanes = len(observed)
    for variable in range(len(wiring.ids)):
        own, column, code = states[variable], wiring.ids[variable], task.blank_codes[variable]
        for lane in range(lanes):
            own[lane] = observed[lane, column]
        for lane in range(lanes):
            own[lane] = own[lane] if own[lane] >= 0 else code
    for factor in task.upwards:
        scope = wiring.members[wiring.starts[factor] : wiring.starts[factor + 1]]
        child = states[scope[len(scope) - 1]]
        for member in scope[: len(scope) - 1]:
            parent = states[member]
            for lane in range(lanes):
                parent[lane] = max(parent[lane], min(child[lane], np.int32(BLANK)))


@inline
def _settle_harmless(wiring: Wiring, task: Task, space: Space, lanes: int) -> None:
    """Give its first state to each blank that cannot change a target's belief, nor make the row impossible."""
    states, stack = space.states, space.blanks
    for lane in range(lanes):
        depth = 0
        for target in task.targets:
            if states[target, lane] == BLANK:
                stack[depth], states[target, lane], depth = target, _REACHED, depth + 1
        while depth:
            depth -= 1
            variable = stack[at(depth)]
            for link in range(wiring.link_starts[variable], wiring.link_starts[variable + 1]):
                factor = wiring.link_factors[link]
                for place in range(wiring.starts[factor], wiring.starts[factor + 1]):
                    member = wiring.members[place]
                    if states[member, lane] == BLANK:
                        stack[at(depth)], states[member, lane], depth = member, _REACHED, depth + 1
    for variable in task.harmless:
        own = states[variable]
        for lane in range(lanes):
            own[lane] = np.int32(0) if own[lane] == BLANK else own[lane]
    for turn in range(len(wiring.ids)):
        own = states[turn]
        for lane in range(lanes):
            own[lane] = np.int32(BLANK) if own[lane] == _REACHED else own[lane]


@inline
def _place_factors(wiring: Wiring, entries: Entries, space: Space, totals: Floats) -> None:
    """Find each factor's cell and bucket in each lane, and sum the logs of those that have no blank."""
    lanes, logs = len(totals), entries.logs
    for lane in range(lanes):
        totals[lane] = 0.0
    for factor in range(len(entries.first_cells)):
        cells, homes, first = space.cells[factor], space.homes[factor], entries.first_cells[factor]
        for lane in range(lanes):
            cells[lane], homes[lane] = first, _NO_BLANK
        for place in range(wiring.starts[factor], wiring.starts[factor + 1]):
            states, stride = space.states[wiring.members[place]], wiring.strides[place]
            own, left_out = np.int32(2 * wiring.members[place]), np.int32(_LEFT_OUT)
            for lane in range(lanes):
                state, home = states[lane], homes[lane]
                cells[lane] += np.uint32(max(state, np.int32(0))) * stride
                joined = np.int32(min(home, own) | np.int32(home != _NO_BLANK))
                homes[lane] = home if state >= 0 else joined if state == BLANK else left_out
        # Apart from the gather, the choice is a blend of vectors and not a branch.
        for lane in range(lanes):
            space.gathered[lane] = logs[cells[lane]]
        for lane in range(lanes):
            entry = space.gathered[lane]
            totals[lane] += entry if homes[lane] == _NO_BLANK else 0.0


@inline
def _answer_row(
    semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, rows: Rows, row: int, lane: int
) -> None:
    blanks = 0
    for variable in range(len(wiring.ids)):
        space.blanks[at(blanks)] = variable
        blanks += int(space.states[variable, at(lane)] == BLANK)
    total = eliminate(semiring, wiring, entries, task, space, lane, blanks)
    rows.totals[row] = total if task.rehearsal else rows.totals[row] + total
    if task.rehearsal or not math.isfinite(total):
        return
    if rows.choices.size:
        choose(semiring, wiring, task, space, lane, blanks)
        for place in range(len(task.targets)):
            rows.choices[row, place] = space.states[task.targets[place], lane]
    elif rows.beliefs.size or len(rows.counts):
        pass_back(semiring, wiring, task, space, rows, row, lane, blanks)
        for target in task.targets:
            if space.states[target, lane] >= 0:
                rows.beliefs[row, task.columns[target] + space.states[target, lane]] = 1.0


@inline
def _count_observed(space: Space, weights: Floats, totals: Floats, counts: Floats) -> None:
    for lane in range(len(totals)):
        space.gathered[lane] = weights[lane] if math.isfinite(totals[lane]) else 0.0
    for factor in range(len(space.cells)):
        cells, homes = space.cells[factor], space.homes[factor]
        for lane in range(len(totals)):
            counts[cells[lane]] += space.gathered[lane] * (homes[lane] == _NO_BLANK)


@kernel
def answer_rows(semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, rows: Rows) -> None:
    """Give each row its total and, if that is finite, its answers. A row whose total is not adds no counts."""
    for first in range(0, len(rows.totals), LANES):
        totals = rows.totals[first : first + LANES]
        _load_states(wiring, task, rows.observed[first : first + LANES], space.states)
        if len(task.harmless):
            _settle_harmless(wiring, task, space, len(totals))
        _place_factors(wiring, entries, space, totals)
        for lane in range(len(totals)):
            if task.rehearsal or totals[lane] > -math.inf:
                _answer_row(semiring, wiring, entries, task, space, rows, first + lane, lane)
        if len(rows.counts):
            _count_observed(space, rows.weights[first:], totals, rows.counts)
