"""What every kind of graph shares, and the two undirected kinds."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen, starts_of
from sumprod.errors import ModelError, QueryError, UnknownNameError, listing
from sumprod.factors.forms import Form
from sumprod.factors.kinds import Kind, checked_form, of_rows
from sumprod.factors.tables import Tables, checked_tables, one_each
from sumprod.model.fitting import FitReport
from sumprod.model.groups import (
    MAX_SCOPE,
    Factor,
    FactorGroup,
    GroupMember,
    Links,
    RaggedGroup,
    scope_shape,
    table_shape,
)
from sumprod.model.states import Intervals, StatesLike
from sumprod.model.variables import Selection, Variable, Variables

AnyGraph = TypeVar("AnyGraph", bound="Graph")
Fact = TypeVar("Fact")


class Info(NamedTuple):
    """What a model says about a variable, or about itself, beyond the numbers."""

    title: str | None = None
    comment: str | None = None
    position: tuple[float, float] | None = None


class Graph:
    """Discrete variables, and factors whose product scores each assignment.

    Attributes
    ----------
    variables
        The names of the variables, in the order of their ids.
    fit_report
        How the model was fitted to data. It is None if it was not, or if it has been edited since.
    """

    fit_report: FitReport | None = None

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.variables = Variables()
        self._groups: list[FactorGroup] = []
        self._group_names: dict[str, int] = {}
        self._info: dict[int | None, Info] = {}
        # In an expanded model, by the position of each group that was wide.
        self._links: dict[int, Links] = {}
        self._facts: dict[Callable[..., Any], Any] = {}

    def add_variable(self, name: object, states: StatesLike) -> int:
        """Add a variable, and give its id. `states` is a list of names, a count or `Intervals`."""
        variable = self.variables.add(str(name), states)
        self._edited()
        return variable

    def add_variables(self, name: object, shape: int | Sequence[int], states: StatesLike | Ints) -> Ints:
        """Add an array of variables, with names such as `pixel[3,4]`, and give their ids.

        `states` is what they all share, or a NumPy integer array with a count for each.
        """
        ids = self.variables.add_block(str(name), shape, states)
        self._edited()
        return ids

    def states(self, variable: Variable) -> list[str]:
        """The names of a variable's states."""
        return list(self.variables.states_of(self.variables.find(variable)).names)

    def intervals(self, variable: Variable) -> Intervals | None:
        """The intervals that a variable was declared with, if it was."""
        states = self.variables.states_of(self.variables.find(variable))
        return states if isinstance(states, Intervals) else None

    def info(self, variable: Variable | None = None) -> Info:
        """The title, comment and position of a variable, or of the model itself."""
        return self._info.get(None if variable is None else self.variables.find(variable), Info())

    def info_by_id(self) -> dict[int | None, Info]:
        """All the `info` that was set, by each variable's id. The model's own is under None."""
        return self._info.copy()

    def set_info(
        self,
        variable: Variable | None = None,
        *,
        title: str | None = None,
        comment: str | None = None,
        position: tuple[float, float] | None = None,
    ) -> None:
        """Set the given parts of `info`, and keep the others."""
        old = self.info(variable)
        try:
            x, y = (0, 0) if position is None else map(float, position)
        except (TypeError, ValueError):
            raise ModelError(f"A position is two numbers, not {position!r}.") from None
        self._info[None if variable is None else self.variables.find(variable)] = Info(
            old.title if title is None else str(title),
            old.comment if comment is None else str(comment),
            old.position if position is None else (x, y),
        )

    @property
    def factors(self) -> list[FactorGroup]:
        """A new list with a handle for each factor or bulk group, in the order of adding."""
        return list(self._groups)

    @property
    def factor_count(self) -> int:
        """The number of factors, with each member of a bulk group counted."""
        return sum(map(len, self._groups))

    def factor(self, factor: Factor) -> FactorGroup | GroupMember:
        """This model's handle for a factor, from its name or from the handle of a copy."""
        if isinstance(factor, GroupMember):
            return self._own(factor.group)[factor.row]
        if isinstance(factor, FactorGroup):
            return self._own(factor)
        if isinstance(factor, RaggedGroup):
            raise QueryError(f"{factor} have no one shape. Give one of them, as [row], or one of their .groups.")
        if factor not in self._group_names:
            known = listing(list(self._group_names))
            raise UnknownNameError(f"There is no factor {factor!r}. Give a handle, or one of these names: {known}.")
        return self._groups[self._group_names[factor]]

    def locate(self, factor: Factor) -> tuple[FactorGroup, int | None]:
        """A factor's group and row. The row is None for a whole bulk group."""
        handle = self.factor(factor)
        return handle if isinstance(handle, GroupMember) else (handle, None if handle.bulk else 0)

    def scope(self, factor: Factor) -> list[str]:
        """The names of one factor's variables."""
        group, row = self.locate(factor)
        if row is None:
            raise QueryError(f"{group} is a group. Its ids are in .scopes, and group[row] is one factor.")
        return [self.variables[variable] for variable in group.scopes[row].tolist()]

    def table(self, factor: Factor) -> Floats:
        """A factor's potentials, with an axis for each variable. A bulk group has one more, in front."""
        return self._numbers(factor, logs=False)

    def log_table(self, factor: Factor) -> Floats:
        """The logs of `table`."""
        return self._numbers(factor, logs=True)

    def check(self) -> None:
        """Raise unless the model is complete enough to be queried."""

    def copy(self) -> Self:
        """A model that can be edited apart from this one. Its handles are the same."""
        twin = self._copy_into(type(self)())
        twin._facts = self._facts.copy()
        return twin

    def to_factor_graph(self) -> "FactorGraph":
        """An editable copy with the same factors."""
        self.check()
        return self._copy_into(FactorGraph())

    def with_log_tables(self, log_tables: Mapping[Factor, ArrayLike]) -> "Graph":
        """A copy in which the given factors have new log potentials."""
        twin = self.copy()
        for factor, log_table in log_tables.items():
            group, row = twin.locate(factor)
            shape, owner = group.shape, repr(group)
            tables = checked_tables(None, log_table, shape, len(group) if row is None else None, owner)
            if row is not None and group.bulk:
                logs = twin.log_table(group).copy()
                logs[row] = tables.values[0]
                tables = Tables(frozen(logs), logs=True)
            twin.replace_checked(group.with_tables(tables))
        return twin

    def remembered(self, question: Callable[[Self], Fact]) -> Fact:
        """The answer of a function that reads only the variables and the scopes. It is kept until they change."""
        if question not in self._facts:
            self._facts[question] = question(self)
        return self._facts[question]

    def _edited(self) -> None:
        self.fit_report = None
        self._facts.clear()

    def _linked(self, variable: Variable, links: Callable[[Self], tuple[Ints, Ints]]) -> list[str]:
        (starts, ends), source = self.remembered(links), self.variables.find(variable)
        return [self.variables[end] for end in ends[starts[source] : starts[source + 1]].tolist()]

    def _named_pairs(self, pairs: Ints) -> list[tuple[str, str]]:
        names = self.variables.names_at(pairs.ravel())
        return list(zip(names[::2], names[1::2], strict=True))

    def _copy_into(self, twin: AnyGraph) -> AnyGraph:
        twin.name, twin.variables = self.name, self.variables.copy()
        twin._groups, twin._group_names = self._groups.copy(), self._group_names.copy()
        twin._info, twin._links, twin.fit_report = self._info.copy(), self._links.copy(), self.fit_report
        return twin

    def _own(self, group: FactorGroup) -> FactorGroup:
        for own in self._groups[group.position : group.position + 1]:
            if own.scopes is group.scopes or (own.name == group.name and np.array_equal(own.scopes, group.scopes)):
                return own
        raise UnknownNameError(
            f"{group} belongs to another model, was added after the engine was made, or is so wide that this engine "
            "runs it as a chain of smaller factors."
        )

    def _numbers(self, factor: Factor, logs: bool) -> Floats:
        group, row = self.locate(factor)
        tables = group.numbers if row is None else group.numbers_of(row)
        values = tables.log_potentials() if logs else tables.potentials()
        return one_each(values, len(group)) if row is None else values[0, ...]

    def add_checked(
        self, scopes: Ints, form: Form | None, name: str | None, bulk: bool, kind: Kind | None = None
    ) -> FactorGroup:
        """Add a group with no checks on it. This is for readers, which check a whole file at once."""
        group = FactorGroup(len(self._groups), scopes, form, name, bulk, kind)
        if name is not None:
            if name in self._group_names:
                raise ModelError(f"There is already a factor called {name!r}.")
            self._group_names[name] = group.position
        self._groups.append(group)
        self._edited()
        return group

    def replace_checked(self, group: FactorGroup) -> None:
        """Put a group at its `position`, with no checks. In a Bayesian network it must have the same children."""
        if group.scopes is not self._groups[group.position].scopes:
            self._edited()
        self._groups[group.position], self.fit_report = group, None

    def _rows(self, scopes: Selection) -> Ints | list[Ints]:
        """The ids of some scopes: an array, or a list of rows if their lengths differ."""
        if isinstance(scopes, str) or not isinstance(scopes, Iterable) or getattr(scopes, "ndim", 1) != 1:
            return self.variables.select(scopes)
        rows = [self.variables.select(row) for row in scopes]
        if len({row.shape for row in rows}) > 1:
            return [row.ravel() for row in rows]
        return np.array(rows, np.int64)

    def _form(self, kind: Kind, scopes: Ints, owner: str, rows: Ints, count: int) -> Form:
        """The form of some rows, with these scopes, among the `count` factors of a kind."""
        return of_rows(checked_form(kind, scope_shape(scopes, self.variables, owner), count, owner), rows)

    def _add_kind(self, scopes: Ints, kind: Kind, name: str | None, bulk: bool, owner: str) -> FactorGroup:
        form = self._form(kind, scopes, owner, np.arange(len(scopes)), len(scopes))
        return self.add_checked(frozen(scopes.astype(np.int32, order="C")), form, name, bulk, kind)

    def _add_ragged(self, scopes: list[Ints], kind: Kind, name: str | None, owner: str) -> RaggedGroup:
        """Add a group for each length of scope. All are checked before any is added."""
        lengths = np.array([len(scope) for scope in scopes])
        parts, all_rows = [], [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        for rows in all_rows:
            ids = frozen(np.array([scopes[row] for row in rows], np.int32))
            own_name = None if name is None else f"{name}/{ids.shape[1]}"
            if own_name in self._group_names:
                raise ModelError(f"There is already a factor called {own_name!r}.")
            form = self._form(kind, ids, f"{owner} over {ids.shape[1]} variables", rows, len(scopes))
            parts.append((ids, form, own_name))
        return RaggedGroup([self.add_checked(*part, True, kind) for part in parts], all_rows)

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        return f"<{type(self).__name__}{name}: {len(self.variables):,} variables, {self.factor_count:,} factors>"


def by_source(edges: Ints, variables: int) -> tuple[Ints, Ints]:
    """Sort rows of (source, end): where each variable's ends start, and the ends."""
    return starts_of(np.bincount(edges[:, 0], minlength=variables)), edges[edges[:, 0].argsort(kind="stable"), 1]


def table_or_kind(table: Any, kind: Kind | None, log_table: ArrayLike | None = None) -> tuple[Any, Kind | None]:
    """Tell the two apart, since a kind may be given in a table's place."""
    if kind is None and (isinstance(table, Kind) or (isinstance(table, type) and issubclass(table, Kind))):
        table, kind = None, table
    if kind is not None and (table is not None or log_table is not None):
        raise ModelError("Give a factor either a kind or a table, not both.")
    return table, kind


class FactorGraph(Graph):
    """Variables and any factors over them. Factors are kept as given, and never merged.

    Examples
    --------
    >>> graph = FactorGraph()
    >>> x = graph.add_variables("x", shape=3, states=2)
    >>> prior = graph.add_factor(["x[0]"], table=[1, 3], name="prior")
    >>> pairs = graph.add_factors([[x[0], x[1]], [x[1], x[2]]], table=[[2, 1], [1, 2]])
    >>> graph
    <FactorGraph: 3 variables, 3 factors>
    >>> graph.scope(pairs[1])
    ['x[1]', 'x[2]']
    """

    def add_factor(
        self,
        scope: Selection,
        table: ArrayLike | Kind | None = None,
        *,
        log_table: ArrayLike | None = None,
        kind: Kind | None = None,
        name: str | None = None,
    ) -> FactorGroup:
        """Add a factor of a kind, or a table with an axis for each variable of `scope`, and give its handle."""
        if isinstance(scope, set | frozenset):
            raise ModelError("A scope must be a list, since its order is the order of the table's axes.")
        ids = self.variables.select(scope).reshape(1, -1)
        owner = f"the factor {name!r}" if name else f"the factor over {[self.variables[i] for i in ids[0, :9]]}"
        values, kind = table_or_kind(table, kind, log_table)
        if kind is not None:
            return self._add_kind(ids, kind, name, False, owner)
        tables = checked_tables(values, log_table, table_shape(ids, self.variables, owner), None, owner)
        return self.add_checked(frozen(ids.astype(np.int32)), tables, name, bulk=False)

    def add_factors(
        self,
        scopes: Selection,
        table: ArrayLike | Kind | None = None,
        *,
        log_table: ArrayLike | None = None,
        kind: Kind | None = None,
        name: str | None = None,
    ) -> Any:
        """Add a factor for each row of `scopes`, of a kind or with a table each or one shared, and give one handle.

        That is a `FactorGroup`. With a kind the rows may differ in length, and it is then a `RaggedGroup`.
        """
        values, kind = table_or_kind(table, kind, log_table)
        ids = self.variables.select(scopes) if kind is None else self._rows(scopes)
        owner = f"the factors {name!r}" if name else "the factors"
        if isinstance(ids, list):
            assert kind is not None
            return self._add_ragged(ids, kind, name, owner)
        if ids.ndim != 2:
            raise ModelError(
                f"The scopes of {owner} need a row for each factor, all of one length, but have shape "
                f"{ids.shape}. For factors over one variable each, pass ids.reshape(-1, 1)."
            )
        if kind is not None:
            if len(ids):
                return self._add_kind(ids, kind, name, True, owner)
            # With no rows there is no shape to ask the kind about.
            ids = ids[:, :MAX_SCOPE]
            values = np.ones((1,) * ids.shape[1])
        if len(ids):
            shape = table_shape(ids, self.variables, owner)
        else:
            shape = np.shape(values if log_table is None else log_table)[::-1][: ids.shape[1]][::-1]
        tables = checked_tables(values, log_table, shape, len(ids), owner)
        return self.add_checked(frozen(ids.astype(np.int32, order="C")), tables, name, bulk=True)


class MarkovNetwork(FactorGraph):
    """An undirected graph whose potentials lie on its cliques. A factor joins the variables of its scope.

    Examples
    --------
    >>> net = MarkovNetwork()
    >>> for name in "abc":
    ...     _ = net.add_variable(name, 2)
    >>> _ = net.add_factor(["a", "b"], table=[[2, 1], [1, 2]])
    >>> net.add_edge("b", "c")
    >>> net.edges, net.neighbours("b")
    ([('a', 'b'), ('b', 'c')], ['a', 'c'])
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._bare_edges: list[Ints] = []

    def copy(self) -> Self:
        twin = super().copy()
        twin._bare_edges = self._bare_edges.copy()
        return twin

    def add_edge(self, one: Variable, other: Variable) -> None:
        """Join two variables, with no potential."""
        self.add_edges([[one, other]])

    def add_edges(self, pairs: Selection) -> None:
        """Join the two variables of each row, with no potential."""
        ids = self.variables.select(pairs)
        if ids.ndim != 2 or ids.shape[1] != 2:
            raise ModelError(f"Edges need a row of two variables each, but have shape {ids.shape}.")
        for variable in ids[ids[:, 0] == ids[:, 1], 0][:1]:
            raise ModelError(f"An edge cannot join {self.variables[variable]!r} to itself.")
        self._bare_edges.append(ids)
        self._edited()

    def bare_edge_ids(self) -> Ints:
        """The edges that were added with no potential, as they were given: a row of two ids each."""
        return np.concatenate([np.empty((0, 2), np.int64), *self._bare_edges])

    def edge_ids(self) -> Ints:
        """Each edge once, as a row of two ids with the lesser first."""
        pairs = [self.bare_edge_ids()]
        for group in self._groups:
            pairs += [group.scopes[:, ends] for ends in itertools.combinations(range(group.scopes.shape[1]), 2)]
        ends = np.sort(np.concatenate(pairs), axis=1)
        return np.stack(np.divmod(np.unique(ends[:, 0] << 32 | ends[:, 1]), 1 << 32), axis=1)

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Each edge once, by name."""
        return self._named_pairs(self.edge_ids())

    def neighbours(self, variable: Variable) -> list[str]:
        """The variables that share an edge with this one."""
        return self._linked(variable, MarkovNetwork._neighbour_lists)

    def _neighbour_lists(self) -> tuple[Ints, Ints]:
        edges = self.edge_ids()
        return by_source(np.concatenate([edges[:, ::-1], edges]), len(self.variables))
