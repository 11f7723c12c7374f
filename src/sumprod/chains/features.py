"""The features of tokens, from the forms that python-crfsuite takes to a sparse matrix."""

import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.chains.readings import lengths_of, place_of
from sumprod.errors import EvidenceError
from sumprod.model.holders import frame_of, is_blank, is_collection, is_frame
from sumprod.runtime import kernel
from sumprod.runtime.threads import by_rows

_LISTS = (list, tuple, set, frozenset)
_TOKEN = "A token is a list of attribute names, or a dict from names to numbers, text, or lists and dicts of those."


class Sparse(NamedTuple):
    """A matrix by rows. Row i has the entries from `starts[i]` up to `starts[i + 1]`, and repeats add up."""

    starts: Ints
    columns: Ints
    values: Floats

    def rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def transposed(self, columns: int) -> "Sparse":
        order = np.argsort(self.columns, kind="stable")
        return Sparse(starts_of(np.bincount(self.columns, minlength=columns)), self.rows()[order], self.values[order])

    def add_product(self, dense: Floats, out: Floats) -> Floats:
        """out += self @ dense"""
        dense, work = dense.view(), len(self.values) * (4 + dense.shape[1] / 4)
        dense.flags.writeable = False
        run = _add_product.sized(work * 4)
        by_rows(lambda a, b: run(self.starts[a : b + 1], self.columns, self.values, dense, out[a:b]), len(out), work)
        return out


@kernel
def _add_product(starts: Ints, columns: Ints, values: Floats, dense: Floats, out: Floats) -> None:
    """Vectors run along the rows of `dense`, which are taken four at a time."""
    for row in range(len(out)):
        total, entry, stop = out[row], starts[row], starts[row + 1]
        while entry + 4 <= stop:
            by = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            first, second = dense[columns[entry]], dense[columns[entry + 1]]
            third, fourth = dense[columns[entry + 2]], dense[columns[entry + 3]]
            for tag in range(len(total)):
                total[tag] += (by[0] * first[tag] + by[1] * second[tag]) + (by[2] * third[tag] + by[3] * fourth[tag])
            entry += 4
        for rest in range(entry, stop):
            value, first = values[rest], dense[columns[rest]]
            for tag in range(len(total)):
                total[tag] += value * first[tag]


class Tokens(NamedTuple):
    """The attributes of all tokens, by name, end to end."""

    names: list[Any]
    values: Floats
    entries: Ints  # (tokens + 1,): where each token's attributes start.
    starts: Ints  # (sequences + 1,): where each sequence's tokens start.
    batched: bool

    def attributes(self) -> dict[str, int]:
        """A column for each name, in sorted order."""
        return {name: column for column, name in enumerate(sorted(set(self.names)))}

    def matrix(self, attributes: Mapping[str, int]) -> Sparse:
        """A row for each token. Names that have no column are left out."""
        columns = np.fromiter(map(attributes.get, self.names, itertools.repeat(-1)), np.int64, len(self.names))
        is_known = columns >= 0
        if np.count_nonzero(is_known) == len(columns):
            return Sparse(self.entries, columns, self.values)
        return Sparse(starts_of(is_known.view(np.int8))[self.entries], columns[is_known], self.values[is_known])


def read_tokens(features: Any, batched: bool | None = None) -> Tokens:
    """Read one sequence of tokens, or a list of sequences. `batched` settles it where nothing but empty lists do.

    >>> read_tokens([["a"], {"word": "it", "length": 2, "near": {"tag": ["x"]}}]).names
    ['a', 'word:it', 'length', 'near:tag:x']
    """
    features = _listed(features, "The features")
    found = _depth(features)
    batched = bool(batched) if found is None else found
    sequences = [_listed(each, f"Sequence {at:,}") for at, each in enumerate(features)] if batched else [features]
    tokens, starts = list(itertools.chain.from_iterable(sequences)), starts_of(lengths_of(sequences))
    if set(map(type, tokens)) <= {list, tuple}:
        names = list(itertools.chain.from_iterable(tokens))
        if set(map(type, names)) <= {str}:
            return Tokens(names, np.ones(len(names)), starts_of(lengths_of(tokens)), starts, batched)
    names, values, ends = [], [], [0]  # type: ignore[var-annotated]
    for step, token in enumerate(tokens):
        try:
            _flatten(token, "", names, values)
        except (TypeError, ValueError, OverflowError) as error:
            raise EvidenceError(f"The token at {place_of(step, starts, batched)} has {error}. {_TOKEN}") from None
        ends.append(len(names))
    read = Tokens(names, np.array(values, np.float64), np.array(ends, np.int64), starts, batched)
    if np.count_nonzero(is_infinite := np.isinf(read.values)):
        entry = is_infinite.argmax()
        where = place_of(int(np.searchsorted(read.entries, entry, side="right")) - 1, starts, batched)
        raise EvidenceError(f"The attribute {names[entry]!r} at {where} is infinite.")
    return read


def _listed(data: Any, subject: str) -> Any:
    """The items of a sequence. A table has a token in each row, whose columns are its attributes."""
    if type(data) is list:
        return data
    if is_frame(data):
        return frame_of(data).rows(named=True)
    if hasattr(data, "to_list"):  # The items of a Polars series of lists would be series themselves.
        return data.to_list()
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "biuf":
        return [dict(enumerate(row)) for row in data.tolist()]
    if type(data).__name__ == "ItemSequence":
        return data.items()
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        raise EvidenceError(f"{subject} must be a list of tokens, not {data!r:.60}. {_TOKEN}")
    return list(data)


def _depth(features: list[Any]) -> bool | None:
    """Whether a list holds sequences rather than tokens, or None if it has only empty lists."""
    for item in features:
        if is_frame(item):
            return True
        if isinstance(item, Mapping) or not is_collection(item):
            return False
        if not isinstance(item, _LISTS):
            return getattr(item, "ndim", 2) > 1 or any(map(is_collection, item))
        if item:
            return is_collection(next(iter(item)))
    return None


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _flatten(token: Any, prefix: str, names: list[str], values: list[float]) -> None:
    """Append a token's attributes. A blank value is an attribute that is not there."""
    if type(token) is dict or isinstance(token, Mapping):
        for key, value in token.items():
            name, kind = key if type(key) is str else _text(key), type(value)
            name = prefix + name if prefix else name
            if kind is str:
                names.append(f"{name}:{value}")
                values.append(1.0)
            elif kind is bool or kind is float or isinstance(value, int | numbers.Real | np.bool_):
                if value == value:
                    names.append(name)
                    values.append(float(value))
            elif not is_blank(value):
                _flatten([value] if isinstance(value, str | bytes) else value, f"{name}:", names, values)
        return
    if not is_collection(token):
        raise TypeError(f"{token!r:.40} for {prefix[:-1]!r}" if prefix else f"the bare value {token!r:.40}")
    for name in sorted(token, key=str) if isinstance(token, set | frozenset) else token:
        if not isinstance(name, str | bytes):
            raise TypeError(f"{name!r:.40} in place of a name")
        names.append(prefix + _text(name))
        values.append(1.0)
