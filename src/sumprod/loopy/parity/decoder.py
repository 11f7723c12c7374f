"""Options, arrays and threads for a stream of frames."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Flags, Floats, Ints, aligned_empty
from sumprod.errors import EvidenceError, QueryError
from sumprod.loopy.parity.rule import Lanes, ParityRule, parity_rule
from sumprod.loopy.parity.stream import IDLE, Checks, Frames, Seats, advance, first_nan
from sumprod.model import options
from sumprod.runtime import progress
from sumprod.runtime.threads import for_each, thread_count
from sumprod.structure.hypergraph import Hypergraph
from sumprod.structure.incidence import breadth_first, incidence_of

DEFAULT_SCALE = 0.8
_VECTOR_BYTES = 64
# Fewer frames than this go one at a time, since idle lanes cost memory traffic.
_FEWEST_SIDE_BY_SIDE = 3
# In updates of an edge: the least that is worth a thread, the most for one share of frames, and for one call.
_LEAST_SHARED, _MOST_A_SHARE, _MOST_A_CALL = 300_000, 60_000_000, 100_000_000


class Decoded(NamedTuple):
    """A row, or an entry, for each frame."""

    bits: NDArray[Any]
    iterations: Ints
    success: Flags  # Every check holds, and no bit is undecided.
    ratios: Floats | None  # The posterior log ratios, if they were asked for.


class ParityDecoder:
    """Decodes frames on a graph in which check c is over the bits `members[starts[c]:starts[c + 1]]`.

    A frame's result does not depend on the other frames, or on the number of threads.

    Parameters
    ----------
    size
        The number of bits.
    rule
        "min-sum" or "sum-product".
    schedule
        "layered" takes the checks in turn, each with the latest beliefs. "flooding" updates all at once.
    scale, offset
        For min-sum: each message is scaled, and then moved towards zero. The scale is 0.8 if neither is given.

    Examples
    --------
    >>> decoder = ParityDecoder(np.array([0, 2, 4]), np.array([0, 1, 1, 2]), 3)
    >>> decoder.decode(np.array([[-3.0, 1.0, -2.0]])).bits.tolist()
    [[1, 1, 1]]
    """

    def __init__(
        self,
        starts: Ints,
        members: Ints,
        size: int,
        *,
        rule: str = "min-sum",
        schedule: str = "layered",
        scale: float | None = None,
        offset: float = 0.0,
        precision: str = "float32",
    ) -> None:
        self.checks, self.size = Checks(np.array(starts, np.int64), np.array(members, np.uint32)), size
        self._widest = int(np.diff(self.checks.starts).max(initial=0))
        sums = options.choice("rule", rule, ("min-sum", "sum-product")) == "sum-product"
        layered = options.choice("schedule", schedule, ("layered", "flooding")) == "layered"
        precision = options.checked_precision(precision)
        self._alone = parity_rule(sums, layered, 1, precision)
        self._side_by_side = parity_rule(sums, layered, _VECTOR_BYTES // np.dtype(precision).itemsize, precision)
        offset = options.number("offset", offset, 0, 1e30, "from 0 up")
        if scale is None:
            scale = 1.0 if sums or offset else DEFAULT_SCALE
        scale = options.number("scale", scale, math.ulp(0), 1, "above 0, up to 1")
        if sums and (scale != 1 or offset):
            raise QueryError("scale and offset correct min-sum. Sum-product takes neither.")
        self._scale, self._offset = self._alone.real(scale), self._alone.real(offset)

    def decode(
        self,
        ratios: NDArray[Any],
        syndromes: NDArray[Any] | None = None,
        *,
        max_iterations: int = 50,
        posteriors: bool = False,
    ) -> Decoded:
        """Decode log ratios of shape (frames, size), which are positive for bit 0.

        With `syndromes`, of shape (frames, checks), each check is to sum to its entry, and the frames may
        share one row of ratios. For `posteriors` by sum-product on a forest, a frame goes on after its checks hold,
        until they are exact.
        """
        most = min(options.count("max_iterations", max_iterations, 1), 1 << 30)
        # A sweep for each check crosses any forest.
        is_exact = posteriors and self._alone.sums and self._is_forest
        limits = (min(len(self.checks.starts) - 1, most) if is_exact else 1, most)
        ratios = ratios[np.newaxis] if ratios.ndim == 1 else ratios
        count, checks = len(ratios if syndromes is None else syndromes), len(self.checks.starts) - 1
        syndromes = np.require(np.empty((0, checks)) if syndromes is None else syndromes, np.uint8, ["C", "W"])
        if ratios.shape not in ((count, self.size), (1, self.size)) or syndromes.shape[1:] != (checks,):
            raise EvidenceError(f"Each frame needs {self.size:,} ratios, and any syndrome {checks:,} bits.")
        frames = Frames(
            ratios,
            syndromes,
            np.empty((count, self.size), np.uint8),
            np.empty((count * posteriors, self.size), self._alone.real),
            np.zeros(count, np.int64),
            np.zeros(count, bool),
        )
        work = count * (len(self.checks.members) + self.size)
        shares = max(min(thread_count(), work // _LEAST_SHARED), math.ceil(work / _MOST_A_SHARE)) if count > 1 else 1
        if shares <= 1:
            self._decode_share(frames, 0, count, limits)
        else:
            shares = min(-(-shares // thread_count()) * thread_count() if shares > thread_count() else shares, count)

            def decode_share(share: int) -> None:
                self._decode_share(frames, count * share // shares, count * (share + 1) // shares, limits)
                progress.report("Decoding", (share + 1) / shares)

            for_each(decode_share, range(shares))
        return Decoded(frames.bits, frames.iterations, frames.success, frames.posteriors if posteriors else None)

    @functools.cached_property
    def _is_forest(self) -> bool:
        starts, members = self.checks
        if len(members) >= self.size + len(starts):
            return False
        sizes, numbers = np.full(self.size, 2, np.int32), np.arange(len(starts) - 1)
        return breadth_first(incidence_of(Hypergraph(sizes, starts, members.astype(np.int32), numbers))).is_forest

    def _decode_share(self, frames: Frames, start: int, stop: int, limits: tuple[int, int]) -> None:
        ratios = frames.ratios
        if ratios.dtype not in (np.float32, np.float64) or not (ratios.flags.c_contiguous and ratios.flags.writeable):
            ratios = np.array(ratios[start:stop] if len(ratios) > 1 else ratios, float, order="C")
        elif len(ratios) > 1:
            ratios = ratios[start:stop]
        row = first_nan.sized(ratios.size / 4)(ratios)
        if row >= 0:
            raise EvidenceError(
                f"The ratio of bit {np.isnan(ratios[row]).argmax()} in frame {start + row} is NaN. "
                "An erased bit has the ratio 0."
            )
        share = Frames._make([ratios, *(rows[start:stop] for rows in frames[1:])])
        rule = self._side_by_side if stop - start >= _FEWEST_SIDE_BY_SIDE else self._alone
        seats = Seats(
            np.array([*[IDLE] * rule.width, 0, stop - start]),
            np.empty(self.size, np.uint16),
            np.zeros(len(self.checks.starts) - 1, np.uint16),
        )
        lanes, edges = self._lanes(rule), len(self.checks.members) + self.size
        run, sweeps = advance.sized(300.0 * edges * (stop - start)), 1 + _MOST_A_CALL // (rule.width * edges + 1)
        while not run(rule, self.checks, lanes, seats, share, self._scale, self._offset, limits, sweeps):
            pass

    def _lanes(self, rule: ParityRule) -> Lanes:
        flooded = 0 if rule.layered else self.size
        counts = (len(self.checks.members), self.size, flooded, flooded, *[self._widest] * 3)
        space, arrays, start = aligned_empty(sum(counts) * rule.width, rule.real), [], 0
        # Idle lanes work too, and stray bits in them could be slow subnormal numbers.
        space.fill(0)
        for count in counts:
            arrays.append(space[start : (start := start + count * rule.width)])
        lanes = Lanes._make(arrays)
        return lanes._replace(collected=lanes.beliefs) if rule.layered else lanes
