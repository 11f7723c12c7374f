"""What the exact engine promises beyond right numbers on small models."""

import math
import operator
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sumprod as sp
from sumprod.algebra.arrays import log_sum
from sumprod.exact import contraction, planning
from sumprod.runtime import compiler, jit_mode


def grid(rows, columns, states=2, seed=0, spread=1.0):
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    ids = graph.add_variables("x", (rows, columns), states)
    edges = sp.grid_edges(ids)
    return graph, ids, graph.add_factors(edges, log_table=spread * rng.normal(size=(len(edges), states, states)))


def test_a_hopeless_model_is_refused_before_allocating():
    engine = sp.infer(grid(60, 60)[0])
    engine.plan()
    tracemalloc.start()
    for query in (engine.marginals, engine.map, engine.log_z, lambda: engine.sample(1)):
        with pytest.raises(sp.TooLargeError, match=r"needs .* of memory.*width"):
            query()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_the_plan_bounds_the_memory_of_the_run():
    graph = grid(14, 14)[0]
    sp.infer(graph).marginals()
    plan = sp.infer(graph).plan()
    with pytest.raises(sp.TooLargeError, match=f"width {plan.width}"):
        sp.infer(graph, max_memory=plan.memory - 1, max_operations=0).marginals()
    tracemalloc.start()
    sp.infer(graph, max_memory=plan.memory).marginals([{}] * 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.memory / 2 < peak < plan.memory + 1e6


def test_evidence_and_targets_shrink_the_plan():
    graph, ids, _ = grid(40, 40)
    engine = sp.infer(graph, max_memory="100MB")
    assert engine.plan().memory > engine.max_memory
    assert engine.plan(sp.Evidence().observe(ids[::2], 0)).width == 1

    net, rng = sp.BayesianNetwork(), np.random.default_rng(0)
    ids = net.add_variables("x", (60, 60), 2)
    net.add_tables(np.append(ids[0], ids[1:, 0]), table=[0.25, 0.75])
    parents, table = np.stack([ids[:-1, 1:], ids[1:, :-1]], axis=-1), rng.dirichlet([1, 1], (2, 2))
    net.add_tables(ids[1:, 1:], parents, table=table)
    engine, expected = sp.infer(net), np.einsum("a,b,abc->c", [0.25, 0.75], [0.25, 0.75], table)
    assert engine.plan().memory > 1e15
    assert_allclose(engine.marginals(targets=[ids[1, 1]])[ids[1, 1]], expected)
    assert engine.sample(2000, seed=0)[[ids[1, 1]]].mean() == pytest.approx(expected[1], abs=0.05)


def test_a_given_order_is_followed_and_checked():
    graph, ids, _ = grid(3, 8)
    by_rows, by_columns = sp.infer(graph, order=ids).plan(), sp.infer(graph, order=ids.T).plan()
    assert (by_rows.width, by_columns.width) == (8, 3)
    assert by_rows.order == graph.variables
    assert len(by_rows.edges) == len(by_rows.cliques) - 1
    with pytest.raises(sp.QueryError, match=r"leaves out 'x\[2,0\]'"):
        sp.infer(graph, order=ids[:2])


@pytest.mark.parametrize("spread", [1, 500])
def test_a_long_chain_equals_the_forward_recursion(spread):
    graph, ids, pairs = grid(1, 5000, states=3, spread=spread)
    forward, log_z = np.zeros(3), 0.0
    for table in graph.log_table(pairs):
        forward = log_sum(forward[:, np.newaxis] + table, axis=0)
        log_z, forward = log_z + log_sum(forward), forward - log_sum(forward)
    posterior = sp.infer(graph).marginals()
    assert posterior.log_z == pytest.approx(log_z, rel=1e-12)
    assert_allclose(posterior[ids[0, -1]], np.exp(forward), atol=1e-11)


def test_a_shared_table_is_read_in_each_direction():
    graph, table = sp.FactorGraph(), np.random.default_rng(0).random((3, 3))
    graph.add_variables("x", 6, 3)
    pairs = graph.add_factors([[0, 1], [2, 1], [2, 3], [4, 3], [5, 0], [4, 5]], table=table)
    found, expected = (sp.infer(graph, method).marginals({1: 2}) for method in ("exact", "enumerate"))
    assert_allclose(found.factor(pairs), expected.factor(pairs), atol=1e-14)


def test_large_tables_equal_einsum_on_any_number_of_threads(monkeypatch):
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    sizes, scopes = [7, 40, 3, 2, 33, 17, 5], [[0, 1, 2, 3, 4], [5, 4, 1], [6, 5, 0, 2], [3, 6, 1], [6, 4]]
    graph.add_variables("x", 7, np.array(sizes))
    operands = []
    for scope in scopes:
        operands += [rng.random([sizes[variable] for variable in scope]), scope]
        graph.add_factor(scope, table=operands[-2])
    answers = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("SUMPROD_THREADS", threads)
        answers.append(sp.infer(graph).marginals())
        assert_array_equal(answers[-1].to_numpy(), answers[0].to_numpy())
    assert sp.infer(graph).plan().largest_clique > 1e6
    for variable in range(7):
        expected = np.einsum(*operands, [variable], optimize=True)
        assert_allclose(answers[0][variable], expected / expected.sum())


def test_ties_and_samples_do_not_depend_on_history_or_compilation():
    graph, ids = sp.FactorGraph(), np.arange(9).reshape(3, 3)
    graph.add_variables("x", (3, 3), 3)
    graph.add_factors(sp.grid_edges(ids), table=1 - np.eye(3))
    used = sp.infer(graph)
    for variable in range(9):
        used.marginals({variable: 0}), used.map({variable: 1})
    with jit_mode("off"):
        best, samples = sp.infer(graph).map({4: 1}).assignment, sp.infer(graph).sample(20, {4: 1}, seed=3)
    with jit_mode("on"):
        assert used.map({4: 1}).assignment == best
        assert used.sample(20, {4: 1}, seed=3) == samples != used.sample(20, {4: 1}, seed=4)


def test_concurrent_and_pickled_engines_agree():
    graph, _, pairs = grid(7, 7, states=3)
    engine, cases = sp.infer(graph), [{variable: variable % 3} for variable in range(49)] * 3
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda case: engine.marginals(case).to_numpy(), cases))
    expected = pickle.loads(pickle.dumps(engine)).marginals(cases)
    assert_allclose(found, expected.to_numpy(), atol=1e-13)
    assert_allclose(expected.factor(pairs[0]).sum_out("x[1,0]"), expected["x[0,0]"], atol=1e-13)


