"""A model as sparse matrices over its components, which are the entries of its variables end to end."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.errors import ModelError
from sumprod.gaussian.factors import LinearGroup, scope_sizes
from sumprod.gaussian.graph import GaussianGraph
from sumprod.gaussian.rows import Rows, empty_rows
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import Incidence, incidence_of


class Terms(NamedTuple):
    """The whole model's precision is `given + turned @ weights`. The sum is never stored."""

    given: Rows
    weights: Rows
    turned: Rows  # The transpose of `weights`.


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
    precision, weights
        SciPy's views of the `terms`. Each is None if the model has no such factors.
    diagonal
        That of the whole model's precision.
    """

    def __init__(self, model: GaussianGraph) -> None:
        self.variables, self.is_vector = model.variables, model.is_vector
        self.starts = model.variables.state_starts
        self.size = int(self.starts[-1])
        self.owners = np.arange(len(self.variables)).repeat(self.variables.counts)
        groups = model._all_groups()
        self.log_scale = sum(group.log_scale for group in groups)
        precision, (self.diagonal, self.information) = empty_rows(self.size), np.zeros((2, self.size))
        if model._quadratic is not None:
            (starts, columns, values), diagonal, information = model._quadratic
            precision.starts[: len(starts)], precision.starts[len(starts) :] = starts, starts[-1]
            precision = Rows(precision.starts, columns, values)
            self.diagonal[: len(diagonal)], self.information[: len(diagonal)] = diagonal, information
        alike: dict[tuple[int, ...], list[LinearGroup]] = defaultdict(list)
        for group in groups:
            alike[group.weights.shape[1], *scope_sizes(self.variables, group.scopes[0])].append(group)
        self.scopes = [np.concatenate([group.scopes for group in groups]) for groups in alike.values()]
        self.heights = [shape[0] for shape in alike]
        weights, self.targets = self._stacked(alike) if alike else (empty_rows(0), np.empty(0))
        self.terms = Terms(precision, weights, weights.transposed(self.size) if alike else empty_rows(self.size))
        self.precision = precision.to_scipy(self.size) if model._quadratic is not None else None
        self.weights = weights.to_scipy(self.size) if alike else None
        self.diagonal += np.bincount(weights.columns, np.square(weights.values), self.size)

    def _stacked(self, alike: dict[tuple[int, ...], list[LinearGroup]]) -> tuple[Rows, Floats]:
        values, targets, columns, lengths = [], [], [], []
        for ((height, *sizes), groups), scopes in zip(alike.items(), self.scopes, strict=True):
            within = np.concatenate([np.arange(size) for size in sizes])
            components = self.starts[scopes].repeat(sizes, axis=1) + within
            columns.append(components.repeat(height, axis=0))
            lengths.append(np.full(len(scopes) * height, len(within)))
            values += [_for_each(group, group.weights) for group in groups]
            targets += [_for_each(group, group.targets) for group in groups]
        starts = starts_of(np.concatenate(lengths))
        weights = Rows(starts, np.concatenate(columns, axis=None), np.concatenate(values, axis=None))
        return weights.without_zeros(), np.concatenate(targets, axis=None)

    def gradient(self, points: Floats) -> Floats:
        """The slope of the log score at each row of `points`."""
        slope = np.zeros(points.T.shape)
        if self.weights is not None:
            slope += self.weights.T @ (self.targets[:, np.newaxis] - self.weights @ points.T)
        if self.precision is not None:
            slope += self.information[:, np.newaxis] - (self.precision @ points.T if points.any() else 0)
        return slope.T

    def log_score(self, points: Floats) -> Floats:
        """The log of the product of all factors. It sums squared residuals, so large means cost it no precision."""
        score = np.full(len(points), self.log_scale, float)
        if self.weights is not None:
            residuals = self.weights @ points.T - self.targets[:, np.newaxis]
            score -= np.einsum("rc,rc->c", residuals, residuals) / 2
        if self.precision is not None:
            score += np.einsum("cn,nc->c", points, self.information[:, np.newaxis] - self.precision @ points.T / 2)
        return score

    def free_sizes(self, is_free: Flags) -> Ints:
        """How many components of each variable are not observed."""
        return np.diff(starts_of(is_free.view(np.uint8))[self.starts])

    def pairs(self) -> Ints:
        """The pairs of variables that `precision` joins, each once."""
        lower, upper = self.terms.given.row_numbers(), self.terms.given.columns
        if self.size > len(self.variables):
            keys = np.unique((self.owners[lower] * len(self.variables) + self.owners[upper])[lower < upper])
            lower, upper = np.divmod(keys, len(self.variables))
        kept = np.flatnonzero(lower < upper)
        pairs = np.empty((len(kept), 2), np.int32)
        pairs[:, 0], pairs[:, 1] = lower[kept], upper[kept]
        return pairs

    def incidence(self, sizes: Ints) -> Incidence:
        """The scopes, without the variables whose size is zero. Those that then join nothing are left out."""
        members, lengths, all_are_free = [], [], sizes.all()
        for scopes in [*self.scopes, self.pairs()]:
            if all_are_free and scopes.shape[1] > 1:
                members.append(scopes.ravel())
                lengths.append(np.full(len(scopes), scopes.shape[1]))
                continue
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
