import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gaussian_models import assert_marginals, random_evidence, random_model
from scipy import sparse

import sumprod as sp

# Version 1 of the format made this file from `every_feature`. Never write it again.
FROZEN = Path(__file__).parents[1] / "formats" / "native_version_1" / "gaussian_graph.sumprod"


def every_feature():
    graph = sp.GaussianGraph.from_precision([[2, -1], [-1, 2]], [1, 0], names=["a", "b"])
    graph.name = "survey"
    graph.add_variables("none", 0, 4)
    pose, field = graph.add_variables("pose", 3, size=2), graph.add_variables("field", (2, 2))
    graph.add_variable("높이", 1)
    graph.add_prior(pose[0], [1, 2], cov=[[2, 1], [1, 3]])
    graph.add_factors(sp.grid_edges(pose), [[[-1, -1], [0, -1]], 1], [[0, 1], [1, 0]], sd=[1, 2])
    graph.add_prior(field, [[1, 2], [3, 4]], precision=4)
    graph.add_factor({"높이": 1, "a": -1, "pose[2]": [1, 1]}, 3, variance=2)
    return graph


def assert_same(one, other):
    assert one.variables == other.variables and one.is_vector.tolist() == other.is_vector.tolist()
    first, second = sp.infer(one).marginals(), sp.infer(other).marginals()
    np.testing.assert_allclose(
        [*first.mean, *first.variance, first.log_z], [*second.mean, *second.variance, second.log_z]
    )


def test_bulk_factors_equal_single_ones():
    rng, bulk, single = np.random.default_rng(0), sp.GaussianGraph(), sp.GaussianGraph()
    for graph in (bulk, single):
        x, y = graph.add_variables("x", (2, 2), size=2), graph.add_variables("y", 4)
    means, matrices, values, gains = (rng.normal(size=shape) for shape in [(2, 2, 2), (4, 3, 2), (4, 3), 4])
    covs = matrices @ matrices.mT + np.eye(3)
    bulk.add_prior(x, means, sd=[1, 2])
    bulk.add_factors(np.stack([x.ravel(), y], axis=1), [matrices, [[1], [2], [3]]], values, cov=covs)
    bulk.add_factors(
        pd.DataFrame({"from": [f"y[{at}]" for at in range(4)]}), [gains], pd.Series(values[:, 0]), sd=gains**2
    )
    for at, variable in enumerate(x.ravel()):
        single.add_prior(variable, means.reshape(4, 2)[at], cov=np.diag([1, 4]))
        single.add_factor({variable: matrices[at], y[at]: [1, 2, 3]}, values[at], cov=covs[at])
        single.add_factor({y[at]: gains[at]}, values[at, 0], precision=gains[at] ** -4)
    assert_same(bulk, single)


