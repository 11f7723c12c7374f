"""A message layer, forward and backward, beside the nearest layer of PyTorch Geometric.

The peer is given our weights and computes the same function, so outputs and gradients are compared. That is `PNAConv`
with one aggregator and its spare linear maps taken out, or `TransformerConv` with a ReLU and a linear map after it.
A lighter layer that computes less is shown too: `GINEConv`, whose messages ignore the receiver, or `TransformerConv`
alone.
"""

import functools

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import GINEConv, PNAConv, TransformerConv

import sumprod as sp
from benchmarks.harness import Failed, figure, milliseconds, print_head, print_row, speedup, summary, timed

WIDTH, HEADS = 64, 4
SIZES = [(200, 1_000), (20_000, 200_000)]  # Nodes and edges.


def ours(aggregation):
    torch.manual_seed(0)
    heads = HEADS if aggregation == "attention" else 1
    return sp.nn.MessageLayer(WIDTH, edge_channels=WIDTH, aggregation=aggregation, heads=heads)


class Finished(nn.Module):
    def __init__(self, convolution, output):
        super().__init__()
        self.convolution, self.output = convolution, output

    def forward(self, *graph):
        return self.output(self.convolution(*graph).relu_())


def joined(*linears):
    """One linear map of the joined inputs of several."""
    weight = torch.cat([linear.weight for linear in linears], dim=1)
    whole = nn.Linear(weight.shape[1], len(weight))
    whole.load_state_dict({"weight": weight, "bias": sum(each.bias for each in linears if each.bias is not None)})
    return whole


def nearest(aggregation):
    layer = ours(aggregation)
    updater = layer.updater
    if aggregation == "attention":
        peer = lighter(aggregation)
        peer.lin_query, peer.lin_key, peer.lin_value = layer.receiver, layer.key, layer.sender
        peer.lin_edge, peer.lin_skip = layer.edge, updater.own
        return Finished(peer, updater.output)
    peer = PNAConv(WIDTH, WIDTH, [aggregation], ["identity"], deg=torch.ones(2), edge_dim=WIDTH)
    peer.edge_encoder, peer.lin, peer.aggr_module = nn.Identity(), nn.Identity(), layer.aggr_module
    peer.pre_nns[0] = nn.Sequential(joined(layer.receiver, layer.sender, layer.edge), nn.ReLU(inplace=True))
    peer.post_nns[0] = joined(updater.own, updater.mix)
    return Finished(peer, updater.output)


def lighter(aggregation):
    if aggregation == "attention":
        return TransformerConv(WIDTH, WIDTH // HEADS, HEADS, edge_dim=WIDTH)
    update = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(inplace=True), nn.Linear(WIDTH, WIDTH))
    return GINEConv(update, edge_dim=WIDTH, aggr=aggregation)


def prepared(build, aggregation, nodes, edges):
    layer, generator = build(aggregation), torch.Generator().manual_seed(1)
    x = torch.randn(nodes, WIDTH, generator=generator, requires_grad=True)
    edge_index = torch.randint(nodes, (2, edges), generator=generator)
    edge_attr = torch.randn(edges, WIDTH, generator=generator)
    slopes = torch.randn(nodes, WIDTH, generator=generator)

    def step(_):
        layer.zero_grad()
        x.grad = None
        out = layer(x, edge_index, edge_attr)
        out.backward(slopes)
        return out.detach(), x.grad

    return step, lambda found: np.stack([part[:100].numpy() for part in found])


def agree(one, other):
    """Rounding can flip a ReLU or a maximum, which moves a few gradients, so those are judged by their median."""
    gaps = np.abs(one.answers[0] - other.answers[0])
    return gaps[0].max() < 1e-4 and np.median(gaps[1]) < 1e-5


def layers(sizes=SIZES, seconds=1.0):
    columns = ["Aggregation", "Nodes", "Edges", "Ours ms", "Nearest ms", "Speed-up", "Lighter ms", "Peak MB", "Agree"]
    print_head(f"A message layer of width {WIDTH}, forward and backward", columns)
    ratios = []
    for nodes, edges in sizes:
        for aggregation in ("sum", "mean", "max", "attention"):
            mine, peer, light = (
                timed(functools.partial(prepared, build, aggregation, nodes, edges), range(20), range(5000), seconds)
                for build in (ours, nearest, lighter)
            )
            ratio = memory = same = ""
            if not isinstance(mine, Failed) and not isinstance(peer, Failed):
                ratios.append(speedup(mine, peer))
                ratio, same = f"{figure(ratios[-1])}x", "yes" if agree(mine, peer) else "NO"
                memory = f"{mine.peak_bytes / 1e6:,.0f} / {peer.peak_bytes / 1e6:,.0f}"
            times = [milliseconds(mine), milliseconds(peer), ratio, milliseconds(light)]
            print_row([aggregation, f"{nodes:,}", f"{edges:,}", *times, memory, same])
    print(f"\nAgainst the nearest layer: {summary(ratios)}. Peak memory is ours, then the nearest layer's.")
