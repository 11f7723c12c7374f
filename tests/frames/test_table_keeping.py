"""Neither evidence, nor the user's other columns, nor the input itself is lost on the way through `predict`."""

import contextlib
import datetime
import weakref
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_files import read_table

import sumprod as sp
from sumprod.formats.storage import discard_unfinished
from sumprod.frames.delimited import CsvPart
from sumprod.frames.encoding import encode
from sumprod.frames.folders import part_name, writing_folder
from sumprod.frames.numerals import NumberReader
from sumprod.frames.reading import open_table


@pytest.mark.parametrize(
    ("cell", "mark"), [("99,9", "99,9"), ("99,90", "99,9"), ("99,9", 99.9), ("1.999", "1.999"), ("99.9", "99.9")]
)
def test_a_blank_mark_that_is_a_number_is_not_evidence(garden, saved, cell, mark):
    path = saved(f"id;depth\na;{cell}\nb;2,5\n")
    assert encode(path, garden.variables, blanks=[mark]).observed[:, 3].tolist() == [-1, 1]


def test_a_decimal_comma_in_another_column_puts_a_point_in_doubt(garden, saved):
    path = saved("width\tdepth\n1,5\t1.250\n2,5\t980\n", "table.tsv")
    with pytest.raises(sp.EvidenceError, match=r"could be 1\.25 or 1250"):
        encode(path, garden.variables)
    assert encode(sp.csv_file(path, decimal=","), garden.variables).observed[:, 3].tolist() == [2, 2]
    assert encode(saved("width\tdepth\n1,500\t1.250\n"), garden.variables).observed[:, 3].tolist() == [0]


def test_batches_do_not_differ_in_their_decimal_mark():
    reader = NumberReader(open_table({"depth": [""]}))
    assert reader.read(pa.array(["1.250"]), str).tolist() == [1.25]
    assert np.isnan(reader.read(pa.array(["2,5"]), str)).all()


def test_an_abbreviated_header_is_not_passed_over():
    net = sp.BayesianNetwork()
    net.add("temperature", ["low", "high"]), net.add("rain", ["no", "yes"])
    with pytest.raises(sp.EvidenceError, match="nearly matches the variable 'temperature'"):
        encode({"Temp (C)": ["low"], "rain": ["no"]}, net.variables)
    assert encode({"te": ["low"], "rain": ["no"]}, net.variables).observed.tolist() == [[-1, 0]]


def test_other_columns_are_written_as_their_values(garden, tmp_path):
    frame = pd.DataFrame(
        {
            "wet": ["yes", "no"],
            "month": pd.PeriodIndex(["2024-01", None], freq="M"),
            "wait": [datetime.timedelta(minutes=90), None],
            "band": pd.interval_range(0, 2),
            "vector": [np.arange(2000), None],
            "picture": [np.ones((50, 50), int), None],
        }
    ).rename_axis(columns="question")
    engine = sp.infer(garden)
    assert engine.predict(frame, "rain").columns.name == "question"
    engine.predict(frame, "rain", output=tmp_path / "out.csv")
    found = read_table(tmp_path / "out.csv").to_pydict()
    assert (found["month"], found["band"]) == (["2024-01", None], ["(0, 1]", "(1, 2]"])
    assert pd.to_timedelta(found["wait"][0]) == pd.Timedelta(minutes=90)
    assert found["vector"] == [str(list(range(2000))), None] and found["picture"][0] == str([[1] * 50] * 50)
    engine.predict(frame, "rain", output=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["vector"].to_pylist() == [list(range(2000)), None]


def test_long_ids_are_not_rounded(garden, tmp_path):
    engine, ids = sp.infer(garden), [2**62 + 1, None]
    pq.write_table(pa.table({"wet": ["yes", "no"], "id": ids}), tmp_path / "in.parquet")
    assert pa.array(engine.predict(tmp_path / "in.parquet", "rain")["id"]).to_pylist() == ids
    frame = pl.DataFrame({"wet": ["yes"], "id": pl.Series([2**100], dtype=pl.Int128)})
    engine.predict(frame, "rain", output=tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")["id"].to_pylist() == [str(2**100)]


def test_one_file_holds_the_widest_types_of_a_folder(garden, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"wet": ["no"], "note": [None], "size": np.float32([1])}), tmp_path / "in/0.parquet")
    pq.write_table(pa.table({"wet": ["yes"], "note": ["late"], "size": [0.1]}), tmp_path / "in/1.parquet")
    sp.infer(garden).predict(tmp_path / "in", "rain", output=tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["note"], found["size"]) == ([None, "late"], [1, 0.1])


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_the_output_does_not_replace_the_input(garden, tmp_path, name):
    engine, path = sp.infer(garden), tmp_path / name
    engine.predict({"wet": ["yes", None]}, "rain", output=path)
    before = path.read_bytes()
    (tmp_path / f"link-{name}").symlink_to(path)
    for output in (path, tmp_path / f"link-{name}"):
        with pytest.raises(sp.FileError, match="would replace the input"):
            engine.impute(path, output=output)
    assert path.read_bytes() == before


