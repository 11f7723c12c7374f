import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sumprod as sp


def test_three_pairs_stay_distinct_from_one_triple():
    pair = np.array([[2.0, 1.0], [1.0, 3.0]])
    pairs, triple = sp.MarkovNetwork(), sp.MarkovNetwork()
    for graph in (pairs, triple):
        graph.add_variables("x", 3, 2)
    pairs.add_factors([[0, 1], [1, 2], [0, 2]], table=pair)
    triple.add_factor([0, 1, 2], table=np.einsum("ab,bc,ac->abc", pair, pair, pair))
    assert (pairs.factor_count, triple.factor_count) == (3, 1)
    assert pairs.edges == triple.edges
    assert sp.infer(pairs).log_z() == pytest.approx(sp.infer(triple).log_z())


def test_bulk_names_are_made_and_found_on_demand():
    graph = sp.FactorGraph()
    graph.add_variable("first", 2)
    ids = graph.add_variables("pixel", (4, 5), ["dark", "light"])
    assert graph.variables[ids[3, 4]] == "pixel[3,4]"
    assert graph.variables.find("PIXEL[3, 4]") == ids[3, 4]
    assert graph.states("pixel[0,1]") == ["dark", "light"]
    assert_array_equal(graph.variables.select("pixel"), ids)
    assert "pixel[4,0]" not in graph.variables
    for taken in ("pixel", "pixel[1,1]", "first"):
        with pytest.raises(sp.ModelError, match="already"):
            graph.add_variable(taken, 2)


def test_bulk_models_make_no_object_for_each_member():
    tracemalloc.start()
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", (300, 300), 2)), table=np.ones((2, 2)))
    blocks = sum(stat.count for stat in tracemalloc.take_snapshot().statistics("filename"))
    tracemalloc.stop()
    assert graph.factor_count == 2 * 300 * 299
    assert blocks < 2000


def test_states_may_differ_within_a_block():
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 3, np.array([1, 3, 2]))
    assert_allclose(sp.infer(graph).marginals()[ids], [[1, 0, 0], [1 / 3] * 3, [0.5, 0.5, 0]])
    with pytest.raises(sp.ModelError, match=r"x\[1\].*3 states"):
        graph.add_factors(ids.reshape(-1, 1), table=[1])


@pytest.mark.parametrize(
    ("scope", "numbers", "words"),
    [
        (["a"], {"table": [1, -1]}, "negative"),
        (["a"], {"table": [1, np.nan]}, "nan"),
        (["a"], {"table": [1, np.inf]}, "inf"),
        (["a"], {"log_table": [0, np.inf]}, "inf"),
        (["a"], {"table": [1, 2, 3]}, r"shape \(3,\)"),
        (["a"], {"table": [1, 2j]}, "real numbers"),
        (["a"], {}, "either"),
        (["a"], {"table": [1, 1], "log_table": [0, 0]}, "either"),
        (["a", "a"], {"table": np.ones((2, 2))}, "twice"),
        (["b"], {"table": [1, 1]}, "no variable 'b'"),
        ([-1], {"table": [1, 1]}, "id -1"),
    ],
)
def test_bad_factors_are_refused_and_leave_no_trace(scope, numbers, words):
    graph = sp.FactorGraph()
    graph.add_variable("a", 2)
    with pytest.raises(sp.SumprodError, match=words):
        graph.add_factor(scope, **numbers)
    assert graph.factors == []


@pytest.mark.parametrize("states", [0, [], "yes", ["a", "a"], {"a", "b"}, 2.5, 10**12])
def test_bad_states_are_refused(states):
    with pytest.raises(sp.SumprodError, match="'v'"):
        sp.FactorGraph().add_variable("v", states)


def test_a_model_owns_its_numbers_and_an_engine_its_model():
    graph, table = sp.FactorGraph(), np.array([1.0, 3.0])
    graph.add_variable("a", 2)
    factor = graph.add_factor(["a"], table=table)
    engine = sp.infer(graph)
    table[0] = 100
    later = graph.add_factor(["a"], table=[1, 0])
    posterior = engine.marginals()
    assert posterior.factor(factor).values() == [0.25, 0.75]
    with pytest.raises(sp.UnknownNameError, match="after the engine"):
        posterior.factor(later)
    with pytest.raises(ValueError, match="read-only"):
        graph.table(factor)[0] = 5


def test_rows_within_two_percent_are_rescaled_and_others_named():
    net = sp.BayesianNetwork()
    net.add("rain", ["no", "yes"], table=[0.49, 0.49])
    assert net.table("rain").tolist() == [0.5, 0.5]
    with pytest.raises(sp.ModelError, match=r"'wet' given rain=yes sum to 0\.97"):
        net.add("wet", 2, ["rain"], [[0.5, 0.5], [0.5, 0.47]])
    assert net.variables == ["rain"]


def test_a_network_takes_free_factors_only_as_a_factor_graph():
    net = sp.BayesianNetwork()
    net.add("a", 2, table=[0.5, 0.5])
    assert not hasattr(net, "add_factor")
    graph = net.to_factor_graph()
    graph.add_factor(["a"], table=[1, 3])
    assert (sp.infer(graph).marginals()["a"]["1"], net.factor_count) == (0.75, 1)


def test_a_structure_cannot_be_queried():
    net = sp.BayesianNetwork()
    net.add("a", 2)
    net.add("b", 2, parents=["a"])
    net.add_variable("c", 2)
    assert (net.parents("b"), net.children("a"), net.edges) == (["a"], ["b"], [("a", "b")])
    with pytest.raises(sp.ModelError, match="no table yet: 'c', 'a', 'b'"):
        sp.infer(net)


def test_a_bulk_network_is_a_markov_chain():
    net, step = sp.BayesianNetwork(), np.array([[0.9, 0.1], [0.3, 0.7]])
    x = net.add_variables("x", 30, 2)
    net.add_tables(x[:-1], x[1:], table=step)
    net.add_table(x[-1], table=[1, 0])
    assert net.parents("x[3]") == ["x[4]"]
    assert_array_equal(net.table("x[3]"), step)
    assert_allclose(sp.infer(net).marginals(targets=[x[0]])[x[0]], np.linalg.matrix_power(step, 29)[0])
    with pytest.raises(sp.ModelError, match="two tables"):
        net.add_table(x[3], table=[1, 0])


def test_a_directed_cycle_is_named():
    net = sp.BayesianNetwork()
    x = net.add_variables("x", 4, 2)
    net.add_tables(x, [1, 2, 3, 1], table=np.eye(2))
    with pytest.raises(sp.ModelError, match=r"cycle: x\[1\] -> x\[3\] -> x\[2\] -> x\[1\]"):
        sp.infer(net)


def test_info_intervals_and_handles_survive_copies():
    net = sp.BayesianNetwork()
    handle = net.add("age", sp.Intervals([0, 30, 120]), table=[0.4, 0.6])
    net.set_info("age", title="Age", position=(1, 2))
    net.set_info("age", comment="In years")
    for twin in (net.copy(), net.to_factor_graph(), pickle.loads(pickle.dumps(net))):
        assert twin.info("age") == ("Age", "In years", (1.0, 2.0))
        assert twin.intervals("age").edges == (0, 30, 120)
        assert twin.table(handle).tolist() == [0.4, 0.6]
