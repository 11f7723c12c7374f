"""Semirings: the pairs of operations that turn one algorithm into many."""

import math
from collections.abc import Callable
from typing import Any

from sumprod.algebra.arrays import Floats
from sumprod.algebra.elementary import DOUBLE
from sumprod.errors import QueryError
from sumprod.runtime import Choice, inline

Operation = Callable[[float, float], float]


class Semiring(Choice):
    """Two operations on floats and their identities, for `engine.reduce`.

    Both must be commutative and associative, `times` must distribute over `plus`, and `zero`
    times anything must be `zero`. Operations that Numba cannot compile are interpreted.

    Parameters
    ----------
    plus, times
        How alternatives combine, and how the factors of one assignment combine.
    zero, one
        The identities of `plus` and of `times`.
    logs
        Read the factors as log potentials rather than as potentials.
    encode
        Turns an array of those numbers into the semiring's elements. By default they are used as they are.

    Examples
    --------
    The least total cost, where a factor's log potential is minus its cost:

    >>> import operator
    >>> least_cost = Semiring(min, operator.add, math.inf, 0.0, logs=True, encode=operator.neg)
    >>> least_cost.plus(least_cost.times(2.0, 3.0), 4.0)
    4.0
    """

    # Kernels keep products of plain probabilities in range by powers of two.
    scaled = False
    # Kernels keep sums of log probabilities near zero, where floats are precise.
    shifted = False

    def __init__(
        self,
        plus: Operation,
        times: Operation,
        zero: float,
        one: float,
        *,
        logs: bool = False,
        encode: Callable[[Floats], Floats] | None = None,
    ) -> None:
        self.plus, self.times = plus, times
        self.zero, self.one = float(zero), float(one)
        self.logs, self.encode = logs, encode
        for law, holds in (
            ("plus(zero, one) must be one", plus(self.zero, self.one) == self.one),
            ("plus(zero, zero) must be zero", plus(self.zero, self.zero) == self.zero),
            ("times(one, one) must be one", times(self.one, self.one) == self.one),
            ("times(zero, one) must be zero", times(self.zero, self.one) == self.zero),
        ):
            if not holds:
                raise QueryError(f"This is not a semiring: {law}, with zero={zero} and one={one}.")

    def _trial_calls(self) -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
        return [(operation, (self.zero, self.one)) for operation in (self.plus, self.times)]

    def __repr__(self) -> str:
        plus, times = (getattr(operation, "__name__", "?") for operation in (self.plus, self.times))
        return self.cache_name or f"Semiring({plus}, {times}, zero={self.zero}, one={self.one})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A built-in semiring is pickled by name, so that it stays the one object.
        return self.cache_name or super().__reduce_ex__(protocol)


@inline
def add(left: float, right: float) -> float:
    return left + right


@inline
def multiply(left: float, right: float) -> float:
    return left * right


@inline
def larger(left: float, right: float) -> float:
    return left if left > right else right


def _built_in(name: str, plus: Operation, logs: bool) -> Semiring:
    semiring = Semiring(plus, add, -math.inf, 0, logs=True) if logs else Semiring(plus, multiply, 0, 1)
    semiring.cache_name = name
    semiring.scaled = not logs
    semiring.shifted = plus is DOUBLE.log_add
    return semiring


SUM_PRODUCT = _built_in("SUM_PRODUCT", add, logs=False)
MAX_PRODUCT = _built_in("MAX_PRODUCT", larger, logs=False)
LOG_SUM_PRODUCT = _built_in("LOG_SUM_PRODUCT", DOUBLE.log_add, logs=True)
LOG_MAX_PRODUCT = _built_in("LOG_MAX_PRODUCT", larger, logs=True)

# Where a scaled run leaves the range of floats, it is redone in this form.
LOG_FORM = {SUM_PRODUCT: LOG_SUM_PRODUCT, MAX_PRODUCT: LOG_MAX_PRODUCT}
