"""Checks on pictures, and the graphs over their pixels."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.errors import ModelError
from sumprod.factors.kinds import Kind, checked_form
from sumprod.factors.tables import Tables, check_potentials
from sumprod.model.graphs import FactorGraph
from sumprod.runtime.memory import check_room, memory_limit

_MOST_CHANNELS = 4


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


def edges_of(pixels: Ints) -> Ints:
    """A row of two ids for each edge. Channels are not joined."""
    ends = neighbours(pixels)
    edges = np.empty((sum(one.size for one, _ in ends), 2), np.int32)
    for own, pair in zip(np.split(edges, [ends[0][0].size]), ends, strict=True):
        np.stack(pair, axis=-1, out=own.reshape(*pair[0].shape, 2))
    return edges


def pixel_graph(logs: Floats) -> tuple[FactorGraph, Ints]:
    """A graph with no edges yet, and its ids. It keeps `logs`, minus the costs of the labels on the last axis."""
    check_potentials(logs, True, "The table of the factors 'data'")
    graph = FactorGraph()
    pixels = frozen(graph.add_variables("pixel", shape=logs.shape[:-1], states=logs.shape[-1]).astype(np.int32))
    graph.add_checked(pixels.reshape(-1, 1), Tables(frozen(logs.reshape(pixels.size, -1)), True), "data", bulk=True)
    return graph, pixels


def grid_model(logs: Floats, kind: Kind) -> FactorGraph:
    """The same with a factor between neighbours. A grid's scopes need none of the checks and copies of a user's."""
    graph, pixels = pixel_graph(logs)
    edges = frozen(edges_of(pixels))
    if len(edges):
        form = checked_form(kind, logs.shape[-1:] * 2, len(edges), "the factors 'smoothness'")
        graph.add_checked(edges, form, "smoothness", bulk=True, kind=kind)
    else:
        graph.add_factors(edges, kind, name="smoothness")
    return graph


def labelling_bytes(labels: int) -> int:
    """A pixel's share of the peak of building and solving, as measured. Labels are padded to whole vectors."""
    return 170 + 34 * (labels + labels % 2 if labels <= 4 else -(-labels // 16) * 16)


def marginal_bytes(labels: int) -> int:
    """The same for belief propagation."""
    return 150 + 125 * labels


def reserve(shape: tuple[int, ...], bytes_a_value: float, max_memory: float | str | None) -> None:
    """Refuse a model that would not fit, before its costs are worked out."""
    values, advice = math.prod(shape), "Use fewer levels or labels, or a smaller picture."
    check_room(values * bytes_a_value, memory_limit(max_memory), f"the model of {values:,} values", advice)
