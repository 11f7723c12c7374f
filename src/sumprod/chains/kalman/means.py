"""The mean recursions. Series that share a trace run side by side, one a lane."""

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.covariances import FILTER, PREDICT, SMOOTH, Trace, of_step
from sumprod.chains.kalman.rows import LANES, VECTOR, Form, copy, known, zeroed
from sumprod.runtime import at, helper, inline, wide
from sumprod.runtime.vectors import Vector, load, spread, store


@inline
def _move(form: Form, mean: Floats, offsets: Floats, transition: Floats, before: Floats, size: int, lane: int) -> None:
    """mean = transition @ mean, and offsets = 0, in one vector of lanes."""
    size = known(form, size)
    for row in range(size):
        store(before, row * VECTOR, load(form, mean, row * LANES + lane))
    for row in range(size):
        total = transition[at(row * size)] * load(form, before, 0)
        for inner in range(1, size):
            total += transition[at(row * size + inner)] * load(form, before, inner * VECTOR)
        store(mean, row * LANES + lane, total)
        store(offsets, row * LANES + lane, spread(form, 0.0))


@inline
def _correct(form: Form, target: Floats, gains: Floats, start: int, error: Vector, size: int, lane: int) -> None:
    """target += gains * error, in one vector of lanes."""
    size = known(form, size)
    for row in range(size):
        store(target, row * LANES + lane, load(form, target, row * LANES + lane) + gains[at(start + row)] * error)


@inline
def _scatter(form: Form, means: Floats, starts: Ints, step: int, source: Floats, size: int) -> None:
    for lane in range(len(starts)):
        target = means[at(starts[lane] + step)]
        # The padded size is a constant, so this unrolls.
        for row in range(known(form, size)):
            if row < len(target):
                target[at(row)] = source[at(row * LANES + lane)]


@helper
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
    space: Floats,
) -> None:
    """Filter the series that begin at the rows `starts` of `values`, from step `first`.

    `carried` (states, lanes) is the mean so far, and `squares` (lanes,) sums the squared standardised innovations. For
    smoothing, `trail` (steps, 2 * size * lanes) takes each filtered mean and then the offsets; otherwise `means` takes
    the result. `pushes` from controls and `errors`, the innovations, lie as `values` does, or have no rows.
    """
    size = known(form, trace.weights.shape[1])
    (states, lanes), readings, zero = carried.shape, values.shape[1], wide(0)
    mean, offsets, before = space[0, : size * LANES], space[1, : size * LANES], space[2, : size * VECTOR]
    unmixed, transition = space[3, : readings * LANES], space[4, : size * size]
    latest, sums = space[5, :LANES], space[6, :LANES]
    for array in (mean, offsets, unmixed, transition, sums):
        zeroed(array)
    # Lanes past the last series hold zeros throughout.
    vectors = (lanes + VECTOR - 1) // VECTOR
    for row in range(states):
        copy(mean, row * LANES, carried[row], zero, lanes)
    for done in range(len(trace.slots)):
        step, slot = first + done, trace.slots[done]
        for lane in range(lanes):
            for reading in range(readings):
                unmixed[at(reading * LANES + lane)] = values[at(starts[lane] + step), at(reading)]
        if step > 0:
            if len(transitions) > 1 or done == 0 or step == 1:
                for row in range(states):
                    copy(transition, row * size, transitions[of_step(transitions, step - 1), row], zero, states)
            for vector in range(vectors):
                _move(form, mean, offsets, transition, before, size, vector * VECTOR)
            for lane in range(lanes if len(pushes) else 0):
                for row in range(states):
                    mean[at(row * LANES + lane)] += pushes[starts[lane] + step - 1, row]
        if purpose == PREDICT:
            _scatter(form, means, starts, step, mean, size)
        mixing, directions, gains = trace.mixing[slot], trace.directions[slot], trace.gains[slot]
        for reading in range(readings):
            if not seen[at(step), at(reading)]:
                for vector in range(vectors):
                    store(unmixed, reading * LANES + vector * VECTOR, spread(form, 0.0))
                continue
            variance = trace.variances[slot, reading]
            precision = 1 / variance if variance > 0 else 0.0
            for vector in range(vectors):
                lane = vector * VECTOR
                error = load(form, unmixed, reading * LANES + lane)
                for earlier in range(reading):
                    error -= mixing[at(earlier * readings + reading)] * load(form, unmixed, earlier * LANES + lane)
                store(unmixed, reading * LANES + lane, error)
                for row in range(size):
                    error -= directions[at(reading * size + row)] * load(form, mean, row * LANES + lane)
                store(latest, lane, error)
                store(sums, lane, load(form, sums, lane) + error * precision * error)
                _correct(form, mean, gains, 2 * size * reading, error, size, lane)
                if purpose == SMOOTH:
                    _correct(form, offsets, gains, 2 * size * reading + size, error, size, lane)
            for lane in range(lanes if len(errors) else 0):
                errors[starts[lane] + step, reading] = latest[lane]
        if purpose == SMOOTH:
            kept = trail[done]
            for row in range(size):
                for lane in range(lanes):
                    kept[at(row * lanes + lane)] = mean[at(row * LANES + lane)]
                    kept[at((size + row) * lanes + lane)] = offsets[at(row * LANES + lane)]
        elif purpose == FILTER and len(means):
            _scatter(form, means, starts, step, mean, size)
    for row in range(states):
        copy(carried[row], zero, mean, row * LANES, lanes)
    for lane in range(lanes):
        squares[lane] += sums[lane]


@helper
def smooth_means(
    form: Form, first: int, trace: Trace, trail: Floats, starts: Ints, carried: Floats, means: Floats, space: Floats
) -> None:
    """Go back over a trail. `carried` (size, lanes) is the sources' mean given all readings.

    mean = filtered mean + sources @ loadings;  sources before = offsets + sources @ links
    """
    size, lanes, zero = known(form, len(carried)), len(starts), wide(0)
    mean, sources, earlier = space[0], space[1], space[2]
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
        _scatter(form, means, starts, first + done, mean, size)
        for lane in range(lanes):
            for row in range(size):
                sources[at(row * LANES + lane)] = earlier[at(row * LANES + lane)]
    for row in range(size):
        copy(carried[row], zero, sources, row * LANES, lanes)
