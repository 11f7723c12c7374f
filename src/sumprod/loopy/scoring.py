"""The scores of assignments, from every factor's numbers in its own form: no table is built for a band or a chain."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen, runs, starts_of
from sumprod.factors.forms import Band, Chain
from sumprod.loopy.families import BAND, CHAIN, TABLE
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.runtime import helper, inline, kernel, wide
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import Incidence, incidence_of


class Factors(NamedTuple):
    """The factors that are not over exactly one variable, in flat arrays. Those that are belong to the prior."""

    state_starts: Ints
    starts: Ints  # The scope of factor f is members[starts[f]:starts[f + 1]].
    members: Ints
    group_of: Ints
    first_logs: Ints  # Where each factor's row begins in `logs`.
    logs: Floats
    # For each group.
    rules: Ints
    row_lengths: Ints
    memories: Ints  # A chain's memories are numbered through all its links, so it runs from the first to the last.
    first_moves: Ints
    moves: Ints  # A row for each move of each chain: place in the scope, state, source, target.


class Scorer:
    """Scores assignments of one model.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> _ = graph.add_factor(x, log_table=[[0, 1], [2, 3]])
    >>> Scorer(graph).log_score(np.array([0, 10.0, 0, 0]), np.array([1, 0]))
    12.0
    """

    def __init__(self, model: Graph) -> None:
        self.groups = [group for group in model.factors if group.scopes.shape[1] != 1 and len(group)]
        self.factors, self._sizes = _flattened(model, self.groups), model.variables.counts
        moves = np.diff(self.factors.first_moves) @ np.array([len(group) for group in self.groups], np.int64)
        # Estimated nanoseconds to read every factor once.
        self.time = 8.0 * (len(self._sizes) + len(self.factors.members) + float(moves))

    @functools.cached_property
    def graph(self) -> Hypergraph:
        factors = self.factors
        return Hypergraph(self._sizes.copy(), factors.starts, factors.members, np.arange(len(factors.group_of)))

    @functools.cached_property
    def incidence(self) -> Incidence:
        return incidence_of(self.graph)

    @property
    def move_counts(self) -> Ints:
        """For each factor. Only a chain has any."""
        return np.diff(self.factors.first_moves)[self.factors.group_of]

    @functools.cached_property
    def has_zero(self) -> Flags:
        """Which factors have `-inf` among their logs."""
        factors = self.factors
        zeros, ends = (
            np.flatnonzero(factors.logs == -math.inf),
            factors.first_logs + factors.row_lengths[factors.group_of],
        )
        return zeros.searchsorted(ends) > zeros.searchsorted(factors.first_logs)

    def paths(self) -> Floats:
        """Working space for the recursion along any one chain."""
        return np.empty(self.factors.memories.max(initial=1))

    def log_score(self, log_prior: Floats, states: Ints) -> float:
        """The log prior at the states, which are positions, plus the logs of the factors that are not in it."""
        prior = float(log_prior[self.factors.state_starts[:-1] + states].sum())
        return prior + float(_sum_logs.sized(self.time)(self.factors, np.array(states, np.int32), self.paths()))


def _flattened(model: Graph, groups: list[FactorGroup]) -> Factors:
    logs, moves, facts = [], [np.empty((0, 4), np.int64)], []
    for group in groups:
        form = group.form
        rows = form.logs if isinstance(form, Band | Chain) else form.log_potentials()
        rule, memories = BAND if isinstance(form, Band) else TABLE, 0
        if isinstance(form, Chain):
            places, first_memories = np.arange(len(form.shape)).repeat(np.diff(form.starts)), starts_of(form.widths)
            ends = (first_memories[places] + form.sources, first_memories[places + 1] + form.targets)
            moves.append(np.stack([places, form.states, *ends], axis=1))
            rule, memories = CHAIN, int(first_memories[-1])
        logs.append(rows)
        facts.append((rule, memories, *group.scopes.shape, len(rows), rows.size // len(rows)))
    rules, memory_counts, counts, arities, row_counts, row_lengths = np.array(facts, np.int64).reshape(-1, 6).T.copy()
    group_of = np.arange(len(groups), dtype=np.int32).repeat(counts)
    first_logs: Any = runs(0 * counts, counts)
    first_logs *= (row_lengths * (row_counts > 1)).repeat(counts)
    first_logs += starts_of(row_counts * row_lengths)[:-1].repeat(counts)
    return Factors(
        model.variables.state_starts.copy(),
        starts_of(arities.repeat(counts)),
        np.concatenate([np.empty(0, np.int32), *(group.scopes for group in groups)], axis=None),
        group_of,
        first_logs,
        frozen(logs[0].ravel() if len(logs) == 1 else np.concatenate([np.empty(0), *logs], axis=None)),
        rules,
        row_lengths,
        memory_counts,
        starts_of(row_lengths * (rules == CHAIN)),
        np.concatenate(moves),
    )


@inline
def state_count(factors: Factors, variable: int) -> int:
    return factors.state_starts[variable + 1] - factors.state_starts[variable]


@helper
def _chain_log(factors: Factors, factor: int, states: Ints, paths: Floats) -> float:
    """The forward recursion: paths[target] sums paths[source] * weight over the moves that read the states."""
    group, scope = factors.group_of[factor], factors.members[factors.starts[factor] : factors.starts[factor + 1]]
    for memory in range(factors.memories[group]):
        paths[memory] = -math.inf if memory else 0.0
    for number in range(factors.row_lengths[group]):
        move = factors.moves[factors.first_moves[group] + number]
        place, state, source, target = move[0], move[1], move[2], move[3]
        if states[scope[place]] == state:
            longer = paths[source] + factors.logs[factors.first_logs[factor] + number]
            paths[target] = longer if paths[target] == -math.inf else np.logaddexp(paths[target], longer)
    return paths[factors.memories[group] - 1]


@inline
def direct_log(factors: Factors, factor: int, states: Ints) -> float:
    """The log potential of a table or a band."""
    group, scope, cell = (
        factors.group_of[factor],
        factors.members[factors.starts[factor] : factors.starts[factor + 1]],
        wide(0),
    )
    if factors.rules[group] == BAND:
        cell = min(wide(abs(states[scope[0]] - states[scope[1]])), factors.row_lengths[group] - 1)
    else:
        for variable in scope:
            cell = cell * state_count(factors, wide(variable)) + states[variable]
    return factors.logs[factors.first_logs[factor] + cell]


@inline
def _factor_log(factors: Factors, factor: int, states: Ints, paths: Floats) -> float:
    if factors.rules[factors.group_of[factor]] == CHAIN:
        return _chain_log(factors, factor, states, paths)
    return direct_log(factors, factor, states)


@inline
def add_conditional(factors: Factors, factor: int, variable: int, states: Ints, paths: Floats, logs: Floats) -> None:
    """Add to `logs` a factor's log potential at each state of one variable, while the others keep their states."""
    count, held = state_count(factors, variable), states[variable]
    if factors.rules[factors.group_of[factor]] == TABLE:
        cell, stride = wide(0), wide(0)
        for member in factors.members[factors.starts[factor] : factors.starts[factor + 1]]:
            length = state_count(factors, wide(member))
            cell = cell * length + (0 if member == variable else states[member])
            stride = stride * length + (1 if member == variable else 0)
        for state in range(count):
            logs[state] += factors.logs[factors.first_logs[factor] + cell + state * stride]
    else:
        for state in range(count):
            states[variable] = state
            logs[state] += _factor_log(factors, factor, states, paths)
        states[variable] = held


@kernel
def _sum_logs(factors: Factors, states: Ints, paths: Floats) -> float:
    total = 0.0
    for factor in range(len(factors.group_of)):
        total += _factor_log(factors, factor, states, paths)
    return total
