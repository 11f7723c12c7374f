"""`Skill`: the TrueSkill model, as a program for expectation propagation."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs, starts_of
from sumprod.apps.skill.matches import Matches, of_pairs, of_rankings
from sumprod.apps.skill.ratings import History, Latest, Ratings, latest_of
from sumprod.errors import EvidenceError, ImpossibleEvidenceError
from sumprod.model import options
from sumprod.variational.ep import ExpectationEngine
from sumprod.variational.expressions import Expression, Sparse
from sumprod.variational.model import Model

_LARGEST = math.sqrt(sys.float_info.max)
_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-7


class _Skills(NamedTuple):
    """A player has a skill for each time at which they play. Skills are listed by player, then by time."""

    of_appearance: Ints
    appearances: Ints  # The first that uses each skill.
    players: Ints
    times: Floats
    is_first: Flags


@dataclass(frozen=True, kw_only=True)
class Skill:
    """Ratings from wins, draws and rankings, for players and for teams of them.

    A skill is Gaussian, and drifts between matches. A team's performance is the sum of its players' skills, each with
    noise. The better performance wins, unless the two are within a margin, which is a draw.

    Parameters
    ----------
    mean, sd
        A newcomer's skill.
    beta
        The sd of a player's performance about their skill.
    drift
        The sd of a skill's change for each match or, when times are given, each unit of time. Dates count days.
    draw_probability
        The chance of a draw between equals. It sets the margin.

    Examples
    --------
    >>> import sumprod as sp
    >>> ratings = sp.Skill().filter(["ann"], ["bob"], [1])
    >>> round(ratings["ann"].mean, 3), round(ratings["ann"].sd, 3)
    (29.396, 7.171)
    """

    mean: float = 25.0
    sd: float = 25 / 3
    beta: float = 25 / 6
    drift: float = 25 / 300
    draw_probability: float = 0.1

    def __post_init__(self) -> None:
        options.number("mean", self.mean, -_LARGEST, _LARGEST, "that is finite")
        options.number("sd", self.sd, 1 / _LARGEST, _LARGEST, "above 0")
        options.number("beta", self.beta, 1 / _LARGEST, _LARGEST, "above 0")
        options.number("drift", self.drift, 0, _LARGEST, "from 0 up")
        options.fraction("draw_probability", self.draw_probability)

    def filter(self, first: Any, second: Any, outcome: Any, time: Any = None, *, start: Any = None) -> Ratings:
        """Rate online: each match updates its players, and never changes an earlier rating.

        Parameters
        ----------
        first, second
            For each match a name, or a list of names for a team.
        outcome
            For each match 1, 0 or -1, as `first` won, drew or lost.
        time
            Numbers or dates, in any order. Without them the matches are in order.
        start
            Earlier ratings: a result, or a mapping from names to a mean and an sd.
        """
        return self._rated(partial(of_pairs, first, second, outcome, time), start)

    def smooth(
        self,
        first: Any,
        second: Any,
        outcome: Any,
        time: Any = None,
        *,
        start: Any = None,
        max_iterations: int = _MAX_ITERATIONS,
        tolerance: float = _TOLERANCE,
    ) -> Ratings:
        """Rate through time: every match informs every rating. The arguments are those of `filter`."""
        read = partial(of_pairs, first, second, outcome, time)
        return self._rated(read, start, max_iterations=max_iterations, tolerance=tolerance)

    def filter_rankings(self, matches: Any, ranks: Any = None, time: Any = None, *, start: Any = None) -> Ratings:
        """`filter` for matches among any number of teams.

        Each match lists its teams, from first place to last unless `ranks` gives each team's place. Equal places draw.

        Examples
        --------
        >>> import sumprod as sp
        >>> round(sp.Skill().filter_rankings([["ann", "bob", "cy", "di"]])["bob"].mean, 3)
        27.401
        """
        return self._rated(partial(of_rankings, matches, ranks, time), start)

    def smooth_rankings(
        self,
        matches: Any,
        ranks: Any = None,
        time: Any = None,
        *,
        start: Any = None,
        max_iterations: int = _MAX_ITERATIONS,
        tolerance: float = _TOLERANCE,
    ) -> Ratings:
        """`smooth` for matches among any number of teams. The arguments are those of `filter_rankings`."""
        read = partial(of_rankings, matches, ranks, time)
        return self._rated(read, start, max_iterations=max_iterations, tolerance=tolerance)

    def margin(self, players: Any) -> Any:
        """The difference in performance within which two sides, with this many players in all, draw."""
        return NormalDist().inv_cdf((1 + self.draw_probability) / 2) * self.beta * np.sqrt(players)

    def _rated(self, read: Callable[[list[str]], Matches], start: Any, **smoothing: Any) -> Ratings:
        known, earlier = latest_of(start)
        matches = read(known)
        if isinstance(start, Ratings) and matches.times is not None and len(matches.places):
            start.check_clock(matches.is_dated)
        newcomers = len(matches.names) - len(earlier.mean)
        prior = (self.mean, self.sd**2, np.nan)
        latest = Latest(*(np.append(old, np.full(newcomers, new)) for old, new in zip(earlier, prior, strict=True)))
        skills, model = _skills(matches), Model()
        # With no times, TrueSkill drifts before a newcomer's first match too, and TrueSkill Through Time does not.
        settled = skills.is_first & (skills.players >= len(earlier.mean)) & bool(smoothing)
        skill = self._add_skills(model, skills, latest, _elapsed(matches, skills, latest) * ~settled)
        self._add_results(model, matches, skill, skills.of_appearance)
        engine = ExpectationEngine(model, **smoothing)
        posterior = engine.marginals() if smoothing else engine.filter()

        found, starts = posterior["skill"], starts_of(np.bincount(skills.players, minlength=len(matches.names)))
        has_played = np.diff(starts) > 0
        last = starts[1:][has_played] - 1
        latest.mean[has_played], latest.variance[has_played] = found.mean[last], found.variance[last]
        latest.time[has_played], is_dated = skills.times[last], matches.is_dated
        if not len(matches.places):
            is_dated = isinstance(start, Ratings) and start.is_dated
        elif matches.times is None:
            latest.time[:] = np.nan
        history = History(starts, skills.times, found.mean, found.variance, is_dated)
        return Ratings(self, matches.names, latest, history, posterior.log_z)

    def _add_skills(self, model: Model, skills: _Skills, earlier: Latest, elapsed: Floats) -> Expression:
        """A prior on each player's first skill, and a drift from each skill to the next."""
        is_first, players = skills.is_first, skills.players
        drifts = elapsed * self.drift**2
        variance = np.where(is_first, earlier.variance[players] + drifts, np.inf)
        skill = model.gaussian("skill", mean=earlier.mean[players], variance=variance)
        later = np.flatnonzero(~is_first)
        # A factor takes no variance of zero. Beside a skill's own variance, this one is lost in rounding.
        drifts = np.maximum(drifts[later], 1e-40 * self.beta**2)
        model.gaussian(
            "drift", mean=skill[later] - skill[later - 1], variance=drifts, observed=0, step=skills.appearances[later]
        )
        return skill

    def _add_results(self, model: Model, matches: Matches, skill: Expression, of_appearance: Ints) -> None:
        """Compare each team with the next. In a ranking, a team's two comparisons share one performance."""
        sizes, counts = matches.team_sizes, matches.team_counts
        team_starts, match_ends = starts_of(sizes), np.cumsum(counts)
        steps, is_ranked = np.repeat(team_starts[match_ends] - 0.5, counts), np.repeat(counts > 2, counts)
        has_next = np.ones(len(sizes), bool)
        has_next[match_ends - 1] = False

        def compare(name: str, teams: Ints, lead: Expression, sd: Any) -> None:
            is_draw, margin = (
                matches.ranks[teams] == matches.ranks[teams + 1],
                self.margin(sizes[teams] + sizes[teams + 1]),
            )
            for team in teams[is_draw & (margin == 0)][:1]:
                place = matches.places[np.searchsorted(match_ends, team, side="right")]
                raise ImpossibleEvidenceError(f"Match {place} has a draw, but draw_probability is 0.")
            lower, upper = np.where(is_draw, -margin, margin), np.where(is_draw, margin, np.inf)
            model.interval(name, lead, lower, upper, sd=sd, step=steps[teams])

        def sums(teams: Ints, lengths: Ints, signs: Floats) -> Expression:
            places = runs(team_starts[teams], lengths)
            return skill.combination(Sparse(starts_of(lengths), of_appearance[places], signs[places]), teams.shape)

        winners = np.flatnonzero(has_next & ~is_ranked)
        players = sizes[winners] + sizes[winners + 1]
        lead = sums(winners, players, np.repeat(np.where(has_next, 1.0, -1.0), sizes))
        compare("result", winners, lead, self.beta * np.sqrt(players))
        if is_ranked.any():
            ranked = np.flatnonzero(is_ranked)
            strength, noise = (
                sums(ranked, sizes[ranked], np.ones(len(of_appearance))),
                self.beta * np.sqrt(sizes[ranked]),
            )
            performance = model.gaussian("performance", mean=strength, sd=noise, step=steps[ranked])
            above = np.flatnonzero(has_next[ranked])
            compare("ranking", ranked[above], performance[above] - performance[above + 1], 0)


