"""A placed diagram in Graphviz's DOT language."""

from collections.abc import Iterable

from sumprod.show.drawing.diagram import NAME_SIZE, SMALL_SIZE, Bar, Node, rounded
from sumprod.show.drawing.layout import Placed
from sumprod.show.drawing.svg import INK, MARK, PAPER, TINT, WIRE

_BLOCKS = 5


def dot_of(placed: Placed) -> str:
    """Each node has its place as `pos`, which `neato -n` keeps and `dot` ignores."""
    diagram = placed.diagram
    lines = [
        "digraph {",
        f'  graph [fontname="Helvetica", fontsize={SMALL_SIZE:g}, splines=true, label={_quoted(diagram.notes)}];',
        f'  node [fontname="Helvetica", fontsize={NAME_SIZE:g}, margin="0.06,0.03"];',
        f'  edge [color="{WIRE}"];',
    ]
    for node, (x, y), (width, height) in zip(diagram.nodes, placed.centres, placed.sizes, strict=True):
        box = f'pos="{x:.1f},{placed.extent[1] - y:.1f}", width={width / 72:.3f}, height={height / 72:.3f}'
        lines.append(f"  {node.key} [{_look(node)}, {box}];")
    for edge in diagram.edges:
        look = f"dir={'forward' if edge.has_arrow else 'none'}" + f', color="{MARK}", penwidth=3' * edge.is_marked
        lines.append(f"  {diagram.nodes[edge.tail].key} -> {diagram.nodes[edge.head].key} [{look}];")
    return "\n".join([*lines, "}\n"])


def _quoted(lines: Iterable[str]) -> str:
    """Graphviz reads escapes such as \\N in a label, and entities such as &lt; too."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _row(bar: Bar) -> str:
    full = round(_BLOCKS * bar.share)
    return f"{bar.label} {'█' * full}{'░' * (_BLOCKS - full)} {'given' if bar.is_observed else rounded(bar.share)}"


def _look(node: Node) -> str:
    is_dark = node.is_observed or (node.kind == "factor" and not node.is_cut)
    is_round = node.kind == "clique" or bool(node.bars)
    parts = [
        f"label={_quoted([*node.lines, *map(_row, node.bars)])}",
        f"shape={'ellipse' if node.kind == 'variable' and not node.bars else 'box'}",
        f'style="filled{",rounded" * is_round}{",dashed" * node.is_cut}"',
        f'fillcolor="{INK if is_dark else TINT if node.kind == "clique" else PAPER}"',
        f'fontcolor="{PAPER if is_dark else INK}"',
    ]
    if node.bars or node.kind in ("factor", "separator"):
        parts.append(f"fontsize={SMALL_SIZE:g}")
    if node.mark:
        parts.append(f'color="{MARK}", penwidth=3, peripheries={1 + (node.mark == "focus")}')
    return ", ".join(parts)
