"""How much each finding moves a target, and whether the findings conflict."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.explain.common import Explanation, overall, question
from sumprod.model.engine import Engine
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.results import Report, table_over
from sumprod.model.table import Table
from sumprod.model.variables import Variable


class Finding(NamedTuple):
    """What the evidence on one variable does to the target."""

    variable: str
    state: str | None  # None for soft evidence.
    without: Table  # The target's distribution given all the other findings.
    alone: Table  # Its distribution given only this one.
    shift: float  # The total variation distance from `without` to the posterior.
    conflict: float  # ln P(finding) - ln P(finding | the others). Above zero, the others make it less likely.


class Impact(Explanation):
    """What each finding does to a target. It prints a row for each finding and each state of the target.

    If the target is itself observed, no other finding can move it, and only its own is printed.
    """

    __slots__ = ("_conflict", "_findings", "_posterior", "_prior", "_target")

    def __init__(
        self, target: str, prior: Table, posterior: Table, findings: Iterable[Finding], conflict: float, report: Report
    ) -> None:
        self._target, self._prior, self._posterior = target, prior, posterior
        self._findings, self._conflict, self._report = tuple(findings), conflict, report

    @property
    def prior(self) -> Table:
        """The target's distribution with no evidence."""
        return self._prior

    @property
    def posterior(self) -> Table:
        """The target's distribution given all the findings."""
        return self._posterior

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings, from the greatest `shift` down."""
        return self._findings

    @property
    def conflict(self) -> float:
        """Jensen's measure, ln(P(e1) ... P(en) / P(e1, ..., en)).

        Above zero the findings are less likely together than if they were independent: one may be wrong, or the
        case may be rare.
        """
        return self._conflict

    def _all_rows(self) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
        rows = (
            [
                each.variable,
                each.state or "(soft)",
                state,
                each.alone[state],
                each.without[state],
                now - each.without[state],
            ]
            for each in self._findings
            for state, now in self._posterior.to_dict().items()
        )
        return ["finding", "observed", "state", "alone", "without", "change"], rows

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        names, rows = self._all_rows()
        is_observed = any(each.variable == self._target and each.state is not None for each in self._findings)
        target = self._target + ", which is observed" * is_observed
        heading = f"The findings' impact on {target}; conflict = {self._conflict:.6g} ({self._report.method})"
        return heading, names, (row for row in rows if not is_observed or row[0] == self._target)


def impact(engine: Engine, target: Variable, evidence: EvidenceLike = None) -> Impact:
    """How much each finding moves a target, and whether the findings conflict.

    A finding is all the evidence on one variable, hard or soft. The target's distribution is worked out without
    each finding and with each alone, in one batch.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]])
    >>> _ = net.add("sky", ["clear", "grey"], parents=["rain"], table=[[0.6, 0.4], [0.1, 0.9]])
    >>> found = sp.explain.impact(sp.infer(net), "rain", {"wet": "yes", "sky": "clear"})
    >>> [(each.variable, round(each.shift, 3)) for each in found.findings], round(found.conflict, 3)
    ([('sky', 0.417), ('wet', 0.21)], 0.629)
    """
    variable, findings = question(engine, target, evidence, "impact")
    variables, scope = engine._model.variables, np.array([variable])
    layout, observed = engine._layout(scope), findings.observed[0]
    # Any part of possible evidence is possible, so only the whole can be refused.
    engine._checked(engine._log_z(findings), findings, "raise")
    ids = np.union1d(np.flatnonzero(observed != UNOBSERVED), findings.weighed)
    count = len(ids)
    size = (2 * count + 2) * (2 * count + 5.0 * len(variables) + findings.log_weights.nbytes)
    engine._reserve(size, f"leaving out each of {count:,} findings")
    subsets = _subsets(findings, ids, variables.counts)
    answer = engine._marginals(subsets, layout)
    report = overall(engine._checked(answer, subsets, "raise"))
    tables = [table_over(variables, scope, row, report) for row in answer.values]
    logs = answer.total - answer.total[1]
    shifts = np.abs(answer.values[2 : 2 + count] - answer.values[0]).sum(axis=1) / 2
    conflicts = logs[2 : 2 + count] + logs[2 + count :] - logs[0]
    rows = [
        Finding(
            variables[each],
            None if observed[each] == UNOBSERVED else variables.states_of(each).name(int(observed[each])),
            tables[2 + place],
            tables[2 + count + place],
            float(shifts[place]),
            float(conflicts[place]),
        )
        for place, each in enumerate(ids.tolist())
    ]
    # Rounded, so that findings of no effect stay in the model's order.
    rows.sort(key=lambda row: -round(row.shift, 12))
    conflict = float(logs[2 + count :].sum() - logs[0]) if count > 1 else 0.0
    return Impact(variables[variable], tables[1], tables[0], rows, conflict, report)


def _subsets(findings: Findings, ids: Ints, counts: Ints) -> Findings:
    """A batch with all the findings, with none, without each, and with each alone."""
    alone = np.eye(len(ids), dtype=bool)
    kept = np.vstack([np.ones(len(ids), bool), np.zeros(len(ids), bool), ~alone, alone])
    observed = findings.observed.repeat(len(kept), axis=0)
    observed[:, ids] = np.where(kept, observed[:, ids], UNOBSERVED)
    is_weighed = kept[:, ids.searchsorted(findings.weighed)].repeat(counts[findings.weighed], axis=1)
    return Findings(observed, findings.weighed, np.where(is_weighed, findings.log_weights, 0.0), True)
