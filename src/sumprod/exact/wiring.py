"""A model's structure as the kernel over rows reads it."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.structure.hypergraph import Hypergraph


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
