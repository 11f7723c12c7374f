import itertools

from cli.driving import GREENHOUSE, sumprod

import sumprod as sp


def test_info():
    answer = sumprod("info", GREENHOUSE, "--json").json
    counts = {"kind": "BayesianNetwork", "variables": 8, "edges": 8, "factors": 8, "entries": 49}
    assert answer.items() >= counts.items()
    assert answer["plan"].items() >= {"width": 2, "largest_clique": 12, "fits": True}.items()
    assert "exact answers   fit in" in sumprod("info", GREENHOUSE).out


def test_info_describes_a_model_that_is_too_large_to_answer(tmp_path):
    graph = sp.FactorGraph()
    graph.add_factors(list(itertools.combinations(graph.add_variables("x", 50, 2), 2)), [[2, 1], [1, 2]])
    sp.write(graph, tmp_path / "dense.uai")
    outcome = sumprod("info", tmp_path / "dense.uai", "--max-memory", "1GB")
    assert outcome.code == 0 and "do not fit in max_memory, 1 GB" in outcome.out
    assert "memory" in sumprod("logz", tmp_path / "dense.uai").refusal


def test_info_takes_a_batch(rain, evidence_file):
    assert sumprod("info", rain, evidence_file('[{"wet": "yes"}, {}]'), "--json").json["plan"]["fits"]


def test_convert_says_when_names_are_lost(rain, tmp_path):
    outcome = sumprod("convert", rain, tmp_path / "rain.uai.gz")
    assert (outcome.code, outcome.out) == (0, "") and "UAI holds no names" in outcome.err
    assert sumprod("convert", tmp_path / "rain.uai.gz", tmp_path / "back.bif") == (0, "", "")
    assert sp.read(tmp_path / "back.bif").table("1").tolist() == [[0.9, 0.1], [0.2, 0.8]]


def test_convert_refuses_what_it_cannot_write(rain, tmp_path):
    (tmp_path / "pair.uai").write_text("MARKOV 1 2 1 1 0 2 1 3")
    before = rain.read_text()
    assert "only Bayesian networks" in sumprod("convert", tmp_path / "pair.uai", rain).refusal
    assert rain.read_text() == before
    assert ".uai" in sumprod("convert", rain, tmp_path / "rain.txt").refusal


def test_convert_among_the_formats_that_hold_names(rain, tmp_path):
    source = rain
    for suffix in (".xmlbif", ".net", ".xdsl.gz", ".bif"):
        assert sumprod("convert", source, source := tmp_path / f"copy{suffix}") == (0, "", "")
    assert sp.read(source).table("wet").tolist() == sp.read(rain).table("wet").tolist()


def test_info_names_the_slices(tmp_path):
    grid = sp.FactorGraph()
    grid.add_factors(sp.grid_edges(grid.add_variables("x", (14, 14), 2)), [[2, 1], [1, 2]])
    sp.write(grid, tmp_path / "grid.sumprod")
    command = "info", tmp_path / "grid.sumprod", "--max-memory", "1.5MB"
    plan = sumprod(*command, "--json").json["plan"]
    assert plan["slices"] == 2 ** len(plan["sliced"]) > 1
    shown = sumprod(*command).out
    assert f"{plan['slices']}, over {plan['sliced'][0]!r}" in shown and "in each slice" in shown
    assert "slice" not in sumprod("info", GREENHOUSE).out
