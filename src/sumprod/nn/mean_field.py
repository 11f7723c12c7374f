"""Mean field in tensor operations: the update of the beliefs, and the bound that it raises.

Beliefs are normalised logs of shape (batch, states, variables).
"""

import functools
import math
import operator

import torch
from torch import Tensor

from sumprod.nn.logs import Axes, entropy_of, finite, is_readable, normalised, sealed, weighted
from sumprod.nn.propagation import spread, to_edges
from sumprod.nn.structure import Potentials, Structure


def zeros_of(potentials: Potentials) -> Potentials | None:
    """Tables that hold one where a potential is zero, or None if there is known to be no such place."""
    zeros = [table == -math.inf for table in potentials.tables]
    if all(is_readable(each) and not each.any() for each in zeros):
        return None
    return potentials._replace(tables=tuple(each.to(potentials.prior.dtype) for each in zeros))


def _expected(structure: Structure, potentials: Potentials, weights: Tensor) -> Tensor:
    """For each state of each variable, the sum over its factors of the table's mean under the other variables."""

    def rule(table: Tensor, others: list[Tensor], axes: Axes) -> Tensor:
        return (table * functools.reduce(operator.mul, others)).sum(axes)

    return structure.summed_at_variables(finite(to_edges(structure, potentials, structure.at_edges(weights), rule)))


def update(structure: Structure, potentials: Potentials, zeros: Potentials | None, beliefs: Tensor) -> Tensor:
    """Each variable's best belief given the others, from tables that hold 0 in place of their `zeros`.

        belief[state] = prior[state] + sum over factors of E[log potential | state], normalised

    A state that could meet a zero is ruled out. If all could, the variable takes the one that meets fewest,
    which leads towards beliefs with a finite bound.
    """
    scores = potentials.prior + _expected(structure, potentials, beliefs.exp())
    if zeros is not None:
        clashes = _expected(structure, zeros, _support(beliefs)).masked_fill(scores == -math.inf, math.inf)
        fewest = clashes.amin(1, keepdim=True)
        scores = scores.masked_fill(clashes > fewest, -math.inf)
        states = torch.arange(structure.state_count, device=scores.device)[:, None]
        scores = scores.masked_fill((fewest > 0) & (states != scores.argmax(1, keepdim=True)), -math.inf)
    return normalised(scores, 1)


def _support(beliefs: Tensor) -> Tensor:
    """Equal weights on the states that are not ruled out. Probabilities would underflow."""
    possible = (beliefs > -math.inf).to(beliefs.dtype)
    return possible / possible.sum(1, keepdim=True).clamp(min=1)


def elbo(structure: Structure, potentials: Potentials, beliefs: Tensor) -> Tensor:
    """The expected log score plus the entropy, of shape (batch,). It is `-inf` if the beliefs can meet a zero."""
    possible = beliefs > -math.inf
    total = potentials.constant + weighted(beliefs, potentials.prior).sum((1, 2)) + entropy_of(beliefs, (1, 2))
    clashes = (possible & (potentials.prior == -math.inf)).flatten(1).any(1) | ~possible.any(1).all(1)
    at_edges = structure.at_edges(beliefs)
    for family, table in zip(structure.families, potentials.tables, strict=True):
        joint = functools.reduce(operator.add, spread(family, at_edges))
        total = total + weighted(joint, table).flatten(1).sum(1)
        clashes = clashes | ((joint > -math.inf) & (table == -math.inf)).flatten(1).any(1)
    return sealed(total.masked_fill(clashes, -math.inf))
