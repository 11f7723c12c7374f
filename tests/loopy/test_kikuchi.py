"""Kikuchi's approximation is exact on junction trees, descends to a stationary point, and matches libDAI."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_models import random_evidence, random_model

import sumprod as sp
from sumprod.loopy.kikuchi import rules
from sumprod.runtime import jit_mode
from sumprod.structure.regions import as_tuples

AGREE = np.array([[1.0, -1.0], [-1.0, 1.0]])


def ising(count, edges, spread=0.5, seed=0):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    x = graph.add_variables("x", shape=count, states=2)
    graph.add_factors(x.reshape(-1, 1), log_table=rng.normal(0, 0.5, (count, 1)) * [-1, 1], name="fields")
    graph.add_factors(np.array(edges), log_table=rng.normal(0, spread, (len(edges), 1, 1)) * AGREE, name="pairs")
    return graph


def grid(side, spread=0.5, seed=0):
    return ising(side**2, sp.grid_edges(np.arange(side**2).reshape(side, side)), spread, seed)


def cliques_of(model, rng):
    """The cliques of a random elimination, which form a junction tree."""
    scopes, cliques = [set(scope) for group in model.factors for scope in group.scopes.tolist()], []
    for variable in rng.permutation(len(model.variables)).tolist():
        clique = {variable}.union(*[scope for scope in scopes if variable in scope])
        scopes = [scope for scope in scopes if variable not in scope] + [clique - {variable}]
        cliques.append(sorted(clique))
    return cliques


def assert_same(found, expected, within=1e-8):
    assert_allclose(np.asarray(found), np.asarray(expected), rtol=within, atol=within)


@pytest.mark.parametrize(("jit", "models"), [("on", 200), ("off", 20)])
def test_junction_trees_are_exact(jit, models):
    impossible = 0
    for seed in range(models):
        model, rng = random_model(seed, variables=8 if jit == "on" else 6)
        oracle = sp.infer(model, "enumerate")
        with jit_mode(jit):
            engine = sp.infer(model, "kikuchi", regions=cliques_of(model, rng))
            for evidence in (random_evidence(rng, model), [random_evidence(rng, model) for _ in range(3)]):
                targets = None if seed % 2 else rng.permutation(len(model.variables))[:2]
                found, expected = (each.marginals(evidence, targets, on_error="mark") for each in (engine, oracle))
                assert_same(found.to_numpy(), expected.to_numpy())
                assert_same(found.log_z, expected.log_z)
                assert_array_equal(found.report.impossible, expected.report.impossible)
                for factor in model.factors[:3]:
                    assert_same(found.factor(factor), expected.factor(factor))
                impossible += np.sum(expected.report.impossible)
    assert impossible > 0


@pytest.mark.filterwarnings("ignore::sumprod.ConvergenceWarning")
@pytest.mark.parametrize("loop_length", [0, 3])
def test_loopy_models_give_distributions_and_only_true_zeros_are_impossible(loop_length):
    for seed in range(100):
        model, rng = random_model(seed, variables=9, most_states=3)
        evidence = [random_evidence(rng, model) for _ in range(2)]
        engine = sp.infer(model, "kikuchi", loop_length=loop_length, max_iterations=3)
        found, truth = engine.marginals(evidence, on_error="mark"), sp.infer(model, "enumerate").log_z(evidence)
        possible = ~found.report.impossible
        assert (truth[~possible] == -math.inf).all()
        assert np.isfinite(found.log_z[possible]).all()
        assert_same(found.to_numpy()[possible].sum(axis=1), len(model.variables))


def test_matches_libdai(data):
    methods = json.loads((data / "libdai/testfast_reference.json").read_text())["methods"]
    found = sp.infer(sp.read(data / "libdai/testfast.fg"), "kikuchi").marginals()
    assert_allclose(found.to_numpy(), np.ravel(methods["HAK_LOOP4"]["marginals"]), atol=5.1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_error_on_grids_is_under_a_twentieth_of_bp(seed):
    graph = grid(10, seed=seed)
    exact, kikuchi, bp = (sp.infer(graph, each).marginals().to_numpy() for each in ("exact", "kikuchi", "bp"))
    assert np.abs(kikuchi - exact).mean() < np.abs(bp - exact).mean() / 20


def test_factor_scopes_as_regions_give_bp():
    graph = grid(5)
    bethe = sp.infer(graph, "kikuchi", regions=graph.factor("pairs").scopes).marginals()
    bp = sp.infer(graph, "bp", tolerance=1e-10).marginals()
    assert_same(bethe.to_numpy(), bp.to_numpy(), 1e-6)
    assert_same(bethe.log_z, bp.log_z, 1e-6)


@pytest.mark.parametrize("spread", [0.5, 2, 500])
def test_free_energy_never_rises(spread):
    for seed in range(4):
        for graph in (grid(5, spread, seed), ising(6, list(itertools.combinations(range(6), 2)), spread, seed)):
            steps = list(sp.infer(graph, "kikuchi", tolerance=0, max_iterations=10).steps())
            assert [step.iteration for step in steps] == list(range(1, 11))
            energies = np.array([step.free_energy for step in steps])
            assert (np.diff(energies) <= 1e-10 * abs(energies[0])).all()


def test_free_energy_is_stationary_among_consistent_beliefs():
    graph = grid(3, spread=1.0)
    engine = sp.infer(graph, "kikuchi", tolerance=1e-11)
    *_, last = engine.steps()
    numbers = {tuple(graph.variables.select(list(names)).tolist()): number for names, number in engine.regions.items()}
    # Every belief is a marginal of one signed table over all variables, so any change to that keeps them consistent.
    states = np.indices([2] * 9).reshape(9, -1)
    rows = {
        region: np.eye(2 ** len(region))[np.ravel_multi_index(states[list(region)], [2] * len(region))].T
        for region in numbers
    }
    factors = [group[row] for group in graph.factors for row in range(len(group))]
    scopes = [factor.group.scopes[factor.row] for factor in factors]
    scores = sum(graph.log_table(factor)[tuple(states[scope])] for factor, scope in zip(factors, scopes, strict=True))
    loop = engine._loop(engine._encode(None), 0)
    list(loop.rounds(None))
    marginalise = np.concatenate([rows[region] for region in as_tuples(loop.plan.outer_regions)])
    joint = np.linalg.lstsq(marginalise, np.exp(loop.state.outer_beliefs))[0]
    assert_same(marginalise @ joint, np.exp(loop.state.outer_beliefs), 1e-10)

    def free_energy(table):
        beliefs = {region: rows[region] @ table for region in numbers}
        return sum(numbers[region] * each @ np.log(each) for region, each in beliefs.items()) - scores @ table

    assert free_energy(joint) == pytest.approx(last.free_energy, abs=1e-9)
    for direction in np.random.default_rng(0).normal(size=(5, 512)):
        change = 1e-8 * (direction - direction.mean())
        assert abs(free_energy(joint + change) - free_energy(joint - change)) / 2e-8 < 1e-4


def test_steps_show_messages_whose_product_is_the_belief():
    graph = ising(3, [[0, 1], [1, 2]])
    engine = sp.infer(graph, "kikuchi")
    *_, last = engine.steps()
    left, right = (last.message(outer, ["x[1]"]).to_numpy() for outer in (["x[1]", "x[0]"], ["x[1]", "x[2]"]))
    assert_same(left * right / (left @ right), last.beliefs["x[1]"])
    assert_same(last.message("x[1]", ["x[0]", "x[1]"]), right)
    assert_same(last.beliefs.factor("pairs"), sp.infer(graph).marginals().factor("pairs"))
    assert last.beliefs.report.converged
    with pytest.raises(sp.UnknownNameError, match="no outer region"):
        last.message(["x[0]", "x[2]"], ["x[0]"])
    with pytest.raises(sp.QueryError, match="one case"):
        engine.steps([{}, {}])


def test_a_state_that_nearly_vanishes_comes_back():
    graph = sp.FactorGraph()
    x = graph.add_variables("x", shape=30, states=2)
    graph.add_factors(sp.grid_edges(x), table=np.eye(2))
    graph.add_factors(x[[0, -1], np.newaxis], log_table=[[0, -2000], [-2001, 0]])
    assert_same(sp.infer(graph, "kikuchi").marginals().to_numpy(), sp.infer(graph).marginals().to_numpy())
    with pytest.raises(sp.ImpossibleEvidenceError):
        list(sp.infer(graph, "kikuchi").steps({"x[0]": "0", "x[29]": "1"}))


def test_a_hub_is_exact():
    graph = ising(5001, [[0, leaf] for leaf in range(1, 5001)], spread=0.05)
    found, expected = (sp.infer(graph, each).marginals() for each in ("kikuchi", "exact"))
    assert_same(found.to_numpy(), expected.to_numpy())
    assert_same(found.log_z, expected.log_z)


def test_two_hubs_converge():
    graph = ising(2002, [[hub, leaf] for hub in (0, 1) for leaf in range(2, 2002)], spread=0.01)
    found, expected = (sp.infer(graph, each).marginals() for each in ("kikuchi", "exact"))
    assert_same(found.to_numpy(), expected.to_numpy(), 1e-3)


def test_a_model_with_no_variables():
    assert sp.infer(sp.FactorGraph(), "kikuchi").log_z() == 0


def test_dense_graphs_take_smaller_regions_and_say_so():
    graph = ising(60, list(itertools.combinations(range(60), 2)), spread=0.02)
    assert sp.infer(graph, "kikuchi").marginals().report.solver == "double loop on factor scopes"
    with pytest.raises(sp.TooLargeError, match="loop_length"):
        sp.infer(graph, "kikuchi", loop_length=4, max_memory="20MB")
    with pytest.raises(sp.TooLargeError, match="regions="):
        sp.infer(graph, "kikuchi", regions=[list(range(60))])


def test_the_size_of_calls_changes_nothing(monkeypatch):
    engine = sp.infer(grid(5), "kikuchi")
    whole = engine.marginals().to_numpy()
    monkeypatch.setattr(rules, "_TIME_A_CALL", 2000)
    assert_array_equal(engine.marginals().to_numpy(), whole)


def test_new_numbers_keep_the_regions():
    first, second = grid(4, seed=0), grid(4, seed=1)
    engine = pickle.loads(pickle.dumps(sp.infer(first, "kikuchi")))
    twin = engine.with_log_tables({name: second.log_table(name) for name in ("fields", "pairs")})
    assert twin._plan is engine._plan
    assert (engine.log_z(), twin.log_z()) == tuple(sp.infer(each, "kikuchi").log_z() for each in (first, second))


def test_stopping_early_warns_unless_it_was_asked_for():
    graph = grid(6, spread=1.0)
    with pytest.warns(sp.ConvergenceWarning):
        report = sp.infer(graph, "kikuchi", max_iterations=1).marginals().report
    assert (report.converged, report.iterations, report.solver) == (False, 1, "double loop")
    assert sp.infer(graph, "kikuchi", max_iterations=2, tolerance=0).marginals().report.iterations == 2


@pytest.mark.parametrize(
    "options",
    [
        {"regions": 3},
        {"regions": ["x[0]"]},
        {"loop_length": 2.5},
        {"max_iterations": 0},
        {"tolerance": 0},
        {"tolerance": -1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(sp.QueryError, match=next(iter(options))):
        sp.infer(grid(2), "kikuchi", **options)


def test_a_warm_start_is_quicker_and_forgets_the_old_evidence(monkeypatch):
    from sumprod.loopy.kikuchi.double_loop import DoubleLoop

    rng, graph, sweeps, sweep = np.random.default_rng(0), sp.FactorGraph(), [], DoubleLoop._sweep
    x = graph.add_variables("x", shape=(5, 5), states=2)
    pairs = graph.add_factors(sp.grid_edges(x), log_table=rng.normal(0, 0.5, (40, 2, 2)))
    monkeypatch.setattr(DoubleLoop, "_sweep", lambda *given: sweeps.append(1) or sweep(*given))
    engine = sp.infer(graph, "kikuchi")
    first, cold = engine.marginals({"x[2,2]": 0}), len(sweeps)
    again = engine.marginals({"x[2,2]": 0}, warm_start=first)
    np.testing.assert_allclose(again.factor(pairs), first.factor(pairs), atol=1e-7)
    assert len(sweeps) - cold < cold / 3
    batch = [{"x[2,2]": 1}, {}]
    np.testing.assert_allclose(engine.marginals(batch, warm_start=first)[x], engine.marginals(batch)[x], atol=1e-6)
    for other in (sp.infer(graph, "kikuchi", loop_length=0).marginals(), sp.infer(graph).marginals()):
        with pytest.raises(sp.QueryError, match="warm_start"):
            engine.marginals(warm_start=other)
