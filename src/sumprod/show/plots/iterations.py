"""Plots of how an iteration goes."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.show.plots.axes import add_legend, axes_or_new, line_style

Steps = Iterable[Any] | Mapping[str, Iterable[Any]]


def residuals(steps: Steps, axes: Any = None, *, most: int = 1000) -> Any:
    """Plot the residual by iteration, on a log scale.

    Parameters
    ----------
    steps
        What an engine's `steps` gives, or several of those by their labels.
    most
        The most iterations to take from each.
    """
    axes = _lines(steps, lambda step: step.residual or np.nan, lambda report: "", axes, most)
    axes.set(ylabel="residual", yscale="log")
    return axes


def bounds(steps: Steps, exact: float | None = None, axes: Any = None, *, most: int = 1000) -> Any:
    """Plot each method's value of log Z by iteration, with a line at the `exact` one. See `residuals` for the rest."""

    def note(report: Any) -> str:
        return f" ({report.bound} bound)" if report.bound else " (estimate)"

    axes = _lines(steps, lambda step: -step.free_energy, note, axes, most, exact)
    axes.set(ylabel="log Z")
    return axes


def _lines(
    steps: Steps,
    value_of: Callable[[Any], float],
    note_of: Callable[[Any], str],
    axes: Any,
    most: int,
    exact: float | None = None,
) -> Any:
    most, curves = options.count("most", most, 1), {}
    several: Mapping[Any, Any] = steps if isinstance(steps, Mapping) else {None: steps}
    for label, each in several.items():
        values, step = [], None
        for step in itertools.islice(each, most) if isinstance(each, Iterable) else ():
            if not hasattr(step, "free_energy") or step.beliefs.report.method == "exact":
                break
            values.append(value_of(step))
        if not values or step is None:
            raise QueryError("This plots the steps of a method that iterates, as in sp.infer(model, 'bp').steps().")
        report = step.beliefs.report
        curves[f"{report.method if label is None else label}{note_of(report)}"] = values
    axes, entries = axes_or_new(axes), {}
    for number, (label, values) in enumerate(curves.items()):
        marker = "." if len(values) < 30 else ""
        entries[label] = axes.plot(np.arange(1, len(values) + 1), values, marker=marker, **line_style(number))[0]
    if exact is not None:
        entries["exact"] = axes.axhline(exact, color="black", linewidth=0.8, zorder=0)
    axes.set(xlabel="iteration")
    axes.xaxis.get_major_locator().set_params(integer=True)
    add_legend(axes, entries)
    return axes
