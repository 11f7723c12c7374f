"""What queries on a `GaussianGraph` return."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, runs, starts_of
from sumprod.errors import QueryError, UnknownNameError, listing
from sumprod.gaussian.system import System
from sumprod.model.continuous import Gaussian, sealed
from sumprod.model.display import Displayed, data_frame, free_name
from sumprod.model.results import Report
from sumprod.model.variables import Selection


def components_of(system: System, ids: Ints) -> Ints:
    """The components of an array of variables, in its shape. Vectors add one axis."""
    is_vector = system.is_vector[ids]
    if not (is_vector.any() if ids.ndim else is_vector):
        return system.starts[ids]
    sizes = system.variables.counts[ids]
    for odd in ids[(sizes != sizes.flat[0]) | (is_vector != is_vector.flat[0])][:1]:
        names = listing([system.variables[int(each)] for each in (ids.flat[0], odd)])
        raise QueryError(f"The variables {names} differ in size, so they do not make one array. Give them apart.")
    return system.starts[ids][..., np.newaxis] + np.arange(sizes.flat[0])


class Covariances(NamedTuple):
    """Each variable's own covariance. Cases that observe the same components share one."""

    # (patterns, entries): for each component in turn, its row of its variable's matrix from the diagonal on.
    triangles: Floats
    starts: Ints  # Where each component's row begins.
    patterns: Ints  # Of each case.


def triangle_starts(sizes: Ints) -> Ints:
    """`Covariances.starts` for variables of these sizes."""
    ends = starts_of(sizes)[1:].repeat(sizes)
    return starts_of(ends - np.arange(len(ends)))


class _ByVariable(Displayed, Mapping[Any, Any]):
    """Numbers for each component, after any axes over cases or samples."""

    __slots__ = ("_axes", "_report", "_system", "_targets", "_values")

    def __init__(
        self, system: System, values: Floats, axes: tuple[str, ...], report: Report, targets: Ints | None = None
    ) -> None:
        self._system, self._values, self._axes, self._report, self._targets = system, values, axes, report, targets

    @property
    def report(self) -> Report:
        return self._report

    def _ids(self) -> Ints:
        return np.arange(len(self._system.variables)) if self._targets is None else self._targets

    def _components(self) -> Ints:
        ids = self._ids()
        return runs(self._system.starts[ids], self._system.variables.counts[ids])

    def _select(self, key: Selection) -> Ints:
        variables = self._system.variables
        ids = variables.select(key)
        for missing in () if self._targets is None else ids[~np.isin(ids, self._targets)][:1]:
            names = listing([variables[int(target)] for target in self._ids()[:100]])
            raise UnknownNameError(f"{variables[int(missing)]!r} was not a target. The targets are {names}.")
        return ids

    def _label(self, component: int) -> str:
        variable = int(self._system.owners[component])
        entry = f"[{component - self._system.starts[variable]}]" if self._system.is_vector[variable] else ""
        return self._system.variables[variable] + entry

    def _rows(self, *columns: Floats) -> Iterator[list[object]]:
        components = self._components()
        for place in np.ndindex(self._values.shape[:-1]):
            for column, component in enumerate(components):
                yield [*place, self._label(component), *(float(each[*place, column]) for each in columns)]

    def __iter__(self) -> Iterator[str]:
        return map(self._system.variables.__getitem__, self._ids().tolist())

    def __len__(self) -> int:
        return len(self._system.variables if self._targets is None else self._targets)

    # Mapping would compare the arrays, which have no truth value.
    __eq__, __hash__ = object.__eq__, object.__hash__


def _summary(label: str, numbers: Any, report: Report) -> str:
    method = report.method + ("" if np.all(report.converged) else ", not converged")
    method += "" if report.exact else ", variances and log Z approximate"
    return (
        f"{len(numbers):,} cases ({method})"
        if np.ndim(numbers)
        else f"{label} = {round(numbers, 12) + 0:.9g} ({method})"
    )


