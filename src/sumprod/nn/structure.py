"""A factor graph's structure as index tensors, and its numbers as a batch of tensors.

The last axis always runs over variables, factors or edges, so that operations on a few states still vectorise:

    beliefs, prior       (batch, states, variables)
    messages, cavities   (batch, states, edges)
    a family's tables    (batch or 1, *shape, factors or 1)

`states` is the most that any variable has. States that a variable lacks hold `-inf`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.algebra.arrays import Ints
from sumprod.errors import ModelError, QueryError
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor, FactorGroup
from sumprod.nn.checks import check_graph, check_logs
from sumprod.nn.constants import Constants
from sumprod.nn.logs import working_dtype


class Family(NamedTuple):
    """The factors of one shape, over two or more variables. Their edges lie by place in the scope, then by factor."""

    shape: tuple[int, ...]
    size: int
    first_edge: int
    groups: tuple[int, ...]  # Positions in the graph's `factors`.

    def edges(self, place: int) -> slice:
        """The edges from each factor to the variable at one place of its scope."""
        return slice(self.first_edge + place * self.size, self.first_edge + (place + 1) * self.size)


class Numbers(NamedTuple):
    """What a caller gave, checked and in one type. Other groups keep the graph's own numbers."""

    unary: Tensor  # (batch, variables, states)
    tables: dict[int, Tensor]  # By the group's position: (batch or 1, factors or 1, *shape).
    batched: bool

    def tensors(self) -> tuple[Tensor, ...]:
        return self.unary, *self.tables.values()


class Potentials(NamedTuple):
    """The log potentials of a batch, as messages are made from them."""

    prior: Tensor  # The sum of all that touches just one variable.
    tables: tuple[Tensor, ...]  # One for each family.
    constant: Tensor  # (batch,): the factors over no variable.


