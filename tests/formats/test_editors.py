"""What XMLBIF, Hugin NET and XDSL have in common."""

import math
import warnings

import numpy as np
import pytest
from formats.samples import CROP_BIF, assert_same_network, read_text

import sumprod as sp

NAMES = [
    *["비", "눈", "(0, 5]", "a & b", "a_b", "table", "node", "data", "0", "<x>", "]]>", " padded ", "padded", "100%"],
    *['say "hi"', "back\\", "a\\nb", "a\nb", "a\rb", "a\tb", "semi;colon", "{y}", "a = b", "nul\x00", "unknown"],
]


@pytest.fixture(params=[".xmlbif", ".net", ".xdsl"])
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


@pytest.fixture
def crop(tmp_path):
    return read_text(tmp_path / "crop.bif", CROP_BIF)


@pytest.fixture
def gum():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("pyagrum")


def round_trip(net, path):
    sp.write(net, path)
    return sp.read(path)


def awkward_network():
    net, generator = sp.BayesianNetwork("a <b> & 비"), np.random.default_rng(0)
    net.set_info(title="unknown", comment="one\ntwo \\n", position=(1, 2))
    for place, name in enumerate(NAMES):
        states = [name, NAMES[place - 1], ""]
        net.add(name, states, NAMES[place - 1 : place], generator.dirichlet([1, 1, 1], size=(3,) * (place > 0)))
        if place % 2:
            net.set_info(name, title=f"{name}", comment=f" {name}\n", position=(place / 3, -place))
    net.add("age", sp.Intervals([-math.inf, 0.1, 30, math.inf]), table=[0.4, 0.6, 5e-324])
    return net


def assert_agrees_with_agrum(net, theirs, tolerance):
    assert theirs.size() == len(net.variables)
    for name in net.variables:
        own = name if name in theirs.names() else net.info(name).title
        scope = [each if each in theirs.names() else net.info(each).title for each in [*net.parents(name), name]]
        table = theirs.cpt(own).reorganize(scope[::-1]).toarray()
        np.testing.assert_allclose(net.table(name), table / table.sum(axis=-1, keepdims=True), atol=tolerance)


def test_awkward_names_and_info_survive(path):
    net = awkward_network()
    found = round_trip(net, path)
    assert_same_network(found, net)
    assert found.intervals("age").edges == net.intervals("age").edges


def test_children_before_parents_and_bulk_groups_survive(path):
    net = sp.BayesianNetwork()
    x = net.add_variables("x", shape=3, states=2)
    net.add_tables(x[:2], x[1:], [[0.9, 0.1], [0.3, 0.7]])
    net.add_table(x[2], table=[0.5, 0.5])
    assert_same_network(round_trip(net, path), net)


@pytest.mark.parametrize("suffix", [".bifxml", ".net"])
def test_agrum_reads_what_we_write(gum, crop, tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    sp.write(crop, path)
    assert_agrees_with_agrum(crop, gum.loadBN(str(path)), 1e-7)
    sp.write(awkward_network(), path)
    assert gum.loadBN(str(path)).sizeArcs() == len(NAMES) - 1


def test_we_read_what_agrum_writes(gum, path):
    path = path.with_suffix(".bifxml") if path.suffix == ".xmlbif" else path
    theirs = gum.fastBN("a{x|y}->b[3]<-c[0,1.5,3,4,5]")
    gum.saveBN(theirs, str(path))
    assert_agrees_with_agrum(sp.read(path), theirs, 1e-5)


def test_windows_files_read_like_clean_ones(crop, path):
    sp.write(crop, path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_network(sp.read(path), crop)


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("0.05", "12 numbers, not 11"),
        ("0.05 nan", "'nan' is not a number"),
        ("-1 0.95", "negative"),
        ("0 0", "sum to 0"),
    ],
)
def test_damaged_numbers_are_named_with_their_line(crop, path, new, words):
    sp.write(crop, path)
    with pytest.raises(sp.FileError, match=rf"line \d\d: .*'crop'.*{words}"):
        read_text(path, path.read_text().replace("0.05 0.95", new))


def test_a_file_that_is_cut_short_is_refused(crop, path):
    sp.write(crop, path)
    text = path.read_text().rstrip()
    for stop in range(0, len(text), 7):
        with pytest.raises(sp.FileError, match="line"):
            read_text(path, text[:stop])


def test_an_edit_in_another_program_outranks_the_note(path):
    net = sp.BayesianNetwork()
    net.add("v", [" on", "off"], table=[0.5, 0.5])
    sp.write(net, path)
    text = path.read_text().replace(">off<", ">idle<").replace('"off"', '"idle"', path.suffix != ".xmlbif")
    assert read_text(path, text).states("v")[1] == "idle"


def test_other_models_are_refused(path):
    with pytest.raises(sp.FileError, match="only Bayesian networks"):
        sp.write(sp.FactorGraph(), path)


def test_public_networks_survive(data, path):
    paths = list((data / "networks").glob("*.bif.gz"))
    assert len(paths) == 20
    for each in paths:
        net = sp.read(each)
        assert_same_network(round_trip(net, path), net)


def test_public_files_load_and_survive(data, path):
    paths = [each for folder in ("net", "xdsl", "xmlbif") for each in (data / "formats" / folder).iterdir()]
    assert len(paths) == 15
    for each in paths:
        net = sp.read(each)
        assert_same_network(round_trip(net, path), net)


@pytest.mark.parametrize(
    "name",
    [
        *["net/alarm.net", "net/asia.net", "net/test1.net", "net/test2.net", "net/HuginCajaMarDefaulterPredictor.net"],
        *["xdsl/sample_bn.xdsl", "xmlbif/alarm.bifxml", "xmlbif/dog.bifxml"],
    ],
)
def test_public_files_agree_with_agrum(gum, data, name):
    path = data / "formats" / name
    assert_agrees_with_agrum(sp.read(path), gum.loadBN(str(path)), 1e-6)


def assert_agrees_with_pgmpy(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        readers = pytest.importorskip("pgmpy.readwrite")
        theirs = (readers.XDSLReader if path.suffix == ".xdsl" else readers.XMLBIFReader)(str(path)).get_model()
    net = sp.read(path)
    for name in net.variables:
        assert theirs.get_cpds(name).variables == [name, *net.parents(name)]
        np.testing.assert_allclose(np.moveaxis(theirs.get_cpds(name).values, 0, -1), net.table(name), atol=1e-12)


@pytest.mark.parametrize("suffix", [".xmlbif", ".xdsl"])
def test_pgmpy_reads_what_we_write(crop, tmp_path, suffix):
    sp.write(crop, tmp_path / f"model{suffix}")
    assert_agrees_with_pgmpy(tmp_path / f"model{suffix}")
    crop.set_info("crop", comment="yield = soil + sun")
    sp.write(crop, tmp_path / f"model{suffix}")
    assert_agrees_with_pgmpy(tmp_path / f"model{suffix}")


@pytest.mark.parametrize("name", ["xdsl/CancerOR2_CPT.xdsl", "xmlbif/asia_v03.xml"])
def test_public_files_agree_with_pgmpy(data, name):
    assert_agrees_with_pgmpy(data / "formats" / name)
