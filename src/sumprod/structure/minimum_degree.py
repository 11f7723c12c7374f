"""An elimination order by approximate minimum degree, after Amestoy, Davis and Duff.

It suits models whose cost is a polynomial of a clique's size, as a Gaussian's is. There cliques of thousands are
usual, and too large for the edge by edge count of `greedy.py`. So edges are never stored: the graph stays a set of
scopes, and eliminating a variable replaces its scopes with their union. Variables with the same scopes are merged.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints, Records, runs, starts_of
from sumprod.runtime import at, inline, kernel, progress, wide
from sumprod.structure.incidence import Incidence

_NONE, _ABSORBED = -1, -1
_PLACED, _POOL_END, _LEAST_DEGREE, _CLOCK, _CELLS = range(5)
_MOST_STEPS_AT_ONCE = 20_000_000

_VARIABLE = np.dtype(
    [
        ("start", np.int64),  # Its scopes are scopes_of[start : start + count].
        ("seen", np.int64),
        ("count", np.int32),
        ("weight", np.int32),  # With all that were merged into it. Zero once it is merged or eliminated.
        ("degree", np.int32),  # A bound on the summed weight of its neighbours.
        ("before", np.int32),  # Its neighbours in the list of those with its degree.
        ("after", np.int32),
        ("follower", np.int32),  # The next in the list of those merged into one, which ends at `last`.
        ("last", np.int32),
        ("digest", np.int32),  # A hash of its scopes.
        ("rival", np.int32),  # The next with the same digest.
    ],
    align=True,
)
_SCOPE = np.dtype(
    [
        ("start", np.int64),  # Its members are pool[start : start + count].
        ("seen", np.int64),
        ("count", np.int32),
        ("weight", np.int32),  # Of its members, or _ABSORBED.
        ("outside", np.int32),  # The weight of its members that are not in the newest clique.
    ],
    align=True,
)


class _State(NamedTuple):
    variables: Records
    scopes: Records
    scopes_of: Ints
    pool: Ints
    first_of_degree: Ints
    first_of_digest: Ints  # Its length is a power of two.
    order: Ints
    counters: Ints


def minimum_degree_order(graph: Incidence, weights: Ints, give_up: float = math.inf) -> Ints | None:
    """Order the variables whose weight is above zero. No scope may hold any other.

    The result is None once it is plain that the triangular factor has over `give_up` entries.

    >>> from sumprod.structure.hypergraph import Hypergraph
    >>> from sumprod.structure.incidence import incidence_of
    >>> star = Hypergraph(np.ones(4, int), np.array([0, 2, 4, 6]), np.array([0, 1, 0, 2, 0, 3], np.int32), np.arange(3))
    >>> minimum_degree_order(incidence_of(star), star.sizes).tolist()
    [1, 2, 0, 3]
    """
    counts = np.diff(graph.factor_starts)
    # A hub's scopes would be read again for each of its neighbours, and it would go last in any case.
    is_hub = counts > max(100, 10 * math.sqrt(len(weights)))
    hubs, weights = np.flatnonzero(is_hub), np.where(is_hub, 0, weights)
    state, work = _initial_state(graph, weights), 100 * (len(weights) + len(graph.members))
    _fill.sized(work / 10)(state, graph, weights)
    while state.counters[_PLACED] < len(state.order):
        progress.report("Searching for an elimination order", state.counters[_PLACED] / len(state.order))
        if state.counters[_POOL_END] + len(weights) > len(state.pool):
            _compact(state)
        _eliminate_some.sized(work)(state)
        if state.counters[_CELLS] > give_up:
            return None
    return np.concatenate([state.order, hubs[np.argsort(counts[hubs], kind="stable")]])


def _initial_state(graph: Incidence, weights: Ints) -> _State:
    count, total = len(weights), int(weights.sum())
    variables, scopes = np.zeros(count, _VARIABLE), np.zeros(len(graph.starts) - 1, _SCOPE)
    # A union is no longer than its parts, so after compacting there is always room for one more.
    pool = np.empty(2 * (len(graph.members) + count), np.uint32)
    pool[: len(graph.members)] = graph.members
    return _State(
        variables,
        scopes,
        graph.factors.astype(np.uint32),
        pool,
        np.full(total + 1, _NONE, np.int32),
        np.full(1 << count.bit_length(), _NONE, np.int32),
        np.empty(np.count_nonzero(weights), np.int64),
        np.array([0, len(graph.members), 0, 0, 0], np.int64),
    )


def _compact(state: _State) -> None:
    live = np.flatnonzero(state.scopes["weight"] != _ABSORBED)
    lengths = state.scopes["count"][live]
    starts = starts_of(lengths)
    state.pool[: starts[-1]] = state.pool[runs(state.scopes["start"][live], lengths)]
    state.scopes["start"][live], state.counters[_POOL_END] = starts[:-1], starts[-1]


@inline
def _file(state: _State, variable: int) -> None:
    record = state.variables[variable]
    after = state.first_of_degree[at(record["degree"])]
    record["before"], record["after"], state.first_of_degree[at(record["degree"])] = _NONE, after, variable
    if after != _NONE:
        state.variables[at(after)]["before"] = variable
    state.counters[_LEAST_DEGREE] = min(state.counters[_LEAST_DEGREE], record["degree"])


@inline
def _unfile(state: _State, variable: int) -> None:
    record = state.variables[variable]
    if record["before"] == _NONE:
        state.first_of_degree[at(record["degree"])] = record["after"]
    else:
        state.variables[at(record["before"])]["after"] = record["after"]
    if record["after"] != _NONE:
        state.variables[at(record["after"])]["before"] = record["before"]


@inline
def _merge(state: _State, leader: int, follower: int) -> None:
    leading, following = state.variables[at(leader)], state.variables[follower]
    state.variables[leading["last"]]["follower"] = follower
    leading["last"] = following["last"]
    leading["weight"] += following["weight"]
    following["weight"] = 0


@inline
def _tick(state: _State) -> int:
    state.counters[_CLOCK] += 1
    return state.counters[_CLOCK]


@kernel
def _fill(state: _State, graph: Incidence, weights: Ints) -> None:
    """Write the first records, which are zero till then, and file each variable by its degree."""
    for number in range(len(state.scopes)):
        scope = state.scopes[number]
        scope["start"], scope["count"] = graph.starts[number], graph.starts[number + 1] - graph.starts[number]
        for place in range(graph.starts[number], graph.starts[number + 1]):
            scope["weight"] += weights[state.pool[at(place)]]
    for variable in range(len(state.variables) - 1, -1, -1):
        record, start, stop = (
            state.variables[variable],
            graph.factor_starts[variable],
            graph.factor_starts[variable + 1],
        )
        record["start"], record["count"], record["weight"] = start, stop - start, weights[variable]
        record["follower"], record["last"], reach = _NONE, variable, wide(0)
        for entry in range(start, stop):
            reach += state.scopes[state.scopes_of[at(entry)]]["weight"] - weights[variable]
        record["degree"] = min(reach, len(state.first_of_degree) - 1)
        if record["weight"]:
            _file(state, variable)


@inline
def _unite(state: _State, pivot: int) -> slice:
    """Absorb the pivot's scopes, and list its neighbours at the end of the pool."""
    now, start, own = _tick(state), state.counters[_POOL_END], state.variables[pivot]
    stop, own["seen"] = start, now
    for entry in range(own["count"]):
        scope = state.scopes[state.scopes_of[at(own["start"] + entry)]]
        scope["weight"] = _ABSORBED
        for place in range(scope["count"]):
            member = state.pool[at(scope["start"] + place)]
            record = state.variables[member]
            if record["weight"] and record["seen"] != now:
                record["seen"], state.pool[at(stop)] = now, member
                stop += 1
                _unfile(state, member)
    return slice(start, stop)


