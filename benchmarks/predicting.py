"""`predict` from a data frame of strings, beside pyAgrum and compiled-knowledge, and the memory of the command."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import Failed, figure, print_head, print_row, summary, timed
from sumprod.frames.writing import write_tables

SMALL = "asia alarm insurance hepar2 pathfinder water"
LARGE = "andes pigs barley munin"
BLANK_SHARE = 0.2
# pyAgrum takes a row at a time, so its rate comes from the first rows, in runs of this many.
PEER_ROWS = 20
COMPILE_LIMIT = 10


def network(name):
    return sp.read(harness.data_folder() / "networks" / f"{name}.bif.gz")


def drawn_table(net, rows, seed=2027):
    """Forward samples as text, in which each cell is blank by chance."""
    generator = np.random.default_rng(seed)
    drawn = sp.infer(net).sample(rows, seed=generator).to_numpy()
    columns = {
        name: pa.array(net.states(name)).take(pa.array(drawn[:, at], mask=generator.random(rows) < BLANK_SHARE))
        for at, name in enumerate(net.variables)
    }
    return pa.table(columns)


def ours(net, target):
    engine, names = sp.infer(net), [f"{target}={state}" for state in net.states(target)]
    return lambda frame: engine.predict(frame, [target]), lambda found: found[names].to_numpy()


def row_by_row(ask, target):
    def predict(frame):
        names, cells = list(frame), frame.to_numpy(object).tolist()
        cases = ({name: cell for name, cell in zip(names, row, strict=True) if isinstance(cell, str)} for row in cells)
        return np.array([ask((case, target)) for case in cases])

    return predict, np.asarray


def agrum(net, target, make_engine):
    from benchmarks import exact_peers

    ask, joined = exact_peers.agrum(net, "target", make_engine)
    return row_by_row(lambda query: joined(ask(query)), target)


def compiled_knowledge(net, target):
    """Its own way of taking evidence costs more than its circuit, so the indicators are set as arrays."""
    from benchmarks.exact_peers import circuit_program

    program, variables = circuit_program(net, [target])
    slots = {name: [program.slot_map[indicator] for indicator in variable] for name, variable in variables.items()}

    def predict(frame):
        indicators = np.ones((len(frame), len(program.vars)))
        for name in frame:
            codes = pd.Index(net.states(name)).get_indexer(frame[name])[:, np.newaxis]
            indicators[:, slots[name]] = (codes < 0) | (codes == np.arange(len(slots[name])))
        inputs, compute, found = (
            program.vars,
            program._program_buffer.compute,
            np.empty((len(frame), len(slots[target]) + 1)),
        )
        for row, values in enumerate(indicators):
            inputs[:] = values
            found[row] = compute()
        return found[:, :-1] / found[:, -1:]

    return predict, np.asarray


def peer_rate(prepare, frame, expected, run, limit):
    """Rows a second, or the reason that there is no such figure."""
    runs = [frame[first : first + run] for first in range(0, min(len(frame), 50 * run), run)]
    timing = timed(prepare, runs[:1], runs, seconds=0.5, limit=limit)
    if isinstance(timing, Failed):
        return timing.reason
    found = np.concatenate(timing.answers)
    if not np.abs(found - expected[: len(found)]).max() < 1e-9:
        return "answers differ"
    return sum(map(len, runs[: len(timing.seconds)])) / sum(timing.seconds)


def compare(name, count):
    """One network's row of the table, and the ratio to the better peer."""
    from benchmarks.exact_peers import AGRUM_ENGINES

    net = network(name)
    target = net.variables[int(np.random.default_rng(2027).integers(len(net.variables)))]
    frame = drawn_table(net, count).drop_columns(target).to_pandas()
    # Compile before any process is forked.
    sp.infer(net).predict(frame, [target])
    mine = timed(functools.partial(ours, net, target), [], [frame] * (3 if name in SMALL.split() else 1))
    if isinstance(mine, Failed):
        return [name, f"{count:,}", mine.reason], None
    rate, expected = count / np.mean(mine.seconds), mine.answers[0]
    # Long runs, where they are affordable, spread the peers' fixed cost of reading a frame.
    run = PEER_ROWS * (25 if name in SMALL.split() else 1)
    rates = [
        peer_rate(functools.partial(agrum, net, target, make), frame, expected, run, COMPILE_LIMIT)
        for make in AGRUM_ENGINES["target"]
    ]
    peers = [max(rates, key=lambda each: 0 if isinstance(each, str) else each), "not run"]
    if name in SMALL.split() and importlib.util.find_spec("ck"):
        peers[1] = peer_rate(
            functools.partial(compiled_knowledge, net, target), frame, expected, 10_000, 2 * COMPILE_LIMIT
        )
    best = max((each for each in peers if not isinstance(each, str)), default=None)
    shown = [each if isinstance(each, str) else figure(each) for each in (rate, *peers)]
    ratio = best and rate / best
    return [name, f"{count:,}", *shown, f"{figure(ratio)}x" if ratio else "", figure(mine.peak_bytes / 1e6)], ratio


def rows(count=100_000):
    """NETWORKS may name the networks."""
    columns = ["Network", "Rows", "sumprod rows/s", "pyAgrum rows/s", "CK rows/s", "Ratio", "Peak MB"]
    print_head("One target for each row, with a fifth of the cells blank", columns)
    ratios = {True: [], False: []}
    for name in os.environ.get("NETWORKS", f"{SMALL} {LARGE}").split():
        is_large = name in LARGE.split()
        cells, ratio = compare(name, count)
        print_row(cells)
        ratios[is_large] += [ratio] if ratio else []
    print(f"\nSmall and medium: {summary(ratios[False])}. Large: {summary(ratios[True])}.")


def run_command(*arguments):
    """The seconds and the peak bytes of a whole process."""
    # A process inherits the peak of the one that starts it, so a small one stands between.
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    command = [sys.executable, "-c", starter, sys.executable, "-m", "sumprod", *map(str, arguments)]
    peak = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, 1024 * int(peak)


def stream(counts=(1_000_000, 10_000_000), block=100_000, name="alarm"):
    net = network(name)
    table, target = drawn_table(net, block), net.variables[0]
    column = f"{target}={net.states(target)[0]}"
    expected = sp.infer(net).predict(table, [target])[column].to_numpy().mean()
    print_head(f"The command predict on {name}", ["Format", "Rows", "File MB", "Seconds", "Peak MB", "Difference"])
    with tempfile.TemporaryDirectory() as folder:
        sp.write(net, model := Path(folder, "model.sumprod"))
        for suffix in ("csv", "parquet"):
            given, written = Path(folder, f"in.{suffix}"), Path(folder, f"out.{suffix}")
            for count in counts:
                write_tables([table] * (count // block), given)
                seconds, peak = run_command("predict", model, given, "-t", target, "-o", written)
                if suffix == "csv":
                    found = pd.read_csv(written, usecols=[column], engine="pyarrow")[column].to_numpy()
                else:
                    found = pq.read_table(written, columns=[column])[column].to_numpy()
                apart = abs(found.sum() / count - expected)
                sizes = [figure(number) for number in (given.stat().st_size / 1e6, seconds, peak / 1e6)]
                print_row([suffix, f"{count:,}", *sizes, f"{apart:.0e}"])
