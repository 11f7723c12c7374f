"""The contraction tree: a junction tree in which each step multiplies just two tensors.

    result[kept] = sum over the rest of left[...] * right[...]

Each clique of the elimination order becomes a few such steps. No clique's table is ever stored, only what
leaves it, and the pass back is made of the same steps, so it needs no division.

Tensors are numbered: an input for each variable, which carries the evidence; a constant for each factor;
the constant one; and then the result of each contraction. Variables are numbered by their place in the
order, and a tensor's axes follow that order, so the first to be summed changes slowest.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records
from sumprod.runtime import allocating_kernel, helper, inline, wide
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.ordering import Ordering

TENSOR = np.dtype(
    [
        ("size", np.int64),
        ("value", np.int64),  # Where it is stored: among the constants, or else in the workspace.
        ("gradient", np.int64),  # Where the message back to it is stored, or -1 if none is needed.
        ("scope", np.int32),  # Where its variables start in `members`.
        ("axes", np.int32),
    ]
)
CONTRACTION = np.dtype([("left", np.int32), ("right", np.int32), ("cells", np.int64)])


class Tree(NamedTuple):
    tensors: Records
    contractions: Records
    members: Ints
    lengths: Ints  # The size of each variable in the order.


class _Builder(NamedTuple):
    tree: Tree
    holders: Ints  # How many tensors that are still to be used hold each variable.
    first_in_bucket: Ints  # A bucket for each variable, then one for tensors with no axes.
    next_in_bucket: Ints
    counters: Ints


_TENSORS, _CONTRACTIONS, _MEMBERS = 0, 1, 2
_ANY, _NONE = -1, -2


def build_tree(graph: Hypergraph, variables: Ints, ordering: Ordering, stepwise: bool) -> Tree:
    """Plan the contractions for `variables`, which are those of the graph that have any states.

    A `stepwise` tree sums one variable at a time, so that a trace back can choose one state at a time.
    """
    most = 2 * len(variables) + len(graph.factors) + 1
    leaves = len(variables) + len(graph.factors) + 1
    tree = Tree(
        np.empty(leaves + most, TENSOR),
        np.empty(most, CONTRACTION),
        np.empty(len(variables) + len(graph.members) + (most + 1) * (ordering.width + 1), np.int32),
        graph.sizes[ordering.order],
    )
    run = _build.sized(150 * leaves)
    count = run(graph, variables, ordering.order, ordering.clique_cells, stepwise, tree)
    return Tree(tree.tensors[: leaves + count], tree.contractions[:count], tree.members, tree.lengths)


@inline
def _add_tensor(builder: _Builder, axes: int) -> int:
    """Make a tensor of the next `axes` members."""
    tree, tensor, start = builder.tree, builder.counters[_TENSORS], builder.counters[_MEMBERS]
    size = 1
    for variable in tree.members[start : start + axes]:
        size *= int(tree.lengths[variable])
    entry = tree.tensors[tensor]
    entry["size"], entry["scope"], entry["axes"] = size, start, axes
    builder.counters[_TENSORS] += 1
    builder.counters[_MEMBERS] += axes
    return tensor


@helper
def _add_leaf(builder: _Builder, scope: Ints, rank: Ints) -> int:
    members, axes = builder.tree.members[builder.counters[_MEMBERS] :], 0
    for variable in scope:
        if rank[variable] >= 0:
            place = axes
            while place and members[place - 1] > rank[variable]:
                members[place] = members[place - 1]
                place -= 1
            members[place] = rank[variable]
            builder.holders[rank[variable]] += 1
            axes += 1
    return _add_tensor(builder, axes)


@helper
def _contract(builder: _Builder, left: int, right: int, summable: int) -> int:
    """Add a contraction. It sums out `summable`, or _ANY variable, once no other tensor holds it."""
    tree = builder.tree
    at_left, at_right = int(tree.tensors[left]["scope"]), int(tree.tensors[right]["scope"])
    left_end, right_end = at_left + tree.tensors[left]["axes"], at_right + tree.tensors[right]["axes"]
    cells, axes = 1, 0
    while at_left < left_end or at_right < right_end:
        from_left = tree.members[at_left] if at_left < left_end else len(tree.lengths)
        from_right = tree.members[at_right] if at_right < right_end else len(tree.lengths)
        variable = min(from_left, from_right)
        at_left += from_left == variable
        at_right += from_right == variable
        builder.holders[variable] -= from_left == from_right
        cells *= int(tree.lengths[variable])
        if builder.holders[variable] > 1 or (summable != _ANY and summable != variable):
            tree.members[builder.counters[_MEMBERS] + axes] = variable
            axes += 1
    entry = tree.contractions[builder.counters[_CONTRACTIONS]]
    entry["left"], entry["right"], entry["cells"] = left, right, cells
    builder.counters[_CONTRACTIONS] += 1
    return _add_tensor(builder, axes)


@inline
def _file(builder: _Builder, tensor: int) -> None:
    """Put a tensor in the bucket of its first variable."""
    entry = builder.tree.tensors[tensor]
    bucket = builder.tree.members[entry["scope"]] if entry["axes"] else len(builder.tree.lengths)
    builder.next_in_bucket[tensor], builder.first_in_bucket[bucket] = builder.first_in_bucket[bucket], tensor


@helper
def _empty_bucket(builder: _Builder, bucket: int, one: int, summable: int) -> None:
    """Multiply a bucket's tensors from the smallest up, so that the large ones are read once."""
    tensors, first = builder.tree.tensors, builder.first_in_bucket[bucket]
    product = one if builder.next_in_bucket[first] < 0 else -1
    size = 1
    while size:
        tensor, next_size = first, 0
        while tensor >= 0:
            own = tensors[tensor]["size"]
            if own == size:
                product = tensor if product < 0 else _contract(builder, product, tensor, summable)
            elif own > size and (next_size == 0 or own < next_size):
                next_size = own
            tensor = builder.next_in_bucket[tensor]
        size = next_size
    _file(builder, product)


