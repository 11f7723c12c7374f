"""Refuses a model whose flat priors leave its posterior improper.

Independent beliefs cannot notice: where data fix only `a + b`, each of the two is well bounded given the other. So this
looks for a direction in which the Gaussian elements can move together and change no factor.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.errors import QueryError
from sumprod.variational.expressions import GAUSSIANS, Variable
from sumprod.variational.plates import Entries, Plate, known_values, residual

_PEELINGS, _STEPS = 10, 200
# Columns count as dependent where a move of size one changes the rows by less than this.
_ROUNDING = 1e-12


def check_proper(variables: Sequence[Variable], plates: Sequence[Plate]) -> None:
    gaussians = [variable for variable in variables if variable.family in GAUSSIANS]
    if not any(plate.factor.variable in gaussians and plate.rows.kept is not None for plate in plates):
        return
    starts = starts_of(np.array([variable.size * _width(variable) for variable in gaussians]))
    firsts, is_known = dict(zip(gaussians, starts, strict=False)), np.zeros(starts[-1], bool)
    for variable, first in firsts.items():
        if (known := known_values(variable)[1]) is not None:
            is_known[first : first + known.size] = known.ravel()
    random = np.random.default_rng(0)
    # Any one assignment of the choices that leaves an element free makes the whole posterior improper.
    for state in range(max(plate.rows.alternatives for plate in plates)):
        free = _free_element(_slopes(plates, firsts, state, random.uniform(1, 2, len(is_known))), is_known, random)
        if free is not None:
            variable = gaussians[np.searchsorted(starts, free, side="right") - 1]
            place = np.unravel_index(free - firsts[variable], variable.shape + variable.event)
            label = variable.name + (str(list(map(int, place))) if place else "")
            raise QueryError(
                f"The posterior of {variable.name!r} is not a distribution: with the flat priors, no factor bounds "
                f"{label}, or some sum that it is part of. Give those priors a finite sd, or fix one of the elements."
            )


def _width(variable: Variable) -> int:
    return variable.event[0] if variable.event else 1


def _slopes(plates: Sequence[Plate], firsts: Mapping[Variable, int], state: int, point: Floats) -> Any:
    """The derivative of each row's sum by each Gaussian number, at a point, where every choice takes one state."""
    from scipy import sparse

    blocks = []
    for plate in plates:
        if plate.factor.variable and plate.factor.kind not in GAUSSIANS:
            continue
        is_chosen, width = _chosen(plate, plates, state), (plate.factor.parts["value"].event or (1,))[0]
        block = sparse.csr_array((plate.rows.count * width, len(point)))
        for variable, rows, ids, weights in _entries(plate, firsts, point):
            block += sparse.csr_array((weights * is_chosen[rows // width], (rows, firsts[variable] + ids)), block.shape)
        blocks.append(block)
    return sparse.vstack(blocks, format="csr")


def _entries(plate: Plate, firsts: Mapping[Variable, int], point: Floats) -> Iterator[Entries]:
    def coordinates(ids: Ints, width: int) -> Ints:
        return (ids[:, np.newaxis] * width + np.arange(width)).ravel()

    value = residual(plate.factor)
    width = value.event[0] if value.event else 1
    for variable, rows, ids, weights in plate.rows.entries(value.terms):
        yield Entries(variable, coordinates(rows, width), coordinates(ids, width), np.repeat(weights, width))
    for variable, ids, weights, other, other_ids in plate.rows.products(value.terms):
        width = _width(variable)
        rows, weights = np.repeat(np.arange(len(ids)), width), np.repeat(weights, width)
        ours, theirs = coordinates(ids, width), coordinates(other_ids, width)
        if isinstance(other, Variable):
            yield Entries(variable, rows, ours, weights * point[firsts[other] + theirs])
            yield Entries(other, rows, theirs, weights * point[firsts[variable] + ours])
        elif isinstance(other, np.ndarray):
            yield Entries(variable, rows, ours, weights * other.ravel()[theirs])


def _chosen(plate: Plate, plates: Sequence[Plate], state: int) -> Flags:
    """The rows that count if each element of the selector takes this state, or a possible one where it cannot."""
    selector = plate.factor.selector
    if selector is None:
        return np.ones(plate.rows.count, bool)
    variable = selector.variable
    states = np.full(variable.size, state % variable.states)
    prior = next(each for each in plates if each.factor.variable is variable)
    (role,) = prior.factor.parts.keys() - {"value"}
    if len(prior.factor.unknowns) == 1:
        chances = prior.known(role)
        chances = chances if chances.ndim == 2 else np.stack([1 - chances, chances], axis=1)
        states = np.where(chances[:, state % variable.states] > 0, states, chances.argmax(axis=1))
    codes, known = known_values(variable)
    states = states if known is None else np.where(known, codes, states)
    return (states[plate.rows.each(selector.ids), np.newaxis] == np.arange(variable.states)).ravel()


def _free_element(matrix: Any, is_known: Flags, random: np.random.Generator) -> int | None:
    """A column that takes part in a null vector, if there is one."""
    from scipy import sparse

    columns = np.flatnonzero(~is_known)
    matrix = matrix[:, columns]
    matrix.eliminate_zeros()
    # A row with one entry fixes its element. Usual models end here.
    for _ in range(_PEELINGS):
        lengths, is_open = np.diff(matrix.indptr), np.ones(len(columns), bool)
        is_open[matrix[lengths == 1].indices] = False
        matrix, columns = matrix[lengths > 1][:, is_open], columns[is_open]
        if not len(columns):
            return None
    is_used = np.bincount(matrix.indices, minlength=len(columns)) > 0
    if not is_used.all():
        return int(columns[is_used.argmin()])
    matrix = matrix[np.diff(matrix.indptr) > 0]
    matrix = matrix @ sparse.diags_array(1 / abs(matrix).max(axis=0).toarray().ravel())
    matrix = sparse.diags_array(1 / abs(matrix).max(axis=1).toarray().ravel()) @ matrix
    direction = _null_vector(matrix, random.standard_normal(len(columns)))
    return None if direction is None else int(columns[np.abs(direction).argmax()])


def _null_vector(matrix: Any, direction: Floats) -> Floats | None:
    """Strip from a random direction all that the rows can see.

    Iteration does that quickly where elements are widely linked, and a sparse factorisation does where they are not.
    """
    from scipy import sparse
    from scipy.sparse.linalg import lsqr, splu

    def is_null(vector: Floats) -> bool:
        return bool(np.abs(matrix @ vector).max() < _ROUNDING * np.abs(vector).max())

    for _ in range(2):
        direction = direction - lsqr(matrix, matrix @ direction, atol=0, btol=0, conlim=0, iter_lim=_STEPS)[0]
        if np.abs(direction).max() < 1e-6:
            return None
        if is_null(direction):
            return direction
    # The normal equations would square the condition number, and this system does not.
    (height, width), small = matrix.shape, _ROUNDING / 10
    blocks = [[small * sparse.eye_array(height), matrix], [matrix.T, -small * sparse.eye_array(width)]]
    solve = splu(sparse.block_array(blocks, format="csc")).solve
    for _ in range(3):
        direction = solve(np.concatenate([np.zeros(height), direction / np.abs(direction).max()]))[height:]
    return direction if is_null(direction) else None
