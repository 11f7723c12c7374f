"""Models to and from pyAgrum. Its arrays have the axes of a tensor's `names` in reverse."""

import math
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.exchange.common import NamedTable, check_model, merged_tables, named_tables, refusal
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.states import Intervals
from sumprod.runtime.packages import loading, require


def from_pyagrum(model: Any) -> Any:
    """Copy a model from pyAgrum.

    Parameters
    ----------
    model
        A `BayesNet` or a `MarkovRandomField`. States keep their labels, and a `DiscretizedVariable` becomes
        `Intervals`. A description becomes a title. Aggregators and noisy nodes become tables.

    Returns
    -------
    A `BayesianNetwork` or a `MarkovNetwork`. A CPT that was never filled leaves its variable with no table.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("age", sp.Intervals([0, 30, 120]), table=[0.4, 0.6])
    >>> twin = sp.exchange.from_pyagrum(sp.exchange.to_pyagrum(net))
    >>> twin.intervals("age"), twin.states("age")
    (Intervals([0, 30, 120]), ['[0;30[', '[30;120]'])
    """
    gum = require("pyagrum")
    with loading():
        if not isinstance(model, gum.BayesNet | gum.MarkovRandomField):
            raise refusal("from_pyagrum", model, "pyAgrum's BayesNet or MarkovRandomField")
    graph = BayesianNetwork() if isinstance(model, gum.BayesNet) else MarkovNetwork()
    graph.name = model.propertyWithDefault("name", "") or None
    nodes = sorted(model.nodes())
    for variable in map(model.variable, nodes):
        added = graph.add_variable(variable.name(), _states(variable, gum))
        # pyAgrum often fills a description with the name.
        if variable.description() not in ("", variable.name()):
            graph.set_info(added, title=variable.description())
    if isinstance(graph, BayesianNetwork):
        for node in nodes:
            (child, *parents), values = _table(model.cpt(node), gum)
            graph.add_table(child, parents, np.moveaxis(values, 0, -1) if values.any() else None)
    else:
        for scope in sorted(model.factors(), key=sorted):
            graph.add_factor(*_table(model.factor(scope), gum))
    return graph


def _states(variable: Any, gum: Any) -> Any:
    if variable.varType() != gum.VarType_DISCRETIZED:
        return variable.labels()
    discretized = variable.asDiscretizedVar()
    edges = list(discretized.ticks())
    if discretized.isEmpirical():
        # Its outer intervals take every number beyond them.
        edges[0], edges[-1] = -math.inf, math.inf
    return Intervals(edges, variable.labels())


def _table(tensor: Any, gum: Any) -> NamedTable:
    # An aggregator or a noisy node stores no numbers, and its own toarray gives uninitialised memory.
    dense = gum.Tensor()
    for variable in tensor.variablesSequence():
        dense.add(variable)
    return NamedTable(list(tensor.names), dense.fillWith(tensor).toarray().T)


def to_pyagrum(model: Graph) -> Any:
    """Copy a model to pyAgrum.

    Parameters
    ----------
    model
        A complete model. Kinds become tables, and titles descriptions. `Intervals` become a `DiscretizedVariable`,
        unless they have an infinite edge or names of their own, which only a `LabelizedVariable` can keep.

    Returns
    -------
    A `BayesNet`, or for an undirected model a `MarkovRandomField`. In that, factors over the same variables become
    one, and a bare edge or a variable with no factor gets one of ones.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    >>> other = sp.exchange.to_pyagrum(net)
    >>> other.cpt("rain").tolist()
    [0.8, 0.2]
    """
    check_model("to_pyagrum", model)
    gum = require("pyagrum")
    # Markov random fields have their own extension, which warns when it makes its first one.
    with loading():
        other = (gum.BayesNet if isinstance(model, BayesianNetwork) else gum.MarkovRandomField)(str(model.name or ""))
    for variable in range(len(model.variables)):
        other.add(_variable(model, variable, gum))
    # Otherwise each new arc or factor reshapes a table or rebuilds the graph.
    other.beginTopologyTransformation()
    if isinstance(model, BayesianNetwork):
        families = list(named_tables(model))
        for (*parents, child), _ in families:
            for parent in parents:
                other.addArc(parent, child)
        other.endTopologyTransformation()
        for scope, values in families:
            _fill(other.cpt(scope[-1]), scope, values)
    else:
        for scope, values in merged_tables(_with_edges_as_factors(model)):
            _fill(other.addFactor(scope), scope, values)
        other.endTopologyTransformation()
    return other


def _variable(model: Graph, variable: int, gum: Any) -> Any:
    name, title, states = model.variables[variable], model.info(variable).title or "", model.states(variable)
    intervals = model.intervals(variable)
    if intervals is not None and all(map(math.isfinite, intervals.edges)):
        discretized = gum.DiscretizedVariable(name, title, list(intervals.edges))
        if tuple(states) in (Intervals(intervals.edges).names, discretized.labels()):
            return discretized
    return gum.LabelizedVariable(name, title, states)


def _with_edges_as_factors(model: Graph) -> Graph:
    """pyAgrum's graph has only the edges that its factors make."""
    if not isinstance(model, MarkovNetwork):
        return model
    twin = model.to_factor_graph()
    for pair in model.bare_edge_ids():
        twin.add_factor(pair, np.ones(model.variables.counts[pair]))
    return twin


def _fill(tensor: Any, scope: list[str], values: Floats) -> None:
    tensor.fillWith(values.transpose([scope.index(name) for name in reversed(tensor.names)]).flatten())
