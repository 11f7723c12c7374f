"""Collecting the beliefs of a stage's variables:

    belief = (prior * product of message ** weight) ** exponent * anchor ** (1 - exponent)

Plain belief propagation has weights and exponents of one. Threads own ranges of slots, and each multiplies its
variables' messages in the same order, so the result does not depend on how many there are.
"""

from typing import Any

from sumprod.algebra.arrays import Floats, Ints, Records
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.layout import Program
from sumprod.loopy.messages import Numbers, Scratch, Settings, State, out_of_range, slot_count, spread_over_cases
from sumprod.runtime import helper, inline, wide

# Mean field drops probabilities below this, so that products of several cannot underflow.
_NEGLIGIBLE = 1e-30


@inline
def _power(arithmetic: Arithmetic, value: Any, exponent: Any) -> Any:
    return arithmetic.from_log(arithmetic.to_log(value) * exponent)


@inline
def _is_lost(arithmetic: Arithmetic, belief: Any, message: Any, product: Any) -> bool:
    """Whether a product of two ordinary probabilities left the range."""
    outside = (product < arithmetic.narrowest) | (product > arithmetic.widest)
    return outside & (belief > 0) & (message > 0) & (belief < arithmetic.top) & (message < arithmetic.top)


@helper
def _multiply_in(
    arithmetic: Arithmetic, beliefs: Floats, slots: Ints, row: Floats, owned: tuple[int, int], cases: int, worst: Floats
) -> None:
    """Multiply one row of messages into the beliefs whose slots are owned."""
    low, high = owned
    if cases == 1:
        for lane in range(len(slots)):
            slot = slots[lane]
            if low <= slot < high:
                belief = beliefs[slot]
                product = beliefs[slot] = arithmetic.combine(belief, row[lane])
                if not (arithmetic.in_logs or arithmetic.narrowest <= product <= arithmetic.widest):  # noqa: SIM102
                    if _is_lost(arithmetic, belief, row[lane], product):
                        worst[0] = arithmetic.top
        return
    for factor in range(len(slots)):
        if low <= slots[factor] < high:
            lanes, messages = beliefs[wide(slots[factor]) * cases :], row[factor * cases :]
            for case in range(cases):
                belief, message = lanes[case], messages[case]
                product = lanes[case] = arithmetic.combine(belief, message)
                if not arithmetic.in_logs:
                    worst[case] = arithmetic.top if _is_lost(arithmetic, belief, message, product) else worst[case]


@helper
def _raise(arithmetic: Arithmetic, beliefs: Floats, exponents: Floats, anchors: Floats, cases: int) -> None:
    for case in range(cases):
        for slot in range(len(exponents)):
            cell, exponent = slot * cases + case, exponents[slot]
            beliefs[cell] = _power(arithmetic, beliefs[cell], exponent)
            if len(anchors) and exponent < 1:
                pull = _power(arithmetic, anchors[cell], arithmetic.real(1) - exponent)
                beliefs[cell] = arithmetic.times(beliefs[cell], pull)


@helper
def _finish_ratios(arithmetic: Arithmetic, settings: Settings, beliefs: Floats, state: State, worst: Floats) -> None:
    cases, unusual = len(state.impossible), settings.decides
    for cell in range(len(beliefs)):
        unusual |= beliefs[cell] != beliefs[cell]
        unusual |= arithmetic.scaled and out_of_range(arithmetic, settings, beliefs[cell])
    for cell in range(len(beliefs) if unusual else 0):
        if settings.decides:
            beliefs[cell] = arithmetic.top if beliefs[cell] > arithmetic.one else arithmetic.zero
        elif beliefs[cell] != beliefs[cell]:
            state.impossible[cell % cases] = 1
        elif arithmetic.scaled and out_of_range(arithmetic, settings, beliefs[cell]):
            worst[cell % cases] = arithmetic.top


