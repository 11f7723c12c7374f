import csv
import io
import subprocess
import sys

import pytest
from cli.driving import GREENHOUSE, sumprod

import sumprod as sp
from sumprod.runtime import jit_mode

BEDS = GREENHOUSE.with_name("beds.csv")


def rows_of(outcome):
    assert outcome.code == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out)))


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text, "utf-8", newline="")
        return tmp_path / "table.csv"

    return write


def test_each_answer(rain, table):
    path = table("who,Damp\n=cmd(),yes\n007,?\n")

    def answer(*more):
        return rows_of(sumprod("predict", rain, path, "--column", "Damp=wet", "--blank", "?", *more))

    rows = answer("-t", "rain")
    assert [row["who"] for row in rows] == ["'=cmd()", "007"]
    assert [float(row["rain=yes"]) for row in rows] == pytest.approx([2 / 3, 0.2])
    assert [row["rain_best"] for row in answer("-t", "rain", "--answer", "best")] == ["yes", "no"]
    assert [row["Damp"] for row in answer("--answer", "impute")] == ["yes", "no"]
    assert float(answer("--answer", "log-likelihood")[0]["log_likelihood"]) == pytest.approx(-1.42711636)


def test_bad_rows_are_refused_or_marked(rain, table):
    path = table("rain,flood\nno,no\nno,yes\n")
    assert "table.csv, row 3, column 'flood'" in sumprod("predict", rain, path, "-t", "wet").refusal
    marked = sumprod("predict", rain, path, "-t", "wet", "--on-error", "mark")
    assert [(row["wet=no"] == "", bool(row["error"])) for row in rows_of(marked)] == [(False, False), (True, True)]
    assert "1 of 2 rows have no answer" in marked.err


def test_a_near_miss_can_be_ignored(rain, table):
    path = table("wet,floods\nyes,3\n")
    assert "--ignore 'floods'" in sumprod("predict", rain, path, "-t", "rain").refusal
    assert rows_of(sumprod("predict", rain, path, "-t", "rain", "--ignore", "floods"))[0]["floods"] == "3"


@jit_mode("off")
def test_rows_that_did_not_converge_exit_with_3(rain, table):
    tuning = ["--method", "mean-field", "--max-iterations", 1, "--tolerance", 1e-30]
    outcome = sumprod("predict", rain, table("wet\nyes\n"), "-t", "rain", *tuning)
    assert (outcome.code, len(outcome.out.splitlines())) == (3, 2)


def test_samples_read_back(model_with, tmp_path):
    model = model_with({"=x": ["-a", "'-a", "NA", "+1", "é;"]})
    assert sumprod("sample", model, "-n", 40, "--seed", 0, "-o", tmp_path / "drawn.csv").code == 0
    found = sp.infer(sp.read(model)).predict(tmp_path / "drawn.csv", answer="best")
    assert set(found["=x_best"]) == set(sp.read(model).states("=x"))


def test_a_spreadsheets_table_gives_the_clean_result(table, tmp_path):
    lines = BEDS.read_text().replace(",", ";").replace(".", ",").splitlines()
    empty = ";" * lines[0].count(";")
    saved = table("\r\n".join(["\ufeffBeds, 2024" + empty, empty, *lines[:9], empty, *lines[9:], empty, ""]))
    results = []
    for path in (BEDS, saved):
        learned = sumprod("learn", path, "--drop", "bed", "-o", tmp_path / "beds.sumprod", "--json").json
        predicted = rows_of(sumprod("predict", tmp_path / "beds.sumprod", path, "-t", "harvest"))
        results.append((learned, [row["harvest=good"] for row in predicted]))
    assert results[0] == results[1]
    assert len(results[0][1]) == len(lines) - 1


def test_the_options_of_a_tree(tmp_path):
    learn = ["learn", BEDS, "-o", tmp_path / "beds.bif"]
    assert "--drop 'bed'" in sumprod(*learn).refusal
    assert not (tmp_path / "beds.bif").exists()
    outcome = sumprod(*learn, "--drop", "bed", "--root", "harvest", "--bins", "temperature=0,25,60", "--forest")
    net = sp.read(tmp_path / "beds.bif")
    assert (net.parents("harvest"), net.intervals("temperature")) == ([], sp.Intervals([0, 25, 60]))
    assert "information" in outcome.out
    assert len(sumprod(*learn, "--drop", "bed", "--bins", 3, "--json").json["variables"]["temperature"]["states"]) == 3
    assert "--seed needs --structure" in sumprod(*learn, "--seed", 0).refusal
    assert "Give a count" in sumprod(*learn, "--bins", "many").refusal


def test_a_state_that_may_be_a_blank_is_pointed_out(table, tmp_path):
    outcome = sumprod("learn", table("a,b\nx,NA\ny,z\n"), "-o", tmp_path / "net.bif")
    assert "'NA' is a state of 'b'" in outcome.err


def test_fitting_a_structure(rain, table, tmp_path):
    path = table("storm,wet,flood,n\nno,no,no,3\nyes,yes,no,1\n")
    fit = ["learn", path, "--structure", rain, "-o", tmp_path / "fitted.bif", "--column", "storm=rain"]
    assert sumprod(*fit, "--weights", "n", "--fixed", "flood").code == 0
    net = sp.read(tmp_path / "fitted.bif")
    assert (net.table("rain").tolist(), net.table("flood")[1].tolist()) == ([0.75, 0.25], [0.75, 0.25])
    assert "cannot go with --structure" in sumprod(*fit, "--root", "rain").refusal


def test_predict_replaces_neither_of_its_inputs(rain, table):
    path = table("wet\nyes\n")
    for output in (rain, path):
        before = output.read_bytes()
        assert "would replace the input" in sumprod("predict", rain, path, "-o", output).refusal
        assert output.read_bytes() == before


def test_learn_takes_the_option_that_its_message_names(rain, table, tmp_path):
    path = table("rain,wet,floods\nno,no,3\n")
    fit = ["learn", path, "--structure", rain, "-o", tmp_path / "fitted.bif"]
    assert "--ignore 'floods'" in sumprod(*fit).refusal
    assert "--hidden" in sumprod(*fit, "--ignore", "floods").refusal


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--answer", "impute", "--prefix", "x"], "--prefix is for new columns"),
        (["--answer", "impute", "-t", "rain"], "--target cannot go with"),
        (["--column", "n=rain", "--ignore", "n"], "given twice for the column 'n'"),
        (["--column", "n=rain", "--column", "N=flood"], "two different uses"),
    ],
)
def test_options_of_predict_that_clash(rain, table, arguments, words):
    assert words in sumprod("predict", rain, table("wet,n\nyes,1\n"), *arguments).refusal


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--bins", "n=2", "--bins", "n=3"], "given twice for the column 'n'"),
        (["--bins", "2", "--bins", "3"], "given twice for all columns"),
        (["--bins", "n=2", "--drop", "n"], "dropped or holds the weights"),
        (["--structure", GREENHOUSE, "--weights", "n", "--column", "n=pump"], "both the weights and 'pump'"),
    ],
)
def test_options_of_learn_that_clash(table, tmp_path, arguments, words):
    assert words in sumprod("learn", table("wet,n\nyes,1\n"), "-o", tmp_path / "a.bif", *arguments).refusal


def test_a_csv_file_is_answered_without_pandas():
    command = [sys.executable, "-X", "importtime", "-m", "sumprod", "predict", GREENHOUSE, BEDS, "-t", "pump"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == 201 and "pyarrow.csv" in done.stderr and "pandas.core" not in done.stderr
