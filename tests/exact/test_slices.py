"""Queries that pass max_memory, against enumeration and against the same query in one piece."""

import math
import operator
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import log_score, random_evidence, random_model

import sumprod as sp
from sumprod.exact import slices, slicing
from sumprod.exact.engine import ExactEngine
from sumprod.exact.solver import Solver

LEAST_COST = sp.Semiring(min, operator.add, math.inf, 0.0, logs=True, encode=operator.neg)


def grid(side, seed=0, **table):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", (side, side), 2)
    edges = sp.grid_edges(ids)
    logs = np.random.default_rng(seed).normal(size=(len(edges), 2, 2))
    return graph, ids, graph.add_factors(edges, **(table or {"log_table": logs}))


@pytest.fixture
def always_sliced(monkeypatch):
    """Slice every plan on up to three variables, since a model small enough to enumerate fits in any memory."""

    def some(engine, blueprint, question, taken):
        chosen = blueprint.ordering.order[::-2][:3].tolist()
        return slicing._sliced(engine._solver, blueprint, question, chosen) if chosen else None

    monkeypatch.setattr(ExactEngine, "_slicing", some)
    monkeypatch.setattr(Solver, "general", lambda *_: None)
    monkeypatch.setattr(slices, "_OPERATIONS_A_TASK", 3e5)


@pytest.mark.usefixtures("always_sliced")
@pytest.mark.parametrize("seed", range(60))
def test_slices_agree_with_enumeration(seed):
    model, rng = random_model(seed)
    evidence, engine, oracle = random_evidence(rng, model), sp.infer(model), sp.infer(model, "enumerate")
    log_z = oracle.log_z(evidence)
    assert engine.log_z(evidence) == pytest.approx(log_z)
    if log_z == -math.inf:
        for query in (engine.marginals, engine.map, lambda given: engine.sample(2, given)):
            with pytest.raises(sp.ImpossibleEvidenceError):
                query(evidence)
        return
    some = list(model.variables)[::2]
    for query in (
        lambda each: each.marginals(evidence).to_numpy(),
        lambda each: each.marginals(evidence, some).to_numpy(),
        lambda each: each.max_marginals(evidence).to_numpy(),
        lambda each: each.joint(some, evidence).to_numpy(),
        lambda each: each.reduce(LEAST_COST, evidence, keep=some).to_numpy(),
        lambda each: each.reduce(sp.semirings.LOG_SUM_PRODUCT, evidence, keep=some).to_numpy(),
        lambda each: each.marginal_map(some, evidence).log_score,
        lambda each: [best.log_score for best in each.top_k(3, evidence)],
        lambda each: [
            value for group in model.factors for value in each.marginals(evidence)._factor_beliefs(group).flat
        ],
    ):
        assert_allclose(query(engine), query(oracle), rtol=1e-9, atol=1e-9)
    best = engine.map(evidence)
    assert best.log_score == pytest.approx(oracle.map(evidence).log_score)
    assert log_score(model, best.assignment, evidence) == pytest.approx(best.log_score)
    joint, samples = oracle.joint(some, evidence).to_numpy(), engine.sample(600, evidence, seed=seed).to_numpy()
    seen = np.zeros(joint.shape)
    np.add.at(seen, tuple(samples[:, ::2].T), 1 / len(samples))
    assert np.abs(seen - joint).max() < 0.1 and not seen[joint == 0].any()


@pytest.mark.usefixtures("always_sliced")
def test_counts_stay_whole_and_samples_are_not_sorted_by_slice():
    engine = sp.infer(grid(4, table=[[1, 1], [1, 0]])[0])
    assert engine.reduce(sp.semirings.SUM_PRODUCT) == 1234  # The independent sets of a 4 by 4 grid: OEIS A006506.
    assert engine.reduce(sp.semirings.MAX_PRODUCT) == 1
    samples = engine.sample(2000, seed=0).to_numpy()
    assert np.abs(samples[:1000].mean(axis=0) - samples[1000:].mean(axis=0)).max() < 0.08


def test_a_plan_is_sliced_to_fit_and_says_so():
    graph, ids, _ = grid(14)
    whole = sp.infer(graph)
    limit, cases = whole.plan().memory / 3, [{}, {ids[0, 0]: 1}]
    engine = sp.infer(graph, max_memory=limit)
    plan = engine.plan()
    assert whole.plan().slices == 1 and "slices" not in str(whole.plan())
    assert plan.slices == 2 ** len(plan.sliced) > 1 and plan.memory <= limit and plan.sliced[0] in str(plan)
    assert not {*plan.sliced} & {name for clique in plan.cliques for name in clique}
    assert plan.operations < 10 * whole.plan().operations
    assert_allclose(engine.marginals(cases).to_numpy(), whole.marginals(cases).to_numpy(), atol=1e-12)
    assert engine.map().assignment == whole.map().assignment

    sp.infer(graph, max_memory=limit, max_operations=plan.operations).marginals()
    with pytest.raises(sp.TooLargeError, match=r"width \d+ .*max_operations.*'bp'"):
        sp.infer(graph, max_memory=limit, max_operations=plan.operations - 1).marginals()
    with pytest.raises(sp.QueryError, match="max_operations"):
        sp.infer(graph, max_operations="many")


_MEASURED = """
import re, numpy as np, sumprod as sp
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def engine(side, memory):
    graph = sp.FactorGraph()
    edges = sp.grid_edges(graph.add_variables("x", (side, side), 2))
    graph.add_factors(edges, log_table=np.random.default_rng(0).normal(size=(len(edges), 2, 2)))
    return sp.infer(graph, max_memory=memory)
small = engine(14, 2e6)
small.marginals(), small.map()
large = engine(19, 30e6)
slices, before = large.plan().slices, status("VmRSS")
open("/proc/self/clear_refs", "w").write("5")
large.marginals(), large.map()
print(slices, status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")
def test_the_measured_peak_is_within_max_memory():
    output = subprocess.run([sys.executable, "-c", _MEASURED], check=True, capture_output=True, text=True).stdout
    count, peak = map(int, output.split())
    assert count > 1 and 5e6 < peak <= 30e6
