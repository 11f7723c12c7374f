"""From the messages of a pairwise model to an assignment."""

import math
from typing import Any, NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.loopy.pairwise.links import IS_TABLE, Links
from sumprod.loopy.pairwise.passes import Logs, Room, StateLanes, collect, padded_cells
from sumprod.runtime import inline, kernel, wide


class Exact(NamedTuple):
    """The model's own numbers, in double precision and with no padding of the priors."""

    parameters: Floats
    log_prior: Floats
    state_starts: Ints


@inline
def _pair_log(kind: StateLanes, graph: Links, parameters: Floats, link: Any, state: int, other: int) -> Any:
    if link["reach"] == IS_TABLE:
        row = padded_cells(kind, graph, wide(link["neighbour"]))
        return parameters[wide(link["parameters"]) + state * row + other]
    return parameters[wide(link["parameters"]) + min(abs(state - other), wide(link["reach"]))]


@kernel
def decide(
    kind: StateLanes, graph: Links, logs: Logs, room: Room, exact: Exact, start: int, stop: int, states: Ints
) -> float:
    """After a pass back, give each variable its best state given those of its earlier neighbours.

    Returns the log score of the factors that this completes.
    """
    belief, score = room.belief, 0.0
    for variable in graph.order[start:stop]:
        sides, size = graph.starts[2 * variable :], wide(graph.sizes[variable])
        collect(kind, graph, logs, wide(variable), wide(sides[1]), wide(sides[2]), belief)
        earlier = graph.links[sides[0] : sides[1]]
        for link in earlier:
            other, reach = wide(states[link["neighbour"]]), wide(link["reach"])
            far = -math.inf if reach == IS_TABLE else logs.parameters[wide(link["parameters"]) + reach]
            if far > -math.inf:
                for state in range(max(other - reach + 1, 0), min(other + reach, size)):
                    belief[state] += _pair_log(kind, graph, logs.parameters, link, state, other) - far
            else:
                for state in range(size):
                    belief[state] += _pair_log(kind, graph, logs.parameters, link, state, other)
        best, highest = wide(0), belief[0]
        for state in range(1, size):
            best, highest = (state, belief[state]) if belief[state] > highest else (best, highest)
        states[variable] = best
        score += exact.log_prior[exact.state_starts[variable] + best]
        for link in earlier:
            score += _pair_log(kind, graph, exact.parameters, link, best, wide(states[link["neighbour"]]))
    return score


@inline
def _patch_score(kind: StateLanes, graph: Links, exact: Exact, patch: Ints, is_inside: Any, states: Ints) -> float:
    """The log score of the factors that touch a patch. A pair inside it counts half from each end."""
    score = 0.0
    for variable in patch:
        state = wide(states[variable])
        score += exact.log_prior[exact.state_starts[variable] + state]
        for link in graph.links[graph.starts[2 * variable] : graph.starts[2 * variable + 2]]:
            pair = _pair_log(kind, graph, exact.parameters, link, state, wide(states[link["neighbour"]]))
            score += pair / 2 if is_inside[link["neighbour"]] else pair
    return score


@kernel
def fuse(kind: StateLanes, graph: Links, exact: Exact, old: Ints, new: Ints, is_seen: Any, patch: Ints) -> float:
    """Where two possible assignments differ, give `new` the better of the two in each connected patch.

    No factor joins two patches, so the result is at least as good as either. Returns what `new` gained.
    """
    gain = 0.0
    for seed in range(len(new)):
        if old[seed] == new[seed] or is_seen[seed]:
            continue
        patch[0], is_seen[seed], done, size = seed, True, 0, 1
        while done < size:
            for link in graph.links[graph.starts[2 * patch[done]] : graph.starts[2 * patch[done] + 2]]:
                neighbour = link["neighbour"]
                if old[neighbour] != new[neighbour] and not is_seen[neighbour]:
                    patch[size], is_seen[neighbour] = neighbour, True
                    size += 1
            done += 1
        lead = _patch_score(kind, graph, exact, patch[:size], is_seen, old)
        lead -= _patch_score(kind, graph, exact, patch[:size], is_seen, new)
        if lead > 0:
            gain += lead
            for variable in patch[:size]:
                new[variable] = old[variable]
    return gain
