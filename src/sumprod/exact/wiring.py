"""The arrays that the kernel over rows reads and writes."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records, starts_of
from sumprod.structure.hypergraph import Hypergraph

LANES = 64
# In place of a state. A barren blank is one that nothing observed or asked about descends from.
BLANK, BARREN = -1, -2
# In place of a row's total: its cliques do not fit the workspace. A NaN says that its numbers left the range.
TOO_LARGE = math.inf
# With rows of lanes a power of two apart, one lane's numbers would crowd a few sets of the cache.
_PADDING = 16

_PLACES = ("variable", "clique", "cells", "axes", "axes_end", "places", "message_places", "places_end")
BUCKET = np.dtype([*((name, np.uint32) for name in _PLACES), ("sibling", np.int32), ("wanted", np.int32)])


class Wiring(NamedTuple):
    """A model's structure, with variables numbered by their turns. All are uint32, which needs no test of sign."""

    ids: Ints
    sizes: Ints
    starts: Ints  # Of each factor in `members` and `strides`.
    members: Ints
    strides: Ints
    link_starts: Ints  # Of each variable in `link_factors` and `link_strides`.
    link_factors: Ints
    link_strides: Ints


class Entries(NamedTuple):
    """All tables end to end, with no potential above one."""

    first_cells: Ints  # Of each factor.
    values: Floats  # In the semiring's form.
    logs: Floats


class Task(NamedTuple):
    """What is wanted of each row."""

    blank_codes: Ints  # What each variable is when it is not observed.
    upwards: Ints  # A Bayesian network's factors with children before parents, or none if nothing may be barren.
    # The variables that have no zero in any factor, if a total need only tell whether its row is possible.
    harmless: Ints
    targets: Ints
    columns: Ints  # Where each variable's belief goes in a row of them, or -1.
    first_chosen: int  # Variables from this turn on are maximised over, and not summed.
    rehearsal: bool  # Do no arithmetic, and give each row's estimated nanoseconds as its total.


class Rows(NamedTuple):
    """The rows and their answers. Those that are not wanted are empty."""

    observed: Ints
    weights: Floats
    totals: Floats
    beliefs: Floats
    choices: Ints  # The targets' best states.
    counts: Floats  # Each entry's belief, summed over rows by their weights.

    def part(self, rows: slice | Ints) -> "Rows":
        """Some rows, with the same counts, in the one layout that the kernel is compiled for."""
        observed = np.require(self.observed[rows], np.int32, ["C", "W"])
        weights = self.weights[rows] if len(self.weights) else self.weights
        return Rows(observed, weights, self.totals[rows], self.beliefs[rows], self.choices[rows], self.counts)


class Space(NamedTuple):
    states: Ints  # (variables, lanes)
    cells: Ints  # (factors, lanes): the cell of the observed states, with blanks at their first.
    homes: Ints  # (factors, lanes): the bucket.
    gathered: Floats  # A number for each lane.
    buckets: Records
    blanks: Ints  # One lane's, in turn.
    inboxes: Ints  # The last bucket whose message waits for each variable, or -1.
    steps: Ints  # Zero for each variable, except while a term's strides are looked up in it.
    narrow: Ints  # The links of a bucket's factors that have no other blank.
    broad: Ints  # Its other factors.
    axes: Ints  # Each clique's variables, fastest first. The bucket's own is the first.
    places: Ints  # For each term of each clique, the entry that each cell reads.
    values: Floats  # Each clique, and then its message.
    flows: Floats  # Beside each message, the belief of its separator.


def wiring_of(graph: Hypergraph, order: Ints) -> Wiring:
    """Number a whole model's variables by their turns in an order that holds them all."""
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order))
    lengths, members = np.diff(graph.starts), turns[graph.members]
    factors, strides = np.arange(len(lengths)).repeat(lengths), np.ones(len(members), np.int64)
    for back in range(2, int(lengths.max(initial=0)) + 1):
        places = graph.starts[1:][lengths >= back] - back
        strides[places] = strides[places + 1] * graph.sizes[graph.members[places + 1]]
    links, link_starts = members.argsort(kind="stable"), starts_of(np.bincount(members, minlength=len(order)))
    parts = (order, graph.sizes[order], graph.starts, members, strides, link_starts, factors[links], strides[links])
    return Wiring(*(part.astype(np.uint32) for part in parts))


def make_space(wiring: Wiring, lanes: int, cells: int) -> Space:
    variables, factors, lanes = len(wiring.ids), len(wiring.starts) - 1, lanes + _PADDING
    links = int(np.diff(wiring.link_starts).max(initial=0)) + 1
    return Space(
        states=np.empty((variables, lanes), np.int32),
        cells=np.empty((factors, lanes), np.uint32),
        homes=np.empty((factors, lanes), np.int32),
        gathered=np.empty(lanes),
        buckets=np.empty(variables, BUCKET),
        blanks=np.empty(variables + 1, np.uint32),
        inboxes=np.empty(variables, np.int32),
        steps=np.zeros(variables, np.uint32),
        narrow=np.empty(links, np.uint32),
        broad=np.empty(links, np.uint32),
        axes=np.empty(cells + variables + 1, np.uint32),
        places=np.empty(cells, np.uint32),
        values=np.empty(cells),
        flows=np.empty(cells),
    )


def space_bytes(graph: Hypergraph, lanes: int) -> float:
    """What a `Space` takes besides its cells."""
    return (lanes + _PADDING) * (4.0 * len(graph.sizes) + 8 * len(graph.factors)) + 64.0 * len(graph.sizes)
