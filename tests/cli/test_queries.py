import json
import math

import pytest
from cli.driving import GREENHOUSE, sumprod

import sumprod as sp
from sumprod.exact.enumeration import EnumerationEngine


def test_marginals_as_a_table(rain):
    assert sumprod("marginals", rain, "-e", "wet=yes", "-t", "rain").out.splitlines() == [
        "variable  state  probability",
        "rain      no     0.333333     ██████▋",
        "          yes    0.666667     █████████████▍",
        f"log Z = {math.log(0.24):.9g} (exact)",
    ]


def test_marginals_as_json_follow_the_order_of_the_targets(rain):
    answer = sumprod("marginals", rain, "-e", "WET = Yes", "--target", "flood", "-t", "Rain", "--json").json
    assert list(answer) == ["marginals", "log_z", "report"]
    assert list(answer["marginals"]) == ["flood", "rain"]
    assert answer["marginals"]["flood"] == pytest.approx({"no": 5 / 6, "yes": 1 / 6})
    assert answer["log_z"] == pytest.approx(math.log(0.24))
    assert answer["report"].items() >= {"method": "exact", "converged": True, "bound": None}.items()


def test_map(rain):
    answer = sumprod("map", rain, "-e", "wet=yes", "--json").json
    assert list(answer) == ["assignment", "log_score", "upper_bound", "report"]
    assert answer["assignment"] == {"rain": "yes", "wet": "yes", "flood": "no"}
    assert answer["log_score"] == answer["upper_bound"] == pytest.approx(math.log(0.2 * 0.8 * 0.75))
    assert "rain      yes\n" in sumprod("map", rain, "-e", "wet=yes").out


def test_only_logz_answers_impossible_evidence(rain):
    findings = ["-e", "rain=no", "-e", "flood=yes"]
    assert sumprod("logz", rain, *findings, "--json").json["log_z"] == "-inf"
    assert sumprod("logz", rain, *findings).out.startswith("log Z = -inf")
    for command in ("marginals", "map", "sample"):
        assert "impossible" in sumprod(command, rain, *findings).refusal


@pytest.mark.parametrize(("name", "state"), [("CO2", ">=7.5"), ("CO2", "=x="), ("a=b", "c"), ("a", "d=e")])
def test_names_and_states_may_hold_an_equals_sign(model_with, name, state):
    path = model_with({"CO2": ["<7.5", ">=7.5", "=x="], "a": ["z", "d=e"], "a=b": ["z", "c"]})
    assert sumprod("map", path, "-e", f"{name}={state}", "--json").json["assignment"][name] == state


def test_findings_may_repeat_but_not_conflict(rain, evidence_file):
    assert sumprod("logz", rain, "-e", "wet=yes", "-e", "Wet=YES", evidence_file('{"WET": "yes"}')).code == 0
    assert "'wet'" in sumprod("logz", rain, "-e", "wet=yes", "-e", "Wet=no").refusal
    assert "'wet'" in sumprod("logz", rain, "-e", "wet=yes", evidence_file("1 1 0")).refusal
    assert "soft" in sumprod("logz", rain, "-e", "wet=no", evidence_file('{"wet": {"no": 1, "yes": 2}}')).refusal


def test_soft_evidence(rain, evidence_file):
    answer = sumprod("marginals", rain, evidence_file('{"rain": {"yes": 4, "no": 1}}'), "--json").json
    assert answer["marginals"]["rain"] == pytest.approx({"no": 0.5, "yes": 0.5})


def test_a_batch_answers_each_case_with_the_typed_findings(rain, evidence_file):
    arguments = [rain, evidence_file("2\n1 0 0\n1 0 1"), "-e", "wet=yes"]
    cases = sumprod("logz", *arguments, "--json").json["cases"]
    assert [math.exp(case["log_z"]) for case in cases] == pytest.approx([0.08, 0.16])
    cases = sumprod("marginals", *arguments, "--json").json["cases"]
    assert [case["marginals"]["flood"]["yes"] for case in cases] == pytest.approx([0, 0.25])
    cases = sumprod("map", *arguments, "--json").json["cases"]
    assert [case["assignment"]["rain"] for case in cases] == ["no", "yes"]
    assert "\n\nCase 1\nvariable" in sumprod("marginals", *arguments).out
    assert sumprod("marginals", rain, evidence_file("[]"), "--json").json == {"cases": []}


@pytest.mark.parametrize(("command", "key"), [("marginals", "marginals"), ("map", "assignment")])
def test_impossible_cases_of_a_batch(rain, evidence_file, command, key):
    arguments = [command, rain, evidence_file('[{}, {"rain": "no", "flood": "yes"}]')]
    assert "case 1" in sumprod(*arguments).refusal
    possible, impossible = sumprod(*arguments, "--on-error", "mark", "--json").json["cases"]
    assert possible[key] and not possible["report"]["impossible"]
    assert impossible[key] is None and impossible["report"]["impossible"]
    assert "impossible" in sumprod(*arguments, "--on-error", "mark").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-e", "weather"], "NAME=STATE"),
        (["-e", "wether=sunny"], "Did you mean 'weather'?"),
        (["-e", "weather=foggy"], "'sunny', 'cloudy', 'rainy'"),
        (["-t", "sun"], "no variable 'sun'"),
        (["--method", "guess"], "'exact', 'enumerate'"),
        (["--max-memory", "lots"], "2GB"),
        (["--max-memory", "10"], "memory"),
        (["--evidence-file", "missing.evid"], "Cannot read missing.evid"),
        (["--colour"], "--colour"),
    ],
)
def test_refusals(arguments, words):
    assert words in sumprod("marginals", GREENHOUSE, *arguments).refusal


def test_running_out_of_memory_is_a_refusal(rain, monkeypatch):
    def read(path):
        raise MemoryError

    monkeypatch.setattr(sp, "read", read)
    assert "out of memory" in sumprod("logz", rain).refusal


def test_an_answer_that_did_not_converge_exits_with_3(rain, monkeypatch):
    def checked(self, *arguments):
        return sp.Report("enumerate", exact=False, converged=False, iterations=7)

    monkeypatch.setattr(EnumerationEngine, "_checked", checked)
    for command in ("marginals", "map", "logz", "sample"):
        outcome = sumprod(command, rain, "--method", "enumerate", "--json")
        assert outcome.code == 3 and json.loads(outcome.out)["report"]["converged"] is False
    assert "not converged after 7" in sumprod("logz", rain, "--method", "enumerate").out


def test_names_are_shown_as_they_are_but_cannot_steer_a_terminal(model_with):
    path = model_with({"[bold]x[/]": ["\x1b[2J", "a\nb"], "수확": ["좋음", ":smile:"]})
    lines = sumprod("marginals", path).out.splitlines()
    assert [line[:21] for line in lines[1:3]] == ["[bold]x[/]  \\x1b[2J  ", "            a\\nb     "]
    assert lines[3].startswith("수확        좋음     0.5") and ":smile:" in lines[4]
    plain = sumprod("marginals", path, encoding="ascii").out
    assert "\\uc218\\ud655" in plain and " ##########\n" in plain
    assert "수확" in sumprod("marginals", path, "--json", encoding="ascii").json["marginals"]
