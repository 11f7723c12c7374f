"""From a model to libDAI's `.fg`. Variables, states and factors keep their order, and lose their names."""

from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.formats.numbers import WRITTEN_AT_ONCE, potentials_to_write
from sumprod.model.graphs import Graph
from sumprod.model.variables import Variables


def render(model: Graph) -> Iterator[str]:
    """Give the text of a `.fg` file, a piece at a time."""
    labels, groups = _labels(model.variables), [group for group in model.factors if len(group)]
    # The format knows a variable only from a scope, so one with no factor is given a table of ones.
    is_alone = np.ones(len(labels), bool)
    for group in groups:
        is_alone[group.scopes] = False
    yield f"{model.factor_count + is_alone.sum()}\n"
    for group in groups:
        for scope, table in zip(labels[group.scopes].tolist(), potentials_to_write(group), strict=True):
            yield from _factor(scope, table)
    for label, count in zip(labels[is_alone].tolist(), model.variables.counts[is_alone].tolist(), strict=True):
        yield from _factor([label], np.ones(count))


def _labels(variables: Variables) -> Ints:
    """Names that are rising numbers, as a `.fg` file gives, stay the labels. Otherwise the ids are."""
    names = list(variables.named)
    if len(names) == len(variables) and all(name.isdecimal() and len(name) < 16 for name in names):
        labels = np.array(list(map(int, names)), np.int64)
        if (np.diff(labels) > 0).all():
            return labels
    return np.arange(len(variables))


def _factor(scope: list[int], table: Floats) -> Iterator[str]:
    values = table.ravel(order="F")
    listed = np.flatnonzero(values)
    yield f"\n{len(scope)}\n{' '.join(map(str, scope))}\n{' '.join(map(str, table.shape))}\n{len(listed)}\n"
    for start in range(0, len(listed), WRITTEN_AT_ONCE):
        indices = listed[start : start + WRITTEN_AT_ONCE]
        yield "".join(map("{} {!r}\n".format, indices.tolist(), values[indices].tolist()))
