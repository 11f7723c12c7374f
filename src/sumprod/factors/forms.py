"""The forms in which a kind of factor hands its numbers to engines.

Besides `Tables` there are two, each with a message rule that costs less than its table would.
Arrays of logs have a row for each factor of a group, or one row that all share.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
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

    def tables(self) -> Tables:
        paths = np.zeros((len(self.logs), 1, 1))
        for place, count in enumerate(self.shape):
            longer = np.full((*paths.shape[:2], count, self.widths[place + 1]), -math.inf)
            for move in range(self.starts[place], self.starts[place + 1]):
                reached = longer[:, :, self.states[move], self.targets[move]]
                np.logaddexp(reached, paths[:, :, self.sources[move]] + self.logs[:, move, np.newaxis], out=reached)
            paths = longer.reshape(len(paths), -1, self.widths[place + 1])
        return Tables(frozen(paths.reshape(-1, *self.shape)), logs=True)


Form = Tables | Band | Chain
