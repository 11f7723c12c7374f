"""Error rates against the level of noise, beside the Shannon limit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.apps.ldpc.rates import ErrorRates
from sumprod.errors import QueryError
from sumprod.show.plots.axes import add_legend, as_typed, axes_or_new


def error_rates(rates: ErrorRates | Mapping[str, ErrorRates], axes: Any = None, *, title: str = "") -> Any:
    """Plot frame and bit error rates, with 95% intervals. A level with no errors shows its frame rate's upper bound.

    Parameters
    ----------
    rates
        A result of `LDPC.simulate`, or several on one channel, by their labels.
    """
    curves = dict(rates) if isinstance(rates, Mapping) else {"": rates}
    channels = {each.channel if isinstance(each, ErrorRates) else "" for each in curves.values()}
    if len(channels) != 1 or "" in channels:
        raise QueryError("A plot takes a result of simulate, or a dict of those that are all on one channel.")
    axes = axes_or_new(axes)
    axes.set_yscale("log")
    entries: dict[str, Any] = {}
    for number, (label, curve) in enumerate(curves.items()):
        entries |= _draw(axes, curve, f"{label}: " * bool(label), f"C{number}")
    for number, (rate, limit) in enumerate({each.rate: each.shannon_limit for each in curves.values()}.items()):
        if math.isfinite(limit):
            line = axes.axvline(limit, color="0.25", linestyle=(0, (1 + 3 * number, 2)))
            entries[f"Shannon limit at rate {rate:.3g}: {limit:.3g}"] = line
    axes.set(xlabel=CHANNELS[channels.pop()].label, ylabel="error rate")
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.3))
    axes.grid(color="0.9")
    axes.set_title(str(title), **as_typed(str(title)))
    add_legend(axes, entries)
    return axes


def _draw(axes: Any, curve: ErrorRates, prefix: str, colour: str) -> dict[str, Any]:
    """One curve's marks, by their labels."""
    points, entries = sorted(curve), {}
    rows = [point.to_dict() for point in points if point.frame_errors]
    for name, label, style in (("fer", "frames", "o-"), ("ber", "bits", "s--")) if rows else ():
        levels, rate, low, high = np.array(
            [[row[key] for key in ("level", name, f"{name}_low", f"{name}_high")] for row in rows]
        ).T
        reach = np.maximum([rate - low, high - rate], 0)
        entries[prefix + label] = axes.errorbar(levels, rate, reach, fmt=style, color=colour, markersize=4, capsize=2)
    if bounds := [(point.level, point.fer_interval()[1]) for point in points if not point.frame_errors]:
        marks = axes.plot(*zip(*bounds, strict=True), "v", color=colour, fillstyle="none")
        entries[prefix + "no errors: upper bound"] = marks[0]
    return entries
