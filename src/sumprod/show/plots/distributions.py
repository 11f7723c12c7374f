"""Plots of marginals."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.model.results import Posterior
from sumprod.show.plots.axes import MARKERS, add_legend, axes_or_new, expect

# More points than this are drawn as pixels, so that an SVG or a PDF stays small.
_MOST_VECTOR_POINTS = 5000


def marginals(approximate: Posterior | Mapping[str, Posterior], exact: Posterior, axes: Any = None) -> Any:
    """Plot each state's approximate probability against its exact one. The legend has the largest error.

    Parameters
    ----------
    approximate
        One posterior, or several by their labels. Each must have the variables and the cases of `exact`.
    """
    expect(approximate, Mapping, "a posterior, or a dict of them")
    several = {approximate.report.method: approximate} if isinstance(approximate, Posterior) else approximate
    for label, each in [("exact", exact), *several.items()]:
        expect(each, Posterior, "what an engine's marginals gives")
        if each.to_numpy().shape != exact.to_numpy().shape or not np.array_equal(
            each._layout.ids(), exact._layout.ids()
        ):
            raise QueryError(f"The posterior {label!r} has other targets or cases than the exact one.")
    axes, truth, entries = axes_or_new(axes), exact.to_numpy().ravel(), {}
    axes.axline((0, 0), (1, 1), color="0.7", linewidth=1, zorder=0)
    for number, (label, each) in enumerate(several.items()):
        values = each.to_numpy().ravel()
        error = np.nanmax(np.abs(values - truth), initial=0)
        entries[f"{label}: largest error {error:.2g}"] = axes.plot(
            truth,
            values,
            MARKERS[number % len(MARKERS)],
            markersize=4,
            fillstyle="none",
            rasterized=len(truth) > _MOST_VECTOR_POINTS,
        )[0]
    axes.set(xlabel="exact probability", ylabel="approximate probability", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    add_legend(axes, entries)
    return axes


def beliefs(
    probabilities: ArrayLike | Any, show: int | Literal["best", "mean", "entropy"] | None = None, axes: Any = None
) -> Any:
    """Show the beliefs of a grid of variables as a picture.

    Parameters
    ----------
    probabilities
        Of shape (rows, columns, states), as `posterior[ids]` is, or a result of `sp.images`.
    show
        The position of the state whose probability to show, the "best" or the "mean" position, or the "entropy".
        By default, the second of two states, and otherwise the best.
    """
    from scipy.special import entr

    values = np.asarray(getattr(probabilities, "marginals", probabilities))
    if values.ndim != 3 or values.dtype.kind != "f" or not values.size:
        raise QueryError(f"This plots probabilities of shape (rows, columns, states), not {values.shape}.")
    last = values.shape[2] - 1
    show = (1 if last == 1 else "best") if show is None else show
    if not isinstance(show, str):
        if options.count("show", show, 0) > last:
            raise QueryError(f"show is {show}, but the states' positions go up to {last}.")
        picture, top, label = values[..., show], 1.0, f"probability of state {show}"
    elif options.choice("show", show, ("best", "mean", "entropy")) == "entropy":
        picture, top, label = entr(values).sum(axis=2), np.log(last + 1), "entropy"
    else:
        picture = values.argmax(axis=2) if show == "best" else values @ np.arange(last + 1)
        top, label = last, f"{show} state"
    axes = axes_or_new(axes)
    axes.figure.colorbar(axes.imshow(picture, "viridis", vmin=0, vmax=top, interpolation="nearest"), label=label)
    axes.set(xticks=[], yticks=[])
    return axes
