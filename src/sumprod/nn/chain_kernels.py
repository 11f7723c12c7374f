"""The functions of `chain_tensors` on the CPU, through the compiled chain kernel."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.chains import passes
from sumprod.chains.potentials import Chains, Links, Scores
from sumprod.nn import chain_tensors
from sumprod.nn.bridge import arrays, wants_gradient, with_gradient
from sumprod.nn.logs import finite, sealed


@functools.lru_cache(maxsize=2)
def _known_links(dtype: Any, transitions: bytes, start: bytes, end: bytes) -> Links | None:
    """A trained layer is asked about batch after batch, and preparing its links costs as much as a small one does.

    Scores that are not valid give None.
    """
    moves, initial, final = links = [np.frombuffer(each, dtype) for each in (transitions, start, end)]
    return Links(moves.reshape(len(initial), -1), initial, final) if np.concatenate(links).max() < np.inf else None


class _Packed:
    """A padded batch with its real steps laid end to end."""

    def __init__(self, emissions: Tensor, mask: Tensor, *links: Tensor) -> None:
        scores, self.mask, moves, start, end = arrays(emissions, mask, *links)
        self.dtype, self.lengths = scores.dtype, np.add.reduce(self.mask, axis=1)
        starts = starts_of(self.lengths)
        self.places = None if starts[-1] == self.mask.size else self.mask.ravel().nonzero()[0]
        rows, known = self.packed(scores), _known_links(self.dtype, moves.tobytes(), start.tobytes(), end.tobytes())
        # The place of the greatest is that of a NaN too, and takes less time to find than its value.
        if known is None or not rows.flat[rows.argmax()] < np.inf:
            chain_tensors.check_scores(emissions, mask, *links)
        assert known is not None
        self.chains = Chains(Scores(rows), known, starts)

    @functools.cached_property
    def firsts(self) -> Ints:
        return self.chains.starts[:-1][self.lengths > 0]

    @functools.cached_property
    def lasts(self) -> Ints:
        return self.chains.starts[1:][self.lengths > 0] - 1

    def packed(self, values: Any) -> Any:
        rows = values.reshape(self.mask.size, *values.shape[2:])
        return rows if self.places is None else rows.take(self.places, axis=0)

    def padded(self, rows: Any, blank: int) -> Any:
        whole = rows
        if self.places is not None:
            whole = np.empty((self.mask.size, *rows.shape[1:]), rows.dtype)
            whole.fill(blank)
            whole[self.places] = rows
        return whole.reshape(self.mask.shape + rows.shape[1:])

    def path_scores(self, path: Ints) -> Floats:
        logs, links = self.chains.scores.logs, self.chains.links
        steps = np.empty(len(path))
        steps[1:] = links.transition[path[:-1], path[1:]]
        steps[self.firsts] = links.initial[path[self.firsts]]
        steps[self.lasts] += links.final[path[self.lasts]]
        steps += logs[np.arange(len(path)), path]
        totals = np.zeros(len(self.lengths))
        totals[self.lengths > 0] = np.add.reduceat(steps, self.firsts)
        return totals

    def gradients(self, found: passes.Smoothed, weights: Floats, path: Ints | None) -> list[Any]:
        """Those of log Z in the emissions and the links, or with a path those of its log-likelihood."""
        signed = weights if path is None else -weights
        # `found` weighs each sequence by one, and so serves a loss that is a sum or a mean.
        if (signed == signed[0]).all():
            pairs = found.pairs * signed[0]
        else:
            pairs = passes.smoothed(self.chains, "summed", signed).pairs
        each = signed.repeat(self.lengths)
        rows = np.empty(found.marginals.shape, self.dtype)
        np.multiply(found.marginals, each[:, np.newaxis], out=rows)
        if path is not None:
            cells = np.arange(len(path)), path
            rows[cells] = (found.marginals[cells] - 1) * each
            each[self.firsts] = 0
            pairs -= np.bincount(path[:-1] * len(pairs) + path[1:], each[1:], pairs.size).reshape(pairs.shape)
        return [self.padded(rows, 0), None, pairs, rows[self.firsts].sum(axis=0), rows[self.lasts].sum(axis=0)]


def _total(batch: _Packed, path: Ints | None, arguments: tuple[Tensor, ...]) -> Tensor:
    """Log Z, or the log-likelihood of one path through each sequence."""
    found = passes.smoothed(batch.chains, "summed") if wants_gradient(*arguments) else None
    total = passes.log_partition(batch.chains) if found is None else found.log_z
    if path is not None:
        total = batch.path_scores(path) - np.where(total > -np.inf, total, 0)
    if found is None:
        return torch.from_numpy(total.astype(batch.dtype))

    def pull_back(weights: Floats, _: object) -> list[Any]:
        return batch.gradients(found, weights.astype(np.float64), path) + [None] * (path is not None)

    in_tensors = chain_tensors.log_z if path is None else chain_tensors.log_likelihood
    return with_gradient(total, pull_back, in_tensors, *arguments)


def log_z(*arguments: Tensor) -> Tensor:
    return _total(_Packed(*arguments), None, arguments)


def log_likelihood(emissions: Tensor, mask: Tensor, *rest: Tensor) -> Tensor:
    *links, tags = rest
    batch = _Packed(emissions, mask, *links)
    path = batch.packed(*arrays(tags))
    if path.ndim == 1 and path.min() >= 0:
        return _total(batch, path, (emissions, mask, *rest))
    held = log_z(chain_tensors.held_to(emissions, tags), mask, *links)
    return sealed(held - finite(_total(batch, None, (emissions, mask, *links))))


def marginals(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    if wants_gradient(*arguments):
        chain_tensors.check_scores(*arguments)
        return chain_tensors.marginals(*arguments)
    batch = _Packed(*arguments)
    found = passes.smoothed(batch.chains)
    return torch.from_numpy(found.log_z), torch.from_numpy(batch.padded(found.marginals.astype(batch.dtype), 0))


def best_paths(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    batch = _Packed(*arguments)
    scores, paths = passes.best_paths(batch.chains)
    return torch.from_numpy(scores), torch.from_numpy(batch.padded(paths, -1))
