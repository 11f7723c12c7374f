"""The message rule of Gaussian belief propagation.

A belief or a message is a precision matrix and an information vector. The diagonal blocks of the model's precision
belong to the variables, and each factor holds only its couplings C between different variables:

    cavity  = belief - message
    joint   = C + the cavities, down the diagonal
    message = (the joint's marginal on one variable) - cavity

Matrices are flat, row by row. Informations have a column for each case, and all cases share the precisions.
"""

import math
from typing import NamedTuple

from sumprod.algebra.arrays import Floats, Ints
from sumprod.gaussian.passes import FINE, copy_into
from sumprod.runtime import helper, inline, kernel, wide

# A pivot below this share of its diagonal entry is rounding error.
_LEAST_PIVOT = 1e-13
# A change of a mean counts in sds, but for the part of it that is lost in the rounding of so large a mean.
_SHARE_OF_MEAN = 1e-5


class Layout(NamedTuple):
    """Variables and factors, over the free components. An edge joins a factor to one variable of its scope."""

    starts: Ints  # Each variable's first component.
    block_starts: Ints  # Where each variable's matrix begins.
    diagonal: Floats  # Of the model's precision.
    edge_starts: Ints  # Each factor's first edge.
    variables: Ints  # Of each edge.
    slot_starts: Ints  # Where each edge's vector begins.
    message_starts: Ints  # Where each edge's matrix begins.
    coupling_starts: Ints
    couplings: Floats


class Gaussians(NamedTuple):
    """Beliefs or messages."""

    precisions: Floats
    informations: Floats


class Scratch(NamedTuple):
    joint: Floats
    marginal: Floats
    scales: Floats
    cavities: Floats  # (widest factor, cases)
    means: Floats  # The same shape.
    log_determinants: Floats  # Of each factor's joint.


@helper
def invert(matrix: Floats, diagonal: Floats) -> tuple[int, float]:
    """Invert in place. Returns FINE or the row whose pivot is too small, and the log determinant."""
    size, log_determinant = len(diagonal), 0.0
    for lead in range(size):
        leading = matrix[lead * size : (lead + 1) * size]
        pivot, leading[lead] = leading[lead], 1.0
        if not pivot > _LEAST_PIVOT * abs(diagonal[lead]):
            return lead, 0.0
        log_determinant += math.log(pivot)
        for column in range(size):
            leading[column] /= pivot
        for row in range(size):
            if row != lead:
                other = matrix[row * size : (row + 1) * size]
                multiple, other[lead] = other[lead], 0.0
                for column in range(size):
                    other[column] -= multiple * leading[column]
    return FINE, log_determinant


@inline
def _edge(layout: Layout, factor: int, edge: int) -> tuple[int, int, int]:
    """An edge's variable, where that begins within the factor, and its size."""
    offset = layout.slot_starts[edge] - layout.slot_starts[layout.edge_starts[factor]]
    return layout.variables[edge], offset, layout.slot_starts[edge + 1] - layout.slot_starts[edge]


@inline
def _gather(layout: Layout, factor: int, width: int, beliefs: Gaussians, messages: Gaussians, scratch: Scratch) -> None:
    """Put the cavities into the factor's joint."""
    copy_into(scratch.joint[: width * width], layout.couplings[layout.coupling_starts[factor] :])
    for edge in range(layout.edge_starts[factor], layout.edge_starts[factor + 1]):
        variable, offset, size = _edge(layout, factor, edge)
        block, message = layout.block_starts[variable], layout.message_starts[edge]
        for row in range(size):
            component, slot = layout.starts[variable] + row, layout.slot_starts[edge] + row
            scratch.scales[offset + row] = layout.diagonal[component]
            for column in range(size):
                entry = row * size + column
                cavity = beliefs.precisions[block + entry] - messages.precisions[message + entry]
                scratch.joint[(offset + row) * width + offset + column] = cavity
            for case in range(scratch.cavities.shape[1]):
                cavity = beliefs.informations[component, case] - messages.informations[slot, case]
                scratch.cavities[offset + row, case] = cavity


