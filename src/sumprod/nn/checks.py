"""Checks on the tensors that layers are given."""

import math

import torch
from torch import Tensor

from sumprod.errors import EvidenceError, ModelError
from sumprod.nn.logs import is_readable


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
    if not isinstance(mask, Tensor) or mask.shape != shape:
        found = f"has shape {tuple(mask.shape)}" if isinstance(mask, Tensor) else "is not a tensor"
        raise EvidenceError(f"mask {found}. It needs the shape {tuple(shape)}.")
    if mask.dtype != torch.bool and mask.is_cpu and is_readable(mask) and ((mask != 0) & (mask != 1)).any():
        raise EvidenceError("mask must hold only true or 1 for what is real, and false or 0 for padding.")
    return mask.bool()
