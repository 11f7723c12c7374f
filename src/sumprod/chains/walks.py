"""Driving the chain kernels: a batch cut into pieces for threads, and each piece into calls of bounded work.

All that depends only on the shape of a batch is prepared once, so that fitting can run it on new numbers.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, aligned_empty, log, log_sum
from sumprod.algebra.semirings import LOG_SUM_PRODUCT, Semiring
from sumprod.chains import sweeps
from sumprod.chains.potentials import BACKWARD, FORWARD, Chains
from sumprod.chains.products import size_for
from sumprod.chains.sweeps import EACH, FILTER, FLOOR, KEEP, MEET, NO_PAIRS, RUNNING, SUMMED, Ledger, Pairs
from sumprod.runtime.threads import LEAST_TASK, MOST_CALL, for_each, share_count

_NO_ROW, _NO_TABLE, _NO_MATRICES = np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0))
_NO_PAIRS = Pairs(NO_PAIRS, _NO_MATRICES, _NO_ROW, -1, _NO_TABLE, _NO_TABLE)
_WAITING_STEPS = 32
_LEAST_HALVED_STEPS = 512
_SHORT = 5_000  # Nanoseconds.


class Task(NamedTuple):
    """What is asked of every sequence, and the arrays that take the answers."""

    semiring: Semiring
    mode: int  # What becomes of the table. `MEET` is a sweep that keeps it, and then one that meets it.
    table: Floats = _NO_TABLE
    pairs: int = NO_PAIRS
    weights: Floats = _NO_ROW  # (sequences,), or empty for ones.
    each: Floats = _NO_MATRICES  # (steps, from, to), of zeros, if `pairs` is `EACH`.
    paths: Any = None  # (draws, steps), to be traced through a kept table.
    uniforms: Floats = _NO_TABLE


class Piece(NamedTuple):
    """Sequences that one thread takes. A long one is alone, and is halved between two walks that run side by side."""

    first: int
    stop: int
    halved: bool


def step_cost(states: int) -> float:
    """About how many nanoseconds a sweep takes for a step."""
    return 6 + states + states * states / 12


def pieces_of(chains: Chains, halving: bool) -> list[Piece]:
    """Cut a batch by its lengths alone, so that no result depends on the number of threads."""
    starts, cost = chains.starts, step_cost(chains.links.states)
    count, steps = len(starts) - 1, int(starts[-1])
    shares = share_count(steps * cost)
    if shares == 1:
        return [Piece(0, count, False)]
    is_long = halving & (np.diff(starts) >= max(_LEAST_HALVED_STEPS, 2 * LEAST_TASK / cost))
    long = np.flatnonzero(is_long)
    even = np.searchsorted(starts, np.arange(shares) * (steps / shares))
    cuts = np.unique(np.concatenate([even, long, long + 1, [count]])).tolist()
    return [Piece(first, stop, bool(is_long[first])) for first, stop in itertools.pairwise(cuts)]


class Walk:
    """Travel over a piece. It keeps its messages, so that it can go on from where it paused."""

    def __init__(
        self, task: Task, chains: Chains, piece: Piece, log_z: Floats, stopped: Ints, skipped: int = -1
    ) -> None:
        semiring, links, states = task.semiring, chains.links, chains.links.states
        starts = chains.starts[piece.first : piece.stop + 1]
        self.task, self.stopped, self.first, self.stop = task, stopped, int(starts[0]), int(starts[-1])
        self.size = size_for(states, 0 if semiring.shifted else int(chains.starts[-1]))
        self.cost = step_cost(states) * (16 if semiring.shifted else 1)
        # Aligned arrays, and steps that wait, take longer to arrange than a short sweep takes to run.
        is_long = (self.stop - self.first) * self.cost > _SHORT
        empty: Any = _aligned if is_long else np.empty
        room = np.empty(3 * states) if semiring.shifted else _NO_ROW
        self.ledger = Ledger(starts, empty((4, states)), room, task.table, log_z, stopped)
        self.pairs, self.waits = _NO_PAIRS, False
        self.sums: Any = None
        if task.pairs != NO_PAIRS:
            out, left, right = task.each, _NO_TABLE, _NO_TABLE
            if task.pairs == SUMMED:
                self.sums = empty(links.transition.shape)
                out = self.sums if links.varies else self.sums[np.newaxis]
                self.waits = is_long and semiring.scaled and not self.size.fixed and not links.varies
            if self.waits:
                left, right = empty((states, _WAITING_STEPS)), empty((_WAITING_STEPS, states))
            self.pairs = Pairs(task.pairs, out, task.weights[piece.first : piece.stop], skipped, left, right)

    def run(self, chains: Chains) -> bool:
        """Do the task, and tell whether no sequence stopped."""
        task = self.task
        if task.mode == MEET:
            return self.sweep(chains, BACKWARD, KEEP, self.first, self.stop, legs=2)
        ran = self.sweep(chains, FORWARD, task.mode, self.first, self.stop)
        if task.paths is not None:
            self.trace(chains, BACKWARD, self.first, self.stop)
        return ran

    def sweep(self, chains: Chains, heading: int, mode: int, first: int, stop: int, legs: int = 1) -> bool:
        """Sweep over some steps. A second leg comes back to meet the first."""
        semiring, sums, way, ran = self.task.semiring, self.sums, legs * (stop - first), True
        tracks = chains.links.tracks(semiring)
        given = tracks[:], chains.scores.rows(semiring)[:], self.ledger[:], self.pairs[:]
        run, stride = sweeps.sweep.sized(way * self.cost * 4), int(MOST_CALL / self.cost) + 1
        if sums is not None:
            sums.fill(0)
        for done in range(0, way, stride):
            until = done + stride if done + stride < way else way
            ran &= run(semiring, self.size, given, heading, mode, first, stop, done, until)
        if self.waits:
            sums *= tracks.forms[0, int(heading == BACKWARD and legs == 1), 0]
        return ran

    def trace(self, chains: Chains, heading: int, first: int, stop: int) -> None:
        task, given = self.task, (chains.links.tracks(self.task.semiring)[:], self.ledger[:])
        cost = len(task.paths) * (4 + 2 * chains.links.states)
        run, stride = sweeps.trace.sized((stop - first) * cost * 4), MOST_CALL // (cost + 1) + 1
        for done in range(0, stop - first, stride):
            run(task.semiring, self.size, given, task.uniforms, task.paths, heading, first, stop, done, done + stride)


def _aligned(shape: tuple[int, ...]) -> Floats:
    return aligned_empty(math.prod(shape)).reshape(shape)


class Halves:
    """Two walks from the ends of one long sequence to its middle, which leave a table for each other's way out."""

    def __init__(self, task: Task, chains: Chains, piece: Piece, log_z: Floats, stopped: Ints) -> None:
        self.task, self.log_z, self.stopped = task, log_z, stopped
        self.first, self.stop = chains.starts[piece.first : piece.stop + 1].tolist()
        self.middle = (self.first + self.stop) // 2
        self.walks = {
            FORWARD: Walk(task, chains, piece, np.zeros(1), stopped),
            BACKWARD: Walk(task, chains, piece, np.zeros(1), stopped, skipped=self.middle - 1),
        }
        self.sums: Any = None

    def run(self, chains: Chains) -> bool:
        """Do the task, and tell whether the sequence did not stop."""
        task, walks = self.task, self.walks
        half = {FORWARD: (self.first, self.middle), BACKWARD: (self.middle, self.stop)}
        past_crossing = {FORWARD: (self.middle + 1, self.stop), BACKWARD: (self.first, self.middle - 1)}
        mode = KEEP if task.mode == MEET else task.mode
        _prepare(chains, task.semiring)
        for_each(lambda heading: walks[heading].sweep(chains, heading, mode, *half[heading]), walks)
        if self.stopped[0] == RUNNING:
            self._join(chains)
        if task.mode == MEET:
            for_each(lambda heading: walks[heading].sweep(chains, heading, MEET, *half[-heading]), walks)
        elif task.paths is not None:
            for_each(lambda heading: walks[heading].trace(chains, heading, *past_crossing[heading]), walks)
        if task.pairs == SUMMED:
            self.sums = walks[FORWARD].sums + walks[BACKWARD].sums.swapaxes(-1, -2)
        return bool(self.stopped[0] == RUNNING)

    def _join(self, chains: Chains) -> None:
        semiring, forward, backward = self.task.semiring, self.walks[FORWARD].ledger, self.walks[BACKWARD].ledger
        tracks, early, late = chains.links.tracks(semiring), forward.carry[2], backward.carry[2]
        if semiring.scaled:
            early, late = log(early), log(late)
        move = self.middle - self.first - 1 if chains.links.varies else 0
        # The log score of each pair of states on the two sides of the middle.
        crossing = early[:, np.newaxis] + tracks.forms[-1, 0, move] + late
        total = float(log_sum(crossing) if semiring.scaled or semiring.shifted else crossing.max())
        if total <= (math.log(FLOOR) if semiring.scaled else -math.inf):
            self.stopped[0] = self.middle + 1
        if self.task.paths is not None:
            self.task.paths[0, self.middle - 1 : self.middle + 1] = divmod(crossing.argmax(), len(late))
        self.log_z[:] = forward.log_z + backward.log_z + (total + tracks.shift + tracks.end_shift)


