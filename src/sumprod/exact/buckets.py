"""Bucket elimination over one row's blanks.

Observed variables cut a graph into small parts. One order of elimination serves every row, since leaving variables
out of an order never widens it. Here a variable is known by its turn in that order. For each blank in turn:

    clique(separator, variable) = product of the bucket's factors and messages
    message(separator) = sum, or max, over the variable of clique

The pass back multiplies clique / message by the separator's belief. Those are all probabilities, so it is plain
arithmetic in either semiring.

Most cliques have a few cells, where making a slice would cost more than using it. So ranges are pairs of places.
"""

import math
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import Semiring, larger
from sumprod.exact.wiring import BLANK, TOO_LARGE, Entries, Rows, Space, Task, Wiring
from sumprod.runtime import inline, wide

_LEAST_PRODUCT, _LEAST_SCALE = 1e-280, 1e-20
_TERMS_A_RESCALE = 8
# Scores that differ by no more than rounding does are a tie, which goes to the first state.
_TIE = 1e-14
# Estimated nanoseconds for a bucket, for a term of one, and for a cell of a term.
_BUCKET_TIME, _TERM_TIME, _CELL_TIME = 30.0, 8.0, 2.0


@inline
def at(place: Any) -> Any:
    """An index that needs no test for counting from the end."""
    return np.uint64(place)


@inline
def _sort_factors(wiring: Wiring, space: Space, variable: int, lane: int) -> tuple[int, int]:
    """List the narrow and the broad factors of a bucket. The lists grow with no branch, which would be a guess."""
    narrow = broad = 0
    link, end = wide(wiring.link_starts[at(variable)]), wide(wiring.link_starts[at(variable + 1)])
    while link < end:
        factor = wiring.link_factors[at(link)]
        home = space.homes[factor, at(lane)]
        space.narrow[at(narrow)], space.broad[at(broad)] = link, factor
        narrow, broad, link = narrow + int(home == 2 * variable), broad + int(home == 2 * variable + 1), link + 1
    return narrow, broad


@inline
def _add_axes(space: Space, scopes: Ints, first: int, stop: int, lane: int, end: int) -> int:
    """Add the blanks of a scope to the clique whose axes end at `end`. Those that it has are marked in `steps`."""
    while first < stop:
        member = scopes[at(first)]
        if space.states[member, at(lane)] == BLANK and not space.steps[member]:
            space.axes[at(end)], space.steps[member], end = member, 1, end + 1
        first += 1
    return end


@inline
def _plan_clique(wiring: Wiring, space: Space, turn: int, lane: int, broad: int) -> tuple[int, int]:
    """List a bucket's axes, and post its message. Gives the number of its wider terms, and its separator's cells."""
    bucket = space.buckets[at(turn)]
    variable, first, terms = bucket["variable"], wide(bucket["axes"]), broad
    space.axes[at(first)], space.steps[variable], end = variable, 1, first + 1
    for term in range(broad):
        factor = space.broad[term]
        end = _add_axes(space, wiring.members, wide(wiring.starts[factor]), wide(wiring.starts[factor + 1]), lane, end)
    sender = wide(space.inboxes[variable])
    while sender >= 0:
        sent = space.buckets[at(sender)]
        if sent["axes_end"] > sent["axes"] + 2:
            end = _add_axes(space, space.axes, wide(sent["axes"]) + 1, wide(sent["axes_end"]), lane, end)
        bucket["wanted"] |= sent["wanted"]
        terms, sender = terms + 1, wide(sent["sibling"])
    space.steps[variable], bucket["axes_end"] = 0, end
    cells, receiver, place = wide(1), wide(len(wiring.sizes)), first + 1
    while place < end:
        axis = space.axes[at(place)]
        cells, receiver = min(cells * wide(wiring.sizes[axis]), len(space.values)), min(receiver, wide(axis))
        space.steps[axis], place = 0, place + 1
    if end > first + 1:
        bucket["sibling"], space.inboxes[at(receiver)] = space.inboxes[at(receiver)], turn
    return terms, cells


@inline
def _times(semiring: Semiring, values: Floats, cell: int, value: float) -> bool:
    """Multiply a cell by a value, and tell whether the product nears the end of the range."""
    old = values[at(cell)]
    values[at(cell)] = semiring.times(old, value)
    return semiring.scaled & (old * value < _LEAST_PRODUCT) & (min(old, value) > 0)


@inline
def _multiply(
    semiring: Semiring, wiring: Wiring, space: Space, turn: int, source: Floats, start: int, kept: int
) -> bool:
    """Multiply a clique by the term that begins at `start` in `source`, and whose strides are in `steps`.

    Each axis repeats the places so far, a step further on. They are kept for the pass back, from `kept` on.
    """
    bucket, places = space.buckets[at(turn)], space.places
    clique, axis, filled = wide(bucket["clique"]), wide(bucket["axes"]), wide(1)
    places[at(kept)] = start
    lost, cell = _times(semiring, space.values, clique, source[at(start)]), wide(1)
    while axis < bucket["axes_end"]:
        variable = space.axes[at(axis)]
        step, end = space.steps[variable], filled * wide(wiring.sizes[variable])
        while cell < end:
            place = places[at(kept + cell - filled)] + step
            places[at(kept + cell)] = place
            lost |= _times(semiring, space.values, clique + cell, source[place])
            cell += 1
        space.steps[variable], filled, axis = 0, end, axis + 1
    return lost


