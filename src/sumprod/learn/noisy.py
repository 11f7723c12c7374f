"""Noisy-OR and noisy-MAX nodes as plain tables over hidden variables, so that EM fits their own parameters.

Each parent draws a hidden level, and so does the leak. Fixed tables then take the greatest, a level at a time.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, frozen
from sumprod.factors.kinds import Kind, checked_form
from sumprod.factors.noisy import DescendingNoisyMax, NoisyMax, NoisyOr
from sumprod.factors.tables import Tables
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.groups import FactorGroup


class Unfolded(NamedTuple):
    """Where a noisy group's parameters are in the network that it was unfolded in."""

    group: FactorGroup
    leak: int
    effects: list[int]
    free_rows: dict[int, Flags]  # Of each of those. A state that has no effect keeps none.

    def folded(self, tables: dict[int, Floats]) -> FactorGroup:
        """The group with the parameters that these tables hold."""
        group, leak, effects = self.group, tables[self.leak], [tables[each] for each in self.effects]
        kind: Kind
        if isinstance(group.kind, NoisyOr):
            strengths = np.stack([each[:, 1, 1] for each in effects], axis=-1) if effects else np.empty((1, 0))
            kind = NoisyOr(_unshared(strengths), _unshared(leak[:, 1]))
        else:
            assert isinstance(group.kind, NoisyMax)
            kind = type(group.kind)(map(_unshared, effects), _unshared(leak))
        form = checked_form(kind, group.shape, len(group), repr(group))
        return FactorGroup(group.position, group.scopes, form, group.name, group.bulk, kind)


def _unshared(parameters: Floats) -> Floats:
    return parameters[0] if len(parameters) == 1 else parameters


def is_noisy(group: FactorGroup) -> bool:
    return type(group.kind) in (NoisyOr, NoisyMax, DescendingNoisyMax)


def unfold(net: BayesianNetwork, group: FactorGroup) -> Unfolded:
    """Rewrite a noisy group of a network in place. What is added comes after all that was there."""
    levels, (leak, effects) = group.shape[-1], _parameters(group)
    name = f"level {group.position}"
    while any(name in taken.lower() for taken in (*net.variables.named, *net.variables.blocks)):
        name += "'"
    hidden = iter(net.add_variables(name, (max(2 * len(effects), 1), len(group)), levels))

    def family(columns: list[Ints], tables: Floats) -> tuple[Ints, Tables]:
        return frozen(np.column_stack(columns).astype(np.int32)), Tables(frozen(np.array(tables)), logs=False)

    def add(columns: list[Ints], tables: Floats) -> int:
        return net.add_checked(*family(columns, tables), None, bulk=True).position

    greatest = np.eye(levels)[np.maximum.outer(np.arange(levels), np.arange(levels))][np.newaxis]
    so_far = [next(hidden)]
    unfolded = Unfolded(group, add(so_far, leak), [], {})
    unfolded.free_rows[unfolded.leak] = np.ones(len(leak), bool)
    for parents, effect in zip(group.scopes.T, effects, strict=False):
        if len(so_far) == 2:
            add([*so_far, joined := next(hidden)], greatest)
            so_far = [joined]
        so_far.append(next(hidden))
        unfolded.effects.append(add([parents, so_far[1]], effect))
        is_idle = [True, False] if isinstance(group.kind, NoisyOr) else effect[..., 0] == 1
        unfolded.free_rows[unfolded.effects[-1]] = ~np.broadcast_to(is_idle, effect.shape[:-1])
    last = greatest if effects else np.eye(levels)[np.newaxis]
    last = last[..., ::-1] if isinstance(group.kind, DescendingNoisyMax) else last
    net.replace_checked(FactorGroup(group.position, *family([*so_far, group.scopes[:, -1]], last), group.name, True))
    return unfolded


def _parameters(group: FactorGroup) -> tuple[Floats, list[Floats]]:
    """The leak's distributions and each parent's effects, with a first axis over factors or of length one."""
    kind, (*parents, levels) = group.kind, group.shape
    if isinstance(kind, NoisyOr):
        rows = np.atleast_2d(kind.strengths)
        firing = np.broadcast_to(rows, (len(rows), len(parents))).T[..., np.newaxis] * [0.0, 1.0]
        effects, leak = (np.stack([1 - each, each], axis=-1) for each in (firing, np.atleast_1d(kind.leak)))
        return leak, list(effects)
    assert isinstance(kind, NoisyMax)
    leak = np.eye(1, levels) if kind.leak is None else np.atleast_2d(kind.leak)
    return leak, [each.reshape(-1, *each.shape[-2:]) for each in kind.effects]
