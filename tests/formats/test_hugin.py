import math

import pytest
from formats.samples import assert_same_network, read_text

import sumprod as sp

TEXT = """\
net { label = "A garden"; }  % A comment with a " and a {
node rain { states = ("no" "100% {yes};"); label = "Rain"; HR_Desc = "a\\nb"; position = (1 2); }
discrete node depth { states = ("" ""); subtype = interval; state_values = (0 5 infinity); }
potential (rain) { data = (10 30); experience = 40; }
potential (depth | rain) {
    data = ((0.9 0.1)   % rain=no; (1)
            (1 1));
}
"""


def test_counts_strings_and_intervals(tmp_path):
    net = read_text(tmp_path / "a.net", TEXT)
    assert net.table("rain").tolist() == [0.25, 0.75]
    assert net.table("depth").tolist() == [[0.9, 0.1], [0.5, 0.5]]
    assert (net.states("rain"), net.info("rain")) == (["no", "100% {yes};"], ("Rain", "a\nb", (1, 2)))
    assert (net.intervals("depth").edges, net.info().title) == ((0, 5, math.inf), "A garden")
    shouted = TEXT.replace("node", "NODE").replace("data", "DATA").replace("potential", "Potential")
    assert_same_network(read_text(tmp_path / "b.net", shouted), net)


def test_a_class_with_no_instances_is_a_network(tmp_path):
    net = read_text(tmp_path / "a.net", "class garden {\n inputs = ();\n" + TEXT.partition("\n")[2] + "}")
    assert (net.name, list(net.variables)) == ("garden", ["rain", "depth"])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("discrete node", "continuous node", "line 3: 'depth' is a continuous node"),
        ("discrete node", "decision", "line 3: 'depth' is a decision node"),
        ("discrete node", "utility", "line 3: 'depth' is a utility node"),
        ("discrete node depth", "instance part : Pump (a = b; c = d)", "line 3: 'part' is an instance of .*'Pump'"),
        ("experience = 40", "model_data = (if (a == 1, 2, 3))", "line 4: .*'rain' is given by expressions"),
        ("data = (10 30);", "", "line 4: .*'rain' has no 'data'"),
        ("(10 30);", "(10 30)", "line 4: Expected 'name = value;'"),
        ("(1 1));", "(1 1);", "line 5: The brackets"),
        ("0 5 infinity", "0 5", "line 3: 'depth' has 2 states, but values for 1"),
        ("depth | rain", "depth | snow", "no variable 'snow'"),
    ],
)
def test_refusals(tmp_path, old, new, words):
    with pytest.raises(sp.FileError, match=words):
        read_text(tmp_path / "a.net", TEXT.replace(old, new))
