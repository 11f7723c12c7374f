"""Loopy belief propagation beside PGMax, with the same schedule, damping and iterations."""

import functools
import os
import time

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks import loopy_models as models
from benchmarks.harness import Failed, figure, print_head, print_row
from sumprod.runtime import jit_mode

MODELS = {
    "Ising 100x100": (functools.partial(models.ising, 100), 400),
    "Ising 500x500": (functools.partial(models.ising, 500), 100),
    "RBM 200x200": (functools.partial(models.rbm, 200), 200),
    "Random graph, 100,000 spins": (functools.partial(models.irregular, 100_000), 100),
    "16 labels, truncated linear, 128x128": (functools.partial(models.labels, 128), 40),
    "10,000 tables over three variables": (functools.partial(models.triples, 10_000), 100),
}


def least_time(call, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(side, make, rule, iterations, batch=None):
    """Seconds to the first answer, seconds an iteration, the beliefs after two undamped ones, and peak memory.

    An iteration's time is the difference between a long run and a short one, so neither side pays for reading out.
    """
    arrays, start = make(), time.perf_counter()
    with jit_mode("on"):
        long = side(arrays, rule, iterations, batch)
        long()
        first, peak = time.perf_counter() - start, harness.peak_bytes()
        short = side(arrays, rule, 2, batch, damping=0.0)
        beliefs = short()
        return first, (least_time(long, 2) - least_time(short)) / (iterations - 2), beliefs, peak


def isolated(work):
    # JAX reserves far more address space than it uses.
    outcome = harness.isolated(work, 300, capped=False)
    if isinstance(outcome, Failed):
        raise SystemExit(f"{work} failed: {outcome.reason}")
    return outcome


def compare(name, make, rule, iterations, batch=None):
    """One row. The two damp differently, so their beliefs are compared undamped."""
    work = functools.partial(measure, make=make, rule=rule, iterations=iterations, batch=batch)
    ours, theirs = (isolated(functools.partial(work, side)) for side in (models.ours, models.pgmax))
    messages = make().scopes.size * (1 if batch is None else len(batch))
    print_row(
        [
            name,
            rule,
            *(figure(side[1] / messages * 1e9) for side in (ours, theirs)),
            f"{figure(theirs[1] / ours[1])}x",
            f"{figure(ours[0])} / {figure(theirs[0])}",
            f"{figure(ours[3] / 1e6)} / {figure(theirs[3] / 1e6)}",
            f"{np.abs(ours[2] - theirs[2]).max():.0e}",
        ]
    )


def iterations():
    columns = ["sumprod ns", "PGMax ns", "Ratio", "First answer s", "Peak MB", "Difference"]
    print_head("A directed message of an iteration", ["Model", "Rule", *columns])
    for rule in ("sum", "max"):
        # Leaves the kernels compiled on disk.
        isolated(functools.partial(measure, models.ours, functools.partial(models.ising, 30), rule, 3))
    for name, (make, count) in MODELS.items():
        for rule in ("sum", "max"):
            compare(name, make, rule, count)
    batch = np.random.default_rng(1).normal(0, 0.5, (1000, 60, 2))
    compare("RBM 30x30, 1,000 cases", functools.partial(models.rbm, 30), "sum", 100, batch)


def whole_job(build, side):
    """Seconds from arrays to the beliefs after 100 iterations, in a process that has run a small model before."""
    with jit_mode("on"):
        build(models.ising(10), "sum", 2)()
        # Held in a list, so that the arrays are freed once the model has copied them.
        arrays, start = [models.ising(side)], time.perf_counter()
        build(arrays.pop(), "sum", 100)()
        return time.perf_counter() - start, harness.peak_bytes()


def sweep_time(make, method, threads=None, **options):
    if threads:
        os.environ["SUMPROD_THREADS"] = str(threads)
    graph = models.graph_of(make())[0]
    engines = [sp.infer(graph, method, max_iterations=count, tolerance=0, **options) for count in (2, 102)]
    with jit_mode("on"):
        short, long = (least_time(engine.marginals, 4) for engine in engines)
    return (long - short) / 100


def scaling():
    print_head("Build, plan and 100 iterations", ["Ising grid", "Library", "Seconds", "ns a variable", "Peak MB"])
    peers = [functools.partial(models.pgmax, whole=whole) for whole in (False, True)]
    jobs = [(500, "PGMax", peers), *((side, "sumprod", [models.ours] * 2) for side in (500, 1000, 2000))]
    for side, library, builds in jobs:
        seconds, peak = min(isolated(functools.partial(whole_job, build, side)) for build in builds)
        print_row([f"{side}x{side}", library, figure(seconds), figure(seconds / side**2 * 1e9), figure(peak / 1e6)])

    print_head("A sequential sweep against one of BP", ["Model", "BP ms", "TRW", "Mean field", "BP in float32"])
    for name in ("Ising 500x500", "16 labels, truncated linear, 128x128", "10,000 tables over three variables"):
        runs = [("bp", {}), ("trw", {}), ("mean-field", {}), ("bp", {"precision": "float32"})]
        plain, *others = (isolated(functools.partial(sweep_time, MODELS[name][0], each, **more)) for each, more in runs)
        print_row([name, figure(plain * 1e3), *(f"{other / plain:.1f}x" for other in others)])

    work = functools.partial(sweep_time, MODELS["16 labels, truncated linear, 128x128"][0], "bp", schedule="parallel")
    one, two = (isolated(functools.partial(work, threads)) for threads in (1, 2))
    print(f"\nTwo threads against one, 16 labels: {one / two:.2f}x.")
