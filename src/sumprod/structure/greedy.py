"""Greedy elimination on a sparse graph, with the fill of each variable kept up to date.

The graph is the moral graph: each factor's scope is a clique. The fill of a variable is the weight of
the edges that eliminating it would add, where an edge weighs the product of its ends' weights.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.runtime import allocating_kernel, helper, inline
from sumprod.structure.hypergraph import Hypergraph

OUT_OF_ROOM = -1
_SETTLED, _CHANGED, _ELIMINATED = 0, 1, 2


class Rule(NamedTuple):
    """How to choose the next variable. The least score goes first:

    score = scale * (fill / neighbour_weight + size_weight * log2(clique cells))

    Under a `strict` rule the score is the scale alone. Under any other, a variable with no fill goes at once.
    """

    weights: Ints  # int64
    scales: Floats
    size_weight: float
    strict: bool


class _Graph(NamedTuple):
    first_link: Ints  # Each variable's list of neighbours. Eliminated ones are unlinked when next met.
    next_link: Ints
    link_end: Ints
    edge_keys: Ints  # An open-addressed set of edges.
    degree: Ints
    neighbour_weight: Ints
    neighbour_bits: Ints  # The summed log2 of the neighbours' sizes, in units of 1 / _BIT.
    bits: Ints
    fill: Ints
    weight: Ints
    status: Ints
    changed: Ints  # A stack of the variables whose score is out of date.
    counters: Ints


_LINKS, _STACKED, _LOOKUPS = 0, 1, 2
_BIT = 1 << 16


@inline
def _slot(graph: _Graph, one: int, other: int) -> tuple[int, int]:
    """An edge's key, and the slot that holds it or would."""
    low, high = (int(one), int(other)) if one < other else (int(other), int(one))
    key, mask = (low << 32) + high, len(graph.edge_keys) - 1
    slot = ((low * 2654435761 + high * 1597334677) >> 9) & mask
    while graph.edge_keys[slot] != key and graph.edge_keys[slot] != 0:
        slot = (slot + 1) & mask
    return key, slot


@inline
def _touch(graph: _Graph, variable: int) -> None:
    if graph.status[variable] == _SETTLED:
        graph.status[variable] = _CHANGED
        graph.changed[graph.counters[_STACKED]] = variable
        graph.counters[_STACKED] += 1


@helper
def _list_neighbours(graph: _Graph, variable: int, found: Ints) -> int:
    count, previous, link = 0, -1, graph.first_link[variable]
    while link >= 0:
        if graph.status[graph.link_end[link]] != _ELIMINATED:
            found[count] = graph.link_end[link]
            count, previous = count + 1, link
        elif previous < 0:
            graph.first_link[variable] = graph.next_link[link]
        else:
            graph.next_link[previous] = graph.next_link[link]
        link = graph.next_link[link]
    return count


@helper
def _join_all(graph: _Graph, clique: Ints, size: int, spare: Ints) -> bool:
    """Add the missing edges among the first `size` variables of `clique`. False if there is no room."""
    graph.counters[_LOOKUPS] += size * size // 2
    for place in range(size):
        for other_place in range(place):
            one, other = clique[place], clique[other_place]
            key, slot = _slot(graph, one, other)
            if graph.edge_keys[slot] == key:
                continue
            if graph.counters[_LINKS] == len(graph.link_end):
                return False
            if graph.degree[one] > graph.degree[other]:
                one, other = other, one
            # A common neighbour loses this edge from its fill. Each other neighbour adds to an end's.
            common_weight = 0
            for neighbour in spare[: _list_neighbours(graph, one, spare)]:
                if graph.edge_keys[_slot(graph, neighbour, other)[1]] != 0:
                    graph.fill[neighbour] -= graph.weight[one] * graph.weight[other]
                    common_weight += graph.weight[neighbour]
                    _touch(graph, neighbour)
            graph.counters[_LOOKUPS] += graph.degree[one] + 4
            graph.edge_keys[slot] = key
            for _ in range(2):
                graph.fill[one] += graph.weight[other] * (graph.neighbour_weight[one] - common_weight)
                graph.degree[one] += 1
                graph.neighbour_weight[one] += graph.weight[other]
                graph.neighbour_bits[one] += graph.bits[other]
                link = graph.counters[_LINKS]
                graph.link_end[link], graph.next_link[link] = other, graph.first_link[one]
                graph.first_link[one] = link
                graph.counters[_LINKS] += 1
                one, other = other, one
    return True


