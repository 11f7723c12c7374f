"""What a drawing shows, before anything has a place, and the room that each part of it needs."""

import math
import unicodedata
from typing import Literal, NamedTuple

Point = tuple[float, float]

# Lengths are in pixels.
NAME_SIZE, SMALL_SIZE = 13.0, 11.0
LINE, ROW, HEADER, PADDING = 16.0, 17.0, 24.0, 8.0
BAR_WIDTH, VALUE_WIDTH = 44.0, 36.0
_LEAST_CIRCLE, _LEAST_SQUARE = 42.0, 16.0
_LONGEST_TEXT = 100
_NARROW, _BROAD = frozenset(" !'(),./:;I[\\]fijlrt|"), frozenset("#%&+<=>@MW^mw~")


class Bar(NamedTuple):
    label: str
    share: float
    is_observed: bool = False


class Node(NamedTuple):
    """A variable, a factor, a clique or a separator. A variable with bars is drawn as a card."""

    key: str  # The first letter of the kind, and an id.
    kind: Literal["variable", "factor", "clique", "separator"]
    lines: tuple[str, ...]
    hint: str = ""
    bars: tuple[Bar, ...] = ()
    is_observed: bool = False
    mark: Literal["", "focus", "member"] = ""
    is_cut: bool = False  # Some of its neighbours are not drawn.
    position: Point | None = None


class Edge(NamedTuple):
    """Two places in the list of nodes. In layers, the tail goes above the head."""

    tail: int
    head: int
    has_arrow: bool = False
    is_marked: bool = False


class Diagram(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    is_layered: bool
    notes: tuple[str, ...] = ()


def legible(text: str) -> str:
    """Text as it was typed, but for characters that have no picture or that XML forbids, which are spelled out."""
    if not text.isprintable():
        text = "".join(ascii(letter)[1:-1] if _is_unseen(letter) else letter for letter in text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _is_unseen(letter: str) -> bool:
    return letter in "\ufffe\uffff" or unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp")


def text_width(text: str, size: float) -> float:
    """Enough room for any common sans-serif font. No font is consulted, so a layout is the same everywhere."""
    return size * sum(map(_advance, text))


def _advance(letter: str) -> float:
    if letter.isascii():
        return 0.38 if letter in _NARROW else 0.95 if letter in _BROAD else 0.74 if letter.isupper() else 0.63
    if unicodedata.combining(letter):
        return 0.0
    return 1.05 if unicodedata.east_asian_width(letter) in "WF" else 0.78


def size_of(node: Node) -> Point:
    """A node's width and height."""
    if node.bars:
        labels = max(text_width(bar.label, SMALL_SIZE) for bar in node.bars)
        inside = max(1.08 * text_width(node.lines[0], NAME_SIZE), labels + 6 + BAR_WIDTH + VALUE_WIDTH)
        return math.ceil(inside + 2 * PADDING), HEADER + ROW * len(node.bars) + PADDING
    size = SMALL_SIZE if node.kind in ("factor", "separator") else NAME_SIZE
    width, height = max((text_width(line, size) for line in node.lines), default=0), LINE * len(node.lines)
    if node.kind == "factor":
        return (max(math.ceil(width + 10), 24), 24) if node.lines else (_LEAST_SQUARE, _LEAST_SQUARE)
    if node.kind == "variable":
        # The corners of the text must lie within the ellipse.
        tall = max(_LEAST_CIRCLE, 1.7 * height)
        return max(tall, math.ceil(width / math.sqrt(1 - (0.85 * height / tall) ** 2) + 12)), tall
    margin = PADDING if node.kind == "separator" else 3 * PADDING
    return math.ceil(width + margin + 4), height + 0.75 * margin


def rounded(share: float) -> str:
    return f"{share:.3f}"
