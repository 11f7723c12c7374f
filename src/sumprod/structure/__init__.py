"""Questions about the graph alone. Each takes any of the three kinds of graph, with or without its numbers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sumprod.structure.cliques import CliqueTree, is_chordal, junction_tree, maximal_cliques, triangulate, width
    from sumprod.structure.connections import factor_adjacency, is_forest, is_tree, markov_blanket, moral_graph
    from sumprod.structure.separation import independent, open_path
    from sumprod.structure.statements import Statement, local_statements, pairwise_statements

__all__ = [
    "CliqueTree",
    "Statement",
    "factor_adjacency",
    "independent",
    "is_chordal",
    "is_forest",
    "is_tree",
    "junction_tree",
    "local_statements",
    "markov_blanket",
    "maximal_cliques",
    "moral_graph",
    "open_path",
    "pairwise_statements",
    "triangulate",
    "width",
]

# The engines import parts of this package, and should not pay for the questions.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for part in ("separation", "connections", "statements", "cliques") if name in __all__ else ():
            found = vars(importlib.import_module(f"{__name__}.{part}"))
            if name in found:
                return globals().setdefault(name, found[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
