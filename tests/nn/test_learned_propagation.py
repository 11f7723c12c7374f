"""Learned BP, against the compiled engines and its symmetries."""

import itertools
import math

import numpy as np
import pytest

import sumprod as sp
from sumprod.errors import ImpossibleEvidenceError

torch = pytest.importorskip("torch")

from sumprod.nn.loops import short_loops  # noqa: E402
from sumprod.nn.propagation import beliefs, sweep, uniform_messages  # noqa: E402
from sumprod.nn.structure import Structure  # noqa: E402

close = torch.testing.assert_close
COUNTS = [2, 3, 2, 4, 3, 2, 2]
# A square, a triangle, a wider factor, a repeated pair, priors and an isolated variable.
SCOPES = [(0, 1), (2, 1), (2, 3), (0, 3), (3, 4), (4, 2), (5, 0, 4), (1, 5), (5, 1), (0,), (3,)]


def random_tables(zeros=True, scopes=SCOPES):
    generator = np.random.default_rng(0)
    tables = [generator.normal(size=[COUNTS[variable] for variable in scope]) for scope in scopes]
    if zeros:
        tables[0][0, 1] = tables[2][:, 3] = -math.inf
    return tables


def graph_of(tables, scopes=SCOPES, counts=COUNTS):
    graph = sp.FactorGraph()
    for variable, count in enumerate(counts):
        graph.add_variable(f"x{variable}", count)
    for scope, table in zip(scopes, tables, strict=True):
        graph.add_factor(list(scope), log_table=table)
    return graph


def padded(graph, posterior):
    rows = [posterior[name].to_numpy() for name in graph.variables]
    return torch.tensor(np.array([np.pad(row, (0, 4 - len(row))) for row in rows]))


def disturbed(rounds=4, **options):
    """A model that is far from plain BP."""
    torch.manual_seed(0)
    model = sp.nn.LearnedPropagation(rounds, **options).double()
    torch.nn.init.normal_(model.controls.weight, std=0.5)
    return model


@pytest.mark.parametrize("damping", [0, 0.3, 0.5])
@pytest.mark.parametrize("zeros", [False, True])
def test_untrained_it_is_the_compiled_bp_after_every_round(damping, zeros):
    # With zeros, the tensor steps and the engine damp differently on the way to the same fixed point.
    graph, rounds = graph_of(random_tables(zeros)), [80] if zeros and damping else [1, 2, 5]
    with torch.no_grad():
        found = list(sp.nn.LearnedPropagation(rounds[-1], damping=damping).double().steps(graph))
    for count in rounds:
        engine = sp.infer(graph, "bp", schedule="parallel", damping=damping, max_iterations=count, tolerance=0)
        close(found[count - 1].exp(), padded(graph, engine.marginals()), atol=1e-8, rtol=0)


def test_untrained_it_is_the_tensor_sweep():
    graph = graph_of(random_tables())
    structure = Structure(graph).double()
    potentials = structure.potentials()
    messages = uniform_messages(structure, potentials)
    for found in sp.nn.LearnedPropagation(5).double().steps(graph):
        messages = sweep(structure, potentials, messages, 0.5)
        close(found, beliefs(structure, potentials, messages)[0].T, atol=1e-13, rtol=0)


def test_renumbering_states_variables_factors_and_places():
    generator, model, tables = np.random.default_rng(1), disturbed(), random_tables()
    states, order = [generator.permutation(count) for count in COUNTS], generator.permutation(len(COUNTS))
    moved = [
        (table[np.ix_(*(states[variable] for variable in scope))].T, order.argsort()[list(scope[::-1])].tolist())
        for table, scope in zip(tables[::-1], SCOPES[::-1], strict=True)
    ]
    before = model(graph_of(tables))
    after = model(graph_of(*zip(*moved, strict=True), [COUNTS[old] for old in order]))
    for new, old in enumerate(order):
        close(after[new, : COUNTS[old]], before[old, states[old]])
    assert (before.exp() - sp.nn.LearnedPropagation(4).double()(graph_of(tables)).exp()).abs().max() > 0.01


def test_scaling_a_table_or_adding_a_separate_part_changes_nothing():
    model, tables = disturbed(), random_tables()
    expected = model(graph_of(tables))
    close(model(graph_of([table + 7 for table in tables])), expected)
    larger = graph_of([*tables, np.eye(6)], [*SCOPES, (7, 8)], [*COUNTS, 6, 6])
    close(model(larger)[:7, :4], expected)


