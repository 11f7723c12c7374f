"""The two passes over a tree of fronts.

Upwards, each node eliminates its pivots and sends its parent a precision over its border. What it keeps is its rows of
U, where precision = U' U. Downwards, each node is sent the covariance of its border, and works out that of its front:
Takahashi's selected inversion.

A front is a square matrix in a flat array, row by row. Upwards only its upper triangle is used.
"""

import math

from sumprod.algebra.arrays import Floats, Ints
from sumprod.gaussian.plan import Fronts
from sumprod.gaussian.system import Rows
from sumprod.runtime import helper, inline, kernel

FINE = -1


@inline
def shape_of(fronts: Fronts, node: int) -> tuple[int, int, int]:
    """A node's first row, its number of pivots, and the width of its front."""
    first = fronts.first_rows[node]
    pivots = fronts.first_rows[node + 1] - first
    return first, pivots, pivots + fronts.border_starts[node + 1] - fronts.border_starts[node]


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


@helper
def open_front(fronts: Fronts, node: int, front: Floats, places: Ints) -> None:
    """Empty the front, and note the place in it of each of its rows."""
    first, pivots, width = shape_of(fronts, node)
    clear(front[: width * width])
    for place in range(pivots):
        places[first + place] = place
    for place, row in enumerate(fronts.border[span(fronts.border_starts, node)]):
        places[row] = pivots + place


@helper
def close_front(fronts: Fronts, node: int, front: Floats, factor: Floats, stack: Floats) -> None:
    """Keep the pivots' rows, and put the rest on the stack for the parent."""
    _, pivots, width = shape_of(fronts, node)
    copy_into(factor[span(fronts.factor_starts, node)], front)
    size, message = width - pivots, stack[fronts.stack_starts[node] :]
    for row in range(size):
        copy_into(message[row * size : (row + 1) * size], front[(pivots + row) * width + pivots :])


@helper
def _assemble(fronts: Fronts, node: int, precision: Rows, stack: Floats, front: Floats, places: Ints) -> None:
    """front = the pivots' rows of the precision + the children's messages"""
    first, pivots, width = shape_of(fronts, node)
    open_front(fronts, node, front, places)
    for row in range(first, first + pivots):
        for entry in range(precision.starts[row], precision.starts[row + 1]):
            if precision.columns[entry] >= row:
                front[(row - first) * width + places[precision.columns[entry]]] += precision.values[entry]
    for child in fronts.children[span(fronts.child_starts, node)]:
        within = fronts.place_in_parent[span(fronts.border_starts, child)]
        message = stack[fronts.stack_starts[child] :]
        for row in range(len(within)):
            target, source = front[within[row] * width :], message[row * len(within) :]
            for column in range(row, len(within)):
                target[within[column]] += source[column]


assemble = kernel(_assemble)


@kernel
def eliminate(
    fronts: Fronts, start: int, stop: int, precision: Rows, factor: Floats, stack: Floats, front: Floats, places: Ints
) -> int:
    """Factorise a run of nodes. Returns FINE, or the first row whose pivot is not positive."""
    for node in range(start, stop):
        first, pivots, width = shape_of(fronts, node)
        _assemble(fronts, node, precision, stack, front, places)
        for row in range(width):
            own = front[row * width + row : (row + 1) * width]
            for above in range(min(row, pivots)):
                source = front[above * width + row :]
                add_scaled(own, -source[0], source)
            if row < pivots:
                if not own[0] > 0:
                    return first + row
                root = math.sqrt(own[0])
                for column in range(len(own)):
                    own[column] /= root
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


@helper
def substitute_back(rows: Floats, pivots: int, local: Floats) -> None:
    """Solve a node's rows of U for its pivots, in place. `local` has a number for each row of the front."""
    for row in range(pivots - 1, -1, -1):
        weights, later, total = rows[row * len(local) + row :], local[row:], local[row]
        for entry in range(1, len(later)):
            total -= weights[entry] * later[entry]
        local[row] = total / weights[0]


@kernel
def solve_upwards(fronts: Fronts, factor: Floats, vectors: Floats, local: Floats) -> None:
    """Replace each row v of `vectors` by the solution of U' y = v."""
    for vector in vectors:
        for node in range(len(fronts.first_rows) - 1):
            first, pivots, width = shape_of(fronts, node)
            copy_into(local[:pivots], vector[first:])
            clear(local[pivots:width])
            for row in range(pivots):
                if local[row] != 0:
                    weights = factor[fronts.factor_starts[node] + row * width + row :]
                    local[row] /= weights[0]
                    add_scaled(local[row + 1 : width], -local[row], weights[1:])
            copy_into(vector[first : first + pivots], local)
            for place, row in enumerate(fronts.border[span(fronts.border_starts, node)]):
                vector[row] += local[pivots + place]


@kernel
def solve_downwards(fronts: Fronts, factor: Floats, vectors: Floats, local: Floats) -> None:
    """Replace each row y of `vectors` by the solution of U x = y."""
    for vector in vectors:
        for node in range(len(fronts.first_rows) - 2, -1, -1):
            first, pivots, width = shape_of(fronts, node)
            copy_into(local[:pivots], vector[first:])
            for place, row in enumerate(fronts.border[span(fronts.border_starts, node)]):
                local[pivots + place] = vector[row]
            substitute_back(factor[fronts.factor_starts[node] :], pivots, local[:width])
            copy_into(vector[first : first + pivots], local)
