"""Work on threads, processes and a Dask cluster gives what it gives in turn."""

import gc
import logging
import multiprocessing
import operator
import os
import pickle
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli.driving import GREENHOUSE, sumprod
from numpy.testing import assert_allclose, assert_array_equal

import sumprod as sp
from sumprod.exact import slices
from sumprod.runtime import executors, progress
from sumprod.runtime.executors import map_and_combine, workers_of

NET = sp.read(GREENHOUSE)
TARGET, COLUMN = NET.variables[0], NET.variables[1]


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    # Without an address of its own, the scheduler's status page would ask for a fixed port.
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **settings) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes", "cluster"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Five files, one of them empty, by a path that means nothing in a worker's own working folder."""
    monkeypatch.chdir(tmp_path)
    rng, columns = np.random.default_rng(0), sp.infer(NET).sample(400, seed=0).to_dict()
    table = pa.table({name: pa.array(cells, mask=rng.random(400) < 0.2) for name, cells in columns.items()})
    Path("rows").mkdir()
    for number, (first, count) in enumerate([(0, 100), (100, 0), (100, 30), (130, 170), (300, 100)]):
        pq.write_table(table.slice(first, count), f"rows/{number}.parquet")
    return "rows"


def spoil(path, row, value):
    table = pq.read_table(path)
    cells = table[COLUMN].to_pylist()
    cells[row] = value
    pq.write_table(table.set_column(1, COLUMN, pa.array(cells)), path)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def tied_grid():
    graph = sp.FactorGraph()
    edges = sp.grid_edges(graph.add_variables("x", (13, 13), 2))
    graph.add_factors(edges, table=np.random.default_rng(0).choice([0.0, 1.0, 2.0], (len(edges), 1, 1)) * np.eye(2) + 1)
    return graph, sp.infer(graph).plan().memory * 0.7


def test_results_come_in_order_with_few_in_flight(threads):
    started, release = [], threading.Event()

    def task(item):
        started.append(item)
        if item == 11:
            release.set()
        return [item] if item or release.wait(10) else None

    def combine(total, part):
        assert len(started) <= len(total) + 12
        return total + part

    assert map_and_combine(threads, task, range(100), combine, []) == list(range(100))


def test_work_within_a_task_does_not_wait_for_its_own_pool():
    with ThreadPoolExecutor(1) as pool:

        def inner(count):
            return map_and_combine(pool, abs, range(count), operator.add, 0)

        assert map_and_combine(pool, inner, [3, 4], operator.add, 0) == 9


def test_slices(executor, monkeypatch):
    monkeypatch.setattr(slices, "_OPERATIONS_A_TASK", 1)
    graph, limit = tied_grid()
    alone, spread = sp.infer(graph, max_memory=limit), sp.infer(graph, max_memory=limit, executor=executor)
    assert spread.plan().slices > 2
    for query in (
        lambda engine: engine.marginals().to_numpy(),
        lambda engine: engine.map().assignment.to_numpy(),
        lambda engine: engine.sample(20, seed=1).to_numpy(),
    ):
        assert_array_equal(query(spread), query(alone))
    assert pickle.loads(pickle.dumps(spread)).log_z() == alone.log_z()


def test_an_expanded_engine_pickles_without_its_executor(threads):
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("x", 30, 2), sp.factors.Parity())
    assert pickle.loads(pickle.dumps(sp.infer(graph, executor=threads))).log_z() == pytest.approx(29 * np.log(2))


def test_predict(executor, folder):
    spoil("rows/3.parquet", 7, "neither")
    engine, options = sp.infer(NET), {"on_error": "mark"}
    engine.predict(pq.read_table(folder), [TARGET], output="whole.parquet", **options)
    for _ in range(2):
        written = engine.predict(folder, [TARGET], output="scored", executor=executor, **options)
    assert written == (Path("scored"), 400, 1, 0)
    assert names_in("scored") == [f"part-0000{number}.parquet" for number in range(5)]
    found, expected = pq.read_table("scored").to_pydict(), pq.read_table("whole.parquet").to_pydict()
    assert found == {name: pytest.approx(cells) for name, cells in expected.items()}
    assert sp.infer(NET, executor=executor).impute(folder, **options).equals(engine.impute(folder, **options))


