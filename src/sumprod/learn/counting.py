"""Counts of the joint states of variables, over rows that may have blanks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import TooLargeError
from sumprod.model.groups import MOST_BUILT_CELLS


def count(observed: Ints, scope: ArrayLike, sizes: ArrayLike, weights: Floats | None = None) -> Floats:
    """Count the rows that have each joint state of a scope, among those in which all of it is seen.

    Parameters
    ----------
    observed
        (rows, variables): each state's position, or a negative number for a blank.
    scope
        The ids of any variables, such as some parents and then their child. Each is an axis of the result.
    sizes
        The number of states of every variable, by id.
    weights
        What each row counts for. By default, one.

    Examples
    --------
    >>> count(np.array([[0, 1], [0, 1], [1, -1], [1, 0]]), [0, 1], [2, 2]).tolist()
    [[0.0, 2.0], [1.0, 0.0]]
    """
    ids = np.asarray(scope, np.int64)
    shape = np.asarray(sizes)[ids].tolist()
    size = math.prod(shape)
    if size > MOST_BUILT_CELLS:
        raise TooLargeError(f"A table of counts would have {size:,} cells. The limit is {MOST_BUILT_CELLS:,}.")
    cells, has_blank = np.zeros(len(observed), np.int64), np.zeros(len(observed), bool)
    for variable, states in zip(ids.tolist(), shape, strict=True):
        positions = np.ascontiguousarray(observed[:, variable])
        has_blank |= positions < 0
        cells *= states
        cells += positions
    np.copyto(cells, size, where=has_blank)
    return np.bincount(cells, weights, size + 1)[:size].astype(np.float64).reshape(shape)
