"""Drawing from tables of probabilities, for simulation."""

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.chains.passes import allocate
from sumprod.runtime import inline, kernel
from sumprod.runtime.threads import by_rows

_STEPS_A_CALL = 1 << 20


def draw_rows(probabilities: Floats, rows: Ints, generator: np.random.Generator) -> Ints:
    """Draw a column from each of the given rows of a table."""
    totals, uniforms = np.cumsum(probabilities, axis=1), generator.random(len(rows))
    chosen, drawn, work = np.array(rows, np.int64), np.empty(len(rows), np.int64), 20 * len(rows)
    run = _draw_rows.sized(work)
    by_rows(lambda a, b: run(totals, chosen[a:b], uniforms[a:b], drawn[a:b]), len(rows), work)
    return drawn


def draw_paths(initial: Floats, transition: Floats, count: int, steps: int, generator: np.random.Generator) -> Ints:
    """Run a Markov chain `count` times. `transition` is one matrix, or has one for each move."""
    uniforms = generator.random(out=allocate((count, steps), "the simulation"))
    paths, first = np.empty((count, steps), np.int64), np.cumsum(initial)
    totals = np.cumsum(transition, axis=-1).reshape(-1, len(initial), len(initial))
    run = _draw_paths.sized(20 * paths.size)
    for cell in range(0, paths.size, _STEPS_A_CALL):
        run(first, totals, steps, cell, min(cell + _STEPS_A_CALL, paths.size), uniforms.ravel(), paths.ravel())
    return paths


@inline
def _search(totals: Floats, uniform: float) -> int:
    """The first place whose running total passes a share of the whole. Its probability is never zero."""
    target, low, high = uniform * totals[-1], 0, len(totals) - 1
    while low < high:
        middle = (low + high) // 2
        if totals[middle] > target or totals[middle] == totals[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def _draw_rows(totals: Floats, rows: Ints, uniforms: Floats, drawn: Ints) -> None:
    for step in range(len(rows)):
        drawn[step] = _search(totals[rows[step]], uniforms[step])


@kernel
def _draw_paths(
    initial: Floats, totals: Floats, steps: int, first: int, stop: int, uniforms: Floats, paths: Ints
) -> None:
    for cell in range(first, stop):
        step = cell % steps
        row = totals[step - 1 if len(totals) > 1 else 0, paths[cell - 1]] if step else initial
        paths[cell] = _search(row, uniforms[cell])
