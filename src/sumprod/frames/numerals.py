"""Numbers that are written as text, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sumprod.algebra.arrays import Flags, Floats
from sumprod.errors import EvidenceError
from sumprod.frames.labels import as_arrow, is_numeric, is_text, whole
from sumprod.frames.sources import Column, Source

# What separates thousands, beside each decimal mark.
_GROUPING = {".": "[, '\u2019\xa0\u202f]", ",": "[. '\u2019\xa0\u202f]"}
_PATTERNS = {
    mark: rf"^[+-]?((([0-9]+|[1-9][0-9]{{0,2}}({grouping}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"([eE][+-]?[0-9]+)?|[iI]nf(inity)?)$"
    for mark, grouping in _GROUPING.items()
}
_MARK_NAMES = {".": "point", ",": "comma"}


def number_in(text: str, mark: str) -> float | None:
    """The number that one text spells with this decimal mark, if it spells one.

    >>> number_in("1.234,5", ","), number_in("1.234,5", ".")
    (1234.5, None)
    """
    text = text.strip()
    return float(re.sub(_GROUPING[mark], "", text).replace(mark, ".")) if re.match(_PATTERNS[mark], text) else None


class NumberReader:
    """Reads the numbers of one column, batch by batch, and remembers the decimal mark that its cells have shown."""

    def __init__(self, source: Source) -> None:
        self.mark, self.favours_commas = source.decimal, source.favours_commas

    def read(self, column: Column, place: Callable[[int], str], blanks: Collection[str] = ()) -> Floats:
        """Each cell's number, or NaN if it has none or is one of `blanks`. `place` names a row for an error."""
        array = whole(as_arrow(column))
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if is_numeric(array):
            # Through text, since the single float 0.1 would otherwise lie above an edge at 0.1.
            exact = array.cast(pa.string()) if array.type == pa.float32() else array
            return exact.cast(pa.float64(), safe=False).to_numpy(False)
        if not is_text(array):
            return np.full(len(array), np.nan)
        texts = pc.replace_substring(pc.utf8_trim_whitespace(array.cast(pa.large_string())), "\u2212", "-")
        if blanks:
            texts = pc.if_else(pc.is_in(texts, pa.array(blanks, texts.type)), None, texts)
        mark = self.mark or self._choose(texts, place)
        plain = pc.replace_substring_regex(pc.if_else(_spells(texts, mark), texts, None), _GROUPING[mark], "")
        return pc.replace_substring(plain, mark, ".").cast(pa.float64()).to_numpy(False)

    def _choose(self, texts: Any, place: Callable[[int], str]) -> str:
        fits = {mark: _spells(texts, mark) for mark in ".,"}
        alone = {".": fits["."] & ~fits[","], ",": fits[","] & ~fits["."]}
        shown = [mark for mark in ".," if alone[mark].any()]
        if len(shown) == 2:
            rarer, usual = sorted(shown, key=lambda mark: int(alone[mark].sum()))
            row, other = int(alone[rarer].argmax()), int(alone[usual].argmax())
            raise EvidenceError(
                f"{place(row)}: {texts[row].as_py()!r} has a decimal {_MARK_NAMES[rarer]}, but "
                f"{texts[other].as_py()!r} in the same column has a decimal {_MARK_NAMES[usual]}. Use one of them."
            )
        if shown:
            self.mark = shown[0]
            return self.mark
        has_point = fits["."] & _flags(pc.match_substring(texts, "."))
        doubtful = fits["."] & _flags(pc.match_substring(texts, ",")) | has_point & self.favours_commas
        for row in np.flatnonzero(doubtful)[:1].tolist():
            text = texts[row].as_py()
            raise EvidenceError(
                f"{place(row)}: {text!r} could be {number_in(text, '.'):g} or {number_in(text, ','):g}, and no other "
                "cell shows which. Name the decimal mark: --decimal for the command, or "
                "sp.csv_file(path, decimal=',') in Python."
            )
        # Once 1.250 has been read with a decimal point, a later batch may not have the other mark.
        self.mark = "." if has_point.any() else None
        return "."


def _spells(texts: Any, mark: str) -> Flags:
    return _flags(pc.match_substring_regex(texts, _PATTERNS[mark]))


def _flags(array: Any) -> Flags:
    return array.fill_null(False).to_numpy(False)