@allocating_kernel
def _build(graph: Hypergraph, variables: Ints, order: Ints, clique_cells: Floats, stepwise: bool, tree: Tree) -> int:
    """Fill in the tree, and give the number of contractions."""
    ranked, factors = len(order), len(graph.factors)
    rank, host, latest = (
        np.empty(len(graph.sizes), np.int64),
        np.zeros(ranked, np.int64),
        np.empty(factors, np.int64),
    )
    builder = _Builder(
        tree, np.zeros(ranked, np.int64), np.empty(ranked + 1, np.int64), np.empty(len(tree.tensors), np.int64),
        np.zeros(3, np.int64),
    )  # fmt: skip
    for variable in variables:
        rank[variable] = -1
    for place in range(ranked):
        rank[order[place]], builder.first_in_bucket[place] = place, -1
    builder.first_in_bucket[ranked] = -1

    for place in range(len(variables)):
        _add_leaf(builder, variables[place : place + 1], rank)
    for place in range(factors):
        factor = graph.factors[place]
        leaf = latest[place] = _add_leaf(builder, graph.members[graph.starts[factor] : graph.starts[factor + 1]], rank)
        entry = tree.tensors[leaf]
        for variable in tree.members[entry["scope"] : entry["scope"] + entry["axes"]]:
            if host[variable] == 0 or entry["size"] < tree.tensors[host[variable]]["size"]:
                host[variable] = leaf
    one = _add_leaf(builder, variables[:0], rank)

    # An input that waited for a large clique would cost a pass over it, so it joins its smallest factor first.
    for leaf in range(len(variables)):
        place = rank[variables[leaf]]
        if place >= 0 and host[place] and 4 * tree.tensors[host[place]]["size"] < clique_cells[place]:
            factor = host[place] - len(variables)
            latest[factor] = _contract(builder, leaf, latest[factor], _NONE if stepwise else _ANY)
        else:
            _file(builder, leaf)
    for tensor in latest:
        _file(builder, wide(tensor))
    _file(builder, one)
    for bucket in range(ranked + 1):
        if builder.first_in_bucket[bucket] >= 0:
            _empty_bucket(builder, bucket, one, bucket if stepwise else _ANY)
    return builder.counters[_CONTRACTIONS]
