"""What a state-space model answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, runs
from sumprod.chains.results import picked
from sumprod.model.continuous import Gaussian, sealed
from sumprod.model.display import Displayed, data_frame
from sumprod.model.results import Report

FILTERED, SMOOTHED = Report("Kalman filter", True), Report("Kalman smoother", True)


class Estimates(Gaussian):
    """A Gaussian for each step of a series: `mean` is (steps, size) and `cov` is (steps, size, size)."""

    __slots__ = ("_log_likelihood",)

    def __init__(self, mean: Floats, cov: Floats, log_likelihood: Any, report: Report) -> None:
        super().__init__(mean, cov=cov, report=report)
        self._log_likelihood = log_likelihood

    @property
    def log_likelihood(self) -> Any:
        """The log density of all the readings."""
        return sealed(self._log_likelihood)

    def __len__(self) -> int:
        """The number of steps."""
        return len(self._mean)

    def _axes(self) -> list[str]:
        return ["step", "component"]

    def _heading(self) -> str:
        return f"log-likelihood = {self.log_likelihood:.6g} ({self.report.method})"


class Prediction(Estimates):
    """The readings that earlier ones lead the model to expect."""

    __slots__ = ("_state",)

    def __init__(self, mean: Floats, cov: Floats, state: Estimates) -> None:
        super().__init__(mean, cov, state.log_likelihood, state.report)
        self._state = state

    @property
    def state(self) -> Estimates:
        """The states at the same steps, given the same readings."""
        return self._state


class Innovations(Estimates):
    """The errors of the predictions one step ahead. `mean` holds them, NaN for a blank, and `cov` is the model's."""

    __slots__ = ("_standardized",)

    def __init__(self, errors: Floats, cov: Floats, standardized: Floats, log_likelihood: float) -> None:
        super().__init__(errors, cov, log_likelihood, FILTERED)
        self._standardized = standardized

    @property
    def standardized(self) -> Floats:
        """The errors made independent and of unit variance, by the Cholesky factor of their covariance.

        An entry is NaN if it is blank, has no variance, or is spent on a diffuse state.
        """
        return sealed(self._standardized)


One = TypeVar("One", bound=Estimates)


class Batch(Displayed, Generic[One]):
    """The results for several series. Index it for one of them.

    Each attribute of a result is here too. It is an array with a first axis over the series if they are equally long,
    and otherwise a list. Series with the same blanks share their covariances in memory.
    """

    __slots__ = ("_log_likelihood", "_pick", "_report", "_starts", "_whole")

    def __init__(
        self, pick: Callable[[int], One], starts: Ints, log_likelihood: Floats, report: Report, **whole: Any
    ) -> None:
        self._pick, self._starts, self._log_likelihood, self._report = pick, starts, log_likelihood, report
        self._whole = whole

    def __len__(self) -> int:
        return len(self._log_likelihood)

    def __getitem__(self, key: Any) -> Any:
        return picked(self._pick, len(self), key)

    def __reduce__(self) -> Any:
        return Batch, (self[:].__getitem__, self._starts, self._log_likelihood, self._report)

    @property
    def report(self) -> Report:
        return self._report

    @property
    def log_likelihood(self) -> Floats:
        """One for each series."""
        return sealed(self._log_likelihood)

    @property
    def mean(self) -> Any:
        return self._each("mean")

    @property
    def cov(self) -> Any:
        return self._each("cov")

    @property
    def variance(self) -> Any:
        return self._each("variance")

    @property
    def sd(self) -> Any:
        return self._each("sd")

    @property
    def standardized(self) -> Any:
        return self._each("standardized")

    @property
    def state(self) -> "Batch[Estimates]":
        return Batch([one.state for one in self[:]].__getitem__, self._starts, self._log_likelihood, self._report)

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds each entry with this probability."""
        ends = [one.interval(probability) for one in self[:]]
        return self._joined([lower for lower, _ in ends]), self._joined([upper for _, upper in ends])

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each series, step and component: its mean and its sd."""
        lengths, each = np.diff(self._starts), self[:]
        width = each[0].shape[1] if each else 0
        columns = {
            "sequence": np.repeat(np.arange(len(self)), lengths * width),
            "step": np.repeat(runs(0 * lengths, lengths), width),
            "component": np.tile(np.arange(width), lengths.sum()),
        }
        for name in ("mean", "sd"):
            columns[name] = np.concatenate([[], *(getattr(one, name).ravel() for one in each)])
        return data_frame(columns, backend)

    def _each(self, name: str) -> Any:
        if name not in self._whole:
            self._whole[name] = self._joined([getattr(one, name) for one in self[:]])
        found = self._whole[name]
        return found.copy() if isinstance(found, list) else sealed(found)

    def _joined(self, parts: list[Floats]) -> Any:
        return frozen(np.stack(parts)) if len({len(part) for part in parts}) == 1 else parts

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        rows = zip(range(len(self)), np.diff(self._starts).tolist(), self._log_likelihood.tolist(), strict=True)
        return f"{len(self):,} series ({self._report.method})", ["sequence", "steps", "log-likelihood"], rows
