"""Conditional distributions in which each parent acts on the child by itself. The child comes last."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, log
from sumprod.errors import ModelError
from sumprod.factors.forms import Chain
from sumprod.factors.kinds import Kind, check_binary, parameter
from sumprod.factors.machines import chain
from sumprod.factors.tables import rescale_rows


class NoisyOr(Kind):
    """Each true parent makes the child true with its own probability, and so does a leak.

        P(child is false) = (1 - leak) * product over the true parents of (1 - strength)

    Parameters
    ----------
    strengths
        One number, one for each parent, or a row of those for each factor.
    leak
        One number, or one for each factor.

    Examples
    --------
    >>> NoisyOr([0.5, 0.8], leak=0.1).form((2, 2, 2)).tables().potentials()[0, :, :, 0].round(3).tolist()
    [[0.9, 0.18], [0.45, 0.09]]
    """

    def __init__(self, strengths: ArrayLike, leak: ArrayLike = 0.0) -> None:
        self.strengths, self.leak = parameter(strengths, "strength", 0, 1, axes=2), parameter(leak, "leak", 0, 1)

    def form(self, shape: tuple[int, ...]) -> Chain:
        check_binary(shape)
        rows, parents = np.atleast_2d(self.strengths), max(len(shape) - 1, 0)
        if rows.shape[1] != parents and (rows.shape[1] != 1 or self.strengths.ndim == 1):
            raise ModelError(f"It has {rows.shape[1]} strengths for {parents} parents.")
        firing = np.broadcast_to(rows, (len(rows), parents)).T[..., np.newaxis] * [0.0, 1.0]
        effects, leak = (np.stack([1 - each, each], axis=-1) for each in (firing, self.leak))
        return _greatest_level(shape, list(effects), leak)


class NoisyMax(Kind):
    """Each parent draws a level, and so does a leak. The child is the greatest, with levels in the order of its states.

    Parameters
    ----------
    effects
        For each parent, the distribution of its level in each of its states: an array with the axes
        `parent, child`, or `factor, parent, child`. A state with no effect has the row `[1, 0, ...]`.
    leak
        The distribution of the leak's level, or one for each factor. By default there is no leak.

    Examples
    --------
    >>> fever = NoisyMax([[[1, 0, 0], [0.2, 0.5, 0.3]], [[1, 0, 0], [0.5, 0.5, 0]]])
    >>> fever.form((2, 2, 3)).tables().potentials()[0, 1, 1].round(3).tolist()
    [0.1, 0.6, 0.3]
    """

    def __init__(self, effects: Iterable[ArrayLike], leak: ArrayLike | None = None) -> None:
        if not isinstance(effects, Iterable):
            raise ModelError(f"NoisyMax needs a list with an array for each parent, not {effects!r}.")
        self.effects = [_distributions(each, f"effect of parent {place}", 2) for place, each in enumerate(effects)]
        self.leak = None if leak is None else _distributions(leak, "leak", 1)

    def form(self, shape: tuple[int, ...]) -> Chain:
        if len(self.effects) != len(shape) - 1:
            raise ModelError(f"It has {len(self.effects)} effects for {len(shape) - 1} parents.")
        for place, effect in enumerate(self.effects):
            if effect.shape[-2:] != (needed := (shape[place], shape[-1])):
                raise ModelError(f"The effect of parent {place} has shape {effect.shape}, but needs {needed}.")
        leak = np.eye(1, shape[-1])[0] if self.leak is None else self.leak
        if leak.shape[-1] != shape[-1]:
            raise ModelError(f"The leak has {leak.shape[-1]} levels, but the child has {shape[-1]} states.")
        return _greatest_level(shape, self.effects, leak)


def _distributions(given: ArrayLike, name: str, axes: int) -> Floats:
    values = parameter(given, name, least=0, axes=axes + 1)
    if values.ndim < axes or not values.size:
        raise ModelError(f"The {name} has shape {values.shape}. It needs {axes} axes, or one more for factors.")
    lengths = np.full(values.size // values.shape[-1], values.shape[-1])
    return rescale_rows(values.ravel(), lengths, lambda row: f"the {name}, row {row},").reshape(values.shape)


def _greatest_level(shape: tuple[int, ...], effects: list[Floats], leak: Floats) -> Chain:
    """The machine whose memory is the greatest level so far."""

    def raised(level: int, drawn: Floats) -> dict[int, Any]:
        higher = {each: log(drawn[..., each]) for each in range(level + 1, shape[-1])}
        return {level: log(drawn[..., : level + 1].sum(axis=-1))} | higher

    def step(place: int, level: int, state: int) -> dict[int, Any] | None:
        if place < len(effects):
            return raised(level, effects[place][..., state, :])
        return {state: raised(level, leak)[state]} if state >= level else None

    return chain(shape, step)


class DescendingNoisyMax(NoisyMax):
    """A `NoisyMax` whose child has its greatest level first. `effects` and `leak` still list the least level first."""

    def form(self, shape: tuple[int, ...]) -> Chain:
        rising = super().form(shape)
        states, last = rising.states.copy(), rising.starts[-2]
        states[last:] = shape[-1] - 1 - states[last:]
        return rising._replace(states=states)
