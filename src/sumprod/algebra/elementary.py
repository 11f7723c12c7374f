"""exp and log from arithmetic alone, so that loops over them vectorise. Numba's own are scalar calls.

They are right to a few units in the last place, and give the same bits compiled as interpreted.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.runtime import inline


class Elementary(NamedTuple):
    exp: Callable[[Any], Any]  # Zero where the result would be subnormal.
    log: Callable[[Any], Any]  # Not for subnormal numbers.
    log_add: Callable[[Any, Any], Any]


@inline
def polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    """Horner's rule on the even and the odd terms apart, which halves its latency. The highest power is first."""
    square, odd, even = x * x, coefficients[0], coefficients[1]
    for pair in range(1, len(coefficients) // 2):
        odd, even = odd * square + coefficients[2 * pair], even * square + coefficients[2 * pair + 1]
    return odd * x + even


def _elementary(real: Any, integer: Any, exp_terms: int, log_terms: int) -> Elementary:
    limits = np.finfo(real)
    digits, bias = int(limits.nmant), int(limits.maxexp) - 1
    zero, one, infinity = real(0), real(1), real(math.inf)
    # log 2 in two parts. The first is short, so that its multiples are exact.
    log_2, log_2_rest, per_log_2 = real(0.693359375), real(-2.1219444005469058277e-4), real(1 / math.log(2))
    least, greatest = real((1 - bias) * math.log(2)), real(bias * math.log(2))
    # Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
    rounder = real(1.5 * 2.0**digits + bias)
    root_half = int(real(math.sqrt(0.5)).view(integer))
    exp_series = tuple(real(1 / math.factorial(power)) for power in reversed(range(exp_terms)))
    log_series = tuple(real(2 / (2 * power + 1)) for power in reversed(range(log_terms)))

    @inline
    def exp(x: Any) -> Any:
        shifted = real(x * per_log_2 + rounder)
        whole = shifted - rounder
        rest = x - whole * log_2 - whole * log_2_rest
        result = polynomial(exp_series, rest) * integer(shifted.view(integer) << digits).view(real)
        return zero if x < least else infinity if x > greatest else result

    @inline
    def log(x: Any) -> Any:
        bits = real(x).view(integer)
        exponent = integer(bits - root_half) >> digits
        mantissa, whole = integer(bits - (exponent << digits)).view(real), real(integer(exponent))
        ratio = (mantissa - one) / (mantissa + one)
        result = whole * log_2 + (whole * log_2_rest + ratio * polynomial(log_series, ratio * ratio))
        return -infinity if x == zero else result if x < infinity else x

    @inline
    def log_add(left: Any, right: Any) -> Any:
        high, low = (left, right) if left > right else (right, left)
        return high if low == -infinity else high + log(one + exp(low - high))

    return Elementary(exp, log, log_add)


DOUBLE = _elementary(np.float64, np.int64, exp_terms=14, log_terms=10)
SINGLE = _elementary(np.float32, np.int32, exp_terms=8, log_terms=6)
