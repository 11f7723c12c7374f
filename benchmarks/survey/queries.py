"""The exact engine's questions, and explanations of its answers."""

import math
import operator

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import LEVELS, cases, engine, families, findings, network, strip
from benchmarks.survey.rows import Area

row = Area()


def asking(title, usual, question, **options):
    """A row that puts a question, with evidence, to a new engine."""
    row.on(lambda n: (network(n), findings(n)), title, usual, lambda on: question(sp.infer(on[0]), on[1]), **options)


def lazy(bn, evidence):
    import pyagrum as gum

    inference = gum.LazyPropagation(bn)
    inference.setEvidence(evidence)
    return inference


row.on(network, "`infer` alone, nodes", 2_000, sp.infer)
asking("`plan` and its cliques, nodes", 1_000, lambda made, seen: made.plan(seen).cliques)
asking("`marginals`, new engine, nodes", 1_000, lambda made, seen: made.marginals(seen), job="first")
asking("`map`, new engine, nodes", 1_000, lambda made, seen: made.map(seen), job="map")
asking("`max_marginals`, new engine, nodes", 1_000, lambda made, seen: made.max_marginals(seen))
asking("`top_k` of 5, new engine, nodes", 300, lambda made, seen: made.top_k(5, seen))
asking("`marginal_map` of three, new engine, nodes", 500, lambda made, seen: made.marginal_map([0, 1, 2], seen))
asking("`steps`, every message, nodes", 100, lambda made, seen: [step.message() for step in made.steps(seen)])
asking("`steps`, a belief at each, nodes", 10, lambda made, seen: [step.beliefs["n0"] for step in made.steps(seen)])
asking("`reduce`, built in, nodes", 1_000, lambda made, seen: made.reduce(sp.semirings.LOG_MAX_PRODUCT, seen))
asking("`explain.impact`, nodes", 300, lambda made, seen: repr(sp.explain.impact(made, "n0", seen).to_frame()))
asking("`explain.information`, nodes", 300, lambda made, seen: sp.explain.information(made, "n0", seen).to_frame())
row.on(lambda n: (engine(30), n), "`top_k` of 30 nodes, answers", 30, lambda on: on[0].top_k(on[1]), tiny=2)


def slopes(made, seen):
    found = sp.explain.derivatives(made, "n0", "low", seen)
    return found.to_numpy(), list(found.covaried().entries()), found.to_frame(), repr(found)


asking("`explain.derivatives`, with entries and a frame, nodes", 30, slopes, job="derivatives")


@row("`explain.impact`, findings among as many nodes again", 30, needs=100)
def _(size, random):
    made, seen = engine(2 * size), {f"n{2 * node + 1}": "mid" for node in range(size)}
    yield lambda: sp.explain.impact(made, "n0", seen)


@row("`log_z`, new engine, nodes", 500, "pyAgrum")
def _(size, random):
    net, seen = network(size), findings(size)
    yield lambda: sp.infer(net).log_z(seen)
    bn = sp.exchange.to_pyagrum(net)
    yield lambda: math.log(lazy(bn, seen).evidenceProbability())


@row("`joint` of two far apart, new engine, nodes", 300, "pyAgrum")
def _(size, random):
    net, seen, pair = network(size), findings(size), ["n0", f"n{size - 2}"]
    yield lambda: sp.infer(net).joint(pair, seen).to_numpy()
    bn = sp.exchange.to_pyagrum(net)

    def theirs():
        inference = lazy(bn, seen)
        inference.addJointTarget(set(pair))
        return inference.jointPosterior(set(pair)).reorganize(pair[::-1]).toarray()

    yield theirs


def one_at_a_time(evidence):
    def prepare(size, random):
        net, batch = network(30), [evidence(random) for _ in range(size)]

        # Each call has a new engine, or it would find the last call's plans.
        def ours():
            made = sp.infer(net)
            return [made.marginals(seen, ["n0"])["n0"].to_numpy() for seen in batch]

        yield ours
        bn = sp.exchange.to_pyagrum(net)
        lists = [{n: each if isinstance(each, str) else [*each.values()] for n, each in seen.items()} for seen in batch]

        def theirs():
            inference = lazy(bn, {})
            inference.setTargets({"n0"})
            return [inference.setEvidence(seen) or inference.posterior("n0").toarray() for seen in lists]

        yield theirs

    return prepare