def test_new_tables_need_no_new_plan(monkeypatch):
    graph, _, pairs = grid(3, 3)
    engine = sp.infer(graph)
    engine.marginals()
    monkeypatch.setattr(planning, "search_order", None)
    monkeypatch.setattr(planning, "build_tree", None)
    assert engine.with_log_tables({pairs: np.zeros((2, 2))}).log_z() == pytest.approx(9 * math.log(2))
    changed = engine.with_log_tables({pairs[3]: [[0, -np.inf], [-np.inf, 0]]})
    assert changed.log_z({3: 0, 6: 1}) == -math.inf


def test_an_engine_and_its_twin_leave_each_other_alone(jit):
    graph = sp.FactorGraph()
    pairs = graph.add_factors(sp.grid_edges(graph.add_variables("x", 6, 2)), table=[[3, 1], [1, 2]])
    parent = sp.infer(graph)
    twin = parent.with_log_tables({pairs[0]: np.zeros((2, 2))})
    for engine in (parent, twin, parent, twin):
        oracle = sp.infer(engine.model, "enumerate")
        assert engine.map().log_score == pytest.approx(oracle.map().log_score)
        assert_allclose(engine.max_marginals().to_numpy(), oracle.max_marginals().to_numpy())
        assert_allclose(engine.marginals().to_numpy(), oracle.marginals().to_numpy())


def test_a_batch_names_or_marks_its_impossible_case():
    net = sp.BayesianNetwork()
    net.add("a", 2, table=[1, 0])
    net.add("b", 2, table=[0.5, 0.5])
    engine, cases = sp.infer(net), [{"a": 0}, {"a": 1}]
    with pytest.raises(sp.ImpossibleEvidenceError, match=r"case 1.*a=1"):
        engine.marginals(cases, targets=["b"])
    assert engine.marginals(cases, on_error="mark").report.impossible.tolist() == [False, True]
    assert engine.log_z(cases).tolist() == [0, -math.inf]


def test_colourings_of_a_cycle_follow_the_chromatic_polynomial():
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 20, 4)
    graph.add_factors(np.stack([ids, np.roll(ids, 1)], axis=1), table=1 - np.eye(4))
    assert sp.infer(graph).reduce(sp.semirings.SUM_PRODUCT) == 3**20 + 3


def test_a_users_semiring_that_cannot_be_compiled_is_interpreted(jit):
    calls = []

    def least(one, other):
        calls.append(one)
        return min(one, other)

    graph = sp.FactorGraph()
    graph.add_variables("x", 2, 2)
    graph.add_factor([0, 1], table=[[4, 3], [0, 7]])
    assert sp.infer(graph).reduce(sp.Semiring(least, operator.add, math.inf, 0), keep=[1]).values() == [0, 3]
    with pytest.raises(sp.QueryError, match="not a semiring"):
        sp.Semiring(min, operator.add, 0, 1)


