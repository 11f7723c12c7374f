"""The engine for the method "kikuchi"."""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, runs, starts_of
from sumprod.errors import QueryError
from sumprod.loopy.kikuchi import rules
from sumprod.loopy.kikuchi.double_loop import DoubleLoop
from sumprod.loopy.kikuchi.plan import Plan, Projections, plan_for
from sumprod.loopy.kikuchi.steps import Round
from sumprod.model.engine import Answer, Engine
from sumprod.model.evidence import UNOBSERVED, EvidenceLike, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.options import fraction, optional_count
from sumprod.model.results import Layout, Posterior, Report
from sumprod.model.variables import Selection
from sumprod.runtime import progress

_ADVICE = "Pass a smaller loop_length (0 takes the factor scopes alone) or smaller regions=, or try the method 'bp'."


class KikuchiEngine(Engine):
    """Approximates marginals and log Z from beliefs over regions that hold the model's short loops.

    Parameters
    ----------
    regions
        The outer regions, each a list of variables, or an array with a row of ids for each. The scope of any
        factor that none of them covers is added.
    loop_length
        Make a region of each loop of up to so many variables. The default is none if `regions` is given.
        Otherwise it is 4, or less where that is too costly, and then the report's `solver` says so.
    max_iterations
        The most rounds of the outer loop. By default a case gets a fixed amount of counted work.
    tolerance
        The residual at which to stop. Zero runs exactly `max_iterations` rounds.
    max_memory
        Bytes, or a size such as "2GB".

    Examples
    --------
    One region holds a ring of four, so the answer is exact:

    >>> import sumprod as sp
    >>> ring = sp.FactorGraph()
    >>> x = ring.add_variables("x", shape=(2, 2), states=2)
    >>> _ = ring.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 2]])
    >>> round(math.exp(KikuchiEngine(ring).log_z()), 9)
    82.0
    """

    method = "kikuchi"
    _plan: Plan
    _max_iterations: int | None
    _tolerance: float

    def __init__(
        self,
        model: Graph,
        *,
        regions: Iterable[Selection] | None = None,
        loop_length: int | None = None,
        max_iterations: int | None = None,
        tolerance: float = 1e-8,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(model, max_memory=max_memory)
        loop_length, tolerance = optional_count("loop_length", loop_length, 0), fraction("tolerance", tolerance)
        max_iterations = optional_count("max_iterations", max_iterations, 1)
        if tolerance == 0 and max_iterations is None:
            raise QueryError("tolerance=0 runs a fixed number of rounds, so it needs max_iterations.")
        self._max_iterations, self._tolerance, self._warns = max_iterations, float(tolerance), tolerance > 0
        reserve = functools.partial(self._reserve, purpose="the regions", advice=_ADVICE)
        self._plan = plan_for(self._model, None if regions is None else self._ids_of(regions), loop_length, reserve)
        self._take_new_numbers()

    @property
    def regions(self) -> dict[tuple[str, ...], int]:
        """The counting number of each region, by the names of its variables. The outer regions come first."""
        plan, names = self._plan, self._model.variables
        counted = dict.fromkeys(plan.outer_regions, 1)
        counted |= zip(plan.inner_regions, map(int, plan.inner.counting_numbers), strict=True)
        return {tuple(names[variable] for variable in region): number for region, number in counted.items() if region}

    def steps(self, evidence: EvidenceLike = None) -> Iterator[Round]:
        """Go through the rounds of the outer loop, for one case."""
        return self._rounds(self._one_case(evidence, "steps"))

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        return True

    def _ids_of(self, regions: Iterable[Selection]) -> list[list[int]]:
        problem = "regions must be a list of lists of variables, or an array with a row of ids for each region."
        if not isinstance(regions, Iterable):
            raise QueryError(problem)
        select = self._model.variables.select
        ids = [select(list(region) if isinstance(region, set | frozenset) else region) for region in regions]
        if any(each.ndim == 0 for each in ids):
            raise QueryError(problem)
        return [each.ravel().tolist() for each in ids]

    def _take_new_numbers(self) -> None:
        model, plan = self._model, self._plan
        logs = np.concatenate([np.empty(0), *map(model.log_table, model.factors)], axis=None)
        self._potentials = np.zeros(plan.cells.starts[-1])
        rules.multiply_into(self._potentials, plan.cells, plan.factors, logs)

    def _start(self, findings: Findings, case: int) -> DoubleLoop:
        """Evidence enters as one more factor for each variable, so the regions do not depend on it."""
        plan, counts, observed = self._plan, self._model.variables.counts, findings.observed[case]
        starts, is_seen = plan.variables.starts[:-1], observed != UNOBSERVED
        logs = np.where(is_seen, -math.inf, 0.0).repeat(counts)
        logs[starts[is_seen] + observed[is_seen]] = 0.0
        if len(findings.weighed):
            logs[runs(starts[findings.weighed], counts[findings.weighed])] += findings.log_weights[case]
        potentials = self._potentials.copy()
        rules.multiply_into(potentials, plan.cells, plan.variables, logs)
        return DoubleLoop(plan, potentials, self._tolerance)

    def _beliefs(self, outer_beliefs: Floats, tables: Projections) -> Floats:
        beliefs = exp(rules.marginals_of(outer_beliefs, self._plan.cells, tables))
        # This makes an observed state's probability exactly one.
        return beliefs / np.add.reduceat(beliefs, tables.starts[:-1]).repeat(np.diff(tables.starts))

    def _solve(self, findings: Findings, tables: Projections) -> Answer:
        """Run each case, and give its beliefs over these tables."""
        cases = len(findings.observed)
        self._reserve(8.0 * cases * tables.starts[-1], "the beliefs", "Ask about fewer cases at once.")
        values = np.full((cases, tables.starts[-1]), math.nan)
        totals, residuals, iterations = np.full(cases, -math.inf), np.zeros(cases), np.zeros(cases, np.int64)
        for case in range(cases):
            loop = self._start(findings, case)
            for done in loop.rounds(self._max_iterations):
                progress.report("Passing messages between regions", (case + done) / cases)
            iterations[case] = loop.iteration
            if not loop.is_impossible:
                values[case] = self._beliefs(loop.state.outer_beliefs, tables)
                totals[case], residuals[case] = -loop.free_energy, loop.residual
        return Answer(values, totals, self._report(iterations, residuals))

    def _report(self, iterations: int | Ints, residual: float | Floats) -> Report:
        converged = residual <= self._tolerance
        return Report(self.method, False, converged, iterations, solver=self._plan.solver, residual=residual)

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        variables, ids = self._plan.variables, layout.ids()
        return self._solve(findings, Projections(variables.outer[ids], variables.patterns[ids], layout.starts.copy()))

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        return self._by_group(self._solve(findings, self._plan.factors).values)

    def _by_group(self, beliefs: Floats) -> dict[int, Floats]:
        groups = self._model.factors
        starts = self._plan.factors.starts[starts_of(np.array([len(group) for group in groups], np.int64))]
        return {
            group.position: beliefs[:, start:end].reshape(len(beliefs), len(group), *group.numbers.shape)
            for group, start, end in zip(groups, starts, starts[1:], strict=False)
        }

    def _rounds(self, findings: Findings) -> Iterator[Round]:
        loop = self._start(findings, 0)
        for _ in loop.rounds(self._max_iterations):
            if not loop.is_impossible:
                yield self._snapshot(loop)
        if loop.is_impossible:
            raise self._impossible(findings, 0)

    def _snapshot(self, loop: DoubleLoop) -> Round:
        plan, outer_beliefs = self._plan, loop.state.outer_beliefs.copy()
        by_group = functools.cache(lambda: self._by_group(self._beliefs(outer_beliefs, plan.factors)[np.newaxis]))
        beliefs = Posterior(
            self._everything,
            self._beliefs(outer_beliefs, plan.variables)[np.newaxis],
            np.array([-loop.free_energy]),
            False,
            self._report(loop.iteration, loop.residual),
            lambda group: by_group()[group.position],
        )
        return Round(loop, outer_beliefs, beliefs, self._model.variables)
