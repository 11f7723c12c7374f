"""Region graphs: overlapping sets of variables, counted so that each variable and each factor counts once.

Sets are the rows of an array: ids in rising order, and then `PAST` to fill the row. Dense graphs have too many loops
and intersections to list, so every search here draws on an `Allowance`.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints, runs, starts_of
from sumprod.errors import TooLargeError
from sumprod.runtime import kernel, wide

PAST = np.iinfo(np.int32).max

# For each entry of an array of sets: its copies, and the indices that sort and search it.
_ENTRY_BYTES = 32
_STEPS_AT_ONCE = 1 << 17


class TooDenseError(TooLargeError):
    """A search for regions used up its steps."""


class Allowance:
    """Counts a search's steps against a limit, and tells `reserve` how many bytes it holds in all."""

    def __init__(self, steps: float, reserve: Callable[[float], None] = lambda size: None) -> None:
        self._steps, self._reserve, self._bytes = steps, reserve, 0.0

    def spend(self, steps: float) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooDenseError("The regions overlap in too many ways to list.")

    def hold(self, size: float) -> None:
        self._bytes += size
        self._reserve(self._bytes)


class InnerRegions(NamedTuple):
    """The intersections of outer regions, largest first."""

    sets: Ints
    counting_numbers: Ints  # One, less those of all regions that contain it. An outer region's is one.
    starts: Ints  # The outer regions `holders[starts[r]:starts[r + 1]]` contain region r.
    holders: Ints
    # So many of the first holders stand for all: each other one agrees with one of them through larger regions.
    needed: Ints


def padded(lengths: Ints, members: Ints) -> Ints:
    """Runs of ids that lie end to end, as rows in the same order."""
    rows = np.full((len(lengths), lengths.max(initial=1)), PAST, np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, np.newaxis]] = members
    return rows


def stacked(*arrays: Ints) -> Ints:
    """The rows of several arrays in one."""
    rows = np.full((sum(map(len, arrays)), max(each.shape[1] for each in arrays)), PAST, np.int32)
    for own, each in zip(np.split(rows, np.cumsum([len(each) for each in arrays])), arrays, strict=False):
        own[:, : each.shape[1]] = each
    return rows


def distinct(rows: Ints) -> tuple[Ints, Ints]:
    """Where each different row first comes, in sorted order, and each row's place among those."""
    keys, base = np.zeros(len(rows), np.int64), int(rows.max(where=rows != PAST, initial=0)) + 2
    for column in rows.T:
        if keys.max(initial=0) >= (1 << 62) // base:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + np.minimum(column, base - 1)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def as_tuples(sets: Ints) -> list[tuple[int, ...]]:
    return [tuple(row[:length]) for row, length in zip(sets.tolist(), _lengths(sets).tolist(), strict=True)]


class Members:
    """The members of some sets, in a form that can be searched."""

    def __init__(self, sets: Ints) -> None:
        self.owners, columns = np.nonzero(sets != PAST)
        self.ids, self.starts = sets[self.owners, columns], starts_of(_lengths(sets))
        self._keys = np.append(_keys(self.owners, self.ids), np.iinfo(np.int64).max)

    def places(self, owners: Ints, ids: Ints) -> Ints:
        """Where each id comes in the set beside it, or -1."""
        keys = _keys(owners, ids)
        found = self._keys.searchsorted(keys)
        return np.where(self._keys[found] == keys, found - self.starts[owners], -1)


def short_loops(scopes: Ints, length: int, allowance: Allowance) -> Ints:
    """The variables of each loop of 3 to `length` variables, where variables that share a scope are neighbours.

    As in libDAI, a path closes as soon as it can. So a loop counts only if one of its variables has no chord.

    >>> short_loops(np.array([(0, 1), (1, 2), (2, 3), (0, 3), (3, 4)]), 4, Allowance(1000)).tolist()
    [[0, 1, 2, 3]]
    """
    loops: list[Ints] = [np.empty((0, 1), np.int32)]
    edges = _loopy_core(scopes, allowance) if length >= 3 else np.empty((0, 2), np.int32)
    degrees, keys = np.bincount(edges[:, 0]), _keys(*edges.T)
    starts, pending = starts_of(degrees), [edges]

    def are_joined(one: Ints, other: Ints) -> Flags:
        wanted = _keys(one, other)
        return keys.take(keys.searchsorted(wanted), mode="clip") == wanted

    while pending:
        paths = pending.pop()
        roots, tips = paths[:, 0], paths[:, -1]
        # Looking from the end with fewer neighbours keeps a hub cheap.
        near, far = np.where(degrees[tips] < degrees[roots], (tips, roots), (roots, tips))
        for rows, places in _expanded(starts[near], degrees[near], allowance):
            # Each loop would be met in both directions.
            rises = edges[places, 1] > paths[rows, 1]
            rows, lasts = rows[rises], edges[places[rises], 1]
            closes = are_joined(far[rows], lasts)
            found = np.sort(np.column_stack([paths[rows[closes]], lasts[closes]]), axis=1)
            loops.append(found[distinct(found)[0]])
            allowance.hold(_ENTRY_BYTES * loops[-1].size)
        for rows, places in _expanded(starts[tips], degrees[tips], allowance) if paths.shape[1] + 1 < length else ():
            steps = edges[places, 1]
            is_new = ~are_joined(roots[rows], steps)
            for column in paths.T[:-1]:
                is_new &= column[rows] != steps
            if is_new.any():
                pending.append(np.column_stack([paths[rows[is_new]], steps[is_new]]))
                allowance.hold(pending[-1].nbytes)
        allowance.hold(0 if paths is edges else -paths.nbytes)
    found = stacked(*loops)
    return found[distinct(found)[0]]


