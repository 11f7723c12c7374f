"""Bucket elimination over each row's own blanks, with no Python for a row.

Observed variables cut a graph into small parts. One order of elimination serves every row, since leaving variables
out of an order never widens it. Here a variable is known by its turn in that order.

What is the same work for all rows runs over a block of them as lanes: finding barren variables, each factor's cell
and bucket, and the product of the factors that have no blank. Then each row eliminates its blanks in turn:

    clique(separator, variable) = product of the bucket's factors and messages
    message(separator) = sum, or max, over the variable of clique

The pass back multiplies clique / message by the separator's belief. Those are all probabilities, so it is plain
arithmetic in either semiring.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records
from sumprod.algebra.semirings import Semiring, larger
from sumprod.exact.wiring import Wiring
from sumprod.runtime import helper, inline, kernel, wide

LANES = 64
# In place of a state. A barren blank is one that nothing observed or asked about descends from.
BLANK, BARREN = -1, -2
# In place of a row's total: its cliques do not fit the workspace. A NaN says that its numbers left the range.
TOO_LARGE = math.inf
# A factor's bucket is twice its first blank, plus one if it has others; or else one of these.
_NO_BLANK, _LEFT_OUT = 1 << 30, -1
_LEAST_PRODUCT, _LEAST_SCALE = 1e-280, 1e-20
_TERMS_A_RESCALE = 8
# Scores that differ by no more than rounding does are a tie, which goes to the first state.
_TIE = 1e-14
# Estimated nanoseconds for a bucket, for a term of one, and for a cell of a term.
_BUCKET_TIME, _TERM_TIME, _CELL_TIME = 25.0, 8.0, 1.5

BUCKET = np.dtype(
    [
        (name, np.uint32)
        for name in ("variable", "clique", "cells", "axes", "axes_end", "places", "message_places", "places_end")
    ]
    + [("sibling", np.int32), ("wanted", np.int32)]
)


class Entries(NamedTuple):
    """All tables end to end, with no potential above one."""

    first_cells: Ints  # Of each factor.
    values: Floats  # In the semiring's form.
    logs: Floats


class Task(NamedTuple):
    """What is wanted of each row."""

    blank_codes: Ints  # What each variable is when it is not observed.
    upwards: Ints  # A Bayesian network's factors with children before parents, or none if nothing may be barren.
    targets: Ints
    columns: Ints  # Where each variable's belief goes in a row of them, or -1.
    first_chosen: int  # Variables from this turn on are maximised over, and not summed.
    rehearsal: bool  # Do no arithmetic, and give each row's estimated nanoseconds as its total.


class Rows(NamedTuple):
    """The rows and their answers. Those that are not wanted are empty."""

    observed: Ints
    weights: Floats
    totals: Floats
    beliefs: Floats
    choices: Ints  # The targets' best states.
    counts: Floats  # Each entry's belief, summed over rows by their weights.


class Space(NamedTuple):
    states: Ints  # (variables, lanes)
    cells: Ints  # (factors, lanes): the cell of the observed states, with blanks at their first.
    homes: Ints  # (factors, lanes): the bucket.
    buckets: Records
    blanks: Ints
    inboxes: Ints  # The last bucket whose message waits for each variable, or -1.
    steps: Ints  # Zero for each variable, except while a term's strides are looked up in it.
    narrow: Ints  # The links of a bucket's factors that have no other blank.
    broad: Ints  # Its other factors.
    axes: Ints  # Each clique's variables, fastest first. The bucket's own is the first.
    places: Ints  # For each term of each clique, the entry that each cell reads.
    values: Floats  # Each clique, and then its message.
    flows: Floats  # Beside each message, the belief of its separator.


@inline
def _load_states(wiring: Wiring, task: Task, observed: Ints, states: Ints) -> None:
    lanes = len(observed)
    for variable in range(len(wiring.ids)):
        own, column, code = states[variable], wiring.ids[variable], task.blank_codes[variable]
        for lane in range(lanes):
            own[lane] = observed[lane, column] if observed[lane, column] >= 0 else code
    for factor in task.upwards:
        scope = wiring.members[wiring.starts[factor] : wiring.starts[factor + 1]]
        child = states[scope[len(scope) - 1]]
        for member in scope[: len(scope) - 1]:
            parent = states[member]
            for lane in range(lanes):
                parent[lane] = max(parent[lane], min(child[lane], np.int32(BLANK)))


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
        for lane in range(lanes):
            entry = logs[cells[lane]]
            totals[lane] += entry if homes[lane] == _NO_BLANK else 0.0


@inline
def _sort_factors(wiring: Wiring, space: Space, variable: int, lane: int) -> tuple[int, int]:
    """List the narrow and the broad factors of a bucket. The lists grow with no branch, which would be a guess."""
    narrow = broad = 0
    for link in range(wiring.link_starts[variable], wiring.link_starts[variable + 1]):
        factor = wiring.link_factors[link]
        space.narrow[narrow], space.broad[broad] = link, factor
        narrow += int(space.homes[factor, lane] == 2 * variable)
        broad += int(space.homes[factor, lane] == 2 * variable + 1)
    return narrow, broad


@inline
def _add_axes(space: Space, scope: Ints, lane: int, end: int) -> int:
    """Add the blanks of a scope to the clique whose axes end at `end`. Those that it has are marked in `steps`."""
    for member in scope:
        is_new = (space.states[member, lane] == BLANK) & (space.steps[member] == 0)
        space.axes[end] = member
        space.steps[member] |= np.uint32(is_new)
        end += int(is_new)
    return end


@inline
def _underflows(semiring: Semiring, one: float, other: float) -> bool:
    return semiring.scaled & (one * other < _LEAST_PRODUCT) & (min(one, other) > 0)


@helper
def _multiply(
    semiring: Semiring, clique: Floats, axes: Ints, sizes: Ints, steps: Ints, source: Floats, first: int, places: Ints
) -> bool:
    """Multiply a clique by a term that has these `steps` along its axes, and tell whether a product underflowed."""
    places[0], filled = first, wide(1)
    for axis in axes:
        step, further = steps[axis], places[filled : filled * wide(sizes[axis])]
        for cell in range(len(further)):
            further[cell] = places[cell] + step
        filled += len(further)
    lost = False
    for cell in range(len(clique)):
        value = source[places[cell]]
        lost |= _underflows(semiring, clique[cell], value)
        clique[cell] = semiring.times(clique[cell], value)
    return lost


@inline
def _rescale(semiring: Semiring, values: Floats) -> float:
    """Bring the greatest value to one, and give what it was."""
    peak = semiring.zero
    for value in values:
        peak = larger(value, peak)
    if peak > semiring.zero:
        change = 1 / peak if semiring.scaled else -peak
        for cell in range(len(values)):
            values[cell] = semiring.times(values[cell], change)
    return peak


@inline
def _absorb(semiring: Semiring, total: float, scale: float, factor: float) -> tuple[float, float]:
    """Multiply exp(total) * scale by a factor, with one log for many factors."""
    if not semiring.scaled:
        return total + factor, scale
    scale *= factor
    if _LEAST_SCALE < scale < 1 / _LEAST_SCALE:
        return total, scale
    return total + np.log(scale), 1.0


@inline
def _fold(semiring: Semiring, clique: Floats, size: int, maximises: bool, message: Floats) -> None:
    for cell in range(len(message)):
        line, folded = clique[cell * size : (cell + 1) * size], semiring.zero
        for value in line:
            folded = larger(value, folded) if maximises else semiring.plus(folded, value)
        message[cell] = folded


@inline
def _eliminate(
    semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, lane: int, blanks: int
) -> float:
    """Eliminate one lane's blanks, and give the log of their sum."""
    sizes, steps, buckets = wiring.sizes, space.steps, space.buckets
    total, scale, lost, time = 0.0, 1.0, False, 0.0
    values_end = axes_end = places_end = wide(0)
    for turn in range(blanks):
        variable, bucket = wide(space.blanks[turn]), buckets[turn]
        size, inbox = wide(sizes[variable]), wide(space.inboxes[variable])
        narrow, broad = _sort_factors(wiring, space, variable, lane)
        if axes_end + blanks >= len(space.axes):
            return TOO_LARGE

        first_axis, terms, wanted, sender = axes_end, broad, task.columns[variable] >= 0, inbox
        space.axes[first_axis], steps[variable], axes_end = variable, 1, axes_end + 1
        for factor in space.broad[:broad]:
            scope = wiring.members[wiring.starts[factor] : wiring.starts[factor + 1]]
            axes_end = _add_axes(space, scope, lane, axes_end)
        while sender >= 0:
            sent = buckets[sender]
            axes_end = _add_axes(space, space.axes[sent["axes"] + 1 : sent["axes_end"]], lane, axes_end)
            terms, wanted, sender = terms + 1, wanted | (sent["wanted"] != 0), wide(sent["sibling"])
        axes, separator_cells, receiver = space.axes[first_axis:axes_end], wide(1), wide(len(sizes))
        steps[variable] = 0
        for axis in axes[1:]:
            separator_cells = min(separator_cells * wide(sizes[axis]), len(space.values))
            steps[axis], receiver = 0, min(receiver, wide(axis))
        cells = separator_cells * size
        if values_end + cells + separator_cells > len(space.values) or places_end + terms * cells > len(space.places):
            return TOO_LARGE
        bucket["variable"], bucket["clique"], bucket["cells"], bucket["wanted"] = variable, values_end, cells, wanted
        bucket["axes"], bucket["axes_end"], bucket["places"] = first_axis, axes_end, places_end
        bucket["message_places"], bucket["places_end"] = places_end + broad * cells, places_end + terms * cells
        if len(axes) > 1:
            bucket["sibling"], space.inboxes[receiver] = space.inboxes[receiver], turn
        clique = space.values[values_end : values_end + cells]
        message = space.values[values_end + cells : values_end + cells + separator_cells]
        places = space.places[places_end:]
        values_end, places_end = values_end + cells + separator_cells, places_end + terms * cells
        if task.rehearsal:
            time += _BUCKET_TIME + _TERM_TIME * (narrow + 3 * terms) + _CELL_TIME * (narrow * size + terms * cells)
            continue

        line = clique[:size]
        for state in range(size):
            line[state] = semiring.one
        for term in range(narrow):
            link = space.narrow[term]
            source, stride = entries.values[space.cells[wiring.link_factors[link], lane] :], wiring.link_strides[link]
            for state in range(size):
                value = source[np.uint32(state) * stride]
                lost |= _underflows(semiring, line[state], value)
                line[state] = semiring.times(line[state], value)
            if term % _TERMS_A_RESCALE == _TERMS_A_RESCALE - 1:
                total, scale = _absorb(semiring, total, scale, _rescale(semiring, line))
        copies = clique[size:]
        for cell in range(len(copies)):
            copies[cell] = clique[cell]

        sender = inbox
        for term in range(terms):
            if term < broad:
                factor = space.broad[term]
                scope = wiring.members[wiring.starts[factor] : wiring.starts[factor + 1]]
                strides, source, first = (
                    wiring.strides[wiring.starts[factor] :],
                    entries.values,
                    space.cells[factor, lane],
                )
                for place in range(len(scope)):
                    steps[scope[place]] = strides[place]
            else:
                sent, step = buckets[sender], wide(1)
                scope, sender = space.axes[sent["axes"] + 1 : sent["axes_end"]], wide(sent["sibling"])
                source, first = space.values, np.uint32(sent["clique"] + sent["cells"])
                for axis in scope:
                    steps[axis], step = step, step * wide(sizes[axis])
            lost |= _multiply(semiring, clique, axes, sizes, steps, source, first, places[term * cells :])
            for axis in scope:
                steps[axis] = 0
            if term % _TERMS_A_RESCALE == _TERMS_A_RESCALE - 1:
                total, scale = _absorb(semiring, total, scale, _rescale(semiring, clique))

        _fold(semiring, clique, size, variable >= task.first_chosen, message)
        total, scale = _absorb(semiring, total, scale, message[0] if len(axes) == 1 else _rescale(semiring, message))
    return time if task.rehearsal else math.nan if lost else total + np.log(scale)


