"""d-separation on large networks, beside NetworkX."""

import functools
import time

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import figure, print_head, print_row

_MOST_FOR_NETWORKX = 100_000
# NetworkX queues a variable again for each route to it, so among many loops it may never finish.
_SECONDS_FOR_NETWORKX = 10


def polytree(size):
    """A chain over the even ids, in which each child also has a parent of its own."""
    children = np.arange(2, size, 2)
    net = sp.BayesianNetwork()
    net.add_variables("x", shape=size, states=2)
    net.add_tables(children, np.column_stack([children - 2, children - 1]))
    return net


def loops(size):
    """A chain in which each child also has a parent close by. No edge passes over the middle variable."""
    children, middle = np.arange(2, size), size // 2
    others = np.maximum(children - np.random.default_rng(0).integers(2, 50, len(children)), 0)
    others = np.where(children > middle, np.maximum(others, middle), others)
    kept = children != middle + 1
    net = sp.BayesianNetwork()
    net.add_variables("x", shape=size, states=2)
    net.add_tables([1, middle + 1], [0, middle])
    net.add_tables(children[kept], np.column_stack([children - 1, others])[kept])
    return net


def least_time(ask, *arguments):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        answer = ask(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), answer


def beside_networkx(net, sets, seconds, answer):
    """Its time on a graph that is already built, and the ratio to ours."""
    import networkx as nx

    work = functools.partial(least_time, nx.is_d_separator, nx.DiGraph(net.edge_ids().tolist()), *sets)
    outcome = harness.isolated(work, _SECONDS_FOR_NETWORKX)
    if isinstance(outcome, harness.Failed):
        return [outcome.reason, ""]
    assert outcome[1] == answer
    return [figure(1e3 * outcome[0]), f"{figure(outcome[0] / seconds)}x"]


def separation():
    print_head(
        "d-separation of the two ends of a network, with and without its middle given",
        ["Shape", "Variables", "Independent", "Milliseconds", "ns a variable", "NetworkX", "Speed-up"],
    )
    for shape in (polytree, loops):
        for size in (10_000, 100_000, 1_000_000):
            net = shape(size)
            for given in ({size // 2}, set()):
                sets = {0}, {size - 2}, given
                seconds, answer = least_time(sp.structure.independent, net, *sets)
                assert answer == bool(given)
                peer = beside_networkx(net, sets, seconds, answer) if size <= _MOST_FOR_NETWORKX else ["", ""]
                ours = [figure(1e3 * seconds), figure(1e9 * seconds / size)]
                print_row([shape.__name__, f"{size:,}", answer, *ours, *peer])