class Structure(torch.nn.Module):
    """The variables, factors and edges of a graph. It has no parameters, and adds nothing to a `state_dict`.

    Attributes
    ----------
    edge_variable
        An array of shape (edges,): each edge's variable. Factors over one variable are in the prior, and have no edge.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=3, states=2)
    >>> pairs = graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 2]])
    >>> structure = Structure(graph)
    >>> structure.edge_variable.tolist()
    [0, 1, 1, 2]
    >>> structure.potentials(torch.zeros(5, 3, 2), {pairs: torch.eye(2)}).prior.shape
    torch.Size([5, 2, 3])
    """

    _anchor: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        check_graph(graph)
        graph.check()
        self.graph, self.groups = graph.copy(), graph.factors
        counts = graph.variables.counts
        self.variable_count, self.state_count = len(counts), int(counts.max(initial=1))
        by_shape: dict[tuple[int, ...], list[FactorGroup]] = {}
        for group in self.groups:
            if len(group) and len(group.shape) > 1:
                by_shape.setdefault(group.shape, []).append(group)
        self.families: list[Family] = []
        variables: list[Ints] = [np.empty(0, np.int64)]
        self.edge_count = 0
        for shape, groups in by_shape.items():
            scopes = np.concatenate([group.scopes for group in groups])
            self.families.append(Family(shape, len(scopes), self.edge_count, tuple(each.position for each in groups)))
            variables.append(scopes.T.ravel())
            self.edge_count += scopes.size
        self.edge_variable = np.concatenate(variables)
        # It follows `.to()`, and gives the type and the device when a call has no tensor.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self._constants = Constants()

    def degree(self, like: Tensor) -> Tensor:
        """The edges of each variable, of shape (variables,), on the device of `like`."""
        return self._constants.tensor(
            "degree", lambda: np.bincount(self.edge_variable, minlength=self.variable_count), like, torch.int64
        )

    def lacking(self, like: Tensor) -> Tensor:
        """Whether a variable lacks a state, of shape (states, variables), on the device of `like`."""
        counts = self.graph.variables.counts
        return self._constants.tensor(
            "lacking", lambda: np.arange(self.state_count)[:, np.newaxis] >= counts, like, torch.bool
        )

    def _ends(self, like: Tensor) -> Tensor:
        return self._constants.tensor("ends", lambda: self.edge_variable, like, torch.int64)

    def potentials(self, unary: Tensor | None = None, log_tables: Mapping[Factor, Tensor] | None = None) -> Potentials:
        """The graph's log potentials, with `unary` added and `log_tables` in place of those factors' own."""
        return self.assembled(self.numbers(unary, log_tables))

    def numbers(self, unary: Tensor | None, log_tables: Mapping[Factor, Tensor] | None) -> Numbers:
        """Check a caller's tensors, and give each its axis over the batch."""
        if not isinstance(log_tables, Mapping | None):
            raise QueryError(f"log_tables is a dict, {{factor: tensor}}, not a {type(log_tables).__name__}.")
        tables, sizes = {}, set()
        for factor, table in (log_tables or {}).items():
            group, row = self.graph.locate(factor)
            if group.bulk and row is not None:
                raise QueryError(f"Give the tables of all of {group} at once, not that of row {row}.")
            tables[group.position], batched = _with_all_axes(group, table)
            sizes |= {len(table)} if batched else set()
        shape = (self.variable_count, self.state_count)
        if unary is not None:
            check_logs(unary, "unary")
            if unary.shape[-2:] != shape or unary.ndim > 3:
                raise ModelError(
                    f"unary has shape {tuple(unary.shape)}. It needs (variables, states), which is {shape}, "
                    "with or without a batch axis in front."
                )
            sizes |= {len(unary)} if unary.ndim == 3 else set()
        if len(sizes - {1}) > 1:
            raise ModelError(f"The log potentials have batches of different sizes: {sorted(sizes)}.")
        given = [*([] if unary is None else [unary]), *tables.values()] or [self._anchor]
        dtype, batch = working_dtype(*given), max(sizes - {1}, default=1)
        unary = given[0].new_zeros(shape, dtype=dtype) if unary is None else unary.to(dtype)
        tables = {position: table.to(dtype) for position, table in tables.items()}
        return Numbers(unary.expand(batch, *shape), tables, bool(sizes))

    def table(self, numbers: Numbers, position: int) -> Tensor:
        """One group's log potentials, of shape (batch or 1, factors or 1, *shape)."""
        if position in numbers.tables:
            return numbers.tables[position]
        group, like = self.groups[position], numbers.unary
        return self._constants.tensor(
            ("table", position), lambda: group.numbers.log_potentials()[None], like, like.dtype
        )

    def scopes(self, position: int, like: Tensor) -> Tensor:
        """One group's variables, of shape (factors, places), on the device of `like`."""
        scopes = self.groups[position].scopes
        return self._constants.tensor(("scopes", position), lambda: scopes.astype(np.int64), like, torch.int64)

    def folded(self, numbers: Numbers, positions: list[int]) -> Tensor:
        """`unary` plus the tables of some groups of factors over one variable."""
        unary, ids, rows = numbers.unary, [], []
        for position in positions:
            group = self.groups[position]
            table = self.table(numbers, position).expand(len(unary), len(group), -1)
            ids.append(self.scopes(position, unary)[:, 0])
            rows.append(torch.nn.functional.pad(table, (0, self.state_count - group.shape[0])))
        return unary.index_add(1, torch.cat(ids), torch.cat(rows, 1)) if ids else unary

    def assembled(self, numbers: Numbers) -> Potentials:
        """Fold the factors over one variable into the prior, and join the others into families."""
        groups = [group for group in self.groups if len(group)]
        unary = self.folded(numbers, [group.position for group in groups if len(group.shape) == 1])
        prior = unary.transpose(1, 2).contiguous().masked_fill(self.lacking(unary), -math.inf)
        constant = unary.new_zeros(len(unary))
        for group in groups:
            if not group.shape:
                constant = constant + self.table(numbers, group.position).expand(-1, len(group)).sum(1)
        return Potentials(prior, tuple(self._joined(numbers, family) for family in self.families), constant)

    def _joined(self, numbers: Numbers, family: Family) -> Tensor:
        tables = [self.table(numbers, position) for position in family.groups]
        if len(tables) > 1:
            batch = 1 if all(len(table) == 1 for table in tables) else len(numbers.unary)
            sizes = [len(self.groups[position]) for position in family.groups]
            tables = [torch.cat([t.expand(batch, n, *family.shape) for t, n in zip(tables, sizes, strict=True)], 1)]
        return tables[0].movedim(1, -1).contiguous()

    def at_edges(self, values: Tensor) -> Tensor:
        """Give each edge its variable's values: (..., variables) to (..., edges)."""
        return values.gather(-1, self._ends(values).expand(*values.shape[:-1], -1))

    def summed_at_variables(self, values: Tensor) -> Tensor:
        """Add up the values on each variable's edges: (..., edges) to (..., variables)."""
        totals = values.new_zeros(*values.shape[:-1], self.variable_count)
        return totals.scatter_add(-1, self._ends(values).expand_as(values), values)

    def extra_repr(self) -> str:
        return repr(self.graph)


def _with_all_axes(group: FactorGroup, table: Tensor) -> tuple[Tensor, bool]:
    """A group's tensor as (batch or 1, factors or 1, *shape), and whether it came with a batch axis."""
    check_logs(table, f"The log table of {group}")
    extra, shape = table.ndim - len(group.shape), group.shape
    if 0 <= extra <= 1 + group.bulk and table.shape[extra:] == shape:
        whole = table[(None,) * (2 - extra)] if group.bulk or not extra else table[:, None]
        if whole.shape[1] in (1, len(group)):
            return whole, extra == 1 + group.bulk
    inner = ", ".join(map(str, shape))
    others = f"({len(group)}, {inner}) or (batch, {len(group)} or 1, {inner})" if group.bulk else f"(batch, {inner})"
    raise ModelError(f"The log table of {group} has shape {tuple(table.shape)}. It needs {shape}, or else {others}.")
