"""Moving many Gaussian means at once, where the bound is quadratic in them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.variational.expressions import GAUSSIANS, Variable
from sumprod.variational.sums import Message
from sumprod.variational.vmp.rules import Messenger

_STEPS = 200
_GAIN = 1e-16
# A quadratic's curvature is the same at any distance, and a long probe keeps a difference of slopes clear of rounding.
_PROBE_SDS = 1e6

Arrays = Mapping[Variable, Floats]


def meeting(variables: Sequence[Variable], rules: Sequence[Messenger]) -> list[Variable]:
    """The Gaussian variables that share a factor with another, and have only factors that are quadratic."""
    linear = {variable for variable in variables if variable.family in GAUSSIANS}
    linear -= {variable for rule in rules if rule.curved or rule.multiplied for variable in rule.unknowns}
    groups = (linear.intersection(rule.unknowns) for rule in rules)
    shared = {variable for group in groups if len(group) > 1 for variable in group}
    return [variable for variable in variables if variable in shared]


def solve_means(beliefs: dict[Variable, Any], slopes: Arrays, message: Callable[[Variable], Message]) -> None:
    """Climb by conjugate gradients from means at which the bound has these slopes. `message` reads `beliefs`."""
    means = {variable: beliefs[variable].mean for variable in slopes}

    def place(found: Arrays) -> None:
        beliefs.update({variable: beliefs[variable].at(mean) for variable, mean in found.items()})

    def steps() -> Arrays:
        return {variable: beliefs[variable].step(slope) for variable, slope in slopes.items()}

    direction, count = steps(), sum(mean.size for mean in means.values())
    first = size = _dot(slopes, direction)
    for _ in range(_STEPS):
        if size <= _GAIN * max(first, 1e-4):
            break
        reach = _PROBE_SDS * math.sqrt(max(count / size, 1.0))
        place(_plus(means, reach, direction))
        bend = {variable: (slope - message(variable)[0]) / reach for variable, slope in slopes.items()}
        curvature = _dot(direction, bend)
        if curvature <= 0:
            break
        length = _dot(slopes, direction) / curvature
        means, slopes = _plus(means, length, direction), _plus(slopes, -length, bend)
        step = steps()
        before, size = size, _dot(slopes, step)
        direction = _plus(step, size / before, direction)
    place(means)


def _dot(left: Arrays, right: Arrays) -> float:
    return sum(float(np.vdot(left[variable], right[variable])) for variable in left)


def _plus(start: Arrays, length: float, direction: Arrays) -> dict[Variable, Floats]:
    return {variable: start[variable] + length * direction[variable] for variable in start}
