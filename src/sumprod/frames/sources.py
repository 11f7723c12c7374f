"""What every table is to those who read it: named columns, in parts that can be read on their own."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sumprod.algebra.arrays import Ints
from sumprod.runtime import progress

_MOST_JOINED_BYTES = 1 << 26


class Labelled(NamedTuple):
    """A column as its different values, and each row's number among them. Some values may be in no row."""

    codes: Ints
    labels: list[Any]
    is_declared: bool = False  # Whether the labels are the categories of the column's type, in their order.

    def slice(self, first: int, count: int) -> "Labelled":
        return self._replace(codes=self.codes[first : first + count])


# An Arrow array, chunked or not, or a `Labelled`, which can hold values of mixed types.
Column = Any


class Batch(NamedTuple):
    """Some rows of one part."""

    part: "Part"
    columns: dict[int, Column]  # By their places in the header.
    rows: Ints  # Where each row lies in the part.
    done: float | None  # The share of the part that has now been read.

    def place(self, row: int, column: str | None = None) -> str:
        """Name one of these rows, or a cell in it, for a message."""
        where = self.part.place(int(self.rows[row]))
        return where if column is None else f"{where}, column {column!r}"


class Part:
    """Rows that can be read apart from the rest of their table. A part of a file can be pickled."""

    def batches(self, wanted: Sequence[int], rows: int) -> Iterator[Batch]:
        """Read some columns, about `rows` rows at a time. There is at least one batch, which may be empty."""
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Name a row as its owner would look for it."""
        raise NotImplementedError

    def length(self) -> int:
        """The number of rows, in a part of a folder."""
        raise NotImplementedError

    def schema(self) -> Any:
        """The Arrow types of the stored columns, in a part of a folder."""
        raise NotImplementedError


class Source:
    """A data frame, a file or a folder of files.

    Attributes
    ----------
    title
        What a message calls it.
    names
        The header.
    index_names
        The names in a pandas index, which are not columns.
    path
        Its file, or the folder whose files are its parts. None for a data frame.
    is_text
        Whether its header is only a line of text, which may be missing.
    decimal
        The mark in numbers that are written as text, if that is known.
    favours_commas
        Whether it was saved where 1.234 may be over a thousand.
    """

    path: Path | None = None
    is_text = False
    decimal: str | None = None
    favours_commas = False
    index_names: Sequence[str] = ()

    def __init__(self, title: str, names: Sequence[str], parts: Sequence[Part]) -> None:
        self.title, self.names, self.parts = title, list(names), list(parts)

    def batches(self, wanted: Sequence[int], rows: int, stage: str = "Reading") -> Iterator[Batch]:
        """The batches of each part in turn, with reports of progress."""
        for number, part in enumerate(self.parts):
            for batch in part.batches(wanted, rows):
                yield batch
                progress.report(stage, None if batch.done is None else (number + batch.done) / len(self.parts))

    def split(self) -> list["Source"]:
        """A table of each part alone."""
        sources = [copy.copy(self) for _ in self.parts]
        for source, part in zip(sources, self.parts, strict=True):
            source.parts = [part]
        return sources

    def without_empty_rows(self) -> "Source":
        """The same table without the rows of bare separators that a spreadsheet writes for its empty rows."""
        return self

    def below_title(self, is_header: Callable[[str], bool]) -> "Source":
        """The table that starts at a lower line with a cell that must be a header, if its own header has none."""
        return self

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.names):,} columns>"


def sliced(part: Part, columns: dict[int, Column], length: int, rows: int) -> Iterator[Batch]:
    """Cut columns that are in memory into batches."""
    for first in range(0, max(length, 1), rows):
        stop = min(first + rows, length)
        pieces = {place: column.slice(first, stop - first) for place, column in columns.items()}
        yield Batch(part, pieces, np.arange(first, stop), stop / max(length, 1))


def joined(pieces: Iterable[Any], rows: int) -> Iterator[Any]:
    """Join Arrow's record batches into tables of about `rows` rows, since each batch has a fixed cost."""
    held, count, size = [], 0, 0
    for piece in pieces:
        held.append(piece)
        count, size = count + piece.num_rows, size + piece.get_total_buffer_size()
        if 2 * count > rows or size > _MOST_JOINED_BYTES:
            yield pa.Table.from_batches(held)
            held, count, size = [], 0, 0
    if count:
        yield pa.Table.from_batches(held)
