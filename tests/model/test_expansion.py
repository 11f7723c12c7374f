"""Wide kinds in the exact engine, against enumeration and closed forms."""

import math
import operator
import pickle

import numpy as np
import pytest

import sumprod as sp
from sumprod.exact.engine import ExactEngine
from sumprod.factors import Allowed, And, NoisyOr, Or, Parity
from sumprod.model.expansion import ExpandedEngine, expand

CASES = [{}, {"x[0]": 1, "x[3]": {0: 0.2, 1: 0.9}}, {"x[11]": 0, "memory": 1}]


@pytest.fixture
def graph():
    """Small enough to enumerate, with shared and separate numbers, and a name that hidden variables would like."""
    graph, generator = sp.FactorGraph(), np.random.default_rng(0)
    x = graph.add_variables("x", 12, 2)
    graph.add_variables("memory'", (2, 8), 1)
    graph.add_factor([graph.add_variable("memory", 2), x[1]], [[1, 2], [3, 1]], name="pair")
    graph.add_factors([x[:9], x[3:]], Parity(), name="checks")
    graph.add_factors(x.reshape(-1, 1), generator.random((12, 2)), name="priors")
    graph.add_factors([x[1:11], x[:1:-1]], NoisyOr(generator.random((2, 9)), leak=[0.1, 0.3]), name="noisy")
    rows = np.unique(generator.integers(2, size=(3000, 12)), axis=0)
    graph.add_factor(x, Allowed(rows), name="listed")
    return graph


def test_every_query_equals_enumeration(graph):
    engine, oracle = pickle.loads(pickle.dumps(sp.infer(graph))), sp.infer(graph, "enumerate")
    assert isinstance(engine, ExpandedEngine) and engine.method == "exact"
    for evidence in (CASES, CASES[1]):
        found, expected = pickle.loads(pickle.dumps(engine.marginals(evidence))), oracle.marginals(evidence)
        assert list(found) == graph.variables
        assert found.to_numpy() == pytest.approx(expected.to_numpy())
        for name in ("pair", "checks", "priors", "noisy", "listed"):
            assert found.factor(name).to_numpy() == pytest.approx(expected.factor(name).to_numpy())
        best = engine.map(evidence)
        assert best.assignment == oracle.map(evidence).assignment
        assert best.log_score == pytest.approx(oracle.map(evidence).log_score)
        for ask in (
            lambda each, given: each.log_z(given),
            lambda each, given: each.marginals(given, ["x[4]", "memory"]).to_numpy(),
            lambda each, given: each.max_marginals(given).to_numpy(),
            lambda each, given: each.joint(["x[7]", "x[2]"], given).to_numpy(),
            lambda each, given: each.reduce(sp.semirings.SUM_PRODUCT, given, keep=["x[2]"]).to_numpy(),
            lambda each, given: each.reduce(sp.semirings.MAX_PRODUCT, given),
            lambda each, given: each.reduce(sp.Semiring(min, operator.add, math.inf, 0), given),
        ):
            assert np.asarray(ask(engine, evidence)) == pytest.approx(np.asarray(ask(oracle, evidence)))


def test_samples(graph):
    engine = sp.infer(graph)
    samples = engine.sample(2000, seed=0)
    assert samples.to_numpy().shape == (2000, len(graph.variables))
    assert not (samples["x"][:, :9].sum(axis=1) % 2).any()
    assert samples["x"].mean(axis=0) == pytest.approx(engine.marginals()["x"][:, 1].to_numpy(), abs=0.05)


def test_hidden_variables_cannot_be_asked_about(graph):
    engine = sp.infer(graph)
    for ask in (engine.marginals, engine.map, engine.log_z):
        with pytest.raises(sp.UnknownNameError):
            ask({len(graph.variables): 0})


def test_new_tables(graph):
    engine = sp.infer(graph)
    engine.map()
    for new in ({"pair": [[0, 3], [1, 0]]}, {"checks": np.zeros((2,) * 9)}):
        twin, oracle = engine.with_log_tables(new), sp.infer(graph.with_log_tables(new), "enumerate")
        assert twin.marginals().to_numpy() == pytest.approx(oracle.marginals().to_numpy())
        assert twin.map().log_score == pytest.approx(oracle.map().log_score)
    assert engine.log_z() == pytest.approx(sp.infer(graph, "enumerate").log_z())


def test_plans_orders_and_steps(graph):
    engine = sp.infer(graph)
    for order in (list(graph.variables), engine.plan().order):
        ordered = sp.infer(graph, order=order)
        assert ordered.log_z() == pytest.approx(engine.log_z())
        assert ordered.map().log_score == pytest.approx(engine.map().log_score)
    with pytest.raises(sp.QueryError, match="leaves out"):
        sp.infer(graph, order="x")
    *_, last = engine.steps(root="x[0]")
    assert -last.free_energy == pytest.approx(engine.log_z())