class GaussianPosterior(_ByVariable):
    """The marginal of each target: `posterior["x"].mean`. An array of variables gives an array of Gaussians.

    `mean`, `variance` and `sd` hold all the targets in the order of their ids, with vectors laid end to end.
    """

    __slots__ = ("_covariances", "_log_z", "_messages")

    def __init__(
        self,
        system: System,
        means: Floats,
        covariances: Covariances,
        log_z: Floats,
        report: Report,
        targets: Ints | None,
        messages: Any = None,
    ) -> None:
        super().__init__(system, means, ("case",) * (means.ndim - 1), report, targets)
        self._covariances, self._log_z, self._messages = covariances, log_z, messages

    def _entries(self, places: Ints) -> Floats:
        return self._covariances.triangles[:, places][self._covariances.patterns]

    def __getitem__(self, key: Selection) -> Gaussian:
        ids = self._select(key)
        components, name = components_of(self._system, ids), "" if ids.ndim else self._system.variables[int(ids)]
        mean, starts = self._values[..., components], self._covariances.starts[components]
        if components.ndim == ids.ndim:
            return Gaussian(mean, self._entries(starts), report=self._report, name=name)
        row, column = np.indices(components.shape[-1:] * 2)
        cov = self._entries(starts[..., np.minimum(row, column)] + abs(row - column))
        return Gaussian(mean, cov=cov, report=self._report, name=name)

    @property
    def log_z(self) -> Any:
        """The natural log of the integral of the product of all factors, with the evidence held at its values."""
        return sealed(self._log_z)

    @property
    def mean(self) -> Floats:
        return sealed(self._values if self._targets is None else self._values[..., self._components()])

    @property
    def variance(self) -> Floats:
        return sealed(self._entries(self._covariances.starts[self._components()]))

    @property
    def sd(self) -> Floats:
        return sealed(np.sqrt(self.variance))

    def interval(self, probability: float = 0.95) -> tuple[Floats, Floats]:
        """The ends of the central interval that holds each entry of `mean` with this probability."""
        return Gaussian(self.mean, self.variance, report=self._report).interval(probability)

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame of means and sds, with a row for each number, each entry of a vector and each case."""
        labels, cases = [self._label(each) for each in self._components().tolist()], math.prod(self._values.shape[:-1])
        columns: dict[str, Any] = {"case": np.arange(cases).repeat(len(labels))} if self._axes else {}
        columns["variable"] = np.tile(np.array(labels, str), cases)
        return data_frame(columns | {"mean": self.mean.ravel(), "sd": self.sd.ravel()}, backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        heading = _summary("log Z", self.log_z, self._report)
        return heading, [*self._axes, "variable", "mean", "sd"], self._rows(self.mean, self.sd)


class Values(_ByVariable):
    """A value for each variable, with axes in front over cases or samples: `values["x"]`."""

    __slots__ = ()

    def __getitem__(self, key: Selection) -> Any:
        return sealed(self._values[..., components_of(self._system, self._select(key))])

    def to_numpy(self) -> Floats:
        """All the values, with the variables end to end on the last axis."""
        return sealed(self._values)

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a column for each number or entry of a vector, and a row a sample or case."""
        columns: dict[str, Floats] = {}
        for component in range(self._system.size):
            label = self._label(component)
            columns[free_name(label, columns) if label in columns else label] = self._values[..., component].ravel()
        return data_frame(columns, backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        return "", [*self._axes, "variable", "value"], self._rows(self._values)


class Mode(Displayed):
    """The most probable values, which are the means, and the log of the product of all factors there."""

    __slots__ = ("_assignment", "_log_score")

    def __init__(self, assignment: Values, log_score: Floats) -> None:
        self._assignment, self._log_score = assignment, log_score

    @property
    def assignment(self) -> Values:
        return self._assignment

    @property
    def log_score(self) -> Any:
        return sealed(self._log_score)

    @property
    def upper_bound(self) -> Any:
        """No values have a higher log score. It is `log_score` if the method converged, and otherwise infinite."""
        return sealed(np.where(self.report.converged, self._log_score, math.inf))

    @property
    def report(self) -> Report:
        return self._assignment.report

    def to_frame(self, backend: str | None = None) -> Any:
        return self._assignment.to_frame(backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        return _summary("log score", self.log_score, self.report._replace(exact=True)), *self._assignment._grid()[1:]
