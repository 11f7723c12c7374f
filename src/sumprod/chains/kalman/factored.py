"""Operations on a covariance that is held as loadings and weights, and is never itself updated.

A Gaussian vector is its mean plus `sources @ loadings`. The sources are independent, and each has a row of loadings
and a weight, which is its variance. So the covariance, `loadings.T @ diag(weights) @ loadings`, cannot be indefinite,
and small variances survive beside large ones.

A source with the weight -w is flat: its variance is w times a number that tends to infinity. Only the general form
meets those.
"""

import math

from sumprod.algebra.arrays import Floats
from sumprod.chains.kalman.rows import Form, add_row, copy, known, settled
from sumprod.runtime import at, helper, inline

# A variance below this has no finite inverse to spare, and counts as zero.
LEAST_VARIANCE = 1e-290
_ROUNDING = 2.0**-52
# A recursion's own rounding moves its entries by about this much at each step.
_REPEAT = 2.0**-47
# A pivot row with this share of the variance loses three digits in a reflection.
_LEAST_SHARE = 1e-6


@helper
def decompose(loadings: Floats, stride: int, weights: Floats, size: int) -> None:
    """Turn the upper triangle of a positive semidefinite matrix into unit upper triangular loadings, in place."""
    for row in range(size):
        weights[row] = loadings[at(row * stride + row)]
    for pivot in range(size):
        top = pivot * stride
        variance = loadings[at(top + pivot)]
        # What is left of a variance after so much cancellation is the rounding of a singular matrix.
        weights[pivot] = variance if variance > max(4 * size * _ROUNDING * weights[pivot], LEAST_VARIANCE) else 0.0
        scale = 1 / variance if weights[pivot] > 0 else 0.0
        for row in range(pivot + 1, size):
            slope = loadings[at(top + row)] * scale
            if slope != 0:
                for place in range(row, size):
                    loadings[at(row * stride + place)] -= slope * loadings[at(top + place)]
            loadings[at(top + row)], loadings[at(row * stride + pivot)] = slope, 0.0
        loadings[at(top + pivot)] = 1.0


@helper
def any_flat(weights: Floats) -> bool:
    least = 0.0
    for weight in weights:
        least = min(least, weight)
    return least < 0


@helper
def _isolate_flat(
    rows: Floats, weights: Floats, column: Floats, count: int, stride: int, width: int, tolerance: float
) -> int:
    """Make one flat source equal the quantity whose loadings are `column`, and give its row, or -1 if none loads it."""
    chosen, heaviest = -1, 0.0
    for row in range(count):
        if weights[row] * column[row] ** 2 < heaviest:
            chosen, heaviest = row, weights[row] * column[row] ** 2
    if chosen < 0:
        return chosen
    top = chosen * stride
    for place in range(width):
        rows[at(top + place)] /= column[chosen]
    weights[chosen] = heaviest
    for row in range(count):
        if row != chosen and weights[row] < 0 and column[row] != 0:
            merged = weights[chosen] + weights[row] * column[row] ** 2
            add_row(rows, row * stride, -column[row], rows, top, width, tolerance)
            add_row(rows, top, weights[row] * column[row] / merged, rows, row * stride, width, tolerance)
            weights[row] *= weights[chosen] / merged
            weights[chosen] = merged
    for row in range(count):
        if row != chosen and weights[row] >= 0:
            add_row(rows, row * stride, -column[row], rows, top, width, tolerance)
    return chosen


@helper
def _promote(
    pivot_row: Floats, own: float, rows: Floats, weights: Floats, column: Floats, count: int, stride: int, width: int
) -> float:
    """Swap a light pivot row with the heaviest row, and give its new weight.

    A reflection would leave the light row's part in the heavy one, as a small difference of large numbers.
    """
    chosen = 0
    for row in range(count):
        if column[row] * column[count + row] > column[chosen] * column[count + chosen]:
            chosen = row
    for place in range(width):
        entry = rows[at(chosen * stride + place)] / column[chosen]
        rows[at(chosen * stride + place)], pivot_row[at(place)] = pivot_row[at(place)], entry
    heaviest = column[chosen] * column[count + chosen]
    column[chosen], column[count + chosen], weights[chosen] = 1.0, own, own
    return heaviest


