import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from random_models import random_graph, random_network

import sumprod as sp
from sumprod.nn import Inference

BOTH = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "tensors"])
close = torch.testing.assert_close


def grid(height=3, width=3, states=2, seed=0, spread=0.4):
    torch.manual_seed(seed)
    graph = sp.FactorGraph()
    x = graph.add_variables("x", shape=(height, width), states=states)
    pairs = graph.add_factors(sp.grid_edges(x), table=np.ones((states, states)))
    unary = torch.randn(2, x.size, states, dtype=torch.float64, requires_grad=True)
    return graph, pairs, unary, (spread * torch.randn(len(pairs), states, states).double()).requires_grad_()


def listed(graph, unary, tables):
    """Every assignment, and its log score in each case. Tables have all their axes."""
    states = torch.tensor(list(itertools.product(*map(range, graph.variables.counts))))
    scores = unary[:, range(states.shape[1]), states].sum(2)
    for group in graph.factors:
        table = tables[group] if group in tables else torch.tensor(graph.log_table(group))[None]
        for row, scope in enumerate(group.scopes):
            own = table[:, row] if group.bulk and group in tables else table[0, row][None] if group.bulk else table
            scores = scores + own[:, *states[:, scope.tolist()].T].reshape(len(own), -1)
    return states, scores


def assert_enumerated(layer, graph, unary, tables, tolerance=1e-7):
    def near(found, expected):
        close(found, expected, atol=tolerance, rtol=tolerance)

    states, scores = listed(graph, unary, tables)
    log_z, inputs = layer.log_z(unary, tables), [unary, *tables.values()]
    near(log_z, scores.logsumexp(1))
    possible, weights = log_z > -math.inf, torch.rand(len(unary), dtype=torch.float64)
    found = torch.autograd.grad(log_z, inputs, weights)
    near(found, torch.autograd.grad(scores[possible].logsumexp(1), inputs, weights[possible]))
    if not possible.all():
        for question in (layer, layer.map, layer.entropy):
            with pytest.raises(sp.ImpossibleEvidenceError, match=f"case {possible.int().argmin()}"):
                question(unary, tables)
        return
    logs = scores.detach().log_softmax(1)
    marginals = torch.einsum("ba,avs->bvs", logs.exp(), torch.eye(unary.shape[2]).double()[states])
    near(layer.marginals(unary, tables), marginals)
    near(layer.entropy(unary, tables), torch.special.entr(logs.exp()).sum(1))
    loss = layer.entropy(unary, tables).sum() + layer.marginals(unary, tables).square().sum()
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss, inputs))
    with torch.no_grad():
        near(layer(unary, tables)[:2], (marginals, log_z))
        near(layer.log_z(unary, tables), log_z)
        near(layer.log_marginals(unary, tables).exp(), marginals)
        for (group, table), gradient in zip(tables.items(), found[1:], strict=True):
            weighted = (layer.factor_marginals(group, unary, tables).movedim(0, -1) * weights).movedim(-1, 0)
            near(weighted.sum_to_size(table.shape), gradient)
        best = layer.map(unary, tables)
        near(layer.log_score(best, unary, tables), scores.amax(1))
        best[:, ::2] = -1
        agrees = ((states == best[:, None]) | (best[:, None] < 0)).all(2)
        near(layer.log_likelihood(best, unary, tables), logs.masked_fill(~agrees, -math.inf).logsumexp(1))


@BOTH
@pytest.mark.parametrize("seed", range(32))
def test_exact_answers_match_enumeration(compiled, seed):
    rng, flavour = np.random.default_rng(seed), ("plain", "zeros", "ties", "logs")[seed % 4]
    graph = (random_graph if seed % 3 else random_network)(rng, flavour, variables=6, most_states=3)
    torch.manual_seed(seed)
    unary = torch.randn(3, len(graph.variables), graph.variables.counts.max()).double() * (flavour != "ties")
    tables = {}
    for group in graph.factors[::2]:
        change = torch.randn(3 if seed % 5 < 2 else 1, *group.shape) * (flavour != "ties")
        tables[group] = (torch.tensor(graph.log_table(group)) + change.double()).requires_grad_()
    assert_enumerated(Inference(graph, compiled=compiled), graph, unary.requires_grad_(), tables)


