"""Choosing a plan for each query, and running it.

A batch may go row by row, in `rows.py`. Otherwise there are three ways to answer, all through the same kernels:

- the general plan, made once, which takes any evidence as input;
- a plan fitted to the query, when the smaller tree repays the planning;
- a compressed general plan, for sums, made once an engine has been used enough to repay that.

The choice between the first two depends only on the model and the query, so ties and seeded samples do too.
The third changes nothing but the rounding of sums.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.algebra.semirings import LOG_FORM, SUM_PRODUCT, Semiring
from sumprod.exact.fitting import NO_ZEROS, Fit, Zeros, fit_to, zeros_of
from sumprod.exact.flat import FlatTables
from sumprod.exact.planning import MARGINALS, NOTHING, Blueprint, Planner, Question
from sumprod.exact.program import load, with_shared_constants
from sumprod.exact.rows import LEAST_ROWS, Request, RowSolver, Solved, rehearsed
from sumprod.exact.runner import DENSE_STEP_TIME, DENSE_TIME, Runner, Spare
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.runtime import progress
from sumprod.runtime.threads import Lock

# Estimated nanoseconds to fit and plan: for a query, for each variable, and for each entry of a table.
_PLANNING_TIME, _VARIABLE_TIME, _ENTRY_TIME = 80_000.0, 900.0, 3.0
# Past this planning time, a query that needs under this share of the factors gets a plan of its own.
_LARGE_TIME, _SMALL_SHARE = 800_000.0, 0.2
# A clique's cell takes part in about this many multiplications.
_PASSES = 4.0
# Estimated nanoseconds for a cell and for a leaf in one lane of a batch, and to set up a run over rows.
_LANE_CELL_TIME, _LANE_LEAF_TIME, _ROWS_TIME = 1.2, 8.0, 200_000.0
_MOST_COMPRESSED_CELLS, _COMPRESSION_TIME, _EXPECTED_RUNS = 1 << 22, 1.0, 30

ALL = slice(None)


class Solver:
    """Runs questions on one model's numbers."""

    def __init__(self, model: Graph, planner: Planner, max_memory: float) -> None:
        self.planner, self.tables, self._max_memory = planner, FlatTables(model), max_memory
        self.downwards = model.topological_order() if isinstance(model, BayesianNetwork) else None
        self.is_directed = self.downwards is not None
        self.planning_time = _PLANNING_TIME + _VARIABLE_TIME * len(model.variables)
        self.planning_time += _ENTRY_TIME * float(self.tables.starts[-1])
        self._general: dict[tuple[Semiring, bool, bool], Runner | None] = {}
        self._best_for_sums: Runner | None = None
        self._spare: Spare = []
        # The estimated time of the sums so far, or None once compression has been tried.
        self._time_spent: float | None = 0.0
        self._model, self.slice_lock = model, Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self._model, self.planner, self._max_memory)

    @functools.cached_property
    def family_of(self) -> Ints:
        """In a Bayesian network, each variable's factor."""
        graph = self.planner.whole.graph
        families = np.empty(len(graph.sizes), np.int64)
        families[graph.members[graph.starts[1:] - 1]] = graph.factors
        return families

    @functools.cached_property
    def _zeros(self) -> Zeros:
        return zeros_of(self.tables)

    @functools.cached_property
    def _rows(self) -> RowSolver:
        upwards = None if self.downwards is None else self.family_of[self.downwards[::-1]]
        return RowSolver(self.planner, self.tables, upwards, self.planning_time, self._max_memory)

    def by_rows(self, findings: Findings, request: Request, shares: bool = True) -> Solved | None:
        """Answer a batch row by row, unless another route is quicker. `shares` is whether one plan could serve all."""
        cases = len(findings.observed)
        if cases < (LEAST_ROWS if shares else 1) or len(findings.weighed):
            return None
        other_time = self._time_a_lane(findings, request) if shares else math.inf
        if request.weights is not None:
            other_time += _ENTRY_TIME * float(self.tables.lengths[self.tables.table_of].sum())
        return None if cases * other_time < _ROWS_TIME else self._rows.solve(findings.observed, request, other_time)

    def _time_a_lane(self, findings: Findings, request: Request) -> float:
        """The estimated time of a case under the plan that a batch would share."""
        fit: Fit | None = self.planner.whole
        if not self._general_is_quick(request.prunes):
            sample = findings._replace(observed=rehearsed(findings.observed))
            fit = self.fit(SUM_PRODUCT, sample, Question(request.targets), request.prunes)
        if fit is None:
            return math.inf
        leaves = np.count_nonzero(fit.graph.sizes) + len(fit.graph.factors)
        return float(_LANE_CELL_TIME * self.planner.ordering(fit, runs=0).cells + _LANE_LEAF_TIME * leaves)

    def usable(self, semiring: Semiring) -> Semiring:
        """The semiring itself, or its log form if the model's tables span too much for it."""
        return LOG_FORM[semiring] if semiring.scaled and self.tables.values(semiring) is None else semiring

    def runner(self, semiring: Semiring, blueprint: Blueprint) -> Runner:
        values = self.tables.values(semiring)
        assert values is not None
        return Runner(semiring, blueprint, *load(semiring, blueprint, self.tables, values), self._spare)

    def _budget(self, prunes: bool) -> float:
        """The longest run of a general plan that beats fitting one. Pruning helps a fitted plan more."""
        return 0.8 * self.planning_time + _PLANNING_TIME if prunes else 1.5 * self.planning_time

    def _general_is_quick(self, prunes: bool) -> bool:
        graph = self.planner.whole.graph
        budget = self._budget(prunes) - DENSE_STEP_TIME * (len(graph.sizes) + len(graph.factors))
        return budget >= 0 and self.planner.general_ordering.cells * _PASSES * DENSE_TIME <= budget

    def general_blueprint(self, trace: bool, prunes: bool) -> Blueprint | None:
        """The general plan, if it fits and running it costs little more than planning would."""
        if not self._general_is_quick(prunes):
            return None
        blueprint = with_shared_constants(self.planner.general(trace), self.tables)
        return blueprint if blueprint.memory <= self._max_memory else None

    def general(self, semiring: Semiring, trace: bool, prunes: bool, cases: int = 1) -> Runner | None:
        """The runner for all marginals, or for a trace, under any evidence, if it is the quicker way."""
        if semiring is SUM_PRODUCT and not trace:
            if self._time_spent is not None:
                self._consider_compressing(cases)
            best = self._best_for_sums
            if best is not None and best.time < self._budget(prunes):
                return best
        key = (semiring, trace, prunes)
        if key not in self._general:
            blueprint = self.general_blueprint(trace, prunes)
            twin = self._general.get((semiring, trace, not prunes))
            self._general[key] = None if blueprint is None else twin or self.runner(semiring, blueprint)
        return self._general[key]

    def needs_little(self, findings: Findings, question: Question) -> bool:
        """Whether a query on a large network has so few ancestors that a plan of its own beats any general one."""
        if self.planning_time < _LARGE_TIME:
            return False
        whole = self.planner.whole
        fit = fit_to(whole, findings.observed, NO_ZEROS, self.family_of, self._asked(findings, question))
        return fit is not None and len(fit.graph.factors) < _SMALL_SHARE * len(whole.graph.factors)

    def _asked(self, findings: Findings, question: Question) -> Ints:
        """The variables, besides the observed ones, whose ancestors a query needs."""
        graph = self.planner.whole.graph
        children = graph.members[graph.starts[question.factors + 1] - 1]
        parts = (question.targets, children, question.probe, findings.weighed)
        return np.concatenate([part for part in parts if part is not None], dtype=np.int64)

    @functools.cached_property
    def gradients(self) -> Question:
        """The question whose run leaves the gradient of every factor in the workspace."""
        return Question(NOTHING, np.arange(len(self.tables.table_of)), gradients=True)

    @functools.cached_property
    def general_for_gradients(self) -> Runner | None:
        """The runner for `gradients` in plain sums under any evidence, if it is the quicker way."""
        planner = self.planner
        if self.general_blueprint(False, False) is None:
            return None
        blueprint = planner.blueprint(planner.whole, self.gradients, planner.general_ordering)
        return self.runner(SUM_PRODUCT, blueprint) if blueprint.memory <= self._max_memory else None

    def _consider_compressing(self, cases: int) -> None:
        spent = self._time_spent or 0.0
        spent += (cases - 1) * self.planning_time
        self._time_spent = spent + self.planning_time
        if spent == 0:
            return
        fit = self._fit_to_zeros
        cells = math.inf if fit is None else self.planner.ordering(fit, runs=0).cells
        if fit is None or cells > _MOST_COMPRESSED_CELLS or 100 * cells > self._max_memory:
            self._time_spent = None
        elif spent >= cells * _COMPRESSION_TIME:
            self._time_spent = None
            dense = self.runner(
                SUM_PRODUCT,
                self.planner.blueprint(fit, MARGINALS, self.planner.ordering(fit, _EXPECTED_RUNS)),
            )
            best = min(dense, dense.compressed(), key=lambda runner: runner.time)
            if best.blueprint.memory <= self._max_memory:
                self._best_for_sums = best

    @functools.cached_property
    def _fit_to_zeros(self) -> Fit | None:
        whole = self.planner.whole
        return fit_to(whole, np.full((1, len(whole.graph.sizes)), UNOBSERVED, np.int32), self._zeros, NOTHING, NOTHING)

    def fit(self, semiring: Semiring, findings: Findings, question: Question, prunes: bool) -> Fit | None:
        """Fit the model to a query. A potential of zero means nothing special in a user's own semiring."""
        whole, asked = self.planner.whole, self._asked(findings, question) if prunes else NOTHING
        zeros = self._zeros if semiring.cache_name and not question.gradients else NO_ZEROS
        fit = fit_to(whole, findings.observed, zeros, self.family_of if prunes else NOTHING, asked)
        return None if fit is None else self.planner.probed(fit, question)

    def fitted(
        self, semiring: Semiring, findings: Findings, question: Question, prunes: bool
    ) -> Iterator[tuple[slice, Blueprint | None]]:
        """One plan for all the cases or, if that is quicker, one for each. None marks impossible cases."""
        cases = len(findings.observed)
        fit = self.fit(semiring, findings, question, prunes)
        if fit is None:
            yield ALL, None
            return
        if cases == 1 or self._worth_sharing(fit, self.fit(semiring, findings.of_cases(slice(1)), question, prunes)):
            ordering = self.planner.ordering(fit, runs=cases * (1.0 if question.targets is None else 0.5))
            blueprint = with_shared_constants(self.planner.blueprint(fit, question, ordering), self.tables)
            if cases == 1 or blueprint.memory <= self._max_memory:
                yield ALL, blueprint
                return
        for case in range(cases):
            progress.report("Answering cases", case / cases)
            rows = slice(case, case + 1)
            yield rows, next(self.fitted(semiring, findings.of_cases(rows), question, prunes))[1]

    def _worth_sharing(self, shared: Fit, first: Fit | None) -> bool:
        own_cells = 0.0 if first is None else self.planner.ordering(first, runs=0).cells
        extra_cells = self.planner.ordering(shared, runs=0).cells - own_cells
        return extra_cells * _PASSES * DENSE_TIME <= self.planning_time
