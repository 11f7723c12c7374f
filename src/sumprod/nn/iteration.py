"""Iterating to a fixed point, and the two ways to differentiate the result.

Unrolling keeps every round for the backward pass. At a fixed point `state = step(state, inputs)`, so instead

    gradient in the inputs = (g + g J + g J^2 + ...) d step / d inputs,   with J = d step / d state

which needs the graph of just one round, however many were run.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sumprod.errors import ConvergenceWarning
from sumprod.nn.bridge import aliases, is_transformed, pulled, wants_gradient
from sumprod.nn.logs import is_readable

# Measuring costs about as much as a round does, and stalls a GPU.
_ROUNDS_A_CHECK = 5


class Limits(NamedTuple):
    max_iterations: int
    tolerance: float | None  # None suits it to the type of float.
    unrolled: bool

    def tolerance_for(self, dtype: torch.dtype) -> float:
        return (1e-10 if dtype == torch.float64 else 1e-4) if self.tolerance is None else self.tolerance


class Settled(NamedTuple):
    state: Tensor
    iterations: int
    residual: Tensor  # (batch,)


def largest(values: Tensor) -> Tensor:
    """The greatest size in each case of a batch."""
    return values.detach().abs().flatten(1).amax(1) if values.numel() else values.new_zeros(len(values))


def settle(
    step: Callable[..., Tensor],
    start: Tensor,
    inputs: Sequence[Tensor],
    measure: Callable[[Tensor, Tensor], Tensor],
    limits: Limits,
) -> Settled:
    """Repeat `state = step(state, *inputs)` until `measure(new, old)` is within the tolerance for each case."""
    tolerance, state = limits.tolerance_for(start.dtype), start
    # Forward mode and the transforms of `torch.func` cannot see into a loop that calls autograd.
    unrolled = limits.unrolled or is_transformed(*inputs)
    for done in range(1, limits.max_iterations + 1):
        with torch.set_grad_enabled(unrolled and torch.is_grad_enabled()):
            state, old = step(state, *inputs), state
        if done == limits.max_iterations or (tolerance and done % _ROUNDS_A_CHECK == 0):
            with torch.no_grad():
                residual = measure(state, old)
            if is_readable(residual) and not (residual > tolerance).any():
                break
    if not unrolled and wants_gradient(*inputs):
        state = _AtFixedPoint.apply(step, limits, state, *inputs)  # type: ignore[no-untyped-call]
    return Settled(state, done, residual)


class _AtFixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Any, limits: Limits, state: Tensor, *inputs: Tensor) -> Tensor:
        state = state.clone()
        ctx.step, ctx.limits = step, limits
        ctx.save_for_backward(state, *inputs)
        return state

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        keeps_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            state, *inputs = aliases(ctx.saved_tensors)
            after = ctx.step(state, *inputs)
        # A series that starts at zero ends at once, but its own derivative does not.
        total = _series(after, state, gradient, ctx.limits, ctx.limits.max_iterations if keeps_graph else 1)
        return None, None, None, *pulled(after, inputs, ctx.needs_input_grad[3:], total, keeps_graph)


def _series(after: Tensor, state: Tensor, gradient: Tensor, limits: Limits, least_terms: int) -> Tensor:
    """Sum g + g J + g J^2 + ... Where that does not converge, a case keeps its sum up to the smallest term."""
    tolerance, keeps_graph = limits.tolerance_for(state.dtype), torch.is_grad_enabled()
    term = total = best = gradient
    first = smallest = largest(gradient)
    for done in range(1, limits.max_iterations + 1):
        (term,) = torch.autograd.grad(
            after, state, term, retain_graph=True, create_graph=keeps_graph, materialize_grads=True
        )
        total, size = total + term, largest(term)
        is_best = size <= torch.maximum(smallest, tolerance * first)
        best, smallest = torch.where(is_best[:, None, None], total, best), torch.where(is_best, size, smallest)
        is_due = done == limits.max_iterations or (done >= least_terms and done % _ROUNDS_A_CHECK == 0)
        if tolerance and is_due and is_readable(size) and not (smallest > tolerance * first).any():
            return best
    if tolerance and is_readable(best):
        message = (
            f"The gradient at the fixed point did not converge within {limits.max_iterations:,} iterations. "
            "Raise max_iterations, or use gradient='unrolled'."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return best
