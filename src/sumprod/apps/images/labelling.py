"""The model that all the image models are, and its answer."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.apps.images.grids import as_array, grid_model, labelling_bytes, reserve
from sumprod.apps.images.solving import Search, Whole, search_from
from sumprod.apps.images.tiles import Tiled
from sumprod.errors import ModelError
from sumprod.factors.kinds import Kind
from sumprod.model.graphs import FactorGraph
from sumprod.model.results import reported


class Labelling:
    """The labels of least energy that were found, where the energy is minus the log score.

    Attributes
    ----------
    labels
        For each pixel, the position of its label.
    energy, bound
        The energy of those labels, and a value below which no energy lies. If they meet, the labels are the best.
    report
        How the search ended.
    """

    def __init__(self, model: Whole | Tiled, search: Search) -> None:
        self._model, self._search = model, search
        labels, self.energy, self.bound, self.report = model.best(search)
        self.labels = frozen(labels)

    @functools.cached_property
    def pixels(self) -> Ints:
        """For each pixel, its variable's id in `to_factor_graph()`, or -1 if it is held fixed."""
        return frozen(self._model.pixels())

    @functools.cached_property
    def marginals(self) -> Any:
        """Each pixel's probability of each label, on the last axis, by belief propagation. It has its own `report`."""
        return reported(*self._model.beliefs(self._search, lambda probabilities: probabilities))

    @functools.cached_property
    def uncertainty(self) -> Any:
        """The entropy of each pixel's marginal, from 0 for a certain label to 1 for all alike, with their `report`."""
        if "marginals" in vars(self):
            return reported(_entropies(self.marginals.to_numpy()), self.marginals.report)
        return reported(*self._model.beliefs(self._search, _entropies))

    def to_factor_graph(self) -> FactorGraph:
        """A copy of the model, to edit or to ask other questions of."""
        return self._model.to_factor_graph(self._search)

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.labels.shape))
        return f"<{type(self).__name__} of {shape}: energy {self.energy:.9g}, and none is below {self.bound:.9g}>"


def _entropies(probabilities: Floats) -> Floats:
    from scipy.special import entr

    return entr(probabilities).sum(axis=-1) / np.log(max(probabilities.shape[-1], 2))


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
    reserve(costs.shape[:2], labelling_bytes(costs.shape[2]), search.max_memory)
    graph = grid_model(np.negative(costs, dtype=float, order="C"), smoothness)
    return Labelling(Whole(graph, costs.shape[:2]), search)
