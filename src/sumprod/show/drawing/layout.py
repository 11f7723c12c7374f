"""Places for a diagram's nodes and routes for its edges, by Graphviz. It sees sizes and numbers, never names."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import FileError
from sumprod.runtime.packages import require
from sumprod.runtime.threads import Lock
from sumprod.show.drawing.diagram import Diagram, Point, size_of

_INCH = 72.0
# Past these numbers of edges, the search for few crossings is cut short, layers are given up, and edges are straight.
_MOST_POLISHED, _MOST_LAYERED, _MOST_CURVED = 200, 1200, 120
# Nodes are spread until none touch, unless a few that nearly coincide would need this many times the usual room.
_MOST_SPREAD = 2.5
_PIECES = np.linspace(0, 1, 9)[1:, np.newaxis]
_BERNSTEIN = np.array([1, 3, 3, 1]) * _PIECES ** np.arange(4) * (1 - _PIECES) ** np.arange(3, -1, -1)
# Graphviz keeps its state in globals.
_GRAPHVIZ = Lock()


class Placed(NamedTuple):
    """A diagram with the centre and the size of each node, and the points along each edge. The y axis points down."""

    diagram: Diagram
    centres: Floats
    sizes: Floats
    routes: list[Floats]
    extent: Point


def place(diagram: Diagram, gap: float = 30.0) -> Placed:
    """Lay a diagram out, with edges at least about `gap` long. The same diagram always gives the same places."""
    sizes = np.array([size_of(node) for node in diagram.nodes], float).reshape(-1, 2)
    if not diagram.nodes:
        return Placed(diagram, sizes, sizes, [], (0.0, 0.0))
    own = [node.position for node in diagram.nodes if node.kind != "factor"]
    if own and all(position is not None and np.isfinite(position).all() for position in own):
        return _settled(diagram, sizes, _own_centres(diagram), gap)
    if diagram.is_layered and len(diagram.edges) <= _MOST_LAYERED:
        effort = "" if len(diagram.edges) <= _MOST_POLISHED else "nslimit=2, nslimit1=2, mclimit=0.3,"
        return _run("dot", f"{effort} ranksep={1.2 * gap / _INCH}, nodesep=0.28", diagram, sizes)
    sketch = _run("neato", 'start=1, maxiter=400, splines=none, pack=40, packmode="node"', diagram, 0 * sizes + 1)
    return _settled(diagram, sizes, _upright(sketch.centres), gap)


def _neighbours(diagram: Diagram) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in diagram.nodes]
    for edge in diagram.edges:
        neighbours[edge.tail].append(edge.head)
        neighbours[edge.head].append(edge.tail)
    return neighbours


def _own_centres(diagram: Diagram) -> Floats:
    """The model's positions, with each factor among its variables: halfway from the parents to the child, if any."""
    centres = np.array([node.position or (0, 0) for node in diagram.nodes], float)
    centres /= np.abs(centres).max() or 1
    for number, ends in enumerate(_neighbours(diagram)):
        if diagram.nodes[number].kind == "factor" and ends:
            middle = centres[ends].mean(axis=0)
            has_parents = diagram.is_layered and len(ends) > 1
            centres[number] = (centres[ends[:-1]].mean(axis=0) + centres[ends[-1]]) / 2 if has_parents else middle
    return centres


def _upright(centres: Floats) -> Floats:
    """Turn a layout that has no up or down so that it fits the smallest box, which then lies on its long side."""
    turned = (centres[:, 0] + 1j * centres[:, 1]) * np.exp(1j * np.radians(np.arange(180)))[:, np.newaxis]
    widths, heights = np.ptp(turned.real, axis=1), np.ptp(turned.imag, axis=1)
    best = turned[np.where(widths >= heights, (widths + 1) * (heights + 1), np.inf).round(3).argmin()]
    return np.stack([best.real, best.imag], axis=1)


