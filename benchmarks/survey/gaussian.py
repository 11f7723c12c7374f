"""State-space models and Gaussian graphs."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

import sumprod as sp
from benchmarks.survey.inputs import cart, springs, wandering
from benchmarks.survey.rows import Area

row = Area()
MOTION = np.array([[1.0, 1], [0, 1]])


def twin(readings):
    """The model `cart()` in statsmodels, bound to a series."""
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    peer = KalmanSmoother(1, 2, design=[[1, 0]], obs_cov=[[1]], transition=MOTION, selection=np.eye(2))
    peer["state_cov"], peer.smoother_output = 0.1 * np.eye(2), SMOOTHER_STATE | SMOOTHER_STATE_COV
    peer.initialize_known(np.zeros(2), np.eye(2))
    peer.bind(readings.copy())
    return peer


@row("Kalman, readings one at a time", 300, "NumPy")
def _(size, random):
    model, readings = cart(), wandering(size)

    def ours():
        now = model.start()
        for reading in readings:
            now = now.update(reading).predict()
        return now.mean, now.cov

    yield ours

    def theirs():
        mean, cov, sensor, noise = np.zeros(2), np.eye(2), np.array([[1.0, 0]]), 0.1 * np.eye(2)
        for reading in readings:
            gain = np.linalg.solve(sensor @ cov @ sensor.T + 1, sensor @ cov).T
            mean, cov = mean + gain @ (reading - sensor @ mean), cov - gain @ sensor @ cov
            mean, cov = MOTION @ mean, MOTION @ cov @ MOTION.T + noise
        return mean, cov

    yield theirs


@row("Kalman smoothing, ragged series with blanks", 100, "statsmodels", tiny=2, tolerance=1e-5)
def _(size, random):
    model, series = cart(), [random.normal(size=length) for length in random.integers(10, 200, size)]
    series = [np.where(random.random(len(each)) < 0.1, np.nan, each) for each in series]
    yield lambda: model.smooth(series).mean
    yield lambda: [twin(each).smooth().smoothed_state.T for each in series]


def versus(title, ours, theirs):
    @row(f"Kalman {title}, steps", 20_000, "statsmodels", tolerance=1e-5)
    def _(size, random):
        model, readings = cart(), wandering(size)
        yield lambda: ours(model, readings)
        peer = twin(readings)
        yield lambda: theirs(peer)


versus("`log_likelihood`", lambda model, y: model.log_likelihood(y), lambda peer: peer.loglike())
versus("`filter`", lambda model, y: model.filter(y).mean, lambda peer: peer.filter().filtered_state.T)
versus("`predict`", lambda model, y: model.predict(y).mean, lambda peer: peer.filter().forecasts.T)
versus("`innovations`", lambda model, y: model.innovations(y).mean, lambda peer: peer.filter().forecasts_error.T)


def asking(title, usual, question):
    row.on(lambda n: (cart(), wandering(n)), f"Kalman {title}, steps", usual, lambda on: question(*on))


asking(
    "`smooth` from a diffuse start, to a frame",
    20_000,
    lambda it, y: it.replace(initial_cov="diffuse").smooth(y).to_frame(),
)
asking("`forecast` with intervals", 20_000, lambda model, y: model.forecast(y[:5], len(y)).interval(0.9))
asking("`sample`", 20_000, lambda model, y: model.sample(len(y), seed=0))
asking("`sample_posterior` of 10 paths", 5_000, lambda model, y: model.sample_posterior(y, 10, seed=0))
asking("`to_factor_graph`", 20_000, lambda model, y: model.to_factor_graph(y))


@row("Kalman smoothing of 100 steps, states", 10, needs=1000, job="kalman", tiny=2)
def _(size, random):
    moves, sensors = 0.9 * np.linalg.qr(random.normal(size=(size, size)))[0], random.normal(size=(2, size))
    model = sp.StateSpace(transition=moves, process_cov=1, observation=sensors, observation_cov=1, initial_cov=1)
    readings = random.normal(size=(100, 2))
    yield lambda: model.smooth(readings)


@row("Kalman fitting, rows of a data frame", 1_000, tiny=8)
def _(size, random):
    frame = pd.DataFrame({"y": cart().sample(size, seed=0).readings.ravel()})
    yield lambda: sp.learn.fit(cart("diffuse"), frame, fixed=["transition", "observation"], max_iterations=20)


@row("Gaussian graph, variables by name", 300)
def _(size, random):
    def ours():
        graph = sp.GaussianGraph()
        for number in range(size):
            graph.add_variable(f"v{number}")
            graph.add_factor({f"v{number}": 1} | ({f"v{number // 2}": -1} if number else {}), value=1, sd=1)
        return sp.infer(graph).marginals()

    yield ours


@row("Gaussian `from_precision` and `map`, variables of a band", 20_000, "SciPy's SuperLU")
def _(size, random):
    precision = sparse.diags_array([-1.0, -1, 5, -1, -1], offsets=[-3, -1, 0, 1, 3], shape=(size, size)).tocsc()
    information, ids = random.normal(size=size), np.arange(size)
    yield lambda: sp.infer(sp.GaussianGraph.from_precision(precision, information)).map().assignment[ids]
    yield lambda: splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve(information)


@row("Gaussian regression on 20 columns, rows", 20_000, "NumPy, the normal equations")
def _(size, random):
    design, y = random.normal(size=(size, 20)), random.normal(size=size)

    def ours():
        graph = sp.GaussianGraph()
        weights = graph.add_variable("w", size=20)
        graph.add_prior("w", mean=0, sd=1)
        graph.add_factors(np.full((size, 1), weights), [design[:, None]], value=y, sd=1)
        found = sp.infer(graph).marginals()["w"]
        return found.mean, found.cov

    yield ours
    yield lambda: ((cov := np.linalg.inv(design.T @ design + np.eye(20))) @ (design.T @ y), cov)


def on_grid(title, usual, question, **options):
    # Factorising a grid takes its size to the power 1.5.
    row.on(springs, f"Gaussian grid, {title}, variables", usual, lambda on: question(*on), **{"needs": 32} | options)


on_grid("`marginals`", 5_000, lambda graph, _: sp.infer(graph).marginals().to_frame(), job="gaussian")
on_grid("`log_z` given a row", 5_000, lambda graph, x: sp.infer(graph).log_z(sp.Evidence().observe(x[0], 0.0 * x[0])))
on_grid("`joint` of corners", 5_000, lambda graph, x: sp.infer(graph).joint([x[0, 0], x[-1, -1]]).cov)
on_grid("10 samples", 5_000, lambda graph, _: sp.infer(graph).sample(10, seed=0))
on_grid("`copy` and `plan`", 5_000, lambda graph, _: sp.infer(graph.copy()).plan(), needs=10)
on_grid('"bp"', 2_000, lambda graph, _: sp.infer(graph, "bp").marginals(), needs=10)
row.on(int, "Gaussian grid, built from arrays, variables", 50_000, springs)


@row("Gaussian posterior, each mean by name, variables", 1_000)
def _(size, random):
    found = sp.infer(springs(size)[0]).marginals()
    yield lambda: [found[name].mean for name in found]


@row("Gaussian grid of 25, a data frame with blanks, cases", 100, tiny=2)
def _(size, random):
    made, values = sp.infer(springs(25)[0]), np.where(random.random((size, 5)) < 0.3, np.nan, 1.0)
    frame = pd.DataFrame(values, columns=[f"x[0,{column}]" for column in range(5)])
    yield lambda: made.marginals(frame)
