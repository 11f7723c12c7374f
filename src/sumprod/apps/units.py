"""The units in which the ready-made models' priors hold."""

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import EvidenceError

_LARGEST = 1e150


def units(columns: Floats, subject: str) -> tuple[Floats, Floats]:
    """The mean and the sd of each row of an array that may have blanks. A constant gets an sd of one."""
    with np.errstate(all="ignore"):
        highest = np.nanmax(columns, axis=1)
        is_constant = highest == np.nanmin(columns, axis=1)
        # The mean of a large constant can miss it by far more than one.
        centre = np.where(is_constant, highest, np.nanmean(columns, axis=1))
        scale = np.where(is_constant, 1.0, np.nanstd(columns, axis=1))
    if not ((scale > 1 / _LARGEST) & (scale < _LARGEST) & np.isfinite(centre)).all():
        raise EvidenceError(f"The sd of the {subject} must be from {1 / _LARGEST:g} to {_LARGEST:g}. Rescale them.")
    return centre, scale
