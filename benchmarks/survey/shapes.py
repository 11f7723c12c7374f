"""Ordinary models whose shapes are hard on a general engine. Each call makes a new engine, and so plans afresh."""

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import LEVELS, build, distributions, findings, network
from benchmarks.survey.rows import Area

row = Area()


def naive_bayes(size, random):
    prior, tables = distributions(random, 3), distributions(random, size, 3, 3)
    return (
        build([("class", [], prior)] + [(f"c{at}", ["class"], table) for at, table in enumerate(tables)]),
        prior,
        tables,
    )


@row("Naive Bayes, the class given all, children", 1_000, "NumPy, from the same dict")
def _(size, random):
    net, prior, tables = naive_bayes(size, random)
    seen = {f"c{at}": LEVELS[at % 3] for at in range(size)}
    yield lambda: sp.infer(net).marginals(seen, ["class"])["class"].to_numpy()
    from scipy.special import softmax

    places = {name: at for at, name in enumerate(seen)}

    def theirs():
        children, states = [places[name] for name in seen], [LEVELS.index(state) for state in seen.values()]
        return softmax(np.log(prior) + np.log(tables[children, :, states]).sum(axis=0))

    yield theirs


@row("Naive Bayes, all marginals given one, children", 500, "pyAgrum")
def _(size, random):
    net = naive_bayes(size, random)[0]
    yield from all_marginals(net, {"c0": "low"})


def all_marginals(net, seen):
    names = [name for name in net.variables if name not in seen]
    yield lambda: sp.infer(net).marginals(seen, names).to_dict(), lambda found: [[*found[n].values()] for n in names]
    import pyagrum as gum

    bn = sp.exchange.to_pyagrum(net)

    def theirs():
        inference = gum.LazyPropagation(bn)
        inference.setEvidence(seen)
        return [inference.posterior(name).tolist() for name in names]

    yield theirs


def star(title, usual, question):
    @row(f"Naive Bayes, {title}, children", usual)
    def _(size, random):
        net = naive_bayes(size, random)[0]
        yield lambda: question(net)


star("`map`", 1_000, lambda net: sp.infer(net).map({"c0": "low"}))
star("100 samples", 1_000, lambda net: sp.infer(net).sample(100, {"c0": "low"}, seed=0))
star('"bp"', 1_000, lambda net: sp.infer(net, "bp").marginals({"c0": "low"}))
star('"trw"', 300, lambda net: sp.infer(net, "trw").marginals({"c0": "low"}))
star('"kikuchi"', 200, lambda net: sp.infer(net, "kikuchi").marginals({"c0": "low"}))
star("`junction_tree`", 500, sp.structure.junction_tree)
star(
    "`maximal_cliques` and `is_chordal`",
    500,
    lambda net: (sp.structure.maximal_cliques(net), sp.structure.is_chordal(net)),
)
star("`to_bayesian_network`", 300, lambda net: sp.to_bayesian_network(net.to_factor_graph()))
star("`explain.information`", 500, lambda net: sp.explain.information(sp.infer(net), "class"))


def chain(length, states, random):
    net, tables = sp.BayesianNetwork(), distributions(random, length - 1, states, states)
    x = net.add_variables("x", length, states)
    net.add_table(x[0], table=np.full(states, 1 / states))
    net.add_tables(x[1:], x[:-1, None], tables)
    yield lambda: sp.infer(net).marginals()[x].to_numpy()

    def theirs():
        found = np.full((length, states), 1 / states)
        for at, table in enumerate(tables):
            np.dot(found[at], table, out=found[at + 1])
        return found

    yield theirs


row("A long chain, all marginals, nodes", 10_000, "NumPy, a loop")(lambda size, random: chain(size, 3, random))
row("A chain of four, states", 150, "NumPy, a loop", needs=100)(lambda size, random: chain(4, size, random))


