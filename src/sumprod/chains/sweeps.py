"""The two kernels of every chain: a sweep of messages, and the tracing of paths through what it kept.

Both directions are one rule. At each step, with `matrix` turned to the direction of travel:

    incoming = outgoing of the step before @ matrix
    outgoing = incoming * scores

A first sweep keeps `outgoing`. One from the other end then meets it, and the belief is `incoming * kept`.

Range: a product may underflow, which costs nothing while every non-zero `incoming` stays far above what was
lost. A sweep in plain probabilities stops a sequence once that fails, and the caller redoes it in logs.
"""

import math
from typing import Any, NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.elementary import DOUBLE
from sumprod.algebra.semirings import Semiring
from sumprod.chains.potentials import Rows, Track, Tracks, track_of
from sumprod.chains.products import LOWEST, Size, accumulate, count_of, send
from sumprod.runtime import helper, inline, kernel, wide

# What a sweep does with its table: nothing, keep `outgoing`, keep that normalised, or turn what was kept to beliefs.
PASS, KEEP, FILTER, MEET = range(4)
# Which pair marginals a meeting sweep gives: none, their sum for each matrix, or those of each step.
NO_PAIRS, SUMMED, EACH = range(3)
RUNNING = 0

# Underflow loses less than 2 ** -950 from a message, which is nothing beside this.
FLOOR = 2.0**-800
_LOW, _HIGH, _LOW_PEAK = 2.0**-64, 2.0**32, 2.0**-8
_LOG_WINDOW = 256.0
_exp = DOUBLE.exp

# Named tuples, passed as plain ones. Numba would read the name of each field at every call.
Bare = tuple[Any, ...]


class Ledger(NamedTuple):
    """What a walk over some sequences keeps between calls, and where its answers go."""

    starts: Ints  # (sequences + 1,)
    carry: Floats  # (4, states): `incoming` at even steps and at odd ones, `outgoing`, and a belief.
    room: Floats  # (3 * states,) for a sum in logs.
    table: Floats  # (steps, states)
    log_z: Floats  # (sequences,)
    stopped: Ints  # (sequences,): `RUNNING`, or 1 more than the step that left the range or was impossible.


class Pairs(NamedTuple):
    """Where a meeting sweep puts pair marginals. Their axes follow the direction of travel."""

    mode: int
    out: Floats  # (matrices or steps, from, to)
    weights: Floats  # (sequences,), or empty for ones.
    skipped: int  # The move into this step is counted by the sweep that goes the other way.
    # If these have room, steps wait in them for one product of matrices, and `out` lacks its factor of `matrix`.
    left: Floats  # (from, waiting steps)
    right: Floats  # (waiting steps, to)


@inline
def _stretch(starts: Ints, turn: int, heading: int, first: int, stop: int) -> tuple[int, int, int, int, int]:
    """The sequence that is met at a turn, the steps where it is entered and left, and the range to travel now."""
    sequence = turn if heading > 0 else len(starts) - 2 - turn
    start, end = starts[sequence], starts[sequence + 1]
    low, high = max(start, first), min(end, stop)
    if heading > 0:
        return sequence, start, end - 1, low, high - low
    return sequence, end - 1, start, high - 1, high - low


@inline
def _leg(heading: int, first: int, stop: int, done: int, until: int) -> tuple[int, int]:
    """The steps of a range that lie from `done` up to `until` steps along the way. There may be none."""
    if heading > 0:
        return first + max(done, 0), min(first + until, stop)
    return max(stop - until, first), stop - max(done, 0)


@inline
def _move(track: Track, step: int, start: int) -> int:
    """The number of the matrix that leads into a step."""
    return 0 if len(track.matrices) == 1 else step - start - (track.heading > 0)


@inline
def _row(rows: Rows, step: int) -> int:
    return rows.of_step[step] if len(rows.of_step) else step


@inline
def _needs_care(semiring: Semiring, states: int, incoming: Floats) -> bool:
    if semiring.logs:
        return not abs(incoming[0]) < _LOG_WINDOW
    strays = False
    for state in range(states):
        strays |= (incoming[state] < _LOW) | (incoming[state] > _HIGH)
    return strays


@helper
def _is_sound(moves: Floats, least: float, before: Floats, logs: Floats, outgoing: Floats, incoming: Floats) -> bool:
    """Whether each entry of `incoming` is well above the end of the range, or is zero in exact arithmetic too."""
    has_zeros = False
    for value in incoming:
        if 0 < value < FLOOR:
            return False
        has_zeros |= value == 0
    for source in range(len(incoming) if has_zeros else 0):
        if outgoing[source] * least == 0 and before[source] > 0 and logs[source] > -math.inf:
            for target in range(len(incoming)):
                if incoming[target] == 0 and moves[source, target] > -math.inf:
                    return False
    return True


@helper
def _recentre(semiring: Semiring, message: Floats) -> float:
    """Bring a message's peak back near one, and give the log of what it was divided by. That is -inf for zeros."""
    peak = semiring.zero
    for value in message:
        peak = max(peak, value)
    if peak == semiring.zero:
        return -math.inf
    if semiring.scaled and _LOW_PEAK < peak < _HIGH:
        return 0.0
    factor = -peak if semiring.logs else 1 / peak
    for state in range(len(message)):
        message[state] = semiring.times(message[state], factor)
    return peak if semiring.logs else math.log(peak)


