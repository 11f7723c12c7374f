"""Choosing the regions, and laying them out as flat arrays. A plan sees no numbers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs, starts_of
from sumprod.errors import TooLargeError
from sumprod.model.graphs import Graph
from sumprod.runtime import kernel, progress
from sumprod.structure.hypergraph import hypergraph_of
from sumprod.structure.regions import (
    PAST,
    Allowance,
    InnerRegions,
    Members,
    TooDenseError,
    distinct,
    inner_regions,
    maximal_sets,
    padded,
    short_loops,
    stacked,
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
# message (with the copy to go back to, and the inner tables), and for the indices behind a projection.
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
    outer_regions: Ints  # A row for each, as in `structure.regions`.
    inner_regions: Ints
    cells: Cells
    inner: Inner
    links: Projections  # A message's table for each link between an inner region and an outer one.
    factors: Projections
    variables: Projections
    # The least counting numbers that were found to leave the free energy convex.
    convex_numbers: Floats


def plan_for(
    model: Graph, regions: Sequence[Ints] | None, loop_length: int | None, reserve: Callable[[float], None]
) -> Plan:
    """Plan on the user's regions, or loops, or both. With neither, take the longest loops that are affordable."""
    progress.report("Finding regions")
    graph, counts = hypergraph_of(model), model.variables.counts
    given = [np.unique(region[counts[region] > 1]) for region in regions or ()]
    for region in sorted(given, key=len)[-1:]:
        _check_cells(_sizes(region[np.newaxis], counts), Allowance(0, reserve))
    # Those of the factors, and then one for each variable.
    scopes = stacked(padded(np.diff(graph.starts), graph.members), np.arange(len(counts))[:, np.newaxis])
    asked = padded(np.array([*map(len, given)], int), np.concatenate([np.empty(0, int), *given]))
    sets = stacked(np.sort(_joining(scopes, counts), axis=1), asked)
    firsts, places = distinct(sets)
    sets = sets[firsts]
    steps = _STEPS + _STEPS_A_MEMBER * np.count_nonzero(sets != PAST)
    is_asked = regions is not None or loop_length is not None
    lengths = [loop_length or 0] if is_asked else [_USUAL_LENGTH, 3, 0]
    for length in lengths:
        is_last = length == lengths[-1]
        allowance = Allowance(steps * (_PATIENCE if is_last else 1), reserve)
        try:
            allowance.hold(_PROJECTION_BYTES * len(scopes))
            outer, homes = maximal_sets(stacked(sets, short_loops(sets, length, allowance)), allowance)
            if not is_last and not _is_affordable(outer, sets, counts):
                continue
            inner = inner_regions(outer, allowance)
        except TooDenseError:
            continue
        choice = "" if length == lengths[0] else f" on loops of {length}" if length else " on factor scopes"
        return _lay_out(f"double loop{choice}", outer, inner, scopes, homes[places[: len(scopes)]], counts, allowance)
    raise TooLargeError(
        "The regions of this model overlap in too many ways to list. Pass a smaller loop_length (0 takes the "
        "factor scopes alone) or regions= that overlap less, or try the method 'bp'."
    )


def _shapes(sets: Ints, counts: Ints) -> Ints:
    """The states of each variable of each set, and then ones."""
    return np.append(counts, np.int32(1)).take(sets, mode="clip")


def _joining(scopes: Ints, counts: Ints) -> Ints:
    """A variable that has a single state joins nothing, so it is left out."""
    return np.where(_shapes(scopes, counts) > 1, scopes, PAST)


def _sizes(sets: Ints, counts: Ints) -> Floats:
    with np.errstate(over="ignore"):
        return np.minimum(_shapes(sets, counts).prod(axis=1, dtype=float), 2.0**900)


def _check_cells(sizes: Floats, allowance: Allowance) -> None:
    allowance.hold(_OUTER_BYTES * float(sizes.sum()))
    if sizes.max(initial=0) >= 2**31:
        raise TooLargeError("A region's table must have under 2^31 cells. Pass smaller regions=.")


def _is_affordable(outer: Ints, scopes: Ints, counts: Ints) -> bool:
    cells, scope_cells = (float(_sizes(each, counts).sum()) for each in (outer, scopes))
    return len(outer) <= _REGIONS_A_SCOPE * len(scopes) and cells <= _CELLS + _CELLS_A_CELL * scope_cells


