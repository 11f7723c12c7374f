import json
import math
import pickle
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from loopy_models import SPINS, beliefs_of, factors_of, ising, plain_propagation
from numpy.testing import assert_allclose, assert_array_equal
from random_models import random_graph

import sumprod as sp
from sumprod.algebra.arrays import log_sum
from sumprod.loopy import run as runs


def rounds(model, count, **options):
    return sp.infer(model, "bp", schedule="parallel", max_iterations=count, tolerance=0, **options)


def test_the_spin_chain_round_by_round():
    chain = sp.read(Path(__file__).parent.parent / "cases" / "spin_chain" / "model.uai")
    exact = sp.infer(chain).marginals().to_numpy()[1::2]
    steps = list(sp.infer(chain, "bp", schedule="parallel").steps())
    first, second, third = (step.beliefs.to_numpy()[1::2] for step in steps[:3])
    assert first.round(3).tolist() == [0.802, 0.73, 0.5, 0.5]
    assert np.abs(first - exact).max().round(3) == 0.175
    assert np.abs(second - exact).max() > 0.1
    assert_allclose(third, exact, atol=1e-14)
    assert [step.iteration for step in steps] == [1, 2, 3, 4]
    assert steps[2].residual > 0.1 > 1e-14 > steps[3].residual
    assert steps[-1].free_energy == pytest.approx(-sp.infer(chain).log_z())


@pytest.mark.parametrize("damping", [0, 0.3])
@pytest.mark.parametrize("seed", range(8))
def test_parallel_rounds_equal_the_plain_equations(seed, damping):
    model = random_graph(np.random.default_rng(seed), "plain")
    expected = plain_propagation(model, 4, damping)
    engine = rounds(model, 4, damping=damping)
    assert_allclose(engine.marginals().to_numpy(), beliefs_of(model, expected), atol=1e-13)
    assert_allclose(
        rounds(model, 4, damping=damping, precision="float32").marginals().to_numpy(),
        beliefs_of(model, expected),
        atol=1e-5,
    )
    *_, last = engine.steps()
    for (place, variable), logs in expected.items():
        factor = factors_of(model)[place][0]
        assert_allclose(last.message(factor, variable), np.exp(logs), atol=1e-13)
        others = sum((each for (other, end), each in expected.items() if end == variable and other != place), 0 * logs)
        assert_allclose(last.message(variable, factor), np.exp(others - log_sum(others)), atol=1e-13)


@pytest.mark.parametrize(
    "options", [{}, {"damping": 0.4}, {"scale": 0.8}, {"offset": 0.1, "scale": 0.9, "damping": 0.2}]
)
def test_max_product_rounds_equal_the_plain_equations(options):
    def shape(logs):
        return np.minimum(options.get("scale", 1) * logs + options.get("offset", 0), 0)

    for seed in range(8):
        model = random_graph(np.random.default_rng(seed), "plain")
        expected = beliefs_of(model, plain_propagation(model, 3, options.get("damping", 0), np.max, shape))
        engine = rounds(model, 3, **options)
        *_, last = engine.steps(rule="max")
        assert_allclose(last.beliefs.to_numpy(), expected, atol=1e-13)
        scores = engine.max_marginals()
        shares = [np.exp(scores[name].to_numpy() - log_sum(scores[name].to_numpy())) for name in model.variables]
        assert_allclose(np.concatenate(shares), expected, atol=1e-13)


def bethe_free_energy(model, factor_beliefs):
    """From factors' beliefs alone, which must agree on each variable."""
    energy, singles, degrees = 0.0, {}, np.zeros(len(model.variables))
    for (_, scope, logs), belief in zip(factors_of(model), factor_beliefs, strict=True):
        energy += np.sum(belief * (np.log(belief) - logs))
        for axis, variable in enumerate(scope):
            singles[variable] = belief.sum(axis=tuple(other for other in range(len(scope)) if other != axis))
            degrees[variable] += 1
    return energy + sum((1 - degrees[each]) * np.sum(belief * np.log(belief)) for each, belief in singles.items())


def test_the_bethe_free_energy_is_stationary_at_a_fixed_point():
    model, ids, _ = ising((3, 4), coupling=0.7)
    posterior, rng = sp.infer(model, "bp", tolerance=1e-13).marginals(), np.random.default_rng(0)
    beliefs, spin = [posterior.factor(each).to_numpy() for each, _, _ in factors_of(model)], np.array([-1.0, 1.0])
    assert bethe_free_energy(model, beliefs) == pytest.approx(-posterior.log_z, abs=1e-11)
    # A direction that keeps the beliefs normalised and in agreement.
    means = rng.normal(size=ids.size)
    direction = [
        means[scope[0]] * spin / 2
        if len(scope) == 1
        else (means[scope[0]] * spin[:, None] + means[scope[1]] * spin + rng.normal() * SPINS) / 4
        for _, scope, _ in factors_of(model)
    ]

    def slope(at, step=1e-6):
        ends = [
            [belief + (at + side) * move for belief, move in zip(beliefs, direction, strict=True)]
            for side in (step, -step)
        ]
        return (bethe_free_energy(model, ends[0]) - bethe_free_energy(model, ends[1])) / (2 * step)

    assert abs(slope(0)) < 1e-7 < 1e-2 < abs(slope(1e-3))


