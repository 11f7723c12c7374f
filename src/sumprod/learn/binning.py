"""Cuts numbers into intervals that hold about equal shares of them."""

import math

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.model.states import Intervals


def equal_shares(values: Floats, counts: Floats, bins: int) -> Intervals:
    """At most `bins` intervals for some different, rising values, each of which was seen a number of times.

    The outer edges are infinite, so that every later number has an interval. Equal numbers are never parted.

    Examples
    --------
    >>> equal_shares(np.array([0, 1.37, 2.21, 3.9, 14.2]), np.array([96, 1, 1, 1, 1]), 3)
    Intervals([-inf, 0.7, 3, inf])
    """
    finite = np.isfinite(values)
    values, totals = values[finite], np.cumsum(counts[finite])
    edges, last = [-math.inf], -1
    for left in range(min(bins, len(values)), 1, -1):
        # The share is of what is left, so that one common value does not use up several intervals.
        below = totals[last] if last >= 0 else 0
        goal = below + (totals[-1] - below) / left
        cut = int(np.searchsorted(totals, goal))
        cut -= bool(cut > 0 and goal - totals[cut - 1] < totals[cut] - goal)
        last = min(max(cut, last + 1), len(values) - left)
        edges.append(_roundest(float(values[last]), float(values[last + 1])))
    return Intervals([*edges, math.inf])


def _roundest(low: float, high: float) -> float:
    """A number with few digits, above `low` and at most `high`."""
    middle = low / 2 + high / 2
    rounded = (float(f"{number:.{digits}g}") for digits in range(1, 18) for number in (middle, high))
    return 0.0 if low < 0 <= high else next(number for number in rounded if low < number <= high)
