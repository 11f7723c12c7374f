"""From a Bayesian network to XDSL."""

from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.factors import DescendingNoisyMax
from sumprod.formats.labels import (
    NO_NAME,
    NOTE,
    Labels,
    distinct,
    identifier,
    labels_of,
    network_name,
    render_note,
    whole_position,
)
from sumprod.formats.markup import DECLARATION, escaped, fit_text, quoted
from sumprod.formats.nodes import families_to_write, network_to_write
from sumprod.formats.numbers import render_rows
from sumprod.formats.xdsl.kinds import noisy_parameters
from sumprod.formats.xdsl.reader import ORDER, REVERSED, unescape_comment
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph

_HALF_WIDTH, _HALF_HEIGHT = 40, 20
_STYLE = '<interior color="e5f6f7" /><outline color="000080" /><font color="000000" name="Arial" size="8" />'


def render(model: Graph) -> Iterator[str]:
    """Give the text of an XDSL file, a piece at a time."""
    model = network_to_write(model, "XDSL")
    nodes, order = _NodeWriter(model), model.topological_order().tolist()
    meant, own_id = labels_of(model), identifier(model.name or NO_NAME)
    title = fit_text(meant.title or ("" if own_id == meant.name else meant.name) or "")
    comment = _escape_comment(meant.comment)
    written = Labels(network_name(own_id), (), title or None, unescape_comment(comment))
    yield f'{DECLARATION}<smile version="1.0" id="{own_id}" numsamples="10000">\n'
    properties = {NOTE: render_note(written, meant), ORDER: None if order == sorted(order) else " ".join(nodes.ids)}
    if any(properties.values()):
        yield f"  <properties>\n{_properties(properties, '    ')}  </properties>\n"
    yield "  <nodes>\n"
    for variable in order:
        yield from nodes.node(variable)
    yield f'  </nodes>\n  <extensions>\n    <genie version="1.0" app="sumprod" name={quoted(title)}>\n'
    if comment:
        yield f"      <comment>{escaped(comment)}</comment>\n"
    yield from nodes.drawings
    yield "    </genie>\n  </extensions>\n</smile>\n"


class _NodeWriter:
    """Writes nodes, and gathers their drawings, which come at the end of the file."""

    def __init__(self, model: BayesianNetwork) -> None:
        self.model, self.ids = model, distinct(list(model.variables), identifier)
        self.drawings: list[str] = []
        self.noisy: dict[int, tuple[list[Floats], Floats]] = {}
        self.tables: dict[int, Floats] = {}
        # The noisy children whose states must be listed backwards.
        self.reversed: set[int] = set()
        for group in model.factors:
            children = group.scopes[:, -1].tolist()
            for row, child in enumerate(children):
                if parameters := noisy_parameters(group, row):
                    self.noisy[child] = parameters
                    if not isinstance(group.kind, DescendingNoisyMax):
                        self.reversed.add(child)
            if not all(child in self.noisy for child in children):
                self.tables.update((scope[-1], table) for scope, table in families_to_write(group))

    def node(self, variable: int) -> Iterator[str]:
        group, row = self.model.locate(self.model.factor(variable))
        scope, meant = group.scopes[row or 0].tolist(), labels_of(self.model, variable)
        if variable in self.reversed:
            meant = meant._replace(states=meant.states[::-1])
        states = distinct(meant.states, identifier)
        if variable in self.noisy:
            tag, numbers = "noisymax", self._noisy(scope)
        else:
            axes = tuple(axis for axis, each in enumerate(scope) if each in self.reversed)
            rows = np.flip(self.tables[variable], axes).reshape(-1, len(states))
            if group.kind is not None and ((rows == 0) | (rows == 1)).all():
                results = " ".join(states[state] for state in rows.argmax(axis=1))
                tag, numbers = "deterministic", f"<resultingstates>{results}</resultingstates>"
            else:
                tag, numbers = "cpt", f"<probabilities>{' '.join(render_rows(rows, ' '))}</probabilities>"
        yield f'    <{tag} id="{self.ids[variable]}">\n'
        for state, name in zip(states, meant.states, strict=True):
            label = "" if state == name else f" label={quoted(fit_text(name))}"
            yield f'      <state id="{state}"{label} />\n'
        if scope[:-1]:
            yield f"      <parents>{' '.join(self.ids[parent] for parent in scope[:-1])}</parents>\n"
        note = render_note(self._draw(self.ids[variable], states, meant), meant)
        properties = _properties({NOTE: note, REVERSED: "true" if variable in self.reversed else None}, "      ")
        yield f"      {numbers}\n{properties}    </{tag}>\n"

    def _noisy(self, scope: list[int]) -> str:
        (effects, leak), strengths, rows = self.noisy[scope[-1]], [], []
        for parent, given in zip(scope, effects, strict=False):
            effect = given[::-1] if parent in self.reversed else given
            order = np.argsort(effect[:, 0] == 1, kind="stable")
            strengths += order.tolist()
            rows.append(effect[order])
        parameters = " ".join(render_rows(np.vstack([*rows, leak])[:, ::-1], " "))
        return f"<strengths>{' '.join(map(str, strengths))}</strengths>\n      <parameters>{parameters}</parameters>"

    def _draw(self, own_id: str, states: tuple[str, ...], meant: Labels) -> Labels:
        """Add a node's drawing, if it needs one, and give what the file then says of the node."""
        comment, position = _escape_comment(meant.comment), whole_position(meant.position)
        if own_id == meant.name and not (meant.title or comment or position):
            return Labels(own_id, states)
        title = fit_text(meant.title or meant.name or "") or own_id
        parts = [f"<name>{escaped(title)}</name>", _STYLE]
        if position is not None:
            x, y = position
            parts.append(
                f"<position>{x - _HALF_WIDTH} {y - _HALF_HEIGHT} {x + _HALF_WIDTH} {y + _HALF_HEIGHT}</position>"
            )
        if comment:
            parts.append(f"<comment>{escaped(comment)}</comment>")
        lines = "".join(f"        {part}\n" for part in parts)
        self.drawings.append(f'      <node id="{own_id}">\n{lines}      </node>\n')
        return Labels(own_id, states, title, unescape_comment(comment), position)


def _escape_comment(comment: str | None) -> str:
    return fit_text(comment or "").replace("\n", "\\n")


def _properties(values: dict[str, str | None], indent: str) -> str:
    return "".join(f'{indent}<property id="{key}">{escaped(text)}</property>\n' for key, text in values.items() if text)
