"""Seeded inputs that several areas use. They are kept between rows, so no row may change them."""

from functools import cache

import numpy as np
import pyarrow as pa

import sumprod as sp
from benchmarks.survey.rows import SEED

LEVELS = ["low", "mid", "high"]


def seeded():
    return np.random.default_rng(SEED + 1)


def distributions(random, *shape):
    weights = random.random(shape) + 0.1
    return weights / weights.sum(axis=-1, keepdims=True)


@cache
def families(count):
    """Each node's name, parents and table. Parents are two of the five nodes before, so the width is at most five."""
    random, found = seeded(), []
    for node in range(count):
        parents = [f"n{node - 1 - back}" for back in random.permutation(min(node, 5))[:2]]
        found.append((f"n{node}", parents, distributions(random, *[3] * (len(parents) + 1))))
    return found


def build(nodes):
    net = sp.BayesianNetwork()
    for name, parents, table in nodes:
        net.add(name, LEVELS, parents=parents, table=table)
    return net


@cache
def network(count):
    return build(families(count))


def engine(count):
    return sp.infer(network(count))


def findings(count):
    """At most twenty, spread along a network. They include its last node, so none of it can be pruned."""
    return {f"n{node}": LEVELS[node % 3] for node in range(count - 1, 2, -max(count // 20 + 1, 4))}


def lattice(rows, columns, states=2):
    """A Markov grid, with a table for each variable and each edge."""
    random, net = seeded(), sp.MarkovNetwork()
    x = net.add_variables("x", (rows, columns), states)
    edges = sp.grid_edges(x)
    net.add_factors(x.reshape(-1, 1), log_table=random.normal(size=(x.size, states)))
    net.add_factors(edges, log_table=random.normal(0, 0.3, (len(edges), states, states)))
    return net


@cache
def strip(count):
    """A grid that is three variables wide, for exact methods."""
    return lattice(count // 3, 3)


@cache
def square(count):
    side = round(count**0.5)
    return lattice(side, count // side)


@cache
def cases(rows, columns=30, blank=0.2):
    """An Arrow table of text, drawn from `network(columns)`."""
    random, drawn = seeded(), {}
    for name, parents, table in families(columns):
        steps = table.cumsum(axis=-1)[tuple(drawn[parent] for parent in parents)]
        drawn[name] = (random.random((rows, 1)) > steps[..., :2]).sum(axis=1)
    levels = pa.array(LEVELS)
    return pa.table({name: levels.take(pa.array(drawn[name], mask=random.random(rows) < blank)) for name in drawn})


def vector_hmm():
    emissions = sp.emissions.Gaussian(seeded().normal(size=(5, 3)), sd=1)
    return sp.HMM(np.full(5, 0.2), 0.1 + 0.5 * np.eye(5), emissions)


def cart(initial_cov=1):
    return sp.StateSpace(
        transition=[[1, 1], [0, 1]], process_cov=0.1, observation=[1, 0], observation_cov=1, initial_cov=initial_cov
    )


def wandering(steps):
    return seeded().normal(size=steps).cumsum()


@cache
def sentences(count):
    """Sentences of eight tokens, each a dict of features, and their tags."""
    words = seeded().integers(5 * count, size=(count, 8)).tolist()
    tokens = [[{"word": f"w{word}", "end": f"e{word % 7}", "bias": 1.0} for word in each] for each in words]
    return tokens, [["ABCDE"[word % 7 % 5] for word in each] for each in words]


def matches(count):
    """The two sides and the outcome of matches, with some twenty for each player."""
    random, players = seeded(), count // 10 + 3
    first = random.integers(players, size=count)
    second = (first + random.integers(1, players, count)) % players
    outcome = np.where(random.normal((first - second) / players) > 0, 1, -1)
    return [f"p{each}" for each in first], [f"p{each}" for each in second], outcome


def clusters(count):
    return seeded().normal(size=(count, 3)) + 6 * np.eye(3)[np.arange(count) % 3]


def stars(count):
    """Users, items and ratings, with some twenty for each user."""
    random = seeded()
    users, items = random.integers(count // 20 + 3, size=count), random.integers(count // 50 + 3, size=count)
    return users, items, 3 + np.sin(users) * np.cos(items) + random.normal(0, 0.3, count)


@cache
def regular_code(bits):
    return sp.LDPC.regular(bits, seed=SEED)


def picture(pixels):
    """Noisy grey rings."""
    side = round(pixels**0.5)
    clean = 100 + 60 * (np.hypot(*np.indices((side, pixels // side))) % 80 > 2 + min(side // 4, 38))
    return (clean + seeded().normal(0, 15, clean.shape)).clip(0, 255).astype(np.uint8)


def springs(count):
    """A Gaussian grid, and its variables."""
    side, graph = round(count**0.5), sp.GaussianGraph()
    x = graph.add_variables("x", (side, count // side))
    graph.add_prior(x.ravel(), mean=seeded().normal(size=x.size), sd=1)
    graph.add_factors(sp.grid_edges(x), [1, -1], sd=1)
    return graph, x
