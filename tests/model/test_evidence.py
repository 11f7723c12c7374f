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


def test_masked_entries_say_nothing(engine):
    states, third = np.ma.array([[2, 7], [0, 1]], mask=[[0, 1], [1, 0]]), [1 / 3] * 3
    expected = [[[0, 0, 1], third], [third, [0, 1, 0]]]
    logs = np.ma.masked_invalid(np.where(states.mask[..., np.newaxis], np.nan, np.zeros(3)))
    logs[0, 0], logs[1, 1] = [-np.inf, -np.inf, 0], [-np.inf, 0, -np.inf]
    for evidence in (
        {"x": states},
        {"x": list(states)},
        {"x": [list(row) for row in states]},
        {"x[0,0]": 2, "x[0,1]": np.ma.masked, "x[1,1]": 1},
        sp.Evidence().observe("x", states),
        sp.Evidence().observe("x", states.data, mask=np.ma.array(np.ones((2, 2), bool), mask=states.mask)),
        sp.Evidence().weigh("x", logs),
    ):
        assert_allclose(engine.marginals(evidence)["x"], expected)


def test_a_generator_of_variables_holds_for_every_query(engine):
    evidence = sp.Evidence().observe((name for name in ["flag"]), "FALSE").weigh(iter(["count"]), [-np.inf, 0])
    for _ in range(2):
        assert engine.marginals(evidence)[["flag", "count"]].tolist() == [[0, 1], [0, 1]]


def test_a_set_of_variables_is_taken_only_where_order_does_not_matter(engine):
    names = {"x[0,0]", "x[1,1]"}
    assert engine.marginals(sp.Evidence().observe(names, 2), targets=names)["x[1,1]"]["2"] == 1
    for query in (
        lambda: sp.Evidence().observe(names, [0, 1]),
        lambda: sp.Evidence().weigh(names, np.zeros((2, 3))),
        lambda: engine.joint(names),
        lambda: engine.marginals()[names],
    ):
        with pytest.raises(sp.QueryError, match="a set has none"):
            query()


def test_a_dict_is_not_taken_for_its_keys(engine):
    for query in (
        engine.joint,
        lambda given: engine.marginals(None, given),
        lambda given: sp.Evidence().observe(given, 0),
    ):
        with pytest.raises(sp.QueryError, match="values would be ignored"):
            query({"flag": "TRUE"})


def test_an_integer_is_an_id_even_where_it_spells_a_name():
    graph = sp.FactorGraph()
    for name in (1, 2, 3):
        graph.add_variable(name, 2)
    engine = sp.infer(graph)
    assert engine.marginals({1: 0})["2"]["0"] == 1
    assert engine.marginals(sp.Evidence({"1": 0}).observe(np.array([1]), 1))[["1", "2"]].tolist() == [[1, 0], [0, 1]]


def test_malformed_evidence_raises_the_packages_own_error(engine):
    for query in (
        lambda: engine.marginals({"x": {0: 1, 1: 2}}),
        lambda: engine.marginals({"x": [{0: 1}, {0: 1}]}),
        lambda: sp.Evidence("wet"),
        lambda: sp.Evidence([{"flag": "TRUE", "count": 1}]),
        lambda: sp.Evidence().observe("x", 0, mask=[[True], [True, False]]),
    ):
        with pytest.raises(sp.EvidenceError):
            query()


def test_loose_names_and_clashes_are_found_as_the_model_grows():
    graph = sp.FactorGraph()
    graph.add_variable("a", 2), graph.add_variables("x", 2, 2)
    assert [graph.variables.find(name) for name in ("A", " X[1]")] == [0, 2]
    graph.add_variable("y[1]", 2), graph.add_variables("z", 2, 2)
    assert [graph.variables.find(name) for name in ("Y[1]", "Z[0]")] == [3, 4]
    with pytest.raises(sp.ModelError, match="already in use"):
        graph.add_variables("y", 2, 2)
