"""A model as the structure questions see it: scopes and edges, with no numbers and no counts of states."""

from collections.abc import Iterable

import numpy as np

from sumprod.algebra.arrays import Ints, runs, starts_of
from sumprod.errors import QueryError
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import AnyGraph, Graph, MarkovNetwork
from sumprod.runtime.memory import check_room
from sumprod.structure.hypergraph import Hypergraph, hypergraph_of
from sumprod.structure.incidence import Incidence, incidence_of

# Bytes for each edge, at the peak of the work: in arrays, and in Python's sets or NetworkX's dictionaries.
ARRAY_EDGE, OBJECT_EDGE = 80, 600


def check_model(model: object) -> None:
    """Raise unless this is a model. A Bayesian network may lack tables, but may have no directed cycle."""
    if not isinstance(model, Graph):
        raise QueryError(f"This needs a model, not a {type(model).__name__}. sp.read(path) loads one from a file.")
    if isinstance(model, BayesianNetwork):
        model.topological_order()


def outline_of(model: Graph) -> Hypergraph:
    """A model's scopes, and then a Markov network's edges that have no potential.

    Every variable gets two states, since a hypergraph leaves out those with one.
    """
    check_model(model)
    return model.remembered(_outline)


def indexed_outline_of(model: Graph) -> Incidence:
    """The same scopes, and those that each variable is in."""
    check_model(model)
    return model.remembered(_indexed_outline)


def _indexed_outline(model: Graph) -> Incidence:
    return incidence_of(outline_of(model))


def _outline(model: Graph) -> Hypergraph:
    graph = hypergraph_of(model)._replace(sizes=np.full(len(model.variables), 2, np.int32))
    if isinstance(model, MarkovNetwork) and len(edges := model.bare_edge_ids()):
        lengths = np.append(np.diff(graph.starts), np.full(len(edges), 2))
        return with_scopes(graph, lengths, np.append(graph.members, edges))
    return graph


def with_scopes(graph: Hypergraph, lengths: Ints, members: Ints) -> Hypergraph:
    """The same variables with other scopes, which are laid end to end in `members`."""
    return Hypergraph(graph.sizes, starts_of(lengths), members.astype(np.int32).ravel(), np.arange(len(lengths)))


def reserve_pairs(starts: Ints, pair_bytes: int, purpose: str) -> None:
    """Raise unless there is room for each pair of members of each run."""
    lengths = np.diff(starts).astype(float)
    pairs = float((lengths * (lengths - 1)).sum() / 2)
    check_room(pairs * pair_bytes, None, f"{purpose}, with up to {pairs:,.0f} edges")


def pairs_within(starts: Ints) -> tuple[Ints, Ints]:
    """The earlier and the later place of each pair that lies within one run.

    >>> [places.tolist() for places in pairs_within(np.array([0, 1, 4]))]
    [[1, 1, 2], [2, 3, 3]]
    """
    places = np.arange(starts[-1])
    later = np.repeat(starts[1:], np.diff(starts)) - places - 1
    return np.repeat(places, later), runs(places + 1, later)


def edges_of(graph: Hypergraph, edge_bytes: int = ARRAY_EDGE) -> Ints:
    """Each pair of variables that share a scope, once, as a row with the lesser id first."""
    reserve_pairs(graph.starts, edge_bytes, "the undirected graph")
    one, other = (graph.members[places].astype(np.int64) for places in pairs_within(graph.starts))
    keys = np.unique(np.minimum(one, other) << 32 | np.maximum(one, other))
    return np.stack(np.divmod(keys, 1 << 32), axis=1)


def neighbours_of(graph: Incidence, variables: Iterable[int]) -> list[int]:
    """The other variables that share a scope with one of these, in rising order."""
    chosen = set(variables)
    factors = _joined(graph.factors, graph.factor_starts, chosen)
    return sorted(_joined(graph.members, graph.starts, factors) - chosen)


def _joined(items: Ints, starts: Ints, rows: Iterable[int]) -> set[int]:
    return set().union(*[items[starts[row] : starts[row + 1]].tolist() for row in rows])


def names_of(model: Graph, variables: Iterable[int] | Ints) -> list[str]:
    return model.variables.names_at(np.fromiter(variables, np.int64))


def with_variables_of(model: Graph, kind: type[AnyGraph]) -> AnyGraph:
    """A model with the same name, variables and info, and nothing that joins them."""
    twin = kind(model.name)
    twin.variables, twin._info = model.variables.copy(), model._info.copy()
    return twin


def network_of(model: Graph, graph: Hypergraph) -> MarkovNetwork:
    """A model's variables with the edges of a hypergraph, and no potentials."""
    network = with_variables_of(model, MarkovNetwork)
    network.add_edges(edges_of(graph))
    return network
