"""Long runs of numbers, from text and to text."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import FileError
from sumprod.factors.tables import one_each
from sumprod.formats.source import excerpt
from sumprod.model.groups import FactorGroup
from sumprod.runtime import progress

# NumPy's parser holds some twenty bytes for each character, so it is given this many at a time.
_PIECE = 1 << 16
# Writers make text for about this many numbers at a time.
WRITTEN_AT_ONCE = 1 << 16

_SPACE = re.compile(r"\s")
_WORD = re.compile(r"\S+")
_NUMBER = re.compile(r"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_TINY_EXPONENT = re.compile(r"-0*+(?:[3-9]\d\d|\d{4})")


def parse_numbers(text: str, start: int = 0) -> Floats:
    """Convert each word from an offset on. A word with a `fault` gives a number that is no potential.

    After a word that is no number at all, the rest may be left out.

    >>> parse_numbers("1 2.5e-1\\n.5 1e-999").tolist()
    [1.0, 0.25, 0.5, nan]
    """
    parts = []
    for offset, piece in _pieces(text, start):
        if offset > start:
            progress.report("Reading", offset / len(text))
        if piece.isspace():
            continue
        try:
            values = np.loadtxt([piece.replace("\n", " ")], ndmin=1, comments=None)
        except ValueError:
            parts.append(np.array([math.nan if fault(word) else float(word) for word in piece.split()]))
            break
        if "-" in piece:
            values += 0.0  # Turns -0.0 into 0.0.
            if _TINY_EXPONENT.search(piece):
                words = piece.split()
                values[[place for place in np.flatnonzero(values == 0) if fault(words[place])]] = math.nan
        parts.append(values)
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])


def parse_runs(texts: list[str], lengths: Ints) -> Floats | None:
    """Convert many texts at once, end to end. Gives None if any has a `run_fault`."""
    # No run may hold a negative number, so one after each shows whether it had the right length.
    values, ends = parse_numbers(_spaced(" -1 ".join([*texts, ""]))), np.cumsum(lengths + 1) - 1
    if len(values) != ends[-1] + 1 or values[-1] != -1:
        return None
    is_entry = np.ones(len(values), bool)
    is_entry[ends] = False
    values = values[is_entry]
    return values if all_potentials(values) else None


def run_fault(text: str, length: int) -> str | None:
    """Say why some text is not so many potentials, if it is not."""
    words = _spaced(text).split(None, min(length, len(text)))
    cause = next(filter(None, map(fault, words[:length])), None)
    if cause is None and len(words) != length:
        return f"there must be {length:,} numbers, not {'more' if len(words) > length else len(words)}"
    return cause


def _spaced(text: str) -> str:
    return text.replace(",", " ").replace(";", " ")


def split_tuple(text: str) -> list[str]:
    """The items of a value such as `(1, 2)`."""
    return text.strip("() ").replace(",", " ").split()


def parse_position(text: str) -> tuple[float, float] | None:
    """Read a point. Properties are free text, so another program's `position` may mean something else."""
    try:
        x, y = map(float, split_tuple(text))
    except ValueError:
        return None
    return x, y


def render_tuple(numbers: Iterable[float], separator: str = ", ") -> str:
    return f"({separator.join(repr(number).removesuffix('.0') for number in numbers)})"


def all_potentials(values: Floats) -> bool:
    """Tell whether every number is finite and not negative."""
    return not values.size or bool(values.min() >= 0 and values.max() < math.inf)


def fault(word: str) -> str | None:
    """Say why a word cannot be a count or an entry of a table, if it cannot."""
    match = _NUMBER.fullmatch(word)
    if not match:
        return f"{excerpt(word)} is not a number"
    value = float(word)
    if value < 0:
        return f"{excerpt(word)} is negative"
    if value == math.inf or (value == 0 and match[1].strip("0.")):
        return f"{excerpt(word)} is beyond the range of 64-bit floats"
    return None


def find_word(text: str, start: int, place: int) -> re.Match[str] | None:
    """The word that `parse_numbers` puts at this place of its result."""
    for offset, piece in _pieces(text, start):
        count = len(piece.split())
        if place < count:
            return next(itertools.islice(_WORD.finditer(text, offset), place, None))
        place -= count
    return None


def _pieces(text: str, start: int) -> Iterator[tuple[int, str]]:
    while start < len(text):
        space = _SPACE.search(text, start + _PIECE)
        stop = space.start() if space else len(text)
        yield start, text[start:stop]
        start = stop


def potentials_to_write(group: FactorGroup) -> Floats:
    """A group's tables as potentials, with one for each factor. Logs that would be lost are refused."""
    tables = group.numbers
    values = tables.potentials()
    if tables.logs:
        lost = (values == math.inf) | ((values < np.finfo(float).tiny) & (tables.values > -math.inf))
        if lost.any():
            raise FileError(
                f"{group} has the log potential {tables.values[lost][0]:g}, whose potential is beyond the "
                "range of 64-bit floats. This format holds no logs: shift them to between -708 and 709."
            )
    return one_each(values, len(group))


def render_rows(rows: Floats, separator: str) -> Iterator[str]:
    """Write each row of a matrix, with the fewest digits that read back as the same numbers."""
    step = max(1, WRITTEN_AT_ONCE // rows.shape[1])
    for start in range(0, len(rows), step):
        for row in rows[start : start + step].tolist():
            yield separator.join(map(repr, row))
