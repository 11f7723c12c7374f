"""Reading and checking what users hand to `Model`."""

import numbers as number_types
from dataclasses import replace
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError
from sumprod.variational.expressions import Expression, Shape, constant, expression, numbers, require

_ROW_SLACK = 0.02


def plate_shape(name: str, shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(size, number_types.Integral) and int(size) >= 0 for size in sizes):
        raise ModelError(f"The shape of {name!r} is {shape!r}. It must be a whole number, or a tuple of them.")
    return tuple(map(int, sizes))


def parameter(subject: str, value: Any, axes: int = 0) -> Expression:
    """An expression whose elements have this many axes. Constants give up their last axes for that."""
    if not isinstance(value, Expression):
        value = constant(numbers(value, subject))
    if axes and not value.event and not value.terms and len(value.shape) >= axes:
        shape, event, selector = value.shape[:-axes], value.shape[-axes:], value.selector
        offset = np.broadcast_to(value.offset, np.broadcast_shapes(value.offset.shape, (*event, 1)))
        if selector:
            ids = selector.ids.reshape((1,) * (axes + 1 - selector.ids.ndim) + selector.ids.shape)
            if ids.shape[-1 - axes :] != (1,) * (axes + 1):
                raise ModelError(f"{subject} must choose whole vectors or matrices, not their entries.")
            selector = selector._replace(ids=ids.reshape(ids.shape[:-axes]))
        value = Expression(shape, event, np.moveaxis(offset, -1, -1 - axes), (), selector)
    if len(value.event) != axes:
        raise ModelError(f"{subject} must hold {('numbers', 'vectors', 'matrices')[axes]}, and {value} does not.")
    return value


def positive(subject: str, value: Any, or_zero: bool = False) -> Expression:
    found = parameter(subject, value)
    for part in [term.weights for term in found.terms] or [found.offset]:
        values = part[..., 0] if part.shape[-1] == 1 else part
        require(values >= 0 if or_zero else values > 0, values, subject, "from 0 up" if or_zero else "above 0")
    return found


def precision_of(name: str, sd: Any, variance: Any, precision: Any) -> Expression:
    """The one spread that was given, as a precision. Zero stands for a flat prior."""
    role, value = one_spread(name, sd, variance, precision)
    subject = f"The {role} of {name!r}"
    if role == "precision":
        return positive(subject, value, or_zero=not (isinstance(value, Expression) and value.terms))
    if isinstance(value, Expression) and value.terms:
        raise ModelError(f"{subject} must be known numbers. Give an unknown spread as precision=, from Model.gamma.")
    if not isinstance(value, Expression):
        value = constant(numbers(value, subject, finite=False))
    spread = positive(subject, value)
    with np.errstate(over="ignore"):
        precisions = spread.offset ** (-2 if role == "sd" else -1)
    require(np.isfinite(precisions), spread.offset, subject, "large enough to invert")
    return replace(spread, offset=precisions)


def one_spread(name: str, sd: Any, variance: Any, precision: Any) -> tuple[str, Any]:
    given = [pair for pair in (("sd", sd), ("variance", variance), ("precision", precision)) if pair[1] is not None]
    if len(given) != 1:
        raise ModelError(f"{name!r} needs exactly one of sd=, variance= and precision=, and has {len(given)}.")
    return given[0]


def definite(subject: str, value: Any, inverted: bool = False) -> Expression:
    """Positive definite matrices, or a multiple of a Wishart variable."""
    found = parameter(subject, value, 2)
    if found.terms:
        if inverted:
            raise ModelError(f"{subject} must be known numbers. Give an unknown spread as precision=.")
        require(found.terms[0].weights > 0, found.terms[0].weights, f"{subject}'s multiplier", "above 0")
        return found
    matrices, turned = found.offset, np.swapaxes(found.offset, -1, -2)
    try:
        np.linalg.cholesky(matrices)
        scales = np.sqrt(np.diagonal(matrices, 0, -2, -1))
        is_valid = bool((np.abs(matrices - turned) <= 1e-8 * scales[..., :, None] * scales[..., None, :]).all())
    except np.linalg.LinAlgError:
        is_valid = False
    if not is_valid:
        raise ModelError(f"{subject} must be square, symmetric and positive definite.")
    matrices = np.linalg.inv(matrices).astype(float) if inverted else matrices
    return replace(found, offset=(matrices + np.swapaxes(matrices, -1, -2)) / 2)


def distribution(subject: str, value: Any) -> Expression:
    """Rows of probabilities, or a Dirichlet variable."""
    found = parameter(subject, value, 1)
    if found.terms:
        return unscaled(subject, found)
    sums = found.offset.sum(axis=-1)
    require(found.offset >= 0, found.offset, subject, "from 0 up")
    require(np.abs(sums - 1) <= _ROW_SLACK, sums, f"The sum of {subject[0].lower()}{subject[1:]}", "1")
    return replace(found, offset=found.offset / sums[..., np.newaxis])


def chance(subject: str, value: Any) -> Expression:
    found = parameter(subject, value)
    require((found.offset >= 0) & (found.offset <= 1), found.offset, subject, "from 0 to 1")
    return unscaled(subject, found)


def unscaled(subject: str, found: Expression) -> Expression:
    if any((term.weights != 1).any() for term in found.terms):
        raise ModelError(f"{subject} can be a variable, but not a multiple of one.")
    return found


def readings(name: str, family: str, observed: Any, event: Shape, states: int) -> Floats:
    """Observed values, which must be ones that the family can take, or blank."""
    subject = f"The observed value of {name!r}"
    values = numbers(observed, subject, finite=False)
    if values.shape[values.ndim - len(event) :] != event:
        raise ModelError(f"{subject} has shape {values.shape}, which must end in {event}.")
    blank, whole = np.isnan(values), values == np.floor(values)
    require(~np.isinf(values), values, subject, "finite or blank")
    if states:
        require(blank | (whole & (values >= 0) & (values < states)), values, subject, f"a state from 0 to {states - 1}")
    elif family == "poisson":
        require(blank | (whole & (values >= 0)), values, subject, "a whole number from 0 up")
    elif family == "gamma":
        require(blank | (values > 0), values, subject, "above 0")
    return values


def linear(name: str, value: Any) -> Expression:
    return parameter(f"The value in {name!r}", expression(value, subject=f"The value in {name!r}"))
