"""A model as sparse matrices over its components, which are the entries of its variables end to end."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.errors import ModelError
from sumprod.gaussian.factors import LinearGroup, scope_sizes
from sumprod.gaussian.graph import GaussianGraph
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import Incidence, incidence_of


class Rows(NamedTuple):
    """A sparse matrix for kernels. Row i has the entries from starts[i] up to starts[i + 1]."""

    starts: Ints
    columns: Ints
    values: Floats


def rows_of(matrix: Any) -> Rows:
    """A SciPy CSR array, with one type of index, so that kernels are compiled once."""
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


class System:
    """log score = log_scale - |weights @ x - targets|^2 / 2 + information @ x - x @ precision @ x / 2

    Attributes
    ----------
    starts
        Where each variable's components begin.
    owners
        Each component's variable.
    scopes, heights
        An array of scopes for each shape of linear factor, and the rows of `weights` that one such factor has.
    precision
        None if the model has only linear factors.
    """

    def __init__(self, model: GaussianGraph) -> None:
        self.variables, self.is_vector = model.variables, model.is_vector
        self.starts = model.variables.state_starts
        self.size = int(self.starts[-1])
        self.owners = np.arange(len(self.variables)).repeat(self.variables.counts)
        self.log_scale = sum(group.log_scale for group in model._groups)
        self.precision, self.information = None, np.zeros(self.size)
        if model._quadratic is not None:
            self.precision = model._quadratic.precision.copy()
            self.precision.resize(self.size, self.size)
            self.information[: len(model._quadratic.information)] = model._quadratic.information
        alike: dict[tuple[int, ...], list[LinearGroup]] = defaultdict(list)
        for group in model._groups:
            alike[group.weights.shape[1], *scope_sizes(self.variables, group.scopes[0])].append(group)
        self.scopes = [np.concatenate([group.scopes for group in groups]) for groups in alike.values()]
        self.heights = [shape[0] for shape in alike]
        self.weights, self.targets = self._stacked(alike)

    def _stacked(self, alike: dict[tuple[int, ...], list[LinearGroup]]) -> tuple[Any, Floats]:
        values, targets, columns, lengths = [np.empty(0)], [np.empty(0)], [np.empty(0, int)], [np.empty(0, int)]
        for ((height, *sizes), groups), scopes in zip(alike.items(), self.scopes, strict=True):
            within = np.concatenate([np.arange(size) for size in sizes])
            components = self.starts[scopes].repeat(sizes, axis=1) + within
            columns.append(components.repeat(height, axis=0))
            lengths.append(np.full(len(scopes) * height, len(within)))
            values += [_for_each(group, group.weights) for group in groups]
            targets += [_for_each(group, group.targets) for group in groups]
        starts = starts_of(np.concatenate(lengths))
        entries = np.concatenate(values, axis=None), np.concatenate(columns, axis=None), starts
        weights = sparse.csr_array(entries, shape=(len(starts) - 1, self.size))
        weights.eliminate_zeros()
        return weights, np.concatenate(targets, axis=None)

    def gradient(self, points: Floats) -> Floats:
        """The slope of the log score at each row of `points`."""
        slope = self.weights.T @ (self.targets[:, np.newaxis] - self.weights @ points.T)
        if self.precision is not None:
            slope += self.information[:, np.newaxis] - self.precision @ points.T
        return slope.T

    def log_score(self, points: Floats) -> Floats:
        """The log of the product of all factors. It sums squared residuals, so large means cost it no precision."""
        residuals = self.weights @ points.T - self.targets[:, np.newaxis]
        score = self.log_scale - np.einsum("rc,rc->c", residuals, residuals) / 2
        if self.precision is not None:
            score += np.einsum("cn,nc->c", points, self.information[:, np.newaxis] - self.precision @ points.T / 2)
        return score

    def precision_among(self, components: Ints) -> Any:
        """The whole model's precision matrix, with these rows and columns in this order."""
        weights = self.weights[:, components]
        total = sparse.csr_array(weights.T @ weights)
        return total if self.precision is None else total + self.precision[components][:, components]

    def free_sizes(self, is_free: Flags) -> Ints:
        """How many components of each variable are not observed."""
        return np.diff(starts_of(is_free.view(np.uint8))[self.starts])

    def pairs(self) -> Ints:
        """The pairs of variables that `precision` joins, each once."""
        if self.precision is None:
            return np.empty((0, 2), np.int32)
        entries = self.precision.tocoo()
        lower, upper = self.owners[entries.row], self.owners[entries.col]
        keys = (lower * len(self.variables) + upper)[lower < upper]
        keys = np.unique(keys) if self.size > len(self.variables) else keys
        return np.stack(np.divmod(keys, max(len(self.variables), 1)), axis=1).astype(np.int32)

    def incidence(self, sizes: Ints) -> Incidence:
        """The scopes, without the variables whose size is zero. Those that then join nothing are left out."""
        members, lengths = [], []
        for scopes in [*self.scopes, self.pairs()]:
            is_kept = sizes[scopes] > 0
            counts = is_kept.sum(axis=1)
            members.append(scopes[is_kept & (counts > 1)[:, np.newaxis]])
            lengths.append(counts[counts > 1])
        starts = starts_of(np.concatenate(lengths))
        return incidence_of(Hypergraph(sizes, starts, np.concatenate(members), np.arange(len(starts) - 1)))

    def not_positive_definite(self, component: int) -> ModelError:
        """The error for a model that has no distribution, as shows at this component."""
        variable = int(self.owners[component])
        name = repr(self.variables[variable])
        place = f"entry {component - self.starts[variable]} of {name}" if self.is_vector[variable] else name
        cause = "The factors leave it free to move, alone or with others. Add a prior, a factor or evidence."
        if self.precision is not None:
            cause = (
                "Its precision, given the rest, is negative or is lost in rounding. Check the matrix, or add a prior."
            )
        return ModelError(f"The model is not positive definite at {place}. {cause}")


def _for_each(group: LinearGroup, values: Floats) -> Floats:
    return values if len(values) == len(group.scopes) else values.repeat(len(group.scopes), axis=0)
