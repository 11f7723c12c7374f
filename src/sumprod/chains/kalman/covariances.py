"""The covariance recursions. They depend on which readings are blank, and not on the values of the others.

The forward pass filters the state together with the sources of the step before. That gives

    sources before = offsets + sources now @ links + rest

in which `rest` is independent of all later readings. The smoother runs that equation backwards. It inverts nothing
and subtracts nothing, so singular noise needs no special care.
"""

import math
from typing import NamedTuple

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.factored import absorb, any_flat, decompose, expand, observe, repeats
from sumprod.chains.kalman.rows import Form, add_row, clear, copy, known, zeroed
from sumprod.runtime import at, helper, inline, kernel, wide

# What a pass is for: the state after each reading, before it, or given all readings.
FILTER, PREDICT, SMOOTH = 0, 1, 2
# A sum that cancels to this share of its terms is zero, where flat sources or exact readings make ranks matter.
CANCELLATION = 1e-11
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


@helper
def _unpack(spread: Floats, table: Floats, stride: int, weights: Floats, identity: Floats) -> None:
    size = len(weights)
    for row in range(size):
        copy(table, stride * row, spread[row], wide(0), size)
        weights[row], identity[row * size + row] = spread[size, row], 1.0


@helper
def _pack(spread: Floats, table: Floats, stride: int, weights: Floats) -> None:
    size = len(weights)
    for row in range(size):
        copy(spread[row], wide(0), table, stride * row, size)
        spread[size, row] = weights[row]


@helper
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
    first_slot: int,
    purpose: int,
    tolerance: float,
    stops_when_proper: bool,
    space: Floats,
) -> tuple[int, int, float]:
    """Filter from step `first`, for as many steps as the trace holds. Step zero has no transition before it.

    `spread` is the state's loadings with its weights as a last row, and is brought up to date. The result is the number
    of steps, the first unused slot, and the part of the log-likelihood that does not depend on the readings' values.
    """
    size = known(form, spread.shape[1])
    readings, states = observations.shape[1:]
    width, zero, one = 2 * size if purpose == SMOOTH else size, wide(0), wide(1)
    square = size * size
    table, rows, noise = space[0, : 2 * square], space[1, : 2 * square], space[2, : 2 * square]
    weights, row_weights, noise_weights = space[3, :size], space[4, :size], space[5, :size]
    turned, before, identity, weights_before = space[6, :square], space[7, :square], space[8, :square], space[9, :size]
    column, gain, mixing = space[10, : 4 * size], space[11, : 2 * size], space[12, : readings * readings]
    directions, reading_noise = space[13, : readings * size], space[14, :readings]
    for array in (table, rows, noise, row_weights, noise_weights, turned, identity, column, gain, mixing, directions):
        zeroed(array)
    _unpack(spread, table, 2 * size, weights, identity)
    moves_vary = len(transitions) > 1 or len(process_covs) > 1
    readings_vary = len(observations) > 1 or len(observation_covs) > 1
    slot, steps, is_steady, constant, total = first_slot - 1, 0, False, 0.0, 0.0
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
    _pack(spread, table, 2 * size, weights)
    return steps, slot + 1, total


@helper
def smooth_covariances(
    form: Form, trace: Trace, states: int, spread: Floats, covs: Floats, tolerance: float, space: Floats
) -> None:
    """Go back over a trace, and fill a flat row of `covs` for each step.

    `spread` is that of the last step's sources given all readings, and becomes that of the sources before the first.
    """
    size, zero = known(form, spread.shape[1]), wide(0)
    cells = size * size
    table, before, rows, identity = space[0, :cells], space[1, :cells], space[2, : 2 * cells], space[3, :cells]
    weights, weights_before, row_weights = space[4, :size], space[5, :size], space[6, : 2 * size]
    loadings, spare, square, column = space[7, :cells], space[8, :cells], space[9, :cells], space[10, : 5 * size]
    zeroed(identity)
    _unpack(spread, table, wide(size), weights, identity)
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
    _pack(spread, table, wide(size), weights)


@helper
def expand_each(
    form: Form, loadings: Floats, weights: Floats, slots: Ints, shown: int, covs: Floats, space: Floats
) -> None:
    """Write out a flat row of `covs` for each of `slots`, from that slot's flat row of square loadings."""
    size, zero = known(form, weights.shape[1]), wide(0)
    for step, slot in enumerate(slots):
        if step and slot == slots[step - 1]:
            copy(covs[step], zero, covs[step - 1], zero, shown * shown)
        else:
            expand(form, covs[step], shown, loadings[slot], weights[slot], space[0], space[1], size)


@kernel
def decompose_each(matrices: Floats, weights: Floats) -> None:
    """Turn each flat row of a covariance into its loadings, in place."""
    size = weights.shape[1]
    for place in range(len(matrices)):
        decompose(matrices[place], size, weights[place], size)
