import json
import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from cli.driving import sumprod


def test_draw_shows_bars_when_there_is_evidence(rain, tmp_path):
    assert ">0.667<" in sumprod("draw", rain, "-e", "wet=yes").out
    assert "= yes<" in sumprod("draw", rain, "-e", "wet=yes", "--no-bars").out
    assert ">0.240<" not in sumprod("draw", rain).out and ">0.240<" in sumprod("draw", rain, "--bars").out
    outcome = sumprod("draw", rain, "--path", "wet", "flood", "-e", "rain=no", "-o", tmp_path / "a.png")
    assert (outcome.code, outcome.out) == (0, "") and "No path is open" in outcome.err
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["draw", "-o", "a.jpg"], ".svg"),
        (["draw", "-e", "rain=no", "-e", "flood=yes"], "impossible"),
        (["draw", "--blanket", "snow"], "snow"),
        (["draw", "--method", "bp", "--no-bars"], "--method is for the bars"),
        (["draw", "--method", "bp", "--kind", "junction-tree"], "--method is for the bars"),
        (["draw", "--max-memory", "1GB"], "--max-memory is for the bars"),
        (["draw", "--path", "wet", "rain", "--path", "wet", "flood"], "--path is given more than once"),
        (["lab", "--root", "wet", "--method", "bp"], "--root is for the two passes"),
        (["lab", "--root", "wet", "--schedule", "parallel"], "--root is for the two passes"),
        (["lab", "--root", "wet", "--damping", "0.5"], "takes no damping"),
        (["lab", "-o", "a.html", "--port", "0"], "--port is for serving"),
        (["lab", "-o", "a.svg"], ".html"),
        (["lab", "-e", "rain=no", "-e", "flood=yes"], "impossible"),
        (["lab", "-e", "rain=no", "-e", "rain=yes"], "twice"),
        (["lab", "--lesson", "chain"], "not both"),
        (["lab", "--method", "trw", "--rule", "max"], "'sum'"),
        (["lab", "--port", "70000"], "from 0 to 65,535"),
    ],
)
def test_refusals(rain, arguments, words):
    assert words in sumprod(*arguments, rain).refusal


@pytest.mark.parametrize("schedule", [[], ["--schedule", "two-passes"]])
def test_a_lesson_is_recorded_with_its_options(tmp_path, schedule):
    arguments = ["--lesson", "chain", *schedule, "--root", "s3", "-o", tmp_path / "run.html"]
    assert sumprod("lab", *arguments).code == 0
    page = (tmp_path / "run.html").read_text("utf-8")
    run = json.loads(page.partition('id="recording">')[2].partition("</script>")[0])["run"]
    assert (run["messages"]["root"], len(run["messages"]["sent"]), run["ending"]) == (2, 14, "finished")
    assert "'frustration'" in sumprod("lab", "--lesson", "ninth").refusal


def test_the_lab_prints_its_address_and_stops_at_ctrl_c(rain):
    with subprocess.Popen(
        [sys.executable, "-m", "sumprod", "lab", rain],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            address = urlsplit(process.stdout.readline().strip())
            assert address.hostname == "127.0.0.1"
            connection = HTTPConnection(address.hostname, address.port)
            connection.request("GET", "/api/scenes")
            assert json.load(connection.getresponse())["scenes"][0]["title"] == "rain.bif"
            connection.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
