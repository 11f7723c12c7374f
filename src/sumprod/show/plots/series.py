"""Plots through time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.apps.skill.ratings import Ratings
from sumprod.chains.results import Marginals
from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.model.continuous import Gaussian
from sumprod.show.plots.axes import add_legend, as_typed, axes_or_new, expect, line_style

_MOST_NAMED_STATES = 30


def states(result: Marginals, axes: Any = None) -> Any:
    """Show the probability of each state of an HMM, or each tag of a CRF, at each step: a row for each state."""
    expect(result, Marginals, "what an HMM's smooth or filter gives")
    if result._outline.batched or not len(result):
        raise QueryError("This plots one sequence with at least one step. Pick one of a batch, as in result[0].")
    axes, names = axes_or_new(axes), result.states
    picture = axes.imshow(result.probabilities.T, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(picture, label="probability")
    if len(names) <= _MOST_NAMED_STATES:
        axes.set_yticks(range(len(names)), names, **as_typed("".join(names)))
    axes.set(xlabel="step", ylabel="state")
    return axes


def bands(
    result: Gaussian,
    component: int = 0,
    axes: Any = None,
    *,
    probability: float = 0.95,
    readings: ArrayLike | None = None,
    time: ArrayLike | None = None,
) -> Any:
    """Plot one component of a filter's, a smoother's or a forecast's mean, in a band that holds it with `probability`.

    Parameters
    ----------
    readings
        A number for each step, to draw as points.
    time
        Numbers or dates for the steps.
    """
    expect(result, Gaussian, "the estimates of one series, such as result[0] of a batch")
    if len(result.shape) not in (1, 2):
        raise QueryError(f"This plots a mean of shape (steps, components), not {result.shape}.")
    mean, low, high = (
        each[:, np.newaxis] if each.ndim == 1 else each for each in (result.mean, *result.interval(probability))
    )
    if options.count("component", component, 0) >= mean.shape[1]:
        raise QueryError(f"component is {component}, but the mean has {mean.shape[1]}, counted from 0.")
    steps = np.arange(len(mean)) if time is None else _one_a_step(time, len(mean), "time")
    points = None if readings is None else _one_a_step(readings, len(mean), "readings")
    axes = axes_or_new(axes)
    line = axes.plot(steps, mean[:, component])[0]
    band = axes.fill_between(steps, low[:, component], high[:, component], color=line.get_color(), alpha=0.25, lw=0)
    entries = {"mean": line, f"{100 * probability:g}% interval": band}
    if points is not None:
        entries["readings"] = axes.plot(steps, points.astype(float), ".", color="0.25", markersize=4)[0]
    axes.set(xlabel="step" if time is None else "")
    add_legend(axes, entries)
    return axes


def _one_a_step(values: ArrayLike, steps: int, name: str) -> Any:
    array = np.asarray(values)
    if array.shape not in ((steps,), (steps, 1)):
        raise QueryError(f"{name} has shape {array.shape}, but there are {steps:,} steps. Give one value for each.")
    return array.ravel()


def skills(
    ratings: Ratings, players: Iterable[Any] | None = None, axes: Any = None, *, probability: float = 0.68
) -> Any:
    """Plot players' skills through time, each in a band that holds it with `probability`. By default, the best four."""
    expect(ratings, Ratings, "what Skill's filter or smooth gives")
    names = ratings.top(4) if players is None else [players] if isinstance(players, str) else players
    curves, axes, entries = {str(name): ratings.curve(name) for name in names}, axes_or_new(axes), {}
    for number, (name, curve) in enumerate(curves.items()):
        marker = "." if len(curve.time) < 30 else ""
        entries[name] = axes.plot(curve.time, curve.mean, marker=marker, **line_style(number))[0]
        axes.fill_between(curve.time, *curve.interval(probability), color=f"C{number}", alpha=0.15, lw=0)
    axes.set(ylabel="skill")
    add_legend(axes, entries)
    return axes