@inline
def _rescale(semiring: Semiring, values: Floats, first: int, count: int) -> float:
    """Bring the greatest of some values to one, and give what it was."""
    peak = semiring.zero
    for cell in range(count):
        peak = larger(values[at(first + cell)], peak)
    if peak > semiring.zero:
        change = 1 / peak if semiring.scaled else -peak
        for cell in range(count):
            values[at(first + cell)] = semiring.times(values[at(first + cell)], change)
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
def _multiply_narrow(
    semiring: Semiring, wiring: Wiring, entries: Entries, space: Space, turn: int, lane: int, narrow: int
) -> float:
    """Start a clique from the factors that have no other blank. Gives the log of what was scaled out, or NaN."""
    bucket, values, taken, lost = space.buckets[at(turn)], space.values, 0.0, False
    first, size = wide(bucket["clique"]), wide(wiring.sizes[bucket["variable"]])
    for state in range(size):
        values[at(first + state)] = semiring.one
    for term in range(narrow):
        link = space.narrow[term]
        place, stride = wide(space.cells[wiring.link_factors[link], at(lane)]), wide(wiring.link_strides[link])
        cell = first
        while cell < first + size:
            lost |= _times(semiring, values, cell, entries.values[at(place)])
            cell, place = cell + 1, place + stride
        if term % _TERMS_A_RESCALE == _TERMS_A_RESCALE - 1:
            taken += _log_of(semiring, _rescale(semiring, values, first, size))
    for cell in range(wide(bucket["cells"]) - size):
        values[at(first + size + cell)] = values[at(first + cell)]
    return math.nan if lost else taken


@inline
def _multiply_wider(
    semiring: Semiring, wiring: Wiring, entries: Entries, space: Space, turn: int, lane: int, broad: int, terms: int
) -> float:
    """Multiply a clique by its broad factors and then its messages. Gives the log of what was scaled out, or NaN."""
    bucket, steps, taken, lost = space.buckets[at(turn)], space.steps, 0.0, False
    sender, cells = wide(space.inboxes[bucket["variable"]]), wide(bucket["cells"])
    for term in range(terms):
        if term < broad:
            factor = space.broad[term]
            source, start = entries.values, wide(space.cells[factor, at(lane)])
            place, end = wide(wiring.starts[factor]), wide(wiring.starts[factor + 1])
            while place < end:
                member = wiring.members[at(place)]
                steps[member] = wiring.strides[at(place)] * (space.states[member, at(lane)] == BLANK)
                place += 1
        else:
            sent, step = space.buckets[at(sender)], wide(1)
            source, start = space.values, wide(sent["clique"]) + wide(sent["cells"])
            place, end, sender = wide(sent["axes"]) + 1, wide(sent["axes_end"]), wide(sent["sibling"])
            while place < end:
                axis = space.axes[at(place)]
                steps[axis], step, place = step, step * wide(wiring.sizes[axis]), place + 1
        lost |= _multiply(semiring, wiring, space, turn, source, start, wide(bucket["places"]) + term * cells)
        if term % _TERMS_A_RESCALE == _TERMS_A_RESCALE - 1:
            taken += _log_of(semiring, _rescale(semiring, space.values, wide(bucket["clique"]), cells))
    return math.nan if lost else taken


@inline
def _log_of(semiring: Semiring, value: float) -> float:
    return np.log(value) if semiring.scaled else value


@inline
def _send(semiring: Semiring, values: Floats, clique: int, size: int, separator_cells: int, maximises: bool) -> float:
    """Fold a clique along its own variable into the message after it. Gives what was scaled out of that."""
    cell, message = clique, clique + size * separator_cells
    for place in range(separator_cells):
        folded, end = semiring.zero, cell + size
        while cell < end:
            folded = larger(values[at(cell)], folded) if maximises else semiring.plus(folded, values[at(cell)])
            cell += 1
        values[at(message + place)] = folded
    return values[at(message)] if separator_cells == 1 else _rescale(semiring, values, message, separator_cells)


