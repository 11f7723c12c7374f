"""Large finite logs, used in place of -inf or as constant offsets."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sumprod as sp

pytestmark = pytest.mark.filterwarnings("error")
LARGEST = float(np.finfo(float).max)


@pytest.fixture(params=["exact", "enumerate"])
def method(request):
    return request.param


def chain(penalty, offset=0.0):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 3, 2)
    graph.add_factors(sp.grid_edges(ids), log_table=[[0, -penalty], [-penalty, 0]])
    graph.add_factor([1], table=[1, 3])
    graph.add_factor([1], log_table=[offset, offset])
    return graph


@pytest.mark.parametrize("penalty", [1e16, 1e30, LARGEST])
def test_a_penalty_that_swamps_the_answer_is_refused(jit, method, penalty):
    engine, ends = sp.infer(chain(penalty), method), {0: 0, 2: 1}
    queries = [engine.marginals, engine.map, engine.max_marginals, lambda seen: engine.sample(1, seen)]
    for query in queries + [lambda seen: engine.joint([1], seen)] + [engine.steps] * (method == "exact"):
        with pytest.raises(sp.QueryError, match="Use -inf"):
            query(ends)
    with pytest.raises(sp.QueryError, match="case 1"):
        engine.marginals([{}, ends])
    assert engine.log_z(ends) == pytest.approx(-penalty)


@pytest.mark.parametrize("penalty", [1e16, 1e30, LARGEST])
@pytest.mark.parametrize("offset", [0, -1e30, 1e12])
def test_unpaid_penalties_and_offsets_cost_no_precision(jit, method, penalty, offset):
    engine = sp.infer(chain(penalty, offset), method)
    posterior = engine.marginals()
    assert_allclose(posterior[[0, 1, 2]], [[0.25, 0.75]] * 3, rtol=1e-14)
    assert posterior.log_z == pytest.approx(offset + math.log(4), rel=1e-15)
    assert pickle.loads(pickle.dumps(engine)).map().assignment.to_numpy().tolist() == [1, 1, 1]
    assert_allclose(engine.max_marginals()[0], offset + np.log([1, 3]), rtol=1e-15)
    if method == "exact":
        last = list(engine.steps())[-1]
        assert_allclose(last.beliefs.to_numpy(), posterior.to_numpy(), rtol=1e-14)
        assert last.free_energy == pytest.approx(-posterior.log_z)


@pytest.mark.parametrize("penalty", [500, 1e8])
def test_a_moderate_penalty_may_be_paid(method, penalty):
    engine, ends = sp.infer(chain(penalty), method), {0: 0, 2: 1}
    posteriors = [engine.marginals(ends)] + ([list(engine.steps(ends))[-1].beliefs] if method == "exact" else [])
    for posterior in posteriors:
        assert_allclose(posterior[1], [0.25, 0.75], rtol=1e-7)
        assert posterior[1].to_numpy().sum() == pytest.approx(1, abs=1e-15)


def test_penalties_that_overflow_are_told_from_zeros(jit, method):
    engine = sp.infer(chain(LARGEST), method)
    for query in (engine.marginals, engine.map, engine.log_z):
        with pytest.raises(sp.QueryError, match="Use -inf"):
            query({0: 0, 1: 1, 2: 0})
    assert engine.log_z({0: {0: 0, 1: 0}}) == -math.inf


def test_soft_evidence_may_hold_the_least_float(jit, method):
    engine = sp.infer(chain(0), method)
    evidence = sp.Evidence().weigh(0, [0, -LARGEST]).weigh(0, [0, -LARGEST]).weigh(1, [-LARGEST, -LARGEST])
    assert_allclose(engine.marginals(evidence)[[0, 1]], [[1, 0], [0.25, 0.75]])
    with pytest.raises(sp.QueryError, match="Use -inf"):
        engine.marginals(evidence.observe(0, 1))


def test_many_ordinary_penalties_are_not_taken_for_a_large_one(jit):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", 40, 2)
    graph.add_factors(sp.grid_edges(ids), log_table=[[0, -1e8], [-1e8, 0]])
    graph.add_factor([0], log_table=[0, -1e30])
    assert sp.infer(graph).map({"x": ids % 2}).log_score == -39e8
