import itertools
import math

import numpy as np
import pytest

import sumprod as sp
from sumprod.runtime import jit_mode
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.junction import JunctionTree, check_running_intersection, junction_tree
from sumprod.structure.ordering import given_order, search_order


def pair_graph(sizes, edges):
    edges = np.asarray(edges, np.int32).reshape(-1, 2)
    return Hypergraph(np.asarray(sizes, np.int32), 2 * np.arange(len(edges) + 1), edges.ravel(), np.arange(len(edges)))


def naive_cliques(edges, order):
    neighbours = {variable: set() for variable in order}
    for one, other in edges:
        neighbours[one].add(other), neighbours[other].add(one)
    for variable in order:
        clique = neighbours.pop(variable)
        for member in clique:
            neighbours[member] = (neighbours[member] | clique) - {member, variable}
        yield clique | {variable}


@pytest.mark.parametrize("seed", range(30))
def test_costs_and_cliques_equal_a_naive_elimination(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, 25)
    edges = [pair for pair in itertools.combinations(range(25), 2) if rng.random() < 0.01 * seed]
    graph, given = pair_graph(sizes, edges), rng.permutation(25)
    orderings = search_order(graph, runs=0), search_order(graph, runs=0.01), given_order(graph, given)
    assert orderings[1].cells <= orderings[0].cells
    assert orderings[2].order.tolist() == given.tolist()
    for ordering in orderings:
        cliques = list(naive_cliques(edges, ordering.order.tolist()))
        assert len(cliques) == 25
        assert ordering.clique_cells.tolist() == [math.prod(sizes[list(clique)].tolist()) for clique in cliques]
        maximal = sorted(tuple(sorted(clique)) for clique in cliques if not any(clique < other for other in cliques))
        junction = junction_tree(graph, ordering)
        assert sorted(junction.cliques) == maximal
        assert all(set(edge) <= set(junction.cliques[home]) for edge, home in zip(edges, junction.homes, strict=True))


def test_the_search_beats_one_greedy_pass_on_a_grid_and_repeats():
    graph = pair_graph([2] * 400, sp.grid_edges(np.arange(400).reshape(20, 20)))
    best = search_order(graph)
    assert best.cells < search_order(graph, runs=0).cells / 3
    assert best.cells < given_order(graph, np.arange(400)).cells
    assert best.order.tolist() == search_order(graph).order.tolist()


def test_large_sparse_graphs():
    count = 100_000
    ladder = pair_graph([2] * count, sp.grid_edges(np.arange(count).reshape(-1, 4)))
    two_hubs = pair_graph([2] * count, [(hub, spoke) for hub in (0, 1) for spoke in range(2, count)])
    assert (search_order(ladder).width, search_order(two_hubs).width) == (4, 2)
    edges = np.random.default_rng(0).integers(count, size=(2 * count, 2))
    assert not search_order(pair_graph([2] * count, edges[edges[:, 0] != edges[:, 1]])).complete


def test_a_broken_running_intersection_is_caught():
    with pytest.raises(sp.ModelError, match="variable 0"):
        check_running_intersection(JunctionTree([(0, 1), (1, 2), (0, 2)], [(0, 1), (1, 2)], []))


def test_compiled_and_interpreted_searches_find_the_same_order():
    graph = pair_graph(np.arange(36) % 3 + 2, sp.grid_edges(np.arange(36).reshape(6, 6)))
    orders = []
    for mode in ("on", "off"):
        with jit_mode(mode):
            orders.append(search_order(graph, runs=200).order.tolist())
    assert orders[0] == orders[1] != search_order(graph, runs=0).order.tolist()
