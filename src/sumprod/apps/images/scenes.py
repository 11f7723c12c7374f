"""Stereo and segmentation, in which a label says something of the scene."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import log, log_sum
from sumprod.apps.images.grids import as_array, checked_picture, contrasts, labelling_bytes, reserve
from sumprod.apps.images.labelling import Labelling, label
from sumprod.apps.images.solving import search_from
from sumprod.errors import ModelError
from sumprod.factors.metrics import Potts, TruncatedLinear
from sumprod.model import options as checks

_WHITE, _COLOURS = 255, 3
# Resizing and noise carry a picture of 0 to 1 a little past its ends.
_OVERSHOOT = 0.5
# How far from one the sum of a pixel's probabilities may be, once they have been rounded for storage.
_ROUNDING = 0.05


def stereo(
    left: ArrayLike,
    right: ArrayLike,
    disparities: int,
    *,
    smoothness: float = 20.0,
    cap: float = 2.0,
    contrast: float = 8.0,
    matching: Literal["interpolated", "absolute"] = "interpolated",
    **options: Any,
) -> Labelling:
    """Find how far each pixel of a rectified left picture lies to the left in the right one.

    A label's cost is the difference between the two pixels, summed over three colours of 0 to 255. Neighbours whose
    labels differ by d cost `smoothness * min(d, cap)`, and twice that where the left picture is flat.

    Parameters
    ----------
    left, right
        Numbers from 0 to 255 or from 0 to 1, or 16-bit numbers, whose depth is taken from the bits in use. Grey counts
        as three equal colours.
    disparities
        The labels are the shifts 0 to `disparities - 1`.
    contrast
        Neighbours whose root mean square difference is under this are flat.
    matching
        "interpolated" is Birchfield and Tomasi's difference, which forgives a shift of half a pixel.
    **options
        Those of `label`.

    Examples
    --------
    >>> import sumprod as sp
    >>> scene = np.random.default_rng(0).integers(0, 256, (8, 20))
    >>> sp.images.stereo(scene[:, :-2], scene[:, 2:], 4).labels[0, 2:].tolist()
    [2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]
    """
    left, right = _colours(left, "The left picture"), _colours(right, "The right picture")
    if left.shape != right.shape:
        raise ModelError(f"The left picture has (rows, columns, colours) {left.shape}, but the right {right.shape}.")
    depth = max([8, *(int(each.max()).bit_length() for each in (left, right) if each.dtype.type is np.uint16)])
    left, right = _eight_bit(left, "The left picture", depth), _eight_bit(right, "The right picture", depth)
    if checks.count("disparities", disparities, 1) > left.shape[2]:
        raise ModelError(f"There are {disparities:,} disparities, but the pictures are {left.shape[2]:,} pixels wide.")
    reserve(left.shape[1:], labelling_bytes(disparities), search_from(options).max_memory)
    is_interpolated = checks.choice("matching", matching, ("interpolated", "absolute")) == "interpolated"
    is_flat = contrasts(np.moveaxis(left, 0, 2)) < checks.number("contrast", contrast, 0, 1e9, "from 0 up") ** 2
    weight = checks.number("smoothness", smoothness, 0, math.inf, "from 0 up")
    pairs = TruncatedLinear(weight * (1 + is_flat) if contrast else weight, cap)
    return label(_matching_costs(left, right, disparities, is_interpolated), pairs, **options)


def _colours(picture: ArrayLike, name: str) -> NDArray[Any]:
    """A picture with an axis of channels, and without any alpha."""
    array = np.atleast_3d(checked_picture(picture, name))
    return array[..., : _COLOURS if array.shape[2] >= _COLOURS else 1]


def _eight_bit(array: NDArray[Any], name: str, depth: int) -> NDArray[np.int16]:
    """The planes of a picture's colours. `depth` is the bits that 16-bit numbers use."""
    low, high = float(array.min()), float(array.max())
    white = 1 if high <= 1 + _OVERSHOOT else 2**depth - 1 if array.dtype.type is np.uint16 else _WHITE
    if low < -_OVERSHOOT or high > white + _OVERSHOOT:
        raise ModelError(f"{name} has values from {low:g} to {high:g}. They must lie from 0 to 255, or from 0 to 1.")
    scaled = array if white == _WHITE and array.dtype.kind != "f" else np.rint(array.astype(float) * (_WHITE / white))
    return np.ascontiguousarray(np.moveaxis(scaled, 2, 0), np.int16)


