"""The free entries of a model, as coordinates in which to climb."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, runs, starts_of
from sumprod.chains.kalman.batches import Series
from sumprod.chains.kalman.matrices import decomposed
from sumprod.chains.kalman.model import NAMES, StateSpace
from sumprod.chains.kalman.passage import NO_ROWS
from sumprod.chains.kalman.scores import Scores, score
from sumprod.errors import QueryError, listing

COVARIANCES = ("process_cov", "observation_cov", "initial_cov")


class Slope(NamedTuple):
    """For one array: the gradient, and roughly how far each coordinate can move for a unit of log-likelihood."""

    gradient: Floats
    reach: Floats


def _names(option: str, given: Any, choices: list[str]) -> list[str]:
    names = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)
    for name in names:
        if not isinstance(name, str) or name not in choices:
            raise QueryError(f"{option} has {name!r}. The choices for this model are {listing(choices)}.")
    return names


def free_entries(model: StateSpace, fixed: Any, diagonal: Any) -> dict[str, Flags]:
    """For each array with something to fit, the free entries. For a covariance, those of its Cholesky factor."""
    arrays = model.matrices()
    held = {name: fixed[name] if isinstance(fixed, Mapping) else True for name in _names("fixed", fixed, list(arrays))}
    diagonals = _names("diagonal", diagonal, ["transition", *COVARIANCES])
    proper, free = np.isfinite(model.initial_cov.diagonal()), {}
    for name in NAMES:
        if name not in arrays or arrays[name].ndim == 3:
            continue
        array, mask = arrays[name], np.asarray(held.get(name, False))
        if mask.dtype != bool or mask.shape not in ((), array.shape, array.shape[1:] * (len(array) == 1)):
            raise QueryError(f"fixed[{name!r}] must be True, False or such values in the shape {array.shape}.")
        entries = ~np.broadcast_to(mask, array.shape)
        if name in diagonals:
            entries &= np.eye(len(array), dtype=bool)
        if name == "initial_mean":
            entries &= proper
        if name in COVARIANCES:
            entries = _free_factor(name, array, entries)
        if entries.any():
            free[name] = entries
    return free


def _free_factor(name: str, cov: Floats, entries: Flags) -> Flags:
    varies = (cov.diagonal() > 0) & np.isfinite(cov.diagonal())
    entries = entries & varies & varies[:, None]
    moves = np.asarray(entries.any(axis=0) | entries.any(axis=1))
    is_blocks = np.array_equal(entries, entries.T) and np.array_equal(entries @ entries, entries)
    if not is_blocks or cov[(moves | moves[:, None]) & ~entries].any():
        raise QueryError(
            f"The free entries of {name} must be whole symmetric blocks, such as its diagonal, "
            "with zeros in the rest of their rows."
        )
    return np.tril(entries) & (cholesky(cov).diagonal() > 0)


def cholesky(cov: Floats) -> Floats:
    """The lower factor, with a column of zeros for each rank that is lacking and for each diffuse state."""
    loadings, weights = decomposed(np.where(np.isfinite(cov), cov, 0)[None])
    return loadings[0].T * np.sqrt(weights[0])


def slopes(found: Scores, series: Series, names: Iterable[str]) -> dict[str, Slope]:
    """The gradient with respect to each named array's entries, as if the array were constant in time."""
    moments, firsts = found.moments, series.starts[:-1][np.diff(series.starts) > 0]
    first_pulls, pulls = found.pulls[firsts], found.pulls.copy()
    pulls[firsts] = 0

    def reach(cov: Floats) -> Floats:
        information = cov.diagonal()
        return np.where(information > 0, information, 1)[:, None] ** -0.5

    def linear(weights: Floats, causes: Floats, shared: Floats | float, cov: Floats) -> Slope:
        sizes = np.sqrt(np.square(causes).sum(axis=0) / max(len(causes), 1))
        return Slope(weights.T @ causes - shared, reach(cov) / np.where(sizes > 0, sizes, 1))

    def spread(weights: Floats, cov: Floats) -> Slope:
        return Slope((weights.T @ weights - cov) / 2, reach(cov))

    def of_observation() -> Slope:
        seen = ~np.isnan(series.values).all(axis=1)
        return linear(found.scores[seen], found.means[seen], moments.score_state, moments.score)

    # With no controls, as for the readings that determine diffuse states, their matrices have no effect.
    inputs = series.inputs if len(series.inputs) else np.zeros((len(pulls), 1))
    each: dict[str, Callable[[], Slope]] = {
        "transition": lambda: linear(pulls[1:], found.means[:-1], moments.pull_state, moments.pull),
        "process_cov": lambda: spread(pulls, moments.pull),
        "control": lambda: linear(pulls[1:], inputs[:-1], 0.0, moments.pull),
        "observation": of_observation,
        "observation_cov": lambda: spread(found.scores, moments.score),
        "feedthrough": lambda: linear(found.scores, inputs, 0.0, moments.score),
        "initial_mean": lambda: Slope(first_pulls.sum(axis=0), reach(moments.first_pull)[:, 0]),
        "initial_cov": lambda: spread(first_pulls, moments.first_pull),
    }
    return {name: each[name]() for name in names}


