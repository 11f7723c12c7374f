"""Reading the 20 Bayesian networks as XMLBIF, Hugin NET and XDSL, beside pyAgrum."""

import gc
import tempfile
from pathlib import Path

import numpy as np

import sumprod as sp
from benchmarks import exact_peers as sides
from benchmarks.harness import milliseconds, print_head, print_row, summary, timed
from benchmarks.networks import compared, networks

SUFFIXES = {"XMLBIF": ".bifxml", "Hugin NET": ".net", "XDSL": ".xdsl"}


def our_entries(net):
    """Every entry, sorted, since pyAgrum takes the parents of an XDSL table in the wrong order."""
    return np.sort(np.concatenate([net.table(name) for name in net.variables], axis=None))


def their_entries(network):
    return np.sort(np.concatenate([network.cpt(node).toarray() for node in network.nodes()], axis=None))


def reading():
    rows = networks()
    # Otherwise the first full collection in each forked process copies this one's heap, within the timing.
    gc.freeze()
    for title, suffix in SUFFIXES.items():
        ratios = []
        print_head(f"Reading {title}", ["Network", "sumprod ms", "pyAgrum ms", "Ratio", "Difference"])
        with tempfile.TemporaryDirectory() as folder:
            for name, net, *_ in rows:
                paths = [str(Path(folder) / f"{name}{suffix}")] * 50
                sp.write(net, paths[0])
                ours = timed(lambda: (sp.read, our_entries), paths, paths, seconds=0.6)
                theirs = timed(lambda: (sides.gum.loadBN, their_entries), paths, paths, seconds=0.6)
                # It may read single precision.
                print_row([name, milliseconds(ours), *compared(ours, theirs, ratios, tolerance=1e-6)])
        print(f"\npyAgrum: {summary(ratios)}.")
