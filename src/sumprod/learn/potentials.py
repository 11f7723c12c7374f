"""The potentials of a Markov network or a factor graph from data, by L-BFGS on an engine's marginals.

The gradient of the log-likelihood in a log potential is the data's count of its cell, less the model's.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, finite_peak
from sumprod.errors import ImpossibleEvidenceError, QueryError
from sumprod.inference import infer
from sumprod.learn.cases import (
    RESTARTS_WITH_HIDDEN,
    ByGroup,
    Cases,
    Expectation,
    held_tables,
    row_logs,
    summed_log_z,
    table_count,
    weighted_logs,
    with_tables,
)
from sumprod.learn.climbing import Climb, best_of, maximise, warn_unless_converged
from sumprod.learn.shards import Shards, read_shards
from sumprod.model import options
from sumprod.model.findings import UNOBSERVED
from sumprod.model.fitting import FitReport
from sumprod.model.graphs import FactorGraph, MarkovNetwork
from sumprod.model.groups import FactorGroup
from sumprod.model.variables import Selection
from sumprod.runtime.executors import workers_of

# A log potential starts at most this far below its table's peak, where the gradient is still of use.
_DEEPEST_START = 5.0
# L-BFGS also ends when rounding leaves it no step that rises. It has converged if the marginals are then this close.
_MATCHED = 1e-6
_LONGEST_COUNTED_SCOPE = 10


def fit(
    graph: FactorGraph,
    data: Any,
    *,
    l2: float = 0.0,
    weights: Any = None,
    fixed: Any = (),
    hidden: Selection = (),
    method: str = "exact",
    engine_options: Mapping[str, Any] | None = None,
    restarts: int | None = None,
    seed: Any = 0,
    max_iterations: int = 1000,
    tolerance: float = 1e-13,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    unknown: str = "raise",
    executor: Any = None,
) -> FactorGraph:
    """Fit a graph's potentials to a table of data. The manual's page on fitting has the options."""
    l2 = options.number("l2", l2, 0, 1e100, "from 0 up")
    options.limits(max_iterations, tolerance)
    options.optional_count("restarts", restarts, 1)
    whole = _with_every_potential(graph)
    held = held_tables(whole, fixed)
    free = {
        group.position: ~held.get(group.position, np.zeros(len(group), bool))[: table_count(group)]
        for group in whole.factors
        if group.kind is None and group.scopes.size
    }
    free = {position: tables for position, tables in free.items() if tables.any()}
    if not free:
        raise QueryError("There is nothing to fit: each factor is held fixed or has a kind. Add a table to fit.")
    workers, reading = workers_of(executor), {"columns": columns, "blanks": blanks, "unknown": unknown}
    shards, (_, weight, _, is_hidden) = read_shards(graph, data, hidden, workers, weights, **reading)
    if method == "exact":
        engine_options = {"executor": workers, **(engine_options or {})}

    shards = shards.changed(Cases.merged)
    search = _Search(whole, free, shards, weight, l2, Expectation(whole, method, engine_options))
    restarts = restarts or (RESTARTS_WITH_HIDDEN if is_hidden.any() else 1)
    climb = best_of(restarts, seed, lambda random: search.climb(random, is_hidden, max_iterations, tolerance))
    warn_unless_converged(climb, tolerance)
    fitted: FactorGraph = with_tables(whole, search.tables(climb.point), True)
    likelihood, parameters = climb.history[-1] + search.penalty(climb.point), _parameters(whole, free)
    fitted.fit_report = FitReport("L-BFGS", climb.converged, climb.history, likelihood, parameters, search.weight)
    return fitted


def log_likelihood(
    graph: FactorGraph,
    data: Any,
    *,
    hidden: Selection = (),
    method: str = "exact",
    engine_options: Mapping[str, Any] | None = None,
    columns: Mapping[Any, Any] | None = None,
    blanks: Any = None,
    unknown: str = "raise",
) -> Any:
    """The log probability of each row, with blanks and variables that have no column summed out."""
    engine = infer(graph, method, **(engine_options or {}))
    log_z = engine.log_z()
    if log_z == -math.inf:
        raise ImpossibleEvidenceError("The model scores every assignment zero, so it gives no row a probability.")
    logs = row_logs(engine, data, log_z, hidden, columns=columns, blanks=blanks, unknown=unknown)
    # A difference of two bounds is no bound.
    logs.report = logs.report._replace(exact=logs.report.exact and log_z.report.exact, bound=None)
    return logs


def _with_every_potential(graph: FactorGraph) -> FactorGraph:
    """A copy in which a Markov network has a table on each edge, and on each variable, that no factor covers."""
    whole, sizes = graph.copy(), graph.variables.counts
    if isinstance(graph, MarkovNetwork):
        bare = dict.fromkeys(map(tuple, np.sort(graph.bare_edge_ids(), axis=1).tolist()))
        is_covered = np.zeros(len(sizes), bool)
        is_covered[graph.bare_edge_ids()] = True
        for group in graph.factors:
            is_covered[group.scopes] = True
            for scope in np.sort(group.scopes, axis=1).tolist() if bare else ():
                for pair in itertools.combinations(scope, 2):
                    bare.pop(pair, None)
        by_shape: dict[tuple[int, ...], list[Any]] = {}
        for scope in (*bare, *np.argwhere(~is_covered).tolist()):
            by_shape.setdefault(tuple(sizes[list(scope)].tolist()), []).append(scope)
        for shape, scopes in by_shape.items():
            whole.add_factors(np.array(scopes), log_table=np.zeros((len(scopes), *shape)))
    return whole


def _parameters(graph: FactorGraph, free: dict[int, Flags]) -> int:
    """The dimension of the family: each distinct set of variables within a scope adds its interactions.

    A shared or very wide table counts all its cells but one, which may be too many.
    """
    sizes, groups, count = graph.variables.counts.tolist(), graph.factors, 0
    subsets: set[tuple[int, ...]] = set()
    for position, tables in free.items():
        group = groups[position]
        if len(tables) < len(group) or len(group.shape) > _LONGEST_COUNTED_SCOPE:
            count += int(tables.sum()) * (math.prod(group.shape) - 1)
            continue
        for scope in np.sort(group.scopes[tables], axis=1).tolist():
            for length in range(1, len(scope) + 1):
                subsets.update(itertools.combinations(scope, length))
    return count + sum(math.prod(sizes[variable] - 1 for variable in subset) for subset in subsets)


def _rows(with_blanks: bool, cases: Cases) -> Cases:
    return cases.part((cases.observed.min(axis=1) == UNOBSERVED) == with_blanks)


class _Search:
    """The objective over the free log potentials, end to end."""

    def __init__(
        self,
        graph: FactorGraph,
        free: dict[int, Flags],
        shards: Shards,
        weight: float,
        l2: float,
        expectation: Expectation,
    ) -> None:
        groups = graph.factors
        self._groups: list[FactorGroup] = [groups[position] for position in free]
        self._positions, self._l2, self._expectation = list(free), l2, expectation
        self.weight, self._shared = weight, shards.workers.share(expectation)
        self._nothing = Cases(np.full((1, len(graph.variables)), UNOBSERVED, np.int32), np.ones(1), np.zeros(1, int))
        self._given = self._joined({group.position: group.numbers.log_potentials() for group in self._groups})
        self._is_free = np.concatenate([free[each.position].repeat(math.prod(each.shape)) for each in self._groups])

        # Rows with no blank are counted once. What the fixed factors give them is a constant.
        complete, self._partial = (shards.changed(functools.partial(_rows, each)) for each in (False, True))
        self._counts = self._joined(complete.counts(self._groups, graph.variables.counts))[self._is_free]
        flat = self.tables(np.zeros(len(self._counts)))
        self._constant = complete.sum(summed_log_z, infer(with_tables(graph, flat, True)))

        seen = self._counts + self._joined(self._partial.expected(self._shared, flat, logs=True)[1])[self._is_free]
        if not l2:
            # The likelihood rises for ever as a cell that no row can have goes to zero, so it is set there.
            unseen = np.flatnonzero(self._is_free)[seen == 0]
            self._given[unseen], self._is_free[unseen] = -np.inf, False
            self._counts, seen = self._counts[seen > 0], seen[seen > 0]
        # The curvature in a log potential is about its count. L-BFGS is far quicker when all are alike.
        self._units = 1 / np.sqrt(np.maximum(seen + l2, 1e-6 * self.weight))
        self._is_first = True

    def tables(self, logs: Floats) -> ByGroup:
        entries, tables, done = self._given.copy(), {}, 0
        entries[self._is_free] = logs
        for group in self._groups:
            like = group.numbers.values
            tables[group.position], done = entries[done : done + like.size].reshape(like.shape), done + like.size
        return tables

    def penalty(self, logs: Floats) -> float:
        return self._l2 / 2 * float(np.square(logs).sum())

    def climb(
        self, random: "np.random.Generator", is_hidden: Flags, max_iterations: int, tolerance: float
    ) -> Climb[Floats]:
        # The objective is in mean nats a row, so that the tolerance means the same for any weights.
        units = self._units * math.sqrt(self.weight)

        def scaled(point: Floats) -> tuple[float, Floats]:
            value, gradient, _ = self._objective(point * units)
            return value / self.weight, gradient * units / self.weight

        climb = maximise(scaled, self._start(random, is_hidden) / units, max_iterations, tolerance)
        value, gradient, is_settled = self._objective(climb.point * units)
        converged = is_settled and (climb.converged or np.abs(gradient).max(initial=0) < _MATCHED * self.weight)
        history = (*(each * self.weight for each in climb.history[:-1]), value)
        return Climb(climb.point * units, history, bool(converged))

    def _start(self, random: "np.random.Generator", is_hidden: Flags) -> Floats:
        """The given potentials at first, with noise where a hidden variable's states must be told apart."""
        tables = {}
        for group in self._groups:
            logs = group.numbers.log_potentials()
            logs = np.maximum(logs - finite_peak(logs, tuple(range(1, logs.ndim))), -_DEEPEST_START)
            noise = random.normal(size=logs.shape)
            tables[group.position] = logs + 0.5 * noise * is_hidden[group.scopes].any() if self._is_first else noise
        self._is_first = False
        return self._joined(tables)[self._is_free]

    def _objective(self, logs: Floats) -> tuple[float, Floats, bool]:
        """The value, the gradient, and whether the engine converged."""
        tables = self.tables(logs)
        partial, counts, is_settled = self._partial.expected(self._shared, tables, logs=True)
        expectation = self._expectation.under(tables, logs=True)
        log_z, marginals = expectation.of(self._nothing, self._positions)
        value = self._constant + weighted_logs(self._counts, logs) + partial - self.weight * log_z - self.penalty(logs)
        gap = (self._joined(counts) - self.weight * self._joined(marginals))[self._is_free]
        return value, self._counts + gap - self._l2 * logs, is_settled and expectation.converged

    def _joined(self, tables: ByGroup) -> Floats:
        return np.concatenate([tables[position] for position in self._positions], axis=None)
