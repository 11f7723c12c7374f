"""A model's numbers in the order of a layout's blocks, in one arithmetic."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Floats, aligned_empty, starts_of
from sumprod.loopy.arithmetic import Arithmetic
from sumprod.loopy.families import Potentials
from sumprod.loopy.layout import Layout, interleaved
from sumprod.loopy.messages import Numbers, Scratch


def weighted_spread(potentials: Potentials, weights: Floats | None) -> float:
    """The most that the logs of a table differ, once it is raised to one over its weight."""
    return potentials.spread / (1.0 if weights is None else float(weights.min(initial=1.0)))


def log_range(widest_scope: int, potentials: Potentials, kind: Arithmetic, weights: Floats | None) -> float:
    """How far from one, in logs, plain messages and beliefs may be, so that no rule can leave the range of floats."""
    return (0.9 * math.log(kind.widest) - weighted_spread(potentials, weights)) / (2 * (widest_scope - 1))


def castable(logs: Floats, kind: Arithmetic) -> NDArray[Any]:
    """Logs that stay finite in the arithmetic's precision, so that none becomes a false zero."""
    if kind.precision == "float64":
        return logs
    narrow = np.empty(logs.shape, kind.real)
    np.clip(logs, -kind.widest / 1e5, kind.widest / 1e5, out=narrow)
    np.copyto(narrow, logs, where=np.isinf(logs))
    return narrow


class Loaded:
    """It is never changed, so runs share it. The tables of a layout with weights are raised to one over them."""

    def __init__(self, layout: Layout, potentials: Potentials, kind: Arithmetic) -> None:
        self.layout, self.potentials, self.arithmetic, self.weights = layout, potentials, kind, layout.weights
        self.program = layout.program._replace(blocks=layout.program.blocks.copy())
        self.parameter_rows, most_neighbours = 0, int(layout.families.degrees.max(initial=0))
        numbers = range(len(layout.placed))
        rows = [self._rows(family) for family in numbers]
        starts = starts_of(np.array([logs.size for logs, _ in rows], int))
        parameters = aligned_empty(int(starts[-1]), kind.real)
        for family, (logs, row_of_block) in enumerate(rows):
            self._place(family, logs, row_of_block, parameters, int(starts[family]))
        if not kind.in_logs:
            np.exp(parameters, out=parameters)
        weights = (
            [] if self.weights is None else [self._weights(family)[layout.placed[family].order] for family in numbers]
        )
        self.numbers = Numbers(parameters, np.concatenate([[], *weights], dtype=kind.real), np.empty(0, kind.real))
        self.log_range = log_range(layout.families.widest, potentials, kind, self.weights)
        # With no zeros, a message spans no more than its table does.
        reach = most_neighbours * potentials.spread + self.log_range
        self.guards = not kind.in_logs and (potentials.has_zeros or reach > math.log(kind.widest))

    def _weights(self, family: int) -> Floats:
        assert self.weights is not None
        own = self.layout.families.families[family]
        return self.weights[own.first : own.first + len(own.scopes)]

    def _rows(self, family: int) -> tuple[Floats, NDArray[np.integer] | None]:
        """A family's log parameters, and the row that each block shares. That is None if each factor has its own."""
        logs, placed = self.potentials.parameters(family).logs, self.layout.placed[family]
        if self.weights is None:
            return logs, np.zeros(len(placed.block_starts) - 1, int) if len(logs) == 1 else None
        weights = self._weights(family)
        if len(logs) > 1 or not placed.by_weight:
            return logs / weights[:, np.newaxis], None
        distinct, row_of_block = np.unique(weights[placed.order[placed.block_starts[:-1]]], return_inverse=True)
        return logs / distinct[:, np.newaxis], row_of_block

    def _place(
        self, family: int, logs: Floats, row_of_block: NDArray[np.integer] | None, parameters: Floats, start: int
    ) -> None:
        placed, columns, own = self.layout.placed[family], logs.shape[1], parameters[start : start + logs.size]
        blocks = self.program.blocks[placed.first_block :][: len(placed.block_starts) - 1]
        blocks["columns"], blocks["shared"] = columns, row_of_block is not None
        if row_of_block is None:
            blocks["parameters"] = start + columns * placed.block_starts[:-1]
            interleaved(placed, castable(logs, self.arithmetic), own)
        else:
            blocks["parameters"] = start + columns * row_of_block
            own[:] = castable(logs, self.arithmetic).ravel()
        self.parameter_rows = max(self.parameter_rows, columns * int(blocks["count"].max()) * self.layout.cases)

    def scratch(self) -> Scratch:
        real, layout = self.arithmetic.real, self.layout
        rows, parameters = aligned_empty(layout.scratch_size, real), aligned_empty(self.parameter_rows, real)
        return Scratch(rows, parameters, np.zeros(max(layout.lanes, layout.cases), real), np.full(2, -1))
