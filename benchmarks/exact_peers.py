"""Each side of the comparisons on Bayesian networks. A query is (evidence by name, a target's name).

Peers are built from sumprod's arrays, since pyAgrum's own reader keeps only single precision.
"""

import numpy as np
import pyagrum as gum

import sumprod as sp

AGRUM_ENGINES = {
    "marginals": (gum.LazyPropagation, gum.ShaferShenoyInference),
    "first": (gum.LazyPropagation, gum.ShaferShenoyInference),
    "target": (gum.LazyPropagation, gum.ShaferShenoyInference, gum.VariableElimination),
    # Its mpe() works only with pruning off.
    "map": (lambda network: gum.LazyPropagation(network, 0, 0, False),),
}


def log_score(net, positions):
    ids = {name: variable for variable, name in enumerate(net.variables)}
    return sum(net.log_table(name)[tuple(positions[ids[each]] for each in net.scope(name))] for name in ids)


def ours(net, job):
    engine = sp.infer(net)
    calls = {
        "marginals": lambda query: engine.marginals(query[0]).to_numpy(),
        "first": lambda query: sp.infer(net).marginals(query[0]).to_numpy(),
        "target": lambda query: engine.marginals(query[0], [query[1]]).to_numpy(),
        "map": lambda query: engine.map(query[0]).assignment.to_numpy(),
    }
    return calls[job], (lambda positions: log_score(net, positions)) if job == "map" else np.array


def agrum_network(net):
    network = gum.BayesNet()
    for name in net.variables:
        network.add(gum.LabelizedVariable(name, name, net.states(name)))
    for name in net.variables:
        # Its first axis changes fastest.
        for parent in reversed(net.parents(name)):
            network.addArc(parent, name)
        network.cpt(name).fillWith(net.table(name).ravel().tolist())
    return network


def agrum(net, job, make_engine):
    network, ids = agrum_network(net), range(len(net.variables))
    warm = make_engine(network)

    def marginals(query, engine=warm):
        engine.setEvidence(query[0])
        engine.makeInference()
        return [engine.posterior(variable) for variable in ids]

    def first(query):
        engine = make_engine(network)
        # The tensors belong to the engine, which must outlive them.
        return marginals(query, engine), engine

    def target(query):
        warm.setEvidence(query[0])
        warm.setTargets({query[1]})
        warm.makeInference()
        return [warm.posterior(query[1])]

    def best(query):
        warm.setEvidence(query[0])
        return warm.mpe()

    def joined(tensors):
        return np.concatenate([tensor.toarray() for tensor in tensors])

    return {
        "marginals": (marginals, joined),
        "first": (first, lambda result: joined(result[0])),
        "target": (target, joined),
        "map": (best, lambda found: log_score(net, [found[name] for name in net.variables])),
    }[job]


def circuit_program(net, targets=None):
    """compiled-knowledge's program for the marginals of some variables, or of all, and its variables by name."""
    from ck.pgm import PGM
    from ck.pgm_circuit.marginals_program import MarginalsProgram
    from ck.pgm_compiler import NamedPGMCompiler

    model = PGM()
    variables = {name: model.new_rv(name, net.states(name)) for name in net.variables}
    for name in net.variables:
        factor = model.new_factor(*(variables[each] for each in [name, *net.parents(name)]))
        table, function = np.moveaxis(net.table(name), -1, 0), factor.set_sparse()
        for place in np.argwhere(table).tolist():
            function[tuple(place)] = float(table[tuple(place)])
    outputs = targets and [variables[name] for name in targets]
    # Its default compiler gives NaN on alarm.
    return MarginalsProgram(NamedPGMCompiler.FE_MIN_FILL(model), outputs), variables


def compiled_knowledge(net):
    program, variables = circuit_program(net)
    indicators = {(name, state): variables[name](state) for name in variables for state in net.states(name)}

    def marginals(query):
        return program.compute_conditioned(*[indicators[finding] for finding in query[0].items()])

    return marginals, lambda results: np.array(results[:-1])


def toulbar2(net):
    """A solved problem cannot be used again, so each query needs a new one. Only `Solve` is timed."""
    import pytoulbar2

    names = list(net.variables)
    costs = {name: np.minimum(-net.log_table(name), 1e6).ravel().tolist() for name in names}

    def build(query):
        problem = pytoulbar2.CFN(ubinit=1e6, resolution=9)
        for number, name in enumerate(names):
            problem.AddVariable(f"x{number}", range(len(net.states(name))))
        for name in names:
            problem.AddFunction(net.factor(name).scopes[0].tolist(), costs[name])
        for name, state in query[0].items():
            problem.AddFunction([names.index(name)], [0 if each == state else 1e6 for each in net.states(name)])
        return problem

    return build, lambda solution: log_score(net, solution[0])