@inline
def eliminate(
    semiring: Semiring, wiring: Wiring, entries: Entries, task: Task, space: Space, lane: int, blanks: int
) -> float:
    """Eliminate one lane's blanks, and give the log of their sum."""
    total, scale, time = 0.0, 1.0, 0.0
    values_end = axes_end = places_end = wide(0)
    for turn in range(blanks):
        space.inboxes[space.blanks[turn]] = -1
    for turn in range(blanks):
        variable, bucket = wide(space.blanks[turn]), space.buckets[turn]
        if axes_end + blanks >= len(space.axes):
            return TOO_LARGE
        bucket["variable"], bucket["axes"], bucket["wanted"] = variable, axes_end, task.columns[at(variable)] >= 0
        narrow, broad = _sort_factors(wiring, space, variable, lane)
        terms, separator_cells = _plan_clique(wiring, space, turn, lane, broad)
        size = wide(wiring.sizes[at(variable)])
        clique, cells = values_end, separator_cells * size
        if clique + cells + separator_cells > len(space.values) or places_end + terms * cells > len(space.places):
            return TOO_LARGE
        bucket["clique"], bucket["cells"], bucket["places"] = clique, cells, places_end
        bucket["message_places"], bucket["places_end"] = places_end + broad * cells, places_end + terms * cells
        values_end, places_end = clique + cells + separator_cells, places_end + terms * cells
        axes_end = wide(bucket["axes_end"])
        if task.rehearsal:
            time += _BUCKET_TIME + _TERM_TIME * (narrow + 3 * terms) + _CELL_TIME * (narrow * size + terms * cells)
            continue
        total += _multiply_narrow(semiring, wiring, entries, space, turn, lane, narrow)
        total += _multiply_wider(semiring, wiring, entries, space, turn, lane, broad, terms)
        peak = _send(semiring, space.values, clique, size, separator_cells, variable >= task.first_chosen)
        total, scale = _absorb(semiring, total, scale, peak)
    return time if task.rehearsal else total + np.log(scale)


@inline
def _condition(semiring: Semiring, values: Floats, first: int, size: int, belief: float) -> None:
    """Turn a clique's line along its own variable into probabilities whose sum is `belief`."""
    if not semiring.scaled and _rescale(semiring, values, first, size) > semiring.zero:
        for state in range(size):
            values[at(first + state)] = math.exp(values[at(first + state)])
    total = 0.0
    for state in range(size):
        total += values[at(first + state)]
    share = belief / total if total > 0 else 0.0
    for state in range(size):
        values[at(first + state)] = values[at(first + state)] * share if total > 0 else 0.0


@inline
def _scatter(space: Space, clique: int, cells: int, place: int, end: int, weight: float, sums: Floats) -> None:
    """Add a clique's beliefs to the entries that some of its terms read."""
    while place < end:
        for cell in range(cells):
            sums[space.places[at(place + cell)]] += weight * space.values[at(clique + cell)]
        place += cells


@inline
def pass_back(
    semiring: Semiring, wiring: Wiring, task: Task, space: Space, rows: Rows, row: int, lane: int, blanks: int
) -> None:
    """Give the targets their beliefs, and add the beliefs of the factors that have blanks to the counts."""
    counting, values = len(rows.counts) > 0, space.values
    for turn in range(blanks - 1, -1, -1):
        bucket = space.buckets[at(turn)]
        if not (counting or bucket["wanted"]):
            continue
        variable, clique, cells = wide(bucket["variable"]), wide(bucket["clique"]), wide(bucket["cells"])
        size, first, flow = wide(wiring.sizes[at(variable)]), clique, clique + cells
        while first < clique + cells:
            _condition(semiring, values, first, size, 1.0 if cells == size else space.flows[at(flow)])
            first, flow = first + size, flow + 1
        messages, end = wide(bucket["message_places"]), wide(bucket["places_end"])
        for place in range(messages, end):
            space.flows[space.places[at(place)]] = 0.0
        _scatter(space, clique, cells, messages, end, 1.0, space.flows)
        if counting:
            _scatter(space, clique, cells, wide(bucket["places"]), messages, rows.weights[row], rows.counts)
        # The first line becomes the variable's own belief.
        for cell in range(clique + cells - 1, clique + size - 1, -1):
            values[at(cell - size)] += values[at(cell)]
        column = task.columns[at(variable)]
        for state in range(size if column >= 0 else 0):
            rows.beliefs[row, at(column + state)] = min(values[at(clique + state)], 1.0)
        for term in range(_sort_factors(wiring, space, variable, lane)[0] if counting else 0):
            link = space.narrow[term]
            start, stride = wide(space.cells[wiring.link_factors[link], at(lane)]), wide(wiring.link_strides[link])
            for state in range(size):
                rows.counts[at(start + state * stride)] += rows.weights[row] * values[at(clique + state)]


@inline
def choose(semiring: Semiring, wiring: Wiring, task: Task, space: Space, lane: int, blanks: int) -> None:
    """Put the best state in place of each blank that was maximised over, last first."""
    for turn in range(blanks - 1, -1, -1):
        bucket = space.buckets[turn]
        variable, first = wide(bucket["variable"]), wide(bucket["clique"])
        if variable < task.first_chosen:
            break
        size = step = wide(wiring.sizes[variable])
        for place in range(wide(bucket["axes"]) + 1, wide(bucket["axes_end"])):
            axis = space.axes[at(place)]
            first, step = first + step * wide(space.states[axis, lane]), step * wide(wiring.sizes[axis])
        best, score = 0, space.values[at(first)]
        for state in range(1, size):
            if space.values[at(first + state)] > score + (score * _TIE if semiring.scaled else _TIE):
                best, score = state, space.values[at(first + state)]
        space.states[variable, lane] = best
