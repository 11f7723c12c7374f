"""The engine for the method "kikuchi"."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, starts_of
from sumprod.errors import QueryError
from sumprod.loopy.contradictions import impossible_cases
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.kikuchi import rules
from sumprod.loopy.kikuchi.double_loop import DoubleLoop, Saved
from sumprod.loopy.kikuchi.plan import Plan, Projections, plan_for
from sumprod.loopy.kikuchi.steps import Round
from sumprod.loopy.priors import log_prior_of, with_findings
from sumprod.model.engine import Answer, Engine, OnError
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.options import fraction, optional_count
from sumprod.model.results import Layout, Posterior, Report
from sumprod.model.variables import Selection
from sumprod.runtime import progress
from sumprod.structure.regions import as_tuples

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
        counted = dict.fromkeys(as_tuples(plan.outer_regions), 1)
        counted |= zip(as_tuples(plan.inner_regions), map(int, plan.inner.counting_numbers), strict=True)
        return {tuple(names[variable] for variable in region): number for region, number in counted.items() if region}

    def marginals(
        self,
        evidence: EvidenceLike = None,
        targets: Selection | None = None,
        *,
        on_error: OnError = "raise",
        warm_start: Posterior | None = None,
    ) -> Posterior:
        """The approximate distribution of each target given the evidence.

        `warm_start` is an earlier result on these regions, with any evidence or tables. Its messages start this query.
        """
        findings, layout = self._encode(evidence), self._layout(targets)
        cells = float(self._plan.links.starts[-1] + self._plan.inner.starts[-1])
        self._reserve(8 * cells * len(findings.observed), "the messages", "Ask about fewer cases at once.")
        ends = _Ends(self, findings, [])
        answer = self._solve(findings, self._tables_of(layout), self._starts(warm_start, findings), ends.states)
        report = self._checked(answer, findings, on_error)
        return Posterior(layout, answer.values, answer.total, findings.batched, report, ends)

    def steps(self, evidence: EvidenceLike = None, *, warm_start: Posterior | None = None) -> Iterator[Round]:
        """Go through the rounds of the outer loop, for one case."""
        findings = self._one_case(evidence, "steps")
        return self._rounds(findings, self._starts(warm_start, findings))

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        return True

    def _ids_of(self, regions: Iterable[Selection]) -> list[Ints]:
        problem = "regions must be a list of lists of variables, or an array with a row of ids for each region."
        if not isinstance(regions, Iterable):
            raise QueryError(problem)
        select = self._model.variables.select
        ids = [select(list(region) if isinstance(region, set | frozenset) else region) for region in regions]
        if any(each.ndim == 0 for each in ids):
            raise QueryError(problem)
        return [each.ravel() for each in ids]

    def _take_new_numbers(self) -> None:
        model, plan = self._model, self._plan
        logs = np.concatenate([np.empty(0), *map(model.log_table, model.factors)], axis=None)
        self._potentials = np.zeros(plan.cells.starts[-1])
        rules.multiply_into(self._potentials, plan.cells, plan.factors, logs)
        self._search = FeasibleSearch(model) if logs.min(initial=0.0) == -math.inf else None

    def _starts(self, warm_start: Posterior | None, findings: Findings) -> Sequence[Saved | None]:
        if warm_start is None:
            return ()
        ends, plan = getattr(warm_start, "_factor_beliefs", None), self._plan
        if not isinstance(ends, _Ends) or not (
            np.array_equal(ends.engine._plan.outer_regions, plan.outer_regions)
            and np.array_equal(ends.engine._plan.links.starts, plan.links.starts)
        ):
            raise QueryError("warm_start must be what marginals gave under 'kikuchi', on a model with these regions.")
        if len(ends.states) not in (1, len(findings.observed)):
            raise QueryError(f"warm_start has {len(ends.states)} cases, but the evidence has {len(findings.observed)}.")
        return ends.states

    def _loop(self, findings: Findings, case: int) -> DoubleLoop:
        """Evidence enters as one more factor for each variable, so the regions do not depend on it."""
        plan, potentials = self._plan, self._potentials.copy()
        nothing, own = np.zeros(plan.variables.starts[-1]), findings.of_cases(slice(case, case + 1))
        logs = with_findings(nothing, self._model.variables, own)[0]
        rules.multiply_into(potentials, plan.cells, plan.variables, logs)
        return DoubleLoop(plan, potentials, self._tolerance)

    def _start(self, findings: Findings, case: int, starts: Sequence[Saved | None]) -> DoubleLoop:
        loop, model = self._loop(findings, case), self._model
        if self._search is not None and not loop.is_impossible:
            log_priors = with_findings(log_prior_of(model), model.variables, findings.of_cases(slice(case, case + 1)))
            loop.is_impossible = bool(impossible_cases(self._search, log_priors, self.max_memory)[0])
        if starts and (start := starts[case % len(starts)]) is not None and not loop.is_impossible:
            loop.start_from(start)
        return loop

    def _beliefs(self, outer_beliefs: Floats, tables: Projections) -> Floats:
        beliefs = exp(rules.marginals_of(outer_beliefs, self._plan.cells, tables))
        # This makes an observed state's probability exactly one.
        return beliefs / np.add.reduceat(beliefs, tables.starts[:-1]).repeat(np.diff(tables.starts))

    def _solve(
        self,
        findings: Findings,
        tables: Projections,
        starts: Sequence[Saved | None] = (),
        ends: list[Saved | None] | None = None,
    ) -> Answer:
        """Run each case, and give its beliefs over these tables. Its last state is added to `ends`."""
        cases = len(findings.observed)
        self._reserve(8.0 * cases * tables.starts[-1], "the beliefs", "Ask about fewer cases at once.")
        values = np.full((cases, tables.starts[-1]), math.nan)
        totals, residuals, iterations = np.full(cases, -math.inf), np.zeros(cases), np.zeros(cases, np.int64)
        for case in range(cases):
            loop = self._start(findings, case, starts)
            for done in loop.rounds(self._max_iterations):
                progress.report("Passing messages between regions", (case + done) / cases)
            iterations[case] = loop.iteration
            if ends is not None:
                ends.append(None if loop.is_impossible else loop.saved())
            if not loop.is_impossible:
                values[case] = self._beliefs(loop.state.outer_beliefs, tables)
                totals[case], residuals[case] = -loop.free_energy, loop.residual
        return Answer(values, totals, self._report(iterations, residuals))

    def _report(self, iterations: int | Ints, residual: float | Floats) -> Report:
        converged = residual <= self._tolerance
        return Report(self.method, False, converged, iterations, solver=self._plan.solver, residual=residual)

    def _tables_of(self, layout: Layout) -> Projections:
        variables, ids = self._plan.variables, layout.ids()
        return Projections(variables.outer[ids], variables.patterns[ids], layout.starts.copy())

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        return self._solve(findings, self._tables_of(layout))

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        return self._by_group(self._solve(findings, self._plan.factors).values)

    def _by_group(self, beliefs: Floats) -> dict[int, Floats]:
        groups = self._model.factors
        starts = self._plan.factors.starts[starts_of(np.array([len(group) for group in groups], np.int64))]
        return {
            group.position: beliefs[:, start:end].reshape(len(beliefs), len(group), *group.numbers.shape)
            for group, start, end in zip(groups, starts, starts[1:], strict=False)
        }

    def _rounds(self, findings: Findings, starts: Sequence[Saved | None]) -> Iterator[Round]:
        loop = self._start(findings, 0, starts)
        for _ in loop.rounds(self._max_iterations):
            if not loop.is_impossible:
                yield self._snapshot(loop, findings)
        if loop.is_impossible:
            raise self._impossible(findings, 0)

    def _snapshot(self, loop: DoubleLoop, findings: Findings) -> Round:
        outer_beliefs, state = loop.state.outer_beliefs.copy(), loop.saved()
        beliefs = Posterior(
            self._everything,
            self._beliefs(outer_beliefs, self._plan.variables)[np.newaxis],
            np.array([-loop.free_energy]),
            False,
            self._report(loop.iteration, loop.residual),
            _Ends(self, findings, [state]),
        )
        return Round(loop, outer_beliefs, state[0], beliefs, self._model.variables)


class _Ends:
    """Where each case of a query ended, or None if it is impossible. That gives factors' beliefs, and a warm start."""

    def __init__(self, engine: KikuchiEngine, findings: Findings, states: list[Saved | None]) -> None:
        self.engine, self.findings, self.states = engine, findings, states

    def __call__(self, group: FactorGroup) -> Floats:
        return self._by_group[group.position]

    @functools.cached_property
    def _by_group(self) -> dict[int, Floats]:
        engine, tables = self.engine, self.engine._plan.factors
        engine._reserve(8.0 * len(self.states) * tables.starts[-1], "the beliefs", "Ask about fewer cases at once.")
        values = np.full((len(self.states), tables.starts[-1]), math.nan)
        for case, state in enumerate(self.states):
            if state is not None:
                loop = engine._loop(self.findings, case)
                loop.restore(state)
                values[case] = engine._beliefs(loop.state.outer_beliefs, tables)
        return engine._by_group(values)
