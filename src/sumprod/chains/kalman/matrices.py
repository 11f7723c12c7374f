"""Checks on the matrices of a state-space model, and the form in which kernels take them."""

from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.chains.kalman.covariances import decompose_each
from sumprod.errors import ModelError
from sumprod.model.holders import as_reals, check_square

# How far a matrix of correlations may be from symmetric, and its eigenvalues below zero, through rounding.
_ROUNDING = 1e-9
_SINGULAR = 1e-12


class System(NamedTuple):
    """A model's numbers. Each stack has one matrix for all steps, or one for each. Nothing may write to them."""

    transitions: Floats
    process_covs: Floats
    observations: Floats
    observation_covs: Floats
    mean: Floats
    spread: Floats  # The first state's loadings, and then a row of weights.
    is_exact: bool  # Whether some combination of a step's readings has no noise.


def numbers(name: str, value: Any) -> Floats:
    """A copy of a user's array."""
    try:
        if value is None:
            raise TypeError
        return as_reals(value)
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be an array of real numbers, not {value!r:.80}.") from None


def matrix(name: str, value: Any, rows: int | None, columns: int | None) -> Floats:
    """A finite matrix, or a stack of them with one a step. A flat list is one row, or else one column."""
    array = numbers(name, value)
    given = array.shape
    if array.ndim < 2:
        is_column = columns == 1 or (columns is None and rows not in (None, 1))
        array = array.reshape((-1, 1) if is_column else (1, -1))
    if array.ndim > 3 or not array.size or (rows or array.shape[-2], columns or array.shape[-1]) != array.shape[-2:]:
        wanted = f"{rows or 'any'}, {columns or 'any'}"
        raise ModelError(f"{name} has shape {given}. It must be ({wanted}), or (steps, {wanted}) to vary with time.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ModelError(f"{name}{place} is {array[tuple(place)]}. It must be finite.")
    return array


def _square(name: str, value: Any, size: int) -> Floats:
    check_square(name, value)
    array = numbers(name, value)
    return np.diag(np.broadcast_to(array, size)) if array.shape in ((), (size,)) else array


def covariance(name: str, value: Any, size: int) -> tuple[Floats, bool]:
    """A covariance or a stack of them, and whether any is singular. A number or a flat list gives the diagonal."""
    cov = matrix(name, _square(name, value, size), size, size)
    stack = cov.reshape(-1, size, size)
    variances = stack.diagonal(0, 1, 2)

    def refuse(wrong: Any, fault: str) -> None:
        if wrong.any():
            step = f" at step {np.argwhere(wrong)[0, 0]:,}" * (cov.ndim == 3)
            raise ModelError(f"{name}{step} {fault}. A covariance must be symmetric and positive semidefinite.")

    refuse(variances < 0, "has a negative variance")
    if np.count_nonzero(stack) == np.count_nonzero(variances):
        return cov, bool(variances.min() < 1e-280)
    scales = np.sqrt(variances)[:, :, None] * np.sqrt(variances)[:, None, :]
    refuse(np.abs(stack - stack.mT) > _ROUNDING * scales, "is not symmetric")
    refuse(np.abs(stack) > (1 + _ROUNDING) * scales, "has a correlation beyond 1 or -1")
    least = np.linalg.eigvalsh(stack / np.where(scales > 0, scales, 1))[:, 0]
    refuse(least < -_ROUNDING, "has a negative eigenvalue")
    return np.where(cov == cov.mT, cov, cov / 2 + cov.mT / 2), bool(least.min() < _SINGULAR or variances.min() < 1e-280)


def initial_covariance(value: Any, size: int) -> tuple[Floats, Floats]:
    """The first state's covariance, in which an infinite variance marks a diffuse state, and its spread."""
    if isinstance(value, str) and value != "diffuse":
        raise ModelError(f"initial_cov is {value!r}. It must be a covariance, or 'diffuse'.")
    given = _square("initial_cov", np.inf if isinstance(value, str) else value, size)
    if given.shape != (size, size):
        raise ModelError(f"initial_cov has shape {given.shape}. It must be ({size}, {size}).")
    diffuse = np.flatnonzero(given.diagonal() == np.inf)
    given[diffuse, diffuse] = 0
    if given[diffuse].any() or given[:, diffuse].any():
        raise ModelError("In initial_cov, a state with an infinite variance must have zero covariance with the others.")
    cov = covariance("initial_cov", given, size)[0]
    loadings, weights = decomposed(cov[None])
    cov[diffuse, diffuse], weights[0, diffuse] = np.inf, -1
    return cov, np.concatenate([loadings[0], weights])


def decomposed(covs: Floats) -> tuple[Floats, Floats]:
    """The unit upper triangular loadings and the weights of each of a stack of covariances."""
    count, size, _ = covs.shape
    loadings, weights = covs.reshape(count, size * size).copy(), np.empty((count, size))
    decompose_each.sized(count * size**3)(loadings, weights)
    return loadings.reshape(covs.shape), weights


def stacked(matrices: Floats) -> Floats:
    return matrices if matrices.ndim == 3 else matrices[None]


def applied(matrices: Floats, vectors: Floats, starts: Any) -> Floats:
    """Multiply each row of sequences that lie end to end by its step's matrix. Steps past the stack take its last."""
    if matrices.ndim == 2 or len(matrices) == 1:
        return vectors @ stacked(matrices)[0].T
    steps = np.arange(len(vectors)) - np.repeat(starts[:-1], np.diff(starts))
    return np.einsum("tij,tj->ti", matrices[np.minimum(steps, len(matrices) - 1)], vectors)
