import pytest
from cli.driving import GREENHOUSE, sumprod

import sumprod as sp
from sumprod.cli.independence import _names


def test_the_answer_and_its_path():
    assert sumprod("independent", GREENHOUSE, "vent", "pump") == (0, "independent: vent and pump\n", "")
    assert sumprod("independent", GREENHOUSE, "vent", "weather", "--given", "alarm").out.splitlines() == [
        "not independent: vent and weather given alarm",
        "open path: vent -> heat <- weather",
    ]


def test_json_and_several_variables():
    answer = sumprod("independent", GREENHOUSE, "Vent, alarm", "harvest", "-g", "heat", "-g", "soil", "--json").json
    sets = {"first": ["vent", "alarm"], "second": ["harvest"], "given": ["heat", "soil"]}
    assert answer == {"independent": True, "path": None, **sets}
    answer = sumprod("independent", GREENHOUSE, "vent", "pump,alarm", "--json").json
    assert (answer["independent"], answer["path"]) == (False, ["vent", "heat", "alarm"])


def test_an_undirected_model(tmp_path):
    (tmp_path / "chain.uai").write_text("MARKOV 3 2 2 2 2 2 0 1 2 1 2 4 2 1 1 2 4 2 1 1 2")
    assert "open path: 0 -- 1 -- 2" in sumprod("independent", tmp_path / "chain.uai", 0, 2).out
    assert sumprod("independent", tmp_path / "chain.uai", 0, 2, "--given", 1, "--json").json["independent"]


def test_names_may_hold_commas():
    graph = sp.FactorGraph()
    graph.add_variables("pixel", (2, 2), states=2)
    for name in ("a", "cost, net"):
        graph.add_variable(name, 2)
    assert _names(["a,pixel[0,1], cost, net", "a"], graph) == ["a", "pixel[0,1]", "cost, net"]
    assert len(_names(["pixel,a"], graph)) == 5
    with pytest.raises(sp.UnknownNameError, match=r"no variable 'pixel\[5,5\]'"):
        _names(["a,pixel[5,5]"], graph)


def test_refusals():
    assert "Did you mean 'pump'" in sumprod("independent", GREENHOUSE, "vent", "pumpp").refusal
    assert "'vent' cannot be both" in sumprod("independent", GREENHOUSE, "vent", "pump", "--given", "vent").refusal
    assert "no variable ''" in sumprod("independent", GREENHOUSE, "", "pump").refusal
