"""Fitting a model to a query: which factors matter to it, and which states are still possible."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.exact.flat import FlatTables
from sumprod.runtime import allocating_kernel, helper, inline
from sumprod.structure.hypergraph import Hypergraph

# Dropping states only saves time, so the passes over the tables may stop before nothing changes.
_MOST_PASSES = 6


class Fit(NamedTuple):
    """The part of a model that a query runs on. A variable that is left out has size 0."""

    graph: Hypergraph  # Its sizes count the live states.
    state_starts: Ints  # Of the whole model.
    live_states: Ints  # int32: the live states of variable v come first in live_states[state_starts[v]:].


class Zeros(NamedTuple):
    """Where a model's tables are zero."""

    table_of: Ints
    starts: Ints
    has_zero: Flags
    possible: Flags


NO_ZEROS = Zeros(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool), np.empty(0, bool))


def zeros_of(tables: FlatTables) -> Zeros:
    return Zeros(tables.table_of, tables.starts, tables.has_zero, tables.possible)


def whole(graph: Hypergraph, state_starts: Ints) -> Fit:
    """The fit that leaves nothing out."""
    states = np.arange(state_starts[-1]) - state_starts[:-1].repeat(graph.sizes)
    return Fit(graph, state_starts.copy(), states.astype(np.int32))


def fit_to(model: Fit, observed: Ints, zeros: Zeros, family_of: Ints, asked: Ints) -> Fit | None:
    """Fit the whole model to evidence, or give None if the zeros already show that every case is impossible.

    A state stays live if any case allows it. In a Bayesian network `family_of` gives each variable's
    factor, and only the ancestors of what is observed or `asked` about are kept. If it is empty, all are.
    """
    graph = model.graph
    sizes, live_states = graph.sizes.copy(), model.live_states.copy()
    factors = np.empty_like(graph.factors)
    work = 50 * len(graph.members) + 3 * len(zeros.possible) + observed.size
    count = _fit.sized(work)(model, observed, zeros, family_of, asked, sizes, live_states, factors)
    if count < 0:
        return None
    return Fit(Hypergraph(sizes, graph.starts, graph.members, factors[:count]), model.state_starts, live_states)


@inline
def spread(places: Ints, count: int, states: Ints, stride: int) -> int:
    """Extend the first `count` places in a table by a faster axis, which runs over `states`."""
    for row in range(count - 1, -1, -1):
        start = places[row]
        for state in range(len(states)):
            places[row * len(states) + state] = start + states[state] * stride
    return count * len(states)


@helper
def _keep_ancestors(graph: Hypergraph, family_of: Ints, kept: Ints, stack: Ints) -> None:
    depth = 0
    for variable in range(len(kept)):
        if kept[variable]:
            stack[depth] = variable
            depth += 1
    while depth:
        depth -= 1
        factor = family_of[stack[depth]]
        for parent in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
            if not kept[parent]:
                kept[parent], stack[depth] = 1, parent
                depth += 1


@inline
def _drop_unsupported(fit: Fit, variable: int, supported: Ints) -> bool:
    """Keep the live states whose places among the live ones are marked, and tell whether any went."""
    states, size = fit.live_states[fit.state_starts[variable] :], 0
    for place in range(fit.graph.sizes[variable]):
        if supported[place]:
            states[size] = states[place]
            size += 1
    dropped = size < fit.graph.sizes[variable]
    fit.graph.sizes[variable] = size
    return dropped


@helper
def _narrow(fit: Fit, scope: Ints, possible: Flags, cells: Ints, supported: Ints, changed_at: Ints, time: int) -> bool:
    """Drop each state that is in no non-zero live cell of one table. False if there is no such cell."""
    sizes, starts = fit.graph.sizes, fit.state_starts
    count, stride, cells[0] = 1, len(possible), 0
    for variable in scope:
        stride //= starts[variable + 1] - starts[variable]
        count = spread(cells, count, fit.live_states[starts[variable] : starts[variable] + sizes[variable]], stride)
    for cell in range(count):
        cells[cell] = possible[cells[cell]]
    # Fold the axes away from the slowest, so that the inner loop is long.
    for variable in scope:
        count //= sizes[variable]
        for state in range(sizes[variable]):
            row, found = cells[state * count : (state + 1) * count], 0
            for cell in range(count):
                found |= row[cell]
                cells[cell] |= row[cell]
            supported[state] = found
        if _drop_unsupported(fit, variable, supported):
            changed_at[variable] = time
    return cells[0] != 0


@allocating_kernel
def _fit(
    model: Fit,
    observed: Ints,
    zeros: Zeros,
    family_of: Ints,
    asked: Ints,
    sizes: Ints,
    live_states: Ints,
    factors: Ints,
) -> int:
    """Narrow `sizes` and `live_states` in place, and list the kept factors. Returns their count, or -1."""
    graph, cases = model.graph, len(observed)
    fit = Fit(Hypergraph(sizes, graph.starts, graph.members, factors), model.state_starts, live_states)
    most_states = most_cells = 1
    for size in sizes:
        most_states = max(most_states, size)
    for table in range(len(zeros.has_zero)):
        most_cells = max(most_cells, zeros.starts[table + 1] - zeros.starts[table])
    kept, stack, supported = (
        np.zeros(len(sizes), np.int64),
        np.empty(len(sizes), np.int64),
        np.empty(most_states, np.int64),
    )

    for variable in range(len(sizes)):
        seen = 0
        for case in range(cases):
            seen += observed[case, variable] >= 0
        kept[variable] = seen > 0 or len(family_of) == 0
        if seen == cases:
            for state in range(sizes[variable]):
                supported[state] = 0
            for case in range(cases):
                supported[observed[case, variable]] = 1
            _drop_unsupported(fit, variable, supported)
    if len(family_of):
        for variable in asked:
            kept[variable] = 1
        _keep_ancestors(graph, family_of, kept, stack)
    for variable in range(len(sizes)):
        sizes[variable] *= kept[variable]
    count = 0
    for factor in graph.factors:
        if len(family_of) == 0 or kept[graph.members[graph.starts[factor + 1] - 1]]:
            factors[count] = factor
            count += 1

    cells, changed_at, seen_at = (
        np.empty(most_cells, np.int64),
        np.zeros(len(sizes), np.int64),
        np.zeros(count, np.int64),
    )
    time = 0
    for turn in range(_MOST_PASSES if len(zeros.has_zero) else 0):
        time_before = time
        for step in range(count):
            place = count - 1 - step if turn % 2 else step
            table = zeros.table_of[factors[place]]
            scope = graph.members[graph.starts[factors[place]] : graph.starts[factors[place] + 1]]
            stale = turn == 0
            for variable in scope:
                stale |= changed_at[variable] > seen_at[place]
            if stale and zeros.has_zero[table]:
                time += 1
                seen_at[place] = time
                possible = zeros.possible[zeros.starts[table] : zeros.starts[table + 1]]
                if not _narrow(fit, scope, possible, cells, supported, changed_at, time):
                    return -1
        if time == time_before:
            break
    return count