def _lay_out(
    solver: str, outer: Ints, inner: InnerRegions, scopes: Ints, homes: Ints, counts: Ints, allowance: Allowance
) -> Plan:
    sizes = _sizes(outer, counts)
    _check_cells(sizes, allowance)
    # The holders that consistency needs make a junction tree a tree. A large counting number is spread over more
    # of them, or the updates would overshoot.
    linked = np.minimum(np.maximum(inner.needed, 1 + np.abs(inner.counting_numbers)), np.diff(inner.starts))
    linked *= (inner.counting_numbers != 0) | (inner.needed > 1)
    order, convex_numbers = _along_a_forest(inner, linked, len(outer))
    sets, linked, counting_numbers = inner.sets[order], linked[order], inner.counting_numbers[order].astype(float)
    projector, first_variable = _Projector(outer, counts, allowance), len(scopes) - len(counts)
    links = projector.project(inner.holders[runs(inner.starts[order], linked)], sets.repeat(linked, axis=0))
    allowance.hold(_MESSAGE_BYTES * float(links.starts[-1]) + _PROJECTION_BYTES * len(links.outer))
    factors = projector.project(homes[:first_variable], scopes[:first_variable])
    variables = projector.project(homes[first_variable:], scopes[first_variable:, :1])
    allowance.hold(16.0 * (factors.starts[-1] + variables.starts[-1]))
    return Plan(
        solver,
        outer,
        sets,
        Cells(starts_of(sizes.astype(int)), np.concatenate(projector.cell_maps)),
        Inner(starts_of(_sizes(sets, counts).astype(int)), starts_of(linked), counting_numbers),
        links,
        factors,
        variables,
        convex_numbers,
    )


class _Linked(NamedTuple):
    """The links, from each end."""

    first_holders: Ints
    holders: Ints
    first_insides: Ints
    insides: Ints


def _along_a_forest(inner: InnerRegions, linked: Ints, outer_count: int) -> tuple[Ints, Floats]:
    """Order the inner regions that have links breadth first, and find how much of each counting number can stay.

    An outer region's entropy less that of a region inside it is concave. So each outer region that is
    reached through an inner one pays for one unit of its negative counting number. On a junction tree all are paid.
    """
    holders, regions = inner.holders[runs(inner.starts[:-1], linked)], np.arange(len(linked)).repeat(linked)
    first_insides = starts_of(np.bincount(holders, minlength=outer_count))
    graph = _Linked(starts_of(linked), holders, first_insides, regions[holders.argsort(kind="stable")])
    order, kept = np.empty(np.count_nonzero(linked), np.int64), np.full(len(linked), math.nan)
    space = np.zeros(outer_count, bool), np.empty(outer_count, np.int64)
    _pay.sized(10 * len(holders))(graph, inner.counting_numbers, *space, order, kept)
    return order, kept[order]


@kernel
def _pay(graph: _Linked, numbers: Ints, is_reached: Flags, queue: Ints, order: Ints, kept: Floats) -> None:
    root = queued = placed = 0
    for turn in range(len(queue)):
        if turn == queued:
            while is_reached[root]:
                root += 1
            is_reached[root], queue[queued], queued = True, root, queued + 1
        for region in graph.insides[graph.first_insides[queue[turn]] : graph.first_insides[queue[turn] + 1]]:
            if math.isnan(kept[region]):
                kept[region], order[placed], placed = max(numbers[region], 0), region, placed + 1
                for holder in graph.holders[graph.first_holders[region] : graph.first_holders[region + 1]]:
                    if kept[region] > numbers[region] and not is_reached[holder]:
                        is_reached[holder], queue[queued], queued = True, holder, queued + 1
                        kept[region] -= 1


class _Projector:
    """Makes projections, and one cell map for each shape of them."""

    def __init__(self, outer: Ints, counts: Ints, allowance: Allowance) -> None:
        self._members, self._shapes, self._allowance = Members(outer), _shapes(outer, counts), allowance
        self._shape_numbers = distinct(self._shapes)[1]
        self._known: dict[tuple[tuple[int, ...], tuple[int, ...]], tuple[int, int]] = {}
        self._mapped = 0
        self.cell_maps: list[Ints] = [np.empty(0, np.int32)]

    def project(self, holders: Ints, scopes: Ints) -> Projections:
        """Lay out tables, each given as an outer region and a scope in any order."""
        axes, (rows, columns) = np.full(scopes.shape, -1), np.nonzero(scopes != PAST)
        axes[rows, columns] = self._members.places(holders[rows], scopes[rows, columns])
        firsts, places = distinct(np.column_stack([self._shape_numbers[holders], axes + 1]))
        maps = []
        for shape, own in zip(self._shapes[holders[firsts]].tolist(), axes[firsts].tolist(), strict=True):
            key = tuple(count for count in shape if count > 1), tuple(axis for axis in own if axis >= 0)
            if key not in self._known:
                self._known[key] = self._add_map(*key)
            maps.append(self._known[key])
        patterns, sizes = np.array(maps, np.int64).reshape(-1, 2).T
        return Projections(holders.astype(np.int64), patterns[places], starts_of(sizes[places]))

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
