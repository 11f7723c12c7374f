"""The exact engine for linear-Gaussian models."""

from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs
from sumprod.errors import QueryError
from sumprod.gaussian.engine import Engine, Solution
from sumprod.gaussian.evidence import patterns_of
from sumprod.gaussian.factorisation import Factorisation
from sumprod.gaussian.graph import GaussianGraph
from sumprod.gaussian.plan import Plan, plan_of, schedule_of
from sumprod.gaussian.results import Values
from sumprod.model import options
from sumprod.model.continuous import Gaussian
from sumprod.model.results import Report
from sumprod.model.variables import Selection

# Each round solves for the error of the last. It gains at least eight digits with Cholesky's factor, and three with the
# other. Only linear factors gain, since their residuals hold digits that the precision has lost.
_ROUNDS = {"Cholesky": 2, "rotations": 6}


class GaussianEngine(Engine):
    """Sparse elimination, which gives means, covariances, log Z and samples exactly.

    The factor depends on which components are observed, but not on their values. The last one is kept.

    Parameters
    ----------
    order
        All the variables, in the order in which to eliminate them. The default is by minimum degree.
    max_memory
        A query that needs more is refused before it allocates.
    """

    method = "exact"

    def __init__(
        self, model: GaussianGraph, *, order: Selection | None = None, max_memory: float | str | None = None
    ) -> None:
        super().__init__(model, max_memory)
        self._order = self._system.variables.ordering(order)
        self._last: tuple[bytes, Factorisation] | None = None

    def plan(self, evidence: Any = None) -> Plan:
        """The order and the cost of a query, without running it.

        Examples
        --------
        >>> import sumprod as sp
        >>> sp.infer(sp.GaussianGraph.from_precision([[2, 1], [1, 2]])).plan().width
        2
        """
        observed, batched = self._observed(evidence)
        if batched:
            raise QueryError("plan takes one case, not a batch.")
        return plan_of(self._system, np.isnan(observed[0]), self._order, self.max_memory)

    def joint(self, variables: Selection, evidence: Any = None) -> Gaussian:
        """One Gaussian over some variables, laid end to end in the order given.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.GaussianGraph.from_precision([[2, -1], [-1, 1]], names=["a", "b"])
        >>> sp.infer(graph).joint(["b", "a"]).cov.round(6).tolist()
        [[2.0, 1.0], [1.0, 1.0]]
        """
        system, (observed, batched) = self._system, self._observed(evidence)
        ids = system.variables.select(variables).ravel()
        chosen = runs(system.starts[ids], system.variables.counts[ids])
        self._reserve(8 * (len(observed) + 2) * len(chosen) ** 2, "the joint", "marginals gives each variable's own.")
        means, cov = np.empty((len(observed), len(chosen))), np.empty((len(observed), len(chosen), len(chosen)))
        reports = []
        for is_free, same in patterns_of(observed):
            cov[same] = self._covariance(self._factorised(is_free), chosen)
            for cases in self._chunks(same):
                points, solution = self._means(is_free, observed[cases], self._solve)
                means[cases] = points[:, chosen]
                reports.append((cases, solution.report))
        report = self._report(reports, len(observed), batched)
        return Gaussian(means, cov=cov, report=report) if batched else Gaussian(means[0], cov=cov[0], report=report)

    def sample(self, count: int, evidence: Any = None, *, seed: Any = None) -> Values:
        """Independent draws of all the variables, along a first axis. In a batch the cases come before that.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.GaussianGraph.from_precision([[2, -1], [-1, 1]], names=["a", "b"])
        >>> sp.infer(graph).sample(1000, seed=0)["b"].shape
        (1000,)
        """
        count, generator = options.count("count", count, 0), options.generator(seed)
        observed, batched = self._observed(evidence)
        self._reserve(
            8 * (len(observed) + 2) * count * self._system.size, f"{count:,} samples", "Draw fewer at a time."
        )
        draws, reports = np.empty((len(observed), count, self._system.size)), []
        for is_free, same in patterns_of(observed):
            factor = self._factorised(is_free)
            for cases in self._chunks(same):
                points, solution = self._means(is_free, observed[cases], self._solve)
                reports.append((cases, solution.report))
                for case, point in zip(cases, points, strict=True):
                    noise = factor.colour(generator.standard_normal((count, len(factor.components))))
                    noise += point[factor.components]
                    draws[case] = point
                    draws[case][:, factor.components] = noise
        report = self._report(reports, len(observed), batched)
        return Values(self._system, draws if batched else draws[0], ("case",) * batched + ("sample",), report)

    def _factorised(self, is_free: Flags) -> Factorisation:
        key, last = is_free.tobytes(), self._last
        if last is None or last[0] != key:
            # The old factor must not take up memory beside the new one.
            last = self._last = None
            schedule = schedule_of(self._system, is_free, self._order, self.max_memory)
            last = self._last = key, Factorisation(self._system, schedule)
        return last[1]

    def _solve(self, is_free: Flags, points: Floats, with_covariances: bool) -> Solution:
        factor = self._factorised(is_free)
        for _ in range(1 if self._system.weights is None else _ROUNDS[factor.solver]):
            points[:, factor.components] += factor.solve(self._system.gradient(points).take(factor.components, 1))
        triangles = factor.triangles if with_covariances else None
        return Solution(
            factor.components, triangles, factor.log_determinant, Report("exact", True, solver=factor.solver)
        )

    def _covariance(self, factor: Factorisation, chosen: Ints) -> Floats:
        """Y @ Y', where each row of Y is a unit vector, whitened. It is zero but on a path to the root."""
        rows = factor.rows[chosen]
        free, marks = np.flatnonzero(rows >= 0), np.zeros((1, len(factor.components)))
        # NaN spreads to just those rows.
        marks[0, rows[free]] = np.nan
        reached = np.flatnonzero(np.isnan(factor.whiten(marks)[0]))
        self._reserve(8 * len(chosen) * len(reached), "the joint", "marginals gives each variable's own.")
        roots = np.zeros((len(chosen), len(reached)))
        for some in self._chunks(free):
            units = np.zeros((len(some), len(factor.components)))
            units[np.arange(len(some)), rows[some]] = 1
            roots[some] = factor.whiten(units)[:, reached]
        return roots @ roots.T