@inline
def _total(semiring: Semiring, states: int, values: Floats) -> tuple[float, float]:
    """Turn values into plain weights in place. Give the log of what they were divided by, and then their sum."""
    peak, total = 0.0, 0.0
    if semiring.logs:
        peak = LOWEST
        for state in range(states):
            peak = max(peak, values[state])
        for state in range(states):
            values[state] = _exp(values[state] - peak)
    for state in range(states):
        total += values[state]
    return peak, total


@inline
def _pair(states: int, outgoing: Floats, matrix: Floats, kept: Floats, factor: float, out: Floats) -> None:
    """out[i, j] += outgoing[i] * matrix[i, j] * kept[j] * factor"""
    for source in range(states):
        weight = outgoing[source] * factor
        for target in range(states):
            out[source, target] += weight * matrix[source, target] * kept[target]


@helper
def _pair_in_logs(
    room: Floats, diagonals: Floats, offsets: Ints, kept: Floats, peak: float, factor: float, out: Floats
) -> None:
    """The same for logs, which are first lowered by `peak`. `outgoing` is where `send_in_logs` left it in `room`."""
    states = len(kept)
    shares = room[2 * states :]
    for offset in offsets:
        sources, moves = room[offset:], diagonals[offset]
        for target in range(states):
            shares[target] = _exp(min(sources[target] + moves[target] + kept[target] - peak, 0.0)) * factor
        for target in range(states):
            source = target + offset
            out[source if source < states else source - states, target] += shares[target]


@helper
def _flush(semiring: Semiring, pairs: Pairs, waiting: int) -> None:
    for source in range(len(pairs.left)):
        accumulate(semiring, pairs.left[source][:waiting], pairs.right, pairs.out[0, source], False)


@inline
def _meet(
    semiring: Semiring, size: Size, track: Track, step: int, move: int, lift: float, weight: float,
    ledger: Ledger, pairs: Pairs, waiting: int,
) -> tuple[int, bool]:  # fmt: skip
    """Turn a step's kept row into its belief, and add `weight` times the marginal of the move into it to `pairs`.

    Give the number of steps that now wait in `pairs`, and whether the belief was within range.
    """
    carry = ledger.carry
    states = count_of(size, carry.shape[1])
    incoming, outgoing, belief, kept = carry[step & 1], carry[2], carry[3], ledger.table[step]
    for state in range(states):
        belief[state] = semiring.times(incoming[state], kept[state])
    peak, total = _total(semiring, states, belief)
    # `outgoing` has the scale that `incoming` had before it was recentred by `lift`.
    pair_total = total * math.exp(lift) if semiring.scaled and lift else total
    if not min(total, pair_total) >= FLOOR:
        return waiting, False
    if weight:
        factor = weight / pair_total
        if semiring.scaled and not size.fixed and len(pairs.right):
            for state in range(states):
                pairs.left[state, waiting] = outgoing[state]
            for state in range(states):
                pairs.right[waiting, state] = kept[state] * factor
            waiting += 1
            if waiting == len(pairs.right):
                _flush(semiring, pairs, waiting)
                waiting = 0
        else:
            out = pairs.out[step - 1 if pairs.mode == EACH else move]
            if semiring.scaled:
                _pair(states, outgoing, track.matrices[move], kept, factor, out)
            else:
                _pair_in_logs(ledger.room, track.matrices[move], track.offsets, kept, peak + lift, factor, out)
    _rescale(states, belief, total, kept)
    return waiting, True


