"""The local and pairwise Markov statements: independences that can be read straight off a graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph
from sumprod.structure.incidence import Incidence
from sumprod.structure.outline import indexed_outline_of, names_of, neighbours_of


class Statement(NamedTuple):
    """`first` is independent of `second` once `given` is observed. `independent(model, *statement)` is true."""

    first: list[str]
    second: list[str]
    given: list[str]

    def __str__(self) -> str:
        given = f" given {', '.join(self.given)}" if self.given else ""
        return f"{', '.join(self.first)} is independent of {', '.join(self.second)}{given}"


def local_statements(model: Graph) -> Iterator[Statement]:
    """Give a statement for each variable in turn, unless there is nothing for it to be independent of.

    In a Bayesian network a variable is independent of its other non-descendants given its parents. In the other kinds
    it is independent of all the rest given its neighbours.

    Examples
    --------
    >>> net = BayesianNetwork()
    >>> _ = net.add("a", 2), net.add("b", 2, parents=["a"]), net.add("c", 2, parents=["b"])
    >>> [str(statement) for statement in local_statements(net)]
    ['c is independent of a given b']
    """
    return (
        Statement([model.variables[variable]], _names(model, rest), _names(model, near))
        for variable, near, rest in _divisions(model, indexed_outline_of(model))
        if rest.any()
    )


def pairwise_statements(model: Graph) -> Iterator[Statement]:
    """Give one statement for each pair of variables with no edge between them.

    In a Bayesian network the two are independent given the other non-descendants of the one that is later in
    `topological_order`. In the other kinds they are independent given all the rest.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.MarkovNetwork()
    >>> net.add_edges(sp.grid_edges(net.add_variables("x", 3, states=2)))
    >>> list(pairwise_statements(net))
    [Statement(first=['x[2]'], second=['x[0]'], given=['x[1]'])]
    """
    return _pairwise(model, indexed_outline_of(model))


def _pairwise(model: Graph, graph: Incidence) -> Iterator[Statement]:
    ids = np.arange(len(graph.factor_starts) - 1)
    rank = np.argsort(model.topological_order()) if isinstance(model, BayesianNetwork) else ids
    for variable, near, rest in _divisions(model, graph):
        for other in np.flatnonzero(rest & (rank < rank[variable])).tolist():
            given = _names(model, (near | rest) & (ids != other))
            yield Statement([model.variables[variable]], [model.variables[other]], given)


def _divisions(model: Graph, graph: Incidence) -> Iterator[tuple[int, Flags, Flags]]:
    """Each variable, its parents or neighbours, and the variables from which those separate it."""
    count, directed = len(graph.factor_starts) - 1, isinstance(model, BayesianNetwork)
    parents: list[list[int]] = [[] for _ in range(count)]
    children: list[list[int]] = [[] for _ in range(count)]
    for parent, child in model.edge_ids().tolist() if isinstance(model, BayesianNetwork) else ():
        parents[child].append(parent)
        children[parent].append(child)
    for variable in range(count):
        near = np.zeros(count, bool)
        near[parents[variable] if directed else neighbours_of(graph, [variable])] = True
        yield variable, near, ~(near | _with_descendants(variable, children))


def _with_descendants(variable: int, children: list[list[int]]) -> Flags:
    found, waiting = np.zeros(len(children), bool), [variable]
    while waiting:
        member = waiting.pop()
        if not found[member]:
            found[member] = True
            waiting += children[member]
    return found


def _names(model: Graph, chosen: Flags) -> list[str]:
    return names_of(model, np.flatnonzero(chosen))
