import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sumprod as sp
from sumprod.frames import labels
from sumprod.frames.delimited import csv_file
from sumprod.frames.encoding import encode


def positions(states, column, **options):
    graph = sp.FactorGraph()
    graph.add_variable("x", states)
    table = column if isinstance(column, pl.DataFrame) else pd.DataFrame({"x": column})
    table = pa.table({"x": column}) if isinstance(column, pa.Array | pa.ChunkedArray) else table
    return encode(table, graph.variables, **options).observed[:, 0].tolist()


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
@pytest.mark.parametrize("different", [1, 7, 255, 300])
def test_every_text_keeps_its_value(jit, kind, different, monkeypatch):
    monkeypatch.setattr(labels, "LEAST_KERNEL_ROWS", 1)
    rng = np.random.default_rng(different)
    # These share their first and last eight bytes, or differ only in length or in a zero byte.
    close = ["a", "", None, "a\0", "12345678-x-12345678", "12345678-y-12345678", "é" * 6, "12345678", "123456789"]
    pool = [*close, *("".join(rng.choice(list("ab"), rng.integers(1, 30))) + str(n) for n in range(different))]
    cells = [pool[at] for at in rng.integers(0, different + 2, 2500)] + ["a"]
    found = labels.labelled(pa.array(cells, kind).slice(3))
    assert [found.labels[code] for code in found.codes] == cells[3:]


@pytest.mark.parametrize(
    ("states", "column", "expected"),
    [
        (["no", "yes"], ["yes", " NO ", None, "", "NA"], [1, 0, -1, -1, -1]),
        (["NA", "None", "EU"], ["NA", "None", "", None, "N/A"], [0, 1, -1, -1, -1]),
        (["AA", "Aa", "aa"], ["aa", "Aa"], [2, 1]),
        (["TRUE", "FALSE"], [False, True], [1, 0]),
        (2, pd.array([True, None, False]), [1, -1, 0]),
        (2, ["true", "1.0", "0"], [1, 1, 0]),
        (["2", "1"], [1.0, np.nan, 2.0], [1, -1, 0]),
        (["007", "7", "0.50"], ["007", "7", "0,5"], [0, 1, 2]),
        (["0.1", "0.2"], np.array([0.2, 0.1], np.float32), [1, 0]),
        (["True", "1", "1.0", "x"], [True, 1, 1.0, "x", None, pd.NA], [0, 1, 2, 3, -1, -1]),
        (["a", "b"], pd.Categorical(["b", None, "a"], ["unused", "b", "a"]), [1, -1, 0]),
        (["a", "b"], pl.DataFrame({"x": pl.Series(["b", None], dtype=pl.Enum(["b", "a"]))}), [1, -1]),
        (["a", "b"], pa.chunked_array([pa.array([each]).dictionary_encode() for each in "ba"]), [1, 0]),
        (["a", "b"], pa.nulls(2), [-1, -1]),
        (sp.Intervals([0, 30, 120]), pl.DataFrame({"x": ["45", "[0, 30)", None]}), [1, 0, -1]),
        (300, [299, 0], [299, 0]),
        (sp.Intervals([0, 30, 120]), [0, 29.9, 30, 120, np.nan], [0, 0, 1, 1, -1]),
        (sp.Intervals([0, 30, 120]), ["29,5", "[30, 120]", "NA", " 31 "], [0, 1, -1, 1]),
        (sp.Intervals([0, 30, 120]), [5, "[30, 120]", None, decimal.Decimal("45.5")], [0, 1, -1, 1]),
        (sp.Intervals([0, 0.7, 1]), np.array([0.7], np.float32), [1]),
        (sp.Intervals([0, 5, 9], ["7", "8"]), ["7", "6"], [0, 1]),
        (sp.Intervals([0, 1000, 9000]), ["1,234.5", "999"], [1, 0]),
    ],
)
def test_cells_find_their_states(states, column, expected):
    assert positions(states, column) == expected


def test_a_users_blanks():
    assert positions(["a", "?"], ["?", "a", "-"], blanks=["?", "-"]) == [-1, 0, -1]
    assert positions(sp.Intervals([-1000, 0, 9]), [-999.0, -5, 3], blanks={"x": -999}) == [-1, 0, 1]
    assert positions(2, [9.0, 1.0], blanks=9) == [-1, 1]


