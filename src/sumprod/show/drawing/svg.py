"""A placed diagram as SVG. It has no style sheet and no ids, so any number of them can share a page."""

import html
import math
import textwrap
from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.show.drawing.diagram import (
    BAR_WIDTH,
    HEADER,
    LINE,
    NAME_SIZE,
    PADDING,
    ROW,
    SMALL_SIZE,
    VALUE_WIDTH,
    Edge,
    Node,
    rounded,
    text_width,
)
from sumprod.show.drawing.layout import Placed

INK, WIRE, PAPER, TINT = "#1c2733", "#7b8794", "#ffffff", "#e9eff6"
BAR, MARK, MARK_TINT = "#2f6db5", "#b8480a", "#fdebd7"
FONTS = "'Helvetica Neue', Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"
MARGIN = 20.0
_ARROW_LENGTH, _ARROW_WIDTH = 10.0, 4.0


def svg_of(placed: Placed, fonts: str = FONTS) -> str:
    """The whole picture, with the notes below it. The diagram's origin is at (0, 0), inside the margin."""
    diagram, (width, height) = placed.diagram, placed.extent
    columns = max(60, int(width / (0.62 * SMALL_SIZE)))
    notes = [line for note in diagram.notes for line in textwrap.wrap(note, columns, break_on_hyphens=False)]
    full_width = max([width, *(text_width(line, SMALL_SIZE) for line in notes)])
    left, top = (width - full_width) / 2 - MARGIN, -MARGIN
    size = math.ceil(full_width + 2 * MARGIN), math.ceil(height + 2 * MARGIN + LINE * (len(notes) + bool(notes)))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" '
        f'viewBox="{left:.1f} {top:.1f} {size[0]} {size[1]}" font-family="{html.escape(fonts)}">',
        _tag("rect", "paper", x=left, y=top, width=size[0], height=size[1], fill=PAPER),
    ]
    for edge, route in sorted(zip(diagram.edges, placed.routes, strict=True), key=lambda pair: pair[0].is_marked):
        parts += _edge(edge, route)
    for node, (x, y), (across, down) in zip(diagram.nodes, placed.centres, placed.sizes, strict=True):
        parts.append(f'<g class="{node.kind}" data-key="{node.key}" transform="translate({x:.1f} {y:.1f})">')
        parts += [*_node(node, across, down), "</g>"]
    for number, line in enumerate(notes):
        parts.append(_text(line, "note", left + MARGIN, height + LINE * (number + 2), SMALL_SIZE, "start", INK))
    return "\n".join([*parts, "</svg>\n"])


def _tag(name: str, role: str, content: str = "", **attributes: float | str | None) -> str:
    written = "".join(
        f' {key.replace("_", "-")}="{value if isinstance(value, str) else round(float(value), 1)}"'
        for key, value in attributes.items()
        if value is not None
    )
    opening = f'{name} class="{role}"{written}'
    return f'<{opening} xml:space="preserve">{html.escape(content)}</{name}>' if content else f"<{opening}/>"


def _text(text: str, role: str, x: float, y: float, size: float, anchor: str, fill: str, bold: bool = False) -> str:
    """Text whose middle is at the height y."""
    weight = "bold" if bold else None
    return _tag(
        "text", role, text, x=x, y=y + 0.35 * size, font_size=size, font_weight=weight, text_anchor=anchor, fill=fill
    )


def _points(points: Floats) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist())


def _edge(edge: Edge, route: Floats) -> Iterator[str]:
    colour, width = (MARK, 3.5) if edge.is_marked else (WIRE, 1.3)
    if edge.has_arrow:
        scale, tip = 1.4 if edge.is_marked else 1.0, route[-1]
        is_clear = np.hypot(*(route - tip).T) > scale * _ARROW_LENGTH
        route = route[: max(int(is_clear.sum()), 1)]
        back = scale * (route[-1] - tip) / (math.dist(route[-1], tip) or 1)
        base, side = tip + _ARROW_LENGTH * back, _ARROW_WIDTH * back[::-1] * (1, -1)
        route = np.vstack([route, base])
        yield _tag("polygon", "arrow", points=_points(np.array([tip, base + side, base - side])), fill=colour)
    role = "edge marked" if edge.is_marked else "edge"
    yield _tag("polyline", role, points=_points(route), fill="none", stroke=colour, stroke_width=width)


