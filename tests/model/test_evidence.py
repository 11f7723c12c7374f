import numpy as np
import pytest
from numpy.testing import assert_allclose

import sumprod as sp


@pytest.fixture
def engine():
    graph = sp.FactorGraph()
    graph.add_variable("flag", ["TRUE", "FALSE"])
    graph.add_variable("count", ["1", "0"])
    graph.add_variable("case", ["up", "Up", "None"])
    graph.add_variable("age", sp.Intervals([0, 30, 65, 120]))
    graph.add_variables("x", (2, 2), 3)
    return sp.infer(graph)


@pytest.mark.parametrize(
    ("name", "label", "state"),
    [
        ("flag", True, "TRUE"),
        (" Flag", " false ", "FALSE"),
        ("count", 0, "0"),
        ("count", 1.0, "1"),
        ("count", np.int8(1), "1"),
        ("case", "Up", "Up"),
        ("case", "None", "None"),
        ("age", 30, "[30, 65)"),
        ("age", "29.9", "[0, 30)"),
        ("age", 120, "[65, 120]"),
        ("age", "[0, 30)", "[0, 30)"),
        ("x[1,0]", 2, "2"),
        (7, 1.0, "1"),
    ],
)
def test_a_label_finds_its_state_by_name(engine, name, label, state):
    for evidence in ({name: label}, sp.Evidence().observe([name], [label])):
        assert engine.marginals(evidence)[name][state] == 1


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        ({"flag": 0}, "no state 0.*'TRUE', 'FALSE'"),
        ({"case": "UP"}, "any of 'up', 'Up'"),
        ({"age": 121}, "no interval of 'age'"),
        ({"flog": "TRUE"}, "Did you mean 'flag'"),
        ({"flag": ["TRUE"]}, "batch"),
        ({"flag": "TRUE", 0: "FALSE"}, "two states"),
        ({"flag": {"TRUE": 0.5}}, "each of its states"),
        ({"flag": {"TRUE": -1, "FALSE": 1}}, "negative"),
        ([{}, {"count": 2}], "In case 1"),
        ("flag", "not a str"),
        (sp.Evidence().observe("x", [[0, 1], [3, 0]]), r"'x\[1,0\]' has no state 3"),
        (sp.Evidence().observe("x", [[0, -1], [0, 0]]), "no state -1"),
        (sp.Evidence().observe("x", [[0, 0.5], [0, 0]]), "no state 0.5"),
        (sp.Evidence().observe("x", [0, 1, 2]), "shape"),
        (sp.Evidence().weigh("x", np.zeros((2, 2, 2))), "3 states"),
        (sp.Evidence().observe("flag", [True] * 2).observe("count", [1] * 3), "2 cases"),
    ],
)
def test_bad_evidence_names_its_cause(engine, evidence, words):
    with pytest.raises(sp.SumprodError, match=words):
        engine.marginals(evidence)


def test_masked_and_missing_entries_are_unobserved(engine):
    third = [1 / 3] * 3
    evidence = sp.Evidence().observe("x", [[2, 99], [np.nan, 0]], mask=[[True, False], [True, True]])
    assert_allclose(engine.marginals(evidence)["x"], [[[0, 0, 1], third], [third, [1, 0, 0]]])
    assert_allclose(engine.marginals({"case": None})["case"], third)


def test_an_array_batch_equals_a_list_of_dicts(engine):
    rng = np.random.default_rng(0)
    states, logs = rng.integers(3, size=(5, 2)), rng.normal(size=(5, 3))
    arrays = sp.Evidence({"flag": True}).observe([4, 5], states).weigh(7, logs).weigh([7, 7], [0.0, 0.5, 1.0])
    cases = [
        {"flag": True, 4: one, 5: other, 7: dict(enumerate(np.exp(row + np.arange(3))))}
        for (one, other), row in zip(states, logs, strict=True)
    ]
    found, expected = engine.marginals(arrays), engine.marginals(cases)
    assert_allclose(found.to_numpy(), expected.to_numpy())
    assert_allclose(found.log_z, expected.log_z)
    assert found["x"].shape == (5, 2, 2, 3)
    assert found.report.converged.shape == (5,)


def test_an_empty_batch_gives_empty_answers(engine):
    assert engine.marginals([])["flag"].to_numpy().shape == (0, 2)
    assert engine.map([]).log_score.shape == engine.log_z([]).shape == (0,)
