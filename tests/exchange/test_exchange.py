"""Converted models give the answers of the other libraries' own inference."""

import math
import sys
import warnings

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sumprod as sp
from sumprod.exchange import from_pgmpy, from_pyagrum, to_networkx, to_pgmpy, to_pyagrum
from sumprod.runtime.packages import require

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    gum = require("pyagrum")
    DIAGRAM = gum.InfluenceDiagram()  # It loads another extension, which warns too.
    from pgmpy import models
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
    from pgmpy.inference import VariableElimination

STATES = {"비": ["yes", "no"], "a & b": ["(0, 5]", "table", "1"], "2": ["1", "0"], "d": ["w", "x", "y", "z"]}
EVIDENCE = {"d": "y"}


def declared(graph):
    for name, states in STATES.items():
        graph.add_variable(name, states)
    graph.set_info("d", title="The last", comment="A note", position=(1, 2))
    return graph


def directed():
    net, generator = declared(sp.BayesianNetwork("weather")), np.random.default_rng(0)
    for child, parents in {"d": ["2", "a & b", "비"], "비": [], "a & b": ["2"]}.items():
        shape = [len(STATES[parent]) for parent in parents]
        net.add_table(child, parents, generator.dirichlet(np.ones(len(STATES[child])), shape))
    net.add_table("2", ["비"], sp.factors.NoisyOr(0.7, leak=0.1))
    return net


def undirected(kind):
    graph, generator = declared(kind("field")), np.random.default_rng(1)
    for scope in (["d", "비", "a & b"], ["2", "비"], ["비", "2"], ["a & b", "2"], []):
        graph.add_factor(scope, log_table=generator.normal(size=[len(STATES[name]) for name in scope]))
    graph.add_factors([["2"], ["2"], ["비"]], table=[1, 3])
    graph.add_variable("alone", 3)
    if kind is sp.MarkovNetwork:
        graph.add_edge("2", "d")
    return graph


MODELS = pytest.mark.parametrize(
    "model",
    [directed(), undirected(sp.MarkovNetwork), undirected(sp.FactorGraph)],
    ids=lambda each: type(each).__name__,
)


def check_with_pgmpy(model, other, evidence):
    assert other.check_model()
    posterior = sp.infer(model).marginals({str(name): state for name, state in evidence.items()})
    engine = VariableElimination(other.to_markov_model() if isinstance(other, models.FactorGraph) else other)
    for name in set(engine.variables) - set(evidence):
        theirs = engine.query([name], evidence, show_progress=False).normalize(inplace=False)
        assert list(map(str, theirs.state_names[name])) == model.states(str(name))
        assert_allclose(posterior[str(name)].to_numpy(), theirs.values, atol=1e-9)


def check_with_pyagrum(model, other, evidence):
    posterior = sp.infer(model).marginals(evidence)
    engine = gum.LazyPropagation(other) if isinstance(other, gum.BayesNet) else gum.ShaferShenoyMRFInference(other)
    engine.setEvidence(evidence)
    for name in model.variables:
        assert list(other.variable(name).labels()) == model.states(name)
        assert_allclose(posterior[name].to_numpy(), engine.posterior(name).toarray(), atol=1e-9)


@MODELS
def test_pgmpy_agrees(model):
    other = to_pgmpy(model)
    if not isinstance(other, models.FactorGraph):
        return check_with_pgmpy(model, other, EVIDENCE)
    # pgmpy's conversion for its engines drops a variable that has no neighbour.
    assert other.check_model()
    assert other.get_partition_function() == pytest.approx(math.exp(sp.infer(model).log_z()))
    joint = math.prod(other.factors[1:], start=other.factors[0]).normalize(inplace=False)
    assert_allclose(sp.infer(model).joint(joint.variables).to_numpy(), joint.values)
    return None


@MODELS
def test_pyagrum_agrees(model):
    check_with_pyagrum(model, to_pyagrum(model), EVIDENCE)


@MODELS
@pytest.mark.parametrize(("there", "back"), [(to_pgmpy, from_pgmpy), (to_pyagrum, from_pyagrum)])
def test_round_trip(model, there, back):
    twin = back(there(model))
    assert (twin.name, twin.variables, twin.info("d").title) == (model.name, model.variables, "The last")
    assert all(twin.states(name) == model.states(name) for name in model.variables)
    assert sp.infer(twin).log_z(EVIDENCE) == pytest.approx(sp.infer(model).log_z(EVIDENCE))
    assert_allclose(*(sp.infer(each).joint(list(STATES)).to_numpy() for each in (twin, model)))
    if there is to_pgmpy:
        assert (type(twin), twin.info("d")) == (type(model), model.info("d"))
    if isinstance(model, sp.MarkovNetwork):
        assert twin.edges == model.edges
    if isinstance(model, sp.BayesianNetwork):
        assert twin.parents("d") == model.parents("d")
        assert_array_equal(twin.table("d"), model.table("d"))


def test_a_published_network(data):
    net = sp.read(data / "networks" / "alarm.bif.gz")
    check_with_pgmpy(net, to_pgmpy(net), {"BP": "LOW"})
    check_with_pyagrum(net, to_pyagrum(net), {"BP": "LOW"})


def test_a_network_built_in_pgmpy():
    other = models.DiscreteBayesianNetwork([(7, "c"), (0, "c")])
    columns = np.random.default_rng(0).dirichlet([1, 1], 6).T
    other.add_cpds(TabularCPD("c", 2, columns, [0, 7], [3, 2]), TabularCPD(7, 2, [[0.3], [0.7]]))
    with pytest.raises(sp.ModelError, match="no table yet: '0'"):
        from_pgmpy(other).check()
    other.add_cpds(TabularCPD(0, 3, [[0.2], [0.3], [0.5]]))
    net = from_pgmpy(other)
    assert net.parents("c") == ["0", "7"]
    check_with_pgmpy(net, other, {"c": 1})


