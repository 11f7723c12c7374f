"""What the engines return: a posterior for each unknown variable."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import QueryError, UnknownNameError, listing
from sumprod.model.continuous import Continuous, Gaussian, sealed
from sumprod.model.display import Displayed
from sumprod.model.results import Number, Report
from sumprod.variational.expressions import GAUSSIANS, Expression, Variable


class _Family(Continuous):
    """A plate of distributions, given by arrays whose first axes are the plate's. Indexing picks along those."""

    __slots__ = ("_parameters", "_plate_axes")

    def __init__(self, *parameters: Floats, plate_axes: int, report: Report, name: str) -> None:
        self._parameters, self._plate_axes = parameters, plate_axes
        super().__init__(*self._moments(*parameters), report=report, name=name)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Self:
        key = key if type(key) is tuple else (key,)
        picked = [each[*key, *[slice(None)] * (each.ndim - self._plate_axes)] for each in self._parameters]
        axes = self._plate_axes + np.ndim(picked[0]) - self._parameters[0].ndim
        return type(self)(*map(np.asarray, picked), plate_axes=axes, report=self._report, name=self._name)

    def _stats(self, single: bool = False) -> Any:
        from scipy import stats

        if single and self._plate_axes:
            raise QueryError(f"SciPy takes one {type(self).__name__} at a time. Pick one, as in result[0].to_scipy().")
        return stats


def _parameter(place: int) -> Any:
    return property(lambda self: sealed(self._parameters[place]))


class Gamma(_Family):
    __slots__ = ()
    concentration, rate = _parameter(0), _parameter(1)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        concentration, rate = parameters
        return concentration / rate, concentration / rate**2

    def to_scipy(self) -> Any:
        return self._stats().gamma(self.concentration, scale=1 / self.rate)


class Beta(_Family):
    __slots__ = ()
    successes, failures = _parameter(0), _parameter(1)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        successes, failures = parameters
        total = successes + failures
        return successes / total, successes * failures / (total**2 * (total + 1))

    def to_scipy(self) -> Any:
        return self._stats().beta(self.successes, self.failures)


class Dirichlet(_Family):
    __slots__ = ()
    concentration = _parameter(0)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        total = parameters[0].sum(axis=-1, keepdims=True)
        mean = parameters[0] / total
        return mean, mean * (1 - mean) / (total + 1)

    @property
    def cov(self) -> Floats:
        mean, total = self._mean[..., np.newaxis], self.concentration.sum(axis=-1)[..., np.newaxis, np.newaxis]
        return sealed(mean * (np.eye(self.shape[-1]) - np.swapaxes(mean, -1, -2)) / (total + 1))

    def _ends(self, tail: float) -> tuple[Any, Any]:
        each = self._stats().beta(self.concentration, self.concentration.sum(-1, keepdims=True) - self.concentration)
        return each.ppf(tail), each.isf(tail)

    def to_scipy(self) -> Any:
        return self._stats(single=True).dirichlet(self.concentration)


class Wishart(_Family):
    __slots__ = ()
    degrees, scale = _parameter(0), _parameter(1)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        degrees, scale = parameters[0][..., np.newaxis, np.newaxis], parameters[1]
        diagonal = np.diagonal(scale, 0, -2, -1)
        return degrees * scale, degrees * (scale**2 + diagonal[..., :, np.newaxis] * diagonal[..., np.newaxis, :])

    def _ends(self, tail: float) -> tuple[Any, Any]:
        """An entry is a difference of two independent multiples of chi-squares, so integrate over one of them."""
        from scipy.optimize.elementwise import find_root
        from scipy.special import chdtr, chdtri

        degrees, scale = np.broadcast_arrays(self._parameters[0][..., np.newaxis, np.newaxis], self.scale)
        sd = np.sqrt(np.diagonal(scale, 0, -2, -1))
        reach = sd[..., :, np.newaxis] * sd[..., np.newaxis, :]
        large, small = (reach + np.abs(scale)) / 2, np.maximum(reach - np.abs(scale), 0) / 2
        nodes, weights = np.polynomial.legendre.leggauss(200)

        def excess(value: Any, degrees: Any, large: Any, small: Any, level: Any) -> Any:
            other = small[..., np.newaxis] * chdtri(degrees[..., np.newaxis], (nodes + 1) / 2)
            limit = np.maximum(value[..., np.newaxis] + other, 0) / large[..., np.newaxis]
            return chdtr(degrees[..., np.newaxis], limit) @ weights / 2 - level

        far = 2 * chdtri(degrees, tail / 2) * large
        lower, upper = (find_root(excess, (-far, far), args=(degrees, large, small, p)).x for p in (tail, 1 - tail))
        return np.where(scale < 0, -upper, lower), np.where(scale < 0, -lower, upper)

    def to_scipy(self) -> Any:
        return self._stats(single=True).wishart(self.degrees, self.scale)


class Poisson(_Family):
    __slots__ = ()
    rate = _parameter(0)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        return parameters[0], parameters[0]

    def to_scipy(self) -> Any:
        return self._stats().poisson(self.rate)


class Overdispersed(NamedTuple):
    """The engines' form of a count whose rate is uncertain."""

    mean: Floats
    rate_variance: Floats


class NegativeBinomial(_Family):
    """A Poisson count whose rate is a Gamma with this mean and variance."""

    __slots__ = ()
    rate, rate_variance = _parameter(0), _parameter(1)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        return parameters[0], parameters[0] + parameters[1]

    def to_scipy(self) -> Any:
        # SciPy's form cannot hold a rate of zero, or one that is certain.
        rate = np.maximum(self.rate, 1e-100)
        excess = np.maximum(self.rate_variance / rate, 1e-8)
        return self._stats().nbinom(rate / excess, 1 / (1 + excess))


