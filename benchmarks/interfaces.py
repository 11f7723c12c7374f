"""Each feature through the interfaces that its other jobs leave out, at one size and at ten times that."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import sumprod as sp
from benchmarks.harness import Failed, figure, isolated, peak_bytes, print_head, print_row
from benchmarks.predicting import drawn_table, network
from sumprod.cli.app import run

RANDOM = np.random.default_rng(0)
JOBS = []


def job(title, size):
    """Register a function that makes the input of a size, and gives the call to time."""
    return lambda prepare: JOBS.append((title, size, prepare))


def predicting(convert, **options):
    def prepare(rows):
        net = network("hepar2")
        frame, engine = convert(drawn_table(net, rows)), sp.infer(net)
        return lambda: engine.predict(frame, **options)

    return prepare


job("predict, rows of pandas objects", 10_000)(predicting(lambda table: table.to_pandas().astype(object), targets=[0]))
job("predict, rows of Polars, every variable", 10_000)(predicting(pl.from_arrow))
job("predict, rows of Arrow, best states", 10_000)(predicting(lambda table: table, answer="best"))


@job("impute, rows of pandas", 10_000)
def imputing(rows):
    net = network("hepar2")
    frame, engine = drawn_table(net, rows).to_pandas(), sp.infer(net)
    return lambda: engine.impute(frame)


@job("`sumprod learn`, rows of 20 numbers in CSV", 20_000)
def learning(rows):
    pl.DataFrame(RANDOM.normal(size=(rows, 20)).cumsum(axis=1).round(3)).write_csv("in.csv")
    return lambda: run(["learn", "in.csv", "-o", "out.sumprod"])


@job("Fitting a 4x4 Markov grid, rows", 5_000)
def potentials(rows):
    net = sp.MarkovNetwork()
    edges = sp.grid_edges(net.add_variables("x", (4, 4), 2))
    net.add_factors(edges, log_table=RANDOM.normal(size=(len(edges), 2, 2)))
    frame = sp.infer(net).sample(rows, seed=0).to_frame("pandas")
    start = net.with_log_tables({net.factors[0]: np.zeros((len(edges), 2, 2))})
    return lambda: sp.learn.fit(start, frame)


def _hmm():
    return sp.HMM(np.full(5, 0.2), 0.1 + 0.5 * np.eye(5), sp.emissions.Gaussian(RANDOM.normal(size=(5, 3)), sd=1))


def _walk():
    return sp.StateSpace(transition=[[1, 1], [0, 1]], process_cov=0.1, observation=[1, 0], observation_cov=1)


@job("HMM smoothing, ragged sequences of vectors", 1_000)
def ragged_hmm(count):
    hmm, sequences = _hmm(), [RANDOM.normal(size=(length, 3)) for length in RANDOM.integers(1, 60, count)]
    return lambda: hmm.smooth(sequences).probabilities


@job("HMM Viterbi, steps of named symbols", 50_000)
def named_hmm(steps):
    hmm = sp.HMM(
        [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], sp.emissions.Categorical(np.full((2, 4), 0.25), symbols=[*"ACGT"])
    )
    symbols = RANDOM.choice([*"ACGT"], steps).tolist()
    return lambda: hmm.viterbi(symbols).states


@job("HMM smoothing, steps of a left-to-right model", 20_000)
def banded_hmm(steps):
    moves = 0.99 * np.eye(16) + 0.01 * np.eye(16, k=1)
    moves[-1, -1] = 1
    hmm = sp.HMM(np.eye(16)[0], moves, sp.emissions.Poisson(np.arange(1, 17)))
    counts = hmm.sample(steps, seed=0).readings
    return lambda: hmm.smooth(counts)


def online(model, shape):
    def prepare(steps):
        start, readings = model().start(), RANDOM.normal(size=(steps, *shape))

        def track():
            now = start
            for reading in readings:
                now = now.update(reading).predict()

        return track

    return prepare


job("HMM, readings one at a time", 500)(online(_hmm, (3,)))
job("Kalman, readings one at a time", 500)(online(_walk, ()))


@job("Kalman smoothing, ragged series with blanks", 200)
def ragged_kalman(count):
    model, series = _walk(), [RANDOM.normal(size=length) for length in RANDOM.integers(10, 200, count)]
    series = [np.where(RANDOM.random(len(each)) < 0.1, np.nan, each) for each in series]
    return lambda: model.smooth(series).mean


@job("Kalman fitting, rows of a data frame", 5_000)
def kalman_fit(steps):
    frame = pd.DataFrame({"y": _walk().replace(initial_cov=1).sample(steps, seed=0).readings.ravel()})
    return lambda: sp.learn.fit(_walk(), frame, fixed=["transition", "observation"])


@job("Gaussian graph, variables by name", 1_000)
def named_gaussians(count):
    def solve():
        graph = sp.GaussianGraph()
        for number in range(count):
            graph.add_variable(f"v{number}")
            graph.add_factor({f"v{number}": 1} | ({f"v{number // 2}": -1} if number else {}), value=1, sd=1)
        return sp.infer(graph).marginals()

    return solve


def grouped(method):
    def prepare(count):
        group, model = RANDOM.integers(count // 100, size=count), sp.Model()
        means = model.gaussian("means", mean=0, sd=10, shape=count // 100)
        noise = model.gamma("noise", concentration=1, rate=1)
        model.gaussian("y", mean=means[group], precision=noise, observed=group % 5 + RANDOM.normal(size=count))
        return lambda: sp.infer(model, method).marginals()

    return prepare


job("VMP, readings in groups with unknown noise", 50_000)(grouped("vmp"))
job("EP, the same", 2_000)(grouped("ep"))


@job("EP, rows of a probit regression on 10 columns", 10_000)
def probit(count):
    rows, model = RANDOM.normal(size=(count, 10)), sp.Model()
    weights = model.vector_gaussian("w", mean=0, sd=2, dimension=10)
    model.probit("y", rows @ weights, observed=rows.sum(axis=1) / 3 + RANDOM.normal(size=count) > 0)
    return lambda: sp.infer(model, "ep").marginals()


@job("`sumprod ldpc`, frames of 1,200 ratios in text", 300)
def decoding(frames):
    sp.LDPC.regular(1200).write("code.alist")
    np.savetxt("in.txt", RANDOM.normal(4, 2.6, (frames, 1200)), "%.3f")
    return lambda: run(["ldpc", "code.alist", "in.txt", "-o", "out.txt"])


@job("LDPC simulation, frames of 1,200 bits", 5_000)
def simulating(frames):
    code = sp.LDPC.regular(1200)
    return lambda: code.simulate(2.5, frame_errors=frames, max_frames=frames)


@job("Grey denoising, pixels", 20_000)
def denoising(pixels):
    clean = 100 + 60 * (np.hypot(*np.indices((pixels // 200, 200))) % 80 > 40)
    noisy = (clean + RANDOM.normal(0, 15, clean.shape)).astype(np.uint8)
    return lambda: sp.images.denoise(noisy)


def measure(prepare, size):
    """The second call's seconds, and the peak."""
    with tempfile.TemporaryDirectory() as folder, sp.runtime.jit_mode("on"), warnings.catch_warnings(action="ignore"):
        os.environ["SUMPROD_DATA"] = str(Path(os.environ.get("SUMPROD_DATA", "../shared/data")).resolve())
        os.chdir(folder)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        call = prepare(size)
        call()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start, peak_bytes()


def growth():
    """MATCHING may give a word of the jobs to run."""
    print_head("Other interfaces", ["Job", "Size", "ms", "ms at ten times the size", "Growth", "Peak MB there"])
    for title, size, prepare in JOBS:
        if os.environ.get("MATCHING", "") in title:
            found = [isolated(lambda p=prepare, n=each: measure(p, n), 90) for each in (size, 10 * size)]
            if failures := [each.reason for each in found if isinstance(each, Failed)]:
                print_row([title, f"{size:,}", failures[0]])
                continue
            (small, _), (large, peak) = found
            times = figure(1e3 * small), figure(1e3 * large), f"{large / small:.1f}x"
            print_row([title, f"{size:,}", *times, figure(peak / 1e6)])
