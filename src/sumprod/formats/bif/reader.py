"""From BIF to a Bayesian network. The numbers of all tables are converted and checked together."""

import bisect
import itertools
import math
from collections import Counter

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.errors import ModelError, SumprodError, TooLargeError, UnknownNameError
from sumprod.factors.tables import Tables, rescale_rows
from sumprod.formats.bif.declarations import Declarations
from sumprod.formats.bif.rows import DEFAULT, Family, RowReader
from sumprod.formats.bif.syntax import Block, Document
from sumprod.formats.nodes import check_acyclic
from sumprod.formats.numbers import parse_runs, run_fault
from sumprod.formats.source import Source
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.groups import MAX_SCOPE

# A `default` row is the one way for a few bytes to ask for any amount of memory.
MAX_DEFAULT_CELLS = 25_000_000


def parse(source: Source) -> BayesianNetwork:
    """Read a network from the text of a BIF file."""
    document, model = Document(source), BayesianNetwork()
    declarations, blocks = Declarations(document, model), []
    for block in document.blocks():
        if block.keyword == "probability":
            blocks.append(block)
        elif block.keyword == "variable":
            declarations.add_variable(block)
        else:
            declarations.add_network(block)
    families = _families(blocks, declarations)
    reader = _TableReader(RowReader(document, model, declarations.domains), families)
    # A fault within a block comes first, since one that lacks its brace swallows the next.
    _check_complete(families, declarations)
    members = frozen(np.array([variable for family in families for variable in family.scope], np.int32))
    start = 0
    for name, family, values in zip(model.variables, families, reader.tables(), strict=True):
        stop = start + len(family.scope)
        model.add_checked(members[np.newaxis, start:stop], Tables(values, False), name, False)
        start = stop
    check_acyclic(model, lambda child, cause: document.error(families[child].block.start, cause))
    return model


def _families(blocks: list[Block], declarations: Declarations) -> list[Family]:
    """Read the head of each `probability` block, and put them in the order of their variables."""
    document, variables = declarations.document, declarations.model.variables
    counts = [domain.states.count for domain in declarations.domains]
    found: dict[int, Family] = {}
    for block in blocks:
        try:
            scope = _scope(block.head, declarations)
            if scope[-1] in found:
                first = document.source.line(found[scope[-1]].block.start)
                raise ModelError(f"{variables[scope[-1]]!r} already has a table, on line {first}.")
        except (ModelError, TooLargeError, UnknownNameError) as error:
            raise document.error(block.start, error) from None
        found[scope[-1]] = Family(block, scope, [counts[variable] for variable in scope])
    return [found[child] for child in sorted(found)]


def _check_complete(families: list[Family], declarations: Declarations) -> None:
    source, variables = declarations.document.source, declarations.model.variables
    if not variables:
        raise source.error(source.end, "The file declares no variable.")
    if len(families) < len(variables):
        bare = min(set(range(len(variables))) - {family.scope[-1] for family in families})
        cause = f"{variables[bare]!r} has no probability block up to the last line, {source.line(source.end)}."
        raise source.error(declarations.starts[bare], cause)


def _scope(head: str, declarations: Declarations) -> list[int]:
    """Read `child | parent, ...`, or `child parent ...`, as ids with the child last."""
    variables, restore = declarations.model.variables, declarations.document.restore
    words = head.replace(",", " ").replace("|", " ", 1).split(None, MAX_SCOPE)
    if len(words) > MAX_SCOPE:
        raise TooLargeError(f"{restore(words[0])!r} has too many parents. The limit is {MAX_SCOPE - 1}.")
    before, bar, _ = head.partition("|")
    if not words or (bar and before.strip() != words[0]):
        found = declarations.document.excerpt(head)
        raise ModelError(f"A table is for one variable, as in 'child | parent, parent', not for {found}.")
    words.append(words.pop(0))
    try:
        scope = [variables.named[restore(word)][0] for word in words]
    except KeyError:
        scope = [variables.find(restore(word)) for word in words]
    if len(set(scope)) < len(scope):
        twice = variables[Counter(scope).most_common(1)[0][0]]
        raise ModelError(f"The table of {variables[scope[-1]]!r} names {twice!r} twice.")
    return scope


class _TableReader:
    """Lays the rows of all families end to end, converts them, and cuts the result into tables."""

    def __init__(self, rows: RowReader, families: list[Family]) -> None:
        self.rows, self.families = rows, families
        self.texts: list[str] = []
        self.row_counts: list[int] = []
        # For each family with a `default` row, which comes first, the numbers of its other rows.
        self.exceptions: dict[int, list[int]] = {}
        default_cells = 0
        for child, family in enumerate(families):
            texts = rows.usual_rows(family)
            if texts is None:
                by_number = rows.any_rows(family)
                texts = [row.numbers for row in by_number.values()]
                if DEFAULT in by_number:
                    self.exceptions[child] = list(by_number)[1:]
                    default_cells += math.prod(family.shape)
                    if default_cells > MAX_DEFAULT_CELLS:
                        raise self._too_many_defaults(family, by_number[DEFAULT].start)
            self.texts += texts
            self.row_counts.append(len(texts))

    def tables(self) -> list[Floats]:
        """Each family's table, read-only, with an axis of length one in front."""
        lengths = np.repeat([family.shape[-1] for family in self.families], self.row_counts)
        values = frozen(self._rescaled(self._numbers(lengths), lengths))
        tables, start = [], 0
        for child, (family, count) in enumerate(zip(self.families, self.row_counts, strict=True)):
            stop = start + count * family.shape[-1]
            table = values[start:stop]
            if child in self.exceptions:
                given = table.reshape(count, -1)
                table = np.tile(given[0], (math.prod(family.shape[:-1]), 1))
                table[self.exceptions[child]] = given[1:]
                frozen(table)
            tables.append(table.reshape(1, *family.shape))
            start = stop
        return tables

    def _numbers(self, lengths: Ints) -> Floats:
        values = parse_runs(self.texts, lengths)
        if values is None:
            raise self._faulty_row(lengths)
        return values

    def _rescaled(self, values: Floats, lengths: Ints) -> Floats:
        starts = []

        def describe(row: int) -> str:
            description, start = self._locate(row)
            starts.append(start)
            return description

        try:
            return rescale_rows(values, lengths, describe)
        except ModelError as error:
            raise self.rows.document.error(starts[0], error) from None

    def _locate(self, row: int) -> tuple[str, int]:
        """The description and the offset of one of all the rows."""
        firsts = [0, *itertools.accumulate(self.row_counts)]
        child = bisect.bisect_right(firsts, row) - 1
        family = self.families[child]
        number, found = list(self.rows.any_rows(family).items())[row - firsts[child]]
        return self.rows.describe(family, number), found.start

    def _faulty_row(self, lengths: Ints) -> SumprodError:
        for row, (text, length) in enumerate(zip(self.texts, lengths.tolist(), strict=True)):
            if cause := run_fault(text, length):
                description, start = self._locate(row)
                return self.rows.document.error(start, f"In the row of {description}, {cause}.")
        raise AssertionError("Every row that fails to convert has a fault.")

    def _too_many_defaults(self, family: Family, start: int) -> SumprodError:
        name, cells = self.rows.model.variables[family.scope[-1]], math.prod(family.shape)
        cause = TooLargeError(
            f"The default row of {name!r} would fill a table of {cells:,} numbers. The tables that have a "
            f"default row may hold {MAX_DEFAULT_CELLS:,} in all."
        )
        return self.rows.document.error(start, cause)
