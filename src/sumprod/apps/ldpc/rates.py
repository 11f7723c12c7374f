"""Measured error rates, and their confidence intervals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.model.display import Displayed, data_frame
from sumprod.model.options import fraction
from sumprod.model.results import Report


class ErrorRate(NamedTuple):
    """The counts at one level of noise. Errors are those of the message's bits, and an undecided bit is one."""

    level: float
    message_length: int
    frames: int = 0
    frame_errors: int = 0
    bit_errors: int = 0
    squared_bit_errors: int = 0  # The sum of the square of each frame's count.
    undetected: int = 0  # Frame errors in which the decoder found another codeword.
    iterations: int = 0  # Of all the frames.

    @property
    def fer(self) -> float:
        """The frame error rate."""
        return self.frame_errors / self.frames

    @property
    def ber(self) -> float:
        """The bit error rate."""
        return self.bit_errors / (self.frames * self.message_length)

    def fer_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Clopper and Pearson's interval. It holds whether the run ended on its errors or on its frames."""
        from scipy.special import betaincinv

        tail, wrong, right = _tail(confidence), self.frame_errors, self.frames - self.frame_errors
        lower = float(betaincinv(wrong, right + 1, tail)) if wrong else 0.0
        return lower, float(betaincinv(wrong + 1, right, 1 - tail)) if right else 1.0

    def ber_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """An approximate interval that takes frames, not bits, as the independent trials.

        The rate is the frame error rate times the mean share of wrong bits in a wrong frame. The two factors'
        uncertainties are combined in logs. With under two wrong frames, that share could be anything.
        """
        from scipy.special import stdtrit

        (lower, upper), wrong = self.fer_interval(confidence), self.frame_errors
        least, most = lower / self.message_length, upper
        if wrong < 2:
            return least, most
        relative_variance = (wrong * self.squared_bit_errors / self.bit_errors**2 - 1) / (wrong - 1)
        reach = float(stdtrit(wrong - 1, 1 - _tail(confidence))) * math.sqrt(max(relative_variance, 0))
        below, above = (min(math.hypot(math.log(end / self.fer), reach), 700) for end in (lower, upper))
        return max(self.ber * math.exp(-below), least), min(self.ber * math.exp(above), most)

    def to_dict(self, confidence: float = 0.95) -> dict[str, Any]:
        """The counts, the rates and the ends of their intervals."""
        (fer_low, fer_high), (ber_low, ber_high) = self.fer_interval(confidence), self.ber_interval(confidence)
        counts = {name: getattr(self, name) for name in ("level", "frames", "frame_errors", "bit_errors", "undetected")}
        rates = {"fer": self.fer, "fer_low": fer_low, "fer_high": fer_high}
        rates |= {"ber": self.ber, "ber_low": ber_low, "ber_high": ber_high}
        return counts | rates | {"mean_iterations": self.iterations / self.frames}


def _tail(confidence: float) -> float:
    return (1 - fraction("confidence", confidence)) / 2


class ErrorRates(Displayed):
    """An `ErrorRate` for each level of noise, in the order given: `rates[0].fer`."""

    __slots__ = ("_channel", "_points", "_rate", "_report")

    def __init__(self, channel: str, rate: float, points: Iterable[ErrorRate], report: Report) -> None:
        self._channel, self._rate, self._points, self._report = channel, rate, tuple(points), report

    @property
    def channel(self) -> str:
        return self._channel

    @property
    def rate(self) -> float:
        """The code's message bits for each bit sent."""
        return self._rate

    @property
    def shannon_limit(self) -> float:
        """The level at which the channel's capacity, with binary input, equals the code's rate."""
        return CHANNELS[self._channel].shannon_limit(self._rate)

    @property
    def report(self) -> Report:
        """`converged` tells for each level whether it reached its frame errors, and `iterations` is the mean."""
        return self._report

    def __getitem__(self, place: int) -> ErrorRate:
        return self._points[place]

    def __iter__(self) -> Iterator[ErrorRate]:
        return iter(self._points)

    def __len__(self) -> int:
        return len(self._points)

    def to_frame(self, backend: str | None = None, confidence: float = 0.95) -> Any:
        """A data frame with a row for each level."""
        rows = [point.to_dict(confidence) for point in self._points]
        return data_frame({name: [row[name] for row in rows] for name in rows[0]}, backend)

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        heading = f"Rate {self._rate:.4g}, {self._report.solver}. The Shannon limit is {self.shannon_limit:.4g}."
        columns = [CHANNELS[self._channel].label, "frames", "errors", "FER", "95% interval", "BER", "95% interval"]
        rows = (
            [
                point.level,
                f"{point.frames:,}",
                f"{point.frame_errors:,}",
                f"{point.fer:.2e}",
                "{:.2e} to {:.2e}".format(*point.fer_interval()),
                f"{point.ber:.2e}",
                "{:.2e} to {:.2e}".format(*point.ber_interval()),
                f"{point.iterations / point.frames:.1f}",
            ]
            for point in self._points
        )
        return heading, [*columns, "iterations"], rows
