"""Fitting a state-space model by maximum likelihood."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats
from sumprod.chains.kalman.model import StateSpace
from sumprod.chains.kalman.parameters import COVARIANCES, Chart, Slope, conditional, free_entries, slopes
from sumprod.chains.kalman.results import Batch
from sumprod.chains.kalman.scores import score
from sumprod.errors import EvidenceError, SumprodError
from sumprod.learn.climbing import Climb, maximise, warn_unless_converged
from sumprod.model import options
from sumprod.model.fitting import FitReport

# The scales of the coordinates go stale as the model moves, so they are set afresh: soon at first, then less often.
_FIRST_ROUND, _LONGEST_ROUND = 10, 320
# Over a longer step the gradient does not bound the gain: it vanishes, for one, as a variance nears zero.
_SHORT_STEP = 0.01
# The first reading counts as fitted exactly once its variance in some direction is below this share of a later one's.
_COLLAPSED = 1e-12
_UNBOUNDED = (
    "The noise collapsed onto the first reading, where the likelihood has no bound. "
    "Give the model initial_cov='diffuse', or hold its observation matrix."
)


class _Candidate(NamedTuple):
    model: StateSpace
    value: float
    slopes: dict[str, Slope]


class _Round:
    """One climb in the chart around a model. `best` is the highest candidate that it has met."""

    def __init__(
        self, start: _Candidate, chart: Chart, evaluate: Callable[[StateSpace], _Candidate], floor: float, least: float
    ) -> None:
        self._chart, self._evaluate, self._floor, self._least_gain = chart, evaluate, floor, least
        self.best, self._point = start, np.zeros(len(chart.scales))
        self._gradient = chart.gradient(self._point, start.slopes)

    def objective(self, point: Floats) -> tuple[float, Floats]:
        step, level = np.linalg.norm(point - self._point), np.zeros(len(point))
        # So near a maximum a line search would spend dozens of passes over the data on rounding.
        if step < _SHORT_STEP and step * np.linalg.norm(self._gradient) <= self._least_gain:
            return self.best.value, level if step else self._gradient
        try:
            with np.errstate(over="raise", invalid="raise"):
                found = self._evaluate(self._chart.model_at(point))
                gradient = self._chart.gradient(point, found.slopes)
        except (SumprodError, FloatingPointError):
            # The line search needs a finite value to step back from.
            return self._floor, level
        if found.value > self.best.value:
            self.best, self._point, self._gradient = found, point.copy(), gradient
        return (found.value, gradient) if found.value > self._floor else (self._floor, level)


def log_likelihood(model: StateSpace, data: Any, *, controls: Any = None) -> Any:
    """The log density of a series, or of each in a batch. It is `-inf` for one that the model rules out."""
    return model.log_likelihood(data, controls=controls)


def fit(
    model: StateSpace,
    data: Any,
    *,
    controls: Any = None,
    fixed: Any = (),
    diagonal: Any = (),
    max_iterations: int = 2000,
    tolerance: float = 1e-12,
) -> StateSpace:
    """Climb from a model to a maximum of the likelihood of one series or many, by L-BFGS with exact gradients.

    Matrices that vary with time, diffuse states and variances of zero stay as they are. Under a diffuse start, the
    readings that determine the diffuse states are taken as given. If `initial_cov` and `observation_cov` collapse onto
    the first reading, where the likelihood has no bound, the climb starts again with `initial_cov` held. Where that
    cannot help, it stops and warns.

    Parameters
    ----------
    model
        The start.
    data, controls
        As for `StateSpace.smooth`.
    fixed
        The names of arrays to hold, or a dict from a name to True, or to a mask that is True for each entry to hold.
    diagonal
        The names of square matrices of which only the diagonal is fitted.
    max_iterations, tolerance
        It stops when a fresh start raises the log-likelihood by at most `tolerance` times its size.

    Examples
    --------
    >>> import sumprod as sp
    >>> constant = sp.StateSpace(transition=1, process_cov=0, observation=1, observation_cov=1)
    >>> sp.learn.fit(constant, [1, 5, 9], fixed=["transition", "observation"]).observation_cov.round(4).tolist()
    [[16.0]]
    """
    rounds, tolerance = options.limits(max_iterations, tolerance)
    free, series = free_entries(model, fixed, diagonal), model._series(data, controls)
    observations = int((~np.isnan(series.values)).any(axis=1).sum())
    if not observations:
        raise EvidenceError("There are no readings to fit the model to.")

    def evaluate(candidate: StateSpace) -> _Candidate:
        moved = candidate._series(data, controls) if len(series.inputs) else series
        if free.keys() & {"transition", "observation"}:
            return _Candidate(candidate, *conditional(candidate, moved, free))
        found = score(candidate._system, moved)
        return _Candidate(candidate, found.log_likelihood, slopes(found, moved, free))

    start = evaluate(_rescaled(model, free, data, controls))
    best, converged, length = start, not free, _FIRST_ROUND
    history, advice = [best.value] * converged, ""
    may_collapse = free.keys() >= {"initial_cov", "observation_cov"} and not _has_collapsed(start.model)
    while len(history) < rounds and not converged:
        chart, before, size = Chart(best.model, free, best.slopes), best.value, max(abs(best.value), observations)
        this = _Round(best, chart, evaluate, before - 2e3 * size, tolerance / 10 * size)
        climb = maximise(
            this.objective, np.zeros(len(chart.scales)), min(length, rounds - len(history)), tolerance / 10
        )
        best, length = this.best, min(2 * length, _LONGEST_ROUND)
        history += [*climb.history[:-1], best.value]
        converged = bool(tolerance) and best.value - before <= tolerance * size
        if may_collapse and _has_collapsed(best.model):
            # A free observation matrix can undo any initial_cov, by changing the scale of the state.
            if "initial_cov" not in free or "observation" in free:
                converged, advice = False, _UNBOUNDED
                break
            del free["initial_cov"]
            best, converged, length, history = start, False, _FIRST_ROUND, []
    model = best.model
    warn_unless_converged(Climb(model, tuple(history), converged), tolerance, advice)
    parameters = sum(int(entries.sum()) for entries in free.values())
    total = float(np.sum(log_likelihood(model, data, controls=controls)))
    return model.replace(fit_report=FitReport("L-BFGS", converged, tuple(history), total, parameters, observations))


def _has_collapsed(model: StateSpace) -> bool:
    """Whether the first reading has next to no variance in a direction in which the moves give later readings some."""
    transition, process_cov, observation, noise = (
        each if each.ndim == 2 else each[:1].sum(axis=0)
        for each in (model.transition, model.process_cov, model.observation, model.observation_cov)
    )
    later = process_cov
    for _ in range(len(later) - 1):
        later = transition @ later @ transition.T + process_cov
    initial = np.where(np.isfinite(model.initial_cov), model.initial_cov, later)
    first, later = (observation @ cov @ observation.T + noise for cov in (initial, later))
    sds = np.sqrt(np.maximum(first.diagonal(), later.diagonal()))
    scales = np.outer(sds, sds)
    # The margin is for rounding, in directions in which no reading varies.
    excess = (first - _COLLAPSED * later) / np.where(scales > 0, scales, 1)
    return bool(np.linalg.eigvalsh(excess)[0] < -_COLLAPSED / 100)


def _rescaled(model: StateSpace, free: dict[str, Flags], data: Any, controls: Any) -> StateSpace:
    """Bring the free variances to the scale of the data by one factor, if that helps."""
    found = model.innovations(data, controls=controls)
    errors = np.concatenate(
        [each.ravel() for each in found.standardized] if isinstance(found, Batch) else found.standardized
    )
    errors = errors[~np.isnan(errors)]
    factor = float(np.square(errors).mean()) if len(errors) else 0.0
    if not 0 < factor < math.inf:
        return model
    changes = {
        name: getattr(model, name) * np.where(free[name].any(axis=1), factor, 1) for name in free.keys() & COVARIANCES
    }
    scaled = model.replace(**changes)
    return scaled if np.sum(log_likelihood(scaled, data, controls=controls)) > np.sum(found.log_likelihood) else model
