"""Compiled kernels inside autograd. They give a value and its gradient; tensor operations give any higher one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sumprod.algebra.arrays import Floats
from sumprod.nn.logs import is_readable

# From the gradient of a value, and its arguments, to their gradients.
PullBack = Callable[[Floats, Sequence[Tensor]], Sequence[Floats | None]]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keep `torch.compile` out, since it can follow no plan, kernel or check. Its own decorator would import it."""

    @functools.wraps(function)
    def called(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*arguments, **keywords)  # type: ignore[no-untyped-call]
        return function(*arguments, **keywords)

    return called


class _Probe(torch.autograd.Function):
    """With no `setup_context`, it is refused wherever this package's other autograd functions would be."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def is_transformed(*tensors: Tensor) -> bool:
    """Whether this is inside `torch.func`, or one of the tensors carries a forward-mode derivative."""
    try:
        _Probe.apply()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return True
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)  # type: ignore[no-untyped-call]


def suits_kernels(*tensors: Tensor) -> bool:
    """Whether these are plain tensors on the CPU, under ordinary autograd."""
    return all(each.is_cpu and is_readable(each) for each in tensors) and not is_transformed(*tensors)


def wants_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def arrays(*tensors: Tensor) -> list[Any]:
    return [each.numpy(force=True) for each in tensors]


def with_gradient(value: Floats, pull_back: PullBack, in_tensors: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Join a kernel's value to the graph of its arguments. `in_tensors(*arguments)` must give the same value."""
    return _Computed.apply(value, pull_back, in_tensors, *arguments)  # type: ignore[no-untyped-call]


def aliases(tensors: Sequence[Tensor]) -> list[Tensor]:
    """New nodes for the same values, in which derivatives are partial even if one tensor was made from another."""
    return [each.view_as(each) for each in tensors]


def pulled(
    value: Tensor, arguments: Sequence[Tensor], needed: Sequence[bool], gradient: Tensor, keeps_graph: bool
) -> list[Tensor | None]:
    """The gradient in each argument that needs one, and None for the rest."""
    wanted = [each for each, need in zip(arguments, needed, strict=True) if need]
    if not value.requires_grad:
        return [None] * len(needed)
    found = iter(torch.autograd.grad(value, wanted, gradient, create_graph=keeps_graph, allow_unused=True))
    return [next(found) if need else None for need in needed]


class _Computed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Floats, pull_back: PullBack, in_tensors: Any, *arguments: Tensor) -> Tensor:
        ctx.pull_back, ctx.in_tensors = pull_back, in_tensors
        ctx.save_for_backward(*arguments)
        return torch.tensor(value, dtype=arguments[0].dtype, device="cpu")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments, needed, keeps_graph = ctx.saved_tensors, ctx.needs_input_grad[3:], torch.is_grad_enabled()
        if keeps_graph or not suits_kernels(gradient):
            with torch.enable_grad():
                arguments = aliases(arguments)
                return None, None, None, *pulled(ctx.in_tensors(*arguments), arguments, needed, gradient, keeps_graph)
        found = zip(ctx.pull_back(*arrays(gradient), arguments), arguments, needed, strict=True)
        return (
            None,
            None,
            None,
            *[torch.from_numpy(part).to(like.dtype) if need else None for part, like, need in found],
        )
