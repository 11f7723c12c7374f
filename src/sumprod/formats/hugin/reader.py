"""From Hugin's NET language to a Bayesian network."""

import re

from sumprod.errors import ModelError
from sumprod.formats.hugin.syntax import Block, blocks, items, without_comments
from sumprod.formats.labels import NOTE, Labels
from sumprod.formats.nodes import Definition, Node, assemble, unsupported
from sumprod.formats.numbers import parse_position
from sumprod.formats.source import Source, excerpt
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.states import Intervals

_POTENTIAL = re.compile(r"(?i:potential)\s*+\(\s*+([^\s|()]++)\s*+(?:\|([^|()]*+))?\)")
_INNERMOST = re.compile(r"\(([^()]*+)\)")
_UNSUPPORTED = ("continuous", "decision", "utility", "function", "temporal")


def parse(source: Source) -> BayesianNetwork:
    """Read a network from the text of a NET file."""
    networks: list[Node] = []
    nodes, definitions, potentials = [], [], []
    for block in blocks(source):
        try:
            if family := _POTENTIAL.fullmatch(block.head):
                definitions.append(_definition(block, family[1], (family[2] or "").split()))
                potentials.append((block, family[1]))
                continue
            keywords, name = block.head.lower().split()[:-1], block.head.split()[-1]
            if keywords in (["node"], ["discrete", "node"]):
                nodes.append(_node(block, name, *_states(block, name)))
            elif keywords == ["class"] or block.head.lower() == "net":
                if networks:
                    raise ModelError(
                        f"A file holds one network, and one began on line {source.line(networks[0].place)}."
                    )
                networks.append(_node(block, name if keywords else _text(block, "name"), (), None))
            else:
                raise ModelError(_refusal(block.head))
        except ModelError as error:
            raise source.error(block.start, error) from None
    network = networks[0] if networks else Node(0, Labels(None))
    model = assemble(network, nodes, definitions, source.error, normalize=True)
    counts = {node.labels.name: len(node.labels.states) for node in nodes}
    for block, child in potentials:
        _check_brackets(source, block, child, counts.get(child, 1))
    return model


def _refusal(head: str) -> str:
    words = head.replace(":", " ").split()
    if words[0].lower() == "instance" and len(words) > 2:
        return unsupported(words[1], f"an instance of the class {words[2]!r}")
    for word in words[:-1]:
        if word.lower() in _UNSUPPORTED:
            return unsupported(words[-1], f"a {word.lower()} node")
    return f"Expected 'net', 'node name' or 'potential (child | parents)', but found {excerpt(head)}."


def _text(block: Block, key: str) -> str | None:
    """A field's text. Hugin writes an empty string where there is none."""
    return "".join(items(block.fields[key])) or None if key in block.fields else None


def _node(block: Block, name: str | None, states: tuple[str, ...], edges: tuple[float, ...] | None) -> Node:
    position = parse_position(" ".join(items(block.fields["position"]))) if "position" in block.fields else None
    labels = Labels(name, states, _text(block, "label"), _text(block, "hr_desc"), position, edges)
    note = _text(block, NOTE)
    return Node(block.start, labels, note and note.replace("'", '"'))


def _states(block: Block, name: str) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """The names of the states, and the edges if they are intervals. A state with no label is called by its value."""
    labels, subtype = items(block.fields.get("states", "")), (_text(block, "subtype") or "").lower()
    if not subtype and all(labels):
        return tuple(labels), None
    values, edges = items(block.fields.get("state_values", "")), None
    if subtype == "interval":
        intervals = Intervals(values)  # type: ignore[arg-type]
        values, edges = list(intervals.names), intervals.edges
    elif subtype == "boolean":
        values = ["false", "true"]
    elif subtype != "number" or not values:
        values = list(map(str, range(len(labels))))
    if labels and len(labels) != len(values):
        raise ModelError(f"{name!r} has {len(labels):,} states, but values for {len(values):,}.")
    return tuple(label or value for label, value in zip(labels or values, values, strict=True)), edges


def _check_brackets(source: Source, block: Block, child: str, states: int) -> None:
    """Rows are normalised whatever they sum to, so only the brackets can show that a table is transposed."""
    for length in set(
        map(len, map(str.split, _INNERMOST.findall(without_comments(block.fields["data"]).replace(",", " "))))
    ):
        if length % states:
            raise source.error(
                block.starts["data"], f"{child!r} has {states:,} states, but a row of its data has {length:,} numbers."
            )


def _definition(block: Block, child: str, parents: list[str]) -> Definition:
    # A table beside an expression may be older than the expression.
    if any(item.strip(",") for item in items(block.fields.get("model_data", ""))):
        raise ModelError(
            f"The table of {child!r} is given by expressions in 'model_data', which are not supported. "
            "Save the network with this table filled in and its expressions removed."
        )
    if "data" not in block.fields:
        raise ModelError(f"The potential of {child!r} has no 'data'.")
    numbers = without_comments(block.fields["data"])
    if numbers.count("(") != numbers.count(")"):
        raise ModelError(f"The brackets in the data of {child!r} do not match.")
    return Definition(block.starts["data"], child, parents, numbers.replace("(", " ").replace(")", " "))
