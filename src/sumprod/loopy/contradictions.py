"""Finding impossible evidence whose contradiction goes round a loop, which messages can miss.

That is NP-hard, so the work is counted. A few passes of search settle most models. Otherwise what is left after
propagation falls into parts that no constraint joins, and the list of parts is halved until each hard one stands
alone. A narrow part is then decided exactly, by elimination, and a wide one gets a longer search.
"""

import contextlib
import math

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs, starts_of
from sumprod.errors import QueryError, TooLargeError
from sumprod.factors.kinds import of_rows
from sumprod.loopy.feasible import MOST_STEPS, FeasibleSearch
from sumprod.model.expansion import engine_for
from sumprod.model.graphs import FactorGraph, Graph

_BRIEF_PASSES, _BRIEF_STEPS = 4, 2e4
# The longer searches of a case share `MOST_STEPS`, but each gets at least so many steps.
_LEAST_STEPS = 1e6
# A search seldom ends on a hard part of many more variables than this, so its steps fall off.
_LARGE_PART = 2000
# A part is narrow if its cliques have at most so many cells, and so many more for each variable.
_CELLS, _CELLS_A_VARIABLE = 2.0**22, 256


def impossible_cases(
    search: FeasibleSearch, log_priors: Floats, max_memory: float, guesses: Ints | None = None
) -> Flags:
    """Which rows of log priors are proved to allow no assignment. A good guess at one saves the search."""
    allowed, known = log_priors > -math.inf, {}
    keys = [row.tobytes() for row in np.packbits(allowed, axis=1)]
    for case, key in enumerate(keys):
        if key not in known:
            is_met = guesses is not None and search.scorer.log_score(log_priors[case], guesses[case]) > -math.inf
            known[key] = not is_met and _Refutation(max_memory).refutes(search, allowed[case])
    return np.array([known[key] for key in keys], bool)


class _Refutation:
    """The attempt on one case."""

    def __init__(self, max_memory: float) -> None:
        self._max_memory, self._steps = max_memory, MOST_STEPS

    def refutes(self, search: FeasibleSearch, allowed: Flags) -> bool:
        verdict = search.decide(allowed, _BRIEF_STEPS + _BRIEF_PASSES * search.pass_steps)
        if verdict.live is None:
            return verdict.impossible
        parts = _parts(search, verdict.live)
        if len(parts) == 1:
            return self._refutes_part(*_only(search, parts[0], verdict.live))
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return any(self.refutes(*_only(search, np.concatenate(half), verdict.live)) for half in halves if half)

    def _refutes_part(self, search: FeasibleSearch, allowed: Flags) -> bool:
        with contextlib.suppress(TooLargeError, QueryError):
            if _is_narrow(search, allowed):
                return _sums_to_zero(search.model, allowed, self._max_memory)
        share = min(_LARGE_PART / len(search.model.variables), 1) ** 2
        verdict = search.decide(allowed, max(self._steps * share, _LEAST_STEPS) + search.pass_steps)
        self._steps -= verdict.steps
        return verdict.impossible


def _live_counts(search: FeasibleSearch, live: Flags) -> Ints:
    return np.add.reduceat(live, search.model.variables.state_starts[:-1], dtype=np.int32)


def _parts(search: FeasibleSearch, live: Flags) -> list[Ints]:
    """The constraints of each part, smallest first. A variable with one live state joins nothing."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph, constraints = search.scorer.graph, np.flatnonzero(search.constrains)
    owners, size = graph.factors.repeat(np.diff(graph.starts)), len(graph.factors) + len(graph.sizes)
    joins = search.constrains[owners] & (_live_counts(search, live) > 1)[graph.members]
    ends = owners[joins], len(graph.factors) + graph.members[joins].astype(np.int64)
    labels = connected_components(coo_array((joins[joins], ends), shape=(size, size)), directed=False)[1]
    # The constraints that have no choice left count as one part.
    labels = np.where(np.bincount(labels)[labels] > 1, labels, -1)[constraints]
    order = np.argsort(labels, kind="stable")
    return sorted(np.split(constraints[order], np.flatnonzero(np.diff(labels[order])) + 1), key=len)


def _only(search: FeasibleSearch, constraints: Ints, live: Flags) -> tuple[FeasibleSearch, Flags]:
    """The search on some factors and their variables alone, and those variables' live states."""
    graph, groups, constraints = search.scorer.graph, search.scorer.groups, np.sort(constraints)
    ids = np.unique(graph.members[runs(graph.starts[constraints], np.diff(graph.starts)[constraints])])
    part, firsts = FactorGraph(), starts_of(np.array([len(group) for group in groups]))
    part.add_variables("x", len(ids), graph.sizes[ids])
    for group, first, own in zip(
        groups, firsts, np.split(constraints, constraints.searchsorted(firsts[1:-1])), strict=False
    ):
        if len(own):
            scopes = ids.searchsorted(group.scopes[own - first]).astype(np.int32)
            part.add_checked(scopes, of_rows(group.form, own - first), None, bulk=True)
    return FeasibleSearch(part), live[runs(search.model.variables.state_starts[ids], graph.sizes[ids])]


def _is_narrow(search: FeasibleSearch, live: Flags) -> bool:
    from sumprod.structure.ordering import search_order

    most = _CELLS + _CELLS_A_VARIABLE * len(search.model.variables)
    ordering = search_order(search.scorer.graph._replace(sizes=_live_counts(search, live)), runs=0, give_up=most)
    return ordering.complete and ordering.cells <= most


def _sums_to_zero(model: Graph, live: Flags, max_memory: float) -> bool:
    from sumprod.exact.engine import ExactEngine

    masked, counts = model.to_factor_graph(), model.variables.counts
    for count in np.unique(counts).tolist():
        ids = np.flatnonzero(counts == count)[:, np.newaxis]
        masked.add_factors(ids, table=1.0 * live[model.variables.state_starts[ids] + np.arange(count)])
    return bool(engine_for(ExactEngine, masked, max_memory=max_memory, max_operations=0).log_z() == -math.inf)
