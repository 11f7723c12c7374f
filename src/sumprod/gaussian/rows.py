"""Sparse matrices as bare arrays, which kernels take, and which cost none of SciPy's checks to make."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.runtime import at, kernel


class Rows(NamedTuple):
    """Row i has the entries from starts[i] up to starts[i + 1]."""

    starts: Ints
    columns: Ints
    values: Floats

    def row_numbers(self) -> Ints:
        """The row of each entry."""
        return np.arange(len(self.starts) - 1).repeat(self.starts[1:] - self.starts[:-1])

    def without_zeros(self) -> "Rows":
        if np.count_nonzero(self.values) == len(self.values):
            return self
        is_kept = self.values != 0
        return Rows(starts_of(is_kept.view(np.uint8))[self.starts], self.columns[is_kept], self.values[is_kept])

    def transposed(self, width: int) -> "Rows":
        """The transpose, in which each row's columns rise."""
        starts = starts_of(np.bincount(self.columns, minlength=width))
        turned = Rows(starts, np.empty_like(self.columns), np.empty_like(self.values))
        _transpose.sized(5 * len(self.values))(self, turned, starts.copy())
        return turned

    def to_scipy(self, width: int) -> Any:
        from scipy import sparse

        return sparse.csr_array((self.values, self.columns, self.starts), (len(self.starts) - 1, width))


def rows_of(matrix: Any) -> Rows:
    """A copy of a SciPy CSR array, with one type of index, so that kernels are compiled once."""
    used = matrix.indptr[-1]
    return Rows(
        matrix.indptr.astype(np.int64), matrix.indices[:used].astype(np.int64), matrix.data[:used].astype(float)
    )


def empty_rows(count: int) -> Rows:
    return Rows(np.zeros(count + 1, np.int64), np.empty(0, np.int64), np.empty(0))


@kernel
def _transpose(matrix: Rows, turned: Rows, next_place: Ints) -> None:
    for row in range(len(matrix.starts) - 1):
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            column = at(matrix.columns[at(entry)])
            place = at(next_place[column])
            turned.columns[place], turned.values[place] = row, matrix.values[at(entry)]
            next_place[column] += 1
