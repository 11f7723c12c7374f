"""Gaussian grids: all the variances, beside the time that SciPy's sparse LU takes for the means alone."""

import time
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import sumprod as sp
from benchmarks.harness import Failed, figure, isolated, milliseconds, print_head, print_row, speedup, timed
from sumprod.runtime import jit_mode

_ANCHOR = 0.1
_SPLU_SETTINGS = [{}, {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}]


@jit_mode("on")
def grids(sides: Sequence[int] = (30, 100, 300, 600)) -> None:
    """Each time is for the whole job from a sparse matrix, with ordering. SciPy has the better of two settings."""
    first = isolated(lambda: _seconds(lambda: _variances(_grid(60)[0], np.ones(3600))), 300)
    columns = ["Grid", "splu means, ms", "Our means, ms", "Our means and variances, ms", "Times splu's time"]
    print_head("Gaussian grids", [*columns, "Error of means", "Error of variances", "splu MB", "Our MB"])
    for side in sides:
        precision, variances = _grid(side)
        inputs = list(np.random.default_rng(0).normal(size=(20, side * side)))

        def run(call, precision=precision, inputs=inputs):
            return timed(lambda: (lambda vector: call(precision, vector), lambda result: result), inputs[:1], inputs)

        peers = [run(lambda matrix, vector, each=each: splu(matrix, **each).solve(vector)) for each in _SPLU_SETTINGS]
        means, ours = run(_means), run(_variances)
        if failures := [each for each in (*peers, means, ours) if isinstance(each, Failed)]:
            print_row([f"{side}x{side}", failures[0].reason])
            continue
        peer = min(peers, key=lambda timing: np.mean(timing.seconds))
        errors = np.abs(ours.answers[0][0] - peer.answers[0]).max(), np.abs(ours.answers[0][1] / variances - 1).max()
        times = [*map(milliseconds, (peer, means, ours)), figure(1 / speedup(ours, peer))]
        memory = [figure(each.peak_bytes / 1e6) for each in (peer, ours)]
        print_row([f"{side}x{side}", *times, *(f"{error:.0e}" for error in errors), *memory])
    outcome = first.reason if isinstance(first, Failed) else f"{figure(first)} s"
    print(
        f"\nThe first call, which compiles the kernels or loads them: {outcome}. Variances are against a closed form."
    )


def _grid(side: int):
    """The precision of a smooth field, and its variances from the eigenvectors of one side."""
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    line = steps.T @ steps
    values, vectors = np.linalg.eigh(line.toarray())
    variances = vectors**2 @ (1 / (values[:, np.newaxis] + values + _ANCHOR)) @ vectors.T**2
    return (sparse.kronsum(line, line) + _ANCHOR * sparse.eye_array(side * side)).tocsc(), variances.ravel()


def _means(precision, information):
    return sp.infer(sp.GaussianGraph.from_precision(precision, information)).map().assignment.to_numpy()


def _variances(precision, information):
    posterior = sp.infer(sp.GaussianGraph.from_precision(precision, information)).marginals()
    return posterior.mean, posterior.variance


def _seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
