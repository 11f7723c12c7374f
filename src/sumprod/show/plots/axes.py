"""What the plots share: new axes, styles that differ by more than colour, and users' text as it was typed."""

from collections.abc import Mapping
from typing import Any

from sumprod.errors import QueryError
from sumprod.runtime.packages import require
from sumprod.show.fonts import families_for

_DASHES = ("-", "--", "-.", ":")
MARKERS = "os^Dv<>"


def axes_or_new(axes: Any) -> Any:
    """New axes belong to pyplot, so that a notebook or `plt.show()` shows them."""
    return require("matplotlib.pyplot").subplots(layout="constrained")[1] if axes is None else axes


def line_style(number: int) -> dict[str, str]:
    return {"color": f"C{number}", "linestyle": _DASHES[number % len(_DASHES)]}


def as_typed(text: str) -> dict[str, Any]:
    """The properties of a text that shows every letter, and reads nothing between $ signs as mathematics."""
    return {"parse_math": False, "usetex": False, "fontfamily": families_for(text)}


def add_legend(axes: Any, entries: Mapping[str, Any]) -> None:
    """The legend stands beside the axes, where it hides nothing."""
    placing = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
    # Matplotlib would leave out a label that starts with _.
    legend = axes.legend(list(entries.values()), ["?"] * len(entries), **placing)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **as_typed(label))


def expect(value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise QueryError(f"This plots {wanted}, not a {type(value).__name__}.")
