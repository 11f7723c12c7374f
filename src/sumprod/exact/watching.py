"""The two passes as arrays, for a viewer that shows every step. Each step redoes only what its message changed."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.exact.engine import ExactEngine
from sumprod.exact.penalties import shares
from sumprod.exact.steps import Scope, _Passes
from sumprod.model.evidence import EvidenceLike


class Moment(NamedTuple):
    """The state just after a message. The first moment comes before any, and has no sender."""

    beliefs: Floats  # Each variable's states in turn.
    free_energy: float
    sender: int = -1
    receiver: int = -1
    message: Floats = np.empty(0)  # Normalised, with an axis for each variable of `scope`.
    scope: Scope = ()


class TwoPasses:
    """The steps of `ExactEngine.steps`, with sums or with maxima. The evidence must be possible.

    Attributes
    ----------
    is_forest
        If so, the nodes are the variables and then the factors. Otherwise they are cliques.
    scopes, links
        The variables of each node, and the pairs of nodes that exchange messages.
    """

    def __init__(self, engine: ExactEngine, evidence: EvidenceLike, root: Any = None, maximises: bool = False) -> None:
        self._passes = passes = _Passes(engine._model, engine._planner, engine._one_case(evidence, "steps"), maximises)
        engine._reserve(passes.bytes_needed(), "the tables of the steps")
        self.is_forest, self.links = passes.is_forest, passes.links()
        self.scopes, self.root = [node.scope for node in passes.nodes], 0 if root is None else passes.find(root)

    def __iter__(self) -> Iterator[Moment]:
        passes, variables = self._passes, self._passes.model.variables
        passes.messages.clear()
        beliefs, offset = np.empty(variables.state_starts[-1]), passes.offset()
        totals = np.array([self._update(node, 0, beliefs) for node in range(len(self.scopes))])
        overlaps = {link: passes.log_overlap(*link, 0) for link in self.links}
        yield Moment(beliefs.copy(), sum(overlaps.values()) - totals.sum() - offset)
        for time, (sender, receiver) in enumerate(passes.sending(passes.schedule(self.root)), 1):
            totals[receiver] = self._update(receiver, time, beliefs)
            overlaps[min(sender, receiver), max(sender, receiver)] = passes.log_overlap(sender, receiver, time)
            free_energy, (_, sent) = sum(overlaps.values()) - totals.sum() - offset, passes.messages[sender, receiver]
            yield Moment(beliefs.copy(), free_energy, sender, receiver, shares(sent.logs), sent.scope)

    def _update(self, node: int, time: int, beliefs: Floats) -> float:
        """Write the beliefs of the variables whose home is this node, and give the log of its total."""
        passes = self._passes
        table, starts = passes.gathered(node, time), passes.model.variables.state_starts
        weights, shape = shares(table.logs), table.logs.shape
        for axis, variable in enumerate(table.scope):
            if passes.keys[variable] == node:
                by_state = weights.reshape(math.prod(shape[:axis]), shape[axis], -1)
                own = by_state.max(axis=(0, 2)) if passes.maximises else by_state.sum(axis=(0, 2))
                beliefs[starts[variable] : starts[variable + 1]] = own / own.sum()
        return passes.log_total(table)