def _settled(diagram: Diagram, sizes: Floats, centres: Floats, gap: float) -> Placed:
    """Scale the centres to suit the sizes, hang each lone factor beside its variable, and part what still overlaps."""
    neighbours = _neighbours(diagram)
    hangs = np.array([node.kind == "factor" and len(neighbours[at]) == 1 for at, node in enumerate(diagram.nodes)])
    centres = centres * _scale(centres[~hangs], sizes[~hangs], gap)
    for factor in np.flatnonzero(hangs).tolist():
        (variable,) = neighbours[factor]
        others = [other for other in neighbours[variable] if not hangs[other] or other < factor]
        heading = _open_heading(centres[others] - centres[variable])
        reach = (sizes[variable] + sizes[factor]) / 2 / np.maximum(np.abs(heading), 1e-9)
        centres[factor] = centres[variable] + heading * (reach.min() + 0.9 * gap)
    splines = "true" if len(diagram.edges) <= _MOST_CURVED else "line"
    return _run("nop", f'overlap=vpsc, sep="+4", esep="+2", splines={splines}', diagram, sizes, centres)


def _scale(centres: Floats, sizes: Floats, gap: float) -> float:
    """The least factor that leaves a gap between each two nodes, across or down."""
    room = (sizes[:, np.newaxis] + sizes) / 2 + gap
    with np.errstate(divide="ignore", over="ignore"):
        needed = (room / np.abs(centres[:, np.newaxis] - centres)).min(axis=2)
    # Nodes that coincide are parted later.
    each = np.where(needed < 1e7, needed, 0).max(axis=1)
    return float(min(each.max(), _MOST_SPREAD * np.median(each))) or 1.0


def _open_heading(offsets: Floats) -> Floats:
    """The direction furthest from all of these. Among equals it is the one nearest to straight up."""
    angles = np.radians(np.arange(0, 360, 15) - 90)
    headings = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    taken = np.arctan2(offsets[:, 1], offsets[:, 0])
    # A right angle is room enough.
    crowding = np.cos(angles[:, np.newaxis] - taken).max(axis=1, initial=0).round(2)
    return headings[np.lexsort((headings[:, 1].round(6), crowding))[0]]


def _run(program: str, options: str, diagram: Diagram, sizes: Floats, centres: Floats | None = None) -> Placed:
    lines = [f'digraph {{ graph [{options}]; node [label="", fixedsize=true]; edge [dir=none];']
    for number, (node, (width, height)) in enumerate(zip(diagram.nodes, sizes / _INCH, strict=True)):
        shape = "ellipse" if node.kind == "variable" and not node.bars else "box"
        at = "" if centres is None else f', pos="{centres[number, 0]:.2f},{-centres[number, 1]:.2f}"'
        lines.append(f"{number} [shape={shape}, width={width:.4f}, height={height:.4f}{at}];")
    lines += [f"{edge.tail} -> {edge.head};" for edge in diagram.edges]
    graphviz = require("pygraphviz")
    try:
        with _GRAPHVIZ.held(), graphviz.AGraph(string="\n".join([*lines, "}"])) as graph:
            plain = graph.draw(format="plain", prog=program).decode()
    except OSError as error:
        raise FileError(f"Graphviz, which needs a temporary file, failed: {error.strerror or error}.") from None
    return _read_plain(plain, diagram, sizes)


def _read_plain(plain: str, diagram: Diagram, sizes: Floats) -> Placed:
    """Read Graphviz's `plain` format, which is in inches, with y upwards and edges as cubic Bézier curves."""
    head, *rows = (line.split() for line in plain.splitlines())
    width, height = float(head[2]) * _INCH, float(head[3]) * _INCH
    centres, curves = np.zeros_like(sizes), {}

    def points(words: list[str]) -> Floats:
        return np.array(words, float).reshape(-1, 2) * (_INCH, -_INCH) + (0, height)

    for kind, *words in rows:
        if kind == "node":
            centres[int(words[0])] = points(words[1:3])[0]
        elif kind == "edge":
            curves[int(words[0]), int(words[1])] = _flattened(points(words[3 : 3 + 2 * int(words[2])]))
    routes = [curves.get(edge[:2], centres[list(edge[:2])]) for edge in diagram.edges]
    return Placed(diagram, centres, sizes, routes, (width, height))


def _flattened(controls: Floats) -> Floats:
    lengths = np.hypot(*np.diff(controls, axis=0).T)
    if lengths.sum() - math.dist(controls[0], controls[-1]) < 0.02:
        return controls[[0, -1]]
    pieces = [_BERNSTEIN @ controls[first : first + 4] for first in range(0, len(controls) - 1, 3)]
    return np.concatenate([controls[:1], *pieces])
