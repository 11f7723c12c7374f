"""Models that users write, under variational message passing and expectation propagation."""

import numpy as np
from scipy import sparse, special

import sumprod as sp
from benchmarks.survey.inputs import clusters
from benchmarks.survey.rows import Area

row = Area()


def grouped(size, random):
    groups, model = size // 100 + 1, sp.Model()
    group = random.integers(groups, size=size)
    means, noise = model.gaussian("means", mean=0, sd=10, shape=groups), model.gamma("noise", concentration=1, rate=1)
    model.gaussian("y", mean=means[group], precision=noise, observed=group % 5 + random.normal(size=size))
    return model


def solving(title, usual, method, write, **options):
    """A row that writes a model and solves it. Drawing its data is a small part of the time."""
    seed = np.random.SeedSequence(usual)
    row.on(int, title, usual, lambda n: sp.infer(write(n, np.random.default_rng(seed)), method).marginals(), **options)


def probit(size, random):
    rows, model = random.normal(size=(size, 10)), sp.Model()
    weights = model.vector_gaussian("w", mean=0, sd=2, dimension=10)
    model.probit("y", rows @ weights, observed=rows.sum(axis=1) / 3 + random.normal(size=size) > 0)
    return model


def comparisons(size, random):
    model = sp.Model()
    x = model.gaussian("x", mean=0, sd=1, shape=size)
    model.greater("rising", x[1:] - x[:-1], sd=1)
    model.interval("near", 2 * x + 1, -3, 3, sd=1)
    return model


def heavy_tails(size, random):
    model = sp.Model()
    x = model.gaussian("x", mean=0, sd=3)
    model.likelihood("y", lambda x, y: -2 * np.log1p((y - x) ** 2 / 3), x, y=random.normal(size=size))
    return model


def by_name(size, random):
    model = sp.Model()
    top = model.gaussian("top", mean=0, sd=10)
    for number, y in enumerate(random.normal(size=size)):
        model.gaussian(f"y{number}", mean=model.gaussian(f"x{number}", mean=top, sd=1), sd=1, observed=y)
    return model


def mixed(size, random):
    model = sp.Model()
    z = model.categorical("z", probabilities=model.dirichlet("weights", concentration=np.ones(3)), shape=size)
    means = model.vector_gaussian("means", mean=0, sd=10, dimension=3, shape=3)
    precisions = model.wishart("precisions", degrees=3, scale=np.eye(3), shape=3)
    model.vector_gaussian("y", mean=means[z], precision=precisions[z], observed=clusters(size))
    return model


def chosen(size, random):
    model = sp.Model()
    z = model.bernoulli("z", probability=model.beta("share", successes=1, failures=1), shape=size)
    model.bernoulli("y", probability=sp.variational.choose(z, [0.05, 0.95]), observed=random.random(size) < 0.4)
    return model


def smoothed(size, random):
    model, differences = sp.Model(), sparse.eye_array(size - 1, size) - sparse.eye_array(size - 1, size, k=1)
    x = model.gaussian("x", mean=random.normal(size=size), sd=1)
    model.gaussian("moves", mean=differences @ x, sd=1, observed=0)
    model.gaussian("total", mean=x.sum(), sd=size, observed=0)
    return model


solving("VMP, readings in groups with unknown noise", 50_000, "vmp", grouped)
solving("EP, readings in groups with unknown noise", 100, "ep", grouped)
solving("EP, rows of a probit regression on 10 columns", 3_000, "ep", probit)
solving("EP, a chain of `greater` and `interval`, variables", 5_000, "ep", comparisons, job="skill")
solving("EP, readings with a `likelihood` of one's own", 200, "ep", heavy_tails)
solving("VMP, variables declared one at a time", 10, "vmp", by_name, tiny=2)
solving("EP, variables declared one at a time", 20, "ep", by_name, tiny=2)
solving("VMP, points of a mixture written by hand", 5_000, "vmp", mixed, job="mixture")
solving("VMP, readings of a `choose`", 10_000, "vmp", chosen)
solving("VMP, a sparse matrix times a plate, variables", 10_000, "vmp", smoothed)


@row("VMP, counts in 100 groups", 100_000, "NumPy, the closed form")
def _(size, random):
    group, counts = random.integers(100, size=size), random.poisson(3, size)

    def ours():
        model = sp.Model()
        model.poisson("counts", rate=model.gamma("rates", concentration=1, rate=1, shape=100)[group], observed=counts)
        found = sp.infer(model, "vmp").marginals()
        return found["rates"].mean, found.log_z

    def theirs():
        shape, rate = 1 + np.bincount(group, counts, 100), 1 + np.bincount(group, minlength=100)
        return shape / rate, (special.gammaln(shape) - shape * np.log(rate)).sum() - special.gammaln(counts + 1).sum()

    yield from (ours, theirs)


@row("VMP, `rule`, `rules` and `factor`, rows of a Poisson regression", 5_000)
def _(size, random):
    rows, counts = random.normal(size=(size, 3)), random.poisson(1, size)

    def poisson_log(mean, variance, count):
        rate = np.exp(mean + variance / 2)
        return count * mean - rate, count - rate, -rate / 2

    def ours():
        kind, model = f"survey-{len(sp.variational.rules('vmp'))}", sp.Model()
        sp.variational.rule("vmp", kind)(poisson_log)
        model.factor("counts", kind, rows @ model.vector_gaussian("w", mean=0, sd=1, dimension=3), count=counts)
        return sp.infer(model, "vmp").marginals()

    yield ours


@row("VMP, `steps` and `log_z`, readings in groups", 20_000)
def _(size, random):
    model = grouped(size, random)
    yield lambda: ([step.beliefs for step in sp.infer(model, "vmp").steps()], sp.infer(model, "vmp").log_z())


@row("EP, `filter`, variables of a chain", 10_000)
def _(size, random):
    model = comparisons(size, random)
    yield lambda: sp.infer(model, "ep").filter()


@row("Posteriors: `predict`, `interval`, `to_frame` and printing, variables", 20_000)
def _(size, random):
    model = sp.Model()
    x = model.gaussian("x", mean=0, sd=1, shape=size)
    model.gaussian("y", mean=x, sd=1, observed=random.normal(size=size))
    found = sp.infer(model, "vmp").marginals(targets=["x"])
    yield lambda: (found.predict(x[1:] - x[:-1]), found[x].interval(0.9), found["x"].to_frame(), repr(found))
