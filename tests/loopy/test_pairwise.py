import math

import numpy as np
import pytest
from random_models import FLAVOURS, log_score, random_evidence, random_table

import sumprod as sp
from sumprod.loopy.pairwise import links


def random_pairs(seed):
    """Tables and bands on loops, over variables that fill less than a vector, one, or several."""
    rng, graph, flavour = np.random.default_rng(seed), sp.FactorGraph(), FLAVOURS[seed % len(FLAVOURS)]
    counts = rng.choice([[2], [1, 2, 2, 2, 3], [3, 4], [5, 16], [3, 19, 19]][seed // 5 % 5], 5)
    for number, count in enumerate(counts):
        graph.add_variable(f"v{number}", int(count))
        graph.add_factor([number], **random_table(rng, (count,), flavour))
    for scope in [[0, 1], [2, 1], [2, 0], *(rng.permutation(5)[:2] for _ in range(4))]:
        if rng.random() < 0.5:
            graph.add_factor(scope, **random_table(rng, tuple(counts[scope]), flavour))
        else:
            weight = rng.choice([-1, 0.3, 2, math.inf], p=[0.2, 0.4, 0.35, 0.05])
            graph.add_factor(scope, sp.factors.TruncatedQuadratic(weight, cap=rng.choice([0, 1, 7, 400])))
    return graph, rng


@pytest.mark.parametrize("seed", range(100))
def test_the_best_score_lies_between_the_score_and_the_bound(seed):
    graph, rng = random_pairs(seed)
    evidence, precision = random_evidence(rng, graph), "float32" if seed // 5 % 5 in (0, 3) and seed % 2 else "float64"
    engine = sp.infer(graph, "trw", effort=0, precision=precision, max_iterations=30, tolerance=0)
    if sp.infer(graph).log_z(evidence) == -math.inf:
        with pytest.raises(sp.ImpossibleEvidenceError):
            engine.map(evidence)
        return
    best, exact = engine.map(evidence), sp.infer(graph).map(evidence).log_score
    assert "_pairs" in vars(engine)
    assert best.log_score == pytest.approx(log_score(graph, best.assignment, evidence), abs=1e-8)
    assert best.log_score - 1e-8 <= exact <= best.upper_bound + 1e-8


@pytest.mark.parametrize("seed", range(0, 25, 5))
def test_the_bound_is_about_as_tight_as_that_on_blocks(seed, monkeypatch, jit):
    graph, _ = random_pairs(seed)
    options = {"effort": 0, "max_iterations": 60, "tolerance": 0}
    on_pairs = sp.infer(graph, "trw", **options).map()
    monkeypatch.setattr("sumprod.loopy.reweighted.bytes_as_pairs", lambda problem: None)
    with sp.runtime.jit_mode("on"):
        assert on_pairs.upper_bound == pytest.approx(sp.infer(graph, "trw", **options).map().upper_bound, rel=1e-2)


@pytest.mark.parametrize("on_pairs", [True, False])
@pytest.mark.parametrize(("penalty", "precision"), [(1e9, "float32"), (1e18, "float64"), (1e38, "float32")])
def test_huge_penalties_leave_the_bound_valid(penalty, precision, on_pairs, monkeypatch):
    if not on_pairs:
        monkeypatch.setattr("sumprod.loopy.reweighted.bytes_as_pairs", lambda problem: None)
    for seed in range(25):
        rng, graph, scores = np.random.default_rng(seed), sp.FactorGraph(), np.zeros((4,) * 5)
        graph.add_variables("x", 5, 4)
        for scope in [sorted(rng.permutation(5)[:size]) for size in [1] * 4 + [2] * 5]:
            logs = rng.normal(size=(4,) * len(scope))
            logs[rng.random(logs.shape) < 0.45] = -penalty
            graph.add_factor(scope, log_table=logs)
            scores += logs.reshape([4 if each in scope else 1 for each in range(5)])
        best = sp.infer(graph, "trw", effort=0, precision=precision, max_iterations=3, tolerance=0).map()
        assert best.log_score == pytest.approx(scores[tuple(best.assignment.to_numpy())], rel=1e-9, abs=1e-8)
        assert best.upper_bound >= scores.max() - 1e-8 * max(abs(scores.max()), 1)


def test_one_round_is_exact_on_a_forest():
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    ids = rng.permutation(graph.add_variables("x", 300, 3))
    edges = [[ids[child], ids[rng.integers(child)]] for child in range(1, 300) if child % 50]
    graph.add_factors(edges, log_table=rng.integers(0, 3, (len(edges), 3, 3)))
    best = sp.infer(graph, "trw", effort=0).map()
    assert (best.log_score, best.upper_bound, best.report.iterations) == (*[sp.infer(graph).map().log_score] * 2, 1)


def test_parts_give_the_optimum_of_a_submodular_grid_on_any_number_of_threads(monkeypatch):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    ids = graph.add_variables("x", (400, 6), 2)
    graph.add_factors(ids.reshape(-1, 1), log_table=rng.normal(size=(ids.size, 2)))
    graph.add_factors(sp.grid_edges(ids), sp.factors.Potts(rng.random(2 * ids.size - 406)))
    monkeypatch.setattr(links, "_STATES_A_PART", 5000)
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        engine = sp.infer(graph, "trw", effort=0)
        found.append(engine.map())
        assert len(engine._pairs.parts) == 5
    assert found[0].upper_bound == found[1].upper_bound == pytest.approx(sp.infer(graph).map().log_score)
    assert found[0].assignment == found[1].assignment
    assert found[0].log_score == pytest.approx(found[0].upper_bound)


@pytest.mark.parametrize("option", [{"gap": -1}, {"effort": "much"}])
def test_bad_options_are_named(option):
    with pytest.raises(sp.QueryError, match=next(iter(option))):
        sp.infer(random_pairs(0)[0], "trw", **option)


@pytest.mark.parametrize(("states", "cap"), [(17, 7), (40, 8), (40, 9.5), (48, 17), (70, 33), (70, math.inf)])
def test_long_linear_bands_give_the_best_chain(states, cap, jit):
    rng, graph = np.random.default_rng(states), sp.FactorGraph()
    ids = graph.add_variables("x", 12, states)
    graph.add_factors(ids[:, np.newaxis], log_table=3 * rng.normal(size=(12, states)))
    graph.add_factors(sp.grid_edges(ids), sp.factors.TruncatedLinear(rng.uniform(0.05, 0.5, 11), cap))
    engine, evidence = sp.infer(graph, "trw", effort=0), {"x[3]": 0, "x[5]": states - 1}
    best, exact = engine.map(evidence), sp.infer(graph).map(evidence).log_score
    assert engine._pairs.links.is_linear
    assert (best.log_score, best.upper_bound) == pytest.approx((exact, exact), abs=1e-10)
