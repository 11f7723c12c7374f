"""Small hard inputs with answers from exact fractions, through Python and through the command."""

import json
import math
from pathlib import Path

import pytest
from cli.driving import sumprod

import sumprod as sp

FOLDERS = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/case.json"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def case(request):
    (model,) = request.param.glob("model.*")
    return json.loads((request.param / "case.json").read_text("utf-8")) | {"model": model}


def ask(case):
    engine = sp.infer(sp.read(case["model"]))
    if case["task"] == "marginals":
        return {"marginals": engine.marginals(case["evidence"]).to_dict()}
    if case["task"] == "logz":
        return {"log_z": engine.log_z(case["evidence"])}
    best = engine.map(case["evidence"])
    return {"assignment": best.assignment.to_dict(), "log_score": best.log_score}


def log_score(model, assignment):
    positions = [model.states(name).index(assignment[name]) for name in model.variables]
    entries = (model.table(f)[tuple(positions[each] for each in f.scopes[0])] for f in model.factors)
    return sum(map(math.log, entries))


def check(case, answer):
    ((key, expected),) = case["expect"].items()
    if key == "marginals":
        for name, distribution in expected.items():
            assert answer["marginals"][name] == pytest.approx(distribution, abs=1e-9)
    elif key == "log_z":
        assert answer["log_z"] == pytest.approx(expected, abs=1e-9)
    else:
        assert answer["assignment"].items() >= case["evidence"].items()
        assert log_score(sp.read(case["model"]), answer["assignment"]) == pytest.approx(expected, abs=1e-9)
        assert answer["log_score"] == pytest.approx(expected, abs=1e-9)


def check_refusal(case, message):
    # The folder's name would give some of the words away.
    message = message.replace(str(case["model"]), "").lower()
    assert [word for word in case["expect"]["error"] if word.lower() not in message] == []


def test_through_python(case):
    if "error" in case["expect"]:
        with pytest.raises(sp.SumprodError) as caught:
            ask(case)
        check_refusal(case, str(caught.value))
    else:
        check(case, ask(case))


def test_through_the_command(case):
    findings = [word for name, state in case["evidence"].items() for word in ("-e", f"{name}={state}")]
    outcome = sumprod(case["task"], case["model"], *findings, "--json")
    if "error" in case["expect"]:
        check_refusal(case, outcome.refusal)
    else:
        check(case, outcome.json)
