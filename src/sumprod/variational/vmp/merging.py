"""Proposals to merge two states of a variable that chooses.

When two components share one cluster, ascent starves one of them only over thousands of iterations, and more the more
data there are. A merge goes there at once.
"""

from collections.abc import Iterator

import numpy as np

from sumprod.algebra.families.discrete import Categorical

_LEAST_OVERLAP = 0.05


def merges(belief: Categorical) -> Iterator[Categorical]:
    """The belief with each of the pairs of states that overlap most made one. Its entropy is not worked out."""
    products = belief.probabilities @ belief.probabilities.T
    sizes = np.where(belief.counts > 0.5, np.sqrt(np.diagonal(products)), np.inf)
    overlaps = np.triu(products / np.outer(sizes, sizes), 1)
    for pair in np.argsort(-overlaps, axis=None, kind="stable")[: len(overlaps)]:
        kept, emptied = divmod(int(pair), len(overlaps))
        if overlaps[kept, emptied] > _LEAST_OVERLAP:
            probabilities = belief.probabilities.copy()
            probabilities[kept] += probabilities[emptied]
            probabilities[emptied] = 0
            yield Categorical(probabilities, np.nan)
