"""The arrays that the lab shows are those that `steps` gives one at a time."""

import itertools

import numpy as np
import pytest

import sumprod as sp
from sumprod.exact.watching import TwoPasses
from sumprod.loopy.watching import Rounds
from sumprod.runtime import jit_mode


@pytest.fixture(autouse=True)
def interpreted():
    with jit_mode("off"):
        yield


def model_of(seed, scopes):
    generator, graph = np.random.default_rng(seed), sp.FactorGraph()
    counts = [2, 3, 2, 4, 2, 1]
    for number, count in enumerate(counts):
        graph.add_variable(f"v{number}", count)
    for scope in scopes:
        table = generator.random([counts[each] for each in scope]) + 0.1
        if seed % 2 and len(scope) > 1:
            table[-1] = 0
        graph.add_factor(scope, table=table)
    graph.add_factors([[0], [2]], table=generator.random((2, 2)))
    return graph


TREE, LOOPS = [[1, 0], [1, 2, 3], [3, 4]], [[1, 0], [1, 2, 3], [3, 4], [4, 0], [2, 0, 5]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("method", "options", "rule"),
    [
        ("bp", {"schedule": "parallel"}, "sum"),
        ("bp", {"schedule": "sequential", "damping": 0.3}, "sum"),
        ("bp", {"schedule": "parallel"}, "max"),
        ("trw", {"schedule": "parallel"}, "sum"),
        ("mean-field", {}, "sum"),
    ],
)
def test_rounds(seed, method, options, rule):
    graph, evidence = model_of(seed, LOOPS), {"v2": 0}
    engine = sp.infer(graph, method, max_iterations=4, tolerance=0, **options)
    _, *rounds = Rounds(engine, evidence, rule == "max")
    links = [
        (group[row], name) for group in graph.factors for row in range(len(group)) for name in graph.scope(group[row])
    ]
    for seen, step in zip(rounds, engine.steps(evidence, **({"rule": rule} if rule == "max" else {})), strict=True):
        assert seen.beliefs == pytest.approx(step.beliefs.to_numpy())
        assert seen.free_energy == pytest.approx(step.free_energy)
        assert seen.to_variables == pytest.approx(np.concatenate([step.message(*link) for link in links]))
        assert seen.to_factors == pytest.approx(np.concatenate([step.message(*link[::-1]) for link in links]))


@pytest.mark.parametrize(("seed", "scopes"), list(itertools.product(range(2), [TREE, LOOPS])))
def test_two_passes(seed, scopes):
    graph, evidence = model_of(seed, scopes), {"v2": 0}
    engine, oracle = sp.infer(graph), sp.infer(graph, "enumerate")
    _, *moments = TwoPasses(engine, evidence, "v3")
    for moment, step in zip(moments, engine.steps(evidence, root="v3"), strict=True):
        assert moment.beliefs == pytest.approx(step.beliefs.to_numpy())
        assert moment.free_energy == pytest.approx(step.free_energy)
        assert moment.message == pytest.approx(step.message().to_numpy())
    assert moments[-1].beliefs == pytest.approx(oracle.marginals(evidence).to_numpy())

    *_, last = TwoPasses(engine, evidence, "v3", maximises=True)
    scores = [np.exp(table.to_numpy()) for table in oracle.max_marginals(evidence).values()]
    assert last.beliefs == pytest.approx(np.concatenate([each / each.sum() for each in scores]))
    assert last.free_energy == pytest.approx(-oracle.map(evidence).log_score)
