"""A conditional random field over the pixels of an image."""

import contextlib
import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from sumprod.errors import EvidenceError, ImpossibleEvidenceError
from sumprod.model import options
from sumprod.model.graphs import FactorGraph
from sumprod.model.groups import grid_edges
from sumprod.nn import propagation
from sumprod.nn.bridge import eager
from sumprod.nn.checks import check_logs, check_shape, checked_mask
from sumprod.nn.logs import is_readable, normalised, working_dtype
from sumprod.nn.structure import Potentials, Structure


class GridCRF(torch.nn.Module):
    """Refines a segmentation network's scores by a fixed number of rounds of inference, with learned smoothing.

    Each pixel is joined to its four neighbours, by the log potential `weight * compatibility[label, label]`:

        weight = smoothness + contrast * exp(-mean over channels of (guide[p] - guide[q])^2 / (2 * bandwidth^2))

    So labels are held together most where the guide, usually the image, has no edge. With no guide the second term
    is left out. The three numbers are learned as logs, and `compatibility` starts as the identity.

    Parameters
    ----------
    num_labels
        The number of labels.
    iterations
        The rounds of inference, which are unrolled for the gradient.
    method
        "mean-field", whose memory grows with the labels, or "bp", which is closer to exact but grows with their square.
    smoothness, contrast, bandwidth
        Their values before training.

    Examples
    --------
    >>> scores = torch.zeros(1, 2, 3, 3)
    >>> scores[:, 1] = 1
    >>> scores[:, 1, 1, 1] = -0.5
    >>> GridCRF(2)(scores).argmax(1)
    tensor([[[1, 1, 1],
             [1, 1, 1],
             [1, 1, 1]]])
    """

    def __init__(
        self,
        num_labels: int,
        *,
        iterations: int = 5,
        method: str = "mean-field",
        smoothness: float = 0.5,
        contrast: float = 0.5,
        bandwidth: float = 0.5,
    ) -> None:
        super().__init__()
        self.num_labels = options.count("num_labels", num_labels, 1)
        self.iterations = options.count("iterations", iterations, 0)
        self.method = options.choice("method", method, ("mean-field", "bp"))
        given = {"smoothness": smoothness, "contrast": contrast, "bandwidth": bandwidth}
        self._starts = [math.log(options.number(name, value, 1e-30, 1e30, "above 0")) for name, value in given.items()]
        self.compatibility = torch.nn.Parameter(torch.empty(self.num_labels, self.num_labels))
        self.log_smoothness = torch.nn.Parameter(torch.empty(()))
        self.log_contrast = torch.nn.Parameter(torch.empty(()))
        self.log_bandwidth = torch.nn.Parameter(torch.empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget all training."""
        torch.nn.init.eye_(self.compatibility)
        for log, start in zip((self.log_smoothness, self.log_contrast, self.log_bandwidth), self._starts, strict=True):
            torch.nn.init.constant_(log, start)

    def forward(self, scores: Tensor, guide: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """The log probability of each label, in the shape of `scores`: (batch, labels, height, width).

        `guide` has the shape (batch, channels, height, width). `mask` has the shape (batch, height, width), and is
        false for padding, which then affects nothing and gets equal probabilities.
        """
        check_shape(scores, "scores", "batch", self.num_labels, "height", "width")
        batch, _, height, width = scores.shape
        real = checked_mask(mask, (batch, height, width), scores)[:, None]
        check_logs(scores, "scores", real)
        scores = scores.to(working_dtype(scores, self.compatibility)).masked_fill(~real, 0)
        if not scores.numel():
            return scores
        _check_labels_remain(scores)
        guide = None if guide is None else _checked_guide(guide, real, scores.dtype)
        down, across = (self._weights(guide, real, axis, scores.dtype) for axis in (2, 3))
        compatibility = self.compatibility.to(scores.dtype)
        infer = self._mean_field if self.method == "mean-field" else self._propagate
        kind = scores.device.type
        with torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else contextlib.nullcontext():
            return infer(scores, (compatibility + compatibility.T) / 2, down, across)

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}, iterations={self.iterations}, method={self.method!r}"

    def _weights(self, guide: Tensor | None, real: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
        """The weight of each edge along one axis, with one channel."""
        edges, weights = real.shape[axis] - 1, self.log_smoothness.to(dtype).exp()
        if guide is not None:
            distance = guide.diff(dim=axis).square().mean(1, keepdim=True)
            weights = weights + (self.log_contrast - distance / (2 * (2 * self.log_bandwidth.to(dtype)).exp())).exp()
        return weights * (real.narrow(axis, 0, edges) & real.narrow(axis, 1, edges))

    def _mean_field(self, scores: Tensor, compatibility: Tensor, down: Tensor, across: Tensor) -> Tensor:
        """The two colours of a chessboard take turns, since updating all at once can swing for ever."""
        rows, columns = (torch.arange(length, device=scores.device) for length in scores.shape[2:])
        is_white = (rows[:, None] + columns) % 2 == 0
        logs = normalised(scores, 1)
        for turn in (is_white, ~is_white) * self.iterations:
            beliefs = logs.exp()
            around = pad(down * beliefs[:, :, 1:], (0, 0, 0, 1)) + pad(down * beliefs[:, :, :-1], (0, 0, 1, 0))
            around = around + pad(across * beliefs[..., 1:], (0, 1)) + pad(across * beliefs[..., :-1], (1, 0))
            field = (compatibility @ around.flatten(2)).view_as(scores)
            logs = torch.where(turn, normalised(scores + field, 1), logs)
        return logs

    @eager
    def _propagate(self, scores: Tensor, compatibility: Tensor, down: Tensor, across: Tensor) -> Tensor:
        structure = _grid(*scores.shape[1:])
        weights = torch.cat([down.flatten(2), across.flatten(2)], 2)[:, None]
        tables = (compatibility[..., None] * weights,) * len(structure.families)
        potentials = Potentials(scores.flatten(2), tables, scores.new_zeros(len(scores)))
        messages = propagation.uniform_messages(structure, potentials)
        for _ in range(self.iterations):
            messages = propagation.sweep(structure, potentials, messages)
        return propagation.beliefs(structure, potentials, messages).view_as(scores)


def _check_labels_remain(scores: Tensor) -> None:
    if scores.is_cpu and is_readable(scores):
        for place in torch.nonzero(scores.detach().amax(1) == -math.inf)[:1].tolist():
            raise ImpossibleEvidenceError(
                f"Every label of the pixel at {place} has a score of -inf. Padding needs a mask."
            )


def _checked_guide(guide: Tensor, real: Tensor, dtype: torch.dtype) -> Tensor:
    """The guide as floats, with zeros for padding. An 8-bit picture runs from 0 to 1, as the bandwidth expects."""
    check_shape(guide, "guide", len(real), "channels", *real.shape[2:])
    if not guide.shape[1]:
        raise EvidenceError("guide has no channels. Leave it out to smooth evenly.")
    guide = (guide.to(dtype) / 255 if guide.dtype == torch.uint8 else guide.to(dtype)).masked_fill(~real, 0)
    if guide.is_cpu and is_readable(guide) and not guide.detach().sum().isfinite():
        for place in torch.nonzero(~guide.isfinite())[:1].tolist():
            raise EvidenceError(
                f"guide has the entry {guide[tuple(place)].item()} at index {place}. It must be finite."
            )
    return guide


@functools.lru_cache(maxsize=4)
def _grid(labels: int, height: int, width: int) -> Structure:
    graph = FactorGraph()
    pixels = graph.add_variables("pixel", shape=(height, width), states=labels)
    graph.add_factors(grid_edges(pixels), log_table=[[0.0] * labels] * labels)
    return Structure(graph)
