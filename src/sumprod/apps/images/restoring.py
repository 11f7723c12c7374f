"""Denoising and inpainting, in which a label is a level of brightness."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen
from sumprod.apps.images.grids import (
    as_array,
    checked_picture,
    edges_of,
    grid_model,
    labelling_bytes,
    neighbours,
    reserve,
)
from sumprod.apps.images.labelling import Labelling
from sumprod.apps.images.solving import FIXED, Search, Whole, search_from
from sumprod.apps.images.tiles import Tiled, Window
from sumprod.errors import ModelError, QueryError
from sumprod.factors.kinds import Kind
from sumprod.factors.metrics import Potts, TruncatedLinear, TruncatedQuadratic
from sumprod.model import options as checks
from sumprod.model.graphs import FactorGraph

_FLIPS, _BINARY_SMOOTHNESS = 0.1, 1.0
_FEWEST_LEVELS, _MOST_LEVELS, _INPAINTING_LEVELS = 64, 2048, 256
# In deviations of the noise. Rounding to levels further apart would add more error than denoising removes.
_WIDEST_STEP = 1.5
# In deviations of the noise: the strength of the pull between neighbours, and the step that counts as an edge.
_PULL, _EDGE = 0.6, 6.0
# Inpainting expects neighbours to differ by about this share of the picture's range.
_USUAL_STEP = 0.04
# The noise of a larger picture is estimated from a fixed sample of this many values.
_MOST_SAMPLED = 1 << 18


class Restoration(Labelling):
    """A `Labelling` whose labels are positions in `levels`. `picture` has those levels, in the input's own type."""

    levels: Floats
    picture: NDArray[Any]


class _Smoothness(NamedTuple):
    """Neighbours that differ by d in brightness cost `weight * min(abs(d), cap) ** power`."""

    weight: float
    cap: float
    power: int

    def cost(self, differences: Floats) -> Floats:
        return self.weight * np.minimum(np.abs(differences), self.cap) ** self.power

    def pull(self, noise: float) -> float:
        """About how many pixels' evidence an edge outweighs."""
        return noise * self.weight if self.power == 1 else noise * math.sqrt(self.weight)

    def kind(self, levels: Floats) -> Kind:
        step = np.ptp(levels) / (len(levels) - 1) if len(levels) > 1 else 1.0
        truncated = TruncatedLinear if self.power == 1 else TruncatedQuadratic
        return truncated(self.weight * step**self.power, min(self.cap / step, len(levels)) ** self.power)


def denoise(
    picture: ArrayLike,
    *,
    noise: float | None = None,
    smoothness: float | None = None,
    cap: float | None = None,
    power: int = 1,
    levels: int | None = None,
    **options: Any,
) -> Restoration:
    """Remove noise from a picture. Its channels are restored apart, unless it has just two colours.

    A picture with just two values or colours is binary. A pixel then costs `log((1 - noise) / noise)` to flip, and
    neighbours that differ cost `smoothness`. Otherwise a pixel that moves by d costs `d ** 2 / (2 * noise ** 2)`, and
    neighbours that differ by d cost `smoothness * min(abs(d), cap) ** power`.

    A picture that would pass `max_memory` is restored in overlapping tiles.

    Parameters
    ----------
    noise
        Binary: the share of pixels that were flipped, 0.1 by default. Grey: the noise's standard deviation, which
        by default is estimated from the picture.
    smoothness
        Binary: 1 by default. Grey: `0.6 / noise ** power`.
    cap
        Grey: the difference past which an edge costs no more, `6 * noise` by default.
    power
        Grey: 1 or 2.
    levels
        Grey: the most values that the answer may have, evenly spaced over the picture's range. By default there
        are 64, or more if their step would pass `1.5 * noise`.
    **options
        Those of `label`.

    Examples
    --------
    >>> import sumprod as sp
    >>> sp.images.denoise([[0, 0, 0, 9], [0, 9, 0, 9], [0, 0, 0, 9]]).picture.tolist()
    [[0, 0, 0, 9], [0, 0, 0, 9], [0, 0, 0, 9]]
    """
    picture, search = checked_picture(picture, "The picture"), search_from(options)
    binary = _as_two_colours(picture) or _as_two_values(picture)
    if binary is None:
        noise = _estimated_noise(picture) if noise is None else _positive("noise", noise)
        pairs = _smoothness(smoothness, cap, power, _PULL, noise, _EDGE * noise)
        values = _levels(picture, _enough_levels(picture, noise) if levels is None else levels)
        log_data = functools.partial(_log_moves, picture.copy(), values, noise)
        model = Tiled(picture.shape, len(values), log_data, pairs.kind(values), pairs.pull(noise), picture.itemsize)
        return _painted(Restoration(model, search), values, picture)
    is_second, ends = binary
    flips = _FLIPS if noise is None else checks.number("noise", noise, math.ulp(0), 0.5, "above 0, up to 0.5")
    weight = _BINARY_SMOOTHNESS if smoothness is None else _positive("smoothness", smoothness)
    cost = math.log1p(-flips) - math.log(flips)
    log_data = functools.partial(_log_flips, is_second, cost)
    found = Restoration(Tiled(is_second.shape, 2, log_data, Potts(weight), weight / max(cost, 1e-100)), search)
    found.levels, found.picture = frozen(ends.astype(float)), frozen(ends[found.labels])
    return found


