"""One against two Dask workers of one thread each, and the fixed costs that bound what more would gain."""

import logging
import operator
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import distributed
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sumprod as sp
from benchmarks.harness import data_folder, figure, print_head, print_row
from sumprod.runtime.executors import map_and_combine

FILES, ITERATIONS = 16, 5


@contextmanager
def cluster_of(workers):
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"SUMPROD_THREADS": "1", "SUMPROD_JIT": "on"},
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def write_rows(net, folder, files, rows):
    """Samples with a fifth of their cells blank."""
    folder.mkdir()
    engine, random = sp.infer(net), np.random.default_rng(0)
    for number in range(files):
        states = engine.sample(rows, seed=number).to_numpy().T
        columns = {
            name: pa.array(net.states(name)).take(pa.array(column, mask=random.random(rows) < 0.2))
            for name, column in zip(net.variables, states, strict=True)
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet")
    return folder


def jobs(folder, rows, frames, side, memory):
    """For each kind: its name, how many maps it waits for in turn, a short run, and the run, each given a client."""
    net = sp.read(data_folder() / "networks" / "alarm.bif.gz")
    table, few = write_rows(net, folder / "rows", FILES, rows), write_rows(net, folder / "few", FILES, 2000)
    code = sp.LDPC.read(data_folder() / "ldpc" / "WIMAX_1152_2304.alist")

    def predict(client, data=table):
        sp.infer(net).predict(data, output=folder / "scored", executor=client)
        return lambda: pq.read_table(folder / "scored", columns=["BP=LOW"]).column(0).to_numpy()

    def fit(client, data=table):
        fitted = sp.learn.fit(net, data, max_iterations=ITERATIONS, tolerance=0, executor=client)
        return lambda: fitted.fit_report.history

    def simulate(client, frames=frames):
        (point,) = code.simulate(1.75, frame_errors=frames, max_frames=frames, executor=client)
        return lambda: tuple(point)

    def slices(client, side=side, memory=memory):
        posterior = engine_for(client, side, memory).marginals()
        return posterior.to_numpy

    engines = {}

    def engine_for(client, side, memory):
        """The search for an order is the caller's, and is made before the clock starts."""
        if (client.id, side) not in engines:
            graph = sp.FactorGraph()
            edges = sp.grid_edges(graph.add_variables("x", (side, side), 2))
            graph.add_factors(edges, log_table=np.random.default_rng(0).normal(size=(len(edges), 2, 2)))
            engine = engines[client.id, side] = sp.infer(graph, max_memory=memory, executor=client)
            assert engine.plan().slices > 1
        return engines[client.id, side]

    def prepare_slices(client):
        engine_for(client, side, memory)
        slices(client, 19, "10MB")

    return [
        (f"predict, {FILES * rows:,} rows of alarm", 1, lambda client: predict(client, few), predict),
        (f"EM, {ITERATIONS} iterations on those rows", ITERATIONS + 2, lambda client: fit(client, few), fit),
        (f"LDPC, {frames:,} frames", 1, lambda client: simulate(client, min(frames, 60_000)), simulate),
        (f"Slices, marginals of a {side}x{side} grid", 1, prepare_slices, slices),
    ]


def fixed_costs(client, tasks):
    """The seconds that the caller and the scheduler spend on a task, and on a map of one task."""
    start = time.perf_counter()
    map_and_combine(client, operator.mul, range(tasks), operator.add, 0, shared=[1])
    middle, maps = time.perf_counter(), max(1, tasks // 20)
    for _ in range(maps):
        map_and_combine(client, operator.mul, [1], operator.add, 0, shared=[1])
    return (middle - start) / tasks, (time.perf_counter() - middle) / maps


def scaling(rows=100_000, frames=400_000, side=23, memory="300MB", tasks=400):
    seconds, answers, counts = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        chosen = jobs(Path(folder), rows, frames, side, memory)
        for workers in (1, 2):
            with cluster_of(workers) as client:
                for name, _, warm_up, run in chosen:
                    warm_up(client)
                    before, start = client.cluster.scheduler.n_tasks, time.perf_counter()
                    answer = run(client)
                    seconds[name, workers] = time.perf_counter() - start
                    answers[name, workers], counts[name] = answer(), client.cluster.scheduler.n_tasks - before
                a_task, a_map = fixed_costs(client, tasks)
    columns = ["Job", "Tasks", "One worker, s", "Two, s", "Ratio", "Answers", "Fixed s", "Estimate of the most workers"]
    print_head("Dask workers of one thread", columns)
    for name, maps, *_ in chosen:
        one, two, fixed = seconds[name, 1], seconds[name, 2], counts[name] * a_task + maps * a_map
        agree = "equal" if np.array_equal(answers[name, 1], answers[name, 2]) else "DIFFERENT"
        most = max(1, min(counts[name] // maps, round(one / fixed)))
        print_row([name, counts[name], figure(one), figure(two), f"{one / two:.2f}x", agree, figure(fixed), most])
    print(f"\nA task costs {figure(1e3 * a_task)} ms, and a map {figure(1e3 * a_map)} ms.")
