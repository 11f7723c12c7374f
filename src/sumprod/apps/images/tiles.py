"""A model that is built a window at a time, so that a picture of any size takes bounded memory.

Windows overlap. Across an overlap one window's costs fade out as the other's fade in, so the windows' energies add
up to the picture's, and their lower bounds to a bound on it. The fading is slow, so it hardly moves the best labels.
A pixel takes its label from the window in which it weighs most.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.apps.images.grids import (
    edges_of,
    grid_model,
    labelling_bytes,
    marginal_bytes,
    neighbours,
    pixel_graph,
    reserve,
)
from sumprod.apps.images.solving import Found, Search, Summary, Whole
from sumprod.factors.forms import Band
from sumprod.factors.kinds import Kind, checked_form
from sumprod.model.graphs import FactorGraph
from sumprod.model.results import Report
from sumprod.runtime import progress
from sumprod.runtime.memory import check_room, memory_limit
from sumprod.runtime.threads import for_each

# A slice for each axis of a picture.
Window = tuple[slice, ...]

# Half an overlap, in pixels: so many for each unit of pull, within these limits.
_MARGIN_A_PULL, _LEAST_MARGIN, _MOST_MARGIN = 26, 16, 128
# With windows this many margins long, no pixel lies in two overlaps of one axis.
_LEAST_MARGINS_A_SIDE = 6
# Windows are sized so that this many fit at once, whatever the threads, and larger ones than this gain little.
_AT_ONCE, _MOST_BYTES = 4, 1e9
# For each pixel of the picture, besides its value before and after: its label, and masks.
_KEPT_BYTES = 8
# For each pixel and distance of the band: an edge that fades has a row of its own.
_FADING_BYTES = 72
_ADVICE = "Use fewer levels, or a smaller picture."


class _Tile(NamedTuple):
    window: Window
    core: Window  # The pixels that take their answers from this window.

    @property
    def inside(self) -> Window:
        """The core, counted from the window's corner."""
        pairs = zip(self.core, self.window, strict=True)
        return tuple(slice(own.start - outer.start, own.stop - outer.start) for own, outer in pairs)


