"""Readings that are symbols."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen, log
from sumprod.chains.drawing import draw_rows
from sumprod.chains.emissions.base import BuiltIn, Settings
from sumprod.chains.labels import Labels, label_sequences, names_in, positions_of
from sumprod.chains.parameters import distributions, free_entries, log_prior, normalise
from sumprod.chains.potentials import Scores, shift_rows
from sumprod.chains.products import Size, count_of, size_for
from sumprod.chains.readings import check_unambiguous
from sumprod.errors import ModelError, UnknownNameError
from sumprod.model.holders import check_order, labels_of
from sumprod.model.states import CountedStates, StatesLike, as_states
from sumprod.runtime import kernel, wide
from sumprod.runtime.threads import by_rows

_ANY_SIZE = size_for(0, 0)
_SYMBOL = (str, int, float, np.integer)


class Categorical(BuiltIn):
    """Each state has a probability for each symbol.

    Parameters
    ----------
    probabilities
        Shape (states, symbols). Leave it out to fit it.
    symbols
        Their names, their count or `Intervals`. By default they are 0, 1, ..., or for fitting those in the data.

    Examples
    --------
    >>> import sumprod as sp
    >>> coins = sp.emissions.Categorical([[0.5, 0.5], [0.1, 0.9]], symbols=["tails", "heads"])
    >>> np.exp(coins.log_likelihoods(["heads", None])).round(9).tolist()
    [[0.5, 0.9], [1.0, 1.0]]
    """

    def __init__(self, probabilities: ArrayLike | None = None, symbols: StatesLike | None = None) -> None:
        self._symbols: Any = None if symbols is None else as_states(symbols, "symbols")
        self._probabilities: Any = None
        self.is_complete = probabilities is not None
        if probabilities is None:
            return
        table = distributions(probabilities, "probabilities", (2,), "(states, symbols)")
        count = table.shape[1]
        self._symbols = self._symbols or as_states(count, "symbols")
        if self._symbols.count != count:
            raise ModelError(f"There are {self._symbols.count:,} symbols, but probabilities has {count:,} columns.")
        if labels := labels_of(probabilities):
            self.row_labels = labels[:1]
            check_order(labels[1], self._symbols.names, "The columns of probabilities", "the symbols")
        self._hold(table, Scores(np.vstack([log(table.T), np.zeros(len(table))])))

    def _hold(self, table: Floats, scores: Scores) -> "Categorical":
        """Take probabilities that need no check, and the scores of each symbol and then of a missing reading."""
        self._probabilities, self._scores = frozen(table), scores
        self.is_complete, self.state_count = True, table.shape[0]
        return self

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return free_entries(self._probabilities) if self.is_complete else 0

    @property
    def probabilities(self) -> Floats:
        return self._probabilities

    @property
    def symbols(self) -> list[str]:
        return [] if self._symbols is None else list(self._symbols.names)

    def arguments(self) -> dict[str, Any]:
        return {"probabilities": self._probabilities, "symbols": self._symbols}

    def sample(self, states: Ints, generator: np.random.Generator) -> Any:
        drawn = draw_rows(self._probabilities, states, generator)
        if isinstance(self._symbols, CountedStates):
            return drawn
        return np.array(self._symbols.names, dtype=object)[drawn]

    def read(self, data: Any, states: int) -> Labels:
        check_unambiguous(data, 1)
        labels = label_sequences(data, "symbol")
        return Labels(frozen(positions_of(labels, self._symbols, "symbol").view()), labels.starts, labels.batched)

    def scores(self, values: Ints, states: int) -> Scores:
        return self._scores.at(values)

    def score_plain(self, reading: Any) -> Floats | None:
        try:
            return self._scores.logs[self._symbols.find(reading, "")] if isinstance(reading, _SYMBOL) else None
        except UnknownNameError:
            return None

    def for_data(self, data: Any) -> "Categorical":
        if self._symbols:
            return self
        return Categorical(symbols=names_in(label_sequences(data, "symbol"), "symbol", fills_gaps=True))

    def free_parameters(self, values: Ints) -> int:
        # The data has no say in how the states share out a symbol that never occurs.
        occurs = np.bincount(values, minlength=self._symbols.count + 1)[:-1] > 0
        table = self._probabilities.compress(occurs, axis=1)
        return max(free_entries(table), 0) if table.size else 0

    def guess(self, values: Ints, labels: Ints | None, states: int, generator: np.random.Generator) -> "Categorical":
        count = self._symbols.count
        frequencies = np.bincount(values, minlength=count + 1)[:count] + 1.0
        table = frequencies / frequencies.sum() * generator.gamma(2.0, size=(states, count))
        if labels is not None:
            known = (labels < states) & (values < count)
            np.add.at(table, (labels[known], values[known]), 1)
        if self.is_complete:
            table *= self._probabilities > 0
        return Categorical(table / table.sum(axis=1, keepdims=True), self._symbols)

    def improved(self, values: Ints, weights: Floats, settings: Settings) -> "Categorical":
        (steps, states), symbols, old = weights.shape, self._symbols.count, self._probabilities
        size, run = size_for(states, steps), _count_symbols.sized(weights.size)

        def count(first: int, stop: int) -> Floats:
            counts = np.zeros((symbols + 1, states))
            run(size, values[first:stop], weights[first:stop], counts)
            return counts

        # Each share has a table of its own, which must not cost more than its steps do.
        counts, *others = by_rows(count, steps, weights.size * (steps > 16 * symbols))
        for other in others:
            counts += other
        table, plain, peaks = np.empty(old.shape), np.empty(counts.shape), np.empty(symbols + 1)
        _score_symbols.sized(10 * old.size)(_ANY_SIZE, counts, old, settings.pseudocount, table, plain.ravel(), peaks)
        better = object.__new__(Categorical)
        better._symbols = self._symbols
        return better._hold(table, Scores(counts, None, (plain, peaks)))

    def log_prior(self, settings: Settings) -> float:
        return log_prior(self._probabilities, settings.pseudocount)


@kernel
def _count_symbols(size: Size, symbols: Ints, weights: Floats, counts: Floats) -> None:
    """counts[symbols[t]] += weights[t]"""
    for step in range(len(symbols)):
        own, total = weights[step], counts[symbols[step]]
        for state in range(count_of(size, len(own))):
            total[state] += own[state]


@kernel
def _score_symbols(
    size: Size, counts: Floats, old: Floats, pseudocount: float, table: Floats, values: Floats, peaks: Floats
) -> None:
    """Fill `table` (states, symbols), turn `counts` (symbols + 1, states) into log scores, and shift those."""
    for state in range(len(table)):
        normalise(counts[:, state], old[state], pseudocount, table[state], counts[:, state])
        counts[-1, state] = 0.0
    shift_rows(size, counts, values, peaks, wide(0), len(counts))
