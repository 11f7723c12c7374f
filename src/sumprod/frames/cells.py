"""From the cells of one column to the positions of one variable's states."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import UnknownNameError
from sumprod.frames.headers import place_of
from sumprod.frames.labels import as_arrow, is_missing, is_text, labelled, look_up, whole
from sumprod.frames.numerals import NumberReader, number_in
from sumprod.frames.sources import Column, Source
from sumprod.model.findings import UNOBSERVED
from sumprod.model.states import CountedStates, Intervals, States, grouped, loose

# The position of a cell that is neither a state nor blank.
UNKNOWN = -2
# What programs write for a missing value. Each is blank unless the variable has a state of that name.
USUAL_BLANKS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"])
_TRUTHS = {"true": "1", "false": "0"}
_MOST_REMEMBERED = 10_000
# So few cells are matched one by one in less time than it takes to find the different ones.
_MOST_MATCHED_SINGLY = 16


def position_type(counts: Ints) -> Any:
    """The type that holds the positions of variables with so many states."""
    return np.int8 if counts.max(initial=0) < 128 else np.int32


class Marks:
    """The values that a user has said are blank in a column."""

    def __init__(self, given: Iterable[object]) -> None:
        self.texts = {loose(str(mark)) for mark in given}
        readings = (number_in(text, "," if number_in(text, ".") is None else ".") for text in self.texts)
        self.numbers = [number for number in readings if number is not None]

    def __contains__(self, label: object) -> bool:
        text = loose(str(label))
        return text in self.texts or (bool(self.numbers) and number_in(text, ".") in self.numbers)


def marks_by_column(blanks: Any, source: Source) -> Callable[[int], Marks]:
    """Read the option `blanks`: a mark, a list of them, or a dict of either by header."""

    def marks(given: Any) -> Marks:
        is_many = isinstance(given, Iterable) and not isinstance(given, str)
        return Marks(given if is_many else [] if given is None else [given])

    own = {place_of(name, source): marks(blanks[name]) for name in blanks} if isinstance(blanks, Mapping) else {}
    shared = marks(None if isinstance(blanks, Mapping) else blanks)
    return lambda place: own.get(place, shared)


class CellReader:
    """Matches cells to states as evidence is matched, and also by the number that a text spells.

    Attributes
    ----------
    shown
        For `Intervals`, how the first batch that is not all blank gives them.
    """

    shown: Literal["names", "whole numbers", "numbers"] | None = None

    def __init__(self, name: str, states: States, marks: Marks, source: Source) -> None:
        self.name, self.states, self.marks = name, states, marks
        self.numbers, self.is_from_text = NumberReader(source), source.is_text
        self._exact = {} if marks.texts else states.positions
        self._known: dict[tuple[type, object], int] = {}

    def read(self, column: Column, positions: Ints, place: Callable[[int], str]) -> bool:
        """Set each cell's position, UNOBSERVED or UNKNOWN, and tell whether any may be UNKNOWN."""
        if not isinstance(self.states, Intervals):
            return self._read_labels(column, positions)
        numbers, edges = self.numbers.read(column, place, self.marks.texts), self.states.edges
        positions[:] = np.searchsorted(edges[1:-1], numbers, side="right")
        positions[(numbers < edges[0]) | (numbers > edges[-1])] = UNKNOWN
        positions[np.isin(numbers, self.marks.numbers)] = UNOBSERVED
        # A name comes before a number, even if it looks like one.
        rows = np.arange(len(numbers)) if self._by_number else np.flatnonzero(np.isnan(numbers))
        named = np.empty(len(rows), positions.dtype)
        self._read_labels(whole(as_arrow(column)).take(rows), named)
        positions[rows] = np.where((named == UNKNOWN) & ~np.isnan(numbers[rows]), positions[rows], named)
        if self.shown is None:
            is_number = positions >= 0
            is_number[rows[named >= 0]] = False
            self._note_spelling(numbers[is_number], bool((named >= 0).any()))
        return True

    def _note_spelling(self, numbers: Floats, has_names: bool) -> None:
        if len(numbers):
            self.shown = "whole numbers" if (numbers == np.floor(numbers)).all() else "numbers"
        elif has_names:
            self.shown = "names"

    def _read_labels(self, column: Column, positions: Ints) -> bool:
        if len(positions) <= _MOST_MATCHED_SINGLY and is_text(column):
            positions[:] = table = list(map(self.position, column.to_pylist()))
            return UNKNOWN in table
        codes, labels, _ = labelled(column)
        table = list(map(self.position, labels))
        if len(codes):
            look_up(codes, np.array(table, positions.dtype), positions)
        return UNKNOWN in table

    def position(self, label: object) -> int:
        if label is None:
            return UNOBSERVED
        if type(label) is str and label in self._exact:
            return self._exact[label]
        key = (type(label), label)
        if key in self._known:
            return self._known[key]
        position = self._find(label)
        if len(self._known) < _MOST_REMEMBERED:
            self._known[key] = position
        return position

    def _find(self, label: object) -> int:
        if is_missing(label) or (self.marks.texts and label in self.marks):
            return UNOBSERVED
        states, text = self.states, str(label)
        matches = states.matches(text)
        if isinstance(states, Intervals):
            matches = matches if isinstance(label, str) else []
        elif not matches:
            matches = self._equal_in_value(_TRUTHS.get(loose(text), text))
        if not matches and loose(text) in USUAL_BLANKS:
            return UNOBSERVED
        return matches[0] if len(matches) == 1 else UNKNOWN

    def _equal_in_value(self, text: str) -> list[int]:
        """The states that spell the same number, since programs write 1 as 1.0, and 0.5 as 0,5."""
        marks = self.numbers.mark or (".," if self.numbers.favours_commas or "," in text else ".")
        values = {number_in(text, mark) for mark in marks}
        numbers = [number for number in values if number is not None]
        if isinstance(self.states, CountedStates):
            return [int(number) for number in numbers if number.is_integer() and 0 <= number < self.states.count]
        # Longer numbers, such as those of accounts, can differ and yet round to one float.
        return [position for number in numbers if abs(number) < 2**53 for position in self._by_number.get(number, ())]

    @functools.cached_property
    def _by_number(self) -> dict[Any, list[int]]:
        numbers = ((number_in(name, "."), position) for position, name in enumerate(self.states.names))
        return grouped(pair for pair in numbers if pair[0] is not None)

    def complaint(self, label: object) -> str:
        """Why a cell is UNKNOWN."""
        try:
            self.states.find(label, self.name)
        except UnknownNameError as error:
            return str(error)
        return f"{label!r} is not a value of {self.name!r}."
