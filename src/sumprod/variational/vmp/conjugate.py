"""The rules of the families other than the Gaussian. Each message is what its rows add to a belief's arguments."""

import numpy as np
from scipy.special import gammaln

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families import positive
from sumprod.algebra.families.contractions import gathered_sums
from sumprod.algebra.families.discrete import weighted
from sumprod.variational.expressions import Variable
from sumprod.variational.plates import Plate
from sumprod.variational.sums import Beliefs, Message
from sumprod.variational.vmp.rules import Argument, Messenger


def _own(variable: Variable, weights: Floats, rows: Floats) -> Floats:
    """Weigh the rows of a variable's declaration, and add each element's alternatives."""
    return (rows.T * weights).T.reshape(variable.size, len(rows) // max(variable.size, 1), *rows.shape[1:]).sum(axis=1)


class GammaRule(Messenger):
    """log f = a log b - log Gamma(a) + (a - 1) log x - b x"""

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.value, self.rate = Argument(plate, "value"), Argument(plate, "rate")
        self.concentration = plate.known("concentration")
        self._constant = plate.rows.flat(-gammaln(plate.factor.parts["concentration"].offset))

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        logs = self.concentration * self.rate.log(beliefs) + (self.concentration - 1) * self.value.log(beliefs)
        return self._constant + logs - self.rate.mean(beliefs) * self.value.mean(beliefs)

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        ours, other = (self.value, self.rate) if variable is self.value.variable else (self.rate, self.value)
        return [(ours.sums(weights * self.concentration), ours.sums(weights * ours.weights * other.mean(beliefs)))]


class WishartRule(Messenger):
    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.value, self._rates, self.degrees = Argument(plate, "value"), plate.known("rate"), plate.known("degrees")
        (self.dimension, _) = plate.factor.parts["rate"].event
        self._constant = -positive.wishart_log_normaliser(self.degrees, Argument(plate, "rate").log({}), self.dimension)

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        traces = (self._rates * self.value.belief(beliefs).mean[self.value.ids]).sum(axis=(1, 2))
        return self._constant + ((self.degrees - self.dimension - 1) * self.value.log(beliefs) - traces) / 2

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        return [(_own(variable, weights, self.degrees), _own(variable, weights, self._rates))]


class DirichletRule(Messenger):
    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.value = Argument(plate, "value")
        if plate.factor.kind == "beta":
            self.concentration = np.stack([plate.known("failures"), plate.known("successes")], axis=1)
        else:
            self.concentration = plate.known("concentration")
        self._constant = -positive.dirichlet_log_normaliser(self.concentration)

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        return self._constant + np.sum(
            (self.concentration - 1) * self.value.picked(self.value.belief(beliefs).log), axis=1
        )

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        return [(_own(variable, weights, self.concentration),)]


class CategoricalRule(Messenger):
    """log f = log p[x]"""

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.table = Argument(plate, "probability" if plate.factor.kind == "bernoulli" else "probabilities")
        self.own = plate.factor.variable if plate.factor.parts["value"].terms else None
        self.codes = plate.known("value").astype(np.int64)
        # The usual prior of a mixture's labels needs only their counts.
        self._is_shared = self.own is not None and self.table.size == 1 and not self.selector

    def _probabilities(self, beliefs: Beliefs) -> Floats:
        assert self.own
        return np.repeat(beliefs[self.own].probabilities.T, self.plate.rows.alternatives, axis=0)

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        logs = self.table.belief(beliefs).log
        if self.own is None:
            return logs[self.table.ids, self.codes]
        return weighted(self._probabilities(beliefs), self.table.picked(logs)).sum(axis=1)

    def expected_log(self, beliefs: Beliefs) -> float:
        if self.own and self._is_shared:
            return float(weighted(beliefs[self.own].counts, self.table.belief(beliefs).log[0]).sum())
        return super().expected_log(beliefs)

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        if variable is self.own:
            logs = self.table.belief(beliefs).log
            if self._is_shared:
                return [(logs.T,)]
            each = weighted(weights[:, np.newaxis], logs[self.table.ids])
            return [(each.reshape(variable.size, self.plate.rows.alternatives, variable.states).sum(axis=1).T,)]
        if self.own is None:
            states = variable.event[0] if variable.event else 2
            counts = np.bincount(self.table.ids * states + self.codes, weights, variable.size * states)
            return [(counts.reshape(-1, states),)]
        if self._is_shared:
            return [(beliefs[self.own].counts[np.newaxis],)]
        rows = np.arange(len(weights))
        return [(gathered_sums(variable.size, self.table.ids, self._probabilities(beliefs), rows, weights),)]


class PoissonRule(Messenger):
    """log f = k log rate - rate - log k!"""

    def __init__(self, plate: Plate) -> None:
        super().__init__(plate)
        self.value, self.rate = Argument(plate, "value"), Argument(plate, "rate")
        self._constant = plate.rows.flat(-gammaln(plate.factor.parts["value"].offset + 1))

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        return self._constant + self.value.mean(beliefs) * self.rate.log(beliefs) - self.rate.mean(beliefs)

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        if variable is self.value.variable:
            return [(self.value.sums(weights * self.rate.log(beliefs)),)]
        return [(self.rate.sums(weights * self.value.mean(beliefs)), self.rate.sums(weights * self.rate.weights))]
