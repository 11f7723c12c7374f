"""The `network` and `variable` blocks of BIF."""

import re
from typing import NamedTuple

from sumprod.errors import ModelError, TooLargeError
from sumprod.formats.bif.syntax import PROPERTY, Block, Document, skip_filler, split_list
from sumprod.formats.labels import network_name
from sumprod.formats.numbers import parse_position, split_tuple
from sumprod.model.graphs import Graph
from sumprod.model.states import Intervals, States, as_states, check_state_count

_STATEMENT = re.compile(
    r"[\s;]*+(?:(?i:type\s++discrete)\s*+\[\s*+([0-9]{1,18})\s*+\]\s*+\{([^}]*+)\}|" + PROPERTY + r"|\Z)"
)


class Domain(NamedTuple):
    """A variable's states, and the word that stands for each in the file."""

    states: States
    words: list[str]


class Declarations:
    """Adds what the blocks declare to a model.

    Attributes
    ----------
    domains
        Each variable's states, by id. Variables with the same states share one.
    starts
        The offset of each variable's block.
    """

    def __init__(self, document: Document, model: Graph) -> None:
        self.document, self.model = document, model
        self.domains: list[Domain] = []
        self.starts: list[int] = []
        self._network_start: int | None = None
        self._bodies: dict[str, tuple[Domain, dict[str, str]]] = {}
        self._shared: dict[tuple[str, ...], Domain] = {}

    def add_network(self, block: Block) -> None:
        if self._network_start is not None:
            first = self.document.source.line(self._network_start)
            raise self.document.error(block.start, f"A file holds one network, and one began on line {first}.")
        self._network_start = block.start
        self.model.name = network_name(self.document.restore(block.head))
        self._describe(None, self._statements(block)[1])

    def add_variable(self, block: Block) -> None:
        name = self.document.restore(block.head)
        try:
            if block.body not in self._bodies:
                self._bodies[block.body] = self._read_body(block, name)
            domain, properties = self._bodies[block.body]
            variable = self.model.variables.add(name, domain.states)
        except (ModelError, TooLargeError) as error:
            raise self.document.error(block.start, error) from None
        self.domains.append(domain)
        self.starts.append(block.start)
        if properties:
            self._describe(variable, properties)

    def _read_body(self, block: Block, name: str) -> tuple[Domain, dict[str, str]]:
        types, properties = self._statements(block)
        if len(types) != 1:
            raise ModelError(f"{name!r} needs one line such as 'type discrete [ 2 ] {{ no, yes }};'.")
        count = int(types[0][1])
        check_state_count(count, name)
        words = split_list(types[0][2], count)
        if len(words) != count:
            listed = "more" if len(words) > count else len(words)
            cause = f"{name!r} is declared with {count:,} states, but lists {listed}."
            raise self.document.error(block.body_start + types[0].start(1), cause)
        names = tuple(map(self.document.restore, words))
        if "intervals" in properties:
            return Domain(Intervals(split_tuple(properties["intervals"]), names), words), properties  # type: ignore[arg-type]
        if names not in self._shared:
            self._shared[names] = Domain(as_states(names, name), words)
        return self._shared[names], properties

    def _statements(self, block: Block) -> tuple[list[re.Match[str]], dict[str, str]]:
        """A block's `type` statements, and its properties."""
        body, offset = block.body, 0
        types, properties = [], {}
        while offset < len(body):
            match = _STATEMENT.match(body, offset)
            if not match:
                offset = skip_filler(body, offset)
                expected = "'property'" if block.keyword == "network" else "'type discrete [ n ] { ... }' or 'property'"
                cause = f"Expected {expected}, but found {self.document.excerpt(body[offset:])}."
                raise self.document.error(block.body_start + offset, cause)
            if match[1]:
                types.append(match)
            elif match[3]:
                key, value = self.document.property(match[3])
                properties[key] = value
            offset = match.end()
        return types, properties

    def _describe(self, variable: int | None, properties: dict[str, str]) -> None:
        title, comment = properties.get("title", properties.get("label")), properties.get("comment")
        if title is not None or comment is not None:
            self.model.set_info(variable, title=title, comment=comment)
        if "position" in properties:
            self.model.set_info(variable, position=parse_position(properties["position"]))
