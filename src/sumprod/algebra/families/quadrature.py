"""Adaptive quadrature of many one-dimensional densities at once, in logs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, log

_INTERVALS = 32
_EDGES = np.array([-9.0, -3.5, 0.0, 3.5, 9.0])
_TOLERANCE = 1e-10
_ROUNDS = 80
_MOST_PANELS_A_ROW = 400
_NEGLIGIBLE = 32.0  # In logs, below a row's peak.
_FARTHEST = 1e6
_LOWEST = -np.finfo(float).max
ROWS_AT_ONCE = 1024


class Nodes(NamedTuple):
    """A discrete stand-in for each row's density."""

    rows: Ints  # The row of each panel.
    points: Floats  # (panels, points)
    weights: Floats  # They sum to one over each row.
    log_mass: Floats  # The log of each row's integral.

    def expect(self, values: Floats) -> Floats:
        return np.bincount(self.rows, np.einsum("ij,ij->i", self.weights, values), len(self.log_mass)).astype(float)

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        mean = self.expect(values)
        return mean, self.expect((values - mean[self.rows, np.newaxis]) ** 2)


@functools.cache
def _clenshaw_curtis(intervals: int) -> tuple[Floats, Floats]:
    """Points and weights on [0, 1]. The ends are points, so a jump or a spike at an edge is seen."""
    angles, even = np.pi * np.arange(intervals + 1) / intervals, np.arange(0, intervals + 1, 2)
    integrals = 2 / (1.0 - even**2)
    integrals[[0, -1]] /= 2
    weights = np.cos(np.outer(angles, even)) @ integrals / intervals
    weights[[0, -1]] /= 2
    return (1 - np.cos(angles)) / 2, weights


def integrate(log_density: Callable[[Floats, Ints], Floats], landmarks: Floats) -> Nodes:
    """Integrate densities whose bulk is expected near zero, with a width of about one.

    `log_density(points, rows)` gets a row of points for each panel. `landmarks` has shape (rows, any): places where a
    density may have a narrow peak. A panel is halved while its rule and the one on every other point disagree, and the
    range grows while the density at its end matters.
    """
    count = len(landmarks)
    (unit, fine), (_, coarse) = _clenshaw_curtis(_INTERVALS), _clenshaw_curtis(_INTERVALS // 2)
    landmarks = np.where(np.abs(landmarks) < _FARTHEST, landmarks, 0.0)
    edges = np.sort(np.hstack([np.broadcast_to(_EDGES, (count, len(_EDGES))), landmarks]), axis=1)
    rows, places = np.nonzero(np.diff(edges, axis=1))
    low, high, ends = edges[rows, places], edges[rows, places + 1], edges[:, [0, -1]]
    kept_peak, log_total, kept = np.full(count, _LOWEST), np.full(count, -np.inf), []
    for left in reversed(range(_ROUNDS)):
        width = high - low
        points = low[:, np.newaxis] + width[:, np.newaxis] * unit
        # A panel's halves may miss its highest point, so a peak counts only while its panel is in use.
        logs, peak = log_density(points, rows), kept_peak.copy()
        tops = logs.max(axis=1)
        np.maximum.at(peak, rows, tops)
        total = np.exp(log_total - peak)
        values = np.exp(logs - peak[rows, np.newaxis]) * width[:, np.newaxis]
        mass = values @ fine
        # Logs that are large carry rounding errors which no halving removes.
        allowed = (total + np.bincount(rows, mass, count)) * (_TOLERANCE + 1e-14 * np.abs(peak))
        split = np.abs(mass - values[:, ::2] @ coarse) > allowed[rows]
        split &= (np.bincount(rows, minlength=count) < _MOST_PANELS_A_ROW)[rows] & (left > 0)
        done = ~split & (mass > 0)
        log_total = log(total + np.bincount(rows[done], mass[done], count)) + peak
        np.maximum.at(kept_peak, rows[done], tops[done])
        kept.append((rows[done], points[done], values[done] * fine, peak[rows[done]]))
        middle = (low + high)[split] / 2
        panels = [(rows[split], low[split], middle), (rows[split], middle, high[split])]
        for side, edge in ((0, low), (-1, high)):
            matters = (logs[:, side] > peak[rows] - _NEGLIGIBLE) | (peak[rows] == _LOWEST)
            grows = (edge == ends[rows, side]) & matters & (np.abs(edge) < _FARTHEST)
            ends[rows[grows], side] *= 2
            panels.append((rows[grows], *np.sort([edge[grows], 2 * edge[grows]], axis=0)))
        rows, low, high = (np.concatenate(parts) for parts in zip(*panels, strict=True))
        if not len(rows):
            break
    rows, points, weights, peaks = (np.concatenate(parts) for parts in zip(*kept, strict=True))
    weights *= np.exp(peaks - log_total[rows])[:, np.newaxis]
    weights /= np.bincount(rows, weights.sum(axis=1), count)[rows, np.newaxis]
    return Nodes(rows, points, weights, log_total)