def conditional(model: StateSpace, series: Series, names: Iterable[str]) -> tuple[float, dict[str, Slope]]:
    """The log density of the other readings given those that determine the diffuse states, and its slopes.

    The diffuse likelihood itself grows without bound as the model reads a diffuse state ever more faintly.
    """
    found = score(model._system, series)
    total, each = found.log_likelihood, slopes(found, series, names)
    rows = np.flatnonzero(found.spent.any(axis=1))
    if len(rows):
        members, lengths = np.searchsorted(series.starts, rows, "right") - 1, np.zeros(len(series.starts) - 1, np.int64)
        np.maximum.at(lengths, members, rows + 1 - series.starts[members])
        # The density of those readings alone is flat, so their values do not matter.
        values = np.where(found.spent[runs(series.starts[:-1], lengths)], 0.0, np.nan)
        heads = Series(values, starts_of(lengths), True, NO_ROWS, NO_ROWS, NO_ROWS)
        given = score(model._system, heads)
        total -= given.log_likelihood
        for name, slope in slopes(given, heads, names).items():
            each[name] = Slope(each[name].gradient - slope.gradient, each[name].reach)
    return total, each


class Chart:
    """Coordinates with a model at their origin, scaled so that the log-likelihood curves about equally along each.

    A covariance moves through its Cholesky factor, so it stays positive semidefinite and can reach zero.
    """

    def __init__(self, model: StateSpace, free: dict[str, Flags], at_origin: dict[str, Slope]) -> None:
        self.model, self.free = model, free
        self.origin = {
            name: cholesky(each) if name in COVARIANCES else each
            for name, each in model.matrices().items()
            if name in free
        }
        self.scales = np.concatenate(
            [np.broadcast_to(at_origin[name].reach, free[name].shape)[free[name]] for name in free]
        )

    def _moved(self, point: Floats) -> dict[str, Floats]:
        moved, start, steps = {}, 0, point * self.scales
        for name, entries in self.free.items():
            moved[name], end = self.origin[name].copy(), start + int(entries.sum())
            moved[name][entries] += steps[start:end]
            start = end
        return moved

    def model_at(self, point: Floats) -> StateSpace:
        changes = self._moved(point)
        for name in changes.keys() & COVARIANCES:
            moves = np.asarray(self.free[name].any(axis=1))
            changes[name] = np.where(moves & moves[:, None], changes[name] @ changes[name].T, getattr(self.model, name))
        return self.model.replace(**changes)

    def gradient(self, point: Floats, found: dict[str, Slope]) -> Floats:
        parts = [
            (2 * found[name].gradient @ moved if name in COVARIANCES else found[name].gradient)[self.free[name]]
            for name, moved in self._moved(point).items()
        ]
        return np.concatenate(parts) * self.scales
