"""Finding installed fonts that have every character of a text."""

import functools
import unicodedata
from pathlib import Path

from sumprod.errors import QueryError, listing
from sumprod.runtime.packages import require

_SELECTORS = frozenset(map(chr, range(0xFE00, 0xFE10)))


def own_font(name: str = "DejaVuSans.ttf") -> str:
    """The path of a font that comes with Matplotlib."""
    return str(Path(require("matplotlib").get_data_path(), "fonts", "ttf", name))


def further_fonts(text: str, advice: str = "") -> list[str]:
    """The paths of installed fonts that between them have the characters that Matplotlib's own lacks."""
    # Spaces, joiners and selectors need no glyph.
    wanted = {letter for letter in text if not letter.isascii() and unicodedata.category(letter) not in ("Zs", "Cf")}
    missing = _lacking(own_font(), wanted - _SELECTORS) if wanted else set()
    fonts: list[str] = []
    for path in _installed() if missing else []:
        if missing and (left := _lacking(path, missing)) != missing:
            fonts, missing = [*fonts, path], left
    if missing:
        raise QueryError(
            f"No installed font has {listing(sorted(missing), 8)}, so the picture would show boxes. Install a font "
            f"that has them (for Chinese, Japanese or Korean, Noto Sans CJK){advice}."
        )
    return fonts


def families_for(text: str) -> list[str]:
    """Matplotlib's families for a text: those that the user has set, and then any that they may need behind them."""
    return [*require("matplotlib").rcParams["font.family"], *map(_registered, further_fonts(text))]


@functools.cache
def _registered(path: str) -> str:
    """A font's family. Matplotlib's own list of fonts is not remade when one is installed."""
    require("matplotlib.font_manager").fontManager.addfont(path)
    return require("matplotlib.ft2font").FT2Font(path).family_name


def _installed() -> list[str]:
    paths = (path for path in require("matplotlib.font_manager").findSystemFonts() if "LastResort" not in path)
    return sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path))


def _lacking(path: str, letters: set[str]) -> set[str]:
    try:
        font = require("matplotlib.ft2font").FT2Font(path)
    except (OSError, RuntimeError):
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
