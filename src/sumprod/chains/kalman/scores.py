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
from sumprod.chains.kalman.rows import zeroed
from sumprod.runtime import at, helper, inline, kernel

# Covariances that change by less than this, each at its own scale, have settled.
_SETTLED = 2.0**-44


class Moments(NamedTuple):
    """Covariances that are summed over steps."""

    pull: Floats  # (states, states), of the pulls after the first.
    pull_state: Floats  # (states, states), of those with the state before.
    score: Floats  # (readings, readings)
    score_state: Floats  # (readings, states)
    first_pull: Floats  # (states, states). During the pass it is the latest pull's.


class _Scratch(NamedTuple):
    """A joint is a covariance with the state, and then with the sources of the step before."""

    later: Floats  # (states, 2 * size), the joint of the next step's pull.
    pull_joint: Floats  # (states, 2 * size)
    score_joint: Floats  # (readings, 2 * size)
    score_pull: Floats  # (readings, states)
    score_cov: Floats  # (readings, readings)
    square: Floats  # (states, states)
    along: Floats  # (states,)
    cov_before: Floats  # (states, states). This and the next are from the step that was taken last.
    sources_before: Floats  # (states, states)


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


@kernel
def _pull_back_means(
    transitions: Floats,
    seen: Flags,
    first: int,
    trace: Trace,
    errors: Floats,
    starts: Ints,
    pulls: Floats,
    scores: Floats,
) -> None:
    """Go back over a trace, for the series that begin at the rows `starts`. `scores` has a last axis of length one."""
    states, readings, size = pulls.shape[1], seen.shape[1], trace.weights.shape[1]
    for start in starts:
        for done in range(len(trace.slots) - 1, -1, -1):
            step, slot, pull = first + done, trace.slots[done], pulls[at(start + first + done)]
            zeroed(pull)
            if step < len(seen) - 1:
                transition, later = transitions[of_step(transitions, step)], pulls[at(start + step + 1)]
                for row in range(states):
                    for place in range(states):
                        pull[at(place)] += later[at(row)] * transition[at(row), at(place)]
            for reading in range(readings - 1, -1, -1):
                score, variance = 0.0, trace.variances[slot, reading]
                if seen[step, reading]:
                    score = errors[start + step, reading] / variance if variance > 0 else 0.0
                    score -= _dot(pull, trace.gains[slot][2 * size * reading :])
                    _add(pull, score, trace.directions[slot][size * reading :])
                scores[start + step, reading, 0] = score
            _remix(scores[start + step], trace.mixing[slot])


@helper
def _catch_up(before: Floats, now: Floats, pull_cov: Floats, variances: Floats) -> bool:
    """Copy covariances of the pull with things that have these variances, and tell whether they had settled."""
    has_settled = True
    for row in range(len(now)):
        for place in range(len(now)):
            change = now[row, place] - before[row, place]
            has_settled &= change * change <= _SETTLED**2 * pull_cov[row, row] * variances[place]
            before[row, place] = now[row, place]
    return has_settled


