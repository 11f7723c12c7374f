"""Each kind against a table written from its definition."""

import itertools
import math
import pickle

import numpy as np
import pytest

import sumprod as sp
from sumprod.factors import Allowed, And, NoisyMax, NoisyOr, Or, Parity, Potts, TruncatedLinear, TruncatedQuadratic
from sumprod.factors.forms import Band, Chain

RNG = np.random.default_rng(0)
EFFECTS = [RNG.dirichlet(np.ones(3), states) for states in (2, 3, 4, 2, 3)]
LEAK = [0.7, 0.2, 0.1]
STRENGTHS = RNG.random(8)
LISTED = {tuple(row): float(RNG.integers(3)) for row in RNG.integers(3, size=(40, 6)).tolist()}


def noisy_or(*states):
    off = 0.9 * math.prod(1 - strength for strength, on in zip(STRENGTHS, states[:-1], strict=False) if on)
    return 1 - off if states[-1] else off


def noisy_max(*states):
    draws = [LEAK, *(effect[state] for effect, state in zip(EFFECTS, states[:-1], strict=False))]
    levels = (each for each in itertools.product(range(3), repeat=len(draws)) if max(each) == states[-1])
    return sum(math.prod(draw[level] for draw, level in zip(draws, each, strict=True)) for each in levels)


def listed(*states):
    return math.exp(LISTED.get(states, -math.inf))


DEFINITIONS = [
    (Potts(1.5), (3, 4), lambda i, j: math.exp(-1.5 * (i != j))),
    (Potts(-1), (1, 1), lambda i, j: 1),
    (Potts(math.inf), (3, 3), lambda i, j: i == j),
    (TruncatedLinear(0.7, 2.5), (6, 4), lambda i, j: math.exp(-0.7 * min(abs(i - j), 2.5))),
    (TruncatedLinear(0.7, math.inf), (3, 5), lambda i, j: math.exp(-0.7 * abs(i - j))),
    (TruncatedLinear(0.7, 0), (3, 3), lambda i, j: 1),
    (TruncatedQuadratic(0.3, 10), (7, 7), lambda i, j: math.exp(-0.3 * min((i - j) ** 2, 10))),
    *[(Parity(), (2,) * length, lambda *x: sum(x) % 2 == 0) for length in (1, 3, 10)],
    *[(Parity(odd=True), (2,) * length, lambda *x: sum(x) % 2) for length in (1, 9)],
    *[(And(), (2,) * length, lambda *x: all(x[:-1]) == x[-1]) for length in (1, 3, 9)],
    *[(Or(), (2,) * length, lambda *x: any(x[:-1]) == x[-1]) for length in (1, 3, 9)],
    *[(NoisyOr(STRENGTHS[:causes], leak=0.1), (2,) * (causes + 1), noisy_or) for causes in (0, 2, 8)],
    (NoisyMax(EFFECTS[:2], LEAK), (2, 3, 3), noisy_max),
    (NoisyMax(EFFECTS, LEAK), (2, 3, 4, 2, 3, 3), noisy_max),
    (Allowed(list(LISTED), list(LISTED.values())), (3, 3, 3, 3, 3, 4), listed),
    (Allowed([[0, 1], [2, 0]]), (3, 2), lambda *x: x in [(0, 1), (2, 0)]),
    (Allowed([[1], [2]], [0, 1]), (3,), lambda i: [0, 1, math.e][i]),
]


def graph_with(shape, factor):
    graph, generator = sp.FactorGraph(), np.random.default_rng(1)
    x = graph.add_variables("x", len(shape), np.array(shape))
    for variable in x:
        graph.add_factor([variable], generator.random(shape[variable]) + 0.1)
    return graph, graph.add_factor(x, factor)


@pytest.mark.parametrize(("kind", "shape", "value"), DEFINITIONS, ids=lambda each: type(each).__name__)
def test_a_kind_equals_its_definition(kind, shape, value):
    table = np.array([value(*states) for states in np.ndindex(shape)], float).reshape(shape)
    (graph, factor), (plain, _) = graph_with(shape, kind), graph_with(shape, table)
    assert factor.kind is kind and factor.shape == shape
    assert graph.table(factor) == pytest.approx(table, abs=1e-14)
    assert np.array_equal(graph.table(factor) == 0, table == 0)
    oracle = sp.infer(plain, "enumerate")
    for method in ("enumerate", "exact"):
        engine = sp.infer(pickle.loads(pickle.dumps(graph)), method)
        assert engine.marginals().to_numpy() == pytest.approx(oracle.marginals().to_numpy())
        assert engine.log_z() == pytest.approx(oracle.log_z())
        assert engine.map().log_score == pytest.approx(oracle.map().log_score)
        assert engine.max_marginals().to_numpy() == pytest.approx(oracle.max_marginals().to_numpy())