def test_zeros_are_exact_and_gradients_are_right():
    model, graph = disturbed(3), graph_of(random_tables())
    unary = torch.randn(7, 4).double()
    unary[1, 0] = -math.inf
    table = torch.tensor(graph.log_table(graph.factors[0]))
    inputs = (unary.requires_grad_(), table.requires_grad_())

    def marginals(unary, table):
        return model(graph, unary, {graph.factors[0]: table}).exp()

    assert torch.autograd.gradcheck(marginals, inputs, fast_mode=True)
    found = marginals(*inputs)
    assert torch.equal(found > 0, padded(graph, sp.infer(graph).marginals({"x1": {"0": 0, "1": 1, "2": 1}})) > 0)
    found.square().sum().backward()
    assert unary.grad[1, 0] == table.grad[0, 1] == 0
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("scale", [1, 100, 1e4])
def test_hard_and_huge_potentials_on_a_grid_stay_finite_in_float32(scale):
    graph, model = sp.FactorGraph(), disturbed(30).float()
    pairs = graph.add_factors(sp.grid_edges(graph.add_variables("x", (3, 3), 3)), table=np.ones((3, 3)))
    tables = (scale * torch.randn(4, 12, 3, 3)).masked_fill(torch.eye(3, dtype=torch.bool), -math.inf).requires_grad_()
    found = model(graph, None, {pairs: tables})
    assert found.isfinite().all()
    found.exp().square().sum().backward()
    assert all(each.grad.isfinite().all() for each in (tables, *model.parameters()))


def test_a_batch_answers_as_its_cases_do():
    model, graph = disturbed(), graph_of(random_tables())
    unary, tables, factor = torch.randn(3, 7, 4).double(), torch.randn(3, 2, 3).double(), graph.factors[0]
    each = [model(graph, own, {factor: table}) for own, table in zip(unary, tables, strict=True)]
    close(model(graph, unary, {factor: tables}), torch.stack(each))
    unary[2, 3, :3] = -math.inf
    with pytest.raises(ImpossibleEvidenceError, match="in case 2"):
        model(graph, unary)


def test_shared_tables_and_kinds():
    shared, apart, model = sp.FactorGraph(), sp.FactorGraph(), disturbed()
    pairs = shared.add_factors(sp.grid_edges(shared.add_variables("x", (3, 3), 3)), sp.factors.Potts(1.0))
    apart.add_factors(sp.grid_edges(apart.add_variables("x", (3, 3), 3)), log_table=shared.log_table(pairs).copy())
    unary = torch.randn(2, 9, 3).double()
    close(model(shared, unary), model(apart, unary))


@pytest.mark.parametrize("scopes", [[(0, 1), (2, 1), (2, 3), (0, 3)], [(0, 1), (2, 1), (2, 0)]])
def test_the_loop_correction_makes_one_loop_exact(scopes):
    tables = [2 * table for table in random_tables(False, scopes)]
    tables[0][0, 1] = -math.inf
    graph, model = graph_of(tables, scopes), sp.nn.LearnedPropagation(120).double().requires_grad_(False)
    exact = padded(graph, sp.infer(graph).marginals())
    assert (model(graph).exp() - exact).abs().max() > 1e-3
    model.controls.bias[3] = 0.15
    close(model(graph).exp(), exact, atol=1e-5, rtol=0)


def test_short_loops():
    assert len(short_loops(sp.grid_edges(np.arange(20).reshape(4, 5)).tolist())) == 12
    assert sorted(short_loops(list(itertools.combinations(range(5), 2)))) == list(itertools.combinations(range(5), 3))
    assert len(short_loops(list(itertools.product(range(3), range(3, 6))))) == 9
    assert short_loops(list(itertools.combinations(range(50), 2))) == []
    assert short_loops([[0, 1], [1, 2], [2, 0], [1, 0]]) == []


def test_graphs_with_no_edges():
    model = disturbed()
    assert model(sp.FactorGraph()).shape == (0, 1)
    close(model(graph_of([np.log([1, 3])], [(0,)], [2])).exp(), torch.tensor([[0.25, 0.75]]).double())


def test_as_a_module():
    model, graph = disturbed(), graph_of(random_tables())
    expected, twin = model(graph).exp().float(), sp.nn.LearnedPropagation(4)
    twin.load_state_dict(model.state_dict())
    with torch.no_grad():
        close(twin(graph).exp(), expected)
    with torch.autocast("cpu", torch.bfloat16):
        rough = twin(graph).exp()
    close(rough, expected, atol=0.03, rtol=0)
    rough.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in twin.parameters())
    assert twin(graph, torch.zeros(7, 4).double()).dtype == torch.float64
    twin.reset_parameters()
    close(twin(graph), sp.nn.LearnedPropagation(4, loops=False)(graph))
    assert twin.to("meta")(graph).shape == (7, 4)