def anywhere(random):
    return {f"n{node}": LEVELS[node % 3] for node in 1 + random.permutation(29)[:5]}


def soft(random):
    return {name: dict(zip(LEVELS, random.random(3).tolist(), strict=True)) for name in ("n9", "n19", "n29")}


row("A loop of queries with new findings, queries", 50, "pyAgrum", tiny=1)(one_at_a_time(anywhere))
row("A loop of queries with soft evidence, queries", 50, "pyAgrum", tiny=1)(one_at_a_time(soft))


def batched(title, usual, question):
    def make(size):
        return engine(30), cases(size, blank=0.7).to_pylist()

    row.on(make, f"{title} of a list of dicts, cases", usual, lambda on: question(*on), tiny=2)


batched("`marginals`", 300, lambda made, batch: made.marginals(batch))
batched("`map`", 300, lambda made, batch: made.map(batch))
batched("`joint`", 300, lambda made, batch: made.joint(["n0", "n9"], batch))
batched("`marginal_map`", 100, lambda made, batch: made.marginal_map(["n0", "n9"], batch))
batched("`top_k`", 10, lambda made, batch: made.top_k(3, batch))
batched("`sample`", 200, lambda made, batch: made.sample(5, batch, seed=0))


@row("`Evidence.observe` and `weigh` of arrays, cases", 3_000, tiny=2)
def _(size, random):
    made, ids, logs = engine(30), np.arange(30), random.normal(size=(size, 5, 3))
    states, mask = random.choice(LEVELS, (size, 25)), random.random((size, 25)) < 0.3
    yield lambda: made.marginals(sp.Evidence().observe(ids[5:], states, mask=mask).weigh(ids[:5], logs))


@row("`Evidence.observe` of one variable at a time, findings", 300)
def _(size, random):
    made = engine(size)

    def ours():
        evidence = sp.Evidence()
        for node in range(1, size):
            evidence.observe(f"n{node}", "mid")
        return made.marginals(evidence)

    yield ours


@row("Numbers as evidence for 100 `Intervals`, cases", 2_000)
def _(size, random):
    net = sp.BayesianNetwork()
    net.add("x", sp.Intervals(np.linspace(0, 1, 101)), table=np.full(100, 0.01))
    made, batch = sp.infer(net), [{"x": number} for number in random.random(size).tolist()]
    yield lambda: made.log_z(batch)


@row("`sample` of 30 nodes, draws", 20_000, "NumPy, ancestral", tiny=300, tolerance=0.12)
def _(size, random):
    made, nodes = engine(30), families(30)
    yield lambda: made.sample(size, seed=0).to_numpy(), lambda drawn: drawn.mean(axis=0)

    def theirs():
        drawn = {}
        for name, parents, table in nodes:
            steps, share = table.cumsum(axis=-1), random.random(size)
            at = tuple(drawn[parent] for parent in parents)
            drawn[name] = (share > steps[..., 0][at]).astype(np.int8) + (share > steps[..., 1][at])
        return drawn

    yield theirs, lambda drawn: [states.mean() for states in drawn.values()]


@row("`reduce` with a semiring of one's own, variables", 3_000)
def _(size, random):
    made, cheapest = sp.infer(strip(size)), sp.Semiring(min, operator.add, zero=math.inf, one=0, logs=True)
    yield lambda: made.reduce(cheapest)


@row("`with_log_tables` of a group, then `log_z`, variables", 10_000)
def _(size, random):
    net, logs = strip(size), random.normal(size=(size // 3 * 3, 2))
    made = sp.infer(net)
    yield lambda: made.with_log_tables({net.factors[0]: logs}).log_z()


@row("`with_log_tables` of one node, then `log_z`, nodes", 2_000)
def _(size, random):
    made, seen, logs = engine(size), findings(size), {network(size).factor("n0"): np.log([0.2, 0.3, 0.5])}
    yield lambda: made.with_log_tables(logs).log_z(seen)


@row('The method "enumerate", assignments', 50_000, "NumPy", tiny=32)
def _(size, random):
    graph, first, second = sp.FactorGraph(), random.random((size // 16, 4)), random.random((4, 4))
    for name, states in zip("abc", (size // 16, 4, 4), strict=True):
        graph.add_variable(name, states)
    graph.add_factor(["a", "b"], first), graph.add_factor(["b", "c"], second)
    yield lambda: sp.infer(graph, "enumerate").log_z()
    yield lambda: np.log((first[:, :, None] * second).sum())
