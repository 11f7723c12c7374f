"""A sum of Gaussian terms in each row of a plate: its moments, and messages from the sum back to its variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.contractions import gathered_sums, outer_sums, paired_dots, transformed
from sumprod.variational.expressions import Expression, Term, Variable
from sumprod.variational.plates import Entries, Rows, check_independent

Beliefs = Mapping[Variable, Any]
Message = tuple[Any, ...]


class Multiples:
    """Multiples of scalars, or of vectors' coordinates."""

    def __init__(self, entries: Entries, count: int) -> None:
        self.variables, self.count, self.entries = [entries.variable], count, entries
        self.is_coupled = entries.is_coupled
        self._one_a_row = not self.is_coupled and len(entries.rows) == count

    def _totals(self, values: Floats) -> Any:
        return values if self._one_a_row else np.bincount(self.entries.rows, values, self.count)

    def mean(self, beliefs: Beliefs) -> Floats:
        variable, _, ids, weights = self.entries
        return self._totals(weights * beliefs[variable].mean.ravel().take(ids))

    def variance(self, beliefs: Beliefs) -> Floats:
        variable, _, ids, weights = self.entries
        return self._totals(weights * weights * beliefs[variable].variance.ravel().take(ids))

    def message(self, variable: Variable, beliefs: Beliefs, slope: Floats, precision: Floats, mean: Floats) -> Message:
        _, rows, ids, weights = self.entries
        if not self._one_a_row:
            slope, precision = slope[rows], precision[rows]
        shape, size = beliefs[variable].mean.shape, beliefs[variable].mean.size
        slopes = np.bincount(ids, weights * slope, size).reshape(shape)
        precisions = np.bincount(ids, weights * weights * precision, size).reshape(shape)
        return slopes, precisions[..., np.newaxis] * np.eye(shape[1]) if variable.event else precisions


class Projection:
    """A row of data times a vector."""

    is_coupled = False

    def __init__(self, term: Term) -> None:
        assert isinstance(term.other, np.ndarray)
        self.variables, self.ids = [term.variable], term.ids
        self.vectors = term.other[term.other_ids] * term.weights[:, np.newaxis]

    def mean(self, beliefs: Beliefs) -> Floats:
        means = beliefs[self.variables[0]].mean
        return self.vectors @ means[0] if len(means) == 1 else np.einsum("ni,ni->n", self.vectors, means[self.ids])

    def variance(self, beliefs: Beliefs) -> Floats:
        return np.einsum("ni,ni->n", self.vectors, transformed(beliefs[self.variables[0]].cov, self.ids, self.vectors))

    def message(self, variable: Variable, beliefs: Beliefs, slope: Floats, precision: Floats, mean: Any) -> Message:
        slopes = gathered_sums(variable.size, self.ids, self.vectors, np.arange(len(slope)), slope)
        return slopes, outer_sums(variable.size, self.ids, self.vectors, precision)


class Product:
    """The inner product of two unknowns. Its mean square is the inner product of their second moments."""

    def __init__(self, term: Term) -> None:
        assert isinstance(term.other, Variable)
        self.variables, self.weights = [term.variable, term.other], term.weights
        self.ids = [np.array(term.ids), np.array(term.other_ids)]
        self.is_coupled = term.variable is term.other
        self._triangle = np.triu_indices(term.variable.event[0] if term.variable.event else 1)

    def mean(self, beliefs: Beliefs) -> Floats:
        left, right = (beliefs[variable].mean for variable in self.variables)
        return self.weights * paired_dots(left, self.ids[0], right, self.ids[1])

    def mean_square(self, beliefs: Beliefs) -> Floats:
        left, right = (beliefs[variable].second_moments for variable in self.variables)
        twice_off_diagonal = np.where(self._triangle[0] == self._triangle[1], 1.0, 2.0)
        return self.weights**2 * paired_dots(left, self.ids[0], right * twice_off_diagonal, self.ids[1])

    def message(self, variable: Variable, beliefs: Beliefs, slope: Floats, precision: Floats, mean: Floats) -> Message:
        own, (rows, columns) = beliefs[variable].mean, self._triangle
        vectors = own.reshape(len(own), columns[-1] + 1)
        pull, weights = self.weights * (slope + precision * mean), self.weights**2 * precision
        shifts, packed = np.zeros(vectors.shape), np.zeros((len(own), len(rows)))
        for side in (side for side in (0, 1) if self.variables[side] is variable):
            other, ours, theirs = beliefs[self.variables[1 - side]], self.ids[side], self.ids[1 - side]
            shifts += gathered_sums(len(own), ours, other.mean, theirs, pull).reshape(vectors.shape)
            packed += gathered_sums(len(own), ours, other.second_moments, theirs, weights)
        places = np.empty((vectors.shape[1],) * 2, np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        matrices = packed.take(places, axis=1)
        slopes = shifts - np.einsum("nij,nj->ni", matrices, vectors)
        return (slopes, matrices) if variable.event else (slopes[:, 0], matrices[:, 0, 0])


class Sum:
    """Each term's moments are kept until the belief of one of its variables is replaced."""

    def __init__(self, subject: str, value: Expression, rows: Rows) -> None:
        entries, products = rows.entries(value.terms), rows.products(value.terms)
        check_independent(subject, entries, products)
        self.offset = rows.flat(value.offset)
        self.terms: list[Any] = [Multiples(each, rows.count) for each in entries]
        self.terms += [Product(term) if isinstance(term.other, Variable) else Projection(term) for term in products]
        self._used = used = [variable for term in self.terms for variable in term.variables]
        # Elements of these meet in one row, so they cannot all move to their own best at once.
        self.coupled = {variable for variable in used if used.count(variable) > 1}
        self.coupled |= {term.variables[0] for term in self.terms if term.is_coupled}
        self.multiplied = {each for term in self.terms if isinstance(term, Product) for each in term.variables}
        self.squared = {term.variables[0] for term in self.terms if isinstance(term, Product) and term.is_coupled}
        self._square: tuple[list[Any], Floats] | None = None
        self._kept: dict[tuple[Any, str], tuple[list[Any], Floats]] = {}

    def _moment(self, term: Any, which: str, beliefs: Beliefs) -> Floats:
        sources, kept = [beliefs[variable] for variable in term.variables], self._kept.get((term, which))
        if kept is None or kept[0] != sources:
            if which == "variance" and isinstance(term, Product):
                values = term.mean_square(beliefs)
                values -= self._moment(term, "mean", beliefs) ** 2
                np.maximum(values, 0, out=values)
            else:
                values = getattr(term, which)(beliefs)
            kept = self._kept[term, which] = sources, values
        return kept[1]

    def mean(self, beliefs: Beliefs) -> Floats:
        total = self.offset.copy()
        for term in self.terms:
            total += self._moment(term, "mean", beliefs)
        return total

    def variance(self, beliefs: Beliefs) -> Floats:
        total = np.zeros(len(self.offset))
        for term in self.terms:
            total += self._moment(term, "variance", beliefs)
        return total

    def mean_square(self, beliefs: Beliefs) -> Floats:
        sources = [beliefs[variable] for variable in self._used]
        if self._square is None or self._square[0] != sources:
            self._square = sources, self.mean(beliefs) ** 2 + self.variance(beliefs)
        return self._square[1]

    def messages(self, variable: Variable, beliefs: Beliefs, slope: Floats, precision: Floats) -> list[Message]:
        """Pass back a Gaussian message to the sum, given by its slope at the sum's mean and its precision."""
        return [
            term.message(variable, beliefs, slope, precision, self._moment(term, "mean", beliefs))
            for term in self.terms
            if variable in term.variables
        ]