@pytest.mark.parametrize(
    ("make", "parameters", "shape"),
    [
        (Potts, [[1, 2, 0]], (3, 3)),
        (TruncatedQuadratic, [[1, 2, 3], [1, 9, 2]], (5, 5)),
        (Parity, [[True, False, True]], (2, 2, 2)),
        (NoisyOr, [[[0.1, 1], [0, 0.4], [0.5, 0.6]], [0, 0.1, 1]], (2, 2, 2)),
        (lambda effect, leak: NoisyMax([effect], leak), [RNG.dirichlet([1] * 3, (3, 2)), np.eye(3)], (2, 3)),
        (lambda logs: Allowed([[0, 1], [1, 1], [2, 0]], logs), [[[0, 0, 1], [0, 2, 1], [0, 0, -np.inf]]], (3, 2)),
    ],
)
def test_parameters_for_each_factor(make, parameters, shape):
    graph = sp.FactorGraph()
    x = graph.add_variables("x", (3, len(shape)), np.tile(shape, (3, 1)))
    group = graph.add_factors(x, kind=make(*parameters))
    for row, own in enumerate(zip(*parameters, strict=True)):
        expected = graph.table(graph.add_factor(x[row], make(*own)))
        assert graph.table(group[row]) == pytest.approx(expected)
        assert graph.table(group)[row] == pytest.approx(expected)
    with pytest.raises(sp.ModelError, match="for 3 factors, not for 2"):
        graph.add_factors(x[:2], make(*parameters))


def test_forms_are_small():
    band = graph_with((256, 256), TruncatedQuadratic(25, 200))[1].form
    assert isinstance(band, Band) and band.logs.shape == (1, 16)
    assert graph_with((4, 3), TruncatedLinear(1, 100))[1].form.logs.shape == (1, 4)
    even = [row for row in itertools.product((0, 1), repeat=8) if sum(row) % 2 == 0]
    chain = graph_with((2,) * 8, Allowed(even))[1].form
    assert isinstance(chain, Chain) and chain.unambiguous and chain.widths.max() == 2
    assert not graph_with((2,) * 3, NoisyOr(0.5))[1].form.unambiguous


def test_a_table_too_large_is_refused_by_name():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", 2000, 2)
    for length in (40, 2000):
        with pytest.raises(sp.TooLargeError, match=f"Parity factor 'check{length}'"):
            graph.table(graph.add_factor(x[:length], Parity(), name=f"check{length}"))


def test_ragged_scopes_keep_their_rows():
    graph = sp.FactorGraph()
    graph.add_variables("x", 5, 2)
    scopes, odd = [[0, 1, 2], ["x[3]", 4], [2, 3, 4], [0]], [True, False, False, True]
    checks = graph.add_factors(scopes, Parity(odd), name="checks")
    assert len(checks) == graph.factor_count == 4
    assert [group.name for group in checks.groups] == ["checks/1", "checks/2", "checks/3"]
    assert graph.scope(checks[1]) == ["x[3]", "x[4]"]
    assert [graph.table(check).flat[0] for check in checks] == [0, 1, 1, 0]
    assert sp.infer(graph).marginals().factor(checks[-1]).to_numpy().tolist() == [0, 1]
    with pytest.raises(sp.QueryError, match="no one shape"):
        graph.table(checks)
    with pytest.raises(sp.ModelError, match="twice"):
        graph.add_factors([[0, 1], [2, 2, 3]], Or())
    assert graph.factor_count == 4


def test_a_group_with_no_rows():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", 1, 3)
    graph.add_factors(sp.grid_edges(x), Potts(1))
    assert sp.infer(graph).log_z() == pytest.approx(math.log(3))


def test_new_log_tables_replace_a_kind():
    graph = sp.FactorGraph()
    pairs = graph.add_factors(sp.grid_edges(graph.add_variables("x", 3, 2)), Potts(1))
    twin = graph.with_log_tables({pairs[1]: np.zeros((2, 2))})
    assert twin.factor(pairs).kind is None
    assert twin.log_table(pairs).tolist() == [[[0, -1], [-1, 0]], [[0, 0], [0, 0]]]
    assert sp.infer(graph).with_log_tables({pairs: np.zeros((2, 2))}).log_z() == pytest.approx(math.log(8))


