"""Factors that list a number for each assignment of their scope."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, exp, frozen, log, starts_of
from sumprod.errors import ModelError

ROW_TOLERANCE = 0.02
_EPSILON = float(np.finfo(np.float64).eps)


class Tables(NamedTuple):
    """The numbers of a group of factors, exactly as they were given.

    `values` is read-only. Its first axis has a table for each factor, or one that all share.
    """

    values: Floats
    logs: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one table."""
        return self.values.shape[1:]

    def potentials(self) -> Floats:
        """The values as potentials. A log potential beyond the range of floats becomes 0 or `inf`."""
        return frozen(exp(self.values)) if self.logs else self.values

    def log_potentials(self) -> Floats:
        """The values as log potentials."""
        return self.values if self.logs else frozen(log(self.values))


def one_each(values: Floats, factors: int) -> Floats:
    """View a group's numbers with a table for each factor, also where they share one."""
    return values if len(values) == factors else np.broadcast_to(values, (factors, *values.shape[1:]))


def checked_tables(
    table: ArrayLike | None,
    log_table: ArrayLike | None,
    shape: tuple[int, ...],
    count: int | None,
    owner: str,
) -> Tables:
    """Copy and check a user's numbers for `count` factors, or for a lone factor if `count` is None."""
    if (table is None) == (log_table is None):
        raise ModelError(f"Give {owner} either table= or log_table=.")
    logs = table is None
    values = real_array(log_table if logs else table, f"The table of {owner}")
    if values.shape != shape and values.shape != (count, *shape):
        each = "" if count is None else f", or {(count, *shape)} for a table each"
        raise ModelError(f"The table of {owner} has shape {values.shape}, but its scope needs {shape}{each}.")
    check_potentials(values, logs, f"The table of {owner}")
    return Tables(frozen(values).reshape(-1, *shape), logs)


def real_array(numbers: ArrayLike | None, subject: str) -> Floats:
    """Copy a user's numbers as floats."""
    try:
        given = np.asarray(numbers)
        if given.dtype.kind == "c":
            raise TypeError("they are complex")
        return np.array(given, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"{subject} is not an array of real numbers: {error}.") from None


def check_potentials(values: Floats, logs: bool, subject: str) -> None:
    """Refuse NaN, `+inf` and negative potentials, and say where the first one is."""
    least = -np.inf if logs else 0.0
    if values.size and not (values.min() >= least and values.max() < np.inf):
        place = np.argwhere(np.atleast_1d(~((values >= least) & (values < np.inf))))[0]
        value = np.atleast_1d(values)[tuple(place)]
        fault = f"a negative entry, {value:g}," if value < 0 else f"the entry {value}"
        allowed = "Log potentials must be finite or -inf" if logs else "Potentials must be finite and not negative"
        raise ModelError(f"{subject} has {fault} at index {place.tolist()}. {allowed}.")


def rescale_rows(values: Floats, lengths: Ints, describe_row: Callable[[int], str]) -> Floats:
    """Make each row of non-negative numbers sum to one, or refuse a row that is more than 2% off.

    The rows, of the given lengths, lie end to end in `values`. A row that is right to rounding is left
    exactly as it is, so that writing a model and reading it again changes no number.
    """
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(values, starts_of(lengths)[:-1])
    errors = np.abs(sums - 1)
    is_right = errors <= _EPSILON * lengths
    if np.count_nonzero(is_right) == len(is_right):
        return values
    if errors.max() > ROW_TOLERANCE + 1e-12:
        row = int(np.argmax(errors > ROW_TOLERANCE + 1e-12))
        raise ModelError(f"The probabilities of {describe_row(row)} sum to {sums[row]:.6g}, not to 1.")
    sums[is_right] = 1.0
    return values / sums.repeat(lengths)
