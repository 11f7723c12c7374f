"""Sending one block's messages: gather the cavities, apply the rule, then normalise, damp and store.

    cavity = belief / the factor's own message

A state whose belief is zero has a zero cavity, even where that factor alone ruled it out. This changes no belief,
since all the assignments that it drops have a potential or another cavity of zero.
"""

from typing import Any, NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.layout import EVERY_POSITION, Program
from sumprod.loopy.rules import Rows, apply_rule, fill
from sumprod.runtime import helper, inline, wide


class Settings(NamedTuple):
    """How to sweep. All but the first four are numbers in the arithmetic's own domain and precision."""

    measures: bool  # Whether to work out the residual.
    decides: bool  # Whether each variable is fixed to its best state when it is collected.
    shapes: bool  # Whether `scale` or `offset` does anything.
    guards: bool  # Whether a running product of messages could leave the range.
    new_share: Any  # 1 - damping
    old_share: Any
    scale: Any
    offset: Any
    # Plain probabilities in a message or a belief must lie between these, or be exactly zero. Logs are held to them.
    least: Any
    most: Any


class Numbers(NamedTuple):
    """What does not change from case to case. Arrays that would hold only ones are empty."""

    parameters: Floats
    weights: Floats  # For each factor in the order of the blocks: the power of its messages in a belief.
    exponents: Floats  # For each slot: the power of the whole belief.


class State(NamedTuple):
    """What does. The last axis of each is over the cases."""

    messages: Floats
    beliefs: Floats
    priors: Floats
    anchors: Floats  # Beliefs are drawn towards these by the part of their power that `exponents` lacks.
    frozen: Floats  # For each lane of a block: not zero once its case has stopped.
    impossible: Ints
    stopped: Ints  # One number: how many cases have.


class Scratch(NamedTuple):
    """One thread's working space."""

    rows: Floats
    parameters: Floats
    worst: Floats  # For each lane: the largest residual, or infinity if the range was too small.
    holds: Ints  # Which shared parameters are spread out in `parameters`, and over how many lanes.


@inline
def slot_count(program: Program, states: int) -> int:
    return 1 if program.ratios and states == 2 else states


@inline
def spread_over_cases(values: Floats, cases: int, rows: Floats) -> None:
    for place in range(len(values)):
        fill(rows[place * cases :], cases, values[place])


@helper
def _gather(beliefs: Floats, slots: Ints, count: int, cases: int, rows: Floats) -> None:
    for state in range(count):
        row, source = rows[state * len(slots) * cases :], beliefs[state * cases :]
        if cases == 1:
            for lane in range(len(slots)):
                row[lane] = source[slots[lane]]
        else:
            for factor in range(len(slots)):
                lanes, belief = row[factor * cases :], source[wide(slots[factor]) * cases :]
                for case in range(cases):
                    lanes[case] = belief[case]


@helper
def _gather_cavity(
    arithmetic: Arithmetic, state: State, slots: Ints, old: Floats, states: int, count: int, cavity: Floats
) -> None:
    zero, one, top, cases = arithmetic.zero, arithmetic.one, arithmetic.top, len(state.impossible)
    lanes = len(slots) * cases
    _gather(state.beliefs, slots, count, cases, cavity[(states - count) * lanes :])
    if count < states:
        # The ratio belief / message needs no division, as the pair (message, belief).
        second = cavity[lanes:]
        for lane in range(lanes):
            belief, message = second[lane], old[lane]
            below, above = message, belief
            if not arithmetic.scaled:
                # The greater log must be zero. A huge one would swallow the table that is added to it.
                below = min(message - belief, one)
                above = zero if belief == zero else min(belief - message, one)
            cavity[lane] = zero if belief == top else one if belief == zero else below
            second[lane] = one if belief == top else above
    elif not arithmetic.averages:
        for cell in range(count * lanes):
            belief, quotient = cavity[cell], arithmetic.over(cavity[cell], old[cell])
            cavity[cell] = zero if belief == zero else quotient


