"""Walks over a factor graph: breadth-first order, colours, wavefronts and spanning forests."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.runtime import helper, kernel, wide
from sumprod.structure.hypergraph import Hypergraph

_LEAST_FORESTS, _MOST_FORESTS, _FOREST_WORK = 4, 64, 4e6


class Incidence(NamedTuple):
    """Each factor's variables, and each variable's factors."""

    starts: Ints
    members: Ints
    factor_starts: Ints
    factors: Ints


def incidence_of(graph: Hypergraph) -> Incidence:
    """Index all of a hypergraph's scopes by variable."""
    factor_starts = starts_of(np.bincount(graph.members, minlength=len(graph.sizes)))
    incidence = Incidence(graph.starts, graph.members, factor_starts, np.empty_like(graph.members))
    _index.sized(5 * len(graph.members))(incidence, factor_starts[:-1].copy())
    return incidence


@kernel
def _index(graph: Incidence, next_place: Ints) -> None:
    for factor in range(len(graph.starts) - 1):
        for variable in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
            graph.factors[next_place[variable]] = factor
            next_place[variable] += 1


class Walk(NamedTuple):
    """A breadth-first walk, which starts again in each connected part."""

    order: Ints
    entered_from: Ints  # For each factor, the variable from which the walk reached it, or -1.
    is_forest: bool


def breadth_first(graph: Incidence, usable: Flags | None = None, first: int = 0) -> Walk:
    """Walk from the variable `first`, through the usable factors."""
    variables, factors = len(graph.factor_starts) - 1, len(graph.starts) - 1
    order, entered_from = np.empty(variables, np.int32), np.full(factors, -1, np.int32)
    usable = np.ones(factors, bool) if usable is None else usable
    walk = _walk.sized(10 * (len(graph.members) + variables))
    return Walk(order, entered_from, walk(graph, usable, first, np.zeros(variables, bool), order, entered_from))


@kernel
def _walk(graph: Incidence, usable: Flags, first: int, seen: Flags, order: Ints, entered_from: Ints) -> bool:
    count, start, is_forest = 0, first, True
    for place in range(len(order)):
        if place == count:
            while seen[start]:
                start = (start + 1) % len(order)
            seen[start], order[count], count = True, start, count + 1
        variable = order[place]
        for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            if usable[factor] and entered_from[factor] < 0:
                entered_from[factor] = variable
                for member in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
                    if not seen[member]:
                        seen[member], order[count], count = True, member, count + 1
                    elif member != variable:
                        is_forest = False
    return is_forest


def colours(graph: Incidence) -> Ints:
    """Give each variable in turn the least colour that no variable in a factor with it has."""
    found = np.full(len(graph.factor_starts) - 1, -1, np.int32)
    _colour.sized(20 * len(graph.members))(graph, found, np.full(len(found) + 1, -1, np.int32))
    return found


@kernel
def _colour(graph: Incidence, found: Ints, taken_for: Ints) -> None:
    for variable in range(len(found)):
        for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            for member in graph.members[graph.starts[factor] : graph.starts[factor + 1]]:
                if found[member] >= 0:
                    taken_for[found[member]] = variable
        colour = 0
        while taken_for[colour] == variable:
            colour += 1
        found[variable] = colour


def wavefronts(graph: Incidence, order: Ints) -> Ints:
    """Put each variable one front after the last of its neighbours that come before it in the order.

    Updating the fronts in turn gives just what updating the variables one by one does.
    """
    found = np.empty(len(order), np.int32)
    _advance.sized(10 * len(graph.members))(graph, order.astype(np.int32), found, np.zeros(len(graph.starts), np.int32))
    return found


@kernel
def _advance(graph: Incidence, order: Ints, found: Ints, free_from: Ints) -> None:
    for variable in order:
        factors, front = graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]], 0
        for factor in factors:
            front = max(front, free_from[factor])
        found[variable] = front
        for factor in factors:
            free_from[factor] = front + 1


class Forests(NamedTuple):
    """How often things appear in a set of rooted spanning forests of the factor graph."""

    weights: Floats  # For each factor. None is zero.
    parent_weights: Floats  # For each member of a scope: how often the factor hangs from it.


def spanning_forests(graph: Incidence) -> Forests:
    """Draw forests that favour the factors used least, until each factor is in one. Small graphs get more.

    A factor is in a forest whole or not at all, so the weights are valid for factors of any size.
    """
    variables, lengths = len(graph.factor_starts) - 1, np.diff(graph.starts)
    uses, hangs = np.zeros(len(lengths), np.int32), np.zeros(len(graph.members))
    wanted = min(max(_FOREST_WORK / (20 * len(graph.members) + 1), _LEAST_FORESTS), _MOST_FORESTS)
    # A fixed scramble breaks ties, and moves the roots about.
    scramble, count = np.arange(len(lengths)) * 0.6180339887498949, 0
    while count < wanted or not uses.all():
        chosen, turns = np.zeros(len(lengths), bool), np.argsort(uses + (scramble * (count + 1)) % 1)
        leaders, marks = np.arange(variables), np.full(variables, -1)
        _join.sized(20 * len(graph.members))(graph, turns, leaders, marks, chosen)
        walk = breadth_first(graph, chosen, int(count * 0.6180339887498949 % 1 * variables))
        uses += chosen
        hangs += graph.members == walk.entered_from.repeat(lengths)
        count += 1
        if uses.min(initial=count) == count:
            break
    return Forests(uses / count, hangs / count)


@helper
def leader_of(leaders: Ints | list[int], variable: int) -> int:
    """The root of a variable's tree in a union-find forest, whose path is halved on the way."""
    while leaders[variable] != variable:
        leaders[variable] = leaders[leaders[variable]]
        variable = leaders[variable]
    return variable


@kernel
def _join(graph: Incidence, turns: Ints, leaders: Ints, marks: Ints, chosen: Flags) -> None:
    """Take each factor in turn whose variables all lie in different trees so far."""
    for factor in turns:
        scope, apart, leader = graph.members[graph.starts[factor] : graph.starts[factor + 1]], True, 0
        for variable in scope:
            leader = leader_of(leaders, wide(variable))
            apart &= marks[leader] != factor
            marks[leader] = factor
        chosen[factor] = apart
        for variable in scope[: len(scope) if apart else 0]:
            leaders[leader_of(leaders, wide(variable))] = leader
