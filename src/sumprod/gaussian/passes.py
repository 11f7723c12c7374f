"""The two passes over a tree of fronts.

Upwards, each node eliminates its pivots and sends its parent a precision over its border. What it keeps is its rows of
U, where precision = U' U. Downwards, each node is sent the covariance of its border, and works out that of its front:
Takahashi's selected inversion.

A front is a square matrix in a flat array, row by row. Upwards only its upper triangle is used.
"""

import math
from typing import NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.gaussian.plan import Fronts
from sumprod.gaussian.rows import Rows
from sumprod.gaussian.system import Terms
from sumprod.runtime import at, helper, inline, kernel

FINE = -1


class Source(NamedTuple):
    """The precision to be factorised."""

    terms: Terms
    components: Ints  # Of each row.
    rows: Ints  # Of each component, or -1 if it is observed.


@inline
def shape_of(fronts: Fronts, node: int) -> tuple[int, int, int]:
    """A node's first row, its number of pivots, and the width of its front."""
    first = fronts.first_rows[at(node)]
    pivots = fronts.first_rows[at(node + 1)] - first
    return first, pivots, pivots + fronts.border_starts[at(node + 1)] - fronts.border_starts[at(node)]


@inline
def span(starts: Ints, number: int) -> slice:
    return slice(starts[number], starts[number + 1])


@inline
def add_scaled(target: Floats, scale: float, source: Floats) -> None:
    for entry in range(len(target)):
        target[entry] += scale * source[entry]


@inline
def copy_into(target: Floats, source: Floats) -> None:
    for entry in range(len(target)):
        target[entry] = source[entry]


@inline
def clear(target: Floats) -> None:
    for entry in range(len(target)):
        target[entry] = 0.0


@inline
def open_front(fronts: Fronts, node: int, front: Floats, places: Ints) -> None:
    """Empty the front, and note the place in it of each of its rows."""
    (first, pivots, width), border = shape_of(fronts, node), fronts.border_starts[at(node)]
    clear(front[: width * width])
    for place in range(pivots):
        places[at(first + place)] = place
    for place in range(width - pivots):
        places[at(fronts.border[at(border + place)])] = pivots + place


@inline
def close_front(fronts: Fronts, node: int, front: Floats, factor: Floats, stack: Floats) -> None:
    """Keep the pivots' rows, and put the upper triangle of the rest on the stack for the parent."""
    _, pivots, width = shape_of(fronts, node)
    copy_into(factor[span(fronts.factor_starts, node)], front)
    size, message = width - pivots, fronts.stack_starts[node]
    for row in range(size):
        target, source = message + row * size + row, (pivots + row) * (width + 1)
        for column in range(size - row):
            stack[at(target + column)] = front[at(source + column)]


@inline
def _add_terms(
    front: Floats, top: int, scale: float, matrix: Rows, line: int, row: int, rows: Ints, places: Ints
) -> None:
    """Add a multiple of a line of a matrix to the front's row that begins at `top`, from the diagonal on."""
    for entry in range(matrix.starts[at(line)], matrix.starts[at(line + 1)]):
        other = rows[at(matrix.columns[at(entry)])]
        if other >= row:
            front[at(top + places[at(other)])] += scale * matrix.values[at(entry)]


@inline
def _assemble(fronts: Fronts, node: int, source: Source, stack: Floats, front: Floats, places: Ints) -> None:
    """front = the pivots' rows of the precision + the children's messages"""
    (first, pivots, width), (given, weights, turned) = shape_of(fronts, node), source.terms
    open_front(fronts, node, front, places)
    for row in range(first, first + pivots):
        top, component = (row - first) * width, source.components[row]
        _add_terms(front, top, 1.0, given, component, row, source.rows, places)
        for entry in range(turned.starts[component], turned.starts[component + 1]):
            _add_terms(front, top, turned.values[entry], weights, turned.columns[entry], row, source.rows, places)
    for child in fronts.children[span(fronts.child_starts, node)]:
        within = fronts.place_in_parent[span(fronts.border_starts, child)]
        for row in range(len(within)):
            top, message = within[row] * width, fronts.stack_starts[child] + row * len(within)
            for column in range(row, len(within)):
                front[at(top + within[at(column)])] += stack[at(message + column)]


assemble = kernel(_assemble)


