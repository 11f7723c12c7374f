"""One round of the double loop, as users watch it."""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, log_sum
from sumprod.errors import UnknownNameError
from sumprod.loopy.kikuchi.double_loop import DoubleLoop
from sumprod.model.results import Posterior, table_over
from sumprod.model.table import Table
from sumprod.model.variables import Selection, Variables
from sumprod.structure.regions import PAST


class Round:
    """The state after a round. It does not change as the iteration goes on.

    Attributes
    ----------
    iteration
        The number of rounds so far.
    beliefs
        The marginals of variables and factors, as `marginals` would give them now.
    residual
        How far the fixed-point equations are from holding.
    free_energy
        The Kikuchi free energy, which is minus the estimate of log Z.
    """

    def __init__(
        self, loop: DoubleLoop, outer_beliefs: Floats, messages: Floats, beliefs: Posterior, variables: Variables
    ) -> None:
        self.iteration, self.residual, self.free_energy = loop.iteration, loop.residual, loop.free_energy
        self.beliefs = beliefs
        self._plan, self._variables = loop.plan, variables
        self._outer_beliefs, self._messages = outer_beliefs, messages

    def message(self, outer: Selection, inner: Selection) -> Table:
        """The normalised message from an outer region to an inner one, or back if the inner one is given first.

        Each region is a list of its variables, in any order. The table's axes are in the order of their ids.
        """
        plan, counts = self._plan, self._variables.counts
        sender, receiver = (
            sorted({variable for variable in self._variables.select(each).ravel().tolist() if counts[variable] > 1})
            for each in (outer, inner)
        )
        large, small = (sender, receiver) if len(sender) > len(receiver) else (receiver, sender)
        holder, place = self._find(large, plan.outer_regions, "outer"), self._find(small, plan.inner_regions, "inner")
        if not set(small) <= set(large):
            raise UnknownNameError(f"The region {self._names(large)} does not contain {self._names(small)}.")

        # A pair with no link agrees through larger regions, so the inner one has nothing to add.
        logs = np.zeros(counts[small])
        for link in range(*plan.inner.first_links[place : place + 2]):
            if plan.links.outer[link] == holder:
                logs = self._messages[slice(*plan.links.starts[link : link + 2])].reshape(logs.shape)
        if large is sender:
            belief = self._outer_beliefs[slice(*plan.cells.starts[holder : holder + 2])].reshape(counts[large])
            marginal = log_sum(belief, tuple(axis for axis, variable in enumerate(large) if variable not in small))
            logs = marginal - np.where(logs > -math.inf, logs, 0.0)
        return table_over(self._variables, np.array(small), exp(logs - log_sum(logs)), self.beliefs.report)

    def _find(self, region: list[int], regions: Ints, kind: str) -> int:
        row = region + [PAST] * (regions.shape[1] - len(region))
        for place in np.flatnonzero((regions == row).all(axis=1)) if len(row) == regions.shape[1] else ():
            return int(place)
        raise UnknownNameError(f"{self._names(region)} is no {kind} region. The engine's `regions` lists them.")

    def _names(self, region: list[int]) -> list[str]:
        return [self._variables[variable] for variable in region]

    def __repr__(self) -> str:
        return f"<round {self.iteration}: free energy {self.free_energy:.9g}, residual {self.residual:.3g}>"
