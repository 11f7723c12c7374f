"""d-separation on large networks, beside NetworkX."""

import time

import numpy as np

import sumprod as sp
from benchmarks.harness import figure, print_head, print_row

_MOST_FOR_NETWORKX = 100_000


def two_halves(size):
    """A network, and its first, middle and last variables. Every path between the halves passes through the middle.

    Each variable's parents are the one before it and another close by, so a search must cover a whole half.
    """
    children, middle = np.arange(2, size), size // 2
    others = np.maximum(children - np.random.default_rng(0).integers(2, 50, len(children)), 0)
    others = np.where(children > middle, np.maximum(others, middle), others)
    kept = children != middle + 1
    net = sp.BayesianNetwork()
    net.add_variables("x", shape=size, states=2)
    net.add_tables([1, middle + 1], [0, middle])
    net.add_tables(children[kept], np.column_stack([children - 1, others])[kept])
    return net, (0, middle, size - 1)


def least_time(ask, *arguments):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        answer = ask(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), answer


def separation():
    import networkx as nx

    print_head(
        "d-separation in a network with two parents a variable",
        ["Variables", "Independent", "Milliseconds", "ns a variable", "NetworkX", "Speed-up"],
    )
    for size in (10_000, 100_000, 1_000_000):
        net, (first, middle, last) = two_halves(size)
        peer = nx.DiGraph(net.edge_ids().tolist()) if size <= _MOST_FOR_NETWORKX else None
        for given in ({middle}, set()):
            seconds, answer = least_time(sp.structure.independent, net, {first}, {last}, given)
            assert answer == bool(given)
            beside = ["", ""]
            if peer is not None:
                theirs, expected = least_time(nx.is_d_separator, peer, {first}, {last}, given)
                assert answer == expected
                beside = [figure(1e3 * theirs), f"{figure(theirs / seconds)}x"]
            print_row([f"{size:,}", answer, figure(1e3 * seconds), figure(1e9 * seconds / size), *beside])
