"""What queries return. Results cannot be changed, and make their named views only when asked."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Floats, Ints, frozen, runs, starts_of
from sumprod.errors import QueryError, UnknownNameError, listing
from sumprod.model.display import Displayed, Picked, data_frame
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor, FactorGroup
from sumprod.model.states import States
from sumprod.model.table import Table
from sumprod.model.variables import Selection, Variables


class Report(NamedTuple):
    """How an answer was reached. In a batch, all but `method`, `exact` and `bound` have an entry a case."""

    method: str
    exact: bool
    converged: Any = True
    iterations: Any = 1
    bound: Literal["lower", "upper"] | None = None  # What `log_z` is to the true value, if not an estimate.
    impossible: Any = False
    solver: Any = None  # Which iteration gave the answer, as in "sequential", "damped" or "double loop".
    residual: Any = None  # How far the method's equations are from holding.

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain Python values."""
        return {name: np.asarray(value).tolist() for name, value in self._asdict().items()}


class Number(float):
    """A float with the `report` of its query."""

    __slots__ = ("_report",)
    _report: Report

    def __new__(cls, value: float, report: Report) -> Self:
        number = super().__new__(cls, value)
        number._report = report
        return number

    def __reduce__(self) -> Any:
        return Number, (float(self), self._report)

    @property
    def report(self) -> Report:
        return self._report


class Numbers(np.ndarray[Any, Any]):
    """A read-only array from a query, with its `report`. Arithmetic on it gives plain arrays."""

    report: Report | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain

    def __reduce__(self) -> Any:
        return reported, (self.view(np.ndarray), self.report)

    def to_numpy(self) -> NDArray[Any]:
        return self.view(np.ndarray)


def reported(values: NDArray[Any], report: Report) -> Any:
    """Attach a report to a number or an array."""
    if values.ndim == 0:
        return Number(float(values), report)
    numbers = frozen(values).view(Numbers)
    numbers.report = report
    return numbers


class Layout:
    """Where each target's states lie in a row of numbers, in which targets follow each other by id."""

    def __init__(self, model: Graph, targets: Ints | None) -> None:
        self.model, self.targets = model, targets
        self.starts = model.variables.state_starts if targets is None else starts_of(model.variables.counts[targets])
        self.width = int(self.starts[-1])

    def places(self, ids: Ints) -> Ints:
        """Where these variables begin."""
        if self.targets is None:
            return self.starts[ids]
        places = self.targets.searchsorted(ids)
        for missing in ids[self.targets.searchsorted(ids, "right") == places][:1]:
            names = listing([self.model.variables[target] for target in self.targets[:100]])
            raise UnknownNameError(f"{self.model.variables[missing]!r} was not a target. The targets are {names}.")
        return self.starts[places]

    def place(self, variable: int) -> int:
        """Where one variable begins."""
        return int(self.starts[variable] if self.targets is None else self.places(np.array(variable)))

    def picked(self, values: Floats) -> Floats:
        """The targets' columns, from rows over the states of all variables."""
        if self.targets is None:
            return values
        variables = self.model.variables
        return values[:, runs(variables.state_starts[self.targets], variables.counts[self.targets])]

    def ids(self) -> Ints:
        return np.arange(len(self.model.variables)) if self.targets is None else self.targets


