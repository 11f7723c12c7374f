"""The neural layers, against loops over edges, PyTorch's own attention, and their symmetries."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest

import sumprod as sp
from sumprod.errors import ImpossibleEvidenceError, ModelError, QueryError, TooLargeError
from sumprod.runtime.packages import loading

torch = pytest.importorskip("torch")
with loading():
    geometric = pytest.importorskip("torch_geometric")

AGGREGATIONS = ["sum", "mean", "max", "attention"]
every_kind = pytest.mark.parametrize(("aggregation", "update"), list(itertools.product(AGGREGATIONS, ["mlp", "gru"])))
close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def settings(aggregation, update="mlp"):
    heads = 2 if aggregation == "attention" else 1
    return {"edge_channels": 3, "aggregation": aggregation, "update": update, "heads": heads}


def random_graph(nodes=7, edges=15):
    """It may have self-loops and repeated edges. Its last node is isolated."""
    edge_index = torch.randint(max(nodes - 1, 1), (2, edges))
    return torch.randn(nodes, 4).double(), edge_index, torch.randn(edges, 3).double()


def one_node_at_a_time(layer, x, edge_index, edge_attr):
    rows = []
    for node in range(len(x)):
        into = edge_index[1] == node
        senders, edges = x[edge_index[0, into]], layer.edge(edge_attr[into])
        if not into.any():
            rows.append(x.new_zeros(4))
        elif layer.aggregation == "attention":
            query, keys, values = layer.receiver(x[node]), layer.key(senders) + edges, layer.sender(senders) + edges
            heads = [slice(0, 2), slice(2, 4)]
            rows.append(torch.cat([(keys[:, h] @ query[h] / math.sqrt(2)).softmax(0) @ values[:, h] for h in heads]))
        else:
            messages = (layer.sender(senders) + layer.receiver(x[node]) + edges).relu()
            rows.append({"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[layer.aggregation](messages, 0))
    return torch.stack(rows)


@every_kind
def test_a_layer_follows_its_equations(aggregation, update):
    layer, graph = sp.nn.MessageLayer(4, **settings(aggregation, update)).double(), random_graph()
    incoming, updater = one_node_at_a_time(layer, *graph), layer.updater
    close(layer.incoming(*graph), incoming)
    if update == "gru":
        close(layer(*graph), updater(incoming, graph[0]))
    else:
        mixed = incoming if aggregation == "attention" else updater.mix(incoming)
        close(layer(*graph), updater.output((updater.own(graph[0]) + mixed).relu()))


@every_kind
def test_gradients(aggregation, update):
    layer, (x, edge_index, edge_attr) = sp.nn.MessageLayer(4, **settings(aggregation, update)).double(), random_graph()
    inputs = (x.requires_grad_(), edge_attr.requires_grad_())
    assert torch.autograd.gradcheck(lambda x, edge_attr: layer(x, edge_index, edge_attr), inputs, fast_mode=True)
    layer(x, edge_index, edge_attr).square().sum().backward()
    assert all(weight.grad.abs().max() > 1e-9 for weight in layer.parameters())


@pytest.mark.parametrize(
    ("width", "heads", "edge_channels", "dtype"),
    [(32, 2, 3, torch.float32), (6, 2, 0, torch.float64), (4, 2, 3, torch.float64)],
)
def test_attention_by_kernels_equals_that_by_messages(monkeypatch, jit, width, heads, edge_channels, dtype):
    monkeypatch.setattr("sumprod.nn.graphs.attention.LEAST_TASK", 100)
    layer = sp.nn.MessageLayer((4, 5), width, edge_channels=edge_channels, aggregation="attention", heads=heads)
    x = torch.randn(9, 4, dtype=dtype, requires_grad=True), torch.randn(6, 5, dtype=dtype, requires_grad=True)
    edge_index = torch.stack([torch.randint(9, (40,)), torch.randint(5, (40,))], 1).T
    edge_attr = torch.randn(40, 3, dtype=dtype) if edge_channels else None

    def answers():
        out = layer.to(dtype).incoming(x, edge_index, edge_attr)
        first = torch.autograd.grad(out.square().sum(), [*x, *layer.parameters()], retain_graph=True, allow_unused=True)
        slopes = torch.autograd.grad(out.square().sum(), x[0], create_graph=True)[0]
        return out.grad_fn.name(), out, first, torch.autograd.grad(slopes.square().sum(), x)

    fused, seen = answers(), []
    layer.register_message_forward_hook(lambda module, inputs, messages: seen.append(len(messages)))
    plain = answers()
    assert fused[0] != plain[0] and seen == [40]
    close(fused[1:], plain[1:], atol=1e4 * torch.finfo(dtype).eps, rtol=1e3 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [1, 1000])
def test_attention_sums_to_one_over_incoming_edges(scale):
    x, edge_index, edge_attr = random_graph()
    weights = sp.nn.MessageLayer(4, **settings("attention")).double().attention(scale * x, edge_index, edge_attr)
    totals = x.new_zeros(7, 2).index_add(0, edge_index[1], weights)
    close(totals, (torch.bincount(edge_index[1], minlength=7) > 0).double()[:, None].expand(7, 2))


def test_attention_on_a_complete_graph_is_scaled_dot_product_attention():
    layer, x = sp.nn.MessageLayer(5, 12, aggregation="attention", heads=3), torch.randn(6, 5)
    edge_index = torch.cartesian_prod(torch.arange(6), torch.arange(6)).T
    queries, keys, values = (m(x).view(6, 3, 4).transpose(0, 1) for m in (layer.receiver, layer.key, layer.sender))
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values)
    close(layer.incoming(x, edge_index), expected.transpose(0, 1).flatten(1))
    close(layer.attention(x, edge_index).view(6, 6, 3).permute(2, 1, 0) @ values, expected)


@every_kind
def test_renumbering(aggregation, update):
    x, edge_index, edge_attr = random_graph()
    nodes, factors, edges = torch.randperm(7), torch.randperm(7), torch.randperm(15)
    stack = sp.nn.MessageStack(4, 2, **settings(aggregation, update)).double()
    close(
        stack(x[nodes], nodes.argsort()[edge_index[:, edges]], edge_attr[edges]), stack(x, edge_index, edge_attr)[nodes]
    )
    stack, y = sp.nn.MessageStack(4, 2, factors=True, **settings(aggregation, update)).double(), torch.randn_like(x)
    moved = torch.stack([nodes.argsort()[edge_index[0]], factors.argsort()[edge_index[1]]])[:, edges]
    first, second = stack((x, y), edge_index, edge_attr)
    close(stack((x[nodes], y[factors]), moved, edge_attr[edges]), (first[nodes], second[factors]))


@every_kind
@pytest.mark.parametrize("nodes", [0, 1, 3])
def test_graphs_with_no_edges(aggregation, update, nodes):
    x, edge_index, edge_attr = random_graph(nodes, 0)
    stack = sp.nn.MessageStack(4, 2, **settings(aggregation, update)).double()
    pairs = sp.nn.FactorLayer(4, **settings(aggregation, update)).double()
    found = [stack(x.requires_grad_(), edge_index, edge_attr), *pairs((x, x[:0]), edge_index, edge_attr)]
    assert [each.shape for each in found] == [(nodes, 4), (nodes, 4), (0, 4)]
    torch.cat(found).sum().backward()
    assert torch.cat([*found, x.grad]).isfinite().all()


def test_a_factor_layer_reaches_exactly_the_variables_that_share_a_factor():
    edge_index, factors = torch.tensor([[0, 1, 1, 2], [0, 0, 1, 1]]), torch.randn(2, 5)
    layer = sp.nn.FactorLayer((3, 5), 32)
    slopes = torch.autograd.functional.jacobian(lambda x: layer((x, factors), edge_index)[0], torch.randn(4, 3))
    assert (slopes.abs().sum((1, 3)) > 0).int().tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize("norm", ["layer", "batch", "none"])
def test_a_stack_adds_each_layer_to_its_input(norm):
    stack, graph = sp.nn.MessageStack(4, 2, norm=norm, edge_channels=3).double(), random_graph()
    x, axis = graph[0], int(norm == "layer")
    for layer in stack.layers:
        spread = (x.var(axis, correction=0, keepdim=True) + 1e-5).sqrt()
        x = x + layer(x if norm == "none" else (x - x.mean(axis, keepdim=True)) / spread, *graph[1:])
    close(stack(*graph), x)


@every_kind
def test_as_a_module(aggregation, update):
    stack, other = (sp.nn.MessageStack(4, 2, dropout=0.5, **settings(aggregation, update)).eval() for _ in range(2))
    x, edge_index, edge_attr = random_graph()
    graph = (x.float(), edge_index, edge_attr.float())
    expected = stack(*graph)
    other.load_state_dict(stack.state_dict())
    with torch.no_grad():
        for twin in (other, copy.deepcopy(stack), pickle.loads(pickle.dumps(stack))):
            close(twin(*graph), expected)
    with torch.autocast("cpu", torch.bfloat16):
        rough = stack(*graph)
    close(rough.float(), expected, atol=0.1, rtol=0.05)
    rough.sum().backward()
    assert not torch.allclose(other.train()(*graph), expected)
    other.reset_parameters()
    assert not torch.allclose(other.eval()(*graph), expected)
    assert other.to("meta")(*(each.to("meta") for each in graph)).shape == x.shape


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_a_hub_under_autocast(aggregation):
    layer, x = sp.nn.MessageLayer(4, aggregation=aggregation), torch.randn(3000, 4)
    edge_index = torch.stack([torch.arange(3000), torch.zeros(3000, dtype=torch.int64)])
    with torch.autocast("cpu", torch.bfloat16):
        rough = layer.incoming(x, edge_index)
    close(rough.float(), layer.incoming(x, edge_index), atol=0.02, rtol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregation": "add"}, "'sum', 'mean', 'max', 'attention'"),
        ({"update": "lstm"}, "'mlp', 'gru'"),
        ({"heads": 2}, "only the aggregation 'attention'"),
        ({"aggregation": "attention", "heads": 3}, "must divide"),
        ({"update": "gru", "out_channels": 5}, "must be 4"),
        ({"aggr": "sum"}, "no option 'aggr'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(QueryError, match=message):
        sp.nn.FactorLayer(4, **options)


@pytest.mark.parametrize("aggregation", ["sum", "attention"])
def test_bad_graphs(aggregation):
    layer, (x, edge_index, edge_attr) = sp.nn.MessageLayer(4, **settings(aggregation)).double(), random_graph()
    for graph, message in [
        ((x[:, :3], edge_index, edge_attr), r"\(nodes, 4\)"),
        ((x, edge_index.T, edge_attr), r"\(2, edges\)"),
        ((x, edge_index, None), r"missing.*\(15, 3\)"),
        ((x, edge_index + 7, edge_attr), "Edge 0 has the sender"),
        ((x, edge_index - 7, edge_attr), "Edge 0 has the sender -"),
    ]:
        with pytest.raises(QueryError, match=message):
            layer(*graph)
    with pytest.raises(QueryError, match="takes none"):
        sp.nn.MessageLayer(4).double()(x, edge_index, edge_attr)
    with pytest.raises(QueryError, match="pair of tensors"):
        sp.nn.FactorLayer(4)(x, edge_index)


def mixed_graph():
    graph, generator = sp.FactorGraph(), np.random.default_rng(0)
    for name, count in zip("abcd", (2, 3, 2, 2), strict=True):
        graph.add_variable(name, count)
    graph.add_factor(["b", "a"], table=[[1, 0], [2, 3], [4, 5]])
    graph.add_factors([["a"], ["c"]], table=[1, 2])
    graph.add_factor(["c", "b", "a"], log_table=generator.normal(size=(2, 3, 2)) + 1000)
    return graph


def test_to_pyg_holds_the_whole_model():
    graph, evidence = mixed_graph(), {"c": 1, "b": {"0": 1, "1": 0.5, "2": 0.25}}
    data = sp.nn.to_pyg(graph, evidence)
    assert data.validate()
    (variables, factors), likelihoods = data["variable", "factor"].edge_index, data["variable"].x
    places, counts, scores = data["variable", "factor"].edge_attr.argmax(1), graph.variables.counts, []
    for states in itertools.product(*map(range, counts)):
        scores.append(likelihoods[range(4), states].log().sum())
        for factor, logs in enumerate(data["factor"].log_table):
            scope = variables[factors == factor][places[factors == factor].argsort()].numpy()
            scores[-1] += logs[np.ravel_multi_index(np.array(states)[scope], counts[scope])]
    assert float(torch.stack(scores).logsumexp(0)) == pytest.approx(sp.infer(graph).log_z(evidence), abs=1e-3)
    logs = data["factor"].log_table
    close(data["factor"].x, (logs - logs.amax(1, keepdim=True)).exp(), atol=1e-3, rtol=0)


def test_a_batch_of_converted_graphs_answers_as_each_does():
    net = sp.BayesianNetwork()
    net.add("rain", 2, table=[0.8, 0.2])
    graphs = [sp.nn.to_pyg(each, states=3, cells=12, places=3) for each in (mixed_graph(), sp.FactorGraph(), net)]
    layer = sp.nn.FactorLayer((3, 12), 8, edge_channels=3)

    def answer(data):
        return layer((data["variable"].x, data["factor"].x), **data["variable", "factor"].to_dict())[0]

    close(answer(geometric.data.Batch.from_data_list(graphs)), torch.cat([answer(each) for each in graphs]))


def test_to_pyg_refusals():
    wide = sp.FactorGraph()
    wide.add_factor(wide.add_variables("x", 100, 2), sp.factors.Parity())
    with pytest.raises(TooLargeError, match="tables=False"):
        sp.nn.to_pyg(wide)
    assert sp.nn.to_pyg(wide, tables=False).num_edges == 100
    with pytest.raises(QueryError, match="from 3 up"):
        sp.nn.to_pyg(mixed_graph(), states=2)
    with pytest.raises(QueryError, match="one case"):
        sp.nn.to_pyg(mixed_graph(), [{}, {}])
    with pytest.raises(ImpossibleEvidenceError):
        sp.nn.to_pyg(mixed_graph(), sp.Evidence({"a": 0}).weigh("a", [-math.inf, 0]))
    with pytest.raises(ModelError, match="not a str"):
        sp.nn.to_pyg("alarm.bif")
