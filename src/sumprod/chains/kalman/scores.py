"""The gradient of the log-likelihood, from one backward pass that inverts no noise.

A step's pull is the gradient with respect to its predicted mean, and a reading's score is that with respect to its
expected value. With their covariances, and their covariances with the state, they give all the other gradients:

    d process_cov = sum(pull pull' - Cov(pull)) / 2        d transition = sum(pull state' - Cov(pull, state))

and likewise for the readings. Each term has a finite limit under a diffuse start.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.batches import Series, sweep
from sumprod.chains.kalman.covariances import SMOOTH, Trace, of_step
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.passage import Passage
from sumprod.runtime import allocating_kernel, helper, inline


class Moments(NamedTuple):
    """Covariances that are summed over steps."""

    pull: Floats  # (states, states), of the pulls after the first.
    pull_state: Floats  # (states, states), of those with the state before.
    score: Floats  # (readings, readings)
    score_state: Floats  # (readings, states)
    first_pull: Floats  # (states, states). During the pass it is the latest pull's.


class Scores(NamedTuple):
    log_likelihood: float
    means: Floats  # Smoothed. These four have a row for each row of readings.
    pulls: Floats
    scores: Floats
    spent: Flags  # The readings that went to determine diffuse states.
    moments: Moments


@inline
def _add(target: Floats, scale: float, source: Floats) -> None:
    if scale != 0:
        for place in range(len(target)):
            target[place] += scale * source[place]


@helper
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for place in range(len(left)):
        total += left[place] * right[place]
    return total


@helper
def _product(target: Floats, left: Floats, right: Floats) -> None:
    """target = left.T @ right"""
    for row in range(len(target)):
        for place in range(target.shape[1]):
            target[row, place] = 0.0
        for inner in range(len(left)):
            _add(target[row], left[inner, row], right[inner])


@helper
def _transpose(square: Floats) -> None:
    for row in range(len(square)):
        for place in range(row):
            square[row, place], square[place, row] = square[place, row], square[row, place]


@helper
def _remix(rows: Floats, mixing: Floats) -> None:
    """Turn rows for the scores of the independent readings into those of the readings as given."""
    count = len(rows)
    for row in range(count - 1, -1, -1):
        for later in range(row + 1, count):
            _add(rows[row], -mixing[row * count + later], rows[later])


@allocating_kernel
def _pull_back(
    transitions: Floats,
    seen: Flags,
    first: int,
    trace: Trace,
    errors: Floats,
    starts: Ints,
    pull: Floats,
    pull_sources: Floats,
    moments: Moments,
    pulls: Floats,
    scores: Floats,
) -> None:
    """Go back over a trace. `pull` is (states, lanes), and `pull_sources` its covariance with the sources before it."""
    (states, lanes), readings, size = pull.shape, seen.shape[1], trace.weights.shape[1]
    pull_cov, square, moved = moments.first_pull, np.zeros((states, states)), np.zeros((states, lanes))
    # Covariances with the state, and then with the sources of the step before.
    later, pull_joint = np.zeros((states, 2 * size)), np.zeros((states, 2 * size))
    score_joint, score_pull = np.zeros((readings, 2 * size)), np.zeros((readings, states))
    score, score_cov, along = np.zeros((readings, lanes)), np.zeros((readings, readings)), np.zeros(states)
    for done in range(len(trace.slots) - 1, -1, -1):
        step, slot = first + done, trace.slots[done]
        if step < len(seen) - 1:
            transition = transitions[of_step(transitions, step)]
            later.fill(0.0)
            for row in range(states):
                for source in range(states):
                    _add(later[row][:size], pull_sources[row, source], trace.loadings[slot][source * size :])
                    _add(later[row][size:], pull_sources[row, source], trace.links[slot][source * size :])
                _add(moments.pull[row], 1.0, pull_cov[row])
                _add(moments.pull_state[row], 1.0, later[row])
            _product(pull_joint, transition, later)
            _product(square, transition, pull_cov)
            _transpose(square)
            _product(pull_cov, transition, square)
            _product(moved, transition, pull)
            pull.fill(0.0)
            for row in range(states):
                _add(pull[row], 1.0, moved[row])
        score.fill(0.0)
        score_cov.fill(0.0)
        score_joint.fill(0.0)
        score_pull.fill(0.0)
        for reading in range(readings - 1, -1, -1):
            if not seen[step, reading]:
                continue
            gain, direction = trace.gains[slot][2 * size * reading :], trace.directions[slot][size * reading :]
            precision = 1 / trace.variances[slot, reading] if trace.variances[slot, reading] > 0 else 0.0
            for lane in range(lanes):
                score[reading, lane] = precision * errors[starts[lane] + step, reading]
            _add(score_joint[reading], 1.0, gain)
            along.fill(0.0)
            for row in range(states):
                _add(along, gain[row], pull_cov[row])
                _add(score[reading], -gain[row], pull[row])
                _add(score_joint[reading], -gain[row], pull_joint[row])
            score_cov[reading, reading] = precision
            _add(score_pull[reading], -1.0, along)
            for other in range(reading, readings):
                score_cov[reading, other] -= _dot(score_pull[other], gain)
                score_cov[other, reading] = score_cov[reading, other]
                _add(score_pull[other], score_cov[reading, other], direction)
            for row in range(states):
                _add(pull_cov[row], direction[row], score_pull[reading])
                _add(pull_cov[row], -along[row], direction)
                _add(pull[row], direction[row], score[reading])
                _add(pull_joint[row], direction[row], score_joint[reading])
        # Any lack of symmetry would grow with the transition.
        for row in range(states):
            for place in range(row):
                pull_cov[place, row] = pull_cov[row, place]
        _remix(score, trace.mixing[slot])
        _remix(score_joint, trace.mixing[slot])
        _remix(score_cov, trace.mixing[slot])
        _transpose(score_cov)
        _remix(score_cov, trace.mixing[slot])
        for reading in range(readings):
            _add(moments.score[reading], 1.0, score_cov[reading])
            _add(moments.score_state[reading], 1.0, score_joint[reading])
            for lane in range(lanes):
                scores[starts[lane] + step, reading] = score[reading, lane]
        for row in range(states):
            for source in range(states):
                pull_sources[row, source] = pull_joint[row, size + source]
            for lane in range(lanes):
                pulls[starts[lane] + step, row] = pull[row, lane]


def score(system: System, series: Series) -> Scores:
    """The statistics of all the series together."""
    states, readings = len(system.mean), series.values.shape[1]
    pulls, scores = np.empty((len(series.values), states)), np.empty(series.values.shape)
    spent = np.zeros(series.values.shape, bool)

    def visit(passage: Passage, starts: Ints, errors: Floats) -> list[Floats]:
        shapes = (states, states), (states, states), (readings, readings), (readings, states), (states, states)
        moments = Moments(*map(np.zeros, shapes))
        carried = np.zeros((states, len(starts))), np.zeros((states, states))
        for block, trace in passage.traces(backwards=True):
            _pull_back.sized(block.steps * (3 * passage.step_work + passage.mean_work(len(starts))))(
                system.transitions, passage.seen, block.first, trace, errors, starts, *carried, moments, pulls, scores
            )
        if system.spread[-1].min() < 0:
            steps, places = np.nonzero(passage.variances() < 0)
            spent[starts[:, None] + steps, places] = True
        return [len(starts) * moment for moment in moments]

    swept = sweep(system, series, SMOOTH, visit, needs_errors=True)
    moments = Moments(*(np.sum(parts, axis=0) for parts in zip(*swept.found, strict=True)))
    return Scores(float(swept.log_likelihoods.sum()), swept.means, pulls, scores, spent, moments)