def test_csv_is_not_written_under_the_name_of_another_format(garden, tmp_path):
    with pytest.raises(sp.FileError, match="CSV or Parquet"):
        sp.infer(garden).predict({"wet": ["yes"]}, "rain", output=tmp_path / "out.feather")


def test_ctrl_c_leaves_only_the_earlier_folder(tmp_path):
    for text in ("first", "second"):
        with writing_folder(tmp_path / "out") as staging:
            (staging / part_name(0)).write_text(text)
    with pytest.raises(KeyboardInterrupt), writing_folder(tmp_path / "out") as staging:
        (staging / part_name(0)).write_text("third")
        discard_unfinished()
        left = [path.name for path in tmp_path.iterdir()]
        raise KeyboardInterrupt
    assert left == ["out"] and (tmp_path / "out" / part_name(0)).read_text() == "second"


@pytest.mark.parametrize("answer", ["posterior", "best", "log_likelihood"])
def test_naming_the_index_of_a_result_leaves_that_of_the_input(answer):
    frame = pd.DataFrame({"x": ["a", None]}, index=[5, 7])
    result = second_is_likely(["a", "b"]).predict(frame, answer=answer)
    result.index.name, result.columns.name = "row", "column"
    assert (frame.index.name, frame.columns.name, result.index.tolist()) == (None, None, [5, 7])


def second_is_likely(states):
    net = sp.BayesianNetwork()
    net.add("x", states, table=[0.1, 0.9])
    return sp.infer(net)


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(("seen", "unseen"), [(True, False), (1, 0), (0.5, 2.5), ("1", "0")])
def test_a_state_that_no_cell_shows_is_filled_in_the_type_of_the_cells(dtype, seen, unseen):
    frame = pd.DataFrame({"x": pd.Series([seen, None], dtype=object).astype(dtype)})
    cells = second_is_likely([str(seen), str(unseen)]).impute(frame)["x"].tolist()
    assert (cells, type(cells[1])) == ([seen, unseen], type(unseen))


@pytest.mark.parametrize(
    ("states", "kind", "expected"),
    [
        (["7", str(2**53 + 1)], pa.int64(), 2**53 + 1),
        (["7", "8.0"], pa.int8(), 8),
        (["7", "7.25"], pa.decimal128(4, 1), 7.25),
        (sp.Intervals([0, 1, 2]), pa.decimal128(4, 0), Decimal(1)),
        (sp.Intervals([0, 1.01, 1.03]), pa.decimal128(4, 1), 1.02),
    ],
)
def test_a_filled_number_is_not_rounded_to_that_of_another_state(states, kind, expected):
    table = pa.table({"x": pa.nulls(1, kind)})
    (cell,) = second_is_likely(states).impute(table)["x"].to_pylist()
    assert (cell, type(cell)) == (expected, type(expected))


@pytest.mark.parametrize("text", ["x,y\na,b\n", "x,y\na,b\na,b\na\n"])
def test_arrow_holds_no_python_function_once_a_file_is_read(saved, monkeypatch, text):
    """A thread of Arrow's that let go of one while Python exits would abort the process. It is last once in fifty."""
    held, path = weakref.WeakSet(), saved(text)

    def watched(part):
        held.add(handler := lambda row: "error")
        return handler

    monkeypatch.setattr(CsvPart, "_ragged", property(watched))
    for _ in range(300):
        with contextlib.suppress(sp.FileError):
            list(sp.csv_file(path).batches([0], 100))
        assert not held