def inpaint(
    picture: ArrayLike,
    missing: ArrayLike | None = None,
    *,
    noise: float = 0.0,
    smoothness: float | None = None,
    cap: float | None = None,
    power: int = 2,
    levels: int = _INPAINTING_LEVELS,
    **options: Any,
) -> Restoration:
    """Fill in the missing pixels of a picture. The model and the options are those of `denoise` for grey pictures.

    Parameters
    ----------
    missing
        True for each pixel to fill in. Pixels that are NaN, or masked in a masked array, are missing too.
    noise
        With 0 the other pixels stay as they are, and only the missing ones are variables. Otherwise they are denoised.
    smoothness, cap
        By default a step of 4% of the picture's range costs 0.5, and one of a quarter of the range is an edge.

    Examples
    --------
    >>> import sumprod as sp
    >>> sp.images.inpaint([[0, 10, 0, 30, 90]], [[False, False, True, False, False]]).picture.tolist()
    [[0, 10, 20, 30, 90]]
    """
    is_masked = np.ma.getmask(picture)
    picture, search = checked_picture(picture, "The picture", known=False), search_from(options)
    known = ~(np.isnan(picture) | is_masked)
    if missing is not None:
        mask = as_array(missing, "missing")
        if mask.dtype.kind not in "biuf":
            raise ModelError(f"missing must be an array that is True for each pixel to fill in, not {mask.dtype.name}.")
        if mask.shape not in (picture.shape, picture.shape[:2]):
            raise ModelError(f"missing has shape {mask.shape}, but the picture has {picture.shape[:2]} pixels.")
        known &= (mask == 0).reshape(mask.shape + (1,) * (picture.ndim - mask.ndim))
    if not known.any() or (missing is None and known.all()):
        raise ModelError("Some pixels must be missing, and some not. Give a mask that is True where they are missing.")
    values = _levels(checked_picture(picture, "The picture", known)[known], levels)
    span = float(np.ptp(values)) or 1.0
    pairs = _smoothness(smoothness, cap, power, 0.5, _USUAL_STEP * span, span / 4)
    if checks.number("noise", noise, 0, np.finfo(float).max, "from 0 up") > 0:
        return _restore(picture, known, values, noise, pairs, search)
    return _fill(picture, known, values, pairs, search)


def _as_two_values(picture: NDArray[Any]) -> tuple[Flags, NDArray[Any]] | None:
    """Where a binary picture has its second value, and the two values."""
    ends = np.array([picture.min(), picture.max()])
    is_second = picture != ends[0]
    return None if (is_second & (picture != ends[1])).any() else (is_second, ends)


def _as_two_colours(picture: NDArray[Any]) -> tuple[Flags, NDArray[Any]] | None:
    """The same for whole pixels, whose channels must flip together."""
    if picture.ndim == 2:
        return None
    is_second = (picture != picture[0, 0]).any(axis=2)
    ends = np.array([picture[0, 0], picture[np.unravel_index(is_second.argmax(), is_second.shape)]])
    if (is_second & (picture != ends[1]).any(axis=2)).any():
        return None
    return (is_second, ends) if ends[0].tolist() <= ends[1].tolist() else (~is_second, ends[::-1])


def _log_flips(is_second: Flags, cost: float, window: Window, labels: Ints) -> Floats:
    own = is_second[window]
    flipped = np.empty((*own.shape, labels.shape[-1]), bool)
    # NumPy is slow along so short a last axis.
    for place in range(labels.shape[-1]):
        np.not_equal(own, labels[..., place].astype(bool), out=flipped[..., place])
    return flipped * -cost


def _log_moves(picture: NDArray[Any], levels: Floats, noise: float, window: Window, labels: Ints) -> Floats:
    logs = np.subtract(picture[window][..., np.newaxis], levels[labels], dtype=float, order="C")
    logs *= logs
    logs *= -1 / (2 * noise**2)
    return logs


def _restore(
    picture: NDArray[Any], known: Flags, levels: Floats, noise: float, pairs: _Smoothness, search: Search
) -> Restoration:
    """Every pixel is a variable. A hole may be wider than any overlap, so the picture is never cut into tiles."""
    reserve(picture.shape, labelling_bytes(len(levels)), search.max_memory)
    logs = _log_moves(np.where(known, picture, 0), levels, noise, (), np.arange(len(levels)))
    logs[~known] = 0
    return _painted(Restoration(Whole(grid_model(logs, pairs.kind(levels)), picture.shape), search), levels, picture)