@row("Small components, all marginals, pairs", 300, "pyAgrum")
def _(size, random):
    causes = [(f"a{at}", [], distributions(random, 3)) for at in range(size)]
    effects = [(f"b{at}", [f"a{at}"], distributions(random, 3, 3)) for at in range(size)]
    yield from all_marginals(build(causes + effects), {f"b{at}": "low" for at in range(0, size, 2)})


@row("Nearly every node a target, nodes", 300, "pyAgrum")
def _(size, random):
    yield from all_marginals(network(size), findings(size))


@row("Half of the nodes observed, nodes", 300, "pyAgrum")
def _(size, random):
    yield from all_marginals(network(size), {f"n{at}": "mid" for at in range(1, size, 2)})


@row("A loop of queries for one root, on a warm engine, nodes", 1_000, needs=1)
def _(size, random):
    made = sp.infer(network(size))
    yield lambda: [made.marginals({"n3": LEVELS[at % 3]}, ["n0"]) for at in range(20)]


@row("Many factors on one pair, factors", 1_000, "NumPy")
def _(size, random):
    graph, logs = sp.FactorGraph(), random.normal(size=(size, 3, 3))
    pair = graph.add_variables("x", 2, 3)
    for table in logs:
        graph.add_factor(pair, log_table=table)
    yield lambda: sp.infer(graph).log_z()
    listed = list(logs)
    yield lambda: np.logaddexp.reduce(sum(listed).ravel())


@row("Every table of another shape, nodes", 300)
def _(size, random):
    net, states = sp.BayesianNetwork(), random.integers(2, 20, size)
    for at in range(size):
        table = distributions(random, *states[max(at - 1, 0) : at + 1])
        net.add(f"n{at}", int(states[at]), parents=[f"n{at - 1}"] * (at > 0), table=table)
    yield lambda: sp.infer(net).marginals({f"n{size - 1}": 0})


@row("A noisy-OR, each cause given the effect, causes", 500, "NumPy, the closed form", tiny=10)
def _(size, random):
    net, strengths, prior = sp.BayesianNetwork(), random.random(size), 1 / size
    causes = net.add_variables("cause", size, 2)
    net.add_tables(causes, table=[1 - prior, prior])
    net.add("effect", 2, parents=causes, kind=sp.factors.NoisyOr(strengths, leak=0.01))
    yield lambda: sp.infer(net).marginals({"effect": 1})[causes].to_numpy()[:, 1]

    def theirs():
        quiet = 0.99 * np.prod(1 - prior * strengths)
        return prior * (1 - quiet * (1 - strengths) / (1 - prior * strengths)) / (1 - quiet)

    yield theirs


def wide(name, kind):
    @row(f"One `{name}`, added and solved, variables", 300, tiny=10)
    def _(size, random):
        def ours():
            graph = sp.FactorGraph()
            graph.add_factor(graph.add_variables("x", size, 2), kind(size))
            return sp.infer(graph).marginals()

        yield ours


def effects(size):
    return np.tile([[1, 0], [0.9, 0.1]], (size - 1, 1, 1))


wide("And", lambda size: sp.factors.And())
wide("Or", lambda size: sp.factors.Or())
wide("Parity", lambda size: sp.factors.Parity())
wide("NoisyOr", lambda size: sp.factors.NoisyOr(0.5))
wide("NoisyMax", lambda size: sp.factors.NoisyMax(effects(size)))
wide("DescendingNoisyMax", lambda size: sp.factors.DescendingNoisyMax(effects(size)))
wide("Allowed", lambda size: sp.factors.Allowed(np.eye(4, size, dtype=int)))


def metric(kind):
    @row(f'`{type(kind).__name__}` on a chain of 20 under "bp", states', 1_000)
    def _(size, random):
        graph = sp.FactorGraph()
        x = graph.add_variables("x", 20, size)
        graph.add_factors(x[:, None], log_table=random.normal(size=(20, size)))
        graph.add_factors(sp.grid_edges(x), kind)
        yield lambda: sp.infer(graph, "bp").marginals()


metric(sp.factors.Potts(1))
metric(sp.factors.TruncatedLinear(1, 4))
metric(sp.factors.TruncatedQuadratic(1, 9))
