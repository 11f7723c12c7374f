"""Models to and from pgmpy."""

import itertools
from typing import Any

import numpy as np

from sumprod.errors import ModelError, listing
from sumprod.exchange.common import check_model, info_of, merged_tables, named_tables, refusal
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import FactorGraph, Graph, Info, MarkovNetwork
from sumprod.runtime.packages import require


def from_pgmpy(model: Any) -> Any:
    """Copy a model from pgmpy.

    Parameters
    ----------
    model
        A `DiscreteBayesianNetwork`, `DiscreteMarkovNetwork` or `FactorGraph`. Its labels become `str(label)`.
        The attributes `title`, `comment` and `position` of a node become its `info`.

    Returns
    -------
    A `BayesianNetwork`, `MarkovNetwork` or `FactorGraph`. Parents are in the order of each CPD's evidence.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> sp.exchange.from_pgmpy(sp.exchange.to_pgmpy(net)).table("rain").tolist()
    [0.8, 0.2]
    """
    models = require("pgmpy.models")
    # A functional network is a subclass of the discrete one, but has no tables.
    if isinstance(model, models.DiscreteBayesianNetwork) and not isinstance(model, models.FunctionalBayesianNetwork):
        return _from_directed(model)
    if not isinstance(model, models.DiscreteMarkovNetwork | models.FactorGraph):
        raise refusal("from_pgmpy", model, "pgmpy's DiscreteBayesianNetwork, DiscreteMarkovNetwork or FactorGraph")
    graph = MarkovNetwork() if isinstance(model, models.DiscreteMarkovNetwork) else FactorGraph()
    _declare(graph, model, model.factors)
    for factor in model.factors:
        graph.add_factor([str(node) for node in factor.variables], _values(factor))
    if isinstance(graph, MarkovNetwork):
        joined = set(map(frozenset, graph.edges))
        for one, other in model.edges:
            if frozenset([str(one), str(other)]) not in joined:
                graph.add_edge(str(one), str(other))
    return graph


def _from_directed(model: Any) -> BayesianNetwork:
    net, cpds = BayesianNetwork(), {cpd.variable: cpd for cpd in model.cpds}
    _declare(net, model, model.cpds)
    for node in model.nodes:
        parents, table = list(model.predecessors(node)), None
        if node in cpds:
            evidence, table = cpds[node].variables[1:], np.moveaxis(_values(cpds[node]), 0, -1)
            if set(evidence) != set(parents):
                raise ModelError(
                    f"The CPD of {node!r} is given {evidence}, but its parents in the graph are {parents}."
                )
            parents = evidence
        net.add_table(str(node), [str(parent) for parent in parents], table)
    net.topological_order()
    return net


def _declare(graph: Graph, model: Any, factors: list[Any]) -> None:
    """Add the variables, whose states pgmpy keeps only in its factors."""
    discrete = require("pgmpy.factors.discrete").DiscreteFactor
    states: dict[Any, list[Any]] = {}
    for factor in factors:
        if not isinstance(factor, discrete):
            raise refusal("from_pgmpy", factor, "factors that are a TabularCPD or a DiscreteFactor")
        for node, count in zip(factor.variables, factor.cardinality, strict=True):
            own = list(factor.state_names.get(node, range(count)))
            states[node] = _agreed(node, states.get(node, own), own)
    nodes = [node for node in model.nodes if not isinstance(node, discrete)]
    if unknown := [str(node) for node in nodes if node not in states]:
        raise ModelError(f"The states of {listing(unknown)} are not known, since no CPD or factor lists them.")
    graph.name = model.name or None
    _copy_info(graph, None, model.graph)
    for node in nodes:
        _copy_info(graph, graph.add_variable(node, states[node]), model.nodes[node])


def _agreed(node: object, known: list[Any], own: list[Any]) -> list[Any]:
    """The states on which two factors agree. One that was given no names has 0, 1, ..., and takes the other's."""
    unnamed = list(range(len(own)))
    if len(known) != len(own) or (known != own and (unnamed not in (known, own) or set(known) == set(own))):
        raise ModelError(f"{node!r} has the states {known} in one factor, but {own} in another.")
    return own if known == unnamed else known


def _copy_info(graph: Graph, variable: int | None, attributes: dict[str, Any]) -> None:
    if info := {key: attributes[key] for key in Info._fields if key in attributes}:
        graph.set_info(variable, **info)


def _values(factor: Any) -> Any:
    # Under pgmpy's PyTorch backend they are a tensor, perhaps on a GPU.
    return factor.values if isinstance(factor.values, np.ndarray) else factor.values.detach().cpu().numpy()


def to_pgmpy(model: Graph) -> Any:
    """Copy a model to pgmpy.

    Parameters
    ----------
    model
        A complete model. Kinds become tables, and intervals become their names. In an undirected model, factors
        over the same variables become one, and a variable with no factor gets one of ones.

    Returns
    -------
    A `DiscreteBayesianNetwork`, `DiscreteMarkovNetwork` or `FactorGraph`, with `info` in its nodes' attributes.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> sp.exchange.to_pgmpy(net).get_cpds("rain").state_names
    {'rain': ['no', 'yes']}
    """
    check_model("to_pgmpy", model)
    models, discrete = require("pgmpy.models"), require("pgmpy.factors.discrete")
    if isinstance(model, BayesianNetwork):
        other = models.DiscreteBayesianNetwork()
    else:
        other = models.DiscreteMarkovNetwork() if isinstance(model, MarkovNetwork) else models.FactorGraph()
    other.graph.update(info_of(model, None), name=model.name or "")
    for variable, name in enumerate(model.variables):
        other.add_node(name)
        other.nodes[name].update(info_of(model, variable))
    if isinstance(model, BayesianNetwork):
        _add_cpds(other, model, discrete)
        return other
    for scope, values in merged_tables(model):
        factor = discrete.DiscreteFactor(scope, values.shape, values, {name: model.states(name) for name in scope})
        if not isinstance(model, MarkovNetwork):
            other.add_edges_from(zip(scope, itertools.repeat(factor)))
        # add_factors would list all the nodes again for each factor.
        other.factors.append(factor)
    if isinstance(model, MarkovNetwork):
        other.add_edges_from(model.edges)
    return other


def _add_cpds(other: Any, net: BayesianNetwork, discrete: Any) -> None:
    for scope, values in named_tables(net):
        *parents, child = scope
        columns, names = values.reshape(-1, values.shape[-1]).T, {name: net.states(name) for name in scope}
        other.add_edges_from([(parent, child) for parent in parents])
        # add_cpds would look through all the earlier ones for each.
        other.cpds.append(
            discrete.TabularCPD(child, len(columns), columns, parents or None, values.shape[:-1] or None, names)
        )
