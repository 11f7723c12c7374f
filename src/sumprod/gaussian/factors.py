"""Linear factors and precision matrices: from what users give to checked arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.errors import ModelError
from sumprod.gaussian.rows import Rows, rows_of
from sumprod.model.holders import as_reals, check_square
from sumprod.model.variables import Variables

LOG_TWO_PI = math.log(2 * math.pi)
# The inverse of a symmetric matrix comes back from LAPACK about this far from symmetric, if it is ill-conditioned.
_ASYMMETRY = 1e-7
# Squares of weights must stay in the range of floats.
LARGEST_WEIGHT = 1e150


class LinearGroup(NamedTuple):
    """Factors of one shape, scaled so that their noise is standard. A first axis of length one is shared by all.

    The log of their product is log_scale - sum of |weights @ x - targets|^2 / 2, with x a scope's values end to end.
    """

    scopes: Ints  # (factors, arity)
    weights: Floats  # (factors or 1, rows, the scope's summed sizes)
    targets: Floats  # (factors or 1, rows)
    log_scale: float


class Quadratic(NamedTuple):
    """The factor exp(information @ x - x @ precision @ x / 2) over a model's first variables."""

    precision: Rows  # Symmetric, with rising columns and no zeros.
    diagonal: Floats
    information: Floats


def numbers(values: Any, subject: str) -> Floats:
    """A copy of some finite real numbers."""
    try:
        array = as_reals(values)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"{subject} must be real numbers, in an array whose rows are equally long.") from None
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ModelError(f"{subject} has {array[tuple(place)]}{f' at {place}' * bool(place)}. It must be finite.")
    return array


def linear_group(
    variables: Variables,
    scopes: Ints,
    coefficients: Sequence[ArrayLike],
    value: ArrayLike,
    spreads: dict[str, ArrayLike | None],
    bulk: bool,
) -> LinearGroup:
    """Check the factors `sum of coefficient @ variable = value + noise`. There must be at least one."""
    count, arity = scopes.shape
    names = [repr(variables[variable]) for variable in scopes[0, :4].tolist()] + ["..."] * (arity > 4)
    subject = f"the factor{'s that begin with the one' * bulk} on {', '.join(names)}"
    sizes = _sizes(variables, scopes, subject)
    if isinstance(coefficients, str) or not hasattr(coefficients, "__len__") or len(coefficients) != arity:
        raise ModelError(f"Give a list of {arity} coefficients for {subject}: one for each variable of a scope.")
    blocks = [
        _block(numbers(each, f"A coefficient of {subject}"), size, count if bulk else None, subject)
        for each, size in zip(coefficients, sizes, strict=True)
    ]
    rows, leading = blocks[0].shape[1], max(map(len, blocks))
    if any(block.shape[1] != rows for block in blocks):
        heights = [block.shape[1] for block in blocks]
        raise ModelError(f"The coefficients of {subject} give vectors of lengths {heights}, which cannot be added.")
    if leading > 1:
        blocks = [np.broadcast_to(block, (leading, *block.shape[1:])) for block in blocks]
    weights, targets = np.concatenate(blocks, axis=2), _entries(value, count, rows, f"The value of {subject}")
    given = {name: spread for name, spread in spreads.items() if spread is not None}
    if len(given) != 1:
        raise ModelError(f"Give the noise of {subject} as just one of sd=, variance=, precision= and cov=.")
    ((name, spread),) = given.items()
    with np.errstate(over="ignore", invalid="ignore"):
        if name == "cov":
            check_square("cov", spread)
            whitener = _whitener(numbers(spread, f"The cov of {subject}"), count, rows, subject)
            scales = whitener.diagonal(0, 1, 2)
            weights, targets = whitener @ weights, (whitener @ targets[..., np.newaxis])[..., 0]
        else:
            scales = _scales(name, _entries(spread, count, rows, f"The {name} of {subject}"), subject)
            weights, targets = weights * scales[..., np.newaxis], targets * scales
    if not (np.abs(weights).max() < LARGEST_WEIGHT and np.abs(targets).max() < LARGEST_WEIGHT):
        raise ModelError(f"A coefficient or value of {subject} is over 1e150 times its sd. Use other units.")
    log_scale = float(np.log(scales).sum()) * count / len(scales) - count * rows * LOG_TWO_PI / 2
    return LinearGroup(frozen(scopes.astype(np.int32)), frozen(weights), frozen(targets), log_scale)