class _ByVariable(Displayed, Mapping[Any, Any]):
    """A number for each state of each target."""

    __slots__ = ("_batched", "_layout", "_report", "_values")
    _column = "probability"
    # What stands for a state that a variable does not have, beside variables that have more.
    _padding = 0.0

    def __init__(self, layout: Layout, values: Floats, batched: bool, report: Report) -> None:
        self._layout, self._values, self._batched, self._report = layout, values, batched, report

    @property
    def report(self) -> Report:
        return self._report

    def __getitem__(self, key: Selection) -> Any:
        """A `Table` for one variable. For an array of variables, an array with one more axis, over states."""
        layout, variables = self._layout, self._layout.model.variables
        values = self._values if self._batched else self._values[0]
        if variables.is_one(key):
            variable = variables.find(key)
            start, states = layout.place(variable), variables.states_of(variable)
            return Table.view({variables[variable]: states}, values[..., start : start + states.count], self._report)
        ids = variables.select(key)
        counts, flat = variables.counts[ids], ids.ravel()
        if layout.targets is None and ids.size and counts.min() == counts.max() and (np.diff(flat) == 1).all():
            run = values[..., layout.starts[flat[0]] : layout.starts[flat[-1] + 1]]
            return reported(run.reshape(*values.shape[:-1], *ids.shape, counts.max()), self._report)
        starts = layout.places(ids)
        positions = np.arange(counts.max(initial=0))
        chosen = np.take(values, starts[..., np.newaxis] + positions, axis=-1, mode="clip")
        if counts.min(initial=len(positions)) < len(positions):
            chosen[..., positions >= counts[..., np.newaxis]] = self._padding
        return reported(chosen, self._report)

    def __iter__(self) -> Iterator[str]:
        variables, targets = self._layout.model.variables, self._layout.targets
        return iter(variables if targets is None else variables.names_at(targets))

    def __len__(self) -> int:
        return len(self._layout.starts) - 1

    # Mapping would compare the tables, which have no equality.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def to_numpy(self) -> Floats:
        """All the numbers in one row: each target's states in turn, by id. A batch has a row a case."""
        return frozen(self._values if self._batched else self._values[0])

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """`{variable: {state: number}}`, with a list of numbers in a batch."""
        states, numbers = self._layout.model.variables.states_at(self._layout.ids()), iter(self.to_numpy().T.tolist())
        return {name: dict(zip(own.names, numbers, strict=False)) for name, own in zip(self, states, strict=True)}

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each variable and state, and each case of a batch."""
        variables, ids = self._layout.model.variables, self._layout.ids()
        cases, width = self._values.shape
        states = [name for own in variables.states_at(ids) for name in own.names]
        columns: dict[str, Any] = {"case": np.repeat(np.arange(cases), width)} if self._batched else {}
        columns["variable"] = Picked(list(self), np.tile(np.arange(len(ids)).repeat(variables.counts[ids]), cases))
        columns["state"] = Picked(states, np.tile(np.arange(width), cases))
        return data_frame(columns | {self._column: self._values.ravel()}, backend)

    def _heading(self) -> str:
        raise NotImplementedError

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        variables = self._layout.model.variables
        rows = (
            [
                *[case] * self._batched,
                variables[variable],
                variables.states_of(variable).name(state),
                float(number),
            ]
            for case, numbers in enumerate(self._values)
            for variable, start in zip(map(int, self._layout.ids()), self._layout.starts, strict=False)
            for state, number in enumerate(numbers[start : start + variables.count_of(variable)])
        )
        return self._heading(), [*["case"] * self._batched, "variable", "state", self._column], rows


def _summary(label: str, numbers: Floats, batched: bool, report: Report) -> str:
    method = report.method + ("" if np.all(report.converged) else ", not converged")
    return f"{len(numbers):,} cases ({method})" if batched else f"{label} = {numbers[0]:.9g} ({method})"


def _each_case(numbers: Floats, batched: bool) -> Any:
    return frozen(numbers) if batched else float(numbers[0])


class Posterior(_ByVariable):
    """The marginal of each target given the evidence: `posterior["rain"]["yes"]`."""

    __slots__ = ("_factor_beliefs", "_log_z")

    def __init__(
        self,
        layout: Layout,
        values: Floats,
        log_z: Floats,
        batched: bool,
        report: Report,
        factor_beliefs: Callable[[FactorGroup], Floats],
    ) -> None:
        self._layout, self._values, self._batched, self._report = layout, values, batched, report
        self._log_z, self._factor_beliefs = log_z, factor_beliefs

    @property
    def log_z(self) -> Any:
        """The natural log of the partition function with the evidence. In a Bayesian network, ln P(evidence)."""
        return _each_case(self._log_z, self._batched)

    def factor(self, factor: Factor) -> Any:
        """The joint marginal of a factor's scope as a `Table`, or an array of them for a bulk group."""
        if isinstance(factor, list | set | frozenset | dict | np.ndarray) or type(factor) is tuple:
            raise QueryError(
                f"factor takes one factor's handle or name, not {factor!r}. For the joint of some variables, "
                "use engine.joint(variables, evidence)."
            )
        model = self._layout.model
        group, row = model.locate(factor)
        beliefs = self._factor_beliefs(group)[slice(None) if self._batched else 0, slice(None) if row is None else row]
        if row is None:
            return reported(beliefs, self._report)
        return table_over(model.variables, group.scopes[row], beliefs, self._report)

    def _heading(self) -> str:
        return _summary("log Z", self._log_z, self._batched, self._report)


class MaxMarginals(_ByVariable):
    """For each state of each target, the log score of the best assignment that has it."""

    __slots__ = ("_log_score",)
    _column = "log_score"
    _padding = -math.inf

    def __init__(self, layout: Layout, values: Floats, log_score: Floats, batched: bool, report: Report) -> None:
        super().__init__(layout, values, batched, report)
        self._log_score = log_score

    @property
    def log_score(self) -> Any:
        """The log score of the best assignment of all."""
        return _each_case(self._log_score, self._batched)

    def _heading(self) -> str:
        return _summary("best log score", self._log_score, self._batched, self._report)


def table_over(variables: Variables, scope: Ints, values: Floats, report: Report | None) -> Table:
    """Name the axes of an array."""
    return Table.view(
        {variables[variable]: variables.states_of(variable) for variable in scope.tolist()}, values, report
    )


