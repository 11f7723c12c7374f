"""Short vectors that a kernel keeps in registers.

The compiler vectorises a loop over lanes by itself, but passes each result through memory and tests for overlap on
the way in. Where the lanes are few, that costs more than the work. A kernel can then `load` whole vectors, and
combine them with arithmetic, comparisons and the functions here. Interpreted, a vector is a small NumPy array.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.runtime.kernels import Choice

Vector = Any
Mask = Any


class Width(Choice):
    """A choice that fixes the number of lanes in a vector, and their type."""

    def __init__(self, width: int, precision: str) -> None:
        self.width, self.precision = width, precision
        self.real: Any = np.dtype(precision).type

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from sumprod.runtime.vector_types import type_of_width

        return type_of_width(self)


def load(kind: Width, array: NDArray[Any], start: int) -> Vector:
    """The entries of a flat array from `start`, which is not checked."""
    return array[start : start + kind.width].astype(kind.real)


def store(array: NDArray[Any], start: int, vector: Vector) -> None:
    array[start : start + len(vector)] = vector


def spread(kind: Width, value: Any) -> Vector:
    """One number in every lane."""
    return np.full(kind.width, value, kind.real)


def where(mask: Mask, chosen: Vector, other: Vector) -> Vector:
    return np.where(mask, chosen, other)


def smaller(left: Vector, right: Vector) -> Vector:
    return np.where(left < right, left, right)


def larger(left: Vector, right: Vector) -> Vector:
    return np.where(left > right, left, right)


def flipped(vector: Vector, signs: Vector) -> Vector:
    """Negate the lanes in which `signs` has its sign bit set."""
    return np.where(np.signbit(signs), -vector, vector)


def peak(vector: Vector) -> Any:
    """The greatest lane. None may be NaN."""
    return vector.max()


def to_bits(mask: Mask) -> int:
    """A mask as an integer, with the first lane lowest."""
    return int(mask @ (1 << np.arange(len(mask))))


def from_bits(kind: Width, bits: int) -> Mask:
    return (int(bits) >> np.arange(kind.width)) & 1 == 1
