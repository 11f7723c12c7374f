"""One run of expectation propagation: sweeps, refits between them, the guard, and the evidence."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Flags, Floats
from sumprod.algebra.families.gaussian import LOG_TWO_PI, Gaussian
from sumprod.errors import ImpossibleEvidenceError, QueryError
from sumprod.model.results import Report
from sumprod.variational.engine import Run
from sumprod.variational.ep.extrapolation import Extrapolation
from sumprod.variational.ep.layout import Layout
from sumprod.variational.ep.outer import Outer
from sumprod.variational.ep.rules import ArrayRule, IntervalRule, LinearRule, SiteRule
from sumprod.variational.ep.sweep import FLAT, ROUNDING, State, collect, sweep
from sumprod.variational.expressions import Variable
from sumprod.variational.plates import known_values
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.vmp.beliefs import improper
from sumprod.variational.vmp.rules import Messenger

_GROUPS_A_CALL = 1 << 17
_PARALLEL_DAMPING, _MOST_DAMPING = 0.5, 0.95
_NEAR = 0.05  # A residual at which updates are close to linear.
_PATIENCE = 25  # Iterations with no new least residual, after which the damping rises.
_PLAIN_ITERATIONS, _PLAIN_REFITS = 6, 60
_LOCAL_RETREATS, _RETREATS = 8, 60


class Propagation(Run):
    """A new run has made one pass forward, with no damping."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        variables: Sequence[Variable],
        layout: Layout,
        rules: Sequence[SiteRule],
        conjugate: Sequence[Messenger],
        damping: float | None,
    ) -> None:
        self._variables, self._layout, self._rules = variables, layout, list(zip(rules, layout.spans, strict=True))
        count = len(layout.sites.offsets)
        self._sites = layout.sites._replace(bounds=np.full((count, 3), np.nan))
        self._state = State(np.zeros((layout.node_count, 2)), np.zeros((len(layout.owners), 2)), np.zeros((count, 2)))
        self._outer = Outer(variables, layout, rules, conjugate)
        self._base, self._is_free = np.zeros((layout.node_count, 2)), np.zeros(layout.node_count, bool)
        for variable, nodes in layout.places.items():
            values, known = known_values(variable)
            self._is_free[nodes] = True if known is None else ~known
            if known is not None:
                self._base[nodes] = np.stack([known, values], axis=1)
        for rule, span in self._rules:
            rule.begin(self._sites.bounds[span], self._state.stand_ins[span], self._outer.beliefs)
        self._refitted = [(rule, span) for rule, span in self._rules if isinstance(rule, ArrayRule)]
        self.is_sequential = not self._refitted and not layout.projections
        self._adapts, self._damping = damping is None, damping or 0.0
        self._parallel_damping = _PARALLEL_DAMPING if damping is None else damping
        self._iterations, self._least, self._stalled = 0, math.inf, 0
        self._mark = math.inf  # The residual to beat.
        self._damped_pace: float | None = None
        self._extrapolation: Extrapolation | None = None
        self._leap: Floats | None = None
        is_linear = all(isinstance(rule, LinearRule) for rule in rules) and not layout.projections
        self.is_exact = is_linear and int(np.diff(self._sites.starts).max(initial=0)) <= 1
        self._outer.project(self._base)
        self._collect()
        self._forward_log_z = self._sweep(True, 0.0, is_scored=True)

    def filtered(self, report: Report) -> Posteriors:
        """The beliefs after the first pass, with the sum of each site's log probability given those before it."""
        if math.isnan(self._forward_log_z):
            raise QueryError(
                "One pass is not enough: a site comes before the priors of its variables. Check the steps."
            )
        with np.errstate(all="ignore"):
            skipped = self._sites.starts[1:] == self._sites.starts[:-1]
            constant = float(self._log_normalisers()[skipped].sum()) if skipped.any() else 0.0
        return Posteriors(self._beliefs(), self._forward_log_z + constant + self._outer.log_z(), report)

    @np.errstate(all="ignore")
    def iterate(self) -> float:
        state = self._state
        if self._leap is not None:
            self._take_leap()
        before, outer_before = state.beliefs.copy(), dict(self._outer.beliefs)
        if self._refitted:
            mean, variance = self._totals(*self._cavities())
            for rule, span in self._refitted:
                wanted = rule.refit(mean[span], variance[span], self._outer.beliefs, self._parallel_damping)
                state.stand_ins[span] += (1 - self._parallel_damping) * (wanted - state.stand_ins[span])
        has_retreated = self._propagate()
        if not (state.beliefs[:, 0] > 0).all():
            if not np.isfinite(state.beliefs).all() or (before[:, 0] > 0).sum() >= (state.beliefs[:, 0] > 0).sum():
                self._beliefs()
            return math.inf
        mean, scale = state.beliefs[:, 1] / state.beliefs[:, 0], np.sqrt(state.beliefs[:, 0])
        moves = mean - before[:, 1] / before[:, 0]
        changes = np.maximum((np.abs(moves) - ROUNDING * np.abs(mean)) * scale, np.abs(before[:, 0] / scale**2 - 1))
        residual = max(float(np.nan_to_num(changes.max(initial=0), nan=np.inf)), self._outer.change(outer_before))
        residual /= 1 - (self._damping if self.is_sequential else self._parallel_damping)
        self._iterations += 1
        self._steer(residual, moves * scale)
        # A site that the guard holds back does not match its moments, and the first refit may only be a start.
        return max(residual, 1.0) if has_retreated or (self._refitted and self._iterations == 1) else residual

    def _steer(self, residual: float, moves: Floats) -> None:
        """Damp a run that makes no progress, and extrapolate one that is slow."""
        if self._adapts and not self.is_sequential:
            self._try_undamped(residual)
        self._least, self._stalled = min(self._least, residual), 0 if residual < self._least else self._stalled + 1
        if self._stalled >= _PATIENCE and self._adapts:
            self._damping = min((1 + self._damping) / 2, _MOST_DAMPING) if self.is_sequential else 0.0
            self._parallel_damping = min((1 + self._parallel_damping) / 2, _MOST_DAMPING)
            self._least, self._stalled, self._extrapolation = math.inf, 0, None
        wait = _PLAIN_ITERATIONS if self.is_sequential else _PLAIN_REFITS
        if not self._layout.projections and self._iterations >= wait and residual < 1:
            self._extrapolation = self._extrapolation or Extrapolation(self._state.messages.size, len(moves))
            self._leap = self._extrapolation.after(self._state.messages, moves)

    def _try_undamped(self, residual: float) -> None:
        """Near its end a run is often faster with no damping. Try once, while that keeps ahead of the damped pace."""
        if self._damped_pace is None:
            if residual < min(_NEAR, self._mark) and self._iterations > 2:
                self._damped_pace, self._parallel_damping = residual / self._mark, 0.0
            self._mark = residual
        elif not self._parallel_damping:
            if not residual <= self._mark:
                self._parallel_damping, self._extrapolation = _PARALLEL_DAMPING, None
            self._mark *= self._damped_pace

    def _take_leap(self) -> None:
        """Move to the extrapolated messages, unless that would change some precision by much."""
        assert self._leap is not None and self._extrapolation
        plain = self._state.messages.copy()
        precisions = self._state.beliefs[:, 0].copy()
        self._state.messages[:], self._leap = self._leap, None
        self._collect()
        if not (np.abs(self._state.beliefs[:, 0] / precisions - 1) < 0.5).all():
            self._state.messages[:] = plain
            self._extrapolation.forget()
            self._collect()

    def _propagate(self) -> bool:
        """Sweep both ways. While a belief or a cavity is improper, halve the negative sites that are to blame."""
        state, sent = self._state, self._outer.sent.copy()
        messages = state.messages.copy() if self._refitted else state.messages
        for attempt in range(_RETREATS):
            self._sweep(False, self._damping)
            self._sweep(True, self._damping)
            is_proper = self._outer.absorb(state.messages, self._parallel_damping, self._base)
            self._collect()
            negative = state.stand_ins[:, 0] < 0
            blamed = self._blamed() if negative.any() else negative
            if is_proper and not blamed.any():
                return attempt > 0
            blamed &= negative
            state.stand_ins[blamed if blamed.any() and attempt < _LOCAL_RETREATS else negative] /= 2
            state.messages[:], self._outer.sent[:] = messages, sent
            if attempt >= _LOCAL_RETREATS:
                state.messages[state.messages[:, 0] < 0] = 0
            self._outer.retreat()
            self._collect()
        raise QueryError("Expectation propagation found no proper beliefs. Give the variables narrower priors.")

    def _blamed(self) -> Flags:
        """The sites on nodes whose belief is improper, or whose cavity for some factor that is not Gaussian is."""
        nodes, owners, count = self._sites.nodes, self._layout.owners, len(self._sites.offsets)
        needs_cavity = np.zeros(count, bool)
        for rule, span in self._rules:
            needs_cavity[span] = isinstance(rule, ArrayRule | IntervalRule)
        is_bad = ~(self._state.beliefs[:, 0] > 0)
        is_bad[nodes[needs_cavity[owners] & (self._cavities()[0] < 0)]] = True
        return np.bincount(owners[is_bad[nodes]], minlength=count) > 0

    def _sweep(self, is_forward: bool, damping: float, is_scored: bool = False) -> float:
        count = len(self._sites.groups) - 1
        run, firsts = sweep.sized(30 * len(self._sites.nodes)), range(0, count, _GROUPS_A_CALL)
        return sum(
            run(self._sites, self._state, first, min(first + _GROUPS_A_CALL, count), is_forward, damping, is_scored)
            for first in (firsts if is_forward else reversed(firsts))
        )

    def _collect(self) -> None:
        """Sum the beliefs afresh, which also clears the rounding that a sweep's subtractions leave."""
        self._state.beliefs[:] = self._base
        collect.sized(2 * len(self._sites.nodes))(self._sites, self._state)

    def _cavities(self) -> tuple[Floats, Floats]:
        """The precision and shift of each entry's cavity."""
        beliefs = self._state.beliefs.take(self._sites.nodes, axis=0)
        precision, shift = (beliefs - self._state.messages).T
        is_flat = np.abs(precision) <= FLAT * np.abs(beliefs[:, 0])
        return np.where(is_flat, 0.0, precision), np.where(is_flat, 0.0, shift)

    def _totals(self, precision: Floats, shift: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each site's sum under its cavities."""
        owners, weights, offsets = self._layout.owners, self._sites.weights, self._sites.offsets
        means = np.where(precision == 0, 0.0, weights * shift / precision)
        variances = np.bincount(owners, weights**2 / precision, len(offsets)).astype(float)
        return offsets + np.bincount(owners, means, len(offsets)), variances

    def _log_normalisers(self) -> Floats:
        mean, variance = self._totals(*self._cavities())
        logs = np.empty(len(mean))
        for rule, span in self._rules:
            logs[span], name = (
                rule.log_normalisers(mean[span], variance[span], self._outer.beliefs),
                rule.plate.factor.name,
            )
            if (logs[span] == -np.inf).any():
                raise ImpossibleEvidenceError(f"The data contradict the factor {name!r}.")
            if not np.isfinite(logs[span]).all():
                raise QueryError(
                    f"The factor {name!r} has no proper cavity. Its variables need priors, or it conflicts."
                )
        return logs

    def _log_z(self) -> float:
        """Sum log integral(factor * cavities) over sites, less (degree - 1) log integral(belief) over nodes.

        Every Gaussian is scaled to one at its node's mean, so no term grows with the distance from zero.
        """
        (precision, shift), nodes = self._cavities(), self._sites.nodes
        widths = (LOG_TWO_PI - np.log(self._state.beliefs[:, 0])) / 2
        slope = shift - precision * (self._state.beliefs[:, 1] / self._state.beliefs[:, 0])[nodes]
        proper = (LOG_TWO_PI - np.log(np.abs(precision)) + slope**2 / precision) / 2
        entries = np.where(precision == 0, -np.log(np.abs(self._sites.weights)), proper) - widths[nodes]
        return float(self._log_normalisers().sum() + entries.sum() + widths[self._is_free].sum()) + self._outer.log_z()

    def _beliefs(self) -> dict[Variable, Any]:
        beliefs = dict(self._outer.beliefs)
        for variable, nodes in self._layout.places.items():
            precision, shift = self._state.beliefs[nodes].T.copy()
            if not (np.isfinite(precision).all() and np.isfinite(shift).all()):
                raise QueryError(f"The belief of {variable.name!r} diverged. Check that its factors do not conflict.")
            if not (precision > 0).all():
                raise improper(variable)
            beliefs[variable] = Gaussian(shift / precision, precision, known_values(variable)[1])
        return {variable: beliefs[variable] for variable in self._variables}

    @np.errstate(all="ignore")
    def posteriors(self, report: Report) -> Posteriors:
        return Posteriors(self._beliefs(), self._log_z(), report)
