"""A variable's states, and how a user's label finds one."""

import bisect
import functools
import itertools
import math
import numbers
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from sumprod.errors import ModelError, TooLargeError, UnknownNameError, listing

MAX_STATES = 10_000_000

Key = TypeVar("Key")
Item = TypeVar("Item")


def loose(name: str) -> str:
    """A name without regard to case, outer spaces, or whether its accents are characters of their own."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """The items that go with each key."""
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def is_numeral(text: str, stop: int) -> bool:
    """Tell whether text is the usual spelling of a whole number below `stop`."""
    return len(text) < 19 and text.isdecimal() and str(int(text)) == text and int(text) < stop


class States:
    """The named states of a variable."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)
        self.count = len(self._names)
        # Exact names alone, for callers that try the common case first.
        self.positions = {name: position for position, name in enumerate(self._names)}

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def name(self, position: int) -> str:
        return self._names[position]

    def find(self, label: object, variable: str) -> int:
        """The position of the state that a label names. A number is a name too, never a position."""
        if type(label) is str and label in self.positions:
            return self.positions[label]
        for text in _spellings(label):
            matches = self.matches(text)
            if len(matches) == 1:
                return matches[0]
            if matches:
                rivals = listing([self.name(position) for position in matches])
                raise UnknownNameError(f"The state {label!r} of {variable!r} could mean any of {rivals}.")
        shown = label.item() if isinstance(label, np.generic) else label
        raise UnknownNameError(f"{variable!r} has no state {shown!r}. Its states are {self._listing()}.")

    def matches(self, text: str) -> list[int]:
        """The position of the state of this name, or else of all that differ from it only in case or outer spaces."""
        if text in self.positions:
            return [self.positions[text]]
        return self._loose_positions.get(loose(text), [])

    @functools.cached_property
    def _loose_positions(self) -> dict[str, list[int]]:
        return grouped((loose(name), position) for position, name in enumerate(self._names))

    def _listing(self) -> str:
        return listing(self._names, most=50)


def _spellings(label: object) -> list[str]:
    """The texts that a label may stand for, the most literal first."""
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    if is_whole or isinstance(label, bool | np.bool_):
        return [str(label), str(int(label))]  # type: ignore[call-overload]
    return [str(label)]


class CountedStates(States):
    """The states "0", "1", ..., whose names are made only on demand."""

    def __init__(self, count: int) -> None:
        super().__init__(map(str, range(min(count, 256))))
        self.count = count

    @property
    def names(self) -> Sequence[str]:
        return self._names if len(self._names) == self.count else tuple(map(str, range(self.count)))

    def name(self, position: int) -> str:
        return str(position)

    def matches(self, text: str) -> list[int]:
        return [int(text.strip())] if is_numeral(text.strip(), self.count) else []

    def _listing(self) -> str:
        return listing(self.names) if self.count <= 10 else f"'0' to '{self.count - 1}'"


@functools.lru_cache(maxsize=1024)
def counted(count: int) -> CountedStates:
    """The states of every variable that was declared by this count."""
    return CountedStates(count)


class Intervals(States):
    """States that are ranges of numbers, so that a number as evidence finds its interval.

    Each interval holds its lower edge. The last holds its upper edge too.

    Parameters
    ----------
    edges
        Rising numbers, one more than there are states. The outer ones may be infinite.
    names
        A name for each interval. By default they are written as ranges.

    Examples
    --------
    >>> age = Intervals([0, 30, 65, 120])
    >>> age.names
    ('[0, 30)', '[30, 65)', '[65, 120]')
    >>> age.find(65, "age")
    2
    """

    def __init__(self, edges: Iterable[float], names: Iterable[object] | None = None) -> None:
        try:
            self.edges = tuple(float(edge) for edge in edges)
        except (TypeError, ValueError):
            raise ModelError(f"The edges of intervals must be numbers, not {edges!r}.") from None
        pairs = list(itertools.pairwise(self.edges))
        if not pairs or not all(low < high for low, high in pairs):
            raise ModelError(f"Intervals need two or more rising edges, not {list(self.edges)}.")
        ranges = [f"[{short(low)}, {short(high)})" for low, high in pairs]
        ranges[-1] = ranges[-1][:-1] + "]"
        super().__init__(ranges if names is None else map(str, names))
        if not self.count == len(self.positions) == len(pairs):
            raise ModelError(f"{len(pairs)} intervals need as many different names, not {self._listing()}.")

    def find(self, label: Any, variable: str) -> int:
        if isinstance(label, str) and self.matches(label):
            return super().find(label, variable)
        try:
            number = float(label)
        except (TypeError, ValueError):
            number = math.nan
        if not self.edges[0] <= number <= self.edges[-1]:
            raise UnknownNameError(
                f"{label} is in no interval of {variable!r}. Give a number from {short(self.edges[0])} "
                f"to {short(self.edges[-1])}, or one of {self._listing()}."
            )
        return min(bisect.bisect_right(self.edges, number), self.count) - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intervals) and (self.edges, self.names) == (other.edges, other.names)

    def __hash__(self) -> int:
        return hash(self.edges)

    def __repr__(self) -> str:
        return f"Intervals([{', '.join(map(short, self.edges))}])"


def short(number: float) -> str:
    """A number's shortest spelling, in which a whole one has no point."""
    return repr(number).removesuffix(".0")


StatesLike = int | Iterable[object] | States


def check_state_count(count: int, variable: str) -> None:
    if count < 1:
        raise ModelError(f"{variable!r} needs at least one state, not {count}.")
    if count > MAX_STATES:
        raise TooLargeError(f"{variable!r} has {count:,} states. The limit is {MAX_STATES:,}.")


def as_states(given: StatesLike, variable: str) -> States:
    """Read a user's declaration of states: a count, labels or `Intervals`."""
    if isinstance(given, States):
        return given
    if isinstance(given, numbers.Integral):
        check_state_count(int(given), variable)
        return counted(int(given))
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ModelError(f"The states of {variable!r} must be a count or a list of names, not {given!r}.")
    states = States(map(str, given))
    check_state_count(states.count, variable)
    if len(states.positions) < states.count:
        raise ModelError(f"{variable!r} has the state {Counter(states.names).most_common(1)[0][0]!r} twice.")
    return states
