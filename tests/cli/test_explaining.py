import pytest
from cli.driving import sumprod


def test_json(rain):
    answer = sumprod("explain", rain, "-t", "rain", "-e", "wet=yes", "--top", 2, "--json").json
    assert (answer["state"], answer["probability"]) == ("yes", pytest.approx(2 / 3))
    assert answer["findings"]["wet"]["without"] == pytest.approx(0.2)
    assert list(answer["information"]) == ["flood"]
    assert [abs(each["derivative"]) for each in answer["derivatives"]] == pytest.approx([20 / 9, 20 / 9])


def test_text(rain):
    out = sumprod("explain", rain, "-t", "RAIN=no", "-e", "wet=yes", "-e", "flood=no").out
    assert out.startswith("P(rain=no) = 0.400000, from 0.800000 with no evidence\n")
    assert "less likely together" in out
    assert "P(wet=yes | rain=no)" in out


def test_refusals(rain):
    assert "no state 'maybe'" in sumprod("explain", rain, "-t", "rain=maybe").refusal
    assert "no variable 'snow'" in sumprod("explain", rain, "-t", "snow").refusal
    assert "impossible" in sumprod("explain", rain, "-t", "wet", "-e", "rain=no", "-e", "flood=yes").refusal


def test_a_certain_target_has_no_rows_of_zeros(rain):
    assert sumprod("explain", rain, "-t", "rain", "-e", "rain=yes", "-e", "wet=yes").out.splitlines()[1:] == [
        "rain is observed, so nothing else moves it. Without that finding, P(rain=yes) = 0.666667",
        "conflict = -1.204: the findings are not in conflict",
    ]
    assert "No other variable" in sumprod("explain", rain, "-t", "rain", "-e", "flood=yes").out


def test_a_second_file_of_evidence_is_not_passed_over(rain, evidence_file):
    given = evidence_file('{"wet": "yes"}')
    assert "--evidence-file is given more than once" in sumprod("explain", rain, "-t", "rain", given, given).refusal
