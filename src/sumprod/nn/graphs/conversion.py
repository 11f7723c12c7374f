"""A factor graph as PyTorch Geometric's bipartite graph."""

import math

import numpy as np
import torch
from torch_geometric.data import HeteroData

from sumprod.algebra.arrays import Flags, Floats
from sumprod.errors import ImpossibleEvidenceError, QueryError, TooLargeError
from sumprod.model import options
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import UNOBSERVED, encode
from sumprod.model.graphs import Graph
from sumprod.nn.checks import check_graph

# The most entries in one matrix of features, with its padding.
MOST_FEATURES = 1 << 28


def to_pyg(
    graph: Graph,
    evidence: EvidenceLike = None,
    *,
    tables: bool = True,
    states: int | None = None,
    cells: int | None = None,
    places: int | None = None,
) -> HeteroData:
    """Turn a discrete graph into a node for each variable and each factor, with edges for the scopes.

    Parameters
    ----------
    graph
        A factor graph, a Markov network or a Bayesian network.
    evidence
        One case of hard or soft evidence.
    tables
        With False, each factor's only feature is a one. That suits factors that are too wide to write out.
    states, cells, places
        The widths of the features of variables, factors and edges. Each is by default the least that fits.
        Give them so that different graphs can share a batch and a network.

    Returns
    -------
    data["variable"].x
        Shape (variables, states), by id: the likelihood of each state, with a greatest of one. Padding is zero.
    data["factor"].x, data["factor"].log_table
        Shape (factors, cells), in the order of `graph.factors`: each table with its last variable changing fastest.
        `x` has potentials with a greatest of one, padded with zero. `log_table` is unscaled, and padded with `-inf`.
    data["variable", "factor"].edge_index, .edge_attr
        Each edge's variable and factor; and, of shape (edges, places), a one at its place in the scope.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=3, states=2)
    >>> _ = graph.add_factors(sp.grid_edges(x), table=[[2, 1], [1, 2]])
    >>> data = to_pyg(graph, {"x[0]": 1})
    >>> data["variable"].x.tolist(), data["factor"].x[0].tolist()
    ([[0.0, 1.0], [1.0, 1.0], [1.0, 1.0]], [1.0, 0.5, 0.5, 1.0])
    >>> data["variable", "factor"].edge_index.tolist()
    [[0, 1, 1, 2], [0, 0, 1, 1]]
    """
    check_graph(graph)
    if tables:
        graph.check()
    groups, counts = [group for group in graph.factors if len(group)], graph.variables.counts
    sizes = np.array([len(group) for group in groups], np.int64)
    lengths = np.array([group.scopes.shape[1] for group in groups], np.int64).repeat(sizes)
    states = _width("states", states, int(counts.max(initial=1)), len(counts))
    places = _width("places", places, int(lengths.max(initial=1)), int(lengths.sum()))
    largest = max((math.prod(group.shape) for group in groups), default=1) if tables else 1
    cells = _width("cells", cells, largest, len(lengths), " Pass tables=False to leave the tables out.")

    data, dtype = HeteroData(), torch.get_default_dtype()
    data["variable"].x = torch.tensor(_scaled(_log_likelihoods(graph, evidence, states)), dtype=dtype)
    if tables:
        logs = np.full((len(lengths), cells), -math.inf)
        for group, end in zip(groups, np.cumsum(sizes), strict=True):
            values = group.numbers.log_potentials()
            logs[end - len(group) : end, : math.prod(group.shape)] = values.reshape(len(values), -1)
        data["factor"].x = torch.tensor(_scaled(logs), dtype=dtype)
        data["factor"].log_table = torch.tensor(logs, dtype=dtype)
    else:
        data["factor"].x = torch.ones(len(lengths), cells)

    variables = np.concatenate([np.empty(0, np.int64), *(group.scopes.ravel() for group in groups)])
    factors = np.arange(len(lengths)).repeat(lengths)
    place = torch.tensor(np.arange(len(factors)) - (np.cumsum(lengths) - lengths)[factors])
    edges = data["variable", "in", "factor"]
    edges.edge_index = torch.tensor(np.stack([variables, factors]))
    edges.edge_attr = torch.zeros(len(factors), places).scatter_(1, place.unsqueeze(1), 1)
    return data


def _width(option: str, given: int | None, least: int, rows: int, advice: str = "") -> int:
    width = least if given is None else options.count(option, given, least)
    if rows * width > MOST_FEATURES:
        raise TooLargeError(
            f"The features would have {rows:,} rows of about 2^{math.log2(width):.0f} {option}. "
            f"The limit is {MOST_FEATURES:,} entries.{advice}"
        )
    return width


def _log_likelihoods(graph: Graph, evidence: EvidenceLike, width: int) -> Floats:
    findings = encode(evidence, graph.variables, np.full((1, len(graph.variables)), UNOBSERVED, np.int32))
    if findings.batched:
        raise QueryError("to_pyg takes one case of evidence. Convert each, and join them with PyG's Batch.")
    observed, positions = findings.observed[0, :, np.newaxis], np.arange(width)
    present: Flags = positions < graph.variables.counts[:, np.newaxis]
    logs = np.zeros(present.shape)
    rows, columns = np.nonzero(present[findings.weighed])
    logs[findings.weighed[rows], columns] = findings.log_weights[0]
    logs[~present | ((observed != UNOBSERVED) & (observed != positions))] = -math.inf
    for variable in np.flatnonzero((logs == -math.inf).all(axis=1))[:1].tolist():
        raise ImpossibleEvidenceError(f"The evidence rules out every state of {graph.variables[variable]!r}.")
    return logs


def _scaled(logs: Floats) -> Floats:
    """Each row's potentials, over the greatest of them."""
    return np.exp(logs - np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0.0))