def test_narrow_kinds_need_no_wrapper():
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("x", 8, 2), Parity())
    assert type(sp.infer(graph)) is ExactEngine


@pytest.mark.parametrize("bits", [32, 200])
def test_a_wide_parity_check(bits):
    graph, ones = sp.FactorGraph(), np.random.default_rng(bits).uniform(0.001, 0.02, bits)
    x = graph.add_variables("x", bits, 2)
    graph.add_factors(x.reshape(-1, 1), np.column_stack([1 - ones, ones]))
    check = graph.add_factor(x, Parity(odd=True))
    engine, biases = sp.infer(graph, order=x), 1 - 2 * ones
    posterior, z = engine.marginals(), (1 - biases.prod()) / 2
    assert engine.plan().width == 2
    assert posterior.log_z == pytest.approx(math.log(z))
    assert posterior[x].to_numpy()[:, 1] == pytest.approx(ones * (1 + biases.prod() / biases) / 2 / z)
    assert np.flatnonzero(engine.map().assignment[x]).tolist() == [ones.argmax()]
    with pytest.raises(sp.TooLargeError, match=r"Parity factor.*too wide"):
        posterior.factor(check)
    batch = engine.marginals(sp.Evidence().observe(x, np.eye(2, bits, -1, int)), on_error="mark")
    assert batch.report.impossible.tolist() == [True, False]


@pytest.mark.parametrize("count", [40, 100])
def test_a_wide_noisy_or(count):
    net, (priors, strengths) = sp.BayesianNetwork(), np.random.default_rng(0).random((2, count)) * [[0.1], [1]]
    causes = net.add_variables("cause", count, 2)
    net.add_tables(causes, table=np.column_stack([1 - priors, priors]))
    net.add("effect", ["no", "yes"], causes, kind=NoisyOr(strengths, leak=0.05))
    net.add("any", 2, causes, kind=Or())
    net.add("all", 2, causes, kind=And())
    assert len(net.copy().parents("effect")) == count
    engine, spared = sp.infer(net), 1 - priors * strengths
    off = 0.95 * spared.prod()
    posterior = engine.marginals({"effect": "yes"})
    assert posterior.log_z == pytest.approx(math.log(1 - off))
    assert posterior[causes].to_numpy()[:, 1] == pytest.approx(
        priors * (1 - off * (1 - strengths) / spared) / (1 - off)
    )
    assert engine.log_z({"all": 1}) == pytest.approx(np.log(priors).sum())
    assert engine.marginals(targets="any")["any"]["0"] == pytest.approx((1 - priors).prod())
    assert engine.sample(3000, seed=0)[["effect"]].mean() == pytest.approx(1 - off, abs=0.03)
    expanded, _ = expand(net, [net.factor("effect")])
    assert isinstance(expanded, sp.BayesianNetwork) and len(expanded.parents("effect")) == 1
    for ask in (engine.map, engine.max_marginals, lambda: engine.reduce(sp.semirings.LOG_MAX_PRODUCT)):
        with pytest.raises(sp.TooLargeError, match=r"NoisyOr factor 'effect'.*a maximum needs its whole table"):
            ask()


def test_a_bulk_group_expands_in_bulk_and_stays_shared():
    graph = sp.FactorGraph()
    checks = graph.add_factors(graph.add_variables("x", (500, 100), 2), Parity())
    expanded, _ = expand(graph, [checks])
    assert expanded.factor_count == 500 * 100
    assert len(expanded.factors) <= 5 and all(len(group.numbers.values) == 1 for group in expanded.factors)


@pytest.mark.parametrize("method", ["trw", "mean-field", "kikuchi"])
def test_methods_that_iterate(method):
    graph = sp.FactorGraph()
    x = graph.add_variables("x", 31, 2)
    priors = graph.add_factors(x.reshape(-1, 1), [0.9, 0.1])
    graph.add_factor(x, NoisyOr(0.5, leak=0.1))
    engine, exact = sp.infer(graph, method), sp.infer(graph).marginals()
    found = engine.marginals()
    assert list(found) == graph.variables and found.report.method == method
    assert found.factor(priors).to_numpy() == pytest.approx(found[x].to_numpy(), abs=1e-5)
    if method == "mean-field":
        assert -math.inf < found.log_z <= exact.log_z
    else:
        assert found.to_numpy() == pytest.approx(exact.to_numpy(), abs=1e-5)
    if method != "kikuchi":
        assert engine.marginals(warm_start=found).report.iterations <= found.report.iterations