def _matching_costs(left: NDArray[Any], right: NDArray[Any], count: int, is_interpolated: bool) -> NDArray[Any]:
    """Of shape (rows, columns, disparities). A match outside the right picture costs the most."""
    costs = np.full((count, *left.shape[1:]), _COLOURS * _WHITE, np.int16)
    both = [np.stack([each, *(_spans(each) if is_interpolated else (each, each))]) for each in (left, right)]
    for shift in range(count):
        (one, one_low, one_high), (two, two_low, two_high) = both[0][..., shift:], both[1][..., : -shift or None]
        outside = np.minimum(np.maximum(one - two_high, two_low - one), np.maximum(two - one_high, one_low - two))
        costs[shift, :, shift:] = outside.clip(0).sum(axis=0, dtype=np.int16) * (_COLOURS // len(left))
    return np.ascontiguousarray(np.moveaxis(costs, 0, 2))


def _spans(planes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and the greatest value within half a pixel along each row."""
    padded = np.pad(planes, [(0, 0), (0, 0), (1, 1)], "edge")
    near = np.stack([planes, (planes + padded[..., :-2]) // 2, (planes + padded[..., 2:]) // 2])
    return near.min(axis=0), near.max(axis=0)


def segment(
    scores: ArrayLike, picture: ArrayLike | None = None, *, smoothness: float = 2.0, **options: Any
) -> Labelling:
    """Turn a classifier's scores into regions whose borders follow the picture's edges.

    A label costs minus its log probability. Neighbours with different labels cost
    `smoothness * exp(-c / (2 * mean of c))`, where c is the squared difference of their pixels.

    Parameters
    ----------
    scores
        Of shape (rows, columns, classes): logits, or probabilities if none is negative and most pixels' sum to one.
    picture
        Without it, all neighbours cost `smoothness`.
    **options
        Those of `label`.

    Examples
    --------
    >>> import sumprod as sp
    >>> scores = [[[0.9, 0.1], [0.4, 0.6], [0.6, 0.4], [0.1, 0.9]]]
    >>> sp.images.segment(scores, [[20, 20, 200, 200]]).labels.tolist()
    [[0, 0, 1, 1]]
    """
    scores = as_array(scores, "scores")
    weights = np.array(checks.number("smoothness", smoothness, 0, 1e100, "from 0 up"))
    if scores.ndim != 3 or not scores.size or scores.dtype.kind not in "biuf" or scores.shape[2] < 2:
        raise ModelError(f"scores has shape {scores.shape}. It must be (rows, columns, classes), of two or more.")
    reserve(scores.shape[:2], labelling_bytes(scores.shape[2]) + 16 * scores.shape[2], search_from(options).max_memory)
    logs = scores.astype(float)
    if _are_probabilities(logs, axis=2):
        logs = log(logs)
    elif _are_probabilities(logs, axis=0) and len(logs) > 1 and logs[0].size > len(logs) ** 2:
        raise ModelError(f"scores has shape {scores.shape}, and sums to one on its first axis. Classes come last.")
    for place in np.argwhere(~np.isfinite(logs.max(axis=2)))[:1].tolist():
        raise ModelError(f"The scores at {place} are {scores[tuple(place)].tolist()}. The best must be finite.")
    if picture is not None:
        picture = checked_picture(picture, "The picture")
        if picture.shape[:2] != scores.shape[:2]:
            raise ModelError(
                f"The picture has {picture.shape[:2]} pixels, but scores has shape {scores.shape}. Classes come last."
            )
        squares = contrasts(picture)
        weights = weights * np.exp(-squares / (2 * squares.mean())) if squares.any() else weights
    return label(log_sum(logs, 2)[..., np.newaxis] - logs, Potts(weights), **options)


def _are_probabilities(scores: NDArray[Any], axis: int) -> bool:
    """A few blank or badly rounded pixels must not turn all the others into logits."""
    if not 0 <= scores.min() <= scores.max() <= 1 + _ROUNDING:
        return False
    sums = scores.sum(axis=axis)
    return bool(sums.any() and np.median(np.abs(sums[sums > 0] - 1)) < _ROUNDING)
