"""Tree-reweighted belief propagation: an upper bound on log Z, and on the best score."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, frozen
from sumprod.errors import QueryError
from sumprod.loopy.arithmetic import Rule
from sumprod.loopy.ascent import BlockDual, Dual, Standing, climb
from sumprod.loopy.contradictions import impossible_cases
from sumprod.loopy.decoding import repaired
from sumprod.loopy.engine import LoopyEngine, is_ambiguous, unambiguous_form
from sumprod.loopy.ladder import Recipe, Solution, Starter, solve
from sumprod.loopy.moves import BlockMoves
from sumprod.loopy.pairwise.dual import PairwiseDual
from sumprod.loopy.pairwise.links import Pairs, bytes_as_pairs
from sumprod.loopy.penalties import HEADROOM, MOST_IN_SINGLE, climb_capped, greatest_log, greatest_penalty, solve_capped
from sumprod.loopy.problem import Problem
from sumprod.loopy.run import Run
from sumprod.model.engine import Answer
from sumprod.model.expansion import links_of
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor, FactorGroup
from sumprod.model.options import fraction, number
from sumprod.model.results import Report
from sumprod.model.variables import Selection


class ReweightedEngine(LoopyEngine):
    """Belief propagation with each factor weighted by how often it is in a spanning forest.

    `log_z` is an upper bound, whether or not the iteration converged. `map` ascends the dual of the linear
    relaxation along `order`, and improves its assignment by exact moves until the gap to the bound closes.
    The options are those of "bp", and two more. `map` takes no schedule or damping, which would break its ascent.

    Parameters
    ----------
    gap
        `map` stops once its score is within this share of the bound, or of one if the bound is smaller than that.
        The default is a tenth of the tolerance.
    effort
        Scales the work that `map` may spend on exact moves after the ascent. With 0 it makes none.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=(3, 3), states=2)
    >>> _ = graph.add_factors(sp.grid_edges(x), table=[[1, 2], [2, 1]])
    >>> engine = sp.infer(graph, "trw")
    >>> engine.log_z() >= sp.infer(graph).log_z()
    True
    >>> best = engine.map()
    >>> round(best.log_score, 6), round(best.upper_bound, 6)
    (8.317766, 8.317766)
    """

    method = "trw"
    bound = "upper"
    _reweights = True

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
        gap: float | None = None,
        effort: float = 1.0,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(
            model,
            schedule=schedule,
            order=order,
            damping=damping,
            max_iterations=max_iterations,
            tolerance=tolerance,
            precision=precision,
            max_memory=max_memory,
        )
        self._gap = 0.1 * self._tolerance if gap is None else fraction("gap", gap)
        self._effort = number("effort", effort, 0, 1e6, "from 0 to 1,000,000")

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        return is_ambiguous(group)

    def weights(self, factor: Factor) -> Any:
        """How often a factor, or each of a bulk group, is in the spanning forests.

        A wide noisy-OR runs as a chain, so its handle gives a weight for each link, on a further axis.
        """
        problem, (positions, rows, is_one) = self._problem("sum"), links_of(self._model, factor)
        weights, families = np.ones(rows.shape), problem.families
        for position in families.places.keys() & np.unique(positions).tolist():
            (family, first), own = families.places[position], positions == position
            weights[own] = problem.structure.forests.weights[families.families[family].first + first + rows[own]]
        weights = weights[:, 0] if rows.shape[1] == 1 else weights
        return weights if not is_one else weights[0] if weights.ndim > 1 else float(weights[0])

    def _form_of(self, rule: Rule) -> Any:
        return unambiguous_form

    def _log_z_of(self, run: Run) -> Floats:
        """The dual of bounding the entropy, in each forest, by its roots' and each factor's given its parent."""
        structure = self._problem("sum").structure
        forests = structure.forests
        totals, remainders = run.split(forests.parent_weights)
        return totals + run.segments.soft_peaks(remainders, structure.root_weights).sum(axis=1)

    def _sweep(self, problem: Problem, recipe: Recipe, findings: Findings, start: Starter, room: float) -> Solution:
        greatest = greatest_log(problem, findings)
        if greatest > MOST_IN_SINGLE:
            recipe = recipe._replace(precision="float64")
        solved = functools.partial(solve, recipe=recipe, findings=findings, start=start, room=room)
        return solved(problem) if greatest <= HEADROOM else solve_capped(problem, findings, solved, self._log_z_of)

    def _watch(self, problem: Problem, recipe: Recipe, findings: Findings, start: Starter) -> Iterator[Solution]:
        if greatest_log(problem, findings) > MOST_IN_SINGLE:
            # Only a whole run can tell which cap is needed.
            problem, recipe = self._solve(self._rule, findings, start).problem, recipe._replace(precision="float64")
        return super()._watch(problem, recipe, findings, start)

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        if self._schedule == "parallel" or self._damping:
            raise QueryError("Under 'trw', map is a sequential ascent with no damping. 'bp' takes those options.")
        found = [self._best(findings.of_cases(slice(case, case + 1))) for case in range(len(findings.observed))]
        states = np.array([each.states for each in found], np.int32).reshape(findings.observed.shape)
        scores, bounds, rounds, settled = (
            np.array([getattr(each, name) for each in found], kind)
            for name, kind in (("score", float), ("bound", float), ("rounds", int), ("is_settled", bool))
        )
        report = Report(self.method, False, settled, rounds, None, bounds == -math.inf, "dual ascent")
        return Answer(states, scores, report), bounds

    def _best(self, findings: Findings) -> Standing:
        """Ascend on one case, and then improve on its assignment while a gap remains."""
        problem = self._problem("max")
        log_prior = frozen(problem.potentials.log_priors(findings)[0])
        penalty = greatest_penalty(problem, log_prior)
        ascend = functools.partial(self._ascend, precision=self._precision if penalty <= MOST_IN_SINGLE else "float64")
        if penalty > HEADROOM:
            standing = climb_capped(problem, log_prior, ascend, self._search.scorer.log_score)
        else:
            standing = ascend(problem, log_prior)
        states, score, bound = standing[:3]
        if score > -math.inf and self._effort and not Standing(states, score, bound).is_within(self._gap):
            enough = bound - self._gap * max(abs(bound), 1)
            states, score, is_optimal = self._moves.improve(findings, log_prior, states, enough, self._effort)
            bound = score if is_optimal else bound
        # Rounding must not leave the bound below a score that was reached.
        standing = standing._replace(states=states, score=score, bound=max(bound, score))
        is_settled = score > -math.inf and (standing.is_settled or standing.is_within(self._gap))
        return standing._replace(is_settled=is_settled)

    def _ascend(self, problem: Problem, log_prior: Floats, precision: str) -> Standing:
        """Climb the dual, and search for a possible assignment if that gave none."""
        dual = self._dual(problem, log_prior, precision)
        most_rounds = self._most_sweeps(lambda: dual.sweep_time)
        standing = climb(dual, len(self._model.variables), most_rounds, self._gap, self._tolerance > 0)
        if standing.score > -math.inf or standing.bound == -math.inf:
            return standing
        states, score, is_impossible = repaired(self._search, log_prior, standing.states, dual.hints(standing.states))
        if score == -math.inf and not is_impossible:
            is_impossible = impossible_cases(self._search, log_prior[np.newaxis], self.max_memory)[0]
        return standing._replace(states=states, score=score, bound=-math.inf if is_impossible else standing.bound)

    def _dual(self, problem: Problem, log_prior: Floats, precision: str) -> Dual:
        if self._suits_pairs:
            pairs = self._pairs if problem is self._problem("max") else Pairs(problem)
            return PairwiseDual(problem, pairs, log_prior, precision)
        self._reserve(problem.bytes_shared() + 2 * problem.bytes_a_case(), "the messages")
        return BlockDual(problem, self._search.scorer, log_prior, precision)

    def _take_new_numbers(self) -> None:
        super()._take_new_numbers()
        for name in ("_moves", "_pairs", "_suits_pairs"):
            vars(self).pop(name, None)

    @functools.cached_property
    def _moves(self) -> BlockMoves:
        return BlockMoves(self._model, self.max_memory)

    @functools.cached_property
    def _suits_pairs(self) -> bool:
        """This holds for the capped problems too, since a band that smooths still does under a cap."""
        needed = bytes_as_pairs(self._problem("max"))
        return needed is not None and needed <= self.max_memory

    @functools.cached_property
    def _pairs(self) -> Pairs:
        return Pairs(self._problem("max"))
