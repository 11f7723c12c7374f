"""The writer and the reader of each format, and saving each kind of model."""

import json
import pickle
from pathlib import Path

import numpy as np

import sumprod as sp
from benchmarks.survey import inputs
from benchmarks.survey.inputs import LEVELS, cases, distributions, network, regular_code, seeded, square
from benchmarks.survey.rows import Area

row = Area()


def peaks(net):
    """A summary of each table that holds in any order of axes, and without names."""
    return sorted(net.table(name).max() for name in net.variables)


def agrum_peaks(bn):
    return sorted(bn.cpt(node).max() for node in bn.nodes())


def with_agrum(suffix):
    @row(f"Writing `{suffix}`, nodes", 300, "pyAgrum", tolerance=1e-5)
    def _(size, random):
        net = network(size)
        yield lambda: sp.write(net, f"ours{suffix}"), lambda _: peaks(sp.read(f"ours{suffix}"))
        import pyagrum as gum

        bn = sp.exchange.to_pyagrum(net)
        yield lambda: gum.saveBN(bn, f"theirs{suffix}"), lambda _: agrum_peaks(gum.loadBN(f"theirs{suffix}"))

    @row(f"Reading `{suffix}`, nodes", 300, "pyAgrum")
    def _(size, random):
        sp.write(network(size), path := f"model{suffix}")
        yield lambda: sp.read(path), peaks
        import pyagrum as gum

        yield lambda: gum.loadBN(path), agrum_peaks


def both_ways(what, make, usual, suffix=".sumprod", **options):
    def written(size):
        sp.write(make(size), f"model{suffix}")
        return f"model{suffix}"

    row.on(make, f"Writing `{suffix}`, {what}", usual, lambda model: sp.write(model, f"model{suffix}"), **options)
    row.on(written, f"Reading `{suffix}`, {what}", usual, sp.read, **options)


def one_table(rows):
    net = sp.BayesianNetwork()
    net.add("cause", [f"s{state}" for state in range(rows)], table=distributions(seeded(), rows))
    net.add("effect", LEVELS, parents=["cause"], table=distributions(seeded(), rows, 3))
    return net


def named_hmm(symbols):
    emissions = sp.emissions.Categorical(distributions(seeded(), 4, symbols), symbols=[f"w{n}" for n in range(symbols)])
    return sp.HMM(np.full(4, 0.25), np.full((4, 4), 0.25), emissions)


def crf(attributes):
    weights = {f"a{number}": each for number, each in enumerate(seeded().normal(size=(attributes, 5)))}
    return sp.CRF([*"ABCDE"], weights, np.zeros((5, 5)))


def varying(steps):
    return inputs.cart().replace(transition=np.eye(2) + seeded().normal(0, 0.1, (steps, 2, 2)))


def mixture(components):
    return sp.learn.fit(sp.GaussianMixture(components), inputs.clusters(10 * components), max_iterations=2, tolerance=0)


def recommender(ratings):
    return sp.learn.fit(sp.Recommender(max_rank=3), *inputs.stars(ratings), max_iterations=2, tolerance=0)


for each in (".bif", ".bifxml", ".net", ".xdsl"):
    with_agrum(each)
    both_ways("states of a parent", one_table, 2_000, each)
for each in (".bif.gz", ".uai", ".fg", ".sumprod"):
    both_ways("nodes", network, 300, each)
for each in (".uai", ".fg"):
    both_ways("pixels", square, 2_000, each)
both_ways("pixels", square, 50_000, job="saving")
both_ways("symbols of an HMM", named_hmm, 10_000)
both_ways("attributes of a CRF", crf, 10_000)
both_ways("steps of a state-space model", varying, 20_000)
both_ways("variables of a Gaussian graph", lambda size: inputs.springs(size)[0], 30_000)
both_ways("components of a mixture", mixture, 5, tiny=2)
both_ways("ratings of a recommender", recommender, 10_000, tiny=20)
both_ways("matches of skill ratings", lambda size: sp.Skill().filter(*inputs.matches(size)), 5_000)


@row("Writing and reading `.sumprod`, nodes", 500, "Pickling a list of its names and arrays")
def _(size, random):
    net, nodes, path = network(size), inputs.families(size), Path("model.sumprod")
    yield lambda: sp.write(net, path) or sp.read(path), peaks
    yield (
        lambda: path.write_bytes(pickle.dumps(nodes)) and pickle.loads(path.read_bytes()),
        lambda back: sorted(table.max() for _, _, table in back),
    )


def evidence(size):
    return [{name: state for name, state in case.items() if state} for case in cases(size, blank=0.7).to_pylist()]


row.on(evidence, "`write_evidence`, cases", 500, lambda batch: sp.write_evidence(batch, "cases.evid", network(30)))


@row("`read_evidence` of UAI, cases", 500)
def _(size, random):
    sp.write_evidence(evidence(size), "cases.evid", network(30))
    yield lambda: sp.read_evidence("cases.evid", network(30))


@row("`read_evidence` of JSON, cases", 500, "`json`, and a look-up of each state")
def _(size, random):
    (path := Path("cases.json")).write_text(json.dumps(evidence(size)))
    yield lambda: sp.read_evidence(path, network(30))
    known = {name: {level: level for level in LEVELS} for name in network(30).variables}
    yield lambda: [{name: known[name][state] for name, state in case.items()} for case in json.loads(path.read_text())]


@row("`LDPC.write` and `LDPC.read`, bits", 2_400, tiny=24)
def _(size, random):
    code = regular_code(size)
    yield lambda: code.write("code.alist") or sp.LDPC.read("code.alist")
