"""Scoring tables of rows, and learning from them. Tables have 30 columns, unless those are what grows."""

import numpy as np
import pandas as pd
import polars as pl

import sumprod as sp
from benchmarks.survey.inputs import LEVELS, cases, engine, families, lattice, network
from benchmarks.survey.rows import Area

row = Area()


def to_pandas(table):
    return table.to_pandas()


def to_objects(table):
    return table.to_pandas().astype(object)


def to_csv(table):
    pl.from_arrow(table).write_csv("in.csv")
    return "in.csv"


def to_parquet(table):
    pl.from_arrow(table).write_parquet("in.parquet")
    return "in.parquet"


def scoring(title, convert, verb="predict", job="", **options):
    @row(title, 10_000, job=job, tiny=3)
    def _(size, random):
        score, data = getattr(engine(30), verb), convert(cases(size))
        yield lambda: score(data, **options)


scoring("`predict`, rows of pandas objects", to_objects, targets=[0], job="predict")
scoring("`predict`, rows of pandas categoricals", lambda table: table.to_pandas().astype("category"), targets=[0])
scoring("`predict`, rows of Polars, every variable", pl.from_arrow)
scoring("`predict`, rows of Arrow, best states", lambda table: table, answer="best")
scoring("`predict`, rows of a dict of lists, log-likelihood", lambda table: table.to_pydict(), answer="log_likelihood")
scoring("`predict`, rows of CSV to CSV", to_csv, targets=[0], output="out.csv", job="predict-stream")
scoring("`predict`, rows of Parquet to Parquet", to_parquet, targets=[0], output="out.parquet")
scoring("`impute`, rows of pandas", to_pandas, "impute")


@row("`predict`, rows of a `csv_file` with options", 10_000, tiny=3)
def _(size, random):
    made, path = engine(30), to_csv(cases(size))
    yield lambda: made.predict(sp.csv_file(path, separator=",", decimal="."), [0])


@row("`predict`, marking a stray state in each tenth of the rows", 5_000, tiny=3)
def _(size, random):
    made, frame = engine(30), cases(size).to_pandas()
    frame.loc[::10, "n5"] = "stray"
    yield lambda: made.predict(frame, [0], on_error="mark")


@row("`predict`, 100 rows of pandas, columns", 100)
def _(size, random):
    made, frame = engine(size), cases(100, size).to_pandas()
    yield lambda: made.predict(frame, [0])


@row("`predict`, 100 rows of pandas, columns that match no variable", 100)
def _(size, random):
    others = pd.DataFrame(random.random((100, size)), columns=[f"other column {at}" for at in range(size)])
    made, frame = engine(6), pd.concat([cases(100, 6).to_pandas(), others], axis=1)
    yield lambda: made.predict(frame, [0])


@row("`predict`, a loop over frames of one row", 10, tiny=1)
def _(size, random):
    made, frames = engine(30), [cases(size).slice(at, 1).to_pandas() for at in range(size)]
    yield lambda: [made.predict(frame, [0]) for frame in frames]


def coded(frame):
    return {name: pd.Categorical(frame[name], LEVELS).codes.astype(np.intp) for name in frame}


def counted(frame, nodes):
    codes, tables = coded(frame), []
    for name, parents, table in nodes:
        cells = np.ravel_multi_index([codes[each] for each in (*parents, name)], table.shape)
        counts = 1 + np.bincount(cells, minlength=table.size).reshape(table.shape)
        tables.append(counts / counts.sum(axis=-1, keepdims=True))
    return tables


def counting(rows, columns):
    net, frame = network(columns), cases(rows, columns, 0).to_pandas()
    yield lambda: sp.learn.fit(net, frame, pseudocount=1), lambda fitted: [fitted.table(name) for name in frame]
    yield lambda: counted(frame, families(columns))


row("`fit` by counting, rows of pandas", 20_000, "pandas and `bincount`")(lambda size, _: counting(size, 30))
row("`fit` by counting 200 rows, columns", 100, "pandas and `bincount`")(lambda size, _: counting(200, size))


@row("`log_likelihood` with no blanks, rows of pandas", 20_000, "pandas and NumPy")
def _(size, random):
    net, frame = network(30), cases(size, 30, 0).to_pandas()
    yield lambda: sp.learn.log_likelihood(net, frame)

    def theirs():
        codes = coded(frame)
        return sum(np.log(table)[tuple(codes[n] for n in (*parents, name))] for name, parents, table in families(30))

    yield theirs


def five_rounds(model, data, **options):
    return sp.learn.fit(model, data, max_iterations=5, tolerance=0, restarts=1, **options)


row.on(
    cases,
    "`fit` by 5 rounds of EM, rows of Arrow",
    2_000,
    lambda data: five_rounds(network(30), data),
    job="em",
    tiny=2,
)
row.on(
    cases,
    "`fit` with a hidden node, 5 rounds, rows",
    2_000,
    lambda it: five_rounds(network(30), it, hidden=["n3"]),
    tiny=2,
)
row.on(lambda n: cases(n).to_pandas(), "`chow_liu`, rows of pandas", 20_000, sp.learn.chow_liu, job="chow-liu", tiny=30)
row.on(lambda n: cases(200, n), "`chow_liu` of 200 rows, columns", 50, sp.learn.chow_liu, needs=100, job="chow-liu")


@row("`chow_liu`, rows of 20 numbers in pandas", 10_000, tiny=30)
def _(size, random):
    frame = pd.DataFrame(random.normal(size=(size, 20)).cumsum(axis=1)).add_prefix("c")
    yield lambda: sp.learn.chow_liu(frame)


@row("Fitting a 4x4 Markov grid, rows", 5_000, tiny=30)
def _(size, random):
    net = lattice(*(4, 4) if size > 30 else (2, 2))
    frame = sp.infer(net).sample(size, seed=0).to_frame("pandas")
    start = net.with_log_tables({group: np.zeros_like(net.log_table(group)) for group in net.factors})
    yield lambda: sp.learn.fit(start, frame)


@row("Fitting a Markov strip to 200 rows, 5 rounds, variables", 60)
def _(size, random):
    net = lattice(size // 3, 3)
    frame = pd.DataFrame(random.integers(2, size=(200, size)), columns=net.variables)
    yield lambda: five_rounds(net, frame, l2=1)


@row("Fitting a noisy-OR of 10 causes, 5 rounds, rows", 5_000, tiny=10)
def _(size, random):
    net = sp.BayesianNetwork()
    net.add_tables(causes := net.add_variables("cause", 10, 2), table=[0.5, 0.5])
    net.add("effect", 2, parents=causes, kind=sp.factors.NoisyOr(0.2, leak=0.1))
    frame = pd.DataFrame(random.integers(2, size=(size, 11)), columns=net.variables)
    yield lambda: five_rounds(net, frame)
