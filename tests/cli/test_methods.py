"""The commands with the methods that iterate."""

import json

import numpy as np
import pytest
from cli.driving import sumprod

import sumprod as sp


@pytest.fixture
def grid(tmp_path):
    graph, generator = sp.FactorGraph(), np.random.default_rng(0)
    x = graph.add_variables("x", (3, 3), 2)
    graph.add_factors(x.reshape(-1, 1), log_table=generator.normal(0, 0.5, (9, 2)))
    graph.add_factors(sp.grid_edges(x), sp.factors.Potts(generator.normal(0, 1, 12)))
    sp.write(graph, tmp_path / "grid.fg")
    return tmp_path / "grid.fg"


def test_options_reach_the_engine(grid):
    given = ["--schedule=parallel", "--damping=0.3", "--tolerance=1e-3", "--max-iterations=90"]
    answer = sumprod("logz", grid, "--method=bp", *given, "--json").json
    engine = sp.infer(sp.read(grid), "bp", schedule="parallel", damping=0.3, tolerance=1e-3, max_iterations=90)
    assert answer["log_z"] == pytest.approx(engine.log_z(), abs=1e-12)
    assert answer["report"]["iterations"] == engine.log_z().report.iterations
    assert "no option 'damping'" in sumprod("marginals", grid, "--damping=0.5").refusal
    assert "damping" in sumprod("map", grid, "--method=bp", "--damping=2").refusal


def test_not_converging_is_one_line_and_exit_3(grid, evidence_file):
    outcome = sumprod("marginals", grid, "--method=bp", "--max-iterations=2")
    assert outcome.code == 3 and "not converged" in outcome.out
    assert outcome.err.splitlines()[-1:] == ["Warning: 'bp' did not converge within 2 iterations."]
    batch = sumprod("logz", grid, "--method=bp", "--max-iterations=2", evidence_file('[{}, {"0": 1}]'))
    assert "in 2 of 2 cases" in batch.err


def test_map_shows_its_gap_unless_it_is_exact(grid):
    assert "upper bound" not in sumprod("map", grid).out
    last = sumprod("map", grid, "--method=trw", "--max-iterations=1").out.splitlines()[-1]
    assert last.startswith("upper bound = ") and "(gap " in last


def test_bounds_hold_in_a_batch(grid, evidence_file):
    cases = evidence_file('[{}, {"0": 1}]')
    exact = sumprod("logz", grid, cases, "--json").json["cases"]
    for answer, truth in zip(sumprod("logz", grid, cases, "--bounds", "--json").json["cases"], exact, strict=True):
        assert answer["lower_bound"] < truth["log_z"] < answer["upper_bound"]
        assert answer["log_z"] == pytest.approx(truth["log_z"], abs=0.1)
        methods = [answer[name]["method"] for name in ("lower_report", "report", "upper_report")]
        assert methods == ["mean-field", "bp", "trw"]


def test_bounds_hold_without_converging(grid):
    outcome = sumprod("logz", grid, "--bounds", "--max-iterations=1", "--damping=0.5", "--json")
    answer = json.loads(outcome.out)
    assert outcome.code == 3
    assert answer["lower_bound"] < sp.infer(sp.read(grid)).log_z() < answer["upper_bound"]


def test_bounds_as_lines_around_another_method(grid):
    lines = sumprod("logz", grid, "--bounds", "--method=exact").out.splitlines()
    assert [line.partition(" = ")[0] for line in lines] == ["lower bound", "estimate", "upper bound"]
    assert lines[1].endswith("(exact)")
