"""Building models, reading them back, copying and converting them."""

import pickle

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import LEVELS, build, distributions, engine, families, network, square, strip
from benchmarks.survey.rows import Area

row = Area()


def tables(net):
    return {name: net.table(name) for name in net.variables}


def agrum_tables(bn):
    return {name: bn.cpt(name).toarray() for name in bn.names()}


@row("`add` by name, nodes", 500, "pyAgrum")
def _(size, random):
    nodes = families(size)
    yield lambda: build(nodes), tables
    import pyagrum as gum

    def theirs():
        bn = gum.BayesNet()
        for name, parents, table in nodes:
            bn.add(gum.LabelizedVariable(name, name, LEVELS))
            for parent in reversed(parents):
                bn.addArc(parent, name)
            bn.cpt(name).fillWith(table.ravel().tolist())
        return bn

    yield theirs, agrum_tables


def declared_first(order):
    def prepare(size, random):
        nodes = order(families(size))

        def ours():
            net = sp.BayesianNetwork()
            for name, _, _ in nodes:
                net.add_variable(name, LEVELS)
            for name, parents, table in nodes:
                net.add_table(name, parents, table)
            net.check()

        yield ours

    return prepare


row("`add_table` with parents first, nodes", 400)(declared_first(list))
row("`add_table` with children first, nodes", 400)(declared_first(lambda nodes: nodes[::-1]))
row("`add_table` in any order, nodes", 400)(
    declared_first(lambda nodes: sorted(nodes, key=lambda node: node[2].flat[0]))
)


@row("`add_factor` by name, links of a chain", 500, "pyAgrum")
def _(size, random):
    names, values = [f"v{number}" for number in range(size + 1)], random.random((size, 3, 3))

    def ours():
        graph = sp.FactorGraph()
        for name in names:
            graph.add_variable(name, LEVELS)
        return graph, [graph.add_factor(names[at : at + 2], table=table) for at, table in enumerate(values)]

    yield ours, lambda made: [made[0].table(factor) for factor in made[1]]
    import pyagrum as gum

    def theirs():
        field = gum.MarkovRandomField()
        for name in names:
            field.add(gum.LabelizedVariable(name, name, LEVELS))
        for at, table in enumerate(values):
            field.addFactor(names[at : at + 2][::-1]).fillWith(table.ravel().tolist())
        return field

    yield theirs, lambda field: [field.factor(set(names[at : at + 2])).toarray() for at in range(size)]


