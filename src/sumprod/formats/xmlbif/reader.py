"""From XMLBIF to a Bayesian network."""

from xml.etree.ElementTree import Element

from sumprod.errors import SumprodError
from sumprod.formats.labels import NOTE, Labels, network_name
from sumprod.formats.markup import Document, attribute
from sumprod.formats.nodes import Definition, Node, assemble, unsupported
from sumprod.formats.numbers import parse_position, split_tuple
from sumprod.formats.source import Source, excerpt
from sumprod.model.bayesian import BayesianNetwork

_CHANCE = ("nature", "discrete", "chance")
_OLD_VERSIONS = ("0.1", "0.15", "0.2")


def parse(source: Source) -> BayesianNetwork:
    """Read a network from the text of an XMLBIF file."""
    document = Document(source, "BIF", "XMLBIF")
    network, version = document.only(document.root, "network"), attribute(document.root, "version")
    nodes, definitions, name, properties = [], [], None, []
    for element in network:
        if element.tag == "variable":
            nodes.append(_variable(document, element))
        elif element.tag in ("definition", "probability"):
            is_old = element.tag == "probability" if version is None else version.strip() in _OLD_VERSIONS
            definitions.append(_definition(document, element, is_old))
        elif element.tag == "name":
            name = network_name(document.text(element))
        elif element.tag == "property":
            properties.append(document.text(element))
        else:
            raise _unexpected(document, element, "the network")
    return assemble(_node(document, network, Labels(name), properties), nodes, definitions, document.error)


def _variable(document: Document, variable: Element) -> Node:
    name, kind = document.text(document.only(variable, "name")), attribute(variable, "type") or "nature"
    states, properties = [], []
    for element in variable:
        if element.tag in ("outcome", "value"):
            states.append(document.text(element))
        elif element.tag == "property":
            properties.append(document.text(element))
        elif element.tag == "type":
            kind = document.text(element) if kind.lower() in _CHANCE else kind
        elif element.tag != "name":
            raise _unexpected(document, element, repr(name))
    if kind.lower() not in _CHANCE:
        raise document.error(variable, unsupported(name, f"a {kind} node"))
    return _node(document, variable, Labels(name, tuple(states)), properties)


def _node(document: Document, element: Element, labels: Labels, properties: list[str]) -> Node:
    if not properties:
        return Node(element, labels)
    values = {key.strip().lower(): value.strip() for key, _, value in (each.partition("=") for each in properties)}
    # pyAgrum gives every variable a description, which by default is its name.
    description = None if values.get("description") in ("", labels.name) else values.get("description")
    title = values.get("title", values.get("label", description))
    position = parse_position(values["position"]) if "position" in values else None
    try:
        edges = tuple(map(float, split_tuple(values["intervals"]))) if "intervals" in values else None
    except ValueError:
        cause = f"The intervals of {labels.name!r} must be numbers, not {excerpt(values['intervals'])}."
        raise document.error(element, cause) from None
    return Node(
        element, Labels(labels.name, labels.states, title, values.get("comment"), position, edges), values.get(NOTE)
    )


def _definition(document: Document, definition: Element, is_old: bool) -> Definition:
    child, parents = document.text(document.only(definition, "for")), []
    for element in definition:
        if element.tag == "given":
            parents.append(document.text(element))
        elif element.tag == "property":
            if (text := document.text(element)).lower().startswith("function"):
                cause = f"The numbers of {child!r} are parameters of {excerpt(text)}. Only full tables can be read."
                raise document.error(element, cause)
        elif element.tag not in ("for", "table"):
            raise _unexpected(document, element, f"the table of {child!r}")
    table = document.only(definition, "table")
    return Definition(table, child, parents, document.text(table), is_old)


def _unexpected(document: Document, element: Element, owner: str) -> SumprodError:
    return document.error(element, f"<{element.tag.upper()}> in {owner} is not supported.")
