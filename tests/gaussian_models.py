"""Random linear-Gaussian models, each beside its dense matrices, which are built without the library."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

import sumprod as sp


class Dense(NamedTuple):
    """log score = constant + information @ x - x @ precision @ x / 2"""

    precision: np.ndarray
    information: np.ndarray
    constant: float
    starts: np.ndarray

    def given(self, observed):
        """The mean, covariance and log Z, where `observed` has NaN for each free component."""
        free, point = np.isnan(observed), np.nan_to_num(observed)
        slope, inner = (self.information - self.precision @ point)[free], self.precision[np.ix_(free, free)]
        cov = np.zeros_like(self.precision)
        cov[np.ix_(free, free)] = np.linalg.inv(inner)
        point[free] = np.linalg.solve(inner, slope)
        return point, cov, self.score(point) + (free.sum() * np.log(2 * np.pi) - np.linalg.slogdet(inner)[1]) / 2

    def score(self, point):
        return self.constant + self.information @ point - point @ self.precision @ point / 2


def random_model(seed, count=12, extra=10, most_size=3, tree=False, strength=1.0):
    """Variables v0, v1, ... with priors, joined into a tree, and then by `extra` more factors."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, most_size + 1, count)
    starts = np.append(0, np.cumsum(np.maximum(sizes, 1)))
    graph, precision, information, constant = sp.GaussianGraph(), np.zeros((starts[-1],) * 2), np.zeros(starts[-1]), 0
    for variable, size in enumerate(sizes):
        graph.add_variable(f"v{variable}", int(size) or None)
    scopes, joined = [[variable] for variable in range(count)], 1
    while joined < count:
        more = min(rng.integers(1, 3), count - joined)
        scopes.append(rng.permutation([rng.integers(joined), *range(joined, joined + more)]).tolist())
        joined += more
    for _ in range(0 if tree else extra):
        scopes.append(rng.choice(count, min(count, rng.integers(2, 5)), replace=False).tolist())
    for scope in scopes:
        rows = int(starts[scope[0] + 1] - starts[scope[0]] if len(scope) == 1 else rng.integers(1, 4))
        matrix, root, value = np.zeros((rows, starts[-1])), rng.normal(size=(rows, rows)), rng.normal(size=rows) * 3
        for variable in scope:
            block = matrix[:, starts[variable] : starts[variable + 1]]
            block[:] = np.eye(rows) if len(scope) == 1 else strength * rng.normal(size=block.shape)
        cov = root @ root.T + np.eye(rows)
        graph.add_factor({f"v{each}": matrix[:, starts[each] : starts[each + 1]] for each in scope}, value, cov=cov)
        inverse = np.linalg.inv(cov)
        precision += matrix.T @ inverse @ matrix
        information += matrix.T @ inverse @ value
        constant -= (value @ inverse @ value + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    return graph, Dense(precision, information, constant, starts)


def random_evidence(seed, graph, dense, share=0.25):
    """Evidence by name, on whole variables and on parts of vectors, and the same as one row."""
    rng = np.random.default_rng(seed)
    row = np.where(rng.random(dense.starts[-1]) < share, rng.normal(size=dense.starts[-1]), np.nan)
    parts = np.split(row, dense.starts[1:-1])
    pairs = zip(graph.variables, parts, graph.is_vector, strict=True)
    return {name: part if is_vector else part[0] for name, part, is_vector in pairs}, row


def assert_marginals(posterior, dense, observed, tolerance=1e-9):
    mean, cov, log_z = dense.given(observed)
    np.testing.assert_allclose(posterior.mean, mean, atol=tolerance)
    np.testing.assert_allclose(posterior.variance, cov.diagonal(), atol=tolerance)
    np.testing.assert_allclose(posterior.log_z, log_z, atol=100 * tolerance)
    for name, start, stop in zip(posterior, dense.starts, dense.starts[1:], strict=False):
        own = posterior[name]
        np.testing.assert_allclose(getattr(own, "cov", own.variance), cov[start:stop, start:stop], atol=tolerance)


def path_laplacian(side):
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    return steps.T @ steps


def grid_precision(side, anchor):
    return sparse.kronsum(path_laplacian(side), path_laplacian(side)) + anchor * sparse.eye_array(side * side)
