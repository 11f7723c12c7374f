"""Saving and loading a large model, beside NumPy on the same arrays."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import sumprod as sp
from benchmarks.harness import figure, print_head, print_row


def grid(side):
    """A binary grid with a table for each factor, and the arrays that it holds."""
    generator = np.random.default_rng(0)
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", shape=(side, side), states=2)
    edges = sp.grid_edges(ids)
    fields = graph.add_factors(ids.reshape(-1, 1), log_table=generator.normal(size=(ids.size, 2)))
    couplings = graph.add_factors(edges, log_table=generator.normal(size=(len(edges), 2, 2)))
    return graph, [fields.scopes, fields.numbers.values, couplings.scopes, couplings.numbers.values]


def save_arrays(path, arrays, flush):
    with path.open("wb") as file:
        np.savez(file, *arrays)
        if flush:
            file.flush()
            os.fsync(file.fileno())


def load_arrays(path):
    with np.load(path) as arrays:
        return list(arrays.values())


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def saving():
    graph, arrays = grid(1000)
    print_head("Saving and loading a 1,000x1,000 grid", ["Work", "sumprod ms", "NumPy ms", "Against NumPy"])
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder) / "grid.sumprod", Path(folder) / "grid.npz"
        # sp.write waits for the disk before it replaces a file, which numpy.savez does not.
        rows = {
            "Save": (lambda: sp.write(graph, ours), lambda: save_arrays(theirs, arrays, flush=False)),
            "Save, with fsync for NumPy too": (
                lambda: sp.write(graph, ours),
                lambda: save_arrays(theirs, arrays, True),
            ),
            "Load": (lambda: sp.read(ours), lambda: load_arrays(theirs)),
        }
        for name, sides in rows.items():
            rounds = [[seconds_of(side) for side in sides] for _ in range(5)]
            own, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
            print_row([name, figure(1e3 * own), figure(1e3 * peer), f"{own / peer:.1f} times as long"])
        np.testing.assert_array_equal(sp.read(ours).factors[1].numbers.values, arrays[3])
