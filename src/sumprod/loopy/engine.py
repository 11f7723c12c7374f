"""What belief propagation, its reweighted form and mean field share as engines."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import QueryError
from sumprod.factors.forms import Chain, Form
from sumprod.loopy.arithmetic import Rule
from sumprod.loopy.contradictions import impossible_cases
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.ladder import DEFAULT_TOLERANCES, Recipe, Rung, Solution, Starter, cold_start, solve, watch
from sumprod.loopy.problem import COLOURS, FROM_ROOTS, ORDERED, PARALLEL, Problem, Structure
from sumprod.loopy.run import Run
from sumprod.loopy.segments import Segments
from sumprod.loopy.steps import FactorBeliefs, Step
from sumprod.loopy.sweeps import IMPOSSIBLE
from sumprod.model.engine import Answer, Engine, OnError
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.options import checked_precision, choice, fraction, optional_count
from sumprod.model.results import Layout, Posterior, Report
from sumprod.model.variables import Selection

SCHEDULES = ("parallel", "sequential")
# By default a case may take this many estimated nanoseconds, within these numbers of sweeps.
_DEFAULT_TIME, _LEAST_SWEEPS, _MOST_SWEEPS = 2e10, 1000, 1_000_000
_PATIENCE, _DAMPING = 100, 0.5
# A sequential sweep works a factor out once for each of its variables, which is slow for wider ones than these.
_WIDEST_SEQUENTIAL, _WIDEST_IN_ONE_ROUND = 12, 100


def own_form(group: FactorGroup) -> Form:
    return group.form


def is_ambiguous(group: FactorGroup) -> bool:
    return isinstance(group.form, Chain) and not group.form.unambiguous


def unambiguous_form(group: FactorGroup) -> Form:
    """A form through which maxima and powers pass."""
    return group.numbers if is_ambiguous(group) else group.form


class LoopyEngine(Engine):
    """An engine that sweeps over the factor graph until its messages stop changing."""

    bound: ClassVar[Literal["lower", "upper"] | None] = None

    def __init__(
        self,
        model: Graph,
        *,
        schedule: str | None = None,
        order: Selection | None = None,
        damping: float | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        precision: str = "float64",
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(model, max_memory=max_memory)
        self._precision = checked_precision(precision)
        self._schedule = None if schedule is None else choice("schedule", schedule, SCHEDULES)
        self._order = self._model.variables.ordering(order)
        if self._schedule == "parallel" and order is not None:
            raise QueryError("A parallel schedule has no order. Give schedule='sequential', or leave it out.")
        self._damping = None if damping is None else fraction("damping", damping)
        self._tolerance = DEFAULT_TOLERANCES[self._precision] if tolerance is None else fraction("tolerance", tolerance)
        self._max_iterations, self._warns = optional_count("max_iterations", max_iterations, 1), self._tolerance > 0
        self._problems: dict[Any, Problem] = {}

    def marginals(
        self,
        evidence: EvidenceLike = None,
        targets: Selection | None = None,
        *,
        on_error: OnError = "raise",
        warm_start: Posterior | None = None,
    ) -> Posterior:
        """The approximate distribution of each target given the evidence.

        `warm_start` is an earlier result on this model, with any evidence or tables, whose messages start this query.
        """
        findings, layout = self._encode(evidence), self._layout(targets)
        solution = self._solve(self._rule, findings, self._starter(findings, warm_start))
        answer = self._answer(solution, layout)
        report = self._checked(answer, findings, on_error)
        beliefs = FactorBeliefs(solution, self.max_memory, findings)
        return Posterior(layout, answer.values, answer.total, findings.batched, report, beliefs)

    def steps(self, evidence: EvidenceLike = None, *, warm_start: Posterior | None = None) -> Iterator[Step]:
        """Go through the rounds of `marginals`. Each step holds that round's messages and beliefs."""
        findings = self._one_case(evidence, "steps")
        return self._steps(self._rule, findings, self._starter(findings, warm_start))

    # What a method may override.

    _rule: ClassVar[Rule] = "sum"
    _reweights: ClassVar[bool] = False

    def _form_of(self, rule: Rule) -> Any:
        return own_form if rule == "sum" else unambiguous_form

    def _recipe(self, rule: Rule) -> Recipe:
        problem = self._problem(rule)
        rungs, reweighted = self._rungs(problem, rule), self._reweights and rule == "sum"
        layout = problem.structure.layout
        sweeps = self._most_sweeps(lambda: layout(rungs[0].schedule, 1, rule != "mean", reweighted).sweep_time)
        return Recipe(rule, rungs, sweeps, self._tolerance, self._precision, reweighted)

    def _most_sweeps(self, sweep_time: Callable[[], float]) -> int:
        if self._max_iterations or not self._tolerance:
            return min(self._max_iterations or _LEAST_SWEEPS, 1 << 61)
        return int(min(max(_DEFAULT_TIME / (sweep_time() + 1), _LEAST_SWEEPS), _MOST_SWEEPS))

    def _rungs(self, problem: Problem, rule: Rule) -> tuple[Rung, ...]:
        """What the user asked for, or else plain sweeps, then damped ones, then the double loop."""
        if self._schedule == "parallel" or (
            self._schedule is None and self._order is None and problem.families.widest > _WIDEST_SEQUENTIAL
        ):
            name, schedule = "parallel", PARALLEL
        else:
            name, schedule = "sequential", COLOURS if self._order is None else ORDERED
        if self._schedule is None and self._order is None and problem.structure.is_forest:
            # Any schedule converges here. This one takes a single round.
            if problem.families.widest <= _WIDEST_IN_ONE_ROUND:
                name, schedule = "sequential", FROM_ROOTS
            return (Rung(name, schedule, self._damping or 0.0),)
        if self._damping is not None or self._schedule is not None or self._order is not None or not self._tolerance:
            return (Rung(name, schedule, self._damping or 0.0),)
        if rule == "max":
            return Rung(name, schedule, patience=_PATIENCE), Rung("damped", schedule, _DAMPING)
        damped = Rung("damped", schedule, _DAMPING, 2 * _PATIENCE)
        return Rung(name, schedule, patience=_PATIENCE), damped, Rung("double loop", COLOURS, double_loop=True)

    def _log_z_of(self, run: Run) -> Floats:
        """The method's value of log Z, for each case of a run."""
        raise NotImplementedError

    def _sweep(self, problem: Problem, recipe: Recipe, findings: Findings, start: Starter, room: float) -> Solution:
        return solve(problem, recipe, findings, start, room)

    def _watch(self, problem: Problem, recipe: Recipe, findings: Findings, start: Starter) -> Iterator[Solution]:
        return watch(problem, recipe, findings, start)

    def _starter(self, findings: Findings, warm_start: Posterior | None) -> Starter:
        return cold_start if warm_start is None else self._earlier(warm_start, findings).as_start()

    # The rest is shared.

    def _problem(self, rule: Rule) -> Problem:
        form_of = self._form_of(rule)
        if form_of is unambiguous_form and not any(is_ambiguous(group) for group in self._model.factors):
            form_of = own_form
        if form_of not in self._problems:
            self._problems[form_of] = Problem(self._model, Structure(self._model, form_of, self._order))
        return self._problems[form_of]

    def _take_new_numbers(self) -> None:
        self._problems = {key: problem.with_numbers_of(self._model) for key, problem in self._problems.items()}
        vars(self).pop("_search", None)

    @functools.cached_property
    def _search(self) -> FeasibleSearch:
        return FeasibleSearch(self._model)

    def _earlier(self, warm_start: Posterior, findings: Findings) -> Solution:
        source = getattr(warm_start, "_factor_beliefs", None)
        problem = self._problem(self._rule)
        if (
            not isinstance(source, FactorBeliefs)
            or source.solution.recipe.rule != self._rule
            or not problem.matches(source.solution.problem)
        ):
            raise QueryError(
                f"warm_start must be what marginals gave under {self.method!r}, on a model with these factors."
            )
        if len(source.solution.status) not in (1, len(findings.observed)):
            raise QueryError(
                f"warm_start has {len(source.solution.status)} cases, but the evidence has {len(findings.observed)}."
            )
        return source.solution

    def _solve(self, rule: Rule, findings: Findings, start: Starter) -> Solution:
        problem, cases = self._problem(rule), len(findings.observed)
        needed = problem.bytes_shared() + cases * problem.bytes_a_case()
        self._reserve(needed, f"the messages of {cases:,} cases", "Ask for fewer at once.")
        solution = self._sweep(problem, self._recipe(rule), findings, start, (self.max_memory - needed) / 4)
        solution.status[self._shown_impossible(problem, findings, solution)] = IMPOSSIBLE
        return solution

    def _shown_impossible(self, problem: Problem, findings: Findings, solution: Solution | None = None) -> Ints:
        """The cases that a search proves impossible, among those that the messages do not."""
        cases, potentials = np.arange(len(findings.observed)), problem.potentials
        if potentials.log_scale == -math.inf:
            return cases
        if not potentials.has_zeros or problem.structure.is_forest:
            return cases[:0]
        guesses = None
        if solution is not None:
            cases, segments = cases[solution.status != IMPOSSIBLE], Segments(problem.families.sizes)
            best = solution.gathered(lambda run: segments.best_states(run.log_beliefs()), (len(segments.sizes),))
            guesses = best[cases].astype(np.int32)
        return cases[impossible_cases(self._search, potentials.log_priors(findings)[cases], self.max_memory, guesses)]

    def _answer(self, solution: Solution, layout: Layout) -> Answer:
        with np.errstate(invalid="ignore"):
            totals = solution.gathered(self._log_z_of, ())
        values = solution.gathered(Run.probabilities, (self._everything.width,))
        report = self._report(solution)
        return Answer(layout.picked(values), np.where(report.impossible, -math.inf, totals), report)

    def _report(self, solution: Solution) -> Report:
        return solution.report(self.method)._replace(bound=self.bound)

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        return self._answer(self._solve(self._rule, findings, self._starter(findings, None)), layout)

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        solution = self._solve(self._rule, findings, self._starter(findings, None))
        return {group.position: FactorBeliefs(solution, self.max_memory)(group)[:, :]}

    def _steps(self, rule: Rule, findings: Findings, start: Starter) -> Iterator[Step]:
        problem = self._problem(rule)
        self._reserve(problem.bytes_shared() + 2 * problem.bytes_a_case(), "the messages")
        is_impossible = len(self._shown_impossible(problem, findings))
        for solution in self._watch(problem, self._recipe(rule), findings, start):
            if is_impossible or solution.status[0] == IMPOSSIBLE:
                raise self._impossible(findings, 0)
            yield Step(solution, self._everything, self._report(solution), self._log_z_of, self.max_memory)
