"""Separation and d-separation, by one breadth-first search whose time is linear in the size of the scopes.

The search runs over variables and scopes, and never joins a scope's members in pairs.
"""

import itertools
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.errors import QueryError, listing
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph
from sumprod.model.variables import Selection
from sumprod.runtime import inline, kernel, wide
from sumprod.structure.incidence import Incidence
from sumprod.structure.outline import indexed_outline_of, names_of

_UNSEEN, _START = -2, -1


def independent(model: Graph, first: Selection, second: Selection, given: Selection | None = ()) -> bool:
    """Tell whether the graph makes two sets of variables independent, once others are observed.

    That is d-separation in a Bayesian network, and separation in the other kinds. True holds whatever the tables are.
    False says that the graph allows a dependence, which particular tables may still lack.

    Parameters
    ----------
    first, second
        Each is a variable, a block's name, or a list, set or array of variables.
    given
        The observed variables. No variable may be in two of the three sets.

    Examples
    --------
    >>> net = BayesianNetwork()
    >>> _ = net.add("rain", 2), net.add("sprinkler", 2), net.add("wet", 2, parents=["rain", "sprinkler"])
    >>> independent(net, "rain", "sprinkler"), independent(net, ["rain"], ["sprinkler"], given=["wet"])
    (True, False)
    """
    return _search(model, first, second, given)[0] < 0


def open_path(model: Graph, first: Selection, second: Selection, given: Selection | None = ()) -> list[str] | None:
    """Find a shortest path that keeps two sets from being `independent`, or None if they are.

    Returns
    -------
    The names along it, from a member of `first` to a member of `second`, with none repeated. In a Bayesian network
    each collider on it is given or has a descendant that is. No other variable on it is given.

    Examples
    --------
    >>> net = BayesianNetwork()
    >>> _ = net.add("rain", 2), net.add("sprinkler", 2), net.add("wet", 2, parents=["rain", "sprinkler"])
    >>> _ = net.add("slip", 2, parents=["wet"])
    >>> open_path(net, "rain", "sprinkler", given="slip")
    ['rain', 'wet', 'sprinkler']
    """
    visit, previous = _search(model, first, second, given)
    path = []
    while visit >= 0:
        path.append(visit // 2)
        visit = int(previous[visit])
    return names_of(model, reversed(path)) or None


class _Search(NamedTuple):
    """A visit is `2 * variable + 1` if it comes from a parent, and `2 * variable` otherwise."""

    sources: Flags
    targets: Flags
    given: Flags
    open_colliders: Flags
    crossed: Flags  # The scopes whose members have all been reached.
    previous: Ints  # For each visit, the one before it.
    queue: Ints


def _search(model: Graph, first: Selection, second: Selection, given: Selection | None) -> tuple[int, Ints]:
    """The visit that ends a shortest open path, or -1, and the visit before each."""
    graph = indexed_outline_of(model)
    sources, targets, observed = _disjoint_sets(model, first, second, given)
    previous, queue = np.full((2, 2 * len(sources)), _UNSEEN, np.int32)
    search = _Search(
        sources, targets, observed, observed.copy(), np.zeros(len(graph.starts) - 1, bool), previous, queue
    )
    work, directed = 10 * (len(graph.members) + len(sources)), isinstance(model, BayesianNetwork)
    if directed:
        _mark_ancestors.sized(work)(graph, search.open_colliders, queue)
    return int(_find_path.sized(work)(graph, directed, search)), previous


def _disjoint_sets(model: Graph, *selections: Selection | None) -> list[Flags]:
    sets = {}
    for role, selection in zip(("in the first set", "in the second set", "given"), selections, strict=True):
        sets[role] = np.zeros(len(model.variables), bool)
        sets[role][model.variables.select(() if selection is None else selection, ordered=False)] = True
    for one, other in itertools.combinations(sets, 2):
        shared = np.flatnonzero(sets[one] & sets[other])
        if len(shared):
            names = listing(names_of(model, shared[:5])) + f" and {len(shared) - 5:,} more" * (len(shared) > 5)
            raise QueryError(f"{names} cannot be both {one} and {other}. The three sets must not overlap.")
    return list(sets.values())


@kernel
def _mark_ancestors(graph: Incidence, marked: Flags, stack: Ints) -> None:
    """Mark the ancestors of the marked variables. Each scope is a family, with the child last."""
    count = 0
    for start in range(len(marked)):
        if marked[start]:
            stack[count], count = start, count + 1
    while count:
        count -= 1
        variable = stack[count]
        for family in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            if graph.members[graph.starts[family + 1] - 1] == variable:
                for parent in graph.members[graph.starts[family] : graph.starts[family + 1] - 1]:
                    if not marked[parent]:
                        marked[parent], stack[count], count = True, parent, count + 1


@inline
def _reach(search: _Search, visit: int, before: int, count: int) -> int:
    """Queue a visit if it is new, and give the queue's length."""
    if search.previous[visit] != _UNSEEN:
        return count
    search.previous[visit], search.queue[count] = before, visit
    return count + 1


@kernel
def _find_path(graph: Incidence, directed: bool, search: _Search) -> int:
    """Give the first visit to a target, or -1.

    A collider with a given descendant is crossed at once, with no trip down to that descendant and back. Cutting a
    loop out of such a walk leaves it open, so the shortest one repeats no variable.
    """
    place, count = 0, wide(0)
    for source in range(len(search.sources)):
        if search.sources[source]:
            count = _reach(search, 2 * source, wide(_START), count)
    while place < count:
        visit, place = wide(search.queue[place]), place + 1
        variable = visit // 2
        if search.targets[variable]:
            return visit
        passes = not search.given[variable]
        rises = search.open_colliders[variable] if visit % 2 else passes
        for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            last = wide(graph.members[graph.starts[factor + 1] - 1])
            if directed and last != variable:
                if passes:
                    count = _reach(search, 2 * last + 1, visit, count)
            elif rises and not search.crossed[factor]:
                search.crossed[factor] = True
                for member in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
                    if member != variable:
                        count = _reach(search, 2 * wide(member), visit, count)
    return -1
