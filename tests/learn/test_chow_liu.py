import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sumprod as sp
from sumprod.frames.delimited import csv_file
from sumprod.learn import chow_liu
from sumprod.learn.binning import equal_shares
from sumprod.learn.counting import count
from sumprod.learn.pairs import PairCounter


def related_columns(seed, rows=200, columns=5, blank=0.0):
    rng, table = np.random.default_rng(seed), {}
    for column in range(columns):
        size = rng.integers(2, 5)
        copied = table[f"c{rng.integers(column)}"] % size if column else 0
        table[f"c{column}"] = np.where(rng.random(rows) < 0.5, copied, rng.integers(0, size, rows))
    frame = pd.DataFrame(table).map("s{}".format)
    return frame.mask(rng.random(frame.shape) < blank)


def mutual_information(frame, one, other):
    joint = pd.crosstab(frame[one], frame[other], normalize=True).to_numpy()
    apart = joint.sum(axis=1, keepdims=True) * joint.sum(axis=0)
    return float(joint[joint > 0] @ np.log(joint[joint > 0] / apart[joint > 0]))


def all_trees(names):
    """The edges of each tree, from its Prüfer sequence."""
    import networkx

    for sequence in itertools.product(range(len(names)), repeat=len(names) - 2):
        yield [(names[min(edge)], names[max(edge)]) for edge in networkx.from_prufer_sequence(sequence).edges]


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_a_search_over_all_trees(seed):
    frame = related_columns(seed, blank=0.2 * (seed % 2))
    worth = {pair: mutual_information(frame, *pair) for pair in itertools.combinations(frame, 2)}
    net = chow_liu(frame, pseudocount=0, root="c2")
    best = max(all_trees(list(frame)), key=lambda edges: sum(map(worth.get, edges)))
    assert {tuple(sorted(edge)) for edge in net.edges} == set(best)
    assert [name for name in frame if not net.parents(name)] == ["c2"]
    report = pickle.loads(pickle.dumps(net)).fit_report
    assert report.mutual_information == {edge: pytest.approx(worth[tuple(sorted(edge))]) for edge in net.edges}
    for parent, child in net.edges:
        assert net.table(child) == pytest.approx(pd.crosstab(frame[parent], frame[child], normalize="index").to_numpy())
    cases = [row.dropna().to_dict() for _, row in frame.iterrows()]
    assert report.log_likelihood == pytest.approx(sp.infer(net, "enumerate").log_z(cases).sum())


