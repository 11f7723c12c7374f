"""Kinds that charge two variables for the distance between the positions of their states."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sumprod.errors import ModelError
from sumprod.factors.forms import Band
from sumprod.factors.kinds import Kind, band, parameter


class Potts(Kind):
    """The log value is `-weight` where the two states differ, and 0 where they agree.

    Examples
    --------
    >>> Potts(2).form((3, 3)).tables().values[0].tolist()
    [[0.0, -2.0, -2.0], [-2.0, 0.0, -2.0], [-2.0, -2.0, 0.0]]
    """

    def __init__(self, weight: ArrayLike) -> None:
        self.weight = parameter(weight, "weight")

    def form(self, shape: tuple[int, ...]) -> Band:
        return TruncatedLinear(self.weight, cap=1).form(shape)


class _Truncated(Kind):
    _power: int

    def __init__(self, weight: ArrayLike, cap: ArrayLike) -> None:
        self.weight, self.cap = parameter(weight, "weight"), parameter(cap, "cap", least=0)
        if len({self.weight.size, self.cap.size} - {1}) > 1:
            raise ModelError(f"There are {self.weight.size:,} weights, but {self.cap.size:,} caps.")

    def form(self, shape: tuple[int, ...]) -> Band:
        reach = min(float(self.cap.max(initial=0)) ** (1 / self._power), max(shape, default=1))
        # One distance more than the cap's root, in case that was rounded down.
        costs = np.minimum(np.arange(math.ceil(reach) + 2.0) ** self._power, self.cap.reshape(-1, 1))
        # An infinite weight forbids every cost but zero.
        return band(shape, 0.0 - np.where(costs > 0, self.weight.reshape(-1, 1), 0.0) * costs)


class TruncatedLinear(_Truncated):
    """The log value is `-weight * min(|i - j|, cap)`.

    Examples
    --------
    >>> TruncatedLinear(weight=20, cap=2).form((16, 16)).logs.tolist()
    [[0.0, -20.0, -40.0]]
    """

    _power = 1


class TruncatedQuadratic(_Truncated):
    """The log value is `-weight * min((i - j) ** 2, cap)`.

    Examples
    --------
    >>> TruncatedQuadratic(weight=1, cap=5).form((16, 16)).logs.tolist()
    [[0.0, -1.0, -4.0, -5.0]]
    """

    _power = 2
