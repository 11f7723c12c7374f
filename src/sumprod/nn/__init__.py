"""Inference as differentiable PyTorch layers, and learned message passing."""

import importlib
from typing import Any

from sumprod.runtime.packages import require

require("torch")

# Each is imported when it is first used, so that only the graph layers load PyTorch Geometric.
_HOMES = {
    "CRF": "crf",
    "Constraints": "constraints",
    "FactorLayer": "graphs",
    "GridCRF": "grid",
    "Inference": "layer",
    "LearnedPropagation": "learned",
    "MessageLayer": "graphs",
    "MessageStack": "graphs",
    "bio_constraints": "constraints",
    "to_pyg": "graphs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sumprod.nn' has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"sumprod.nn.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
