"""Anderson's extrapolation of a slow iteration.

Where data fix only differences, as match results do, the common level of all the variables creeps towards its prior's
at a tiny rate. A few such modes set the pace of plain sweeps, and a least-squares fit to recent changes removes them.
"""

import numpy as np

from sumprod.algebra.arrays import Floats

_DEPTH = 8
_RIDGE = 1e-13


class Extrapolation:
    def __init__(self, point_size: int, change_size: int) -> None:
        self._points, self._changes = np.empty((_DEPTH, point_size)), np.empty((_DEPTH, change_size))
        self._products, self._count = np.zeros((_DEPTH, _DEPTH)), 0

    def forget(self) -> None:
        self._count = 0

    def after(self, point: Floats, change: Floats) -> Floats:
        """Record where an iteration ended and how it moved. Return the blend of such ends whose move would be least."""
        place, held = self._count % _DEPTH, min(self._count + 1, _DEPTH)
        self._points[place], self._changes[place], self._count = point.ravel(), change, self._count + 1
        self._products[place, :held] = self._products[:held, place] = self._changes[:held] @ change
        sizes = np.sqrt(np.diagonal(self._products)[:held])
        if not sizes.all():
            return point
        cosines = self._products[:held, :held] / np.outer(sizes, sizes) + _RIDGE * np.eye(held)
        weights = np.linalg.solve(cosines, 1 / sizes) / sizes
        return (weights / weights.sum() @ self._points[:held]).reshape(point.shape)
