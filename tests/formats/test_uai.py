import gzip
import math
import random

import numpy as np
import pytest
from formats.samples import CROP_BIF, factors_of, read_text

import sumprod as sp
from sumprod.formats.contents import MOST_SINGLE_FACTORS

MARKOV = """\
MARKOV
3
2 3 1
4
2 1 0
0
2 2 0
2 1 0

6
1 2 3 4 5 6
1
7
2
8 9
6
0 1e-300 1e300 0.5 .25 1E+2
"""
FACTORS = [
    ([1, 0], [[1, 2], [3, 4], [5, 6]]),
    ([], 7),
    ([2, 0], [[8, 9]]),
    ([1, 0], [[0, 1e-300], [1e300, 0.5], [0.25, 100]]),
]


@pytest.fixture
def read(tmp_path):
    return lambda text: read_text(tmp_path / "model.uai", text)


@pytest.mark.parametrize(
    "text",
    [
        MARKOV,
        "\ufeff\r\n" + MARKOV.replace("\n", " \r\n"),
        MARKOV.lower().replace("\n", "\t").strip(),
        "# made by hand\r" + MARKOV.replace("\n", " # 1 2\r"),
    ],
)
def test_factors_keep_their_order_and_stay_distinct(read, text):
    model = read(text)
    assert type(model) is sp.MarkovNetwork
    assert model.variables == ["0", "1", "2"] and model.states("1") == ["0", "1", "2"]
    assert factors_of(model) == FACTORS
    assert not any(group.bulk for group in model.factors)


def test_bayes_rows_near_one_are_rescaled(read):
    net = read("BAYES 2 2 2 2  2 1 0  1 1  4 .9 .1 .2 .8  2 .33 .66")
    assert type(net) is sp.BayesianNetwork
    assert net.parents("0") == ["1"] and net.table("0").tolist() == [[0.9, 0.1], [0.2, 0.8]]
    assert net.table("1") == pytest.approx([1 / 3, 2 / 3], abs=1e-15)


@pytest.mark.parametrize(
    "rest",
    [
        "2  1 0  1 1  2 .5 .49  2 .5 .4",
        "2  1 0  1 0  2 .5 .49  2 .5 .5",
        "2  1 0  0  2 .5 .49  1 1",
        "1  1 0  2 .5 .49",
        "2  2 1 0  2 0 1  4 .5 .49 1 0  4 1 0 0 1",
    ],
    ids=["a row is off", "two tables", "an empty scope", "no table", "a cycle"],
)
def test_other_bayes_files_are_factor_graphs_as_written(read, rest):
    model = read(f"BAYES 2 2 2 {rest}")
    assert type(model) is sp.FactorGraph
    assert model.table(model.factors[0]).ravel()[:2].tolist() == [0.5, 0.49]


DAMAGE = [
    ("MARKOV", "MRF", 1, "MARKOV or BAYES"),
    (MARKOV, "", 1, "has nothing"),
    ("MARKOV\n3", "MARKOV\n1000000000000", 2, "1,000,000,000,000 variables"),
    ("2 3 1\n4", "2 3 1\n1000000000000", 4, "1,000,000,000,000 factors"),
    ("2 3 1", "2 0 1", 3, "at least one state"),
    ("2 3 1", "2 2.5 1", 3, "2.5 cannot be a number of states"),
    ("2 2 0", "1.5 2 0", 7, "1.5 cannot be"),
    ("2 2 0", "2 3 0", 7, "variables are 0 to 2"),
    ("2 2 0", "2 0 0", 7, "variable 0 twice"),
    ("\n6\n1 2", "\n1000000000000\n1 2", 10, "1,000,000,000,000 entries, but its scope needs 6"),
    ("4 5 6", "4 5", 13, "too short or too long"),
    ("8 9", "8 -9", 15, "'-9' is negative"),
    ("8 9", "8 NaN", 15, "'NaN' is not a number"),
    ("8 9", "8 0,9", 15, "'0,9' is not a number"),
    ("1e300", "1e400", 17, "beyond the range"),
    ("1e-300", "1e-400", 17, "beyond the range"),
    (" 1E+2\n", "", 17, "ends before the table of factor 3"),
    ("1E+2\n", "1E+2\n\n5", 19, "goes on after"),
]


@pytest.mark.parametrize(("old", "new", "line", "words"), DAMAGE, ids=[case[-1] for case in DAMAGE])
def test_damage_is_named_with_its_line(read, old, new, line, words):
    assert old in MARKOV
    with pytest.raises(sp.FileError) as caught:
        read(MARKOV.replace(old, new))
    assert f"model.uai, line {line}: " in str(caught.value)
    assert words in str(caught.value)


