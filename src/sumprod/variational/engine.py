"""What the two engines share: the queries, and the loop that decides when to stop."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from sumprod.errors import ConvergenceWarning, EvidenceError, ImpossibleEvidenceError, QueryError
from sumprod.model import options
from sumprod.model.continuous import Step
from sumprod.model.results import Number, Report
from sumprod.runtime import progress
from sumprod.variational.model import Model
from sumprod.variational.plates import plates_of, summed_out
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.pruning import pruned


class Run:
    """The changing state of one query."""

    is_exact = False

    def iterate(self) -> float:
        """Update every message once, and return the residual."""
        raise NotImplementedError

    def posteriors(self, report: Report) -> Posteriors:
        raise NotImplementedError


class ModelEngine:
    """An engine for a `Model`. The data are in the model, so it has one answer, which it keeps."""

    method: str
    _bound: Any = None

    def __init__(self, model: Model, max_iterations: int, tolerance: float) -> None:
        self._max_iterations, self._tolerance = options.limits(max_iterations, tolerance)
        summed = summed_out(model.factors)
        factors, self._splits = pruned(model.factors, summed)
        self._variables, self._plates = plates_of(factors, summed)
        self._answer: Posteriors | None = None

    def marginals(self, evidence: None = None, targets: Any = None) -> Posteriors:
        """The posteriors of all the unknown variables, or of those in `targets`."""
        found = self._solved(evidence)
        return found if targets is None else found.only(targets)

    def log_z(self, evidence: None = None) -> Number:
        """The log evidence: the lower bound of "vmp", or the estimate of "ep"."""
        try:
            return self._solved(evidence).log_z
        except ImpossibleEvidenceError:
            return Number(-math.inf, Report(self.method, False, bound=self._bound, impossible=True))

    def steps(self, evidence: None = None) -> Iterator[Step]:
        """Each iteration's `beliefs`, `residual` and `log_z`, until the run converges or reaches its limit."""
        _refuse_evidence(evidence)
        run = self._watched()
        return (
            Step(each.iterations, self._completed(run.posteriors(each)), each.residual) for each in self._reports(run)
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("map", "joint", "marginal_map", "top_k", "sample", "predict"):
            raise _Unanswerable(f"No method for a Model answers {name}. They have marginals, log_z and steps.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        forecasts = sum(split.kept is None for split in self._splits)
        variables, factors = len(self._variables) + forecasts, len(self._plates) + forecasts
        return f"<{self.method} engine: {variables} unknown variables, {factors} factors>"

    def _watched(self) -> Run:
        """A new run, which ends at this engine's answer."""
        raise NotImplementedError

    def _solve(self) -> Posteriors:
        return self._finished(self._watched())

    def _finished(self, run: Run) -> Posteriors:
        *_, report = self._reports(run)
        return self._completed(run.posteriors(report))

    def _completed(self, found: Posteriors) -> Posteriors:
        """Add the elements that the run left out. Only their moments can be exact."""
        if not self._splits:
            return found
        from sumprod.variational.forecasts import with_forecasts

        beliefs = with_forecasts(found.beliefs(), self._splits)
        return Posteriors(beliefs, float(found.log_z), found.report._replace(exact=False))

    def _reports(self, run: Run) -> Iterator[Report]:
        for done in range(self._max_iterations):
            progress.report("Passing messages", done / self._max_iterations)
            residual = run.iterate()
            converged = run.is_exact or residual <= self._tolerance
            yield Report(self.method, run.is_exact, converged, done + 1, self._bound, residual=residual)
            if converged and self._tolerance:
                return

    def _solved(self, evidence: None) -> Posteriors:
        _refuse_evidence(evidence)
        if self._answer is None:
            self._answer = self._solve()
        if self._tolerance and not self._answer.report.converged:
            message = f"The method {self.method!r} did not converge within {self._max_iterations:,} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self._answer


class _Unanswerable(QueryError, AttributeError):
    pass


def _refuse_evidence(evidence: object) -> None:
    if evidence is not None and not (isinstance(evidence, dict) and not evidence):
        raise EvidenceError("A Model's queries take no evidence. Give data as observed= when a variable is declared.")
