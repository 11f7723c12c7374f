"""Batches that go row by row, against enumeration and single queries."""

import math

import numpy as np
import pytest
from random_models import random_model

import sumprod as sp
from sumprod.exact import rows, solver
from sumprod.model.findings import Findings
from sumprod.runtime import jit_mode


def findings_of(observed):
    return Findings(np.asarray(observed, np.int32), np.empty(0, np.int64), np.empty((1, 0)), True)


def random_rows(rng, model, count):
    states = rng.integers(0, model.variables.counts, (count, len(model.variables)))
    return findings_of(np.where(rng.random(states.shape) < rng.random((count, 1)), -1, states))


def sampled_rows(net, count, blank=0.2):
    states = sp.infer(net).sample(count, seed=1).to_numpy()
    return findings_of(np.where(np.random.default_rng(2).random(states.shape) < blank, -1, states))


def score_of(model, states):
    return sum(
        table[tuple(states[scope])]
        for group in model.factors
        for scope, table in zip(group.scopes, model.log_table(group).reshape(-1, *group.shape), strict=True)
    )


@pytest.fixture
def solved(monkeypatch):
    """What each batch's run over rows gave: None where another route was taken."""
    seen, solve = [], rows.RowSolver.solve
    monkeypatch.setattr(rows.RowSolver, "solve", lambda *given: seen.append(solve(*given)) or seen[-1])
    return seen


@pytest.fixture(params=["all rows", "some too large", "never"])
def forced(request, monkeypatch):
    monkeypatch.setattr(rows.RowSolver, "_is_quicker", lambda _, time, share, other: share > 0)
    monkeypatch.setattr(solver, "_ROWS_TIME", 0)
    if request.param == "some too large":
        monkeypatch.setattr(rows, "_MOST_CELLS", 14)
    if request.param == "never":
        monkeypatch.setattr(solver.Solver, "by_rows", lambda *_: None)
    return request.param


def check_against_enumeration(seed, count):
    model, rng = random_model(seed)
    exact, oracle, findings = sp.infer(model), sp.infer(model, "enumerate"), random_rows(rng, model, count)
    some = np.flatnonzero(rng.random(len(model.variables)) < 0.4)
    for targets in (None, some, []):
        ours, truth = (each._marginals(findings, each._layout(targets)) for each in (exact, oracle))
        possible = truth.total > -np.inf
        np.testing.assert_allclose(ours.total, truth.total, rtol=1e-10, atol=1e-10)
        brief = exact._posteriors(findings, exact._layout(targets))
        np.testing.assert_array_equal(brief.total > -np.inf, possible)
        for values in (ours.values, brief.values):
            np.testing.assert_allclose(values[possible], truth.values[possible], rtol=1e-8, atol=1e-290)

    best, truth = exact._map(findings)[0], oracle._map(findings)[0]
    np.testing.assert_allclose(best.total, truth.total, rtol=1e-10, atol=1e-10)
    assert ((best.values == findings.observed) | (findings.observed < 0))[possible].all()
    scores = [score_of(model, states) for states in best.values[possible]]
    np.testing.assert_allclose(scores, truth.total[possible], rtol=1e-10, atol=1e-10)

    best, truth = exact._marginal_map(findings, some), oracle._marginal_map(findings, some)
    np.testing.assert_allclose(best.total, truth.total, rtol=1e-10, atol=1e-10)
    chosen = findings.observed.copy()
    chosen[np.ix_(possible, some)] = best.values[possible]
    np.testing.assert_allclose(oracle._log_z(findings_of(chosen)).total, truth.total, rtol=1e-10, atol=1e-10)

    weights = rng.random(count)
    counts, totals = exact._expected_counts(findings, weights)
    beliefs = [oracle._factor_marginals(findings, oracle._everything, each)[each.position] for each in model.factors]
    expected = [np.tensordot(weights[possible], each[possible], 1).ravel() for each in beliefs]
    np.testing.assert_allclose(counts, np.concatenate([[], *expected]), rtol=1e-8, atol=1e-280)
    np.testing.assert_allclose(totals, oracle._log_z(findings).total, rtol=1e-10, atol=1e-10)


def test_random_models_agree_with_enumeration(forced, solved):
    with jit_mode("on"):
        for seed in range(60):
            check_against_enumeration(seed, 70 if seed % 7 == 0 else 12)
    left = sum(len(each.left) for each in solved if each is not None)
    assert (any(each is not None for each in solved), left > 0) == (forced != "never", forced == "some too large")