@pytest.mark.parametrize("options", [{}, {"compiled": False}, {"gradient": "unrolled", "damping": 0}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_bp_is_exact_on_a_tree_with_zeros_and_ties(options, seed):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    counts = np.array([2, 3, 1, 3, 2, 3, 2])
    graph.add_variables("x", shape=7, states=counts)
    for scope in ([1, 0, 2], [3, 1], [3, 4], [5, 1], [4], []):
        graph.add_factor(scope, table=rng.integers(0, 8, counts[scope]).clip(0, 2) + (len(scope) < 2))
    unary = torch.tensor(rng.normal(size=(2, 7, 3)) * (seed % 2))
    unary[1, 3, : 3 if seed == 3 else 1] = -math.inf
    tables = {group: torch.tensor(graph.log_table(group))[None].requires_grad_() for group in graph.factors[::2]}
    assert_enumerated(Inference(graph, "bp", **options), graph, unary.requires_grad_(), tables)


@BOTH
@pytest.mark.parametrize("method", ["exact", "bp"])
@pytest.mark.parametrize(
    "kind", [sp.factors.Parity(), sp.factors.NoisyOr([0.3] * 8, leak=0.1)], ids=["parity", "noisy"]
)
def test_wide_kinds_match_their_tables(compiled, method, kind):
    torch.manual_seed(0)
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("x", shape=9, states=2), kind)
    layer = Inference(graph, method, compiled=compiled, damping=0)
    assert_enumerated(layer, graph, torch.randn(2, 9, 2).double().requires_grad_(), {})


@BOTH
def test_a_parity_check_too_wide_for_a_table(compiled):
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("x", shape=70, states=2), sp.factors.Parity())
    assert Inference(graph, compiled=compiled).log_z().item() == pytest.approx(69 * math.log(2))


@BOTH
@pytest.mark.parametrize("method", ["exact", "bp", "mean-field"])
def test_loops_match_the_engines(compiled, method):
    graph, pairs, unary, table = grid(states=3)
    layer = Inference(graph, method, compiled=compiled)
    engine = sp.infer(
        graph.with_log_tables({pairs: table.detach()}), method, **{"tolerance": 1e-12} if method != "exact" else {}
    )
    expected = engine.marginals(sp.Evidence().weigh(np.arange(9), unary.detach().numpy()))
    log_z = layer.log_z(unary, {pairs: table})
    log_z.sum().backward()
    close(log_z, torch.tensor(expected.log_z))
    close(unary.grad, torch.tensor(expected[np.arange(9)].to_numpy()))
    close(table.grad, torch.tensor(expected.factor(pairs)).sum(0))
    found, joints = layer(unary, {pairs: table}), layer.factor_marginals(pairs, unary, {pairs: table})
    close(found.marginals, unary.grad)
    energy = (found.marginals * unary).sum((1, 2)) + (joints * table).sum((1, 2, 3))
    close(layer.entropy(unary, {pairs: table}), log_z - energy)
    assert found.report.exact if method == "exact" else found.report.converged.all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compiled": False},
        {"method": "bp", "tolerance": 1e-13, "damping": 0.1, "max_iterations": 60},
        {"method": "bp", "tolerance": 0, "max_iterations": 3},
        {"method": "mean-field", "tolerance": 1e-13, "max_iterations": 30},
        {"method": "mean-field", "tolerance": 0, "max_iterations": 2},
    ],
    ids=str,
)
def test_gradcheck_to_second_order(options):
    graph, pairs, unary, table = grid(2, 2, 3)
    layer, zeros = Inference(graph, **options), torch.zeros(4, 3).double()
    zeros[1, 2] = -math.inf

    def answers(unary, table):
        given = unary + zeros, {pairs: table}
        return layer.log_z(*given), layer.marginals(*given), layer.entropy(*given)

    assert torch.autograd.gradcheck(answers, (unary, table), fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *given: answers(*given)[:2], (unary, table), fast_mode=True)