class Tiled:
    """A picture's model, which is cut up only if it does not fit.

    Parameters
    ----------
    log_data
        From a window, and labels on a further axis, to a new array of minus their costs.
    smoothness
        A kind whose form is one band for all the edges.
    pull
        How strongly neighbours are tied, against how strongly a pixel is tied to its own value.
    value_bytes
        The size of one of the picture's values.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        labels: int,
        log_data: Callable[[Window, Ints], Floats],
        smoothness: Kind,
        pull: float,
        value_bytes: int = 1,
    ) -> None:
        self.shape, self._labels, self._log_data, self._smoothness = shape, labels, log_data, smoothness
        self._margin = math.ceil(min(max(_MARGIN_A_PULL * pull, _LEAST_MARGIN), _MOST_MARGIN))
        self._kept = _KEPT_BYTES + 2 * value_bytes
        self._everything = tuple(slice(0, length) for length in shape)
        band = checked_form(smoothness, (labels, labels), 1, "the smoothness")
        assert isinstance(band, Band)
        self._band = band

    def pixels(self) -> Ints:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def to_factor_graph(self, search: Search) -> FactorGraph:
        reserve(self.shape, 32 + 8 * self._labels, search.max_memory)
        return self._model(self._everything).graph

    def best(self, search: Search) -> Found:
        each = labelling_bytes(self._labels)
        tiles, at_once = self._tiles(search, each, _FADING_BYTES * self._band.logs.size, self._kept)
        if len(tiles) == 1:
            return self._model(self._everything).best(search._replace(max_memory=math.inf))
        labels, bounds = np.empty(self.shape, np.int32), []

        def solve(tile: _Tile) -> Report:
            found = self._fading(tile.window).best(search._replace(max_memory=math.inf))
            labels[tile.core] = found.labels[tile.inside]
            bounds.append(found.bound)
            return found.report

        report = _over_tiles(solve, tiles, at_once)
        energy = math.fsum(self._energy(labels, tile.core) for tile in tiles)
        return Found(labels, energy, min(math.fsum(bounds), energy), report)

    def beliefs(self, search: Search, summary: Summary) -> tuple[Floats, Report]:
        axes = summary(np.ones((1, self._labels))).shape[1:]
        tiles, at_once = self._tiles(search, marginal_bytes(self._labels), 0, self._kept + 8 * math.prod(axes))
        values = np.empty((*self.shape, *axes))

        def solve(tile: _Tile) -> Report:
            own, report = self._model(tile.window).beliefs(search._replace(max_memory=math.inf), summary)
            values[tile.core] = own[tile.inside]
            return report

        return values, _over_tiles(solve, tiles, at_once)

    def _tiles(self, search: Search, each: float, if_cut: float, kept: float) -> tuple[list[_Tile], int]:
        """The tiles, and how many fit at once, given the bytes for a pixel of a window and for one of the picture."""
        limit, (rows, columns), values = memory_limit(search.max_memory), self.shape[:2], math.prod(self.shape)
        room = limit - kept * values
        if each * values <= room:
            return [_Tile(self._everything, self._everything)], 1
        height, width, channel = rows, columns, each * rows * columns
        if channel > room:
            each, least = each + if_cut, _LEAST_MARGINS_A_SIDE * self._margin
            area = max(min(room / _AT_ONCE, _MOST_BYTES), 0) / each
            height = min(rows, int(max(least, math.sqrt(area), area / columns)))
            width = min(columns, int(max(least, area / height)))
        # A small picture takes less room uncut, and a refusal names the least that would do.
        needed = kept * values + min(each * height * width, channel)
        check_room(needed, limit, f"{values:,} values, even in tiles", _ADVICE)
        channels = [[(slice(each, each + 1),) * 2 for each in range(count)] for count in self.shape[2:]]
        spans = itertools.product(self._spans(rows, height), self._spans(columns, width), *channels)
        return [_Tile(*zip(*parts, strict=True)) for parts in spans], int(room // (each * height * width))

    def _spans(self, length: int, most: int) -> list[tuple[slice, slice]]:
        """Along one axis, windows of about one size and their cores."""
        margin, inner = self._margin, length - 2 * self._margin
        count = 1 if length <= most else -(-inner // (most - 2 * margin))
        cuts = [0, *(margin + inner * part // count for part in range(1, count)), length]
        return [
            (slice(max(start - margin, 0), min(stop + margin, length)), slice(start, stop))
            for start, stop in itertools.pairwise(cuts)
        ]

    def _model(self, window: Window) -> Whole:
        logs = self._log_data(window, np.arange(self._labels))
        return Whole(grid_model(logs, self._smoothness), logs.shape[:-1])

    def _fading(self, window: Window) -> Whole:
        """A window's share of the energy. It has one channel."""
        logs = self._log_data(window, np.arange(self._labels))
        down, across = (self._shares(span, length) for span, length in zip(window[:2], self.shape, strict=False))
        logs *= np.outer(down[::2], across[::2]).reshape(*logs.shape[:-1], 1)
        shares = np.concatenate([np.outer(down[1::2], across[::2]), np.outer(down[::2], across[1::2])], axis=None)
        graph, pixels = pixel_graph(logs)
        edges, fades = edges_of(pixels), shares < 1
        for scopes, rows in (
            (edges[~fades], self._band.logs),
            (edges[fades], shares[fades, np.newaxis] * self._band.logs),
        ):
            graph.add_checked(frozen(scopes), self._band._replace(logs=frozen(rows)), None, bulk=True)
        return Whole(graph, pixels.shape)

    def _shares(self, span: slice, length: int) -> Floats:
        """Along one axis of a window, the weight of a pixel, of the edge to the next one, and so on."""
        rising = np.minimum(np.arange(1, 2 * (span.stop - span.start)) / (4 * self._margin), 1)
        shares = rising if span.start else np.ones(len(rising))
        return shares * rising[::-1] if span.stop < length else shares

    def _energy(self, labels: Ints, core: Window) -> float:
        """The costs of a core's pixels, and of their edges down and to the right."""
        total, logs = float(self._log_data(core, labels[core][..., np.newaxis]).sum()), self._band.logs[0]
        for axis in (0, 1):
            longer: Any = (*core[:axis], slice(core[axis].start, core[axis].stop + 1), *core[axis + 1 :])
            one, other = neighbours(labels[longer])[axis]
            total += float(logs.take(np.abs(one - other), mode="clip").sum())
        return 0.0 - total


def _over_tiles(solve: Callable[[_Tile], Report], tiles: list[_Tile], at_once: int) -> Report:
    """Solve each tile, and report on the worst of them."""
    if len(tiles) == 1:
        return solve(tiles[0])
    reports: list[Report] = []

    def add(tile: _Tile) -> None:
        reports.append(solve(tile))
        progress.report("Solving tiles", len(reports) / len(tiles))

    for_each(add, tiles, at_once)
    worst = max(reports, key=lambda each: (not each.converged, each.iterations, each.solver))
    return worst._replace(
        iterations=max(each.iterations for each in reports),
        solver=f"{worst.solver} on {len(tiles):,} tiles",
        residual=None if worst.residual is None else max(each.residual for each in reports),
    )
