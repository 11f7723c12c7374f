"""The passes of `passes.py` in square roots, for ill-conditioned models.

Forming a precision adds tight factors to loose ones, and rounding loses the loose. Here every message is an upper
triangle R that stands for R' R, and rows are added to it by Givens rotations. That keeps twice as many decades.
"""

import math

from sumprod.algebra.arrays import Floats, Ints
from sumprod.gaussian.passes import (
    add_scaled,
    clear,
    close_front,
    copy_into,
    open_front,
    shape_of,
    span,
    substitute_back,
)
from sumprod.gaussian.plan import Fronts
from sumprod.gaussian.rows import Rows
from sumprod.runtime import helper, kernel


@helper
def _rotate_in(triangle: Floats, row: Floats) -> None:
    """Change R so that R' R gains the outer product of a row, which is left as zeros."""
    for lead in range(len(row)):
        if row[lead] != 0:
            held, added = triangle[lead * len(row) + lead :], row[lead:]
            length = math.hypot(held[0], added[0])
            cosine, sine = held[0] / length, added[0] / length
            for entry in range(len(added)):
                old, new = held[entry], added[entry]
                held[entry], added[entry] = cosine * old + sine * new, cosine * new - sine * old
            added[0] = 0.0


@kernel
def triangulate(
    fronts: Fronts,
    start: int,
    stop: int,
    weights: Rows,
    first_weights: Ints,
    factor: Floats,
    stack: Floats,
    front: Floats,
    places: Ints,
    local: Floats,
) -> None:
    """Factorise a run of nodes. Node k takes the rows of `weights` from first_weights[k]. `local` holds zeros."""
    for node in range(start, stop):
        row = local[: shape_of(fronts, node)[2]]
        open_front(fronts, node, front, places)
        for child in fronts.children[span(fronts.child_starts, node)]:
            within = fronts.place_in_parent[span(fronts.border_starts, child)]
            message = stack[fronts.stack_starts[child] :]
            for lead in range(len(within)):
                for column in range(lead, len(within)):
                    row[within[column]] = message[lead * len(within) + column]
                _rotate_in(front, row)
        for number in range(first_weights[node], first_weights[node + 1]):
            for entry in range(weights.starts[number], weights.starts[number + 1]):
                row[places[weights.columns[entry]]] = weights.values[entry]
            _rotate_in(front, row)
        close_front(fronts, node, front, factor, stack)


@kernel
def invert_roots(
    fronts: Fronts,
    start: int,
    stop: int,
    factor: Floats,
    stack: Floats,
    front: Floats,
    starts: Ints,
    triangles: Floats,
    local: Floats,
) -> None:
    """Add covariances to `triangles` for a run of nodes, last first.

    Each row of the front is how its variables respond to one independent source of standard noise: a pivot's own, or
    one of the parent's message.
    """
    for node in range(stop - 1, start - 1, -1):
        first, pivots, width = shape_of(fronts, node)
        size, message = width - pivots, stack[fronts.stack_starts[node] :]
        for source in range(width):
            response = front[source * width : (source + 1) * width]
            clear(response)
            if source < pivots:
                response[source] = 1.0
            else:
                copy_into(response[pivots:], message[(source - pivots) * size :])
            substitute_back(factor[fronts.factor_starts[node] :], pivots, response)
            for row in range(pivots):
                add_scaled(triangles[span(starts, first + row)], response[row], response[row:])
        for child in fronts.children[span(fronts.child_starts, node)]:
            within = fronts.place_in_parent[span(fronts.border_starts, child)]
            message = stack[fronts.stack_starts[child] :]
            clear(message[: len(within) ** 2])
            for source in range(width):
                for column in range(len(within)):
                    local[column] = front[source * width + within[column]]
                _rotate_in(message, local[: len(within)])
