"""The oracle: score every assignment. It shares no sums or products with the other engines."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, log_sum
from sumprod.algebra.semirings import LOG_FORM, LOG_SUM_PRODUCT, Semiring
from sumprod.errors import TooLargeError
from sumprod.exact.flat import encoded
from sumprod.exact.penalties import CarefulEngine, careful, shares
from sumprod.model.engine import Answer
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.groups import FactorGroup, cell_count
from sumprod.model.results import Layout, Report

_REPORT = Report("enumerate", exact=True)
# Working arrays as long as the list of assignments, beside the states themselves.
_ARRAYS = 6


class EnumerationEngine(CarefulEngine):
    """Lists the assignments that agree with the evidence. It is for small models, and for checking."""

    method = "enumerate"

    def _assignments(self, findings: Findings, case: int) -> Ints:
        """The positions of states, of shape (variables, assignments)."""
        observed = findings.observed[case]
        counts = np.where(observed == UNOBSERVED, self._model.variables.counts, 1)
        if np.log2(counts).sum() > 1000:
            raise TooLargeError("There are over 2^1000 assignments to enumerate. Try the method 'exact'.")
        total = math.prod(counts.tolist())
        self._reserve(
            float(total) * (4 * len(counts) + 8 * _ARRAYS),
            f"{total:.3g} assignments",
            "Try the method 'exact'.",
        )
        states, rest = np.empty((len(counts), total), np.int32), np.arange(total)
        for variable in reversed(range(len(counts))):
            rest, states[variable] = np.divmod(rest, counts[variable])
            states[variable] += max(observed[variable], 0)
        return states

    def _terms(self, findings: Findings, case: int, states: Ints, semiring: Semiring) -> Iterator[Floats]:
        """Each factor's value, and each soft finding's, at every assignment, as elements of a semiring."""
        for group in self._model.factors:
            tables = self._model.log_table(group) if semiring.logs else self._model.table(group)
            for scope, table in zip(group.scopes, tables if group.bulk else [tables], strict=True):
                yield encoded(semiring, np.broadcast_to(table[tuple(states[scope])], states.shape[1:]))
        start = 0
        for variable in findings.weighed:
            cells = case, start + states[variable]
            log_weights = findings.log_weights[cells]
            weights = encoded(semiring, log_weights if semiring.logs else exp(log_weights))
            yield weights if findings.blank is None else np.where(findings.blank[cells], semiring.one, weights)
            start += self._model.variables.count_of(variable)

    def _each_case(self, findings: Findings) -> Iterator[tuple[Ints, Floats]]:
        """The assignments of each case, and their log scores."""
        for case in range(len(findings.observed)):
            states = self._assignments(findings, case)
            yield states, sum(self._terms(findings, case, states, LOG_SUM_PRODUCT), np.zeros(states.shape[1]))

    def _cells(self, scope: Ints, states: Ints) -> tuple[Ints, int]:
        """Each assignment's place in a flat table over `scope`, and that table's size."""
        places, size = np.zeros(states.shape[1], np.int64), 1
        for variable, count in zip(scope, self._model.variables.counts[scope].tolist(), strict=True):
            places, size = places * count + states[variable], size * count
        return places, size

    def _tables(self, findings: Findings, scopes: Ints, maximise: bool = False) -> Answer:
        """The marginal, or the log max-marginal, of each scope, end to end."""
        sizes = np.prod(self._model.variables.counts[scopes], axis=1, dtype=np.int64)
        cases = len(findings.observed)
        self._reserve(8.0 * cases * float(sizes.sum()), f"the answers of {cases:,} cases", "Ask for fewer at once.")
        values, totals = np.empty((cases, sizes.sum())), np.empty(cases)
        for case, (states, scores) in enumerate(self._each_case(findings)):
            totals[case] = scores.max() if maximise else log_sum(scores)
            probabilities = shares(scores)
            for scope, table in zip(scopes, np.split(values[case], np.cumsum(sizes)), strict=False):
                places, size = self._cells(scope, states)
                if maximise:
                    table[:] = -math.inf
                    np.maximum.at(table, places, scores)
                else:
                    table[:] = np.bincount(places, probabilities, size)
        return Answer(values, totals, _REPORT)

    @careful()
    def _probabilities(self, findings: Findings, scopes: Ints) -> Answer:
        return self._tables(findings, scopes)

    def _marginals(self, findings: Findings, layout: Layout) -> Answer:
        return self._probabilities(findings, layout.ids()[:, np.newaxis])

    @careful(scores=True)
    def _max_marginals(self, findings: Findings, layout: Layout) -> Answer:
        return self._tables(findings, layout.ids()[:, np.newaxis], maximise=True)

    def _joint(self, findings: Findings, scope: Ints) -> Answer:
        return self._probabilities(findings, scope[np.newaxis])

    def _factor_marginals(self, findings: Findings, layout: Layout, group: FactorGroup) -> dict[int, Floats]:
        values, totals, _ = self._probabilities(findings, group.scopes)
        values[totals == -math.inf] = math.nan
        return {group.position: values.reshape(len(values), len(group), *group.numbers.shape)}

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        answer = self._best(findings)
        return answer, answer.total

    @careful()
    def _best(self, findings: Findings) -> Answer:
        best, totals = np.empty_like(findings.observed), np.empty(len(findings.observed))
        for case, (states, scores) in enumerate(self._each_case(findings)):
            best[case], totals[case] = states[:, scores.argmax()], scores.max()
        return Answer(best, totals, _REPORT)

    @careful()
    def _marginal_map(self, findings: Findings, scope: Ints) -> Answer:
        cases = len(findings.observed)
        best, totals = np.empty((cases, len(scope)), np.int32), np.empty(cases)
        for case, (states, scores) in enumerate(self._each_case(findings)):
            places, size = self._cells(scope[findings.observed[case, scope] == UNOBSERVED], states)
            sums = np.full(size, -math.inf)
            np.logaddexp.at(sums, places, scores)
            best[case], totals[case] = states[scope, np.argmax(places == sums.argmax())], sums.max()
        return Answer(best, totals, _REPORT)

    @careful(scores=True)
    def _rank(self, findings: Findings, best: Ints) -> Answer:
        best_scores = np.full(best.shape[:2], -math.inf)
        for case, (states, scores) in enumerate(self._each_case(findings)):
            order = np.argsort(-scores, kind="stable")[: best.shape[1]]
            best[case, : len(order)], best_scores[case, : len(order)] = states.T[order], scores[order]
        return Answer(best_scores, best_scores[:, 0].copy(), _REPORT)

    def _gradients(self, findings: Findings) -> Answer:
        scopes = [scope for group in self._model.factors for scope in group.scopes]
        cases, width = len(findings.observed), sum(map(cell_count, self._model.factors))
        self._reserve(8.0 * cases * width, "the derivatives")
        logs, totals = np.full((cases, width), -math.inf), self._log_z(findings).total
        for case in np.flatnonzero(totals > -math.inf).tolist():
            states, start = self._assignments(findings, case), 0
            for factor, scope in enumerate(scopes):
                terms = enumerate(self._terms(findings, case, states, LOG_SUM_PRODUCT))
                others = sum((term for number, term in terms if number != factor), np.zeros(states.shape[1]))
                places, size = self._cells(scope, states)
                np.logaddexp.at(logs[case], start + places, others - totals[case])
                start += size
        return Answer(exp(logs), totals, _REPORT)

    @careful()
    def _sample(self, findings: Findings, count: int, generator: "np.random.Generator") -> Answer:
        cases, variables = findings.observed.shape
        samples, totals = np.empty((cases, count, variables), np.int32), np.empty(cases)
        for case, (states, scores) in enumerate(self._each_case(findings)):
            totals[case] = log_sum(scores)
            if totals[case] > -math.inf:
                samples[case] = states.T[generator.choice(len(scores), count, p=shares(scores))]
        return Answer(samples, totals, _REPORT)

    def _reduce(self, semiring: Semiring, findings: Findings, scope: Ints) -> Answer:
        if semiring in LOG_FORM:
            answer = self._reduce(LOG_FORM[semiring], findings, scope)
            return answer._replace(values=exp(answer.values))
        size = math.prod(self._model.variables.counts[scope].tolist())
        values = np.full((len(findings.observed), size), semiring.zero)
        for case, row in enumerate(values):
            states = self._assignments(findings, case)
            terms = [term.tolist() for term in self._terms(findings, case, states, semiring)]
            with np.errstate(over="ignore", invalid="ignore"):
                for place, *factors in zip(self._cells(scope, states)[0], *terms, strict=True):
                    product = functools.reduce(semiring.times, factors, semiring.one)
                    row[place] = semiring.plus(float(row[place]), product)
        return Answer(values, np.zeros(len(values)), _REPORT)
