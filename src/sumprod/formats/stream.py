"""A file as one array of numbers, whose places lead back to lines."""

import re

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import SumprodError
from sumprod.formats.numbers import all_potentials, fault, find_word, parse_numbers
from sumprod.formats.source import Source

_COMMENT = re.compile(r"#[^\n]*")


def without_comments(source: Source) -> Source:
    return Source(source.name, _COMMENT.sub("", source.text)) if "#" in source.text else source


class Stream:
    """The numbers of a file from an offset on, each finite and not negative."""

    def __init__(self, source: Source, start: int = 0) -> None:
        self.source, self.start = source, start
        self.values: Floats = parse_numbers(source.text, start)
        if not all_potentials(self.values):
            word = find_word(source.text, start, int(np.argmin((self.values >= 0) & (self.values < np.inf))))
            assert word is not None
            raise source.error(word.start(), f"{fault(word[0])}.")

    def __len__(self) -> int:
        return len(self.values)

    def error(self, place: int, cause: str | Exception) -> SumprodError:
        """An error at the line of a number, or at the last line for a place past the end."""
        word = find_word(self.source.text, self.start, int(place))
        return self.source.error(word.start() if word else self.source.end, cause)

    def ended(self, missing: str) -> SumprodError:
        return self.error(len(self), f"The file ends before {missing}.")

    def whole(self, places: Ints, meaning: str) -> Ints:
        """The numbers at these places, which must be whole."""
        values = self.values[places]
        for place in places[(values != np.floor(values)) | (values > 2**53)][:1]:
            raise self.error(place, f"{self.values[place]:g} cannot be {meaning}.")
        return values.astype(np.int64)

    def count(self, place: int, things: str) -> int:
        """A count of things that each take a number or more, and so cannot outnumber the rest of the file."""
        if place >= len(self):
            raise self.ended(f"the number of {things}")
        count, left = int(self.whole(np.array([place]), f"the number of {things}")[0]), len(self) - place - 1
        if count > left:
            raise self.error(place, f"There are to be {count:,} {things}, but only {left:,} numbers follow.")
        return count
