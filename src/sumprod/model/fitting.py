"""The report that a fitted model carries."""

import math
from typing import NamedTuple


class FitReport(NamedTuple):
    """How a model was fitted. It is the model's `fit_report`."""

    method: str
    converged: bool
    history: tuple[float, ...]  # The objective at each iteration, with any prior or penalty. Higher is better.
    log_likelihood: float  # Of the data under the fitted model.
    parameters: int  # The number of free parameters.
    observations: float  # Rows or steps, by their weights.

    @property
    def iterations(self) -> int:
        return len(self.history)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, -2 log L + parameters * log(observations). Lower is better."""
        return -2 * self.log_likelihood + self.parameters * math.log(max(self.observations, 1))

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        return (
            f"<{self.method}, {outcome} after {self.iterations:,} iterations: "
            f"log-likelihood {self.log_likelihood:.6g}, BIC {self.bic:.6g}>"
        )
