"""The covariance recursions. They depend on which readings are blank, and not on the values of the others.

The forward pass filters the state together with the sources of the step before. That gives

    sources before = offsets + sources now @ links + rest

in which `rest` is independent of all later readings. The smoother runs that equation backwards. It inverts nothing
and subtracts nothing, so singular noise needs no special care.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.factored import absorb, any_flat, decompose, expand, observe, repeats
from sumprod.chains.kalman.rows import Form, add_row, at, clear, copy, known
from sumprod.runtime import allocating_kernel, helper, inline, kernel, wide

# What a pass is for: the state after each reading, before it, or given all readings.
FILTER, PREDICT, SMOOTH = 0, 1, 2
_LOG_TWO_PI = math.log(2 * math.pi)


class Trace(NamedTuple):
    """What the forward pass leaves. Steps that repeat share a slot, and each other array has a flat row a slot.

    States are padded to `size`. The `readings` numbers of a step are taken in turn, with their noise made independent.
    """

    slots: Ints  # (steps,)
    loadings: Floats  # (size, size), of the state.
    weights: Floats  # (size,)
    links: Floats  # (size, size). This and the next two are kept only for smoothing.
    rest: Floats  # (size, size)
    rest_weights: Floats  # (size,)
    mixing: Floats  # (readings, readings), the loadings of the noise in the readings that are there.
    directions: Floats  # (readings, size), the rows of the observation matrix with that mixing undone.
    gains: Floats  # (readings, 2 * size), of the state and then of the offsets.
    variances: Floats  # (readings,), of each innovation, as weights. Zero for a blank.


@inline
def of_step(stack: Floats, step: int) -> int:
    """The place of a step's matrix, in a stack that has one for each step or one for all."""
    return step if len(stack) > 1 else 0


@helper
def _load_move(transition: Floats, process_cov: Floats, turned: Floats, noise: Floats, weights: Floats) -> None:
    states, size = len(transition), len(weights)
    for row in range(states):
        for place in range(states):
            turned[at(place * size + row)] = transition[row, place]
            noise[at(2 * size * row + place)] = process_cov[row, place]
    decompose(noise, 2 * size, weights, states)


@inline
def _load_reading(
    observation: Floats, cov: Floats, seen: Flags, mixing: Floats, noise: Floats, directions: Floats, size: int
) -> None:
    """Make the noise of the readings that are there independent."""
    readings, states = observation.shape
    for row in range(readings):
        for place in range(row, readings):
            mixing[at(row * readings + place)] = cov[at(row), at(place)] * (seen[at(row)] & seen[at(place)])
    decompose(mixing, readings, noise, readings)
    for row in range(readings):
        for place in range(states):
            directions[at(row * size + place)] = observation[at(row), at(place)]
        for earlier in range(row):
            slope = mixing[at(earlier * readings + row)]
            if slope != 0:
                add_row(directions, row * size, -slope, directions, earlier * size, size, 2.0**-46)


@inline
def _keep(
    form: Form, loadings: Floats, kept_weights: Floats, table: Floats, weights: Floats, half: int, size: int
) -> None:
    size = known(form, size)
    for row in range(size):
        form.move(form, loadings, row * size, table, (2 * row + half) * size, size)
    form.move(form, kept_weights, wide(0), weights, wide(0), size)


