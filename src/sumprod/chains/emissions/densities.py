"""Gaussian log densities of readings that may be missing in part, and their moments under full covariances."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen, starts_of
from sumprod.chains.emissions.statistics import LEAST_WEIGHT
from sumprod.chains.products import Size, count_of, size_for
from sumprod.runtime import kernel
from sumprod.runtime.threads import by_rows

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_LANES = 128
_STEPS_A_PRODUCT = 1 << 14


def diagonal_terms(mean: Floats, variance: Floats) -> Floats:
    """Means, scales and offsets as (3, width, states), from a mean and a variance of shape (states, width)."""
    sd = np.sqrt(variance.T)
    return np.array([mean.T, math.sqrt(0.5) / sd, -np.log(sd) - _HALF_LOG_TAU], order="C")


def diagonal_logs(values: Floats, terms: Floats, logs: Floats) -> Floats:
    """Fill `logs` (steps, states) with log densities."""
    (steps, states), work = logs.shape, logs.size * values.shape[1]
    size, run, readings = size_for(states, steps), _diagonal_logs.sized(work), frozen(values.view())
    by_rows(lambda first, stop: run(size, readings[first:stop], terms, logs[first:stop]), steps, work)
    return logs


@kernel
def _diagonal_logs(size: Size, values: Floats, terms: Floats, logs: Floats) -> None:
    """logs[t] = sum over the columns that are seen of offset - ((value - mean) * scale) ** 2"""
    states = count_of(size, logs.shape[1])
    for step in range(len(values)):
        own, is_fresh = logs[step], True
        for column in range(values.shape[1]):
            value, mean, scale, offset = values[step, column], terms[0, column], terms[1, column], terms[2, column]
            if value == value:
                for state in range(states):
                    gap = (value - mean[state]) * scale[state]
                    own[state] = (0.0 if is_fresh else own[state]) + (offset[state] - gap * gap)
                is_fresh = False
        if is_fresh:
            for state in range(states):
                own[state] = 0.0


def _patterns(values: Floats) -> Iterator[tuple[Flags, Ints | slice]]:
    """Each set of columns that some steps have, with those steps. The empty set is left out."""
    is_seen = ~np.isnan(values)
    if is_seen.all():
        yield np.ones(values.shape[1], bool), slice(None)
        return
    packed = np.packbits(is_seen, axis=1)
    _, which, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    for steps in np.split(np.argsort(which, kind="stable"), starts_of(counts)[1:-1]):
        if is_seen[steps[0]].any():
            yield is_seen[steps[0]], steps


class Whitening(NamedTuple):
    mean: Floats  # (states, width)
    factors: Floats  # (states, width, width): Cholesky's, of the covariances.
    offsets: Floats  # (states,): the log density at the mean.


def whitening(mean: Floats, cov: Floats) -> Whitening:
    factors = np.asarray(np.linalg.cholesky(cov), np.float64)
    offsets = -np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1) - mean.shape[1] * _HALF_LOG_TAU
    return Whitening(np.array(mean, order="C"), factors, offsets)


def full_logs(values: Floats, whole: Whitening, cov: Floats, logs: Floats) -> Floats:
    """Fill `logs` (steps, states) with log densities. `whole` is that of `cov`, for readings with no blank."""
    for seen, steps in _patterns(values):
        if isinstance(steps, slice):
            return whitened_logs(values, whole, logs)
        part = whitening(whole.mean[:, seen], cov[:, seen][:, :, seen])
        logs[steps] = whitened_logs(values[np.ix_(steps, seen)], part, np.empty((len(steps), len(cov))))
    logs[np.isnan(values).all(axis=1)] = 0
    return logs


def whitened_logs(values: Floats, terms: Whitening, logs: Floats) -> Floats:
    """`full_logs` where a blank gives NaN."""
    width = values.shape[1]
    work, readings = logs.size * (2 + width * width / 8), frozen(values.view())
    run = _full_logs.sized(work)

    def fill(first: int, stop: int) -> None:
        run(readings[first:stop], *terms, np.empty((2, width + 1, _LANES)), logs[first:stop])

    by_rows(fill, len(values), work)
    return logs


@kernel
def _full_logs(values: Floats, mean: Floats, factors: Floats, offsets: Floats, room: Floats, logs: Floats) -> None:
    """logs[t, k] = offsets[k] - |z| ** 2 / 2, where factors[k] @ z = values[t] - mean[k]. Lanes are steps."""
    width, columns, solved = values.shape[1], room[0], room[1]
    squares = solved[width]
    for first in range(0, len(values), _LANES):
        lanes = min(_LANES, len(values) - first)
        for lane in range(lanes):
            for column in range(width):
                columns[column, lane] = values[first + lane, column]
        for state in range(len(mean)):
            squares[:] = 0.0
            for column in range(width):
                own, given, centre = solved[column], columns[column], mean[state, column]
                for lane in range(lanes):
                    own[lane] = given[lane] - centre
                for earlier in range(column):
                    other, factor = solved[earlier], factors[state, column, earlier]
                    for lane in range(lanes):
                        own[lane] -= factor * other[lane]
                scale = 1 / factors[state, column, column]
                for lane in range(lanes):
                    own[lane] *= scale
                    squares[lane] += own[lane] * own[lane]
            for lane in range(lanes):
                logs[first + lane, state] = offsets[state] - 0.5 * squares[lane]


def full_moments(values: Floats, weights: Floats, mean: Floats, cov: Floats) -> tuple[Floats, Floats, Floats]:
    """Each state's total weight, and its mean and mean outer product of `values - mean`.

    A missing value counts as its distribution given the rest of its reading, under `mean` and `cov`.
    """
    totals, first, second = np.zeros(len(mean)), np.zeros_like(mean), np.zeros_like(cov)
    for seen, steps in _patterns(values):
        total, gaps, products = _sums(values[steps][:, seen], weights[steps], mean[:, seen])
        # This maps the gaps of the seen columns to the expected gaps of all.
        across = cov[:, seen]
        spread = np.linalg.solve(across[:, :, seen], across).transpose(0, 2, 1)
        spread[:, seen] = np.eye(seen.sum())
        unexplained = (cov - spread @ across) * np.outer(~seen, ~seen)
        totals += total
        first += np.einsum("kij,kj->ki", spread, gaps)
        second += spread @ products @ spread.transpose(0, 2, 1) + total[:, np.newaxis, np.newaxis] * unexplained
    shares = np.divide(1, totals, out=np.zeros_like(totals), where=totals > LEAST_WEIGHT)
    return totals, first * shares[:, np.newaxis], second * shares[:, np.newaxis, np.newaxis]


def _sums(values: Floats, weights: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    states, width = mean.shape
    totals, first, second = np.zeros(states), np.zeros((states, width)), np.zeros((states, width, width))
    for start in range(0, len(values), _STEPS_A_PRODUCT):
        columns, shares = (array[start : start + _STEPS_A_PRODUCT].T.copy() for array in (values, weights))
        totals += shares.sum(axis=1)
        for state in range(states):
            gaps = columns - mean[state, :, np.newaxis]
            first[state] += gaps @ shares[state]
            second[state] += (gaps * shares[state]) @ gaps.T
    return totals, first, second
