"""Posteriors on a code without cycles, which are exact once the messages have crossed it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.apps.ldpc.slices import Bits, syndromes_of
from sumprod.formats.alist import BinaryMatrix
from sumprod.loopy.parity import Decoded, ParityDecoder
from sumprod.model import options
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import breadth_first, incidence_of


def is_forest(matrix: BinaryMatrix) -> bool:
    starts, members, length = matrix
    if len(members) >= length + len(starts):
        return False
    graph = Hypergraph(np.full(length, 2, np.int32), starts, members.astype(np.int32), np.arange(len(starts) - 1))
    return breadth_first(incidence_of(graph)).is_forest


def decoded_to_the_end(
    matrix: BinaryMatrix, ratios: NDArray[Any], syndromes: Bits | None, max_iterations: int, **settings: Any
) -> Decoded:
    """Sweep once for each check, which crosses any forest, even after the checks hold."""
    starts, members, length = matrix
    sweeps = min(options.count("max_iterations", max_iterations, 1), max(len(starts) - 1, 1))
    # No frame stops while it has an undecided bit, and one more bit, erased and in no check, stays so.
    decoder, padded = ParityDecoder(starts, members, length + 1, **settings), np.pad(ratios, ((0, 0), (0, 1)))
    bits, iterations, _, posteriors = decoder.decode(padded, syndromes, max_iterations=sweeps, posteriors=True)
    assert posteriors is not None
    bits, posteriors = bits[:, :-1].copy(), posteriors[:, :-1].copy()
    hold = syndromes_of(matrix, bits) == (0 if syndromes is None else syndromes)
    return Decoded(bits, iterations, hold.all(axis=1) & posteriors.all(axis=1), posteriors)
