"""A model's numbers in flat arrays, in the form that each semiring reads."""

import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, exp, log, starts_of
from sumprod.algebra.semirings import Semiring
from sumprod.errors import QueryError
from sumprod.exact.penalties import is_moderate
from sumprod.model.graphs import Graph

_LOG_2 = math.log(2)
# Logs this near zero are exponentiated as they are, and none that is further off can be.
_PLAIN_LOGS, _LOG_RANGE = 100.0, 700.0
# Beyond this, subtracting a multiple of log 2 would cost precision.
_LARGEST_SHIFT = 1e5


class Values(NamedTuple):
    """The entries of all tables, end to end. Table t stands for its entries times 2 ** exponents[t]."""

    entries: Floats
    exponents: Floats


def scaled_exp(logs: Floats, lengths: Ints) -> tuple[Floats, Floats, Flags]:
    """Exponentiate runs of logs along the last axis, each run scaled by a power of two.

    Returns the values, the runs' exponents, and whether each row of logs came through with no loss.
    """
    if np.count_nonzero(np.abs(logs) > _PLAIN_LOGS) == np.count_nonzero(logs == -np.inf):
        return np.exp(logs), np.zeros((*logs.shape[:-1], len(lengths))), np.ones(logs.shape[:-1], bool)
    peaks = np.maximum.reduceat(logs, starts_of(lengths)[:-1], axis=-1)
    distance = np.abs(peaks)
    exponents = np.round(np.where((distance > _PLAIN_LOGS) & (distance < _LARGEST_SHIFT), peaks, 0.0) / _LOG_2)
    if exponents.any():
        logs = logs - np.repeat(exponents * _LOG_2, lengths, axis=-1)
    lost = (logs > _LOG_RANGE) | ((logs < -_LOG_RANGE) & (logs > -np.inf))
    return exp(np.minimum(logs, _LOG_RANGE)), exponents, np.asarray(~lost.any(axis=-1))


def encoded(semiring: Semiring, numbers: Floats) -> Floats:
    """Apply a semiring's own encoding to potentials or log potentials."""
    if semiring.encode is None:
        return numbers
    try:
        elements = np.array(semiring.encode(numbers.copy()), np.float64)
    except (TypeError, ValueError) as error:
        raise QueryError(
            f"A semiring's encode must turn a whole array into an array of numbers, as np.sqrt does: {error}."
        ) from error
    if elements.shape != numbers.shape:
        raise QueryError(f"A semiring's encode must keep the shape {numbers.shape}, but gave {elements.shape}.")
    return elements


class FlatTables:
    """All the tables of a model. A table that a group shares is held once."""

    def __init__(self, model: Graph) -> None:
        groups = model.factors
        tables = [group.numbers for group in groups]
        counts = np.array(
            [
                (len(group.scopes), len(each.values), each.values.size, each.logs)
                for group, each in zip(groups, tables, strict=True)
            ],
            np.int64,
        )
        factors, own, entries, logs = counts.reshape(-1, 4).T
        self.first_factors = starts_of(factors)
        self.lengths = (entries // np.maximum(own, 1)).repeat(own)
        self.starts = starts_of(self.lengths)
        self.table_of = np.arange(self.first_factors[-1])
        if (own != factors).any():
            row = self.table_of - self.first_factors[:-1].repeat(factors)
            self.table_of = starts_of(own)[:-1].repeat(factors) + row * (own > 1).repeat(factors)
        self._given = np.concatenate([each.values for each in tables], axis=None) if tables else np.empty(0)
        self._in_logs = logs.astype(bool).repeat(entries) if logs.any() else None
        self._unscaled = np.zeros(len(self.lengths))

    def values(self, semiring: Semiring) -> Values | None:
        """The numbers for a semiring, or None if it is a scaled one and they span too much for it."""
        if semiring.scaled:
            return self._scaled
        if semiring.logs:
            return Values(encoded(semiring, self.logs), self._unscaled)
        return Values(encoded(semiring, self.potentials), self._unscaled)

    @property
    def is_moderate(self) -> bool:
        """Whether the logs can be added as they are. Those that could be scaled always can."""
        if self._in_logs is None or self._scaled is not None:
            return True
        return is_moderate(self._given[self._in_logs])

    @functools.cached_property
    def potentials(self) -> Floats:
        """The entries with no scaling. A log potential past the range of floats gives 0 or `inf`."""
        return self._given if self._in_logs is None else np.where(self._in_logs, exp(self._given), self._given)

    @functools.cached_property
    def possible(self) -> Flags:
        """Which entries are above zero."""
        return self._given > (0.0 if self._in_logs is None else np.where(self._in_logs, -np.inf, 0.0))

    @functools.cached_property
    def has_zero(self) -> Flags:
        """Which tables have a zero."""
        return ~np.logical_and.reduceat(self.possible, self.starts[:-1])

    @functools.cached_property
    def logs(self) -> Floats:
        """The log of each entry."""
        if self._in_logs is None:
            return log(self._given)
        logs = self._given.copy()
        logs[~self._in_logs] = log(logs[~self._in_logs])
        return logs

    @functools.cached_property
    def _scaled(self) -> Values | None:
        if self._in_logs is None:
            return Values(self._given, self._unscaled)
        logs = self._given if self._in_logs.all() else np.where(self._in_logs, self._given, 0.0)
        entries, exponents, intact = scaled_exp(logs, self.lengths)
        np.copyto(entries, self._given, where=~self._in_logs)
        return Values(entries, exponents) if intact else None
