"""The approximate methods, each with a new engine."""

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import cases, findings, network, regular_code, square
from benchmarks.survey.rows import Area

row = Area()


def on_grid(method, title, usual, question, job=""):
    row.on(square, f'"{method}", {title}, pixels', usual, lambda net: question(sp.infer(net, method)), job=job)


on_grid("bp", "`marginals`", 5_000, lambda made: made.marginals(), "pgmax")
on_grid("bp", "`map`", 1_000, lambda made: made.map(), "uai-map")
on_grid("bp", "`steps` with beliefs", 2_000, lambda made: [step.beliefs for step in made.steps()])
on_grid("bp", "beliefs of a group of factors", 5_000, lambda made: made.marginals().factor(made.model.factors[1]))
on_grid("bp", "`warm_start`", 5_000, lambda made: made.marginals({0: 1}, warm_start=made.marginals()))
on_grid("trw", "`log_z`", 2_000, lambda made: made.log_z(), "uai-approximate")
on_grid("trw", "`map`", 1_000, lambda made: made.map(), "uai-map")
on_grid("trw", "`weights`", 5_000, lambda made: made.weights(made.model.factors[1]))
on_grid("mean-field", "`marginals`", 5_000, lambda made: made.marginals(), "uai-approximate")
on_grid("kikuchi", "`marginals` and `regions`", 100, lambda made: (made.marginals(), dict(made.regions)))


def by_name(method, usual):
    @row(f'"{method}" on a network built by name, nodes', usual)
    def _(size, random):
        net, seen = network(size), findings(size)
        yield lambda: sp.infer(net, method).marginals(seen)


by_name("bp", 500)
by_name("trw", 300)
by_name("mean-field", 500)
by_name("kikuchi", 50)


@row('"bp" on a list of dicts, cases', 200, tiny=2)
def _(size, random):
    made, batch = sp.infer(network(30), "bp"), cases(size, blank=0.7).to_pylist()
    yield lambda: made.marginals(batch)


@row('"bp", `with_log_tables` then `marginals`, pixels', 5_000)
def _(size, random):
    net = square(size)
    made, logs = sp.infer(net, "bp"), random.normal(size=(len(net.variables), 2))
    yield lambda: made.with_log_tables({net.factors[0]: logs}).marginals()


@row('"bp", `decode` of a graph of parity checks, bits', 2_400, job="ldpc", tiny=24)
def _(size, random):
    graph = regular_code(size).to_factor_graph(np.abs(random.normal(4, 2.6, size)) - 0.5)
    yield lambda: sp.infer(graph, "bp").decode()
