"""The arrays that the models of chains are made from: checks on them, and what fitting does to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, frozen
from sumprod.errors import ModelError
from sumprod.factors.tables import check_potentials, real_array, rescale_rows
from sumprod.model.holders import check_order
from sumprod.model.states import States
from sumprod.runtime import helper


def shaped(given: Any, name: str, axes: tuple[int, ...], expected: str) -> Floats:
    """A read-only copy of an array with one of these numbers of axes. Only the first of three may be empty."""
    values = real_array(given, name)
    if values.ndim not in axes or 0 in values.shape[-2:]:
        raise ModelError(f"{name} has shape {values.shape}, but must have shape {expected}.")
    return frozen(values)


def distributions(given: Any, name: str, axes: tuple[int, ...], expected: str) -> Floats:
    """Probabilities whose last axis sums to one. A row within 2% of that is rescaled."""
    values = shaped(given, name, axes, expected)
    check_potentials(values, False, name)
    if not values.size:
        return values

    def describe(row: int) -> str:
        return name if values.ndim == 1 else f"{name}{list(map(int, np.unravel_index(row, values.shape[:-1])))}"

    lengths = np.full(values.size // values.shape[-1], values.shape[-1])
    return frozen(rescale_rows(values.ravel(), lengths, describe).reshape(values.shape))


def check_labels(states: States, noun: str, axes: Mapping[str, Sequence[list[str]]]) -> None:
    """Refuse axes over states whose labels are those of the states, or of another such axis, in another order."""
    labelled = [(name, labels) for name, each in axes.items() for labels in each if labels]
    for number, (name, labels) in enumerate(labelled):
        check_order(labels, states.names, f"The {noun}s of {name}", f"the model's {noun}s")
        for other, earlier in labelled[:number]:
            check_order(labels, earlier, f"The {noun}s of {name}", "its rows" if other == name else f"those of {other}")


def check_entries(values: Floats, name: str, is_allowed: Callable[[Floats], Any], allowed: str) -> None:
    """Refuse NaN, infinities and entries that fail a test, and say where the first one is."""
    is_good = np.isfinite(values) & is_allowed(values)
    if not is_good.all():
        place = np.argwhere(~np.atleast_1d(is_good))[0]
        value = np.atleast_1d(values)[tuple(place)]
        raise ModelError(f"{name} has {value:g} at index {place.tolist()}. Its entries must be {allowed}.")


@helper
def normalise(counts: Floats, old: Floats, pseudocount: float, out: Floats, logs: Floats) -> None:
    """Counts as probabilities and their logs. The zeros of `old` stay zeros, and with no counts all of it stays."""
    total = 0.0
    for entry in range(len(old)):
        out[entry] = counts[entry] + (pseudocount if old[entry] > 0 else 0.0)
        total += out[entry]
    for entry in range(len(old)):
        out[entry] = out[entry] / total if total > 0 else old[entry]
        logs[entry] = math.log(out[entry]) if out[entry] > 0 else -math.inf


def log_prior(probabilities: Floats, pseudocount: float) -> float:
    """What a pseudocount adds to the objective of fitting."""
    return pseudocount * float(np.log(probabilities[probabilities > 0]).sum()) if pseudocount else 0.0


def free_entries(probabilities: Floats) -> int:
    """The number of free parameters in rows that sum to one and keep their zeros."""
    return int(np.count_nonzero(probabilities)) - probabilities.size // probabilities.shape[-1]
