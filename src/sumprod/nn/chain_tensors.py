"""The passes over a batch of chains in tensor operations, for any device and any order of derivative.

Each function takes `emissions` (batch, steps, tags), `mask` (batch, steps), `transitions` (from, to), `start` and
`end`. A step that is masked out is skipped, so that the steps on either side of it are neighbours.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sumprod.nn.checks import check_logs
from sumprod.nn.logs import entropy_of, finite, levelled, log_max, log_sum, normalised, sealed, weighted
from sumprod.nn.propagation import Reduction

LINKS = ("transitions", "start_transitions", "end_transitions")


class Sweep(NamedTuple):
    """Messages, each to within a constant and of shape (batch, tags), and the total of each sequence."""

    incoming: list[Tensor]  # Into each step.
    before: list[Tensor]  # Out of the last step before each that is not masked.
    total: Tensor


def check_scores(emissions: Tensor, mask: Tensor, *links: Tensor) -> None:
    """Refuse NaN and `+inf`, except in padding."""
    check_logs(emissions, "emissions", mask[..., None])
    for name, link in zip(LINKS, links, strict=True):
        check_logs(link, name)


def sweep(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, reduce: Reduction = log_sum
) -> Sweep:
    """outgoing = incoming + emissions, and the next incoming[to] = reduce(outgoing[from] + transitions[from, to])."""
    incoming = outgoing = start.expand(len(emissions), -1)
    all_incoming, all_before, peaks = [], [], []
    for scores, is_real in zip(_real(emissions, mask).unbind(1), mask[..., None].unbind(1), strict=True):
        all_incoming.append(incoming)
        all_before.append(outgoing)
        scored, peak = levelled(incoming + scores, 1)
        peaks.append(peak)
        outgoing = torch.where(is_real, scored, outgoing)
        incoming = torch.where(is_real, reduce(outgoing[:, :, None] + transitions, 1), incoming)
    total = reduce(outgoing + end, 1) + torch.stack(peaks, 1).masked_fill(~mask, 0).sum(1)
    if len(peaks) == 1:
        # Distributed training waits for every parameter's gradient, even one of zero.
        total = total + 0 * finite(transitions).sum()
    return Sweep(all_incoming, all_before, sealed(total.masked_fill(~mask.any(1), 0)))


def _real(emissions: Tensor, mask: Tensor) -> Tensor:
    """Padding may hold anything, even NaN."""
    return emissions.masked_fill(~mask[..., None], 0)


def log_z(emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    return sweep(emissions, mask, transitions, start, end).total


def held_to(emissions: Tensor, tags: Tensor) -> Tensor:
    """Rule out the tags that the labels do. A negative label rules out none."""
    if tags.dtype != torch.bool:
        tags = (tags[..., None] == torch.arange(emissions.shape[2], device=tags.device)) | (tags[..., None] < 0)
    return emissions.masked_fill(~tags, -math.inf)


def log_likelihood(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, tags: Tensor
) -> Tensor:
    """The labelled and the free sequences go through one sweep, since a step's cost is mostly that of its calls."""
    totals = log_z(torch.cat([held_to(emissions, tags), emissions]), mask.repeat(2, 1), transitions, start, end)
    return sealed(totals[: len(mask)] - finite(totals[len(mask) :]))


def _both_ways(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Sweep, Tensor, Tensor]:
    """The forward sweep, the score of each tag with all that follows it, and the log marginals."""
    forward = sweep(emissions, mask, transitions, start, end)
    backward = sweep(emissions.flip(1), mask.flip(1), transitions.T, end, start)
    onward = _real(emissions, mask) + torch.stack(backward.incoming[::-1], 1)
    logs = normalised(torch.stack(forward.incoming, 1) + onward, 2)
    return forward, onward, logs.masked_fill(~mask[..., None], -math.inf)


def marginals(emissions: Tensor, mask: Tensor, *links: Tensor) -> tuple[Tensor, Tensor]:
    """Log Z, and the probability of each tag at each step."""
    forward, _, logs = _both_ways(emissions, mask, *links)
    return forward.total, logs.exp()


def entropy(emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """Log Z, and the entropy of the first tag plus that of each later one given the one before."""
    forward, onward, logs = _both_ways(emissions, mask, transitions, start, end)
    moves = transitions + onward[:, :, None, :]
    pairs = normalised(torch.stack(forward.before, 1)[..., None] + moves, (2, 3))
    given_last = -weighted(pairs, normalised(moves, 3)).sum((2, 3))
    each = torch.where(mask.cumsum(1) == 1, entropy_of(logs, 2), given_last)
    return forward.total, each.masked_fill(~mask, 0).sum(1)


@torch.no_grad()
def best_paths(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """The best log scores, and their paths with -1 where the mask is false."""
    forward = sweep(emissions, mask, transitions, start, end, log_max)
    scores, link, path = torch.stack(forward.incoming, 1) + _real(emissions, mask), end, []
    for step in reversed(range(mask.shape[1])):
        path.append((scores[:, step] + link).argmax(1))
        link = torch.where(mask[:, step, None], transitions.T[path[-1]], link)
    return forward.total, torch.stack(path[::-1], 1).masked_fill(~mask, -1)