def test_one_tensor_made_from_another_is_counted_once():
    graph, pairs, unary, _ = grid(2, 2)
    for method in ("exact", "bp"):
        layer = Inference(graph, method)
        first, again = (
            torch.autograd.grad(layer.log_z(unary, {pairs: unary[0, :2] / 4}).sum(), unary, create_graph=keeps)
            for keeps in (False, True)
        )
        close(first, again)


def test_a_fixed_point_keeps_no_more_for_more_iterations():
    graph, pairs, unary, table = grid()

    def kept(gradient, iterations):
        layer, sizes = Inference(graph, "bp", gradient=gradient, max_iterations=iterations, tolerance=0), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: sizes.append(each.numel()) or each, lambda each: each
        ):
            found = torch.autograd.grad(layer.marginals(unary, {pairs: table}).square().sum(), table)
        return sum(sizes), found

    (few, _), (many, implicit), (unrolled, expected) = (
        kept("fixed-point", 5),
        kept("fixed-point", 80),
        kept("unrolled", 80),
    )
    assert few == many < unrolled / 20
    close(implicit, expected)


@BOTH
def test_no_convergence_warns_and_gives_finite_gradients(compiled):
    graph, pairs, unary, table = grid(4, 4, spread=6)
    layer = Inference(graph, "bp", max_iterations=4, compiled=compiled)
    with pytest.warns(sp.ConvergenceWarning, match="2 of 2 cases within 4"):
        layer.log_z(unary, {pairs: table})
    # With no field the start is a fixed point, but an unstable one.
    unary = torch.zeros(16, 2, requires_grad=True)
    marginals = Inference(graph, "bp", compiled=compiled).marginals(unary, {pairs: 5 * torch.eye(2)})
    with pytest.warns(sp.ConvergenceWarning, match="gradient at the fixed point"):
        marginals[0, 0].backward()
    assert unary.grad.isfinite().all()


def test_damping_does_not_stop_before_a_tiny_message_has_settled():
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("x", shape=2, states=2), log_table=[[0, 0], [-100, -100]])
    found = Inference(graph, "bp", compiled=False).marginals(torch.tensor([[0.0, 100], [0, 0]]).double())
    close(found, torch.full((2, 2), 0.5).double())


def test_mean_field_steps_round_zeros():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", shape=4, states=3)
    graph.add_factors(sp.grid_edges(x), table=1 - np.eye(3))
    unary = torch.zeros(4, 3, requires_grad=True)
    found = Inference(graph, "mean-field")(unary)
    found.log_z.backward()
    assert 0 <= found.log_z <= math.log(24) and found.report.bound == "lower"
    close(unary.grad, found.marginals)


def test_the_elbo_is_log_z_less_the_divergence():
    graph, pairs, unary, table = grid(2, 2, 3)
    logits = torch.randn(2, 4, 3).double()
    states, scores = listed(graph, unary, {pairs: table[None]})
    logs = logits.log_softmax(2)[:, range(4), states].sum(2)
    close(Inference(graph).elbo(logits, unary, {pairs: table}), (logs.exp() * (scores - logs)).sum(1))


@BOTH
def test_each_shape_of_a_groups_tables(compiled):
    graph, pairs, unary, table = grid(2, 2)
    fields = graph.add_factors(np.arange(4).reshape(-1, 1), table=[1, 5])
    layer, shared = Inference(graph, compiled=compiled), table[0].detach().requires_grad_()
    expected = listed(graph, 0 * unary, {pairs: shared.expand(1, 4, 2, 2), fields: unary})[1].logsumexp(1)
    for shape in [(2, 2), (4, 2, 2), (1, 1, 2, 2), (2, 1, 2, 2), (2, 4, 2, 2)]:
        found = layer.log_z(log_tables={pairs: shared.expand(shape), fields: unary})
        close(found, expected)
        close(*(torch.autograd.grad(each.sum(), [shared, unary], retain_graph=True) for each in (found, expected)))


