"""Factor groups, which are also the handles that users hold."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import ModelError, QueryError, TooLargeError
from sumprod.factors.forms import Form
from sumprod.factors.kinds import Kind, of_rows
from sumprod.factors.tables import Tables
from sumprod.model.variables import Variables

# NumPy arrays have at most 64 axes, and results put two in front of a table's.
MAX_SCOPE = 60
# The most numbers in the tables that a kind is turned into, and the most that its group then keeps.
MOST_BUILT_CELLS, _MOST_KEPT_CELLS = 1 << 26, 1 << 18


class FactorGroup:
    """One factor, or many of one shape. `add_factor` and `add_factors` return one as a handle.

    Attributes
    ----------
    scopes
        Variable ids, a row for each factor.
    stated
        The numbers in the form that was given, or None for a Bayesian network's variable that has none yet.
    kind
        The kind that gave them, if one did.
    bulk
        Whether it came from `add_factors`. Results for such a group have an axis over its factors.
    position
        Its place in the model's `factors`.
    """

    __slots__ = ("_tables", "bulk", "kind", "name", "position", "scopes", "stated")

    def __init__(
        self, position: int, scopes: Ints, form: Form | None, name: str | None, bulk: bool, kind: Kind | None = None
    ) -> None:
        self.position = position
        self.scopes = scopes
        self.stated = form
        self.name = name
        self.bulk = bulk
        self.kind = kind
        self._tables = form if isinstance(form, Tables) else None

    @property
    def form(self) -> Form:
        """The numbers, which must exist, in the form whose message rule is cheapest."""
        if self.stated is None:
            raise ModelError(f"{self.name!r} has no table yet.")
        return self.stated

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one factor's table."""
        return self.form.shape

    @property
    def numbers(self) -> Tables:
        """The tables. A kind's are built when they are asked for, unless they are too large."""
        if self._tables is not None:
            return self._tables
        tables = self._built(self.form)
        if tables.values.size <= _MOST_KEPT_CELLS:
            self._tables = tables
        return tables

    def numbers_of(self, row: int) -> Tables:
        """One factor's table, without building those of the others."""
        if self._tables is not None and len(self._tables.values) > 1:
            return Tables(self._tables.values[row : row + 1], self._tables.logs)
        form = of_rows(self.form, [row])
        return self.numbers if form is self.form else self._built(form)

    def _built(self, form: Form) -> Tables:
        if isinstance(form, Tables):
            return form
        if len(form.shape) > MAX_SCOPE or form.working_cells() > MOST_BUILT_CELLS:
            raise TooLargeError(
                f"{self} is too large to write out as tables: it has about 2^{math.log2(form.working_cells()):.0f} "
                f"entries over {len(form.shape):,} variables, and the limits are {MOST_BUILT_CELLS:,} and {MAX_SCOPE}."
            )
        return form.tables()

    def with_tables(self, tables: Tables) -> "FactorGroup":
        return FactorGroup(self.position, self.scopes, tables, self.name, self.bulk)

    def __len__(self) -> int:
        return len(self.scopes)

    def __getitem__(self, row: int) -> "GroupMember":
        """A handle for one factor of the group."""
        return GroupMember(self, range(len(self))[row])

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        kind = "" if self.kind is None else f"{type(self.kind).__name__} "
        if self.bulk:
            return f"<{len(self):,} {kind}factors{name}, each over {self.scopes.shape[1]} variables>"
        if self.scopes.shape[1] > 12:
            return f"<{kind}factor{name} over {self.scopes.shape[1]:,} variables>"
        return f"<{kind}factor{name} over the ids {self.scopes[0].tolist()}>"


class GroupMember(NamedTuple):
    """A handle for one factor of a bulk group."""

    group: FactorGroup
    row: int


class RaggedGroup:
    """A handle for factors whose scopes differ in length. `[row]` is one of them, in the order that was given.

    Attributes
    ----------
    groups
        The model's groups that hold them, one for each length.
    """

    def __init__(self, groups: list[FactorGroup], rows: Sequence[Ints]) -> None:
        self.groups = groups
        self._places = np.empty((sum(map(len, rows)), 2), np.int64)
        for part, own in enumerate(rows):
            self._places[own, 0], self._places[own, 1] = part, np.arange(len(own))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> GroupMember:
        part, place = self._places[row].tolist()
        return self.groups[part][place]

    def __repr__(self) -> str:
        shortest, longest = (self.groups[end].scopes.shape[1] for end in (0, -1))
        return f"<{len(self):,} factors, over {shortest} to {longest} variables>"


class Links(NamedTuple):
    """Where the small tables that stand for a wide group lie: a row for each factor, and a column for each link."""

    scopes: Ints  # Of the wide group.
    positions: Ints
    rows: Ints


# A handle, or a name.
Factor = FactorGroup | GroupMember | str


def table_shape(scopes: Ints, variables: Variables, owner: str) -> tuple[int, ...]:
    """Check the scopes of a group of tables, and give their shape."""
    if scopes.shape[1] > MAX_SCOPE:
        raise TooLargeError(f"The scope of {owner} has {scopes.shape[1]} variables. The limit is {MAX_SCOPE}.")
    return scope_shape(scopes, variables, owner)


def scope_shape(scopes: Ints, variables: Variables, owner: str) -> tuple[int, ...]:
    """Check the scopes of a group, of any length, and give the number of states at each place."""
    first = scopes[0].tolist()
    shape = tuple(map(variables.count_of, first))
    if len(scopes) > 1000 and len(shape) < 5 and _columns_fit(scopes, shape, variables.counts):
        return shape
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


def _columns_fit(scopes: Ints, shape: tuple[int, ...], counts: Ints) -> bool:
    """Pass many short scopes a column at a time, which is far quicker than sorting each row."""
    if any((one == other).any() for one, other in itertools.combinations(scopes.T, 2)):
        return False
    if len(counts) < 4 * scopes.size and counts.min() == counts.max():
        return True
    return all((counts[column] == count).all() for column, count in zip(scopes.T, shape, strict=True))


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
    return len(group) * math.prod(group.shape)
