"""CSV files as spreadsheets save them. Every cell is read as text, so that `NA` and `007` stay as they are."""

import copy
import csv
import functools
import gzip
import itertools
import math
import queue
import re
import weakref
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sumprod.algebra.arrays import Flags
from sumprod.errors import FileError, QueryError, TooLargeError
from sumprod.formats.source import excerpt
from sumprod.formats.storage import PathLike, as_path, is_gzipped
from sumprod.frames.escaping import unescaped, unescaped_column
from sumprod.frames.layouts import Layout, layout_of
from sumprod.frames.numerals import number_in
from sumprod.frames.sources import Batch, Part, Source, joined, sliced
from sumprod.model import options
from sumprod.runtime.memory import describe_bytes

# The longest row, in bytes.
MAX_ROW = 1 << 21
# The most lines, and about the most characters, from which a file's layout is found.
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 18
_RELEASE_SECONDS = 1
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum)\b", re.IGNORECASE)
_SAVE_AS = "Save it as CSV UTF-8. If it is gzipped or is Parquet, end its name with .gz or .parquet."


def csv_file(
    path: PathLike, *, separator: str | None = None, decimal: str | None = None, header: bool = True
) -> "CsvSource":
    """Say how to read a CSV file. The result is taken wherever a table is.

    A plain path does as well unless the file has no header, or a message asks for one of these.

    Parameters
    ----------
    separator
        One character. By default, whichever of a comma, a semicolon, a tab and a bar fits the header.
    decimal
        "." or ",". By default, the one that each column's numbers show.
    header
        False if there is none. The columns are then called "0", "1", ...

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "bits.csv")
    ...     _ = path.write_text("0,1,1\\n1,1,0\\n")
    ...     csv_file(path, header=False).names
    ['0', '1', '2']
    """
    path = as_path(path)
    if separator is not None and (len(str(separator).encode()) != 1 or separator in '"\r\n'):
        raise QueryError(f"separator is {separator!r}. It must be one character, such as ';'.")
    if decimal is not None:
        options.choice("decimal", decimal, (".", ","))
    layout = layout_of(_head(path), separator, bool(header))
    if layout is None:
        raise FileError(f"{path} is empty. A table needs a header, and then its rows.")
    return CsvSource(CsvPart(path, layout), decimal, separator, bool(header))


class CsvSource(Source):
    """A CSV file, which is one part."""

    is_text = True

    def __init__(self, part: "CsvPart", decimal: str | None, separator: str | None, has_header: bool) -> None:
        super().__init__(str(part.path), [unescaped(part.layout.names[cell]) for cell in part.cells], [part])
        self._part, self.path, self.decimal, self.favours_commas = part, part.path, decimal, part.layout.favours_commas
        self._separator, self._has_header = separator, has_header

    def without_empty_rows(self) -> Source:
        part = copy.copy(self._part)
        part.skips_empty_rows = True
        return CsvSource(part, self.decimal, self._separator, self._has_header)

    def below_title(self, is_header: Callable[[str], bool]) -> Source:
        if not self._has_header or any(map(is_header, self.names)):
            return self
        layout = layout_of(_head(self._part.path), self._separator, True, lambda cell: is_header(unescaped(cell)))
        if layout is None:
            return self
        return CsvSource(CsvPart(self._part.path, layout), self.decimal, self._separator, True)