@helper
def _finish_states(
    arithmetic: Arithmetic, settings: Settings, beliefs: Floats, states: int, state: State, worst: Floats
) -> None:
    """Scale each belief so that its greatest entry is one."""
    cases = len(state.impossible)
    nothing = -arithmetic.top if arithmetic.in_logs else arithmetic.zero
    for start in range(0, len(beliefs), states * cases):
        for case in range(cases):
            belief, peak, best = beliefs[start + case :], nothing, 0
            for place in range(states):
                value = belief[place * cases]
                best, peak = (place, value) if value > peak else (best, peak)
            if settings.decides:
                for place in range(states):
                    belief[place * cases] = arithmetic.one if place == best else arithmetic.zero
                continue
            if peak == nothing:
                state.impossible[case] = 1
            change, lost = -peak if arithmetic.in_logs else arithmetic.one / peak, False
            for place in range(states):
                value = belief[place * cases]
                belief[place * cases] = arithmetic.combine(value, change)
                lost |= not arithmetic.in_logs and (value > 0) & (value * change < settings.least)
            if lost:
                worst[case] = arithmetic.top


@helper
def _to_probabilities(arithmetic: Arithmetic, beliefs: Floats, states: int, cases: int) -> None:
    for cell in range(len(beliefs)):
        value = arithmetic.exp(beliefs[cell])
        beliefs[cell] = value if value > arithmetic.real(_NEGLIGIBLE) else arithmetic.zero
    for start in range(0, len(beliefs), states * cases):
        for case in range(cases):
            belief, total = beliefs[start + case :], arithmetic.zero
            for place in range(states):
                total += belief[place * cases]
            share = arithmetic.one / total
            for place in range(states):
                belief[place * cases] *= share


@helper
def _boundary(runs: Records, part: int, parts: int) -> int:
    """Where a thread's slots start. It is never inside a variable."""
    first, last = runs[0]["start"], runs[len(runs) - 1]["stop"]
    slot = first + (last - first) * part // parts
    for run in runs:
        if slot < run["stop"]:
            return slot - (slot - run["start"]) % run["slots"]
    return last


@inline
def collect(
    arithmetic: Arithmetic,
    program: Program,
    numbers: Numbers,
    state: State,
    scratch: Scratch,
    settings: Settings,
    stage: Any,
    share: tuple[int, int],
) -> None:
    """Collect one thread's share, given as (part, parts), of a stage's variables."""
    runs, cases = program.runs[stage["runs"] : stage["runs_stop"]], len(state.impossible)
    if len(runs) == 0:
        return
    low, high = _boundary(runs, share[0], share[1]), _boundary(runs, share[0] + 1, share[1])
    beliefs, priors = state.beliefs[low * cases : high * cases], state.priors[low * cases :]
    for cell in range(len(beliefs)):
        beliefs[cell] = priors[cell]

    for task in program.tasks[stage["collects"] : stage["collects_stop"]]:
        if task["high"] < low or task["low"] >= high:
            continue
        block = program.blocks[task["block"]]
        count, lanes = block["count"], block["count"] * cases
        slots = program.slots[block["slots"] + task["position"] * count :][:count]
        weights, raised = numbers.weights[block["first"] :][:count], scratch.rows[lanes:]
        if len(weights) and cases > 1:
            spread_over_cases(weights, cases, scratch.rows)
            weights = scratch.rows
        for place in range(slot_count(program, program.structure[block["structure"] + task["position"]])):
            row = state.messages[block["messages"] * cases + (task["row"] + place) * lanes :]
            if len(weights):
                for lane in range(lanes):
                    raised[lane] = _power(arithmetic, row[lane], weights[lane])
                row = raised
            target = state.beliefs[place * cases :]
            if cases == 1 and low <= task["low"] and task["high"] < high and not settings.guards:
                for lane in range(count):
                    target[slots[lane]] = arithmetic.combine(target[slots[lane]], row[lane])
            else:
                _multiply_in(arithmetic, target, slots, row, (low, high), cases, scratch.worst)

    if len(numbers.exponents):
        _raise(arithmetic, beliefs, numbers.exponents[low:high], state.anchors[low * cases :], cases)
    for run in runs:
        beliefs = state.beliefs[max(run["start"], low) * cases : min(run["stop"], high) * cases]
        if run["is_ratio"]:
            _finish_ratios(arithmetic, settings, beliefs, state, scratch.worst)
        else:
            _finish_states(arithmetic, settings, beliefs, run["slots"], state, scratch.worst)
            if arithmetic.averages:
                _to_probabilities(arithmetic, beliefs, run["slots"], cases)
