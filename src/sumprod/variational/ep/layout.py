"""Lays a model's sites out for the sweep.

Each element of a scalar Gaussian variable is a node. So is each projection of a vector, which stands between its site
and the vector's belief.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.errors import QueryError
from sumprod.variational.ep.sweep import Sites
from sumprod.variational.expressions import Variable
from sumprod.variational.plates import Plate, check_independent, known_values, residual
from sumprod.variational.sums import Projection


class Layout(NamedTuple):
    sites: Sites  # With no bounds yet.
    owners: Ints  # The site of each entry.
    spans: list[slice]  # The sites of each plate.
    places: dict[Variable, slice]  # The nodes of each scalar variable.
    projections: list[tuple[Projection, slice]]
    node_count: int


def lay_out(variables: Sequence[Variable], plates: Sequence[Plate]) -> Layout:
    places, count = {}, 0
    for variable in variables:
        if variable.family == "gaussian":
            places[variable], count = slice(count, count + variable.size), count + variable.size
    projections, spans, site_count = [], [], 0
    parts: list[tuple[Ints, Ints, Floats]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    offsets, steps = [np.zeros(0)], [np.zeros(0)]
    for factor, rows in plates:
        value = residual(factor)
        entries, products, offset = (
            rows.entries(value.terms),
            rows.products(value.terms),
            np.array(rows.flat(value.offset)),
        )
        check_independent(repr(factor.name), entries, products)
        for variable in value.variables():
            if variable.event and (variable.observed is not None or any(each.variable is variable for each in entries)):
                raise QueryError(
                    f"The method 'ep' has no rule for {factor.name!r}, which has another unknown beside the vector "
                    f"{variable.name!r}, or reads its blanks. The method 'vmp' has one if the factor is Gaussian."
                )
        for variable, owners, ids, weights in entries:
            if variable.observed is not None:
                values, known = known_values(variable)
                assert known is not None
                offset += np.bincount(owners, weights * values[ids], rows.count)
                owners, ids, weights = owners[~known[ids]], ids[~known[ids]], weights[~known[ids]]
            parts.append((owners + site_count, ids + places[variable].start, weights))
        for term in products:
            projections.append((Projection(term), slice(count, count + rows.count)))
            parts.append((np.arange(rows.count) + site_count, np.arange(rows.count) + count, np.ones(rows.count)))
            count += rows.count
        offsets.append(offset)
        steps.append(np.full(rows.count, -np.inf) if factor.step is None else rows.flat(factor.step[..., np.newaxis]))
        spans.append(slice(site_count, site_count + rows.count))
        site_count += rows.count
    owners, nodes, weights = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    by_site = np.argsort(owners, kind="stable")
    starts = starts_of(np.bincount(owners, minlength=site_count))
    order, groups = _schedule(np.concatenate(steps))
    sites = Sites(starts, nodes[by_site], weights[by_site], np.concatenate(offsets), np.zeros((0, 3)), order, groups)
    return Layout(sites, owners[by_site], spans, places, projections, count)


def _schedule(steps: Floats) -> tuple[Ints, Ints]:
    """Sites with no step go first, one at a time, in the order of their declaration."""
    order = np.argsort(steps, kind="stable")
    ordered, is_start = steps[order], np.ones(len(steps) + 1, bool)
    is_start[1:-1] = (ordered[1:] != ordered[:-1]) | (ordered[1:] == -np.inf)
    return order, np.flatnonzero(is_start)
