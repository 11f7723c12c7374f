import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from random_models import random_graph, random_network
from table_files import read_table, write_table

import sumprod as sp
from sumprod.frames import delimited, encoding, predicting, scoring
from sumprod.runtime import jit_mode, progress

KINDS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch}


def as_lists(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False) if isinstance(frame, pd.DataFrame) else pa.table(frame)
    return table.to_pydict()


def rows_with_blanks(model, count, seed):
    rng, drawn = np.random.default_rng(seed), sp.infer(model).sample(count, seed=seed).to_dict()
    return {name: [None if rng.random() < 0.4 else state for state in states] for name, states in drawn.items()}


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr(encoding, "_MOST_BATCH_ROWS", 7)
    monkeypatch.setattr(scoring, "_CALL_BYTES", 200)
    monkeypatch.setattr(delimited, "MAX_ROW", 128)


@pytest.mark.parametrize("seed", range(12))
def test_each_row_equals_its_own_query(seed, short_batches):
    rng = np.random.default_rng(seed)
    model = random_network(rng, "zeros") if seed % 2 else random_graph(rng, "plain")
    engine, oracle, table = sp.infer(model), sp.infer(model, "enumerate"), rows_with_blanks(model, 16, seed)
    targets, frame = [model.variables[at] for at in rng.permutation(len(table))[:2]], pd.DataFrame(table)
    some, every = engine.predict(frame, targets), engine.predict(frame)
    best, best_of_all = engine.predict(frame, targets, answer="best"), engine.predict(frame, answer="best")
    likelihood, imputed = engine.predict(frame, answer="log_likelihood"), engine.impute(frame)
    for row in range(16):
        case = {name: cells[row] for name, cells in table.items() if cells[row] is not None}
        others = {name: state for name, state in case.items() if name not in targets}
        for found, post in ((some, oracle.marginals(others, targets)), (every, oracle.marginals(case))):
            for name, shares in post.to_dict().items():
                assert [found[f"{name}={state}"][row] for state in shares] == pytest.approx(list(shares.values()))
        chosen = {name: best[f"{name}_best"][row] for name in targets}
        assert oracle.log_z(others | chosen) == pytest.approx(oracle.marginal_map(targets, others).log_score)
        assert best["log_score"][row] == pytest.approx(oracle.log_z(others | chosen))
        for whole in (dict(imputed.iloc[row]), {name: best_of_all[f"{name}_best"][row] for name in table}):
            assert whole.items() >= case.items()
            assert oracle.log_z(whole) == pytest.approx(oracle.map(case).log_score)
        assert likelihood["log_likelihood"][row] == pytest.approx(oracle.log_z(case) - oracle.log_z(), abs=1e-9)


@pytest.mark.parametrize("method", ["enumerate", "bp", "trw", "kikuchi"])
@jit_mode("off")
def test_every_engine_predicts(garden, method):
    found = sp.infer(garden, method).predict({"wet": ["yes", None]}, "rain")
    assert found["rain=yes"].to_pylist() == pytest.approx([2 / 3, 0.2], abs=1e-4)


def test_an_engine_with_hidden_variables_of_its_own():
    graph = sp.FactorGraph()
    bits = graph.add_variables("bit", 12, 2)
    graph.add_factor(bits, kind=sp.factors.Parity())
    table = {f"bit[{at}]": [int(at == 3)] for at in range(11)}
    assert sp.infer(graph).predict(table, ["bit[11]"])["bit[11]=1"].to_pylist() == [1]


@jit_mode("off")
def test_rows_that_did_not_converge_warn(garden):
    with pytest.warns(sp.ConvergenceWarning, match="in 1 of 1 rows") as caught:
        sp.infer(garden, "mean-field", max_iterations=1, tolerance=1e-30).predict({"wet": ["yes"]}, "rain")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [0, 1, 20])
