"""Passes along the order. A pair holds one message, which points at the end that the pass has yet to reach.

    belief = prior + the messages of all the variable's pairs
    cavity = belief / (its links on the side that has more) - the pair's message
    new message[j] = max over i of (cavity[i] + log potential[i, j]) - max of cavity

The maxima that a pass takes out, and those of what is left of each belief, sum to a bound on every log score.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.loopy.pairwise.links import IS_TABLE, Links
from sumprod.runtime import inline, kernel, wide
from sumprod.runtime.vectors import Width, larger, load, peak, spread, store

# A band that reaches no further than this is quicker taken a distance at a time.
_MOST_ONE_BY_ONE = 6


class StateLanes(Width):
    """How many states a vector holds, and whether that is enough for every variable."""

    def __init__(self, width: int, fits_a_vector: bool, precision: str) -> None:
        super().__init__(width, precision)
        self.fits_a_vector, self.cache_name = fits_a_vector, f"states_{width}_{fits_a_vector}_{precision}"

    def __reduce__(self) -> Any:
        return state_lanes, (self.width, self.fits_a_vector, self.precision)


@functools.cache
def state_lanes(width: int, fits_a_vector: bool, precision: str) -> StateLanes:
    return StateLanes(width, fits_a_vector, precision)


class Logs(NamedTuple):
    """Flat arrays. States are padded to whole vectors, and the prior of the padding is -inf."""

    parameters: Floats
    priors: Floats
    messages: Floats


class Room(NamedTuple):
    """One thread's working space. The cavity starts at `margin`, with -inf on either side."""

    belief: Floats
    cavity: Floats
    margin: int


@inline
def padded_cells(kind: StateLanes, graph: Links, variable: int) -> int:
    if kind.fits_a_vector:
        return kind.width
    return wide(graph.first_vectors[variable + 1] - graph.first_vectors[variable]) * kind.width


@inline
def collect(kind: StateLanes, graph: Links, logs: Logs, variable: int, first: int, stop: int, belief: Floats) -> None:
    """Sum a variable's prior and the messages of some of its links."""
    start = (variable if kind.fits_a_vector else wide(graph.first_vectors[variable])) * kind.width
    for cell in range(0, padded_cells(kind, graph, variable), kind.width):
        total = load(kind, logs.priors, start + cell)
        for link in graph.links[first:stop]:
            total += load(kind, logs.messages, wide(link["message"]) * kind.width + cell)
        store(belief, cell, total)


@inline
def _spread_linearly(kind: StateLanes, cavity: Floats, start: int, stop: int, band: Floats, reach: int) -> None:
    """Let each state take any other's value, less a cost in proportion to their distance, by steps of 1, 2, 4..."""
    distance = wide(1)
    while distance < reach:
        drop, waiting = band[distance] - band[0], load(kind, cavity, start - kind.width)
        for cell in range(start, stop, kind.width):
            nearer = larger(load(kind, cavity, cell - distance), load(kind, cavity, cell + distance))
            best = larger(load(kind, cavity, cell), nearer + drop)
            # A load that overlaps a store just made would wait for it, so each store comes a turn late.
            store(cavity, cell - kind.width, waiting)
            waiting = best
        store(cavity, stop - kind.width, waiting)
        distance *= 2


@inline
def _send(kind: StateLanes, graph: Links, logs: Logs, room: Room, variable: int, link: Any, share: Any) -> Any:
    """Turn a pair's message to point at the neighbour, and give the maximum that was taken out of it."""
    message, parameters = wide(link["message"]) * kind.width, logs.parameters[link["parameters"] :]
    cells, reach, margin = padded_cells(kind, graph, variable), wide(link["reach"]), room.margin
    highest = nothing = spread(kind, -math.inf)
    for cell in range(0, cells, kind.width):
        # This turns the NaN of a state that the pair itself ruled out into -inf.
        cavity = larger(load(kind, room.belief, cell) * share - load(kind, logs.messages, message + cell), nothing)
        store(room.cavity, margin + cell, cavity)
        highest = larger(highest, cavity)
    greatest = peak(highest)

    if reach == IS_TABLE:
        others = padded_cells(kind, graph, wide(link["neighbour"]))
        for cell in range(0, others, kind.width):
            best = nothing
            for state in range(graph.sizes[variable]):
                best = larger(best, load(kind, parameters, state * others + cell) + room.cavity[margin + state])
            store(logs.messages, message + cell, best - greatest)
        return greatest

    if not kind.fits_a_vector:
        for cell in range(cells, cells + reach - 1, kind.width):
            store(room.cavity, margin + cell, nothing)
    near = reach
    if not kind.fits_a_vector and graph.is_linear and reach > _MOST_ONE_BY_ONE:
        _spread_linearly(kind, room.cavity, margin, margin + cells, parameters, reach)
        near = 1
    for cell in range(margin, margin + cells, kind.width):
        best = load(kind, room.cavity, cell) + parameters[0]
        for distance in range(1, near):
            nearer = larger(load(kind, room.cavity, cell - distance), load(kind, room.cavity, cell + distance))
            best = larger(best, nearer + parameters[distance])
        store(logs.messages, message + cell - margin, larger(best - greatest, parameters[reach]))
    return greatest


@kernel
def ascend(kind: StateLanes, graph: Links, logs: Logs, room: Room, start: int, stop: int, forward: bool) -> float:
    """Pass over a stretch of the order, and give its part of the bound. That is -inf if no state is left."""
    bound = 0.0
    for step in range(stop - start):
        variable = wide(graph.order[start + step if forward else stop - 1 - step])
        sides = graph.starts[2 * variable :]
        first, middle, last = wide(sides[0]), wide(sides[1]), wide(sides[2])
        collect(kind, graph, logs, variable, first, last, room.belief)
        # Towards the roots of a forest whole beliefs may be handed on, which is exact.
        shares = 1 if graph.from_roots and not forward else max(middle - first, last - middle, 1)
        ahead = graph.links[middle:last] if forward else graph.links[first:middle]
        for link in ahead:
            bound += float(_send(kind, graph, logs, room, variable, link, kind.real(1) / kind.real(shares)))
        if len(ahead) < shares:
            highest = spread(kind, -math.inf)
            for cell in range(0, padded_cells(kind, graph, variable), kind.width):
                highest = larger(highest, load(kind, room.belief, cell))
            bound += float(peak(highest)) * (1 - len(ahead) / shares)
        if bound == -math.inf:
            break
    return bound


@kernel
def pad_priors(kind: StateLanes, log_prior: Floats, graph: Links, floor: float, priors: Floats) -> float:
    """Lay out the priors with each variable's greatest at zero, and give the sum of what that took out.

    Finite logs are held above `floor`, so that none becomes a false zero in single precision.
    """
    taken, start, place = 0.0, np.uint64(0), np.uint64(0)
    for variable in range(len(graph.sizes)):
        size, cells, greatest = graph.sizes[variable], padded_cells(kind, graph, variable), -math.inf
        for state in range(cells):
            greatest = max(greatest, log_prior[start + np.uint64(state)] if state < size else -math.inf)
        taken += greatest
        for state in range(cells):
            value = log_prior[start + np.uint64(state)] if state < size else -math.inf
            priors[place + np.uint64(state)] = max(value - greatest, floor) if value > -math.inf else value
        start, place = start + np.uint64(size), place + np.uint64(cells)
    return taken
