"""A model as a diagram: its factor graph, its network or its junction tree."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.show.drawing.diagram import Bar, Diagram, Edge, Node, legible
from sumprod.show.drawing.neighbourhood import busiest, nearest, with_pairs
from sumprod.structure.hypergraph import Hypergraph, hypergraph_of
from sumprod.structure.outline import edges_of, outline_of, with_scopes

MOST_BARS = 8
_MOST_FACTORS = 1500
_LINE_LENGTH, _MOST_LINES = 22, 8


class Emphasis(NamedTuple):
    """What is to be seen beside the structure, by variables' ids."""

    marginals: Mapping[int, Floats] = {}
    findings: Mapping[int, int | None] = {}  # A state's position, or None for soft evidence.
    focus: Sequence[int] = ()
    members: Sequence[int] = ()
    path: Sequence[int] = ()


class Window(NamedTuple):
    """Which part of a model to draw."""

    most: int
    around: Sequence[int] = ()
    radius: int | None = None


def network(model: Graph, emphasis: Emphasis, window: Window, directed: bool) -> Diagram:
    """Variables alone: with arrows from parents to children, or with an edge between each two that share a factor."""
    is_directed = directed and isinstance(model, BayesianNetwork)
    pairs = model.edge_ids() if directed and isinstance(model, BayesianNetwork) else None
    graph = outline_of(model) if pairs is None else with_pairs(len(model.variables), pairs)
    shown, notes = _chosen(model, graph, emphasis, window)
    inside, counts, cut = _overlap(graph, shown)
    if pairs is None:
        pairs = edges_of(with_scopes(graph, counts[counts > 0], graph.members[inside]))
    else:
        pairs = pairs[counts == 2]
    place, steps = {variable: number for number, variable in enumerate(shown)}, _steps(emphasis)
    edges = [
        Edge(place[tail], place[head], is_directed, frozenset((tail, head)) in steps) for tail, head in pairs.tolist()
    ]
    return Diagram(_variables(model, shown, emphasis, cut), edges, is_directed, notes)


def factor_graph(model: Graph, emphasis: Emphasis, window: Window) -> Diagram:
    """Variables and factors. A factor's key has its number, counted through the groups in turn."""
    graph, is_directed = hypergraph_of(model), isinstance(model, BayesianNetwork)
    shown, notes = _chosen(model, graph, emphasis, window)
    _, counts, cut = _overlap(graph, shown)
    lengths = np.diff(graph.starts)
    factors = np.flatnonzero((counts == lengths) | (counts > 1))
    if len(factors) > _MOST_FACTORS:
        notes += (f"Only the first {_MOST_FACTORS:,} of these variables' {len(factors):,} factors are drawn.",)
        factors = factors[:_MOST_FACTORS]
    nodes, edges = _variables(model, shown, emphasis, cut), []
    place, steps = {variable: number for number, variable in enumerate(shown)}, _steps(emphasis)
    for factor, (group, row) in zip(factors.tolist(), factors_at(model, factors), strict=True):
        scope = [variable for variable in group.scopes[row].tolist() if variable in place]
        taken = {step for step in steps if step.issubset(scope) and (not is_directed or scope[-1] in step)}
        steps -= taken
        for variable in scope:
            is_parent = is_directed and variable != group.scopes[row, -1]
            ends = (place[variable], len(nodes)) if is_parent else (len(nodes), place[variable])
            edges.append(Edge(*ends, is_marked=any(variable in step for step in taken)))
        lines = () if is_directed or group.bulk or group.name is None else (legible(group.name),)
        is_cut = len(scope) < lengths[factor]
        nodes.append(Node(f"f{factor}", "factor", lines, factor_title(model, group, row), is_cut=bool(is_cut)))
    return Diagram(nodes, edges, is_directed, notes)


def junction_tree(
    model: Graph, cliques: Sequence[Sequence[int]], links: Sequence[tuple[int, int]], emphasis: Emphasis, window: Window
) -> Diagram:
    """Cliques, with a separator on each link. Their keys have their places in `cliques` and in `links`."""
    graph, notes = with_pairs(len(cliques), np.array(links, np.int64).reshape(-1, 2)), ()
    shown: Sequence[int] = range(len(cliques))
    seeds = [number for number, clique in enumerate(cliques) if not set(window.around).isdisjoint(clique)]
    if seeds or len(cliques) > window.most:
        shown = nearest(graph, seeds or [busiest(graph)], window.most, window.radius)
    if len(shown) < len(cliques):
        centre = f", around {names(model, window.around)}" if seeds else ""
        notes = (_partial_note(len(shown), len(cliques), f"cliques{centre}"),)  # type: ignore[assignment]
    cut, place = _overlap(graph, shown)[2], {clique: number for number, clique in enumerate(shown)}
    nodes = [_set_node(f"c{number}", "clique", model, cliques[number], emphasis, number in cut) for number in shown]
    edges, depths = [], _depths(len(cliques), links)
    for number, ends in enumerate(links):
        upper, lower = sorted(ends, key=depths.__getitem__)
        if upper in place and lower in place:
            edges += [Edge(place[upper], len(nodes)), Edge(len(nodes), place[lower])]
            shared = sorted(set(cliques[upper]).intersection(cliques[lower]))
            nodes.append(_set_node(f"s{number}", "separator", model, shared, emphasis, False))
    return Diagram(nodes, edges, True, notes)


def factors_at(model: Graph, factors: Ints) -> Iterator[tuple[FactorGroup, int]]:
    """The group and the row of each of some factors, by number."""
    groups = model.factors
    firsts = starts_of(np.array([len(group) for group in groups], np.int64))
    for factor, position in zip(factors.tolist(), np.searchsorted(firsts, factors, "right") - 1, strict=True):
        yield groups[position], factor - int(firsts[position])


