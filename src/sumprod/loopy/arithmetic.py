"""What the loopy kernels compute with: a semiring, the operations that go with it, and a precision."""

import functools
import math
from typing import Any, Literal

import numpy as np

from sumprod.algebra.elementary import DOUBLE, SINGLE
from sumprod.algebra.semirings import add, larger, multiply
from sumprod.runtime import Choice, inline

Rule = Literal["sum", "max", "mean"]


@inline
def _divide(left: Any, right: Any) -> Any:
    return left / right


@inline
def _subtract(left: Any, right: Any) -> Any:
    return left - right


@inline
def _same(value: Any) -> Any:
    return value


@inline
def _weigh(left: Any, right: Any) -> Any:
    """A product in which a probability of zero cancels a log potential of -inf."""
    return left if left == 0 else right if right == 0 else left * right


class Arithmetic(Choice):
    """One kernel source serves each of these.

    `plus` and `times` are the message rule's. `total` is the true sum, which damping needs under any rule, and
    `over` undoes `times`. Numbers are probabilities if `scaled`, and else their logs.

    The rule "mean" is mean field's: cavities are probabilities, parameters are logs, and a message is an expected log.
    """

    def __init__(self, rule: Rule, scaled: bool, precision: str) -> None:
        self.rule, self.precision = rule, precision
        self.cache_name = f"{rule}_{'scaled' if scaled else 'logs'}_{precision}"
        self.real: Any = np.dtype(precision).type
        self.exp, self.log, log_add = DOUBLE if precision == "float64" else SINGLE
        self.scaled, self.maximises, self.averages = scaled, rule == "max", rule == "mean"
        self.total = add if scaled else log_add
        self.plus = larger if self.maximises else self.total
        self.times = _weigh if self.averages else multiply if scaled else add
        # Messages and priors are logs under mean field too.
        self.combine, self.in_logs = add if self.averages else self.times, self.averages or not scaled
        self.over = _divide if scaled else _subtract
        self.to_log, self.from_log = (self.log, self.exp) if scaled else (_same, _same)
        self.zero, self.one = (self.real(0), self.real(1)) if scaled else (self.real(-math.inf), self.real(0))
        self.unit = self.real(0) if self.in_logs else self.one
        self.top = self.real(math.inf)
        # Running products of plain probabilities must stay between the inverse of this and this.
        self.widest = self.real(1e290 if precision == "float64" else 1e35)
        self.narrowest = 1 / self.widest

    def __reduce__(self) -> Any:
        return arithmetic, (self.rule, self.scaled, self.precision)


@functools.cache
def arithmetic(rule: Rule, scaled: bool, precision: str) -> Arithmetic:
    return Arithmetic(rule, scaled, precision)