def test_the_same_kind_of_frame_comes_back(garden, kind, rows, short_batches):
    table = {"who": list(range(rows)), "wet": ["yes"] * rows, "rain": ["nonsense"] * rows}
    frame = KINDS[kind](table)
    found = sp.infer(garden).predict(frame, ["rain"])
    assert type(found) is type(frame)
    assert as_lists(found) == table | {
        "rain=no": [pytest.approx(1 / 3)] * rows,
        "rain=yes": [pytest.approx(2 / 3)] * rows,
    }
    assert as_lists(frame) == table


def test_the_index_and_other_columns_are_kept(garden):
    frame = pd.DataFrame({"wet": ["yes", "no", "damp"], 5: [[1], {}, None]}, index=["b", "b", "a"])
    found = sp.infer(garden).predict(frame, "rain", unknown="blank")
    pd.testing.assert_frame_equal(found[["wet", 5]], frame)
    assert found["rain=yes"].tolist() == pytest.approx([2 / 3, 1 / 19, 0.2])
    with pytest.raises(sp.UnknownNameError, match=r"Row 2 \(index 'a'\), column 'wet'"):
        sp.infer(garden).predict(frame, "rain")


def test_an_index_is_written_as_columns(garden, tmp_path, short_batches):
    frame = pd.DataFrame({"wet": ["yes"] * 9}, index=pd.Index(list("abcdefghi"), name="who"))
    sp.infer(garden).impute(frame, output=tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv").to_pydict() == frame.reset_index().to_dict("list")


def test_bad_rows(garden):
    engine = sp.infer(garden)
    table = {"rain": ["yes", "no", "no"], "wet": ["yes", "yes", "damp"], "flood": ["no", "yes", "no"]}
    message = r"Row 1, column 'flood': The row is impossible. flood=yes has probability zero beside rain=no\."
    for ask in (lambda **options: engine.predict(table, "depth", **options), lambda **o: engine.impute(table, **o)):
        with pytest.raises(sp.ImpossibleEvidenceError, match=message):
            ask(unknown="blank")
        errors = ask(on_error="mark")["error"].to_pylist()
        assert errors == [None, "impossible under the model", "unknown state 'damp' in 'wet'"]
    first = "depth=[0, 1.5)"
    assert engine.predict(table, "depth", on_error="mark")[first].to_pylist() == [pytest.approx(0.7), None, None]
    assert engine.predict(table, "depth", on_error="blank")[first].to_pylist() == pytest.approx([0.7, 0.67, 0.7])
    assert engine.predict(table, "depth", answer="best", on_error="mark")["depth_best"].null_count == 2
    assert engine.impute(table, on_error="mark")["wet"].to_pylist() == table["wet"]
    assert engine.predict(table, answer="log_likelihood", unknown="blank")["log_likelihood"][1].as_py() == -np.inf


def test_bad_questions(garden):
    engine = sp.infer(garden)
    for table, options, message in [
        ({"wet": ["no"], "rain=no": [1]}, {}, "already a column 'rain=no'"),
        ({"rain": ["no"], "moisture": ["no"]}, {}, "Only the targets have columns"),
        ({"wet": ["no"]}, {"answer": "mode"}, "one of 'posterior'"),
        ({"wet": ["no"]}, {"answer": "log_likelihood"}, "takes no targets"),
        ({"wet": ["no"]}, {"blank": "?"}, "no option 'blank'.*'blanks'"),
        ([{"wet": "no"}], {}, "not a list"),
    ]:
        with pytest.raises(sp.SumprodError, match=message):
            engine.predict(table, ["rain"], **options)
    assert "new rain=no" in engine.predict({"wet": ["no"], "rain=no": [1]}, "rain", prefix="new ").column_names


@pytest.mark.parametrize(
    ("states", "column", "expected", "dtype"),
    [
        (["a", "b"], pd.Categorical(["a", None]), ["a", "b"], "category"),
        (["a", "b"], pd.Categorical(["A", None, "B"]), ["A", "B", "B"], "category"),
        (["a", "b"], ["A", None, "NA"], ["A", "b", "b"], "str"),
        (["a", "b"], [np.nan], ["b"], "str"),
        (["a", "1"], ["a", 1, None], ["a", 1, 1], "object"),
        (2, [0, np.nan], [0, 1], "float64"),
        (2, pd.array([0, None], "Int8"), [0, 1], "Int8"),
        (["FALSE", "TRUE"], pd.array([False, None]), [False, True], "boolean"),
        (sp.Intervals([0, 1, 4]), [0.25, np.nan], [0.25, 2.5], "float64"),
        (sp.Intervals([0, 10, np.inf]), pd.array([3, None]), [3, 15], "Int64"),
        (sp.Intervals([0, 1, 4]), ["0.25", None], ["0.25", "2.5"], "str"),
        (sp.Intervals([0, 1, 4]), ["[0, 1)", None], ["[0, 1)", "[1, 4]"], "str"),
        (sp.Intervals([0, 1, 4]), pd.Series([0.25, None], dtype=object), [0.25, 2.5], "object"),
        (sp.Intervals([0, 1, 4]), pd.Categorical([0, None]), [0, 2], "category"),
        (sp.Intervals([0, 1, 4], ["2", "high"]), ["0", None], ["0", "high"], "str"),
        (["a", "b"], pd.Series(["a", None], dtype=object), ["a", "b"], "object"),
        (["a", "b"], pd.Series(["a", "b"], dtype=object), ["a", "b"], "object"),
        (["a", "b"], pd.Categorical(["a"] * 8 + [None] * 8), ["a"] * 8 + ["b"] * 8, "category"),
        (["a", "b"], ["a"] * 8 + [None], ["a"] * 8 + ["b"], "str"),
    ],
)
def test_impute_keeps_a_columns_type(states, column, expected, dtype, short_batches):
    net = sp.BayesianNetwork()
    net.add("x", states, table=[0.1, 0.9])
    frame = pd.DataFrame({"x": column})
    before, found = frame.copy(), sp.infer(net).impute(frame)["x"]
    assert (found.tolist(), str(found.dtype)) == (expected, dtype)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,x\na,0.25\nb,\nc,NA\n", ["0.25", "2.5", "2.5"]),
        ("id;x\na;0,25\nb;\n", ["0,25", "2,5"]),
        ("id,x\na,3\nb,\n", ["3", "2"]),
        ("id,x\na,\n", ["2.5"]),
        ('id,x\na,"[0, 1)"\nb,\n', ["[0, 1)", "[1, 4]"]),
    ],
)
def test_impute_fills_a_file_as_its_column_is_written(saved, tmp_path, text, expected):
    net = sp.BayesianNetwork()
    net.add("x", sp.Intervals([0, 1, 4]), table=[0.1, 0.9])
    sp.infer(net).impute(saved(text), output=tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")["x"].to_pylist() == expected
    assert sp.infer(net).predict(tmp_path / "out.csv")["x=[1, 4]"].tolist()[-1] == 1


@pytest.mark.parametrize("title", ["Beds\n", "Beds, 2024\n\n", "Beds\nMonday;Tuesday\n", "\ufeffBeds\r\n\r\n"])
def test_a_title_above_one_column(garden, saved, title):
    engine, expected = sp.infer(garden), {"rain=no": pytest.approx([1 / 3, 18 / 19])}
    found = engine.predict(saved(title + "Wet\nyes\nno\n"), "rain")
    assert found.drop(columns="rain=yes").to_dict("list") == {"Wet": ["yes", "no"]} | expected
    assert len(engine.predict(saved(title + "damp\nyes\nno\n"), "rain", columns={"damp": "wet"})) == 2
    assert encoding.encode(saved(title + "depth\n0,5\n2,5\n"), garden.variables).observed[:, 3].tolist() == [0, 1]


@pytest.mark.parametrize("text", ["sky\nsun\nrain\nsun\nrain\nsun\n", "sky\nsun\nrain\n"])
def test_a_value_that_is_a_variables_name_is_no_header(garden, saved, text):
    with pytest.raises(sp.EvidenceError, match="The columns are 'sky'"):
        sp.infer(garden).predict(saved(text), "wet")


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_long_and_short_frames_agree(garden, kind):
    engine, table = sp.infer(garden), rows_with_blanks(garden, 10, 0)
    short, long = (KINDS[kind]({name: cells * times for name, cells in table.items()}) for times in (1, 500))
    for ask in (engine.impute, engine.predict):
        assert as_lists(ask(long)) == {name: pytest.approx(cells * 500) for name, cells in as_lists(ask(short)).items()}


def test_a_result_can_be_changed_without_changing_the_input(garden):
    frame = pd.DataFrame({"wet": ["yes", "no"], "depth": [1.0, 2.0]})
    before = frame.copy()
    for found in (sp.infer(garden).predict(frame, "rain"), sp.infer(garden).impute(frame)):
        found.iloc[0, 1] = found.iloc[0, -1] = 7.0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("kind", [pl.Enum(["yes", "no"]), pl.Categorical, pl.String])
def test_impute_keeps_a_polars_type(garden, kind):
    found = sp.infer(garden).impute(pl.DataFrame({"wet": pl.Series(["yes", None], dtype=kind)}))["wet"]
    assert (found.to_list(), found.dtype) == (["yes", "no"], kind)


@pytest.mark.parametrize("given", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("written", ["out.csv.gz", "out.parquet"])
def test_files_stream(garden, tmp_path, given, written, short_batches):
    engine, table = sp.infer(garden), {"id": [f"={row:03}" for row in range(60)]} | rows_with_blanks(garden, 60, 0)
    write_table(table, tmp_path / given)
    shares = []
    with progress.watch(lambda stage, share: shares.append(share) if stage == "Predicting" else None):
        assert engine.predict(tmp_path / given, "rain", output=tmp_path / written).rows == 60
    assert len(set(shares)) > 5 and shares == sorted(shares)
    found, expected = read_table(tmp_path / written).to_pydict(), engine.predict(table, "rain")["rain=yes"].to_pylist()
    assert {name: found[name] for name in table} == table
    assert list(map(float, found["rain=yes"])) == pytest.approx(expected, rel=1e-12)
    assert engine.predict(tmp_path / given, "rain")["rain=yes"].tolist() == pytest.approx(expected)
    engine.impute(tmp_path / given, output=tmp_path / written)
    assert read_table(tmp_path / written).to_pydict() == engine.impute(table).to_pydict()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_late_error_leaves_the_old_file(garden, saved, name, short_batches):
    path, output = saved("wet\n" + "no\n" * 200 + "damp\n"), saved("old", name)
    with pytest.raises(sp.UnknownNameError, match="row 202"):
        sp.infer(garden).predict(path, "rain", output=output)
    assert output.read_text() == "old"
    assert len(list(output.parent.iterdir())) == 2


def test_memory_does_not_grow_with_the_rows(garden, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "_STREAMED_CELLS", 30_000)

    def usually_held(rows):
        """The count is for the whole process, in which Arrow's threads may still be reading ahead for another test."""
        pq.write_table(pa.table({"wet": ["no", "yes"] * (rows // 2)}), tmp_path / "in.parquet", row_group_size=10_000)
        held = []
        with progress.watch(lambda *_: held.append(pa.total_allocated_bytes())):
            sp.infer(garden).predict(tmp_path / "in.parquet", "rain", output=tmp_path / "out.csv")
        return np.median(held) - pa.total_allocated_bytes()

    # A million rows with their answers would take over 20 MB.
    assert min(usually_held(1_000_000) for _ in range(2)) < 2e6


def test_a_row_of_separators_is_a_case_only_where_every_column_is_a_variable(garden, saved):
    engine = sp.infer(garden)
    assert engine.predict(saved("wet,flood\nyes,\n,\n"), "rain")["rain=yes"].tolist() == pytest.approx([2 / 3, 0.2])
    assert engine.predict(saved("wet,id\nyes,1\n,\n,2\n"), "rain")["id"].tolist() == ["1", "2"]