@helper
def _condition(semiring: Semiring, line: Floats, belief: float) -> None:
    """Turn a clique's line along its own variable into probabilities whose sum is `belief`."""
    if not semiring.scaled and _rescale(semiring, line) > semiring.zero:
        for state in range(len(line)):
            line[state] = math.exp(line[state])
    total = 0.0
    for value in line:
        total += value
    share = belief / total if total > 0 else 0.0
    for state in range(len(line)):
        line[state] = line[state] * share if total > 0 else 0.0


@inline
def _scatter(clique: Floats, places: Ints, weight: float, sums: Floats) -> None:
    """Add a clique's beliefs to the entries that each of its terms read."""
    for first in range(0, len(places), len(clique)):
        own = places[first:]
        for cell in range(len(clique)):
            sums[own[cell]] += weight * clique[cell]


@inline
def _pass_back(
    semiring: Semiring, wiring: Wiring, task: Task, space: Space, rows: Rows, row: int, lane: int, blanks: int
) -> None:
    """Give the targets their beliefs, and add the beliefs of the factors that have blanks to the counts."""
    counting = len(rows.counts) > 0
    for turn in range(blanks - 1, -1, -1):
        bucket = space.buckets[turn]
        if not (counting or bucket["wanted"]):
            continue
        variable, end = wide(bucket["variable"]), bucket["clique"] + bucket["cells"]
        size, clique, flows = wide(wiring.sizes[variable]), space.values[bucket["clique"] : end], space.flows[end:]
        is_root = bucket["axes_end"] == bucket["axes"] + 1
        for cell in range(1 if is_root else len(clique) // size):
            _condition(semiring, clique[cell * size : (cell + 1) * size], 1.0 if is_root else flows[cell])
        message_places = space.places[bucket["message_places"] : bucket["places_end"]]
        for place in message_places:
            space.flows[place] = 0.0
        _scatter(clique, message_places, 1.0, space.flows)
        if counting:
            _scatter(clique, space.places[bucket["places"] : bucket["message_places"]], rows.weights[row], rows.counts)
        line = clique[:size]
        for first in range(size, len(clique), size):
            other = clique[first:]
            for state in range(size):
                line[state] += other[state]
        if task.columns[variable] >= 0:
            beliefs = rows.beliefs[row, task.columns[variable] :]
            for state in range(size):
                beliefs[state] = min(line[state], 1.0)
        for link in space.narrow[: _sort_factors(wiring, space, variable, lane)[0] if counting else 0]:
            counts, stride = rows.counts[space.cells[wiring.link_factors[link], lane] :], wiring.link_strides[link]
            for state in range(size):
                counts[np.uint32(state) * stride] += rows.weights[row] * line[state]


@inline
def _choose(semiring: Semiring, wiring: Wiring, task: Task, space: Space, lane: int, blanks: int) -> None:
    """Put the best state in place of each blank that was maximised over, last first."""
    for turn in range(blanks - 1, -1, -1):
        bucket = space.buckets[turn]
        variable, first = wide(bucket["variable"]), wide(bucket["clique"])
        if variable < task.first_chosen:
            break
        size = step = wide(wiring.sizes[variable])
        for axis in space.axes[bucket["axes"] + 1 : bucket["axes_end"]]:
            first, step = first + step * wide(space.states[axis, lane]), step * wide(wiring.sizes[axis])
        line, best = space.values[first : first + size], 0
        for state in range(1, size):
            margin = line[best] * _TIE if semiring.scaled else _TIE
            best = state if line[state] > line[best] + margin else best
        space.states[variable, lane] = best


@inline
def _answer_row(
    semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, rows: Rows, row: int, lane: int
) -> None:
    blanks = 0
    for variable in range(len(wiring.ids)):
        space.blanks[blanks], space.inboxes[variable] = variable, -1
        blanks += int(space.states[variable, lane] == BLANK)
    total = _eliminate(semiring, wiring, entries, task, space, lane, blanks)
    rows.totals[row] = total if task.rehearsal else rows.totals[row] + total
    if task.rehearsal or not math.isfinite(total):
        return
    if rows.choices.size:
        _choose(semiring, wiring, task, space, lane, blanks)
        for place in range(len(task.targets)):
            rows.choices[row, place] = space.states[task.targets[place], lane]
    elif rows.beliefs.size or len(rows.counts):
        _pass_back(semiring, wiring, task, space, rows, row, lane, blanks)
        for target in task.targets:
            if space.states[target, lane] >= 0:
                rows.beliefs[row, task.columns[target] + space.states[target, lane]] = 1.0


@kernel
def answer_rows(semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, rows: Rows) -> None:
    """Give each row its total and, if that is finite, its answers. A row whose total is not adds no counts."""
    for first in range(0, len(rows.totals), LANES):
        totals = rows.totals[first : first + LANES]
        _load_states(wiring, task, rows.observed[first : first + LANES], space.states)
        _place_factors(wiring, entries, space, totals)
        for lane in range(len(totals)):
            if task.rehearsal or totals[lane] > -math.inf:
                _answer_row(semiring, wiring, entries, task, space, rows, first + lane, lane)
        weights = rows.weights[first:]
        for factor in range(len(entries.first_cells) if len(rows.counts) else 0):
            for lane in range(len(totals)):
                is_counted = (space.homes[factor, lane] == _NO_BLANK) & math.isfinite(totals[lane])
                rows.counts[space.cells[factor, lane]] += weights[lane] if is_counted else 0.0
