import itertools
import math

import numpy as np
import pytest
from published import uai_instance
from random_models import log_score as named_log_score
from random_models import random_evidence, random_model

import sumprod as sp
from sumprod.loopy import feasible
from sumprod.loopy.families import Families, Potentials
from sumprod.loopy.feasible import FeasibleSearch
from sumprod.loopy.scoring import Scorer
from sumprod.runtime import jit_mode


@pytest.fixture(params=["on", "off"])
def jit(request):
    with jit_mode(request.param):
        yield


def log_prior_of(model, evidence=None):
    findings = sp.infer(model, "enumerate")._encode(evidence)
    return Potentials(model, Families(model, lambda group: group.form)).log_priors(findings)[0]


def colouring(edges, colours):
    graph = sp.FactorGraph()
    graph.add_variables("x", shape=int(np.max(edges)) + 1, states=colours)
    graph.add_factors(edges, table=1 - np.eye(colours))
    return graph, np.zeros(graph.variables.state_starts[-1])


def check_against_enumeration(model, evidence, rng):
    log_prior = log_prior_of(model, evidence)
    preferences = rng.choice([-math.inf, math.nan, math.inf, 0, 1, 2], len(log_prior))
    found = FeasibleSearch(model).find(log_prior, preferences)
    assert found.impossible == (sp.infer(model, "enumerate").log_z(evidence) == -math.inf)
    assert (found.states is None) == found.impossible
    if not found.impossible:
        named = {name: model.states(name)[state] for name, state in zip(model.variables, found.states, strict=True)}
        expected = named_log_score(model, named, evidence)
        assert expected > -math.inf
        assert Scorer(model).log_score(log_prior, found.states) == pytest.approx(expected)


def test_random_models_agree_with_enumeration(jit):
    for seed in range(120):
        model, rng = random_model(seed)
        check_against_enumeration(model, random_evidence(rng, model), rng)


def test_tight_constraints_agree_with_enumeration(jit, monkeypatch):
    monkeypatch.setattr(feasible, "_FIRST_RESTART", 1)
    for seed in range(40):
        rng, graph = np.random.default_rng(seed), sp.FactorGraph()
        graph.add_variables("x", shape=8, states=3)
        scopes = [rng.permutation(8)[:3] for _ in range(22)]
        graph.add_factors(scopes, table=rng.random((22, 3, 3, 3)) * (rng.random((22, 3, 3, 3)) > 0.31))
        check_against_enumeration(graph, None, rng)


def random_kinds(rng):
    """Chains and bands, with enough constraints that many such models are impossible."""
    graph, kinds = sp.FactorGraph(), sp.factors
    bits, labels = graph.add_variables("bit", shape=7, states=2), graph.add_variables("label", shape=3, states=4)
    noisy = kinds.NoisyOr(rng.choice([0, 0.3, 1], 3), leak=rng.choice([0, 0.1]))
    for kind in (kinds.Parity(odd=True), kinds.Parity(), kinds.Or(), kinds.And(), noisy):
        graph.add_factors([rng.permutation(bits)[:4] for _ in range(rng.integers(1, 3))], kind)
    graph.add_factors(sp.grid_edges(labels), kinds.TruncatedLinear(weight=rng.random(2), cap=2))
    allowed = np.unique(rng.integers(0, [4, 2, 4], (12, 3)), axis=0)
    graph.add_factor([labels[0], bits[0], labels[2]], kinds.Allowed(allowed, rng.normal(size=len(allowed))))
    return graph


def test_kinds_agree_with_enumeration(jit):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        check_against_enumeration(random_kinds(rng), None, rng)


def test_a_wide_parity_check_needs_no_table():
    graph = sp.FactorGraph()
    graph.add_factor(graph.add_variables("bit", shape=500, states=2), sp.factors.Parity(odd=True))
    assert FeasibleSearch(graph).find(np.zeros(1000), np.zeros(1000)).states.sum() % 2 == 1


def test_a_spent_budget_is_no_proof(monkeypatch):
    graph, flat = colouring(list(itertools.combinations(range(8), 2)), 7)
    assert FeasibleSearch(graph).find(flat, flat) == (None, True)
    monkeypatch.setattr(feasible, "MOST_STEPS", 1)
    monkeypatch.setattr(feasible, "_MOST_PASSES", 0)
    assert FeasibleSearch(graph).find(flat, flat) == (None, False)


def test_preferences_steer(jit):
    graph, flat = colouring([[0, 1], [1, 2]], 3)
    preferences = np.array([[0, 1, 9], [0, 1, 2], [5, 0, 0]], float).ravel()
    assert FeasibleSearch(graph).find(flat, preferences).states.tolist() == [2, 1, 0]


def test_a_model_with_no_variables(jit):
    graph, nothing = sp.FactorGraph(), np.empty(0)
    assert FeasibleSearch(graph).find(nothing, nothing).states.tolist() == []
    graph.add_factor([], table=0)
    assert FeasibleSearch(graph).find(nothing, nothing).impossible


def test_a_hub_takes_a_few_passes(monkeypatch):
    monkeypatch.setattr(feasible, "MOST_STEPS", 0)
    leaves = np.arange(1, 100_001)
    graph, flat = colouring(np.stack([0 * leaves, leaves], axis=1), 3)
    states = FeasibleSearch(graph).find(flat, flat).states
    assert (states[1:] != states[0]).all()


@pytest.mark.parametrize("name", ["linkage_11", "linkage_23", "Pedigree_11", "Promedus_30", "ObjectDetection_53"])
def test_published_instances_with_zeros(data, name):
    model, evidence = uai_instance(data / "uai" / "mar_pr" / name)
    log_prior = log_prior_of(model, evidence)
    assert Scorer(model).log_score(log_prior, FeasibleSearch(model).find(log_prior, log_prior).states) > -math.inf
