"""Typed access to a manifest, in which nothing can be trusted."""

import math
import reprlib
from typing import Any

Record = dict[str, Any]

_WORDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


class Damage(Exception):
    """A fault in a file. `read` adds the file's name."""


def field(record: Record, key: str, wanted: type) -> Any:
    """An entry that must be there."""
    if key not in record:
        raise Damage(f"The manifest lacks {key!r} in {reprlib.repr(record)}.")
    return _typed(record[key], key, wanted)


def optional(record: Record, key: str, wanted: type) -> Any:
    """An entry, or None if it is left out."""
    return _typed(record[key], key, wanted) if key in record else None


def each_of(record: Record, key: str, wanted: type) -> list[Any]:
    """An entry that is a list of things of one type."""
    return [_typed(item, key, wanted) for item in field(record, key, list)]


def numbered(record: Record, key: str, choices: list[Any]) -> Any:
    """The choice whose position an entry gives, or None if it is left out."""
    position = optional(record, key, int)
    if position is not None and not 0 <= position < len(choices):
        raise Damage(f"The manifest asks for {key} number {position}, but has {len(choices):,}.")
    return None if position is None else choices[position]


def _typed(value: Any, key: str, wanted: type) -> Any:
    # Not isinstance, to which True is a whole number.
    if type(value) is not wanted:
        raise Damage(f"In the manifest, {key!r} has {reprlib.repr(value)} in place of {_WORDS[wanted]}.")
    return value


def present(**entries: Any) -> Record:
    """A record without the entries that are None."""
    return {key: value for key, value in entries.items() if value is not None}


def spelled(numbers: tuple[float, ...]) -> list[float | str]:
    """Floats for strict JSON, which has no infinities."""
    return [number if math.isfinite(number) else str(number) for number in numbers]


def floats(record: Record, key: str) -> list[float]:
    """An entry that `spelled` made."""
    try:
        return [float(number) for number in field(record, key, list)]
    except (TypeError, ValueError, OverflowError):
        raise Damage(f"In the manifest, {key!r} has {reprlib.repr(record[key])} in place of numbers.") from None
