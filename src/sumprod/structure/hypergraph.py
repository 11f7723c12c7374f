"""The structure of a model as flat arrays, with no numbers."""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.model.graphs import Graph


class Hypergraph(NamedTuple):
    """Variables, and the scopes of the factors that join them.

    A variable with fewer than two states joins nothing, and a factor that is not in `factors` is left out.
    So evidence and pruning change only `sizes` and `factors`.
    """

    sizes: Ints  # int32: each variable's number of states.
    starts: Ints  # int64: the scope of factor f is members[starts[f]:starts[f + 1]].
    members: Ints  # int32
    factors: Ints  # int64


def hypergraph_of(model: Graph) -> Hypergraph:
    """Lay out a model's scopes. Factors are numbered in the order of their groups and rows."""
    scopes = [group.scopes for group in model.factors]
    shapes = np.array([each.shape for each in scopes], np.int64).reshape(-1, 2)
    starts = starts_of(shapes[:, 1].repeat(shapes[:, 0]))
    members = np.concatenate(scopes, axis=None) if scopes else np.empty(0, np.int32)
    return Hypergraph(model.variables.counts.copy(), starts, members, np.arange(len(starts) - 1))


def with_scope(graph: Hypergraph, scope: Ints) -> Hypergraph:
    """Add one factor, which gets the next number."""
    return Hypergraph(
        graph.sizes,
        np.append(graph.starts, graph.starts[-1] + len(scope)),
        np.append(graph.members, scope.astype(np.int32)),
        np.append(graph.factors, len(graph.starts) - 1),
    )