def _loopy_core(scopes: Ints, allowance: Allowance) -> Ints:
    """The edges in both directions, sorted, once the trees that hang off the loops are cut away."""
    members, lengths = Members(scopes), _lengths(scopes)
    allowance.spend(len(members.ids))
    allowance.hold(_ENTRY_BYTES * float(lengths @ (lengths - 1)))
    counts = lengths[members.owners]
    ends = members.ids.repeat(counts), members.ids[runs(members.starts[members.owners], counts)]
    keys = np.sort(_keys(*ends)[ends[0] != ends[1]])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    edges = np.stack([keys >> 32, keys & PAST], axis=1).astype(np.int32)
    degrees = np.bincount(edges[:, 0])
    _cut_trees.sized(5 * len(edges))(starts_of(degrees), edges[:, 1].copy(), degrees)
    return edges[(degrees[edges[:, 0]] > 1) & (degrees[edges[:, 1]] > 1)]


@kernel
def _cut_trees(starts: Ints, neighbours: Ints, degrees: Ints) -> None:
    for first in range(len(degrees)):
        leaf = first
        while degrees[leaf] == 1:
            degrees[leaf] = 0
            for other in neighbours[starts[leaf] : starts[leaf + 1]]:
                if degrees[other]:
                    leaf = wide(other)
            degrees[leaf] -= 1


def maximal_sets(sets: Ints, allowance: Allowance) -> tuple[Ints, Ints]:
    """The sets that no other contains, largest first, and for every set the place of one of those that holds it.

    The empty set is kept as one of its own, since constants need a home even where there are no variables.

    >>> [each.tolist() for each in maximal_sets(np.array([(1, PAST), (0, 1), (0, 1)]), Allowance(1000))]
    [[[0, 1]], [0, 0, 0]]
    """
    allowance.hold(_ENTRY_BYTES * sets.size)
    firsts, places = distinct(sets)
    sets = sets[firsts]
    kept, homes, lengths = sets[:0], np.full(len(sets), -1), _lengths(sets)
    # Sets of one size cannot hold each other, and comparing them would be quadratic on dense graphs.
    for length in np.unique(lengths)[::-1]:
        own = np.flatnonzero(lengths == length)
        for rows, holders in _containing(sets[own, :length], kept, allowance):
            rows, earliest = np.unique(rows, return_index=True)
            homes[own[rows]] = holders[earliest]
        own = own[homes[own] < 0]
        homes[own], kept = len(kept) + np.arange(len(own)), np.concatenate([kept, sets[own]])
    return kept, homes[places]


