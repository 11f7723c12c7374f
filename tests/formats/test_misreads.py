"""Files that would load with wrong numbers or meanings are refused, or read as they now stand."""

import pytest

import sumprod as sp

NET = 'node a {states=("x" "y");} node b {states=("p" "q" "r");} potential(a){data=(1 1);} potential(b|a){data=%s;}'


@pytest.mark.parametrize("rows", ["((1 9)(2 8)(6 4))", "((1 9 0 0)(2 8))"])
def test_hugin_rows_must_match_their_brackets(tmp_path, rows):
    (tmp_path / "a.net").write_text(NET % rows)
    with pytest.raises(sp.FileError, match="'b' has 3 states, but a row"):
        sp.read(tmp_path / "a.net")
    (tmp_path / "a.net").write_text(NET % "(1 1 2 0 0 1)")
    assert sp.read(tmp_path / "a.net").table("b").tolist() == [[0.25, 0.25, 0.5], [0, 0, 1]]


def test_a_uai_file_in_pyagrums_order_is_refused(tmp_path):
    text = "BAYES 3 2 2 2 3\n1 0   # a\n1 1   # b\n3 0 1 2   # c\n2 .9 .1 2 .2 .8 8 1 0 1 0 0 1 0 1"
    (tmp_path / "a.uai").write_text(text)
    with pytest.raises(sp.FileError, match="pyAgrum"):
        sp.read(tmp_path / "a.uai")
    (tmp_path / "a.uai").write_text(text.replace("   # c", ""))
    assert sp.infer(sp.read(tmp_path / "a.uai")).marginals()["2"].values() == pytest.approx([0.9, 0.1])


def test_edges_do_not_outlive_their_states(tmp_path):
    net, path = sp.BayesianNetwork(), tmp_path / "a.xdsl"
    net.add("age", sp.Intervals([0, 30, 65], ["young", "old"]), table=[0.5, 0.5])
    sp.write(net, path)
    assert sp.read(path).intervals("age") == net.intervals("age")
    path.write_text(path.read_text().replace('id="young"', 'id="under18"'))
    assert (sp.read(path).states("age"), sp.read(path).intervals("age")) == (["under18", "old"], None)


def test_a_namespace_on_the_root_changes_nothing(tmp_path):
    net, path = sp.BayesianNetwork(), tmp_path / "a.xmlbif"
    net.add("a", 2, table=[0.25, 0.75])
    sp.write(net, path)
    path.write_text(path.read_text().replace("<BIF ", '<BIF xmlns="urn:example" '))
    assert sp.read(path).table("a").tolist() == [0.25, 0.75]
