import numpy as np
import pytest
from gaussian_models import grid_precision
from scipy.sparse.linalg import splu

import sumprod as sp
from sumprod.algebra.arrays import runs, starts_of
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import incidence_of
from sumprod.structure.minimum_degree import minimum_degree_order
from sumprod.structure.supernodes import front_tree, supernodes_of


def incidence(scopes, weights):
    starts, members = starts_of(np.array([len(scope) for scope in scopes])), np.concatenate(scopes).astype(np.int32)
    return incidence_of(Hypergraph(weights, starts, members, np.arange(len(scopes))))


def later_neighbours(scopes, order):
    """Each variable's neighbours when it goes, by elimination on sets."""
    neighbours = {variable: set().union(*(scope for scope in scopes if variable in scope)) for variable in order}
    for place, variable in enumerate(order):
        neighbours[variable] -= set(order[: place + 1])
        for other in neighbours[variable]:
            neighbours[other] |= neighbours[variable]
    return neighbours


@pytest.mark.parametrize("seed", range(8))
def test_borders_are_those_of_elimination_on_sets(seed, jit):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, 40)
    scopes = [rng.choice(40, rng.integers(2, 5), replace=False) for _ in range(5 + 6 * seed)]
    graph = incidence(scopes, weights)
    nodes = supernodes_of(graph, weights, minimum_degree_order(graph, weights))
    tree, neighbours = front_tree(graph, weights, nodes), later_neighbours(scopes, nodes.order.tolist())
    assert sorted(nodes.order) == list(range(40))
    first_rows = starts_of(weights[nodes.order])[np.argsort(nodes.order)]
    for node, stop in enumerate(nodes.first_variables[1:]):
        border = np.array(sorted(neighbours[nodes.order[stop - 1]]), int)
        rows = tree.border[tree.border_starts[node] : tree.border_starts[node + 1]]
        assert rows.tolist() == sorted(runs(first_rows[border], weights[border]))


def test_a_tree_is_eliminated_with_no_fill():
    rng, weights = np.random.default_rng(0), np.ones(300, np.int64)
    scopes = [[child, rng.integers(child)] for child in range(1, 300)]
    order = minimum_degree_order(incidence(scopes, weights), weights)
    assert max(map(len, later_neighbours(scopes, order.tolist()).values())) == 1


def test_a_grid_has_about_the_fill_of_superlus_minimum_degree():
    precision = grid_precision(70, 1).tocsc()
    order = sp.infer(sp.GaussianGraph.from_precision(precision)).plan().order
    ours = splu(precision[order][:, order], "NATURAL", 0, relax=1).L.nnz
    assert ours < 1.15 * splu(precision, "MMD_AT_PLUS_A", 0, relax=1).L.nnz
