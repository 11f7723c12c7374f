"""What `Skill` returns."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.algebra.families.truncated import within
from sumprod.apps.names import is_blank, is_many, name_of
from sumprod.apps.skill.matches import members, read_times
from sumprod.errors import QueryError, UnknownNameError, listing
from sumprod.model import options
from sumprod.model.continuous import Gaussian
from sumprod.model.display import Displayed, data_frame
from sumprod.model.results import Number, Report

if TYPE_CHECKING:
    from sumprod.apps.skill.model import Skill


class Latest(NamedTuple):
    """Each player's last rating, and its time or NaN."""

    mean: Floats
    variance: Floats
    time: Floats


class History(NamedTuple):
    """Player `i` has the points from `starts[i]` to `starts[i + 1]`."""

    starts: Ints
    time: Floats
    mean: Floats
    variance: Floats
    is_dated: bool


class Curve(Gaussian):
    """One player's rating after each time at which they played."""

    __slots__ = ("_time",)

    def __init__(self, time: Any, mean: Floats, variance: Floats, *, report: Report, name: str) -> None:
        super().__init__(mean, variance, report=report, name=name)
        self._time = time

    @property
    def time(self) -> Any:
        """Numbers or dates, as they were given. With no times, the matches' places in the input."""
        return frozen(self._time.view())

    def to_frame(self, backend: str | None = None) -> Any:
        return data_frame({"time": self._time, "mean": self.mean, "sd": self.sd}, backend)

    def _grid(self) -> Any:
        return self._heading(), ["time", "mean", "sd"], zip(self._time, self.mean, self.sd, strict=True)


