"""Where the table lies in a CSV file: its separator, and its header below any title.

The choice rests on the header, since commas in cells, as in `1,5;2,5`, can be as regular as a real separator.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sumprod.frames.numerals import number_in

SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 10


class Layout(NamedTuple):
    """One reading of the first lines of a file."""

    separator: str
    names: list[str]  # One for each cell of a row. A column with no name has "".
    lines_above: int  # The lines before the first row of data.
    unused: list[int]  # The columns that have neither a name nor, so far, a value.
    has_rows: bool
    favours_commas: bool  # Whether it has semicolons, or a number that can only have a decimal comma.
    fit: tuple[bool, float, int, int]  # Higher for a reading that explains more of the lines.


class _Row(NamedTuple):
    cells: list[str]
    filled: list[int]  # The places of those that are not empty.
    start: int
    stop: int  # The number of its last line.


def layout_of(
    lines: Sequence[str], separator: str | None, header: bool, is_header: Callable[[str], bool] | None = None
) -> Layout | None:
    """The best reading of a file's first lines, or None if there is none.

    With `is_header`, only those count whose header has a cell of which that is true.
    """
    # Excel's way of naming the separator.
    declared = lines[0].rstrip("\r\n").strip('"') if lines else ""
    if len(declared) == 5 and declared.lower().startswith("sep="):
        lines, separator = ["\n", *lines[1:]], separator or declared[4]
    layouts = [_layout(_rows(lines, each), each, header, is_header) for each in separator or SEPARATORS]
    return max(filter(None, layouts), key=lambda layout: layout.fit, default=None)


def _rows(lines: Iterable[str], separator: str) -> list[_Row]:
    """The rows that are not empty."""
    reader, rows, start = csv.reader(lines, delimiter=separator), [], 0
    try:
        for cells in reader:
            filled = [place for place, cell in enumerate(cells) if cell and not cell.isspace()]
            if filled:
                rows.append(_Row(cells, filled, start, reader.line_num))
            start = reader.line_num
    except csv.Error:
        pass  # A cell is too long for this reader. The rows before it will do.
    return rows


def _layout(rows: list[_Row], separator: str, header: bool, is_header: Callable[[str], bool] | None) -> Layout | None:
    if not rows:
        return None
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    top = _header_row(rows, width) if is_header is None else _known_row(rows, is_header)
    if top is None:
        return None
    first, body = rows[top], rows[top + header :]
    used = {place for row in body for place in row.filled}
    names = [cell.strip() for cell in first.cells] if header else list(map(str, range(width)))
    # A separator at the end of the header alone, or of each row alone, is harmless.
    if max([*used, *first.filled]) < min(width, len(names)):
        names = (names + [""] * width)[:width]
    # In a single column of numbers with decimal commas, the header would pass for a title.
    is_data = header and top > 0 and all(number_in(name, ".") is not None for name in names)
    share = sum(len(row.cells) == len(names) for row in body) / len(body) if body else 1.0
    fit = (len(names) > 1 and not is_data and (top == 0 or share > 0.5), share * (not is_data), -top, len(names))
    unused = [place for place, name in enumerate(names) if not name and place not in used]
    commas = separator == ";" or any(_has_decimal_comma(cell) for row in body for cell in row.cells if "," in cell)
    return Layout(separator, names, first.stop if header else first.start, unused, bool(body), commas, fit)


def _has_decimal_comma(cell: str) -> bool:
    return number_in(cell, ",") is not None and number_in(cell, ".") is None


def _known_row(rows: list[_Row], is_header: Callable[[str], bool]) -> int | None:
    """The first row with a known header. A number, or a text that comes again or comes last, is a value instead."""
    for number, row in enumerate(rows[:-1][: _MOST_TITLE_ROWS + 1]):
        for cell in row.cells:
            if is_header(cell.strip()) and number_in(cell, ".") is None:
                return None if any(cell in other.cells for other in rows[number + 1 :]) else number
    return None


def _header_row(rows: list[_Row], width: int) -> int:
    """The first row that is not part of a title."""
    most = max(len(row.filled) for row in rows if len(row.cells) == width)
    has_first = any(row.filled[0] == 0 for row in rows[len(rows) // 2 :])
    top = 0
    for number, row in enumerate(rows[:-1]):
        # pandas leaves the column of its index without a name.
        count = len(row.filled) + (has_first and row.filled[0] == 1)
        is_whole = len(row.cells) == width and count >= most
        if is_whole:
            break
        is_apart = rows[number + 1].start > row.stop and len(rows[number + 1].filled) >= count
        if is_apart or (number == top and 2 * count <= most):
            top = number + 1
    return top