@pytest.mark.parametrize("forced", ["all rows"], indirect=True)
def test_the_interpreted_kernel_agrees_too(forced):
    with jit_mode("off"):
        for seed in range(15):
            check_against_enumeration(seed, 8)


@pytest.mark.parametrize("forced", ["all rows"], indirect=True)
def test_a_state_that_underflows_comes_back(forced, solved):
    """Half the sensors favour each class by 1e9, so the first half alone passes the range of floats."""
    net = sp.BayesianNetwork()
    net.add("class", 2, table=[0.25, 0.75])
    sensors = net.add_variables("sensor", 200, 2)
    net.add_tables(sensors, np.zeros(200, int), [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]])
    observed = np.tile(np.r_[-1, [0] * 100, [1] * 100], (10, 1))
    engine = sp.infer(net)
    answer = engine._marginals(findings_of(observed), engine._layout("class"))
    assert not len(solved[0].left)
    np.testing.assert_allclose(answer.values, [[0.25, 0.75]] * 10, rtol=1e-9)
    np.testing.assert_allclose(answer.total, 100 * math.log(1e-9 * (1 - 1e-9)), rtol=1e-12)


def test_counts_do_not_depend_on_threads(monkeypatch):
    graph, rng = sp.FactorGraph(), np.random.default_rng(0)
    graph.add_factors(sp.grid_edges(graph.add_variables("x", (6, 6), 3)), table=rng.random((3, 3)))
    findings, weights = sampled_rows(graph, 3000), rng.random(3000)
    monkeypatch.setattr(rows, "_TIME_A_CHUNK", 1.0)
    found = []
    for threads in "13":
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        found.append(sp.infer(graph)._expected_counts(findings, weights)[0])
    assert found[0].tobytes() == found[1].tobytes()
    assert found[0].sum() == pytest.approx(60 * weights.sum())


def test_blanks_cut_a_hopeless_grid_into_easy_parts():
    graph, rng = sp.FactorGraph(), np.random.default_rng(0)
    x = graph.add_variables("x", (70, 70), 2)
    graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 3]])
    states, seen = rng.integers(0, 2, (9, 70, 70)), rng.random((9, 70, 70)) > 0.25
    engine = sp.infer(graph)
    batch = engine.marginals(sp.Evidence().observe(x, states, mask=seen))
    one = engine.marginals(sp.Evidence().observe(x, states[4], mask=seen[4]))
    np.testing.assert_allclose(batch[x].to_numpy()[4], one[x].to_numpy(), atol=1e-12)
    assert batch.log_z[4] == pytest.approx(one.log_z, rel=1e-12)


def test_rows_with_no_evidence_share_a_plan(solved):
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", (5, 5), 2)), table=[[2, 1], [1, 3]])
    engine = sp.infer(graph)
    engine.marginals([{}] * 2000)
    engine._marginals(sampled_rows(graph, 2000), engine._everything)
    assert [each is None for each in solved] == [True, False]


def test_ties_go_as_in_a_single_query(forced):
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", 6, 3)), table=1 - np.eye(3))
    engine, findings = sp.infer(graph), random_rows(np.random.default_rng(3), graph, 40)
    batch = engine._map(findings)[0]
    for row in np.flatnonzero(batch.total > -np.inf):
        assert batch.values[row].tolist() == engine._map(findings.of_cases([row]))[0].values[0].tolist()


@pytest.mark.parametrize("name", ["alarm", "hepar2", "water", "pathfinder", "pigs", "barley", "munin1", "link"])
def test_published_networks_take_this_route_and_equal_single_queries(data, name, solved):
    net = sp.read(data / "networks" / f"{name}.bif.gz")
    engine, findings = sp.infer(net), sampled_rows(net, 200)
    findings.observed[:, 3] = -1
    layout = engine._layout([3])
    batch, best = engine._marginals(findings, layout), engine._map(findings)[0]
    assert len(solved) >= 2
    assert all(each is not None and len(each.left) <= 10 for each in solved)
    np.testing.assert_allclose(engine._posteriors(findings, layout).values, batch.values, atol=1e-12)
    for row in range(0, 200, 25):
        one = engine._marginals(findings.of_cases([row]), layout)
        np.testing.assert_allclose(batch.values[row], one.values[0], atol=1e-12)
        assert batch.total[row] == pytest.approx(one.total[0], rel=1e-11)
        assert best.total[row] == pytest.approx(engine._map(findings.of_cases([row]))[0].total[0], rel=1e-11)
