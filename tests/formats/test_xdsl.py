import numpy as np
import pytest
from formats.samples import assert_same_network, read_text

import sumprod as sp

TEXT = """\
<smile version="1.0" id="clinic"><nodes>
<cpt id="a"><state id="a0"/><state id="a1"/><state id="a2"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
<noisymax id="fever"><state id="high"/><state id="mild"/><state id="none"/><parents>a</parents>
<strengths>1 2 0</strengths><parameters>0.5 0.25 0.25  0 0.5 0.5  0 0 1  0 0.5 0.5</parameters></noisymax>
<deterministic id="ill"><state id="no"/><state id="yes"/><parents>fever</parents>
<resultingstates>yes yes no</resultingstates></deterministic>
</nodes><extensions><genie name="Clinic"><submodel id="s"><name>Part</name>
<node id="a"><name>Cause</name><position>0 10 20 30</position><comment>x\\ny</comment></node>
</submodel></genie></extensions></smile>
"""
FEVER = [[0, 0.5, 0.5], [0.5, 0.375, 0.125], [0, 0.75, 0.25]]


def round_trip(net, path):
    sp.write(net, path)
    return sp.read(path)


def test_strengths_leak_and_submodels(tmp_path):
    net = read_text(tmp_path / "a.xdsl", TEXT)
    assert isinstance(net.factor("fever").kind, sp.factors.NoisyMax)
    assert isinstance(net.factor("ill").kind, sp.factors.Allowed)
    np.testing.assert_allclose(net.table("fever"), FEVER)
    assert net.table("ill").tolist() == [[0, 1], [0, 1], [1, 0]]
    assert (net.info("a"), net.info().title) == (("Cause", "x\ny", (10, 20)), "Clinic")


@pytest.mark.parametrize("method", ["exact", "bp", "enumerate"])
def test_engines_run_a_noisy_node(tmp_path, method):
    found = sp.infer(read_text(tmp_path / "a.xdsl", TEXT), method).marginals()["fever"].to_numpy()
    np.testing.assert_allclose(found, np.array([0.2, 0.3, 0.5]) @ FEVER, atol=1e-7)


def test_kinds_are_written_as_such(tmp_path):
    net = read_text(tmp_path / "a.xdsl", TEXT)
    assert_same_network(round_trip(net, tmp_path / "b.xdsl"), net)
    assert all(tag in (tmp_path / "b.xdsl").read_text() for tag in ("<noisymax", "<deterministic"))


def test_rising_levels_are_written_backwards_and_restored(tmp_path):
    net = sp.BayesianNetwork()
    net.add("a", ["no", "yes"], table=[0.9, 0.1])
    net.add("b", ["0", "a & b"], ["a"], sp.factors.NoisyOr(0.3, leak=0.1))
    net.add("c", 3, ["a", "b"], sp.factors.NoisyMax([[[1, 0, 0], [0.2, 0.5, 0.3]], [[0.5, 0.5, 0], [1, 0, 0]]]))
    net.add("d", 2, ["c"], [[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]])
    net.add("e", 2, ["a", "b"], sp.factors.And())
    # With no state that has no effect, this one can only be a table.
    net.add("f", 2, ["a"], sp.factors.NoisyMax([[[0.5, 0.5], [0.25, 0.75]]]))
    found = round_trip(net, tmp_path / "a.xdsl")
    assert_same_network(found, net)
    assert [type(found.factor(name).kind).__name__ for name in "bcef"] == ["NoisyOr", "NoisyMax", "Allowed", "NoneType"]
    # A program that ignores our properties sees the same distribution.
    text = (tmp_path / "a.xdsl").read_text().replace("sumprod_reversed", "other")
    theirs, ours = sp.infer(read_text(tmp_path / "b.xdsl", text)).marginals(), sp.infer(net).marginals()
    for name in net.variables:
        for state in net.states(name):
            assert theirs[name][state] == pytest.approx(ours[name][state])


@pytest.mark.parametrize("marker", ["sumprod_reversed", "other"])
def test_a_wide_noisy_or_is_never_expanded(tmp_path, marker):
    net = sp.BayesianNetwork()
    faults = net.add_variables("fault", shape=70, states=["no", "yes"])
    net.add_tables(faults, table=[0.99, 0.01])
    net.add("alarm", ["quiet", "ringing"], faults, sp.factors.NoisyOr(0.8, leak=0.001))
    sp.write(net, tmp_path / "a.xdsl")
    found = read_text(tmp_path / "b.xdsl", (tmp_path / "a.xdsl").read_text().replace("sumprod_reversed", marker))
    for method in ("exact", "bp"):
        assert sp.infer(found, method).marginals()["alarm"]["quiet"] == pytest.approx(0.999 * 0.992**70)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("cpt", "decision", "line 2: 'a' is a decision node"),
        ("deterministic", "utility", "line 5: 'ill' is a utility node"),
        ("deterministic", "equation", "line 5: 'ill' is an equation node"),
        ("noisymax", "noisyadder", "line 3: 'fever' is a noisy-adder node"),
        ("</nodes>", "</nodes><dynamic/>", "line 7: .*dynamic network"),
        ("1 2 0<", "1 1 0<", "line 3: The strengths of 'fever'"),
        ("  0 0.5 0.5<", "<", "line 3: .*12 numbers, not 9"),
        ("yes yes no", "yes maybe no", "line 6: 'ill' has no state 'maybe'"),
        ("yes yes no", "yes no", "line 6: 'ill' needs 3 resulting states"),
    ],
)
def test_refusals(tmp_path, old, new, words):
    with pytest.raises(sp.FileError, match=words):
        read_text(tmp_path / "a.xdsl", TEXT.replace(old, new))


def test_pyagrum_lists_parents_backwards(tmp_path):
    net = sp.BayesianNetwork()
    net.add("a", 1, table=[1])
    net.add("b", 2, table=[0.5, 0.5])
    net.add("c", 2, ["a", "b"], [[[0.1, 0.9], [0.2, 0.8]]])
    sp.write(net, tmp_path / "a.xdsl")
    text = (tmp_path / "a.xdsl").read_text()
    assert read_text(tmp_path / "b.xdsl", text.replace('app="sumprod"', 'app="aGrUM 3.3.1"')).parents("c") == ["b", "a"]
    with pytest.raises(sp.FileError, match=r"aGrUM 9\.0 writes is not known"):
        read_text(tmp_path / "b.xdsl", text.replace('app="sumprod"', 'app="aGrUM 9.0.0"'))


def test_a_public_noisy_or_agrees_with_its_expanded_twin(data):
    noisy, expanded = (sp.read(data / "formats" / "xdsl" / name) for name in ("CancerOR2.xdsl", "CancerOR2_CPT.xdsl"))
    assert noisy.states("LungCancer") == expanded.states("LungCancer")
    np.testing.assert_allclose(noisy.table("LungCancer"), expanded.table("LungCancer"), atol=1e-14)