@inline
def work_out(
    arithmetic: Arithmetic, program: Program, numbers: Numbers, state: State, scratch: Scratch, number: int, target: int
) -> None:
    """Leave a block's cavities at the start of the scratch rows, and its new messages, unscaled, after them."""
    block, cases = program.blocks[number], len(state.impossible)
    structure, count, columns = program.structure[block["structure"] :], block["count"], block["columns"]
    lanes, row, message_row = count * cases, 0, 0
    for position in range(block["arity"]):
        states = structure[position]
        if position != target:
            slots = program.slots[block["slots"] + position * count :][:count]
            old = state.messages[block["messages"] * cases + message_row * lanes :]
            _gather_cavity(
                arithmetic, state, slots, old, states, slot_count(program, states), scratch.rows[row * lanes :]
            )
        row, message_row = row + states, message_row + slot_count(program, states)

    parameters = numbers.parameters[block["parameters"] :]
    if block["shared"] or cases > 1:
        if scratch.holds[0] != block["parameters"] or scratch.holds[1] != lanes:
            values = parameters[: columns if block["shared"] else columns * count]
            spread_over_cases(values, lanes if block["shared"] else cases, scratch.parameters)
            scratch.holds[0], scratch.holds[1] = block["parameters"], lanes
        parameters = scratch.parameters
    rows = Rows(parameters, scratch.rows, scratch.rows[row * lanes :], scratch.rows[2 * row * lanes :], lanes)
    apply_rule(arithmetic, block["rule"], structure, block["arity"], columns, target, rows)


@helper
def _normalise(arithmetic: Arithmetic, new: Floats, states: int, lanes: int, by_peak: bool, totals: Floats) -> None:
    """Scale a message so that its greatest entry, or else its mean, is one. Products of many then stay in range."""
    fill(totals, lanes, arithmetic.zero)
    for state in range(states):
        row = new[state * lanes :]
        if by_peak:
            for lane in range(lanes):
                totals[lane] = row[lane] if row[lane] > totals[lane] else totals[lane]
        else:
            for lane in range(lanes):
                totals[lane] = arithmetic.total(totals[lane], row[lane])
    wanted = arithmetic.real(1 if by_peak else states)
    wanted = wanted if arithmetic.scaled else arithmetic.log(wanted)
    for lane in range(lanes):
        totals[lane] = arithmetic.over(wanted, totals[lane])
    for state in range(states):
        row = new[state * lanes :]
        for lane in range(lanes):
            row[lane] = arithmetic.times(row[lane], totals[lane])


@helper
def _shape(arithmetic: Arithmetic, settings: Settings, logs: Floats) -> None:
    """Scale logs, and then move them towards zero by the offset."""
    for cell in range(len(logs)):
        size = max(settings.scale * abs(logs[cell]) - settings.offset, arithmetic.real(0))
        logs[cell] = size if logs[cell] > 0 else -size if logs[cell] < 0 else logs[cell]


@helper
def _measure(arithmetic: Arithmetic, settings: Settings, new: Floats, old: Floats, lanes: int, worst: Floats) -> None:
    """The residual of an entry is its relative change, up to one. A log that is held at its limit has none."""
    for start in range(0, len(new), lanes):
        new_row, old_row = new[start:], old[start:]
        for lane in range(lanes):
            low, high = min(new_row[lane], old_row[lane]), max(new_row[lane], old_row[lane])
            change = min(high - low, arithmetic.real(1)) if arithmetic.in_logs else arithmetic.real(1) - low / high
            counts = (high > low) & (change > worst[lane])
            if not arithmetic.scaled:
                counts &= (high > settings.least) & (low < settings.most)
            worst[lane] = change if counts else worst[lane]


@inline
def _mixed_ratio(arithmetic: Arithmetic, settings: Settings, first: Any, second: Any, old: Any) -> Any:
    """Damp a message over two states against an old ratio. Each is scaled by the other's sum, to save dividing."""
    total, times, zero = arithmetic.total, arithmetic.times, arithmetic.zero
    new_share = times(settings.new_share, total(arithmetic.one, old))
    old_share = times(settings.old_share, total(first, second))
    above, below = total(times(new_share, second), times(old_share, old)), total(times(new_share, first), old_share)
    is_certain = (first == zero) | (second == zero)
    return arithmetic.over(second if is_certain else above, first if is_certain else below)


