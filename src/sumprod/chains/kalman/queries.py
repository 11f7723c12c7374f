"""The questions about whole series, from checked input to results."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.chains.kalman.batches import Series, Swept, impossible, sweep
from sumprod.chains.kalman.covariances import CANCELLATION, PREDICT, SMOOTH
from sumprod.chains.kalman.matrices import System, applied, decomposed
from sumprod.chains.kalman.passage import NO_ROWS, Passage, expanded, form_for
from sumprod.chains.kalman.results import FILTERED, SMOOTHED, Batch, Estimates, Innovations, Prediction
from sumprod.chains.kalman.rows import LANES
from sumprod.chains.passes import check_fits
from sumprod.chains.results import Simulation
from sumprod.model.results import Report


def _answer(
    series: Series,
    swept: Swept,
    report: Report,
    make: Callable[[slice, Any, float], Estimates],
    kept: Ints,
    **whole: Any,
) -> Any:
    """The result of the one series or of the batch, from `make(its rows, what its group found, log-likelihood)`.

    `kept` is where each series' result would start, were they laid end to end.
    """

    def pick(member: int) -> Estimates:
        rows = slice(*series.starts[member : member + 2])
        return make(rows, swept.found[swept.groups.of_series[member]], swept.log_likelihoods[member])

    return Batch(pick, kept, swept.log_likelihoods, report, **whole) if series.batched else pick(0)


def states(system: System, series: Series, purpose: int) -> Any:
    """Filter or smooth."""
    swept, report = sweep(system, series, purpose), SMOOTHED if purpose == SMOOTH else FILTERED
    means, covs, groups = frozen(swept.means), frozen(swept.covs), swept.groups
    if not series.batched:
        return Estimates(means, covs, swept.log_likelihoods[0], report)
    swept.found[:] = [covs[start:end] for start, end in pairwise(groups.step_starts.tolist())]
    count, steps = len(groups.members), set(map(len, swept.found))
    whole: dict[str, Any] = {}
    if len(steps) == 1:
        whole["mean"] = means.reshape(count, *swept.found[0].shape[:2])
        if len(swept.found) in (1, count):
            each = covs.reshape(len(swept.found), *swept.found[0].shape)
            whole["cov"] = np.broadcast_to(each, (count, *each.shape[1:]))
            whole["variance"] = whole["cov"].diagonal(0, 2, 3)
    else:
        whole["mean"] = [means[start:end] for start, end in pairwise(series.starts.tolist())]
        whole["cov"] = [swept.found[group] for group in groups.of_series.tolist()]
    return _answer(
        series,
        swept,
        report,
        lambda rows, own, total: Estimates(means[rows], own, total, report),
        series.starts,
        **whole,
    )


def reading_covariances(loadings: Floats, weights: Floats, observations: Floats, noise: Floats) -> Floats:
    """The covariance of the readings for each of a stack of states, given as square loadings and weights."""
    count, size = weights.shape
    readings, states = observations.shape[-2:]
    of_states, side = loadings.reshape(count, size, size)[:, :, :states], max(size, readings)
    mapped = of_states @ observations.mT
    mapped[np.abs(mapped) < CANCELLATION * (np.abs(of_states) @ np.abs(observations.mT))] = 0
    square, longer = np.zeros((count, side, side)), np.zeros((count, side))
    square[:, :size, :readings], longer[:, :size] = mapped, weights
    return expanded(square.reshape(count, -1), longer, readings) + noise


def _predicted_readings(passage: Passage) -> Floats:
    steps, readings = passage.seen.shape
    check_fits((steps, readings, readings), "the covariances of the readings")
    covs = np.empty((steps, readings, readings))
    for block, trace in passage.traces():
        run = slice(block.first, block.first + block.steps)
        # Where these vary, each step has a slot of its own.
        observations, noise = (each[run] if len(each) > 1 else each for each in passage.system[2:4])
        covs[run] = reading_covariances(trace.loadings, trace.weights, observations, noise)[trace.slots]
    return covs


def predictions(system: System, series: Series, last: int | None = None) -> Any:
    """Each reading given those before it, for every step or for the last few."""

    def tail(array: Floats) -> Floats:
        return array if last is None else array[len(array) - last :].copy()

    swept = sweep(system, series, PREDICT, lambda one, *_: (tail(one.covariances()), tail(_predicted_readings(one))))
    expected = applied(system.observations, swept.means, series.starts) + (series.shifts if len(series.shifts) else 0)

    def make(rows: slice, covs: tuple[Floats, Floats], total: float) -> Prediction:
        return Prediction(tail(expected[rows]), covs[1], Estimates(tail(swept.means[rows]), covs[0], total, FILTERED))

    kept = series.starts if last is None else np.arange(len(series.starts)) * last
    return _answer(series, swept, FILTERED, make, kept)


def innovations(system: System, series: Series) -> Any:
    swept = sweep(system, series, PREDICT, lambda one, *_: (_predicted_readings(one), one.variances()), True)
    errors = series.values - applied(system.observations, swept.means, series.starts)

    def make(rows: slice, found: tuple[Floats, Floats], total: float) -> Innovations:
        covs, variances = found
        return Innovations(
            errors[rows], covs, swept.errors[rows] / np.sqrt(np.where(variances > 0, variances, np.nan)), total
        )

    return _answer(series, swept, FILTERED, make, series.starts)


def paths(system: System, series: Series, count: int, random: np.random.Generator) -> list[Floats]:
    """Draws of each series' states given its readings, (count, steps, states)."""
    states, drawn = len(system.mean), []
    check_fits((3, count, len(series.values), states), "the draws and their working copies")
    errors = np.zeros(series.values.shape) if system.is_exact else NO_ROWS
    for member in range(len(series.starts) - 1):
        start, steps = series.starts[member : member + 1], int(series.starts[member + 1] - series.starts[member])
        seen = ~np.isnan(series.values[start[0] : start[0] + steps])
        passage = Passage(system, seen, SMOOTH, form_for(system, steps * count))
        _, trails = passage.forward(series.values, series.pushes, start, NO_ROWS, errors)
        if system.is_exact:
            impossible(passage, series, start, errors, refuse=True)
        flat = np.empty((count * steps, states))
        for low in range(0, count if steps else 0, LANES):
            passage.backward(trails, np.arange(low, min(low + LANES, count)) * steps, flat, random)
        drawn.append(flat.reshape(count, steps, states))
    return drawn


def simulation(system: System, blanks: Series, count: int, random: np.random.Generator) -> Simulation:
    """Draw states and readings, with a first axis over `count` series. `blanks` has one series, or one for each."""
    steps, readings, given = int(blanks.starts[1]), blanks.values.shape[1], len(blanks.starts) - 1
    check_fits((3, count, steps, readings), "the draws and their working copies")
    each = paths(system, blanks, count // given, random)
    drawn = each[0] if given == 1 else np.concatenate(each)
    starts: Ints = np.arange(count + 1) * steps
    loadings, weights = decomposed(system.observation_covs)
    roots = loadings.mT * np.sqrt(weights)[:, None, :]
    values = applied(roots, random.standard_normal((count * steps, readings)), starts)
    values += applied(system.observations, drawn.reshape(count * steps, len(system.mean)), starts)
    shifts = blanks.shifts.reshape(given, steps, readings) if len(blanks.shifts) else 0
    return Simulation(frozen(drawn), frozen(values.reshape(count, steps, readings) + shifts))
