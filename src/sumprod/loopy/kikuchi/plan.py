"""Choosing the regions, and laying them out as flat arrays. A plan sees no numbers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.errors import TooLargeError
from sumprod.model.graphs import Graph
from sumprod.runtime import progress
from sumprod.structure.regions import (
    Allowance,
    InnerRegion,
    Region,
    TooDenseError,
    inner_regions,
    maximal_sets,
    short_loops,
)

_USUAL_LENGTH = 4
# The search's steps: so many, and so many more for each variable of each scope. A square grid takes about 30.
_STEPS, _STEPS_A_MEMBER = 2e6, 60
# Regions that the user asked for get this many times the steps.
_PATIENCE = 5
# Unasked, loops may give so many outer regions for each scope. Past that the counting numbers run into hundreds,
# and the approximation is poor as well as slow.
_REGIONS_A_SCOPE = 4
# Unasked, the outer tables may have so many cells, and so many more for each cell of the scopes.
_CELLS, _CELLS_A_CELL = 5e5, 8
# Bytes for an outer cell (its potential, with and without evidence, its belief and a working copy), for a cell of a
# message (with the copy to go back to, and the inner tables), and for the lists behind a projection.
_OUTER_BYTES, _MESSAGE_BYTES, _PROJECTION_BYTES = 32, 64, 120


class Projections(NamedTuple):
    """Tables laid end to end, each over some variables of an outer region."""

    outer: Ints  # Each table's region.
    patterns: Ints  # Cell i of that region falls in the table's cell `cell_maps[pattern + i]`.
    starts: Ints


class Cells(NamedTuple):
    """Where the outer regions' tables lie, and how their cells fall into smaller tables."""

    starts: Ints
    cell_maps: Ints  # int32. Projections of one shape share a map.


class Inner(NamedTuple):
    """The inner regions, in the order of a sweep."""

    starts: Ints
    first_links: Ints  # Region r exchanges messages over the links `first_links[r]:first_links[r + 1]`.
    counting_numbers: Floats


class Plan(NamedTuple):
    """A region graph, ready to run."""

    solver: str
    outer_regions: list[Region]
    inner_regions: list[Region]
    cells: Cells
    inner: Inner
    links: Projections  # A message's table for each link between an inner region and an outer one.
    factors: Projections
    variables: Projections
    # The least counting numbers that were found to leave the free energy convex.
    convex_numbers: Floats


def plan_for(
    model: Graph, regions: Iterable[Sequence[int]] | None, loop_length: int | None, reserve: Callable[[float], None]
) -> Plan:
    """Plan on the user's regions, or loops, or both. With neither, take the longest loops that are affordable."""
    progress.report("Finding regions")
    counts: list[int] = model.variables.counts.tolist()
    scopes = [tuple(scope) for group in model.factors for scope in group.scopes.tolist()]
    scopes += [(variable,) for variable in range(len(counts))]
    sets = {region_of(scope, counts) for scope in (*scopes, *(regions or ()))}
    steps = _STEPS + _STEPS_A_MEMBER * sum(map(len, sets))
    is_asked = regions is not None or loop_length is not None
    lengths = [loop_length or 0] if is_asked else [_USUAL_LENGTH, 3, 0]
    for length in lengths:
        is_last = length == lengths[-1]
        allowance = Allowance(steps * (_PATIENCE if is_last else 1), reserve)
        try:
            allowance.hold(_PROJECTION_BYTES * len(scopes))
            outer, homes = maximal_sets(sets | short_loops(sets, length, allowance), allowance)
            if not is_last and not _is_affordable(outer, sets, counts):
                continue
            inner = inner_regions(outer, allowance)
        except TooDenseError:
            continue
        choice = "" if length == lengths[0] else f" on loops of {length}" if length else " on factor scopes"
        return _lay_out(f"double loop{choice}", outer, inner, scopes, homes, counts, allowance)
    raise TooLargeError(
        "The regions of this model overlap in too many ways to list. Pass a smaller loop_length (0 takes the "
        "factor scopes alone) or regions= that overlap less, or try the method 'bp'."
    )


def region_of(scope: Iterable[int], counts: Sequence[int] | Ints) -> Region:
    """The region of some variables. One that has a single state joins nothing, so it is left out."""
    return tuple(sorted({variable for variable in scope if counts[variable] > 1}))


def _size(scope: Iterable[int], counts: list[int]) -> int:
    return math.prod([counts[variable] for variable in scope])


def _is_affordable(outer: list[Region], scopes: set[Region], counts: list[int]) -> bool:
    cells, scope_cells = (sum(_size(region, counts) for region in each) for each in (outer, scopes))
    return len(outer) <= _REGIONS_A_SCOPE * len(scopes) and cells <= _CELLS + _CELLS_A_CELL * scope_cells


