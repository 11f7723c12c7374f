"""Short series, taken through all the recursions in one compiled call."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.covariances import (
    CANCELLATION,
    FILTER,
    SMOOTH,
    Trace,
    expand_each,
    filter_covariances,
    smooth_covariances,
)
from sumprod.chains.kalman.factored import any_flat
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.means import filter_means, smooth_means
from sumprod.chains.kalman.rows import GENERAL, LANES, Form, space_for, zeroed
from sumprod.runtime import allocating_kernel, helper, wide

NO_OVERFLOW = -1


class Groups(NamedTuple):
    """The series of a batch, grouped by their length and their blanks."""

    of_series: Ints
    members: Ints  # Group g is members[member_starts[g] : member_starts[g + 1]].
    member_starts: Ints
    step_starts: Ints  # Where each group's steps begin, with one series of each laid end to end.


@helper
def _is_finite(numbers: Floats) -> bool:
    total = 0.0
    for row in numbers:
        for number in row:
            total += 0 * number
    return total == 0


@helper
def _covariances(
    flat_form: Form,
    form: Form,
    system: System,
    seen: Flags,
    spread: Floats,
    whole: Trace,
    purpose: int,
    covs: Floats,
    space: Floats,
) -> float:
    """Trace one pattern of blanks from `spread`, fill `covs` if it has rows, and give the log-likelihood's constant."""
    (transitions, process_covs, observations, noise), size = system[:4], spread.shape[1]
    states, steps, zero, arrays = len(system.mean), len(seen), wide(0), whole[1:]
    # The head is the steps that have flat sources, which only the general form takes.
    is_flat, head, slot, constant = any_flat(spread[size]), zero, zero, 0.0
    if is_flat:
        trace = Trace(whole.slots[:steps], *arrays)
        head, slot, constant = filter_covariances(
            flat_form,
            transitions,
            process_covs,
            observations,
            noise,
            seen,
            zero,
            spread,
            trace,
            zero,
            purpose,
            CANCELLATION,
            is_flat,
            space,
        )
    flat, proper = Trace(whole.slots[:head], *arrays), Trace(whole.slots[head:steps], *arrays)
    # This never stops early. A literal False would have the helper compiled a second time.
    constant += filter_covariances(
        form,
        transitions,
        process_covs,
        observations,
        noise,
        seen,
        head,
        spread,
        proper,
        slot,
        purpose,
        0.0,
        head < 0,
        space,
    )[2]
    if not _is_finite(spread[size:]):
        return math.nan
    if len(covs) and purpose == SMOOTH:
        for row in range(size):
            zeroed(spread[row])
            spread[row, row] = 1.0
        smooth_covariances(form, proper, states, spread, covs[head:], 0.0, space)
        smooth_covariances(flat_form, flat, states, spread, covs, CANCELLATION, space)
    elif len(covs):
        expand_each(flat_form, whole.loadings, whole.weights, flat.slots, states, covs, space)
        expand_each(form, whole.loadings, whole.weights, proper.slots, states, covs[head:], space)
    return constant


