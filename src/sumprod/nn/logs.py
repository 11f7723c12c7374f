"""Arithmetic on tensors of logs, in which `-inf` is an exact zero and has a derivative of zero, to any order.

PyTorch's own `logsumexp` and `logaddexp` give NaN gradients where all their terms are `-inf`.
"""

import functools
import math

import torch
from torch import Tensor

Axes = int | tuple[int, ...]


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """The widest type among the tensors, and at least float32, since sums of logs need more than half precision."""
    return functools.reduce(torch.promote_types, (each.dtype for each in tensors), torch.float32)


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can see the values. It cannot on the meta device, or inside `torch.compile` or `torch.func`."""
    if torch.compiler.is_compiling() or tensor.is_meta or type(tensor) not in (Tensor, torch.nn.Parameter):
        return False
    return not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def finite(logs: Tensor) -> Tensor:
    """The logs with zero in place of `-inf`."""
    return logs.masked_fill(logs == -math.inf, 0)


def _peak_and_total(logs: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    peak = logs.detach().amax(axes, keepdim=True).nan_to_num(neginf=0.0)
    return peak, (logs - peak).exp().sum(axes, keepdim=True)


def log_of(values: Tensor) -> Tensor:
    """The log of numbers that may be zero."""
    zero = values == 0
    return (values + zero).log().masked_fill(zero, -math.inf)


def log_sum(logs: Tensor, axes: Axes) -> Tensor:
    """log(sum(exp(logs))) over some axes. With no axes it is `logs`."""
    if axes == ():
        return logs
    peak, total = _peak_and_total(logs, axes)
    return (log_of(total) + peak).squeeze(axes)


def log_max(logs: Tensor, axes: Axes) -> Tensor:
    """The maximum over some axes. With no axes it is `logs`."""
    if axes == ():
        return logs
    peak = logs.amax(axes)
    return peak.masked_fill(peak == -math.inf, -math.inf)


def normalised(logs: Tensor, axes: Axes) -> Tensor:
    """Logs of probabilities that sum to one over some axes, or that are all zero if the input is."""
    if axes == ():
        return logs - finite(logs)
    peak, total = _peak_and_total(logs, axes)
    # A total is zero or at least one.
    return (logs - peak) - (total + (total == 0)).log()


def expectation(probabilities: Tensor, logs: Tensor) -> Tensor:
    """Each probability times its log, where zero times `-inf` is zero."""
    return (probabilities * finite(logs)).masked_fill((logs == -math.inf) & (probabilities > 0), -math.inf)
