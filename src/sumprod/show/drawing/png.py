"""A placed diagram as PNG: its SVG, drawn by resvg with fonts that have every character."""

import math
import unicodedata
from pathlib import Path

from sumprod.errors import QueryError, listing
from sumprod.runtime.packages import require
from sumprod.show.drawing.layout import Placed
from sumprod.show.drawing.svg import MARGIN, svg_of

_ZOOM, _MOST_PIXELS = 2.0, 4e7
_FAMILY, _FILES = "DejaVu Sans", ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")


def png_of(placed: Placed) -> bytes:
    """Two pixels to each of the SVG's, or fewer where that would be very large."""
    diagram, (width, height) = placed.diagram, placed.extent
    texts = [text for node in diagram.nodes for text in (*node.lines, *(bar.label for bar in node.bars))]
    fonts = _fonts_for("".join([*texts, *diagram.notes]))
    zoom = min(_ZOOM, math.sqrt(_MOST_PIXELS / ((width + 2 * MARGIN) * (height + 2 * MARGIN))))
    svg = svg_of(placed, _FAMILY)
    return bytes(require("resvg_py", "resvg-py").svg_to_bytes(svg, zoom=zoom, skip_system_fonts=True, font_files=fonts))


def _fonts_for(text: str) -> list[str]:
    """Matplotlib's own font, and then installed ones for the characters that it lacks."""
    folder = Path(require("matplotlib").get_data_path(), "fonts", "ttf")
    fonts = [str(folder / name) for name in _FILES]
    # Spaces, joiners and selectors need no glyph.
    wanted = {letter for letter in text if not letter.isascii() and unicodedata.category(letter) not in ("Zs", "Cf")}
    missing = _lacking(fonts[0], wanted - set(map(chr, range(0xFE00, 0xFE10)))) if wanted else set()
    installed = require("matplotlib.font_manager").findSystemFonts() if missing else []
    for path in sorted(installed, key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        if missing and "LastResort" not in path and (left := _lacking(path, missing)) != missing:
            fonts, missing = [*fonts, path], left
    if missing:
        raise QueryError(
            f"No installed font has {listing(sorted(missing), 8)}, so a PNG would show boxes. Install a font that has "
            "them (for Chinese, Japanese or Korean, Noto Sans CJK), or save the drawing as SVG."
        )
    return fonts


def _lacking(path: str, letters: set[str]) -> set[str]:
    try:
        font = require("matplotlib.ft2font").FT2Font(path)
    except (OSError, RuntimeError):
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
