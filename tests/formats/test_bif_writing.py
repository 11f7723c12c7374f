import math

import numpy as np
import pytest
from formats.samples import CROP_BIF, assert_same_network, read_text

import sumprod as sp

AWKWARD = [
    *["two words", " padded ", "a,b", "(x)", "{y}", "a|b", "semi;colon", 'say "hi"', '"0', "back\\slash\\"],
    *[
        "a\\nb",
        "\\x3b",
        "line\nbreak",
        "\r",
        "tab\t",
        "//",
        "/* x */",
        "http://a",
        "table",
        "default",
        "property",
    ],
    *["variable", "수확", "\ufeff", "\u2028", "\x00", ">=7.5", "x[0]", "-1", "unknown"],
]


def round_trip(net, folder):
    sp.write(net, folder / "out.bif")
    return sp.read(folder / "out.bif")


def test_the_text_is_in_bnlearns_dialect(tmp_path):
    sp.write(read_text(tmp_path / "in.bif", CROP_BIF), tmp_path / "out.bif")
    assert sorted((tmp_path / "out.bif").read_text().splitlines()) == sorted(CROP_BIF.splitlines())


def test_awkward_names_and_every_digit_survive(tmp_path):
    generator, net = np.random.default_rng(0), sp.BayesianNetwork('my "best" net')
    net.set_info(title="", comment="first line\nsecond; {line}")
    for number, name in enumerate(AWKWARD):
        parents = AWKWARD[max(0, number - 2) : number]
        table = generator.dirichlet([0.05] * 3, size=[3] * len(parents))
        net.add(name, [name, "", AWKWARD[number - 1]], parents, table)
        net.set_info(name, title=name, comment=f"about {name}", position=(number / 7, -1e-7))
    assert_same_network(round_trip(net, tmp_path), net)


def test_intervals_survive(tmp_path):
    net = sp.BayesianNetwork()
    net.add("age", sp.Intervals([0, 0.1, math.inf]), table=[0.4, 0.6])
    net.add("size", sp.Intervals([-math.inf, 1e22, 2e22], ["small", "big"]), ["age"], np.eye(2))
    net.add("plain", ["small", "big"], table=[0.5, 0.5])
    found = round_trip(net, tmp_path)
    assert_same_network(found, net)
    assert found.intervals("age").edges == (0, 0.1, math.inf)
    assert found.intervals("size").edges == (-math.inf, 1e22, 2e22)
    assert found.intervals("plain") is None


def test_bulk_variables_and_shared_tables(tmp_path):
    net = sp.BayesianNetwork()
    x = net.add_variables("x", (2, 2), 2).ravel()
    net.add_tables(x[1:], x[:-1], [[0.9, 0.1], [0.3, 0.7]])
    net.add_table(x[0], table=[0.5, 0.5])
    assert_same_network(round_trip(net, tmp_path), net)


def test_what_bif_cannot_hold_is_refused(tmp_path):
    graph, structure = sp.MarkovNetwork(), sp.BayesianNetwork()
    graph.add_variable("a", 2)
    structure.add("a", 2)
    for model, words in [(graph, "only Bayesian"), (structure, "no table"), (sp.BayesianNetwork(), "no var")]:
        with pytest.raises(sp.SumprodError, match=words):
            sp.write(model, tmp_path / "out.bif")
    assert not list(tmp_path.iterdir())


def test_public_networks_round_trip(data, tmp_path):
    paths = [*(data / "networks").glob("*.bif.gz"), data / "formats" / "bif_old" / "ALARM.BIF"]
    assert len(paths) == 21
    for path in paths:
        net = sp.read(path)
        assert_same_network(round_trip(net, tmp_path), net)
