"""The PyTorch layers. A loss is timed with its backward pass."""

import torch

import sumprod as sp
from benchmarks.survey.inputs import network, square, strip
from benchmarks.survey.rows import SEED, Area

row = Area()


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(SEED), requires_grad=True)


def backward(result):
    result.sum().backward()


def tagging(title, call, **options):
    def make(steps):
        return sp.nn.CRF(9), leaf(16, steps, 9)

    row.on(make, f"`nn.CRF`, {title}, steps of 16 sequences", 200, lambda on: call(*on), tiny=2, **options)


tagging("the loss", lambda crf, scores: backward(crf(scores, scores.argmax(dim=-1))), job="torch-crf")
tagging("`log_z`", lambda crf, scores: backward(crf.log_z(scores)))
tagging("`marginals`", lambda crf, scores: backward(crf.marginals(scores)[..., 0]))
tagging("`entropy`", lambda crf, scores: backward(crf.entropy(scores)))


@row("`nn.CRF`, `decode`, steps of 16 sequences", 200, "pytorch-crf", tiny=2)
def _(size, random):
    torch.manual_seed(SEED)
    crf, scores = sp.nn.CRF(9).double(), leaf(16, size, 9).detach().double()
    yield lambda: crf.decode(scores)
    import torchcrf

    peer = torchcrf.CRF(9, batch_first=True).double().requires_grad_(False)
    peer.load_state_dict(crf.state_dict())
    yield lambda: peer.decode(scores)


@row("`nn.bio_constraints`, kinds of entity", 20, needs=100, tiny=2)
def _(size, random):
    names = ["O", *(f"{prefix}-T{kind}" for kind in range(size) for prefix in "BI")]
    yield lambda: sp.nn.CRF(len(names), allowed=sp.nn.bio_constraints(names))


def refining(method):
    @row(f'`nn.GridCRF` by "{method}", pixels', 4_000, tiny=40)
    def _(size, random):
        layer, scores, guide = sp.nn.GridCRF(4, method=method), leaf(1, 4, size // 20, 20), leaf(1, 3, size // 20, 20)
        yield lambda: backward(layer(scores, guide=guide)[:, 0])


refining("mean-field")
refining("bp")


def inferring(method, title, usual, call, **options):
    def make(size):
        net = strip(size) if method == "exact" else square(size)
        return sp.nn.Inference(net, method), leaf(4, len(net.variables), 2), net

    row.on(make, f'`nn.Inference` by "{method}", {title}, variables', usual, lambda on: backward(call(*on)), **options)


def first(unary):
    return torch.zeros(unary.shape[:2], dtype=torch.int64)


inferring("exact", "`log_z`", 1_000, lambda layer, unary, _: layer.log_z(unary))
inferring("exact", "`log_likelihood`", 1_000, lambda layer, unary, _: layer.log_likelihood(first(unary), unary))
inferring("exact", "`log_score` of `map`", 1_000, lambda layer, unary, _: layer.log_score(layer.map(unary), unary))
inferring("exact", "`marginals`", 60, lambda layer, unary, _: layer.marginals(unary)[..., 0])
inferring("exact", "`entropy`", 60, lambda layer, unary, _: layer.entropy(unary))
inferring("exact", "`factor_marginals`", 60, lambda it, unary, net: it.factor_marginals(net.factors[1], unary)[..., 0])
inferring("bp", "forward", 200, lambda layer, unary, _: layer(unary).marginals[..., 0], job="torch-fixed-point")
inferring("mean-field", "`log_marginals`", 400, lambda layer, unary, _: layer.log_marginals(unary))
inferring("mean-field", "`elbo`", 5_000, lambda layer, unary, _: layer.elbo(unary, unary))
row.on(network, "A new `nn.Inference` and its first `log_z`, nodes", 200, lambda net: sp.nn.Inference(net).log_z())
row.on(network, "`nn.to_pyg`, nodes", 500, sp.nn.to_pyg)


def passing(title, make, call, **options):
    @row(f"{title}, edges", 10_000, **options)
    def _(size, random):
        nodes = size // 5 + 1
        layer, x, edges = make(), leaf(nodes, 32), torch.as_tensor(random.integers(nodes, size=(2, size)))
        yield lambda: backward(call(layer, x, edges))


def forward(layer, *graph):
    return layer(*graph)


def attending():
    return sp.nn.MessageLayer(32, aggregation="attention", heads=4)


passing("`nn.MessageLayer`", lambda: sp.nn.MessageLayer(32), forward, job="torch-layers")
passing("`nn.MessageLayer`, `attention`", attending, lambda layer, *graph: layer.attention(*graph) ** 2)
passing("`nn.MessageLayer`, `incoming`", attending, lambda layer, *graph: layer.incoming(*graph))
passing("`nn.MessageStack` of three", lambda: sp.nn.MessageStack(32, depth=3), forward)


@row("`nn.FactorLayer`, pixels", 2_000)
def _(size, random):
    data, layer = sp.nn.to_pyg(square(size)), sp.nn.FactorLayer((2, 4), 16, edge_channels=2)
    nodes, edges = (data["variable"].x, data["factor"].x), data["variable", "factor"]
    yield lambda: backward(layer(nodes, edges.edge_index, edges.edge_attr)[0])


@row("`nn.LearnedPropagation`, 3 rounds, pixels", 400)
def _(size, random):
    layer, net = sp.nn.LearnedPropagation(rounds=3), square(size)
    yield lambda: backward(layer(net))