@pytest.mark.parametrize(
    ("states", "column", "message"),
    [
        (["no", "yes"], ["no", "?"], r"Row 1, column 'x': 'x' has no state '\?'. Its states are 'no', 'yes'"),
        (["AA", "aa"], ["AA", "Aa"], "Row 1, column 'x'.*could mean any of"),
        (2, [0, 0.5], "Row 1, column 'x'"),
        (sp.Intervals([0, 9]), [1, 10], "Row 1, column 'x': 10 is in no interval"),
    ],
)
def test_unknown_states(states, column, message):
    with pytest.raises(sp.UnknownNameError, match=message):
        positions(states, column)
    assert positions(states, column, unknown="blank") == [0, -1]


def test_numbers_that_could_be_read_two_ways(garden, saved):
    def depths(text, **options):
        return encode(csv_file(saved(text), **options), garden.variables).observed[:, 3].tolist()

    for mark in ".,":
        with pytest.raises(sp.EvidenceError, match=rf"row 2, column 'depth': '1\{mark}250' could be .*--decimal"):
            depths(f"depth;wet\n1{mark}250;no\n")
    assert depths("depth;wet\n1,250;no\n", decimal=",") == depths("depth,wet\n1.250,no\n") == [0]
    assert depths("depth;wet\n1,250;no\n1.250;no\n2,5;no\n") == [0, 2, 1]
    with pytest.raises(sp.EvidenceError, match=r"row 4, column 'depth': '2\.5' has a decimal point, but '1,5'"):
        depths("depth;wet\n1,5;no\n3,5;no\n2.5;no\n")


def test_headers(garden):
    coded = encode({" WET ": ["yes"], "storm": ["no"], "note": ["x"]}, garden.variables, columns={"storm": "rain"})
    assert coded.observed.tolist() == [[0, 1, -1, -1]]
    assert coded.observed.dtype == np.int32
    assert coded.has_column.tolist() == [True, True, False, False]
    with pytest.raises(sp.EvidenceError, match="No column of the table matches"):
        encode({"note": ["x"]}, garden.variables)
    with pytest.raises(sp.EvidenceError, match="'wet' and 'Wet' of the table both hold 'wet'"):
        encode({"wet": ["no"], "Wet": ["yes"]}, garden.variables)
    with pytest.raises(sp.UnknownNameError, match="no column 'storm'"):
        encode({"wet": ["no"]}, garden.variables, columns={"storm": "rain"})
    with pytest.raises(sp.EvidenceError, match="reset_index"):
        encode(pd.DataFrame({"wet": ["no"], "rain": ["no"]}).set_index("rain"), garden.variables)


@pytest.mark.parametrize("header", ["flod", "floods", "Flood?", "flood (yes/no)", "fl_ood", "folod"])
def test_a_near_miss_is_an_error_unless_it_is_explained(garden, header):
    table = {"wet": ["yes"], header: ["no"]}
    with pytest.raises(sp.EvidenceError, match="nearly matches the variable 'flood'"):
        encode(table, garden.variables)
    for options in ({"columns": {header: None}}, {"absent": ["flood"]}):
        assert encode(table, garden.variables, **options).observed.tolist() == [[-1, 1, -1, -1]]
    assert encode(table | {"flood": ["yes"]}, garden.variables).observed.tolist() == [[-1, 1, 1, -1]]


def test_weights(garden, saved):
    assert encode(saved("wet;n\nno;2,5\nyes;0\n"), garden.variables, weights="n").weights.tolist() == [2.5, 0]
    assert encode({"wet": ["no"]}, garden.variables, weights=[3]).weights.tolist() == [3]
    with pytest.raises(sp.EvidenceError, match="row 3, column 'n': A weight must"):
        encode(saved("wet,n\nno,2\nyes,-1\n"), garden.variables, weights="n")
    with pytest.raises(sp.EvidenceError, match="1 rows, but weights"):
        encode({"wet": ["no"]}, garden.variables, weights=[1, 2])
