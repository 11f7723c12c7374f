"""All the derivatives of one target, beside one query of all marginals, on the 20 Bayesian networks."""

import functools
import statistics

import sumprod as sp
from benchmarks.harness import Failed, figure, milliseconds, print_head, print_row, speedup, timed
from benchmarks.networks import networks
from sumprod.model.groups import cell_count

SECONDS, GOAL = 0.1, 5


def all_marginals(net):
    engine = sp.infer(net)
    return lambda query: engine.marginals(query[0]), lambda _: None


def all_derivatives(net):
    engine = sp.infer(net)
    return lambda query: sp.explain.derivatives(engine, query[1], net.states(query[1])[0], query[0]), lambda _: None


def derivatives():
    """Both sides get the same fresh evidence, on a warm engine."""
    rows, ratios = networks(), []
    # Compile before any process is forked.
    call, _ = all_derivatives(rows[-1][1])
    call(rows[-1][2][0])
    print_head("All derivatives of one target", ["Network", "Entries", "Marginals ms", "Derivatives ms", "Ratio"])
    for name, net, warm_up, queries in rows:
        marginals, slopes = (
            timed(functools.partial(side, net), warm_up, queries, seconds=SECONDS, limit=20)
            for side in (all_marginals, all_derivatives)
        )
        ratio = ""
        if not isinstance(marginals, Failed) and not isinstance(slopes, Failed):
            ratios.append(speedup(marginals, slopes))
            ratio = f"{figure(ratios[-1])}x"
        entries = sum(map(cell_count, net.factors))
        print_row([name, f"{entries:,}", milliseconds(marginals), milliseconds(slopes), ratio])
    within = sum(ratio <= GOAL for ratio in ratios)
    print(f"\nMean {statistics.geometric_mean(ratios):.1f}x, most {max(ratios):.1f}x; {within} within {GOAL}x.")