def _lay_out(
    solver: str,
    outer: list[Region],
    inner: list[InnerRegion],
    scopes: list[tuple[int, ...]],
    homes: dict[Region, int],
    counts: list[int],
    allowance: Allowance,
) -> Plan:
    """`scopes` are those of the factors, and then one for each variable."""
    sizes = [_size(region, counts) for region in outer]
    allowance.hold(_OUTER_BYTES * float(min(sum(sizes), 2**1000)))
    if max(sizes, default=0) >= 2**31:
        raise TooLargeError("A region's table must have under 2^31 cells. Pass smaller regions=.")
    inner, convex_numbers = _along_a_forest(
        [_linked(each) for each in inner if each.counting_number or each.needed > 1]
    )
    projector = _Projector(outer, counts, allowance)
    links = projector.project((holder, each.variables) for each in inner for holder in each.holders)
    allowance.hold(_MESSAGE_BYTES * float(links.starts[-1]) + _PROJECTION_BYTES * len(links.outer))
    factors, variables = (
        projector.project((homes[region_of(scope, counts)], scope) for scope in part)
        for part in (scopes[: len(scopes) - len(counts)], scopes[len(scopes) - len(counts) :])
    )
    allowance.hold(16.0 * (factors.starts[-1] + variables.starts[-1]))
    return Plan(
        solver,
        outer,
        [each.variables for each in inner],
        Cells(_starts(sizes), np.concatenate(projector.cell_maps)),
        Inner(
            _starts([_size(each.variables, counts) for each in inner]),
            _starts([len(each.holders) for each in inner]),
            np.array([each.counting_number for each in inner], float),
        ),
        links,
        factors,
        variables,
        convex_numbers,
    )


def _starts(lengths: list[int]) -> Ints:
    return starts_of(np.array(lengths, np.int64))


def _linked(region: InnerRegion) -> InnerRegion:
    """Keep the holders that consistency needs, which makes a junction tree a tree.

    A large counting number is spread over more of them, or the updates would overshoot.
    """
    return region._replace(holders=region.holders[: max(region.needed, 1 + abs(region.counting_number))])


def _along_a_forest(inner: list[InnerRegion]) -> tuple[list[InnerRegion], Floats]:
    """Order the inner regions breadth first, and find how much of each negative counting number can stay.

    An outer region's entropy less that of a region inside it is concave. So each outer region that is
    reached through an inner one pays for one unit of its counting number. On a junction tree all are paid.
    """
    inside = defaultdict(list)
    for place, region in enumerate(inner):
        for holder in region.holders:
            inside[holder].append(place)
    numbers: dict[int, int] = {}
    reached = set()
    for root in sorted(inside):
        if root in reached:
            continue
        reached.add(root)
        queue = [root]
        for outer in queue:
            for place in inside[outer]:
                if place not in numbers:
                    number = inner[place].counting_number
                    payers = [each for each in inner[place].holders if each not in reached][: max(-number, 0)]
                    numbers[place] = max(number, 0) - len(payers)
                    reached.update(payers)
                    queue += payers
    return [inner[place] for place in numbers], np.array(list(numbers.values()), float)


class _Projector:
    """Makes projections, and one cell map for each shape of them."""

    def __init__(self, outer: list[Region], counts: list[int], allowance: Allowance) -> None:
        self._outer, self._counts, self._allowance = outer, counts, allowance
        self._shapes = [tuple([counts[variable] for variable in region]) for region in outer]
        self._known: dict[tuple[tuple[int, ...], tuple[int, ...]], tuple[int, int]] = {}
        self._mapped = 0
        self.cell_maps: list[Ints] = [np.empty(0, np.int32)]

    def project(self, tables: Iterable[tuple[int, tuple[int, ...]]]) -> Projections:
        """Lay out tables, each given as an outer region and a scope in any order."""
        rows = []
        for holder, scope in tables:
            region = self._outer[holder]
            key = self._shapes[holder], tuple([region.index(each) for each in scope if self._counts[each] > 1])
            if key not in self._known:
                self._known[key] = self._add_map(*key)
            rows += [holder, *self._known[key]]
        holders, patterns, sizes = np.array(rows, np.int64).reshape(-1, 3).T.copy()
        return Projections(holders, patterns, starts_of(sizes))

    def _add_map(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, int]:
        """Give where the new map begins, and the size of the table that it leads to."""
        self._allowance.hold(8.0 * math.prod(shape))
        cell_map, size = np.zeros(shape, np.int32), 1
        for axis in reversed(axes):
            np.moveaxis(cell_map, axis, -1)[...] += size * np.arange(shape[axis], dtype=np.int32)
            size *= shape[axis]
        self.cell_maps.append(cell_map.ravel())
        self._mapped += cell_map.size
        return self._mapped - cell_map.size, size