@pytest.mark.parametrize(("method", "name"), [("bp", "BP"), ("mean-field", "MF")])
def test_libdai_reference(data, method, name):
    expected = json.loads((data / "libdai" / "testfast_reference.json").read_text())["methods"][name]["marginals"]
    found = sp.infer(sp.read(data / "libdai" / "testfast.fg"), method).marginals()
    assert_allclose(found.to_numpy(), np.ravel(expected), atol=6e-5)


def assert_fixed_point(model, posterior):
    for factor, _, _ in factors_of(model):
        belief = posterior.factor(factor)
        for name in belief.variables:
            assert_allclose(belief.sum_out(set(belief.variables) - {name}), posterior[name], atol=1e-6)


def test_it_escalates_only_when_left_to_choose():
    solvers = set()
    for seed in range(8):
        model = ising((6, 6), coupling=1 + seed, field=0.3, seed=seed)[0]
        posterior = sp.infer(model, "bp").marginals()
        assert posterior.report.converged
        assert_fixed_point(model, posterior)
        solvers.add(posterior.report.solver)
        if posterior.report.solver != "sequential":
            with pytest.warns(sp.ConvergenceWarning, match="within 50 iterations"):
                given = sp.infer(model, "bp", schedule="sequential", max_iterations=50).marginals().report
            assert (given.solver, given.converged, given.iterations) == ("sequential", False, 50)
    assert {"sequential", "double loop"} <= solvers


def test_a_small_damped_step_is_not_convergence():
    with pytest.warns(sp.ConvergenceWarning):
        report = sp.infer(ising((3, 3))[0], "bp", damping=1 - 1e-12, max_iterations=5).marginals().report
    assert report.residual > 0.1


def test_an_order_sweeps_a_chain_in_one_round():
    model, ids, _ = ising((1, 40), coupling=3)
    found = sp.infer(model, "bp", order=ids, max_iterations=1, tolerance=0).marginals()
    assert_allclose(found.to_numpy(), sp.infer(model).marginals().to_numpy(), atol=1e-12)


def test_each_case_of_a_batch_stops_and_falls_back_by_itself():
    model, ids, pairs = ising((5, 5))
    logs = np.random.default_rng(0).normal(size=(40, 5, 5, 2)) * np.geomspace(0.1, 2000, 40).reshape(-1, 1, 1, 1)
    engine = sp.infer(model, "bp")
    batch = engine.marginals(sp.Evidence().weigh(ids, logs))
    singles = [engine.marginals(sp.Evidence().weigh(ids, case)) for case in logs]
    assert batch.report.iterations.tolist() == [each.report.iterations for each in singles]
    assert len(set(batch.report.iterations.tolist())) > 3
    assert_allclose(batch.factor(pairs), [each.factor(pairs) for each in singles], atol=1e-13)
    assert_allclose(batch.log_z, [each.log_z for each in singles])


def test_a_warm_start_saves_rounds_and_forgets_old_evidence():
    model, _, pairs = ising((6, 6))
    model.add_factor([0, 1], table=np.eye(2))
    engine = sp.infer(model, "bp", tolerance=1e-9)
    first = engine.marginals({0: 1})
    assert engine.marginals({0: 1}, warm_start=first).report.iterations < first.report.iterations / 2
    for evidence in ({0: 0}, [{0: 0}, {}]):
        assert_allclose(
            engine.marginals(evidence, warm_start=first).to_numpy(), engine.marginals(evidence).to_numpy(), atol=1e-7
        )
    changed = pickle.loads(pickle.dumps(engine)).with_log_tables({pairs: np.zeros((2, 2))})
    assert changed.marginals(warm_start=first).log_z == pytest.approx(sp.infer(changed.model).log_z())
    with pytest.raises(sp.QueryError, match="warm_start"):
        engine.marginals(warm_start=sp.infer(model).marginals())


