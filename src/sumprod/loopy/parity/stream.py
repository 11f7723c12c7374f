"""The loop that passes frames through the lanes. A lane whose frame has stopped takes the next."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.loopy.parity.rule import Lanes, ParityRule, send
from sumprod.runtime import helper, inline, kernel, wide
from sumprod.runtime.vectors import from_bits, load, store, to_bits

IDLE = -1


class Checks(NamedTuple):
    """Check c is over the bits `members[starts[c]:starts[c + 1]]`."""

    starts: Ints
    members: Ints


class Frames(NamedTuple):
    """A row for each frame. `ratios` may have one for all, and `syndromes` and `posteriors` none."""

    ratios: Floats
    syndromes: Ints
    bits: Ints
    posteriors: Floats
    iterations: Ints
    success: Flags


class Seats(NamedTuple):
    """Which frames are in the lanes."""

    frames: Ints  # For each lane, or IDLE. Then the next frame to be seated, and the frame to stop at.
    ones: Ints  # For each bit: the lanes, as binary digits, in which it is more likely one.
    odd: Ints  # For each check: the lanes in which its syndrome is one.


@inline
def _failing(rule: ParityRule, checks: Checks, lanes: Lanes, seats: Seats, busy: int) -> int:
    """The busy lanes that have an undecided bit, or a check that does not hold."""
    failing, ones = 0, seats.ones
    for bit in range(len(ones)):
        belief = load(rule, lanes.beliefs, bit * rule.width)
        ones[bit] = to_bits(belief < 0)
        failing |= to_bits(belief == 0)
    for check in range(len(seats.odd)):
        parity = wide(seats.odd[check])
        for bit in checks.members[checks.starts[check] : checks.starts[check + 1]]:
            parity ^= wide(ones[bit])
        failing |= parity
        if failing & busy == busy:
            break
    return failing & busy


@helper
def _hand_back(rule: ParityRule, lanes: Lanes, seats: Seats, frames: Frames, lane: int) -> None:
    bits, ones, digit = frames.bits[seats.frames[lane]], seats.ones, np.uint16(1 << lane)
    for bit in range(len(bits)):
        bits[bit] = (ones[bit] & digit) != 0
    if len(frames.posteriors):
        posteriors, beliefs = frames.posteriors[seats.frames[lane]], lanes.beliefs[lane:]
        for bit in range(len(bits)):
            posteriors[bit] = beliefs[bit * rule.width]


@helper
def _seat(rule: ParityRule, lanes: Lanes, seats: Seats, frames: Frames, lane: int, frame: int) -> None:
    ratios, beliefs = frames.ratios[frame if len(frames.ratios) > 1 else 0], lanes.beliefs[lane:]
    for bit in range(len(ratios)):
        beliefs[bit * rule.width] = ratios[bit]
    if not rule.layered:
        priors = lanes.priors[lane:]
        for bit in range(len(ratios)):
            priors[bit * rule.width] = ratios[bit]
    if len(frames.syndromes):
        syndrome, odd, others = frames.syndromes[frame], seats.odd, np.uint16(0xFFFF ^ (1 << lane))
        for check in range(len(odd)):
            odd[check] = (odd[check] & others) | (np.uint16(syndrome[check]) << lane)
    seats.frames[lane] = frame


@inline
def _copy(rule: ParityRule, source: Floats, target: Floats) -> None:
    for cell in range(0, len(source), rule.width):
        store(target, cell, load(rule, source, cell))


@kernel
def advance(
    rule: ParityRule,
    checks: Checks,
    lanes: Lanes,
    seats: Seats,
    frames: Frames,
    scale: Any,
    offset: Any,
    limits: tuple[int, int],
    sweeps: int,
) -> bool:
    """Do up to so many sweeps, and tell whether every frame has stopped.

    `limits` are the fewest and the most iterations of a frame.
    """
    seated, width = seats.frames, rule.width
    for _ in range(sweeps):
        busy = new = 0
        for lane in range(width):
            if seated[lane] == IDLE and seated[width] < seated[width + 1]:
                _seat(rule, lanes, seats, frames, wide(lane), seated[width])
                seated[width] += 1
                new |= 1 << lane
            busy |= (seated[lane] != IDLE) << lane
        if not busy:
            return True

        if not rule.layered:
            _copy(rule, lanes.priors, lanes.collected)
        is_new = from_bits(rule, new)
        for check in range(len(seats.odd)):
            first, is_odd = checks.starts[check], from_bits(rule, seats.odd[check])
            send(rule, lanes, checks.members[first : checks.starts[check + 1]], first, is_odd, is_new, scale, offset)
        if not rule.layered:
            _copy(rule, lanes.collected, lanes.beliefs)

        failing = _failing(rule, checks, lanes, seats, busy)
        for lane in range(width):
            frame = seated[lane]
            if frame != IDLE:
                frames.iterations[frame] += 1
                frames.success[frame] = not failing >> lane & 1
                if frames.iterations[frame] >= (limits[0] if frames.success[frame] else limits[1]):
                    _hand_back(rule, lanes, seats, frames, wide(lane))
                    seated[lane] = IDLE
    return False


@kernel
def first_nan(ratios: Floats) -> int:
    """The first row that has a NaN, or -1."""
    for number in range(len(ratios)):
        row, found = ratios[number], False
        for bit in range(len(row)):
            found |= row[bit] != row[bit]
        if found:
            return number
    return -1
