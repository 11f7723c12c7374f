"""Log potentials so far from zero that they would swamp the others in a sum of floats.

A table's constant offset is taken out before a run and put back after it. A penalty, an entry far below its table's
peak, does no harm unless the answer pays it. Then the small terms beside it are lost, so the query is refused.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, finite_peak, starts_of
from sumprod.errors import QueryError
from sumprod.model.engine import Answer, Engine
from sumprod.model.findings import Findings
from sumprod.model.groups import FactorGroup

# Logs up to this size keep about eleven decimal places, and need no care.
_MODERATE = 1e5
# A sum with a larger term keeps fewer than seven.
_LARGEST_PAID = 1e9
# Only penalties past this can add up to -inf.
_NEAR_OVERFLOW = 1e290


def is_moderate(logs: Floats) -> bool:
    """Tell whether all the finite logs are near enough to zero to be added as they are."""
    if logs.max(initial=0) > _MODERATE:
        return False
    return bool(logs.min(initial=0) >= -_MODERATE or not ((logs < -_MODERATE) & (logs > -np.inf)).any())


def offsets_of(peaks: Floats) -> Floats:
    """What is taken out of tables with these peaks."""
    return np.where((np.abs(peaks) > _MODERATE) & (peaks > -np.inf), peaks, 0.0)


def shares(logs: Floats) -> Floats:
    """Turn logs into numbers that sum to one, or into NaN if all are `-inf`."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = exp(logs - finite_peak(logs, None))
        return np.asarray(weights / weights.sum())


class _Levels(NamedTuple):
    """The sizes of the logs in some tables. Each field is a number, or has one for each case."""

    offset: Any = 0.0  # The sum of what was taken out.
    ceiling: Any = 0.0  # The sum of the peaks that are left, which no score can pass.
    least: Any = math.inf  # The least penalty that is too large to pay.
    greatest: Any = 0.0  # The greatest penalty.

    def joined(self, other: "_Levels") -> "_Levels":
        return _Levels(
            self.offset + other.offset,
            self.ceiling + other.ceiling,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )


def _levelled(logs: Floats, lengths: Ints, uses: int = 1) -> tuple[Floats, _Levels]:
    """Take the offsets out of tables that lie end to end along the last axis. Each counts `uses` times."""
    peaks = np.maximum.reduceat(logs, starts_of(lengths)[:-1], axis=-1)
    peaks[peaks == -np.inf] = 0.0
    offsets = offsets_of(peaks)
    penalties = np.where(logs > -np.inf, peaks.repeat(lengths, axis=-1) - logs, 0.0)
    return logs - offsets.repeat(lengths, axis=-1), _Levels(
        uses * offsets.sum(axis=-1),
        uses * (peaks - offsets).sum(axis=-1),
        penalties.min(axis=-1, where=penalties > _LARGEST_PAID, initial=math.inf),
        penalties.max(axis=-1),
    )


def _as_given(group: FactorGroup, logs: Floats) -> Floats:
    """Shape a group's logs as `with_log_tables` takes them."""
    tables = logs.reshape(-1, *group.numbers.shape)
    return tables[0, ...] if len(tables) == 1 else tables


def _support(logs: Floats) -> Floats:
    return np.where(logs > -np.inf, 0.0, logs)


class CarefulEngine(Engine):
    """An engine whose hooks may be marked `careful`."""

    # Whether the model's own logs are known to need no care.
    _is_moderate = False
    # The engine with no offsets, or None if it is this one, and the levels of the model's tables.
    _known_levels: tuple[Self | None, _Levels] | None = None

    def _take_new_numbers(self) -> None:
        self._known_levels = None

    def _top_k(self, findings: Findings, count: int) -> tuple[Answer, Ints]:
        cases, variables = findings.observed.shape
        states = np.zeros((cases, count, variables), np.int32)
        return self._rank(findings, states), states

    def _rank(self, findings: Findings, states: Ints, /) -> Answer:
        """Write the best assignments into `states`. The values are their log scores, so that offsets reach them."""
        raise NotImplementedError

    def _level(self) -> tuple[Self, _Levels]:
        if self._known_levels is None:
            levels, changed = _Levels(), {}
            for group in filter(len, self._model.factors):
                given = group.numbers.log_potentials()
                lengths = np.full(len(given), given[0].size)
                logs, own = _levelled(given.ravel(), lengths, len(group) // len(given))
                levels = levels.joined(own)
                if not np.array_equal(logs, given.ravel()):
                    changed[group] = _as_given(group, logs)
            self._known_levels = self.with_log_tables(changed) if changed else None, levels  # type: ignore[arg-type]
        return self._known_levels[0] or self, self._known_levels[1]

    def _carefully(self, findings: Findings, run: Callable[[Any, Findings], Answer], scores: bool) -> Answer:
        with np.errstate(over="ignore", invalid="ignore"):
            (engine, levels), levelled = self._level(), findings
            if len(findings.weighed):
                log_weights, own = _levelled(findings.log_weights, self._model.variables.counts[findings.weighed])
                levelled, levels = findings._replace(log_weights=log_weights), levels.joined(own)
            answer = run(engine, levelled)
            possible, paid, total = answer.total > -np.inf, levels.ceiling - answer.total, answer.total + levels.offset
            swamped = paid > levels.least / 2
            if not answer.values.size:
                # A lone total is right to rounding, unless the penalties cancel against rewards.
                swamped &= np.abs(total) < paid / 2
            swamped = possible & (swamped | ~np.isfinite(total))
            doubtful = np.flatnonzero(~possible & (levels.greatest > _NEAR_OVERFLOW))
            if len(doubtful):
                swamped[doubtful] = self._are_possible(findings.of_cases(doubtful))
            if swamped.any():
                where = f" of case {swamped.argmax()}" * findings.batched
                raise QueryError(
                    f"Every assignment that agrees with the evidence{where} pays a penalty of more than "
                    f"{_LARGEST_PAID:.0e} in its log score, and floats lose the other factors beside it. "
                    "Use -inf for what cannot happen, or smaller penalties."
                )
            values = answer.values
            if scores:
                values = np.where(possible[:, np.newaxis], values + np.reshape(levels.offset, (-1, 1)), values)
        return Answer(values, np.where(possible, total, -np.inf), answer.report)

    def _are_possible(self, findings: Findings) -> Any:
        """Decide from the zeros alone, where a sum of penalties may have overflowed to `-inf`."""
        groups = filter(len, self._model.factors)
        zeros = self.with_log_tables(
            {each: _as_given(each, _support(each.numbers.log_potentials())) for each in groups}
        )
        return zeros._log_z(findings._replace(log_weights=_support(findings.log_weights))).total > -np.inf


Careful = TypeVar("Careful", bound=CarefulEngine)
Rest = ParamSpec("Rest")
Hook = Callable[Concatenate[Careful, Findings, Rest], Answer]


def careful(scores: bool = False) -> Callable[[Hook[Careful, Rest]], Hook[Careful, Rest]]:
    """Guard a method against extreme logs. With `scores`, its values are log scores and get the offsets back."""

    def decorate(method: Hook[Careful, Rest]) -> Hook[Careful, Rest]:
        @functools.wraps(method)
        def guarded(engine: Careful, findings: Findings, /, *args: Rest.args, **named: Rest.kwargs) -> Answer:
            if engine._is_moderate and (not len(findings.weighed) or is_moderate(findings.log_weights)):
                return method(engine, findings, *args, **named)
            return engine._carefully(findings, lambda twin, given: method(twin, given, *args, **named), scores)

        return guarded

    return decorate