@inline
def absorb(
    form: Form,
    table: Floats,
    table_weights: Floats,
    rows: Floats,
    weights: Floats,
    column: Floats,
    count: int,
    stride: int,
    pivots: int,
    width: int,
    tolerance: float,
) -> None:
    """Fold `count` rows into a unit upper triangular table, by Householder reflections with weights.

    The two together keep their covariance. Afterwards the rows have zeros in their first `pivots` places, so what is
    left of them is the spread of the later quantities given the first ones.
    """
    for pivot in range(pivots):
        own = table_weights[at(pivot)]
        even, odd = own, 0.0
        for square in range(count // known(form, count)):
            for pair in range(known(form, count) // 2):
                row = square * form.size + 2 * pair
                upper, lower = rows[at(row * stride + pivot)], rows[at((row + 1) * stride + pivot)]
                heavy_upper, heavy_lower = weights[at(row)] * upper, weights[at(row + 1)] * lower
                column[at(row)], column[at(row + 1)] = upper, lower
                column[at(count + row)], column[at(count + row + 1)] = heavy_upper, heavy_lower
                even += heavy_upper * upper
                odd += heavy_lower * lower
        variance, top = even + odd, pivot * stride
        flat = -1 if form.size else _isolate_flat(rows, weights, column, count, stride, width, tolerance)
        if flat >= 0:
            for place in range(width):
                entry = rows[at(flat * stride + place)]
                rows[at(flat * stride + place)] = settled(table[at(top + place)], -entry, tolerance)
                table[at(top + place)] = entry
            table_weights[pivot], weights[flat] = weights[flat], own
        elif variance < LEAST_VARIANCE:
            for row in range(count):
                rows[at(row * stride + pivot)] = 0.0
        else:
            if 0 < own < _LEAST_SHARE * variance:
                own = _promote(table[at(top) :], own, rows, weights, column, count, stride, width)
            scale = 1 / variance
            cosine = math.sqrt(own * scale) if own > 0 else 0.0
            fresh = 1 / (1 + cosine) if own > 0 else 1.0
            shares = own, scale, fresh, cosine * fresh
            form.reflect(form, table[at(top) :], rows, column, count, stride, (pivot, width), shares, tolerance)
            table_weights[at(pivot)] = variance


@inline
def observe(
    form: Form,
    table: Floats,
    weights: Floats,
    column: Floats,
    gain: Floats,
    noise: float,
    size: int,
    width: int,
    tolerance: float,
) -> float:
    """Condition on one number, whose loadings are in `column`, by Bierman's update. Rows are `2 * size` long.

    It fills in the gain of each quantity, and gives the number's variance beforehand, as a weight.
    """
    size = known(form, size)
    flat = -1 if form.size else _isolate_flat(table, weights, column, size, 2 * size, width, tolerance)
    if flat >= 0:
        copy(gain, 0, table, 2 * size * flat, width)
        variance, weights[flat] = weights[flat], noise
        return variance
    variance, inverse = noise, 1 / noise if noise > 0 else 0.0
    for done in range(size):
        row = size - 1 - done
        loading = column[at(row)]
        heavy = weights[at(row)] * loading
        before, variance = variance, variance + heavy * loading
        column[at(row)], column[at(size + row)] = loading * inverse, heavy
        if form.size or variance >= LEAST_VARIANCE:
            inverse = 1 / variance
            weights[at(row)] *= before * inverse
    form.sweep(form, gain, table, column, inverse, size, width, tolerance)
    return 0.0 if variance < LEAST_VARIANCE else variance


@inline
def repeats(loadings: Floats, stride: int, weights: Floats, before: Floats, weights_before: Floats, size: int) -> bool:
    """Whether triangular loadings equal earlier ones to rounding, each quantity at its own conditional scale."""
    for row in range(size):
        if not abs(weights[at(row)] - weights_before[at(row)]) <= _REPEAT * weights[at(row)]:
            return False
    for row in range(size):
        for place in range(size):
            change = loadings[at(row * stride + place)] - before[at(row * size + place)]
            if weights[at(row)] * change * change > _REPEAT**2 * weights[at(place)]:
                return False
    return True


@inline
def expand(
    form: Form, cov: Floats, shown: int, loadings: Floats, weights: Floats, spare: Floats, square: Floats, size: int
) -> None:
    """Write out the covariance of the first `shown` quantities, exactly symmetric. Flat sources make it infinite."""
    size = known(form, size)
    for row in range(size):
        weight = max(weights[at(row)], 0.0)
        for place in range(size):
            spare[at(place * size + row)] = weight * loadings[at(row * size + place)]
    form.multiply(form, square, size, spare, size, loadings, size, 0.0)
    for row in range(shown):
        for place in range(row + 1):
            cov[at(row * shown + place)] = cov[at(place * shown + row)] = square[at(row * size + place)]
    if not form.size and any_flat(weights):
        _mark_infinite(cov, shown, loadings, weights, size)


@helper
def _mark_infinite(cov: Floats, shown: int, loadings: Floats, weights: Floats, size: int) -> None:
    for row in range(shown):
        for place in range(row + 1):
            total = 0.0
            for source in range(size):
                if weights[source] < 0:
                    term = -weights[source] * loadings[source * size + row] * loadings[source * size + place]
                    total = settled(total, term, 1e3 * _ROUNDING)
            if total != 0:
                cov[row * shown + place] = cov[place * shown + row] = math.copysign(math.inf, total)