@helper
def _mix_ratios(arithmetic: Arithmetic, settings: Settings, first: Floats, second: Floats, old: Floats) -> None:
    for lane in range(len(first)):
        first[lane] = _mixed_ratio(arithmetic, settings, first[lane], second[lane], old[lane])


@helper
def _damp(arithmetic: Arithmetic, settings: Settings, new: Floats, old: Floats, is_ratio: bool) -> None:
    """Mix normalised messages. A state that is ruled out goes at once, so zeros stay exact."""
    if is_ratio:
        for cell in range(len(new)):
            mixed = _mixed_ratio(arithmetic, settings, arithmetic.one, new[cell], old[cell])
            new[cell] = new[cell] if new[cell] == arithmetic.top else mixed
    else:
        for cell in range(len(new)):
            fresh, stale = (
                arithmetic.times(settings.new_share, new[cell]),
                arithmetic.times(settings.old_share, old[cell]),
            )
            new[cell] = new[cell] if new[cell] == arithmetic.zero else arithmetic.total(fresh, stale)


@inline
def out_of_range(arithmetic: Arithmetic, settings: Settings, value: Any) -> bool:
    return ((value < settings.least) & (value > 0)) | ((value > settings.most) & (value < arithmetic.top))


@helper
def _store(
    arithmetic: Arithmetic, settings: Settings, state: State, new: Floats, old: Floats, lanes: int, worst: Floats
) -> None:
    for start in range(0, len(new) if state.stopped[0] else 0, lanes):
        new_row, old_row = new[start:], old[start:]
        for lane in range(lanes):
            fresh, stale = new_row[lane], old_row[lane]
            new_row[lane] = stale if state.frozen[lane] else fresh
    lost, limit = False, settings.most
    for cell in range(len(new)):
        value = new[cell]
        if not arithmetic.in_logs:
            lost |= out_of_range(arithmetic, settings, value)
        elif not arithmetic.averages:
            value = limit if limit < value < arithmetic.top else -limit if -arithmetic.top < value < -limit else value
        old[cell] = value
    for cell in range(len(new) if lost else 0):
        if out_of_range(arithmetic, settings, new[cell]):
            worst[cell % lanes] = arithmetic.top


@inline
def send(
    arithmetic: Arithmetic,
    program: Program,
    numbers: Numbers,
    state: State,
    scratch: Scratch,
    settings: Settings,
    number: int,
    target: int,
) -> None:
    """Update a block's messages to one position, or to EVERY_POSITION."""
    work_out(arithmetic, program, numbers, state, scratch, number, target)
    block, cases = program.blocks[number], len(state.impossible)
    shape, lanes = program.structure[block["structure"] :][: block["arity"]], block["count"] * cases
    row, message_row, damps = 0, 0, settings.old_share != arithmetic.zero
    for states in shape:
        row += states
    for position in range(len(shape)):
        states, count = shape[position], slot_count(program, shape[position])
        if target in (position, EVERY_POSITION):
            new = scratch.rows[row * lanes :][: count * lanes]
            old = state.messages[block["messages"] * cases + message_row * lanes :]
            shapes = arithmetic.maximises and not arithmetic.scaled and settings.shapes
            is_mixed = count < states and damps and not (settings.measures or shapes)
            if is_mixed:
                _mix_ratios(arithmetic, settings, new, scratch.rows[(row + 1) * lanes :], old)
            elif count < states:
                second = scratch.rows[(row + 1) * lanes :]
                for lane in range(lanes):
                    new[lane] = arithmetic.over(second[lane], new[lane])
            elif not arithmetic.averages:
                # The cavities are finished with, so their rows can hold the totals.
                _normalise(arithmetic, new, states, lanes, shapes or not (arithmetic.scaled or damps), scratch.rows)
            if shapes:
                _shape(arithmetic, settings, new)
                if damps and count == states:
                    _normalise(arithmetic, new, states, lanes, not damps, scratch.rows)
            if settings.measures:
                _measure(arithmetic, settings, new, old, lanes, scratch.worst)
            if damps and not is_mixed:
                _damp(arithmetic, settings, new, old, count < states)
            _store(arithmetic, settings, state, new, old, lanes, scratch.worst)
        row, message_row = row + states, message_row + count
