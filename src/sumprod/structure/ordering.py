"""The search for a cheap elimination order.

Its work is counted, never timed, and its random numbers have a fixed seed: one graph always gives one order.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.runtime import progress
from sumprod.structure.elimination_tree import anneal, elimination_tree, order_of
from sumprod.structure.greedy import OUT_OF_ROOM, Rule, eliminate_greedily
from sumprod.structure.hypergraph import Hypergraph

# Past this many cells no machine could run the plan, and the rest of the order is not worth finding.
HOPELESS = 2.0**70

# Estimated nanoseconds, which make the search's work comparable with the run that it would save.
_CELL_TIME, _LOOKUP_TIME, _MOVE_TIME, _TRIAL_TIME = 2.0, 6.0, 110.0, 15_000.0
_SHARE_OF_RUN = 0.3
_MOST_TIME = 15e9
# A search seldom gains a factor of 10,000, so beyond this it only sharpens the figure in a refusal.
_OUT_OF_REACH, _TIME_OUT_OF_REACH = 2.0**46, 2e8
_MOST_RESTARTS, _SHARE_FOR_RESTARTS = 40, 0.4
_LEAST_MOVES_A_VARIABLE, _MOST_MOVES_AT_ONCE = 100, 200_000
_COOLING = (2.5, 25.0)


class Ordering(NamedTuple):
    """An elimination order over the variables that have two or more states, and what it costs."""

    order: Ints
    clique_cells: Floats  # In the same order.
    width: int
    cells: float
    complete: bool  # If not, the order is only a start, and the figures are lower bounds.


def given_order(graph: Hypergraph, order: Ints, give_up: float = HOPELESS) -> Ordering:
    """Cost an order that holds every variable with two or more states."""
    rank = np.zeros(len(graph.sizes))
    rank[order] = np.arange(len(order))
    return _eliminate(graph, Rule(np.ones(len(rank), np.int64), rank, 0.0, strict=True), give_up)[0]


def search_order(
    graph: Hypergraph, runs: float = 1.0, give_up: float = HOPELESS, most_time: float = _MOST_TIME
) -> Ordering:
    """Find an order, with effort in proportion to the cost of `runs` runs of the best so far, up to `most_time`.

    One greedy pass comes first, then greedy passes with noise, then annealing of the elimination tree.
    With `runs=0` the first pass is all.
    """
    weights = (2 * np.log2(np.maximum(graph.sizes, 1)) + 0.5).astype(np.int64)
    best, trial_time = _eliminate(graph, Rule(weights, np.ones(len(weights)), 0.01, strict=False), give_up)
    spent = trial_time

    def budget() -> float:
        most = most_time if best.cells < _OUT_OF_REACH else min(most_time, _TIME_OUT_OF_REACH)
        return min(_SHARE_OF_RUN * runs * best.cells * _CELL_TIME, most)

    if not best.complete or spent + trial_time > _SHARE_FOR_RESTARTS * budget() or _is_forced(graph, best):
        return best
    generator = np.random.default_rng(0)
    for _ in range(_MOST_RESTARTS):
        if spent + trial_time > _SHARE_FOR_RESTARTS * budget():
            break
        scales = 1 + generator.choice([0.1, 0.3, 0.6]) * generator.random(len(weights))
        trial, time = _eliminate(graph, Rule(weights, scales, generator.choice([0.01, 0.3]), False), best.cells)
        best, spent = _cheaper(best, trial), spent + time
    moves = _LEAST_MOVES_A_VARIABLE * len(best.order)
    while spent + moves * _MOVE_TIME <= budget():
        best, spent = _cheaper(best, _annealed(graph, best, moves, generator)), spent + moves * _MOVE_TIME
        moves *= 2
    return best


def _is_forced(graph: Hypergraph, ordering: Ordering) -> bool:
    """Tell whether the order costs no more than the model's own tables, as on a forest."""
    bits = np.append(np.log2(np.maximum(graph.sizes, 1))[graph.members], 0)
    table_bits = np.add.reduceat(bits, graph.starts[:-1]) * (graph.starts[1:] > graph.starts[:-1])
    return bool(ordering.cells <= 1.001 * (np.exp2(table_bits[graph.factors]).sum() + graph.sizes.sum()))


def _cheaper(best: Ordering, trial: Ordering) -> Ordering:
    return trial if trial.complete and trial.cells < best.cells else best


def _eliminate(graph: Hypergraph, rule: Rule, give_up: float) -> tuple[Ordering, float]:
    """One greedy pass, and its estimated time."""
    count = len(graph.sizes)
    order, clique_cells = np.empty(count, np.int32), np.empty(count)
    # Room for each member to bring an edge, and in a small graph for some fill too.
    room = 1 << max(len(graph.members), min(4 * len(graph.members), 1 << 14)).bit_length()
    while True:
        run = eliminate_greedily.sized(100 * (count + len(graph.members)))
        placed, width, cells, lookups = run(graph, rule, room, give_up, order, clique_cells)
        if placed != OUT_OF_ROOM:
            ordering = Ordering(order[:placed], clique_cells[:placed], int(width), float(cells), bool(cells <= give_up))
            return ordering, _TRIAL_TIME + _LOOKUP_TIME * lookups
        room *= 4


def _annealed(graph: Hypergraph, start: Ordering, moves: int, generator: "np.random.Generator") -> Ordering:
    # The walk may pass through somewhat wider trees on its way to a cheaper one.
    tree = elimination_tree(graph, start.order, start.width + 4)
    stages = max(30, math.ceil(moves / _MOST_MOVES_AT_ONCE))
    for coldness in np.geomspace(*_COOLING, stages):
        progress.report("Searching for an elimination order")
        picks = start.order[generator.integers(len(start.order), size=moves // stages)]
        anneal.sized(moves * _MOVE_TIME)(tree, picks, np.exp(generator.standard_exponential(len(picks)) / coldness))
    return given_order(graph, order_of(tree))