@pytest.mark.parametrize("name", ["nltcs", "plants"])
def test_published_log_likelihoods(data, name):
    folder = data / "tables" / "twenty"
    answer = json.loads((folder / "answers.json").read_text())["sets"][name]
    train, test = (csv_file(folder / f"{name}.{part}.csv.gz", header=False) for part in ("train", "test"))
    net = chow_liu(train)
    assert [int((net.parents(each) or [-1])[0]) for each in net.variables] == answer["parents"]
    found = sp.infer(net).predict(test, answer="log_likelihood")["log_likelihood"].mean()
    assert found == pytest.approx(answer["quoted_test_loglik"], abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_equal_a_tally(jit, weighted):
    rng, sizes = np.random.default_rng(1), np.array([2, 30, 1, 5])
    observed, weights = rng.integers(-1, sizes, (131, 4)), rng.random(131) if weighted else None

    def tally(scope):
        table = np.zeros(sizes[scope])
        for row, weight in zip(observed[:, scope], weights if weighted else np.ones(131), strict=True):
            table[tuple(row)] += weight * (row >= 0).all()
        return table

    for scope in ([], [1], [3, 0, 1]):
        assert count(observed, scope, sizes, weights) == pytest.approx(tally(scope))
    counter = PairCounter(list(observed.T.astype(np.int8, order="C")), sizes, weights)
    for one in range(4):
        assert counter.against(one, 1, 4) == pytest.approx(np.hstack([tally([one, other]) for other in (1, 2, 3)]))


def test_a_weight_counts_as_copies_of_its_row():
    frame = related_columns(0, blank=0.1)
    copies = np.arange(len(frame)) % 3
    weighted, repeated = chow_liu(frame.assign(n=copies), weights="n"), chow_liu(frame.loc[frame.index.repeat(copies)])
    assert weighted.edges == repeated.edges
    assert all(weighted.table(name) == pytest.approx(repeated.table(name)) for name in frame)
    assert weighted.fit_report.bic == pytest.approx(repeated.fit_report.bic)


def test_a_forest_leaves_independent_columns_apart():
    frame = pd.concat([related_columns(1, 2000, 3), related_columns(2, 2000, 2).add_prefix("other ")], axis=1)
    net = chow_liu(frame, forest=True, root="other c1")
    assert [name for name in frame if not net.parents(name)] == ["c0", "other c1"]
    assert net.fit_report.bic < chow_liu(frame).fit_report.bic


def test_the_report_is_kept_by_a_copy_and_cleared_by_an_edit():
    net = chow_liu(related_columns(0))
    twin = net.copy()
    assert twin.fit_report is net.fit_report is not None
    twin.add("more", 2)
    assert twin.fit_report is net.do({"c1": "s0"}).fit_report is None
    net.set_info("c0", title="First")
    uniform = np.full(len(net.states("c0")), 1 / len(net.states("c0")))
    changed = net.with_tables({"c0": uniform})
    assert (changed.fit_report, changed.info("c0").title) == (None, "First")
    assert changed.table("c0") == pytest.approx(uniform)
    assert net.table("c0") != pytest.approx(uniform)


@pytest.mark.parametrize("suffix", ["sumprod", "bif", "xmlbif", "net", "xdsl"])
def test_intervals_are_saved_so_that_raw_numbers_work(tmp_path, suffix):
    height = np.random.default_rng(0).normal(170, 10, 500)
    net = chow_liu({"height": height, "tall": height > 175})
    edges = net.intervals("height").edges
    assert Counter(np.searchsorted(edges, height, "right").tolist()) == dict.fromkeys(range(1, 6), 100)
    sp.write(net, tmp_path / f"net.{suffix}")
    found = sp.infer(sp.read(tmp_path / f"net.{suffix}")).predict({"height": [-5, 400]}, "tall")
    assert found["tall=True"].to_pylist() == pytest.approx([1 / 102, 101 / 102])


@pytest.mark.parametrize("seed", range(20))
def test_no_interval_is_empty(seed):
    rng = np.random.default_rng(seed)
    values = np.unique(rng.normal(size=rng.integers(1, 12)) * 10.0 ** rng.integers(-300, 300))
    bins = equal_shares(values, rng.choice([1, 1000], len(values)), 5)
    assert {bins.find(value, "x") for value in values} == set(range(min(5, len(values))))


@pytest.mark.parametrize(
    ("column", "options", "states"),
    [
        (["b", " a", "None", "NA", "", None, "a"], {}, ["NA", "None", "a", "b"]),
        (["Yes", "yes", "yes", "NO", "caf\xe9", "cafe\u0301"], {}, ["NO", "caf\xe9", "yes"]),
        (["Aa", "AA", "aa"], {"bins": {"x": None}}, ["AA", "Aa", "aa"]),
        (["b", "a", "?"], {"blanks": "?"}, ["a", "b"]),
        (["10", "9", "NA", "9.0"], {}, ["9", "10"]),
        ([3.0, None, 1.0, -99], {"blanks": [-99]}, ["1", "3"]),
        (["007", "010"], {}, ["007", "010"]),
        ([False, False], {}, ["False", "True"]),
        ([1, 1], {}, ["0", "1"]),
        (pd.Categorical(["low"], ["low", "mid", "high"]), {}, ["low", "mid", "high"]),
        (pl.Series(["low"], dtype=pl.Enum(["low", "mid", "high"])), {}, ["low", "mid", "high"]),
        (["LOW"], {"states": {"x": ["low", "high"]}}, ["low", "high"]),
        (["0,5", "1,5", "2,5", "3,5"], {"bins": 2}, ["[-inf, 2)", "[2, inf]"]),
        ([18, 44, 71], {}, ["[-inf, 30)", "[30, 60)", "[60, inf]"]),
        ([0.5, 1.5], {"bins": {"x": None}}, ["0.5", "1.5"]),
        ([1, 2], {"bins": {"x": [0, 2, 9]}}, ["[0, 2)", "[2, 9]"]),
        (list(range(40)), {"bins": {"x": 2}}, ["[-inf, 20)", "[20, inf]"]),
    ],
)
def test_the_states_of_a_column(column, options, states):
    frame = (pl if isinstance(column, pl.Series) else pd).DataFrame({"x": column})
    net = chow_liu(frame, **options)
    assert net.states("x") == states
    scores = sp.infer(net).predict(frame, answer="log_likelihood", blanks=options.get("blanks"))["log_likelihood"]
    assert scores.sum() == pytest.approx(net.fit_report.log_likelihood)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("who", [f"P{row}" for row in range(40)]),
        ("note", [f"Called back {row % 30}" for row in range(40)]),
        ("number", list(range(100, 140))),
        ("code", [f"{row:04}" for row in range(40)]),
        ("customer_id", [row * 7919 % 1009 for row in range(40)]),
        ("when", list(pd.date_range("2024", periods=40))),
        ("nothing", [None] * 40),
    ],
)
def test_ids_and_free_text_are_named(name, column):
    frame = related_columns(0, 40).assign(**{name: column})
    with pytest.raises(sp.EvidenceError, match=rf"The column '{name}'.*drop=\['{name}'\] or --drop '{name}'"):
        chow_liu(frame)
    assert chow_liu(frame, drop=name).variables == list(frame)[:-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n" + "".join(f"x,{row}.5\n" for row in range(20)) + "x,12 kg\n", "row 22, column 'b': '12 kg' is not a"),
        ("no,low\nyes,low\nno,high\n", "looks like a row of values.*--no-header"),
        ("0,1,1\n1,0,1\n", "Two columns.*--no-header"),
        (",a\n0,x\n", "Column 1 .* has no name"),
        ("a,b\n", "no rows"),
        ("gene\nAa\nAA\nAA\n", "'AA', 'Aa', which differ only in case"),
    ],
)
def test_tables_that_cannot_be_learned_from(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(sp.EvidenceError, match=message):
        chow_liu(tmp_path / "t.csv")


def test_the_index_that_pandas_saved_is_no_variable(tmp_path):
    frame = pd.DataFrame({"a": list("xy") * 20, "b": list("uuvv") * 10}, index=[*range(0, 60, 3)] * 2)
    frame.to_parquet(tmp_path / "rows.parquet")
    assert list(sp.learn.chow_liu(tmp_path / "rows.parquet").variables) == ["a", "b"]


@pytest.mark.parametrize("kind", [int, str])
def test_long_codes_stay_apart(kind):
    codes = [2**62 + 1, 2**62 + 2]
    table = {"card": [kind(code) for code in codes] * 5}
    net = sp.learn.chow_liu(table)
    assert list(net.states("card")) == list(map(str, codes))
    assert sp.learn.log_likelihood(net, table).tolist() == pytest.approx([np.log(0.5)] * 10)


def test_ids_that_repeat_are_not_binned():
    numbers = list(range(100, 130)) * 3
    with pytest.raises(sp.EvidenceError, match=r"looks like that of ids.*--drop 'customer_id'"):
        sp.learn.chow_liu({"customer_id": numbers})
    assert len(sp.learn.chow_liu({"heat index": numbers}).states("heat index")) == 5


def test_periods_are_states():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-01", "2024-02", None] * 3, freq="M")})
    assert list(sp.learn.chow_liu(frame).states("month")) == ["2024-01", "2024-02"]