class Ratings(Displayed, Mapping[str, Gaussian]):
    """Each player's latest rating, by name. Give it as `start=` to go on from here."""

    __slots__ = ("_history", "_latest", "_log_z", "_names", "_skill")

    def __init__(self, skill: "Skill", names: dict[str, int], latest: Latest, history: History, log_z: Number) -> None:
        self._skill, self._names, self._latest, self._history, self._log_z = skill, names, latest, history, log_z

    @property
    def report(self) -> Report:
        return self._log_z.report

    @property
    def log_z(self) -> Number:
        """The log probability of the results. From `filter` it is the sum of each one's, as predicted before it."""
        return self._log_z

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates."""
        return self._history.is_dated

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _code(self, name: Any) -> int:
        if name_of(name) not in self._names:
            raise UnknownNameError(f"There is no player {name!r}. The players are {listing(list(self._names))}.")
        return self._names[name_of(name)]

    def __getitem__(self, name: Any) -> Gaussian:
        code = self._code(name)
        return Gaussian(self._latest.mean[code], self._latest.variance[code], report=self.report, name=name_of(name))

    def curve(self, name: Any) -> Curve:
        """A player's `time`, `mean` and `sd` through these matches."""
        history, code = self._history, self._code(name)
        points = slice(history.starts[code], history.starts[code + 1])
        time = history.time[points]
        if history.is_dated:
            time = np.round(time * 86_400_000).astype(np.int64).astype("datetime64[ms]")
        return Curve(time, history.mean[points], history.variance[points], report=self.report, name=name_of(name))

    def top(self, count: int = 10, *, caution: float = 3.0) -> dict[str, Gaussian]:
        """The best players, by mean less `caution` sds."""
        names, order = list(self._names), self._order(options.number("caution", caution, -1e6, 1e6, "of sds"))
        return {names[code]: self[names[code]] for code in order[: options.count("count", count, 0)]}

    def probabilities(self, first: Any, second: Any, time: Any = None) -> tuple[float, float, float]:
        """The chances that `first` wins, draws and loses. Each side is a name or a list, and may have newcomers.

        Skills drift until `time`, if these ratings have times, and otherwise by one match.
        """
        sides = [list(members(side)) for side in (first, second)]
        if any(is_blank(name) or is_many(name) for side in sides for name in side):
            raise QueryError("Each side must be a name or a list of names, with no blanks.")
        everyone = [name_of(name) for side in sides for name in side]
        if not all(sides) or len(set(everyone)) < len(everyone):
            raise QueryError("Each side needs a player, and no player can appear twice.")
        until = None if time is None else self._one_time(time)
        means, variances = np.array([self._forecast(name, until) for name in everyone]).T
        lead, spread = means[: len(sides[0])].sum() - means[len(sides[0]) :].sum(), variances.sum()
        noise, margin = len(everyone) * self._skill.beta**2, float(self._skill.margin(len(everyone)))
        ends = ((margin, math.inf), (-margin, margin), (-math.inf, -margin))
        win, draw, loss = (
            math.exp(within(lead, spread, noise, *each)[0]) if each[0] < each[1] else 0.0 for each in ends
        )
        return win, draw, loss

    def win_probability(self, first: Any, second: Any, time: Any = None) -> float:
        """The chance that `first` wins outright."""
        return self.probabilities(first, second, time)[0]

    def _one_time(self, time: Any) -> float:
        found, is_dated = read_times(time)
        if found.ndim:
            raise QueryError(f"time must be one number or date, not {found.size} in a list.")
        self.check_clock(is_dated)
        return float(found)

    def check_clock(self, is_dated: bool) -> None:
        """Refuse dates if these ratings' times are numbers, and numbers if they are dates."""
        if is_dated != self.is_dated and not np.isnan(self._latest.time).all():
            ours, given = ("numbers", "dates") if is_dated else ("dates", "numbers")
            raise QueryError(f"The ratings' times are {ours}, so time cannot hold {given}.")

    def _forecast(self, name: str, time: float | None) -> tuple[float, float]:
        skill, code = self._skill, self._names.get(name)
        mean, variance, last = (
            (skill.mean, skill.sd**2, math.nan) if code is None else (each[code] for each in self._latest)
        )
        if np.isnan(self._latest.time).all():
            return mean, variance + skill.drift**2
        elapsed = 0.0 if time is None or math.isnan(last) else time - last
        if elapsed < 0:
            raise QueryError(f"time is before the last match of {name!r}. For earlier ratings, use curve.")
        return mean, variance + elapsed * skill.drift**2

    def to_frame(self, backend: str | None = None) -> Any:
        """A row for each player, best first."""
        names, order = list(self._names), self._order(3.0)
        columns = {"player": [names[code] for code in order], "mean": self._latest.mean[order]}
        return data_frame(columns | {"sd": np.sqrt(self._latest.variance[order])}, backend)

    def _order(self, caution: float) -> Ints:
        return np.argsort(caution * np.sqrt(self._latest.variance) - self._latest.mean, kind="stable")

    def _grid(self) -> Any:
        names, (mean, variance, _) = list(self._names), self._latest
        rows = ([names[code], float(mean[code]), math.sqrt(variance[code])] for code in self._order(3.0))
        return "Ratings" + ("" if self.report.converged else " (not converged)"), ["player", "mean", "sd"], rows


def latest_of(start: Any) -> tuple[list[str], Latest]:
    """Read earlier ratings: `Ratings`, or a mapping from names to ratings or to pairs of a mean and an sd."""
    if isinstance(start, Ratings):
        return list(start), start._latest
    try:
        given = {
            name_of(name): (each.mean, each.sd) if hasattr(each, "sd") else each
            for name, each in dict(start or {}).items()
        }
        mean, sd = np.array(list(given.values()), float).reshape(len(given), 2).T
    except (TypeError, ValueError):
        raise QueryError("start must be earlier ratings, or map each name to a mean and an sd.") from None
    for place in np.flatnonzero(~(np.isfinite(mean + sd) & (sd > 0)))[:1]:
        raise QueryError(f"The start of {list(given)[place]!r} needs a finite mean, and an sd above 0.")
    return list(given), Latest(mean, sd**2, np.full(len(given), np.nan))