@inline
def _reduce_row(front: Floats, row: int, done: int, width: int) -> None:
    """Take the first `done` rows of U from a row, from its diagonal on. Four at once share its loads and stores."""
    own, length = row * width + row, width - row
    for band in range(done // 4):
        top = 4 * band * width + row
        first, second = front[at(top)], front[at(top + width)]
        third, fourth = front[at(top + 2 * width)], front[at(top + 3 * width)]
        for column in range(length):
            upper = first * front[at(top + column)] + second * front[at(top + width + column)]
            lower = third * front[at(top + 2 * width + column)] + fourth * front[at(top + 3 * width + column)]
            front[at(own + column)] -= upper + lower
    for above in range(done - done % 4, done):
        top = above * width + row
        scale = front[at(top)]
        for column in range(length):
            front[at(own + column)] -= scale * front[at(top + column)]


@kernel
def eliminate(
    fronts: Fronts, start: int, stop: int, source: Source, factor: Floats, stack: Floats, front: Floats, places: Ints
) -> int:
    """Factorise a run of nodes. Returns FINE, or the first row whose pivot is not positive."""
    for node in range(start, stop):
        first, pivots, width = shape_of(fronts, node)
        _assemble(fronts, node, source, stack, front, places)
        for row in range(width):
            _reduce_row(front, row, min(row, pivots), width)
            if row < pivots:
                own = row * width + row
                if not front[at(own)] > 0:
                    return first + row
                root = math.sqrt(front[at(own)])
                for column in range(width - row):
                    front[at(own + column)] /= root
        close_front(fronts, node, front, factor, stack)
    return FINE


@helper
def _distribute(fronts: Fronts, node: int, front: Floats, stack: Floats, starts: Ints, triangles: Floats) -> None:
    """From a front's covariance, keep each variable's own, and send each child that of its border."""
    first, pivots, width = shape_of(fronts, node)
    for row in range(pivots):
        copy_into(triangles[span(starts, first + row)], front[row * width + row :])
    for child in fronts.children[span(fronts.child_starts, node)]:
        within = fronts.place_in_parent[span(fronts.border_starts, child)]
        message = stack[fronts.stack_starts[child] :]
        for row in range(len(within)):
            target, source = message[row * len(within) :], front[within[row] * width :]
            for column in range(len(within)):
                target[column] = source[within[column]]


distribute = kernel(_distribute)


@kernel
def invert(
    fronts: Fronts, start: int, stop: int, factor: Floats, stack: Floats, front: Floats, starts: Ints, triangles: Floats
) -> None:
    """Work out covariances for a run of nodes, last first. For each pivot i, over the later rows k:

    cov[i, j] = ((i == j) / U[i, i] - sum of U[i, k] * cov[k, j]) / U[i, i]
    """
    for node in range(stop - 1, start - 1, -1):
        _, pivots, width = shape_of(fronts, node)
        size, message = width - pivots, stack[fronts.stack_starts[node] :]
        for row in range(pivots, width):
            copy_into(front[row * width + pivots : (row + 1) * width], message[(row - pivots) * size :])
        for row in range(pivots - 1, -1, -1):
            weights, own = factor[fronts.factor_starts[node] + row * width :], front[row * width : (row + 1) * width]
            scale, later = 1 / weights[row], own[row + 1 :]
            clear(later)
            for other in range(row + 1, width):
                add_scaled(later, -scale * weights[other], front[other * width + row + 1 :])
            variance = scale
            for other in range(row + 1, width):
                variance -= weights[other] * own[other]
                front[other * width + row] = own[other]
            own[row] = scale * variance
        _distribute(fronts, node, front, stack, starts, triangles)


@inline
def substitute_back(rows: Floats, pivots: int, local: Floats) -> None:
    """Solve a node's rows of U for its pivots, in place. `local` has a number for each row of the front."""
    width = len(local)
    for row in range(pivots - 1, -1, -1):
        last, even, odd = (row + 1) * width - 1, local[at(row)], 0.0
        # Two sums that start from the far end need not wait for each other, nor for the pivot just solved.
        for pair in range((width - row - 1) // 2):
            odd += rows[at(last - 2 * pair)] * local[at(width - 1 - 2 * pair)]
            even -= rows[at(last - 2 * pair - 1)] * local[at(width - 2 - 2 * pair)]
        if (width - row) % 2 == 0:
            odd += rows[at(row * width + row + 1)] * local[at(row + 1)]
        local[at(row)] = (even - odd) / rows[at(row * width + row)]


@inline
def _gather(fronts: Fronts, node: int, vector: Floats, local: Floats) -> None:
    (first, pivots, width), border = shape_of(fronts, node), fronts.border_starts[at(node)]
    for place in range(pivots):
        local[at(place)] = vector[at(first + place)]
    for place in range(width - pivots):
        local[at(pivots + place)] = vector[at(fronts.border[at(border + place)])]


@kernel
def solve_upwards(fronts: Fronts, factor: Floats, vectors: Floats, local: Floats) -> None:
    """Replace each row v of `vectors` by the solution of U' y = v."""
    for vector in vectors:
        for node in range(len(fronts.first_rows) - 1):
            (first, pivots, width), border = shape_of(fronts, node), fronts.border_starts[node]
            _gather(fronts, node, vector, local)
            for row in range(pivots):
                own = fronts.factor_starts[node] + row * width + row
                solved = vector[at(first + row)] = local[at(row)] / factor[at(own)]
                for column in range(width - row - 1 if solved != 0 else 0):
                    local[at(row + 1 + column)] -= solved * factor[at(own + 1 + column)]
            for place in range(width - pivots):
                vector[at(fronts.border[at(border + place)])] = local[at(pivots + place)]


@kernel
def solve_downwards(fronts: Fronts, factor: Floats, vectors: Floats, local: Floats) -> None:
    """Replace each row y of `vectors` by the solution of U x = y."""
    for vector in vectors:
        for node in range(len(fronts.first_rows) - 2, -1, -1):
            first, pivots, width = shape_of(fronts, node)
            _gather(fronts, node, vector, local)
            substitute_back(factor[fronts.factor_starts[node] :], pivots, local[:width])
            for row in range(pivots):
                vector[at(first + row)] = local[at(row)]