def _prepare(chains: Chains, semiring: Semiring) -> None:
    """Work out what each thread otherwise would."""
    chains.scores.rows(semiring)
    chains.links.tracks(semiring)


class Journey:
    """A task over a whole batch. It can be run again on other scores and links, and then overwrites its answers."""

    def __init__(self, task: Task, chains: Chains) -> None:
        count = len(chains.starts) - 1
        self.task, self.log_z, stopped = task, np.zeros(count), np.zeros(count, np.int64)
        self.pieces = pieces_of(chains, task.mode != FILTER and task.pairs != EACH and task.uniforms is _NO_TABLE)
        self.walks = [self._walk(task, chains, piece, stopped[piece.first : piece.stop]) for piece in self.pieces]

    def run(self, chains: Chains) -> Any:
        """Fill `log_z` and the task's arrays. Give the summed pair marginals, if they were asked for."""
        if len(self.walks) == 1:
            return self.walks[0].sums if self.walks[0].run(chains) else self._redone(chains, 0)
        _prepare(chains, self.task.semiring)
        sums: list[Any] = [None] * len(self.walks)

        def run(number: int) -> None:
            walk = self.walks[number]
            sums[number] = walk.sums if walk.run(chains) else self._redone(chains, number)

        for_each(run, range(len(sums)))
        return np.add.reduce(sums) if self.task.pairs == SUMMED else None

    def _walk(self, task: Task, chains: Chains, piece: Piece, stopped: Ints) -> Walk | Halves:
        return (Halves if piece.halved else Walk)(task, chains, piece, self.log_z[piece.first : piece.stop], stopped)

    def _redone(self, chains: Chains, number: int) -> Any:
        """Redo in logs what left the range of plain probabilities, and blank what is impossible. Give the sums."""
        task, piece, walk = self.task, self.pieces[number], self.walks[number]
        failed, sums = walk.stopped != RUNNING, None
        if task.semiring.scaled:
            if task.pairs == SUMMED:
                # What the failed sequences added before they stopped cannot be taken out again.
                walk.run(chains)
            self._blank(chains, piece, failed, [(task.each, 0)])
            in_logs = self._walk(task._replace(semiring=LOG_SUM_PRODUCT), chains, piece, np.where(failed, RUNNING, 1))
            in_logs.run(chains)
            failed &= in_logs.stopped != RUNNING
            sums = None if walk.sums is None else walk.sums + in_logs.sums
        self.log_z[piece.first : piece.stop][failed] = -np.inf
        paths = _NO_TABLE if task.paths is None else task.paths.T
        self._blank(chains, piece, failed, [(task.table, 0), (task.each, 0), (paths, -1)])
        walk.stopped.fill(RUNNING)
        return sums

    @staticmethod
    def _blank(chains: Chains, piece: Piece, sequences: Any, answers: list[tuple[Any, int]]) -> None:
        starts = chains.starts[piece.first : piece.stop + 1]
        for rows, blank in answers:
            if len(rows) and sequences.any():
                rows[starts[0] : starts[-1]][np.repeat(sequences, np.diff(starts))] = blank
