"""Checks on pictures, and the neighbours of their pixels."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError, TooLargeError
from sumprod.runtime.memory import describe_bytes, memory_limit

_MOST_CHANNELS = 4
# The peak of building and solving, as measured.
_BYTES_A_PIXEL, _BYTES_A_LABEL = 130, 56


def as_array(given: Any, name: str) -> NDArray[Any]:
    """From nested lists, an array or a Pillow image."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise ModelError(f"{name} must be an array, but its rows differ in length.") from None
    # Pillow's booleans are bytes of 255, on which NumPy's arithmetic goes wrong.
    return array.view(np.uint8) > 0 if array.dtype == bool else array


def checked_picture(picture: ArrayLike, name: str, known: NDArray[np.bool_] | bool = True) -> NDArray[Any]:
    """A picture of shape (rows, columns) or (rows, columns, channels), which is finite where it is `known`."""
    # As an array, a Pillow image with a palette would give its colours' numbers.
    image: Any = picture
    array = as_array(image if getattr(image, "palette", None) is None else image.convert("RGB"), name)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ModelError(f"{name} must be an array of numbers with at least one pixel.")
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > _MOST_CHANNELS):
        raise ModelError(
            f"{name} has shape {array.shape}. It must be (rows, columns), or (rows, columns, channels) "
            f"with up to {_MOST_CHANNELS} channels."
        )
    if array.dtype.kind == "f":
        for place in np.argwhere(~np.isfinite(array) & known)[:1].tolist():
            raise ModelError(f"{name} has {array[tuple(place)]} at {place}. sp.images.inpaint fills missing pixels.")
    return array


def neighbours(array: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Views of the two ends of the edges: those down the columns, then those along the rows, as in `grid_edges`."""
    return [(array[:-1], array[1:]), (array[:, :-1], array[:, 1:])]


def contrasts(picture: NDArray[Any]) -> Floats:
    """For each edge, the squared difference of its pixels, as a mean over the channels."""
    planes = np.moveaxis(np.atleast_3d(picture), 2, 0).astype(float)
    squares = [np.concatenate([(one - other) ** 2 for one, other in neighbours(each)], axis=None) for each in planes]
    return np.sum(squares, axis=0) / len(planes)


def reserve(shape: tuple[int, ...], labels: int, max_memory: float | str | None) -> None:
    """Refuse a model that would not fit, before its costs are worked out."""
    needed, limit = math.prod(shape) * float(_BYTES_A_PIXEL + _BYTES_A_LABEL * labels), memory_limit(max_memory)
    if needed > limit:
        raise TooLargeError(
            f"{math.prod(shape):,} values with {labels:,} labels each need {describe_bytes(needed)}, but max_memory "
            f"is {describe_bytes(limit)}. Use fewer levels or labels, or a smaller picture."
        )
