import pickle

import narwhals
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sumprod as sp

WET = sp.Table({"rain": ["no", "yes"], "wet": ["no", "yes"]}, [[0.9, 0.1], [0.2, 0.8]])


@pytest.fixture
def engine():
    net = sp.BayesianNetwork()
    net.add("<rain>", ["no", "yes"], table=[0.8, 0.2])
    net.add("value", ["no", "yes"], parents=["<rain>"], table=[[1, 0], [0.2, 0.8]])
    return sp.infer(net)


def test_a_product_aligns_axes_by_name():
    rng = np.random.default_rng(0)
    one, other = rng.random((2, 3)), rng.random((5, 4, 2))
    product = sp.Table({"a": 2, "b": 3}, one) * sp.Table({"c": 4, "a": 2}, other)
    assert product.variables == ["a", "b", "c"]
    assert_allclose(product, np.einsum("ab,nca->nabc", one, other))
    assert_allclose(product.sum_out("a", "c"), np.einsum("ab,nca->nb", one, other))
    assert_allclose((2 * product).max_out(["a", "b", "c"]), 2 * product.to_numpy().max(axis=(1, 2, 3)))
    with pytest.raises(sp.QueryError, match="states"):
        WET * sp.Table({"rain": ["yes", "no"]}, [1, 2])


def test_indexing_slices_and_given_normalises():
    assert WET["yes", "no"] == WET[{"wet": "no", "rain": "yes"}] == 0.2
    assert WET[{"wet": "yes"}].to_dict() == {"no": 0.1, "yes": 0.8}
    assert_allclose(WET.given(wet="yes"), [1 / 9, 8 / 9])
    with pytest.raises(sp.UnknownNameError, match="'rain', 'wet'"):
        WET.sum_out("snow")


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames(engine, backend):
    def columns(result):
        frame = result.to_frame(backend)
        return {name: frame[name].to_list() for name in frame.columns}

    assert columns(engine.marginals([{"value": "yes"}, {}], "<rain>")) == {
        "case": [0, 0, 1, 1],
        "variable": ["<rain>"] * 4,
        "state": ["no", "yes"] * 2,
        "probability": pytest.approx([0, 1, 0.8, 0.2]),
    }
    assert columns(engine.joint(["value"])) == {"value": ["no", "yes"], "value_": pytest.approx([0.84, 0.16])}
    assert columns(engine.sample(2, {"value": "yes"})) == {"<rain>": ["yes"] * 2, "value": ["yes"] * 2}


def test_results_print_escape_and_pickle(engine):
    evidence = {"value": "yes"}
    results = [engine.marginals(evidence), engine.map(evidence), engine.max_marginals(), engine.joint([0, 1])]
    for result in (*results, engine.sample(100, seed=0), engine.map([{}, evidence])):
        assert "<rain>" in repr(result)
        assert "&lt;rain&gt;" in result._repr_html_()
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert result.report.exact
    for log_z in (engine.log_z(evidence), engine.log_z([evidence])):
        assert pickle.loads(pickle.dumps(log_z)).report.method == "exact"
        assert log_z == pytest.approx(np.log(0.16))


def test_results_cannot_be_changed(engine):
    posterior = engine.marginals()
    for array in (posterior.to_numpy(), posterior["value"].to_numpy(), engine.map().assignment.to_numpy()):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        posterior.log_z = 0


def test_a_variable_that_was_no_target_is_refused(engine):
    posterior = engine.marginals(targets=["value"])
    assert list(posterior) == ["value"]
    with pytest.raises(sp.UnknownNameError, match="not a target"):
        posterior["<rain>"]


def test_an_unpickled_table_is_still_read_only():
    table = pickle.loads(pickle.dumps(WET))
    assert table.to_dict() == WET.to_dict()
    assert not table.to_numpy().flags.writeable


def test_malformed_arguments_raise_the_packages_own_errors(engine):
    for states, values in ((["a"], [1, 2]), ({"a": 2}, ["x", "y"]), ({"a": 2}, [[1], [1, 2]])):
        with pytest.raises(sp.ModelError):
            sp.Table(states, values)
    with pytest.raises(sp.QueryError, match="takes a dict"):
        engine.with_log_tables([1])
    with pytest.raises(sp.QueryError, match=r"engine\.joint"):
        engine.marginals().factor(["<rain>", "value"])


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("count", [2, 700])
def test_long_and_short_frames_hold_the_same_texts_and_blanks(backend, count):
    import narwhals

    graph = sp.FactorGraph()
    graph.add_variable("first", ["None", "é"]), graph.add_variables("x", (1, 2), ["lo", "hi"])
    graph.add_variable("between", 3), graph.add_variables("", 1, np.array([2]))
    graph.add_factor(["first"], table=[1, 0])
    names = ["first", "x[0,0]", "x[0,1]", "between", "0"]
    assert list(graph.variables) == [graph.variables[place] for place in range(5)] == names
    engine, cases = sp.infer(graph), [{"x[0,1]": "hi", "between": 2}, {"first": "é", "0": None}] * count

    def rows(result):
        frame = result.to_frame(backend)
        assert backend != "pandas" or frame.index.tolist() == list(range(len(frame)))
        return [tuple(row.values()) for row in narwhals.from_native(frame).to_arrow().to_pylist()]

    assert rows(engine.map(cases, on_error="mark")) == [("None", "lo", "hi", "2", "0"), (None,) * 5] * count
    posterior = engine.marginals(cases[::2], ["between", "x[0,1]"])
    expected = [("x[0,1]", "lo", 0), ("x[0,1]", "hi", 1), ("between", "0", 0), ("between", "1", 0), ("between", "2", 1)]
    assert rows(posterior) == [(case, *row) for case in range(count) for row in expected]
    assert rows(posterior["x[0,1]"]) == [(case, *row[1:]) for case in range(count) for row in expected[:2]]


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_columns_of_names_are_text_even_when_empty_or_blank(backend):
    net = sp.BayesianNetwork()
    net.add("rain", ["no", "yes"], table=[1, 0])
    engine = sp.infer(net)

    def schema(result):
        return narwhals.from_native(result.to_frame(backend)).schema

    assert schema(engine.marginals(targets=[])) == schema(engine.marginals())
    assert schema(engine.marginals([])) == schema(engine.marginals([{}]))
    assert schema(engine.marginals([])["rain"]) == schema(engine.marginals([{}])["rain"])
    assert schema(engine.sample(0)) == schema(engine.sample(1)) == schema(engine.sample(1500))
    blank = engine.map([{"rain": "yes"}], on_error="mark").assignment
    assert schema(blank) == schema(engine.sample(1))
    assert narwhals.from_native(blank.to_frame(backend))["rain"].is_null().to_list() == [True]
