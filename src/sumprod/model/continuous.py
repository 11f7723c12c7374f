"""Results over continuous variables: arrays of distributions, of any leading shape."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, frozen
from sumprod.errors import QueryError
from sumprod.model.display import Displayed, data_frame
from sumprod.model.options import fraction
from sumprod.model.results import Report


def sealed(values: ArrayLike) -> Any:
    """A read-only view of numbers, or a float if there is just one and it has no axes."""
    array = np.asarray(values, np.float64)
    return frozen(array.view()) if array.ndim else float(array)


class Continuous(Displayed):
    """An array of distributions over numbers or vectors. It cannot be changed.

    A family hands its moments to this constructor, which copies nothing, and defines `to_scipy`. A `variance` has the
    shape of `mean`. With `cov` in its place, the last axis of `mean` runs along a vector, and `cov` has one axis more.
    """

    __slots__ = ("_cov", "_mean", "_name", "_report", "_variance")

    def __init__(
        self,
        mean: ArrayLike,
        variance: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
        report: Report,
        name: str = "",
    ) -> None:
        self._mean = np.asarray(mean, np.float64)
        self._cov = None if cov is None else np.asarray(cov, np.float64)
        self._variance = np.asarray(variance, np.float64) if self._cov is None else self._cov.diagonal(0, -2, -1)
        self._report, self._name = report, name

    @property
    def report(self) -> Report:
        return self._report

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `mean`."""
        return self._mean.shape

    @property
    def mean(self) -> Any:
        return sealed(self._mean)

    @property
    def variance(self) -> Any:
        """The variance of each entry of `mean`."""
        return sealed(self._variance)

    @property
    def sd(self) -> Any:
        """The standard deviation of each entry of `mean`."""
        return sealed(np.sqrt(self._variance))

    @property
    def cov(self) -> Floats:
        """The covariance matrix of each vector, on the last two axes."""
        if self._cov is None:
            raise AttributeError("Only vectors have cov. These are numbers: use variance or sd.")
        return sealed(self._cov)

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds each entry with this probability."""
        lower, upper = self._ends((1 - fraction("probability", probability)) / 2)
        return sealed(lower), sealed(upper)

    def _ends(self, tail: float) -> tuple[Any, Any]:
        """The values with this much probability below, and with as much above."""
        distribution = self.to_scipy()
        return distribution.ppf(tail), distribution.isf(tail)

    def to_scipy(self) -> Any:
        """The same as a frozen distribution of `scipy.stats`."""
        raise NotImplementedError

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each entry of `mean`: its place on each axis, its mean and its sd."""
        places = np.indices(self.shape).reshape(len(self.shape), self._mean.size)
        columns = dict(zip(self._axes(), places, strict=True))
        return data_frame(columns | {"mean": self._mean.ravel(), "sd": np.ravel(self.sd)}, backend)

    def _axes(self) -> list[str]:
        """A name for each axis of `mean`."""
        leading = self._mean.ndim - (self._cov is not None)
        names = ["index"] if leading == 1 else [f"index_{axis}" for axis in range(leading)]
        return names + ["component"] * (self._cov is not None)

    def _heading(self) -> str:
        method = self._report.method + ("" if np.all(self._report.converged) else ", not converged")
        return f"{self._name}{': ' * bool(self._name)}{type(self).__name__} ({method})"

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        places = (np.unravel_index(entry, self.shape) for entry in range(self._mean.size))
        rows = ([*map(int, place), float(self._mean[place]), math.sqrt(self._variance[place])] for place in places)
        return self._heading(), [*self._axes(), "mean", "sd"], rows


class Gaussian(Continuous):
    """An array of Gaussians, each over a number or a vector. Indexing picks along the leading axes.

    Examples
    --------
    >>> height = Gaussian([170.0, 180.0], [25.0, 4.0], report=Report("exact", True), name="height")
    >>> height
    height: Gaussian (exact)
    index  mean  sd
    0      170   5
    1      180   2
    >>> [round(end, 2) for end in height[1].interval(0.9)]
    [176.71, 183.29]
    """

    __slots__ = ()

    def __getitem__(self, key: Any) -> "Gaussian":
        key = key if type(key) is tuple else (key,)
        if self._cov is None:
            return Gaussian(self._mean[key], self._variance[key], report=self._report, name=self._name)
        whole = slice(None)
        return Gaussian(
            self._mean[*key, whole], cov=self._cov[*key, whole, whole], report=self._report, name=self._name
        )

    def _ends(self, tail: float) -> tuple[Any, Any]:
        from statistics import NormalDist

        # SciPy gives NaN where the sd is zero, as it is for an observed variable.
        reach = -NormalDist().inv_cdf(tail) * self.sd if tail < 0.5 else 0.0
        return self._mean - reach, self._mean + reach

    def to_scipy(self) -> Any:
        """A frozen `scipy.stats.norm` for numbers, or a `multivariate_normal` for one vector."""
        from scipy import stats

        if self._cov is None:
            return stats.norm(self._mean, self.sd)
        if self._mean.ndim > 1:
            raise QueryError("SciPy's multivariate normal is over one vector. Pick one, as in result[0].to_scipy().")
        return stats.multivariate_normal(self._mean, self._cov, allow_singular=True)


class Step(NamedTuple):
    """The state of an engine over continuous variables after one iteration."""

    iteration: int
    beliefs: Any  # What `marginals` would give if it stopped here.
    residual: float

    @property
    def log_z(self) -> Any:
        return self.beliefs.log_z

    @property
    def free_energy(self) -> float:
        return -float(self.log_z)

    def __repr__(self) -> str:
        return f"<step {self.iteration}: log Z {self.log_z:.6g}, residual {self.residual:.3g}>"
