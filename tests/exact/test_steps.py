import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import random_evidence, random_model

import sumprod as sp


@pytest.fixture
def chain():
    graph = sp.FactorGraph()
    for name in "abc":
        graph.add_variable(name, 2)
    graph.add_factor(["a"], table=[1, 3], name="prior")
    graph.add_factor(["a", "b"], table=[[1, 2], [3, 4]], name="ab")
    graph.add_factor(["c", "b"], table=[[5, 6], [7, 8]], name="cb")
    return sp.infer(graph)


def test_messages_equal_a_hand_calculation(chain):
    steps = list(chain.steps(root="c"))
    route = ["prior", "a", "ab", "b", "cb", "c", "cb", "b", "ab", "a", "prior"]
    assert [(step.sender, step.receiver) for step in steps] == list(zip(route, route[1:], strict=False))  # noqa: RUF007
    assert [step.phase for step in steps] == ["collect"] * 5 + ["distribute"] * 5
    by_hand = [[1, 3], [1, 3], [10, 14], [10, 14], [134, 182], [1, 1], [12, 14], [12, 14], [40, 92], [40, 92]]
    assert_allclose([step.message(normalized=False) for step in steps], by_hand)
    assert_allclose(steps[-1].message("ab", "b"), [10 / 24, 14 / 24])
    assert_allclose(steps[4].beliefs["c"], [134 / 316, 182 / 316])
    assert_allclose(steps[0].beliefs["c"], [0.5, 0.5])
    assert steps[0].residual == pytest.approx(0.25)


def test_a_message_that_does_not_exist_yet_is_refused(chain):
    first = next(iter(list(chain.steps(root="prior"))))
    with pytest.raises(sp.QueryError, match="not been sent"):
        first.message("ab", "a")
    with pytest.raises(sp.QueryError, match="No message"):
        first.message("a", "c")


def test_the_last_step_is_exact_on_forests_and_loops():
    senders = set()
    for seed in range(90):
        model, rng = random_model(seed)
        evidence = random_evidence(rng, model)
        expected = sp.infer(model, "enumerate").marginals(evidence, on_error="mark")
        if expected.report.impossible:
            with pytest.raises(sp.ImpossibleEvidenceError):
                sp.infer(model).steps(evidence)
            continue
        for last in list(sp.infer(model).steps(evidence, root=rng.integers(len(model.variables))))[-1:]:
            senders.add(type(last.sender))
            assert_allclose(last.beliefs.to_numpy(), expected.to_numpy(), atol=1e-10)
            assert_allclose(last.beliefs.factor(model.factors[0]), expected.factor(model.factors[0]), atol=1e-10)
            assert_allclose(last.message(last.sender, last.receiver), last.message())
            assert np.isclose(-last.free_energy, expected.log_z)
    assert {str, tuple} <= senders


def test_the_work_on_a_star_is_not_quadratic(monkeypatch):
    from sumprod.exact import by_hand

    graph, leaves, products = sp.FactorGraph(), 256, []
    graph.add_variables("x", leaves + 1, 2)
    tables = np.random.default_rng(0).random((leaves, 2, 2))
    graph.add_factors([[0, leaf + 1] for leaf in range(leaves)], table=tables)
    engine, aligned = sp.infer(graph), by_hand.aligned
    monkeypatch.setattr(by_hand, "aligned", lambda *args: products.append(1) or aligned(*args))
    *_, last = engine.steps()
    assert len(products) < 30 * leaves
    assert_allclose(last.beliefs.to_numpy(), engine.marginals().to_numpy(), atol=1e-12)


def test_beliefs_cost_a_fixed_amount_a_step_and_do_not_depend_on_the_order_of_reading(monkeypatch):
    from sumprod.exact import by_hand

    graph, products = sp.FactorGraph(), []
    x = graph.add_variables("x", 60, 3)
    graph.add_factors(sp.grid_edges(x), table=np.random.default_rng(0).random((59, 3, 3)))
    engine, aligned = sp.infer(graph), by_hand.aligned
    monkeypatch.setattr(by_hand, "aligned", lambda *args: products.append(1) or aligned(*args))
    steps = list(engine.steps())
    in_turn = [(step.beliefs.to_numpy(), step.free_energy) for step in steps]
    assert len(products) < 20 * len(steps)
    for place in (100, 3, 200, 199):
        alone = list(engine.steps())[place]
        for step in (steps[place], alone):
            assert_allclose(step.beliefs.to_numpy(), in_turn[place][0])
            assert np.isclose(step.free_energy, in_turn[place][1])
