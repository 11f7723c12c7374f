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
from sumprod.algebra.semirings import LOG_MAX_PRODUCT, LOG_SUM_PRODUCT, SUM_PRODUCT, Semiring
from sumprod.chains.potentials import BACKWARD, FORWARD, Chains
from sumprod.chains.readings import place_of
from sumprod.chains.sweeps import EACH, FILTER, KEEP, NO_PAIRS, PASS, RUNNING, SUMMED
from sumprod.chains.walks import NO_TABLE, Halves, Piece, Walk, pieces_of
from sumprod.errors import EvidenceError, ImpossibleEvidenceError, TooLargeError
from sumprod.runtime.memory import describe_bytes, usable_memory
from sumprod.runtime.threads import for_each

# Works on the running sequences of a piece, and gives their log Z and any sum over them.
Job = Callable[[Semiring, Piece, Ints], tuple[Floats, Floats | None]]

_PAIR_MODES = {None: NO_PAIRS, "summed": SUMMED, "each": EACH}


class Smoothed(NamedTuple):
    log_z: Floats  # (sequences,)
    marginals: Floats  # (steps, states)
    pairs: Any


def log_partition(chains: Chains) -> Floats:
    """The log of the summed scores of all paths, for each sequence. No table is kept."""

    def job(semiring: Semiring, piece: Piece, stopped: Ints) -> tuple[Floats, None]:
        if piece.halved:
            return Halves(chains, semiring, piece, stopped, NO_TABLE).log_z, None
        return _swept(chains, semiring, piece, stopped, FORWARD, PASS, NO_TABLE).log_z, None

    return _run(chains, SUM_PRODUCT, job, halving=True)[0]


def filtered(chains: Chains) -> tuple[Floats, Floats]:
    """Log Z, and the probability of each state given the scores up to its step: shape (steps, states)."""
    table = _table(chains)

    def job(semiring: Semiring, piece: Piece, stopped: Ints) -> tuple[Floats, None]:
        return _swept(chains, semiring, piece, stopped, FORWARD, FILTER, table).log_z, None

    log_z = _run(chains, SUM_PRODUCT, job, halving=False)[0]
    return log_z, _blanked(table, chains, log_z, 0)


def smoothed(chains: Chains, pairs: Literal["summed", "each"] | None = None, weights: Floats | None = None) -> Smoothed:
    """Log Z, and the marginal of each state at each step, which is the derivative of log Z by its score.

    Parameters
    ----------
    pairs
        "summed" adds up the pair marginals, in the shape of the transition, by which they are the derivative.
        "each" gives shape (steps, from, to), for each step and the next. A sequence's last step has zeros.
    weights
        What each sequence's pair marginals are multiplied by. They may be of any sign.
    """
    table, mode, links = _table(chains), _PAIR_MODES[pairs], chains.links
    shares = np.ones(len(chains.starts) - 1) if weights is None else np.array(weights, np.float64)
    if shares.shape != (len(chains.starts) - 1,):
        raise EvidenceError(f"There are {len(chains.starts) - 1:,} sequences, but weights of shape {shares.shape}.")
    each = allocate((len(table) * (mode == EACH), links.states, links.states), "The pair marginals")

    def job(semiring: Semiring, piece: Piece, stopped: Ints) -> tuple[Floats, Floats | None]:
        def meet(walk: Walk, first: int, stop: int) -> Floats | None:
            return walk.meet(first, stop, table, mode, shares[piece.first : piece.stop], each)

        if piece.halved:
            halves = Halves(chains, semiring, piece, stopped, table)
            early, late = halves.outwards(meet)
            return halves.log_z, None if early is None else early + late
        if mode == EACH:
            steps = chains.starts[piece.first : piece.stop + 1]
            each[steps[0] : steps[-1]][np.repeat(stopped == RUNNING, np.diff(steps))] = 0
        back = _swept(chains, semiring, piece, stopped, BACKWARD, KEEP, table)
        return back.log_z, meet(Walk(chains, semiring, piece, stopped, FORWARD), back.first, back.stop)

    log_z, sums = _run(chains, SUM_PRODUCT, job, halving=mode != EACH)
    found = None
    if mode != NO_PAIRS:
        found = (
            _blanked(each, chains, log_z, 0) if mode == EACH else np.add.reduce(sums).reshape(links.transition.shape)
        )
    return Smoothed(log_z, _blanked(table, chains, log_z, 0), found)


def best_paths(chains: Chains) -> tuple[Floats, Ints]:
    """The log score of each sequence's best path, and the paths' states: shape (steps,)."""
    table = _table(chains)
    paths = np.empty((1, len(table)), np.int64)

    def job(semiring: Semiring, piece: Piece, stopped: Ints) -> tuple[Floats, None]:
        if not piece.halved:
            return _traced(chains, semiring, piece, stopped, table, NO_TABLE, paths), None
        halves = Halves(chains, semiring, piece, stopped, table)
        if stopped[0] == RUNNING:
            paths[0, halves.middle - 1 : halves.middle + 1] = divmod(halves.crossing.argmax(), table.shape[1])
            halves.outwards(
                lambda walk, first, stop: walk.trace(
                    first + (walk.heading == FORWARD), stop - (walk.heading == BACKWARD), table, NO_TABLE, paths
                )
            )
        return halves.log_z, None

    log_scores = _run(chains, LOG_MAX_PRODUCT, job, halving=True)[0]
    return log_scores, _blanked(paths[0], chains, log_scores, -1)


