"""Tree-reweighted belief propagation: an upper bound on log Z, and on the best score."""

import functools
import math
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import QueryError
from sumprod.loopy.arithmetic import Rule, arithmetic
from sumprod.loopy.decoding import decode, repaired, score_bound
from sumprod.loopy.engine import LoopyEngine, is_ambiguous, unambiguous_form
from sumprod.loopy.moves import BlockMoves
from sumprod.loopy.problem import FROM_ROOTS, ORDERED, Problem
from sumprod.loopy.run import NEVER, Run, Tuning
from sumprod.model.engine import Answer
from sumprod.model.evidence import Findings
from sumprod.model.groups import Factor, FactorGroup
from sumprod.model.results import Report

_MOST_ROUNDS_BETWEEN_CHECKS = 50
# The ascent has stalled when a round closes less than this share of the gap.
_LEAST_GAIN = 1e-4


class ReweightedEngine(LoopyEngine):
    """Belief propagation with each factor weighted by how often it is in a spanning forest.

    `log_z` is an upper bound, whether or not the iteration converged. `map` ascends the dual of the linear
    relaxation along `order`, and improves its assignment by exact moves until the gap to the bound closes.
    The options are those of "bp". `map` takes no schedule or damping, which would break its ascent.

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

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        return is_ambiguous(group)

    def weights(self, factor: Factor) -> Any:
        """How often a factor, or each of a bulk group, is in the spanning forests."""
        problem, (group, row) = self._problem("sum"), self._model.locate(factor)
        weights = np.ones(len(group))
        if group.position in problem.families.places:
            family, first = problem.families.places[group.position]
            weights *= problem.structure.forests.weights[problem.families.families[family].first + first :][
                : len(group)
            ]
        return weights if row is None else float(weights[row])

    def _form_of(self, rule: Rule) -> Any:
        return unambiguous_form

    def _log_z_of(self, run: Run) -> Floats:
        """The dual of bounding the entropy, in each forest, by its roots' and each factor's given its parent."""
        structure = self._problem("sum").structure
        forests = structure.forests
        totals, remainders = run.split(forests.parent_weights)
        return totals + run.segments.soft_peaks(remainders, structure.root_weights).sum(axis=1)

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        if self._schedule == "parallel" or self._damping:
            raise QueryError("Under 'trw', map is a sequential ascent with no damping. 'bp' takes those options.")
        problem, cases = self._problem("max"), len(findings.observed)
        self._reserve(problem.bytes_shared() + 2 * problem.bytes_a_case(), "the messages")
        ascents = [_Ascent(self, problem, findings.of_cases(slice(case, case + 1))).finish() for case in range(cases)]
        states = np.array([each.states for each in ascents], np.int32).reshape(findings.observed.shape)
        scores, bounds, rounds, settled = (
            np.array([getattr(each, name) for each in ascents], kind)
            for name, kind in (("score", float), ("bound", float), ("rounds", int), ("is_settled", bool))
        )
        report = Report(self.method, False, settled, rounds, None, bounds == -math.inf, "dual ascent")
        return Answer(states, scores, report), bounds

    def _take_new_numbers(self) -> None:
        super()._take_new_numbers()
        vars(self).pop("_moves", None)

    @functools.cached_property
    def _moves(self) -> BlockMoves:
        return BlockMoves(self._model, self.max_memory)


class _Ascent:
    """Sequential tree-reweighted max-product on one case.

    Each variable in turn takes in its factors' messages, and hands an equal share of its belief to each factor that
    the sweep has still to finish. No such step can raise the bound.
    """

    def __init__(self, engine: ReweightedEngine, problem: Problem, findings: Findings) -> None:
        self.engine, self.findings, structure = engine, findings, problem.structure
        # On a forest whole beliefs may be handed on, and one round is exact.
        is_forest = structure.is_forest and structure.order is None
        schedule = FROM_ROOTS if is_forest else ORDERED
        firsts, lasts = structure.ends(schedule, last=False), structure.ends(schedule, last=True)
        shares = np.maximum(
            problem.degrees - np.minimum(structure.sum_at_variables(firsts), structure.sum_at_variables(lasts)), 1
        )
        self.parent_weights = firsts if is_forest else lasts
        loaded = problem.loaded(schedule, 1, arithmetic("max", False, engine._precision))
        self.run = Run(loaded, problem.potentials.log_priors(findings), Tuning(), None if is_forest else 1 / shares)
        self.run.collect()
        self.states: Ints = np.zeros(len(shares), np.int32)
        self.score, self.bound, self.rounds, self.is_settled = -math.inf, math.inf, 0, False

    def finish(self) -> "_Ascent":
        engine, log_prior = self.engine, self.run.log_priors[0]
        limit = engine._recipe("max").max_iterations
        while self.rounds < limit and not (self.is_settled and engine._tolerance):
            self._ascend(min(1 + self.rounds // 3, _MOST_ROUNDS_BETWEEN_CHECKS, limit - self.rounds))
            if self.bound == -math.inf:
                return self
        self.states, self.score, is_impossible = repaired(
            engine._search, log_prior, self.states, self.run.log_beliefs()[0]
        )
        if is_impossible:
            self.bound = -math.inf
        elif self.score > -math.inf and not self._is_closed():
            self.states, self.score, is_optimal = engine._moves.improve(
                self.findings, log_prior, self.states, self.bound
            )
            self.bound = self.score if is_optimal else self.bound
        self.is_settled = self.score > -math.inf and (self.is_settled or self._is_closed())
        # Rounding must not leave the bound below a score that was reached.
        self.bound = max(self.bound, self.score)
        del self.run
        return self

    def _ascend(self, rounds: int) -> None:
        run, before = self.run, self.bound
        run.advance(rounds, NEVER, measures=False)
        self.rounds += rounds
        with np.errstate(invalid="ignore"):
            self.bound = min(before, float(score_bound(run, self.parent_weights)[0])) if run.is_running else -math.inf
        states = decode(run)[0]
        score = self.engine._search.scorer.log_score(run.log_priors[0], states)
        if score >= self.score:
            self.states, self.score = states, score
        gap = self.bound - self.score if self.score > -math.inf else 1.0
        self.is_settled = self._is_closed() or before - self.bound < _LEAST_GAIN * rounds * gap

    def _is_closed(self) -> bool:
        return self.bound - self.score <= 0.1 * self.engine._tolerance * max(abs(self.bound), 1)