def scope_sizes(variables: Variables, scope: Ints) -> list[int]:
    """The length of each variable of one scope."""
    return [variables.count_of(variable) for variable in scope.tolist()]


def _sizes(variables: Variables, scopes: Ints, subject: str) -> list[int]:
    ordered = np.sort(scopes, axis=1)
    for repeated in ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]][:1]:
        raise ModelError(f"{variables[int(repeated)]!r} is twice in one scope, in {subject}.")
    sizes = scope_sizes(variables, scopes[0])
    if len(scopes) > 1:
        for odd in scopes[variables.counts[scopes] != sizes][:1]:
            raise ModelError(f"{variables[int(odd)]!r} differs in size from the others in its column, in {subject}.")
    return sizes


def check_group(variables: Variables, group: LinearGroup) -> None:
    """Refuse a group that `linear_group` could not have made."""
    scopes, weights, targets, log_scale = group
    if not scopes.size or scopes.min() < 0 or scopes.max() >= len(variables):
        raise ModelError("A group of factors has no variables, or one that the model lacks.")
    width = sum(_sizes(variables, scopes, "a group of factors"))
    fits = weights.size and weights.shape[1:] == (targets.shape[1], width)
    if not (fits and {len(weights), len(targets)} <= {1, len(scopes)}):
        raise ModelError("The numbers of a group of factors do not fit its variables.")
    if not all(np.abs(each).max() < LARGEST_WEIGHT for each in (weights, targets, log_scale)):
        raise ModelError("A group of factors has a number that is not finite.")


def _block(coefficient: Floats, size: int, count: int | None, subject: str) -> Floats:
    """One variable's coefficients as (factors or 1, rows, size). `count` is None for a single factor."""
    shape = coefficient.shape
    if not shape:
        return coefficient * np.eye(size)[np.newaxis]
    if coefficient.size:
        if len(shape) == 1 and count is None and (size == 1 or shape == (size,)):
            return coefficient.reshape(1, -1, size)
        if shape == (count,) and size == 1:
            return coefficient.reshape(-1, 1, 1)
        if shape[-1] == size and (len(shape) == 2 or shape[:-2] == (count,)):
            return coefficient.reshape(-1, *shape[-2:])
    choices = f"a number or (rows, {size})" + (f", or ({count}, rows, {size})" if count else "")
    choices += f" or ({count},)" * bool(count and size == 1)
    raise ModelError(f"A coefficient of {subject} has shape {shape}. For a variable of size {size}, give {choices}.")


def _entries(values: ArrayLike, count: int, rows: int, subject: str) -> Floats:
    """A number for each row of each factor, as (factors or 1, rows)."""
    array = numbers(values, subject)
    shaped = array.reshape(-1, 1) if rows == 1 and array.ndim == 1 else np.atleast_2d(array)
    if shaped.ndim > 2 or len(shaped) not in (1, count) or shaped.shape[1] not in (1, rows):
        choices = ["a number", *[f"({rows},)"] * (rows > 1), *[f"({count},{f' {rows}' * (rows > 1)})"] * (count > 1)]
        advice = " A matrix of covariances goes in cov=." * (array.shape[-2:] == (rows, rows))
        raise ModelError(f"{subject} has shape {array.shape}. Give {' or '.join(choices)}.{advice}")
    return shaped if shaped.shape[1] == rows else shaped.repeat(rows, axis=1)


def _scales(name: str, spread: Floats, subject: str) -> Floats:
    """The reciprocal of each sd."""
    if spread.min() <= 0:
        raise ModelError(
            f"The {name} of {subject} has {spread.min()}. It must be above zero: a known value is evidence."
        )
    return 1 / spread if name == "sd" else np.sqrt(spread) if name == "precision" else 1 / np.sqrt(spread)