def test_a_failure_names_its_place_and_leaves_the_old_output(executor, folder):
    engine = sp.infer(NET, executor=executor)
    engine.predict(folder, output="scored")
    before = pq.read_table("scored")
    spoil("rows/3.parquet", 7, "neither")
    spoil("rows/4.parquet", 0, "other")
    for output in ("scored", "new", "new.csv"):
        with pytest.raises(sp.UnknownNameError, match=r"^rows.3\.parquet, row 7, column .*'neither'"):
            engine.predict(folder, output=output)
    with pytest.raises(sp.UnknownNameError, match=r"^rows.3\.parquet, row 7"):
        sp.learn.fit(NET, folder, executor=executor)
    assert names_in(".") == ["rows", "scored"] and pq.read_table("scored").equals(before)


def test_only_an_earlier_result_is_replaced(folder):
    engine = sp.infer(NET)
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    for output, cause in (("notes", "holds 'mine.txt'"), ("rows", "inside"), ("rows/in", "inside"), ("a/b", "No such")):
        with pytest.raises(sp.FileError, match=cause):
            engine.predict(folder, output=output)
    assert names_in(".") == ["notes", "rows"] and names_in("notes") == ["mine.txt"]


@pytest.mark.parametrize("kind", ["EM", "hidden", "counting", "L-BFGS"])
def test_fitting(executor, folder, kind):
    model = NET.to_factor_graph() if kind == "L-BFGS" else NET
    options = {"max_iterations": 4, "tolerance": 0, "weights": np.arange(400) % 3}
    options |= {"hidden": [TARGET], "restarts": 2, "seed": 5} if kind == "hidden" else {}
    if kind == "counting":
        sp.infer(NET).impute(folder, output="complete")
        folder = "complete"
    alone, spread = (sp.learn.fit(model, folder, executor=each, **options) for each in (None, executor))
    assert spread.fit_report.method == kind.replace("hidden", "EM") and spread.fit_report.observations == 399
    assert_allclose(spread.fit_report.history, alone.fit_report.history, rtol=1e-10)
    for one, other in zip(spread.factors, alone.factors, strict=True):
        assert_allclose(one.numbers.potentials(), other.numbers.potentials(), rtol=1e-8, atol=1e-12)


