import gzip
import random
import re

import numpy as np
import pytest
from formats.samples import CROP_BIF, CROP_TABLE, read_text

import sumprod as sp

ROWS = CROP_BIF[CROP_BIF.index("  (dry, low)") : -2]


@pytest.fixture
def read(tmp_path):
    return lambda text: read_text(tmp_path / "model.bif", text)


def quote_names(text):
    return re.sub(r"\b(soil|sun|crop|dry|wet|low|mid|high|poor|good)\b", r'"\1"', text)


SPELLINGS = {
    "clean": CROP_BIF,
    "mark and CRLF": "\ufeff" + CROP_BIF.replace("\n", "\r\n"),
    "CR with comments": CROP_BIF.replace("\n", " // note\r"),
    "one line": CROP_BIF.replace("\n", " "),
    "no spaces": re.sub(r"\s*([{}()\[\],;|])\s*", r"\1", CROP_BIF),
    "tabs": CROP_BIF.replace(" ", "\t"),
    "no-break spaces": CROP_BIF.replace(" ", "\u00a0"),
    "a word a line": CROP_BIF.replace(" ", "\n"),
    "no commas": CROP_BIF.replace(",", "").replace("|", ""),
    "capitals": re.sub("network|variable|type|discrete|probability|table", lambda m: m[0].upper(), CROP_BIF),
    "labels in capitals": CROP_BIF.replace("(dry,", "(DRY,").replace("| soil", "| Soil"),
    "quoted": quote_names(CROP_BIF),
    "tables first": CROP_BIF[CROP_BIF.index("probability") :] + CROP_BIF[: CROP_BIF.index("probability")],
    "no network": CROP_BIF.removeprefix("network farm {\n}\n"),
    "spare semicolons": CROP_BIF.replace("}\n", "};\n"),
    "no last semicolon": CROP_BIF.replace(";\n}", "\n}"),
    "comments": CROP_BIF.replace("0.5, 0.5", '0.5, /* "} ;\n */ 0.5').replace("{\n", '{ // {"\n'),
    "default": CROP_BIF.replace("(dry, mid)", "default"),
    "default for a root": CROP_BIF.replace("table", "default"),
    "flat table": CROP_BIF.replace(ROWS, "table .9 .6 .75 .5 .05 .2 .1 .4 .25 .5 .95 .8;"),
    "properties": CROP_BIF.replace("{\n", '{\n property a = "x; }"; property b http://c.d/e;\n property f\n'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_network(read, spelling):
    net = read(SPELLINGS[spelling])
    assert isinstance(net, sp.BayesianNetwork)
    assert net.variables == ["soil", "sun", "crop"]
    assert net.states("sun") == ["low", "mid", "high"]
    assert net.parents("crop") == ["soil", "sun"]
    assert net.table("sun").tolist() == [0.2, 0.5, 0.3]
    assert net.table("crop").tolist() == CROP_TABLE
    for group in net.factors:
        assert group.scopes.dtype == np.int32 and not group.scopes.flags.writeable
        assert group.numbers.values.flags.c_contiguous and not group.numbers.values.flags.writeable


@pytest.mark.parametrize("name", ["very low", "property", "table", "<5", "a/b", "x[1]"])
def test_bare_states_may_be_unusual(read, name):
    net = read(CROP_BIF.replace("low", name))
    assert net.states("sun")[0] == name
    assert net.table("crop").tolist() == CROP_TABLE


def test_rows_near_one_are_rescaled(read):
    net = read(CROP_BIF.replace("0.2, 0.5, 0.3", "0.33, 0.33, 0.33"))
    assert net.table("sun") == pytest.approx([1 / 3] * 3, abs=1e-15)


@pytest.mark.parametrize("line", ['property "position = (3, 4.5)" ;', "PROPERTY Position=(3,4.5);"])
def test_positions(read, line):
    net = read(CROP_BIF.replace("wet };", "wet };" + line))
    assert net.info("soil").position == (3, 4.5)
    assert net.info("sun").position is None


DAMAGE = [
    ("  (wet, mid) 0.05, 0.95;\n", "", 18, "no row for 'crop' given soil=wet, sun=mid"),
    ("(wet, mid)", "(wet, low)", 22, "soil=wet, sun=low is also on line 20"),
    ("(wet, mid)", "(wet, dim)", 22, "no state 'dim'. Its states are 'low', 'mid', 'high'"),
    ("(wet, mid)", "(wet)", 22, "each of its 2 parents"),
    ("0.05, 0.95", "0.05, 0.95, 0", 22, "sun=mid, there must be 2 numbers, not more"),
    ("0.05, 0.95", "0,05, 0,95", 22, "there must be 2 numbers"),
    ("0.5, 0.5;\n  (dry, mid)", "0.5;\n  (dry, mid) 0.5,", 21, "there must be 2 numbers"),
    ("0.05, 0.95;", "0.05, 0.95", 22, "semicolon"),
    ("0.05, 0.95", "nan, 0.95", 22, "'nan' is not a number"),
    ("0.05, 0.95", "O.05, 0.95", 22, "'O.05' is not a number"),
    ("0.05, 0.95", "-0.05, 1.05", 22, "'-0.05' is negative"),
    ("0.05, 0.95", "1e-400, 1", 22, "beyond the range"),
    ("0.05, 0.95", "0.05, 0.65", 22, "'crop' given soil=wet, sun=mid sum to 0.7"),
    ("0.05, 0.95", "1e308, 1e308", 22, "sum to inf"),
    ("(wet, mid) 0.05, 0.95", "default 0.5, 0.1", 22, "'crop' by default sum to 0.6"),
    ("(wet, mid)", "property function max;\n(wet, mid)", 22, "property function max"),
    (ROWS, "table 0.5, 0.5;", 19, "needs 12 numbers, but has 2"),
    ("[ 3 ]", "[ 4 ]", 7, "declared with 4 states, but lists 3"),
    ("[ 3 ]", "[ 2 ]", 7, "lists more"),
    ("mid, high }", "mid, mid }", 6, "'mid' twice"),
    ("discrete [ 3 ]", "continuous", 7, "type continuous"),
    ("variable sun", "variable soil", 6, "already a variable called 'soil'"),
    ("variable sun", "varaible sun", 6, "found 'varaible sun {'"),
    ("variable sun", 'variable "sun', 6, "not closed"),
    ("variable sun", "/* variable sun", 6, "never closed"),
    ("high };\n}", "high };\n", 6, "brace"),
    ("0.7;\n}", "0.7;\n", 15, "closing brace"),
    ("( sun )", "( soil )", 15, "already has a table, on line 12"),
    ("( sun )", "( sum )", 15, "Did you mean 'sun'?"),
    ("| soil, sun", "| soil, soil", 18, "names 'soil' twice"),
    ("crop | soil,", "crop, soil |", 18, "for one variable"),
    ("( sun ) {\n  table", "( sun | crop ) {\n  default", 15, "cycle: sun -> crop -> sun"),
    ("probability ( sun ) {\n  table 0.2, 0.5, 0.3;\n}\n", "", 6, "'sun' has no probability block"),
    ("0.8;\n}\n", "0.8;\n}\nthe end", 26, "found 'the end'"),
    ("0.8;\n}\n", "0.8;\n}\n" + CROP_BIF, 26, "one network"),
    ("0.8;\n}\n", "0.", 24, "ends inside"),
    (CROP_BIF, "", 1, "no variable"),
]


@pytest.mark.parametrize(("old", "new", "line", "words"), DAMAGE, ids=[case[-1] for case in DAMAGE])
def test_damage_is_named_with_its_line(read, old, new, line, words):
    assert old in CROP_BIF
    with pytest.raises(sp.FileError) as caught:
        read(CROP_BIF.replace(old, new))
    assert f"model.bif, line {line}: " in str(caught.value)
    assert words in str(caught.value)


def test_comments_do_not_move_line_numbers(read):
    with pytest.raises(sp.FileError, match="line 24: "):
        read("/* one\r\ntwo */ // three\r\n" + CROP_BIF.replace("0.95", "x"))


def test_no_truncation_loads(read):
    for length in range(len(CROP_BIF.rstrip())):
        with pytest.raises(sp.FileError, match=r"line \d+"):
            read(CROP_BIF[:length])


def test_random_damage_never_crashes(read):
    generator, pieces = random.Random(0), [*'{}()[];,|"/*-e0 \n', "default ", "table ", "property ", "-1", ""]
    for _ in range(1500):
        text = generator.choice([CROP_BIF, SPELLINGS["quoted"], SPELLINGS["default"]])
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(text))
            text = text[:place] + generator.choice(pieces) + text[place + generator.randint(0, 2) :]
        try:
            net = read(text)
        except sp.FileError as error:
            assert ", line " in str(error)
        else:
            assert all(np.allclose(net.table(name).sum(axis=-1), 1) for name in net.variables)


@pytest.mark.parametrize("unit", [" ", "{", "(", ";", '"\\', "/*", "a", "property ", "variable a {", "-0"])
@pytest.mark.parametrize("after", ["", "variable soil {", "probability ( crop | soil, sun ) {", "table 0.3"])
def test_long_runs_of_junk_are_read_in_one_pass(read, unit, after):
    """A pattern that backtracked would take minutes over these."""
    place = CROP_BIF.index(after) + len(after)
    with pytest.raises(sp.FileError):
        read(CROP_BIF[:place] + unit * 100_000 + " ; ? ? ? " + CROP_BIF[place:])


def wide_family(parents, rows):
    names = [f"p{number}" for number in range(parents)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}\n" for name in [*names, "c"])
    text += "".join(f"probability ( {name} ) {{ table 0.5, 0.5; }}\n" for name in names)
    return text + f"probability ( c | {', '.join(names)} ) {{ {rows} }}"


def test_sizes_are_refused_before_they_are_allocated(read):
    with pytest.raises(sp.TooLargeError, match=r"line 82: .* 2,199,023,255,552 numbers"):
        read(wide_family(40, "default 0.5, 0.5;"))
    with pytest.raises(sp.TooLargeError, match="too many parents"):
        read(wide_family(70, "default 0.5, 0.5;"))
    with pytest.raises(sp.FileError, match="no row for 'c' given p0=a"):
        read(wide_family(59, ""))
    with pytest.raises(sp.FileError, match="needs 1,152,921,504,606,846,976 numbers"):
        read(wide_family(59, "table 0.5, 0.5;"))
    with pytest.raises(sp.TooLargeError, match="line 6: 'sun' has 1,000,000,000,000 states"):
        read(CROP_BIF.replace("[ 3 ]", "[ 1000000000000 ]"))


def test_javabayes_files(data):
    folder = data / "formats" / "bif_old"
    sizes = {path.name: len(sp.read(path).variables) for path in folder.iterdir() if path.stem != "carpo"}
    assert sizes == {"ALARM.BIF": 37, "ASIA.BIF": 8, "car-starts.bif": 18, "dog-problem.bif": 5}
    dog = sp.read(folder / "dog-problem.bif")
    assert dog.name == "Dog_Problem" and dog.info("light_on").position == (73, 165)
    assert dog.parents("dog_out") == ["bowel_problem", "family_out"]
    assert dog.table("dog_out")[..., 0].tolist() == [[0.99, 0.97], [0.9, 0.3]]
    with pytest.raises(sp.FileError, match="property function max"):
        sp.read(folder / "carpo.bif")


@pytest.mark.parametrize("name", ["alarm", "child", "insurance", "hepar2"])
def test_public_networks_agree_with_a_reading_line_by_line(data, name):
    path = data / "networks" / f"{name}.bif.gz"
    net, rows = sp.read(path), 0
    for line in gzip.decompress(path.read_bytes()).decode().splitlines():
        if line.startswith("probability"):
            child, *parents = re.findall(r"\w+", line)[1:]
            assert net.parents(child) == parents
        elif line.startswith(("  (", "  table")):
            label, numbers = line.strip(" (;").split(") " if parents else " ", 1)
            place = tuple(net.states(p).index(s) for p, s in zip(parents, label.split(", "), strict=False))
            row = np.array(numbers.split(", "), float)
            assert net.table(child)[place] == pytest.approx(row / row.sum(), abs=1e-15)
            rows += 1
    assert rows == sum(net.table(each)[..., 0].size for each in net.variables)