@pytest.mark.parametrize("method", ["exact", "bp", "mean-field"])
def test_types_modes_copies_and_devices(method):
    graph, pairs, unary, table = grid(2, 2)
    layer, half = Inference(graph, method), unary.detach().bfloat16().requires_grad_()
    with torch.inference_mode():
        expected = layer.log_marginals(half.float())
    with torch.autocast("cpu"):
        found = layer.log_marginals(half)
    (found[0, 0, 0] + layer.log_z(half).sum()).backward()
    assert torch.equal(found, expected) and half.grad.isfinite().all() and not layer.state_dict()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        close(twin.log_z(unary, {pairs: table}), layer.log_z(unary, {pairs: table}))
    assert layer.double().log_z().dtype == torch.float64 and layer.marginals(unary[:0]).shape == (0, 4, 2)
    assert Inference(sp.FactorGraph(), method)().log_z == 0
    brief = Inference(graph, method, max_iterations=30, tolerance=0, gradient="fixed-point")
    close(torch.func.grad(brief.log_z)(unary[0]), layer.marginals(unary[0]), atol=1e-4, rtol=0)

    layer, unary = Inference(graph, method, max_iterations=1).to("meta"), unary.detach().to("meta").requires_grad_()
    total = layer.log_likelihood(torch.zeros(4, dtype=torch.int64, device="meta"), unary) + layer.entropy(unary)
    (total + layer.elbo(unary)).sum().backward()
    assert unary.grad.is_meta and (method == "mean-field" or layer.map(unary).is_meta)


def test_bad_input_is_refused():
    graph, pairs, unary, table = grid()
    layer = Inference(graph, compiled=False, max_memory=100_000)
    for call, message in [
        (lambda: Inference(graph, "trw"), "one of 'exact', 'bp', 'mean-field'"),
        (lambda: layer(unary[:, :4]), r"which is \(9, 2\)"),
        (lambda: layer(unary.detach().numpy()), "tensor of floats"),
        (lambda: layer(unary.abs() / 0), r"inf at index \[0, 0, 0\]"),
        (lambda: layer(unary, {pairs: table[:5]}), r"\(12, 2, 2\) or \(batch, 12 or 1, 2, 2\)"),
        (lambda: layer(unary, {pairs: table.expand(3, -1, -1, -1)}), r"different sizes: \[2, 3\]"),
        (lambda: layer(unary, {"nothing": table}), "no factor 'nothing'"),
        (lambda: layer.log_likelihood(torch.full((9,), 2)), r"'x\[0,0\]' in case 0 is 2"),
        (lambda: layer(torch.zeros(1000, 9, 2)), "for a batch of 1,000"),
        (lambda: Inference(graph, "mean-field").map(), "'exact' and 'bp' can"),
    ]:
        with pytest.raises(sp.SumprodError, match=message):
            call()


@pytest.mark.parametrize("name", ["alarm", "insurance"])
def test_both_paths_agree_on_a_real_network(data, name):
    net = sp.read(data / "networks" / f"{name}.bif.gz")
    torch.manual_seed(0)
    unary = torch.randn(2, len(net.variables), net.variables.counts.max())
    compiled, tensors = Inference(net), Inference(net, compiled=False)
    close(compiled(unary)[:2], tensors(unary)[:2], atol=1e-5, rtol=1e-5)
    assert torch.equal(compiled.map(unary), tensors.map(unary))


@pytest.mark.parametrize("method", ["bp", "mean-field"])
def test_large_offsets_do_not_stop_float32_from_settling(method):
    graph, pairs, unary, table = grid(6, 6, 3)
    layer = Inference(graph, method, compiled=False)
    unary, table = (unary + 3000).float(), (table - 3000).float()
    found, expected = layer(unary, {pairs: table}), layer(unary.double(), {pairs: table.double()})
    close(found[:2], expected[:2], atol=1e-4, rtol=1e-6, check_dtype=False)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch reads it at a break in the graph.
def test_a_compiled_network_keeps_the_answers_and_the_checks():
    graph, _, unary, _ = grid(2, 2)
    layer, crf = Inference(graph, compiled=False), sp.nn.CRF(2, allowed=[[1, 0], [1, 1]])

    def loss(unary, tags):
        return layer(2 * unary).log_z - crf(unary, tags)

    compiled, tags = torch.compile(loss, backend="eager"), torch.zeros(2, 4).long()
    close(*(torch.autograd.grad(each(unary, tags).sum(), unary) for each in (compiled, loss)))
    with pytest.raises(sp.ImpossibleEvidenceError, match="not allowed to follow"):
        compiled(unary, torch.eye(2, 4).long())
