"""The graph that messages travel on, as the page needs it: nodes, links with their routes, and the drawing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.model.graphs import Graph
from sumprod.show.drawing import graphs
from sumprod.show.drawing.diagram import BAR_WIDTH, legible
from sumprod.show.drawing.graphs import Emphasis, Window
from sumprod.show.drawing.layout import Placed, place
from sumprod.show.drawing.svg import svg_of
from sumprod.structure.hypergraph import hypergraph_of

Json = dict[str, Any]

# In a model this small, variables are cards with bars, and messages are little charts, which need longer edges.
_MOST_CARDS, _MOST_ROOMY_CLIQUES = 12, 12
_ROOMY_GAP, _TIGHT_GAP = 50.0, 26.0


def factor_links(model: Graph) -> list[tuple[int, int]]:
    """Each variable's place in a scope, as two nodes. The factors' nodes follow the variables'."""
    graph = hypergraph_of(model)
    factors = len(model.variables) + graph.factors.repeat(np.diff(graph.starts))
    return list(zip(graph.members.tolist(), factors.tolist(), strict=True))


def factor_view(model: Graph, window: Window) -> Json:
    counts = model.variables.counts
    has_cards = len(counts) <= _MOST_CARDS and counts.max() <= graphs.MOST_BARS
    blank = {variable: np.zeros(count) for variable, count in enumerate(counts)} if has_cards else {}
    diagram = graphs.factor_graph(model, Emphasis(blank), window)
    placed = place(diagram._replace(notes=()), _ROOMY_GAP if has_cards else _TIGHT_GAP)
    nodes = [_node(f"v{variable}", "variable", legible(name)) for variable, name in enumerate(model.variables)]
    for factor, (group, row) in enumerate(graphs.factors_at(model, np.arange(model.factor_count))):
        nodes.append(_node(f"f{factor}", "factor", graphs.factor_title(model, group, row)))
    routes = _routes(placed)
    links = [
        _link(ends, [ends[0]], [routes.get((nodes[ends[0]]["key"], nodes[ends[1]]["key"]))])
        for ends in factor_links(model)
    ]
    return _view("factors", placed, nodes, links, has_cards, diagram.notes)


def clique_view(model: Graph, cliques: Sequence[Sequence[int]], pairs: list[tuple[int, int]], window: Window) -> Json:
    is_roomy = len(cliques) <= _MOST_ROOMY_CLIQUES
    diagram = graphs.junction_tree(model, cliques, pairs, Emphasis(), window)
    placed = place(diagram._replace(notes=()), _ROOMY_GAP if is_roomy else _TIGHT_GAP)
    nodes = [_node(f"c{number}", "clique", f"{{{graphs.names(model, each)}}}") for number, each in enumerate(cliques)]
    routes, links = _routes(placed), []
    for number, (one, other) in enumerate(pairs):
        legs = [routes.get((f"c{one}", f"s{number}")), routes.get((f"s{number}", f"c{other}"))]
        links.append(_link((one, other), [each for each in cliques[one] if each in cliques[other]], legs))
    return _view("cliques", placed, nodes, links, is_roomy, diagram.notes)


def _node(key: str, kind: str, title: str) -> Json:
    return {"key": key, "kind": kind, "title": title}


def _routes(placed: Placed) -> dict[tuple[str, str], Floats]:
    """Each edge's points, in both directions, by the keys of its ends."""
    routes = {}
    for edge, route in zip(placed.diagram.edges, placed.routes, strict=True):
        tail, head = (placed.diagram.nodes[end].key for end in edge[:2])
        routes[tail, head], routes[head, tail] = route, route[::-1]
    return routes


def _link(ends: tuple[int, int], scope: list[int], legs: list[Floats | None]) -> Json:
    """A link that is drawn has one leg, or two if a separator lies between."""
    return {"ends": ends, "scope": scope, "legs": [leg.round(1).tolist() for leg in legs if leg is not None]}


def _view(name: str, placed: Placed, nodes: list[Json], links: list[Json], is_roomy: bool, notes: Any) -> Json:
    drawn = {"svg": svg_of(placed), "barWidth": BAR_WIDTH, "isRoomy": bool(is_roomy), "notes": notes}
    return {"name": name, "nodes": nodes, "links": links, **drawn}
