"""Attention over a graph's edges on the CPU, by kernels that gather rows as they go and so copy none for an edge.

For an edge e from j to i, in each head:

    weights[e] = softmax, over the edges into i, of  queries[i] . (keys[j] + edge[e]) / sqrt(head's width)
    total[i] = sum of  weights[e] * (values[j] + edge[e])

The value and every gradient are made of two steps: a dot product for each edge, and a weighted sum for each node.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.algebra.arrays import Ints
from sumprod.nn.bridge import arrays, with_gradient
from sumprod.runtime import inline, kernel
from sumprod.runtime.threads import LEAST_TASK, for_each
from sumprod.runtime.vectors import Vector, Width, load, spread, store

_MOST_LANES = 8
Reals = Any  # An array of either precision.


class _Lanes(Width):
    """Vectors that divide a head."""

    def __init__(self, width: int, precision: str) -> None:
        super().__init__(width, precision)
        self.cache_name = f"head_{width}_{precision}"


_lanes = functools.cache(_Lanes)


def attend(heads: int, in_tensors: Callable[..., Tensor], edge_index: Tensor, *rows: Tensor) -> Tensor:
    """The total at each receiver, from rows of queries, keys, values and, if there are any, edges.

    The edges' ends must be in range. `in_tensors(*rows, edge_index)` gives the same, for higher derivatives.
    """
    queries, keys, values, edge = _filled(arrays(*rows))
    edges = _Edges(arrays(edge_index)[0], heads, queries)
    scale = (queries.shape[1] // heads) ** -0.5
    with np.errstate(all="ignore"):
        weights = edges.dots(queries, keys, edge)
        weights -= edges.collected(weights, takes_peak=True)
        weights *= scale
        np.exp(weights, out=weights)
        weights /= edges.collected(weights)

    def pull_back(slopes: Reals, saved: Sequence[Tensor]) -> list[Reals]:
        # The rows are not taken from the closure, so that autograd alone decides how long they live.
        queries, keys, values, edge, slopes = *_filled(arrays(*saved[:-1])), np.ascontiguousarray(slopes)
        with np.errstate(all="ignore"):
            of_scores = edges.dots(slopes, values, edge)
            of_scores -= edges.collected(of_scores * weights)
            of_scores *= weights
            of_scores *= scale
        jobs = [
            lambda: edges.into_receivers(of_scores, keys, edge),
            lambda: edges.into_senders(of_scores, queries, len(keys)),
            lambda: edges.into_senders(weights, slopes, len(keys)),
        ]
        found: list[Reals] = [None] * len(jobs)
        edges.share(lambda job: found.__setitem__(job, jobs[job]()), range(len(jobs)))
        if len(saved) > 4:
            found.append(edges.blends(of_scores, queries, weights, slopes))
        return [*found, None]

    return with_gradient(edges.into_receivers(weights, values, edge), pull_back, in_tensors, *rows, edge_index)


def _filled(rows: list[Reals]) -> tuple[Reals, Reals, Reals, Reals]:
    """Queries, keys, values and edges, in C order. With no features the edges have no rows."""
    queries, keys, values, *edge = map(np.ascontiguousarray, rows)
    return queries, keys, values, edge[0] if edge else np.empty((0, queries.shape[1]), queries.dtype)


class _Edges:
    """The steps of attention over one graph, cut into calls of bounded work."""

    def __init__(self, edge_index: Ints, heads: int, queries: Reals) -> None:
        self.senders, self.receivers = np.ascontiguousarray(edge_index)
        self.heads, self.dtype, (self.nodes, self.width) = heads, queries.dtype, queries.shape
        self.lanes = _lanes(math.gcd(self.width // heads, _MOST_LANES), self.dtype.name)
        count, cost = len(self.senders), 20 + 8 * self.width // self.lanes.width
        self.work, stride = count * cost, 4 * LEAST_TASK // cost + 1
        self.parts = [(first, min(first + stride, count)) for first in range(0, count, stride)]

    def share(self, task: Callable[[Any], object], items: Any) -> None:
        for_each(task, items, torch.get_num_threads() if len(self.parts) > 1 else 1)

    def dots(self, at_receivers: Reals, at_senders: Reals, edge: Reals) -> Reals:
        out, run = np.empty((len(self.senders), self.heads), self.dtype), _dots.sized(self.work)
        given = self.lanes, at_receivers, self.receivers, at_senders, self.senders, edge
        self.share(lambda part: run(*given, np.empty(_MOST_LANES, self.dtype), out, *part), self.parts)
        return out

    def collected(self, values: Reals, takes_peak: bool = False) -> Reals:
        """For each edge, the sum or the peak of some values over all the edges into its receiver."""
        out = np.full((self.nodes, self.heads), -np.inf if takes_peak else 0, self.dtype)
        for first, stop in self.parts:
            _collect.sized(self.work)(values[first:stop], self.receivers[first:stop], takes_peak, out)
        return out.take(self.receivers, axis=0)

    def into_receivers(self, weights: Reals, at_senders: Reals, edge: Reals) -> Reals:
        return self._summed(weights, at_senders, self.senders, edge, self.receivers, self.nodes)

    def into_senders(self, weights: Reals, at_receivers: Reals, count: int) -> Reals:
        return self._summed(weights, at_receivers, self.receivers, at_receivers[:0], self.senders, count)

    def _summed(self, weights: Reals, rows: Reals, sources: Ints, edge: Reals, targets: Ints, count: int) -> Reals:
        out = np.zeros((count, self.width), self.dtype)
        for part in self.parts:
            _add_weighted.sized(self.work)(self.lanes, weights, rows, sources, edge, targets, out, *part)
        return out

    def blends(self, weights: Reals, rows: Reals, other_weights: Reals, other_rows: Reals) -> Reals:
        out, run = np.empty((len(self.senders), self.width), self.dtype), _blends.sized(self.work)
        given = self.lanes, weights, rows, other_weights, other_rows, self.receivers, out
        self.share(lambda part: run(*given, *part), self.parts)
        return out


@inline
def _with_edge(lanes: _Lanes, row: Reals, edge: Reals, number: int, column: int) -> Vector:
    return load(lanes, row, column) + load(lanes, edge[number], column) if len(edge) else load(lanes, row, column)


@kernel
def _dots(
    lanes: _Lanes, near: Reals, receivers: Ints, far: Reals, senders: Ints, edge: Reals, room: Reals, out: Reals,
    first: int, stop: int,
) -> None:  # fmt: skip
    """out[e, head] = near[receivers[e]] . (far[senders[e]] + edge[e]), over the head's columns."""
    width = near.shape[1] // out.shape[1]
    for number in range(first, stop):
        own, other = near[receivers[number]], far[senders[number]]
        for head in range(out.shape[1]):
            products = spread(lanes, 0.0)
            for column in range(head * width, (head + 1) * width, lanes.width):
                products = products + load(lanes, own, column) * _with_edge(lanes, other, edge, number, column)
            store(room, 0, products)
            total = room[0]
            for lane in range(1, lanes.width):
                total += room[lane]
            out[number, head] = total


