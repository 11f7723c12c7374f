"""The forms in which a kind of factor hands its numbers to engines.

Besides `Tables` there are two, each with a message rule that costs less than its table would.
Arrays of logs have a row for each factor of a group, or one row that all share.
"""

import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, frozen, starts_of
from sumprod.factors.tables import Tables


class Band(NamedTuple):
    """A factor over two variables that depends only on the distance between the positions of their states.

    `logs[:, d]` is the log potential at distance d. The last column holds for every greater distance too.
    """

    shape: tuple[int, ...]
    logs: Floats

    def tables(self) -> Tables:
        distances = np.abs(np.subtract.outer(*map(np.arange, self.shape)))
        return Tables(frozen(np.take(self.logs, distances, axis=1, mode="clip")), logs=True)

    def working_cells(self) -> int:
        """The size of the largest array that `tables` makes."""
        return len(self.logs) * math.prod(self.shape)


class Chain(NamedTuple):
    """A factor as a machine that reads the states of its scope in turn.

    Before variable i the machine is in one of `widths[i]` memories, and there is just one at either end.
    Moves `starts[i]` to `starts[i + 1]` read variable i: move t reads `states[t]`, goes from memory `sources[t]`
    to `targets[t]`, and has the log weight `logs[:, t]`. An assignment's potential is the sum, over the paths that
    read it, of the product of their weights.

    It is `unambiguous` if no assignment has two paths. Only then do maxima and powers pass through that sum.
    """

    shape: tuple[int, ...]
    widths: Ints
    starts: Ints
    sources: Ints
    states: Ints
    targets: Ints
    logs: Floats
    unambiguous: bool

    def link(self, place: int) -> Floats:
        """The log weights of the moves that read one variable, with the axes `factor, source, state, target`."""
        moves = slice(self.starts[place], self.starts[place + 1])
        logs = np.full((len(self.logs), self.widths[place], self.shape[place], self.widths[place + 1]), -math.inf)
        cells = (self.sources[moves], self.states[moves], self.targets[moves])
        np.logaddexp.at(logs.transpose(1, 2, 3, 0), cells, self.logs[:, moves].T)
        return logs

    def link_cells(self) -> int:
        """The entries of all the links of one factor."""
        return int(np.sum(self.widths[:-1] * np.array(self.shape, float) * self.widths[1:]))

    def is_deterministic(self) -> bool:
        """Whether each memory has at most one move for each state."""
        readings = self._readings(np.array(self.shape))[0]
        return len(np.unique(readings)) == len(readings)

    def is_conditional(self) -> bool:
        """Whether each link is a distribution: of the next memory, and at the end of the last variable.

        The factor is then a distribution of its last variable given the others.
        """
        rows, count = self._readings(np.array([*self.shape[:-1], 1]))
        if count > len(rows):
            return False
        sums = np.zeros((count, len(self.logs)))
        np.add.at(sums, rows, exp(self.logs.T))
        return bool((np.abs(sums - 1) < 1e-13).all())

    def _readings(self, counts: Ints) -> tuple[Ints, int]:
        """Number each move by its place, source and state, and count all those. A count of 1 ignores the state."""
        firsts, lengths = starts_of(self.widths[:-1] * counts), np.diff(self.starts)
        each = counts.repeat(lengths)
        return firsts[:-1].repeat(lengths) + self.sources * each + self.states % each, int(firsts[-1])

    def working_cells(self) -> int:
        """The size of the largest array that `tables` makes."""
        if self.is_deterministic():
            return len(self.logs) * math.prod(self.shape)
        beginnings = itertools.accumulate(self.shape, operator.mul)
        return len(self.logs) * max(map(operator.mul, beginnings, self.widths[1:].tolist()))

    def tables(self) -> Tables:
        logs = self._follow_paths() if self.is_deterministic() else self._sum_paths()
        return Tables(frozen(logs.reshape(len(logs), *self.shape)), logs=True)

    def _follow_paths(self) -> Floats:
        """Each beginning of an assignment is in just one memory, so the number of memories costs nothing."""
        # One more move, at the index -1, stands for those that are missing.
        weights, targets = np.pad(self.logs, [(0, 0), (0, 1)], constant_values=-math.inf), np.append(self.targets, 0)
        logs, memories = np.zeros((len(weights), 1)), np.zeros(1, np.int64)
        for place, count in enumerate(self.shape):
            moves, move_of = np.arange(*self.starts[place : place + 2]), np.full((self.widths[place], count), -1)
            move_of[self.sources[moves], self.states[moves]] = moves
            taken = move_of[memories].ravel()
            logs, memories = logs.repeat(count, axis=1) + weights[:, taken], targets[taken]
        return np.ascontiguousarray(logs)

    def _sum_paths(self) -> Floats:
        paths = np.zeros((len(self.logs), 1, 1))
        for place, count in enumerate(self.shape):
            longer = np.full((*paths.shape[:2], count, self.widths[place + 1]), -math.inf)
            for move in range(self.starts[place], self.starts[place + 1]):
                reached = longer[:, :, self.states[move], self.targets[move]]
                np.logaddexp(reached, paths[:, :, self.sources[move]] + self.logs[:, move, np.newaxis], out=reached)
            paths = longer.reshape(len(paths), -1, self.widths[place + 1])
        return paths


Form = Tables | Band | Chain
