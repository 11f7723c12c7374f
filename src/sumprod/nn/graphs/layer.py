"""One round of learned messages: send, aggregate, update."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.nn.bridge import arrays, suits_kernels
from sumprod.nn.graphs.attention import attend

AGGREGATIONS = ("sum", "mean", "max", "attention")
UPDATES = ("mlp", "gru")
_WATCHED_STAGES = ("_propagate_forward", "_message_forward", "_aggregate_forward")

# The features of one set of nodes, or of the senders and the receivers.
Nodes = Tensor | tuple[Tensor, Tensor]


class MessageLayer(MessagePassing):  # type: ignore[misc]
    """Send a learned message along each edge, aggregate those that reach each node, and update the node.

    For an edge from j to i with features e, and with biases left out::

        sum, mean, max:   m[i] = aggregate over j of  relu(sender x[j] + receiver x[i] + edge e)
        attention:        m[i] = sum over j of  weight[j, i] * (sender x[j] + edge e),  in each head
                          weight[:, i] = softmax of  (receiver x[i]) . (key x[j] + edge e) / sqrt(head's width)

        mlp:   out[i] = output relu(own x[i] + mix m[i])
        gru:   out[i] = GRU(input m[i], state x[i])

    Attention's messages are linear, so they need no `mix`. A node with no incoming edge has m[i] = 0.

    Parameters
    ----------
    in_channels
        The width of a node's features, or a pair of widths for senders and receivers that are different nodes.
    out_channels
        The width of the messages and of the result. By default it is the receivers' own, as a GRU needs.
    edge_channels
        The width of an edge's features, or 0 if edges have none.
    aggregation
        "sum", "mean", "max" or "attention".
    update
        "mlp" or "gru".
    heads
        The number of attention heads, which share out the `out_channels`.

    Examples
    --------
    >>> layer = MessageLayer(3, 8, aggregation="attention", heads=2)
    >>> x, edge_index = torch.randn(4, 3), torch.tensor([[0, 1, 2], [1, 3, 3]])
    >>> layer(x, edge_index).shape
    torch.Size([4, 8])
    >>> layer.attention(x, edge_index)[0].tolist()  # The only edge into node 1.
    [1.0, 1.0]
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int | None = None,
        *,
        edge_channels: int = 0,
        aggregation: str = "sum",
        update: str = "mlp",
        heads: int = 1,
    ) -> None:
        attends = options.choice("aggregation", aggregation, AGGREGATIONS) == "attention"
        super().__init__(aggr="sum" if attends else aggregation, node_dim=0)
        widths = in_channels if isinstance(in_channels, tuple | list) else (in_channels, in_channels)
        if len(widths) != 2:
            raise QueryError(f"in_channels is {in_channels!r}. It must be a width, or those of senders and receivers.")
        sending, receiving = (options.count("in_channels", width, 1) for width in widths)
        width = receiving if out_channels is None else options.count("out_channels", out_channels, 1)
        self.in_channels, self.out_channels = (sending, receiving), width
        self.edge_channels = options.count("edge_channels", edge_channels, 0)
        self.aggregation, self.heads = aggregation, options.count("heads", heads, 1)
        if heads > 1 and not attends:
            raise QueryError(f"heads is {heads}, but only the aggregation 'attention' has heads, not {aggregation!r}.")
        if width % heads:
            raise QueryError(f"heads is {heads}. It must divide out_channels, which is {width}.")
        if options.choice("update", update, UPDATES) == "gru" and width != receiving:
            raise QueryError(f"A GRU keeps a node's width, so out_channels must be {receiving}, not {width}.")

        self.sender = nn.Linear(sending, width)
        self.receiver = nn.Linear(receiving, width, bias=attends)
        # A bias in the keys would add the same to every score of a node, which the softmax takes out.
        self.key = nn.Linear(sending, width, bias=False) if attends else None
        self.edge = nn.Linear(edge_channels, width, bias=False) if edge_channels else None
        self.updater = nn.GRUCell(width, width) if update == "gru" else _Perceptron(receiving, width, not attends)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.GRUCell):
                module.reset_parameters()

    def forward(self, x: Nodes, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """The receivers' new features, of shape `(receivers, out_channels)`.

        Parameters
        ----------
        x
            Features of shape `(nodes, in_channels)`, or a pair for the senders and the receivers.
        edge_index
            Integers of shape `(2, edges)`: each edge's sender, then its receiver.
        edge_attr
            Features of shape `(edges, edge_channels)`.
        """
        return self.updater(self.incoming(x, edge_index, edge_attr), x if isinstance(x, Tensor) else x[1])

    def incoming(self, x: Nodes, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """The aggregate of the messages into each receiver, before the update."""
        senders, receivers = self._checked(x, edge_index, edge_attr)
        # The linear maps run at the nodes, which are fewer than the edges.
        sent, sought = self.sender(senders), self.receiver(receivers)
        key = None if self.key is None else self.key(senders)
        edge = None if self.edge is None else self.edge(edge_attr)
        rows = [each for each in (sought, key, sent, edge) if each is not None]
        if key is not None and self._suits_kernels(edge_index, rows):
            ends = arrays(edge_index)[0].view("uint64").max(axis=1)
            if ends[0] >= len(senders) or ends[1] >= len(receivers):
                _check_ends(edge_index, len(senders), len(receivers))
            return attend(self.heads, lambda *given: self._propagated(given[-1], *given[:-1]), edge_index, *rows)
        return self._propagated(edge_index, sought, key, sent, edge)

    def _propagated(
        self, edge_index: Tensor, sought: Tensor, key: OptTensor, sent: Tensor, edge: OptTensor = None
    ) -> Tensor:
        try:
            # propagate_type: (sent: Tensor, sought: Tensor, key: OptTensor, edge: OptTensor)
            total = self.propagate(
                edge_index, sent=sent, sought=sought, key=key, edge=edge, size=(len(sent), len(sought))
            )
        except (IndexError, RuntimeError):
            _check_ends(edge_index, len(sent), len(sought))
            raise
        return total.to(sent.dtype)

    def _suits_kernels(self, edge_index: Tensor, rows: list[Tensor]) -> bool:
        """Kernels make no messages, so they cannot serve PyG's hooks and explainers, or a subclass's own stages."""
        return (
            suits_kernels(edge_index, *rows)
            and edge_index.numel() > 0
            and {each.dtype for each in rows} in ({torch.float32}, {torch.float64})
            and type(self) is MessageLayer
            and self.flow == "source_to_target"
            and not self.explain
            and not any(hooks for name, hooks in vars(self).items() if name.startswith(_WATCHED_STAGES))
        )

    def attention(self, x: Nodes, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """The weights, of shape `(edges, heads)`. They sum to one over the edges into each node."""
        if self.key is None:
            raise QueryError(f"Only the aggregation 'attention' has weights. This layer's is {self.aggregation!r}.")
        senders, receivers = self._checked(x, edge_index, edge_attr)
        _check_ends(edge_index, len(senders), len(receivers))
        keys = self.key(senders)[edge_index[0]]
        if self.edge is not None:
            keys = keys + self.edge(edge_attr)
        return self._weights(self.receiver(receivers)[edge_index[1]], keys, edge_index[1], len(receivers))

    def message(
        self, sent_j: Tensor, sought_i: Tensor, key_j: OptTensor, edge: OptTensor, index: Tensor, size_i: int
    ) -> Tensor:
        """Each edge's message. The gathered arguments are fresh copies, so sums are formed in place."""
        if edge is not None:
            sent_j += edge
        if key_j is None:
            return _widened(sent_j.add_(sought_i).relu_())
        if edge is not None:
            key_j += edge
        weights = self._weights(sought_i, key_j, index, size_i)
        return (torch.unflatten(sent_j, 1, (self.heads, -1)) * weights.unsqueeze(2)).flatten(1)

    def _weights(self, queries: Tensor, keys: Tensor, receivers: Tensor, count: int) -> Tensor:
        width = self.out_channels // self.heads
        scores = _widened(queries * keys).view(-1, self.heads, width).sum(2)
        return softmax(scores * width**-0.5, receivers, num_nodes=count)

    def _checked(self, x: Nodes, edge_index: Tensor, edge_attr: Tensor | None) -> tuple[Tensor, Tensor]:
        senders, receivers = (x, x) if isinstance(x, Tensor) else node_pair(x)
        for features, width in zip((senders, receivers), self.in_channels, strict=True):
            check_features(features, width)
        _check_edges(edge_index)
        wanted = (edge_index.shape[1], self.edge_channels) if self.edge_channels else None
        if getattr(edge_attr, "shape", None) != wanted:
            given = "missing" if edge_attr is None else _described(edge_attr)
            need = "takes none" if wanted is None else f"needs the shape {wanted}"
            raise QueryError(f"edge_attr is {given}. A layer with edge_channels={self.edge_channels} {need}.")
        return senders, receivers

    def __repr__(self) -> str:
        return nn.Module.__repr__(self)

    def extra_repr(self) -> str:
        return f"aggregation={self.aggregation!r}, heads={self.heads}"


class _Perceptron(nn.Module):
    """An MLP of a node's features and its messages, called as a GRU cell is. It never joins the two in a copy."""

    def __init__(self, in_channels: int, out_channels: int, mixes: bool) -> None:
        super().__init__()
        self.own = nn.Linear(in_channels, out_channels)
        self.mix = nn.Linear(out_channels, out_channels, bias=False) if mixes else None
        self.output = nn.Linear(out_channels, out_channels)

    def forward(self, incoming: Tensor, x: Tensor) -> Tensor:
        return self.output((self.own(x) + (incoming if self.mix is None else self.mix(incoming))).relu_())


def _widened(values: Tensor) -> Tensor:
    """At least single precision. A running sum of ones in bfloat16 would stop at 256."""
    return values.float() if values.element_size() < 4 else values


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of {str(value.dtype).removeprefix('torch.')} with the shape {tuple(value.shape)}"
    return f"of type {type(value).__name__}"


def node_pair(x: object) -> tuple[Tensor, Tensor]:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise QueryError(
            f"x is {_described(x)}. For two sets of nodes it must be a pair of tensors, and for one a tensor."
        )
    return x[0], x[1]


def check_features(features: object, width: int) -> None:
    if not isinstance(features, Tensor) or features.shape[1:] != (width,) or not features.is_floating_point():
        raise QueryError(f"x is {_described(features)}. It must be a tensor of floats of shape (nodes, {width}).")


def _check_edges(edge_index: object) -> None:
    if not isinstance(edge_index, Tensor) or edge_index.shape[:-1] != (2,) or edge_index.dtype != torch.int64:
        raise QueryError(f"edge_index is {_described(edge_index)}. It must be an int64 tensor of shape (2, edges).")


def _check_ends(edge_index: Tensor, senders: int, receivers: int) -> None:
    for ends, count, role in zip(edge_index, (senders, receivers), ("sender", "receiver"), strict=True):
        for edge in ((ends < 0) | (ends >= count)).nonzero()[:1, 0].tolist():
            raise QueryError(
                f"Edge {edge} has the {role} {int(ends[edge])}, but there are {count:,} such nodes, numbered from 0."
            ) from None
