"""`GaussianMixture`: a program for variational message passing."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, frozen, log, log_sum
from sumprod.algebra.families.components import scores
from sumprod.algebra.families.gaussian import LOG_TWO_PI, inverse_and_log_determinant
from sumprod.apps.units import units
from sumprod.errors import EvidenceError, QueryError, listing
from sumprod.model import options
from sumprod.model.display import Displayed
from sumprod.model.fitting import FitReport
from sumprod.variational.expressions import numbers
from sumprod.variational.model import Model
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.vmp.starts import clusters

_LARGEST = 1e100
_TIGHT = 0.2  # A cluster's sd, as a fraction of the data's.
_FEWEST_POINTS, _MOST_POINTS = 5, 500  # For each component, to measure that sd from.
_SWAMPED = 30.0  # Beside a sum of squares this large, what the usual priors add to it does not matter.


class Points(NamedTuple):
    """Rows of data, and the units in which the priors hold."""

    values: Floats
    columns: tuple[str, ...] | None
    centre: Floats
    scale: Floats


class _Fitted(NamedTuple):
    weights: Floats
    means: Floats
    covariances: Floats
    columns: tuple[str, ...] | None
    posterior: Posteriors
    centre: Floats
    scale: Floats


@dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(Displayed):
    """A mixture of Gaussians with full covariances. Fit it with `sp.learn.fit(mixture, points)`.

    The priors hold for columns that are scaled to mean zero and sd one, so the fit does not depend on units.

    Parameters
    ----------
    components
        The most that there can be. Those that the data do not need get a weight near zero.
    concentration
        Of the Dirichlet prior on the weights. A small one prunes components.
    mean_strength
        How many points the prior on a component's mean is worth.
    spread
        The prior adds the square of this to each component's sums of squares. If neither this nor
        `mean_strength` is given, both are one, unless the evidence favours priors that are as tight as the clusters.

    Examples
    --------
    >>> import numpy as np, sumprod as sp
    >>> points = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 9]], [200, 100], axis=0)
    >>> sp.learn.fit(sp.GaussianMixture(4), points).weights.round(2).tolist()
    [0.67, 0.33, 0.0, 0.0]
    """

    components: int
    _: KW_ONLY
    concentration: float = 1e-3
    mean_strength: float | None = None
    spread: float | None = None
    fit_report: FitReport | None = None
    _fitted: _Fitted | None = field(default=None)

    def __post_init__(self) -> None:
        options.count("components", self.components, 1)
        for name in ("concentration", "mean_strength", "spread"):
            if name == "concentration" or getattr(self, name) is not None:
                options.number(name, getattr(self, name), 1 / _LARGEST, _LARGEST, "above 0")

    @property
    def weights(self) -> Floats:
        """The expected share of each component. The heaviest is first."""
        return self._found().weights

    @property
    def means(self) -> Floats:
        return self._found().means

    @property
    def covariances(self) -> Floats:
        """The inverse of each component's expected precision."""
        return self._found().covariances

    @property
    def posterior(self) -> Posteriors:
        """Of "weights", "means" and "precisions", for scaled columns and in the engine's order of components."""
        return self._found().posterior

    def responsibilities(self, data: Any) -> Floats:
        """The probability that each row came from each component. Blanks are summed out."""
        logs = self._joint_logs(data)
        return exp(logs - log_sum(logs, axis=0)).T

    def predict(self, data: Any) -> Ints:
        """Each row's most probable component."""
        return self._joint_logs(data).argmax(axis=0)

    def log_density(self, data: Any) -> Floats:
        """The log density of each row, under the fitted weights, means and covariances."""
        return log_sum(self._joint_logs(data), axis=0)

    def to_model(self, points: Any) -> Model:
        """The model over these points, taken as already scaled, for `sp.infer(model, "vmp")`."""
        values = _table(points)[0]
        count, dimension = self.components, values.shape[1]
        m, spread, strength = Model(), self.spread or 1.0, self.mean_strength or 1.0
        weights = m.dirichlet("weights", concentration=np.full(count, self.concentration))
        precisions = m.wishart("precisions", degrees=dimension, scale=np.eye(dimension) / spread**2, shape=count)
        means = m.vector_gaussian("means", mean=0, precision=strength * precisions)
        labels = m.categorical("labels", probabilities=weights, shape=len(values))
        m.vector_gaussian("points", mean=means[labels], precision=precisions[labels], observed=values)
        return m

    def candidates(self, points: Floats) -> list[Self]:
        """This mixture and, if its priors are open and would blur these scaled points, one with tighter priors."""
        if self.spread or self.mean_strength or len(points) < _FEWEST_POINTS * self.components:
            return [self]
        random = np.random.default_rng(0)
        sample = points[random.choice(len(points), min(len(points), _MOST_POINTS * self.components), replace=False)]
        is_whole = ~np.isnan(sample).any(axis=1)
        sample = sample[is_whole] if is_whole.sum() >= _FEWEST_POINTS * self.components else np.nan_to_num(sample)
        owners = clusters(sample, self.components, random)
        within = sum(sample[owners == each].var(axis=0).sum() * (owners == each).mean() for each in np.unique(owners))
        width = math.sqrt(within / (sample.var(axis=0).sum() or 1.0))
        # Components that are narrower than the data's rounding would each take one repeated value.
        rounding = max((np.diff(values).min() for values in map(np.unique, sample.T) if len(values) > 1), default=1.0)
        if not rounding < width < _TIGHT or width**2 * len(points) / self.components > _SWAMPED:
            return [self]
        return [self, replace(self, spread=width, mean_strength=width**2)]

    def with_posterior(self, posterior: Posteriors, points: Points) -> Self:
        order = np.argsort(-posterior["weights"].mean, kind="stable")
        means = posterior["means"].mean[order] * points.scale + points.centre
        wisharts = posterior.beliefs()[posterior.variable("precisions")]
        scaled = wisharts.rate[order] / wisharts.degrees[order, np.newaxis, np.newaxis]
        with np.errstate(over="ignore", under="ignore"):
            covariances = scaled * np.outer(points.scale, points.scale)
        arrays = map(frozen, (posterior["weights"].mean[order], means, covariances))
        kept = posterior.only(["weights", "means", "precisions"])
        return replace(
            self, _fitted=_Fitted(next(arrays), next(arrays), next(arrays), points.columns, kept, *points[2:])
        )

    def _found(self) -> _Fitted:
        if self._fitted is None:
            raise QueryError("This mixture is not fitted. sp.learn.fit(mixture, points) returns one that is.")
        return self._fitted

    def _joint_logs(self, data: Any) -> Floats:
        weights, means, covariances, columns, *_ = self._found()
        values = _table(data, columns)[0]
        if values.shape[1] != means.shape[1]:
            raise EvidenceError(f"The points need shape (rows, {means.shape[1]}), and have {np.shape(data)}.")

        def over(rows: Any, seen: Ints) -> Floats:
            precisions, sizes = inverse_and_log_determinant(covariances[:, seen][:, :, seen])
            peaks = log(weights) - (sizes + len(seen) * LOG_TWO_PI) / 2
            return scores(np.array(values[rows].T[seen], order="C"), means[:, seen], precisions, peaks)

        if not np.isnan(values).any():
            return over(slice(None), np.arange(values.shape[1]))
        patterns, owners, counts = np.unique(~np.isnan(values), axis=0, return_inverse=True, return_counts=True)
        logs, groups = np.empty((len(weights), len(values))), np.split(np.argsort(owners), np.cumsum(counts)[:-1])
        for pattern, rows in zip(patterns, groups, strict=True):
            logs[:, rows] = over(rows, np.flatnonzero(pattern))
        return logs

    def _grid(self) -> Any:
        if self._fitted is None:
            return f"GaussianMixture of up to {self.components} components, not fitted", [], []
        names = self._fitted.columns or [f"mean {axis}" for axis in range(self.means.shape[1])]
        rows = (
            [place, weight, *mean] for place, (weight, mean) in enumerate(zip(self.weights, self.means, strict=True))
        )
        return "GaussianMixture", ["component", "weight", *names], rows


