import json

import numpy as np
import pytest
from formats.samples import factors_of, read_text

import sumprod as sp

# The example's labels are neither consecutive nor sorted, and its entries are sparse and out of order.
SPARSE = """\
# Two factors
2

2
8 4
3 2
3
5 0.5
1 2e0  # x8 = 1, x4 = 0
3 7

0


1
0 3
"""


def test_labels_order_and_missing_entries(tmp_path):
    graph = read_text(tmp_path / "a.fg", SPARSE)
    assert type(graph) is sp.FactorGraph and graph.variables == ["4", "8"]
    assert factors_of(graph) == [([1, 0], [[0, 7], [2, 0], [0, 0.5]]), ([], 3)]
    sp.write(graph, tmp_path / "b.fg.gz")
    again = sp.read(tmp_path / "b.fg.gz")
    assert again.variables == ["4", "8"] and factors_of(again) == factors_of(graph)


def test_writing_keeps_kinds_and_variables_with_no_factor(tmp_path):
    graph = sp.FactorGraph()
    graph.add_variable("alone", 3)
    x = graph.add_variables("x", 4, np.array([2, 3, 4, 2]))
    graph.add_factor(x[[2, 0, 1]], np.random.default_rng(0).random((4, 2, 3)))
    graph.add_factors([x[[0, 3]], x[[3, 0]]], sp.factors.Parity([True, False]))
    sp.write(graph, tmp_path / "a.fg")
    assert factors_of(sp.read(tmp_path / "a.fg")) == [*factors_of(graph), ([0], [1, 1, 1])]
    sp.write(sp.FactorGraph(), tmp_path / "empty.fg")
    assert sp.read(tmp_path / "empty.fg").variables == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8 4", "8 8", "line 4: Factor 0 has variable 8 twice"),
        ("8 4", "8 4.5", "line 5: 4.5 cannot be a variable's label"),
        ("3 2", "3 0", "line 6: Variable '4'"),
        ("3 2\n3", "3 2\n2.5", "line 7: 2.5 cannot be the number of entries"),
        ("3 2\n3", "3 2\n1e300", "ends before the 1e\\+300 entries of factor 0"),
        ("5 0.5", "6 0.5", "line 8: Factor 0 has the index 6, but its indices are 0 to 5"),
        ("3 7", "5 7", "line 10: Factor 0 has the index 5 twice"),
        ("3 7", "3 -7", "line 10: '-7' is negative"),
        ("3 7", "3 nan", "line 10: 'nan' is not a number"),
        ("0\n\n\n1", "1\n4\n3\n1", "line 14: Variable 4 has 3 states in factor 1, but 2 in factor 0"),
        ("0 3\n", "0 3\n1\n", "line 17: The file goes on"),
        ("factors\n2", "factors\n1000000000", "line 2: There are to be 1,000,000,000 factors"),
    ],
)
def test_damage_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(sp.FileError, match=message):
        read_text(tmp_path / "a.fg", SPARSE.replace(old, new))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(len(SPARSE) - 1):
        with pytest.raises(sp.FileError):
            read_text(tmp_path / "a.fg", SPARSE[:length])


@pytest.mark.parametrize(
    "text",
    ["1 61", "1  1 0 99999999 0", "1  2 0 1 9999 9999 0", f"1 60 {' '.join(map(str, range(60)))} {'9999999 ' * 60} 0"],
)
def test_limits(tmp_path, text):
    with pytest.raises(sp.TooLargeError, match="line 1"):
        read_text(tmp_path / "a.fg", text)


def test_libdai_files_survive_writing(data, tmp_path):
    paths = sorted((data / "libdai").glob("*.fg"))
    assert paths
    for path in paths:
        sp.write(sp.read(path), tmp_path / path.name)
        assert factors_of(sp.read(tmp_path / path.name)) == factors_of(sp.read(path))


def test_libdai_answers(data):
    posterior = sp.infer(sp.read(data / "libdai/testfast.fg")).marginals()
    published = json.loads((data / "libdai/testfast_reference.json").read_text())["methods"]["EXACT"]["marginals"]
    assert posterior.log_z == pytest.approx(14.32823328109158)
    assert posterior.to_numpy() == pytest.approx(np.ravel(published), abs=1e-4)
    # A Bayesian network sums to one only if the axes of its tables are read in the right order.
    assert sp.infer(sp.read(data / "libdai/alarm.fg")).log_z() == pytest.approx(0, abs=1e-2)
