"""The `probability` blocks of BIF: from a block to the text of each row of its table."""

import itertools
import math
import re
from typing import NamedTuple

from sumprod.errors import ModelError, SumprodError, TooLargeError, UnknownNameError
from sumprod.formats.bif.declarations import Domain
from sumprod.formats.bif.syntax import PROPERTY, Block, Document, skip_filler, split_list
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.states import States

_STATEMENT = re.compile(
    r"[\s;]*+(?:(?:\((?P<label>[^();]*+)\)|(?P<keyword>(?i:table|default))\b)(?P<numbers>[^;]*+)|" + PROPERTY + r"|\Z)"
)
# Stands among row numbers for the row that fills all the others.
DEFAULT = -1


class Family(NamedTuple):
    """A block, the ids of its parents and then its child, and the shape of its table."""

    block: Block
    scope: list[int]
    shape: list[int]


class Row(NamedTuple):
    """The text of a row's numbers, and the offset of its statement."""

    numbers: str
    start: int


class RowReader:
    """Finds rows, which are numbered with the last parent changing fastest."""

    def __init__(self, document: Document, model: BayesianNetwork, domains: list[Domain]) -> None:
        self.document, self.model, self.domains = document, model, domains
        self._labels: dict[tuple[States, ...], list[str]] = {}

    def usual_rows(self, family: Family) -> list[str] | None:
        """Each row's numbers in order, if the block is spelled as bnlearn does it, with rows in any order.

        This takes no Python step for each row. Whatever it declines is left to `any_rows`.
        """
        body, parents = family.block.body, family.scope[:-1]
        count = math.prod(family.shape[:-1])
        if body.count(";") != count:
            return None
        if not parents:
            before, keyword, numbers = body.partition("table ")
            return [numbers] if keyword and before.isspace() and numbers.rstrip().endswith(";") else None
        parts = body.replace(")", "(").split("(", 2 * count + 1)
        if len(parts) != 2 * count + 1 or parts[0].strip():
            return None
        domains = [self.domains[parent] for parent in parents]
        key = tuple([domain.states for domain in domains])
        if key not in self._labels:
            # Long names could make the labels far larger than a block that does not hold them.
            if sum([count // len(words) * len("".join(words)) for _, words in domains]) > len(body):
                return None
            self._labels[key] = list(map(", ".join, itertools.product(*[words for _, words in domains])))
        by_label = dict(zip(parts[1::2], parts[2::2], strict=True))
        try:
            return list(map(by_label.__getitem__, self._labels[key]))
        except KeyError:
            return None

    def any_rows(self, family: Family) -> dict[int, Row]:
        """The rows by rising number, a statement at a time. `DEFAULT` is among them if any is left out."""
        body, offset = family.block.body, 0
        rows: dict[int, Row] = {}
        while offset < len(body):
            match = _STATEMENT.match(body, offset)
            if not match:
                raise self._unexpected(family, skip_filler(body, offset))
            start = family.block.body_start + skip_filler(body, offset)
            try:
                for number, numbers in self._statement(family, match):
                    if number in rows:
                        first = self.document.source.line(rows[number].start)
                        raise ModelError(f"The row of {self.describe(family, number)} is also on line {first}.")
                    rows[number] = Row(numbers, start)
            except (ModelError, TooLargeError, UnknownNameError) as error:
                raise self.document.error(start, error) from None
            offset = match.end()
        if DEFAULT not in rows and len(rows) < math.prod(family.shape[:-1]):
            missing = next(number for number in itertools.count() if number not in rows)
            raise self.document.error(family.block.start, f"There is no row for {self.describe(family, missing)}.")
        return dict(sorted(rows.items()))

    def describe(self, family: Family, number: int) -> str:
        """Name a row for a message. Its number may be too large for NumPy, so the model cannot do this."""
        variables, given = self.model.variables, []
        child = repr(variables[family.scope[-1]])
        if number == DEFAULT:
            return f"{child} by default"
        for parent in reversed(family.scope[:-1]):
            number, position = divmod(number, variables.count_of(parent))
            given.append(f"{variables[parent]}={variables.states_of(parent).name(position)}")
        return f"{child} given {', '.join(reversed(given))}" if given else child

    def _statement(self, family: Family, match: re.Match[str]) -> list[tuple[int, str]]:
        """The rows that one statement gives."""
        label, keyword, numbers, text = match.groups()
        child = self.model.variables[family.scope[-1]]
        if numbers is None:
            key, value = self.document.property(text or "")
            if key == "function":
                raise ModelError(
                    f"The rows of {child!r} are parameters of 'property function {value}', and are not its "
                    "table. Only full tables can be read: export the network with this node expanded."
                )
            return []
        if "(" in numbers:
            raise ModelError(f"A row of {child!r} does not end with a semicolon.")
        if label is not None:
            return [(self._row_number(family, label), numbers)]
        if keyword.lower() == "default":
            return [(DEFAULT, numbers)]
        cells, count = math.prod(family.shape), math.prod(family.shape[:-1])
        words = numbers.replace(",", " ").split(None, min(cells, len(numbers)))
        if len(words) != cells:
            found = "more" if len(words) > cells else f"{len(words):,}"
            raise ModelError(f"The table of {child!r} needs {cells:,} numbers, but has {found}.")
        # In this form the child changes slowest.
        return [(number, " ".join(words[number::count])) for number in range(count)]

    def _row_number(self, family: Family, label: str) -> int:
        variables, parents = self.model.variables, family.scope[:-1]
        words = split_list(label, len(parents))
        if len(parents) == 1 and len(words) > 1 and "," not in label:
            words = [label.strip()]
        if len(words) != len(parents):
            raise ModelError(
                f"The row {self.document.excerpt(f'({label})')} of {variables[family.scope[-1]]!r} needs one "
                f"state for each of its {len(parents)} parents."
            )
        number = 0
        for parent, word in zip(parents, words, strict=True):
            states, name = self.domains[parent].states, self.document.restore(word)
            position = states.positions.get(name)
            if position is None:
                # A row names an interval. It never gives a number within one.
                position = States.find(states, name, variables[parent])
            number = number * states.count + position
        return number

    def _unexpected(self, family: Family, offset: int) -> SumprodError:
        body = family.block.body
        child, found = self.model.variables[family.scope[-1]], self.document.excerpt(body[offset:])
        return self.document.error(
            family.block.body_start + offset,
            f"Expected a row of {child!r}, 'table', 'default' or a closing brace, but found {found}.",
        )
