"""From a Bayesian network to Hugin's NET language."""

import math
import re
from collections.abc import Iterator

from sumprod.algebra.arrays import Floats
from sumprod.formats.hugin.syntax import fit_string, quoted
from sumprod.formats.labels import NOTE, Labels, distinct, identifier, labels_of, render_note, whole_position
from sumprod.formats.nodes import families_to_write, network_to_write
from sumprod.formats.numbers import render_rows, render_tuple
from sumprod.model.graphs import Graph

_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
# No node may be called by a word that Hugin, pyAgrum or pgmpy takes as its own.
_KEYWORDS = {
    *("net", "class", "instance", "inputs", "outputs", "node", "potential", "temporal"),
    *("discrete", "continuous", "decision", "utility", "function", "boolean", "number", "interval"),
    *("name", "label", "position", "states", "subtype", "data", "experience"),
    *("true", "false", "infinity", "and", "or", "xor", "not"),
}


def render(model: Graph) -> Iterator[str]:
    """Give the text of a NET file, a piece at a time."""
    ids = distinct(list(network_to_write(model, "Hugin NET").variables), identifier, _KEYWORDS)
    meant = labels_of(model)
    written = Labels(_fit(meant.name), (), _fit(meant.title), _fit(meant.comment))
    yield f"net\n{{\n    node_size = (80 40);\n{_fields({'name': written.name}, written, meant)}}}\n"
    for variable, own_id in enumerate(ids):
        meant = labels_of(model, variable)
        label = meant.title or (None if own_id == meant.name else meant.name)
        states = _fit_states(meant.states)
        # pyAgrum cannot read an infinite edge, so that is left to the note.
        edges = meant.edges if meant.edges and all(map(math.isfinite, meant.edges)) else None
        written = Labels(own_id, states, _fit(label), _fit(meant.comment), whole_position(meant.position), edges)
        yield f"\nnode {own_id}\n{{\n    states = ({' '.join(map(quoted, states))});\n"
        if edges is not None:
            yield f"    subtype = interval;\n    state_values = {render_tuple(edges, ' ')};\n"
        if written.position is not None:
            yield f"    position = {render_tuple(written.position, ' ')};\n"
        yield f"{_fields({}, written, meant)}}}\n"
    for group in model.factors:
        for (*parents, child), table in families_to_write(group):
            given = " | " + " ".join(ids[parent] for parent in parents) if parents else ""
            yield f"\npotential ({ids[child]}{given})\n{{\n    data = "
            yield from _nested(table)
            yield ";\n}\n"


def _fit(text: str | None) -> str | None:
    return fit_string(text) if text else None


def _fit_states(names: tuple[str, ...]) -> tuple[str, ...]:
    """pyAgrum sees all bytes beyond ASCII as alike, and refuses two states that it cannot tell apart."""
    states = distinct(names, lambda name: _fit(name) or "_")
    if len({_BEYOND_ASCII.sub(b"?", state.encode()) for state in states}) == len(states):
        return states
    return tuple(f"{number}: {state}" for number, state in enumerate(states, 1))


def _fields(first: dict[str, str | None], written: Labels, meant: Labels) -> str:
    if note := render_note(written, meant):
        note = note.replace("'", "\\u0027").replace('"', "'")
    values = first | {"label": written.title, "HR_Desc": written.comment, NOTE: note}
    return "".join(f"    {key} = {quoted(value)};\n" for key, value in values.items() if value is not None)


def _nested(table: Floats) -> Iterator[str]:
    """A row on each line, with a level of brackets for each axis."""
    yield "(" * (table.ndim - 1)
    for number, row in enumerate(render_rows(table.reshape(-1, table.shape[-1]), " ")):
        ended, rest = 0, number
        while number and rest % table.shape[-2 - ended] == 0:
            rest //= table.shape[-2 - ended]
            ended += 1
        yield f"{')' * ended}\n        {'(' * ended}({row})" if number else f"({row})"
    yield ")" * (table.ndim - 1)
