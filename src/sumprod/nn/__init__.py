"""Inference as differentiable PyTorch layers, and learned message passing."""

import importlib.util
from typing import Any

from sumprod.runtime.packages import require

# Each is imported when it is first used, so that `sp.nn` can be inspected without PyTorch, and only the graph
# layers load PyTorch Geometric.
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
    require("torch")
    found = globals()[name] = getattr(importlib.import_module(f"sumprod.nn.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    """The names whose packages are installed, since tools fetch every name that is listed."""
    has_torch, has_graphs = (importlib.util.find_spec(package) for package in ("torch", "torch_geometric"))
    return [name for name, home in _HOMES.items() if has_torch and (has_graphs or home != "graphs")]