@row("`add_edge` and `neighbours` by name, edges", 1_000, "NetworkX")
def _(size, random):
    names = [f"v{number}" for number in range(size + 1)]

    def grow(net, add_variable, neighbours):
        for name in names:
            add_variable(net, name)
        for number in range(1, size + 1):
            net.add_edge(names[number // 2], names[number])
        return [set(neighbours(net, name)) for name in names]

    yield lambda: grow(sp.MarkovNetwork(), lambda net, name: net.add_variable(name, 2), sp.MarkovNetwork.neighbours)
    import networkx as nx

    yield lambda: grow(nx.Graph(), nx.Graph.add_node, nx.Graph.neighbors)


@row("`add` and `children` in turn, nodes", 200)
def _(size, random):
    def ours():
        net = sp.BayesianNetwork()
        for name, parents, table in families(size):
            net.add(name, LEVELS, parents=parents, table=table)
            net.children("n0")

    yield ours


@row("`add_variables`, `grid_edges`, `add_factors` and `add_edges`, pixels", 100_000, tiny=20)
def _(size, random):
    logs = random.normal(size=(size, 4))

    def ours():
        net = sp.MarkovNetwork()
        x = net.add_variables("x", (size // 10, 10), 4)
        net.add_factors(x.reshape(-1, 1), log_table=logs)
        net.add_factors(sp.grid_edges(x), sp.factors.Potts(1))
        net.add_edges(sp.grid_edges(x[::2, ::2]))

    yield ours


@row("`add_tables` in bulk, nodes of a chain", 50_000)
def _(size, random):
    values = distributions(random, size - 1, 3, 3)

    def ours():
        net = sp.BayesianNetwork()
        x = net.add_variables("x", size, LEVELS)
        net.add_tables(x[1:], x[:-1, None], values)

    yield ours


@row("`add_factors` with scopes of several lengths, parity checks", 2_000)
def _(size, random):
    scopes = [list(range(start, start + 2 + start % 5)) for start in range(size)]

    def ours():
        graph = sp.FactorGraph()
        graph.add_variables("bit", size + 6, 2)
        checks = graph.add_factors(scopes, sp.factors.Parity())
        return graph.scope(checks[size - 1])

    yield ours


row.on(int, "`factors.table`, cells", 1_000_000, lambda n: sp.factors.table((n,), np.zeros(n)))
row.on(int, "`factors.band`, states", 100_000, lambda n: sp.factors.band((n, n), -np.arange(n)))
row.on(
    int,
    "`factors.chain`, variables",
    500,
    lambda n: sp.factors.chain((2,) * n, lambda _, sum, state: (sum + state) % 3),
)
row.on(int, "`Intervals`, edges", 5_000, lambda n: sp.BayesianNetwork().add_variable("x", sp.Intervals(np.arange(n))))


@row("`parents`, `children`, `states` and `table` of each, nodes", 1_000, "pyAgrum")
def _(size, random):
    net = network(size)
    names = net.variables
    yield lambda: [(len(net.parents(n)), len(net.children(n)), net.states(n), net.table(n).max()) for n in names]
    bn = sp.exchange.to_pyagrum(net)
    yield lambda: [(len(bn.parents(n)), len(bn.children(n)), bn.variable(n).labels(), bn.cpt(n).max()) for n in names]


def inspect(net):
    for name in net.variables:
        net.set_info(name, title=name.upper(), position=(1, 2))
        factor = net.factor(name)
        net.info(name), net.intervals(name), net.scope(factor), net.log_table(factor)


def by_place(net):
    return [(net.variables[place], net.factors[place]) for place in range(net.factor_count)]


def scopes(net):
    return [net.scope(factor) for group in net.factors for factor in group]


row.on(
    lambda n: network(n).copy(), "`set_info`, `info`, `factor`, `scope` and `log_table` of each, nodes", 1_000, inspect
)
row.on(network, "`variables[i]` and `factors[i]` of each, nodes", 500, by_place)
row.on(square, "`scope` of each factor of a group, pixels", 1_000, scopes)
row.on(square, "`variables` and `edges` of a grid, pixels", 2_000, lambda net: (list(net.variables), net.edges))
row.on(network, "`edges` and `topological_order`, nodes", 2_000, lambda net: (net.edges, net.topological_order()))
row.on(network, "`copy` and `do`, nodes", 2_000, lambda net: net.copy().do({"n3": "low"}))
row.on(network, "`to_factor_graph`, nodes", 2_000, lambda net: net.to_factor_graph().copy().check())
row.on(network, "`to_markov_network`, nodes", 2_000, sp.to_markov_network)
row.on(strip, "`to_bayesian_network`, variables of a strip", 300, sp.to_bayesian_network)
row.on(network, "`with_tables` of every node, nodes", 500, lambda net: net.with_tables(tables(net)))
row.on(engine, "Pickling an engine and back, nodes", 1_000, lambda made: pickle.loads(pickle.dumps(made)))


@row("`with_log_tables` of every node of a network, nodes", 500)
def _(size, random):
    net = network(size)
    logs = {name: net.log_table(name) for name in net.variables}
    yield lambda: net.with_log_tables(logs)


@row("Pickling a network and back, nodes", 1_000, "Pickling a list of its names and arrays")
def _(size, random):
    net, nodes = network(size), families(size)
    yield lambda: pickle.loads(pickle.dumps(net)), tables
    yield lambda: pickle.loads(pickle.dumps(nodes)), lambda back: {name: table for name, _, table in back}


@row("`to_networkx`, nodes", 1_000, "NetworkX from lists")
def _(size, random):
    net, nodes = network(size), families(size)
    yield lambda: sp.exchange.to_networkx(net), lambda graph: set(graph.edges)
    import networkx as nx

    def theirs():
        graph = nx.DiGraph()
        graph.add_nodes_from((name, {"states": [*LEVELS]}) for name, _, _ in nodes)
        graph.add_edges_from((parent, name) for name, parents, _ in nodes for parent in parents)
        return graph

    yield theirs, lambda graph: set(graph.edges)


row.on(network, "`to_pyagrum`, nodes", 300, sp.exchange.to_pyagrum)
row.on(strip, "`to_pyagrum` of a Markov network, variables", 100, sp.exchange.to_pyagrum)
row.on(lambda n: sp.exchange.to_pyagrum(network(n)), "`from_pyagrum`, nodes", 200, sp.exchange.from_pyagrum)
row.on(network, "`to_pgmpy`, nodes", 100, sp.exchange.to_pgmpy)
row.on(lambda n: sp.exchange.to_pgmpy(network(n)), "`from_pgmpy`, nodes", 100, sp.exchange.from_pgmpy)
