"""Filtering one reading at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats
from sumprod.chains.kalman.batches import MATCH, mismatch
from sumprod.chains.kalman.covariances import FILTER, filter_covariances
from sumprod.chains.kalman.matrices import covariance, matrix, numbers
from sumprod.chains.kalman.means import filter_means
from sumprod.chains.kalman.passage import CANCELLATION, NO_ROWS, empty_trace, expanded, overflow, padded
from sumprod.chains.kalman.queries import reading_covariances
from sumprod.chains.kalman.results import FILTERED
from sumprod.chains.kalman.rows import form_of
from sumprod.chains.readings import numeric_sequences
from sumprod.chains.results import Online
from sumprod.errors import EvidenceError, ModelError
from sumprod.model.continuous import Gaussian, sealed
from sumprod.model.holders import as_array, is_blank
from sumprod.model.results import Report

if TYPE_CHECKING:
    from sumprod.chains.kalman.model import StateSpace

_FIRST_ROW = np.zeros(1, np.int64)


class Tracker(Online):
    """The state at one step, given the readings so far. It cannot be changed: each method gives a new one.

    `update` takes a reading at this step, and may be repeated for several sensors. `predict` moves to the next step.

    Examples
    --------
    >>> import sumprod as sp
    >>> walk = sp.StateSpace(transition=1, process_cov=1, observation=1, observation_cov=2)
    >>> now = walk.start().update(3.0).predict().update(8.0, observation_cov=3)
    >>> now.step, now.mean.tolist(), now.variance.tolist()
    (1, [5.5], [1.5])
    """

    __slots__ = ("_mean", "_model", "_spread")

    def __init__(self, model: "StateSpace", mean: Floats, spread: Floats, step: int, log_likelihood: float) -> None:
        self._model, self._mean, self._step, self._log_likelihood = model, mean, step, log_likelihood
        self._spread = padded(spread, len(spread)) if spread.shape[1] % 2 else spread

    def update(
        self,
        reading: Any,
        *,
        observation: ArrayLike | None = None,
        observation_cov: ArrayLike | None = None,
        controls: ArrayLike | None = None,
    ) -> "Tracker":
        """Take a reading, which may be blank in whole or part. Matrices that are given serve for it alone."""
        observations, noise, is_exact = self._sensor(observation, observation_cov)
        values, shift = self._values(reading, len(noise[0])), self._effect("feedthrough", controls, len(noise[0]))
        system = self._model._system
        stacks = system.transitions[:1], system.process_covs[:1], observations, noise
        return self._advance(stacks, values if shift is None else values - shift, NO_ROWS, is_exact)

    def predict(
        self,
        *,
        transition: ArrayLike | None = None,
        process_cov: ArrayLike | None = None,
        controls: ArrayLike | None = None,
    ) -> "Tracker":
        """Move to the next step. Matrices that are given serve for this move alone."""
        states, system = len(self._mean), self._model._system
        moves = self._own("transition", system.transitions) if transition is None else None
        noise = self._own("process_cov", system.process_covs) if process_cov is None else None
        stacks = (
            _one("transition", matrix("transition", transition, states, states)) if moves is None else moves,
            _one("process_cov", covariance("process_cov", process_cov, states)[0]) if noise is None else noise,
            np.zeros((1, 0, states)),
            np.zeros((1, 0, 0)),
        )
        push = self._effect("control", controls, states)
        return self._advance(stacks, np.empty((2, 0)), NO_ROWS if push is None else push, system.is_exact)

    def expected(
        self,
        *,
        observation: ArrayLike | None = None,
        observation_cov: ArrayLike | None = None,
        controls: ArrayLike | None = None,
    ) -> Gaussian:
        """The distribution of a reading at this step. A reading less its mean is the innovation."""
        observations, noise, _ = self._sensor(observation, observation_cov)
        shift = self._effect("feedthrough", controls, len(noise[0]))
        cov = reading_covariances(self._spread[:-1], self._spread[-1:], observations, noise)[0]
        return Gaussian(observations[0] @ self._mean + (0 if shift is None else shift[0]), cov=cov, report=FILTERED)

    @property
    def report(self) -> Report:
        return FILTERED

    @property
    def mean(self) -> Floats:
        return sealed(self._mean)

    @property
    def cov(self) -> Floats:
        return sealed(expanded(form_of(0), self._spread[:-1].reshape(1, -1), self._spread[-1:], len(self._mean))[0])

    @property
    def variance(self) -> Floats:
        return self.cov.diagonal()

    @property
    def sd(self) -> Floats:
        return sealed(np.sqrt(self.variance))

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds each state with this probability."""
        return Gaussian(self._mean, cov=self.cov, report=FILTERED).interval(probability)

    def _own(self, name: str, stack: Floats) -> Floats:
        """The model's matrix for this step, as a stack of one."""
        if getattr(self._model, name).ndim == 2:
            return stack
        self._model._check_covers(name, self._step + 1)
        return stack[self._step : self._step + 1]

    def _sensor(self, observation: ArrayLike | None, cov: ArrayLike | None) -> tuple[Floats, Floats, bool]:
        system = self._model._system
        if observation is None:
            observations = self._own("observation", system.observations)
        else:
            observations = _one("observation", matrix("observation", observation, None, len(self._mean)))
        readings = observations.shape[1]
        if cov is not None:
            noise, is_exact = covariance("observation_cov", cov, readings)
            return observations, _one("observation_cov", noise), is_exact
        if readings != system.observation_covs.shape[1]:
            raise ModelError(f"This observation has {readings:,} rows, unlike the model's. Give observation_cov too.")
        return observations, self._own("observation_cov", system.observation_covs), system.is_exact

    def _values(self, reading: Any, readings: int) -> Floats:
        if is_blank(reading):
            return np.full((1, readings), np.nan)
        try:
            values = numeric_sequences(as_array(reading).reshape(1, -1), readings).values
        except EvidenceError:
            raise EvidenceError(
                f"The reading at step {self._step:,} must be {readings:,} finite or blank numbers, not {reading!r:.80}."
            ) from None
        return values.copy()

    def _effect(self, name: str, controls: ArrayLike | None, rows: int) -> Floats | None:
        """What the controls add through one of the model's matrices, as a row."""
        effect = getattr(self._model, name)
        if effect is not None or controls is not None:
            self._model._takes(controls)
        if effect is None:
            return None
        effect, inputs = (
            effect if effect.ndim == 2 else self._own(name, effect)[0],
            numbers("controls", controls).ravel(),
        )
        if len(effect) != rows:
            raise ModelError(f"This observation has {rows:,} rows, and the model's {name} has {len(effect):,}.")
        if len(inputs) != effect.shape[1] or not np.isfinite(inputs).all():
            raise EvidenceError(f"controls must be {effect.shape[1]:,} finite numbers, not {controls!r:.80}.")
        return (effect @ inputs)[None]

    def _advance(
        self, stacks: tuple[Floats, Floats, Floats, Floats], values: Floats, pushes: Floats, is_exact: bool
    ) -> "Tracker":
        """Run the last step of a series of one step, which has no move, or of two."""
        form, spread, first, seen = form_of(0), self._spread.copy(), len(values) - 1, values == values
        trace, work = empty_trace(1, spread.shape[1], values.shape[1], FILTER), len(spread) ** 3
        tolerance = CANCELLATION if is_exact or spread[-1, : len(self._mean)].min() <= 0 else 0.0
        *_, constant = filter_covariances.sized(work)(
            form, *stacks, seen, first, spread, trace, FILTER, tolerance, False
        )
        mean, errors, squares = self._mean.reshape(-1, 1).copy(), np.zeros(values.shape), np.zeros(1)
        filter_means.sized(work)(
            form,
            stacks[0],
            seen,
            first,
            trace,
            values,
            pushes,
            _FIRST_ROW,
            mean,
            FILTER,
            NO_ROWS,
            NO_ROWS,
            errors,
            squares,
        )
        if not math.isfinite(constant + spread[-1].max() + mean.sum()):
            raise overflow(self._step + first + 1)
        if is_exact and seen.any():
            scale = max(np.nanmax(np.abs(values)), (np.abs(stacks[2][0]) @ np.abs(self._mean)).max())
            wrong = (trace.variances[0] == 0) & (np.abs(errors[0]) > MATCH * scale)
            if wrong.any():
                raise mismatch(f"step {self._step:,}", int(wrong.argmax()), errors[0])
        total = self._log_likelihood + float(constant - squares[0] / 2)
        return Tracker(self._model, mean.ravel(), spread, self._step + first, total)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        return self._heading(), ["state", "mean", "sd"], zip(range(len(self._mean)), self.mean, self.sd, strict=True)


def _one(name: str, given: Floats) -> Floats:
    if given.ndim == 3:
        raise ModelError(f"{name} has shape {given.shape}. One step takes one matrix.")
    return given[None]
