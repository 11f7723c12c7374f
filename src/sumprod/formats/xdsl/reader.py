"""From XDSL to a Bayesian network."""

import re
from functools import partial
from xml.etree.ElementTree import Element

from sumprod.formats.labels import NOTE, Labels, network_name
from sumprod.formats.markup import Document, attribute
from sumprod.formats.nodes import Definition, Node, assemble, unsupported
from sumprod.formats.numbers import parse_position
from sumprod.formats.source import Source
from sumprod.formats.xdsl import kinds
from sumprod.model.bayesian import BayesianNetwork

# Properties that undo what GeNIe demands: parents before children, and a noisy node's greatest level first.
ORDER, REVERSED = f"{NOTE}_order", f"{NOTE}_reversed"

_AGRUM, _LAST_KNOWN_AGRUM = re.compile(r"aGrUM (\d{1,9})\.(\d{1,9})"), (3, 3)
_CHANCE = ("cpt", "deterministic", "noisymax", "noisyor")
_OTHERS = {
    "equation": "an equation node",
    "mau": "a multi-attribute utility node",
    "noisyadder": "a noisy-adder node",
}


def parse(source: Source) -> BayesianNetwork:
    """Read a network from the text of an XDSL file."""
    document = Document(source, "smile", "XDSL")
    root = document.root
    if (dynamic := root.find("dynamic")) is not None:
        raise document.error(dynamic, "<dynamic> makes this a dynamic network, which is not supported. Unroll it.")
    extensions = root.find("extensions")
    genie = None if extensions is None else extensions.find("genie")
    # Submodels only group the drawing, so their nodes are taken like any others.
    drawings = {} if genie is None else {attribute(each, "id"): each for each in genie.iter("node")}
    nodes, definitions = [], []
    for element in document.only(root, "nodes"):
        name = attribute(element, "id") or ""
        if element.tag not in _CHANCE:
            raise document.error(element, unsupported(name, _OTHERS.get(element.tag, f"a {element.tag} node")))
        nodes.append(_node(document, element, name, drawings.get(name)))
        definitions.append(_definition(document, element, name))
    labels = Labels(network_name(attribute(root, "id")))
    if genie is not None:
        definitions = _in_their_order(document, genie, definitions)
        labels = labels._replace(title=attribute(genie, "name") or None, comment=_comment(genie))
    properties = _properties(root.find("properties"))
    ranks = {name: rank for rank, name in enumerate(properties.get(ORDER, "").split())}
    if ranks:
        nodes.sort(key=lambda node: ranks.get(node.labels.name or "", len(ranks)))
    return assemble(Node(root, labels, properties.get(NOTE)), nodes, definitions, document.error)


def _node(document: Document, element: Element, name: str, drawing: Element | None) -> Node:
    states = tuple([attribute(state, "id") or "" for state in element.findall("state")])
    if not all(states):
        raise document.error(element, f"A state of {name!r} has no id.")
    if drawing is None:
        labels = Labels(name, states)
    else:
        labels = Labels(
            name, states, (drawing.findtext("name") or "").strip() or None, _comment(drawing), _centre(drawing)
        )
    properties = _properties(element)
    return Node(element, labels, properties.get(NOTE), REVERSED in properties)


def _definition(document: Document, element: Element, name: str) -> Definition:
    parents = [parent for each in element.findall("parents") for parent in document.text(each).split()]
    if element.tag == "cpt":
        table = document.only(element, "probabilities")
        return Definition(table, name, parents, document.text(table))
    if element.tag == "deterministic":
        results = document.only(element, "resultingstates")
        return Definition(results, name, parents, partial(kinds.deterministic, document.text(results)))
    parameters = document.text(document.only(element, "parameters"))
    return Definition(element, name, parents, partial(kinds.noisy, element.findtext("strengths"), parameters))


def _in_their_order(document: Document, genie: Element, definitions: list[Definition]) -> list[Definition]:
    """pyAgrum lists a node's parents backwards: in its tables the first parent changes fastest."""
    agrum = _AGRUM.match(attribute(genie, "app") or "")
    if not agrum:
        return definitions
    if tuple(map(int, agrum.groups())) > _LAST_KNOWN_AGRUM and any(len(each.parents) > 1 for each in definitions):
        raise document.error(
            genie,
            f"The order of the tables that {agrum[0]} writes is not known, since earlier versions do not use "
            "GeNIe's. Save the network as .bifxml or, if the order is GeNIe's, delete the attribute 'app'.",
        )
    return [each._replace(parents=each.parents[::-1]) for each in definitions]


def _properties(owner: Element | None) -> dict[str | None, str]:
    return {} if owner is None else {attribute(each, "id"): each.text or "" for each in owner.findall("property")}


def _comment(drawing: Element) -> str | None:
    return unescape_comment(drawing.findtext("comment") or "")


def unescape_comment(text: str) -> str | None:
    """GeNIe writes a line break as a backslash and an n."""
    return text.strip().replace("\\n", "\n") or None


def _centre(drawing: Element) -> tuple[float, float] | None:
    """The middle of a node's box, which is given as left, top, right, bottom."""
    words = (drawing.findtext("position") or "").split()
    first = parse_position(" ".join(words[:2])) if words else None
    last = first and parse_position(" ".join(words[2:]))
    return ((first[0] + last[0]) / 2, (first[1] + last[1]) / 2) if first and last else None