@pytest.mark.parametrize(("name", "instruction"), [("SUM_PRODUCT", "fmul"), ("LOG_MAX_PRODUCT", "fadd")])
def test_the_hot_loops_vectorise(name, instruction):
    def run(semiring, values, scratch):
        contraction.contract_blocked(semiring, (values, values, values), (0, 1, 2), scratch, 0, 0, 1)

    compiler.register_helpers()
    compiled = numba.njit(run)
    compiled.compile(tuple(map(numba.typeof, (getattr(sp.semirings, name), np.ones(1), contraction.make_scratch(1)))))
    assert re.search(instruction + r" <\d+ x double>", compiled.inspect_llvm(compiled.signatures[0]))


@pytest.mark.parametrize("method", ["exact", "enumerate"])
def test_a_case_does_not_depend_on_its_batch_in_a_users_semiring(jit, method):
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("x", 6, 2)), table=[[3, 1], [1, 2]])
    engine, least = sp.infer(graph, method), sp.Semiring(min, operator.add, math.inf, 0)
    assert_allclose(engine.reduce(least, [{}, {"x[0]": {0: 5, 1: 5}}, {"x[1]": {0: 1, 1: 1}}]), [5, 10, 6])
    logs = np.ma.array(np.log([[5, 5], [5, 5]]), mask=[[1, 1], [0, 0]])
    assert_allclose(engine.reduce(least, sp.Evidence().weigh(0, logs)), [5, 10])
    with pytest.raises(sp.QueryError, match="whole array"):
        engine.reduce(sp.Semiring(operator.add, operator.mul, 0, 1, encode=math.sqrt))


def traced_peak(query):
    tracemalloc.start()
    try:
        query()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_shared_table_is_counted_once():
    graph, table = sp.FactorGraph(), np.random.default_rng(0).dirichlet(np.ones(128), 128)
    graph.add_factors(sp.grid_edges(graph.add_variables("x", 2000, 128)), table=table)
    engine = sp.infer(graph, max_memory="50MB")
    assert engine.marginals().log_z == pytest.approx(math.log(128))
    assert traced_peak(sp.infer(graph).marginals) < engine.plan().memory + 2e6


def test_the_plan_bounds_the_memory_of_a_variable_with_many_states():
    graph = sp.FactorGraph()
    graph.add_variable("a", 600_000)
    sp.infer(graph).marginals()
    engine, planned = sp.infer(graph), sp.infer(graph).plan().memory
    assert planned / 2 < traced_peak(engine.marginals) < planned + 1e6


@pytest.mark.parametrize("method", ["exact", "enumerate"])
def test_a_large_batch_is_refused_before_its_evidence_is_laid_out(method):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 5000, 2)
    engine, cases = sp.infer(graph, method, max_memory="5MB"), 2000
    batches = [{}] * cases, sp.Evidence().observe(0, [0] * cases), sp.Evidence().weigh(ids, np.zeros((200, 1, 2)))

    def refuse():
        for batch in batches:
            with pytest.raises(sp.TooLargeError, match="the evidence of"):
                engine.map(batch)

    assert traced_peak(refuse) < 1e6


def test_a_batch_is_charged_only_for_what_it_asks(jit):
    graph = sp.FactorGraph()
    graph.add_variables("x", 4, np.array([2, 100, 100, 100]))
    engine, cases = sp.infer(graph, max_memory="200KB"), [{}] * 200
    assert_allclose(engine.log_z(cases), math.log(2e6))
    assert_allclose(engine.marginals(cases, targets=[0]).to_numpy(), 0.5)
    with pytest.raises(sp.TooLargeError):
        engine.marginals(cases)


def test_a_batch_of_best_assignments_with_more_states_than_one_block_of_rows_holds():
    graph, rng = sp.FactorGraph(), np.random.default_rng(0)
    x, logs = graph.add_variables("x", 2, 150), rng.normal(size=(150, 150))
    graph.add_factor(x, log_table=logs)
    weights = rng.normal(size=(32, 2, 150))
    scores = logs + weights[:, 0, :, np.newaxis] + weights[:, 1, np.newaxis]
    best = sp.infer(graph).map(sp.Evidence().weigh(x, weights)).assignment.to_numpy()
    assert (150 * best[:, 0] + best[:, 1]).tolist() == scores.reshape(32, -1).argmax(axis=1).tolist()
