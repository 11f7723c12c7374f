"""A model in the form that belief propagation reads: a block for each variable, and couplings for each factor."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sumprod.algebra.arrays import Flags, Floats, Ints, runs, starts_of
from sumprod.gaussian.messages import Layout
from sumprod.gaussian.system import System
from sumprod.model.findings import Reserve
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import breadth_first, incidence_of


class Network(NamedTuple):
    layout: Layout
    blocks: Floats  # The diagonal blocks of `precision`.
    precision: Any  # Of the free components.
    inwards: Ints  # The factors, in the order of a sweep's first half. On a forest, from the leaves to the roots.
    is_forest: bool


def network_of(system: System, is_free: Flags, order: Ints | None, reserve: Reserve) -> Network:
    """Lay out the free components. Factors over the same variables become one, since they would make a loop."""
    sizes, components = system.free_sizes(is_free), np.flatnonzero(is_free)
    starts, owners, pairs = starts_of(sizes), system.owners[components], system.pairs()
    numbers, edge_starts, variables = _merged([*system.scopes, pairs], sizes)
    slot_starts = starts_of(sizes[variables])
    widths = np.diff(slot_starts[edge_starts])
    cells = np.square(widths, dtype=float).sum() + np.square(sizes, dtype=float).sum()
    reserve(80 * cells, "the messages and the factors' couplings", "Split the widest factors, or raise max_memory.")
    # A slot is one component of one factor. Their keys rise, as scopes are sorted.
    factor_of_slot, component_of_slot = np.arange(len(widths)).repeat(widths), runs(starts[variables], sizes[variables])
    keys = factor_of_slot * len(components) + component_of_slot

    def slots(factors: Ints, columns: Ints) -> Ints:
        return np.searchsorted(keys, factors * len(components) + columns)

    free_weights = system.terms.weights.to_scipy(system.size)[:, components]
    weights, precision = free_weights.tocoo(), sparse.csr_array(free_weights.T @ free_weights)
    by_row = [own.repeat(height) for own, height in zip(numbers, system.heights, strict=False)]
    factors = np.concatenate([np.empty(0, np.int64), *by_row])[weights.row]
    is_kept = factors >= 0
    places = weights.row[is_kept], slots(factors[is_kept], weights.col[is_kept])
    spread = sparse.csr_array((weights.data[is_kept], places), shape=(weights.shape[0], len(keys)))
    product = (spread.T @ spread).tocoo()
    entries = [(product.row, product.col, product.data)]
    if system.precision is not None:
        given = system.precision[components][:, components].tocoo()
        precision += given
        is_kept = owners[given.row] != owners[given.col]
        rows, columns, count = given.row[is_kept], given.col[is_kept], len(sizes)
        wanted = np.minimum(owners[rows], owners[columns]) * count + np.maximum(owners[rows], owners[columns])
        factors = numbers[-1][np.searchsorted(pairs[:, 0].astype(np.int64) * count + pairs[:, 1], wanted)]
        entries.append((slots(factors, rows), slots(factors, columns), given.data[is_kept]))
    coupling_starts = starts_of(widths**2)
    couplings = sum(_blocks(slot_starts[edge_starts], factor_of_slot, *each) for each in entries)
    precision = precision.tocoo()
    layout = Layout(
        starts,
        starts_of(sizes**2),
        precision.diagonal(),
        edge_starts,
        variables,
        slot_starts,
        starts_of(sizes[variables] ** 2),
        coupling_starts,
        np.asarray(couplings),
    )
    blocks = _blocks(starts, owners, precision.row, precision.col, precision.data)
    return Network(layout, blocks, precision.tocsr(), *_inwards(layout, order))


def _merged(groups: list[Ints], sizes: Ints) -> tuple[list[Ints], Ints, Ints]:
    """The distinct scopes that join free variables, and for each group the number of each row's scope, or -1."""
    free = [np.sort(np.where(sizes[scopes] > 0, scopes, len(sizes)), axis=1) for scopes in groups]
    arities = [(scopes < len(sizes)).sum(axis=1) for scopes in free]
    numbers = [np.full(len(scopes), -1) for scopes in groups]
    members, lengths, count = [np.empty(0, np.int64)], [np.empty(0, np.int64)], 0
    for arity in np.setdiff1d(np.concatenate(arities), [0, 1]).tolist():
        chosen = [(group, np.flatnonzero(own == arity)) for group, own in enumerate(arities) if (own == arity).any()]
        scopes = np.concatenate([free[group][rows, :arity] for group, rows in chosen])
        distinct, inverse = np.unique(scopes, axis=0, return_inverse=True)
        for (group, rows), start in zip(chosen, starts_of(np.array([len(rows) for _, rows in chosen])), strict=False):
            numbers[group][rows] = count + inverse.ravel()[start : start + len(rows)]
        members.append(distinct.ravel())
        lengths.append(np.full(len(distinct), arity))
        count += len(distinct)
    return numbers, starts_of(np.concatenate(lengths)), np.concatenate(members)


def _blocks(starts: Ints, owners: Ints, rows: Ints, columns: Ints, values: Floats) -> Floats:
    """The diagonal blocks of a sparse matrix, dense and end to end. `owners` gives each row's block."""
    is_inside, sizes = owners[rows] == owners[columns], np.diff(starts)
    rows, columns, block_starts = rows[is_inside], columns[is_inside], starts_of(sizes**2)
    block = owners[rows]
    places = block_starts[block] + (rows - starts[block]) * sizes[block] + columns - starts[block]
    return np.bincount(places, values[is_inside], block_starts[-1]).astype(float, copy=False)


def _inwards(layout: Layout, order: Ints | None) -> tuple[Ints, bool]:
    count, factors = len(layout.starts) - 1, np.arange(len(layout.edge_starts) - 1)
    if not len(factors):
        return factors, True
    graph = Hypergraph(np.diff(layout.starts), layout.edge_starts, layout.variables.astype(np.int32), factors)
    walk, rank = breadth_first(incidence_of(graph)), np.empty(count, np.int64)
    rank[walk.order[::-1] if order is None else order] = np.arange(count)
    return np.argsort(
        np.minimum.reduceat(rank[layout.variables], layout.edge_starts[:-1]), kind="stable"
    ), walk.is_forest