def _whitener(cov: Floats, count: int, rows: int, subject: str) -> Floats:
    """The inverse of each covariance's Cholesky factor, as (factors or 1, rows, rows)."""
    stack = cov.reshape(-1, 1, 1) if rows == 1 and cov.ndim < 2 else cov[np.newaxis] if cov.ndim == 2 else cov
    if stack.shape not in ((1, rows, rows), (count, rows, rows)):
        each = f", or ({count}, {rows}, {rows})" * (count > 1)
        raise ModelError(f"The cov of {subject} has shape {cov.shape}. Give ({rows}, {rows}){each}.")
    sd = np.sqrt(np.abs(stack.diagonal(0, 1, 2)))
    # A variance of zero is refused below.
    sd[sd == 0] = 1
    correlation = stack / sd[:, :, np.newaxis] / sd[:, np.newaxis]
    if not np.abs(correlation - correlation.mT).max() <= _ASYMMETRY:
        raise ModelError(f"The cov of {subject} is not symmetric.")
    correlation = (correlation + correlation.mT) / 2
    least = np.linalg.eigvalsh(correlation)[:, 0]
    if least.min() <= 4 * rows * np.finfo(float).eps:
        place = f", at factor {least.argmin()}" * (len(stack) > 1)
        raise ModelError(f"The cov of {subject} is not positive definite{place}.")
    return np.linalg.inv(np.linalg.cholesky(correlation)) / sd[:, np.newaxis]


def quadratic(precision: Any, information: ArrayLike | None) -> Quadratic:
    """Check a sparse or dense precision matrix, and its information vector."""
    from scipy import sparse

    matrix = precision if sparse.issparse(precision) else numbers(precision, "The precision")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind == "c":
        raise ModelError(f"The precision must be a square matrix of real numbers. Its shape is {matrix.shape}.")
    # Compressed columns are the rows of the transpose, which serves as well once it has proved symmetric.
    form, size = getattr(matrix, "format", None), matrix.shape[0]
    own = rows_of(matrix if form in ("csr", "csc") else sparse.csr_array(matrix, dtype=np.float64))
    if len(own.columns) and not 0 <= own.columns.min() <= own.columns.max() < size:
        raise ModelError(f"The precision has an entry outside its {size:,} rows and columns.")
    own, mirrored = _aligned(own, size)
    rows, columns = own.row_numbers(), own.columns
    values, opposite = (mirrored, own.values) if form == "csc" else (own.values, mirrored)
    if not np.isfinite(values).all():
        at = np.isfinite(values).argmin()
        raise ModelError(f"The precision has {values[at]} at [{rows[at]}, {columns[at]}]. It must be finite.")
    diagonal, on = np.zeros(size), np.flatnonzero(rows == columns)
    diagonal[rows[on]] = values[on]
    if not np.array_equal(values, opposite):
        root, values = np.sqrt(np.abs(diagonal)), values / 2
        for at in np.flatnonzero(np.abs(values - opposite / 2) > _ASYMMETRY / 2 * root[rows] * root[columns])[:1]:
            raise ModelError(
                f"The precision is not symmetric: it has {2 * values[at]} at [{rows[at]}, {columns[at]}] "
                f"and {opposite[at]} at [{columns[at]}, {rows[at]}]."
            )
        values += opposite / 2
    vector = np.zeros(size) if information is None else numbers(information, "The information vector")
    if vector.shape not in ((size,), (size, 1)):
        raise ModelError(f"The information vector has shape {vector.shape}, but the precision has {size:,} rows.")
    return Quadratic(own._replace(values=values).without_zeros(), diagonal, frozen(vector.ravel()))


def _aligned(matrix: Rows, size: int) -> tuple[Rows, Floats]:
    """The matrix with just one entry, in order, wherever it or its transpose has any. Then the transpose's values."""
    from scipy import sparse

    turned, may_repeat = matrix.transposed(size), (matrix.columns[1:] == matrix.columns[:-1]).any()
    if may_repeat or not all(map(np.array_equal, matrix[:2], turned[:2])):
        rows = matrix.row_numbers()
        places = np.append(rows, matrix.columns), np.append(matrix.columns, rows)
        matrix = rows_of(sparse.csr_array((np.append(matrix.values, np.zeros(len(rows))), places), (size, size)))
        turned = matrix.transposed(size)
    return matrix, turned.values