def test_kinds_in_a_bayesian_network(tmp_path):
    net = sp.BayesianNetwork()
    causes = net.add_variables("cause", 3, 2)
    net.add_tables(causes, table=[0.75, 0.25])
    net.add("noisy", 2, causes, kind=NoisyOr(0.4, leak=0.1))
    net.add_table(net.add_variable("all", 2), causes, And())
    gates = net.add_tables(net.add_variables("any", 2, 2), [causes, causes[:2]], kind=Or())
    net.add("not", 2, ["all"], Allowed([[0, 1], [1, 0]]))
    assert net.parents("any[1]") == ["cause[0]", "cause[1]"] and net.factor("any[1]") == gates[1]
    sp.write(net, tmp_path / "net.bif")
    for model in (net.copy(), sp.read(tmp_path / "net.bif")):
        found = sp.infer(model).marginals()
        expected = {"noisy": 0.9**4, "all": 63 / 64, "any[0]": 27 / 64, "any[1]": 9 / 16, "not": 1 / 64}
        assert {name: found[name]["0"] for name in expected} == pytest.approx(expected)
    with pytest.raises(sp.ModelError, match=r"'bad' given all=0 sum to 1\.36"):
        net.add("bad", 2, ["all"], Potts(1))
    assert "bad" not in net.variables


class Stated(sp.factors.Kind):
    def __init__(self, form):
        self.form = form


def test_kinds_of_a_user():
    def table_of(shape, form):
        graph, factor = graph_with(shape, Stated(form))
        return graph.table(factor)

    assert table_of((2,), lambda shape: sp.factors.table(shape, [0, -np.inf])).tolist() == [1, 0]
    assert table_of((2, 3), lambda shape: sp.factors.band(shape, [-np.inf, 0])).tolist() == [[0, 1, 1], [1, 0, 1]]

    def unlike(place, seen, state):
        return None if state in seen else seen | {state}

    assert table_of((3, 3, 3), lambda shape: sp.factors.chain(shape, unlike, frozenset())).sum() == 6
    forking = table_of((2, 2), lambda shape: sp.factors.chain(shape, lambda *_: {"a": 0, "b": math.log(2)}))
    assert forking == pytest.approx(np.full((2, 2), 9))


def test_a_false_claim_of_one_path_is_not_believed():
    kind = Stated(lambda shape: NoisyOr(0.5).form(shape)._replace(unambiguous=True))
    assert not graph_with((2, 2, 2), kind)[1].form.unambiguous


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Potts, (2, 2), "such as"),
        (lambda: Potts(math.nan), (2, 2), "weight is nan"),
        (lambda: Potts(-math.inf), (2, 2), "finite or -inf"),
        (lambda: Potts("heavy"), (2, 2), "real numbers"),
        (lambda: Potts(1), (2, 2, 2), "Potts cannot be used .* two variables, not 3"),
        (lambda: TruncatedLinear(1, -1), (2, 2), "cap is -1"),
        (lambda: TruncatedLinear([1, 2], [1, 2, 3]), (2, 2), "2 weights, but 3 caps"),
        (lambda: Parity(0.5), (2, 2), "True or False"),
        (Or, (2, 3), "place 1 has 3"),
        (lambda: NoisyOr(1.5), (2, 2), "from 0 to 1"),
        (lambda: NoisyOr([0.5]), (2, 2, 2), "1 strengths for 2 parents"),
        (lambda: NoisyOr([[0.5]] * 2, [0.1] * 3), (2, 2), "different numbers of factors"),
        (lambda: NoisyMax([[[1, 0], [0.5, 0.2]]]), (2, 2), r"row 1, sum to 0\.7"),
        (lambda: NoisyMax([np.eye(2)]), (3, 2), r"needs \(3, 2\)"),
        (lambda: Allowed([]), (2,), "one or more rows"),
        (lambda: Allowed([[0, 1], [0, 1]]), (2, 2), "twice"),
        (lambda: Allowed([[0, 2]]), (2, 2), "state 2 of a variable with 2"),
        (lambda: Allowed([[0, 1]], [1, 2]), (2, 2), "2 log weights"),
        (sp.factors.Kind, (2,), "must define form"),
        (lambda: Stated(np.zeros), (2,), "is a ndarray"),
        (lambda: Stated(lambda shape: sp.factors.table((3,), [0, 0, 0])), (2,), "scope needs"),
        (lambda: Stated(lambda shape: sp.factors.chain(shape, lambda *_: None)), (2, 2), "every assignment"),
        (lambda: Stated(lambda shape: sp.factors.chain(shape, lambda *_: [])), (2,), "hashable"),
        (lambda: Stated(lambda shape: Or().form(shape)._replace(widths=np.ones(3))), (2, 2), "do not fit"),
    ],
)
def test_bad_kinds_are_refused(make, shape, message):
    with pytest.raises(sp.ModelError, match=message):
        graph_with(shape, make())
