"""The rows of a table as cases for a graph, and what an engine expects of their blanks."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen
from sumprod.errors import ImpossibleEvidenceError, QueryError, TooLargeError
from sumprod.exact.engine import ExactEngine
from sumprod.exact.planning import NOTHING
from sumprod.factors.tables import Tables
from sumprod.frames.encoding import encode
from sumprod.frames.sources import Part
from sumprod.inference import infer
from sumprod.learn.counting import count
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.engine import Engine
from sumprod.model.evidence import Evidence
from sumprod.model.expansion import ExpandedEngine
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import MOST_BUILT_CELLS, FactorGroup, GroupMember, RaggedGroup
from sumprod.model.results import reported
from sumprod.model.variables import Selection

# An array for each of some groups, by the group's position. Its first axis is over the group's own tables.
ByGroup = dict[int, Floats]

RESTARTS_WITH_HIDDEN = 4
_NO_WEIGHTS = np.empty((1, 0))
_NUMBERS_AT_ONCE = 1 << 20


class Cases(NamedTuple):
    """Rows to fit to. All that fitting reads of them is a sum over rows, so they may be taken in parts."""

    observed: Ints  # (cases, variables)
    weights: Floats
    rows: Ints  # Where each case is in the table, or in `origin` if the cases come from one part of it.
    origin: Part | None = None

    def part(self, chosen: Flags | Ints | slice) -> "Cases":
        return Cases(self.observed[chosen], self.weights[chosen], self.rows[chosen], self.origin)

    def merged(self) -> "Cases":
        """The same cases with each distinct one once, if enough repeat."""
        multipliers = np.random.default_rng(0).integers(1, 1 << 62, self.observed.shape[1])
        _, firsts, kinds = np.unique(np.einsum("rv,v->r", self.observed, multipliers), True, True)
        if len(firsts) > 0.9 * len(kinds) or not np.array_equal(self.observed[firsts][kinds], self.observed):
            return self
        order = firsts.argsort()
        return self.part(firsts[order])._replace(weights=np.bincount(kinds, self.weights)[order].astype(np.float64))

    def counts(self, scopes: Ints, sizes: Ints, tables: int) -> Floats:
        """Count the cases in which a factor's whole scope is seen, for one table each or one that all share."""
        counts = np.zeros((tables, *sizes[scopes[0]]))
        for row, scope in enumerate(scopes):
            counts[row % tables] += count(self.observed, scope, sizes, self.weights)
        return counts

    def findings(self, variables: int | None = None) -> Findings:
        """The cases as evidence for a model that may have further variables."""
        extra = 0 if variables is None else variables - self.observed.shape[1]
        observed = np.pad(self.observed, [(0, 0), (0, extra)], constant_values=UNOBSERVED) if extra else self.observed
        return Findings(observed, NOTHING, _NO_WEIGHTS, True)

    def total(self, logs: Floats) -> float:
        """The weighted sum of a log for each case. An impossible case is refused."""
        if logs.min(initial=0) == -math.inf:
            row = int(self.rows[logs.argmin()])
            where = (
                f"{self.origin.place(row)}: The row" if self.origin else f"Row {row:,} of the data, counting from 0,"
            )
            raise ImpossibleEvidenceError(
                f"{where} has probability zero under the tables and kinds that are held fixed. Correct or drop the "
                "row, or let those tables be fitted."
            )
        return float((self.weights * logs).sum())


def summed_log_z(engine: Engine, cases: Cases) -> float:
    """The weighted sum of the cases' log Z."""
    return cases.total(engine._log_z(cases.findings()).total) if len(cases.rows) else 0.0


def held_tables(model: Graph, fixed: Any) -> dict[int, Flags]:
    """Which tables of each group are not to be fitted, for the groups that `fixed` names."""
    held: dict[int, Flags] = {}
    for factor in _listed(model, fixed):
        group, row = model.locate(factor)
        if group.stated is None:
            name = model.variables[group.scopes[row or 0, -1]]
            raise QueryError(f"{name!r} cannot be held fixed, since it has no table yet.")
        held.setdefault(group.position, np.zeros(len(group), bool))[slice(None) if row is None else row] = True
    for position, rows in held.items():
        group = model.factors[position]
        if not rows.all() and (group.kind is not None or table_count(group) < len(group)):
            raise QueryError(f"{group} share a table or a kind, so either all or none of them must be held fixed.")
    return held


def _listed(model: Graph, factors: Any) -> Iterator[Any]:
    if isinstance(factors, RaggedGroup):
        yield from factors.groups
    elif isinstance(factors, str) and isinstance(model, BayesianNetwork) and factors in model.variables.blocks:
        yield from model.variables.select(factors).ravel().tolist()
    elif isinstance(factors, Iterable) and not isinstance(factors, str | GroupMember):
        for each in factors:
            yield from _listed(model, each)
    elif factors is not None:
        yield factors