def read_points(data: Any) -> Points:
    """The rows that are not wholly blank."""
    values, columns = _table(data)
    values = values[~np.isnan(values).all(axis=1)]
    if not values.size:
        raise EvidenceError("There are no points to fit.")
    for axis in np.flatnonzero(np.isnan(values).all(axis=0))[:1]:
        raise EvidenceError(f"The column {columns[axis] if columns else int(axis)!r} is wholly blank.")
    return Points(values, columns, *units(np.ascontiguousarray(values.T), "points"))


def _table(data: Any, wanted: tuple[str, ...] | None = None) -> tuple[Floats, tuple[str, ...] | None]:
    """An array with a row a point. A frame's columns are matched by name."""
    columns = None
    if hasattr(data, "columns"):
        named = {str(name): name for name in getattr(data, "column_names", None) or data.columns}
        columns = wanted or tuple(named)
        if not named.keys() >= set(columns):
            raise EvidenceError(
                f"The mixture needs the columns {listing(columns)}. The data have {listing(list(named))}."
            )
        data = np.transpose([numbers(data[named[name]], f"The column {name!r}", finite=False) for name in columns])
    values = numbers(data, "The points", finite=False)
    if values.ndim not in (1, 2):
        raise EvidenceError(f"The points need shape (rows, columns), and have {values.shape}.")
    for row in np.argwhere(np.abs(values) == math.inf)[:1]:
        raise EvidenceError(f"Row {row[0]} of the points has an infinite value.")
    return values[:, np.newaxis] if values.ndim == 1 else values, columns