def factor_title(model: Graph, group: FactorGroup, row: int) -> str:
    """A factor as it would be written in a formula."""
    scope = group.scopes[row].tolist()
    if isinstance(model, BayesianNetwork):
        parents = f" | {names(model, scope[:-1])}" if scope[:-1] else ""
        return f"P({names(model, scope[-1:])}{parents})"
    return f"{legible(group.name or 'f')}({names(model, scope)})"


def names(model: Graph, variables: Sequence[int], most: int = 8) -> str:
    more = f" and {len(variables) - most:,} more" if len(variables) > most else ""
    return ", ".join(legible(model.variables[variable]) for variable in variables[:most]) + more


def _steps(emphasis: Emphasis) -> set[frozenset[int]]:
    return set(map(frozenset, itertools.pairwise(emphasis.path)))


def _chosen(model: Graph, graph: Hypergraph, emphasis: Emphasis, window: Window) -> tuple[list[int], tuple[str, ...]]:
    """The variables to draw, and a note if those are not all."""
    count = len(model.variables)
    if count <= window.most and not window.around:
        return list(range(count)), ()
    centres = [*(window.around or emphasis.focus or list(emphasis.findings)[:1] or [busiest(graph)])]
    shown = nearest(graph, [*centres, *emphasis.focus, *emphasis.members], window.most, window.radius)
    note = _partial_note(len(shown), count, f"variables, around {names(model, centres, 3)}")
    return shown, (note,) * (len(shown) < count)


def _partial_note(shown: int, count: int, what: str) -> str:
    return f"Showing {shown:,} of {count:,} {what}. A dashed node has neighbours that are not drawn."


def _overlap(graph: Hypergraph, shown: Sequence[int]) -> tuple[np.ndarray, Ints, set[int]]:
    """Which members are drawn, how many of each scope are, and the drawn nodes that lie in a scope that is cut."""
    is_shown, lengths = np.zeros(len(graph.sizes), bool), np.diff(graph.starts)
    is_shown[list(shown)] = True
    inside = is_shown[graph.members]
    counts = np.diff(starts_of(inside.view(np.int8))[graph.starts])
    return inside, counts, set(np.unique(graph.members[inside & (counts < lengths).repeat(lengths)]).tolist())


def _variables(model: Graph, shown: list[int], emphasis: Emphasis, cut: set[int]) -> list[Node]:
    nodes, focus, members = [], set(emphasis.focus), set(emphasis.members)
    for variable in shown:
        name, info, bars = legible(model.variables[variable]), model.info(variable), _bars(model, variable, emphasis)
        finding = _finding(model, variable, emphasis)
        lines = (name,) if not finding or bars else (name, finding)
        mark: Literal["", "focus", "member"] = "focus" if variable in focus else "member" if variable in members else ""
        hint = legible(info.title or "")
        nodes.append(
            Node(f"v{variable}", "variable", lines, hint, bars, bool(finding), mark, variable in cut, info.position)
        )
    return nodes


def _finding(model: Graph, variable: int, emphasis: Emphasis) -> str:
    if variable not in emphasis.findings:
        return ""
    state = emphasis.findings[variable]
    return "(soft)" if state is None else f"= {legible(model.variables.states_of(variable).name(state))}"


def _bars(model: Graph, variable: int, emphasis: Emphasis) -> tuple[Bar, ...]:
    """A bar for each state. Where there are many, the least likely share one."""
    if variable not in emphasis.marginals:
        return ()
    shares, states = emphasis.marginals[variable], model.variables.states_of(variable)
    order = np.argsort(-shares, kind="stable")
    kept, rest = np.split(order, [len(order) if len(order) <= MOST_BARS else MOST_BARS - 1])
    observed = emphasis.findings.get(variable)
    bars = [
        Bar(legible(states.name(state)), float(shares[state]), state == observed) for state in sorted(kept.tolist())
    ]
    return (*bars, *[Bar(f"{len(rest):,} others", float(shares[rest].sum()))] * bool(len(rest)))


def _set_node(
    key: str, kind: Literal["clique", "separator"], model: Graph, scope: Sequence[int], emphasis: Emphasis, is_cut: bool
) -> Node:
    rows: list[list[str]] = [[]]
    for variable in scope:
        name = f"{legible(model.variables[variable])} {_finding(model, variable, emphasis)}".removesuffix(" ")
        if rows[-1] and len(", ".join([*rows[-1], name])) > _LINE_LENGTH:
            rows.append([])
        rows[-1].append(name)
    if len(rows) > _MOST_LINES:
        rows[_MOST_LINES - 1 :] = [[f"and {sum(map(len, rows[_MOST_LINES - 1 :])):,} more"]]
    lines = tuple(", ".join(row) + "," * (row is not rows[-1]) for row in rows)
    return Node(key, kind, lines, is_cut=is_cut)


def _depths(count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """Each node's distance from the middle of its tree, less a constant, found by stripping leaves."""
    neighbours: list[set[int]] = [set() for _ in range(count)]
    for one, other in links:
        neighbours[one].add(other)
        neighbours[other].add(one)
    depths, leaves = [0] * count, [node for node in range(count) if len(neighbours[node]) == 1]
    for turn, leaf in enumerate(leaves):
        depths[leaf] = count - turn
        for inner in neighbours[leaf]:
            neighbours[inner].discard(leaf)
            if len(neighbours[inner]) == 1:
                leaves.append(inner)
    return depths
