"""From a model to UAI. Variables, states and factors keep their order, and lose their names."""

from collections.abc import Iterator

import numpy as np

from sumprod.formats.numbers import WRITTEN_AT_ONCE, potentials_to_write, render_rows
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph


def render(model: Graph) -> Iterator[str]:
    """Give the text of a UAI file, a piece at a time."""
    kind = "BAYES" if isinstance(model, BayesianNetwork) else "MARKOV"
    counts = " ".join(map(str, model.variables.counts.tolist()))
    yield f"{kind}\n{len(model.variables)}\n{counts}\n{model.factor_count}\n"
    groups = [group for group in model.factors if len(group)]
    for group in groups:
        lines = np.column_stack([np.full(len(group), group.scopes.shape[1]), group.scopes])
        yield from (f"{line}\n" for line in render_rows(lines, " "))
    for group in groups:
        tables = potentials_to_write(group).reshape(len(group), -1)
        size = tables.shape[1]
        if size <= WRITTEN_AT_ONCE:
            yield from (f"\n{size}\n{line}\n" for line in render_rows(tables, " "))
            continue
        for table in tables:
            yield f"\n{size}\n"
            yield from (f"{line}\n" for line in render_rows(table.reshape(-1, group.shape[-1]), " "))
