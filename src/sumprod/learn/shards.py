"""The rows to fit to, in shards that stay where they were read. All that fitting needs of them is a sum over shards."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.errors import EvidenceError, listing
from sumprod.frames.encoding import Weigher, encode
from sumprod.frames.reading import open_table
from sumprod.frames.sources import Source
from sumprod.learn.cases import ByGroup, Cases, Expectation, table_count
from sumprod.model.findings import UNOBSERVED
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.variables import Selection, Variables
from sumprod.runtime.executors import IN_TURN, Workers, map_and_combine


class Summary(NamedTuple):
    """What is known of the rows that have weight."""

    rows: int
    weight: float
    has_blanks: bool
    is_hidden: Flags  # The variables that none of them shows.

    def joined(self, other: "Summary") -> "Summary":
        has_blanks, is_hidden = self.has_blanks or other.has_blanks, self.is_hidden & other.is_hidden
        return Summary(self.rows + other.rows, self.weight + other.weight, has_blanks, is_hidden)


class Shards(NamedTuple):
    """With workers, each file of a folder is a shard. Any other table is one shard, in this process."""

    workers: Workers
    kept: list[Any]  # The `Cases` of each shard, or what stands for them on a cluster.

    def changed(self, change: Callable[[Cases], Cases]) -> "Shards":
        return Shards(self.workers, self.workers.keep(change, self.kept))

    def sum(self, task: Callable[..., Any], *shared: Any, plus: Callable[[Any, Any], Any] = operator.add) -> Any:
        """Add up `task(*shared, cases)` over the shards, in their order."""

        def add(total: Any, part: Any) -> Any:
            return part if total is None else plus(total, part)

        return map_and_combine(self.workers, task, self.kept, add, None, shared=shared)

    def counts(self, groups: Sequence[FactorGroup], sizes: Ints) -> ByGroup:
        """For each group, the counts of the cases in which a factor's whole scope is seen."""
        scopes = {group.position: (group.scopes, table_count(group)) for group in groups}
        return self.sum(_counts, scopes, sizes, plus=_added)

    def expected(self, expectation: Any, tables: ByGroup, logs: bool) -> tuple[float, ByGroup, bool]:
        """The summed log Z, the expected counts and whether the engine converged, under these tables.

        `expectation` is what `workers.share` gave for an `Expectation`.
        """
        return self.sum(_expected, expectation, (tables, logs), plus=_both)


def read_shards(
    model: Graph, data: Any, hidden: Selection, workers: Workers, weights: Any, **reading: Any
) -> tuple[Shards, Summary]:
    """Read the rows that have weight."""
    source, variables = open_table(data), model.variables
    declared = variables.select(hidden, ordered=False).ravel()
    if workers is IN_TURN or len(source.parts) == 1:
        workers, items = IN_TURN, [(source, weights)]
    else:
        items = list(zip(source.split(), _weights_by_part(weights, source), strict=True))
    read = functools.partial(_read, variables, declared, reading, workers is not IN_TURN)
    shards = Shards(workers, workers.keep(read, items))
    summary = shards.sum(_summary, plus=Summary.joined)
    if summary.is_hidden.all():
        raise EvidenceError("There is nothing to fit to: no row with a weight above zero has a value.")
    return shards, summary


def _weights_by_part(weights: Any, source: Source) -> list[Any]:
    if weights is None or isinstance(weights, str):
        return [weights] * len(source.parts)
    ends = np.cumsum([part.length() for part in source.parts])
    return np.split(np.asarray(Weigher(weights, source).weights(int(ends[-1]))), ends[:-1])


def _read(
    variables: Variables, declared: Ints, reading: dict[str, Any], is_part: bool, item: tuple[Source, Any]
) -> Cases:
    source, given = item
    observed, weights, has_column = encode(source, variables, absent=declared.tolist(), weights=given, **reading)
    has_column[declared], observed[:, declared] = True, UNOBSERVED
    if not has_column.all():
        names = listing([variables[variable] for variable in np.flatnonzero(~has_column)[:1000]])
        raise EvidenceError(
            f"The table has no column for {names}. Map a header to each with columns={{header: variable}} "
            "(--column HEADER=VARIABLE), or list in hidden (--hidden) those that are never observed."
        )
    weights = np.ones(len(observed)) if weights is None else weights
    cases = Cases(observed, weights, np.arange(len(observed)), source.parts[0] if is_part else None)
    return cases if weights.all() else cases.part(weights > 0)


def _summary(cases: Cases) -> Summary:
    is_hidden = cases.observed.max(axis=0, initial=UNOBSERVED) == UNOBSERVED
    has_blanks = bool(cases.observed.min(initial=0) == UNOBSERVED)
    return Summary(len(cases.rows), float(cases.weights.sum()), has_blanks, is_hidden)


def _counts(scopes: dict[int, tuple[Ints, int]], sizes: Ints, cases: Cases) -> ByGroup:
    return {position: cases.counts(own, sizes, tables) for position, (own, tables) in scopes.items()}


def _expected(expectation: Expectation, point: tuple[ByGroup, bool], cases: Cases) -> tuple[float, ByGroup, bool]:
    current = expectation.under(*point)
    return *current.of(cases, list(point[0])), current.converged


def _added(one: ByGroup, other: ByGroup) -> ByGroup:
    return {position: counts + other[position] for position, counts in one.items()}


def _both(one: tuple[float, ByGroup, bool], other: tuple[float, ByGroup, bool]) -> tuple[float, ByGroup, bool]:
    return one[0] + other[0], _added(one[1], other[1]), one[2] and other[2]
