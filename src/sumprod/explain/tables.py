"""The derivative of a target's probability in every entry of every table.

Let A be the summed score with the evidence and the target's state, and B that with the evidence and any other state.
Then p = A / (A + B), and dp = p (1 - p) (d ln A - d ln B). Each of the two takes one pass in and one out.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, starts_of
from sumprod.errors import QueryError
from sumprod.exact.restricting import quick_split
from sumprod.explain.common import Explanation, question
from sumprod.factors.tables import one_each
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.engine import Engine
from sumprod.model.evidence import EvidenceLike
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor, FactorGroup, cell_count
from sumprod.model.results import Report, reported, table_over
from sumprod.model.variables import Variable


class Entry(NamedTuple):
    """One entry of a table, and the target's derivative in it."""

    factor: str  # In a Bayesian network, the variable whose table it is.
    states: dict[str, str]  # For each variable of the scope.
    value: float
    derivative: float


class Derivatives(Explanation):
    """The derivative of a probability in each entry. `[factor]` has the axes of that factor's table.

    It is a `Table`, or an array for a bulk group. Each factor of a group counts as having a table of its own: for
    a table that they share, sum over the first axis.
    """

    __slots__ = ("_event", "_is_covaried", "_model", "_probability", "_values")

    def __init__(self, model: Graph, event: str, probability: float, values: Floats, report: Report) -> None:
        self._model, self._event, self._probability = model, event, probability
        self._values, self._report = frozen(values), report
        self._is_covaried = False

    @property
    def probability(self) -> float:
        """The probability of the target's state given the evidence."""
        return self._probability

    def __getitem__(self, factor: Factor) -> Any:
        group, row = self._model.locate(factor)
        start = self._model.remembered(_first_cells)[group.position]
        values = self._values[start : start + cell_count(group)].reshape(len(group), *group.shape)
        if row is None:
            return reported(values, self._report)
        return table_over(self._model.variables, group.scopes[row], values[row, ...], self._report)

    def to_numpy(self) -> Floats:
        """All the derivatives in one row: the tables of `model.factors` end to end, each with its last axis fastest."""
        return self._values

    def covaried(self) -> "Derivatives":
        """In a Bayesian network, the derivatives when the rest of an entry's row makes up for it in proportion.

        Each row then still sums to one. Where the rest of the row is all zero, it takes equal shares.
        """
        if not isinstance(self._model, BayesianNetwork):
            raise QueryError("Only the tables of a Bayesian network have rows that must sum to one.")
        if self._is_covaried:
            return self
        parts = np.split(self._values, self._model.remembered(_first_cells)[1:])
        values = [
            _covaried(_entries(group).reshape(-1, group.shape[-1]), part.reshape(-1, group.shape[-1]))
            for group, part in zip(self._model.factors, parts, strict=False)
        ]
        twin = Derivatives(self._model, self._event, self._probability, np.concatenate(values, axis=None), self._report)
        twin._is_covaried = True
        return twin

    def entries(self) -> Iterator[Entry]:
        """Every entry, from the steepest derivative down, whatever its sign."""
        model, groups, variables = self._model, self._model.factors, self._model.variables
        starts = model.remembered(_first_cells)
        for column in np.argsort(-np.abs(self._values), kind="stable"):
            position = int(starts.searchsorted(column, side="right")) - 1
            group = groups[position]
            row, *place = map(int, np.unravel_index(column - starts[position], (len(group), *group.shape)))
            scope = group.scopes[row].tolist()
            states = {
                variables[each]: variables.states_of(each).name(at) for each, at in zip(scope, place, strict=True)
            }
            name = (group.name or f"factor {position}") + f"[{row}]" * group.bulk
            tables = group.numbers_of(row)
            value = tables._replace(values=np.array([tables.values.item(0, *place)])).potentials()[0]
            name = variables[scope[-1]] if isinstance(model, BayesianNetwork) else name
            yield Entry(name, states, float(value), float(self._values[column]))

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        rows = (
            [factor, ", ".join(f"{name}={state}" for name, state in states.items()), value, derivative]
            for factor, states, value, derivative in self.entries()
        )
        kind = "Covaried derivatives" if self._is_covaried else "Derivatives"
        heading = f"{kind} of P({self._event}) = {self._probability:.6g} ({self._report.method})"
        return heading, ["factor", "entry", "value", "derivative"], rows


def derivatives(engine: Engine, target: Variable, state: object, evidence: EvidenceLike = None) -> Derivatives:
    """The partial derivative of P(target = state | evidence) in each table entry, with all other entries fixed.

    The probability is a ratio of summed scores, so it is defined even when a row no longer sums to one. For the
    derivative that keeps rows so, see `Derivatives.covaried`. The derivative is in the potential, not in its log,
    and is right at entries that are zero.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> _ = net.add("wet", ["no", "yes"], parents=["rain"], table=[[1.0, 0.0], [0.2, 0.8]])
    >>> slopes = sp.explain.derivatives(sp.infer(net), "rain", "yes", {"wet": "yes"})
    >>> slopes.probability, round(slopes["wet"]["no", "yes"], 9)
    (1.0, -5.0)
    """
    variable, findings = question(engine, target, evidence, "derivatives")
    model, variables = engine._model, engine._model.variables
    name, states = variables[variable], variables.states_of(variable)
    position = states.find(state, name)
    gradients, totals, report = engine._gradients(quick_split(findings, variables.counts, variable, position))
    inside, outside = totals.tolist()
    if inside == outside == -math.inf:
        raise engine._impossible(findings, 0)
    odds = math.exp(-abs(inside - outside))
    probability = (1.0 if inside > outside else odds) / (1 + odds)
    with np.errstate(over="ignore", invalid="ignore"):
        if min(inside, outside) > -math.inf:
            values = gradients[0] - gradients[1]
            values *= odds / (1 + odds) ** 2
        else:
            # A sum that is zero has no log, but its derivative is what the whole has beyond the other sum's.
            # Only an entry that is itself zero can move it.
            gain = engine._gradients(findings).values[0] - gradients[int(outside > inside)]
            zeros = np.concatenate([np.empty(0), *map(_entries, model.factors)], axis=None) == 0
            values = np.where(zeros, gain if outside > inside else 0.0 - gain, 0.0)
    if not np.isfinite(values).all():
        raise QueryError("The derivatives pass the range of floats, since some entries or sums are too near to zero.")
    return Derivatives(model, f"{name}={states.name(position)}", probability, values, report)


def _first_cells(model: Graph) -> Ints:
    return starts_of(np.array([cell_count(group) for group in model.factors], np.int64))


def _entries(group: FactorGroup) -> Floats:
    return one_each(group.numbers.potentials(), len(group))


def _covaried(rows: Floats, partials: Floats) -> Floats:
    """Take from each partial derivative the mean of the others in its row, weighted by their entries."""
    count, rest = rows.shape[1], _others(rows)
    if count == 1:
        return np.zeros_like(partials)
    return partials - np.divide(_others(rows * partials), rest, out=_others(partials) / (count - 1), where=rest > 0)


def _others(rows: Floats) -> Floats:
    """The sum of the rest of each entry's row. Subtracting the entry from the total would lose a small rest."""
    sums = np.zeros(rows.shape)
    sums[:, 1:] += rows[:, :-1].cumsum(axis=1)
    sums[:, :-1] += rows[:, :0:-1].cumsum(axis=1)[:, ::-1]
    return sums