class Assignment(Displayed, Mapping[Any, Any]):
    """A state for each variable, or for each of some chosen ones, with axes in front over cases or samples.

    One variable gives its state's name, or an array of names. An array of variables gives the positions
    of their states. A case that was marked impossible has None, and the position -1.
    """

    __slots__ = ("_axes", "_columns", "_positions", "_report", "_variables")

    def __init__(
        self, variables: Variables, positions: Ints, axes: tuple[str, ...], report: Report, ids: Ints | None = None
    ) -> None:
        self._variables, self._positions, self._axes, self._report = variables, positions, axes, report
        # Each chosen variable's place on the last axis, or None if all are there by id.
        self._columns = None if ids is None else {variable: column for column, variable in enumerate(ids.tolist())}

    @property
    def report(self) -> Report:
        return self._report

    def __getitem__(self, key: Selection) -> Any:
        if self._variables.is_one(key):
            return self._names(self._variables.find(key))
        ids = self._variables.select(key)
        return self._positions[..., ids if self._columns is None else np.vectorize(self._column, [np.int64])(ids)]

    def _ids(self) -> Sequence[int]:
        return range(len(self._variables)) if self._columns is None else list(self._columns)

    def _column(self, variable: int) -> int:
        if self._columns is None:
            return variable
        if variable not in self._columns:
            names = listing([self._variables[each] for each in self._ids()[:100]])
            raise UnknownNameError(f"{self._variables[int(variable)]!r} was summed out. The assignment has {names}.")
        return self._columns[variable]

    def _names(self, variable: int) -> Any:
        positions, states = self._positions[..., self._column(variable)], self._variables.states_of(variable)
        if not self._axes:
            return states.name(int(positions)) if positions >= 0 else None
        return Picked(states.names, positions).to_numpy()

    def _states(self) -> list[States]:
        return self._variables.states_at(np.array(self._ids(), np.int64))

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables) if self._columns is None else (self._variables[each] for each in self._columns)

    def __len__(self) -> int:
        return int(self._positions.shape[-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and self.to_dict() == (
            other.to_dict() if isinstance(other, Assignment) else dict(other)
        )

    def to_numpy(self) -> Ints:
        """The position of each variable's state, with variables on the last axis."""
        return frozen(self._positions)

    def to_dict(self) -> dict[str, Any]:
        """`{variable: state}`, with lists of states for samples or a batch."""
        if self._axes:
            return {name: self._names(variable).tolist() for variable, name in zip(self._ids(), self, strict=True)}
        chosen = zip(self, self._states(), self._positions.tolist(), strict=True)
        return {name: states.name(position) if position >= 0 else None for name, states, position in chosen}

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame of state names: a column a variable, and a row a sample or case (cases change slowest)."""
        positions = self._positions.reshape(math.prod(self._positions.shape[:-1]), len(self)).T
        columns = zip(self, self._states(), positions, strict=True)
        return data_frame({name: Picked(states.names, own) for name, states, own in columns}, backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        if not self._axes:
            return (
                "",
                ["variable", "state"],
                ([name, self._names(variable)] for variable, name in zip(self._ids(), self, strict=True)),
            )
        shown = [self._variables.states_of(variable) for variable in self._ids()[:12]]
        rows = (
            [
                *place,
                *(each.name(at) if at >= 0 else None for each, at in zip(shown, self._positions[place], strict=False)),
            ]
            for place in np.ndindex(self._positions.shape[:-1])
        )
        heading = f"The first {len(shown)} of {len(self):,} variables" if len(shown) < len(self) else ""
        return heading, [*self._axes, *itertools.islice(self, len(shown))], rows


class Best(Displayed):
    """The best assignment that was found, its log score, and a bound on the log score of any."""

    __slots__ = ("_assignment", "_log_score", "_upper_bound")

    def __init__(self, assignment: Assignment, log_score: Floats, upper_bound: Floats) -> None:
        self._assignment, self._log_score, self._upper_bound = assignment, log_score, upper_bound

    @property
    def assignment(self) -> Assignment:
        return self._assignment

    @property
    def log_score(self) -> Any:
        """The natural log of the product of all factors, and of any soft evidence, at the assignment."""
        return _each_case(self._log_score, bool(self._assignment._axes))

    @property
    def upper_bound(self) -> Any:
        """No assignment has a higher log score. An exact method makes it equal to `log_score`."""
        return _each_case(self._upper_bound, bool(self._assignment._axes))

    @property
    def report(self) -> Report:
        return self._assignment.report

    def to_frame(self, backend: str | None = None) -> Any:
        return self._assignment.to_frame(backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        note, columns, rows = self._assignment._grid()
        summary = _summary("log score", self._log_score, bool(self._assignment._axes), self.report)
        return f"{summary}. {note}" if note else summary, columns, rows
