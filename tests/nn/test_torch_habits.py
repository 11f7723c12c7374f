"""Ways of building, loading and calling modules that every inference layer must survive."""

import io
import itertools
import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close as close

import sumprod as sp
from sumprod.nn import CRF, GridCRF, Inference, MessageLayer, bio_constraints

METHODS = pytest.mark.parametrize("method", ["exact", "bp", "mean-field"])


def chain():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", shape=3, states=2)
    pairs = graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 3]])
    return graph, pairs, torch.linspace(-1, 1, 6).view(3, 2)


def loaded_lazily(make, state, assign):
    """As large models are loaded. Fresh memory is set to zero, so that nothing can be right by luck."""
    with torch.device("meta"):
        layer = make()
    if not assign:
        for buffer in layer.to_empty(device="cpu").buffers():
            buffer.zero_()
    layer.load_state_dict(state, assign=assign)
    return layer


@pytest.mark.parametrize("assign", [False, True])
def test_constraints_and_structure_outlast_a_start_on_the_meta_device(assign):
    crf = loaded_lazily(lambda: CRF(3, allowed=bio_constraints("OBI")), CRF(3).state_dict(), assign)
    # OO, OB, BO, BB and BI.
    assert crf.log_z(torch.zeros(1, 2, 3)).item() == pytest.approx(math.log(5))
    graph, _, unary = chain()
    layer = loaded_lazily(lambda: Inference(graph), {}, assign)
    close(layer.elbo(unary, unary), Inference(graph).elbo(unary, unary))
    close(layer.log_score(torch.tensor([1, 1, 0]), unary), math.log(3) + unary[0, 1] + unary[1, 1] + unary[2, 0])


def test_constraints_on_the_meta_device_are_refused():
    with torch.device("meta"), pytest.raises(sp.ModelError, match="meta device"):
        CRF(2, allowed=torch.ones(2, 2))


@METHODS
def test_a_used_layer_loads_onto_another_device_and_comes_back(method):
    graph, _, unary = chain()
    layer, file = Inference(graph, method, compiled=False), io.BytesIO()
    expected = layer.marginals(unary)
    torch.save(layer, file)
    file.seek(0)
    close(torch.load(file, map_location="meta", weights_only=False).marginals(unary), expected)


def test_plain_tensors_may_be_used_inside_a_transform():
    graph, _, unary = chain()
    crf, exact, bp, weights = CRF(2), Inference(graph), Inference(graph, "bp"), torch.tensor([1.0, 2])
    unary.requires_grad_()
    emissions = unary[None]
    for value in (lambda: crf.log_z(emissions)[0], lambda: exact.log_z(unary), lambda: bp.marginals(unary)[0, 0]):
        found = torch.func.vmap(lambda weight, value=value: weight * value())(weights)
        close(found, weights * value())


@METHODS
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_through_parameters_gives_the_marginal(method):
    graph, pairs, unary = chain()
    layer, tables = Inference(graph, method), {pairs: torch.eye(2, requires_grad=True)}
    with forward_ad.dual_level():
        found = layer.log_z(forward_ad.make_dual(unary, torch.eye(3, 2)), tables)
        slope = forward_ad.unpack_dual(found).tangent
    close(slope, layer.marginals(unary, tables).diagonal().sum(), atol=1e-3, rtol=0)


def test_a_subclass_of_tensor_is_checked_as_any_other():
    class Tagged(torch.Tensor):
        pass

    emissions, tags = torch.zeros(1, 2, 3).as_subclass(Tagged), torch.tensor([[0, 2]]).as_subclass(Tagged)
    assert CRF(3)(emissions, tags).item() == pytest.approx(-math.log(9))
    with pytest.raises(sp.ImpossibleEvidenceError, match="'I' is not allowed to follow 'O'"):
        CRF(3, allowed=bio_constraints("OBI"))(emissions, tags)
    with pytest.raises(sp.EvidenceError, match="Tags run from 0"):
        CRF(3)(emissions, tags + 1)


