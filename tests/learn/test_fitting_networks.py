"""Fitting the tables of Bayesian networks."""

import math

import numpy as np
import pandas as pd
import pytest
from random_models import random_network

import sumprod as sp
from sumprod.learn import fit, log_likelihood


def frame_of(model, count, blank=0.0, seed=0):
    states, rng = sp.infer(model).sample(count, seed=seed).to_numpy(), np.random.default_rng(seed + 1)
    states = np.where(rng.random(states.shape) < blank, -1, states)
    return pd.DataFrame(
        {name: np.array([*model.states(name), None])[states[:, place]] for place, name in enumerate(model.variables)}
    )


def sprinkler(tables=True):
    net = sp.BayesianNetwork("lawn")
    for name, parents, table in [
        ("cloudy", [], [0.4, 0.6]),
        ("rain", ["cloudy"], [[0.8, 0.2], [0.3, 0.7]]),
        ("hose", ["cloudy"], [[0.5, 0.5], [0.85, 0.15]]),
        ("wet", ["rain", "hose"], [[[0.95, 0.05], [0.2, 0.8]], [[0.3, 0.7], [0.1, 0.9]]]),
    ]:
        net.add(name, ["no", "yes"], parents, table if tables else None)
    return net


def pair():
    net = sp.BayesianNetwork()
    net.add("a", ["x", "y", "z"])
    net.add("b", ["no", "yes"], ["a"])
    return net, pd.DataFrame({"a": list("xxxy"), "b": ["no", "yes", "yes", "no"]})


def rises(report):
    return (np.diff(report.history) >= -1e-10 * abs(report.history[-1])).all()


def test_counts_and_their_report():
    net, frame = pair()
    net.set_info("a", title="First")
    fitted = fit(net, frame)
    np.testing.assert_allclose(fitted.table("a"), [0.75, 0.25, 0])
    np.testing.assert_allclose(fitted.table("b"), [[1 / 3, 2 / 3], [1, 0], [0.5, 0.5]])
    expected = np.log([0.25, 0.5, 0.5, 0.25])
    np.testing.assert_allclose(log_likelihood(fitted, frame), expected)
    assert fitted.fit_report.bic == pytest.approx(-2 * expected.sum() + 5 * math.log(4))
    assert (fitted.info("a").title, net.fit_report, net.factor("a").stated) == ("First", None, None)
    odd = pd.DataFrame({"a": ["z", None, None], "b": ["no", "yes", None]})
    np.testing.assert_allclose(log_likelihood(fitted, odd), [-np.inf, math.log(0.5), 0])


@pytest.mark.parametrize(
    ("prior", "row"),
    [
        ({"pseudocount": 1}, [2 / 5, 3 / 5]),
        ({"equivalent_sample_size": 12}, [3 / 7, 4 / 7]),
        ({"pseudocount": {"b": [[7, 0], [1, 1], [1, 1]]}}, [0.8, 0.2]),
        ({"pseudocount": {"a": 5}}, [1 / 3, 2 / 3]),
        ({"weights": [3, 1, 0, 1]}, [0.75, 0.25]),
    ],
)
def test_priors_and_weights(prior, row):
    net, frame = pair()
    fitted = fit(net, frame, **prior)
    np.testing.assert_allclose(fitted.table("b")[0], row)
    weights = np.array(prior.get("weights", [1] * 4))
    assert fitted.fit_report.log_likelihood == pytest.approx(weights @ log_likelihood(fitted, frame))


@pytest.mark.parametrize("seed", range(8))
def test_an_iteration_equals_em_over_the_whole_joint(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, "plain", variables=5, most_states=3)
    frame, names = frame_of(net, 40, 0.3, seed), list(net.variables)
    frame.loc[0], weights = frame_of(net, 1).loc[0], rng.random(40)
    joint, expected = sp.infer(net, "enumerate").joint(names).to_numpy(), 0
    for weight, row in zip(weights, frame.itertuples(index=False), strict=True):
        agrees = [
            [pd.isna(cell) or cell == each for each in net.states(name)] for name, cell in zip(names, row, strict=True)
        ]
        posterior = joint * math.prod(np.ix_(*(np.array(each, float) for each in agrees)))
        expected += weight * posterior / posterior.sum()
    fitted = fit(net, frame, weights=weights, pseudocount=0.5, max_iterations=1, tolerance=0)
    for name in names:
        counts = np.einsum(expected, range(len(names)), [names.index(each) for each in net.scope(name)]) + 0.5
        np.testing.assert_allclose(fitted.table(name), counts / counts.sum(axis=-1, keepdims=True), rtol=1e-10)


