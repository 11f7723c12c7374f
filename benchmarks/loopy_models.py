"""The models of the loopy comparisons, as arrays, and each side's way of running them."""

from typing import Any, NamedTuple

import numpy as np

import sumprod as sp

DAMPING = 0.5
SPINS = np.array([[1.0, -1.0], [-1.0, 1.0]])


class Arrays(NamedTuple):
    fields: np.ndarray  # (variables, states)
    scopes: np.ndarray
    tables: np.ndarray  # Logs: one for each factor, or one for all.
    kind: Any = None  # The same factors as one of sumprod's kinds.


def _spins(edges, count, generator, coupling=0.5):
    fields = generator.normal(0, 0.5, (count, 1)) * [-1, 1]
    return Arrays(fields, edges, generator.normal(0, coupling, (len(edges), 1, 1)) * SPINS)


def ising(side):
    return _spins(sp.grid_edges(np.arange(side**2).reshape(side, side)), side**2, np.random.default_rng(0))


def rbm(side):
    edges = np.stack(np.divmod(np.arange(side**2), side), axis=1) + np.array([0, side])
    return _spins(edges, 2 * side, np.random.default_rng(0), coupling=side**-0.5 / 2)


def irregular(count):
    generator = np.random.default_rng(0)
    # PGMax takes no second factor on one pair.
    edges = np.unique(np.sort(generator.integers(count, size=(2 * count, 2)), axis=1), axis=0)
    edges = generator.permuted(generator.permutation(edges), axis=1)
    return _spins(edges[edges[:, 0] != edges[:, 1]], count, generator)


def labels(side, states=16):
    distances = np.abs(np.subtract.outer(np.arange(states), np.arange(states)))
    fields, edges = (
        np.random.default_rng(0).normal(size=(side**2, states)),
        sp.grid_edges(np.arange(side**2).reshape(side, side)),
    )
    return Arrays(fields, edges, -0.5 * np.minimum(distances, 2), sp.factors.TruncatedLinear(weight=0.5, cap=2))


def triples(count):
    generator = np.random.default_rng(0)
    scopes = np.array([generator.choice(count, 3, replace=False) for _ in range(count)])
    return Arrays(generator.normal(size=(count, 4)), scopes, generator.normal(0, 0.5, (count, 4, 4, 4)))


def graph_of(arrays):
    graph = sp.FactorGraph()
    ids = graph.add_variables("x", *arrays.fields.shape)
    graph.add_factors(ids.reshape(-1, 1), log_table=arrays.fields)
    if arrays.kind is None:
        graph.add_factors(arrays.scopes, log_table=arrays.tables)
    else:
        graph.add_factors(arrays.scopes, arrays.kind)
    return graph, ids


def ours(arrays, rule, iterations, batch=None, damping=DAMPING):
    """Build and plan. Gives a call that runs the iterations and returns normalised beliefs."""
    graph, ids = graph_of(arrays)
    engine = sp.infer(graph, "bp", schedule="parallel", damping=damping, max_iterations=iterations, tolerance=0)
    evidence = None if batch is None else sp.Evidence().weigh(ids, batch)
    if rule == "sum":
        return lambda: engine.marginals(evidence)[ids].to_numpy()
    return lambda: _normalised(engine.max_marginals(evidence)[ids].to_numpy())


def _normalised(logs):
    values = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return values / values.sum(axis=-1, keepdims=True)


def pgmax(arrays, rule, iterations, batch=None, damping=DAMPING, whole=True):
    import jax
    from pgmax import fgraph, fgroup, infer, vgroup

    variables = vgroup.NDVarArray(num_states=arrays.fields.shape[1], shape=arrays.fields.shape[:1])
    graph, handles = fgraph.FactorGraph(variable_groups=variables), variables[:]
    scopes = [[handles[variable] for variable in scope] for scope in arrays.scopes.tolist()]
    if arrays.scopes.shape[1] == 2:
        graph.add_factors(fgroup.PairwiseFactorGroup(variables_for_factors=scopes, log_potential_matrix=arrays.tables))
    else:
        configurations = np.array(list(np.ndindex(arrays.tables.shape[1:])))
        graph.add_factors(fgroup.EnumFactorGroup(scopes, configurations, arrays.tables.reshape(len(scopes), -1)))
    engine = infer.build_inferer(graph.bp_state, backend="bp")

    def beliefs(fields):
        state = engine.init(evidence_updates={variables: fields})
        state = engine.run(state, num_iters=iterations, damping=damping, temperature=float(rule == "sum"))
        return infer.get_marginals(engine.get_beliefs(state))[variables]

    run = beliefs if batch is None else jax.vmap(beliefs)
    # Compiled as a whole its later runs are quicker, but its first may be slower.
    run = jax.jit(run) if whole else run
    return lambda: np.asarray(run(arrays.fields if batch is None else arrays.fields + batch))