def sampled(chains: Chains, draws: int, generator: np.random.Generator) -> tuple[Floats, Ints]:
    """Log Z, and paths drawn in proportion to their scores: shape (draws, steps)."""
    table = _table(chains)
    uniforms = generator.random(out=allocate((draws, len(table)), "The samples"))
    paths = np.empty(uniforms.shape, np.int64)

    def job(semiring: Semiring, piece: Piece, stopped: Ints) -> tuple[Floats, None]:
        return _traced(chains, semiring, piece, stopped, table, uniforms, paths), None

    log_z = _run(chains, SUM_PRODUCT, job, halving=False)[0]
    return log_z, _blanked(paths.T, chains, log_z, -1).T


def check_possible(chains: Chains, log_z: Floats, batched: bool) -> None:
    """Raise for the first impossible sequence, and name the first step that no path reaches."""
    if log_z.min(initial=0) > -np.inf:
        return
    sequence, stopped = int(log_z.argmin()), np.full(1, RUNNING)
    walk = _swept(chains, LOG_MAX_PRODUCT, Piece(sequence, sequence + 1, False), stopped, FORWARD, PASS, NO_TABLE)
    step = min(int(stopped[0]) - bool(walk.outgoing.max() == -np.inf), walk.stop - 1)
    raise ImpossibleEvidenceError(
        f"The sequence is impossible at {place_of(step, chains.starts, batched)}, counting from 0: "
        "no state that can be reached there allows what was seen."
    )


def allocate(shape: tuple[int, ...], subject: str) -> Floats:
    """An empty array, unless it would not fit in memory."""
    check_fits(shape, subject)
    return np.empty(shape)


def check_fits(shape: tuple[int, ...], subject: str) -> None:
    needed = 8 * math.prod(shape)
    if needed > usable_memory() / 2:
        raise TooLargeError(
            f"{subject}, of shape {shape}, would take {describe_bytes(needed)}. "
            f"The limit is {describe_bytes(usable_memory() / 2)}, half of the memory."
        )


def _table(chains: Chains) -> Floats:
    return allocate((int(chains.starts[-1]), chains.links.states), "The messages")


def _swept(
    chains: Chains, semiring: Semiring, piece: Piece, stopped: Ints, heading: int, mode: int, table: Floats
) -> Walk:
    walk = Walk(chains, semiring, piece, stopped, heading)
    walk.sweep(walk.first, walk.stop, mode, table)
    return walk


def _traced(
    chains: Chains, semiring: Semiring, piece: Piece, stopped: Ints, table: Floats, uniforms: Floats, paths: Ints
) -> Floats:
    walk = _swept(chains, semiring, piece, stopped, FORWARD, KEEP, table)
    Walk(chains, semiring, piece, stopped, BACKWARD).trace(walk.first, walk.stop, table, uniforms, paths)
    return walk.log_z


def _blanked(values: Any, chains: Chains, log_z: Floats, blank: int) -> Any:
    if log_z.min(initial=0) == -np.inf:
        values[np.repeat(log_z == -np.inf, np.diff(chains.starts))] = blank
    return values


def check_shapes(chains: Chains) -> None:
    """Refuse arrays that do not fit each other, since kernels do not check their indices."""
    scores, links, starts = chains
    steps = len(scores.logs if scores.index is None else scores.index)
    lengths = starts[1:] - starts[:-1]
    if scores.logs.shape[1:] != (links.states,) or starts[0] != 0 or starts[-1] != steps or lengths.min(initial=0) < 0:
        raise EvidenceError(
            f"Scores of shape {(steps, *scores.logs.shape[1:])} do not fit {links.states} states and sequences "
            f"that run from step {starts[0]:,} to {starts[-1]:,}."
        )
    if links.varies and lengths.max(initial=0) > len(links.transition) + 1:
        raise EvidenceError(
            f"A sequence has {lengths.max():,} steps, but the transitions vary with time and cover only "
            f"{len(links.transition) + 1:,}."
        )


def _run(chains: Chains, semiring: Semiring, job: Job, halving: bool) -> tuple[Floats, Any]:
    """Run a job on each piece. Sequences that leave the range of plain probabilities are redone in logs."""
    check_shapes(chains)
    pieces = pieces_of(chains, halving)
    log_z = np.empty(len(chains.starts) - 1)
    sums: list[Floats | None] = [None] * len(pieces)
    # The threads would each work these out.
    chains.scores.rows(semiring)
    chains.links.track(semiring, FORWARD)

    def run(number: int) -> None:
        piece = pieces[number]
        stopped = np.full(piece.stop - piece.first, RUNNING)
        own, total = job(semiring, piece, stopped)
        if stopped.max(initial=RUNNING) != RUNNING:
            failed = stopped != RUNNING
            if semiring.scaled:
                if total is not None:
                    # What the failed sequences added before they stopped cannot be taken out again.
                    total = job(semiring, piece, stopped)[1]
                stopped = np.where(failed, RUNNING, 0)
                in_logs, rest = job(LOG_SUM_PRODUCT, piece, stopped)
                own, total = np.where(failed, in_logs, own), None if total is None or rest is None else total + rest
            own[failed & (stopped != RUNNING)] = -np.inf
        log_z[piece.first : piece.stop], sums[number] = own, total

    if len(pieces) == 1:
        run(0)
    else:
        for_each(run, range(len(pieces)))
    return log_z, sums