def test_chow_liu(executor, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(3):
        size = rng.normal(number, 1, 40)
        columns = {"size": size, "kind": np.where(size > 1, "big", ["Small", "small"][number % 2]), "w": rng.random(40)}
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
    alone, spread = (sp.learn.chow_liu(tmp_path, weights="w", executor=each) for each in (None, executor))
    assert spread.states("kind") == ["Small", "big"] and spread.states("size") == alone.states("size")
    assert_array_equal(spread.table("kind"), alone.table("kind"))
    with pytest.raises(sp.UnknownNameError, match=r"0\.parquet, row \d+, column 'kind'"):
        sp.learn.chow_liu(tmp_path, states={"kind": ["big", "tiny"]}, executor=executor)


def test_an_impossible_row_is_named_by_its_file(threads, tmp_path):
    net = sp.BayesianNetwork()
    net.add("a", ["no", "yes"], table=[1, 0])
    for number, cells in enumerate([["no"], ["no", "no", "yes"]]):
        pq.write_table(pa.table({"a": cells}), tmp_path / f"{number}.parquet")
    with pytest.raises(sp.ImpossibleEvidenceError, match=r"1\.parquet, row 2: The row has probability zero"):
        sp.learn.fit(net, tmp_path, fixed=["a"], executor=threads)


def test_simulation(executor):
    code, options = sp.LDPC.regular(96, 3, 6), {"frame_errors": 150, "max_frames": 5000, "seed": 3}
    alone, spread = (code.simulate([1, 4], executor=each, **options) for each in (None, executor))
    assert list(spread) == list(alone) and spread[0].frame_errors == 150 and spread[1].frames == 5000


def named_model():
    """A model that takes a new name each time it is unpickled, a task that tells the name, and a count of pickles."""

    class Model:
        def __setstate__(self, state):
            self.name = os.urandom(8)

        def __getstate__(self):
            pickled.append(True)
            return True

    def seen(model, _):
        time.sleep(0.01)
        return {(os.getpid(), model.name)}

    pickled = []
    return Model(), seen, pickled


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_empty(cluster):
    def copies():
        from sumprod.runtime.executors import _copies

        return len(_copies)

    return not cluster.cluster.scheduler.tasks and not any(cluster.run(copies).values())


def drop_spare_copies(cluster):
    """What the scheduler does every two seconds, by default."""
    assert cluster.amm.running()
    time.sleep(0.1)
    cluster.amm.run_once()
    time.sleep(0.1)


def test_a_model_reaches_each_worker_once_in_a_map_that_stalls(cluster):
    def slowly(copies, more):
        if next(turns) % 15 == 14:
            drop_spare_copies(cluster)
        return copies | more

    (model, seen, pickled), turns = named_model(), iter(range(60))
    copies = map_and_combine(cluster, seen, range(60), slowly, set(), shared=[model])
    assert len(pickled) == 1 and len(copies) == len({process for process, _ in copies}) == 2


def test_a_model_reaches_each_worker_once_in_many_maps_and_is_then_freed(cluster):
    (model, seen, pickled), workers, copies = named_model(), workers_of(cluster), set()
    shared = workers.share(model)
    for _ in range(3):
        copies = map_and_combine(workers, seen, range(8), operator.or_, copies, shared=[shared])
        drop_spare_copies(cluster)
    assert len(pickled) == 1 and len(copies) == len({process for process, _ in copies}) == 2
    del shared
    gc.collect()
    assert soon(lambda: is_empty(cluster))


def test_fitting_leaves_nothing_on_the_workers(cluster, folder):
    gc.collect()
    gc.disable()
    try:
        sp.learn.fit(NET, folder, max_iterations=3, tolerance=0, executor=cluster)
        assert soon(lambda: is_empty(cluster))
    finally:
        gc.enable()


def test_a_worker_that_lacks_its_copy_is_sent_one(cluster):
    def forget():
        from sumprod.runtime.executors import _copies

        _copies.clear()

    def combine(total, part):
        if len(total) == 20:
            cluster.run(forget)
        return [*total, part]

    assert map_and_combine(cluster, operator.mul, range(50), combine, [], shared=[3]) == list(range(0, 150, 3))


def test_commands(cluster, folder):
    graph, limit = tied_grid()
    sp.write(graph, "grid.uai")
    scheduler = ["--scheduler", cluster.scheduler.address]
    sp.LDPC.regular(96, 3, 6).write("code.alist")
    for command in (
        ["map", "grid.uai", "--max-memory", int(limit)],
        ["predict", GREENHOUSE, folder, "-t", TARGET],
        ["learn", folder, "-o", "tree.bif"],
        ["ldpc", "code.alist", "--at", "2"],
    ):
        alone = sumprod(*command)
        assert alone.code == 0 and sumprod(*command, *scheduler) == alone
    learn = ["learn", folder, "--structure", GREENHOUSE, "-o", "net.bif", "--json", "--tolerance", "1e-3"]
    assert sumprod(*learn, *scheduler).json["report"] == pytest.approx(sumprod(*learn).json["report"])
    assert "is one file" in sumprod("learn", "rows/0.parquet", "-o", "tree.bif", *scheduler).refusal
    assert "'bp' does not split" in sumprod("logz", GREENHOUSE, "--method", "bp", *scheduler).refusal
    assert "max_operations" in sumprod("logz", "grid.uai", "--max-memory", "150KB", "--max-operations", "9").refusal


def test_refusals(cluster, processes, monkeypatch):
    with pytest.raises(sp.QueryError, match="executor is a str"):
        sp.infer(NET, executor="tcp://127.0.0.1:8786")
    with pytest.raises(sp.QueryError, match="cannot be sent"):
        workers_of(processes).share(lambda: None)
    with pytest.raises(sp.TooLargeError, match=r"needs 3 GB .* only 1\.6 GB"):
        map_and_combine(cluster, abs, [1], operator.add, 0, memory=3e9)
    monkeypatch.setattr(executors, "_CONNECTION_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "tcp://127.0.0.1:port", "pigeon://", ""):
            assert "No Dask scheduler answers" in sumprod("logz", GREENHOUSE, "--scheduler", address).refusal
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert (
        "pip install --upgrade distributed"
        in sumprod("logz", GREENHOUSE, "--scheduler", cluster.scheduler.address).refusal
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGKILL")
def test_a_killed_worker_changes_nothing(cluster, folder):
    def fit():
        return sp.learn.fit(NET, folder, max_iterations=4, tolerance=0, executor=cluster).fit_report.history

    def midway(stage, fraction):
        if stage == "Fitting" and fraction == 0.5:
            # Between them, the two hold the only copies of the model and of the rows.
            killed.extend(cluster.run(os.getpid).values())
            for process in killed:
                os.kill(process, signal.SIGKILL)

    expected, killed = fit(), []
    with progress.watch(midway):
        assert fit() == expected
    assert len(killed) == 2
