"""Factors that list a number for each assignment of their scope."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, exp, frozen, log
from sumprod.errors import ModelError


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
    try:
        given = np.asarray(log_table if logs else table)
        if given.dtype.kind == "c":
            raise TypeError("they are complex")
        values = np.array(given, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"The table of {owner} is not an array of real numbers: {error}.") from None
    if values.shape != shape and values.shape != (count, *shape):
        each = "" if count is None else f", or {(count, *shape)} for a table each"
        raise ModelError(f"The table of {owner} has shape {values.shape}, but its scope needs {shape}{each}.")
    check_potentials(values, logs, f"The table of {owner}")
    return Tables(frozen(values).reshape(-1, *shape), logs)


def check_potentials(values: Floats, logs: bool, subject: str) -> None:
    """Refuse NaN, `+inf` and negative potentials, and say where the first one is."""
    least = -np.inf if logs else 0.0
    if values.size and not (values.min() >= least and values.max() < np.inf):
        place = np.argwhere(np.atleast_1d(~((values >= least) & (values < np.inf))))[0]
        value = np.atleast_1d(values)[tuple(place)]
        fault = f"a negative entry, {value:g}," if value < 0 else f"the entry {value}"
        allowed = "Log potentials must be finite or -inf" if logs else "Potentials must be finite and not negative"
        raise ModelError(f"{subject} has {fault} at index {place.tolist()}. {allowed}.")
