"""A placed diagram as PNG: its SVG, drawn by resvg with fonts that have every character."""

import math

from sumprod.runtime.packages import require
from sumprod.show.drawing.layout import Placed
from sumprod.show.drawing.svg import MARGIN, svg_of
from sumprod.show.fonts import further_fonts, own_font

_ZOOM, _MOST_PIXELS = 2.0, 4e7
_FAMILY, _FILES = "DejaVu Sans", ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")


def png_of(placed: Placed) -> bytes:
    """Two pixels to each of the SVG's, or fewer where that would be very large."""
    diagram, (width, height) = placed.diagram, placed.extent
    texts = [text for node in diagram.nodes for text in (*node.lines, *(bar.label for bar in node.bars))]
    fonts = [*map(own_font, _FILES), *further_fonts("".join([*texts, *diagram.notes]), ", or save it as SVG")]
    zoom = min(_ZOOM, math.sqrt(_MOST_PIXELS / ((width + 2 * MARGIN) * (height + 2 * MARGIN))))
    svg = svg_of(placed, _FAMILY)
    return bytes(require("resvg_py", "resvg-py").svg_to_bytes(svg, zoom=zoom, skip_system_fonts=True, font_files=fonts))
