"""Takes out of a model the elements on which no data depend, such as an empty group or the next reading.

They sum to one, so they say nothing of their parents. An engine that took them in would still let them narrow those,
and would leave their parents' uncertainty out of theirs. So the run is on a smaller model, and `forecasts` adds them.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.variational import table
from sumprod.variational.expressions import Expression, Selector, Sparse, Term, Variable, elements
from sumprod.variational.model import Factor
from sumprod.variational.plates import blanks, by_coordinate, informative


class Split(NamedTuple):
    """A variable, as the elements that the run keeps and the declaration of the rest."""

    variable: Variable
    is_kept: Flags
    kept: Variable | None
    rest: Factor


def pruned(factors: Sequence[Factor], summed: Set[Variable]) -> tuple[list[Factor], list[Split]]:
    """The factors to run, and the variables that lost elements, parents first. `summed` is from `summed_out`."""
    is_read = {
        factor.variable: np.zeros(factor.variable.size, bool)
        for factor in factors
        if factor.variable and factor.variable not in summed and _can_forecast(factor)
    }
    if not is_read:
        return list(factors), []
    remaining, splits = [], []
    for factor in reversed(factors):
        variable, is_live = factor.variable, np.array(True)
        if variable is not None and variable in summed:
            is_live = informative(factor) & ~blanks(variable).all(axis=-1)
        elif variable is None or not factor.parts["value"].terms:
            is_live = informative(factor)
        elif variable in is_read:
            is_live = is_read[variable].reshape(variable.shape)
            if variable.observed is not None:
                is_live = is_live | ~blanks(variable).all(axis=-1)
            if not is_live.any():
                splits.append(Split(variable, is_live.ravel(), None, factor))
                continue
        _mark_reads(factor, is_live, is_read)
        if variable is not None and variable in is_read and not is_live.all():
            factor, rest = _part(factor, is_live), _part(factor, ~is_live)
            splits.append(Split(variable, is_live.ravel(), factor.variable, rest))
        # A factor with no live element may point at a variable that has gone.
        if is_live.any() and (0 not in factor.shape or (variable and factor.parts["value"].terms)):
            remaining.append(factor)
    by_variable = {split.variable: split for split in splits}
    return [_renumbered(factor, by_variable) for factor in reversed(remaining)], splits[::-1]


def _can_forecast(factor: Factor) -> bool:
    """Whether this declares unknowns, by a proper distribution that has unknown parents and a rule."""
    if not factor.parts["value"].terms or len(factor.unknowns) < 2 or factor.step is not None:
        return False
    precision = factor.parts.get("precision")
    if precision is not None and not precision.event and not precision.terms and not precision.offset.all():
        return False
    return table.find("vmp", by_coordinate(factor) if factor.is_by_coordinate else factor) is not None


def _mark_reads(factor: Factor, is_live: Flags, is_read: Mapping[Variable, Flags]) -> None:
    """Mark the elements that the live elements of a factor read."""
    if is_read.keys().isdisjoint(factor.unknowns):
        return
    is_live = np.broadcast_to(is_live, factor.shape)[..., np.newaxis]
    spread_is_live = is_live[..., np.newaxis] if factor.is_by_coordinate else is_live

    def mark(flags: Flags, ids: Ints, is_used: Flags) -> None:
        if not (is_used.size and is_used.all()):
            ids, is_used = np.broadcast_arrays(ids, is_used)
            ids = ids[is_used]
        flags[ids] = True

    if factor.selector and factor.selector.variable in is_read:
        mark(is_read[factor.selector.variable], factor.selector.ids, spread_is_live)
    for role, part in factor.parts.items():
        is_used = spread_is_live if role == "precision" else is_live
        for term in part.terms:
            if isinstance(term.other, Variable) and term.other in is_read:
                mark(is_read[term.other], term.other_ids, is_used)
            if term.variable not in is_read or term.variable is factor.variable:
                continue
            if isinstance(term.other, Sparse):
                rows = np.zeros(len(term.other.starts) - 1, bool)
                mark(rows, term.ids, is_used & (term.weights != 0))
                is_entry = np.repeat(rows, np.diff(term.other.starts)) & (term.other.weights != 0)
                mark(is_read[term.variable], term.other.ids, is_entry)
            else:
                mark(is_read[term.variable], term.ids, is_used & (term.weights != 0) if term.other is None else is_used)


def _part(factor: Factor, is_chosen: Flags) -> Factor:
    """The declaration of some of a variable's elements, as a variable of their own."""
    whole = factor.variable
    assert whole
    observed = None if whole.observed is None else whole.observed[is_chosen]
    variable = replace(whole, shape=(int(is_chosen.sum()),), observed=observed)
    wide = factor.shape + whole.event if factor.is_by_coordinate else factor.shape
    parts = {
        role: replace(part, shape=wide if role == "precision" else factor.shape)[is_chosen]
        for role, part in factor.parts.items()
    }
    selector = Expression(wide, (), np.zeros(1), (), factor.selector)[is_chosen].selector
    parts["value"] = elements(variable)
    return replace(factor, shape=variable.shape, parts=parts, selector=selector, variable=variable)


def _renumbered(factor: Factor, splits: Mapping[Variable, Split]) -> Factor:
    """Point at the kept elements. The others become -1, which only rows left out and weights of zero hold."""
    if splits.keys().isdisjoint(factor.unknowns):
        return factor

    def moved(variable: Variable, ids: Ints) -> tuple[Variable, Ints]:
        if variable not in splits:
            return variable, ids
        _, is_kept, kept, _ = splits[variable]
        assert kept
        return kept, np.where(is_kept, np.cumsum(is_kept) - 1, -1)[ids]

    def term_of(term: Term) -> Term:
        if isinstance(term.other, Sparse):
            variable, ids = moved(term.variable, term.other.ids)
            return term._replace(variable=variable, other=term.other._replace(ids=ids))
        other = moved(term.other, term.other_ids) if isinstance(term.other, Variable) else term[3:]
        return Term(*moved(term.variable, term.ids), term.weights, *other)

    def part_of(part: Expression) -> Expression:
        terms = (term for term in part.terms if term.variable not in splits or splits[term.variable].kept)
        return replace(
            part, terms=tuple(map(term_of, terms)), selector=part.selector and Selector(*moved(*part.selector))
        )

    parts = {role: part_of(part) for role, part in factor.parts.items()}
    return replace(factor, parts=parts, selector=factor.selector and Selector(*moved(*factor.selector)))
