"""Choosing the part of a large model that is drawn."""

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import incidence_of
from sumprod.structure.outline import neighbours_of, with_scopes


def with_pairs(count: int, pairs: Ints) -> Hypergraph:
    """The graph that has these edges among so many nodes."""
    bare = Hypergraph(np.full(count, 2, np.int32), np.zeros(1, np.int64), np.empty(0, np.int32), np.arange(0))
    return with_scopes(bare, np.full(len(pairs), 2), pairs)


def busiest(graph: Hypergraph) -> int:
    """The node in the most scopes. Among equals it is the middle one by id, which tends to lie far from a border."""
    degrees = np.bincount(graph.members, minlength=len(graph.sizes))
    equals = np.flatnonzero(degrees == degrees.max())
    return int(equals[int(0.618 * len(equals))])


def nearest(graph: Hypergraph, seeds: list[int], most: int, radius: int | None) -> list[int]:
    """The seeds, and then ring after ring of their neighbours, up to `most` nodes in all. They come in rising order."""
    chosen, incidence = list(dict.fromkeys(seeds))[:most], incidence_of(graph)
    for _ in range(most if radius is None else min(radius, most)):
        ring = neighbours_of(incidence, chosen)[: most - len(chosen)]
        if not ring:
            break
        chosen += ring
    return sorted(chosen)
