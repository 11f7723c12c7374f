"""Reading results by name, printing them, and working with tables."""

import pickle

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import LEVELS, cases, engine, findings, network, square
from benchmarks.survey.rows import Area

row = Area()


def posterior(size):
    return engine(size).marginals(findings(size))


def best(size):
    return engine(size).map(findings(size))


def scores(size):
    return engine(size).max_marginals(findings(size))


def batch(size):
    return engine(30).marginals(cases(size, blank=0.7).to_pylist())


def pixels(size):
    return sp.infer(square(size), "bp", max_iterations=2, tolerance=0).marginals()


def draws(size):
    return engine(30).sample(size, seed=0)


def shown(result):
    return repr(result), result._repr_html_()


@row("`posterior[name][state]` of each, nodes", 1_000, "pyAgrum")
def _(size, random):
    found, names = engine(size).marginals(), network(size).variables
    yield lambda: [found[name]["mid"] for name in names]
    import pyagrum as gum

    inference = gum.LazyPropagation(sp.exchange.to_pyagrum(network(size)))
    yield lambda: [inference.posterior(name)[1] for name in names]


@row("`Posterior.to_dict`, nodes", 2_000, "A comprehension over an array")
def _(size, random):
    found, names = posterior(size), network(size).variables
    yield found.to_dict
    values = found.to_numpy().reshape(-1, 3)
    yield lambda: {n: dict(zip(LEVELS, each, strict=True)) for n, each in zip(names, values.tolist(), strict=True)}


@row("`Posterior.to_frame`, nodes", 2_000, "pandas from arrays")
def _(size, random):
    found, names = posterior(size), np.array(network(size).variables, object)
    yield lambda: found.to_frame("pandas"), lambda frame: frame.to_numpy().tolist()
    import pandas as pd

    values, levels = found.to_numpy().ravel(), np.array(LEVELS, object)
    yield (
        lambda: pd.DataFrame({"variable": names.repeat(3), "state": np.tile(levels, size), "probability": values}),
        lambda frame: frame.to_numpy().tolist(),
    )


@row("`Posterior.factor` of each, nodes", 300)
def _(size, random):
    made, seen, factors = engine(size), findings(size), list(network(size).factors)
    yield lambda: list(map(made.marginals(seen).factor, factors))


@row("`assignment[name]` of each, nodes", 2_000)
def _(size, random):
    found, names = best(size).assignment, network(size).variables
    yield lambda: [found[name] for name in names]


row.on(posterior, "Printing a posterior, nodes", 2_000, shown, needs=1)
row.on(posterior, "Printing each marginal, nodes", 200, lambda found: [repr(each) for each in found.values()])
row.on(posterior, "Pickling a posterior and back, nodes", 1_000, lambda found: pickle.loads(pickle.dumps(found)))
row.on(pixels, "Printing a posterior, pixels", 20_000, shown, needs=1)
row.on(pixels, "`Posterior.to_frame` of Polars, pixels", 5_000, lambda found: found.to_frame("polars"))
row.on(pixels, "`posterior[name]` of each, pixels", 1_000, lambda found: [found[name] for name in found])
row.on(batch, "`Posterior.to_frame` of Arrow, cases", 1_000, lambda found: found.to_frame("pyarrow"), tiny=2)
row.on(
    batch, "`Posterior.to_dict` and its report's, cases", 1_000, lambda it: (it.to_dict(), it.report.to_dict()), tiny=2
)
row.on(batch, "Printing a batch, cases", 1_000, shown, needs=1, tiny=2)
row.on(best, "Printing a best assignment, nodes", 2_000, shown, needs=1)
row.on(best, "`Best.to_frame` and `to_dict`, nodes", 1_000, lambda it: (it.to_frame(), it.assignment.to_dict()))
row.on(scores, "`MaxMarginals` in each form, nodes", 1_000, lambda it: (it.to_numpy(), it.to_dict(), it.to_frame()))
row.on(draws, "Samples `to_dict`, draws", 5_000, lambda found: found.to_dict())
row.on(draws, "Printing samples, draws", 20_000, shown, needs=1)


@row("Samples `to_frame`, draws", 20_000, "pandas categoricals")
def _(size, random):
    found = draws(size)
    yield lambda: found.to_frame("pandas"), lambda frame: frame["n7"].tolist()
    import pandas as pd

    codes = found.to_numpy()
    yield (
        lambda: pd.DataFrame({f"n{at}": pd.Categorical.from_codes(codes[:, at], LEVELS) for at in range(30)}),
        lambda frame: frame["n7"].tolist(),
    )


def table(cells):
    values = np.random.default_rng(cells).random((cells // 16, 4, 4))
    return sp.Table({"a": cells // 16, "b": 4, "c": 4}, values)


def operation(title, ours, theirs):
    @row(f"`Table`, {title}, cells", 500_000, "NumPy", tiny=32)
    def _(size, random):
        whole, part = table(size), sp.Table({"c": 4, "b": 4}, random.random((4, 4)))
        yield lambda: ours(whole, part).to_numpy()
        arrays = whole.to_numpy(), part.to_numpy()
        yield lambda: theirs(*arrays)


operation("product", lambda whole, part: whole * part, lambda whole, part: whole * part.T)
operation("`sum_out`", lambda whole, _: whole.sum_out("b"), lambda whole, _: whole.sum(axis=1))
operation("`max_out`", lambda whole, _: whole.max_out("b"), lambda whole, _: whole.max(axis=1))
operation("`normalized`", lambda whole, _: whole.normalized(), lambda whole, _: whole / whole.sum())
operation("`given`", lambda whole, _: whole.given(b="1"), lambda whole, _: whole[:, 1] / whole[:, 1].sum())
row.on(
    table,
    "`Table[states]` of each first state, cells",
    20_000,
    lambda it: [it[a, "1", "2"] for a in it.states("a")],
    tiny=32,
)
row.on(table, "`Table.to_dict`, cells", 20_000, lambda it: it.to_dict(), tiny=32)
row.on(
    table,
    "`Table.keys`, `values` and `items`, cells",
    5_000,
    lambda it: [*it.keys(), *it.values(), *it.items()],
    tiny=32,
)
row.on(table, "`Table.to_frame`, cells", 50_000, lambda it: it.to_frame(), tiny=32)
row.on(table, "Printing a `Table`, cells", 500_000, shown, needs=1, tiny=32)
