"""Random regular codes. Edges trade checks, which keeps every weight, until none lies on a cycle of four."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.errors import ModelError, TooLargeError
from sumprod.formats.alist import BinaryMatrix
from sumprod.model import options
from sumprod.runtime import helper, inline, kernel, progress

MAX_ONES = 100_000_000
_SHUFFLES = 4
# The search ends after this many rounds, or this much work, with no fewer edges on cycles.
_PATIENCE, _PATIENCE_IN_WORK = 400, 3e8
_WORK_AT_ONCE = 30_000_000


class _Wiring(NamedTuple):
    """Edge e belongs to bit e // column_weight, and socket s to check s // row_weight."""

    column_weight: int
    row_weight: int
    checks: Ints  # Of each edge.
    sockets: Ints  # Of each edge.
    bits: Ints  # In each socket.
    marks: Ints  # For each bit. All zero between steps.


def regular_matrix(length: int, column_weight: int, row_weight: int, seed: Any) -> BinaryMatrix:
    length, generator = options.count("length", length, 1), options.generator(seed)
    column_weight = options.count("column_weight", column_weight, 1)
    row_weight, ones = options.count("row_weight", row_weight, 1), length * column_weight
    if ones % row_weight or row_weight > length:
        raise ModelError(
            f"{length:,} columns of weight {column_weight} do not make rows of weight {row_weight}. "
            "length * column_weight must be a multiple of row_weight, and row_weight at most the length."
        )
    if ones > MAX_ONES:
        raise TooLargeError(f"The matrix would have {ones:,} ones. The limit is {MAX_ONES:,}.")
    # Dealing the edges out in turn gives no bit the same check twice, and no trade is allowed to.
    edges, count = np.arange(ones), ones // row_weight
    sockets = edges % count * row_weight + edges // count
    bits = np.argsort(sockets) // column_weight
    wiring = _Wiring(column_weight, row_weight, edges % count, sockets, bits, np.zeros(length, np.int64))
    for _ in range(_SHUFFLES):
        _offer_trades(wiring, edges, generator, is_picky=False)
    _remove_short_cycles(wiring, edges, generator)
    return BinaryMatrix(np.arange(count + 1) * row_weight, np.sort(bits.reshape(count, row_weight)).ravel(), length)


def _remove_short_cycles(wiring: _Wiring, edges: Ints, generator: "np.random.Generator") -> None:
    fewest, rounds, work = len(edges) + 1, 0, 0
    # A trade can put other edges on cycles, so the search ends only when a round over all the edges finds none.
    suspects = edges
    while rounds < _PATIENCE and work < _PATIENCE_IN_WORK:
        progress.report("Removing short cycles")
        found = _offer_trades(wiring, suspects, generator, is_picky=True)
        rounds, work = rounds + 1, work + 4 * len(suspects) * wiring.column_weight * wiring.row_weight
        if suspects is edges and not len(found):
            return
        if suspects is edges and len(found) < fewest:
            fewest, rounds, work = len(found), 0, 0
        suspects = found if len(found) and rounds % 8 else edges


def _offer_trades(wiring: _Wiring, edges: Ints, generator: "np.random.Generator", is_picky: bool) -> Ints:
    """Offer each edge a random partner. Returns those that were found on a cycle."""
    partners, on_cycle = generator.integers(len(wiring.bits), size=len(edges)), np.zeros(len(edges), bool)
    cost = 4 * wiring.column_weight * wiring.row_weight
    step = _WORK_AT_ONCE // cost + 1
    for part in (slice(start, start + step) for start in range(0, len(edges), step)):
        _trade.sized(cost * len(edges))(wiring, edges[part], partners[part], is_picky, on_cycle[part])
    return edges[on_cycle]


@inline
def _edges_of(wiring: _Wiring, edge: int) -> slice:
    """All the edges of an edge's bit."""
    first = edge - edge % wiring.column_weight
    return slice(first, first + wiring.column_weight)


@inline
def _sockets_of(wiring: _Wiring, check: int) -> slice:
    return slice(check * wiring.row_weight, (check + 1) * wiring.row_weight)


@helper
def _cycles(wiring: _Wiring, edge: int) -> int:
    """The number of cycles of four through an edge."""
    own, count = wiring.checks[edge], 0
    for bit in wiring.bits[_sockets_of(wiring, own)]:
        wiring.marks[bit] = 1
    wiring.marks[edge // wiring.column_weight] = 0
    for check in wiring.checks[_edges_of(wiring, edge)]:
        if check != own:
            for bit in wiring.bits[_sockets_of(wiring, check)]:
                count += wiring.marks[bit]
    for bit in wiring.bits[_sockets_of(wiring, own)]:
        wiring.marks[bit] = 0
    return count


@inline
def _swap(wiring: _Wiring, one: int, other: int) -> None:
    checks, sockets, bits = wiring.checks, wiring.sockets, wiring.bits
    checks[one], checks[other] = checks[other], checks[one]
    sockets[one], sockets[other] = sockets[other], sockets[one]
    bits[sockets[one]], bits[sockets[other]] = one // wiring.column_weight, other // wiring.column_weight


@kernel
def _trade(wiring: _Wiring, edges: Ints, partners: Ints, is_picky: bool, on_cycle: Any) -> None:
    """If picky, only an edge on a cycle trades, and only if the two then lie on no more cycles than before."""
    for place, edge in enumerate(edges):
        partner, before = partners[place], _cycles(wiring, edge) if is_picky else 0
        on_cycle[place], is_allowed = before > 0, before > 0 or not is_picky
        for one, other in ((edge, partner), (partner, edge)):
            for check in wiring.checks[_edges_of(wiring, one)]:
                is_allowed = is_allowed and check != wiring.checks[other]
        if is_allowed:
            before += _cycles(wiring, partner) if is_picky else 0
            _swap(wiring, edge, partner)
            if is_picky and _cycles(wiring, edge) + _cycles(wiring, partner) > before:
                _swap(wiring, edge, partner)
