"""Belief propagation in tensor operations, as small steps that a layer can put its own between.

Everything is a log, in the shapes that `structure.py` gives. Messages go from factors to variables and are normalised.

Examples
--------
>>> import sumprod as sp
>>> from sumprod.nn.structure import Structure
>>> graph = sp.FactorGraph()
>>> x = graph.add_variables("x", shape=2, states=2)
>>> _ = graph.add_factor(x, table=[[1, 2], [3, 4]])
>>> structure = Structure(graph)
>>> potentials = structure.potentials()
>>> messages = uniform_messages(structure, potentials)
>>> for _ in range(30):
...     new = send(structure, potentials, cavities(structure, potentials, messages))
...     messages = damp(new, messages, 0.5)
>>> beliefs(structure, potentials, messages).exp()[0].T
tensor([[0.3000, 0.7000],
        [0.4000, 0.6000]])
"""

import functools
import math
import operator
from collections.abc import Callable

import torch
from torch import Tensor

from sumprod.nn.logs import Axes, finite, log_sum, normalised
from sumprod.nn.structure import Family, Potentials, Structure

# `log_sum` for sum-product, or `log_max` for max-product.
Reduction = Callable[[Tensor, Axes], Tensor]
# Hard zeros on loops can make a log message fall without end. Held here, a sum of many stays finite in float32.
_LEAST_LOG = -1e30


def uniform_messages(structure: Structure, potentials: Potentials) -> Tensor:
    """Messages that favour no state."""
    prior = potentials.prior
    lacking = structure.at_edges(structure.lacking(prior))
    flat = prior.new_zeros(lacking.shape).masked_fill(lacking, -math.inf)
    return normalised(flat, 0).expand(len(prior), -1, -1)


def cavities(structure: Structure, potentials: Potentials, messages: Tensor) -> Tensor:
    """What each variable tells each of its factors, not normalised.

        cavity[edge] = prior + the messages on the variable's other edges

    That is the total less the edge's own. Zeros are counted apart, since they cannot be taken out of a sum.
    """
    zero = messages == -math.inf
    own, own_zeros = messages.clamp(min=_LEAST_LOG).masked_fill(zero, 0), zero.to(messages.dtype)
    total = structure.at_edges(potentials.prior + structure.summed_at_variables(own))
    zeros = structure.at_edges(structure.summed_at_variables(own_zeros))
    return (total - own).masked_fill(zeros > own_zeros, -math.inf)


def spread(family: Family, values: Tensor) -> list[Tensor]:
    """The values on a family's edges at each place of the scope, shaped to broadcast against its tables."""
    parts = []
    for place, count in enumerate(family.shape):
        shape = [count if axis == place else 1 for axis in range(len(family.shape))]
        parts.append(values[:, :count, family.edges(place)].reshape(len(values), *shape, family.size))
    return parts


def to_edges(
    structure: Structure, potentials: Potentials, values: Tensor, rule: Callable[[Tensor, list[Tensor], Axes], Tensor]
) -> Tensor:
    """Give each edge `rule(table, the values on the factor's other edges, the axes of those)`."""
    parts = [values[..., :0]]
    for family, table in zip(structure.families, potentials.tables, strict=True):
        incoming = spread(family, values)
        for place, count in enumerate(family.shape):
            others = [other for other in range(len(incoming)) if other != place]
            part = rule(table, [incoming[other] for other in others], tuple(1 + other for other in others))
            missing = structure.state_count - count
            parts.append(torch.nn.functional.pad(part, (0, 0, 0, missing), value=-math.inf) if missing else part)
    return torch.cat(parts, -1)


def send(structure: Structure, potentials: Potentials, cavities: Tensor, reduce: Reduction = log_sum) -> Tensor:
    """Each factor's new message to each of its variables.

    message[state] = reduce, over the other variables' states, of table + their cavities
    """

    def rule(table: Tensor, others: list[Tensor], axes: Axes) -> Tensor:
        return reduce(table + functools.reduce(operator.add, others), axes)

    return normalised(to_edges(structure, potentials, cavities, rule), 1)


def damp(new: Tensor, old: Tensor, damping: float | Tensor) -> Tensor:
    """Mix normalised messages: exp(message) = (1 - damping) * exp(new) + damping * exp(old).

    `damping` is from 0 to below 1, and may be a tensor that broadcasts, such as one of shape (batch, 1, edges).
    A state that `new` rules out stays ruled out, since no later message could bring it back.
    """
    if not isinstance(damping, Tensor) and damping == 0:
        return new
    peak = torch.maximum(new, old).detach().nan_to_num(neginf=0.0)
    mixed = (1 - damping) * (new - peak).exp() + damping * (old - peak).exp()
    # Where a tensor's damping is zero and `old` is far the greater, the mixture underflows, and is just `new`.
    alone = (new == -math.inf) | (mixed == 0)
    return normalised(torch.where(alone, new, mixed.masked_fill(alone, 1).log() + peak), 1)


def sweep(
    structure: Structure, potentials: Potentials, messages: Tensor, damping: float = 0.0, reduce: Reduction = log_sum
) -> Tensor:
    """One round of the parallel schedule."""
    return damp(send(structure, potentials, cavities(structure, potentials, messages), reduce), messages, damping)


def collect(structure: Structure, potentials: Potentials, messages: Tensor) -> Tensor:
    """Each variable's prior plus all its messages, not normalised."""
    return potentials.prior + structure.summed_at_variables(messages)


def beliefs(structure: Structure, potentials: Potentials, messages: Tensor) -> Tensor:
    """The log of each variable's belief."""
    return normalised(collect(structure, potentials, messages), 1)


def factor_scores(family: Family, table: Tensor, cavities: Tensor) -> Tensor:
    """Each factor's table plus all its cavities, which is its log belief before normalising."""
    return functools.reduce(operator.add, spread(family, cavities), table)


def state_axes(family: Family) -> tuple[int, ...]:
    return tuple(range(1, 1 + len(family.shape)))


def bethe_log_z(structure: Structure, potentials: Potentials, messages: Tensor) -> Tensor:
    """The Bethe estimate of log Z, of shape (batch,). At a fixed point its derivative in the messages is zero.

        log Z = sum over factors of log Z_factor + sum over variables of (1 - degree) * log Z_variable

    Each Z is the sum of a belief before normalising. If one is zero, the case is impossible.
    """
    at_variables = log_sum(collect(structure, potentials, messages), 1)
    total = potentials.constant + (finite(at_variables) * (1 - structure.degree(messages))).sum(1)
    outgoing = cavities(structure, potentials, messages)
    for family, table in zip(structure.families, potentials.tables, strict=True):
        total = total + log_sum(factor_scores(family, table, outgoing), state_axes(family)).sum(1)
    return total.masked_fill((at_variables == -math.inf).any(1) | (total == -math.inf), -math.inf)
