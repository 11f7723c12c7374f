"""Driving the chain kernels: a batch cut into pieces for threads, and each piece into calls of bounded work."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, aligned_empty, log, log_sum
from sumprod.algebra.semirings import Semiring
from sumprod.chains import sweeps
from sumprod.chains.potentials import BACKWARD, FORWARD, Chains
from sumprod.chains.products import size_for
from sumprod.chains.sweeps import FLOOR, KEEP, MEET, NO_PAIRS, RUNNING, SUMMED, Pairs
from sumprod.runtime.threads import LEAST_TASK, MOST_CALL, for_each, share_count

NO_TABLE = np.zeros((0, 0))
_NO_PAIRS = Pairs(NO_PAIRS, np.zeros((0, 0, 0)), np.zeros(0), -1, NO_TABLE, NO_TABLE)
_WAITING_STEPS = 32
_SHORT, _LEAST_HALVED_STEPS = 64, 512


class Piece(NamedTuple):
    """Sequences that one task takes. A long one is alone, and is halved between two sweeps that run side by side."""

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
    """One direction of travel over a piece. It keeps its messages, so that it can go on from where it paused."""

    def __init__(self, chains: Chains, semiring: Semiring, piece: Piece, stopped: Ints, heading: int) -> None:
        states = chains.links.states
        self.semiring, self.stopped, self.heading = semiring, stopped, heading
        self.track, self.rows = chains.links.track(semiring, heading), chains.scores.rows(semiring)
        self.starts = chains.starts[piece.first : piece.stop + 1]
        self.first, self.stop = int(self.starts[0]), int(self.starts[-1])
        self.size = size_for(states, 0 if semiring.shifted else int(chains.starts[-1]))
        self.cost = step_cost(states) * (16 if semiring.shifted else 1)
        # Aligned arrays take longer to make than a short sweep takes to run.
        self.empty: Callable[[int], Floats] = aligned_empty if self.stop - self.first > _SHORT else np.empty
        self.carry = self.empty(4 * states).reshape(4, states)
        self.log_z = np.zeros(len(stopped))

    @property
    def outgoing(self) -> Floats:
        """The last message, with its step's scores."""
        return self.carry[2]

    def sweep(self, first: int, stop: int, mode: int, table: Floats, pairs: Pairs = _NO_PAIRS) -> None:
        log_z = self.log_z.copy() if mode == MEET else self.log_z
        run = sweeps.sweep.sized((stop - first) * self.cost * 4)
        for low, high in self._calls(first, stop, self.cost):
            run(
                self.semiring, self.size, self.track, self.rows, self.starts, low, high, mode,
                self.carry, table, pairs, log_z, self.stopped,
            )  # fmt: skip

    def meet(self, first: int, stop: int, table: Floats, mode: int, weights: Floats, each: Floats) -> Floats | None:
        """Turn a kept table into beliefs. Pair marginals go to `each`, or are summed and returned, as `mode` says."""
        if mode != SUMMED:
            self.sweep(first, stop, MEET, table, Pairs(mode, each, weights, -1, NO_TABLE, NO_TABLE))
            return None
        matrices, states = self.track.matrices, table.shape[1]
        waits = self.semiring.scaled and not self.size.fixed and len(matrices) == 1
        sums, room = self.empty(matrices.size).reshape(matrices.shape), _WAITING_STEPS * waits
        sums.fill(0)
        left, right = self.empty(2 * room * states).reshape(2, room * states)
        skipped = stop - 1 if self.heading == BACKWARD else -1
        pairs = Pairs(mode, sums, weights, skipped, left.reshape(states, room), right.reshape(room, states))
        self.sweep(first, stop, MEET, table, pairs)
        if waits:
            sums *= matrices
        return sums if self.heading == FORWARD else sums.transpose(0, 2, 1)

    def trace(self, first: int, stop: int, table: Floats, uniforms: Floats, paths: Ints) -> None:
        cost = len(paths) * (4 + 2 * table.shape[1])
        run = sweeps.trace.sized((stop - first) * cost * 4)
        for low, high in self._calls(first, stop, cost):
            run(
                self.semiring, self.size, self.track, self.starts, low, high, table,
                uniforms, self.carry[3], self.stopped, paths,
            )  # fmt: skip

    def _calls(self, first: int, stop: int, cost: float) -> list[tuple[int, int]]:
        length = int(MOST_CALL / (cost + 1)) + 1
        return [(low, min(low + length, stop)) for low in range(first, stop, length)][:: self.heading]


class Halves:
    """Two walks from the ends of one long sequence to its middle, which leave a table for each other's way out."""

    def __init__(self, chains: Chains, semiring: Semiring, piece: Piece, stopped: Ints, table: Floats) -> None:
        self.forward = Walk(chains, semiring, piece, stopped, FORWARD)
        self.backward = Walk(chains, semiring, piece, stopped, BACKWARD)
        self.first, self.stop = self.forward.first, self.forward.stop
        self.middle = (self.first + self.stop) // 2
        mode = KEEP if len(table) else sweeps.PASS
        self._both(lambda walk, first, stop: walk.sweep(first, stop, mode, table), self.forward, self.backward)
        self.log_z = np.full(1, -np.inf)
        if stopped[0] == RUNNING:
            self._join(semiring, stopped)

    def outwards(self, task: Callable[[Walk, int, int], Any]) -> list[Any]:
        """Call `task(walk, first, stop)` for each walk's way from the middle to the far end."""
        return self._both(task, self.backward, self.forward)

    def _both(self, task: Callable[[Walk, int, int], Any], early: Walk, late: Walk) -> list[Any]:
        legs = [(early, self.first, self.middle), (late, self.middle, self.stop)]
        results: list[Any] = [None, None]
        for_each(lambda side: results.__setitem__(side, task(*legs[side])), range(2))
        return results

    def _join(self, semiring: Semiring, stopped: Ints) -> None:
        track, early, late = self.forward.track, self.forward.outgoing, self.backward.outgoing
        if semiring.scaled:
            early, late = log(early), log(late)
        move = 0 if len(track.matrices) == 1 else self.middle - self.first - 1
        # The log score of each pair of states on the two sides of the middle.
        self.crossing = early[:, np.newaxis] + track.log_matrices[move] + late
        total = float(log_sum(self.crossing) if semiring.scaled or semiring.shifted else self.crossing.max())
        if total <= (math.log(FLOOR) if semiring.scaled else -math.inf):
            stopped[0] = self.middle
        self.log_z = self.forward.log_z + self.backward.log_z + (total + track.shift + track.end_shift)
