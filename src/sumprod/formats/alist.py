"""MacKay's alist format for a sparse binary matrix.

In turn: the numbers of columns and of rows, the largest weight of a column and of a row, each column's weight, each
row's weight, each column's rows, and each row's columns. Places count from 1, and a short list may be padded with 0.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.errors import SumprodError
from sumprod.formats.numbers import find_word, parse_numbers
from sumprod.formats.source import Source, excerpt

_COMMENT = re.compile(r"[#%].*")
_FIRST_NUMBERS = re.compile(r"^[^\S\n]*\d[\d \t.]*$", re.MULTILINE)
_SEPARATORS = str.maketrans(',;"', "   ")


class BinaryMatrix(NamedTuple):
    """Row r has ones in the columns members[starts[r] : starts[r + 1]], which rise."""

    starts: Ints
    members: Ints
    columns: int

    @property
    def rows(self) -> Ints:
        """The row of each entry of `members`."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def transposed(self) -> "BinaryMatrix":
        starts = starts_of(np.bincount(self.members, minlength=self.columns))
        return BinaryMatrix(starts, self.rows[np.argsort(self.members, kind="stable")], len(self.starts) - 1)


class _Words:
    """A file's whole numbers, after any title and without comments."""

    def __init__(self, source: Source) -> None:
        self._source = source._replace(text=_COMMENT.sub("", source.text).translate(_SEPARATORS))
        first = _FIRST_NUMBERS.search(self._source.text)
        if first is None:
            raise source.error_on(1, "An alist file begins with its numbers of columns and of rows.")
        self._start = first.start()
        values = parse_numbers(self._source.text, self._start)
        for place in np.flatnonzero(~((values >= 0) & (values < 2**31) & (values == np.floor(values))))[:1]:
            word = find_word(self._source.text, self._start, int(place))
            raise self.error(
                place, f"{excerpt(word[0] if word else '')} is not a whole number from 0 to 2,147,483,647."
            )
        self.numbers = values.astype(np.int64)

    def error(self, place: int, cause: str) -> SumprodError:
        word = find_word(self._source.text, self._start, int(place))
        return self._source.error(self._source.end if word is None else word.start(), cause)


def parse(source: Source) -> BinaryMatrix:
    """Read a matrix, and check that its two halves agree.

    >>> parse(Source("pair.alist", "2 1\\n1 2\\n1 1\\n2\\n1\\n1\\n1 2")).members.tolist()
    [0, 1]
    """
    words = _Words(source)
    numbers = words.numbers
    if len(numbers) < 4 or len(numbers) < 4 + numbers[0] + numbers[1]:
        raise words.error(len(numbers), "The file ends before it has given the weight of each column and row.")
    columns, rows = numbers[:2].tolist()
    if not columns:
        raise words.error(0, "A code needs at least one column.")
    body = 4 + columns + rows
    column_weights, row_weights = numbers[4 : 4 + columns], numbers[4 + columns : body]
    for place in np.flatnonzero(numbers[4:body] > numbers[2:4].repeat([columns, rows]))[:1]:
        raise words.error(4 + place, f"The weight {numbers[4 + place]} is above the largest that the header allows.")
    ones, places = int(column_weights.sum()), body + np.flatnonzero(numbers[body:])
    if ones != row_weights.sum():
        raise words.error(body - 1, f"The columns' weights sum to {ones:,}, but the rows' to {row_weights.sum():,}.")
    if len(places) != 2 * ones:
        place = places[2 * ones] if len(places) > 2 * ones else len(numbers)
        raise words.error(place, f"The lists have {len(places):,} entries, but the weights call for {2 * ones:,}.")
    by_column = _lists(words, places[:ones], column_weights, rows, "Column", "row")
    matrix = _lists(words, places[ones:], row_weights, columns, "Row", "column")
    keys = matrix.rows * columns + numbers[places[ones:]] - 1
    for entry in np.flatnonzero(~np.isin(keys, by_column.members * columns + by_column.rows))[:1]:
        row, column = (number + 1 for number in divmod(int(keys[entry]), columns))
        cause = f"Row {row} lists column {column}, but column {column} does not list row {row}."
        raise words.error(places[ones + entry], cause)
    return matrix


def _lists(words: _Words, places: Ints, weights: Ints, count: int, owner: str, member: str) -> BinaryMatrix:
    owners, members = np.arange(len(weights)).repeat(weights), words.numbers[places] - 1
    for entry in np.flatnonzero(members >= count)[:1]:
        cause = f"{owner} {owners[entry] + 1} lists {member} {members[entry] + 1}, but there are only {count:,}."
        raise words.error(places[entry], cause)
    keys = owners * count + members
    order = np.argsort(keys, kind="stable")
    for entry in order[1:][np.diff(keys[order]) == 0][:1]:
        raise words.error(places[entry], f"{owner} {owners[entry] + 1} lists {member} {members[entry] + 1} twice.")
    return BinaryMatrix(starts_of(weights), members[order], count)


def render(matrix: BinaryMatrix) -> Iterator[str]:
    """Write a matrix with its lists padded, as the format's first description has them."""
    halves = matrix.transposed(), matrix
    weights = [np.diff(half.starts) for half in halves]
    widths = [int(each.max(initial=0)) for each in weights]
    for line in ([len(each) for each in weights], widths, *(each.tolist() for each in weights)):
        yield " ".join(map(str, line)) + "\n"
    for half, width in zip(halves, widths, strict=True):
        for start, stop in zip(half.starts, half.starts[1:], strict=False):
            yield " ".join(map(str, (half.members[start:stop] + 1).tolist())) + " 0" * int(width - stop + start) + "\n"
