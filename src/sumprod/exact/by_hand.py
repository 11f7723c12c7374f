"""The two passes one message at a time, as they would be written by hand.

This is for watching and teaching. It works on whole tables of logs, so any message can be shown at its true scale.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, frozen, log_sum, starts_of
from sumprod.errors import QueryError, UnknownNameError
from sumprod.exact.penalties import offsets_of, shares
from sumprod.exact.planning import Planner
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup, GroupMember
from sumprod.model.table import aligned
from sumprod.structure.incidence import breadth_first, incidence_of
from sumprod.structure.junction import junction_tree

Scope = tuple[int, ...]


class LogTable(NamedTuple):
    scope: Scope
    logs: Floats
    offset: float = 0.0  # A constant that belongs in each log, but is too large to add without loss.


def _log_table(scope: Scope, logs: Floats) -> LogTable:
    offset = float(offsets_of(np.asarray(logs.max())))
    return LogTable(scope, logs - offset if offset else logs, offset)


def _times(product: LogTable, tables: Iterable[LogTable | None]) -> LogTable:
    logs, offset = product.logs.copy(), product.offset
    with np.errstate(over="ignore"):
        for table in filter(None, tables):
            logs += aligned(table.logs, table.scope, product.scope)
            offset += table.offset
    return LogTable(product.scope, logs, offset)


def _times_all_but_one(product: LogTable, tables: list[LogTable | None]) -> Iterator[LogTable]:
    """Leave out each table in turn. By halves, n tables take n log n products, and no division."""
    if len(tables) == 1:
        yield product
    else:
        first, second = tables[: len(tables) // 2], tables[len(tables) // 2 :]
        yield from _times_all_but_one(_times(product, second), first)
        yield from _times_all_but_one(_times(product, first), second)


def _summed(table: LogTable, onto: Scope, maximises: bool = False) -> LogTable:
    axes = tuple(axis for axis, variable in enumerate(table.scope) if variable not in onto)
    with np.errstate(over="ignore"):
        logs = np.asarray(table.logs.max(axis=axes)) if maximises else log_sum(table.logs, axes)
    return LogTable(onto, aligned(logs, [variable for variable in table.scope if variable in onto], onto), table.offset)


class _Node(NamedTuple):
    """A variable, a factor or a clique."""

    label: Any
    scope: Scope
    potentials: list[LogTable]
    neighbours: list[int]


class Tally(NamedTuple):
    """The beliefs and the Bethe free energy from the messages at a time. They are exact once all have been sent.

    -free_energy = sum over nodes of log sum(potentials * messages in) - sum over links of log sum(both messages)
    """

    time: int
    beliefs: Floats  # Each variable's states in turn.
    free_energy: float
    terms: Floats  # Of that sum.


class Passes:
    """The nodes of a forest, and the messages that have been sent along it, numbered by when."""

    def __init__(self, model: Graph, planner: Planner, findings: Findings, maximises: bool = False) -> None:
        self.model, self.maximises = model, maximises
        self.factors = [group[row] for group in model.factors for row in range(len(group))]
        self.nodes: list[_Node] = []
        self.keys: dict[Hashable, int] = {}
        self.messages: dict[tuple[int, int], tuple[int, LogTable]] = {}
        self.links: dict[tuple[int, int], int] = {}  # The number of each, by its ends in rising order.
        self._sent_in_turn: list[tuple[int, int]] = []
        self._last_tally: Tally | None = None
        tables = [_log_table(tuple(f.group.scopes[f.row].tolist()), model.log_table(f)) for f in self.factors]
        self.is_forest = breadth_first(incidence_of(planner.whole.graph)).is_forest
        if self.is_forest:
            self._lay_out_factor_graph(tables)
        else:
            self._lay_out_cliques(tables, planner)
        for variable, logs in _evidence_logs(model, findings):
            self.nodes[self.keys[variable]].potentials.append(_log_table((variable,), logs))
        # What the logs leave out of log Z. The messages' own offsets cancel.
        self._offset = sum(table.offset for node in self.nodes for table in node.potentials)

    def _lay_out_factor_graph(self, tables: list[LogTable]) -> None:
        for variable, name in enumerate(self.model.variables):
            self.keys[variable] = self._add(name, (variable,))
        for factor, table in zip(self.factors, tables, strict=True):
            node = self.keys[factor.group.position, factor.row] = self._add(self._label(factor), table.scope)
            self.nodes[node].potentials.append(table)
            for variable in table.scope:
                self._link(node, variable)

    def _lay_out_cliques(self, tables: list[LogTable], planner: Planner) -> None:
        # Variables with one state take part here, so that each table keeps its axes.
        fit = planner.whole._replace(graph=planner.whole.graph._replace(sizes=np.maximum(planner.whole.graph.sizes, 2)))
        junction = junction_tree(fit.graph, planner.ordering(fit, runs=1))
        for clique in junction.cliques:
            names = tuple(self.model.variables[variable] for variable in clique)
            node = self.keys[frozenset(clique)] = self._add(names, clique)
            self.keys |= {variable: node for variable in clique if variable not in self.keys}
        for one, other in junction.edges:
            self._link(one, other)
        for factor, table, home in zip(self.factors, tables, junction.homes, strict=True):
            self.keys[factor.group.position, factor.row] = max(home, 0)
            self.nodes[max(home, 0)].potentials.append(table)

    def _label(self, factor: GroupMember) -> Any:
        name = factor.group.name
        if factor.group.bulk:
            return factor
        return name if name is not None and name not in self.model.variables else factor.group

    def _add(self, label: Any, scope: Scope) -> int:
        self.nodes.append(_Node(label, scope, [], []))
        return len(self.nodes) - 1

    def _link(self, one: int, other: int) -> None:
        self.nodes[one].neighbours.append(other)
        self.nodes[other].neighbours.append(one)
        self.links[min(one, other), max(one, other)] = len(self.links)

    def find(self, place: Any) -> int:
        """The node of a variable, of a factor, or of a clique given as a list of variables."""
        variables = self.model.variables
        if isinstance(place, FactorGroup | GroupMember) or (
            isinstance(place, str) and place not in variables and place in self.model._group_names
        ):
            group, row = self.model.locate(place)
            if row is None:
                raise QueryError(f"{group} is a group. Give one of its factors, as group[row].")
            return self.keys[group.position, row]
        ids = variables.select(place, ordered=False)
        key = frozenset(ids.tolist()) if ids.ndim else int(ids)
        if key not in self.keys:
            raise UnknownNameError(f"{place} is no clique. Name the sender and the receiver of a step.")
        return self.keys[key]

    def schedule(self, root: int) -> list[tuple[int, int]]:
        """Senders and receivers: in from the leaves of each tree, then out again. The root's tree is first."""
        outward, reached = [], set()
        for start in (root, *range(len(self.nodes))):
            frontier = [] if start in reached else [start]
            reached.add(start)
            for node in frontier:
                fresh = [neighbour for neighbour in self.nodes[node].neighbours if neighbour not in reached]
                outward += [(node, neighbour) for neighbour in fresh]
                frontier += fresh
                reached.update(fresh)
        return [(receiver, sender) for sender, receiver in reversed(outward)] + outward

    def sent(self, sender: int, receiver: int, time: int) -> LogTable | None:
        """A message, if it had been sent by a time."""
        when, message = self.messages.get((sender, receiver), (0, None))
        return message if when <= time else None

    def gathered(self, node: int, time: int, but: Iterable[int] = ()) -> LogTable:
        """Multiply a node's potentials by the messages it had at a time, but for those from some neighbours."""
        (_, scope, potentials, neighbours), left_out = self.nodes[node], set(but)
        arrived = [self.sent(neighbour, node, time) for neighbour in neighbours if neighbour not in left_out]
        return _times(self._ones(scope), [*potentials, *arrived])

    def send(self, sender: int, receivers: list[int]) -> Iterator[int]:
        """Send to each receiver in turn, and yield it."""
        time = len(self.messages)
        theirs = [self.sent(receiver, sender, time) for receiver in receivers]
        products = _times_all_but_one(self.gathered(sender, time, receivers), theirs)
        for receiver, product in zip(receivers, products, strict=True):
            time += 1
            self.messages[sender, receiver] = time, _summed(product, self._separator(sender, receiver), self.maximises)
            self._sent_in_turn.append((sender, receiver))
            yield receiver

    def _ones(self, scope: Scope) -> LogTable:
        return LogTable(scope, np.zeros(self.model.variables.counts[list(scope)]))

    def _separator(self, one: int, other: int) -> Scope:
        return tuple(variable for variable in self.nodes[one].scope if variable in self.nodes[other].scope)

    def factor_belief(self, factor: GroupMember, time: int) -> Floats:
        table = self.gathered(self.keys[factor.group.position, factor.row], time)
        return shares(_summed(table, tuple(factor.group.scopes[factor.row].tolist())).logs)

    def tally(self, time: int) -> Tally:
        """What the messages say at a time. Only what has changed since the last tally is worked out again."""
        last, nodes, links = self._last_tally, range(len(self.nodes)), self.links
        if last is None:
            beliefs, terms = np.empty(self.model.variables.state_starts[-1]), np.empty(len(nodes) + len(links))
            receivers, edges = set(nodes), list(links)
        else:
            beliefs, terms = last.beliefs.copy(), last.terms.copy()
            edges = self._sent_in_turn[min(last.time, time) : max(last.time, time)]
            receivers = {receiver for _, receiver in edges}
        for node in receivers:
            terms[node] = self._read_node(node, time, beliefs)
        for edge in edges:
            both = self.sent(*edge, time), self.sent(*edge[::-1], time)
            overlap = self._log_total(_times(self._ones(self._separator(*edge)), both))
            terms[len(nodes) + links[min(edge), max(edge)]] = -overlap
        self._last_tally = tally = Tally(time, frozen(beliefs), -float(terms.sum()) - self._offset, terms)
        return tally

    def _read_node(self, node: int, time: int, beliefs: Floats) -> float:
        """Write the beliefs of the variables whose home is this node, and give the log of its total."""
        table, starts = self.gathered(node, time), self.model.variables.state_starts
        for variable in table.scope:
            if self.keys[variable] == node:
                own = _summed(table, (variable,), self.maximises).logs
                beliefs[starts[variable] : starts[variable + 1]] = shares(own)
        return self._log_total(table)

    def _log_total(self, table: LogTable) -> float:
        return float(_summed(table, (), self.maximises).logs)

    def bytes_needed(self) -> float:
        cells = [math.prod(map(float, self.model.variables.counts[list(node.scope)])) for node in self.nodes]
        products = (
            size * (4 + len(node.neighbours).bit_length()) for size, node in zip(cells, self.nodes, strict=True)
        )
        return 8 * (2 * sum(cells) + max(products, default=0))

    def sending(self, schedule: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Send each message of a schedule, and then yield its ends."""
        for sender, edges in itertools.groupby(schedule, key=lambda edge: edge[0]):
            for receiver in self.send(sender, [receiver for _, receiver in edges]):
                yield sender, receiver


def _evidence_logs(model: Graph, findings: Findings) -> Iterator[tuple[int, Floats]]:
    counts = model.variables.counts
    for variable in np.flatnonzero(findings.observed[0] != UNOBSERVED).tolist():
        yield (
            variable,
            np.where(np.arange(counts[variable]) == findings.observed[0, variable], 0.0, -math.inf),
        )
    weights = np.split(findings.log_weights[0], starts_of(counts[findings.weighed])[1:])
    yield from zip(findings.weighed.tolist(), weights, strict=False)
