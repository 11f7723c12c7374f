"""The messages of one case of a pairwise model, and the threads that pass them."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, aligned_empty, frozen
from sumprod.loopy.arithmetic import arithmetic
from sumprod.loopy.loading import castable
from sumprod.loopy.pairwise.decoding import Exact, decide, fuse
from sumprod.loopy.pairwise.links import Pairs
from sumprod.loopy.pairwise.passes import Logs, Room, StateLanes, ascend, pad_priors, state_lanes
from sumprod.loopy.problem import Problem
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each


class PairwiseDual:
    """A `Dual` for a model that `bytes_as_pairs` accepts."""

    most_between_checks = 20

    def __init__(self, problem: Problem, pairs: Pairs, log_prior: Floats, precision: str) -> None:
        self.pairs, self.log_prior, self.potentials = pairs, frozen(log_prior.view()), problem.potentials
        self.sweep_time = float(pairs.cost)
        # Two doubles take no more instructions than two singles, and their bound needs no second pass.
        self.kind = state_lanes(pairs.width, pairs.fits_a_vector, "float64" if pairs.width == 2 else precision)
        self.logs, self.rooms = self._logs(self.kind, self._messages(self.kind, np.zeros(1))), self._rooms(self.kind)
        self.exact = Exact(pairs.parameters, self.log_prior, problem.potentials.variables.state_starts)
        self.best: Ints | None = None

    def ascend(self, rounds: int) -> float:
        for forward in (True, False) * rounds:
            bound = self._pass(self.kind, self.logs, self.rooms, forward)
            if bound == -math.inf:
                break
            progress.report("Passing messages")
        return bound

    def decode(self) -> tuple[Ints, float]:
        kind, graph, exact = self.kind, self.pairs.links, self.exact
        states, run = np.empty(len(graph.order), np.int32), decide.sized(self.sweep_time)
        score = self.potentials.log_scale + self._over_parts(
            lambda part, start, stop: run(kind, graph, self.logs, self.rooms[part], exact, start, stop, states)
        )
        if score > -math.inf:
            # Successive decodings go wrong in different places.
            if self.best is not None:
                is_seen, patch = np.zeros(len(states), bool), np.empty_like(states)
                score += fuse.sized(self.sweep_time / 4)(kind, graph, exact, self.best, states, is_seen, patch)
            self.best = states
        return states, score

    def certified(self, bound: float) -> float:
        if self.kind.precision == "float64" or bound == -math.inf:
            return bound
        kind = state_lanes(self.kind.width, self.kind.fits_a_vector, "float64")
        # Each array in single precision goes before the next in double is made, since this is the peak of memory.
        messages = self.logs.messages
        del self.logs
        messages = self._messages(kind, messages)
        return self._pass(kind, self._logs(kind, messages), self._rooms(kind), forward=True)

    def hints(self, states: Ints) -> Floats:
        logs = np.full(len(self.log_prior), -1.0)
        logs[self.potentials.variables.state_starts[:-1] + states] = 0
        return logs

    def _messages(self, kind: StateLanes, start: Floats) -> Floats:
        messages = aligned_empty(self.pairs.message_vectors * kind.width, kind.real)
        messages[:] = start
        return messages

    def _logs(self, kind: StateLanes, messages: Floats) -> Logs:
        pairs, graph, numbers = self.pairs, self.pairs.links, arithmetic("max", False, kind.precision)
        priors = aligned_empty(int(graph.first_vectors[-1]) * kind.width, kind.real)
        floor = float(castable(np.array(-np.finfo(float).max), numbers))
        self.constant = pad_priors.sized(2 * len(priors))(kind, self.log_prior, graph, floor, priors)
        return Logs(castable(pairs.parameters, numbers), priors, messages)

    def _rooms(self, kind: StateLanes) -> list[Room]:
        cells, margin = (-(-int(each) // 16) * 16 for each in (self.pairs.links.sizes.max(), self.pairs.reach))
        rooms = []
        for _ in self.pairs.parts:
            space = aligned_empty(2 * cells + 2 * margin, kind.real)
            space.fill(-math.inf)
            rooms.append(Room(space[:cells], space[cells:], margin))
        return rooms

    def _pass(self, kind: StateLanes, logs: Logs, rooms: list[Room], forward: bool) -> float:
        graph, run = self.pairs.links, ascend.sized(self.sweep_time)
        bound = self._over_parts(
            lambda part, start, stop: run(kind, graph, logs, rooms[part], start, stop, forward), forward
        )
        # Once a variable has no state, a later part may have read NaN.
        return -math.inf if math.isnan(bound) else bound + self.constant + self.potentials.log_scale

    def _over_parts(self, work: Callable[[int, int, int], float], forward: bool = True) -> float:
        """Sum work on the parts, and on the variables between them, which come last in the order."""
        stretches = list(itertools.pairwise([*self.pairs.parts, len(self.pairs.links.order)]))
        sums, between = [0.0] * len(stretches), len(stretches) - 1

        def add(part: int) -> None:
            sums[part] = work(part, *stretches[part])

        if not forward:
            add(between)
        if between:
            for_each(add, range(between))
        if forward:
            add(between)
        return sum(sums)
