"""Columns of names, as players, users and items have, to integer codes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import EvidenceError


def is_many(value: Any) -> bool:
    """Whether this holds labels, and is not one."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) != 0


def is_blank(label: Any) -> bool:
    return not label if isinstance(label, str) else label is None or str(label) in ("nan", "<NA>", "NaT")


def column(values: Any, subject: str) -> Any:
    """A list, or an array, from a sequence or from a column of any data frame."""
    if not is_many(values):
        raise EvidenceError(f"{subject} must be a list, an array or a column, not {values!r}.")
    if isinstance(values, set | frozenset | Mapping):
        raise EvidenceError(f"{subject} must be a list, since order matters, not a {type(values).__name__}.")
    if not hasattr(values, "__array__"):
        return list(values)
    array = np.asarray(values)
    return array if array.dtype.kind in "iuf" else array.tolist()


def name_of(label: Any) -> str:
    """A label's text. A whole float is its integer, since a blank elsewhere turns a column of integers to floats."""
    return str(int(label)) if isinstance(label, float | np.floating) and label.is_integer() else str(label)


def encode(labels: Any, subject: str, known: Iterable[str] = ()) -> tuple[dict[str, int], Ints]:
    """Number the names, after those that are `known`. Returns the number of each name, and of each label."""
    if isinstance(labels, np.ndarray):
        if labels.ndim != 1:
            raise EvidenceError(f"{subject} must have one axis, but has shape {labels.shape}.")
        found, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        distinct, places = found[order].tolist(), np.argsort(order)[places]
    else:
        try:
            seen = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        except TypeError as error:
            raise EvidenceError(f"{subject} must hold names or numbers: {error}.") from None
        distinct, places = list(seen), np.fromiter(map(seen.__getitem__, labels), np.int64, len(labels))
    numbers, codes = {name: place for place, name in enumerate(known)}, []
    for place, label in enumerate(distinct):
        if is_blank(label):
            raise EvidenceError(f"{subject} has a blank, at place {int((places == place).argmax())}.")
        codes.append(numbers.setdefault(name_of(label), len(numbers)))
    return numbers, np.array(codes, np.int64)[places]