def test_em_recovers_a_network_from_rows_with_blanks():
    truth = sprinkler()
    frame = frame_of(truth, 30_000, 0.3)
    fitted = fit(sprinkler(tables=False), frame)
    for name in truth.variables:
        np.testing.assert_allclose(fitted.table(name), truth.table(name), atol=0.03)
    report = fitted.fit_report
    assert (report.method, report.converged, rises(report), report.observations) == ("EM", True, True, 30_000)
    assert report.log_likelihood == pytest.approx(log_likelihood(fitted, frame).sum())
    assert report.log_likelihood > log_likelihood(truth, frame).sum()


def test_em_on_alarm_passes_the_true_tables(data):
    truth = sp.read(data / "networks" / "alarm.bif.gz")
    frame, bare = frame_of(truth, 3000, 0.2), sp.BayesianNetwork()
    for variable in truth.topological_order():
        bare.add(truth.variables[variable], truth.states(variable), truth.parents(variable))
    report = fit(bare, frame, tolerance=1e-6).fit_report
    assert rises(report)
    assert report.log_likelihood > log_likelihood(truth, frame).sum()


@pytest.mark.parametrize("start", [None, [[0.5, 0.5], [0.5, 0.5]]])
def test_a_hidden_class_is_found_from_a_symmetric_start(start):
    def mixture(prior, table):
        net = sp.BayesianNetwork()
        net.add("class", 2, table=prior)
        for name in "abcde":
            net.add(name, 2, ["class"], table)
        return net

    frame = frame_of(mixture([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]]), 5000).drop(columns="class")
    net = mixture(start and [0.5, 0.5], start)
    fitted, again = (fit(net, frame, hidden=["class"], restarts=1) for _ in range(2))
    order = fitted.table("class").argsort()
    np.testing.assert_allclose(fitted.table("class")[order], [0.3, 0.7], atol=0.03)
    np.testing.assert_allclose(fitted.table("c")[order], [[0.9, 0.1], [0.2, 0.8]], atol=0.04)
    assert fitted.fit_report == again.fit_report
    assert fit(net, frame, hidden="class").fit_report.log_likelihood >= fitted.fit_report.log_likelihood
    with pytest.raises(sp.SumprodError, match=r"no column for 'class'.*hidden"):
        fit(net, frame)


@pytest.mark.parametrize("blank", [0, 0.2])
def test_fixed_tables_stay_and_other_zeros_do_not(blank):
    frame, net = frame_of(sprinkler(), 2000, blank), sp.BayesianNetwork()
    net.add("cloudy", ["no", "yes"], table=[0.1, 0.9])
    net.add("rain", ["no", "yes"], ["cloudy"], np.eye(2))
    fitted = fit(net, frame, fixed=["cloudy"], pseudocount=1)
    assert fitted.table("cloudy").tolist() == [0.1, 0.9]
    assert fitted.table("rain").min() > 0.1
    assert (fitted.fit_report.parameters, rises(fitted.fit_report)) == (2, True)
    first = (frame.cloudy.notna() & frame.rain.notna() & (frame.cloudy != frame.rain)).argmax()
    with pytest.raises(sp.ImpossibleEvidenceError, match=f"Row {first} "):
        fit(net, frame, fixed="rain")


@pytest.mark.parametrize("blank", [0, 0.2])
def test_a_shared_table_stays_shared(blank):
    def chain(table):
        net = sp.BayesianNetwork()
        x = net.add_variables("x", 8, 2)
        net.add_table(x[0], table=[0.5, 0.5])
        net.add_tables(x[1:], x[:-1], table, name="steps")
        return net

    frame = frame_of(chain([[0.9, 0.1], [0.3, 0.7]]), 2000, blank)
    fitted = fit(chain(np.full((2, 2), 0.5)), frame)
    np.testing.assert_allclose(fitted.table("steps"), [[[0.9, 0.1], [0.3, 0.7]]] * 7, atol=0.02)
    assert (fitted.fit_report.parameters, fit(chain(None), frame).fit_report.parameters) == (3, 15)
    each = fit(chain(np.full((7, 2, 2), 0.5)), frame, fixed=["x[2]"])
    assert (each.table("x[2]") == 0.5).all()
    assert each.table("x[3]")[0, 0] > 0.8
    for fixed in ("x", "steps", fitted.factor("steps"), [np.arange(1, 8)]):
        assert fit(fitted, frame[:50], fixed=fixed).factor("steps") is fitted.factor("steps")
    with pytest.raises(sp.SumprodError, match="all or none"):
        fit(fitted, frame, fixed=["x[2]"])


