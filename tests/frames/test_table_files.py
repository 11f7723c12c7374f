import csv
import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_files import read_table, write_table

import sumprod as sp
from sumprod.frames import delimited
from sumprod.frames.encoding import encode
from sumprod.frames.escaping import csv_cell, csv_cells
from sumprod.frames.reading import open_table

CLEAN = {"code": ["007", "NA"], "size": ["1,5", "2,5"], "note": [None, "a\nb"]}
BODY = 'code;size;note\n007;1,5;\nNA;2,5;"a\nb"\n'


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        'code,size,note\n007,"1,5",\nNA,"2,5","a\nb"',
        BODY.replace(";", "\t"),
        BODY.replace(";", "|"),
        "\ufeff" + BODY,
        'code;size;note\r\n007;1,5;\r\nNA;2,5;"a\nb"\r\n',
        "sep=;\n" + BODY,
        "\n\n" + BODY + "\n  \n;\n",
        ";;\n" + BODY.replace("\nNA", "\n;;\n\nNA") + ";;\n;;\n",
        "Agents, by size, 2024\n" + BODY,
        '"Agents,\nby size";;\nFrom;Monday;\n;;\n' + BODY,
        ' code ;size;note;\n007;1,5;\nNA;2,5;"a\nb"\n',
        ';Agents;;;\n;code;size;note;\n;007;1,5;;\n;NA;2,5;"a\nb";\n',
    ],
)
def test_a_table_as_spreadsheets_save_it(saved, text):
    assert read_table(saved(text)).to_pydict() == CLEAN
    assert read_table(saved(gzip.compress(text.encode()), "[t]*.CSV.gz")).to_pydict() == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}),
        ("Title\na;b\n1,5;2,5\n3,5;4,5\n", {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}),
        ("a\n1,5\n2,5\n", {"a": ["1,5", "2,5"]}),
        ("a\n\nx\ny\n", {"a": ["x", "y"]}),
        ('a\nx\n  \n""\ny\n', {"a": ["x", "", "y"]}),
        ("a,b\n\nx,y\n\nz,w\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        (",a\n0,x\n1,y\n", {"": ["0", "1"], "a": ["x", "y"]}),
        ("a,b\nx,\ny,\n", {"a": ["x", "y"], "b": [None, None]}),
        ("a,b\nx,1\ny,2\ntotal,2\n", {"a": ["x", "y", "total"], "b": ["1", "2", "2"]}),
        ("a,b", {"a": [], "b": []}),
    ],
)
def test_narrow_tables(saved, text, expected):
    assert read_table(saved(text)).to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\nx,y\n\nx,y,z\nx,y\n", "row 4: The header has 2 cells, but this row has 3"),
        ("a,b\nx,y\nx,y\nTotal: 2\n", "row 4: .*'Total: 2'.*notes below"),
        ('a,b\nx,y\nx,"y\nz,w\n', "line 3: A quote opens a cell"),
        ("a;b\nx;1,5\ny;2\nTotal;3,5\n;\n", "row 4: This row holds the totals"),
        ("a,b\nx,y\n".encode("utf-16"), "not UTF-8"),
        (b"a,b\n" + b"x,y\n" * 9000 + "é,y\n".encode("cp1252"), "not UTF-8"),
        ("a,b,\n" + "x,y,\n" * 300 + "x,y,z\n", "row 302: Cell 3 has a value, but no header"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_damaged_file_names_the_cause(saved, content, message):
    with pytest.raises(sp.FileError, match=message):
        read_table(saved(content))


def test_other_files(saved, tmp_path):
    for path, message in [
        (tmp_path / "missing.csv", "No such file"),
        (saved("x", "book.xlsx"), "workbook"),
        (saved("x", "t.parquet"), "as Parquet"),
        (saved("x", "t.csv.gz"), "gzip"),
    ]:
        with pytest.raises(sp.FileError, match=message):
            read_table(path)


def test_errors_give_the_row_that_a_spreadsheet_shows(garden, saved, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW", 256)
    path = saved('Title\n\nwet,note\nno,"two\nlines"\n,\n\n' + "no,x\n" * 500 + "damp,x\n")
    with pytest.raises(sp.UnknownNameError, match="row 507, column 'wet'"):
        encode(path, garden.variables)


def test_what_is_written_is_safe_and_reads_back(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("=+-@'\" ,;|\t\n\rx1.é"), rng.integers(0, 5))) for _ in range(3000)]
    assert csv_cells(pa.array(texts)).to_pylist() == list(map(csv_cell, texts))
    table = {"=name": [*texts, "-1.5e-7", "'=1", None], "other": ["x"] * 3003}
    write_table(table, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").to_pydict() == table
    text = (tmp_path / "t.csv").read_bytes().decode()
    assert text[0] == "\ufeff"
    for cell, _ in csv.reader(io.StringIO(text[1:], newline="")):
        if cell.strip().startswith(("=", "+", "-", "@")):
            float(cell.replace(",", ""))


def test_a_row_of_blanks_and_all_digits_are_kept(tmp_path):
    write_table({"a": [None, 0.1 + 0.2], "b": [None, 5e-324]}, tmp_path / "t.tsv")
    assert read_table(tmp_path / "t.tsv").to_pydict() == {"a": ["", "0.30000000000000004"], "b": [None, "5e-324"]}


def test_a_folder_is_parts_that_are_read_on_their_own(garden, tmp_path):
    for folder, number, wet in [
        ("rain=yes", 10, "no"),
        ("rain=yes", 2, "yes"),
        ("rain=no", 0, None),
        ("_tmp", 0, "no"),
    ]:
        (tmp_path / folder).mkdir(exist_ok=True)
        pq.write_table(pa.table({"wet": pa.array([wet], pa.string())}), tmp_path / folder / f"part-{number}.parquet")
    assert encode(tmp_path, garden.variables).observed[:, :2].tolist() == [[0, -1], [1, 1], [1, 0]]
    (batch,) = pickle.loads(pickle.dumps(open_table(tmp_path).parts[1])).batches([1], 10)
    assert batch.columns[1].to_pylist() == ["yes"]
    pq.write_table(pa.table({"Wet": ["no"]}), tmp_path / "rain=yes" / "part-11.parquet")
    with pytest.raises(sp.FileError, match="differ in the columns 'Wet', 'wet'"):
        encode(tmp_path, garden.variables)
