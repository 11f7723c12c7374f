"""An HMM's view ahead: forecasts, and filtering one reading at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, frozen
from sumprod.algebra.semirings import LOG_SUM_PRODUCT
from sumprod.chains.emissions import Categorical, Emissions
from sumprod.chains.potentials import Links
from sumprod.chains.products import LOWEST, send_in_logs
from sumprod.chains.readings import BATCH_RULE, by_name
from sumprod.chains.results import Online, Outline, StateProbabilities
from sumprod.errors import EvidenceError, ImpossibleEvidenceError, QueryError
from sumprod.model.holders import as_array, is_blank, is_collection
from sumprod.model.results import Report
from sumprod.runtime import allocating_kernel, kernel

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
        before, scores = self._logs, self._model.emissions.score_plain(reading)
        logs, weigh = np.empty(before.shape), _weigh.sized(20 * before.size)
        total = weigh(before, scores, logs) if scores is not None and scores.size == before.size else math.nan
        if not total > -math.inf:
            total = weigh(before, self._scores(reading), logs)
        if total == -math.inf:
            raise ImpossibleEvidenceError(f"The reading at step {self._step:,} is impossible after those before it.")
        return Tracker(self._model, logs, self._step, self._log_likelihood + total)

    def predict(self, *, transition: Any = None) -> "Tracker":
        """Move to the next step, by the model's transition or by one that serves for this move alone."""
        links, logs = self._model._links, np.empty(self._logs.shape)
        if transition is not None or links.varies:
            links = Links(self._model.log_transition(self._step, transition))
        forms, offsets, _, shift, _, _ = links.tracks(LOG_SUM_PRODUCT)
        _advance.sized(logs.size * offsets.size)(self._logs, forms, offsets, shift, logs)
        return Tracker(self._model, logs, self._step + 1, self._log_likelihood)

    def _scores(self, reading: Any) -> Floats:
        """Those of a reading in any form. This is where a bad one is refused."""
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
        return scores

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


@kernel
def _weigh(before: Floats, scores: Floats, logs: Floats) -> float:
    """logs = before + scores - total, so that their exponentials sum to one. Give the total, or NaN for bad scores."""
    best, peak, total = LOWEST, LOWEST, 0.0
    for score in scores:
        best = max(best, score)
    for state in range(len(logs)):
        logs[state] = before[state] + (scores[state] - best)
        peak = max(peak, logs[state])
    for value in logs:
        total += math.exp(value - peak)
    if total == 0:
        return -math.inf
    total = peak + math.log(total)
    for state in range(len(logs)):
        logs[state] -= total
    return float(total + best)


@allocating_kernel
def _advance(before: Floats, forms: Floats, offsets: Ints, shift: float, logs: Floats) -> None:
    """Send a message forward. The arguments in between are those of `Tracks`, which take longer to pass whole."""
    send_in_logs(before, forms[0, 0, 0], offsets[0], np.empty(3 * len(logs)), logs)
    for state in range(len(logs)):
        logs[state] += shift
