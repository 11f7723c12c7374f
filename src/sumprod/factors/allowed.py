"""A factor as a list of the assignments that it allows."""

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Ints, frozen, starts_of
from sumprod.errors import ModelError
from sumprod.factors.forms import Chain
from sumprod.factors.kinds import Kind, parameter
from sumprod.factors.tables import check_potentials


class Allowed(Kind):
    """Only the listed assignments are possible.

    Parameters
    ----------
    configurations
        A row for each allowed assignment, with the position of each variable's state.
    log_weights
        The log potential of each, or a row of them for each factor. By default all are 0.

    Examples
    --------
    >>> Allowed([[0, 2], [1, 0]], np.log([3, 4])).form((2, 3)).tables().potentials()[0].round(9).tolist()
    [[0.0, 0.0, 3.0], [4.0, 0.0, 0.0]]
    """

    def __init__(self, configurations: ArrayLike, log_weights: ArrayLike | None = None) -> None:
        rows = parameter(configurations, "position of an allowed state", 0, 2**31, axes=2)
        if rows.ndim != 2 or not rows.size or (rows % 1).any():
            raise ModelError("Allowed needs one or more rows of whole numbers: the position of each variable's state.")
        self.configurations = frozen(rows.astype(np.int64))
        distinct, times = np.unique(self.configurations, axis=0, return_counts=True)
        for twice in distinct[times > 1][:1]:
            raise ModelError(f"The configuration {twice.tolist()} is listed twice.")
        weights = parameter(0.0 if log_weights is None else log_weights, "log weight", axes=2)
        if weights.ndim and weights.shape[-1] != len(rows):
            raise ModelError(f"There are {len(rows):,} configurations, but {weights.shape[-1]:,} log weights.")
        check_potentials(weights, True, "log_weights")
        self.log_weights = np.broadcast_to(weights, (len(np.atleast_2d(weights)), len(rows)))

    def form(self, shape: tuple[int, ...]) -> Chain:
        """The tree of the rows' beginnings, in which nodes that have the same endings and weights are one memory."""
        rows = self.configurations
        if rows.shape[1] != len(shape):
            raise ModelError(f"Its configurations have {rows.shape[1]} states each, for {len(shape)} variables.")
        for row, place in np.argwhere(rows >= shape)[:1]:
            raise ModelError(f"Row {row} has state {rows[row, place]} of a variable with {shape[place]} states.")
        nodes = [np.zeros(len(rows), np.int64)]
        for place in range(len(shape) - 1):
            nodes.append(np.unique(nodes[-1] * shape[place] + rows[:, place], return_inverse=True)[1])
        # Each row's memory after the variable in hand. At the end, its weights stand in for one.
        weights, ends = np.unique(self.log_weights.T, axis=0, return_inverse=True)
        memories: Ints = ends.ravel()
        links = []
        for place in reversed(range(len(shape))):
            before = _merged(nodes[place], rows[:, place], memories)
            links.append(np.unique(np.stack([before, rows[:, place], memories]), axis=1))
            memories = before
        links.reverse()
        sources, states, targets = np.concatenate(links, axis=1)
        starts = starts_of(np.array([link.shape[1] for link in links]))
        logs = np.zeros((len(self.log_weights), starts[-1]))
        logs[:, starts[-2] :] = weights[targets[starts[-2] :]].T
        targets[starts[-2] :] = 0
        widths = np.array([*(link[0].max() + 1 for link in links), 1])
        return Chain(shape, widths, starts, sources, states, targets, logs, unambiguous=True)


def _merged(nodes: Ints, states: Ints, following: Ints) -> Ints:
    """Number each row's node, with one number for nodes whose states all lead to the same memories."""
    moves = np.unique(np.stack([nodes, states, following], axis=1), axis=0)
    exits = np.split(moves[:, 1:], np.flatnonzero(np.diff(moves[:, 0])) + 1)
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(each.tobytes(), len(numbers)) for each in exits])[nodes]
