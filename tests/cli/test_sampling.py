import csv
import io
import json

import pytest
from cli.driving import GREENHOUSE, sumprod

from sumprod.cli import sampling


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_samples_follow_the_posterior_across_chunks(rain, monkeypatch):
    monkeypatch.setattr(sampling, "DRAWN_AT_ONCE", 3 * 900)
    rows = rows_of(sumprod("sample", rain, "-n", 4000, "--seed", 1, "-e", "wet=yes").out)
    assert len(rows) == 4000 and {row["wet"] for row in rows} == {"yes"}
    assert sum(row["rain"] == "yes" for row in rows) / 4000 == pytest.approx(2 / 3, abs=0.03)
    assert rows[:900] != rows[900:1800]


def test_a_seed_gives_the_same_rows_in_every_form(rain, tmp_path):
    arguments = ["sample", rain, "-n", 1500, "--seed", 5]
    text = sumprod(*arguments).out
    assert sumprod(*arguments, "-o", tmp_path / "out.csv").out == ""
    assert (tmp_path / "out.csv").read_text() == text
    assert sumprod(*arguments, "--json").json["samples"] == rows_of(text)
    assert sumprod(*arguments, "--seed", 6).out != text


def test_no_samples(rain):
    assert sumprod("sample", rain, "-n", 0).out == "rain,wet,flood\n"
    assert sumprod("sample", rain, "-n", 0, "--json").json["samples"] == []
    assert "--count" in sumprod("sample", rain, "-n", -1).refusal


def test_a_batch_has_a_column_of_cases(rain, evidence_file):
    arguments = ["sample", rain, "-n", 2, evidence_file('[{"rain": "no"}, {"rain": "yes"}]')]
    rows = rows_of(sumprod(*arguments).out)
    assert [(row["case"], row["rain"]) for row in rows] == [("0", "no")] * 2 + [("1", "yes")] * 2
    assert [len(case["samples"]) for case in sumprod(*arguments, "--json").json["cases"]] == [2, 2]
    assert "case 0 is impossible" in sumprod(*arguments, "-e", "flood=yes").refusal


def test_a_spreadsheet_reads_names_as_text(model_with, tmp_path):
    states = {"=A1": "'=A1", "+a": "'+a", "-2+3": "'-2+3", "@x": "'@x", " =1": "' =1", "\tb": "'\tb"}
    states |= {state: state for state in ["-1", 'a,"b"', "two\nlines", "", "좋음"]}
    path = model_with({"=name": list(states)})
    sumprod("sample", path, "-n", 300, "--seed", 0, "-o", tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_bytes().decode()
    assert text[0] == "\ufeff"
    assert {row["'=name"] for row in rows_of(text[1:])} == set(states.values())
    exact = sumprod("sample", path, "-n", 300, "--seed", 0, "--json").json["samples"]
    assert {row["=name"] for row in exact} == set(states)


def test_a_refusal_leaves_the_output_file_alone(rain, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    assert sumprod("sample", rain, "-e", "rain=no", "-e", "flood=yes", "-o", tmp_path / "out.csv").refusal
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "rain.bif"]


def test_the_output_is_neither_misnamed_nor_the_model(tmp_path):
    model = tmp_path / "model.bif"
    model.write_bytes(GREENHOUSE.read_bytes())
    assert "replace the input" in sumprod("sample", model, "-o", model).refusal
    assert ".csv" in sumprod("sample", model, "-o", tmp_path / "rows.parquet").refusal
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [GREENHOUSE.read_bytes()]


def test_the_suffix_chooses_the_format(rain, tmp_path):
    for name in ("a.json", "a.tsv"):
        assert sumprod("sample", rain, "-n", 2, "-e", "flood=yes", "-o", tmp_path / name).code == 0
    assert [row["rain"] for row in json.loads((tmp_path / "a.json").read_text())["samples"]] == ["yes", "yes"]
    assert (tmp_path / "a.tsv").read_text().startswith("rain\twet\tflood\nyes\t")
    assert "misnamed" in sumprod("sample", rain, "--json", "-o", tmp_path / "a.csv.gz").refusal
    assert "misnamed" in sumprod("sample", rain, "-o", tmp_path / "a.pq").refusal
