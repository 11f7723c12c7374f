"""What a file says of a variable or a network in words, and the note that makes up for a format's limits.

A writer puts what it can in the format's own fields: an id for a name that is not allowed, a position in whole
pixels. Where those would read back as something else, it adds a property with JSON, `{field: [written, meant]}`.
A reader takes what was meant only while the field is still as written, so that edits in another program count.
"""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from sumprod.errors import ModelError
from sumprod.formats.source import excerpt
from sumprod.model.graphs import Graph
from sumprod.model.states import Intervals

NOTE = "sumprod"
# What stands for the name of a network that has none.
NO_NAME = "unknown"

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_NOT_IN_IDENTIFIER = re.compile(r"[^A-Za-z0-9_]+")


class Labels(NamedTuple):
    """All but the numbers and the parents. A network has no states, and `edges` are those of `Intervals`."""

    name: str | None
    states: tuple[str, ...] = ()
    title: str | None = None
    comment: str | None = None
    position: tuple[float, float] | None = None
    edges: tuple[float, ...] | None = None


def labels_of(model: Graph, variable: int | None = None) -> Labels:
    if variable is None:
        return Labels(model.name, (), *model.info())
    states = model.variables.states_of(variable)
    edges = states.edges if isinstance(states, Intervals) else None
    return Labels(model.variables[variable], tuple(states.names), *model.info(variable), edges)


def network_name(text: str | None) -> str | None:
    return None if text in ("", NO_NAME) else text


def render_note(written: Labels, meant: Labels) -> str | None:
    """The note that turns the one into the other, if they differ."""
    if written == meant:
        return None
    import json

    fields = zip(Labels._fields, written, meant, strict=True)
    changes = {field: [old, new] for field, old, new in fields if old != new}
    if "edges" in changes:
        # Edges hold only for the states that they were written with.
        changes["states"] = [written.states, meant.states]
    return json.dumps(changes)


def with_note(found: Labels, note: str | None) -> Labels:
    """Apply a note, if there is one.

    >>> with_note(Labels("a_b"), render_note(Labels("a_b"), Labels("a & b"))).name
    'a & b'
    """
    if note is None:
        return found
    import json

    try:
        noted = json.loads(note)
        changes = {
            field: _checked(field, meant)
            for field, (written, meant) in noted.items()
            if field in Labels._fields and getattr(found, field) == _checked(field, written)
        }
        if "states" in noted and "states" not in changes:
            changes.pop("edges", None)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ModelError(f"The property {NOTE!r} is damaged: {excerpt(note)}. Mend it or delete it.") from None
    return found._replace(**changes)


def _checked(field: str, value: Any) -> Any:
    if field == "states":
        return tuple(map(str, value))
    if value is None:
        return None
    return tuple(map(float, value)) if field in ("position", "edges") else str(value)


def identifier(name: str) -> str:
    """The nearest thing to a name that is an ASCII letter, and then letters, digits and underscores."""
    if _IDENTIFIER.fullmatch(name):
        return name
    text = _NOT_IN_IDENTIFIER.sub("_", name).strip("_")
    return text if text[:1].isalpha() else f"x{text}"


def distinct(names: Sequence[str], fit: Callable[[str], str], reserved: Container[str] = ()) -> tuple[str, ...]:
    """Fit each name to a format, and keep them apart. A name that fits already is never changed.

    >>> distinct(["a & b", "a_b", "(0, 5]"], identifier)
    ('a_b_2', 'a_b', 'x0_5')
    """
    fitted = list(map(fit, names))
    if fitted == list(names) and not (reserved and any(name in reserved for name in names)):
        return tuple(fitted)
    taken = {name for name, text in zip(names, fitted, strict=True) if name == text and name not in reserved}
    kept, counts = taken.copy(), dict.fromkeys(fitted, 1)
    for place, (name, stem) in enumerate(zip(names, fitted.copy(), strict=True)):
        if name not in kept:
            while fitted[place] in taken or fitted[place] in reserved:
                counts[stem] += 1
                fitted[place] = f"{stem}_{counts[stem]}"
            taken.add(fitted[place])
    return tuple(fitted)


def whole_position(position: tuple[float, float] | None) -> tuple[int, int] | None:
    """A position in whole pixels, if it has one."""
    if position is None or not all(abs(each) < 1e9 for each in position):
        return None
    return round(position[0]), round(position[1])
