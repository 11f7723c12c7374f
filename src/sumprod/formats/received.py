"""Files of frames for a decoder: text with a line for each, or a NumPy array."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.errors import FileError
from sumprod.formats.source import Source, excerpt
from sumprod.formats.storage import load

_SEPARATORS = str.maketrans({**dict.fromkeys(',;|"[]', " "), "\N{MINUS SIGN}": "-"})
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
# A spreadsheet's #VALUE! is a damaged number, and not a comment.
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]).*")
_BIT_STRING = re.compile(r"[01]{2,}")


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
    rows: dict[int, NDArray[np.float64]] = {}
    for line, text in enumerate(source.text.split("\n"), 1):
        words = _words(_COMMENT.sub("", text), length)
        try:
            row = np.array(words, float)
        except ValueError:
            others = [word for word in words if not _is_number(word)]
            numbers = len(words) - len(others)
            if rows or numbers >= max(len(others), length / 2) or (numbers and len(words) == length):
                raise source.error_on(line, f"{excerpt(others[0])} is not a number.") from None
            # It is a title or a header.
            continue
        if np.isnan(row).any():
            raise source.error_on(line, f"Number {np.isnan(row).argmax() + 1} is NaN. An erased bit has the ratio 0.")
        if words:
            rows[line] = row
    if not rows:
        raise source.error_on(1, f"There are no frames. Each is a line of {length:,} numbers.")
    if all(len(row) == 1 for row in rows.values()) and length and not len(rows) % length:
        return np.concatenate(list(rows.values())).reshape(-1, length)
    for line, row in rows.items():
        if len(row) != length:
            raise source.error_on(line, f"A frame needs {length:,} numbers, not {len(row):,}.")
    line, first = next(iter(rows.items()))
    if len(rows) > 1 and length > 4 and np.array_equal(first, np.arange(length)):
        raise source.error_on(
            line, "This could be a frame or the numbers of the columns. Remove it, or put # before it."
        )
    return np.array(list(rows.values()))


def _words(text: str, length: int) -> list[str]:
    if len(text.strip()) == length and _BIT_STRING.fullmatch(text.strip()):
        return list(text.strip())
    # Spreadsheets that part numbers with semicolons or tabs may have the comma as their decimal mark.
    if ";" in text.strip("; ") or "\t" in text.strip():
        text = _DECIMAL_COMMA.sub(".", text)
    return text.translate(_SEPARATORS).split()


def _is_number(word: str) -> bool:
    with suppress(ValueError):
        float(word)
        return True
    return False
