"""The variables that are not nodes of the sweep: vectors, and the families other than the Gaussian.

A conjugate factor with one unknown sends the same message in both engines, and that message is exact. So these
variables take their variational rules, and add to them what the sites send.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.positive import Gamma
from sumprod.errors import QueryError
from sumprod.variational.ep.layout import Layout
from sumprod.variational.ep.rules import SiteRule, SpreadRule
from sumprod.variational.ep.sweep import ROUNDING
from sumprod.variational.expressions import Variable
from sumprod.variational.sums import Beliefs
from sumprod.variational.vmp.ascent import lower_bound
from sumprod.variational.vmp.beliefs import belief_of, standard_gaussian, total
from sumprod.variational.vmp.rules import Messenger

_LEAST_VARIANCE = 1e-200  # A row of zeros projects to a constant.


class Outer:
    def __init__(
        self, variables: Sequence[Variable], layout: Layout, rules: Sequence[SiteRule], conjugate: Sequence[Messenger]
    ) -> None:
        self._layout, self._conjugate = layout, conjugate
        self._spreads = [rule for rule in rules if isinstance(rule, SpreadRule)]
        # What each projection's node has passed on to its vector.
        self.sent = np.zeros((layout.node_count if layout.projections else 0, 2))
        self.beliefs: dict[Variable, Any] = {}
        for variable in variables:
            if variable not in layout.places:
                self.beliefs[variable] = standard_gaussian(variable) if variable.family == "vector_gaussian" else None
                self.beliefs[variable] = self._belief(variable)
        reached = [each.variables[0] for each, _ in layout.projections] + [
            rule.precision.variable for rule in self._spreads
        ]
        self._reached = [variable for variable in self.beliefs if variable in reached]

    def _belief(self, variable: Variable) -> Any:
        touching = (rule for rule in self._conjugate if variable in rule.unknowns)
        messages = [each for rule in touching for each in rule.messages(variable, self.beliefs)]
        messages += [rule.message() for rule in self._spreads if rule.precision.variable is variable]
        for projection, nodes in self._layout.projections:
            if projection.variables[0] is variable:
                precision, shift = self.sent[nodes].T
                slope = shift - precision * projection.mean(self.beliefs)
                messages.append(projection.message(variable, self.beliefs, slope, precision, None))
        return belief_of(variable, total(messages), self.beliefs[variable])

    def project(self, base: Floats) -> None:
        """Give each projection's node its cavity: the vector's belief along that row, less what the node sent."""
        for projection, nodes in self._layout.projections:
            precision = 1 / np.maximum(projection.variance(self.beliefs), _LEAST_VARIANCE)
            base[nodes] = np.stack([precision, precision * projection.mean(self.beliefs)], axis=1) - self.sent[nodes]

    def absorb(self, messages: Floats, damping: float, base: Floats) -> bool:
        """Take in the sites' messages. If the result is not proper, keep the old beliefs and say so."""
        if self._layout.projections:
            self.sent[self._layout.sites.nodes] += (1 - damping) * (messages - self.sent[self._layout.sites.nodes])
        try:
            found = self.beliefs | {variable: self._belief(variable) for variable in self._reached}
        except QueryError:
            if not (self.sent[:, 0] < 0).any():
                raise
            return False
        gammas = [belief for belief in found.values() if isinstance(belief, Gamma)]
        if any(rule.improper(found).any() for rule in self._spreads) or not all(
            (each.mean > 0).all() for each in gammas
        ):
            return False
        self.beliefs.update(found)
        self.project(base)
        return True

    def retreat(self) -> None:
        for rule in self._spreads:
            rule.sent[(rule.sent < 0).any(axis=1)] /= 2

    def change(self, before: Beliefs) -> float:
        """The largest change in a belief: of a mean in sds, or of a variance as a fraction."""
        changes = []
        for old, new in ((before[variable], self.beliefs[variable]) for variable in self._reached):
            moves = np.abs(new.mean - old.mean) - ROUNDING * np.abs(new.mean)
            changes += [moves / np.sqrt(new.variance), np.abs(old.variance / new.variance - 1)]
        return max((float(each.max(initial=0)) for each in changes), default=0.0)

    def log_z(self) -> float:
        """The log integral of the conjugate factors times the sites' messages, each scaled to one at the mean."""
        spread = sum(self.sent[nodes, 0] @ each.variance(self.beliefs) for each, nodes in self._layout.projections)
        return lower_bound(self._conjugate, self.beliefs) - float(spread) / 2