@inline
def _measure_outside(state: _State, clique: Ints) -> int:
    """Weigh what each scope that meets the clique has outside it. Returns the number of steps."""
    now, steps = _tick(state), 0
    for member in clique:
        record = state.variables[member]
        start, weight, steps = record["start"], record["weight"], steps + int(record["count"])
        for entry in range(record["count"]):
            scope = state.scopes[state.scopes_of[at(start + entry)]]
            outside, whole = scope["outside"], scope["weight"]
            scope["seen"], scope["outside"] = now, (outside if scope["seen"] == now else whole) - weight
    return steps


@inline
def _prune(state: _State, pivot: int, member: int, union: int) -> None:
    """Put the union in place of the member's scopes that lie within it, and bound its degree outside the union."""
    record = state.variables[member]
    start, kept, outside, digest = record["start"], 0, 0, 0
    for entry in range(record["count"]):
        number = state.scopes_of[at(start + entry)]
        scope = state.scopes[number]
        if scope["outside"] > 0:
            state.scopes_of[at(start + kept)] = number
            kept, outside, digest = kept + 1, outside + int(scope["outside"]), digest + wide(number)
        else:
            scope["weight"] = _ABSORBED
    if not kept:
        _merge(state, pivot, member)
        return
    state.scopes_of[at(start + kept)], record["count"] = union, kept + 1
    record["degree"], record["digest"] = min(int(record["degree"]), outside), digest & (len(state.first_of_digest) - 1)
    record["rival"], state.first_of_digest[at(record["digest"])] = state.first_of_digest[at(record["digest"])], member


