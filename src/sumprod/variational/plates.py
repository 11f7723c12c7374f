"""A model's factors as flat rows, which is how both engines read them.

A factor that has a choice gets a row for each element and each alternative. Its rule then needs to know nothing of
mixtures: each row counts by the probability of its alternative.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen, runs
from sumprod.errors import ModelError
from sumprod.variational.expressions import GAUSSIANS, SELECTORS, Expression, Shape, Sparse, Term, Variable, constant
from sumprod.variational.model import Factor

_FEW = 256  # Copying this many rows is quicker than setting up a view of them.


class Entries(NamedTuple):
    """A sparse matrix from a variable's elements to a plate's rows. It is sorted by row, and no place is repeated."""

    variable: Variable
    rows: Ints
    ids: Ints
    weights: Floats

    @property
    def is_coupled(self) -> bool:
        """Whether some row has several elements."""
        return bool((self.rows[1:] == self.rows[:-1]).any())


class Rows:
    """Spreads arrays over a plate, and flattens them. `kept` lists the elements that are not left out."""

    def __init__(self, shape: Shape, alternatives: int = 1, kept: Flags | None = None) -> None:
        self.shape, self.alternatives = shape, alternatives
        self.kept = None if kept is None or kept.all() else np.flatnonzero(np.broadcast_to(kept, shape))
        self.count = (math.prod(shape) if self.kept is None else len(self.kept)) * alternatives

    def flat(self, array: Any, event: Shape = ()) -> Any:
        """A row for each element and alternative. Many equal rows take no memory."""
        size = math.prod(event)
        if array.size == size * self.count and self.kept is None:
            return array.reshape(self.count, *event)
        if array.size == size:
            row = array.reshape(1, *event)
            return row.repeat(self.count, 0) if self.count < _FEW else np.broadcast_to(row, (self.count, *event))
        whole = np.broadcast_to(array, (*self.shape, self.alternatives, *event))
        if self.kept is not None:
            whole = whole.reshape(-1, self.alternatives, *event)[self.kept]
        return whole.reshape(self.count, *event)

    def each(self, array: Any) -> Any:
        """A row for each element, of an array that is the same for all alternatives."""
        whole = np.broadcast_to(array[..., 0], self.shape).reshape(-1)
        return whole if self.kept is None else whole[self.kept]

    def entries(self, terms: Iterable[Term]) -> list[Entries]:
        """The terms that are multiples of elements, merged for each variable."""
        parts: dict[Variable, list[tuple[Ints, Ints, Floats]]] = {}
        may_repeat = set()
        for term in terms:
            if term.other is not None and not isinstance(term.other, Sparse):
                continue
            rows, ids, weights = np.arange(self.count), self.flat(term.ids), self.flat(term.weights)
            if isinstance(term.other, Sparse):
                lengths = np.diff(term.other.starts)[ids]
                places = runs(term.other.starts[ids], lengths)
                rows, ids = np.repeat(rows, lengths), term.other.ids[places]
                weights = np.repeat(weights, lengths) * term.other.weights[places]
            if term.other is not None or term.variable in parts:
                may_repeat.add(term.variable)
            parts.setdefault(term.variable, []).append((rows, ids, weights))
        return [
            _merged(variable, found) if variable in may_repeat else _without_zeros(Entries(variable, *found[0]))
            for variable, found in parts.items()
        ]

    def products(self, terms: Iterable[Term]) -> list[Term]:
        """The inner products, with flat arrays."""
        return [
            term._replace(ids=self.flat(term.ids), weights=self.flat(term.weights), other_ids=self.flat(term.other_ids))
            for term in terms
            if term.other is not None and not isinstance(term.other, Sparse)
        ]


class Plate(NamedTuple):
    factor: Factor
    rows: Rows

    def known(self, role: str) -> Floats:
        part = self.factor.parts[role]
        return self.rows.flat(part.offset, part.event)

    def data(self) -> dict[str, Floats]:
        return {role: frozen(self.known(role)) for role in self.factor.data}


def summed_out(factors: Sequence[Factor]) -> set[Variable]:
    """The observed variables whose blanks are whole elements that no other factor reads. Those blanks sum to one."""
    read = {variable for factor in factors for variable in factor.unknowns if variable is not factor.variable}
    unread = (factor.variable for factor in factors if factor.variable not in read and factor.parts["value"].terms)
    return {
        variable
        for variable in unread
        if variable and variable.observed is not None and (blanks(variable) == blanks(variable)[..., :1]).all()
    }


def plates_of(factors: Sequence[Factor], summed: Set[Variable]) -> tuple[list[Variable], list[Plate]]:
    """The variables that need a belief, and the rows of each factor. Blanks that are `summed` out have no row."""
    variables, plates = [], []
    for factor in factors:
        variable, kept = factor.variable, informative(factor)
        if variable is not None and factor.parts["value"].terms:
            if variable.observed is not None and variable in summed:
                value = constant(np.nan_to_num(variable.observed, nan=1.0), variable.event)
                factor = replace(factor, parts={**factor.parts, "value": value})
                kept = kept & ~blanks(variable)[..., 0]
            elif variable.observed is not None and variable.family not in GAUSSIANS + SELECTORS:
                raise ModelError(f"{variable.name!r} has blanks and other factors read it, which no {factor.kind} may.")
            else:
                variables.append(variable)
        if factor.is_by_coordinate:
            factor = by_coordinate(factor)
            kept = kept[..., np.newaxis] & informative(factor)
        plates.append(plate_of(factor, kept))
    return variables, plates


def plate_of(factor: Factor, kept: Flags | None = None) -> Plate:
    return Plate(factor, Rows(factor.shape, factor.selector.variable.states if factor.selector else 1, kept))


def blanks(variable: Variable) -> Flags:
    """Which numbers of an observed variable are blank. The last axis runs over each element's numbers."""
    assert variable.observed is not None
    return np.isnan(variable.observed).reshape(*variable.shape, math.prod(variable.event))


