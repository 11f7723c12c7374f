"""Matches as flat arrays, from the forms in which users give them."""

import datetime
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, runs, starts_of
from sumprod.apps.names import column, encode, is_many
from sumprod.errors import EvidenceError
from sumprod.variational.expressions import numbers


class Matches(NamedTuple):
    """In order of time. Each match lists its teams from best to worst, and each team its players."""

    names: dict[str, int]
    players: Ints  # One for each appearance.
    team_sizes: Ints
    team_counts: Ints  # For each match.
    ranks: Floats  # For each team.
    times: Floats | None
    places: Ints  # Where each match was in the input.
    is_dated: bool


def of_pairs(first: Any, second: Any, outcome: Any, time: Any, known: Iterable[str]) -> Matches:
    first, second, outcomes = (
        column(first, "first"),
        column(second, "second"),
        numbers(outcome, "outcome", finite=False),
    )
    if outcomes.ndim > 1 or len({len(first), len(second), outcomes.size if outcomes.ndim else len(first)}) > 1:
        lengths = f"{len(first)}, {len(second)} and {outcomes.size}"
        raise EvidenceError(f"first, second and outcome need an entry for each match, but have {lengths}.")
    if np.asarray(outcome).dtype == bool and not outcomes.all():
        raise EvidenceError("outcome holds False, which could be a loss or a draw. Give 1, 0 or -1, for first.")
    outcomes = np.broadcast_to(outcomes, len(first))
    for place in np.flatnonzero((outcomes != 0) & (np.abs(outcomes) != 1))[:1]:
        raise EvidenceError(f"The outcome of match {place} is {outcomes[place]:g}. It must be 1, 0 or -1, for first.")
    if all(isinstance(side, np.ndarray) and side.ndim == 1 for side in (first, second)) and first.dtype == second.dtype:
        teams: Any = np.stack([first, second], axis=1).ravel()
    else:
        teams = [None] * (2 * len(first))
        teams[::2], teams[1::2] = (side.tolist() if isinstance(side, np.ndarray) else side for side in (first, second))
    return _ordered(teams, np.full(len(first), 2), np.stack([-outcomes, outcomes], axis=1).ravel(), time, known)


def of_rankings(matches: Any, ranks: Any, time: Any, known: Iterable[str]) -> Matches:
    lists = [list(column(match, f"Match {place}")) for place, match in enumerate(column(matches, "matches"))]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    for place in np.flatnonzero(counts < 2)[:1]:
        raise EvidenceError(f"Match {place} needs two teams or more, and has {counts[place]}.")
    if ranks is None:
        flat = np.arange(counts.sum(), dtype=float)
    else:
        given = [column(each, "The ranks of each match") for each in column(ranks, "ranks")]
        if list(map(len, given)) != counts.tolist():
            raise EvidenceError("ranks needs a list for each match, with a number for each of its teams.")
        flat = numbers(list(itertools.chain.from_iterable(given)), "A rank")
    return _ordered(list(itertools.chain.from_iterable(lists)), counts, flat, time, known)


def read_times(time: Any) -> tuple[Floats, bool]:
    """Numbers as they are, durations as days, and dates as days since 1970. Also tells whether they were dates."""
    values = np.asarray(time)
    if values.dtype.kind == "O" and values.size and isinstance(values.flat[0], datetime.timedelta):
        values = values.astype("timedelta64[us]")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind == "O" and getattr(values.flat[0] if values.size else None, "tzinfo", None):
        seconds = [each.timestamp() if getattr(each, "tzinfo", None) else np.nan for each in values.flat]
        values, is_dated = np.reshape(seconds, values.shape) / 86400, True
    elif is_dated := values.dtype.kind in "MOU" and not _are_numbers(values):
        try:
            values = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        except (TypeError, ValueError) as error:
            raise EvidenceError(f"time must hold numbers, or dates such as 2024-07-31: {error}.") from None
    found = numbers(values, "time", finite=False)
    for place in np.flatnonzero(~np.isfinite(found))[:1]:
        raise EvidenceError(f"The time of match {place} is blank or infinite, or lacks the time zone of the others.")
    return found, is_dated


def _are_numbers(values: Any) -> bool:
    """NumPy would read the text "12" as a year."""
    try:
        values.astype(float)
    except (TypeError, ValueError):
        return False
    return values.dtype.kind != "M"


def _ordered(teams: Any, counts: Ints, ranks: Floats, time: Any, known: Iterable[str]) -> Matches:
    sizes, owners = np.ones(len(teams), np.int64), np.repeat(np.arange(len(counts)), counts)
    if isinstance(teams, list) and any(map(is_many, dict(zip(map(type, teams), teams, strict=True)).values())):
        teams = [members(team) for team in teams]
        sizes, teams = np.fromiter(map(len, teams), np.int64, len(teams)), list(itertools.chain.from_iterable(teams))
        for team in np.flatnonzero(sizes == 0)[:1]:
            raise EvidenceError(f"Match {owners[team]} has a team with no players.")
    names, players = encode(teams, "The list of all the matches' players", known)
    (times, is_dated), places = (None, False) if time is None else read_times(time), np.arange(len(counts))
    if times is not None:
        if times.shape not in ((), places.shape):
            raise EvidenceError(f"time needs an entry for each of the {len(counts)} matches, but has {times.size}.")
        places = np.argsort(np.broadcast_to(times, places.shape), kind="stable")
        times = np.broadcast_to(times, places.shape)[places]
    starts = starts_of(counts)
    if (counts == 2).all():
        order = (2 * places[:, np.newaxis] + ((ranks[::2] > ranks[1::2])[places, np.newaxis] ^ np.arange(2))).ravel()
    else:
        order = np.lexsort((ranks, owners))[runs(starts[places], counts[places])]
    players = players[runs(starts_of(sizes)[order], sizes[order])]
    return Matches(names, players, sizes[order], counts[places], ranks[order], times, places, is_dated)


def members(team: Any) -> Any:
    """The labels of a side, which is one player or any collection of them."""
    if isinstance(team, list | tuple):
        return team
    if isinstance(team, set | frozenset):
        return sorted(team, key=str)
    return column(team, "A team") if is_many(team) else [team]