@pytest.mark.parametrize("method", ["bp", "trw"])
def test_a_variable_with_100000_neighbours(method):
    graph, count = sp.FactorGraph(), 100_000
    leaves, hub = graph.add_variables("leaf", count, 2), graph.add_variable("hub", 2)
    graph.add_factors(np.stack([leaves, np.full(count, hub)], axis=1), table=[[9, 1], [1, 9]])
    # The first half pushes the hub far past the range of floats, and the second half brings it back.
    posterior = sp.infer(graph, method).marginals(sp.Evidence().observe(leaves[1:], np.arange(1, count) >= count // 2))
    assert_allclose(posterior["hub"], [0.1, 0.9], atol=1e-6)
    assert_allclose(posterior[int(leaves[0])], [0.18, 0.82], atol=1e-6)


def test_couplings_of_500_on_a_loop():
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", (3, 3), 2)
    graph.add_factors(sp.grid_edges(ids), log_table=500 * SPINS)
    for method in ("bp", "trw", "mean-field"):
        posterior = sp.infer(graph, method).marginals({0: 1})
        assert_allclose(posterior[ids], np.broadcast_to([0, 1], (3, 3, 2)), atol=1e-12)
        assert posterior.log_z == pytest.approx(12 * 500)


def test_a_contradiction_round_a_loop_is_impossible():
    graph = sp.FactorGraph()
    graph.add_variables("x", 3, 2)
    graph.add_factors([[0, 1], [1, 2], [0, 2]], table=1 - np.eye(2))
    for method in ("bp", "trw", "mean-field"):
        assert sp.infer(graph, method).log_z() == -math.inf
        with pytest.raises(sp.ImpossibleEvidenceError):
            sp.infer(graph, method).marginals()


@pytest.mark.parametrize(
    ("method", "options"), [("bp", {"schedule": "parallel"}), ("bp", {}), ("trw", {}), ("mean-field", {})]
)
def test_results_do_not_depend_on_the_threads(monkeypatch, method, options):
    monkeypatch.setattr(runs, "_SHARED_COST", 1000)
    model, answers = ising((90, 90), coupling=2)[0], []
    extra = model.add_variables("y", 3000, 3)
    model.add_factors(np.stack([extra, np.arange(3000)], axis=1), table=[[1, 2], [3, 1], [1, 1]])
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        posterior = sp.infer(model, method, max_iterations=20, tolerance=0, **options).marginals()
        answers.append([*posterior.to_numpy(), posterior.log_z, posterior.report.residual])
    assert_array_equal(answers, [answers[0]] * 3)


@pytest.mark.parametrize(
    "options",
    [
        {"damping": 1},
        {"schedule": "random"},
        {"tolerance": -1},
        {"max_iterations": 0},
        {"precision": "half"},
        {"scale": 0},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(sp.QueryError, match=next(iter(options))):
        sp.infer(ising((2, 2))[0], "bp", **options)


def test_what_it_cannot_answer_names_the_methods_that_can():
    with pytest.raises(sp.QueryError, match="'exact'"):
        sp.infer(ising((2, 2))[0], "bp").sample(1)
    with pytest.raises(sp.TooLargeError, match="messages"):
        sp.infer(ising((30, 30))[0], "bp", max_memory="100KB").marginals()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not rounds(ising((3, 3))[0], 1).marginals().report.converged


@pytest.mark.parametrize("options", [{"damping": 0.5}, {"damping": 0.5, "schedule": "parallel"}])
def test_faint_entries_that_decide_the_answer_must_converge_too(options):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 3, 2)
    graph.add_factors(sp.grid_edges(ids), table=np.eye(2))
    graph.add_factors([[0], [2]], log_table=[[0, 80], [40, 0]])
    posterior = sp.infer(graph, "bp", **options).marginals()
    assert_allclose(posterior[ids][:, 1], 1, atol=1e-6)
    assert posterior.log_z == pytest.approx(80)


def test_a_shared_table_stays_shared_under_weights_and_in_beliefs():
    rng, graphs = np.random.default_rng(0), [sp.FactorGraph(), sp.FactorGraph()]
    table = rng.normal(size=(32, 32))
    for graph, tables in zip(graphs, (table, np.tile(table, (760, 1, 1))), strict=True):
        pairs = graph.add_factors(sp.grid_edges(graph.add_variables("x", (20, 20), 32)), log_table=tables)
    expected = sp.infer(graphs[1], "trw", max_iterations=3, tolerance=0).marginals()
    tracemalloc.start()
    found = sp.infer(graphs[0], "trw", max_iterations=3, tolerance=0, max_memory="5MB").marginals()
    belief, peak = found.factor(pairs[7]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert_allclose(belief, expected.factor(pairs)[7])
    with pytest.raises(sp.TooLargeError, match="beliefs"):
        found.factor(pairs)


def test_damping_converges_on_a_huge_finite_penalty():
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", 3, 2)), log_table=[[-1e9, -1e9], [0, 1]])
    posterior = sp.infer(graph, "bp", schedule="parallel", damping=0.5, max_iterations=500).marginals()
    np.testing.assert_allclose(posterior.to_numpy(), [0, 1, 0, 1, 1 / (1 + np.e), 1 / (1 + 1 / np.e)], atol=1e-5)
