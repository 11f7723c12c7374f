"""From a variable's messages to its belief."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.discrete import Categorical, Poisson
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian
from sumprod.algebra.families.positive import Dirichlet, Gamma, Wishart
from sumprod.errors import ImpossibleEvidenceError, QueryError
from sumprod.variational.expressions import SELECTORS, Variable
from sumprod.variational.plates import known_values
from sumprod.variational.sums import Message

_FAMILIES = {"gamma": Gamma, "wishart": Wishart, "beta": Dirichlet, "dirichlet": Dirichlet, "poisson": Poisson}


def total(messages: Iterable[Message]) -> Message:
    """Add messages. They are fresh arrays, or small ones that broadcast, so the largest takes the sum."""
    sums = []
    for largest, *rest in zip(*messages, strict=True):
        for part in rest:
            if part.size > largest.size:
                largest, part = part, largest
            if largest.flags.owndata and largest.flags.writeable and largest.dtype == float:
                largest += part
            else:
                largest = np.add(largest, part, dtype=float)
        sums.append(largest)
    return tuple(sums)


def standard_gaussian(variable: Variable) -> Gaussian:
    """Something to measure the first messages from."""
    values, known = known_values(variable)
    if not variable.event:
        return Gaussian(values, np.ones(variable.size), known)
    return VectorGaussian(values, np.tile(np.eye(variable.event[0]), (variable.size, 1, 1)), known)


def gaussian_belief(current: Gaussian, slope: Floats, precision: Floats) -> Gaussian:
    spread = type(current)(current.mean, precision, current.known)
    return spread.at(current.mean + spread.step(slope))


def belief_of(variable: Variable, message: Message, current: Any) -> Any:
    try:
        if isinstance(current, Gaussian):
            return gaussian_belief(current, *message)
        if variable.family in SELECTORS:
            return _categorical(variable, message[0])
        return _FAMILIES[variable.family](*message)
    except np.linalg.LinAlgError:
        raise improper(variable) from None


class ImproperError(QueryError):
    """A belief whose precision is singular, at least to rounding."""


def improper(variable: Variable) -> ImproperError:
    return ImproperError(
        f"The posterior of {variable.name!r} is not a distribution: nothing bounds some of its elements, or its "
        "numbers are too far apart in size. Give it a prior with a smaller sd, or rescale the data."
    )


def _categorical(variable: Variable, logs: Floats) -> Categorical:
    shape = (variable.states, variable.size)
    is_fresh = logs.shape == shape and logs.flags.c_contiguous and logs.flags.owndata
    logs = logs if is_fresh else np.array(np.broadcast_to(logs, shape), order="C")
    codes, known = known_values(variable)
    if known is not None:
        logs[:, known] = np.where(np.arange(variable.states)[:, np.newaxis] == codes[known], 0.0, -np.inf)
    belief = Categorical.from_logs(logs)
    if np.isnan(belief.entropy()):
        element = int(np.isnan(logs[0]).argmax())
        raise ImpossibleEvidenceError(f"No state of {variable.name!r} is possible, at element {element}.")
    return belief
