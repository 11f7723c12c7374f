"""The mean recursions. Series that share a trace run side by side, one a lane."""

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.covariances import FILTER, PREDICT, SMOOTH, Trace, of_step
from sumprod.chains.kalman.rows import Form, at, copy
from sumprod.runtime import allocating_kernel, inline, wide

# The length of a row of lanes. It is no power of two, so that rows do not compete for places in the cache.
LANES = 72


@inline
def _combine(
    target: Floats, to: int, factors: Floats, start: int, stride: int, source: Floats, size: int, lanes: int
) -> None:
    """Add a combination of the rows of `source` to one row of `target`."""
    for lane in range(lanes):
        total = target[at(to + lane)]
        for row in range(size):
            total += factors[at(start + row * stride)] * source[at(row * LANES + lane)]
        target[at(to + lane)] = total


@inline
def _distribute(target: Floats, factors: Floats, start: int, source: Floats, size: int, lanes: int) -> None:
    """Add a multiple of one row to each row of `target`."""
    for lane in range(lanes):
        value = source[at(lane)]
        for row in range(size):
            target[at(row * LANES + lane)] += factors[at(start + row)] * value


@inline
def _scatter(means: Floats, starts: Ints, step: int, source: Floats) -> None:
    for lane in range(len(starts)):
        for row in range(means.shape[1]):
            means[at(starts[lane] + step), at(row)] = source[at(row * LANES + lane)]


@allocating_kernel
def filter_means(
    form: Form,
    transitions: Floats,
    seen: Flags,
    first: int,
    trace: Trace,
    values: Floats,
    pushes: Floats,
    starts: Ints,
    carried: Floats,
    purpose: int,
    means: Floats,
    trail: Floats,
    errors: Floats,
    squares: Floats,
) -> None:
    """Filter the series that begin at the rows `starts` of `values`, from step `first`.

    `carried` (states, lanes) is the mean so far, and `squares` (lanes,) sums the squared standardised innovations. For
    smoothing, `trail` (steps, 2 * size * lanes) takes each filtered mean and then the offsets; otherwise `means` takes
    the result. `pushes` from controls and `errors`, the innovations, lie as `values` does, or have no rows.
    """
    size = form.size if form.size else trace.weights.shape[1]
    (states, lanes), readings, zero = carried.shape, values.shape[1], wide(0)
    mean, moved, offsets = np.zeros(size * LANES), np.zeros(size * LANES), np.zeros(size * LANES)
    unmixed, error, transition = np.zeros(readings * LANES), np.zeros(LANES), np.zeros(size * size)
    for row in range(states):
        copy(mean, row * LANES, carried[row], zero, lanes)
    for done in range(len(trace.slots)):
        step, slot = first + done, trace.slots[done]
        if step > 0:
            if len(transitions) > 1 or done == 0 or step == 1:
                for row in range(states):
                    copy(transition, row * size, transitions[of_step(transitions, step - 1), row], zero, states)
            for lane in range(lanes):
                for row in range(size):
                    moved[at(row * LANES + lane)] = mean[at(row * LANES + lane)]
                    mean[at(row * LANES + lane)] = offsets[at(row * LANES + lane)] = 0.0
            for lane in range(lanes if len(pushes) else 0):
                for row in range(states):
                    mean[at(row * LANES + lane)] = pushes[starts[lane] + step - 1, row]
            for row in range(states):
                _combine(mean, row * LANES, transition, row * size, wide(1), moved, size, lanes)
        if purpose == PREDICT:
            _scatter(means, starts, step, mean)
        mixing, directions, gains = trace.mixing[slot], trace.directions[slot], trace.gains[slot]
        for reading in range(readings):
            if not seen[at(step), at(reading)]:
                continue
            for lane in range(lanes):
                error[at(lane)] = values[at(starts[lane] + step), at(reading)]
            for earlier in range(reading):
                slope = mixing[at(earlier * readings + reading)]
                for lane in range(lanes if slope != 0 else 0):
                    error[at(lane)] -= slope * unmixed[at(earlier * LANES + lane)]
            variance = trace.variances[slot, reading]
            precision = 1 / variance if variance > 0 else 0.0
            for lane in range(lanes):
                left = unmixed[at(reading * LANES + lane)] = error[at(lane)]
                for row in range(size):
                    left -= directions[at(reading * size + row)] * mean[at(row * LANES + lane)]
                error[at(lane)] = left
                squares[at(lane)] += left * precision * left
            _distribute(mean, gains, 2 * size * reading, error, size, lanes)
            if purpose == SMOOTH:
                _distribute(offsets, gains, 2 * size * reading + size, error, size, lanes)
            for lane in range(lanes if len(errors) else 0):
                errors[starts[lane] + step, reading] = error[lane]
        if purpose == SMOOTH:
            kept = trail[done]
            for row in range(size):
                for lane in range(lanes):
                    kept[at(row * lanes + lane)] = mean[at(row * LANES + lane)]
                    kept[at((size + row) * lanes + lane)] = offsets[at(row * LANES + lane)]
        elif purpose == FILTER and len(means):
            _scatter(means, starts, step, mean)
    for row in range(states):
        copy(carried[row], zero, mean, row * LANES, lanes)


@allocating_kernel
def smooth_means(
    form: Form, first: int, trace: Trace, trail: Floats, starts: Ints, carried: Floats, means: Floats
) -> None:
    """Go back over a trail. `carried` (size, lanes) is the sources' mean given all readings.

    mean = filtered mean + sources @ loadings;  sources before = offsets + sources @ links
    """
    size, lanes, zero = form.size if form.size else len(carried), len(starts), wide(0)
    mean, sources, earlier = np.zeros(size * LANES), np.zeros(size * LANES), np.zeros(size * LANES)
    for row in range(size):
        copy(sources, row * LANES, carried[row], zero, lanes)
    for done in range(len(trace.slots) - 1, -1, -1):
        slot, kept = trace.slots[done], trail[done]
        loadings, links = trace.loadings[slot], trace.links[slot]
        for place in range(size):
            for lane in range(lanes):
                state, source = kept[at(place * lanes + lane)], kept[at((size + place) * lanes + lane)]
                for row in range(size):
                    state += loadings[at(row * size + place)] * sources[at(row * LANES + lane)]
                    source += links[at(row * size + place)] * sources[at(row * LANES + lane)]
                mean[at(place * LANES + lane)], earlier[at(place * LANES + lane)] = state, source
        _scatter(means, starts, first + done, mean)
        for lane in range(lanes):
            for row in range(size):
                sources[at(row * LANES + lane)] = earlier[at(row * LANES + lane)]
    for row in range(size):
        copy(carried[row], zero, sources, row * LANES, lanes)
