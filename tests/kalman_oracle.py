"""State-space models by brute force: the joint Gaussian of all states and readings, in exact fractions."""

import math
from fractions import Fraction

import numpy as np

import sumprod as sp

# A diffuse start is the limit of this variance.
HUGE = Fraction(10) ** 60
exact = np.vectorize(lambda number: HUGE if number == math.inf else Fraction(number), otypes=[object])


def at(matrix, step):
    return matrix[step] if matrix.ndim == 3 else matrix


def joint(model, steps, controls=None, convert=exact):
    """The mean and covariance of all the states, and then all the readings."""
    given = {name: convert(each) for name, each in model.matrices().items()}
    readings, states = model.observation.shape[-2:]
    size = steps * (states + readings)
    mean, cov = convert(np.zeros(size)), convert(np.zeros((size, size)))
    state = [slice(step * states, (step + 1) * states) for step in range(steps)]
    mean[state[0]], cov[state[0], state[0]] = given["initial_mean"], given["initial_cov"]

    def follow(new, step, names):
        matrix, noise = at(given[names[0]], step), at(given[names[1]], step)
        mean[new] = matrix @ mean[state[step]]
        if names[2] in given:
            mean[new] += at(given[names[2]], step) @ convert(controls[step])
        cov[new] = matrix @ cov[state[step]]
        cov[:, new] = cov[new].T
        cov[new, new] = matrix @ cov[state[step], state[step]] @ matrix.T + noise

    for step in range(steps - 1):
        follow(state[step + 1], step, ("transition", "process_cov", "control"))
    for step in range(steps):
        start = steps * states + step * readings
        follow(slice(start, start + readings), step, ("observation", "observation_cov", "feedthrough"))
    return mean, cov


def solve(model, y, controls=None, convert=exact):
    """Condition on one number at a time. It gives each kind of answer as (means, covs), and the log-likelihood."""
    steps, readings = y.shape
    states = len(model.initial_mean)
    mean, cov = joint(model, steps, controls, convert)
    found, total = {"predicted": [], "expected": [], "filtered": []}, 0.0

    def part(start, size):
        block = cov[start : start + size, start : start + size].astype(float)
        return mean[start : start + size].astype(float), np.where(abs(block) > 1e40, np.copysign(np.inf, block), block)

    for step in range(steps):
        start = steps * states + step * readings
        found["predicted"].append(part(step * states, states))
        found["expected"].append(part(start, readings))
        for place in start + np.flatnonzero(~np.isnan(y[step])):
            variance, error = cov[place, place], convert(y[step, [place - start]])[0] - mean[place]
            if variance:
                gain = cov[place] / variance
                mean, cov = mean + gain * error, cov - np.outer(gain, cov[place])
                scale = variance / HUGE if variance > 1e40 else 2 * math.pi * variance
                total -= (math.log(scale) + error * error / variance) / 2
        found["filtered"].append(part(step * states, states))
    found["smoothed"] = [part(step * states, states) for step in range(steps)]
    return {name: tuple(map(np.array, zip(*parts, strict=True))) for name, parts in found.items()}, float(total)


def assert_close(result, wanted, tolerance=1e-9, of_means=None):
    """Each entry is judged against the standard deviations of its own row and column."""
    mean, cov = wanted
    infinite = np.isinf(cov)
    assert np.array_equal(result.cov[infinite], cov[infinite])
    assert np.isfinite(result.cov[~infinite]).all()
    assert np.array_equal(result.cov, result.cov.mT)
    assert (result.variance >= 0).all()
    sd = np.sqrt(cov.diagonal(0, -2, -1))
    known = np.isfinite(sd)
    sd = np.where(known, np.where(sd > 1e-15, sd, 1e-3), 1)
    both = known[..., None] & known[..., None, :]
    assert (abs(result.cov[both] - cov[both]) <= tolerance * (sd[..., None] * sd[..., None, :])[both]).all()
    assert (abs(result.mean - mean) <= (of_means or tolerance) * (sd + abs(mean)))[known].all()


def random_model(random, states, readings, steps=None, rank=None, reading_rank=None, inputs=0):
    """Its entries are eighths, so that singular covariances are exactly so. With `steps` it varies with time."""

    def draw(*shape):
        return random.integers(-8, 9, shape if steps is None else (steps, *shape)) / 8

    def cov(size, rank):
        root = draw(size, size if rank is None else rank)
        return root @ root.mT + np.eye(size) / 4 * (rank is None)

    return sp.StateSpace(
        transition=draw(states, states) / 2 ** (states // 4),
        process_cov=cov(states, rank),
        observation=draw(readings, states),
        observation_cov=cov(readings, reading_rank),
        initial_mean=random.integers(-3, 4, states),
        initial_cov=at(cov(states, None), 0),
        control=draw(states, inputs) if inputs else None,
        feedthrough=draw(readings, inputs) if inputs else None,
    )


def with_blanks(random, y, share=0.3):
    return np.where(random.random(y.shape) < share, np.nan, y)
