"""The two passes one message at a time, as they would be written by hand.

This is for watching and teaching. It works on whole tables of logs, so any message can be shown at its true scale.
"""

import html
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, exp, log_sum, starts_of
from sumprod.errors import QueryError, UnknownNameError
from sumprod.exact.penalties import offsets_of, shares
from sumprod.exact.planning import Planner
from sumprod.model.evidence import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup, GroupMember
from sumprod.model.results import Layout, Posterior, Report, table_over
from sumprod.model.table import Table, aligned
from sumprod.structure.junction import junction_tree

_REPORT = Report("exact", exact=True)
Scope = tuple[int, ...]


class _LogTable(NamedTuple):
    scope: Scope
    logs: Floats
    offset: float = 0.0  # A constant that belongs in each log, but is too large to add without loss.


def _log_table(scope: Scope, logs: Floats) -> _LogTable:
    offset = float(offsets_of(np.asarray(logs.max())))
    return _LogTable(scope, logs - offset if offset else logs, offset)


def _times(product: _LogTable, tables: Iterable[_LogTable | None]) -> _LogTable:
    logs, offset = product.logs.copy(), product.offset
    with np.errstate(over="ignore"):
        for table in filter(None, tables):
            logs += aligned(table.logs, table.scope, product.scope)
            offset += table.offset
    return _LogTable(product.scope, logs, offset)


