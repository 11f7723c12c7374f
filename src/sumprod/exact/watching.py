"""The two passes as arrays, for a viewer that shows every step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.exact.by_hand import Passes, Scope
from sumprod.exact.engine import ExactEngine
from sumprod.exact.penalties import shares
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
    """The steps of `ExactEngine.steps`, with sums or with maxima. It can be read once. The evidence must be possible.

    Attributes
    ----------
    is_forest
        If so, the nodes are the variables and then the factors. Otherwise they are cliques.
    scopes, links
        The variables of each node, and the pairs of nodes that exchange messages.
    """

    def __init__(self, engine: ExactEngine, evidence: EvidenceLike, root: Any = None, maximises: bool = False) -> None:
        self._passes = passes = Passes(engine._model, engine._planner, engine._one_case(evidence, "steps"), maximises)
        engine._reserve(passes.bytes_needed(), "the tables of the steps")
        self.is_forest, self.links = passes.is_forest, sorted(passes.links)
        self.scopes, self.root = [node.scope for node in passes.nodes], 0 if root is None else passes.find(root)

    def __iter__(self) -> Iterator[Moment]:
        passes = self._passes
        tally = passes.tally(0)
        yield Moment(tally.beliefs, tally.free_energy)
        for time, (sender, receiver) in enumerate(passes.sending(passes.schedule(self.root)), 1):
            tally, (_, sent) = passes.tally(time), passes.messages[sender, receiver]
            yield Moment(tally.beliefs, tally.free_energy, sender, receiver, shares(sent.logs), sent.scope)
