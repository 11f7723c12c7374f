"""The best states of some variables, with the others summed out.

A maximum does not pass through a sum, so the sums come first. The summed variables fall into parts that share no
factor. Each part becomes one factor over the chosen variables that it touches, and MAP runs on those. No order of
elimination needs a smaller table, since a part's last variable has all of them as neighbours.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen
from sumprod.algebra.semirings import LOG_SUM_PRODUCT
from sumprod.exact.fitting import Fit
from sumprod.exact.flat import FlatTables
from sumprod.factors.tables import Tables
from sumprod.model.engine import Engine
from sumprod.model.findings import Findings, Reserve
from sumprod.model.graphs import FactorGraph, Graph
from sumprod.runtime import progress
from sumprod.structure.incidence import leader_of

# A scope, and a log table over its live states. A variable with one live state is in no scope.
_Term = tuple[list[int], Floats]
# A part's table is held as the answer of its sum, and then as a table of the last model, in two forms.
_COPIES = 3


def best_of_sums(
    fit: Fit,
    tables: FlatTables,
    findings: Findings,
    chosen: Ints,
    engine_of: Callable[[Graph], Engine],
    reserve: Reserve,
) -> tuple[Ints, float]:
    """For one case and its fit: the best positions of the chosen variables, and the log of their summed score."""
    sizes = fit.graph.sizes
    is_summed = sizes > 1
    is_summed[chosen] = False
    terms, parts = _parts(_terms(fit, tables, findings), is_summed)
    borders = [sorted({each for scope, _ in part for each in scope if not is_summed[each]}) for part in parts]
    with np.errstate(over="ignore"):
        cells = sum(float(sizes[border].prod(dtype=float)) for border in borders)
    purpose = f"a table over the {max(map(len, borders), default=0):,} chosen variables that a sum joins"
    reserve(8.0 * _COPIES * cells, purpose, "Choose fewer, or choose or observe the variables between them.")
    for number, (part, border) in enumerate(zip(parts, borders, strict=True)):
        progress.report("Summing out", number / len(parts))
        graph, ids = _graph_of(part, sizes, border)
        engine = engine_of(graph)
        logs = engine._reduce(LOG_SUM_PRODUCT, engine._encode(None), ids).values
        terms.append((border, logs.reshape(sizes[border])))
    graph, ids = _graph_of(terms, sizes, chosen.tolist())
    engine = engine_of(graph)
    answer = engine._map(engine._encode(None))[0]
    if answer.total[0] == -math.inf:
        return np.zeros(len(chosen), np.int32), -math.inf
    return fit.live_states[fit.state_starts[chosen] + answer.values[0, ids]], float(answer.total[0])


def _terms(fit: Fit, tables: FlatTables, findings: Findings) -> list[_Term]:
    """The factors of a fit, and a term for each of its variables that holds any soft evidence."""
    graph, starts, counts = fit.graph, fit.state_starts, np.diff(fit.state_starts)

    def live(scope: list[int], logs: Floats) -> _Term:
        logs = logs.reshape(counts[scope])
        for axis, variable in enumerate(scope):
            if graph.sizes[variable] < counts[variable]:
                logs = logs.take(fit.live_states[starts[variable] :][: graph.sizes[variable]], axis)
        return [variable for variable in scope if graph.sizes[variable] > 1], logs.squeeze()

    terms = []
    for factor, table in zip(graph.factors, tables.table_of[graph.factors], strict=True):
        scope = graph.members[graph.starts[factor] : graph.starts[factor + 1]].tolist()
        terms.append(live(scope, tables.logs[tables.starts[table] : tables.starts[table + 1]]))
    weights = np.split(findings.log_weights[0], np.cumsum(counts[findings.weighed])) if len(findings.weighed) else []
    terms += [live([variable], logs) for variable, logs in zip(findings.weighed.tolist(), weights, strict=False)]
    # A variable in no factor still multiplies the sum by its number of states.
    loose = set(np.flatnonzero(graph.sizes > 1).tolist()).difference(*(scope for scope, _ in terms))
    return terms + [([variable], np.zeros(graph.sizes[variable])) for variable in sorted(loose)]


def _parts(terms: list[_Term], is_summed: Flags) -> tuple[list[_Term], list[list[_Term]]]:
    """The terms with no summed variable, and the others in the parts that summed variables connect."""
    leaders = list(range(len(is_summed)))
    summed = [[variable for variable in scope if is_summed[variable]] for scope, _ in terms]
    for members in summed:
        for variable in members[1:]:
            leaders[leader_of(leaders, variable)] = leader_of(leaders, members[0])
    parts: dict[int | None, list[_Term]] = defaultdict(list)
    for term, members in zip(terms, summed, strict=True):
        parts[leader_of(leaders, members[0]) if members else None].append(term)
    return parts.pop(None, []), list(parts.values())


def _graph_of(terms: list[_Term], sizes: Ints, kept: list[int]) -> tuple[FactorGraph, Ints]:
    """A model of some terms, and the ids that the `kept` variables have in it."""
    graph, variables = FactorGraph(), np.array(sorted(set(kept).union(*(scope for scope, _ in terms))), np.int64)
    graph.add_variables("x", len(variables), sizes[variables])
    for scope, logs in terms:
        ids = variables.searchsorted(scope).astype(np.int32)
        graph.add_checked(frozen(ids[np.newaxis]), Tables(frozen(logs[np.newaxis]), logs=True), None, bulk=False)
    return graph, variables.searchsorted(kept)