@kernel
def sweep(
    semiring: Semiring, size: Size, given: Bare, heading: int, mode: int, first: int, stop: int, done: int, until: int,
) -> bool:  # fmt: skip
    """Pass messages over the steps from `first` up to `stop`, of the sequences that are still `RUNNING`.

    The way out has a `heading` and a `mode`, and the way back meets it. One call travels from `done` up to `until`
    steps along the two. It tells whether no sequence stopped.
    """
    tracks, rows, ledger, pairs = Tracks(*given[0]), Rows(*given[1]), Ledger(*given[2]), Pairs(*given[3])
    starts, carry, room, table, log_z, stopped = ledger
    states, outgoing, waiting, ran = count_of(size, carry.shape[1]), carry[2], wide(0), True
    sums = semiring.scaled or semiring.shifted
    while until > 0 and first < stop:
        track, (low, high) = track_of(tracks, heading), _leg(heading, first, stop, done, until)
        for turn in range(len(starts) - 1):
            sequence, entry, last, step, length = _stretch(starts, turn, heading, low, high)
            if stopped[sequence] != RUNNING or length <= 0:
                continue
            start, scale, so_far = starts[sequence], 0.0, 0.0 if step == entry else log_z[sequence]
            for _ in range(length):
                incoming, move, lift, is_sound = carry[step & 1], _move(track, step, start), 0.0, True
                if step == entry:
                    for state in range(states):
                        incoming[state] = track.enter[state]
                else:
                    send(semiring, size, outgoing, track.matrices[move], track.offsets, room, incoming)
                    scale += tracks.shift
                    if _needs_care(semiring, states, incoming):
                        before, logs = carry[~step & 1], rows.logs[_row(rows, step - heading)]
                        moves = track.log_matrices[move]
                        is_sound = semiring.logs or _is_sound(moves, tracks.least, before, logs, outgoing, incoming)
                        lift = _recentre(semiring, incoming)
                        is_sound &= lift > -math.inf
                        scale += lift

                if sums and mode == MEET and is_sound:
                    weight = _weight(pairs, sequence) if step not in (entry, pairs.skipped) else 0.0
                    waiting, is_sound = _meet(semiring, size, track, step, move, lift, weight, ledger, pairs, waiting)
                if not is_sound:
                    stopped[sequence], ran = step + 1, False
                    break

                scale += _score(semiring, states, rows, step, incoming, outgoing)
                if mode in (KEEP, FILTER):
                    kept = table[step]
                    for state in range(states):
                        kept[state] = outgoing[state]
                    if sums and mode == FILTER:
                        _rescale(states, kept, _total(semiring, states, kept)[1], kept)

                if step == last and mode != MEET:
                    closing = _close(semiring, outgoing, track.leave)
                    scale += closing + tracks.end_shift
                    if closing == -math.inf:
                        stopped[sequence], ran = step + 2, False
                step += heading
            if mode != MEET:
                log_z[sequence] = so_far + scale
        heading, mode, done, until = -heading, MEET, done - (stop - first), until - (stop - first)
    if semiring.scaled and not size.fixed and waiting:
        _flush(semiring, pairs, waiting)
    return ran


@inline
def _weight(pairs: Pairs, sequence: int) -> float:
    return 0.0 if pairs.mode == NO_PAIRS else pairs.weights[sequence] if len(pairs.weights) else 1.0


@inline
def _score(semiring: Semiring, states: int, rows: Rows, step: int, incoming: Floats, outgoing: Floats) -> float:
    """outgoing = incoming * scores. Give the log of what the scores were divided by."""
    row = _row(rows, step)
    scores, peak = rows.values[row], rows.peaks[row]
    for state in range(states):
        outgoing[state] = semiring.times(incoming[state], scores[state] - peak if semiring.logs else scores[state])
    return peak


@inline
def _rescale(states: int, weights: Floats, total: float, out: Floats) -> None:
    factor = 1 / total
    for state in range(states):
        out[state] = weights[state] * factor


@helper
def _close(semiring: Semiring, outgoing: Floats, leave: Floats) -> float:
    """The log of the total at a sequence's end. It is -inf also if that is too small to trust."""
    total = semiring.zero
    for state in range(len(outgoing)):
        total = semiring.plus(total, semiring.times(outgoing[state], leave[state]))
    if semiring.logs:
        return total
    return math.log(total) if total >= FLOOR else -math.inf


@inline
def _best(states: int, kept: Floats, link: Floats) -> int:
    best, peak = 0, kept[0] + link[0]
    for state in range(1, states):
        score = kept[state] + link[state]
        best = state if score > peak else best
        peak = score if score > peak else peak
    return best


@inline
def draw(weights: Floats, target: float) -> int:
    """The state at which the running sum of weights passes a target. Its weight is never zero."""
    chosen = 0
    for state in range(len(weights)):
        if weights[state] > 0:
            chosen, target = state, target - weights[state]
            if target < 0:
                break
    return chosen


@kernel
def trace(
    semiring: Semiring, size: Size, given: Bare, uniforms: Floats, paths: Ints, heading: int,
    first: int, stop: int, done: int, until: int,
) -> None:  # fmt: skip
    """Choose each state from the one before it and the table that a sweep from the other end kept.

    Under a maximum the choice is the best. Under a sum it is drawn, by `uniforms`. That and `paths` have the
    shape (draws, steps).
    """
    tracks, ledger = Tracks(*given[0]), Ledger(*given[1])
    starts, table, stopped, weights = ledger.starts, ledger.table, ledger.stopped, ledger.carry[3]
    track, (low, high) = track_of(tracks, heading), _leg(heading, first, stop, done, until)
    states, matrices = count_of(size, table.shape[1]), track.matrices if semiring.scaled else track.log_matrices
    for turn in range(len(starts) - 1):
        sequence, entry, _, begin, length = _stretch(starts, turn, heading, low, high)
        if stopped[sequence] != RUNNING or length <= 0:
            continue
        start = starts[sequence]
        for number in range(len(paths)):
            path, step = paths[number], begin
            state = 0 if step == entry else path[step - heading]
            for _ in range(length):
                kept = table[step]
                link = track.enter if step == entry else matrices[_move(track, step, start), state]
                if semiring.scaled or semiring.shifted:
                    for other in range(states):
                        weights[other] = semiring.times(kept[other], link[other])
                    state = draw(weights, uniforms[number, step] * _total(semiring, states, weights)[1])
                else:
                    state = _best(states, kept, link)
                path[step] = state
                step += heading
