"""Filtering one reading at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats
from sumprod.chains.kalman.batches import MATCH, mismatch
from sumprod.chains.kalman.matrices import System, covariance, matrix, numbers
from sumprod.chains.kalman.passage import NO_ROWS, expanded, overflow, padded
from sumprod.chains.kalman.queries import reading_covariances
from sumprod.chains.kalman.results import FILTERED
from sumprod.chains.kalman.walk import advance
from sumprod.chains.results import Online
from sumprod.errors import EvidenceError, ModelError
from sumprod.model.continuous import Gaussian, sealed
from sumprod.model.holders import as_reals, is_blank
from sumprod.model.results import Report

if TYPE_CHECKING:
    from sumprod.chains.kalman.model import StateSpace


def first_state(system: System) -> Floats:
    """The state as `advance` takes it: a spread of even size, and then a row of means."""
    states = len(system.mean)
    return np.vstack([padded(system.spread, states + states % 2), np.pad(system.mean, (0, states % 2))])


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

    __slots__ = ("_model", "_state")

    def __init__(self, model: "StateSpace", state: Floats, step: int, log_likelihood: float) -> None:
        self._model, self._state, self._step, self._log_likelihood = model, state, step, log_likelihood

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
        values, state = self._values(reading, noise.shape[1]), self._state.copy()
        if controls is not None or self._model.feedthrough is not None:
            shift = self._effect("feedthrough", controls, noise.shape[1])
            values = values - shift if len(shift) else values
        errors = values.copy()
        density = advance.sized(state.size * len(state))(state, observations, noise, errors, False, is_exact)
        if math.isnan(density):
            raise self._malformed(reading, noise.shape[1]) if np.isinf(values).any() else overflow(self._step + 1)
        if is_exact and errors.any():
            scale = max(np.nanmax(np.abs(values)), (np.abs(observations[0]) @ np.abs(self._mean)).max())
            for entry in np.flatnonzero(np.abs(errors[0]) > MATCH * scale):
                raise mismatch(f"step {self._step:,}", int(entry), errors[0])
        return Tracker(self._model, state, self._step, self._log_likelihood + float(density))

    def predict(
        self,
        *,
        transition: ArrayLike | None = None,
        process_cov: ArrayLike | None = None,
        controls: ArrayLike | None = None,
    ) -> "Tracker":
        """Move to the next step. Matrices that are given serve for this move alone."""
        system, state, push = self._model._system, self._state.copy(), NO_ROWS
        states = len(system.mean)
        if transition is None:
            moves = self._own("transition", system.transitions)
        else:
            moves = _one("transition", matrix("transition", transition, states, states))
        if process_cov is None:
            noise = self._own("process_cov", system.process_covs)
        else:
            noise = _one("process_cov", covariance("process_cov", process_cov, states)[0])
        if controls is not None or self._model.control is not None:
            push = self._effect("control", controls, states)
        if math.isnan(advance.sized(state.size * len(state))(state, moves, noise, push, True, system.is_exact)):
            raise overflow(self._step + 2)
        return Tracker(self._model, state, self._step + 1, self._log_likelihood)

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
        cov = reading_covariances(self._state[:-2], self._state[-2:-1], observations, noise)[0]
        return Gaussian(observations[0] @ self._mean + (shift[0] if len(shift) else 0), cov=cov, report=FILTERED)

    @property
    def report(self) -> Report:
        return FILTERED

    @property
    def mean(self) -> Floats:
        return sealed(self._mean)

    @property
    def cov(self) -> Floats:
        return sealed(expanded(self._state[:-2].reshape(1, -1), self._state[-2:-1], len(self._mean))[0])

    @property
    def variance(self) -> Floats:
        return self.cov.diagonal()

    @property
    def sd(self) -> Floats:
        return sealed(np.sqrt(self.variance))

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds each state with this probability."""
        return Gaussian(self._mean, cov=self.cov, report=FILTERED).interval(probability)

    @property
    def _mean(self) -> Floats:
        return self._state[-1, : len(self._model._system.mean)]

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
        try:
            is_plain = isinstance(reading, float) or reading is None
            values = np.array(reading, float, ndmin=2) if is_plain else as_reals(reading).reshape(1, -1)
        except (TypeError, ValueError, OverflowError):
            raise self._malformed(reading, readings) from None
        if values.size == readings:
            return values
        if is_blank(reading):
            return np.full((1, readings), np.nan)
        raise self._malformed(reading, readings)

    def _malformed(self, reading: Any, readings: int) -> EvidenceError:
        return EvidenceError(
            f"The reading at step {self._step:,} must be {readings:,} finite or blank numbers, not {reading!r:.80}."
        )

    def _effect(self, name: str, controls: ArrayLike | None, rows: int) -> Floats:
        """What the controls add through one of the model's matrices, as a row, or no rows if it has no such matrix."""
        effect = getattr(self._model, name)
        if effect is not None or controls is not None:
            self._model._takes(controls)
        if effect is None:
            return NO_ROWS
        effect, inputs = (
            effect if effect.ndim == 2 else self._own(name, effect)[0],
            numbers("controls", controls).ravel(),
        )
        if len(effect) != rows:
            raise ModelError(f"This observation has {rows:,} rows, and the model's {name} has {len(effect):,}.")
        if len(inputs) != effect.shape[1] or not np.isfinite(inputs).all():
            raise EvidenceError(f"controls must be {effect.shape[1]:,} finite numbers, not {controls!r:.80}.")
        return (effect @ inputs)[None]

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        return self._heading(), ["state", "mean", "sd"], zip(range(len(self._mean)), self.mean, self.sd, strict=True)


def _one(name: str, given: Floats) -> Floats:
    if given.ndim == 3:
        raise ModelError(f"{name} has shape {given.shape}. One step takes one matrix.")
    return given[None]
