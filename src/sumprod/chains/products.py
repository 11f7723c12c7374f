"""A vector times a matrix in any semiring."""

import functools
import sys
from typing import Any

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.elementary import DOUBLE
from sumprod.algebra.semirings import Semiring, larger
from sumprod.runtime import Choice, helper, inline

_MOST_UNROLLED = 8
# Shorter jobs share one compiled kernel, whatever their number of states.
_LEAST_UNROLLED_STEPS = 4096
# A search for the peak of logs starts here, since -inf less -inf would be NaN.
LOWEST = -sys.float_info.max
_exp, _log = DOUBLE.exp, DOUBLE.log


class Size(Choice):
    """The number of states as a compile-time constant, so that loops over a few of them unroll. Zero is any number."""

    def __init__(self, fixed: int) -> None:
        self.fixed = fixed
        self.cache_name = f"states_{fixed}"


_size = functools.cache(Size)


def size_for(states: int, steps: int) -> Size:
    """The variant of the kernels that suits a job."""
    return _size(states if states <= _MOST_UNROLLED and steps >= _LEAST_UNROLLED_STEPS else 0)


@inline
def count_of(size: Size, states: int) -> int:
    return size.fixed if size.fixed else states


@inline
def _four_rows(semiring: Semiring, weights: Any, matrix: Floats, first: int, column: int) -> float:
    plus, times = semiring.plus, semiring.times
    return plus(
        plus(times(weights[0], matrix[first, column]), times(weights[1], matrix[first + 1, column])),
        plus(times(weights[2], matrix[first + 2, column]), times(weights[3], matrix[first + 3, column])),
    )


@inline
def accumulate(semiring: Semiring, vector: Floats, matrix: Floats, out: Floats, fresh: bool) -> None:
    """out += vector @ matrix, or out = that if `fresh`. Vectors run across the columns, eight rows at a time."""
    blocks = len(vector) // 8
    for block in range(blocks):
        first = 8 * block
        upper = vector[first], vector[first + 1], vector[first + 2], vector[first + 3]
        lower = vector[first + 4], vector[first + 5], vector[first + 6], vector[first + 7]
        for column in range(len(out)):
            total = semiring.plus(
                _four_rows(semiring, upper, matrix, first, column),
                _four_rows(semiring, lower, matrix, first + 4, column),
            )
            out[column] = total if fresh else semiring.plus(out[column], total)
        fresh = False
    for row in range(8 * blocks, len(vector)):
        weight = vector[row]
        for column in range(len(out)):
            total = semiring.times(weight, matrix[row, column])
            out[column] = total if fresh else semiring.plus(out[column], total)
        fresh = False


@helper
def send_in_logs(vector: Floats, diagonals: Floats, offsets: Ints, room: Floats, out: Floats) -> None:
    """out[j] = log sum over i of exp(vector[i] + matrix[i, j]), by the diagonals of the matrix, which wrap around:

        diagonals[offset, j] = matrix[(j + offset) % states, j]

    Only those at `offsets` allow a move. The chains that need logs are mostly banded, and so have few.
    `room` (3 * states,) is left beginning with two copies of the vector.
    """
    states = len(out)
    again, totals = room[states:], room[2 * states :]
    for state in range(states):
        room[state] = again[state] = vector[state]
    for state in range(states):
        out[state], totals[state] = LOWEST, 0.0
    for offset in offsets:
        sources, moves = room[offset:], diagonals[offset]
        for target in range(states):
            out[target] = larger(out[target], sources[target] + moves[target])
    for offset in offsets:
        sources, moves = room[offset:], diagonals[offset]
        for target in range(states):
            totals[target] += _exp(sources[target] + moves[target] - out[target])
    for target in range(states):
        out[target] += _log(totals[target])


@inline
def send(
    semiring: Semiring, size: Size, vector: Floats, matrix: Floats, offsets: Ints, room: Floats, out: Floats
) -> None:
    """Pass a message through a square matrix: out[j] = plus over i of times(vector[i], matrix[i, j])."""
    if semiring.shifted:
        send_in_logs(vector, matrix, offsets, room, out)
    elif size.fixed:
        for target in range(size.fixed):
            total = semiring.times(vector[0], matrix[0, target])
            for source in range(1, size.fixed):
                total = semiring.plus(total, semiring.times(vector[source], matrix[source, target]))
            out[target] = total
    else:
        accumulate(semiring, vector, matrix, out, True)
