"""Sums and maxima over each variable's states, in rows that hold all states end to end."""

import functools

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, log, starts_of

_FEW_STATES = 8


class Segments:
    def __init__(self, sizes: Ints) -> None:
        self.sizes = sizes
        self._common = int(sizes[0]) if len(sizes) and sizes.min() == sizes.max() <= _FEW_STATES else 0

    @functools.cached_property
    def starts(self) -> Ints:
        return starts_of(self.sizes)[:-1]

    @functools.cached_property
    def places(self) -> Ints:
        """Each state's position among its variable's."""
        return np.arange(self.sizes.sum()) - self.starts.repeat(self.sizes)

    def _reduce(self, operation: np.ufunc, values: Floats) -> Floats:
        if self._common:
            # NumPy is slow to reduce short runs, so these go a state at a time.
            return functools.reduce(operation, (values[:, state :: self._common] for state in range(self._common)))
        return operation.reduceat(values, self.starts, axis=1)

    def spread(self, values: Floats) -> Floats:
        """Repeat a number for each variable over its states."""
        return values.repeat(self._common or self.sizes, axis=-1)

    def sums(self, values: Floats) -> Floats:
        return self._reduce(np.add, values)

    def peaks(self, values: Floats) -> Floats:
        return self._reduce(np.maximum, values)

    def centred(self, logs: Floats) -> Floats:
        """Logs less each variable's greatest. A variable with only -inf gives NaN."""
        with np.errstate(invalid="ignore"):
            return logs - self.spread(self.peaks(logs))

    def shares(self, logs: Floats) -> Floats:
        """Probabilities from logs whose greatest is near zero. They take the place of the logs."""
        with np.errstate(invalid="ignore", over="ignore", under="ignore"):
            values = np.exp(logs, out=logs)
            values /= self.spread(self.sums(values))
        return values

    def soft_peaks(self, logs: Floats, temperatures: Floats) -> Floats:
        """temperature * log sum exp(logs / temperature) for each variable, which at zero is the maximum."""
        warm = self.spread(np.maximum(temperatures, 1e-300))
        with np.errstate(over="ignore"):
            return self.peaks(logs) + temperatures * log(self.sums(exp(self.centred(logs) / warm)))

    def best_states(self, logs: Floats) -> Ints:
        """The first of each variable's greatest states."""
        if self._common:
            return logs.reshape(len(logs), -1, self._common).argmax(axis=2).astype(np.int32)
        first = self._reduce(np.minimum, np.where(logs == self.spread(self.peaks(logs)), self.places, np.inf))
        return np.where(first < np.inf, first, 0).astype(np.int32)