def test_entropy_keeps_its_digits_under_large_potentials():
    graph, pairs, _ = chain()
    unary, table = torch.tensor([[0, 1], [0.5, 0], [0, 2]]), torch.eye(2)
    scores = [
        unary[0, a] + unary[1, b] + unary[2, c] + table[a, b] + table[b, c]
        for a, b, c in itertools.product(range(2), repeat=3)
    ]
    expected = torch.distributions.Categorical(logits=torch.stack(scores)).entropy()
    close(Inference(graph).entropy(unary + 1e6, {pairs: table - 3e5}), expected)


def test_a_guide_of_bytes_is_a_picture():
    torch.manual_seed(0)
    crf, scores, picture = GridCRF(2), torch.randn(1, 2, 3, 3), torch.randint(256, (1, 3, 3, 3), dtype=torch.uint8)
    close(crf(scores, picture), crf(scores, picture / 255))


def test_the_grid_refuses_what_would_spoil_its_pixels():
    crf, scores, guide = GridCRF(2), torch.zeros(1, 2, 3, 3), torch.zeros(1, 1, 3, 3)
    guide[0, 0, 1, 2] = math.nan
    for given, message in (
        (guide, r"nan at index \[0, 0, 1, 2\]"),
        (guide[:, :0], "no channels"),
        ([], "not a tensor"),
    ):
        with pytest.raises(sp.EvidenceError, match=message):
            crf(scores, given)
    scores[0, :, 2, 1] = -math.inf
    with pytest.raises(sp.ImpossibleEvidenceError, match=r"pixel at \[0, 2, 1\]"):
        crf(scores)


def test_the_grid_resets_to_its_options():
    crf = loaded_lazily(lambda: GridCRF(2, contrast=3), GridCRF(2).state_dict(), False)
    crf.reset_parameters()
    assert crf.log_contrast.exp().item() == pytest.approx(3) and torch.equal(crf.compatibility, torch.eye(2))


@METHODS
def test_the_least_float_as_a_mask_has_the_gradients_of_a_zero(method):
    graph, pairs, unary = chain()
    layer, crf = Inference(graph, method, compiled=False), CRF(2)

    def gradients(low):
        masked, table = unary.clone(), torch.eye(2, requires_grad=True)
        masked[1, 0] = low
        masked.requires_grad_()
        total = layer.entropy(masked, {pairs: table}) + layer.log_z(masked, {pairs: table})
        total = total + layer.elbo(masked, masked) + crf.entropy(masked[None])[0]
        # A gradient scaler multiplies the loss so.
        return [each / 1024 for each in torch.autograd.grad(1024 * total, (masked, table))]

    close(gradients(torch.finfo().min), gradients(-math.inf), atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.*")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda call, example: make_fx(call)(example)])
@pytest.mark.parametrize("name", ["log_z", "decode", "marginals", "attention"])
def test_a_traced_layer_answers_for_its_new_input(trace, name):
    torch.manual_seed(0)
    crf, inference = CRF(2).requires_grad_(False), Inference(chain()[0])
    attention = MessageLayer(2, 4, aggregation="attention").requires_grad_(False)
    edges = torch.tensor([[0, 1, 2], [1, 2, 1]])
    call = {
        "log_z": lambda scores: crf.log_z(scores[None]),
        "decode": lambda scores: crf.decode(scores[None]),
        "marginals": lambda scores: inference.marginals(scores),
        "attention": lambda scores: attention(scores, edges),
    }[name]
    example = 5 * torch.randn(3, 2)
    close(trace(call, example)(-example), call(-example))


def test_attention_follows_the_flow_that_is_set():
    layer, x = MessageLayer(2, 4, aggregation="attention"), torch.randn(3, 2)
    edges = torch.tensor([[0, 0, 2], [1, 2, 1]])
    expected = layer(x, edges.flip(0))
    layer.flow = "target_to_source"
    close(layer(x, edges), expected)
