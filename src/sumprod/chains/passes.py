"""Every question about a batch of chains, on bare arrays.

Each function gives the log partition function of each sequence. For an impossible sequence that is `-inf`,
its probabilities are zero and its paths are -1. `check_possible` turns that into an error.

Examples
--------
Two sequences, of two steps and of one, in which the state may not change:

>>> from sumprod.chains.potentials import Links, Scores
>>> scores = Scores(np.log([[1, 3], [1, 1], [1, 1]]))
>>> chains = Chains(scores, Links(np.array([[0, -np.inf], [-np.inf, 0]])), np.array([0, 2, 3]))
>>> found = smoothed(chains, pairs="summed")
>>> np.exp(found.log_z).round(9).tolist(), found.marginals[1].round(9).tolist(), found.pairs.round(9).tolist()
([4.0, 2.0], [0.25, 0.75], [[0.25, 0.0], [0.0, 0.75]])
>>> best_paths(chains)[1].tolist()
[1, 1, 0]
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import LOG_MAX_PRODUCT, SUM_PRODUCT
from sumprod.chains.potentials import Chains
from sumprod.chains.readings import place_of
from sumprod.chains.sweeps import EACH, FILTER, KEEP, MEET, NO_PAIRS, PASS, SUMMED
from sumprod.chains.walks import Journey, Piece, Task, Walk
from sumprod.errors import EvidenceError, ImpossibleEvidenceError
from sumprod.runtime.memory import check_room

PairMode = Literal["summed", "each"] | None
_PAIR_MODES = {None: NO_PAIRS, "summed": SUMMED, "each": EACH}


class Smoothed(NamedTuple):
    log_z: Floats  # (sequences,)
    marginals: Floats  # (steps, states)
    pairs: Any


def log_partition(chains: Chains) -> Floats:
    """The log of the summed scores of all paths, for each sequence. No table is kept."""
    return _log_z(Task(SUM_PRODUCT, PASS), chains)


def filtered(chains: Chains) -> tuple[Floats, Floats]:
    """Log Z, and the probability of each state given the scores up to its step: shape (steps, states)."""
    table = _table(chains)
    return _log_z(Task(SUM_PRODUCT, FILTER, table), chains), table


def smoothed(chains: Chains, pairs: PairMode = None, weights: Floats | None = None) -> Smoothed:
    """Log Z, and the marginal of each state at each step, which is the derivative of log Z by its score.

    Parameters
    ----------
    pairs
        "summed" adds up the pair marginals, in the shape of the transition, by which they are the derivative.
        "each" gives shape (steps, from, to), for each step and the next. A sequence's last step has zeros.
    weights
        What each sequence's pair marginals are multiplied by. They may be of any sign.
    """
    return smoother(chains, pairs, weights)(chains)


def smoother(like: Chains, pairs: PairMode = None, weights: Floats | None = None) -> Callable[[Chains], Smoothed]:
    """`smoothed`, prepared for batches with these very sequences. Each call overwrites the last one's answers."""
    task, states = Task(SUM_PRODUCT, MEET, _table(like), _PAIR_MODES[pairs]), like.links.states
    if weights is not None:
        task = task._replace(weights=np.array(weights, np.float64))
        if task.weights.shape != (count := len(like.starts) - 1,):
            raise EvidenceError(f"There are {count:,} sequences, but weights of shape {task.weights.shape}.")
    if pairs == "each":
        task = task._replace(each=allocate((len(task.table), states, states), "the pair marginals"))
    journey = Journey(task, like)

    def smooth(chains: Chains) -> Smoothed:
        check_shapes(chains)
        if pairs == "each":
            task.each.fill(0)
        sums = journey.run(chains)
        return Smoothed(journey.log_z, task.table, task.each if pairs == "each" else sums)

    return smooth


def best_paths(chains: Chains) -> tuple[Floats, Ints]:
    """The log score of each sequence's best path, and the paths' states: shape (steps,)."""
    table = _table(chains)
    paths = np.empty((1, len(table)), np.int64)
    return _log_z(Task(LOG_MAX_PRODUCT, KEEP, table, paths=paths), chains), paths[0]


def sampled(chains: Chains, draws: int, generator: np.random.Generator) -> tuple[Floats, Ints]:
    """Log Z, and paths drawn in proportion to their scores: shape (draws, steps)."""
    table = _table(chains)
    uniforms = generator.random(out=allocate((draws, len(table)), "the samples"))
    paths = np.empty(uniforms.shape, np.int64)
    return _log_z(Task(SUM_PRODUCT, KEEP, table, paths=paths, uniforms=uniforms), chains), paths


def check_possible(chains: Chains, log_z: Floats, batched: bool) -> None:
    """Raise for the first impossible sequence, and name the first step that no path reaches."""
    if not log_z.size or log_z[sequence := log_z.argmin()] > -np.inf:
        return
    piece = Piece(int(sequence), int(sequence) + 1, False)
    walk = Walk(Task(LOG_MAX_PRODUCT, PASS), chains, piece, np.zeros(1), np.zeros(1, np.int64))
    walk.run(chains)
    outgoing = walk.ledger.carry[2]
    step = min(int(walk.stopped[0]) - 1 - bool(outgoing.max() == -np.inf), walk.stop - 1)
    raise ImpossibleEvidenceError(
        f"The sequence is impossible at {place_of(step, chains.starts, batched)}, counting from 0: "
        "no state that can be reached there allows what was seen."
    )


def allocate(shape: tuple[int, ...], subject: str) -> Floats:
    """An empty array, unless it would not fit in memory."""
    check_fits(shape, subject)
    return np.empty(shape)


def check_fits(shape: tuple[int, ...], subject: str) -> None:
    """`check_room` for floats of some shape."""
    check_room(8 * math.prod(shape), None, subject)


def check_shapes(chains: Chains) -> None:
    """Refuse arrays that do not fit each other, since kernels do not check their indices."""
    scores, links, starts = chains
    steps = (scores.logs if scores.index is None else scores.index).shape[0]
    if scores.logs.shape[1:] != (links.states,) or starts[-1] != steps:
        raise EvidenceError(
            f"Scores of shape {(steps, *scores.logs.shape[1:])} do not fit {links.states} states and sequences "
            f"of {starts[-1]:,} steps in all."
        )
    if links.varies and (longest := np.diff(starts).max(initial=0)) > len(links.transition) + 1:
        raise EvidenceError(
            f"A sequence has {longest:,} steps, but the transitions vary with time and cover only "
            f"{len(links.transition) + 1:,}."
        )


def _table(chains: Chains) -> Floats:
    return allocate((int(chains.starts[-1]), chains.links.states), "the messages")


def _log_z(task: Task, chains: Chains) -> Floats:
    check_shapes(chains)
    journey = Journey(task, chains)
    journey.run(chains)
    return journey.log_z
