"""One run of sweeps on a block of cases: its arrays, its threads, and reading it back."""

import copy
import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, aligned_empty, exp, log, log_sum, runs
from sumprod.loopy.arithmetic import arithmetic
from sumprod.loopy.layout import interleaved
from sumprod.loopy.loading import Loaded, castable, weighted_spread
from sumprod.loopy.messages import Settings, State
from sumprod.loopy.segments import Segments
from sumprod.loopy.sweeps import PROGRESS, RUNNING, Goal, reparameterise, sweep
from sumprod.runtime import progress as reports
from sumprod.runtime.kernels import is_on_budget
from sumprod.runtime.threads import for_each, thread_count

# In cells of work, each a nanosecond at most: enough to wake a thread for, and the most for one call.
_SHARED_COST, _COST_A_CALL = 1_200_000, 1e8
_WHOLE = (0, 1)
NEVER = Goal(-1.0, 1 << 62)
# What a zero becomes in a message that starts a run, since other evidence may allow its state.
_FAINTEST_START = 30.0


class Tuning(NamedTuple):
    damping: float = 0.0
    scale: float = 1.0
    offset: float = 0.0


class Run:
    """The messages and beliefs of `layout.cases` cases.

    Parameters
    ----------
    log_priors
        A row for each case.
    exponents
        For each variable, the power of its belief.
    anchored
        Whether this is a double loop, in which each belief is drawn towards an earlier one.
    """

    def __init__(
        self,
        loaded: Loaded,
        log_priors: Floats,
        tuning: Tuning,
        exponents: Floats | None = None,
        anchored: bool = False,
    ) -> None:
        layout, kind = loaded.layout, loaded.arithmetic
        self.loaded, self.layout, self.arithmetic, self.log_priors = loaded, layout, kind, log_priors
        self.program, self.numbers, self.tuning = loaded.program, loaded.numbers, tuning
        self.segments = Segments(layout.families.sizes)
        if exponents is not None:
            self.numbers = self.numbers._replace(exponents=layout.by_slot(exponents).astype(kind.real))
        self.progress = np.zeros(layout.cases, PROGRESS)
        self.progress["limit"], self.progress["mark"], self.progress["residual"] = 1 << 62, math.inf, math.inf
        logs = self._by_slots(log_priors)
        too_wide = np.zeros(layout.cases, bool)
        if not kind.in_logs:
            too_wide |= ((np.abs(logs) > loaded.log_range) & np.isfinite(logs)).any(axis=0)
            logs[:, too_wide] = 0
        priors = (castable(logs, kind) if kind.in_logs else exp(logs)).astype(kind.real, copy=False).ravel()
        del logs
        messages = aligned_empty(layout.message_count * layout.cases, kind.real)
        messages.fill(kind.unit)
        anchors = np.full(len(priors) * anchored, kind.one)
        frozen = np.zeros(max(layout.lanes, layout.cases), kind.real)
        self.state = State(
            messages, priors.copy(), priors, anchors, frozen, np.zeros(layout.cases, int), np.zeros(1, int)
        )
        self.scratches = [loaded.scratch()]
        self.scratches[0].worst[: layout.cases][too_wide] = math.inf
        self.threads, self.guards = thread_count(), loaded.guards

    def fork(self, anchored: bool = True) -> "Run":
        """A copy that can go on by itself. If it is not `anchored`, a double loop becomes plain sweeps."""
        twin = copy.copy(self)
        twin.state = State._make(array if array is self.state.priors else array.copy() for array in self.state)
        twin.progress, twin.scratches = self.progress.copy(), [self.loaded.scratch()]
        if not anchored and len(self.state.anchors):
            twin.state, twin.numbers = twin.state._replace(anchors=twin.state.anchors[:0]), self.loaded.numbers
        return twin

    def resume(self, cases: Flags | None = None) -> None:
        """Let these cases, which had stopped, run again. By default all do, with no limit."""
        if cases is None:
            self.progress["limit"] = 1 << 62
        self.progress["status"][slice(None) if cases is None else cases] = RUNNING
        self.progress["marked_at"] = self.progress["sweeps"]
        stopped = self.progress["status"] != RUNNING
        self.state.frozen[:], self.state.stopped[:] = np.resize(stopped, len(self.state.frozen)), stopped.sum()

    @property
    def is_running(self) -> bool:
        return bool(self.state.stopped[0] < self.layout.cases)

    @functools.cached_property
    def _largest_log(self) -> float:
        """Hard zeros on loops can feed a log message back into itself until it swamps all precision.

        It is held at what all the model's numbers together could amount to, which no message on a forest passes.
        """
        families, spread = self.layout.families, weighted_spread(self.loaded.potentials, self.loaded.weights)
        priors = np.abs(self.log_priors).sum(axis=1, where=np.isfinite(self.log_priors)).max()
        return min(1e3 + families.count * spread + priors + np.log(families.sizes).sum(), float(self.arithmetic.widest))

    def settings(self, measures: bool = False, decides: bool = False) -> Settings:
        kind, (damping, scale, offset) = self.arithmetic, self.tuning
        shares, ends = np.array([1 - damping, damping]), np.array([-1, 1])
        limits = ends * self._largest_log if kind.in_logs else exp(ends * self.loaded.log_range)
        numbers = map(kind.real, (*(shares if kind.scaled else log(shares)), scale, offset, *limits))
        return Settings(measures, decides, (scale, offset) != (1, 0), self.guards, *numbers)

    def collect(self) -> None:
        """Bring every belief into line with the messages."""
        self._call(self.settings(), (1, 2 * len(self.program.stages), 2), NEVER, 1)

    def advance(self, sweeps: int, goal: Goal, measures: bool = True, decides: bool = False) -> None:
        """Do up to this many sweeps."""
        settings, end = self.settings(measures, decides), 2 * len(self.program.stages) + 1
        costs, shared = self.layout.phase_costs, []
        if self.threads > 1 and len(costs) == end - 1:
            shared = np.flatnonzero((costs >= _SHARED_COST) & self.layout.phase_splits).tolist()
        at_once = 1 if shared else max(1, int(_COST_A_CALL / (self.layout.cost + 1)))
        while sweeps > 0 and self.is_running:
            first, now = 0, 1 if is_on_budget() else min(at_once, sweeps)
            for phase in shared:
                if first < phase:
                    self._call(settings, (first, phase, 1), goal, 1)
                self._share(settings, phase)
                first = phase + 1
            self._call(settings, (first, end, 1), goal, now)
            sweeps -= now
            reports.report("Passing messages")

    def _call(
        self, settings: Settings, phases: tuple[int, int, int], goal: Goal, sweeps: int, share: tuple[int, int] = _WHOLE
    ) -> None:
        run = sweep.sized(self.layout.cost * sweeps * 3)
        scratch = self.scratches[share[0]]
        run(
            self.arithmetic,
            self.program,
            self.numbers,
            self.state,
            scratch,
            settings,
            phases,
            share,
            self.progress,
            goal,
            sweeps,
        )

    def _share(self, settings: Settings, phase: int) -> None:
        parts = int(min(self.threads, 2 * self.layout.phase_costs[phase] // _SHARED_COST))
        self.scratches += [self.loaded.scratch() for _ in range(len(self.scratches), parts)]
        call = functools.partial(self._call, settings, (phase, phase + 1, 1), NEVER, 1)
        for_each(call, [(part, parts) for part in range(parts)])
        for scratch in self.scratches[1:]:
            np.maximum(self.scratches[0].worst, scratch.worst, out=self.scratches[0].worst)
            scratch.worst[:] = 0

    def _by_slots(self, logs: Floats) -> Floats:
        """Turn rows over all states into (slots, cases): ratios, or logs whose greatest is zero."""
        layout, signs = self.layout, self.layout.state_signs
        spread = (
            np.empty(layout.slot_count * len(logs))
            if signs.all()
            else self._by_state_slots(self.segments.centred(logs))
        )
        spread = spread.reshape(-1, len(logs))
        seconds = np.flatnonzero(signs > 0)
        with np.errstate(invalid="ignore"):
            spread[layout.state_slots[seconds]] = (logs[:, seconds] - logs[:, seconds - 1]).T
        return spread

    def belief_gaps(self) -> Floats:
        """For each case, how far an undamped sweep finds any factor's belief from those of its variables."""
        after = self.fork()
        after.resume()
        after.tuning = self.tuning._replace(damping=0.0)
        after.advance(1, NEVER, measures=False)
        beliefs, gaps = self.log_beliefs(), np.zeros(self.layout.cases)
        for number, family in enumerate(self.layout.families.families):
            segments, factors = Segments(np.array(family.shape)), np.arange(len(family.scopes))
            own = beliefs[:, self.segments.starts[family.scopes].repeat(family.shape, axis=1) + segments.places]
            with np.errstate(invalid="ignore"):
                change = np.moveaxis(after.log_messages(number, factors) - self.log_messages(number, factors), -1, 0)
                moved = np.where(own > -np.inf, own + change, own).reshape(-1, own.shape[-1])
            apart = segments.shares(segments.centred(moved)) - segments.shares(own.reshape(moved.shape))
            gaps = np.maximum(gaps, np.nan_to_num(np.abs(apart), nan=1).reshape(len(gaps), -1).max(axis=1))
        return gaps

    def set_beliefs(self, probabilities: Floats) -> None:
        """Start mean field from a row of probabilities for each case."""
        self.state.beliefs[:] = self._by_state_slots(probabilities)

    def _by_state_slots(self, rows: Floats) -> Floats:
        spread = np.empty((self.layout.slot_count, len(rows)))
        spread[self.layout.state_slots] = rows.T
        return spread.ravel()

    def log_beliefs(self) -> Floats:
        """A row over all states for each case. The greatest of each variable is zero, but under mean field."""
        stored = self.state.beliefs.reshape(-1, self.layout.cases).astype(float, copy=False)
        stored = log(stored) if self.arithmetic.scaled else stored
        return _by_state(stored[self.layout.state_slots], self.layout.state_signs).T

    def probabilities(self) -> Floats:
        """Normalised beliefs, as a row over all states for each case."""
        return self.segments.shares(self.log_beliefs())

    def _message_places(self, family: int, factors: Ints) -> tuple[Ints, Ints]:
        """For some factors, the place of each state of each position. Also each of those states' signs."""
        placed, shape = self.layout.placed[family], np.array(self.layout.families.families[family].shape)
        first = int(self.program.blocks["messages"][placed.first_block])
        is_ratio, states = (np.diff(placed.rows) < shape).repeat(shape), runs(0 * shape, shape)
        rows = placed.rows[:-1].repeat(shape) + states * ~is_ratio
        return first + self.layout.cell_places(family, int(placed.rows[-1]), factors)[:, rows], (
            2 * states - 1
        ) * is_ratio

    def log_messages(self, family: int, factors: Ints) -> Floats:
        """The messages of some factors of a family, of shape (factors, each state of each position, cases)."""
        places, signs = self._message_places(family, factors)
        stored = self.state.messages.reshape(-1, self.layout.cases)[places].astype(float)
        return _by_state(stored if self.arithmetic.in_logs else log(stored), signs)

    def set_messages(self, family: int, factors: Ints, logs: Floats, keeps_zeros: bool) -> None:
        """Take some factors' messages, in the form that `log_messages` gives."""
        kind, start, self.guards = self.arithmetic, 0, not self.arithmetic.in_logs
        places, signs = self._message_places(family, factors)
        stored = self.state.messages.reshape(-1, self.layout.cases)
        for states in self.layout.families.families[family].shape:
            values, own = logs[:, start : start + states], places[:, start : start + states]
            if not keeps_zeros:
                floor = -math.inf if kind.in_logs else -self.loaded.log_range / 2
                values = np.where(np.isfinite(values), values, -_FAINTEST_START)
                values = np.maximum(values - values.max(axis=1, keepdims=True), floor)
            with np.errstate(invalid="ignore"):
                if signs[start]:
                    values, own = values[:, 1:] - values[:, :1], own[:, 1:]
                elif kind.scaled or self.tuning.damping:
                    values = values - log_sum(values, 1)[:, np.newaxis] + math.log(states)
            stored[own] = values if kind.in_logs else exp(values)
            start += states

    def split(
        self, parent_weights: Floats | Flags | None, probabilities: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """For each case, the constant and the remainders of `reparameterise`, with the prior and all scales in them.

        It is done in double precision, so that bounds hold whatever the precision of the sweeps. Mean field
        gives its `probabilities` again, since the stored ones may not quite sum to one.
        """
        layout, loaded, state = self.layout, self.loaded, self.state
        if self.arithmetic.precision != "float64":
            kind = arithmetic(self.arithmetic.rule, self.arithmetic.scaled, "float64")
            loaded = Loaded(layout, loaded.potentials, kind)
            state = State._make(array.astype(float) if array.dtype.kind == "f" else array for array in state)
        if probabilities is not None:
            state = state._replace(beliefs=self._by_state_slots(probabilities))
        parents, start = np.empty(0 if parent_weights is None else len(parent_weights)), 0
        for family, placed in zip(layout.families.families, layout.placed, strict=True) if len(parents) else ():
            own = slice(start, start := start + family.scopes.size)
            interleaved(placed, parent_weights[own].reshape(family.scopes.shape), parents[own])  # type: ignore[index]
        totals, remainders = np.zeros(layout.cases), np.zeros((2 * layout.slot_count, layout.cases))
        reparameterise.sized(6 * layout.cost)(
            loaded.arithmetic,
            loaded.program,
            loaded.numbers,
            state,
            loaded.scratch(),
            parents,
            totals,
            remainders.ravel(),
        )
        del state, loaded, parents
        by_state = remainders[layout.remainder_places].T
        by_state += self.log_priors
        return totals + self.loaded.potentials.log_scale, by_state


def _by_state(logs: Floats, signs: Ints) -> Floats:
    """Turn log ratios, in place, into the logs of their two states, whose signs are -1 and 1. Others have 0."""
    if signs.any():
        column = signs[:, np.newaxis]
        logs *= column | (column == 0)
        np.minimum(logs, 0, out=logs, where=True if signs.all() else column != 0)
    return logs
