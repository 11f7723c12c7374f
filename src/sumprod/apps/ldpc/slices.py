"""Frames side by side in the bits of integers, so that one exclusive-or serves 64 of them.

In an array of slices, of shape (groups, bits), frame f's bit b is bit f % 64 of slices[f // 64, b].
"""

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Ints
from sumprod.formats.alist import BinaryMatrix
from sumprod.runtime import inline, kernel, wide

Bits = NDArray[np.uint8]
LANES = 64


def sliced(bits: Bits) -> Ints:
    """From a row of bits for each frame."""
    slices = np.zeros((-(-len(bits) // LANES), bits.shape[1]), np.int64)
    _slice.sized(bits.size)(bits, slices)
    return slices


def unsliced(slices: Ints, frames: int) -> Bits:
    """A row of bits for each of the first frames."""
    bits = np.empty((frames, slices.shape[1]), np.uint8)
    _unslice.sized(bits.size)(np.ascontiguousarray(slices), bits)
    return bits


def syndromes_of(matrix: BinaryMatrix, bits: Bits) -> Bits:
    """H @ row modulo 2, for each row of bits."""
    sums: Ints = np.bitwise_xor.accumulate(np.pad(sliced(bits)[:, matrix.members], ((0, 0), (1, 0))), axis=1)
    return unsliced(sums[:, matrix.starts[1:]] ^ sums[:, matrix.starts[:-1]], len(bits))


@inline
def bit_of(packed: int, frame: int) -> int:
    return (packed >> (frame & (LANES - 1))) & 1


@kernel
def _slice(bits: Bits, slices: Ints) -> None:
    for frame in range(len(bits)):
        row, group = bits[frame], slices[frame // LANES]
        for bit in range(len(row)):
            group[bit] |= wide(row[bit]) << (frame & (LANES - 1))


@kernel
def _unslice(slices: Ints, bits: Bits) -> None:
    for frame in range(len(bits)):
        row, group = bits[frame], slices[frame // LANES]
        for bit in range(len(row)):
            row[bit] = bit_of(group[bit], frame)
