"""The plan of a sparse factorisation: which components go when, where their numbers lie, and what that costs."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen, runs, starts_of
from sumprod.errors import TooLargeError
from sumprod.gaussian.system import System
from sumprod.runtime.memory import describe_bytes
from sumprod.structure.incidence import Incidence
from sumprod.structure.minimum_degree import minimum_degree_order
from sumprod.structure.supernodes import Supernodes, front_tree, supernodes_of

# A front with more work than this repays a call to LAPACK from Python.
_LARGE_FRONT = 400_000
_WORK_AT_ONCE = 1e8
_ADVICE = "Raise max_memory, or use the method 'bp'."


class Plan(NamedTuple):
    """What an exact query will cost."""

    order: Ints  # The ids of the variables that are not wholly observed, in the order of elimination.
    width: int  # The rows of the largest front.
    cells: int  # The stored numbers of the triangular factor.
    operations: float  # Multiplications and additions for the factor. All the covariances take about twice as many.
    memory: float  # Bytes.

    def __repr__(self) -> str:
        return (
            f"<Plan: {len(self.order):,} variables, width {self.width:,}, {self.cells:,} cells, "
            f"{self.operations:.3g} operations, {describe_bytes(self.memory)}>"
        )


class Fronts(NamedTuple):
    """A `FrontTree`, with places for its numbers. Rows are the free components in the order of elimination."""

    first_rows: Ints
    border_starts: Ints
    border: Ints
    place_in_parent: Ints
    child_starts: Ints
    children: Ints
    factor_starts: Ints  # Where each node's rows of the triangular factor begin: (pivots, front).
    stack_starts: Ints  # Where the message between each node and its parent lies: (border, border).


class Batch(NamedTuple):
    """Nodes for one call of a kernel, or one large node."""

    first: int
    stop: int
    work: float
    is_large: bool


class Schedule(NamedTuple):
    """All that a factorisation needs but the numbers."""

    components: Ints  # Of each row.
    fronts: Fronts
    batches: list[Batch]
    sizes: Ints  # The free components of each variable, in the order of elimination.
    width: int
    stack_size: int


def plan_of(system: System, is_free: Flags, order: Ints | None, max_memory: float) -> Plan:
    """Cost a query. This raises only if the factor alone is far too large."""
    sizes = system.free_sizes(is_free)
    return _cost(_supernodes(system.incidence(sizes), sizes, order, 4 * max_memory, max_memory))


def schedule_of(system: System, is_free: Flags, order: Ints | None, max_memory: float) -> Schedule:
    """Lay out a factorisation, or refuse it if it would not fit."""
    sizes = system.free_sizes(is_free)
    graph = system.incidence(sizes)
    nodes = _supernodes(graph, sizes, order, max_memory, max_memory)
    plan = _cost(nodes)
    if plan.memory > max_memory:
        raise TooLargeError(
            f"{describe_bytes(plan.memory)} of memory is needed for the exact answer, whose largest front has "
            f"{plan.width:,} rows, but max_memory is {describe_bytes(max_memory)}. {_ADVICE}"
        )
    tree = front_tree(graph, sizes, nodes)
    widths, tops = nodes.pivots + nodes.borders, _stack_tops(nodes).astype(np.int64)
    fronts = Fronts(*tree, starts_of(nodes.pivots * widths), tops - nodes.borders**2)
    components = np.flatnonzero(is_free)[runs(starts_of(sizes)[nodes.order], sizes[nodes.order])]
    batches = _batches(nodes.pivots * widths.astype(float) ** 2)
    return Schedule(components, fronts, batches, sizes[nodes.order], plan.width, int(tops.max(initial=0)))


def _supernodes(graph: Incidence, sizes: Ints, given: Ints | None, give_up: float, max_memory: float) -> Supernodes:
    cells = give_up / 8
    order = minimum_degree_order(graph, sizes, cells) if given is None else given[sizes[given] > 0]
    nodes = None if order is None else supernodes_of(graph, sizes, order, cells)
    if nodes is None:
        raise TooLargeError(
            f"Over {describe_bytes(give_up)} of memory is needed for the exact answer, but max_memory is "
            f"{describe_bytes(max_memory)}. {_ADVICE}"
        )
    return nodes


def _cost(nodes: Supernodes) -> Plan:
    pivots, borders = nodes.pivots.astype(float), nodes.borders.astype(float)
    width, cells = (pivots + borders).max(initial=0), pivots @ (pivots + borders)
    operations = pivots @ (pivots**2 / 3 + borders * (pivots + borders))
    # LAPACK works on copies of the largest front.
    numbers = cells + _stack_tops(nodes).max(initial=0) + 4 * width**2 + 2 * borders.sum() + 16 * pivots.sum()
    return Plan(frozen(nodes.order.copy()), int(width), int(cells), float(operations), 8 * float(numbers))


def _stack_tops(nodes: Supernodes) -> Floats:
    """Where each node's message ends. It takes the place of its children's, which are on top of the stack."""
    messages = nodes.borders.astype(float) ** 2
    return np.cumsum(messages - np.bincount(nodes.parent + 1, messages, len(messages) + 1)[1:])


def _batches(work: Floats) -> list[Batch]:
    totals = np.append(0, np.cumsum(work + 200))
    large = np.flatnonzero(work > _LARGE_FRONT)
    pauses = totals.searchsorted(np.arange(_WORK_AT_ONCE, totals[-1], _WORK_AT_ONCE)) - 1
    cuts = sorted({0, len(work), *pauses.tolist(), *large.tolist(), *(large + 1).tolist()})
    return [
        Batch(first, stop, float(totals[stop] - totals[first]), bool(work[first] > _LARGE_FRONT))
        for first, stop in pairwise(cuts)
    ]