class Categorical(_Family):
    """`probabilities` has the states on its last axis. `mean`, `variance` and `interval` are of the state's number."""

    __slots__ = ()
    probabilities = _parameter(0)

    def _moments(self, *parameters: Any) -> tuple[Floats, Floats]:
        states = np.arange(parameters[0].shape[-1], dtype=float)
        mean = parameters[0] @ states
        return mean, np.maximum(parameters[0] @ states**2 - mean**2, 0)

    @property
    def mode(self) -> Any:
        """The most probable state of each element."""
        return self.probabilities.argmax(axis=-1)

    def _ends(self, tail: float) -> tuple[Any, Any]:
        below, above = self.probabilities.cumsum(axis=-1), self.probabilities[..., ::-1].cumsum(axis=-1)
        return (below < tail).sum(axis=-1), (above > tail).sum(axis=-1) - 1

    def to_scipy(self) -> Any:
        return self._stats(single=True).rv_discrete(values=(np.arange(len(self.probabilities)), self.probabilities))()


class Bernoulli(Categorical):
    __slots__ = ()

    def to_scipy(self) -> Any:
        return self._stats().bernoulli(self.mean)


class Posteriors(Displayed, Mapping[Any, Any]):
    """The posterior of each variable that is unknown, by its name or by what `Model` returned for it.

    Each has `mean`, `variance`, `sd`, `interval()`, `to_scipy()` and its family's parameters.
    """

    __slots__ = ("_beliefs", "_log_z", "_report", "_variables")

    def __init__(self, beliefs: Mapping[Variable, Any], log_z: float, report: Report) -> None:
        self._beliefs, self._log_z, self._report = dict(beliefs), log_z, report
        self._variables = {variable.name: variable for variable in beliefs}

    @property
    def report(self) -> Report:
        return self._report

    @property
    def log_z(self) -> Number:
        """The log evidence: a lower bound from "vmp", and an estimate from "ep"."""
        return Number(self._log_z, self._report)

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def variable(self, key: Any) -> Variable:
        name = key.name if isinstance(key, Expression) else str(key)
        if name not in self._variables:
            advice = " For an expression, use predict." if name is None else ""
            raise UnknownNameError(f"{key!r} has no posterior here. These have: {listing(list(self))}.{advice}")
        return self._variables[name]

    def beliefs(self) -> Mapping[Variable, Any]:
        """The engines' own form of each posterior."""
        return MappingProxyType(self._beliefs)

    def only(self, targets: Any) -> "Posteriors":
        chosen = map(self.variable, [targets] if isinstance(targets, str | Expression) else targets)
        return Posteriors({variable: self._beliefs[variable] for variable in chosen}, self._log_z, self._report)

    def __getitem__(self, key: Any) -> Any:
        variable = self.variable(key)
        belief, family = self._beliefs[variable], variable.family

        def shaped(array: Floats) -> Floats:
            return array.reshape(variable.shape + array.shape[1:])

        labels: dict[str, Any] = {"report": self._report, "name": variable.name}
        if family == "gaussian":
            return Gaussian(shaped(belief.mean), shaped(belief.variance), **labels)
        if family == "vector_gaussian":
            return Gaussian(shaped(belief.mean), cov=shaped(belief.cov), **labels)
        kind, parameters = (NegativeBinomial, tuple) if isinstance(belief, Overdispersed) else _PUBLIC[family]
        return kind(*map(shaped, parameters(belief)), plate_axes=len(variable.shape), **labels)

    def predict(self, value: Expression) -> Gaussian:
        """The mean and variance of a sum of Gaussian terms, such as `new_rows @ weights`, as a Gaussian.

        Separate elements of the posterior count as independent. The coordinates of one vector do not.
        """
        from sumprod.variational.plates import Rows
        from sumprod.variational.sums import Sum

        if not isinstance(value, Expression) or value.event or value.selector:
            raise QueryError(f"predict takes an expression of numbers that has no choice in it, not {value!r}.")
        beliefs = {}
        for variable in value.variables():
            ours = self.variable(variable.name)
            if variable.family not in GAUSSIANS or (ours.shape, ours.event) != (variable.shape, variable.event):
                raise QueryError(f"predict takes this model's Gaussian variables, and {variable.name!r} is not one.")
            beliefs[variable] = self._beliefs[ours]
        total = Sum("The expression", value, Rows(value.shape))
        mean, variance = total.mean(beliefs), total.variance(beliefs)
        return Gaussian(mean.reshape(value.shape), variance.reshape(value.shape), report=self._report)

    def _grid(self) -> Any:
        def rows() -> Iterator[list[object]]:
            for name in self:
                found = self[name]
                for place, mean, sd in zip(
                    np.ndindex(found.shape), np.ravel(found.mean), np.ravel(found.sd), strict=True
                ):
                    yield [name + (str(list(place)).replace(" ", "") if place else ""), float(mean), float(sd)]

        method = self._report.method + ("" if self._report.converged else ", not converged")
        return f"Posteriors ({method}), log Z {self._log_z:.6g}", ["variable", "mean", "sd"], rows()


_PUBLIC: dict[str, tuple[Any, Any]] = {
    "gamma": (Gamma, lambda belief: (belief.concentration, belief.rate)),
    "wishart": (Wishart, lambda belief: (belief.degrees, belief.scale)),
    "beta": (Beta, lambda belief: (belief.concentration[:, 1], belief.concentration[:, 0])),
    "dirichlet": (Dirichlet, lambda belief: (belief.concentration,)),
    "bernoulli": (Bernoulli, lambda belief: (belief.probabilities.T,)),
    "categorical": (Categorical, lambda belief: (belief.probabilities.T,)),
    "poisson": (Poisson, lambda belief: (belief.mean,)),
}