class CsvPart(Part):
    """The rows of a file. Empty lines are never rows. Those of bare separators are, unless `skips_empty_rows`."""

    skips_empty_rows = False

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        # Where each column lies in a row.
        self.cells = sorted(set(range(len(layout.names))) - set(layout.unused))

    def batches(self, wanted: Sequence[int], rows: int) -> Iterator[Batch]:
        first = 0
        for table, done in self._tables(rows):
            numbers = np.arange(first, first + len(table))
            first += len(table)
            for cell in self.layout.unused:
                for row in np.flatnonzero(~_is_empty(table.column(cell)))[:1]:
                    raise FileError(f"{self.place(int(numbers[row]))}: Cell {cell + 1} has a value, but no header.")
            if first == len(table) and (total := _row_of_totals(table)) is not None:
                raise FileError(f"{self.place(total)}: This row holds the totals of the rows above it. Remove it.")
            if self.skips_empty_rows and (empty := _empty_rows(table)) is not None:
                table, numbers = table.filter(~empty), numbers[~empty]
            if table.num_columns == 1:
                # A line of spaces is an empty line. In a wider table, Arrow finds it too short.
                is_row = ~pc.utf8_is_space(table.column(0)).fill_null(False).to_numpy()
                table, numbers = table.filter(is_row), numbers[is_row]
            columns = {place: unescaped_column(table.column(self.cells[place])) for place in wanted}
            yield Batch(self, columns, numbers, done)
        if not first:
            yield from sliced(self, dict.fromkeys(wanted, pa.array([], pa.string())), 0, rows)

    def _tables(self, rows: int) -> Iterator[tuple[Any, float | None]]:
        """Tables of text, each with the share of the file that has been read."""
        layout, names = self.layout, list(map(str, range(len(self.layout.names))))
        if not layout.has_rows and next(self._records(), None) is None:
            return
        reading = pyarrow.csv.ReadOptions(block_size=MAX_ROW, skip_rows=layout.lines_above, column_names=names)
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        is_packed, seen, last = is_gzipped(self.path), 0, ""
        try:
            with _named_errors(self.path):
                file = pa.OSFile(str(self.path))
                size, stream = file.size(), pa.CompressedInputStream(file, "gzip") if is_packed else file
                with closing(self._blocks(stream, reading, converting)) as blocks:
                    for table in joined(blocks, rows):
                        # Each block of the file gives one chunk.
                        seen += table.column(0).num_chunks * MAX_ROW
                        last = table.columns[-1][-1].as_py() or ""
                        yield table, None if is_packed else min(seen / size, 1)
        except pa.ArrowException as error:
            raise self._explained(error) from None
        # Arrow lets a quote that is never closed take in all the rows after it.
        if any(end in last for end in "\r\n"):
            self._check_quotes()

    def _blocks(self, stream: Any, reading: Any, converting: Any) -> Generator[Any, None, None]:
        """Arrow's record batches, which end only once Arrow has let go of `_ragged`.

        One of its threads may be the last to do so. That takes the GIL, and aborts a process that has begun to exit.
        """
        handler, released = self._ragged, queue.SimpleQueue[Any]()
        watch = weakref.ref(handler, released.put)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.layout.separator, newlines_in_values=True, invalid_row_handler=handler
        )
        try:
            yield from pyarrow.csv.open_csv(stream, reading, parsing, converting)
        finally:
            del handler, parsing
            if watch() is not None:
                with suppress(queue.Empty):
                    released.get(timeout=_RELEASE_SECONDS)

    def _ragged(self, row: Any) -> str:
        """What Arrow is to do with a row of another length than the header's."""
        return "error" if row.text.replace(self.layout.separator, "").strip() else "skip"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number that a spreadsheet shows. Arrow does not count them, so errors read them again."""
        with _text(self.path) as file:
            reader = csv.reader(file, delimiter=self.layout.separator)
            with suppress(csv.Error):
                for number, cells in enumerate(reader, 1):
                    is_row = len(cells) == len(self.layout.names) or any(map(str.strip, cells))
                    if is_row and reader.line_num > self.layout.lines_above:
                        yield number, cells

    def _check_quotes(self) -> None:
        with _text(self.path) as file:
            reader, line = csv.reader(file, delimiter=self.layout.separator, strict=True), 0
            try:
                for _ in reader:
                    line = reader.line_num
            except csv.Error:
                raise FileError(f"{self.path}, line {line + 1}: A quote opens a cell, but none ends it.") from None

    def _explained(self, error: Exception) -> FileError:
        width = len(self.layout.names)
        for number, cells in self._records():
            if len(cells) != width:
                return FileError(
                    f"{self.path}, row {number}: The header has {width} cells, but this row has {len(cells)}, starting "
                    f"with {excerpt(cells[0])}. Give each row a cell for each column, and quotes around any cell that "
                    f"holds {self.layout.separator!r}. Remove any notes below the table."
                )
        if "straddl" in str(error):
            return FileError(f"{self.path} has a row of over {describe_bytes(MAX_ROW)}, or a quote that never closes.")
        return FileError(f"Cannot read {self.path} as CSV: {error}.")

    def place(self, row: int) -> str:
        for number, _ in itertools.islice(self._records(), row, row + 1):
            return f"{self.path}, row {number}"
        return f"{self.path}, row {row + 1} below the header"


def _is_empty(column: Any) -> Flags:
    return pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()


def _row_of_totals(table: Any) -> int | None:
    """The last row that is not empty, if it is called a total and has the sum of a column."""
    empty = _empty_rows(table)
    last = len(table) - 1 if empty is None else int(np.flatnonzero(~empty).max(initial=0))
    cells = [column[last].as_py() or "" for column in table.columns]
    if last < 2 or not _TOTAL.match(next(filter(None, cells), "")):
        return None
    for column, cell, mark in ((*pair, mark) for pair in zip(table.columns, cells, strict=True) for mark in ".,"):
        if total := number_in(cell, mark):
            above = (number_in(text, mark) or 0 for text in column[:last].drop_null().to_pylist())
            if math.isclose(total, sum(above), rel_tol=1e-3):
                return last
    return None


def _empty_rows(table: Any) -> Flags | None:
    """The rows that have nothing in any column, if there are such."""
    if any(column.null_count == 0 for column in table.columns):
        return None
    empty = functools.reduce(pc.and_, (column.is_null() for column in table.columns)).to_numpy()
    return empty if empty.any() else None


def _head(path: Path) -> list[str]:
    """The first lines of a file, all whole."""
    if path.exists() and not path.is_file():
        raise FileError(f"Cannot read {path}: A table must be a file, since its start is read twice.")
    lines: list[str] = []
    size = 0
    with _text(path) as file:
        while len(lines) < _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 10):
            line = file.readline(MAX_ROW)
            if not line:
                break
            if len(line) == MAX_ROW:
                raise TooLargeError(f"{path} has a row of over {describe_bytes(MAX_ROW)}, the limit.")
            if "\0" in line:
                raise FileError(f"{path} is not UTF-8 text. {_SAVE_AS}")
            lines.append(line)
            size += len(line)
    return lines


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    opener: Any = gzip.open if is_gzipped(path) else open
    with _named_errors(path), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield file


@contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text. {_SAVE_AS}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
