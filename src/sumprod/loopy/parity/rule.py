"""A parity check's message rule on log ratios, with a frame in each lane of a vector.

    cavity = belief - the check's own message
    sign of a message = the product of the other cavities' signs, and of the syndrome's
    size, by min-sum = max(scale * the least of the other sizes - offset, 0)
    size, by sum-product = -log of the others' doubts joined, where doubt = exp(-size)

Messages are finite, so a known bit's infinite belief never meets another infinity.
"""

import functools
from typing import Any, NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.elementary import DOUBLE, SINGLE
from sumprod.runtime import inline, wide
from sumprod.runtime.vectors import Mask, Vector, Width, flipped, larger, load, smaller, spread, store, where


class ParityRule(Width):
    """The rule, the schedule, the precision and the number of lanes that a decoder is compiled for."""

    def __init__(self, sums: bool, layered: bool, width: int, precision: str) -> None:
        super().__init__(width, precision)
        self.cache_name = f"parity_{sums}_{layered}_{width}_{precision}"
        self.sums, self.layered = sums, layered
        self.exp, self.log, _ = DOUBLE if precision == "float64" else SINGLE
        # The size of a message that has no doubt. Any number of them can be added.
        self.certain = self.real(1e290 if precision == "float64" else 1e30)

    def __reduce__(self) -> Any:
        return parity_rule, (self.sums, self.layered, self.width, self.precision)


@functools.cache
def parity_rule(sums: bool, layered: bool, width: int, precision: str) -> ParityRule:
    return ParityRule(sums, layered, width, precision)


class Lanes(NamedTuple):
    """One thread's frames. Each array is flat, with a vector for each of its entries."""

    messages: Floats  # For each edge.
    beliefs: Floats  # For each bit.
    collected: Floats  # For each bit: where new messages are added. On the layered schedule that is `beliefs`.
    priors: Floats  # For each bit, when flooding.
    # For each edge of the widest check.
    cavities: Floats
    doubts: Floats
    joined: Floats


@inline
def _join(left: Vector, right: Vector) -> Vector:
    """The odds that the sum of two bits is wrong, from the odds that each is."""
    return (left + right) / (left * right + 1)


@inline
def _sum_product_sizes(rule: ParityRule, lanes: Lanes, cells: int) -> None:
    """Leave the size of each message in `lanes.joined`. Doubts that underflow leave it infinite."""
    cavities, doubts, joined = lanes.cavities, lanes.doubts, lanes.joined
    for cell in range(cells):
        doubts[cell] = rule.exp(-abs(cavities[cell]))
    earlier, later = spread(rule, 0), spread(rule, 0)
    for cell in range(0, cells, rule.width):
        store(joined, cell, earlier)
        earlier = _join(earlier, load(rule, doubts, cell))
    for cell in range(cells - rule.width, -1, -rule.width):
        store(joined, cell, _join(load(rule, joined, cell), later))
        later = _join(later, load(rule, doubts, cell))
    for cell in range(cells):
        joined[cell] = abs(rule.log(joined[cell]))


@inline
def send(
    rule: ParityRule, lanes: Lanes, bits: Ints, first_edge: int, is_odd: Mask, is_new: Mask, scale: Any, offset: Any
) -> None:
    """Update one check's messages, and add them to its bits. A lane that `is_new` has no messages yet."""
    width, zero = rule.width, spread(rule, 0)
    least = second = spread(rule, rule.certain)
    signs = where(is_odd, spread(rule, -1), spread(rule, 1))
    for place in range(len(bits)):
        message = where(is_new, zero, load(rule, lanes.messages, (first_edge + place) * width))
        cavity = load(rule, lanes.beliefs, wide(bits[place]) * width) - message
        store(lanes.cavities, place * width, cavity)
        signs, size = flipped(signs, cavity), abs(cavity)
        least, second = smaller(least, size), smaller(second, larger(least, size))

    if rule.sums:
        _sum_product_sizes(rule, lanes, len(bits) * width)
    usual, for_least = larger(least * scale - offset, zero), larger(second * scale - offset, zero)
    for place in range(len(bits)):
        cavity, cell = load(rule, lanes.cavities, place * width), wide(bits[place]) * width
        size = where(abs(cavity) == least, for_least, usual)
        if rule.sums:
            # Min-sum's size is never too small, and is all but exact where the doubts have underflowed.
            size = smaller(size, load(rule, lanes.joined, place * width))
        message = flipped(size, flipped(signs, cavity))
        store(lanes.messages, (first_edge + place) * width, message)
        store(lanes.collected, cell, message + (cavity if rule.layered else load(rule, lanes.collected, cell)))
