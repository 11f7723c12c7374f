"""Asking the engines about the model of a picture."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.inference import infer
from sumprod.model.graphs import FactorGraph
from sumprod.model.options import check_keywords
from sumprod.model.results import Report

FIXED = -1
_MARGINAL_TOLERANCE = 1e-3

# From probabilities, with labels on the last axis, to what is kept of them.
Summary = Callable[[Floats], Floats]


class Search(NamedTuple):
    """The options that every image model takes."""

    gap: float = 1e-4
    max_iterations: int | None = None
    precision: str = "float32"
    max_memory: float | str | None = None


def search_from(options: dict[str, Any]) -> Search:
    check_keywords(Search, options, "The search for labels")
    return Search(**options)


class Found(NamedTuple):
    labels: Ints
    energy: float
    bound: float
    report: Report


class Whole(NamedTuple):
    """A picture's model as one graph. Its variables are the pixels in turn, unless `ids` gives them."""

    graph: FactorGraph
    shape: tuple[int, ...]
    ids: Ints | None = None
    held: Ints | None = None  # The labels of the pixels whose id is FIXED.

    def pixels(self) -> Ints:
        return np.arange(len(self.graph.variables)).reshape(self.shape) if self.ids is None else self.ids

    def to_factor_graph(self, search: Search) -> FactorGraph:
        return self.graph.copy()

    def best(self, search: Search) -> Found:
        # Exact moves cost seconds on a picture, and gain less there than further sweeps do.
        best = infer(self.graph, "trw", effort=0, **search._asdict()).map()
        states = best.assignment.to_numpy()
        labels = states.reshape(self.shape) if self.ids is None else self._by_pixel(states, lambda held: held)
        return Found(labels, 0.0 - best.log_score, 0.0 - best.upper_bound, best.report)

    def beliefs(self, search: Search, summary: Summary) -> tuple[Floats, Report]:
        options = search._asdict()
        del options["gap"]
        posterior = infer(self.graph, "bp", tolerance=_MARGINAL_TOLERANCE, **options).marginals()
        rows = posterior.to_numpy().reshape(len(posterior), -1)
        if self.ids is None:
            return summary(rows.reshape(*self.shape, -1)), posterior.report
        return self._by_pixel(summary(rows), lambda held: summary(np.eye(rows.shape[1]))[held]), posterior.report

    def _by_pixel(self, rows: Any, of_held: Callable[[Ints], Any]) -> Any:
        assert self.ids is not None and self.held is not None
        values, is_fixed = rows[self.ids], self.ids == FIXED
        values[is_fixed] = of_held(self.held[is_fixed])
        return values
