"""Readings that are counts."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen, log
from sumprod.chains import parameters
from sumprod.chains.emissions.base import BuiltIn, Settings
from sumprod.chains.emissions.statistics import LEAST_WEIGHT, rough_clusters, weighted_moments
from sumprod.chains.potentials import Scores
from sumprod.chains.readings import Sequences, numeric_sequences, place_of, plain_reading
from sumprod.errors import EvidenceError
from sumprod.model.holders import labels_of
from sumprod.runtime import kernel


class Poisson(BuiltIn):
    """Each state has a rate, or a rate for each of several independent counts.

    Parameters
    ----------
    rates
        Shape (states,) or (states, width). Leave it out to fit it.

    Examples
    --------
    >>> np.exp(Poisson([0, 2]).log_likelihoods([0, 1])).round(4).tolist()
    [[1.0, 0.1353], [0.0, 0.2707]]
    """

    by_state = ("rates",)

    def __init__(self, rates: ArrayLike | None = None) -> None:
        self._rates: Any = None
        self.is_complete = rates is not None
        if rates is not None:
            values = parameters.shaped(rates, "rates", (1, 2), "(states,) or (states, width)")
            parameters.check_entries(values, "rates", lambda each: each >= 0, "finite and not negative")
            self._hold(values)
            self.row_labels = labels_of(rates)[:1]

    def _hold(self, rates: Floats) -> "Poisson":
        self._rates, self._table, self.is_complete = frozen(rates), rates.reshape(len(rates), -1), True
        (self.state_count, self.width), self.parameters = self._table.shape, rates.size
        return self

    @property
    def rates(self) -> Floats:
        return self._rates

    def arguments(self) -> dict[str, Any]:
        return {"rates": self._rates}

    def sample(self, states: Ints, generator: np.random.Generator) -> Ints:
        return generator.poisson(self._rates[states])

    def moments(self) -> tuple[Floats, Floats]:
        rates = self._rates
        return rates, rates if rates.ndim == 1 else rates[..., np.newaxis] * np.eye(rates.shape[1])

    def read(self, data: Any, states: int) -> Sequences:
        found = numeric_sequences(data, self.width)
        is_wrong = (found.values < 0) | (np.floor(found.values) < found.values)
        if is_wrong.any():
            step, column = np.argwhere(is_wrong)[0]
            raise EvidenceError(
                f"The reading at {place_of(step, found.starts, found.batched)} is {found.values[step, column]:g}. "
                "A count is a whole number from 0 up."
            )
        return found

    @functools.cached_property
    def _terms(self) -> Floats:
        return np.array([self._table, log(self._table)]).transpose(2, 0, 1).copy()

    def scores(self, values: Floats, states: int) -> Scores:
        scores = _column_scores(values[:, 0], self._terms[:1])
        if self.width == 1:
            return scores
        logs = scores.dense()
        for column in range(1, values.shape[1]):
            logs += _column_scores(values[:, column], self._terms[column : column + 1]).dense()
        return Scores(logs)

    def score_plain(self, reading: Any) -> Floats | None:
        return None if (values := plain_reading(reading, self.width)) is None else _logs(values, self._terms)[0]

    def guess(self, values: Floats, labels: Ints | None, states: int, generator: np.random.Generator) -> "Poisson":
        centres, _ = rough_clusters(values, labels, states, generator)
        # A rate of zero could never rise.
        rates = np.maximum(centres, 0) + 0.05 * generator.uniform(0.5, 1, centres.shape) * np.nanmean(values, axis=0)
        return Poisson(rates[:, 0] if values.shape[1] == 1 else rates)

    def improved(self, values: Floats, weights: Floats, settings: Settings) -> "Poisson":
        totals, means, _ = weighted_moments(values, weights, np.zeros(self._table.shape))
        return Poisson()._hold(np.where(totals > LEAST_WEIGHT, means, self._table).reshape(self._rates.shape).copy())


def _column_scores(counts: Floats, terms: Floats) -> Scores:
    """A row for each count that may occur, after one for a missing reading."""
    shifted = np.fmax(counts + 1, 0)
    if (highest := shifted.max(initial=0)) <= len(counts):
        distinct, index = np.arange(highest + 1), shifted.astype(np.int64)
    else:
        distinct, index = np.unique(shifted, return_inverse=True)
    return Scores(_logs(np.where(distinct, distinct - 1, np.nan).reshape(-1, 1), terms), index)


def _logs(counts: Floats, terms: Floats) -> Floats:
    logs = np.zeros((counts.shape[0], terms.shape[2]))
    _add_logs.sized(counts.size * (20 + terms.shape[2]))(counts, terms, logs)
    return logs


@kernel
def _add_logs(counts: Floats, terms: Floats, logs: Floats) -> None:
    """logs[t] += count * log rate - rate - log count!, for each column that is seen. What is no count gives NaN.

    `terms` (width, 2, states) has the rates and their logs.
    """
    for step in range(len(counts)):
        for column in range(counts.shape[1]):
            count, rates, log_rates = counts[step, column], terms[column, 0], terms[column, 1]
            if count == count:
                orders = math.lgamma(count + 1) if count >= 0 and count % 1 == 0 else math.nan
                for state in range(len(rates)):
                    logs[step, state] += (count * log_rates[state] if count else 0.0) - rates[state] - orders
