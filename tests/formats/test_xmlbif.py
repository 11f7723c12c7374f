import numpy as np
import pytest
from formats.samples import assert_same_network, read_text

import sumprod as sp

NEW = """\
<?xml version="1.0" encoding="ISO-8859-1"?>
<BIF VERSION="0.3"><NETWORK><NAME>garden</NAME>
<VARIABLE TYPE="nature"><NAME>rain</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<VARIABLE><NAME>wet</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME><PROPERTY>position = (1, 2)</PROPERTY></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.8 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>wet</FOR><GIVEN>rain</GIVEN><TABLE>0.9 0.1 0.3 0.7</TABLE></DEFINITION>
</NETWORK></BIF>
"""
BODY = NEW.partition("\n")[2]


def test_the_child_changes_fastest(tmp_path):
    net = read_text(tmp_path / "a.xml", NEW)
    assert net.table("wet").tolist() == [[0.9, 0.1], [0.3, 0.7]]
    assert (net.name, net.info("wet").position) == ("garden", (1, 2))
    assert_same_network(read_text(tmp_path / "b.xml", NEW.lower()), net)


def test_in_the_dialect_of_javabayes_the_child_changes_slowest(tmp_path):
    text = BODY.replace(' VERSION="0.3"', "").replace("OUTCOME", "VALUE").replace("DEFINITION", "PROBABILITY")
    text = '<?XML VERSION="1.0"?>\n<!DOCTYPE BIF [\n<!ELEMENT BIF (NETWORK)*>]>\n' + text.replace("0.1 0.3", "0.3 0.1")
    assert_same_network(read_text(tmp_path / "old.xml", text), read_text(tmp_path / "new.xml", NEW))
    with pytest.raises(sp.FileError, match=r"line 8: There is no variable 'snow'"):
        read_text(tmp_path / "old.xml", text.replace("<GIVEN>rain", "<GIVEN>snow"))


def test_the_declared_encoding_is_used(tmp_path):
    (tmp_path / "a.xml").write_bytes(NEW.replace("wet", "mouillé").encode("latin-1"))
    assert sp.read(tmp_path / "a.xml").variables == ["rain", "mouillé"]


@pytest.mark.parametrize(
    ("doctype", "words"),
    [
        ('[<!ENTITY e "x">]', "line 1: .*entity 'e'"),
        ('[<!ENTITY e SYSTEM "other.txt">]', "line 1: .*entity 'e'"),
        ('[<!ENTITY % p "x">]', "line 1: .*entity 'p'"),
        ('SYSTEM "other.dtd"', "line 2: .*undefined entity"),
    ],
)
def test_entities_are_never_expanded(tmp_path, doctype, words):
    with pytest.raises(sp.FileError, match=words):
        read_text(tmp_path / "a.xml", f"<!DOCTYPE BIF {doctype}>\n" + BODY.replace("garden", "&e;"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("nature", "decision", "line 3: 'rain' is a decision node"),
        ("nature", "utility", "line 3: 'rain' is a utility node"),
        ("<NAME>wet</NAME>", "<NAME>wet</NAME><TYPE>continuous</TYPE>", "line 4: 'wet' is a continuous node"),
        ("<GIVEN>rain</GIVEN>", "<ENTRY/>", "line 6: <ENTRY> in the table of 'wet'"),
        ("<GIVEN>rain", "<GIVEN>wet", "line 6: .*'wet' twice"),
        ("<FOR>wet</FOR><GIVEN>rain</GIVEN>", "<FOR>rain</FOR>", "line 6: 'rain' already has a table"),
        ("<TABLE>0.8 0.2", "<GIVEN>wet</GIVEN><TABLE>1 0 0 1", "directed cycle"),
        ("0.3 0.7", "0.3 0.6", "line 6: .*'wet' given rain=yes sum to 0.9"),
        ("position = (1, 2)", "sumprod = [", "line 4: The property 'sumprod' is damaged"),
        ("BIF", "html", "line 2: XMLBIF begins with <BIF>"),
    ],
)
def test_refusals(tmp_path, old, new, words):
    with pytest.raises(sp.FileError, match=words):
        read_text(tmp_path / "a.xml", NEW.replace(old, new))


@pytest.mark.parametrize(("name", "twin"), [("ASIA.XML", "ASIA.BIF"), ("dog-problem.xml", "dog-problem.bif")])
def test_old_files_agree_with_their_twins(data, name, twin):
    net, other = sp.read(data / "formats" / "xmlbif" / name), sp.read(data / "formats" / "bif_old" / twin)
    for variable in range(len(other.variables)):
        assert np.array_equal(net.table(variable), other.table(variable))
