import math
import pickle

import numpy as np
import pytest
from random_models import random_evidence, random_graph, random_model, random_network

import sumprod as sp
from sumprod.exact.solver import Solver


def possible_case(seed):
    """A model with zeros, evidence that it allows, and a target."""
    rng = np.random.default_rng(seed)
    while True:
        model = (random_network if seed % 2 else random_graph)(rng, ("zeros", "ties")[seed // 2 % 2], 5, 3)
        evidence = {
            name: {state: rng.random() for state in given} if isinstance(given, dict) else given
            for name, given in random_evidence(rng, model).items()
        }
        if sp.infer(model, "enumerate").log_z(evidence) > -math.inf:
            return model, evidence, model.variables[int(rng.integers(len(model.variables)))]


def nudged(model, group, step, target, evidence):
    with np.errstate(divide="ignore"):
        changed = model.with_log_tables({group: np.log(model.table(group) + step)})
    return sp.infer(changed, "enumerate").marginals(evidence, target)[target]["s0"]


@pytest.mark.parametrize("seed", range(30))
def test_derivatives_equal_finite_differences(seed):
    model, evidence, target = possible_case(seed)
    found = sp.explain.derivatives(sp.infer(model), target, "s0", evidence)
    assert found.probability == pytest.approx(sp.infer(model).marginals(evidence)[target]["s0"])
    for group in model.factors:
        for place in np.ndindex(group.shape):
            step = np.zeros(group.shape)
            step[place] = 1e-8
            slope = (nudged(model, group, step, target, evidence) - found.probability) / 1e-8
            assert found[group].to_numpy()[place] == pytest.approx(slope, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("general", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_gradients_equal_enumeration_at_any_scale(seed, general, jit, monkeypatch):
    if not general:
        monkeypatch.setattr(Solver, "general_for_gradients", None)
    model, rng = random_model(seed, variables=5)
    cases = [random_evidence(rng, model) for _ in range(2)]
    found, expected = (each._gradients(each._encode(cases)) for each in (sp.infer(model), sp.infer(model, "enumerate")))
    np.testing.assert_allclose(found.total, expected.total, atol=1e-9)
    np.testing.assert_allclose(found.values, expected.values, rtol=1e-8, atol=1e-290)


@pytest.mark.parametrize("seed", range(1, 20, 2))
def test_covaried_derivatives_equal_finite_differences(seed):
    net, evidence, target = possible_case(seed)
    found = sp.explain.derivatives(sp.infer(net), target, "s0", evidence).covaried()
    for group in (each for each in net.factors if each.shape[-1] > 1):
        for *row, state in np.ndindex(group.shape):
            step, others = np.zeros(group.shape), np.arange(group.shape[-1]) != state
            rest = net.table(group)[*row] * others
            step[*row] = 1e-8 * (~others - (rest / rest.sum() if rest.any() else others / others.sum()))
            step *= 1 if rest.any() else -1
            slope = (nudged(net, group, step, target, evidence) - found.probability) / step[*row, state]
            assert found[group].to_numpy()[*row, state] == pytest.approx(slope, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_impact_and_information_equal_their_definitions(seed):
    model, evidence, target = possible_case(seed)
    engine, oracle = sp.infer(model), sp.infer(model, "enumerate")
    found = sp.explain.impact(engine, target, evidence)
    assert {each.variable for each in found.findings} == set(evidence)
    for each in found.findings:
        others = {name: given for name, given in evidence.items() if name != each.variable}
        for table, given in ((each.without, others), (each.alone, {each.variable: evidence[each.variable]})):
            assert table.to_numpy() == pytest.approx(oracle.marginals(given)[target].to_numpy())
    apart = sum(oracle.log_z({name: given}) - oracle.log_z() for name, given in evidence.items())
    assert found.conflict == pytest.approx(apart - oracle.log_z(evidence) + oracle.log_z(), abs=1e-9)

    nats = sp.explain.information(engine, target, evidence)
    assert set(nats) == {name for name in model.variables if not isinstance(evidence.get(name), str)} - {target}
    assert list(nats.values()) == sorted(nats.values(), reverse=True)
    for name in nats:
        joint = oracle.joint([target, name], evidence).to_numpy()
        product, seen = np.outer(joint.sum(axis=1), joint.sum(axis=0)), joint > 0
        assert nats[name] == pytest.approx(np.sum(joint[seen] * np.log(joint[seen] / product[seen])), abs=1e-10)


@pytest.fixture
def causes():
    """A noisy-OR that is wide enough to be expanded, under a bulk group."""
    net = sp.BayesianNetwork()
    net.add_tables(net.add_variables("cause", 9, 2), table=[0.9, 0.1])
    net.add("effect", 2, "cause", sp.factors.NoisyOr(np.linspace(0.1, 0.9, 9)))
    return net


def explanations(engine, evidence):
    yield sp.explain.impact(engine, "cause[0]", evidence)
    yield sp.explain.information(engine, "cause[0]", evidence)
    yield sp.explain.derivatives(engine, "cause[0]", 1, evidence)


def test_wide_kinds_and_bulk_groups(causes):
    evidence = {"effect": 1, "cause[3]": 0}
    both = (explanations(sp.infer(causes, method), evidence) for method in ("exact", "enumerate"))
    for found, expected in zip(*both, strict=True):
        ours, theirs = (np.sort(np.abs(each.to_frame().to_numpy()[:, -1].astype(float))) for each in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
        assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
        assert "<table" in found._repr_html_()
        with pytest.raises(AttributeError):
            found.report = None
    assert found[causes.factors[0]].shape == (9, 2)


def test_an_approximate_method_explains_all_but_the_tables(causes):
    found = explanations(sp.infer(causes, "bp"), {"effect": 1})
    assert next(found).report.method == next(found).report.method == "bp"
    with pytest.raises(sp.QueryError, match="'exact' and 'enumerate' can"):
        next(found)


@pytest.mark.parametrize(
    "explain",
    [
        sp.explain.impact,
        sp.explain.information,
        lambda engine, name, given: sp.explain.derivatives(engine, name, 0, given),
    ],
)
def test_refusals(causes, explain):
    with pytest.raises(sp.QueryError, match="needs an engine"):
        explain(causes, "effect", {})
    with pytest.raises(sp.QueryError, match="one case"):
        explain(sp.infer(causes), "effect", [{}, {}])
    with pytest.raises(sp.ImpossibleEvidenceError):
        explain(sp.infer(causes), "cause[0]", {"cause": 0, "effect": 1})


def test_names_are_matched_as_elsewhere_and_an_observed_target_prints_no_zeros():
    net = sp.BayesianNetwork()
    net.add("rain", ["no", "yes"], table=[0.5, 0.5])
    net.add("Wet", ["no", "yes"], ["rain"], [[1, 0], [0, 1]])
    engine = sp.infer(net)
    found = sp.explain.information(engine, "rain")
    assert found[" wet"] == found[1] == pytest.approx(np.log(2)) and "WET" in found
    assert "rain" not in found and "snow" not in found and found.get("snow") is None
    certain = sp.explain.information(engine, "rain", {"rain": "yes"})
    assert dict(certain) == {"Wet": 0} and "certain" in repr(certain) and "Wet" not in repr(certain)
    shown = repr(sp.explain.impact(engine, "rain", {"rain": "yes", "Wet": "yes"}))
    assert "rain, which is observed" in shown and "Wet" not in shown


def test_the_frames_of_an_observed_target_keep_every_row():
    net = sp.BayesianNetwork()
    net.add("rain", ["no", "yes"], table=[0.8, 0.2])
    net.add("wet", ["no", "yes"], ["rain"], [[0.9, 0.1], [0.2, 0.8]])
    engine = sp.infer(net)
    frame = sp.explain.information(engine, "rain", {"rain": "yes"}).to_frame("polars")
    assert frame.rows() == [("wet", 0, 0)]
    frame = sp.explain.impact(engine, "rain", {"rain": "yes", "wet": "yes"}).to_frame("polars")
    assert frame.filter(finding="wet")["alone"].to_list() == pytest.approx([1 / 3, 2 / 3])
