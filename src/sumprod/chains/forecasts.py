"""An HMM's view ahead: forecasts, and filtering one reading at a time."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sumprod.algebra.arrays import Floats, exp, frozen, log_sum
from sumprod.chains.emissions import Categorical, Emissions
from sumprod.chains.readings import BATCH_RULE, by_name
from sumprod.chains.results import Online, Outline, StateProbabilities
from sumprod.errors import EvidenceError, ImpossibleEvidenceError, QueryError
from sumprod.model.holders import as_array, is_blank, is_collection
from sumprod.model.results import Report

if TYPE_CHECKING:
    from sumprod.chains.hmm import HMM

FILTERED, FORECAST = Report("filter", True), Report("forecast", True)


class Forecast(StateProbabilities):
    """The `probabilities` of the states at steps to come, and the distribution of the readings there."""

    __slots__ = ("_emissions",)

    def __init__(self, outline: Outline, probabilities: Floats, log_likelihood: Floats, emissions: Emissions) -> None:
        super().__init__(outline, FORECAST, {"probabilities": probabilities}, {"log_likelihood": log_likelihood})
        self._emissions = emissions

    @property
    def symbol_probabilities(self) -> Any:
        """For categorical emissions: shape (steps, symbols)."""
        if not isinstance(self._emissions, Categorical):
            raise QueryError("Only categorical emissions have symbols. Use .mean and .variance.")
        return self._split(self._rows["probabilities"] @ self._emissions.probabilities)

    @property
    def mean(self) -> Any:
        """The mean reading at each step."""
        return self._split(self._rows["probabilities"] @ self._emissions.moments()[0])

    @property
    def cov(self) -> Any:
        """Shape (steps, width, width)."""
        return self._split(self._covariances())

    @property
    def variance(self) -> Any:
        return self._split(self._variances())

    @property
    def sd(self) -> Any:
        return self._split(np.sqrt(self._variances()))

    def _covariances(self) -> Floats:
        weights, (means, spreads) = self._rows["probabilities"], self._emissions.moments()
        means = means.reshape(len(means), -1)
        gaps = means - (weights @ means)[:, np.newaxis]
        within = np.einsum("tk,kij->tij", weights, spreads.reshape(*means.shape, -1))
        return within + np.einsum("tk,tki,tkj->tij", weights, gaps, gaps)

    def _variances(self) -> Floats:
        return np.diagonal(self._covariances(), axis1=1, axis2=2).reshape(-1, *self._emissions.moments()[0].shape[1:])


class Tracker(Online):
    """The state at one step, given the readings so far. It cannot be changed: each method gives a new one.

    `update` takes a reading at this step, and `predict` moves to the next step.

    Examples
    --------
    >>> import sumprod as sp
    >>> hmm = sp.HMM([0.5, 0.5], [[0, 1], [1, 0]], sp.emissions.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    >>> now = hmm.start().update(0).predict()
    >>> now.step, now.probabilities.round(9).tolist()
    (1, [0.1, 0.9])
    """

    __slots__ = ("_logs", "_model")

    def __init__(self, model: "HMM", logs: Floats, step: int, log_likelihood: float) -> None:
        self._model, self._logs, self._step, self._log_likelihood = model, logs, step, log_likelihood

    def update(self, reading: Any) -> "Tracker":
        """Take a reading at this step. It may be missing, in whole or part."""
        if is_blank(reading):
            return self
        emissions, states = self._model.emissions, len(self._logs)
        if hasattr(reading, "to_frame") and hasattr(reading, "iloc"):  # A row of a pandas frame.
            reading = reading.to_frame().T
        reading = by_name(reading, self._model.columns)
        one = as_array(reading).reshape(1, -1) if is_collection(reading) else [reading]
        try:
            scores = emissions.scores(emissions.read(one, states).values, states).dense()[0]
        except EvidenceError as error:
            fault = str(error).replace("at step 0", f"at step {self._step:,}").removesuffix(f" {BATCH_RULE}")
            raise EvidenceError(fault) from None
        if not (scores < np.inf).all():
            raise EvidenceError(f"The log-likelihoods at step {self._step:,} are {scores.tolist()}, not all below inf.")
        peak = scores.max()
        logs = self._logs + (scores - peak if peak > -np.inf else scores)
        total = float(log_sum(logs))
        if total == -np.inf:
            raise ImpossibleEvidenceError(f"The reading at step {self._step:,} is impossible after those before it.")
        return Tracker(self._model, logs - total, self._step, self._log_likelihood + total + float(peak))

    def predict(self, *, transition: Any = None) -> "Tracker":
        """Move to the next step, by the model's transition or by one that serves for this move alone."""
        logs = log_sum(self._logs[:, np.newaxis] + self._model.log_transition(self._step, transition), axis=0)
        return Tracker(self._model, logs, self._step + 1, self._log_likelihood)

    def expected(self) -> Forecast:
        """The distribution of a reading at this step, as a forecast with one row."""
        outline = Outline(self._model.state_names, np.array([0, 1]), False)
        return Forecast(outline, exp(self._logs)[np.newaxis], np.array([self._log_likelihood]), self._model.emissions)

    @property
    def probabilities(self) -> Floats:
        return frozen(exp(self._logs))

    @property
    def report(self) -> Report:
        return FILTERED

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        return (
            self._heading(),
            ["state", "probability"],
            zip(self._model.states, self.probabilities.tolist(), strict=True),
        )
