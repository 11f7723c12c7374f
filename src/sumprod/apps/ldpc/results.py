"""What decoding returns."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import frozen
from sumprod.apps.ldpc.slices import Bits
from sumprod.loopy.parity import Decoded
from sumprod.model.display import Displayed, data_frame
from sumprod.model.results import Report

_BITS_SHOWN = 64


class Decoding(Displayed):
    """The decoded frames, with the axes over frames that were given. One frame alone has none."""

    __slots__ = ("_decoded", "_leading", "_solver")

    def __init__(self, decoded: Decoded, leading: tuple[int, ...], solver: tuple[str, str]) -> None:
        self._decoded, self._leading, self._solver = decoded, leading, solver

    def _shaped(self, values: Any) -> Any:
        if not self._leading and values.ndim == 1:
            return values.item()
        return frozen(values.reshape(self._leading + values.shape[1:]))

    @property
    def bits(self) -> Bits:
        """The more probable value of each bit, or 0 if it is undecided. Where `success`, they satisfy every check."""
        return self._shaped(self._decoded.bits)

    @property
    def iterations(self) -> Any:
        """The sweeps that each frame took."""
        return self._shaped(self._decoded.iterations)

    @property
    def success(self) -> Any:
        """Whether every check holds and no bit is undecided."""
        return self._shaped(self._decoded.success)

    @property
    def llr(self) -> Any:
        """The posterior log-likelihood ratios when each frame stopped, or None if `posteriors` was not asked for."""
        return None if self._decoded.ratios is None else self._shaped(self._decoded.ratios)

    @property
    def report(self) -> Report:
        return Report("bp", False, self.success, self.iterations, solver=" ".join(self._solver))

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame of each frame's success and iterations."""
        _, iterations, success, _ = self._decoded
        return data_frame({"frame": np.arange(len(success)), "success": success, "iterations": iterations}, backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        bits, iterations, success, _ = self._decoded
        more = "..." * (bits.shape[1] > _BITS_SHOWN)
        rows = (
            [frame, success[frame], iterations[frame], "".join(map(str, row[:_BITS_SHOWN])) + more]
            for frame, row in enumerate(bits)
        )
        heading = f"{success.sum():,} of {len(success):,} frames decoded ({' '.join(self._solver)})"
        return heading, ["frame", "success", "iterations", "bits"], rows