def inner_regions(outer: Ints, allowance: Allowance) -> InnerRegions:
    """All intersections of maximal sets, with their Moebius counting numbers.

    Each is grown from a smaller one by one variable. No two outer regions are compared, so a hub costs linear time.

    >>> inner = inner_regions(np.array([(0, 1, 2), (1, 2, 3), (2, 4, PAST)]), Allowance(1000))
    >>> as_tuples(inner.sets), inner.counting_numbers.tolist()
    ([(1, 2), (2,)], [-1, -1])
    """
    members, levels = Members(outer), []
    fresh: Ints = np.full((1, outer.shape[1]), PAST, np.int32)
    known, counts, holders = fresh, np.array([len(outer)]), np.arange(len(outer))
    while len(fresh):
        regions = np.arange(len(fresh)).repeat(counts)
        shared, sizes = _sharing(fresh, regions, holders, members, allowance)
        leads = _leaders(len(holders), shared, sizes)
        levels.append((counts, holders[np.lexsort((~leads, regions))], np.bincount(regions[leads], None, len(fresh))))
        larger = _intersections(outer, members, holders[shared], sizes)
        firsts = distinct(np.concatenate([known, larger]))[0] - len(known)
        new = firsts[firsts >= 0]
        fresh, counts, holders = larger[new], sizes[new], holders[shared[runs(starts_of(sizes)[new], sizes[new])]]
        known = np.concatenate([known, fresh])

    counts, holders, needed = (np.concatenate(each) for each in zip(*levels, strict=True))
    # The empty set, from which all were grown, comes last and is left out.
    order = np.argsort(-_lengths(known), kind="stable")[:-1]
    sets, holders, counts = known[order], holders[runs(starts_of(counts)[order], counts[order])], counts[order]
    numbers, lengths = 1 - counts, _lengths(sets)
    for length in np.unique(lengths)[::-1]:
        own = np.flatnonzero(lengths == length)
        for rows, above in _containing(sets[own, :length], sets[: own[0]], allowance):
            np.subtract.at(numbers, own[rows], numbers[above])
    return InnerRegions(sets, numbers, starts_of(counts), holders, needed[order])


def _sharing(sets: Ints, regions: Ints, holders: Ints, outer: Members, allowance: Allowance) -> tuple[Ints, Ints]:
    """Group the pairs of a region and a holder by each further variable that two or more of those holders have.

    Gives the groups' pairs end to end, and their sizes.
    """
    lengths = np.diff(outer.starts)[holders]
    allowance.spend(float(lengths.sum()))
    allowance.hold(_ENTRY_BYTES * float(lengths.sum()))
    pairs, ids = np.arange(len(holders)).repeat(lengths), outer.ids[runs(outer.starts[holders], lengths)]
    is_further = Members(sets).places(regions[pairs], ids) < 0
    pairs, keys = pairs[is_further], _keys(regions[pairs], ids)[is_further]
    order = np.argsort(keys, kind="stable")
    sizes = np.diff(np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1)))
    return pairs[order][(sizes > 1).repeat(sizes)], sizes[sizes > 1]


def _intersections(outer: Ints, members: Members, holders: Ints, sizes: Ints) -> Ints:
    """The variables that all the outer regions of each group have."""
    starts = starts_of(sizes)[:-1]
    common, others = outer[holders[starts]], np.delete(holders, starts)
    groups = np.arange(len(sizes)).repeat(sizes - 1)
    for column in common.T:
        tested = np.flatnonzero(column[groups] != PAST)
        column[groups[tested[members.places(others[tested], column[groups[tested]]) < 0]]] = PAST
    return np.sort(common, axis=1)


def _leaders(count: int, members: Ints, sizes: Ints) -> Flags:
    """Mark the first of each part that overlapping groups join."""
    roots, starts = np.arange(count), starts_of(sizes)[:-1]
    while (
        len(members) and ((least := np.minimum.reduceat(roots[members], starts).repeat(sizes)) < roots[members]).any()
    ):
        np.minimum.at(roots, roots[members], least)
        while (roots[roots] < roots).any():
            roots = roots[roots]
    return roots == np.arange(count)


def _containing(small: Ints, large: Ints, allowance: Allowance) -> Iterator[tuple[Ints, Ints]]:
    """The pairs of a small set, all of which have one size, and a large one that holds it."""
    if not small.size or not large.size:
        return
    members = Members(large)
    counts, owners = np.bincount(members.ids, None, small.max() + 1), members.owners[members.ids.argsort(kind="stable")]
    rarest = small[np.arange(len(small)), counts[small].argmin(axis=1)]
    for rows, places in _expanded(starts_of(counts)[rarest], counts[rarest], allowance):
        holders = owners[places]
        for column in small.T if small.shape[1] > 1 else ():
            holds = members.places(holders, column[rows]) >= 0
            rows, holders = rows[holds], holders[holds]
        yield rows, holders


def _expanded(starts: Ints, lengths: Ints, allowance: Allowance) -> Iterator[tuple[Ints, Ints]]:
    """Each place of some runs, beside its run's number. They cost a step each, and come in pieces of whole runs."""
    ends = starts_of(lengths)
    allowance.spend(float(ends[-1]))
    cuts = np.unique([*ends.searchsorted(np.arange(0, ends[-1], _STEPS_AT_ONCE)), len(lengths)])
    for first, stop in itertools.pairwise(cuts):
        yield np.arange(first, stop).repeat(lengths[first:stop]), runs(starts[first:stop], lengths[first:stop])


def _keys(high: Ints, low: Ints) -> Ints:
    return high.astype(np.int64) << 32 | low


def _lengths(sets: Ints) -> Ints:
    return np.count_nonzero(sets != PAST, axis=1)
