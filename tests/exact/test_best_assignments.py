"""marginal_map and top_k."""

import math
import pickle

import numpy as np
import pytest
from random_models import log_score, random_evidence, random_model

import sumprod as sp


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9)


def chain(length):
    graph, rng = sp.FactorGraph(), np.random.default_rng(0)
    x = graph.add_variables("x", length, 2)
    tables = rng.random((length - 1, 2, 2))
    graph.add_factors(sp.grid_edges(x), table=tables)
    return graph, x, tables


@pytest.mark.parametrize("seed", range(45))
def test_equal_to_enumeration(seed, jit):
    model, rng = random_model(seed)
    cases = [random_evidence(rng, model) for _ in range(3)]
    chosen = [name for name in rng.permutation(list(model.variables)).tolist() if rng.random() < 0.5]
    engine, oracle = sp.infer(model), sp.infer(model, "enumerate")

    best = engine.marginal_map(chosen, cases, on_error="mark")
    assert best.log_score == close(oracle.marginal_map(chosen, cases, on_error="mark").log_score)
    assert list(best.assignment) == chosen
    for case in np.flatnonzero(~best.report.impossible):
        sums = oracle.reduce(sp.semirings.LOG_SUM_PRODUCT, cases[case], keep=chosen).to_numpy()
        assert best.log_score[case] == close(sums.max()) == sums[tuple(best.assignment.to_numpy()[case])]

    lists = (each.top_k(6, cases, on_error="mark") for each in (engine, oracle))
    for evidence, found, expected in zip(cases, *lists, strict=True):
        scores = [each.log_score for each in found]
        assert scores == close([each.log_score for each in expected])
        assert scores == close([log_score(model, each.assignment, evidence) for each in found])
        assert scores == sorted(scores, reverse=True)
        assert len({tuple(each.assignment.values()) for each in found}) == len(found)


def test_many_chosen_variables_along_a_chain():
    graph, x, tables = chain(99)
    shorter = sp.FactorGraph()
    shorter.add_factors(sp.grid_edges(shorter.add_variables("x", 50, 2)), table=tables[::2] @ tables[1::2])
    best, expected = sp.infer(graph, max_memory="1MB").marginal_map(x[::2]), sp.infer(shorter).map()
    assert best.log_score == close(expected.log_score)
    assert best.assignment[x[::2]].tolist() == expected.assignment.to_numpy().tolist()


def test_an_assignment_of_some_variables():
    graph, x, _ = chain(4)
    best = pickle.loads(pickle.dumps(sp.infer(graph).marginal_map([x[3], x[1]], {"x[3]": 1})))
    assert list(best.assignment.to_dict()) == list(best.to_frame().columns) == ["x[3]", "x[1]"]
    assert best.assignment["x[3]"] == "1"
    assert "x[0]" not in best.assignment
    assert "x[0]" not in repr(best) + repr(sp.infer(graph).marginal_map([x[3]], [{}, {}]))
    with pytest.raises(sp.UnknownNameError, match="summed out"):
        best.assignment[x]


def test_top_k_through_ties_takes_a_few_passes_each(monkeypatch):
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", 40, 2)), table=np.ones((2, 2)))
    engine, calls = sp.infer(graph), []
    hook = type(engine)._max_marginals
    monkeypatch.setattr(type(engine), "_max_marginals", lambda *given: calls.append(0) or hook(*given))
    found = [best.assignment for best in engine.top_k(10)]
    assert len(calls) < 20
    assert len({tuple(each.values()) for each in found}) == 10
    assert found[0] == engine.map().assignment
    assert found[:4] == [best.assignment for best in engine.top_k(4)]


@pytest.mark.parametrize("method", ["exact", "enumerate"])
def test_a_large_offset_does_not_hide_the_order(method):
    graph, _, _ = chain(4)
    expected = [best.assignment for best in sp.infer(graph).top_k(10**12)]
    graph.add_factor([0], log_table=[1e18, 1e18])
    assert [best.assignment for best in sp.infer(graph, method).top_k(16)] == expected


def test_wide_kinds():
    graph, rng = sp.FactorGraph(), np.random.default_rng(1)
    x = graph.add_variables("x", 11, 2)
    graph.add_factors(x.reshape(-1, 1), table=rng.random((11, 2)))
    graph.add_factor(x[:10], sp.factors.Parity())
    engine, oracle = sp.infer(graph), sp.infer(graph, "enumerate")
    assert [each.assignment for each in engine.top_k(5)] == [each.assignment for each in oracle.top_k(5)]
    for chosen in (x[:3], x[:10]):
        assert engine.marginal_map(chosen).log_score == close(oracle.marginal_map(chosen).log_score)

    wide = sp.FactorGraph()
    bits = wide.add_variables("x", 50, 2)
    wide.add_factor(bits, sp.factors.Parity())
    assert sp.infer(wide).marginal_map(bits).log_score == 0


@pytest.mark.parametrize("method", ["exact", "enumerate"])
def test_refusals(method):
    star = sp.FactorGraph()
    x = star.add_variables("x", 71, 2)
    star.add_factors([[0, leaf] for leaf in x[1:]], table=[[1, 2], [3, 1]])
    with pytest.raises(sp.TooLargeError):
        sp.infer(star, method).marginal_map(x[1:])
    with pytest.raises(sp.TooLargeError):
        sp.infer(star, method).top_k(10**15)
    engine, impossible = sp.infer(chain(3)[0], method), sp.Evidence().weigh(0, [-math.inf, -math.inf])
    with pytest.raises(sp.ImpossibleEvidenceError):
        engine.marginal_map([1], impossible)
    with pytest.raises(sp.ImpossibleEvidenceError):
        engine.top_k(2, impossible)
    with pytest.raises(sp.QueryError, match="twice"):
        engine.marginal_map([1, 1])
    with pytest.raises(sp.QueryError, match="whole number"):
        engine.top_k(0)


def test_other_methods_name_those_that_can():
    engine = sp.infer(chain(3)[0], "bp")
    with pytest.raises(sp.QueryError, match="'exact' and 'enumerate' can"):
        engine.marginal_map([0])
    with pytest.raises(sp.QueryError, match="'exact' and 'enumerate' can"):
        engine.top_k(2)