@inline
def _send(
    layout: Layout,
    factor: int,
    edge: int,
    step: float,
    beliefs: Gaussians,
    messages: Gaussians,
    updated: Gaussians,
    scratch: Scratch,
) -> float:
    """Move a message by `step` of the way to its new value, which is to move the belief towards the marginal.

    Returns the size of the whole way, beside the belief.
    """
    variable, offset, size = _edge(layout, factor, edge)
    block, message, marginal, residual = (
        layout.block_starts[variable],
        layout.message_starts[edge],
        scratch.marginal,
        0.0,
    )
    for row in range(size):
        component, slot = layout.starts[variable] + row, layout.slot_starts[edge] + row
        root = math.sqrt(marginal[row * size + row])
        for column in range(size):
            entry = row * size + column
            change = (marginal[entry] + marginal[column * size + row]) / 2 - beliefs.precisions[block + entry]
            messages.precisions[message + entry] += step * change
            updated.precisions[block + entry] += step * change
            residual = max(residual, abs(change) / (root * math.sqrt(marginal[column * size + column])))
        for case in range(scratch.means.shape[1]):
            information = 0.0
            for column in range(size):
                information += marginal[row * size + column] * scratch.means[offset + column, case]
            change = information - beliefs.informations[component, case]
            messages.informations[slot, case] += step * change
            updated.informations[component, case] += step * change
            residual = max(residual, abs(change) / (root + _SHARE_OF_MEAN * abs(information)))
    return residual


@kernel
def sweep(
    layout: Layout,
    factors: Ints,
    step: float,
    beliefs: Gaussians,
    messages: Gaussians,
    updated: Gaussians,
    scratch: Scratch,
) -> tuple[int, float]:
    """Send the messages of some factors in turn. Changes go to `updated`, which in a sequential sweep is `beliefs`.

    Returns FINE or a variable at which a joint is not positive definite, and the largest residual.
    """
    residual = 0.0
    for factor in factors:
        first, stop = layout.edge_starts[factor], layout.edge_starts[factor + 1]
        width = layout.slot_starts[stop] - layout.slot_starts[first]
        _gather(layout, factor, width, beliefs, messages, scratch)
        fault, scratch.log_determinants[factor] = invert(scratch.joint, scratch.scales[:width])
        for edge in range(first, stop):
            if fault != FINE and layout.slot_starts[first] + fault < layout.slot_starts[edge + 1]:
                return layout.variables[edge], residual
        for row in range(width):
            for case in range(scratch.means.shape[1]):
                mean = 0.0
                for column in range(width):
                    mean += scratch.joint[row * width + column] * scratch.cavities[column, case]
                scratch.means[row, case] = mean
        for edge in range(first, stop):
            variable, offset, size = _edge(layout, factor, edge)
            for row in range(size):
                scratch.scales[row] = 0.0
                copy_into(
                    scratch.marginal[row * size : (row + 1) * size], scratch.joint[(offset + row) * width + offset :]
                )
            if invert(scratch.marginal, scratch.scales[:size])[0] != FINE:
                return variable, residual
            residual = max(residual, _send(layout, factor, edge, step, beliefs, messages, updated, scratch))
    return wide(FINE), residual


@kernel
def moments(layout: Layout, beliefs: Gaussians, means: Floats, log_determinants: Floats) -> int:
    """Turn each belief's precision into its covariance, in place, and add its mean to `means`.

    Returns FINE, or a component at which a belief is not positive definite.
    """
    for variable in range(len(layout.starts) - 1):
        first, stop = layout.starts[variable], layout.starts[variable + 1]
        size, cov = stop - first, beliefs.precisions[layout.block_starts[variable] :]
        fault, log_determinants[variable] = invert(cov, layout.diagonal[first:stop])
        if fault != FINE:
            return first + fault
        for row in range(size):
            for column in range(size):
                for case in range(means.shape[1]):
                    means[first + row, case] += cov[row * size + column] * beliefs.informations[first + column, case]
    return FINE
