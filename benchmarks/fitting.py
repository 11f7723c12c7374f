"""EM on alarm beside pyAgrum, from a data frame of strings with blanks to the fitted tables."""

import numpy as np
import pandas as pd
import pyagrum as gum

import sumprod as sp
from benchmarks.exact_peers import agrum_network
from benchmarks.harness import Failed, data_folder, figure, print_head, print_row, speedup, timed

# The least that pyAgrum can be held to. Reading the table is in both sides' times.
ITERATIONS = 2


def table_with_blanks(net, rows, share=0.2):
    states, random = sp.infer(net).sample(rows, seed=0).to_numpy(), np.random.default_rng(1)
    states = np.where(random.random(states.shape) < share, -1, states)
    names = {name: np.array([*net.states(name), None]) for name in net.variables}
    return pd.DataFrame({name: names[name][column] for name, column in zip(names, states.T, strict=True)})


def blurred(net):
    """A start for both sides that is not the answer, and has no zero."""
    start = sp.BayesianNetwork()
    for name in net.variables:
        start.add_variable(name, net.states(name))
    for name in net.variables:
        start.add_table(name, net.parents(name), 0.5 * net.table(name) + 0.5 / len(net.states(name)))
    return start


def ours(start, warm_up):
    def fit(frame):
        return sp.learn.fit(start, frame, pseudocount=1, max_iterations=ITERATIONS, tolerance=0)

    # The first fit may interpret a small kernel that the second then loads.
    fit(warm_up)
    return fit, lambda fitted: np.concatenate([fitted.table(name) for name in start.variables], axis=None)


def agrum(start):
    network = agrum_network(start)

    def fit(frame):
        learner = gum.BNLearner(frame, network, ["?"])
        learner.useSmoothingPrior(1)
        learner.useEMWithRateCriterion(1e-12, 0.0)
        learner.EMsetMaxIter(ITERATIONS)
        fitted = learner.learnParameters(network, False)
        assert learner.EMnbrIterations() == ITERATIONS
        return fitted

    def tables(fitted):
        # Its first axis changes fastest.
        parts = [fitted.cpt(name).reorganize(start.scope(name)[::-1]).toarray() for name in start.variables]
        return np.concatenate(parts, axis=None)

    return fit, tables


def iteration(rows=10_000):
    net = sp.read(data_folder() / "networks" / "alarm.bif.gz")
    start, frame = blurred(net), table_with_blanks(net, rows)
    mine = timed(lambda: ours(start, frame), [frame], [frame] * 10)
    peer = timed(lambda: agrum(start), [], [frame])
    print_head(
        f"An EM iteration on alarm, {rows:,} rows, 20% blank",
        ["", "ms an iteration", "s to compile or load", "peak MB", "speed-up", "largest difference"],
    )
    for name, side in (("sumprod", mine), ("pyAgrum", peer)):
        if isinstance(side, Failed):
            print_row([name, side.reason, "", "", "", ""])
            continue
        compared = ["", ""]
        if side is mine and not isinstance(peer, Failed):
            difference = np.abs(mine.answers[0] - peer.answers[0]).max()
            assert difference < 1e-9, f"The fitted tables differ by {difference:.1e}."
            compared = [f"{speedup(mine, peer):,.0f}x", f"{difference:.0e}"]
        print_row(
            [
                name,
                figure(1e3 * np.mean(side.seconds) / ITERATIONS),
                figure(side.setup),
                figure(side.peak_bytes / 1e6),
                *compared,
            ]
        )
