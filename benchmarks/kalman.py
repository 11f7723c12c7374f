"""The Kalman filter and smoother, beside statsmodels for one series, dynamax for many and FilterPy for single steps."""

import functools
import time

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import Failed, figure, print_head, print_row
from sumprod.runtime import jit_mode

# States, readings, steps, the share of blank entries, and series.
CASES = [
    (4, 2, 20_000, 0.0, None),
    (4, 2, 20_000, 0.2, None),
    (12, 6, 20_000, 0.0, None),
    (12, 6, 20_000, 0.2, None),
    (4, 2, 20, 0.0, None),
    (4, 2, 200, 0.0, 1000),
]
COMPARISON = ["Peer ms", "Ours ms", "Ratio", "Difference", "First answer s, peer / ours", "Peak MB, peer / ours"]


def problem(states, readings, steps, blank, series):
    """A stable model with full matrices, and readings drawn from it."""
    random = np.random.default_rng(states)

    def cov(size):
        root = random.normal(size=(size, size))
        return root @ root.T / size + np.eye(size) / 10

    arrays = {
        "transition": 0.95 * np.linalg.qr(random.normal(size=(states, states)))[0],
        "process_cov": cov(states),
        "observation": random.normal(size=(readings, states)),
        "observation_cov": cov(readings),
        "initial_mean": random.normal(size=states),
        "initial_cov": cov(states),
    }
    y = sp.StateSpace(**arrays).sample(steps, series, seed=0).readings
    return arrays, np.where(random.random(y.shape) < blank, np.nan, y)


def ours(arrays, y):
    model = sp.StateSpace(**arrays)

    def call():
        found = model.smooth(y)
        return found.mean, found.cov, found.log_likelihood

    return call


def statsmodels(arrays, y):
    """It is asked for the smoothed states and their covariances alone, and binds its data before the clock starts."""
    from statsmodels.tsa.statespace import kalman_smoother

    states = len(arrays["transition"])
    peer = kalman_smoother.KalmanSmoother(y.shape[1], states)
    peer.bind(y)
    peer["transition"], peer["state_cov"] = arrays["transition"], arrays["process_cov"]
    peer["design"], peer["obs_cov"] = arrays["observation"], arrays["observation_cov"]
    peer["selection"] = np.eye(states)
    peer.initialize_known(arrays["initial_mean"], arrays["initial_cov"])
    peer.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)

    def call():
        found = peer.smooth()
        return found.smoothed_state.T, found.smoothed_state_cov.T, found.llf

    return call


def dynamax(arrays, y):
    """It runs in its default single precision, mapped over the series and compiled."""
    import jax
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params

    order = "initial_mean", "initial_cov", "transition", "process_cov", "observation", "observation_cov"
    parameters = make_lgssm_params(*(jax.numpy.asarray(arrays[name]) for name in order))
    readings = jax.numpy.asarray(y)

    @jax.jit
    def smooth(parameters, readings):
        found = jax.vmap(functools.partial(lgssm_smoother, parameters))(readings)
        return found.smoothed_means, found.smoothed_covariances, found.marginal_loglik

    return lambda: jax.block_until_ready(smooth(parameters, readings))


def our_steps(arrays, y):
    start = sp.StateSpace(**arrays).start()

    def call():
        now = start
        for reading in y:
            now = now.update(reading).predict()
        return now.mean, now.cov

    return call


def filterpy(arrays, y):
    """It is not asked for the log-likelihood, which we keep at every step."""
    from filterpy.kalman import KalmanFilter

    peer = KalmanFilter(*arrays["observation"].shape[::-1])
    peer.F, peer.Q = arrays["transition"], arrays["process_cov"]
    peer.H, peer.R = arrays["observation"], arrays["observation_cov"]

    def call():
        peer.x, peer.P = arrays["initial_mean"].copy(), arrays["initial_cov"].copy()
        for reading in y:
            peer.update(reading)
            peer.predict()
        return peer.x, peer.P

    return call


def measure(side, arrays, y, seconds):
    """Seconds to the first answer, the least seconds for a later one, the answer, and peak memory."""
    start, times = time.perf_counter(), []
    with jit_mode("on"):
        call = side(arrays, y)
        call()
        first = time.perf_counter() - start
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - start)
    peak = harness.peak_bytes()
    return first, min(times), [np.array(part) for part in answer], peak


def isolated(work):
    # JAX reserves far more address space than it uses.
    outcome = harness.isolated(work, 120, capped=False)
    if isinstance(outcome, Failed):
        raise SystemExit(f"{work.func.__name__} failed: {outcome.reason}")
    return outcome


def compared(peer, product, arrays, y, seconds, most_difference):
    """The cells under COMPARISON."""
    theirs, mine = (isolated(functools.partial(measure, side, arrays, y, seconds)) for side in (peer, product))
    difference = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(theirs[2], mine[2], strict=True))
    if not difference < most_difference:
        raise SystemExit(f"The answers differ from those of {peer.__name__} by {difference:.1e}.")
    return [
        figure(1e3 * theirs[1]),
        figure(1e3 * mine[1]),
        f"{figure(theirs[1] / mine[1])}x",
        f"{difference:.0e}",
        f"{figure(theirs[0])} / {figure(mine[0])}",
        f"{theirs[3] / 1e6:,.0f} / {mine[3] / 1e6:,.0f}",
    ]


def passes(cases=CASES, seconds=1.5):
    """Smoothed means, covariances and the log-likelihood. The difference is the largest relative one."""
    print_head("Kalman filter and smoother", ["States x readings", "Series x steps", "Blank", "Peer", *COMPARISON])
    for states, readings, steps, blank, series in cases:
        arrays, y = isolated(functools.partial(problem, states, readings, steps, blank, series))
        peer = dynamax if series else statsmodels
        comparison = compared(peer, ours, arrays, y, seconds, 1e-3 if series else 1e-7)
        print_row(
            [f"{states} x {readings}", f"{series or 1:,} x {steps:,}", f"{blank:.0%}", peer.__name__, *comparison]
        )


def tracking(sizes=((2, 1), (4, 2), (12, 6)), steps=1000, seconds=1.5):
    """An update and a prediction for each of `steps` readings, in a Python loop."""
    print_head(f"Kalman filter, {steps:,} readings one at a time, beside FilterPy", ["States x readings", *COMPARISON])
    for states, readings in sizes:
        arrays, y = isolated(functools.partial(problem, states, readings, steps, 0.0, None))
        print_row([f"{states} x {readings}", *compared(filterpy, our_steps, arrays, y, seconds, 1e-7)])
