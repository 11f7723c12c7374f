"""Loops, maximal sets and intersections equal what brute force finds."""

import itertools

import numpy as np
import pytest

from sumprod.structure import regions
from sumprod.structure.regions import Allowance, TooDenseError, as_tuples, inner_regions, maximal_sets, short_loops


def rows(sets):
    sets = sorted(sets)
    return regions.padded(np.array([*map(len, sets)], int), np.array([*itertools.chain(*sets)], int))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(regions, "_STEPS_AT_ONCE", 50)


def random_sets(seed, most):
    rng = np.random.default_rng(seed)
    return {tuple(sorted(rng.permutation(8)[: rng.integers(1, most + 1)].tolist())) for _ in range(rng.integers(14))}


@pytest.mark.parametrize("length", [0, 3, 4, 5])
def test_loops_are_those_with_a_variable_that_has_no_chord(length):
    for seed in range(15):
        scopes = random_sets(seed, 3)
        edges = {pair for scope in scopes for pair in itertools.permutations(scope, 2)}
        expected = {
            tuple(sorted(path))
            for size in range(3, length + 1)
            for path in itertools.permutations(range(8), size)
            if edges.issuperset(itertools.pairwise((*path, path[0])))
            and not any((path[0], other) in edges for other in path[2:-1])
        }
        assert sorted(as_tuples(short_loops(rows(scopes), length, Allowance(1e6)))) == sorted(expected)


def test_maximal_sets_hold_all_the_others():
    for seed in range(40):
        sets = random_sets(seed, 5)
        outer, homes = maximal_sets(rows(sets), Allowance(1e6))
        outer = as_tuples(outer)
        assert sorted(outer) == sorted(each for each in sets if not any(set(each) < set(other) for other in sets))
        assert all(set(each) <= set(outer[home]) for each, home in zip(sorted(sets), homes, strict=True))


def test_inner_regions_are_all_intersections_and_each_counts_once():
    for seed in range(40):
        outer, _ = maximal_sets(rows(random_sets(seed, 5)), Allowance(1e6))
        inner, outer = inner_regions(outer, Allowance(1e6)), as_tuples(outer)
        families = (each for size in range(2, len(outer) + 1) for each in itertools.combinations(outer, size))
        expected = {tuple(sorted(set(first).intersection(*others))) for first, *others in families} - {()}
        assert sorted(as_tuples(inner.sets)) == sorted(expected)
        numbers = dict.fromkeys(outer, 1) | dict(zip(as_tuples(inner.sets), inner.counting_numbers, strict=True))
        for members, holders in zip(as_tuples(inner.sets), np.split(inner.holders, inner.starts[1:]), strict=False):
            assert sum(number for other, number in numbers.items() if {*members} <= {*other}) == 1
            assert sorted(holders) == [place for place, other in enumerate(outer) if {*members} <= {*other}]


def test_the_centre_of_four_squares_needs_one_holder():
    inner = inner_regions(rows([(0, 1, 3, 4), (1, 2, 4, 5), (3, 4, 6, 7), (4, 5, 7, 8)]), Allowance(1e6))
    assert (inner.counting_numbers.tolist(), inner.needed.tolist()) == ([-1] * 4 + [1], [2] * 4 + [1])


def test_a_hub_takes_linear_steps():
    spokes, allowance = rows((0, leaf) for leaf in range(1, 5001)), Allowance(50_000)
    assert not len(short_loops(spokes, 4, allowance))
    hub = inner_regions(maximal_sets(spokes, allowance)[0], allowance)
    assert (as_tuples(hub.sets), hub.counting_numbers.tolist()) == ([(0,)], [-4999])


def test_a_search_stops_when_its_steps_run_out():
    with pytest.raises(TooDenseError):
        short_loops(rows(itertools.combinations(range(60), 2)), 4, Allowance(10_000))
