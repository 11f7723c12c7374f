"""A vector times a matrix in any semiring."""

import functools
import math
from typing import Any

from sumprod.algebra.arrays import Floats
from sumprod.algebra.semirings import Semiring
from sumprod.runtime import Choice, helper, inline

_MOST_UNROLLED = 8
# Shorter jobs share one compiled kernel, whatever their number of states.
_LEAST_UNROLLED_STEPS = 4096
# A term this far below the largest, in logs, cannot change a sum.
_NEGLIGIBLE = -50.0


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
def _send_in_logs(vector: Floats, matrix: Floats, out: Floats) -> None:
    """Sums run in logs only when their terms lie very far apart, so most terms need no exponential."""
    for target in range(len(out)):
        peak, total = -math.inf, 0.0
        for source in range(len(vector)):
            peak = max(peak, vector[source] + matrix[source, target])
        for source in range(len(vector)):
            gap = vector[source] + matrix[source, target] - peak
            if gap > _NEGLIGIBLE:
                total += math.exp(gap) if gap else 1.0
        out[target] = peak + math.log(total) if total > 1 else peak


@inline
def send(semiring: Semiring, size: Size, vector: Floats, matrix: Floats, out: Floats) -> None:
    """Pass a message through a square matrix: out[j] = plus over i of times(vector[i], matrix[i, j])."""
    if semiring.shifted:
        _send_in_logs(vector, matrix, out)
    elif size.fixed:
        for target in range(size.fixed):
            total = semiring.times(vector[0], matrix[0, target])
            for source in range(1, size.fixed):
                total = semiring.plus(total, semiring.times(vector[source], matrix[source, target]))
            out[target] = total
    else:
        accumulate(semiring, vector, matrix, out, True)
