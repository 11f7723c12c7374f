"""Layers made of `MessageLayer`: a round on a factor graph, and a deep stack."""

from typing import Any

from torch import Tensor, nn

from sumprod.model import options
from sumprod.nn.graphs.layer import MessageLayer, Nodes, check_features, node_pair


class FactorLayer(nn.Module):
    """Pass learned messages from variables to their factors, and then from the updated factors back.

    Parameters
    ----------
    in_channels
        The width of all nodes' features, or a pair of widths for variables and factors.
    out_channels
        The width of the results. By default each kind of node keeps its own.
    **layer_options
        `edge_channels`, `aggregation`, `update` and `heads`, as for `MessageLayer`.

    Examples
    --------
    >>> import torch
    >>> edge_index = torch.tensor([[0, 1, 1, 2], [0, 0, 1, 1]])  # Each edge's variable, then its factor.
    >>> variables, factors = FactorLayer((2, 4), 8)((torch.randn(3, 2), torch.randn(2, 4)), edge_index)
    >>> variables.shape, factors.shape
    (torch.Size([3, 8]), torch.Size([2, 8]))
    """

    def __init__(self, in_channels: int | tuple[int, int], out_channels: int | None = None, **layer_options: Any):
        super().__init__()
        options.check_keywords(MessageLayer, layer_options, "A layer")
        self.to_factors = MessageLayer(in_channels, out_channels, **layer_options)
        widths = (self.to_factors.out_channels, self.to_factors.in_channels[0])
        self.to_variables = MessageLayer(widths, out_channels, **layer_options)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.to_factors.reset_parameters()
        self.to_variables.reset_parameters()

    def forward(
        self, x: tuple[Tensor, Tensor], edge_index: Tensor, edge_attr: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """New features for the pair `x` of variables and factors. `edge_index` has their rows in that order."""
        variables, factors = node_pair(x)
        factors = self.to_factors((variables, factors), edge_index, edge_attr)
        return self.to_variables((factors, variables), edge_index.flip(0), edge_attr), factors


class MessageStack(nn.Module):
    """Layers of one width, with residuals and normalisation: each step is `x + dropout(layer(norm(x)))`.

    Parameters
    ----------
    channels
        The width of the features, in and out.
    depth
        The number of layers.
    factors
        Whether the layers are `FactorLayer`s. Then `x` and the result are pairs, for variables and factors.
    norm
        "layer", "batch" or "none". Only "batch" lets a node depend on others that no path joins it to.
    dropout
        The share of each layer's output that is dropped in training.
    **layer_options
        `edge_channels`, `aggregation`, `update` and `heads`, as for `MessageLayer`.

    Examples
    --------
    >>> import torch
    >>> stack = MessageStack(8, depth=3, aggregation="mean", update="gru")
    >>> stack(torch.randn(4, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
    torch.Size([4, 8])
    """

    def __init__(
        self,
        channels: int,
        depth: int,
        *,
        factors: bool = False,
        norm: str = "layer",
        dropout: float = 0.0,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        options.check_keywords(MessageLayer, layer_options, "A layer")
        self.channels, self.factors = options.count("channels", channels, 1), factors
        steps = range(options.count("depth", depth, 1))
        norm_type = _NORMS[options.choice("norm", norm, tuple(_NORMS))]
        layer_type = FactorLayer if factors else MessageLayer
        self.layers = nn.ModuleList(layer_type(channels, channels, **layer_options) for _ in steps)
        self.norms = nn.ModuleList(nn.ModuleList(norm_type(channels) for _ in range(1 + factors)) for _ in steps)
        self.dropout = nn.Dropout(options.fraction("dropout", dropout))

    def reset_parameters(self) -> None:
        """Draw new weights."""
        for module in self.modules():
            if isinstance(module, MessageLayer | nn.LayerNorm | nn.BatchNorm1d):
                module.reset_parameters()

    def forward(self, x: Nodes, edge_index: Tensor, edge_attr: Tensor | None = None) -> Any:
        """New features, shaped as `x` is."""
        sets: list[Any] = list(node_pair(x)) if self.factors else [x]
        for features in sets:
            check_features(features, self.channels)
        for layer, norms in zip(self.layers, self.norms, strict=True):
            normed = [norm(features) for norm, features in zip(norms.children(), sets, strict=True)]
            changes = layer(normed, edge_index, edge_attr) if self.factors else [layer(*normed, edge_index, edge_attr)]
            sets = [features + self.dropout(change) for features, change in zip(sets, changes, strict=True)]
        return tuple(sets) if self.factors else sets[0]


_NORMS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "none": nn.Identity}
