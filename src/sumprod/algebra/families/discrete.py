"""Plates of categorical and Poisson distributions. A Bernoulli is a categorical over two states."""

import functools
import math

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.elementary import DOUBLE
from sumprod.runtime import kernel
from sumprod.runtime.threads import for_each

_LANES = 512
_CELLS_A_CALL = 1 << 17
_exp, _log = DOUBLE.exp, DOUBLE.log


class Categorical:
    """`probabilities` has shape (states, elements), so that loops run along the plate."""

    def __init__(self, probabilities: Floats, entropy: float) -> None:
        self.probabilities, self._entropy = probabilities, entropy

    @classmethod
    def from_logs(cls, logs: Floats) -> "Categorical":
        """Normalise in place. The entropy is NaN if some element has no possible state."""
        states, size = logs.shape
        width = max(_CELLS_A_CALL // states, _LANES)
        entropies, run = np.empty(size), _normalise.sized(3 * logs.size)
        for_each(
            lambda start: run(logs, start, min(start + width, size), entropies, np.empty((2, _LANES))),
            range(0, size, width),
        )
        return cls(logs, float(entropies.sum()))

    @classmethod
    def certain(cls, codes: Ints, states: int) -> "Categorical":
        return cls((np.arange(states)[:, np.newaxis] == codes).astype(float), 0.0)

    @functools.cached_property
    def counts(self) -> Floats:
        return self.probabilities.sum(axis=1)

    def entropy(self) -> float:
        return self._entropy


class Poisson:
    """A message adds to `log_rate`. The entropy leaves out E[log k!], which the variable's own factor cancels."""

    def __init__(self, log_rate: Floats) -> None:
        self.log_rate, self.mean = log_rate, np.exp(log_rate)

    def entropy(self) -> float:
        return float(np.sum(self.mean - weighted(self.mean, self.log_rate)))


def weighted(weights: Floats, logs: Floats) -> Floats:
    """A product in which a weight of zero cancels a log of `-inf`."""
    return weights * np.where(weights == 0, 0.0, logs)


@kernel
def _normalise(logs: Floats, first: int, last: int, entropies: Floats, scratch: Floats) -> None:
    """Turn columns of logs into probabilities, and find their entropies: log total - E[log - peak]."""
    for start in range(first, last, _LANES):
        stop = min(start + _LANES, last)
        peak, total, entropy = scratch[0], scratch[1], entropies[start:stop]
        for lane in range(entropy.size):
            peak[lane], total[lane], entropy[lane] = -math.inf, 0.0, 0.0
        for state in range(logs.shape[0]):
            row = logs[state, start:stop]
            for lane in range(row.size):
                peak[lane] = row[lane] if row[lane] > peak[lane] else peak[lane]
        for state in range(logs.shape[0]):
            row = logs[state, start:stop]
            for lane in range(row.size):
                below = row[lane] - peak[lane]
                weight = _exp(below)
                row[lane] = weight
                total[lane] += weight
                entropy[lane] -= weight * (below if weight > 0 else 0.0)
        for lane in range(entropy.size):
            entropy[lane] = entropy[lane] / total[lane] + _log(total[lane])
            total[lane] = 1 / total[lane]
        for state in range(logs.shape[0]):
            row = logs[state, start:stop]
            for lane in range(row.size):
                row[lane] *= total[lane]
