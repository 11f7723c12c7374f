"""Checks on the tensors that layers are given."""

import math

import torch
from torch import Tensor

from sumprod.errors import EvidenceError, ImpossibleEvidenceError, ModelError
from sumprod.model.graphs import Graph
from sumprod.nn.logs import is_readable


def check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise ModelError(f"A discrete graph, such as an sp.FactorGraph, is needed, not a {type(graph).__name__}.")


def check_shape(given: object, subject: str, *shape: int | str) -> None:
    """Refuse what is not a tensor of this shape. An axis that is given as a name may have any length."""
    if not isinstance(given, Tensor):
        found = "is not a tensor"
    elif given.ndim == len(shape) and all(
        isinstance(b, str) or a == b for a, b in zip(given.shape, shape, strict=True)
    ):
        return
    else:
        found = f"has shape {tuple(given.shape)}"
    raise EvidenceError(f"{subject} {found}. It needs the shape ({', '.join(map(str, shape))}).")


def check_possible(possible: Tensor, batched: bool) -> None:
    """Raise for the first case that the zeros leave no assignment."""
    if is_readable(possible) and not possible.all():
        where = f" in case {int(possible.int().argmin())}" * batched
        raise ImpossibleEvidenceError(f"The log potentials score every assignment zero{where}.")


def check_logs(logs: object, subject: str, mask: Tensor | None = None) -> None:
    """Refuse what is not a tensor of log potentials. Values are read only on the CPU, where that stalls nothing."""
    if not isinstance(logs, Tensor) or not logs.is_floating_point():
        found = logs.dtype if isinstance(logs, Tensor) else type(logs).__name__
        raise ModelError(f"{subject} must be a tensor of floats, not {found}.")
    if logs.is_cpu and logs.numel() and is_readable(logs) and not logs.detach().max().item() < math.inf:
        wrong = ~(logs < math.inf)
        for place in torch.nonzero(wrong if mask is None else wrong & mask)[:1].tolist():
            raise ModelError(
                f"{subject} has the entry {logs[tuple(place)].item()} at index {place}. "
                "Log potentials must be finite or -inf."
            )


def checked_labels(labels: object, subject: str) -> Tensor:
    """A tensor of positions of states, as int64."""
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.is_complex():
        found = labels.dtype if isinstance(labels, Tensor) else type(labels).__name__
        raise EvidenceError(f"{subject} must be a tensor of integers, not {found}.")
    return labels.long()


def checked_mask(mask: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """A mask as booleans. Ones and zeros of any type will do."""
    if mask is None:
        return like.new_ones(shape, dtype=torch.bool)
    check_shape(mask, "mask", *shape)
    if mask.dtype != torch.bool and mask.is_cpu and is_readable(mask) and ((mask != 0) & (mask != 1)).any():
        raise EvidenceError("mask must hold only true or 1 for what is real, and false or 0 for padding.")
    return mask.bool()