@kernel
def _pull_back_covariances(
    transitions: Floats,
    seen: Flags,
    first: int,
    trace: Trace,
    pull_sources: Floats,
    moments: Moments,
    scratch: _Scratch,
) -> None:
    """Go back over a trace. `pull_sources` is the pull's covariance with the sources before it."""
    states, readings, size, pull_cov = len(pull_sources), seen.shape[1], trace.weights.shape[1], moments.first_pull
    later, pull_joint, score_joint, score_pull, score_cov, square, along, cov_before, sources_before = scratch
    done = len(trace.slots) - 1
    while done >= 0:
        step, slot = first + done, trace.slots[done]
        if step < len(seen) - 1:
            transition = transitions[of_step(transitions, step)]
            for row in range(states):
                zeroed(later[row])
                for source in range(states):
                    _add(later[row][:size], pull_sources[row, source], trace.loadings[slot][source * size :])
                    _add(later[row][size:], pull_sources[row, source], trace.links[slot][source * size :])
                _add(moments.pull[row], 1.0, pull_cov[row])
            _product(pull_joint, transition, later)
            _product(square, transition, pull_cov)
            _transpose(square)
            _product(pull_cov, transition, square)
        for reading in range(readings):
            zeroed(score_cov[reading])
            zeroed(score_joint[reading])
            zeroed(score_pull[reading])
        for reading in range(readings - 1, -1, -1):
            if not seen[step, reading]:
                continue
            gain, direction = trace.gains[slot][2 * size * reading :], trace.directions[slot][size * reading :]
            _add(score_joint[reading], 1.0, gain)
            zeroed(along)
            for row in range(states):
                _add(along, gain[row], pull_cov[row])
                _add(score_joint[reading], -gain[row], pull_joint[row])
            score_cov[reading, reading] = (
                1 / trace.variances[slot, reading] if trace.variances[slot, reading] > 0 else 0.0
            )
            _add(score_pull[reading], -1.0, along)
            for other in range(reading, readings):
                score_cov[reading, other] -= _dot(score_pull[other], gain)
                score_cov[other, reading] = score_cov[reading, other]
                _add(score_pull[other], score_cov[reading, other], direction)
            for row in range(states):
                _add(pull_cov[row], direction[row], score_pull[reading])
                _add(pull_cov[row], -along[row], direction)
                _add(pull_joint[row], direction[row], score_joint[reading])
        for row in range(states):
            # Any lack of symmetry would grow with the transition.
            for place in range(row):
                pull_cov[place, row] = pull_cov[row, place]
            for source in range(states):
                pull_sources[row, source] = pull_joint[row, size + source]
            along[row] = pull_cov[row, row]
        _remix(score_joint, trace.mixing[slot])
        _remix(score_cov, trace.mixing[slot])
        _transpose(score_cov)
        _remix(score_cov, trace.mixing[slot])
        # Once these have settled, the earlier steps of the slot would add just what this one does.
        has_settled = _catch_up(cov_before, pull_cov, pull_cov, along)
        has_settled &= _catch_up(sources_before, pull_sources, pull_cov, trace.weights[slot])
        times = 1
        while has_settled and done < len(trace.slots) - 1 and times <= done and trace.slots[done - times] == slot:
            times += 1
        for row in range(states):
            _add(moments.pull[row], times - 1.0, pull_cov[row])
            _add(moments.pull_state[row], float(times), later[row])
        for reading in range(readings):
            _add(moments.score[reading], float(times), score_cov[reading])
            _add(moments.score_state[reading], float(times), score_joint[reading])
        done -= times


def score(system: System, series: Series) -> Scores:
    """The statistics of all the series together."""
    states, readings = len(system.mean), series.values.shape[1]
    pulls, scores = np.empty((len(series.values), states)), np.empty(series.values.shape)
    spent = np.zeros(series.values.shape, bool)

    def visit(passage: Passage, starts: Ints, errors: Floats) -> list[Floats]:
        square, mixed, joint = (states, states), (readings, states), 2 * passage.size
        moments = Moments(*map(np.zeros, [square, square, (readings, readings), mixed, square]))
        shapes = [(states, joint), (states, joint), (readings, joint), mixed, (readings, readings), square, (states,)]
        scratch, pull_sources = _Scratch(*map(np.zeros, [*shapes, square, square])), np.zeros(square)
        for block, trace in passage.traces(backwards=True):
            given = system.transitions, passage.seen, block.first, trace
            _pull_back_covariances.sized(3 * block.steps * passage.sizes.step_work)(
                *given, pull_sources, moments, scratch
            )
            run = _pull_back_means.sized(2 * block.steps * len(starts) * passage.sizes.mean_work)
            run(*given, errors, starts, pulls, scores.reshape(-1, readings, 1))
        if system.spread[-1].min() < 0:
            steps, places = np.nonzero(passage.variances() < 0)
            spent[starts[:, None] + steps, places] = True
        return [len(starts) * moment for moment in moments]

    swept = sweep(system, series, SMOOTH, visit, needs_errors=True)
    moments = Moments(*(np.sum(parts, axis=0) for parts in zip(*swept.found, strict=True)))
    return Scores(float(swept.log_likelihoods.sum()), swept.means, pulls, scores, spent, moments)