def test_unsound_pgmpy_models_are_refused():
    other = models.DiscreteBayesianNetwork([("a", "b")])
    with pytest.raises(sp.ModelError, match="states of 'a', 'b' are not known"):
        from_pgmpy(other)
    other.add_cpds(TabularCPD("a", 2, [[0.5], [0.5]]), TabularCPD("b", 2, [[0.5], [0.5]]))
    with pytest.raises(sp.ModelError, match="parents in the graph"):
        from_pgmpy(other)
    field = models.DiscreteMarkovNetwork([("a", "b")])
    field.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    field.add_factors(DiscreteFactor(["a"], [2], [1, 2], {"a": ["x", "y"]}))
    assert from_pgmpy(field).states("a") == ["x", "y"]
    field.add_factors(DiscreteFactor(["a"], [2], [1, 2], {"a": ["y", "x"]}))
    with pytest.raises(sp.ModelError, match="in one factor"):
        from_pgmpy(field)


def test_a_network_built_in_pyagrum():
    other = gum.fastBN("gone;a[2]->c{x|y|z}<-b[2];r[3,6]->c;t[0,0.5,2]->c;i{1|5|9}->c")
    other.erase("gone")
    other.addOR(gum.LabelizedVariable("either", "", 2))
    other.addNoisyOR(gum.LabelizedVariable("noisy", "", 2), 0.1)
    for parent, weight in (("a", 0.7), ("b", 0.4)):
        other.addArc(parent, "either")
        other.addWeightedArc(parent, "noisy", weight)
    net = from_pyagrum(other)
    assert (net.parents("c"), net.info("c").title) == (list(other.cpt("c").names[1:]), None)
    assert net.intervals("t").edges == (0, 0.5, 2)
    check_with_pyagrum(net, other, {"c": "y", "noisy": "1"})
    other.add(gum.LabelizedVariable("unfilled", "", 2))
    with pytest.raises(sp.ModelError, match="no table yet: 'unfilled'"):
        from_pyagrum(other).check()


def test_a_field_built_in_pyagrum():
    other = gum.fastMRF("c[4]--a[2]--b[3];d--b;d--a")
    check_with_pyagrum(from_pyagrum(other), other, {"d": "1"})


def test_intervals():
    net = sp.BayesianNetwork()
    net.add("plain", sp.Intervals([0, 1 / 3, 2]), table=[0.5, 0.5])
    net.add("named", sp.Intervals([0, 1, 2], ["low", "high"]), table=[0.5, 0.5])
    net.add("open", sp.Intervals([0, 1, math.inf]), table=[0.5, 0.5])
    twin = from_pyagrum(to_pyagrum(from_pyagrum(to_pyagrum(net))))
    assert twin.intervals("plain").edges == (0, 1 / 3, 2)
    assert (twin.states("named"), twin.states("open")) == (net.states("named"), net.states("open"))
    empirical, other = gum.DiscretizedVariable("e", "", [0, 1, 2]), gum.BayesNet()
    empirical.setEmpirical(True)
    other.add(empirical)
    assert from_pyagrum(other).intervals("e").find(7, "e") == empirical.index("7")


@pytest.mark.parametrize(
    ("convert", "given"),
    [
        (from_pgmpy, models.LinearGaussianBayesianNetwork()),
        (from_pgmpy, models.DynamicBayesianNetwork()),
        (from_pgmpy, models.JunctionTree()),
        (from_pyagrum, DIAGRAM),
        (from_pyagrum, sp.FactorGraph()),
        (to_pgmpy, "alarm.bif"),
        (to_pyagrum, gum.BayesNet()),
        (to_networkx, None),
    ],
)
def test_other_types_are_refused_by_name(convert, given):
    with pytest.raises(sp.ModelError, match=f"cannot convert a {type(given).__name__}"):
        convert(given)


@pytest.mark.parametrize("convert", [to_pgmpy, to_pyagrum])
@pytest.mark.parametrize("logs", [[800], [-800], [400, 400], [-400, -400]])
def test_numbers_past_the_range_are_refused(convert, logs):
    graph = sp.FactorGraph()
    graph.add_variable("a", 2)
    for log in logs:
        graph.add_factor(["a"], log_table=[0, log])
    with pytest.raises(sp.ModelError, match="float"):
        convert(graph)


@pytest.mark.parametrize(("convert", "module"), [(to_pgmpy, "pgmpy.models"), (from_pyagrum, "pyagrum")])
def test_a_missing_package(convert, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sp.MissingPackageError, match=f"pip install --upgrade {module.split('.')[0]}$"):
        convert(directed())


def test_networkx():
    net, field, graph = directed(), undirected(sp.MarkovNetwork), undirected(sp.FactorGraph)
    arrows, lines, parts = map(to_networkx, (net, field, graph))
    assert (type(arrows), arrows.name, set(arrows.edges)) == (nx.DiGraph, "weather", set(net.edges))
    assert [arrows.edges[parent, "d"]["axis"] for parent in net.parents("d")] == [0, 1, 2]
    assert arrows.nodes["d"] == {"states": STATES["d"], "title": "The last", "comment": "A note", "position": (1, 2)}
    assert (type(lines), list(lines)) == (nx.Graph, field.variables)
    assert set(map(frozenset, lines.edges)) == set(map(frozenset, field.edges))
    factors = [node for node, side in parts.nodes(data="bipartite") if side]
    assert len(factors) == graph.factor_count == len(parts) - len(graph.variables)
    for node in factors:
        assert list(parts[node]) == parts.nodes[node]["scope"] == graph.scope(graph.factors[node[1]][node[2]])