def _skills(matches: Matches) -> _Skills:
    owners = np.repeat(np.repeat(np.arange(len(matches.places)), matches.team_counts), matches.team_sizes)
    # Short integers take NumPy's radix sort.
    order = np.argsort(matches.players.astype(np.min_scalar_type(len(matches.names))), kind="stable")
    players, owners = matches.players[order], owners[order]
    is_first = np.diff(players, prepend=-1) != 0
    for place in np.flatnonzero(~is_first & (np.diff(owners, prepend=-1) == 0))[:1]:
        name = list(matches.names)[players[place]]
        raise EvidenceError(f"{name!r} appears twice in match {matches.places[owners[place]]}.")
    times = owners.astype(float) if matches.times is None else matches.times[owners]
    is_new = is_first | (np.diff(times, prepend=np.nan) != 0)
    of_appearance = np.empty(len(order), np.int64)
    of_appearance[order] = np.cumsum(is_new) - 1
    return _Skills(of_appearance, order[is_new], players[is_new], times[is_new], is_first[is_new])


def _elapsed(matches: Matches, skills: _Skills, earlier: Latest) -> Floats:
    """How long each skill has drifted since the player's one before."""
    if matches.times is None:
        return np.ones(len(skills.players))
    since_start = np.nan_to_num(skills.times - earlier.time[skills.players])
    elapsed = np.where(skills.is_first, since_start, np.diff(skills.times, prepend=0))
    for place in np.flatnonzero(elapsed < 0)[:1]:
        name = list(matches.names)[skills.players[place]]
        raise EvidenceError(f"{name!r} has a match before the time of their rating in start.")
    return elapsed
