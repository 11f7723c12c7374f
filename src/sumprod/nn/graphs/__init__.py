"""Neural message passing, on PyTorch Geometric."""

from sumprod.runtime.packages import require

require("torch_geometric", "torch-geometric")

from sumprod.nn.graphs.conversion import to_pyg  # noqa: E402
from sumprod.nn.graphs.layer import MessageLayer  # noqa: E402
from sumprod.nn.graphs.stacks import FactorLayer, MessageStack  # noqa: E402

__all__ = ["FactorLayer", "MessageLayer", "MessageStack", "to_pyg"]