def known_values(variable: Variable) -> tuple[Floats, Flags | None]:
    """A variable's observed values, with zero for each unknown, and which are observed."""
    if variable.observed is None:
        return np.zeros((variable.size, *variable.event)), None
    values = variable.observed.reshape(variable.size, *variable.event)
    return np.nan_to_num(values), ~np.isnan(values)


def informative(factor: Factor) -> Flags:
    """The elements that are not flat priors, open intervals or blank data."""
    parts, kept = factor.parts, np.array(True)
    if factor.kind == "gaussian" and not parts["precision"].terms:
        flat = parts["precision"].offset == 0
        if (flat.any(axis=-1) != flat.all(axis=-1)).any():
            raise ModelError(
                f"Some alternatives for {factor.name!r} are flat, so they cannot be weighed against the rest."
            )
        kept = ~flat[..., 0]
    elif "lower" in parts and not factor.data:
        kept = np.isfinite(parts["lower"].offset[..., 0]) | np.isfinite(parts["upper"].offset[..., 0])
    for role in factor.data:
        kept = kept & ~np.isnan(parts[role].offset[..., 0])
    return np.asarray(kept)


def by_coordinate(factor: Factor) -> Factor:
    """Vectors with independent coordinates, as a scalar factor for each."""
    parts = {role: part.coordinates() if part.event else part for role, part in factor.parts.items()}
    return replace(factor, kind="gaussian", shape=factor.shape + factor.parts["value"].event, parts=parts)


def _merged(variable: Variable, parts: list[tuple[Ints, Ints, Floats]]) -> Entries:
    _, rows, ids, weights = _without_zeros(Entries(variable, *map(np.concatenate, zip(*parts, strict=True))))
    keys = rows * (int(ids.max(initial=0)) + 1) + ids
    order = keys.argsort(kind="stable")
    keys, is_first = keys[order], np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    weights = weights[order] if is_first.all() else np.add.reduceat(weights[order], np.flatnonzero(is_first))
    return _without_zeros(Entries(variable, rows[order[is_first]], ids[order[is_first]], weights))


def _without_zeros(entries: Entries) -> Entries:
    if entries.weights.all():
        return entries
    kept = entries.weights != 0
    return Entries(entries.variable, entries.rows[kept], entries.ids[kept], entries.weights[kept])


def check_independent(name: str, entries: list[Entries], products: list[Term]) -> None:
    """Refuse a row that has one element in two of its terms, since their variances would not add."""
    uses = [(term.variable, np.where(term.weights != 0, term.ids, -1)) for term in products]
    uses += [
        (term.other, np.where(term.weights != 0, term.other_ids, -1))
        for term in products
        if isinstance(term.other, Variable)
    ]
    for place, (variable, ids) in enumerate(uses):
        repeats = [((ids == other_ids) & (ids >= 0)).any() for other, other_ids in uses[:place] if other is variable]
        repeats += [(ids[each.rows] == each.ids).any() for each in entries if each.variable is variable]
        if any(repeats):
            raise ModelError(
                f"{name} uses one element of {variable.name!r} in a product, and again in the same sum or product. "
                "Gather its terms into one, as in (a + b) @ w for a @ w + b @ w."
            )


def residual(factor: Factor) -> Expression:
    """The number that a factor over a sum of Gaussians depends on."""
    return factor.parts["value"] - factor.parts["mean"] if factor.variable else factor.parts["value"]
