"""Tables with named axes."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Floats, frozen
from sumprod.errors import ModelError, QueryError, UnknownNameError, listing
from sumprod.factors.tables import real_array
from sumprod.model.display import Displayed, Picked, data_frame, free_name
from sumprod.model.states import States, StatesLike, as_states


def aligned(values: NDArray[Any], axes: Sequence[Any], wanted: Sequence[Any]) -> NDArray[Any]:
    """View an array so that it broadcasts over `wanted`. Axes in front of the named ones stay there."""
    lead = values.ndim - len(axes)
    order = [lead + axes.index(axis) for axis in wanted if axis in axes]
    spread = [slice(None) if axis in axes else np.newaxis for axis in wanted]
    return values.transpose(*range(lead), *order)[..., *spread]


class Table(Displayed):
    """A number for each assignment of some variables. It cannot be changed.

    A table from a batch has one more axis, in front, over the cases.

    Parameters
    ----------
    states
        The states of each variable, in the order of the axes.
    values
        The numbers.

    Examples
    --------
    >>> rain = Table({"rain": ["no", "yes"]}, [0.8, 0.2])
    >>> wet = Table({"rain": ["no", "yes"], "wet": ["no", "yes"]}, [[0.9, 0.1], [0.2, 0.8]])
    >>> (rain * wet).sum_out("rain")
    wet  value
    no   0.76
    yes  0.24
    >>> round((rain * wet).given({"wet": "yes"})["yes"], 3)
    0.667
    """

    __slots__ = ("_axes", "_report", "_values")
    # Makes NumPy numbers leave `*` to this class.
    __array_priority__ = 1.0

    def __init__(self, states: Mapping[Any, StatesLike], values: ArrayLike) -> None:
        if not isinstance(states, Mapping):
            raise ModelError(
                f"A table needs the states of each variable, as in {{'rain': ['no', 'yes']}}, not {states!r}."
            )
        self._axes = {str(name): as_states(given, str(name)) for name, given in states.items()}
        self._values = frozen(real_array(values, "The table"))
        self._report: Any = None
        shape = tuple(axis.count for axis in self._axes.values())
        if shape not in (self._values.shape, self._values.shape[1:]):
            raise ModelError(f"A table over {self.variables} needs shape {shape}, not {self._values.shape}.")

    @classmethod
    def view(cls, axes: dict[str, States], values: Floats, report: Any = None) -> "Table":
        """Wrap an array of the right shape with no copy and no check."""
        table = cls.__new__(cls)
        table._axes, table._values, table._report = axes, frozen(np.asarray(values)), report
        return table

    def __reduce__(self) -> Any:
        # An array comes back from a pickle writeable, and `view` freezes it again.
        return Table.view, (self._axes, self._values, self._report)

    @property
    def report(self) -> Any:
        """The `Report` of the query that gave this table, or None."""
        return self._report

    @property
    def variables(self) -> list[str]:
        """The names of the axes."""
        return list(self._axes)

    @property
    def batched(self) -> bool:
        """Whether there is an axis over cases."""
        return self._values.ndim > len(self._axes)

    def states(self, variable: str | None = None) -> list[str]:
        """The states along an axis, which need not be named if it is the only one."""
        return list(self._axes[self._only() if variable is None else self._known([variable])[0]].names)

    def to_numpy(self) -> Floats:
        """The numbers, read-only."""
        return self._values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        """The number at a state, a tuple of states or `{variable: state}`. In a batch, one for each case."""
        if type(key) is str and len(self._axes) == 1 == self._values.ndim:
            ((name, states),) = self._axes.items()
            return self._values.item(states.find(key, name))
        if not isinstance(key, Mapping):
            labels = key if isinstance(key, tuple) else (key,)
            if len(labels) != len(self._axes):
                raise UnknownNameError(f"Give one state for each of {listing(self.variables)}, not {key!r}.")
            key = dict(zip(self._axes, labels, strict=True))
        part = self._at(key)
        return part if part._axes else part._values if self.batched else float(part._values)

    def keys(self) -> list[Any]:
        """The states of a table over one variable, or tuples of states."""
        keys = itertools.product(*(axis.names for axis in self._axes.values()))
        return [key[0] for key in keys] if len(self._axes) == 1 else list(keys)

    def values(self) -> list[Any]:
        """The numbers in the order of `keys`."""
        return self._columns().T.tolist() if self.batched else self._values.ravel().tolist()

    def items(self) -> list[tuple[Any, Any]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def to_dict(self) -> dict[Any, Any]:
        return dict(self.items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __len__(self) -> int:
        return self._columns().shape[1]

    def __mul__(self, other: "Table | float") -> "Table":
        if isinstance(other, numbers.Real):
            return Table.view(self._axes, self._values * float(other), self._report)
        if not isinstance(other, Table):
            return NotImplemented
        axes = other._axes | self._axes
        axes = {name: axes[name] for name in [*self._axes, *other._axes]}
        for name, states in other._axes.items():
            if states is not axes[name] and states.names != axes[name].names:
                raise QueryError(
                    f"{name!r} has the states {axes[name].names} in one table and {states.names} in the other."
                )
        if self.batched and other.batched and len(self._values) != len(other._values):
            raise QueryError(f"One table has {len(self._values)} cases, and the other has {len(other._values)}.")
        left, right = (aligned(table._values, table.variables, list(axes)) for table in (self, other))
        return Table.view(axes, left * right, self._report or other._report)

    __rmul__ = __mul__

    def sum_out(self, *variables: str | Iterable[str]) -> "Table":
        """Add over the states of these variables."""
        return self._reduce(np.sum, variables)

    def max_out(self, *variables: str | Iterable[str]) -> "Table":
        """Take the greatest number over the states of these variables."""
        return self._reduce(np.max, variables)

    def normalized(self) -> "Table":
        """Scale the numbers to sum to one."""
        totals = self._values.sum(axis=tuple(range(self.batched, self._values.ndim)), keepdims=True)
        if (totals <= 0).any() or np.isinf(totals).any():
            raise QueryError("The table cannot be normalised: its sum is not a finite number above zero.")
        return Table.view(self._axes, self._values / totals, self._report)

    def given(self, states: Mapping[str, Any] | None = None, /, **named: Any) -> "Table":
        """The distribution of the other variables given these states. `table[{...}]` slices without scaling."""
        return self._at({**(states or {}), **named}).normalized()

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a column for each variable, then `value`. `backend` is pandas, polars or pyarrow."""
        names = self._column_names()
        places = np.indices(self._values.shape).reshape(self._values.ndim, self._values.size)
        labels = zip(self._axes.values(), places[self.batched :], strict=True)
        columns = [*places[: self.batched], *(Picked(axis.names, place) for axis, place in labels)]
        return data_frame(dict(zip(names, [*columns, self._values.ravel()], strict=True)), backend)

    def _column_names(self) -> list[str]:
        return [*[free_name("case", self._axes)] * self.batched, *self._axes, free_name("value", self._axes)]

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        namers: list[Callable[[int], str]] = [str] if self.batched else []
        namers += [axis.name for axis in self._axes.values()]
        rows = (
            [*(name(index) for name, index in zip(namers, place, strict=True)), float(value)]
            for place, value in np.ndenumerate(self._values)
        )
        return "", self._column_names(), rows

    def _columns(self) -> Floats:
        return self._values.reshape(-1, int(np.prod(self._values.shape[self.batched :])))

    def _only(self) -> str:
        if len(self._axes) != 1:
            raise QueryError(f"Name one of the table's variables: {listing(self.variables)}.")
        return self.variables[0]

    def _known(self, names: Iterable[object]) -> list[str]:
        known = [str(name) for name in names]
        for name in known:
            if name not in self._axes:
                raise UnknownNameError(f"The table has no variable {name!r}. It has {listing(self.variables)}.")
        return known

    def _at(self, states: Mapping[Any, Any]) -> "Table":
        chosen = dict(zip(self._known(states), states.values(), strict=True))
        index = [axis.find(chosen[name], name) if name in chosen else slice(None) for name, axis in self._axes.items()]
        rest = {name: axis for name, axis in self._axes.items() if name not in chosen}
        return Table.view(rest, self._values[..., *index], self._report)

    def _reduce(self, operation: Callable[..., Floats], variables: Iterable[str | Iterable[str]]) -> "Table":
        groups = (item if isinstance(item, list | tuple | set) else [item] for item in variables)
        names = self._known(itertools.chain.from_iterable(groups))
        axes = tuple(self.batched + place for place, name in enumerate(self._axes) if name in names)
        rest = {name: axis for name, axis in self._axes.items() if name not in names}
        return Table.view(rest, operation(self._values, axis=axes), self._report)
