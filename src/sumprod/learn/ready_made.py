"""Fitting the ready-made models, each of which writes a `Model` for variational message passing."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.gaussian import log_density
from sumprod.apps.mixture import GaussianMixture, read_points
from sumprod.apps.recommender import Recommender, read_columns, read_ratings
from sumprod.errors import QueryError
from sumprod.learn.climbing import Climb, best_of, warn_unless_converged
from sumprod.model.fitting import FitReport
from sumprod.variational.model import Model
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.vmp import VariationalEngine
from sumprod.variational.vmp.beliefs import ImproperError

_WIDEST = 1e305
_FLATTEST = 1e-14  # A correlation matrix with an eigenvalue below this is singular, to rounding.
_METHOD = "variational message passing"
_TOLERANCES = {GaussianMixture: 1e-8, Recommender: 1e-6}


def fit(
    model: GaussianMixture | Recommender,
    data: Any,
    items: Any = None,
    ratings: Any = None,
    *,
    max_iterations: int = 2000,
    tolerance: float | None = None,
    restarts: int = 1,
    seed: Any = 0,
) -> GaussianMixture | Recommender:
    """The report's `history` is the lower bound on the log evidence, in the data's own units."""
    if tolerance is None:
        tolerance = next(value for kind, value in _TOLERANCES.items() if isinstance(model, kind))

    def climb(program: Model) -> Climb[Posteriors]:
        def attempt(stream: np.random.Generator) -> Climb[Posteriors]:
            history = []
            for step in VariationalEngine(
                program, max_iterations=max_iterations, tolerance=tolerance, seed=stream
            ).steps():
                history.append(float(step.log_z))
            return Climb(step.beliefs, tuple(history), step.beliefs.report.converged)

        return best_of(restarts, seed, attempt)

    fitted: GaussianMixture | Recommender
    if isinstance(model, GaussianMixture):
        _refuse_more(items, ratings)
        points = read_points(data)
        scaled = (points.values - points.centre) / points.scale
        try:
            runs = [climb(each.to_model(scaled)) for each in model.candidates(scaled)]
        except ImproperError:
            raise _collapse(model) from None
        best = max(runs, key=lambda run: run.history[-1])
        fitted = model.with_posterior(best.point, points)
        _check_covariances(fitted)
        logs, (count, dimension) = fitted.log_density(points.values), points.values.shape
        in_use = max(int((fitted.weights * count > 1).sum()), 1)
        parameters = in_use * (1 + dimension + dimension * (dimension + 1) // 2) - 1
        rescaling = float((~np.isnan(points.values)).sum(axis=0) @ np.log(points.scale))
    else:
        rated = read_ratings(data, items, ratings)
        best = climb(model.to_model(rated))
        fitted = model.with_posterior(best.point, rated)
        predicted = fitted.predict_codes(rated.users, rated.items)
        logs = log_density(rated.values - predicted.mean, predicted.variance)
        parameters = (len(rated.user_names) + len(rated.item_names)) * (1 + fitted.rank) - fitted.rank**2
        rescaling = len(logs) * math.log(rated.scale)
    warn_unless_converged(best, tolerance)
    history = tuple(bound - rescaling for bound in best.history)
    return replace(
        fitted, fit_report=FitReport(_METHOD, best.converged, history, float(logs.sum()), parameters, len(logs))
    )


def log_likelihood(model: GaussianMixture | Recommender, data: Any, items: Any = None, ratings: Any = None) -> Floats:
    if isinstance(model, GaussianMixture):
        _refuse_more(items, ratings)
        return model.log_density(data)
    users, items, values = read_columns(data, items, ratings)
    predicted = model.predict(users, items)
    return np.nan_to_num(log_density(values - predicted.mean, predicted.variance))


def _refuse_more(items: Any, ratings: Any) -> None:
    if items is not None or ratings is not None:
        raise QueryError("A mixture takes one table of points, with a row for each.")


def _check_covariances(mixture: GaussianMixture) -> None:
    variances = np.diagonal(mixture.covariances, 0, 1, 2)
    if not ((variances > 1 / _WIDEST) & (variances < _WIDEST)).all():
        raise QueryError(
            f"With spread={mixture.spread or 1:g}, a component's variance in the data's units is past the range of "
            "floating point. Bring spread nearer to 1, or rescale the points."
        )
    sds = np.sqrt(variances)
    if np.linalg.eigvalsh(mixture.covariances / sds[:, :, np.newaxis] / sds[:, np.newaxis]).min() < _FLATTEST:
        raise _collapse(mixture)


def _collapse(mixture: GaussianMixture) -> QueryError:
    return QueryError(
        f"With spread={mixture.spread or 1:g}, a component has collapsed onto a line or a plane, so its covariance is "
        "singular. Raise spread, or leave it unset, or drop the columns that others determine."
    )
