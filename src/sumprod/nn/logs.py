"""Arithmetic on tensors of logs, in which `-inf` is an exact zero and has a derivative of zero, to any order.

PyTorch's own `logsumexp` and `logaddexp` give NaN gradients where all their terms are `-inf`.
"""

import functools
import math
import sys

import torch
from torch import Tensor

Axes = int | tuple[int, ...]


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """The widest type among the tensors, and at least float32, since sums of logs need more than half precision."""
    return functools.reduce(torch.promote_types, (each.dtype for each in tensors), torch.float32)


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may use the values.

    It cannot see them on the meta device, or inside `torch.compile` or `torch.func`. A tracer shows them, but would
    keep whatever was made of them as a constant.
    """
    if torch.compiler.is_compiling() or tensor.is_meta or _is_traced():
        return False
    # A subclass that only tags its tensors, as torchvision's do, is as good as a plain one.
    if type(tensor) is not Tensor and type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    try:
        return bool(tensor.data_ptr() or not tensor.numel())
    except RuntimeError:
        # The tensors of a transform have no storage of their own.
        return False


def _is_traced() -> bool:
    """Whether `torch.jit.trace` or `make_fx` is recording. The second's module is slow to import."""
    recorder = getattr(sys.modules.get("torch.fx.experimental.proxy_tensor"), "get_proxy_mode", None)
    return torch.jit.is_tracing() or (recorder is not None and recorder() is not None)  # type: ignore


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
    return sealed(logs.amax(axes))


def normalised(logs: Tensor, axes: Axes) -> Tensor:
    """Logs of probabilities that sum to one over some axes, or that are all zero if the input is."""
    if axes == ():
        return logs - finite(logs)
    peak, total = _peak_and_total(logs, axes)
    # A total is zero or at least one.
    return (logs - peak) - (total + (total == 0)).log()


def levelled(logs: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The logs less their peak, and the peak. A long sum of logs loses no digits if its peaks are kept apart."""
    if axes == ():
        peak = finite(logs.detach())
        return logs - peak, peak
    peak = logs.detach().amax(axes, keepdim=True).nan_to_num(neginf=0.0)
    return logs - peak, peak.squeeze(axes)


def weighted(logs: Tensor, values: Tensor) -> Tensor:
    """Log potentials times probabilities that are given as logs.

    A value with no weight is dropped. It may be the least float, as masks often are, whose gradient would overflow.
    """
    weights = logs.exp()
    return weights * torch.where(weights == 0, 0, finite(values))


def entropy_of(logs: Tensor, axes: Axes) -> Tensor:
    """The entropy of distributions that are given as logs."""
    return -weighted(logs, logs).sum(axes)


def sealed(total: Tensor) -> Tensor:
    """The same logs, but no gradient passes through one that is `-inf`."""
    return total.masked_fill(total == -math.inf, -math.inf)