def test_sizes_are_refused_before_they_are_allocated(read):
    with pytest.raises(sp.FileError, match="of 1,000,000,000,000 entries"):
        read("MARKOV 2 1000000 1000000 1 2 0 1 1000000000000 1 1")
    with pytest.raises(sp.FileError, match="needs inf"):
        read(f"MARKOV 60 {'9000000 ' * 60} 1 60 {' '.join(map(str, range(60)))} 1 1")
    with pytest.raises(sp.TooLargeError, match=r"line 2: .* 1,000,000,000,000 states"):
        read("MARKOV 1\n1000000000000 0")
    with pytest.raises(sp.TooLargeError, match="Factor 0 has 61 variables"):
        read("MARKOV 1 2 1 61 0")


def test_a_line_is_found_deep_in_a_long_file(read):
    with pytest.raises(sp.FileError, match="line 90002: 'x'"):
        read("MARKOV 1 100000 1 1 0 100000\n" + "0.5\n" * 90_000 + "x\n" + "0.5\n" * 9_999)


def test_truncation_and_random_damage_never_crash(read):
    words, generator = MARKOV.split(), random.Random(0)
    for length in range(len(words)):
        with pytest.raises(sp.FileError, match="line 1: "):
            read(" ".join(words[:length]))
    for _ in range(600):
        changed = [generator.choice(["MARKOV", "BAYES"]), *words[1:]]
        changed[generator.randrange(len(words))] = generator.choice(["", "0", "1", "2", "3 3", "1e300", ".5"])
        try:
            read(" ".join(changed))
        except (sp.FileError, sp.TooLargeError) as error:
            assert "line 1: " in str(error)


def round_trip(model, folder):
    sp.write(model, folder / "out.uai")
    return sp.read(folder / "out.uai")


def test_round_trips(read, tmp_path):
    assert factors_of(round_trip(read(MARKOV), tmp_path)) == FACTORS
    net = read_text(tmp_path / "in.bif", CROP_BIF)
    found = round_trip(net, tmp_path)
    assert type(found) is sp.BayesianNetwork and factors_of(found) == factors_of(net)
    assert len(round_trip(sp.FactorGraph(), tmp_path).variables) == 0


def test_runs_of_one_shape_in_a_large_file_become_groups(tmp_path):
    generator, graph, count = np.random.default_rng(0), sp.FactorGraph(), MOST_SINGLE_FACTORS // 2
    x, y = graph.add_variables("x", count, 2), graph.add_variables("y", count, 3)
    graph.add_factors(np.stack([x, y], axis=1), generator.random((count, 2, 3)))
    graph.add_factors(np.stack([y, x], axis=1), generator.random((3, 2)))
    graph.add_factor([], 2.0)
    graph.add_factor([], 3.0)
    graph.add_factor(x[:17], generator.random([2] * 17))
    found = round_trip(graph, tmp_path)
    assert [len(group) for group in found.factors] == [count, count, 2, 1]
    assert factors_of(found) == factors_of(graph)


def test_a_large_bayesian_network(tmp_path):
    net = sp.BayesianNetwork()
    x = net.add_variables("x", MOST_SINGLE_FACTORS + 1, 2)
    net.add_table(x[0], table=[0.5, 0.5])
    net.add_tables(x[1:], x[:-1], [[0.9, 0.1], [0.3, 0.7]])
    found = round_trip(net, tmp_path)
    assert found.parents("77") == ["76"] and found.table("77").tolist() == [[0.9, 0.1], [0.3, 0.7]]


@pytest.mark.parametrize("log", [-800, -720, 710])
def test_logs_beyond_the_range_of_floats_are_refused(tmp_path, log):
    graph = sp.FactorGraph()
    graph.add_variable("a", 2)
    graph.add_factor(["a"], log_table=[-math.inf, 0])
    assert factors_of(round_trip(graph, tmp_path)) == [([0], [0, 1])]
    graph.add_factor(["a"], log_table=[log, 0], name="steep")
    with pytest.raises(sp.FileError, match=f"'steep'.* log potential {log}"):
        sp.write(graph, tmp_path / "out.uai")


def test_every_public_file_loads_with_its_evidence(data):
    paths = [*data.glob("uai/*/*.uai"), *data.glob("uai/*/*.uai.gz")]
    assert len(paths) == 70
    for path in paths:
        model = sp.read(path)
        words = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).split()
        variables = int(words[1])
        assert model.variables.counts.tolist() == list(map(int, words[2 : 2 + variables]))
        assert model.factor_count == int(words[2 + variables])
        last = model.table(model.factors[-1][-1]).ravel()
        assert last == pytest.approx(list(map(float, words[-last.size :])), rel=1e-5)
        evidence = path.with_suffix(".evid")
        numbers = evidence.read_text().split()
        pairs = numbers[2 - len(numbers) % 2 :]
        assert sp.read_evidence(evidence, model) == dict(zip(pairs[::2], pairs[1::2], strict=True))
