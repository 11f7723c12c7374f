"""Growth with size, and the cost of starting up."""

import functools
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import figure, print_head, print_row

AGRUM_SCRIPT = """
import json, sys, pyagrum as gum
network = gum.loadBN(sys.argv[1])
engine = gum.LazyPropagation(network)
engine.makeInference()
print(json.dumps({name: engine.posterior(name).tolist() for name in network.names()}))
"""


def solve_tree(size, shape):
    """Build, plan and solve a tree of binary variables, and check one edge against the rest."""
    generator = np.random.default_rng(0)
    children = np.arange(1, size)
    parents = {"random": generator.integers(children), "chain": children - 1, "star": 0 * children}[shape]
    fields, couplings = generator.normal(size=(size, 2)), generator.normal(size=(size - 1, 2, 2))
    start = time.perf_counter()
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", shape=size, states=2)
    graph.add_factors(ids.reshape(-1, 1), log_table=fields)
    graph.add_factors(np.stack([parents, children], axis=1), log_table=couplings)
    marginals = sp.infer(graph).marginals()[ids].to_numpy()
    seconds = time.perf_counter() - start
    # The last variable is a leaf, so its marginal follows from its parent's.
    given_parent = np.exp(couplings[-1] + fields[-1])
    expected = marginals[parents[-1]] @ (given_parent / given_parent.sum(axis=1, keepdims=True))
    return seconds, harness.peak_bytes(), np.abs(marginals[-1] - expected).max()


def trees():
    print_head(
        "A tree from arrays: build, plan, all marginals",
        ["Shape", "Variables", "Seconds", "Peak MB", "Check"],
    )
    solve_tree(10_000, "random"), solve_tree(10_000, "star")
    for shape in ("random", "chain", "star"):
        for size in (100_000, 1_000_000):
            # The best of three, since the first touch of a virtual machine's memory can cost seconds.
            work = functools.partial(solve_tree, size, shape)
            seconds, peak, error = min(harness.isolated(work, 120) for _ in range(3))
            print_row([shape, f"{size:,}", figure(seconds), figure(peak / 1e6), f"{error:.0e}"])


def run(command, **environment):
    start = time.perf_counter()
    # An installed package has its bytecode on disk.
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    output = subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | environment).stdout
    return time.perf_counter() - start, output


def startup():
    command, networks = Path(sys.executable).with_name("sumprod"), harness.data_folder() / "networks"
    print_head("Whole processes", ["Command", "Seconds", "Against pyAgrum"])
    with tempfile.TemporaryDirectory() as folder:
        alarm = Path(folder) / "alarm.bif"
        alarm.write_bytes(gzip.decompress((networks / "alarm.bif.gz").read_bytes()))
        commands = {
            "A pyAgrum script on alarm": [sys.executable, "-c", AGRUM_SCRIPT, alarm],
            "`sumprod marginals alarm.bif`": [command, "marginals", alarm],
            "The same with `--json`": [command, "marginals", alarm, "--json"],
        }
        rounds = [[run(each) for each in commands.values()] for _ in range(15)]
        theirs, ours = json.loads(rounds[0][0][1]), json.loads(rounds[0][2][1])["marginals"]
        np.testing.assert_allclose([*ours["BP"].values()], theirs["BP"], atol=1e-6)
        medians = [statistics.median(seconds for seconds, _ in column) for column in zip(*rounds, strict=True)]
        for name, seconds in zip(commands, medians, strict=True):
            print_row([name, figure(seconds), f"{seconds / medians[0]:.1f} times as long"])
        for when in ("with nothing compiled yet", "again"):
            seconds, _ = run([command, "marginals", networks / "munin.bif.gz", "--json"], NUMBA_CACHE_DIR=folder)
            print_row([f"munin, {when}", figure(seconds), ""])