@inline
def _merge_alike(state: _State, digest: int) -> None:
    """Among the variables with one digest, merge those that have the same scopes."""
    leader, state.first_of_digest[at(digest)] = state.first_of_digest[at(digest)], _NONE
    while leader != _NONE:
        leading = state.variables[at(leader)]
        rival = leading["rival"]
        if leading["weight"] and rival != _NONE:
            now = _tick(state)
            for entry in range(leading["count"]):
                state.scopes[state.scopes_of[at(leading["start"] + entry)]]["seen"] = now
            while rival != _NONE:
                other = state.variables[at(rival)]
                alike = other["weight"] > 0 and other["count"] == leading["count"]
                for entry in range(other["count"] if alike else 0):
                    alike &= state.scopes[state.scopes_of[at(other["start"] + entry)]]["seen"] == now
                if alike:
                    _merge(state, leader, rival)
                rival = other["rival"]
        leader = leading["rival"]


@inline
def _keep_union(state: _State, clique: Ints, union: int) -> int:
    """Make a scope of the clique's remaining members, and file them by their new degrees. Returns its weight."""
    count, weight = 0, 0
    for member in clique:
        if state.variables[member]["weight"]:
            clique[at(count)] = member
            count, weight = count + 1, weight + int(state.variables[member]["weight"])
    for member in clique[:count]:
        record = state.variables[member]
        record["degree"] = min(int(record["degree"]) + weight - int(record["weight"]), len(state.first_of_degree) - 1)
        _file(state, member)
    scope = state.scopes[union]
    scope["start"], scope["count"], scope["weight"] = state.counters[_POOL_END], count, weight
    state.counters[_POOL_END] += count
    return weight


@kernel
def _eliminate_some(state: _State) -> None:
    """Go on until all are placed, the pool is full, or it is time to look for Ctrl-C."""
    counters, steps = state.counters, 0
    while counters[_PLACED] < len(state.order) and steps < _MOST_STEPS_AT_ONCE:
        if counters[_POOL_END] + len(state.variables) > len(state.pool):
            return
        while state.first_of_degree[counters[_LEAST_DEGREE]] == _NONE:
            counters[_LEAST_DEGREE] += 1
        pivot = state.first_of_degree[counters[_LEAST_DEGREE]]
        record = state.variables[pivot]
        _unfile(state, pivot)
        if record["count"]:
            # The union takes the number of the first scope that it absorbs.
            union, clique = state.scopes_of[record["start"]], state.pool[_unite(state, pivot)]
            steps += _measure_outside(state, clique)
            for member in clique:
                _prune(state, pivot, member, union)
            for member in clique:
                if state.variables[member]["weight"]:
                    _merge_alike(state, wide(state.variables[member]["digest"]))
            counters[_CELLS] += _keep_union(state, clique, union) * int(record["weight"])
        record["weight"] = 0
        while pivot != _NONE:
            state.order[counters[_PLACED]] = pivot
            counters[_PLACED] += 1
            pivot = state.variables[pivot]["follower"]
