"""The exact engine: each query as a question for the solver."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, runs
from sumprod.algebra.semirings import LOG_FORM, LOG_MAX_PRODUCT, SUM_PRODUCT, Semiring
from sumprod.errors import TooLargeError
from sumprod.exact.choosing import draw_samples, find_best
from sumprod.exact.gradients import gradients_of
from sumprod.exact.marginal_map import best_of_sums
from sumprod.exact.penalties import CarefulEngine, careful
from sumprod.exact.planning import MARGINALS, NOTHING, TRACE, Blueprint, Plan, Planner, Question
from sumprod.exact.ranking import ranked
from sumprod.exact.rows import Request
from sumprod.exact.runner import Runner
from sumprod.exact.slices import Slices
from sumprod.exact.slicing import Slicing, slice_to_fit
from sumprod.exact.solver import ALL, Solver
from sumprod.model import options
from sumprod.model.engine import Answer
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup, cell_count
from sumprod.model.results import Layout, Report
from sumprod.model.variables import Selection
from sumprod.runtime import progress
from sumprod.runtime.executors import workers_of
from sumprod.runtime.memory import describe_bytes

if TYPE_CHECKING:
    from sumprod.exact.steps import Step

_REPORT = Report("exact", exact=True)
# Up to this many numbers, asking for one factor's belief works out those of all.
_FEW_BELIEFS = 1 << 22


class ExactEngine(CarefulEngine):
    """Exact answers by two passes over a junction tree, which on a forest is the forest itself.

    Parameters
    ----------
    max_memory
        A query that needs more is solved in slices, each with a few variables fixed.
    max_operations
        If the slices would take more, the query is refused before anything is allocated.
    order
        All the variables, in the order in which to eliminate them. By default an order is searched for.
    executor
        A `concurrent.futures` executor or a Dask client, for the slices and for `predict`. A pickle leaves it out.
    """

    method = "exact"

    def __init__(
        self,
        model: Graph,
        *,
        max_memory: float | str | None = None,
        max_operations: float = 1e12,
        order: Selection | None = None,
        executor: Any = None,
    ) -> None:
        super().__init__(model, max_memory=max_memory)
        self.max_operations = options.number("max_operations", max_operations, 0, math.inf, "from 0 up")
        self._workers = workers_of(executor)
        self._planner = Planner(self._model, order)
        self._take_new_numbers()

    def plan(self, evidence: EvidenceLike = None, targets: Selection | None = None) -> Plan:
        """The cliques, the slices and the cost of `marginals` for one case. No table is allocated, whatever the size.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> x = graph.add_variables("x", shape=(2, 2), states=2)
        >>> _ = graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 2]])
        >>> plan = sp.infer(graph, order=x).plan()
        >>> plan.width, plan.cliques
        (2, [['x[0,0]', 'x[0,1]', 'x[1,0]'], ['x[0,1]', 'x[1,0]', 'x[1,1]']])
        """
        findings, question = self._one_case(evidence, "plan"), Question(self._layout(targets).targets)
        prunes = self._prunes(SUM_PRODUCT, question)
        blueprint = self._solver.general_blueprint(False, prunes)
        if blueprint is None:
            blueprint = next(self._solver.fitted(SUM_PRODUCT, findings, question, prunes))[1]
        if blueprint is None:
            raise self._impossible(findings, 0)
        return Plan(self._model.variables, blueprint, self._slicing(blueprint, question, 0.0))

    def steps(self, evidence: EvidenceLike = None, *, root: Any = None) -> Iterator["Step"]:
        """Send the messages of the two passes one at a time: in to the root, then out again.

        On a forest they go between variables and factors, and on loops between the cliques of a junction tree.

        Parameters
        ----------
        root
            A variable or a factor. By default it is the first variable.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> _ = graph.add_variable("a", 2), graph.add_variable("b", 2)
        >>> pair = graph.add_factor(["a", "b"], table=[[1, 2], [3, 4]], name="pair")
        >>> steps = list(sp.infer(graph).steps(root="a"))
        >>> [(step.sender, step.receiver) for step in steps]
        [('b', 'pair'), ('pair', 'a'), ('a', 'pair'), ('pair', 'b')]
        >>> steps[-1].message(pair, "a", normalized=False).to_numpy().round(9).tolist()
        [3.0, 7.0]
        """
        from sumprod.exact.steps import two_passes

        findings = self._one_case(evidence, "steps")
        self._checked(self._joint(findings, NOTHING), findings, "raise")
        return two_passes(self._model, self._planner, findings, root, self._reserve)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_solver", "_known_levels")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_new_numbers()

    def __copy__(self) -> "ExactEngine":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _take_new_numbers(self) -> None:
        self._solver = Solver(self._model, self._planner, self.max_memory)
        self._sums = self._solver.usable(SUM_PRODUCT)
        self._is_moderate, self._known_levels = self._solver.tables.is_moderate, None

    def _prunes(self, semiring: Semiring, question: Question) -> bool:
        """Whether variables that no finding or target descends from sum to one, and so may be left out."""
        return (
            question.targets is not None and self._solver.is_directed and (semiring is SUM_PRODUCT or semiring.shifted)
        )

    def _room(self, blueprint: Blueprint, cases: int, width: int, slices: str = "") -> float:
        """The bytes left free by a plan, the evidence, and `width` numbers a case. It is refused if there are none."""
        needed = blueprint.memory + self._other_cases(cases, width)
        if needed > self.max_memory or blueprint.tree is None:
            plan, least = Plan(self._model.variables, blueprint), "" if blueprint.ordering.complete else "at least "
            raise TooLargeError(
                f"Exact inference needs {least}{describe_bytes(needed)} of memory, but max_memory is "
                f"{describe_bytes(self.max_memory)}. The plan has width {least}{plan.width} and {plan.operations:.3g} "
                f"operations{slices}. Raise {'a limit' if slices else 'max_memory'}, observe more variables, ask for "
                "fewer targets or cases, or approximate with the method 'bp', 'trw', 'mean-field' or 'kikuchi'."
            )
        return self.max_memory - needed

    def _other_cases(self, cases: int, width: int) -> float:
        """The bytes of evidence and answers that a plan for one case does not count."""
        return (cases - 1) * (8.0 * width + self._unobserved.nbytes)

    def _slicing(self, blueprint: Blueprint, question: Question, taken: float) -> Slicing | None:
        """The slices of one case's plan, if it needs them and they are within the limits."""
        if blueprint.memory + taken <= self.max_memory:
            return None
        return slice_to_fit(self._solver, blueprint, question, self.max_memory - taken, self.max_operations)

    def _runners(
        self, semiring: Semiring, findings: Findings, question: Question, width: int = 0
    ) -> Iterator[tuple[slice, Runner | Slices | None, float]]:
        """Cases, what runs them (None if they are impossible), and the bytes left free."""
        solver, prunes, cases = self._solver, self._prunes(semiring, question), len(findings.observed)
        general = solver.general(semiring, True, prunes) if question is TRACE else None
        if general is not None:
            yield ALL, general, self._room(general.blueprint, cases, width)
            return
        taken = self._other_cases(cases, width)
        for rows, blueprint in solver.fitted(semiring, findings, question, prunes) if cases else ():
            if blueprint is None:
                yield rows, None, 0.0
            elif (cases == 1 or rows is not ALL) and (slicing := self._slicing(blueprint, question, taken)):
                one = findings.of_cases(rows)
                yield rows, Slices(solver, semiring, one, question, prunes, slicing, workers_of(self._workers)), 0.0
            else:
                limit = f", and no slices fit within max_operations, {self.max_operations:.3g}"
                room = self._room(blueprint, cases, width, limit * (cases == 1 or rows is not ALL))
                yield rows, solver.runner(semiring, blueprint), room

    def _beliefs(
        self, semiring: Semiring, findings: Findings, question: Question, width: int, normalise: bool = True
    ) -> Answer:
        """Answer a question with `width` numbers a case. A scaled semiring falls back to its log form."""
        cases, runner = len(findings.observed), None
        solver, prunes = self._solver, self._prunes(semiring, question)
        is_plain = not len(question.factors) and question.probe is None
        if is_plain and not (prunes and solver.needs_little(findings, question)):
            runner = solver.general(semiring, False, prunes, cases)
        if runner is not None:
            room = self._room(runner.blueprint, cases, width) if cases > 1 else 0.0
            asked = runner.program.wanted if question.targets is None else question.targets
            values, totals = runner.run(findings, room, asked, width, normalise)
        else:
            values, totals = self._fitted_beliefs(semiring, findings, question, width, normalise)
        if semiring.scaled and math.isnan(totals[0] if cases == 1 else totals.sum()):
            lost = np.flatnonzero(np.isnan(totals))
            redone = self._beliefs(LOG_FORM[semiring], findings.of_cases(lost), question, width, normalise)
            values[lost], totals[lost] = exp(redone.values), redone.total
        return Answer(values, totals, _REPORT)

    def _fitted_beliefs(
        self, semiring: Semiring, findings: Findings, question: Question, width: int, normalise: bool
    ) -> tuple[Floats, Floats]:
        cases = len(findings.observed)
        self._reserve(8.0 * cases * width, f"the answers of {cases:,} cases", "Ask for fewer at once.")
        values, totals = np.empty((cases, width)), np.empty(cases)
        for rows, runner, room in self._runners(semiring, findings, question, width):
            if not isinstance(runner, Runner):
                values[rows], totals[rows] = (runner and runner.beliefs(normalise)) or (semiring.zero, -math.inf)
                continue
            part = runner.run(findings.of_cases(rows), room, runner.program.wanted, width, normalise)
            if rows is ALL:
                return part
            values[rows], totals[rows] = part
        return values, totals

    def _by_rows(
        self, findings: Findings, request: Request, planned: Callable[[Findings], Answer], shares: bool = True
    ) -> Answer:
        """Answer row by row where that is quicker, and the rest as `planned` does."""
        solved = self._solver.by_rows(findings, request, shares)
        if solved is None:
            return planned(findings)
        if len(solved.left):
            solved.values[solved.left], solved.totals[solved.left], _ = planned(findings.of_cases(solved.left))
        return Answer(solved.values, solved.totals, _REPORT)

    @careful()
    def _probabilities(self, findings: Findings, question: Question, width: int) -> Answer:
        if len(findings.observed) == 1 or len(question.factors) or question.probe is not None:
            return self._planned_probabilities(findings, question, width)
        targets = np.arange(findings.observed.shape[1]) if question.targets is None else question.targets
        request = Request(targets, prunes=self._prunes(SUM_PRODUCT, question))
        return self._by_rows(findings, request, lambda rest: self._planned_probabilities(rest, question, width))

    def _planned_probabilities(self, findings: Findings, question: Question, width: int) -> Answer:
        answer = self._beliefs(self._sums, findings, question, width)
        return answer if self._sums.scaled else answer._replace(values=exp(answer.values))

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        question = MARGINALS if layout.targets is None else Question(layout.targets)
        return self._probabilities(findings, question, layout.width)

    def _posteriors(self, findings: Findings, layout: Layout) -> Answer:
        """Marginals whose totals tell only which cases are possible, so that parts with no target may be skipped."""
        if layout.targets is None or len(findings.weighed) or not self._is_moderate:
            return self._marginals(findings, layout)
        question = Question(layout.targets)
        request = Request(layout.targets, prunes=self._solver.is_directed, needs_totals=False)
        return self._by_rows(findings, request, lambda rest: self._planned_probabilities(rest, question, layout.width))

    @careful(scores=True)
    def _max_marginals(self, findings: Findings, layout: Layout) -> Answer:
        return self._beliefs(LOG_MAX_PRODUCT, findings, Question(layout.targets), layout.width)

    def _joint(self, findings: Findings, scope: Ints) -> Answer:
        return self._probabilities(findings, Question(NOTHING, probe=scope), self._cells(scope))

    def _reduce(self, semiring: Semiring, findings: Findings, scope: Ints) -> Answer:
        usable = self._solver.usable(semiring)
        answer = self._beliefs(usable, findings, Question(NOTHING, probe=scope), self._cells(scope), normalise=False)
        return answer if usable is semiring else answer._replace(values=exp(answer.values))

    def _cells(self, scope: Ints) -> int:
        return math.prod(self._model.variables.counts[scope].tolist())

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        cases, groups = len(findings.observed), self._model.factors
        if layout.targets is not None or cases * sum(map(cell_count, groups)) > _FEW_BELIEFS:
            groups = [group]
        firsts, sizes = self._solver.tables.first_factors, [cell_count(each) for each in groups]
        factors = np.arange(firsts[groups[0].position], firsts[groups[-1].position + 1])
        values, totals, _ = self._probabilities(findings, Question(NOTHING, factors), sum(sizes))
        values[totals == -math.inf] = math.nan
        return {
            each.position: part.reshape(cases, len(each), *each.numbers.shape)
            for each, part in zip(groups, np.split(values, np.cumsum(sizes), axis=1), strict=False)
        }

    def _expected_counts(self, findings: Findings, weights: Floats) -> tuple[Floats, Floats]:
        """Each entry's belief, summed over cases by their weights and over the factors that share it, and the totals.

        The entries lie end to end, a group after a group. An impossible case adds nothing.
        """
        tables, cases = self._solver.tables, len(findings.observed)
        solved = self._solver.by_rows(findings, Request(weights=weights)) if self._is_moderate else None
        left: Ints
        if solved is None:
            counts, totals, left = np.zeros(tables.starts[-1]), np.empty(cases), np.arange(cases)
        else:
            _, totals, counts, left = solved
        if len(left):
            entries = runs(tables.starts[tables.table_of], tables.lengths[tables.table_of])
            question = Question(NOTHING, np.arange(len(tables.table_of)))
            block = max(1, int(min(_FEW_BELIEFS, self.max_memory / 32)) // max(len(entries), 1))
            for first in range(0, len(left), block):
                rows = left[first : first + block]
                beliefs, totals[rows], _ = self._probabilities(findings.of_cases(rows), question, len(entries))
                beliefs[totals[rows] == -math.inf] = 0.0
                counts += np.bincount(entries, np.einsum("r,re->e", weights[rows], beliefs), len(counts))
        return counts, totals

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        answer = self._best(findings)
        return answer, answer.total

    @careful()
    def _best(self, findings: Findings) -> Answer:
        if len(findings.observed) == 1:
            return self._planned_best(findings)
        return self._by_rows(findings, Request(np.arange(findings.observed.shape[1]), chooses=True), self._planned_best)

    def _planned_best(self, findings: Findings) -> Answer:
        states, totals = np.empty_like(findings.observed), np.empty(len(findings.observed))
        for rows, runner, room in self._runners(LOG_MAX_PRODUCT, findings, TRACE, states.shape[1] // 2):
            if isinstance(runner, Runner):
                totals[rows] = find_best(runner, findings.of_cases(rows), room, states[rows])
            else:
                states[rows], totals[rows] = (runner and runner.best()) or (0, -math.inf)
        return Answer(states, totals, _REPORT)

    @careful()
    def _marginal_map(self, findings: Findings, scope: Ints) -> Answer:
        request = Request(scope, chooses=True, prunes=self._solver.is_directed)
        return self._by_rows(findings, request, lambda rest: self._planned_marginal_map(rest, scope), shares=False)

    def _planned_marginal_map(self, findings: Findings, scope: Ints) -> Answer:
        cases, question = len(findings.observed), Question(scope)
        states, totals = np.zeros((cases, len(scope)), np.int32), np.full(cases, -math.inf)
        engine_of = functools.partial(
            ExactEngine, max_memory=self.max_memory, max_operations=self.max_operations, executor=self._workers
        )
        for case in range(cases):
            one = findings.of_cases(slice(case, case + 1))
            fit = self._solver.fit(SUM_PRODUCT, one, question, self._prunes(SUM_PRODUCT, question))
            if fit is not None:
                states[case], totals[case] = best_of_sums(
                    fit, self._solver.tables, one, scope, engine_of, self._reserve
                )
        return Answer(states, totals, _REPORT)

    @careful(scores=True)
    def _rank(self, findings: Findings, states: Ints) -> Answer:
        cases, count, _ = states.shape
        scores = np.full((cases, count), -math.inf)
        for case in range(cases):
            found = ranked(self, findings.of_cases(slice(case, case + 1)))
            for place, (best, score) in zip(range(count), found, strict=False):
                states[case, place], scores[case, place] = best, score
                progress.report("Ranking assignments", (case * count + place + 1) / scores.size)
        return Answer(scores, scores[:, 0].copy(), _REPORT)

    def _gradients(self, findings: Findings) -> Answer:
        if not self._is_moderate:
            self._joint(findings, NOTHING)  # Refuses a penalty that swamps the rest.
        return self._gradients_in(self._sums, findings)

    def _gradients_in(self, semiring: Semiring, findings: Findings) -> Answer:
        solver, cases = self._solver, len(findings.observed)
        runner = solver.general_for_gradients if semiring.scaled else None
        if runner is None:
            # With no state dropped for its zeros, no case is found impossible before it is run.
            fit = solver.fit(semiring, findings, solver.gradients, prunes=False)
            assert fit is not None
            blueprint = self._planner.blueprint(fit, solver.gradients, self._planner.ordering(fit, runs=cases))
        else:
            blueprint = runner.blueprint
        self._room(blueprint, cases + 1, int(blueprint.first_columns[-1]))
        values, totals = gradients_of(runner or solver.runner(semiring, blueprint), solver.tables, findings)
        if semiring.scaled and math.isnan(totals.sum()):
            return self._gradients_in(LOG_FORM[semiring], findings)
        return Answer(values, totals, _REPORT)

    @careful()
    def _sample(self, findings: Findings, count: int, generator: "np.random.Generator") -> Answer:
        cases, variables = findings.observed.shape
        states, totals = np.empty((cases, count, variables), np.int32), np.empty(cases)
        for case in range(cases):
            one = findings.of_cases(slice(case, case + 1))
            totals[case] = self._sample_case(self._sums, one, generator, states[case])
            if math.isnan(totals[case]):
                totals[case] = self._sample_case(LOG_FORM[SUM_PRODUCT], one, generator, states[case])
        return Answer(states, totals, _REPORT)

    def _sample_case(
        self, semiring: Semiring, findings: Findings, generator: "np.random.Generator", states: Ints
    ) -> float:
        """Fill `states` with samples, and give log Z."""
        _, runner, _ = next(self._runners(semiring, findings, TRACE))
        if isinstance(runner, Runner):
            return draw_samples(self._solver, runner, findings, generator, states)
        return -math.inf if runner is None else runner.draw(generator, states)
