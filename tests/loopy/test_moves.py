import math
from pathlib import Path

import numpy as np
import pytest
from published import uai_instance
from random_models import random_evidence, random_model

import sumprod as sp
from sumprod.loopy import moves
from sumprod.loopy.families import Families, Potentials
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.moves import BlockMoves
from sumprod.loopy.scoring import Scorer
from sumprod.model.engine import Engine
from sumprod.runtime import jit_mode


def case_of(model, evidence=None):
    """The findings, the log prior, and a poor assignment of non-zero score if there is any."""
    findings = Engine(model)._encode(evidence)
    log_prior = Potentials(model, Families(model, lambda group: group.form)).log_priors(findings)[0]
    return findings, log_prior, FeasibleSearch(model).find(log_prior, -1000 * log_prior).states


def spin_glass(side):
    rng, graph = np.random.default_rng(side), sp.FactorGraph()
    x = graph.add_variables("x", shape=(side, side), states=2)
    edges = sp.grid_edges(x)
    graph.add_factors(x.reshape(-1, 1), log_table=0.2 * rng.normal(size=(x.size, 2)))
    graph.add_factors(edges, log_table=rng.normal(size=(len(edges), 1, 1)) * np.eye(2))
    return graph


@pytest.mark.parametrize("jit", ["on", "off"])
@pytest.mark.parametrize("whole", [True, False])
def test_random_models_reach_the_best_score(jit, whole, monkeypatch):
    if not whole:
        monkeypatch.setattr(moves._Climb, "_solves_whole", lambda _: False)
    for seed in range(40):
        model, rng = random_model(seed)
        evidence = random_evidence(rng, model)
        with jit_mode(jit):
            findings, log_prior, start = case_of(model, evidence)
            if start is not None:
                best = sp.infer(model, "enumerate").map(evidence).log_score
                improved = BlockMoves(model, 1e9).improve(findings, log_prior, start, math.inf if whole else best)
                assert improved.log_score == pytest.approx(best) == Scorer(model).log_score(log_prior, improved.states)
                assert improved.optimal == whole


def test_small_blocks_reach_the_best_score_and_repeat():
    graph = spin_glass(12)
    best, case, mover = sp.infer(graph).map().log_score, case_of(graph), BlockMoves(graph, 2e5)
    start = case[2].copy()
    first, second = (mover.improve(*case, best) for _ in range(2))
    assert first.log_score == pytest.approx(best)
    assert not first.optimal
    assert np.array_equal(first.states, second.states)
    assert np.array_equal(case[2], start)


def test_no_effort_or_a_met_bound_changes_nothing():
    graph = spin_glass(4)
    findings, log_prior, start = case_of(graph)
    score, mover = Scorer(graph).log_score(log_prior, start), BlockMoves(graph, 1e9)
    for bound, effort in ((math.inf, 0), (score + 1e-12, 1)):
        improved = mover.improve(findings, log_prior, start, bound, effort)
        assert (improved.states.tolist(), *improved[1:]) == (start.tolist(), score, False)


def test_with_no_memory_the_score_still_never_falls():
    graph = spin_glass(5)
    findings, log_prior, start = case_of(graph)
    improved = BlockMoves(graph, 100).improve(findings, log_prior, start, math.inf, effort=0.02)
    assert improved.log_score >= Scorer(graph).log_score(log_prior, start)
    assert not improved.optimal


def test_a_wide_parity_check_is_one_block():
    graph, gains = sp.FactorGraph(), np.random.default_rng(0).uniform(1, 2, 300)
    bits = graph.add_variables("bit", shape=300, states=2)
    graph.add_factors(bits.reshape(-1, 1), log_table=np.outer(gains, [0, 1]))
    graph.add_factor(bits, sp.factors.Parity(odd=True))
    improved = BlockMoves(graph, 1e9).improve(*case_of(graph), math.inf)
    assert improved[1:] == (pytest.approx(gains.sum() - gains.min()), True)


def test_a_wide_noisy_or_keeps_its_start():
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("bit", shape=81, states=2), sp.factors.NoisyOr(np.full(80, 0.3), leak=0.1))
    findings, log_prior, _ = case_of(graph)
    improved = BlockMoves(graph, 1e9).improve(findings, log_prior, np.zeros(81, np.int32), math.inf)
    assert (improved.states.sum(), *improved[1:]) == (0, pytest.approx(math.log(0.9)), False)


def test_bands_reach_the_best_score():
    rng, graph = np.random.default_rng(0), sp.FactorGraph()
    x = graph.add_variables("x", shape=(6, 6), states=5)
    graph.add_factors(x.reshape(-1, 1), log_table=rng.normal(size=(36, 5)))
    graph.add_factors(sp.grid_edges(x), sp.factors.TruncatedLinear(weight=0.6, cap=2))
    best = sp.infer(graph).map().log_score
    assert BlockMoves(graph, 1e5).improve(*case_of(graph), best).log_score == pytest.approx(best)


@pytest.mark.parametrize("name", ["ImageAlignment_12", "ObjectDetection_17", "wcsp_15"])
def test_wide_instances_reach_the_published_score(data, name):
    path = data / "uai" / "map" / name
    model, evidence = uai_instance(path)
    findings, log_prior, start = case_of(model, evidence)
    given = Scorer(model).log_score(log_prior, np.array(Path(f"{path}.uai.MAP").read_text().split()[2:], int))
    assert BlockMoves(model, 1e9).improve(findings, log_prior, start, given).log_score >= given - 1e-5
