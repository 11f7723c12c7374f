"""A model's arrays, laid end to end in a few pools.

A pool holds one sort of number, so one pass checks it however many factors there are. The manifest refers to an
array as `[start, *shape]`.
"""

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.formats.native.manifest import Damage

POOLS: dict[str, np.dtype[Any]] = {
    "ids": np.dtype("<i4"),
    "integers": np.dtype("<i4"),
    "potentials": np.dtype("<f8"),
    "logs": np.dtype("<f8"),
    "parameters": np.dtype("<f8"),
}
# An empty array takes no room, so the size of the file puts no bound on its other axes.
_MOST_EMPTY_CELLS = 1 << 26


class Packer:
    """Collects arrays for each pool, and copies none that has the pool's type already."""

    def __init__(self) -> None:
        self.pieces: dict[str, list[NDArray[Any]]] = {pool: [] for pool in POOLS}
        self._sizes = dict.fromkeys(POOLS, 0)

    def put(self, pool: str, array: NDArray[Any]) -> list[int]:
        """Add an array to a pool, and give the reference to it."""
        start = self._sizes[pool]
        self.pieces[pool].append(array.astype(POOLS[pool], copy=False).ravel())
        self._sizes[pool] += array.size
        return [start, *array.shape]


class Unpacker:
    """Hands out read-only views of the pools. In all they cannot pass a pool's size, which bounds the work on them."""

    def __init__(self, pools: dict[str, NDArray[Any]]) -> None:
        self.pools = pools
        self._left = {name: len(pool) for name, pool in pools.items()}

    def take(self, pool: str, reference: Any, axes: int | None = None) -> NDArray[Any]:
        """The array that a reference stands for. It must have so many axes, if that is given."""
        if not (
            type(reference) is list
            and (0 < len(reference) <= 64 if axes is None else len(reference) == axes + 1)
            and all(type(number) is int and number >= 0 for number in reference)
        ):
            raise Damage(
                f"{reprlib.repr(reference)} is not the start and shape of the array that {pool!r} should give."
            )
        start, *shape = reference
        size, numbers = math.prod(shape), self.pools[pool]
        self._left[pool] -= size
        if self._left[pool] < 0 or start + size > len(numbers):
            raise Damage(f"The manifest claims more of {pool!r} than the {len(numbers):,} numbers that are there.")
        if not size and math.prod(filter(None, shape)) > _MOST_EMPTY_CELLS:
            raise Damage(f"The manifest claims an empty array of shape {reprlib.repr(shape)}.")
        return numbers[start : start + size].reshape(shape)
