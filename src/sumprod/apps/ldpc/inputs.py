"""Checks on the arrays that users give a code."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import starts_of
from sumprod.apps.ldpc.slices import Bits
from sumprod.errors import EvidenceError, ModelError
from sumprod.formats.alist import BinaryMatrix


def binary_matrix(given: Any) -> BinaryMatrix:
    """From a dense or a SciPy sparse matrix of zeros and ones."""
    is_sparse = "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(given)
    try:
        matrix: Any = given if is_sparse else np.asarray(given)
    except ValueError:
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind not in "buif":
        raise ModelError(
            "A parity-check matrix has a row of zeros and ones for each check, and a column for each bit. "
            "For an alist file, use LDPC.read(path)."
        )
    if is_sparse:
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        rows, columns, values = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)), matrix.indices, matrix.data
    else:
        rows, columns = np.nonzero(matrix)
        values = matrix[rows, columns]
    for entry in np.flatnonzero(values != 1)[:1]:
        place = f"[{rows[entry]}, {columns[entry]}]"
        raise ModelError(f"The parity-check matrix has {values[entry]} at {place}. It may hold only 0 and 1.")
    starts = starts_of(np.bincount(rows, minlength=matrix.shape[0]))
    return BinaryMatrix(starts, np.array(columns, np.int64), matrix.shape[1])


def frames_of(given: Any, length: int, subject: str) -> NDArray[Any]:
    """Numbers whose last axis runs along a frame."""
    try:
        frames = np.asarray(given)
    except ValueError:
        raise EvidenceError(f"Each {subject} needs {length:,} numbers, but their lengths differ.") from None
    if frames.dtype.kind not in "buif":
        raise EvidenceError(f"A {subject} must hold real numbers, not {frames.dtype.name}.")
    if frames.shape[-1:] != (length,):
        raise EvidenceError(
            f"Each {subject} needs {length:,} numbers on the last axis, but the shape is {frames.shape}."
        )
    return frames


def ratios_of(given: Any, length: int, is_prior: bool = False) -> NDArray[Any]:
    """Log-likelihood ratios. The masked entries of a masked array are erased."""
    ratios = frames_of(given.filled(0) if hasattr(given, "filled") else given, length, "frame")
    # With no ratio below zero, as in the bits that `encode` gives, any frame would decode to the zero word.
    if ratios.dtype.kind in ("b" if is_prior else "bu"):
        raise EvidenceError(
            f"A frame holds log-likelihood ratios, not bits, and {ratios.dtype.name} has no negative numbers. "
            "Give 1 - 2.0 * bits, times the channel's ratio."
        )
    return ratios


def bits_of(given: Any, length: int, subject: str) -> tuple[Bits, tuple[int, ...]]:
    """A row for each frame, and the axes over frames that were given."""
    frames = frames_of(given, length, subject)
    leading = frames.shape[:-1]
    frames = frames.reshape(int(np.prod(leading)), length)
    is_plain = frames.dtype.kind in "bu" and frames.max(initial=0) <= 1
    for frame, bit in () if is_plain else np.argwhere((frames != 0) & (frames != 1))[:1]:
        raise EvidenceError(f"Bit {bit} of {subject} {frame} is {frames[frame, bit]}. It must be 0 or 1.")
    return np.require(frames, np.uint8, ["C", "W"]), leading
