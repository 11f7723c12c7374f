"""Exact queries on the 20 Bayesian networks, beside pyAgrum, compiled-knowledge and toulbar2."""

import functools
import gzip
import importlib.util
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sumprod as sp
from benchmarks import exact_peers as sides
from benchmarks import harness
from benchmarks.harness import (
    Failed,
    Timing,
    figure,
    milliseconds,
    print_head,
    print_row,
    speedup,
    summary,
    timed,
)

QUERIES, WARM_UP = 400, 100
COMPILE_LIMIT = 20


@functools.cache
def networks():
    """Each network, with queries to warm up on and others to time. NETWORKS may name some."""
    paths = sorted((harness.data_folder() / "networks").glob("*.bif.gz"))
    chosen = os.environ.get("NETWORKS", "").split()
    nets = {path.name.split(".")[0]: sp.read(path) for path in paths if not chosen or path.name.split(".")[0] in chosen}
    rows = []
    for name, net in sorted(nets.items(), key=lambda item: len(item[1].variables)):
        queries = fresh_queries(net, WARM_UP + QUERIES)
        rows.append((name, net, queries[:WARM_UP], queries[WARM_UP:]))
    load_kernels(*rows[-1][1:3])
    return rows


def fresh_queries(net, count):
    """A new tenth of the variables each time, with the states of a forward sample, and a target among the rest."""
    generator, names = np.random.default_rng(2027), list(net.variables)
    samples, observed = sp.infer(net).sample(count, seed=generator).to_dict(), max(1, round(len(names) / 10))
    queries = []
    for row in range(count):
        drawn = [names[variable] for variable in generator.permutation(len(names))[: observed + 1]]
        queries.append(({name: samples[name][row] for name in drawn[1:]}, drawn[0]))
    return queries


def load_kernels(net, queries):
    """Compile before any process is forked. The job `startup` times compiling."""
    for job in ("marginals", "map"):
        call, _ = sides.ours(net, job)
        for query in queries[:20]:
            call(query)


def difference(ours, peer):
    return max(float(np.max(np.abs(one - other))) for one, other in zip(ours.answers, peer.answers, strict=False))


def best_agrum(net, job, warm_up, queries, ours):
    timings = [
        timed(functools.partial(sides.agrum, net, job, make), warm_up, queries) for make in sides.AGRUM_ENGINES[job]
    ]
    finished = [timing for timing in timings if isinstance(timing, Timing)]
    return min(finished, key=lambda timing: speedup(ours, timing)) if finished else timings[0]


def compared(ours, peer, ratios, tolerance=1e-9):
    """The peer's time, the ratio and the largest difference. A ratio counts only if the answers agree."""
    if isinstance(peer, Failed):
        return [peer.reason, "", ""]
    apart = difference(ours, peer)
    if not apart <= tolerance:
        return [milliseconds(peer), "answers differ", f"{apart:.0e}"]
    ratios.append(speedup(ours, peer))
    return [milliseconds(peer), f"{figure(ratios[-1])}x", f"{apart:.0e}"]


def beside_agrum(job, title, peer_name=None, peer_columns=(), run_peer=None):
    columns = ["Network", "sumprod ms", "pyAgrum ms", "Ratio", "Difference", "Peak MB, ours / theirs"]
    rows = networks()
    print_head(title, [*columns, *peer_columns])
    ratios, peer_ratios = [], []
    for name, net, warm_up, queries in rows:
        ours = timed(functools.partial(sides.ours, net, job), warm_up, queries, seconds=4)
        theirs = best_agrum(net, job, warm_up, queries, ours)
        peaks = " / ".join(figure(each.peak_bytes / 1e6) for each in (ours, theirs) if isinstance(each, Timing))
        extra = run_peer(net, warm_up, queries, ours, peer_ratios) if run_peer else []
        print_row([name, milliseconds(ours), *compared(ours, theirs, ratios), peaks, *extra])
    print(f"\npyAgrum: {summary(ratios)}." + (f" {peer_name}: {summary(peer_ratios)}." if peer_name else ""))


def run_compiled_knowledge(net, warm_up, queries, ours, ratios):
    if not importlib.util.find_spec("ck"):
        return ["needs Python 3.12", "", "", ""]
    peer = timed(functools.partial(sides.compiled_knowledge, net), warm_up, queries, limit=COMPILE_LIMIT + 2)
    return ["" if isinstance(peer, Failed) else figure(peer.setup), *compared(ours, peer, ratios)]


def run_toulbar2(net, warm_up, queries, ours, ratios):
    def solve(query):
        build, convert = sides.toulbar2(net)
        problem = build(query)
        start = time.perf_counter()
        solution = problem.Solve()
        return time.perf_counter() - start, convert(solution)

    runs = []
    for query in queries[:5]:
        runs.append(harness.isolated(functools.partial(solve, query), 20))
        if isinstance(runs[-1], Failed):
            return compared(ours, runs[-1], ratios)
    # It rounds each cost to nine places.
    return compared(ours, Timing(0, *map(list, zip(*runs, strict=True)), 0), ratios, tolerance=1e-5)


def marginals():
    columns = ["CK compile s", "CK ms", "Ratio", "Difference"]
    beside_agrum("marginals", "All marginals, warm engine", "compiled-knowledge", columns, run_compiled_knowledge)


def first():
    beside_agrum("first", "From a loaded model to the first answer")


def target():
    beside_agrum("target", "One target")


def best():
    beside_agrum("map", "MAP", "toulbar2", ["toulbar2 ms", "Ratio", "Difference"], run_toulbar2)


def reading():
    rows, ratios = networks(), []
    print_head("Reading BIF", ["Network", "sumprod ms", "pyAgrum ms", "Ratio", "Difference"])

    def our_tables(net):
        return np.array([net.table(name).max() for name in sorted(net.variables)])

    def their_tables(network):
        return np.array([network.cpt(name).max() for name in sorted(network.names())])

    with tempfile.TemporaryDirectory() as folder:
        for name, *_ in rows:
            path = Path(folder) / f"{name}.bif"
            path.write_bytes(gzip.decompress((harness.data_folder() / "networks" / f"{name}.bif.gz").read_bytes()))
            paths = [str(path)] * 50
            ours = timed(lambda: (sp.read, our_tables), paths, paths, seconds=0.6)
            theirs = timed(lambda: (sides.gum.loadBN, their_tables), paths, paths, seconds=0.6)
            # It reads single precision, and does not rescale rows.
            print_row([name, milliseconds(ours), *compared(ours, theirs, ratios, tolerance=1e-3)])
    print(f"\npyAgrum: {summary(ratios)}.")
