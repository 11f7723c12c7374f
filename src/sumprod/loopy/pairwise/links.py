"""A pairwise model laid out for the ascent: an order of the variables, and each one's links to its neighbours."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, Records
from sumprod.factors.forms import Band
from sumprod.loopy.families import BAND, CHAIN, Family
from sumprod.loopy.problem import Problem
from sumprod.runtime import inline, kernel

# `message` is counted in vectors. `parameters` starts a band, or a table with a padded row for each own state.
LINK = np.dtype([("message", np.uint32), ("parameters", np.uint32), ("neighbour", np.int32), ("reach", np.int32)])
IS_TABLE = -1  # In place of a band's reach: the distance from which its value stays the same.

_WIDTHS = (2, 4, 16)
_MOST_PLACES, _MOST_EXPANDED = 1 << 32, 1 << 22
# A part is worth a thread from this many states, where a variable's own cost counts as a few more.
_STATES_A_PART, _STATES_A_VARIABLE, _MOST_PARTS = 400_000, 8, 16
# The variables between parts may be at most this share of all.
_MOST_BETWEEN = 0.02


class Links(NamedTuple):
    """Variable v has `links[starts[2v]:starts[2v + 1]]` to earlier ones, and up to `starts[2v + 2]` to later ones."""

    order: Ints
    starts: Ints
    links: Records
    sizes: Ints
    first_vectors: Ints  # Where each variable's states start, counted in vectors.
    from_roots: bool  # Whether this is a forest in which no variable has two earlier neighbours.
    is_linear: bool  # Whether every band falls in a straight line until it levels out.


class Pairs:
    """The links and parameters of a model.

    The order is cut at `parts`. No link joins two parts, so threads can sweep them at once. The variables after the
    last cut lie between the parts.
    """

    def __init__(self, problem: Problem) -> None:
        sizes, families = problem.families.sizes, problem.families.families
        self.width = _width(sizes)
        self.fits_a_vector = bool(sizes.max() <= self.width)
        from_roots = problem.structure.order is None and problem.structure.is_forest
        order, self.parts = (problem.structure.walk.order.astype(np.int32), [0]) if from_roots else _order(problem)
        ranks = np.empty(len(sizes), np.int32)
        ranks[order] = np.arange(len(sizes), dtype=np.int32)

        # Each side's count lies two places on, so that its start lies one on, and placing its links makes that its end.
        starts = np.zeros(2 * len(sizes) + 2, np.uint32)
        for family in families:
            _count_links.sized(4 * len(family.scopes))(_scopes(family), ranks, starts[2:])
        np.add.accumulate(starts, out=starts, dtype=np.uint32)
        links, free = np.empty(starts[-1], LINK), starts[1:]
        self.message_vectors = self.reach = self.cost = used = 0
        pieces, is_linear = [], True
        for number, family in enumerate(families):
            rows, reach, turned = self._rows(family, problem.potentials.parameters(number).logs)
            vectors = -(-max(family.shape) // self.width)
            steps = (self.message_vectors, vectors, used, rows.shape[1] * (len(rows) > 1), turned, reach)
            _place_links.sized(10 * len(family.scopes))(_scopes(family), ranks, steps, free, links)
            pieces.append(rows)
            is_linear = is_linear and (reach < 2 or _is_linear(rows))
            used, self.reach = used + rows.size, max(self.reach, reach)
            self.message_vectors += vectors * len(family.scopes)
            terms = max(family.shape) if reach == IS_TABLE else 2 * reach
            # Estimated nanoseconds for a sweep.
            self.cost += len(family.scopes) * (12 + vectors * (4 + terms) * self.width // 4)
        self.parameters = np.concatenate([np.empty(0), *pieces], axis=None)
        first_vectors = np.arange(len(sizes) + 1, dtype=np.uint32)
        if not self.fits_a_vector:
            np.cumsum(-(-sizes // self.width), out=first_vectors[1:], dtype=np.uint32)
        self.links = Links(order, starts, links, sizes, first_vectors, from_roots, is_linear)

    def _rows(self, family: Family, logs: Floats) -> tuple[Floats, int, int]:
        """A row of parameters for each factor, their reach, and where in a row those of the second variable start."""
        if _is_smoothing(family, logs):
            return logs, logs.shape[1] - 1, 0
        tables = Band(family.shape, logs).tables().values if family.rule == BAND else logs.reshape(-1, *family.shape)
        ways = [
            np.pad(each, [(0, 0), (0, 0), (0, -each.shape[2] % self.width)]).reshape(len(each), -1)
            for each in (tables, tables.transpose(0, 2, 1))
        ]
        return np.concatenate(ways, axis=1), IS_TABLE, ways[0].shape[1]


def bytes_as_pairs(problem: Problem) -> float | None:
    """About what the ascent on pairs would take, or None if the model does not suit it."""
    families, sizes = problem.families.families, problem.families.sizes
    if problem.families.widest > 2 or not len(sizes) or any(family.rule == CHAIN for family in families):
        return None
    width, cells = _width(sizes), 0.0
    for number, family in enumerate(families):
        logs, padded = problem.potentials.parameters(number).logs, -(-max(family.shape) // width) * width
        parameters = logs.size if _is_smoothing(family, logs) else 2.0 * len(logs) * padded * max(family.shape)
        if family.rule == BAND and parameters > max(logs.size, _MOST_EXPANDED):
            return None
        cells += parameters + len(family.scopes) * (padded + 4.0)
    states = float(sizes.sum()) + width * len(sizes)
    return 12 * cells + 8 * states if max(cells, states) < _MOST_PLACES else None


def _width(sizes: Ints) -> int:
    """The narrowest vector that holds the states of the average variable."""
    mean = sizes.sum() / len(sizes)
    return next((width for width in _WIDTHS if mean <= width), _WIDTHS[-1])


def _is_smoothing(family: Family, logs: Floats) -> bool:
    """Whether a band favours no far state over a near one. The best of all the states can then stand for the far."""
    return family.rule == BAND and family.shape[0] == family.shape[1] and bool((logs >= logs[:, -1:]).all())


def _is_linear(logs: Floats) -> bool:
    if not np.isfinite(logs).all():
        return False
    slopes = np.diff(logs)
    excess, rounding = slopes - slopes[:, :1], 1e-13 * np.abs(slopes[:, :1])
    return bool((np.abs(excess[:, :-1]) <= rounding).all() and (excess[:, -1:] >= -rounding).all())


def _scopes(family: Family) -> Ints:
    scopes = np.ascontiguousarray(family.scopes, np.int32).view()
    scopes.setflags(write=False)
    return scopes


def _order(problem: Problem) -> tuple[Ints, list[int]]:
    """The user's order, or that of the ids. Where few links cross, the latter is cut into parts by its size alone."""
    sizes = problem.families.sizes
    if problem.structure.order is not None:
        return problem.structure.order.astype(np.int32), [0]
    ids, parts = np.arange(len(sizes), dtype=np.int32), 1
    while 2 * parts <= min((int(sizes.sum()) + _STATES_A_VARIABLE * len(sizes)) // _STATES_A_PART, _MOST_PARTS):
        parts *= 2
    while parts > 1:
        length, between = -(-len(ids) // parts), np.zeros(len(ids), bool)
        for family in problem.families.families:
            _mark_crossings.sized(3 * len(family.scopes))(_scopes(family), length, between)
        if np.count_nonzero(between) <= _MOST_BETWEEN * len(ids):
            insides = [ids[start:][:length][~between[start:][:length]] for start in range(0, len(ids), length)]
            return np.concatenate([*insides, ids[between]]), [0, *itertools.accumulate(map(len, insides))]
        parts //= 2
    return ids, [0]


@kernel
def _mark_crossings(scopes: Ints, length: int, between: np.ndarray) -> None:
    start = 0
    for factor in range(len(scopes)):
        low, high = min(scopes[factor, 0], scopes[factor, 1]), max(scopes[factor, 0], scopes[factor, 1])
        # Most pairs lie in the part of the one before, which saves a division.
        if not start <= low < start + length:
            start = low // length * length
        if high >= start + length:
            between[high] = True


@inline
def _sides(scopes: Ints, ranks: Ints, factor: int) -> tuple[Any, Any]:
    """The side of each of a pair's variables on which the other lies. Unsigned indices need no test of their sign."""
    first, second = np.uint32(scopes[factor, 0]), np.uint32(scopes[factor, 1])
    rises = np.uint32(ranks[second] > ranks[first])
    return first + first + rises, second + second + (np.uint32(1) - rises)


@kernel
def _count_links(scopes: Ints, ranks: Ints, counts: Ints) -> None:
    for factor in range(len(scopes)):
        for side in _sides(scopes, ranks, factor):
            counts[side] += 1


@kernel
def _place_links(scopes: Ints, ranks: Ints, steps: tuple[int, ...], free: Ints, links: Records) -> None:
    first_message, message_step, first_row, row_step, turned, reach = steps
    for factor in range(len(scopes)):
        for end, side in enumerate(_sides(scopes, ranks, factor)):
            link = links[free[side]]
            free[side] += 1
            link["message"], link["neighbour"] = first_message + factor * message_step, scopes[factor, 1 - end]
            link["parameters"], link["reach"] = first_row + factor * row_step + end * turned, reach
