"""Moving a plate of Gaussians and their learned precision together.

Where the data say little of each element, the plate follows its precision and the precision follows the plate, so by
turns they creep. The data's message does not change meanwhile. So a few turns cost no pass over the data, and their
trend can be extrapolated, as in Varadhan and Roland's SQUAREM.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.families.positive import Gamma
from sumprod.variational.expressions import Variable
from sumprod.variational.sums import Beliefs, Message
from sumprod.variational.vmp.beliefs import belief_of, total
from sumprod.variational.vmp.gaussians import ScalarRule
from sumprod.variational.vmp.rules import Messenger

_LONGEST_LEAP = 2.0  # In the log of a precision.


class Scale(NamedTuple):
    variable: Variable
    precision: Variable
    prior: Messenger
    hyperprior: Messenger

    def settled(self, beliefs: Beliefs, data: Message) -> dict[Variable, Any]:
        """New beliefs for both, given the sum of the variable's messages from all factors but its prior."""
        first = self._turn(beliefs, data, beliefs[self.precision])
        second = self._turn(beliefs, data, first[self.precision])
        start, middle, end = (np.log(each[self.precision].rate) for each in (beliefs, first, second))
        step, bend = middle - start, end - 2 * middle + start
        length = np.maximum(np.abs(step) / np.maximum(np.abs(bend), 1e-14), 1)
        leap = np.clip(start + 2 * length * step + length**2 * bend - end, -_LONGEST_LEAP, _LONGEST_LEAP)
        third = self._turn(beliefs, data, Gamma(second[self.precision].concentration, np.exp(end + leap)))
        return max(second, third, key=lambda found: self._share(found, beliefs[self.variable], data))

    def _turn(self, beliefs: Beliefs, data: Message, precision: Gamma) -> dict[Variable, Any]:
        found = {**beliefs, self.precision: precision}
        message = total([tuple(map(np.copy, data)), *self.prior.messages(self.variable, found)])
        found[self.variable] = belief_of(self.variable, message, beliefs[self.variable])
        messages = (each for rule in (self.hyperprior, self.prior) for each in rule.messages(self.precision, found))
        found[self.precision] = belief_of(self.precision, total(messages), precision)
        return found

    def _share(self, beliefs: Beliefs, origin: Any, data: Message) -> float:
        """The terms of the bound that a turn changes. The data's are quadratic about the mean of `origin`."""
        belief, (slope, precision) = beliefs[self.variable], data
        move = belief.mean - origin.mean
        squares = belief.cov + np.einsum("ni,nj->nij", move, move) if self.variable.event else belief.variance + move**2
        share = np.sum(slope * move) - np.sum(precision * squares) / 2 + belief.entropy()
        priors = self.prior.expected_log(beliefs) + self.hyperprior.expected_log(beliefs)
        return float(share + priors + beliefs[self.precision].entropy())


def scales(rules_of: Mapping[Variable, Sequence[Messenger]]) -> dict[Variable, Scale]:
    """The Gaussian variables that have a Gamma precision to themselves."""
    return {
        variable: Scale(variable, precision, prior, rules_of[precision][0])
        for variable, (prior, *others) in rules_of.items()
        if others
        and isinstance(prior, ScalarRule)
        and (precision := prior.precision.variable)
        and len(rules_of[precision]) == 2
    }
