"""Files of frames for a decoder: text with a line for each, or a NumPy array."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import FileError
from sumprod.formats.source import Source, excerpt
from sumprod.formats.storage import load
from sumprod.runtime.threads import for_each

# Text is converted in runs of whole lines, of about this many characters.
_RUN = 1 << 18
# Less text than this is converted in the time that it takes to import Arrow.
_LEAST_FOR_ARROW = 1 << 21

_REPLACED = {**dict.fromkeys(',;|"[]', " "), "\N{MINUS SIGN}": "-"}
_DECIMAL_COMMA = re.compile(r",(?<=\d,)(?=\d)")
# A spreadsheet's #VALUE! is a damaged number, and not a comment.
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]).*")
_BIT_STRING = re.compile(r"[01]{2,}")


class _Rows(NamedTuple):
    """The lines of numbers in a run of text."""

    lines: Ints
    counts: Ints
    values: Floats  # End to end.


def read_frames(path: Path, length: int) -> NDArray[Any]:
    """An array with a row for each frame. Text has a line for each, or else one number on every line."""
    if path.suffix.lower() != ".npy":
        return _parse(load(path), length)
    try:
        frames = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise FileError(f"Cannot read {path} as a NumPy array of numbers: {error}.") from None
    if frames.dtype.kind not in "buif":
        raise FileError(f"{path} must hold real numbers, not {frames.dtype.name}.")
    if frames.ndim not in (1, 2) or frames.shape[-1] != length:
        raise FileError(f"{path} has shape {frames.shape}, but each frame needs a row of {length:,} numbers.")
    return frames.reshape(len(frames) if frames.ndim == 2 else 1, length)


def _parse(source: Source, length: int) -> NDArray[Any]:
    runs = list(_runs(source.text))
    converted: dict[int, _Rows | None] = {}

    def convert(number: int) -> None:
        converted[number] = _all_numbers(_lines(source, *runs[number], length))

    for_each(convert, range(len(runs) if len(source.text) >= _LEAST_FOR_ARROW else 0))
    parts, has_begun = [], False
    for number, run in enumerate(runs):
        parts.append(converted.get(number) or _line_by_line(source, _lines(source, *run, length), length, has_begun))
        has_begun |= bool(len(parts[-1].lines))
    if not has_begun:
        raise source.error_on(1, f"There are no frames. Each is a line of {length:,} numbers.")
    lines, counts, values = map(np.concatenate, zip(*parts, strict=True))
    if counts.max() == 1 and length and not len(lines) % length:
        return values.reshape(-1, length)
    for row in np.flatnonzero(counts != length)[:1]:
        raise source.error_on(lines[row], f"A frame needs {length:,} numbers, not {counts[row]:,}.")
    if len(lines) > 1 and length > 4 and np.array_equal(values[:length], np.arange(length)):
        raise source.error_on(
            lines[0], "This could be a frame or the numbers of the columns. Remove it, or put # before it."
        )
    return values.reshape(-1, length)


def _runs(text: str) -> Iterator[tuple[int, int, int]]:
    """The start and the stop of each run, and the number of its first line."""
    start, line = 0, 1
    while start < len(text):
        stop = text.find("\n", start + _RUN) + 1 or len(text)
        yield start, stop, line
        start, line = stop, line + text.count("\n", start, stop)


def _lines(source: Source, start: int, stop: int, first: int, length: int) -> dict[int, str]:
    """Each line that has words, by its number, with only spaces between them."""
    texts = (_spaced(text, length) for text in source.text[start:stop].split("\n"))
    return {line: text for line, text in enumerate(texts, first) if text}


def _spaced(line: str, length: int) -> str:
    text = (_COMMENT.sub("", line) if "#" in line else line).strip()
    if len(text) == length and _BIT_STRING.fullmatch(text):
        return " ".join(text)
    # Spreadsheets that part numbers with semicolons or tabs may have the comma as their decimal mark.
    if "," in text and ("\t" in text or ";" in text.strip("; ")):
        text = _DECIMAL_COMMA.sub(".", text)
    for old, new in _REPLACED.items():
        text = text.replace(old, new)
    return text.strip()


def _all_numbers(lines: dict[int, str]) -> _Rows | None:
    """Convert lines at once, or give None if Arrow finds any word to be no number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    words = pc.ascii_split_whitespace(pa.array(lines.values(), pa.large_string()))
    try:
        values = words.values.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    counts = np.diff(words.offsets.to_numpy())
    return None if np.isnan(values).any() else _Rows(np.fromiter(lines, np.int64), counts, values)


def _line_by_line(source: Source, lines: dict[int, str], length: int, has_begun: bool) -> _Rows:
    """Convert lines below any title, and name the first fault."""
    rows: dict[int, Floats] = {}
    for line, text in lines.items():
        words = text.split()
        try:
            rows[line] = row = np.array(words, float)
        except ValueError:
            others = [word for word in words if not _is_number(word)]
            numbers = len(words) - len(others)
            if has_begun or rows or numbers >= max(len(others), length / 2) or (numbers and len(words) == length):
                raise source.error_on(line, f"{excerpt(others[0])} is not a number.") from None
            # It is a title or a header.
            continue
        if np.isnan(row).any():
            raise source.error_on(line, f"Number {np.isnan(row).argmax() + 1} is NaN. An erased bit has the ratio 0.")
    counts = np.fromiter(map(len, rows.values()), np.int64)
    return _Rows(np.fromiter(rows, np.int64), counts, np.concatenate([np.empty(0), *rows.values()]))


def _is_number(word: str) -> bool:
    with suppress(ValueError):
        float(word)
        return True
    return False