@kernel
def _collect(values: Reals, receivers: Ints, takes_peak: bool, out: Reals) -> None:
    for number in range(len(values)):
        own, total = values[number], out[receivers[number]]
        for head in range(len(own)):
            total[head] = max(total[head], own[head]) if takes_peak else total[head] + own[head]


@kernel
def _add_weighted(
    lanes: _Lanes, weights: Reals, rows: Reals, sources: Ints, edge: Reals, targets: Ints, out: Reals,
    first: int, stop: int,
) -> None:  # fmt: skip
    """out[targets[e]] += weights[e, head] * (rows[sources[e]] + edge[e]), in each head's columns."""
    width = rows.shape[1] // weights.shape[1]
    for number in range(first, stop):
        row, total = rows[sources[number]], out[targets[number]]
        for head in range(weights.shape[1]):
            weight = spread(lanes, weights[number, head])
            for column in range(head * width, (head + 1) * width, lanes.width):
                store(total, column, load(lanes, total, column) + weight * _with_edge(lanes, row, edge, number, column))


@kernel
def _blends(
    lanes: _Lanes, weights: Reals, rows: Reals, other_weights: Reals, other_rows: Reals, receivers: Ints, out: Reals,
    first: int, stop: int,
) -> None:  # fmt: skip
    """out[e] = weights[e, head] * rows[receivers[e]] + other_weights[e, head] * other_rows[receivers[e]]"""
    width = rows.shape[1] // weights.shape[1]
    for number in range(first, stop):
        row, other, blend = rows[receivers[number]], other_rows[receivers[number]], out[number]
        for head in range(weights.shape[1]):
            weight, other_weight = spread(lanes, weights[number, head]), spread(lanes, other_weights[number, head])
            for column in range(head * width, (head + 1) * width, lanes.width):
                store(blend, column, weight * load(lanes, row, column) + other_weight * load(lanes, other, column))