@allocating_kernel
def filter_covariances(
    form: Form,
    transitions: Floats,
    process_covs: Floats,
    observations: Floats,
    observation_covs: Floats,
    seen: Flags,
    first: int,
    spread: Floats,
    trace: Trace,
    purpose: int,
    tolerance: float,
    stops_when_proper: bool,
) -> tuple[int, int, float]:
    """Filter from step `first`, for as many steps as the trace holds. Step zero has no transition before it.

    `spread` is the state's loadings with its weights as a last row, and is brought up to date. The result is the number
    of steps, the number of slots, and the part of the log-likelihood that does not depend on the readings' values.
    """
    size = known(form, spread.shape[1])
    readings, states = observations.shape[1:]
    width, zero, one = 2 * size if purpose == SMOOTH else size, wide(0), wide(1)
    # Separate arrays, so that the compiler can tell that they do not overlap.
    table, rows, noise = np.zeros(2 * size * size), np.zeros(2 * size * size), np.zeros(2 * size * size)
    weights, row_weights, noise_weights = np.zeros(size), np.zeros(size), np.zeros(size)
    turned, before, column, gain = np.zeros(size * size), np.zeros(size * size), np.zeros(4 * size), np.zeros(2 * size)
    mixing, directions, reading_noise = np.zeros(readings**2), np.zeros(readings * size), np.zeros(readings)
    weights_before, identity = np.zeros(size), np.zeros(size * size)
    for row in range(size):
        copy(table, 2 * size * row, spread[row], zero, size)
        identity[row * size + row] = 1.0
    copy(weights, zero, spread[size], zero, size)
    moves_vary = len(transitions) > 1 or len(process_covs) > 1
    readings_vary = len(observations) > 1 or len(observation_covs) > 1
    slot, steps, is_steady, constant, total = -1, 0, False, 0.0, 0.0
    while steps < len(trace.slots):
        step = first + steps
        is_new = steps == 0 or readings_vary
        if not is_new:
            for reading in range(readings):
                is_new |= seen[at(step), at(reading)] != seen[at(step - 1), at(reading)]
        if is_new or not is_steady:
            slot += 1
            _keep(form, before, weights_before, table, weights, zero, size)
            if step > 0:
                if moves_vary or steps == 0 or step == 1:
                    transition = transitions[of_step(transitions, step - 1)]
                    _load_move(transition, process_covs[of_step(process_covs, step - 1)], turned, noise, noise_weights)
                form.multiply(form, rows, 2 * size, before, size, turned, size, tolerance)
                for row in range(size):
                    form.move(form, rows, (2 * row + 1) * size, identity, row * size, size)
                form.move(form, row_weights, zero, weights, zero, size)
                form.move(form, table, zero, noise, zero, 2 * size * size)
                form.move(form, weights, zero, noise_weights, zero, size)
                absorb(form, table, weights, rows, row_weights, column, size, 2 * size, states, width, tolerance)
            if purpose == PREDICT:
                _keep(form, trace.loadings[slot], trace.weights[slot], table, weights, zero, size)
            if is_new:
                observation = observations[of_step(observations, step)]
                cov = observation_covs[of_step(observation_covs, step)]
                _load_reading(observation, cov, seen[step], mixing, reading_noise, directions, size)
            constant = 0.0
            for reading in range(readings):
                variance = 0.0
                if seen[at(step), at(reading)]:
                    form.project(form, column, table, directions, reading * size, size, tolerance)
                    own = reading_noise[reading]
                    variance = observe(form, table, weights, column, gain, own, size, width, tolerance)
                    form.move(form, trace.gains[slot], 2 * size * reading, gain, zero, 2 * size)
                    if variance != 0:
                        constant -= 0.5 * (math.log(abs(variance)) + (_LOG_TWO_PI if variance > 0 else 0.0))
                trace.variances[slot, reading] = variance
            copy(trace.mixing[slot], zero, mixing, zero, readings**2)
            form.move(form, trace.directions[slot], zero, directions, zero, readings * size)
            if purpose != PREDICT:
                _keep(form, trace.loadings[slot], trace.weights[slot], table, weights, zero, size)
            if purpose == SMOOTH:
                _keep(form, trace.links[slot], trace.weights[slot], table, weights, one, size)
                _keep(form, trace.rest[slot], trace.rest_weights[slot], rows, row_weights, one, size)
            is_steady = step > 0 and not moves_vary and repeats(table, 2 * size, weights, before, weights_before, size)
        trace.slots[steps] = slot
        total += constant
        steps += 1
        if stops_when_proper and not any_flat(weights):
            break
    for row in range(size):
        copy(spread[row], zero, table, 2 * size * row, size)
    copy(spread[size], zero, weights, zero, size)
    return steps, slot + 1, total


@allocating_kernel
def smooth_covariances(form: Form, trace: Trace, states: int, spread: Floats, covs: Floats, tolerance: float) -> None:
    """Go back over a trace, and fill a flat row of `covs` for each step.

    `spread` is that of the last step's sources given all readings, and becomes that of the sources before the first.
    """
    size, zero = known(form, spread.shape[1]), wide(0)
    table, before, rows = np.zeros(size * size), np.zeros(size * size), np.zeros(2 * size * size)
    weights, weights_before, row_weights = np.zeros(size), np.zeros(size), np.zeros(2 * size)
    loadings, spare, square = np.zeros(size * size), np.zeros(size * size), np.zeros(size * size)
    column, identity = np.zeros(5 * size), np.zeros(size * size)
    for row in range(size):
        copy(table, size * row, spread[row], zero, size)
        identity[row * size + row] = 1.0
    copy(weights, zero, spread[size], zero, size)
    is_steady = False
    for step in range(len(trace.slots) - 1, -1, -1):
        slot = trace.slots[step]
        if is_steady and slot == trace.slots[step + 1]:
            copy(covs[step], zero, covs[step + 1], zero, states * states)
            continue
        form.move(form, before, zero, table, zero, size * size)
        form.move(form, weights_before, zero, weights, zero, size)
        form.multiply(form, loadings, size, before, size, trace.loadings[slot], size, tolerance)
        expand(form, covs[step], states, loadings, weights, spare, square, size)
        form.multiply(form, rows, size, before, size, trace.links[slot], size, tolerance)
        form.move(form, rows, size * size, trace.rest[slot], zero, size * size)
        form.move(form, row_weights, zero, weights, zero, size)
        form.move(form, row_weights, size, trace.rest_weights[slot], zero, size)
        form.move(form, table, zero, identity, zero, size * size)
        clear(weights, zero, size)
        absorb(form, table, weights, rows, row_weights, column, 2 * size, size, states, size, tolerance)
        is_steady = repeats(table, size, weights, before, weights_before, size)
    for row in range(size):
        copy(spread[row], zero, table, size * row, size)
    copy(spread[size], zero, weights, zero, size)


@allocating_kernel
def expand_each(form: Form, loadings: Floats, weights: Floats, shown: int, covs: Floats) -> None:
    """Write out the covariance of each flat row of square loadings."""
    size = known(form, weights.shape[1])
    spare, square = np.zeros(size * size), np.zeros(size * size)
    for slot in range(len(covs)):
        expand(form, covs[slot], shown, loadings[slot], weights[slot], spare, square, size)


@kernel
def decompose_each(matrices: Floats, weights: Floats) -> None:
    """Turn each flat row of a covariance into its loadings, in place."""
    size = weights.shape[1]
    for place in range(len(matrices)):
        decompose(matrices[place], size, weights[place], size)
