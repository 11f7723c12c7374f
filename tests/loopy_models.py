"""Models for the loopy engines' tests, and belief propagation written as plainly as it can be."""

import numpy as np
from random_models import FLAVOURS, random_table

import sumprod as sp
from sumprod.algebra.arrays import log_sum

SPINS = np.array([[1.0, -1.0], [-1.0, 1.0]])


def ising(shape, coupling=0.5, field=0.5, seed=0):
    """A grid with normal couplings and fields of these spreads. Gives the model, its ids and its pair factors."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    ids = graph.add_variables("x", shape, 2)
    edges = sp.grid_edges(ids)
    graph.add_factors(ids.reshape(-1, 1), log_table=rng.normal(0, field, (ids.size, 1)) * [-1, 1])
    return graph, ids, graph.add_factors(edges, log_table=rng.normal(0, coupling, (len(edges), 1, 1)) * SPINS)


def random_forest(seed):
    """Factors over one to four variables that join no loop, in any flavour."""
    rng, graph = np.random.default_rng(seed), sp.FactorGraph()
    counts, flavour = rng.integers(1, 4, rng.integers(1, 9)), FLAVOURS[seed % len(FLAVOURS)]
    for number, count in enumerate(counts):
        graph.add_variable(f"v{number}", [f"s{state}" for state in range(count)])
    order, joined = rng.permutation(len(counts)), 1
    while joined < len(counts):
        fresh = order[joined : joined + rng.integers(1, 4)]
        scope, joined = (
            rng.permutation([*fresh, *rng.choice(order[:joined], int(rng.random() < 0.85))]),
            joined + len(fresh),
        )
        graph.add_factor(scope, **random_table(rng, tuple(counts[scope]), flavour))
    for scope in ([rng.integers(len(counts))], [order[0]], []):
        graph.add_factor(scope, **random_table(rng, tuple(counts[scope]), flavour if scope else "plain"))
    return graph, rng


def factors_of(model):
    """Each factor's handle, scope and log table."""
    handles = [group[row] for group in model.factors for row in range(len(group))]
    return [(each, each.group.scopes[each.row].tolist(), model.log_table(each)) for each in handles]


def plain_propagation(model, rounds, damping=0.0, reduce=log_sum, shape=lambda logs: logs):
    """Parallel rounds from uniform messages. Gives normalised log messages by (factor's place, variable)."""
    factors = [(scope, table) for _, scope, table in factors_of(model)]
    messages = {
        (place, variable): table - log_sum(table) if len(scope) == 1 else np.full(states, -np.log(states))
        for place, (scope, table) in enumerate(factors)
        for variable, states in zip(scope, table.shape, strict=True)
    }
    for _ in range(rounds):
        old = dict(messages)
        for (place, target), stale in old.items():
            scope, logs = factors[place]
            if len(scope) == 1:
                continue
            for axis, variable in enumerate(scope):
                if variable != target:
                    cavity = sum(each for (other, end), each in old.items() if end == variable and other != place)
                    logs = logs + np.reshape(cavity, [-1 if each == axis else 1 for each in range(len(scope))])
            fresh = reduce(logs, tuple(axis for axis, variable in enumerate(scope) if variable != target))
            fresh = shape(fresh - fresh.max())
            fresh = fresh - log_sum(fresh)
            messages[place, target] = (
                np.logaddexp(np.log1p(-damping) + fresh, np.log(damping) + stale) if damping else fresh
            )
    return messages


def beliefs_of(model, messages):
    """Normalised beliefs, end to end."""
    logs = [np.zeros(count) for count in model.variables.counts]
    for (_, variable), message in messages.items():
        logs[variable] += message
    return np.concatenate([np.exp(each - log_sum(each)) for each in logs])