def _outline(node: Node, role: str, width: float, height: float, **paint: float | str | None) -> str:
    if node.kind == "variable" and not node.bars:
        return _tag("ellipse", role, "", rx=width / 2, ry=height / 2, **paint)
    corner = {"variable": 7, "factor": 1, "clique": 14, "separator": 0}[node.kind] + 4 * (role == "ring")
    return _tag("rect", role, "", x=-width / 2, y=-height / 2, width=width, height=height, rx=corner, **paint)


def _node(node: Node, width: float, height: float) -> Iterator[str]:
    """Evidence is dark, a highlight is a thick outline, and its focus a double one. So none rests on colour."""
    if node.hint:
        yield f"<title>{html.escape(node.hint)}</title>"
    is_dark = (node.kind == "factor" and not node.is_cut) or (node.is_observed and not node.bars)
    fill = INK if is_dark else TINT if node.kind == "clique" else MARK_TINT if node.mark and not node.bars else PAPER
    stroke, thickness = (MARK, 3.2) if node.mark else (WIRE, 1.0) if node.kind == "separator" else (INK, 1.4)
    if node.mark == "focus":
        yield _outline(node, "ring", width + 9, height + 9, fill="none", stroke=MARK, stroke_width=1.4)
    yield _outline(node, "body", width, height, fill=fill)
    if node.bars:
        yield from _card(node, width, height)
    else:
        size = SMALL_SIZE if node.kind in ("factor", "separator") else NAME_SIZE
        for number, line in enumerate(node.lines):
            y = LINE * (number - (len(node.lines) - 1) / 2)
            yield _text(line, "name", 0, y, size, "middle", PAPER if is_dark else INK)
    dashes = "5 3" if node.is_cut else None
    yield _outline(
        node, "rim", width, height, fill="none", stroke=stroke, stroke_width=thickness, stroke_dasharray=dashes
    )


def _card(node: Node, width: float, height: float) -> Iterator[str]:
    left, top, right = -width / 2, -height / 2, width / 2
    shape = f"M{left:g},{top + HEADER:g}v{7 - HEADER:g}a7,7 0 0 1 7,-7h{width - 14:g}a7,7 0 0 1 7,7v{HEADER - 7:g}z"
    yield _tag("path", "header", d=shape, fill=INK if node.is_observed else MARK_TINT if node.mark else TINT)
    yield _text(
        node.lines[0], "name", 0, top + HEADER / 2, NAME_SIZE, "middle", PAPER if node.is_observed else INK, True
    )
    start = right - PADDING - VALUE_WIDTH - BAR_WIDTH
    for number, bar in enumerate(node.bars):
        y = top + HEADER + PADDING / 2 + ROW * (number + 0.5)
        yield '<g class="row">'
        yield _tag("rect", "target", x=left + 2, y=y - ROW / 2, width=width - 4, height=ROW, fill="none")
        yield _text(bar.label, "state", left + PADDING, y, SMALL_SIZE, "start", INK)
        yield _tag("rect", "track", x=start, y=y - 4.5, width=BAR_WIDTH, height=9, fill=TINT)
        fill = INK if bar.is_observed else BAR
        yield _tag("rect", "bar", x=start, y=y - 4.5, width=BAR_WIDTH * bar.share, height=9, fill=fill)
        value = "given" if bar.is_observed else rounded(bar.share)
        yield _text(value, "value", right - PADDING, y, SMALL_SIZE, "end", INK)
        yield "</g>"
