"""A model's graph in NetworkX."""

from typing import Any

from sumprod.exchange.common import check_model, each_factor, info_of
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.runtime.packages import require


def to_networkx(model: Graph) -> Any:
    """The graph of a model, with no tables. A structure that has none yet will do.

    Each variable is a node under its name, with the attribute `states`, and `title`, `comment` and `position`
    where they are set. The model's own name and info are in `.graph`.

    Parameters
    ----------
    model
        Any of the three kinds of graph.

    Returns
    -------
    For a Bayesian network, a `DiGraph` whose edges have `axis`, the parent's axis in the child's table.
    For a Markov network, a `Graph`.
    For a factor graph, a bipartite `Graph`. A factor's node is `("factor", position of its group, row)`, with
    `scope`, and with `name` and `kind` if it has them. `bipartite` is 0 for variables and 1 for factors, and
    edges have `axis`.

    Examples
    --------
    >>> import sumprod as sp
    >>> net = sp.BayesianNetwork()
    >>> _ = net.add("rain", ["no", "yes"]), net.add("wet", ["no", "yes"], parents=["rain"])
    >>> graph = sp.exchange.to_networkx(net)
    >>> list(graph.edges), graph.nodes["wet"]
    ([('rain', 'wet')], {'states': ['no', 'yes']})
    """
    check_model("to_networkx", model)
    networkx = require("networkx")
    graph = networkx.DiGraph() if isinstance(model, BayesianNetwork) else networkx.Graph()
    graph.graph.update(info_of(model, None))
    if model.name is not None:
        graph.name = model.name
    names = list(model.variables)
    graph.add_nodes_from(
        (name, {"states": model.states(place)} | info_of(model, place)) for place, name in enumerate(names)
    )
    if isinstance(model, MarkovNetwork):
        graph.add_edges_from(model.edges)
    elif isinstance(model, BayesianNetwork):
        for group in model.factors:
            for *parents, child in group.scopes.tolist():
                _join(graph, [names[parent] for parent in parents], names[child])
    else:
        networkx.set_node_attributes(graph, 0, "bipartite")
        for group, row in each_factor(model):
            node, scope = ("factor", group.position, row), [names[each] for each in group.scopes[row].tolist()]
            known = {"name": group.name, "kind": None if group.kind is None else type(group.kind).__name__}
            graph.add_node(node, bipartite=1, scope=scope, **{key: text for key, text in known.items() if text})
            _join(graph, scope, node)
    return graph


def _join(graph: Any, names: list[str], node: object) -> None:
    graph.add_edges_from((name, node, {"axis": axis}) for axis, name in enumerate(names))
