"""What the two Gaussian engines share: evidence, batches and results."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen, runs
from sumprod.errors import ConvergenceWarning, QueryError
from sumprod.gaussian.evidence import observations, patterns_of
from sumprod.gaussian.factors import LOG_TWO_PI
from sumprod.gaussian.graph import GaussianGraph
from sumprod.gaussian.results import Covariances, GaussianPosterior, Mode, Values, triangle_starts
from sumprod.gaussian.system import System
from sumprod.model.continuous import Gaussian
from sumprod.model.results import Report, reported
from sumprod.model.variables import Selection
from sumprod.runtime.memory import check_room, memory_limit

# Cases are taken in chunks whose working arrays have about this many numbers.
_CHUNK = 1 << 21


class Solution(NamedTuple):
    """What a method finds, beside the means, for some cases that observe the same components."""

    components: Ints  # The free ones, in any order that keeps each variable's together and rising.
    triangles: Floats | None  # Laid out as in `Covariances`, for those components alone.
    log_determinant: float  # Of their precision.
    report: Report
    messages: Any = None  # From which a later query may start.


# It puts the means into each row of `points`, as `Engine._solve` does.
Solver = Callable[[Flags, Floats, bool], Solution]


class _Answer(NamedTuple):
    means: Floats
    covariances: Covariances
    log_score: Floats
    log_z: Floats
    report: Report
    messages: Any = None


class Engine:
    """Answers questions about a snapshot of a `GaussianGraph`. It may be queried from several threads, and pickled.

    Evidence is `{variable: value}`, an `Evidence` with arrays from `observe`, or for a batch a list of those, arrays
    with one more axis in front, or a data frame. NaN or None is unobserved, also in part of a vector.
    """

    method: ClassVar[str]
    # False when a fixed number of rounds was asked for.
    _warns = True

    def __init__(self, model: GaussianGraph, max_memory: float | str | None) -> None:
        self.max_memory = memory_limit(max_memory)
        self._model = model.copy()
        self._system = System(self._model)

    @property
    def model(self) -> GaussianGraph:
        """A copy of the engine's snapshot."""
        return self._model.copy()

    def marginals(self, evidence: Any = None, targets: Selection | None = None) -> GaussianPosterior:
        """The mean and covariance of each target, by default of every variable, and log Z.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.GaussianGraph.from_precision([[4, -2], [-2, 4]], names=["a", "b"])
        >>> a = sp.infer(graph).marginals({"b": 3})["a"]
        >>> a.mean, a.sd
        (1.5, 0.5)
        """
        return self._posterior(self._targets(targets), self._answer(self._observed(evidence), True, self._solve))

    def log_z(self, evidence: Any = None) -> Any:
        """The natural log of the integral of the product of all factors over the unobserved variables."""
        answer = self._answer(self._observed(evidence), False, self._solve)
        return reported(np.asarray(answer.log_z), answer.report)

    def map(self, evidence: Any = None) -> Mode:
        """The most probable values. They are the means, found without the work for covariances."""
        answer = self._answer(self._observed(evidence), False, self._solve)
        values = Values(self._system, answer.means, ("case",) * (answer.means.ndim - 1), answer.report)
        return Mode(values, answer.log_score)

    def joint(self, variables: Selection, evidence: Any = None) -> Gaussian:
        """One Gaussian over some variables, laid end to end in the order given."""
        raise QueryError(f"The method {self.method!r} cannot answer joint. Use 'exact'.")

    def sample(self, count: int, evidence: Any = None, *, seed: Any = None) -> Values:
        """Independent draws of all the variables."""
        raise QueryError(f"The method {self.method!r} cannot answer sample. Use 'exact'.")

    def marginal_map(self, variables: Selection, evidence: Any = None) -> NoReturn:
        raise QueryError("The most probable values of some Gaussian variables are their means. Use map or marginals.")

    def top_k(self, count: int, evidence: Any = None) -> NoReturn:
        raise QueryError("Real variables have no second best assignment. Use map, or sample.")

    def predict(self, frame: Any, targets: Selection | None = None) -> NoReturn:
        raise QueryError("predict is for variables with states. Use marginals(frame, targets).to_frame().")

    def steps(self, evidence: Any = None) -> Iterator[Any]:
        raise QueryError(f"The method {self.method!r} has no steps for real variables. Use 'bp'.")

    def __repr__(self) -> str:
        return f"<{self.method!r} engine for {self._model!r}>"

    def _solve(self, is_free: Flags, points: Floats, with_covariances: bool) -> Solution:
        """Put the means into each row of `points`, which has the observed values, and zero where `is_free`."""
        raise NotImplementedError

    def _targets(self, targets: Selection | None) -> Ints | None:
        return None if targets is None else np.unique(self._system.variables.select(targets, ordered=False))

    def _posterior(self, ids: Ints | None, answer: _Answer) -> GaussianPosterior:
        means, covariances, _, log_z, report, messages = answer
        return GaussianPosterior(self._system, means, covariances, log_z, report, ids, messages)

    def _means(
        self, is_free: Flags, observed: Floats, solve: Solver, with_covariances: bool = False
    ) -> tuple[Floats, Solution]:
        points = np.where(is_free, 0.0, observed)
        with np.errstate(over="ignore", invalid="ignore"):
            solution = solve(is_free, points, with_covariances)
        if not np.isfinite(points).all():
            component = (~np.isfinite(points)).nonzero()[1][0]
            name = self._system.variables[int(self._system.owners[component])]
            raise QueryError(f"The mean of {name!r} passes the range of floats. Use other units.")
        return points, solution

    def _reserve(self, size: float, purpose: str, advice: str = "") -> None:
        check_room(size, self.max_memory, purpose, advice)

    def _observed(self, evidence: Any) -> tuple[Floats, bool]:
        return observations(evidence, self._system, self._reserve)

    def _chunks(self, cases: Ints) -> list[Ints]:
        step = max(1, _CHUNK // (self._system.size + len(self._system.targets) + 1))
        return [cases[start : start + step] for start in range(0, len(cases), step)]

    def _answer(
        self, observed: tuple[Floats, bool], with_covariances: bool, solve: Solver, warns: bool = True
    ) -> _Answer:
        system, (means, batched) = self._system, observed
        patterns, starts = (
            list(patterns_of(means)),
            triangle_starts(system.variables.counts[: None if with_covariances else 0]),
        )
        shape = (len(patterns), int(starts[-1]))
        self._reserve(8 * (shape[0] + 4) * shape[1], "the covariances", "Ask about fewer cases, or use map for means.")
        covariances = Covariances(np.zeros(shape), starts, np.empty(len(means), np.int64))
        log_score, log_z = np.empty((2, len(means)))
        reports = []
        for number, (is_free, same) in enumerate(patterns):
            covariances.patterns[same] = number
            for cases in self._chunks(same):
                points, solution = self._means(is_free, means[cases], solve, with_covariances)
                means[cases], log_score[cases] = points, system.log_score(points)
                log_z[cases] = log_score[cases] + (len(solution.components) * LOG_TWO_PI - solution.log_determinant) / 2
                reports.append((cases, solution.report))
            if solution.triangles is not None:
                covariances.triangles[number, self._triangle_places(solution.components, starts)] = solution.triangles
        report = self._report(reports, len(means), batched, warns)
        if batched:
            return _Answer(means, covariances, log_score, log_z, report)
        return _Answer(
            means[0], covariances._replace(patterns=np.array(0)), log_score[0], log_z[0], report, solution.messages
        )

    def _triangle_places(self, components: Ints, starts: Ints) -> Ints:
        """Where the covariances among free components lie among those of all components."""
        owners = self._system.owners[components]
        lengths = np.diff(triangle_starts(np.diff(np.flatnonzero(np.diff(owners, prepend=-1, append=-1)))))
        rows, columns = components.repeat(lengths), components[runs(np.arange(len(components)), lengths)]
        return starts[rows] + columns - rows

    def _report(self, reports: list[tuple[Ints, Report]], count: int, batched: bool, warns: bool = True) -> Report:
        report = reports[0][1] if reports else Report(self.method, True)
        if batched:
            fields: dict[str, Any] = {}
            for name in ("converged", "iterations", "impossible", "solver", "residual"):
                if getattr(report, name) is not None:
                    values = np.array([getattr(each, name) for _, each in reports] or [getattr(report, name)])
                    fields[name] = np.empty(count, values.dtype)
                    for (cases, _), value in zip(reports, values, strict=False):
                        fields[name][cases] = value
                    frozen(fields[name])
            report = report._replace(exact=all(each.exact for _, each in reports), **fields)
        if warns and self._warns and not np.all(report.converged):
            message = f"{self.method!r} did not converge within {np.max(report.iterations):,} iterations. Try 'exact'."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return report