@helper
def _remove(graph: _Graph, variable: int, neighbours: Ints) -> None:
    """Take out a variable whose neighbours are all joined."""
    graph.status[variable] = _ELIMINATED
    for neighbour in neighbours:
        inside = graph.neighbour_weight[variable] - graph.weight[neighbour] + graph.weight[variable]
        graph.fill[neighbour] -= graph.weight[variable] * (graph.neighbour_weight[neighbour] - inside)
        graph.degree[neighbour] -= 1
        graph.neighbour_weight[neighbour] -= graph.weight[variable]
        graph.neighbour_bits[neighbour] -= graph.bits[variable]
        _touch(graph, neighbour)


@helper
def _set_score(scores: Floats, winners: Ints, variable: int, score: float) -> None:
    """Update a tournament tree, whose node 1 holds the variable with the least score."""
    if scores[variable] == score:
        return
    scores[variable] = score
    node = (len(scores) + variable) >> 1
    while node:
        left, right, before = winners[2 * node], winners[2 * node + 1], winners[node]
        winners[node] = left if scores[left] <= scores[right] else right
        if winners[node] == before and before != variable:
            break
        node >>= 1


@allocating_kernel
def eliminate_greedily(
    model: Hypergraph, rule: Rule, room: int, give_up: float, order: Ints, clique_cells: Floats
) -> tuple[int, int, float, int]:
    """Fill in `order`, and the cells of each variable's clique in the same order.

    `room` is the most edges to hold, a power of two. The work stops once the summed cells pass `give_up`.
    Returns how many variables were placed (or OUT_OF_ROOM), the width, the summed cells, and the work done.
    """
    count = len(model.sizes)
    wide, narrow = np.zeros((4, count), np.int64), np.empty((7, count), np.int32)
    links = np.empty((2, 2 * room), np.int32)
    graph = _Graph(
        narrow[0], links[0], links[1], np.zeros((1, 2 * room), np.int64)[0], narrow[1], wide[0], wide[1], wide[2],
        wide[3], rule.weights, narrow[2], narrow[3], np.zeros((1, 3), np.int64)[0],
    )  # fmt: skip
    clique, spare = narrow[4], narrow[5]
    scores, winners = np.empty((1, count), np.float64)[0], np.empty((1, 2 * count), np.int32)[0]
    # The last variable is tried first: children usually follow their parents, and memory is then read in turn.
    for variable in range(count):
        graph.first_link[variable], graph.degree[variable], graph.status[variable] = -1, 0, _SETTLED
        scores[variable], winners[count + variable] = math.inf, variable
        if model.sizes[variable] > 1:
            graph.bits[variable] = int(math.log2(model.sizes[variable]) * _BIT + 0.5)
            _touch(graph, variable)
    for node in range(count - 1, 0, -1):
        winners[node] = winners[2 * node]
    wanted = graph.counters[_STACKED]

    for factor in model.factors:
        size = 0
        for variable in model.members[model.starts[factor] : model.starts[factor + 1]]:
            if model.sizes[variable] > 1:
                clique[size] = variable
                size += 1
        if not _join_all(graph, clique, size, spare):
            return OUT_OF_ROOM, 0, 0.0, 0

    placed, width, total = 0, 0, 0.0
    while placed < wanted and total <= give_up:
        variable = winners[1]
        if graph.counters[_STACKED]:
            graph.counters[_STACKED] -= 1
            variable = graph.changed[graph.counters[_STACKED]]
            if graph.status[variable] == _ELIMINATED:
                continue
            graph.status[variable] = _SETTLED
            graph.counters[_LOOKUPS] += 4
            if rule.strict or graph.fill[variable]:
                score = graph.fill[variable] / max(graph.neighbour_weight[variable], 1)
                score += rule.size_weight * (graph.neighbour_bits[variable] + graph.bits[variable]) / _BIT
                _set_score(scores, winners, variable, rule.scales[variable] * (1.0 if rule.strict else score))
                continue
        size = _list_neighbours(graph, variable, clique)
        cells = float(model.sizes[variable])
        for neighbour in clique[:size]:
            cells *= model.sizes[neighbour]
        order[placed], clique_cells[placed] = variable, cells
        placed, width, total = placed + 1, max(width, size), total + cells
        if total <= give_up and graph.fill[variable] and not _join_all(graph, clique, size, spare):
            return OUT_OF_ROOM, 0, 0.0, 0
        _remove(graph, variable, clique[:size])
        _set_score(scores, winners, variable, math.inf)
    return placed, width, total, graph.counters[_LOOKUPS] + 20 * count
