"""Region graphs: overlapping sets of variables, counted so that each variable and each factor counts once.

Dense graphs have too many loops and intersections to list, so every search here draws on an `Allowance`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sumprod.errors import TooLargeError

# Variable ids in rising order.
Region = tuple[int, ...]

# Roughly what Python takes to hold and index a region, and one reference to it.
_REGION_BYTES, _REFERENCE_BYTES = 500, 16


class TooDenseError(TooLargeError):
    """A search for regions used up its steps."""


class Allowance:
    """Counts a search's steps against a limit, and tells `reserve` how many bytes it holds in all."""

    def __init__(self, steps: float, reserve: Callable[[float], None] = lambda size: None) -> None:
        self._steps, self._reserve, self._bytes = steps, reserve, 0.0

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooDenseError("The regions overlap in too many ways to list.")

    def hold(self, size: float) -> None:
        self._bytes += size
        self._reserve(self._bytes)


class InnerRegion(NamedTuple):
    """An intersection of outer regions."""

    variables: Region
    counting_number: int  # One, less those of all regions that contain it. An outer region's is one.
    holders: list[int]  # The outer regions that contain it.
    # So many of the first holders stand for all: each other one agrees with one of them through larger regions.
    needed: int


def short_loops(scopes: Iterable[Region], length: int, allowance: Allowance) -> set[Region]:
    """The variables of each loop of 3 to `length` variables, where variables that share a scope are neighbours.

    As in libDAI, a path closes as soon as it can. So a loop counts only if one of its variables has no chord.

    >>> sorted(short_loops([(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)], 4, Allowance(1000)))
    [(0, 1, 2, 3)]
    """
    loops: set[Region] = set()
    neighbours = _loopy_core(scopes, allowance) if length >= 3 else {}
    for root, ends in neighbours.items():
        paths: list[Region] = [(root, first) for first in ends]
        while paths:
            path = paths.pop()
            onward = neighbours[path[-1]]
            allowance.spend(min(len(onward), len(ends)))
            for last in onward & ends:
                # Each loop would be met in both directions.
                if last > path[1] and (loop := tuple(sorted((*path, last)))) not in loops:
                    allowance.hold(_REGION_BYTES)
                    loops.add(loop)
            if len(path) + 1 < length:
                allowance.spend(len(onward))
                paths += [(*path, step) for step in onward if step not in ends and step not in path]
    return loops


def _loopy_core(scopes: Iterable[Region], allowance: Allowance) -> dict[int, set[int]]:
    """Each variable's neighbours, once the trees that hang off the loops are cut away."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        allowance.spend(len(scope))
        allowance.hold(4 * _REFERENCE_BYTES * len(scope) ** 2)
        for one, other in itertools.permutations(scope, 2):
            neighbours[one].add(other)
    leaves = [variable for variable, around in neighbours.items() if len(around) == 1]
    for leaf in leaves:
        for other in neighbours.pop(leaf):
            neighbours[other].remove(leaf)
            if len(neighbours[other]) == 1:
                leaves.append(other)
    return neighbours


def maximal_sets(sets: Iterable[Region], allowance: Allowance) -> tuple[list[Region], dict[Region, int]]:
    """The sets that no other contains, and for every set the place of one of those that holds it.

    The empty set is kept as one of its own, since constants need a home even where there are no variables.

    >>> maximal_sets([(1,), (0, 1), (2,)], Allowance(1000))
    ([(0, 1), (2,)], {(0, 1): 0, (1,): 0, (2,): 1})
    """
    kept: list[Region] = []
    homes: dict[Region, int] = {}
    larger: dict[int, list[int]] = defaultdict(list)
    for _, of_one_size in itertools.groupby(sorted(sorted(sets), key=len, reverse=True), len):
        first_new = len(kept)
        for region in of_one_size:
            candidates: list[int] = min([larger[variable] for variable in region], key=len, default=[])
            members, home = set(region), len(kept)
            for candidate in candidates:
                allowance.spend(1)
                if members.issubset(kept[candidate]):
                    home = candidate
                    break
            if homes.setdefault(region, home) == len(kept):
                kept.append(region)
        # Sets of one size cannot hold each other, and comparing them would be quadratic on dense graphs.
        for place in range(first_new, len(kept)):
            for variable in kept[place]:
                larger[variable].append(place)
    return kept, homes


def inner_regions(outer: Sequence[Region], allowance: Allowance) -> list[InnerRegion]:
    """All intersections of maximal sets, largest first, with their Moebius counting numbers.

    Each is grown from a smaller one by one variable. No two outer regions are compared, so a hub costs linear time.

    >>> [inner[:2] for inner in inner_regions([(0, 1, 2), (1, 2, 3), (2, 4)], Allowance(1000))]
    [((1, 2), -1), ((2,), -1)]
    """
    holders: dict[Region, list[int]] = {(): list(range(len(outer)))}
    grown: dict[Region, list[Region]] = {}
    pending: list[Region] = [()]
    for region in pending:
        sharing = defaultdict(list)
        for holder in holders[region]:
            allowance.spend(len(outer[holder]))
            for variable in outer[holder]:
                if variable not in region:
                    sharing[variable].append(holder)
        grown[region] = []
        for shared in sharing.values():
            if len(shared) > 1:
                larger = tuple(sorted(set(outer[shared[0]]).intersection(*[outer[each] for each in shared[1:]])))
                grown[region].append(larger)
                if larger not in holders:
                    allowance.hold(_REGION_BYTES + _REFERENCE_BYTES * len(shared))
                    holders[larger] = shared
                    pending.append(larger)

    inner: dict[Region, InnerRegion] = {}
    for region in sorted(pending[1:], key=len, reverse=True):
        above = _reachable(region, grown, allowance)
        counting_number = 1 - len(holders[region]) - sum(inner[each].counting_number for each in above)
        leaders, followers = _leaders(holders[region], [holders[each] for each in grown[region]])
        inner[region] = InnerRegion(region, counting_number, leaders + followers, len(leaders))
    return list(inner.values())


def _reachable(region: Region, grown: dict[Region, list[Region]], allowance: Allowance) -> set[Region]:
    """The inner regions that strictly contain one."""
    above: set[Region] = set()
    frontier = set(grown[region])
    while frontier:
        allowance.spend(len(frontier))
        above |= frontier
        frontier = {larger for each in frontier for larger in grown[each]} - above
    return above


def _leaders(members: list[int], groups: list[list[int]]) -> tuple[list[int], list[int]]:
    """One member of each part that overlapping groups join, and the other members."""
    if not groups:
        return members, []
    parents = {member: member for member in members}

    def leader_of(member: int) -> int:
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    for first, *others in groups:
        leader = leader_of(first)
        for other in others:
            parents[leader_of(other)] = leader
    return [each for each in members if parents[each] == each], [each for each in members if parents[each] != each]