def _fill(picture: NDArray[Any], known: Flags, levels: Floats, pairs: _Smoothness, search: Search) -> Restoration:
    """Only the missing pixels are variables. Their known neighbours give them their costs."""
    # A graph needs a variable, even if nothing is missing.
    count = max(int(np.count_nonzero(~known)), 1)
    reserve((count,), labelling_bytes(len(levels)) + 8 * len(levels), search.max_memory)
    graph, pixels = FactorGraph(), np.full(picture.shape, FIXED, np.int32)
    pixels[~known] = graph.add_variables("pixel", shape=count, states=len(levels))[: np.count_nonzero(~known)]
    costs = np.zeros((count, len(levels)))
    for ids, values in zip(neighbours(pixels), neighbours(picture), strict=True):
        for own, other in ((0, 1), (1, 0)):
            at_rim = (ids[own] != FIXED) & (ids[other] == FIXED)
            costs[ids[own][at_rim]] += pairs.cost(values[other][at_rim][:, np.newaxis] - levels)
    edges = edges_of(pixels)
    graph.add_factors(np.arange(count)[:, np.newaxis], log_table=-costs, name="data")
    graph.add_factors(edges[(edges != FIXED).all(axis=1)], pairs.kind(levels), name="smoothness")
    nearest: Ints = ((levels[1:] + levels[:-1]) / 2).searchsorted(np.where(known, picture, 0))
    found = _painted(Restoration(Whole(graph, picture.shape, pixels, nearest), search), levels, picture)
    found.picture = frozen(np.where(known, picture, found.picture))
    return found


def _painted(found: Restoration, levels: Floats, picture: NDArray[Any]) -> Restoration:
    shades = (levels if picture.dtype.kind == "f" else np.rint(levels)).astype(picture.dtype)
    found.levels, found.picture = frozen(levels), frozen(shades[found.labels])
    return found


def _levels(values: NDArray[Any], most: int) -> Floats:
    low, high = float(values.min()), float(values.max())
    most = checks.count("levels", most, 2)
    if most > 1 << 16:
        raise QueryError(f"levels is {most:,}. The limit is 65,536.")
    return np.linspace(low, high, most if values.dtype.kind == "f" and low < high else min(most, int(high - low) + 1))


def _enough_levels(picture: NDArray[Any], noise: float) -> int:
    low, high = float(picture.min()), float(picture.max())
    steps = (high - low) / max(_WIDEST_STEP * noise, picture.dtype.kind != "f")
    if steps >= _MOST_LEVELS:
        raise ModelError(
            f"The picture runs from {low:g} to {high:g}, and its noise is only {noise:.3g}. {_MOST_LEVELS:,} levels "
            "would be too coarse for it. Clip any stray values, or give the levels or a greater noise."
        )
    return max(math.ceil(steps) + 1, _FEWEST_LEVELS)


def _smoothness(
    weight: float | None, cap: float | None, power: int, usual_cost: float, usual_step: float, usual_cap: float
) -> _Smoothness:
    if power not in (1, 2):
        raise QueryError(f"power is {power!r}. It must be 1 or 2.")
    return _Smoothness(
        usual_cost / usual_step**power if weight is None else _positive("smoothness", weight),
        usual_cap if cap is None else checks.number("cap", cap, 0, math.inf, "from 0 up"),
        power,
    )


def _positive(option: str, value: float) -> float:
    return checks.number(option, value, 1e-100, 1e100, "above 0")


def _estimated_noise(picture: NDArray[Any]) -> float:
    """The median size of the diagonal differences in squares of four pixels, which edges and slopes hardly move."""
    planes = np.atleast_3d(picture)
    # A constant channel, such as an opaque alpha, says nothing of the noise in the others.
    varies = np.array([plane.min() < plane.max() for plane in np.moveaxis(planes, 2, 0)])
    height, width = (min(length, 2) for length in planes.shape[:2])
    squares = np.lib.stride_tricks.sliding_window_view(planes, (height, width), axis=(0, 1))
    if planes.size > _MOST_SAMPLED:
        places = np.random.default_rng(0).integers(0, squares.shape[:2], (_MOST_SAMPLED // len(varies), 2))
        squares = squares[*places.T]
    squares = squares[..., varies, :, :]
    signs = {(row, column): (-1.0) ** (row + column) for row in range(height) for column in range(width)}
    differences = sum(np.multiply(squares[..., *corner], sign, dtype=float) for corner, sign in signs.items())
    from_median = float(np.median(np.abs(differences))) / (0.6745 * math.sqrt(len(signs)))
    # A clean picture still has its rounding. A few stray values must not make that seem coarse.
    values = planes[..., varies] if planes.size <= _MOST_SAMPLED else squares[..., 0, 0]
    span = float(np.ptp(np.percentile(values.astype(float), [1, 99])))
    return max(from_median, (span or float(planes[..., varies].max()) - float(planes[..., varies].min())) / 255)