def _times_all_but_one(product: _LogTable, tables: list[_LogTable | None]) -> Iterator[_LogTable]:
    """Leave out each table in turn. By halves, n tables take n log n products, and no division."""
    if len(tables) == 1:
        yield product
    else:
        first, second = tables[: len(tables) // 2], tables[len(tables) // 2 :]
        yield from _times_all_but_one(_times(product, second), first)
        yield from _times_all_but_one(_times(product, first), second)


def _summed(table: _LogTable, onto: Scope, maximises: bool = False) -> _LogTable:
    axes = tuple(axis for axis, variable in enumerate(table.scope) if variable not in onto)
    with np.errstate(over="ignore"):
        logs = np.asarray(table.logs.max(axis=axes)) if maximises else log_sum(table.logs, axes)
    return _LogTable(
        onto, aligned(logs, [variable for variable in table.scope if variable in onto], onto), table.offset
    )


class _Node(NamedTuple):
    """A variable, a factor or a clique."""

    label: Any
    scope: Scope
    potentials: list[_LogTable]
    neighbours: list[int]


class _Passes:
    """The nodes of a forest, and the messages that have been sent along it, numbered by when."""

    def __init__(self, model: Graph, planner: Planner, findings: Findings, maximises: bool = False) -> None:
        self.model, self.maximises = model, maximises
        self.factors = [group[row] for group in model.factors for row in range(len(group))]
        self.nodes: list[_Node] = []
        self.keys: dict[Hashable, int] = {}
        self.messages: dict[tuple[int, int], tuple[int, _LogTable]] = {}
        tables = [_log_table(tuple(f.group.scopes[f.row].tolist()), model.log_table(f)) for f in self.factors]
        self.is_forest = _is_forest(len(model.variables), [table.scope for table in tables])
        if self.is_forest:
            self._lay_out_factor_graph(tables)
        else:
            self._lay_out_cliques(tables, planner)
        for variable, logs in _evidence_logs(model, findings):
            self.nodes[self.keys[variable]].potentials.append(_log_table((variable,), logs))

    def _lay_out_factor_graph(self, tables: list[_LogTable]) -> None:
        for variable, name in enumerate(self.model.variables):
            self.keys[variable] = self._add(name, (variable,))
        for factor, table in zip(self.factors, tables, strict=True):
            node = self.keys[factor.group.position, factor.row] = self._add(self._label(factor), table.scope)
            self.nodes[node].potentials.append(table)
            for variable in table.scope:
                self._link(node, variable)

    def _lay_out_cliques(self, tables: list[_LogTable], planner: Planner) -> None:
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

    def find(self, place: Any) -> int:
        """The node of a variable, of a factor, or of a clique given as a list of variables."""
        variables = self.model.variables
        if isinstance(place, FactorGroup | GroupMember) or (
            isinstance(place, str) and place not in variables and any(f.group.name == place for f in self.factors)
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

    def sent(self, sender: int, receiver: int, time: int) -> _LogTable | None:
        """A message, if it had been sent by a time."""
        when, message = self.messages.get((sender, receiver), (0, None))
        return message if when <= time else None

    def gathered(self, node: int, time: int, but: Iterable[int] = ()) -> _LogTable:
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
            yield receiver

    def _ones(self, scope: Scope) -> _LogTable:
        return _LogTable(scope, np.zeros(self.model.variables.counts[list(scope)]))

    def _separator(self, one: int, other: int) -> Scope:
        return tuple(variable for variable in self.nodes[one].scope if variable in self.nodes[other].scope)

    def log_z(self, time: int) -> float:
        """The Bethe estimate from the messages at a time. It is exact once all have been sent.

        log Z = sum over nodes of log sum(potentials * messages in) - sum over edges of log sum(both messages)
        """
        total = sum(self.log_total(self.gathered(node, time)) for node in range(len(self.nodes)))
        return total - sum(self.log_overlap(one, other, time) for one, other in self.links()) + self.offset()

    def links(self) -> list[tuple[int, int]]:
        return [(one, other) for one, node in enumerate(self.nodes) for other in node.neighbours if other > one]

    def log_total(self, table: _LogTable) -> float:
        return float(_summed(table, (), self.maximises).logs)

    def log_overlap(self, one: int, other: int, time: int) -> float:
        both = self.sent(one, other, time), self.sent(other, one, time)
        return self.log_total(_times(self._ones(self._separator(one, other)), both))

    def offset(self) -> float:
        """What the logs leave out of log Z. The messages' own offsets cancel."""
        return sum(table.offset for node in self.nodes for table in node.potentials)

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


def _is_forest(variables: int, scopes: list[Scope]) -> bool:
    leader = list(range(variables))

    def lead(variable: int) -> int:
        while leader[variable] != variable:
            leader[variable] = leader[leader[variable]]
            variable = leader[variable]
        return variable

    for scope in scopes:
        leaders = {lead(variable) for variable in scope}
        if len(leaders) < len(scope):
            return False
        for member in leaders:
            leader[member] = min(leaders)
    return True


def _evidence_logs(model: Graph, findings: Findings) -> Iterator[tuple[int, Floats]]:
    counts = model.variables.counts
    for variable in np.flatnonzero(findings.observed[0] != UNOBSERVED).tolist():
        yield (
            variable,
            np.where(np.arange(counts[variable]) == findings.observed[0, variable], 0.0, -math.inf),
        )
    weights = np.split(findings.log_weights[0], starts_of(counts[findings.weighed])[1:])
    yield from zip(findings.weighed.tolist(), weights, strict=False)


class Step:
    """The state of the passes just after one message was sent.

    Attributes
    ----------
    sender, receiver
        A variable's name; a factor's name, or its handle if the name would not tell it apart; or a clique's names.
    phase
        "collect" on the way to the root, and "distribute" on the way back.
    iteration
        How many messages have been sent.
    """

    def __init__(self, passes: _Passes, edge: tuple[int, int], time: int, last: int) -> None:
        self._passes, self._edge, self._last = passes, edge, last
        self.sender, self.receiver = (passes.nodes[node].label for node in edge)
        self.iteration = time
        self.phase = "collect" if 2 * time <= last else "distribute"

    def message(self, sender: Any = None, receiver: Any = None, normalized: bool = True) -> Table:
        """A message that has been sent so far, by default this step's.

        With `normalized=False` it has the scale that a hand calculation gives.
        """
        scope, logs, offset = self._sent(sender, receiver)
        values = shares(logs) if normalized else exp(logs + offset)
        if np.isinf(values).any() or (not values.any() and logs.max() > -math.inf):
            raise QueryError("At its true scale this message is beyond the range of floats. Use log_message.")
        return table_over(self._passes.model.variables, np.array(scope, int), values, _REPORT)

    def log_message(self, sender: Any = None, receiver: Any = None) -> Table:
        """The log of a message at its true scale."""
        scope, logs, offset = self._sent(sender, receiver)
        return table_over(self._passes.model.variables, np.array(scope, int), logs + offset, _REPORT)

    def _sent(self, sender: Any, receiver: Any) -> _LogTable:
        passes = self._passes
        edge = self._edge if sender is None and receiver is None else (passes.find(sender), passes.find(receiver))
        message = passes.sent(*edge, self.iteration)
        if message is not None:
            return message
        if edge[1] not in passes.nodes[edge[0]].neighbours:
            kind = "a variable and one of its factors" if passes.is_forest else "neighbouring cliques, as it has loops"
            raise QueryError(f"No message goes from {sender!r} to {receiver!r}. In this model they go between {kind}.")
        raise QueryError(f"The message from {sender!r} to {receiver!r} has not been sent by step {self.iteration}.")

    @property
    def beliefs(self) -> Posterior:
        """The beliefs from the messages so far. After the last step they are the exact marginals."""
        passes, finished = self._passes, self.iteration == self._last
        variables = range(len(passes.model.variables))
        values = np.concatenate([self._belief(variable, (variable,)) for variable in variables])

        def factor_beliefs(group: FactorGroup) -> Floats:
            scopes = enumerate(group.scopes.tolist())
            return np.array([[self._belief((group.position, row), tuple(scope)) for row, scope in scopes]])

        report = Report("exact", exact=finished, converged=finished, iterations=self.iteration)
        log_z = np.array([-self.free_energy])
        return Posterior(Layout(passes.model, None), values[np.newaxis], log_z, False, report, factor_beliefs)

    @property
    def residual(self) -> float:
        """The most that this step changed an entry of its message, which starts out uniform."""
        message = self.message().to_numpy()
        return float(np.abs(message - 1 / message.size).max())

    @property
    def free_energy(self) -> float:
        """The Bethe free energy of the messages so far. After the last step it is minus log Z."""
        return -self._passes.log_z(self.iteration)

    def _belief(self, key: Hashable, scope: Scope) -> Floats:
        return shares(_summed(self._passes.gathered(self._passes.keys[key], self.iteration), scope).logs)

    def _heading(self) -> str:
        return f"Step {self.iteration} ({self.phase}): {self.sender} -> {self.receiver}"

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.message()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._heading())}</p>{self.message()._repr_html_()}"


def two_passes(
    model: Graph, planner: Planner, findings: Findings, root: Any, reserve: Callable[[float, str], None]
) -> Iterator[Step]:
    """Check the request at once, and give an iterator that sends one message a step."""
    passes = _Passes(model, planner, findings)
    reserve(passes.bytes_needed(), "the tables of the steps")
    schedule = passes.schedule(0 if root is None else passes.find(root)) if passes.nodes else []
    return (Step(passes, edge, len(passes.messages), len(schedule)) for edge in passes.sending(schedule))
