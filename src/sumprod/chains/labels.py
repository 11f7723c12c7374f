"""Sequences of symbols, states or tags, from their names to their positions."""

import itertools
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.chains.readings import BATCH_RULE, is_batch, lengths_of, place_of
from sumprod.errors import EvidenceError, UnknownNameError, listing
from sumprod.model.holders import as_array, is_blank, is_collection
from sumprod.model.states import CountedStates, Intervals, States, counted

# Whole numbers up to this are taken as positions in a table of symbols. Larger ones are names.
_MOST_COUNTED = 1 << 16


class Labels(NamedTuple):
    """Sequences end to end, with an entry for each step."""

    values: NDArray[Any]
    starts: Ints
    batched: bool


def label_sequences(data: Any, noun: str) -> Labels:
    """Read one sequence of labels or a batch, by the rules of `numeric_sequences`."""
    if is_batch(data, 1):
        if all(type(part) is list for part in data):
            return Labels(_column(list(itertools.chain.from_iterable(data)), noun), starts_of(lengths_of(data)), True)
        parts = [_column(part, noun) for part in data]
        is_numeric = all(part.dtype.kind in "iuf" for part in parts)
        values = np.concatenate(parts, dtype=None if is_numeric else object)
        return Labels(values, starts_of(lengths_of(parts)), True)
    if isinstance(data, np.ndarray) and data.ndim == 3 and data.shape[2] == 1:
        return Labels(_column(data.reshape(-1), noun), np.arange(len(data) + 1, dtype=np.int64) * data.shape[1], True)
    values = _column(data, noun)
    return Labels(values, np.array([0, len(values)], np.int64), False)


def _column(data: Any, noun: str) -> NDArray[Any]:
    values = as_array(data)
    if values.ndim == 0:
        raise EvidenceError(f"A sequence must be an array, a list or a series of {noun}s, not {data!r:.60}.")
    if values.shape[1:] not in ((), (1,)):
        raise EvidenceError(f"A sequence has one {noun} at each step, but this has shape {values.shape}. {BATCH_RULE}")
    return values.reshape(-1)


def _items(values: NDArray[Any]) -> list[Any]:
    """Python values, with None for each blank, since no NaN equals another."""
    return (np.where(np.isnan(values), None, values) if values.dtype.kind == "f" else values).tolist()  # type: ignore[call-overload]


def positions_of(labels: Labels, names: States, noun: str) -> Ints:
    """The position of each label among the names. A blank has the position after the last."""
    values = labels.values
    if isinstance(names, CountedStates) and values.dtype.kind in "iuf":
        if values.dtype.kind == "f":
            seen = np.where(np.isnan(values), 0, values)
            if ((seen >= 0) & (seen < names.count) & (seen == np.floor(seen))).all():
                return np.where(np.isnan(values), names.count, values).astype(np.int64)
        else:
            positions = np.ascontiguousarray(values, np.int64)
            if positions.view(np.uint64).max(initial=0) < names.count:
                return positions
    items = _items(values)
    with suppress(KeyError, TypeError):
        # Exact names are the common case.
        return np.fromiter(map(names.positions.__getitem__, items), np.int64, len(items))
    found = {}
    for item in _distinct(items, labels, noun):
        try:
            found[item] = names.count if is_blank(item) else names.find(item, f"the {noun}s")
        except UnknownNameError as error:
            step = next(step for step, other in enumerate(items) if other is item)
            known = str(error) if isinstance(names, Intervals) else f"The {noun}s are {listing(names.names)}."
            where = place_of(step, labels.starts, labels.batched)
            raise EvidenceError(f"The {noun} {item!r} at {where} is not known. {known}") from None
    return np.fromiter(map(found.__getitem__, items), np.int64, len(items))


def names_in(labels: Labels, noun: str, *, fills_gaps: bool = False) -> States:
    """The names that labels use, in order. `fills_gaps` lets small whole numbers stand for all up to the largest."""
    values = np.unique(labels.values) if labels.values.dtype.kind in "iuf" else labels.values
    items = [item for item in _distinct(_items(values), labels, noun) if not is_blank(item)]
    if not items:
        raise EvidenceError(f"The data has no {noun}s.")
    if all(isinstance(item, int | float | np.number) and not isinstance(item, bool) for item in items):
        if not all(float(item).is_integer() for item in items):
            return States(map(str, sorted(items)))
        numbers = sorted(map(int, items))
        is_counted = numbers[0] >= 0 and numbers[-1] < (_MOST_COUNTED if fills_gaps else len(numbers))
        return counted(numbers[-1] + 1) if is_counted else States(map(str, numbers))
    return States(sorted(set(map(str, items))))


def _distinct(items: list[Any], labels: Labels, noun: str) -> dict[Any, None]:
    try:
        return dict.fromkeys(items)
    except TypeError:
        step = next((step for step, item in enumerate(items) if is_collection(item)), 0)
        where = place_of(step, labels.starts, labels.batched)
        raise EvidenceError(f"The {noun} at {where} must be one name or number, not {items[step]!r:.60}.") from None


def check_aligned(labels: Labels, starts: Ints, noun: str) -> None:
    """Refuse labels that do not have an entry for each step of the data."""
    if len(labels.starts) != len(starts):
        raise EvidenceError(
            f"The data has {len(starts) - 1:,} sequences, but the {noun}s have {len(labels.starts) - 1:,}."
        )
    own, wanted = np.diff(labels.starts), np.diff(starts)
    for sequence in np.flatnonzero(own != wanted)[:1]:
        raise EvidenceError(f"Sequence {sequence:,} has {wanted[sequence]:,} steps, but {own[sequence]:,} {noun}s.")
