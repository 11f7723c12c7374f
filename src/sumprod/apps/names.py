"""Columns of names, as players, users and items have, to integer codes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import EvidenceError


def column(values: Any, subject: str) -> Any:
    """A list, or an array, from a sequence or from a column of any data frame."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise EvidenceError(f"{subject} must be a list, an array or a column, not {values!r}.")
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
        if type(label) is not str and (label is None or str(label) in ("nan", "<NA>", "NaT")):
            raise EvidenceError(f"{subject} has a blank, at place {int((places == place).argmax())}.")
        codes.append(numbers.setdefault(name_of(label), len(numbers)))
    return numbers, np.array(codes, np.int64)[places]
