"""Factor groups, which are also the handles that users hold."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import ModelError, QueryError, TooLargeError
from sumprod.factors import Tables
from sumprod.factors.forms import Form
from sumprod.model.variables import Variables

# NumPy arrays have at most 64 axes, and results put two in front of a table's.
MAX_SCOPE = 60


class FactorGroup:
    """One factor, or many of one shape. `add_factor` and `add_factors` return one as a handle.

    Attributes
    ----------
    scopes
        Variable ids, a row for each factor.
    tables
        The numbers, or None for a Bayesian network's variable that has none yet.
    bulk
        Whether it came from `add_factors`. Results for such a group have an axis over its factors.
    position
        Its place in the model's `factors`.
    """

    __slots__ = ("bulk", "name", "position", "scopes", "tables")

    def __init__(self, position: int, scopes: Ints, tables: Tables | None, name: str | None, bulk: bool) -> None:
        self.position = position
        self.scopes = scopes
        self.tables = tables
        self.name = name
        self.bulk = bulk

    @property
    def numbers(self) -> Tables:
        """The tables, which must exist."""
        if self.tables is None:
            raise ModelError(f"{self.name!r} has no table yet.")
        return self.tables

    @property
    def form(self) -> Form:
        """The numbers in the form whose message rule is cheapest."""
        return self.numbers

    def with_tables(self, tables: Tables) -> "FactorGroup":
        return FactorGroup(self.position, self.scopes, tables, self.name, self.bulk)

    def __len__(self) -> int:
        return len(self.scopes)

    def __getitem__(self, row: int) -> "GroupMember":
        """A handle for one factor of the group."""
        return GroupMember(self, range(len(self))[row])

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        if self.bulk:
            return f"<{len(self):,} factors{name}, each over {self.scopes.shape[1]} variables>"
        return f"<factor{name} over the ids {self.scopes[0].tolist()}>"


class GroupMember(NamedTuple):
    """A handle for one factor of a bulk group."""

    group: FactorGroup
    row: int


# A handle, or a name.
Factor = FactorGroup | GroupMember | str


def table_shape(scopes: Ints, variables: Variables, owner: str) -> tuple[int, ...]:
    """Check the scopes of a group, and give the shape of its tables."""
    if scopes.shape[1] > MAX_SCOPE:
        raise TooLargeError(f"The scope of {owner} has {scopes.shape[1]} variables. The limit is {MAX_SCOPE}.")
    first = scopes[0].tolist()
    shape = tuple(map(variables.count_of, first))
    if len(scopes) > 1 or len(set(first)) < len(first):
        ordered = np.sort(scopes, axis=1)
        for row, column in np.argwhere(ordered[:, 1:] == ordered[:, :-1])[:1]:
            where = f" in row {row}" if len(scopes) > 1 else ""
            raise ModelError(f"The scope of {owner} holds {variables[ordered[row, column]]!r} twice{where}.")
        for row, column in np.argwhere(variables.counts[scopes] != shape)[:1]:
            odd, usual = int(scopes[row, column]), first[column]
            raise ModelError(
                f"In {owner}, {variables[odd]!r} (row {row}) has {variables.count_of(odd)} states where "
                f"{variables[usual]!r} has {shape[column]}. Add factors of different shapes separately."
            )
    return shape


def grid_edges(ids: Ints) -> Ints:
    """Pair each variable of an array with its next neighbour along each axis.

    Parameters
    ----------
    ids
        Variable ids with any number of axes. One axis gives a chain.

    Returns
    -------
    A row for each edge: those along the first axis, then those along the second, and so on.

    Examples
    --------
    >>> grid_edges(np.arange(4).reshape(2, 2)).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    ids = np.asarray(ids)
    if ids.dtype.kind not in "iu" or ids.ndim == 0:
        raise QueryError("grid_edges needs an array of variable ids, as add_variables returns.")
    edges = []
    for axis in range(ids.ndim):
        before = (slice(None),) * axis
        edges.append(np.stack([ids[*before, :-1], ids[*before, 1:]], axis=-1).reshape(-1, 2))
    return np.concatenate(edges)


def cell_count(group: FactorGroup) -> int:
    """The entries of all the group's tables, if none were shared."""
    return len(group) * math.prod(group.numbers.shape)
