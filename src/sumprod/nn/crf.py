"""A linear-chain conditional random field, as a network's last layer."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.algebra.arrays import Flags
from sumprod.errors import EvidenceError, ImpossibleEvidenceError, ModelError
from sumprod.model import options
from sumprod.nn import chain_kernels, chain_tensors
from sumprod.nn.bridge import arrays, eager, suits_kernels
from sumprod.nn.chain_tensors import LINKS
from sumprod.nn.checks import check_shape, checked_labels, checked_mask
from sumprod.nn.constants import Constants
from sumprod.nn.constraints import Constraints
from sumprod.nn.logs import is_readable, working_dtype


class CRF(torch.nn.Module):
    """Scores a sequence of tags by each step's emission and by each pair of neighbours.

        score = start_transitions[first] + sum of emissions + sum of transitions[from, to] + end_transitions[last]

    `emissions` has the shape (batch, steps, tags). A `mask` has the shape (batch, steps), and is false for steps to
    skip: at either end, in the middle, or all of a sequence.

    Parameters
    ----------
    num_tags
        The number of tags.
    allowed
        The moves that may be made: booleans of shape (from, to), or `Constraints`, as `bio_constraints` gives.
    compiled
        Whether to use the compiled kernel on the CPU. Tensor operations give the same answers.

    Examples
    --------
    >>> from sumprod.nn import bio_constraints
    >>> crf = CRF(3, allowed=bio_constraints(["O", "B", "I"]))
    >>> emissions = torch.tensor([[[0.0, 3, 4], [0, 0, 5], [5, 0, 0]]])
    >>> crf.decode(emissions)
    tensor([[1, 2, 0]])
    >>> loss = -crf(emissions, torch.tensor([[1, 2, 0]])).mean()
    >>> loss.backward()
    """

    def __init__(self, num_tags: int, *, allowed: Any = None, compiled: bool = True) -> None:
        super().__init__()
        self.num_tags, self.compiled = options.count("num_tags", num_tags, 1), compiled
        self.start_transitions = torch.nn.Parameter(torch.empty(self.num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(self.num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(self.num_tags, self.num_tags))
        *permitted, self._names = allowed if isinstance(allowed, Constraints) else Constraints(allowed)
        self._allowed = {
            name: _checked_flags(given, getattr(self, name), name)
            for name, given in zip(LINKS, permitted, strict=True)
            if given is not None
        }
        self._constants = Constants()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start with no preference, so that the layer is at first a softmax at each step."""
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    @eager
    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """The log-likelihood of each sequence's tags, of shape (batch,).

        `tags` has the shape (batch, steps). A negative tag is one that is not known, and is summed over. Booleans of
        shape (batch, steps, tags) give a set of possible tags at each step. Tags that are impossible raise.
        """
        passes, arguments = self._prepared(
            emissions, mask, isinstance(tags, Tensor) and tags.is_cpu and is_readable(tags)
        )
        tags = self._checked_tags(tags, emissions, arguments[1])
        found = passes.log_likelihood(*arguments, tags)
        self._check_possible(found, arguments, tags)
        return found

    @eager
    def log_z(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The log of the summed scores of all paths, of shape (batch,). It is `-inf` if there is no path."""
        passes, arguments = self._prepared(emissions, mask)
        return passes.log_z(*arguments)

    @eager
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each step, in the shape of `emissions`. It is zero where masked."""
        passes, arguments = self._prepared(emissions, mask)
        total, found = passes.marginals(*arguments)
        self._check_possible(total, arguments)
        return found[:, : emissions.shape[1]]

    @eager
    def entropy(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The entropy of the distribution over whole paths, in nats, of shape (batch,)."""
        arguments = self._prepared(emissions, mask, compiled=False)[1]
        total, found = chain_tensors.entropy(*arguments)
        self._check_possible(total, arguments)
        return found

    @eager
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best path of each sequence, of shape (batch, steps). It is -1 where masked."""
        passes, arguments = self._prepared(emissions, mask)
        total, paths = passes.best_paths(*arguments)
        self._check_possible(total, arguments)
        return paths if emissions.shape[1] else paths[:, :0]

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def _prepared(
        self, emissions: Tensor, mask: Tensor | None, compiled: bool = True
    ) -> tuple[Any, tuple[Tensor, ...]]:
        """The module that will do the passes, and its arguments."""
        check_shape(emissions, "emissions", "batch", "steps", self.num_tags)
        mask = checked_mask(mask, emissions.shape[:2], emissions)
        if not emissions.is_floating_point():
            raise EvidenceError(f"emissions must be a tensor of floats, not {emissions.dtype}.")
        links: list[Tensor] = [self.transitions, self.start_transitions, self.end_transitions]
        dtype = working_dtype(emissions, links[0])
        emissions, *links = [each if each.dtype == dtype else each.to(dtype) for each in (emissions, *links)]
        for name, flags in self._allowed.items():
            place = LINKS.index(name)
            allowed = self._constants.tensor(name, flags.copy, links[place], torch.bool)
            links[place] = torch.where(allowed, links[place], -math.inf)
        if not mask.shape[1]:
            emissions, mask = torch.nn.functional.pad(emissions, (0, 0, 0, 1)), mask.new_zeros(len(mask), 1)
        arguments = (emissions, mask, *links)
        if compiled and self.compiled and suits_kernels(*arguments) and np.count_nonzero(mask.numpy()):
            return chain_kernels, arguments
        chain_tensors.check_scores(*arguments)
        return chain_tensors, arguments

    def _checked_tags(self, tags: Tensor, emissions: Tensor, mask: Tensor) -> Tensor:
        is_sets = isinstance(tags, Tensor) and tags.dtype == torch.bool and tags.shape == emissions.shape
        tags = tags if is_sets else checked_labels(tags, "tags")
        if not is_sets and tags.shape != emissions.shape[:2]:
            raise EvidenceError(
                f"tags has shape {tuple(tags.shape)}. It needs (batch, steps), which is {tuple(emissions.shape[:2])}."
            )
        if not emissions.shape[1]:
            return torch.zeros_like(mask, dtype=torch.int64)
        if not is_sets and tags.numel() and is_readable(tags) and int(tags.max()) >= self.num_tags:
            for sequence, step in torch.nonzero((tags >= self.num_tags) & mask)[:1].tolist():
                raise EvidenceError(
                    f"The tag at step {step} of sequence {sequence} is {int(tags[sequence, step])}. Tags run from 0 "
                    f"to {self.num_tags - 1}, and a negative one is not known. Padding needs a mask."
                )
        return tags

    def _check_possible(self, totals: Tensor, arguments: tuple[Tensor, ...], tags: Tensor | None = None) -> None:
        if not is_readable(totals) or -math.inf not in totals.tolist():
            return
        emissions, mask, *links = arguments
        sequence = int(totals.argmin())
        held = emissions if tags is None else chain_tensors.held_to(emissions, tags)
        reason = self._obstacle(*arrays(mask[sequence], *[each > -math.inf for each in (held[sequence], *links)]))
        subject = f"Sequence {sequence} has no path" if tags is None else f"The tags of sequence {sequence} cannot be"
        raise ImpossibleEvidenceError(f"{subject}: {reason}. Steps and sequences count from 0.")

    def _obstacle(self, mask: Any, possible: Any, moves: Any, may_start: Any, may_end: Any) -> str:
        """Why no path gets through one sequence."""

        def named(flags: Any) -> str:
            tags = np.flatnonzero(flags).tolist()
            shown = " or ".join(f"tag {tag}" if self._names is None else repr(self._names[tag]) for tag in tags[:4])
            return shown + " or others" * (len(tags) > 4)

        reached = None
        for step in np.flatnonzero(mask):
            if not possible[step].any():
                return f"at step {step}, each tag is ruled out by the labels or has an emission of -inf"
            onward = possible[step] & (may_start if reached is None else moves[reached].any(axis=0))
            if not onward.any():
                move = "start a sequence" if reached is None else f"follow {named(reached)}"
                return f"at step {step}, {named(possible[step])} is not allowed to {move}"
            reached = onward
        if (reached & may_end).any():
            return "the score is too far below zero for its type of float"
        return f"at step {step}, {named(reached)} is not allowed to end a sequence"


def _checked_flags(given: Any, like: Tensor, name: str) -> Flags:
    if isinstance(given, Tensor) and given.is_meta:
        raise ModelError(f"What is allowed of {name} is on the meta device, and has no values. Make it on the CPU.")
    flags = torch.as_tensor(given, device="cpu")
    if flags.shape != like.shape or ((flags != 0) & (flags != 1)).any():
        raise ModelError(
            f"What is allowed of {name} must be booleans of shape {tuple(like.shape)}, "
            f"not {flags.dtype} of shape {tuple(flags.shape)}."
        )
    return (flags != 0).numpy()
