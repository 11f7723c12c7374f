"""Running the blocks of a covariance recursion side by side.

Most filters forget where they started. So a short run-up gives each block its start, without waiting for the block
before. That guess is then compared with the true start, and the block is run again unless the two agree to rounding.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.runtime.threads import for_each

Outcome = TypeVar("Outcome")

RUN_UP = 192
_AGREEMENT = 2.0**-44


def agree(spread: Floats, other: Floats) -> bool:
    """Whether two triangular spreads are equal to rounding, each quantity at its own conditional scale."""
    weights = spread[-1]
    with np.errstate(all="ignore"):
        changes = weights[:, None] * np.square(spread[:-1] - other[:-1])
        return bool(
            (abs(weights - other[-1]) <= _AGREEMENT * weights).all() and (changes <= _AGREEMENT**2 * weights).all()
        )


def relay(
    count: int, start: Floats, run_up: Callable[[int, Floats], None], run: Callable[[int, Floats], Outcome]
) -> tuple[list[Outcome], Floats]:
    """Run blocks in turn from a spread, and give their outcomes and the last spread.

    Both functions take a block's number and bring a spread up to date: `run_up` over the steps that lead to the block,
    and `run` over the block itself.
    """
    starts = [start.copy() for _ in range(count)]
    ends: dict[int, Floats] = {}
    outcomes: dict[int, Outcome] = {}

    def attempt(block: int, spread: Floats) -> None:
        ends[block] = spread.copy()
        outcomes[block] = run(block, ends[block])

    def guess_and_attempt(block: int) -> None:
        if block > 1:
            run_up(block, starts[block])
        attempt(block, starts[block])

    if count > 1:
        # A recursion that remembers its start would have each block run twice.
        probes = starts[1], start.copy()
        probes[1][-1] *= 2
        for_each(lambda probe: run_up(1, probe), probes)
        if agree(*probes):
            for_each(guess_and_attempt, range(count))
    for block in range(count):
        if block not in outcomes or (block > 0 and not agree(start, starts[block])):
            attempt(block, start)
        start = ends[block]
    return [outcomes[block] for block in range(count)], start
