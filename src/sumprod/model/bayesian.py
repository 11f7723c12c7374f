"""Bayesian networks: one conditional table for each variable, and no directed cycle."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Ints, frozen, log_sum, starts_of
from sumprod.errors import ModelError, listing
from sumprod.factors.forms import Chain, Form
from sumprod.factors.kinds import Kind, checked_form, of_rows
from sumprod.factors.tables import Tables, checked_tables, rescale_rows
from sumprod.model.findings import UNOBSERVED, encode
from sumprod.model.graphs import FactorGraph, Graph, by_source, table_or_kind
from sumprod.model.groups import MAX_SCOPE, Factor, FactorGroup, GroupMember, RaggedGroup, scope_shape, table_shape
from sumprod.model.states import StatesLike, as_states
from sumprod.model.variables import Selection, Variable


class BayesianNetwork(Graph):
    """A directed acyclic graph with the distribution of each variable given its parents.

    It takes no free factors, which would break that meaning: `to_factor_graph` gives a copy that does.
    Wherever a factor is asked for, a variable's name stands for its table.

    Examples
    --------
    >>> net = BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
    >>> net.parents("wet"), net.table("wet")[1].tolist()
    (['rain'], [0.2, 0.8])
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        # Each variable's group and row, or -1, and how many groups that covers. See `_index`.
        self._families: tuple[Ints, int] = (np.empty((0, 2), np.int32), 0)

    def add(
        self,
        name: object,
        states: StatesLike,
        parents: Selection = (),
        table: ArrayLike | Kind | None = None,
        *,
        kind: Kind | None = None,
    ) -> FactorGroup:
        """Add a variable whose parents exist already, and give the handle of its table.

        Parameters
        ----------
        states
            A list of names, a count or `Intervals`.
        table
            Probabilities with the axes `parents..., child`. A row within 2% of one is rescaled.
            With no table, the network is a structure that cannot be queried yet.
        kind
            In place of a table, a kind that is a distribution of its last variable, such as `NoisyOr`.
        """
        values, kind = table_or_kind(table, kind)
        declared, ids = as_states(states, str(name)), self._parent_ids(parents, kind)[np.newaxis]
        shape = (*scope_shape(ids, self.variables, repr(name)), declared.count)
        if kind is None:
            form: Form | None = self._conditional(values, shape, None, ids, lambda _: str(name))
        else:
            form = self._conditional_form(checked_form(kind, shape, 1, repr(name)), kind, ids, lambda _: str(name))
        scope = np.array([[*ids[0].tolist(), self.add_variable(name, declared)]], np.int32)
        return self.add_checked(frozen(scope), form, str(name), False, kind)

    def add_table(
        self,
        child: Variable,
        parents: Selection = (),
        table: ArrayLike | Kind | None = None,
        *,
        kind: Kind | None = None,
    ) -> FactorGroup:
        """Give parents, and a table or a kind, to a variable that `add_variable` or `add_variables` declared."""
        values, kind = table_or_kind(table, kind)
        scope = np.array([[*self._parent_ids(parents, kind).tolist(), self.variables.find(child)]])
        return self._add_families(scope, values, kind, self.variables[scope[0, -1]], bulk=False)

    def add_tables(
        self,
        children: Selection,
        parents: Selection | None = None,
        table: ArrayLike | Kind | None = None,
        *,
        kind: Kind | None = None,
        name: str | None = None,
    ) -> Any:
        """Do `add_table` in bulk. `parents` has an entry or a row for each child, and `table` is one each or shared.

        The handle is a `FactorGroup`. With a kind the rows may differ in length, and it is then a `RaggedGroup`.
        """
        values, kind = table_or_kind(table, kind)
        ids, read = self.variables.select(children), self.variables.select if kind is None else self._rows
        parent_ids = np.empty((*ids.shape, 0), np.int64) if parents is None else read(parents)
        if isinstance(parent_ids, list):
            assert kind is not None
            if len(parent_ids) != ids.size:
                raise ModelError(f"There are {ids.size:,} children, but {len(parent_ids):,} rows of parents.")
            self._check_bare(ids.ravel())
            return self._add_ragged(list(map(np.append, parent_ids, ids.ravel())), kind, name, "the families")
        if ids.size == 0 or ids.shape not in (parent_ids.shape, parent_ids.shape[:-1]):
            raise ModelError(
                f"There must be children, and a parent or a row of parents for each, but the children have "
                f"shape {ids.shape} and the parents {parent_ids.shape}."
            )
        scopes = np.column_stack([parent_ids.reshape(ids.size, -1), ids.ravel()])
        return self._add_families(scopes, values, kind, name, bulk=True)

    def parents(self, variable: Variable) -> list[str]:
        """The names of a variable's parents, in the order of its table's axes."""
        child = self.variables.find(variable)
        group, row = self._index()[child]
        ids = self._groups[group].scopes[row, :-1].tolist() if group >= 0 else []
        return [self.variables[parent] for parent in ids]

    def children(self, variable: Variable) -> list[str]:
        """The names of the variables that have this one as a parent."""
        return self._linked(variable, BayesianNetwork._child_lists)

    def edge_ids(self) -> Ints:
        """Each edge as a row of two ids: parent, child."""
        scopes = [group.scopes for group in self._groups] or [np.empty((0, 1), np.int32)]
        members = np.concatenate(scopes, axis=None)
        lengths = np.repeat([part.shape[1] for part in scopes], [len(part) for part in scopes])
        children = np.repeat(members[starts_of(lengths)[1:] - 1], lengths)
        return np.stack([members, children], axis=1)[members != children]

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Each edge by name: parent, child."""
        return self._named_pairs(self.edge_ids())

    def factor(self, factor: Factor | Variable) -> FactorGroup | GroupMember:
        if isinstance(factor, FactorGroup | GroupMember | RaggedGroup) or factor in self._group_names:
            return super().factor(factor)  # type: ignore[arg-type]
        child = self.variables.find(factor)
        position, row = self._index()[child].tolist()
        if position < 0:
            raise ModelError(f"{self.variables[child]!r} has no table yet.")
        group = self._groups[position]
        return group[row] if group.bulk else group

    def do(self, interventions: Mapping[Any, Any]) -> Self:
        """The network after an intervention: each given variable loses its parents and is set to a state.

        States are matched as evidence is. `{state: probability}` in place of a state sets a distribution, in which
        the states that are left out have probability zero. This network is not changed.

        Examples
        --------
        >>> net = BayesianNetwork()
        >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
        >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
        >>> hosed = net.do({"wet": "yes"})
        >>> hosed.parents("wet"), hosed.table("wet").tolist()
        ([], [0.0, 1.0])
        """
        tables, twin = self._intervened_tables(interventions), self.copy()
        twin._groups, twin._group_names = [], {}
        is_set = np.zeros(len(self.variables), bool)
        is_set[list(tables)] = True

        def add_root(child: int) -> None:
            name = self.variables[child]
            # A bulk group may have been given a variable's name.
            is_taken = name in self._group_names and self._groups[self._group_names[name]].bulk
            twin.add_checked(
                frozen(np.array([[child]], np.int32)), tables.pop(child), None if is_taken else name, False
            )

        # Each group keeps its position, so that the handles of those that are untouched still hold.
        for group in self._groups:
            rows = np.flatnonzero(~is_set[group.scopes[:, -1]])
            if len(rows) == len(group):
                twin.add_checked(group.scopes, group.stated, group.name, group.bulk, group.kind)
            elif len(rows):
                form = None if group.stated is None else of_rows(group.stated, rows)
                # A kind with parameters for each row no longer describes the rows that are left.
                kind = group.kind if form is group.stated else None
                twin.add_checked(frozen(group.scopes[rows]), form, group.name, True, kind)
            else:
                add_root(int(group.scopes[0, -1]))
        for child in sorted(tables):
            add_root(child)
        return twin

    def topological_order(self) -> Ints:
        """The ids of all variables, each after its parents. Raises on a directed cycle."""
        return self.remembered(BayesianNetwork._sort)

    def check(self) -> None:
        if self.factor_count < len(self.variables) or any(group.stated is None for group in self._groups):
            bare = [self.variables[child] for child in np.flatnonzero(self._index()[:, 0] < 0)[:1000]]
            bare += [self.variables[group.scopes[0, -1]] for group in self._groups if group.stated is None]
            raise ModelError(f"These variables have no table yet: {listing(bare)}.")
        self.topological_order()

    def with_log_tables(self, log_tables: Mapping[Factor, ArrayLike]) -> Graph:
        """A copy with new log potentials, used as given: a `FactorGraph` unless each row still sums to one."""
        twin = super().with_log_tables(log_tables)
        errors = (np.abs(log_sum(twin.log_table(factor), axis=-1)).max() for factor in log_tables)
        return twin if max(errors, default=0) < 1e-14 else twin._copy_into(FactorGraph())

    def with_tables(self, tables: Mapping[Factor, ArrayLike]) -> Self:
        """A copy in which the given variables, or bulk groups, have new conditional tables. It keeps `info`.

        Examples
        --------
        >>> net = BayesianNetwork()
        >>> _ = net.add("rain", ["no", "yes"])
        >>> net.with_tables({"rain": [0.8, 0.2]}).table("rain").tolist()
        [0.8, 0.2]
        """
        twin = self.copy()
        for factor, table in tables.items():
            twin._set_table(factor, table)
        return twin

    def _set_table(self, factor: Factor, table: ArrayLike) -> None:
        group, row = self.locate(factor)
        scopes = group.scopes if row is None else group.scopes[row : row + 1]
        shape, count = tuple(self.variables.counts[scopes[0]].tolist()), len(group) if row is None else None
        new = self._conditional(table, shape, count, scopes[:, :-1], lambda at: self.variables[scopes[at, -1]])
        if new is None:
            raise ModelError(f"The new table of {self.variables[scopes[0, -1]]!r} cannot be None.")
        if row is not None and group.bulk:
            values = self.table(group).copy()
            values[row] = new.values[0]
            new = Tables(frozen(values), logs=False)
        self.replace_checked(group.with_tables(new))

    def describe_row(self, child: str, parents: Ints, row: int) -> str:
        """Name a row of a table for a message, as in `'wet' given rain=no`."""
        states = [self.variables.states_of(parent) for parent in parents.tolist()]
        places = np.unravel_index(row, [each.count for each in states])
        given = [
            f"{self.variables[parent]}={each.name(int(place))}"
            for parent, each, place in zip(parents.tolist(), states, places, strict=True)
        ]
        return f"{child!r} given {', '.join(given)}" if given else repr(child)

    def _intervened_tables(self, interventions: Mapping[Any, Any]) -> dict[int, Tables | None]:
        """The table of each variable that an intervention sets."""
        if not isinstance(interventions, Mapping):
            raise ModelError(f"do takes a dict such as {{'wet': 'yes'}}, not a {type(interventions).__name__}.")
        variables = self.variables
        fixed = {name: given for name, given in interventions.items() if not isinstance(given, Mapping)}
        for name, given in fixed.items():
            is_missing = given is None or (isinstance(given, float | np.floating) and np.isnan(given))
            if is_missing or (isinstance(given, list | tuple | np.ndarray) and name not in variables.blocks):
                raise ModelError(f"do sets {name!r} to a state or to {{state: probability}}, not to {given!r}.")
        findings = encode(fixed, variables, np.full((1, len(variables)), UNOBSERVED, np.int32))
        if findings.batched:
            raise ModelError("do takes one state for each variable, not a batch.")
        rows: dict[int, Any] = {}
        for child in np.flatnonzero(findings.observed[0] != UNOBSERVED).tolist():
            rows[child] = np.arange(variables.count_of(child)) == findings.observed[0, child]
        for name, given in interventions.items():
            if isinstance(given, Mapping):
                child = variables.find(name)
                states = variables.states_of(child)
                shares = {states.find(label, variables[child]): share for label, share in given.items()}
                if child in rows or len(shares) < len(given):
                    raise ModelError(f"The intervention sets {variables[child]!r}, or one of its states, twice.")
                rows[child] = [shares.get(position, 0.0) for position in range(states.count)]

        def checked(child: int) -> Tables | None:
            shape, no_parents = (variables.count_of(child),), np.empty((1, 0), np.int64)
            return self._conditional(rows[child], shape, None, no_parents, lambda _: variables[child])

        return {child: checked(child) for child in rows}

    def _parent_ids(self, parents: Selection, kind: Kind | None) -> Ints:
        if isinstance(parents, set | frozenset):
            raise ModelError("Parents must be a list, since their order is the order of the table's axes.")
        ids = self.variables.select(parents).ravel()
        if len(ids) >= MAX_SCOPE and kind is None:
            raise ModelError(f"A variable with a table may have {MAX_SCOPE - 1} parents, not {len(ids)}.")
        return ids

    def _check_bare(self, children: Ints) -> None:
        ordered = np.sort(children)
        for child in (
            *children[self._index()[children, 0] >= 0][:1],
            *ordered[1:][ordered[1:] == ordered[:-1]][:1],
        ):
            raise ModelError(f"{self.variables[child]!r} cannot have two tables.")

    def _add_families(
        self, scopes: Ints, table: ArrayLike | None, kind: Kind | None, name: str | None, bulk: bool
    ) -> FactorGroup:
        children = scopes[:, -1]
        self._check_bare(children)
        owner = repr(name or self.variables[children[0]])
        if kind is not None:
            return self._add_kind(scopes, kind, name, bulk, owner)
        shape = table_shape(scopes, self.variables, owner)
        count = len(scopes) if bulk else None
        tables = self._conditional(table, shape, count, scopes[:, :-1], lambda row: self.variables[children[row]])
        return self.add_checked(frozen(scopes.astype(np.int32)), tables, name, bulk)

    def _form(self, kind: Kind, scopes: Ints, owner: str, rows: Ints, count: int) -> Form:
        form = super()._form(kind, scopes, owner, rows, count)
        return self._conditional_form(form, kind, scopes[:, :-1], lambda row: self.variables[scopes[row, -1]])

    def _conditional_form(self, form: Form, kind: Kind, parents: Ints, child_name: Callable[[int], str]) -> Form | Any:
        """A kind's own form if its links show it to be a distribution of the child, or else its checked table."""
        if isinstance(form, Chain) and form.is_conditional():
            return form
        values = FactorGroup(0, np.pad(parents, [(0, 0), (0, 1)]), form, child_name(0), True, kind).numbers.potentials()
        return self._conditional(values, form.shape, len(values), parents, child_name)

    def _conditional(
        self,
        table: ArrayLike | None,
        shape: tuple[int, ...],
        count: int | None,
        parents: Ints,
        child_name: Callable[[int], str],
    ) -> Tables | None:
        if table is None:
            return None
        values = checked_tables(table, None, shape, count, repr(child_name(0))).values
        rows = values[0].size // shape[-1]

        def describe(row: int) -> str:
            return self.describe_row(child_name(row // rows), parents[row // rows], row % rows)

        rescaled = rescale_rows(values.ravel(), np.full(rows * len(values), shape[-1]), describe)
        return Tables(frozen(rescaled).reshape(values.shape), logs=False)

    def _index(self) -> Ints:
        """Each variable's group and row, brought up to date with what was added since the last call."""
        families, covered = self._families
        if len(families) < len(self.variables):
            families = np.concatenate([families, np.full((len(self.variables), 2), -1, np.int32)])
        for group in self._groups[covered:]:
            families[group.scopes[:, -1], 0] = group.position
            families[group.scopes[:, -1], 1] = np.arange(len(group))
        self._families = (families, len(self._groups))
        return families[: len(self.variables)]

    def _child_lists(self) -> tuple[Ints, Ints]:
        return by_source(self.edge_ids(), len(self.variables))

    def _sort(self) -> Ints:
        edges, count = self.edge_ids(), len(self.variables)
        if (edges[:, 0] < edges[:, 1]).all():
            return frozen(np.arange(count))
        waiting = np.bincount(edges[:, 1], minlength=count).tolist()
        starts, children = (each.tolist() for each in by_source(edges, count))
        order = [variable for variable in range(count) if not waiting[variable]]
        for parent in order:
            for child in children[starts[parent] : starts[parent + 1]]:
                waiting[child] -= 1
                if not waiting[child]:
                    order.append(child)
        if len(order) < count:
            raise ModelError(f"The network has a directed cycle: {self._cycle(edges, waiting)}.")
        return frozen(np.array(order))

    def _cycle(self, edges: Ints, waiting: list[int]) -> str:
        """Follow unsorted parents until one repeats. Each unsorted variable has such a parent."""
        parent_of = {child: parent for parent, child in edges.tolist() if waiting[parent]}
        path: dict[int, int] = {}
        variable = next(iter(parent_of))
        while variable not in path:
            path[variable] = len(path)
            variable = parent_of[variable]
        cycle = [variable, *reversed(list(path)[path[variable] :])]
        return " -> ".join(self.variables[member] for member in cycle[:30]) + " -> ..." * (len(cycle) > 30)
