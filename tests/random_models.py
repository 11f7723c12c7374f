"""Small random models with the features that break engines: zeros, ties, huge ranges and loose parts."""

import numpy as np

import sumprod as sp

FLAVOURS = ("plain", "zeros", "ties", "huge", "logs")


def random_table(rng, shape, flavour):
    """The keyword and the numbers for one factor."""
    if flavour == "ties":
        return {"table": rng.integers(0, 8, shape).clip(0, 2).astype(float)}
    zeros = rng.random(shape) < (0.0 if flavour == "plain" else 0.15)
    if flavour == "logs":
        logs = rng.normal(size=shape) * rng.choice([1, 300, 3000]) + rng.choice([0, -2000, 5000])
        return {"log_table": np.where(zeros, -np.inf, logs)}
    values = 10.0 ** rng.uniform(-300, 300, shape) if flavour == "huge" else rng.random(shape) + 0.01
    return {"table": np.where(zeros, 0.0, values)}


def random_graph(rng, flavour, variables=7, most_states=4):
    graph = sp.FactorGraph()
    counts = rng.integers(1, most_states + 1, rng.integers(1, variables + 1))
    for number, count in enumerate(counts):
        graph.add_variable(f"v{number}", [f"s{state}" for state in range(count)])
    for _ in range(rng.integers(0, 2 * len(counts))):
        scope = rng.permutation(len(counts))[: rng.choice(5, p=[0.03, 0.2, 0.47, 0.2, 0.1])]
        graph.add_factor(scope, **random_table(rng, tuple(counts[scope]), flavour))
    return graph


def random_network(rng, flavour, variables=7, most_states=4):
    """A Bayesian network whose variables are not declared in topological order."""
    net = sp.BayesianNetwork()
    counts = rng.integers(1, most_states + 1, rng.integers(1, variables + 1))
    for number, count in enumerate(counts):
        net.add_variable(f"v{number}", [f"s{state}" for state in range(count)])
    order = rng.permutation(len(counts))
    for place, child in enumerate(order):
        parents = rng.permutation(order[:place])[: rng.integers(0, 4)]
        shape = (*counts[parents], counts[child])
        table = random_table(rng, shape, "zeros" if flavour in ("huge", "logs") else flavour)["table"]
        if flavour in ("huge", "logs"):
            table *= 10.0 ** -rng.choice([0, 100, 250], shape)
        table[..., 0] += table.sum(axis=-1) == 0
        net.add_table(child, parents, table / table.sum(axis=-1, keepdims=True))
    return net


def random_model(seed, **sizes):
    """A model, and the generator that made it. Consecutive seeds go through every kind and flavour."""
    rng = np.random.default_rng(seed)
    make = random_network if seed % 3 == 0 else random_graph
    return make(rng, FLAVOURS[seed % len(FLAVOURS)], **sizes), rng


def random_evidence(rng, model):
    evidence = {}
    for name in model.variables:
        states, draw = model.states(name), rng.random()
        if draw < 0.2:
            evidence[name] = states[rng.integers(len(states))]
        elif draw < 0.3:
            weights = rng.random(len(states)) * (rng.random(len(states)) > 0.1)
            weights *= 10.0 ** rng.choice([0, 0, 0, -200, 200], len(states))
            evidence[name] = dict(zip(states, weights, strict=True))
    return evidence


def log_score(model, assignment, evidence=None):
    """The log score of a named assignment, straight from the tables."""
    total = 0.0
    for group in model.factors:
        for factor in (group[row] for row in range(len(group))):
            place = tuple(model.states(name).index(assignment[name]) for name in model.scope(factor))
            total += model.log_table(factor)[place]
    for name, finding in (evidence or {}).items():
        weight = finding[assignment[name]] if isinstance(finding, dict) else float(finding == assignment[name])
        total += np.log(weight) if weight else -np.inf
    return total