def with_effect(kind, causes, levels=2):
    net = sp.BayesianNetwork()
    for cause in range(causes):
        net.add(f"cause {cause}", 2, table=[1 - min(0.5, 2 / causes), min(0.5, 2 / causes)])
    net.add("effect", levels, list(net.variables), kind=kind)
    return net


@pytest.mark.parametrize("causes", [1, 3, 30])
def test_a_noisy_or_keeps_its_kind_and_learns_its_strengths(causes):
    strengths = np.linspace(0.2, 0.8, causes)
    frame = frame_of(with_effect(sp.factors.NoisyOr(strengths, 0.1), causes), 6000, 0.02)
    fitted = fit(with_effect(sp.factors.NoisyOr(0.5), causes), frame, tolerance=1e-6)
    kind, report = fitted.factor("effect").kind, fitted.fit_report
    assert np.abs(kind.strengths - strengths).mean() < 0.05
    assert kind.leak == pytest.approx(0.1, abs=0.04)
    assert (report.parameters, rises(report)) == (2 * causes + 1, True)
    assert report.log_likelihood == pytest.approx(log_likelihood(fitted, frame).sum())


@pytest.mark.parametrize("kind", [sp.factors.NoisyMax, sp.factors.noisy.DescendingNoisyMax])
def test_a_noisy_max_is_fitted(kind):
    truth = with_effect(kind([[[1, 0, 0], [0.2, 0.5, 0.3]], [[1, 0, 0], [0.6, 0.1, 0.3]]], [0.8, 0.1, 0.1]), 2, 3)
    fitted = fit(with_effect(kind([[[1, 0, 0], [0.4, 0.3, 0.3]]] * 2), 2, 3), frame_of(truth, 20_000))
    assert type(fitted.factor("effect").kind) is kind
    np.testing.assert_allclose(fitted.table("effect"), truth.table("effect"), atol=0.02)


@pytest.mark.parametrize(("blank", "causes"), [(0, 2), (0, 40), (0.1, 2), (0.1, 40)])
def test_a_fixed_kind_is_kept_however_wide(blank, causes):
    net = with_effect(sp.factors.NoisyOr(0.6, 0.1), causes)
    frame = frame_of(net, 300, blank)
    fitted = fit(net, frame, fixed=["effect"])
    assert fitted.factor("effect") is net.factor("effect")
    assert fitted.fit_report.log_likelihood == pytest.approx(log_likelihood(fitted, frame).sum())


def test_intervals_are_kept_and_a_file_is_read(tmp_path):
    net = sp.BayesianNetwork()
    net.add_variable("age", sp.Intervals([0, 30, 120]))
    (tmp_path / "ages.csv").write_text("Age,n\n12,3\n70,1\n")
    fitted = fit(net, tmp_path / "ages.csv", weights="n")
    assert (fitted.table("age").tolist(), fitted.intervals("age")) == ([0.75, 0.25], net.intervals("age"))


def test_too_few_iterations_warn():
    with pytest.warns(sp.ConvergenceWarning, match="within 2"):
        assert not fit(sprinkler(tables=False), frame_of(sprinkler(), 200, 0.5), max_iterations=2).fit_report.converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pseudocount": -1}, "pseudocount is -1"),
        ({"pseudocount": math.inf}, "pseudocount is inf"),
        ({"pseudocount": {"b": [1, 2, 3]}}, r"has shape \(3,\)"),
        ({"pseudocount": {"b": math.nan}}, "must hold numbers"),
        ({"pseudocount": {"c": 1}}, "'c'"),
        ({"fixed": ["a"]}, "'a' cannot be held fixed"),
        ({"fixed": ["c"]}, "'c'"),
        ({"hidden": ["c"]}, "'c'"),
        ({"restarts": 0}, "restarts is 0"),
        ({"weights": [0, 0, 0, 0]}, "nothing to fit"),
        ({"l2": 1}, "no option 'l2'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sp.SumprodError, match=message):
        fit(*pair(), **options)
