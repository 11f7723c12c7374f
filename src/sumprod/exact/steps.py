"""The steps of the two passes, as users see them."""

import html
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, exp
from sumprod.errors import QueryError
from sumprod.exact.by_hand import LogTable, Passes
from sumprod.exact.penalties import shares
from sumprod.exact.planning import Planner
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.results import Layout, Posterior, Report, table_over
from sumprod.model.table import Table

_REPORT = Report("exact", exact=True)


class Step:
    """The state of the passes just after one message was sent.

    Attributes
    ----------
    sender, receiver
        A variable's name; a factor's name, or its handle if the name would not tell it apart; or a clique's names.
    phase
        "collect" on the way to the root, and "distribute" on the way back.
    iteration
        How many messages have been sent.
    """

    def __init__(self, passes: Passes, edge: tuple[int, int], time: int, last: int) -> None:
        self._passes, self._edge, self._last = passes, edge, last
        self.sender, self.receiver = (passes.nodes[node].label for node in edge)
        self.iteration = time
        self.phase = "collect" if 2 * time <= last else "distribute"

    def message(self, sender: Any = None, receiver: Any = None, normalized: bool = True) -> Table:
        """A message that has been sent so far, by default this step's.

        With `normalized=False` it has the scale that a hand calculation gives.
        """
        scope, logs, offset = self._sent(sender, receiver)
        values = shares(logs) if normalized else exp(logs + offset)
        if np.isinf(values).any() or (not values.any() and logs.max() > -math.inf):
            raise QueryError("At its true scale this message is beyond the range of floats. Use log_message.")
        return table_over(self._passes.model.variables, np.array(scope, int), values, _REPORT)

    def log_message(self, sender: Any = None, receiver: Any = None) -> Table:
        """The log of a message at its true scale."""
        scope, logs, offset = self._sent(sender, receiver)
        return table_over(self._passes.model.variables, np.array(scope, int), logs + offset, _REPORT)

    def _sent(self, sender: Any, receiver: Any) -> LogTable:
        passes = self._passes
        edge = self._edge if sender is None and receiver is None else (passes.find(sender), passes.find(receiver))
        message = passes.sent(*edge, self.iteration)
        if message is not None:
            return message
        if edge[1] not in passes.nodes[edge[0]].neighbours:
            kind = "a variable and one of its factors" if passes.is_forest else "neighbouring cliques, as it has loops"
            raise QueryError(f"No message goes from {sender!r} to {receiver!r}. In this model they go between {kind}.")
        raise QueryError(f"The message from {sender!r} to {receiver!r} has not been sent by step {self.iteration}.")

    @property
    def beliefs(self) -> Posterior:
        """The beliefs from the messages so far. After the last step they are the exact marginals."""
        passes, finished = self._passes, self.iteration == self._last
        values = passes.tally(self.iteration).beliefs

        def factor_beliefs(group: FactorGroup) -> Floats:
            return np.array([[passes.factor_belief(group[row], self.iteration) for row in range(len(group))]])

        report = Report("exact", exact=finished, converged=finished, iterations=self.iteration)
        log_z = np.array([-self.free_energy])
        return Posterior(Layout(passes.model, None), values[np.newaxis], log_z, False, report, factor_beliefs)

    @property
    def residual(self) -> float:
        """The most that this step changed an entry of its message, which starts out uniform."""
        message = self.message().to_numpy()
        return float(np.abs(message - 1 / message.size).max())

    @property
    def free_energy(self) -> float:
        """The Bethe free energy of the messages so far. After the last step it is minus log Z."""
        return self._passes.tally(self.iteration).free_energy

    def _heading(self) -> str:
        return f"Step {self.iteration} ({self.phase}): {self.sender} -> {self.receiver}"

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.message()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._heading())}</p>{self.message()._repr_html_()}"


def two_passes(
    model: Graph, planner: Planner, findings: Findings, root: Any, reserve: Callable[[float, str], None]
) -> Iterator[Step]:
    """Check the request at once, and give an iterator that sends one message a step."""
    passes = Passes(model, planner, findings)
    reserve(passes.bytes_needed(), "the tables of the steps")
    schedule = passes.schedule(0 if root is None else passes.find(root)) if passes.nodes else []
    return (Step(passes, edge, len(passes.messages), len(schedule)) for edge in passes.sending(schedule))
