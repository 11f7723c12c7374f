"""Chow-Liu trees: the Bayesian network, with at most one parent each, under which a table is most likely."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, log
from sumprod.errors import EvidenceError, TooLargeError
from sumprod.frames.encoding import LEAST_THREADED_ROWS, batch_rows
from sumprod.inference import infer
from sumprod.learn.columns import DEFAULT_BINS, Columns, read_columns
from sumprod.learn.pairs import PairCounter
from sumprod.model import options
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.fitting import FitReport
from sumprod.runtime import progress
from sumprod.runtime.executors import workers_of
from sumprod.runtime.threads import for_each

# The score of every pair is held, which takes 3.2 GB at this limit.
MAX_COLUMNS = 20_000
_ROUNDING = 1e-13


class TreeReport(FitReport):
    """A `FitReport` with the `mutual_information` of each edge in the data, in nats, by (parent, child)."""

    _information: dict[tuple[str, str], float]

    @property
    def mutual_information(self) -> dict[tuple[str, str], float]:
        return self._information.copy()


def chow_liu(
    data: Any,
    *,
    root: object = None,
    pseudocount: float = 1,
    forest: bool = False,
    weights: Any = None,
    drop: Any = (),
    blanks: Any = None,
    bins: int | Mapping[Any, Any] | None = DEFAULT_BINS,
    states: Mapping[Any, Any] | None = None,
    executor: Any = None,
) -> BayesianNetwork:
    """Learn the tree whose edges have the most mutual information, and its tables. Each column is a variable.

    Each pair of columns is counted over the rows in which both are seen.

    Parameters
    ----------
    data
        A data frame of pandas, Polars or Arrow, or the path of a CSV file, a Parquet file or a folder of them.
    root
        The variable that the edges point away from. By default, the first.
    pseudocount
        Added to each cell of each pair's table of counts.
    forest
        Keep only the edges that repay their parameters by BIC, so that independent columns stay apart.
    weights
        The name of a column, or a number for each row.
    drop
        The columns to leave out.
    blanks
        More values that mean a blank: a list, or a dict of lists by header.
    bins
        The number of intervals for a column of numbers, or None to make each value a state. Or a dict by header, of
        either or of edges, with `...` as the key for all other columns.
    states
        A dict by header of a column's states, where they need an order or some are not in the data.
    executor
        A `concurrent.futures` executor or a Dask client, whose workers read the columns of a Parquet folder.

    Returns
    -------
    A network whose `fit_report` also has the `mutual_information` of each edge.

    Examples
    --------
    >>> net = chow_liu({"rain": list("nnnyyy"), "wet": list("nnyyyy"), "slip": list("nnnnyy")}, root="wet")
    >>> net.edges
    [('wet', 'rain'), ('rain', 'slip')]
    >>> round(net.fit_report.mutual_information["wet", "rain"], 3)
    0.318
    """
    pseudocount = options.number("pseudocount", pseudocount, 0, 1e100, "from 0 up")
    workers = workers_of(executor)
    table = read_columns(data, drop=drop, blanks=blanks, bins=bins, states=states, weights=weights, workers=workers)
    if len(table.names) > MAX_COLUMNS:
        raise TooLargeError(f"The table has {len(table.names):,} columns. A tree may have {MAX_COLUMNS:,}.")
    if table.weights is not None and not table.weights.any():
        raise EvidenceError("All the weights are zero, so there is nothing to learn from.")
    net = BayesianNetwork()
    for name, own in zip(table.names, table.states, strict=True):
        net.add_variable(name, own)
    first = 0 if root is None else net.variables.find(str(root) if str(root) in net.variables else root)
    counter = PairCounter(table.positions, net.variables.counts, table.weights)
    parents = spanning_forest(_scores(counter, pseudocount, bool(forest)), first)
    _add_tables(net, parents, counter, pseudocount, table)
    return net


def information(counts: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """The mutual information and the total of each of some tables of counts, which lie side by side from `starts`.

    n * I = sum of c log c over cells - the same over rows - the same over columns + n log n
    """
    rows, columns = np.add.reduceat(counts, starts, axis=1), counts.sum(axis=0)
    totals = rows.sum(axis=0)
    spread = np.add.reduceat(_times_log(counts).sum(axis=0) - _times_log(columns), starts)
    scaled = spread - _times_log(rows).sum(axis=0) + _times_log(totals)
    return np.maximum(scaled, 0) / np.where(totals > 0, totals, 1), totals


def _times_log(counts: Floats) -> Floats:
    return counts * np.log(np.where(counts > 0, counts, 1))


def _scores(counter: PairCounter, pseudocount: float, is_penalised: bool) -> Floats:
    """What each edge is worth, or -inf if it is not to be had."""
    count, sizes = len(counter.sizes), counter.sizes.astype(np.float64)
    scores = np.zeros((count, count))

    def score(variable: int) -> None:
        progress.report("Counting pairs", 1 - (1 - variable / count) ** 2)
        others = slice(variable + 1, count)
        counts = counter.against(variable, variable + 1, count)
        starts = counter.starts[others] - counter.starts[variable + 1]
        worth, _ = information(counts + pseudocount, starts)
        if is_penalised:
            rows = np.maximum(np.add.reduceat(counts.sum(axis=0), starts), 2)
            worth -= (sizes[variable] - 1) * (sizes[others] - 1) * np.log(rows) / (2 * rows)
            worth[worth < _ROUNDING] = -np.inf
        # Rounded, so that edges of equal worth are chosen by their order and not by the last bit.
        scores[variable, others] = scores[others, variable] = worth.round(13)

    for_each(score, range(count - 1), None if counter.rows >= LEAST_THREADED_ROWS else 1)
    return scores


def spanning_forest(scores: Floats, root: int) -> Ints:
    """Each variable's parent, or -1, in the forest of the greatest total score, by Prim's method."""
    count = len(scores)
    parents, best, waiting = np.full(count, -1), np.full(count, -np.inf), np.ones(count, bool)
    variable = root
    for _ in range(count - 1):
        waiting[variable], best[variable] = False, -np.inf
        better = waiting & (scores[variable] > best)
        best[better], parents[better] = scores[variable, better], variable
        variable = int(best.argmax())
        if best[variable] == -np.inf:
            variable = int(waiting.argmax())
    return parents


def _add_tables(net: BayesianNetwork, parents: Ints, counter: PairCounter, pseudocount: float, table: Columns) -> None:
    """Give each variable its parent and its table, and the network its report."""
    edges, log_likelihood, parameters = {}, 0.0, 0
    for child, parent in enumerate(parents.tolist()):
        counts = counter.alone(child) if parent < 0 else counter.against(parent, child, child + 1)
        if parent >= 0:
            edges[table.names[parent], table.names[child]] = float(information(counts, np.zeros(1, int))[0][0])
        # A root's table is the margin of its table with its first child.
        cells = counter.sizes[parents == child][:1].prod() if parent < 0 else 1
        smoothed = counts + pseudocount * cells
        # A parent's state that was never seen beside the child says nothing about it.
        smoothed = np.where(smoothed.any(axis=-1, keepdims=True), smoothed, 1)
        probabilities = smoothed / smoothed.sum(axis=-1, keepdims=True)
        net.add_table(child, [parent] * (parent >= 0), probabilities)
        log_likelihood += float(counts[counts > 0] @ log(probabilities[counts > 0]))
        parameters += counts.size - counts.size // counts.shape[-1]
    if any(positions.min() < 0 for positions in table.positions):
        log_likelihood = _with_blanks(net, table)
    rows = counter.rows if table.weights is None else math.fsum(table.weights)
    report = TreeReport("Chow-Liu", True, (log_likelihood,), log_likelihood, parameters, rows)
    report._information = edges
    net.fit_report = report


def _with_blanks(net: BayesianNetwork, table: Columns) -> float:
    """The log-likelihood of a table, with its blanks summed out."""
    engine, total, step = infer(net), 0.0, batch_rows(len(table.names), 1 << 23)
    nothing = engine._encode(None)
    for first in range(0, len(table.positions[0]), step):
        rows = slice(first, first + step)
        observed = np.array([positions[rows] for positions in table.positions]).T.astype(np.int32, order="C")
        logs = engine._log_z(nothing._replace(observed=observed, batched=True)).total
        weights = np.ones(len(logs)) if table.weights is None else table.weights[rows]
        total += float(logs[weights > 0] @ weights[weights > 0])
    return total
