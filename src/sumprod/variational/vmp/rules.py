"""What every rule of variational message passing has, with the one treatment of choices."""

from collections.abc import Set
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, log
from sumprod.algebra.families.discrete import weighted
from sumprod.algebra.families.gaussian import log_determinant
from sumprod.algebra.families.positive import Point
from sumprod.variational.expressions import Variable
from sumprod.variational.plates import Plate
from sumprod.variational.sums import Beliefs, Message

_ONE, _ZERO = frozen(np.ones(1)), frozen(np.zeros(1))


class Argument:
    """An argument that is, in each row, `weights` times element `ids` of a variable or of a table of constants."""

    def __init__(self, plate: Plate, role: str) -> None:
        part, rows = plate.factor.parts[role], plate.rows
        self.variable = part.terms[0].variable if part.terms else None
        if part.terms:
            self.ids: Ints = rows.flat(part.terms[0].ids)
            self.weights: Floats = rows.flat(part.terms[0].weights)
            self.log_weights: Floats = rows.flat(log(part.terms[0].weights))
            self.size = part.terms[0].variable.size
            return
        table = part.offset.reshape(-1, *part.event)
        self.ids = rows.flat(np.arange(len(table)).reshape(part.offset.shape[: part.offset.ndim - len(part.event)]))
        self.weights, self.log_weights, self.size = rows.flat(_ONE), rows.flat(_ZERO), len(table)
        if role == "probability":
            table = np.stack([1 - table, table], axis=1)
        self._point = Point(table, log_determinant(table) if len(part.event) == 2 else log(table))

    def belief(self, beliefs: Beliefs) -> Any:
        return self._point if self.variable is None else beliefs[self.variable]

    def mean(self, beliefs: Beliefs) -> Floats:
        return self.weights * self.picked(self.belief(beliefs).mean)

    def log(self, beliefs: Beliefs) -> Floats:
        return self.log_weights + self.picked(self.belief(beliefs).log)

    def picked(self, table: Floats) -> Floats:
        return table[0] if self.size == 1 else table[self.ids]

    def sums(self, values: Floats) -> Any:
        """Add a number from each row to its element."""
        return values.sum(keepdims=True) if self.size == 1 else np.bincount(self.ids, values, self.size)


class Messenger:
    """A rule at work on one plate, in one run.

    A rule gives each row's expected log, and its messages when each row has a weight. The weights are the probabilities
    of the rows' alternatives, and the message to the variable that chooses is the expected logs.
    """

    coupled: Set[Variable] = frozenset()  # Those with several elements in one row.
    curved: Set[Variable] = frozenset()  # Those in whose mean the expected log is not quadratic.
    multiplied: Set[Variable] = frozenset()

    def __init__(self, plate: Plate) -> None:
        self.plate, self.unknowns = plate, plate.factor.unknowns
        self._ones = plate.rows.flat(_ONE)
        self.selector = plate.factor.selector and plate.factor.selector.variable
        if plate.factor.selector:
            self.chosen_by = plate.rows.each(plate.factor.selector.ids)
            self.is_aligned = np.array_equal(self.chosen_by, np.arange(plate.factor.selector.variable.size))

    def expected_logs(self, beliefs: Beliefs) -> Floats:
        raise NotImplementedError

    def weighted_messages(self, variable: Variable, beliefs: Beliefs, weights: Floats) -> list[Message]:
        raise NotImplementedError

    def expected_log(self, beliefs: Beliefs) -> float:
        logs = self.expected_logs(beliefs)
        return float((weighted(self.weights(beliefs), logs) if self.selector else logs).sum())

    def messages(self, variable: Variable, beliefs: Beliefs) -> list[Message]:
        if variable is self.selector:
            return [(self.to_selector(self.expected_logs(beliefs).reshape(-1, variable.states).T),)]
        return self.weighted_messages(variable, beliefs, self.weights(beliefs))

    def weights(self, beliefs: Beliefs) -> Floats:
        return self.choices(beliefs).T.ravel() if self.selector else self._ones

    def choices(self, beliefs: Beliefs) -> Floats:
        """The probability of each alternative, with shape (alternatives, elements)."""
        assert self.selector
        probabilities = beliefs[self.selector].probabilities
        return probabilities if self.is_aligned else probabilities.take(self.chosen_by, axis=1)

    def to_selector(self, logs: Floats) -> Floats:
        assert self.selector
        return (
            logs
            if self.is_aligned
            else np.array([np.bincount(self.chosen_by, row, self.selector.size) for row in logs])
        )
