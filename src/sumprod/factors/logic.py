"""Hard constraints on variables with two states. The first state is false, and the second true."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.errors import ModelError
from sumprod.factors.forms import Chain
from sumprod.factors.kinds import Kind, check_binary, parameter
from sumprod.factors.machines import chain


class Parity(Kind):
    """An even number of the variables are true, or an odd number if `odd`.

    Examples
    --------
    >>> Parity(odd=True).form((2, 2)).tables().potentials()[0].tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """

    def __init__(self, odd: ArrayLike = False) -> None:
        given = parameter(odd, "parity", 0, 1)
        if (given % 1).any():
            raise ModelError("odd must be True or False, or one of those for each factor.")
        self.odd = given.astype(bool)

    def form(self, shape: tuple[int, ...]) -> Chain:
        check_binary(shape)

        def step(place: int, parity: int, state: int) -> Any:
            if place < len(shape) - 1:
                return parity ^ state
            return {0: np.where(self.odd == parity ^ state, 0.0, -math.inf)}

        return chain(shape, step)


class And(Kind):
    """The last variable is true just when all the others are.

    Examples
    --------
    >>> And().form((2, 2, 2)).tables().potentials()[0, :, :, 1].tolist()
    [[0.0, 0.0], [0.0, 1.0]]
    """

    def form(self, shape: tuple[int, ...]) -> Chain:
        return _gate(shape, operator.and_, 1)


class Or(Kind):
    """The last variable is true just when any of the others is.

    Examples
    --------
    >>> Or().form((2, 2, 2)).tables().potentials()[0, :, :, 1].tolist()
    [[0.0, 1.0], [1.0, 1.0]]
    """

    def form(self, shape: tuple[int, ...]) -> Chain:
        return _gate(shape, operator.or_, 0)


def _gate(shape: tuple[int, ...], combine: Callable[[int, int], int], start: int) -> Chain:
    check_binary(shape)

    def step(place: int, value: int, state: int) -> int | None:
        if place < len(shape) - 1:
            return combine(value, state)
        return value if state == value else None

    return chain(shape, step, start)
