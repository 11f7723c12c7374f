"""The model that all the image models are, and its answer."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.apps.images.grids import as_array, neighbours, reserve
from sumprod.errors import ModelError
from sumprod.factors.kinds import Kind
from sumprod.inference import infer
from sumprod.model.graphs import FactorGraph
from sumprod.model.options import check_keywords
from sumprod.model.results import Report, reported

FIXED = -1
_MARGINAL_TOLERANCE = 1e-3


class Search(NamedTuple):
    """The options that every image model takes."""

    gap: float = 1e-4
    max_iterations: int | None = None
    precision: str = "float32"
    max_memory: float | str | None = None


def search_from(options: dict[str, Any]) -> Search:
    check_keywords(Search, options, "The search for labels")
    return Search(**options)


class Labelling:
    """The labels of least energy that were found, where the energy is minus the log score.

    Attributes
    ----------
    labels
        For each pixel, the position of its label.
    energy, bound
        The energy of those labels, and a value below which no energy lies. If they meet, the labels are the best.
    pixels
        For each pixel, its variable's id in `to_factor_graph()`, or -1 if it is held fixed.
    report
        How the search ended.
    """

    def __init__(self, graph: FactorGraph, pixels: Ints, search: Search, held: Ints | None = None) -> None:
        # Exact moves cost seconds on a picture, and gain less there than further sweeps do.
        best = infer(graph, "trw", effort=0, **search._asdict()).map()
        labels = best.assignment.to_numpy()[pixels]
        self._graph, self._search = graph, search
        self.pixels, self.labels = (
            frozen(pixels),
            frozen(labels if held is None else np.where(pixels < 0, held, labels)),
        )
        self.energy, self.bound = 0.0 - best.log_score, 0.0 - best.upper_bound
        self.report: Report = best.report

    @functools.cached_property
    def marginals(self) -> Any:
        """Each pixel's probability of each label, on the last axis, by belief propagation. It has its own `report`."""
        options = self._search._asdict()
        del options["gap"]
        posterior = infer(self._graph, "bp", tolerance=_MARGINAL_TOLERANCE, **options).marginals()
        probabilities = posterior.to_numpy().reshape(len(posterior), -1)[self.pixels]
        is_fixed = self.pixels == FIXED
        probabilities[is_fixed] = self.labels[is_fixed][:, np.newaxis] == np.arange(probabilities.shape[-1])
        return reported(probabilities, posterior.report)

    @property
    def uncertainty(self) -> Floats:
        """The entropy of each pixel's marginal, from 0 for a certain label to 1 for all alike."""
        from scipy.special import entr

        probabilities = self.marginals.to_numpy()
        return entr(probabilities).sum(axis=-1) / np.log(max(probabilities.shape[-1], 2))

    def to_factor_graph(self) -> FactorGraph:
        """A copy of the model, to edit or to ask other questions of."""
        return self._graph.copy()

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.labels.shape))
        return f"<{type(self).__name__} of {shape}: energy {self.energy:.9g}, and none is below {self.bound:.9g}>"


def grid_model(costs: NDArray[Any], kind: Kind) -> tuple[FactorGraph, Ints]:
    """A graph with the labels' costs on the last axis, and a factor between neighbours along the first two."""
    graph = FactorGraph()
    pixels = graph.add_variables("pixel", shape=costs.shape[:-1], states=costs.shape[-1])
    graph.add_factors(pixels.reshape(-1, 1), log_table=-costs.reshape(pixels.size, -1), name="data")
    graph.add_factors(edges_of(pixels), kind, name="smoothness")
    return graph, pixels


def edges_of(pixels: Ints) -> Ints:
    return np.concatenate([np.stack(ends, axis=-1, dtype=np.int32).reshape(-1, 2) for ends in neighbours(pixels)])


def label(costs: ArrayLike, smoothness: Kind, **options: Any) -> Labelling:
    """Give each pixel a label, so that the labels' costs and those between neighbours have the least sum.

    Parameters
    ----------
    costs
        Of shape (rows, columns, labels). An infinite cost forbids a label.
    smoothness
        A kind of factor over two neighbours. It may have a weight for each edge, in the order of `sp.grid_edges`.
    **options
        `gap`: stop once the energy is within this share of the bound (or of one), by default 1e-4.
        `max_iterations`, `precision` ("float32" by default) and `max_memory` are those of the method "trw".

    Examples
    --------
    >>> import sumprod as sp
    >>> found = sp.images.label([[[0, 2], [1, 0], [0, 2]]], sp.factors.Potts(1))
    >>> found.labels.tolist(), found.energy, found.bound
    ([[0, 0, 0]], 1.0, 1.0)
    """
    costs, search = as_array(costs, "costs"), search_from(options)
    if costs.ndim != 3 or not costs.size or costs.dtype.kind not in "biuf":
        raise ModelError(f"costs must be numbers of shape (rows, columns, labels), not {costs.dtype} of {costs.shape}.")
    if not isinstance(smoothness, Kind):
        raise ModelError(f"smoothness must be a kind of factor, such as sp.factors.Potts(1), not {smoothness!r}.")
    if not costs.min() > -np.inf:
        place = np.argwhere(~(costs > -np.inf))[0].tolist()
        raise ModelError(f"costs has {costs[tuple(place)]} at {place}. A cost must be a number, or inf.")
    reserve(costs.shape[:2], costs.shape[2], search.max_memory)
    return Labelling(*grid_model(costs.astype(float, copy=False), smoothness), search)
