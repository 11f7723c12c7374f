"""Names for the kinds of array in use, and small operations on them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
# An array with named fields. Kernels take these since each array costs time to pass.
Records = NDArray[Any]


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Make an array read-only, in place."""
    array.setflags(write=False)
    return array


def aligned_empty(size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A new array that starts on a cache line. Vectors that straddle two lines cost twice as much to load."""
    space = np.empty(size + 64, dtype)
    start = -space.__array_interface__["data"][0] % 64 // space.itemsize
    return space[start : start + size]


def copied(records: Records) -> Records:
    """A copy made as bytes. NumPy's own goes field by field, and takes several times as long."""
    return records.view(np.uint8).copy().view(records.dtype)


def starts_of(lengths: Ints) -> Ints:
    """Where runs of these lengths begin when laid end to end, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=starts[1:])
    return starts


def runs(starts: Ints, lengths: Ints) -> Ints:
    """Join the ranges `start, ..., start + length - 1`.

    >>> runs(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    places = starts_of(lengths)
    return np.repeat(starts - places[:-1], lengths) + np.arange(places[-1])


def log(values: Floats) -> Floats:
    """The natural log, where zero gives `-inf` with no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def exp(logs: Floats) -> Floats:
    """The exponential, where a value past the range gives zero or `inf` with no warning."""
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(logs)


def finite_peak(logs: Floats, axis: int | tuple[int, ...] | None) -> Floats:
    """The greatest log along axes, which are kept. It is zero where all are `-inf`."""
    peak = np.max(logs, axis=axis, keepdims=True, initial=-np.inf)
    return np.where(peak == -np.inf, 0.0, peak)


def log_sum(logs: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """The log of a sum of exponentials, exact for `-inf` and safe at any scale."""
    peak = finite_peak(logs, axis)
    return np.squeeze(log(np.sum(exp(logs - peak), axis=axis, keepdims=True)) + peak, axis=axis)
