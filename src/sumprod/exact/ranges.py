"""Keeping numbers inside the range of floats.

Each tensor of a scaled semiring carries bounds on the binary exponents of its non-zero entries. The bounds
of a product follow from those of its factors, at no cost for each cell. Only when they near the end of
the range are the tensors measured and scaled. If they still do not fit, the run is redone in logs, so no
entry is ever lost to underflow.
"""

import math

import numpy as np

from sumprod.algebra.arrays import Floats, Records
from sumprod.algebra.semirings import Semiring
from sumprod.runtime import helper, inline

BOUNDS = np.dtype([("low", np.int16), ("high", np.int16)])

# Non-zero entries lie in [2 ** low, 2 ** high]. A sum may add as many bits as a table's size has.
_LOWEST, _HIGHEST = -1000, 940
_CENTRED_ENOUGH = 30


@inline
def product_fits(bounds: Records, one: int, other: int) -> bool:
    return (
        bounds[one]["low"] + bounds[other]["low"] >= _LOWEST and bounds[one]["high"] + bounds[other]["high"] <= _HIGHEST
    )


@inline
def bound_product(bounds: Records, target: int, one: int, other: int, terms: int) -> None:
    """Bound sums of `terms` products."""
    high = int(bounds[one]["high"] + bounds[other]["high"])
    while terms > 1:
        high, terms = high + 2, (terms + 3) >> 2
    bounds[target]["low"], bounds[target]["high"] = bounds[one]["low"] + bounds[other]["low"], high


@helper
def centre(semiring: Semiring, values: Floats, lanes: int, bounds: Records, slot: int, taken: Floats) -> None:
    """Bring each lane of a tensor to the middle of the range, and add what was taken out to `taken`.

    That is a binary exponent for a scaled semiring, and a log for a shifted one.
    """
    lowest = highest = 0
    for lane in range(lanes):
        least, greatest = math.inf, semiring.zero
        for cell in range(lane, len(values), lanes):
            value = values[cell]
            greatest = value if value > greatest else greatest
            least = value if semiring.zero < value < least else least
        if greatest == semiring.zero:
            continue
        change = -greatest
        if semiring.scaled:
            low, high = math.frexp(least)[1] - 1, math.frexp(greatest)[1]
            # Scaling by a power of two is exact.
            shift = max((low + high) // 2, _LOWEST) if abs(low + high) > 2 * _CENTRED_ENOUGH else 0
            lowest, highest = min(lowest, low - shift), max(highest, high - shift)
            taken[lane] += shift
            change = 2.0 ** float(-shift) if shift else 1.0
        else:
            taken[lane] += greatest
        if change != semiring.one:
            for cell in range(lane, len(values), lanes):
                values[cell] = semiring.times(values[cell], change)
    bounds[slot]["low"], bounds[slot]["high"] = lowest, highest