def table_count(group: FactorGroup) -> int:
    """One if the group's factors share a table, and else one for each."""
    return len(group) if group.stated is None else len(group.numbers.values)


def with_tables(model: Graph, tables: ByGroup, logs: bool) -> Any:
    twin, groups = model.copy(), model.factors
    for position, values in tables.items():
        twin.replace_checked(groups[position].with_tables(Tables(frozen(values), logs)))
    return twin


def weighted_logs(counts: Floats, logs: Floats) -> float:
    """The sum of counts times logs, in which no count of `-inf` is zero."""
    return float((counts * np.where(counts > 0, logs, 0.0)).sum())


class Expectation:
    """The E-step: under new tables for some groups, the cases' summed log Z and those groups' expected counts."""

    def __init__(self, model: Graph, method: str, options: Mapping[str, Any] | None) -> None:
        engine = infer(model, method, **(options or {}))
        # The expansion keeps the positions of the groups that are tables.
        self._engine = engine._sums if isinstance(engine, ExpandedEngine) and method == "exact" else engine
        self.converged = True

    def under(self, tables: ByGroup, logs: bool) -> "Expectation":
        twin, engine = copy.copy(self), self._engine
        if isinstance(engine, ExactEngine):
            twin._engine = engine._with_model(with_tables(engine._model, tables, logs))
        else:
            assert logs
            groups = engine._model.factors
            given = {groups[position]: each[0] if len(each) == 1 else each for position, each in tables.items()}
            twin._engine = engine.with_log_tables(given)  # type: ignore[arg-type]
        return twin

    def of(self, cases: Cases, positions: Sequence[int]) -> tuple[float, ByGroup]:
        engine = self._engine
        if not isinstance(engine, ExactEngine):
            return self._from_beliefs(cases, positions)
        counts, totals = engine._expected_counts(cases.findings(len(engine._model.variables)), cases.weights)
        shapes = [group.numbers.values.shape for group in engine._model.factors]
        starts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        parts = {each: counts[starts[each] : starts[each + 1]].reshape(shapes[each]) for each in positions}
        return cases.total(totals), parts

    def _from_beliefs(self, cases: Cases, positions: Sequence[int]) -> tuple[float, ByGroup]:
        groups = [self._engine._model.factors[position] for position in positions]
        counts = {group.position: np.zeros(group.numbers.values.shape) for group in groups}
        cells = sum(len(group) * math.prod(group.shape) for group in groups)
        total, block = 0.0, max(1, _NUMBERS_AT_ONCE // max(cells, 1))
        for first in range(0, len(cases.rows), block):
            part = cases.part(slice(first, first + block))
            posterior = self._engine.marginals(_evidence(self._engine, part.observed), [], on_error="mark")
            total += part.total(np.asarray(posterior.log_z))
            self.converged &= bool(np.all(posterior.report.converged))
            for group in groups:
                beliefs, own = np.tensordot(part.weights, posterior._factor_beliefs(group), 1), counts[group.position]
                own += beliefs if len(own) == len(group) else beliefs.sum(axis=0)
        return total, counts


def _evidence(engine: Engine, observed: Ints) -> Evidence:
    variables, names = engine._model.variables, np.full(observed.shape, None, object)
    for variable in np.flatnonzero((observed != UNOBSERVED).any(axis=0)).tolist():
        names[:, variable] = np.array([*variables.states_of(variable).names, None], object)[observed[:, variable]]
    return Evidence().observe(np.arange(len(variables)), names)


def row_logs(engine: Engine, data: Any, log_z: float, hidden: Selection, **reading: Any) -> Any:
    """Each row's log Z less the model's, with the report of the engine."""
    variables = engine._model.variables
    declared = variables.select(hidden, ordered=False).ravel()
    observed = encode(data, variables, absent=declared.tolist(), **reading).observed
    observed[:, declared] = UNOBSERVED
    findings = Findings(observed, NOTHING, _NO_WEIGHTS, True)
    answer = engine._log_z(findings)
    return reported(answer.total - log_z, engine._checked(answer, findings, "mark"))


def check_size(model: Graph, group: FactorGroup) -> None:
    """Refuse a structure whose tables could not be held."""
    cells = math.prod(model.variables.counts[group.scopes[0]].tolist()) * len(group)
    if group.stated is None and cells > MOST_BUILT_CELLS:
        raise TooLargeError(
            f"{group} would have {cells:,} entries to fit. The limit is {MOST_BUILT_CELLS:,}. "
            "Give it fewer parents, or a kind such as NoisyOr."
        )
