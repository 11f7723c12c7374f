import itertools
import math

import numpy as np
import pytest
from random_models import random_evidence, random_model

import sumprod as sp
from sumprod.loopy import contradictions
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.priors import log_prior_of, with_findings


def is_refuted(model, evidence=None):
    findings = sp.infer(model, "bp")._encode(evidence)
    priors = with_findings(log_prior_of(model), model.variables, findings)
    return contradictions.impossible_cases(FeasibleSearch(model), priors, 1e9)[0]


def add_parities(graph, name, edges, is_odd):
    """A bit on each edge of a cubic graph, and a check at each corner. An odd total of the checks cannot hold."""
    bits = graph.add_variables(name, len(edges), 2)
    scopes = bits[np.argsort(np.ravel(edges), kind="stable").reshape(-1, 3) // 2]
    odd = np.arange(len(scopes)) < 2 - is_odd
    graph.add_factors(scopes, sp.factors.Parity(odd=np.random.default_rng(0).permutation(odd)))


def ring_with_chords(ends):
    corners = np.arange(ends.size)
    return np.concatenate([np.stack([corners, np.roll(corners, 1)], axis=1), ends])


@pytest.mark.parametrize("cells", [0, 2.0**22])
def test_parts_agree_with_enumeration_when_the_first_search_is_cut_short(monkeypatch, cells):
    for name, value in {"_BRIEF_STEPS": 1, "_BRIEF_PASSES": 0, "_CELLS": cells, "_CELLS_A_VARIABLE": 0}.items():
        monkeypatch.setattr(contradictions, name, value)
    monkeypatch.setattr("sumprod.loopy.feasible._FIRST_STEPS", 30)
    outcomes = set()
    for seed in range(100):
        model, rng = random_model(seed)
        evidence = random_evidence(rng, model)
        expected = sp.infer(model, "enumerate").log_z(evidence) == -math.inf
        assert is_refuted(model, evidence) == expected
        outcomes.add(expected)
    assert outcomes == {False, True}


@pytest.mark.parametrize("is_odd", [False, True])
def test_a_long_narrow_part_is_decided(is_odd):
    graph = sp.FactorGraph()
    add_parities(graph, "bit", ring_with_chords(np.arange(2000).reshape(2, -1).T), is_odd)
    assert is_refuted(graph) == is_odd


def test_a_hard_part_does_not_hide_a_small_one():
    graph = sp.FactorGraph()
    add_parities(graph, "hard", ring_with_chords(np.random.default_rng(0).permutation(20_000).reshape(-1, 2)), False)
    pigeons = graph.add_variables("pigeon", 7, 7)
    graph.add_factors(list(itertools.combinations(pigeons, 2)), table=1 - np.eye(7))
    assert is_refuted(graph, {f"pigeon[{each}]": dict.fromkeys("012345", 1) | {"6": 0} for each in range(7)})
    assert not is_refuted(graph)


@pytest.mark.parametrize("method", ["bp", "kikuchi"])
def test_a_contradiction_round_a_loop_of_a_large_model_raises(method):
    graph = sp.FactorGraph()
    x, switch = graph.add_variables("x", 3000, 2), graph.add_variable("switch", 2)
    graph.add_factors(sp.grid_edges(x[:7]), table=1 - np.eye(2))
    graph.add_factors(sp.grid_edges(x[6:]), table=[[1, 1], [1, 0]])
    graph.add_factor([switch, x[0], x[6]], table=[np.ones((2, 2)), 1 - np.eye(2)])
    engine = sp.infer(graph, method, max_iterations=3, tolerance=0)
    with pytest.raises(sp.ImpossibleEvidenceError):
        engine.marginals({"switch": 1})
    assert engine.marginals([{"switch": 0}, {"switch": 1}], on_error="mark").report.impossible.tolist() == [False, True]