def test_factors_on_numbers_are_the_same_whether_or_not_they_wait(tmp_path):
    rng, plain, arrays = np.random.default_rng(0), sp.GaussianGraph(), sp.GaussianGraph()
    for number in range(40):
        scope, noise = {number, *rng.integers(number + 1, size=number % 3).tolist()}, ["sd", "variance", "precision"]
        numbers = rng.uniform(0.5, 2, len(scope) + 2).tolist()
        for graph, (value, spread, *gains) in [(plain, numbers), (arrays, map(np.array, numbers))]:
            graph.add_variable(f"v{number}")
            graph.add_factor(dict(zip(scope, gains, strict=True)), value, **{noise[number // 3 % 3]: spread})
            graph.add_prior(f"v{number}", value, sd=spread)
    assert not plain._groups and not arrays._waiting and plain.factor_count == arrays.factor_count == 80
    engine, twin = sp.infer(plain), plain.copy()
    sp.write(plain, tmp_path / "plain.sumprod")
    assert_same(plain, arrays)
    plain.add_prior("v0", 100, sd=0.01)
    for same in (engine.model, twin, sp.read(tmp_path / "plain.sumprod")):
        assert_same(same, arrays)
    assert sp.infer(plain).marginals()["v0"].mean > 99


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_a_precision_with_entries_out_of_order_repeated_or_zero(form):
    values, places = np.array([-1, 1.5, 0, 0.5, 3, -1 + 1e-9, 1]), np.array([1, 0, 2, 0, 1, 0, 2])
    given = form((values.copy(), places.copy(), [0, 4, 6, 7]), shape=(3, 3))
    graph = sp.GaussianGraph.from_precision(given, [1, 2, 3])
    assert np.array_equal(given.data, values) and np.array_equal(given.indices, places)
    given.data[:] = 0
    assert sp.infer(graph).marginals().mean == pytest.approx([1, 1, 3])
    assert sp.infer(graph).plan().width == 2
    with pytest.raises(sp.ModelError, match=r"5.0 at \[0, 1\] and 0.0 at \[1, 0\]"):
        sp.GaussianGraph.from_precision(form([[1, 5], [0, 1]]))


def test_every_form_of_a_precision():
    matrix, names = np.array([[2.0, -1], [-1, 3]]), ["a", "b"]
    expected = sp.GaussianGraph.from_precision(matrix, [1, 2], names=names)
    for form in (sparse.csc_matrix, sparse.coo_array, sparse.dia_array, np.ndarray.tolist):
        assert_same(sp.GaussianGraph.from_precision(form(matrix), [[1], [2]], names=names), expected)
    assert_same(
        sp.GaussianGraph.from_precision(pd.DataFrame(matrix, names, names), pd.Series({"b": 2, "a": 1})), expected
    )
    assert_same(sp.GaussianGraph.from_precision(pl.DataFrame(matrix, names), [1, 2]), expected)
    matrix[0, 0] = 9
    assert sp.infer(expected).marginals()["a"].variance == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.add_prior("a"), "just one of sd="),
        (lambda g: g.add_prior("a", sd=1, variance=1), "just one of sd="),
        (lambda g: g.add_prior("a", sd=0), "above zero"),
        (lambda g: g.add_prior("a", np.nan, sd=1), "finite"),
        (lambda g: g.add_prior("a", 1, sd=1e-200), "other units"),
        (lambda g: g.add_factor({"a": 1}, 10**400, sd=1), "real numbers"),
        (lambda g: g.add_prior("a", [1, 2], sd=1), r"shape \(2,\)"),
        (lambda g: g.add_prior("pose[0]", variance=np.eye(2)), "goes in cov="),
        (lambda g: g.add_prior("pose[0]", cov=[[1, 1], [1, 1]]), r"'pose\[0\]' is not positive definite"),
        (lambda g: g.add_prior("pose[0]", cov=[[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda g: g.add_prior(["a", "pose[0]"], sd=1), "differs in size"),
        (lambda g: g.add_factor({"a": 1, "pose[0]": 1}, sd=1), r"lengths \[1, 2\]"),
        (lambda g: g.add_factor({"pose[0]": [1, 2, 3]}, sd=1), "size 2"),
        (lambda g: g.add_factor({"a": 1, 0: 1}, sd=1), "'a' is twice"),
        (lambda g: g.add_factor({"c": 1}, sd=1), "no variable 'c'"),
        (lambda g: g.add_factor(["a"], sd=1), "a dict"),
        (lambda g: g.add_factors([["a", "b"]], [1], sd=1), "2 coefficients"),
        (lambda g: g.add_variable("c", 0), "from 1 up"),
        (lambda g: g.from_precision([[1, 2], [0, 1]]), r"not symmetric: it has 2.0 at \[0, 1\]"),
        (lambda g: g.from_precision(sparse.eye_array(2) * np.nan), r"nan at \[0, 0\]"),
        (lambda g: g.from_precision([[1, 2]]), "square"),
        (lambda g: g.from_precision(np.eye(3), [1]), "3 rows"),
        (lambda g: g.from_precision(np.eye(3), size=2), "size 2"),
        (lambda g: sp.infer(g).marginals({"a": "high"}), "real numbers"),
        (lambda g: sp.infer(g).marginals({"a": np.inf}), "'a' an infinite"),
        (lambda g: sp.infer(g).marginals({"pose[0]": [1, 2, 3]}), r"must be \(2,\)"),
        (lambda g: sp.infer(g).marginals({"a": [1, 2], "b": [1, 2, 3]}), "number of cases"),
        (lambda g: sp.infer(g).marginals({"a": 1, 0: 2}), "two different"),
        (lambda g: sp.infer(g).marginals(targets=["a"])["b"], "not a target"),
        (lambda g: sp.infer(g).marginals()[["a", "pose[0]"]], "differ in size"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(sp.SumprodError, match=message):
        build(every_feature())


@pytest.mark.parametrize("method", ["exact", "bp"])
def test_every_form_of_a_batch(method):
    graph, dense = random_model(1, count=5, tree=True)
    engine, cases = sp.infer(graph, method), [random_evidence(seed % 3, graph, dense, 0.4) for seed in range(5)]
    stacked = {name: [evidence[name] for evidence, _ in cases] for name in graph.variables}
    lists = {name: np.array(values).tolist() for name, values in stacked.items()}
    expected = [dense.given(row) for _, row in cases]
    for batch in ([evidence for evidence, _ in cases], stacked, pd.DataFrame(stacked), pl.DataFrame(lists)):
        posterior = engine.marginals(batch)
        np.testing.assert_allclose(posterior.mean, [mean for mean, _, _ in expected], atol=1e-9)
        np.testing.assert_allclose(posterior.variance, [cov.diagonal() for _, cov, _ in expected], atol=1e-9)
        np.testing.assert_allclose(engine.log_z(batch), [log_z for _, _, log_z in expected])
        assert posterior.report.converged.shape == (5,) and len(posterior["v1"].mean) == 5
    assert_marginals(engine.marginals(pd.Series(cases[0][0])), dense, cases[0][1])
    assert engine.marginals([]).mean.shape == (0, dense.starts[-1])


def test_evidence_in_arrays_and_results_in_their_shape():
    graph = every_feature()
    engine, pose = sp.infer(graph), graph.variables.select("pose")
    posterior = engine.marginals(sp.Evidence({"a": 1}).observe(pose, [[1, 2], [9, 9], [3, np.nan]], mask=[1, 0, 1]))
    named = engine.marginals({"a": 1, "pose[0]": [1, 2], "pose[2]": [3, None]})
    assert np.array_equal(posterior.mean, named.mean)
    assert posterior[pose].cov.shape == (3, 2, 2) and posterior["field"].sd.shape == (2, 2)
    assert posterior["높이"].cov.shape == (1, 1) and posterior["a"].interval() == (1, 1)
    assert posterior.to_frame("polars")["variable"][3] == "pose[0][1]"
    assert engine.marginals(targets=["b", "a"]).mean.tolist() == engine.marginals().mean[:2].tolist()
    draws = engine.sample(4, [{"a": 1}, {"a": 2}], seed=1)
    assert draws["pose"].shape == (2, 4, 3, 2) and draws.to_frame("pandas")["a"].tolist() == [1] * 4 + [2] * 4
    assert "pose[1][0]" in repr(draws) and "log score" in engine.map()._repr_html_()


def test_saving(tmp_path):
    sp.write(every_feature(), tmp_path / "model.sumprod")
    for path in (tmp_path / "model.sumprod", FROZEN):
        loaded = sp.read(path)
        assert_same(loaded, every_feature())
        assert loaded.name == "survey" and "none" in loaded.variables.blocks


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record["variables"].pop(),
        lambda record: record["variables"][3].update(shape=[10**9]),
        lambda record: record["variables"][3].pop("vector"),
        lambda record: record["factors"][0].update(weights=[0, 1, 2, 1]),
        lambda record: record["factors"][0].pop("log_scale"),
        lambda record: record["precision"].update(columns=[4, 4]),
        lambda record: record["precision"].update(values=[1, 4]),
    ],
)
def test_a_damaged_record_is_refused(damage, tmp_path):
    assert_same(sp.read(rewritten(tmp_path, lambda record: None)), every_feature())
    with pytest.raises(sp.FileError, match="damaged"):
        sp.read(rewritten(tmp_path, damage))


def rewritten(folder, change):
    with zipfile.ZipFile(FROZEN) as source, zipfile.ZipFile(folder / "changed.sumprod", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".json"):
                record = json.loads(content)
                change(record)
                content = json.dumps(record)
            target.writestr(name, content)
    return folder / "changed.sumprod"