@allocating_kernel
def walk(
    flat_form: Form,
    form: Form,
    system: System,
    start: Floats,
    values: Floats,
    seen: Flags,
    pushes: Floats,
    series_starts: Ints,
    groups: Groups,
    chosen: Ints,
    room: Trace,
    purpose: int,
    means: Floats,
    covs: Floats,
    log_likelihoods: Floats,
) -> int:
    """Answer for the chosen groups, in a model with no exact readings. `means` and `covs` may have no rows.

    `flat_form` must be the general one under a diffuse start, and is otherwise `form`, which saves compiling both.
    `start` is the padded spread of the first state, and `room` can hold the longest trace. The result is NO_OVERFLOW,
    or the length of a series whose numbers overflow.
    """
    size, states, zero, nothing = start.shape[1], len(system.mean), wide(0), means[:0]
    space = np.empty(space_for(size, values.shape[1]))
    for group in chosen:
        members = groups.members[groups.member_starts[group] : groups.member_starts[group + 1]]
        first, stop = series_starts[members[0]], series_starts[members[0] + 1]
        steps, pattern, own = stop - first, seen[first:stop], covs[groups.step_starts[group] :]
        constant = _covariances(flat_form, form, system, pattern, start.copy(), room, purpose, own, space)
        trace = Trace(room.slots[:steps], *room[1:])
        for low in range(0, len(members), LANES):
            lanes = min(LANES, len(members) - low)
            starts, carried, squares = np.empty(lanes, np.int64), np.empty((states, lanes)), np.zeros(lanes)
            trail = np.empty((steps, 2 * size * lanes * (purpose == SMOOTH)))
            for lane in range(lanes):
                starts[lane] = series_starts[members[low + lane]]
                for row in range(states):
                    carried[row, lane] = system.mean[row]
            filter_means(
                form,
                system.transitions,
                pattern,
                zero,
                trace,
                values,
                pushes,
                starts,
                carried,
                purpose,
                means,
                trail,
                nothing,
                squares,
                space,
            )
            if not (math.isfinite(constant) and _is_finite(carried)):
                return steps
            for lane in range(lanes):
                log_likelihoods[members[low + lane]] = constant - squares[lane] / 2
            if purpose == SMOOTH:
                smooth_means(form, zero, trace, trail, starts, np.zeros((size, lanes)), means, space)
    return wide(NO_OVERFLOW)


@allocating_kernel
def advance(state: Floats, matrix: Floats, cov: Floats, given: Floats, is_move: bool, is_exact: bool) -> float:
    """Make one move or take one reading, as the last step of a series of two steps or of one.

    `state` is a padded spread and then a row of means, and is brought up to date. `matrix` and `cov` are stacks of one.
    For a move, `given` is the push, or has no rows. Otherwise it is the reading, as a row, and is left with the error
    of each entry that had no variance. The result is the reading's log density, or NaN if the numbers overflow.
    """
    size, states, zero, first = state.shape[1], matrix.shape[2], wide(0), wide(is_move)
    readings, spread, purpose = 0 if is_move else given.shape[1], state[: size + 1], wide(FILTER)
    nothing, space = np.empty((1, 0)), np.empty(space_for(size, readings))
    seen, errors, squares = np.empty((2, readings), np.bool_), np.zeros((2, readings)), np.zeros(1)
    carried, starts, tolerance = np.empty((states, 1)), np.zeros(1, np.int64), CANCELLATION * is_exact
    for reading in range(readings):
        seen[0, reading] = given[0, reading] == given[0, reading]
    for row in range(states):
        carried[row, 0], tolerance = state[size + 1, row], tolerance if spread[size, row] > 0 else CANCELLATION
    trace = Trace(
        np.empty(1, np.int64),
        np.empty((1, size * size)),
        np.empty((1, size)),
        nothing,
        nothing,
        nothing,
        np.empty((1, readings * readings)),
        np.empty((1, readings * size)),
        np.empty((1, 2 * readings * size)),
        np.empty((1, readings)),
    )
    observation = np.empty((1, 0, states)) if is_move else matrix
    values, pushes, unkept = errors if is_move else given, given if is_move else nothing[:0], nothing[:0]
    constant = filter_covariances(
        GENERAL, matrix, cov, observation, cov, seen, first, spread, trace, zero, purpose, tolerance, is_move, space
    )[2]
    filter_means(
        GENERAL,
        matrix,
        seen,
        first,
        trace,
        values,
        pushes,
        starts,
        carried,
        purpose,
        unkept,
        unkept,
        errors,
        squares,
        space,
    )
    for row in range(states):
        state[size + 1, row] = carried[row, 0]
    for reading in range(readings):
        given[0, reading] = errors[0, reading] * (trace.variances[0, reading] == 0)
    return constant - squares[0] / 2 if math.isfinite(constant) and _is_finite(state[size:]) else math.nan
