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
