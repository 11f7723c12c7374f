"""Minimising the Kikuchi free energy by the double loop of Heskes, Albers and Kappen.

With outer regions a, inner regions r and counting numbers c, over beliefs that agree where they overlap:

    F = sum_a E[log belief_a - log potential_a] + sum_r c_r E[log belief_r]

Terms with negative c are concave. A round replaces enough of them by tangents to leave a convex upper bound, and
sweeps until it has that bound's minimum. The bound touches F at the last round's beliefs, so F cannot rise.

Such steps are short. So a round first tries a bound that touches F far ahead, and takes the short step only if
F would rise.
"""

import math
from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, exp, log, runs
from sumprod.loopy.kikuchi import rules
from sumprod.loopy.kikuchi.plan import Plan

# With no limit on rounds a case gets about so many nanoseconds of counted work, but never too few sweeps.
_TIME, _TIME_A_SWEEP, _LEAST_SWEEPS = 1e10, 25_000, 600
# A round that has not found its bound's minimum in so many sweeps stops short of it.
_SWEEPS_A_ROUND = 2_000
# Sweeps on the tight bound may oscillate. They are given up if so many do not halve the disagreement.
_PATIENCE = 40
# A bound is minimised once the beliefs disagree by this share of how far they moved from the anchors.
_PRECISION = 1e-3
_ROUNDING = 1e-13
# How many sweeps the anchors follow for at first.
_FIRST_STRIDE = 16
# The share of the way that anchors move after a sweep is halved, down to this, while the disagreement stays wild.
_LEAST_PACE, _WILD_GAP = 1 / 16, 0.05
# The log that stands for a zero in a warm start.
_FAINTEST_START = -30.0

# The log messages, and the inner regions' log beliefs.
Saved = tuple[Floats, Floats]


class DoubleLoop:
    """The iteration for one case. `potentials` has the log table of each outer region, evidence included."""

    def __init__(self, plan: Plan, potentials: Floats, tolerance: float) -> None:
        self.plan, self._tolerance = plan, tolerance
        self.iteration, self.residual = 0, math.inf
        self._potentials = potentials
        self._log_scale = float(_normalise_regions(potentials, plan).sum())
        self.free_energy = math.inf
        self.is_impossible = self._log_scale == -math.inf

        sizes, message_cells = np.diff(plan.inner.starts), plan.links.starts[-1]
        uniform = np.repeat(-np.log(sizes), sizes)
        messages, marginals, spare = np.zeros(message_cells), np.empty(message_cells), np.empty(sizes.max(initial=0))
        self.state = rules.State(potentials.copy(), uniform, messages, uniform.copy(), marginals, spare)
        link_counts = np.diff(plan.inner.first_links)
        self._inner_cell_of = runs(plan.inner.starts[:-1].repeat(link_counts), sizes.repeat(link_counts))
        self._cell_numbers = plan.inner.counting_numbers.repeat(sizes)

        times = rules.times_of(plan.cells, plan.links)[plan.inner.first_links]
        self._calls = list(rules.calls(times))
        self._sweeps, self._most_sweeps = 0, max(int(_TIME / (times[-1] + _TIME_A_SWEEP)), _LEAST_SWEEPS)
        self._sweeps_a_round = min(_SWEEPS_A_ROUND, self._most_sweeps // 10)
        self._kept, self._stride, self._pace = plan.convex_numbers, _FIRST_STRIDE, 1.0
        # The bound to fall back on. It keeps no negative number, which makes a sweep coordinate ascent on its dual.
        self._safe = np.maximum(plan.inner.counting_numbers, 0.0)
        # No assignment that is possible is as unlikely as this. Any anchor gives a valid bound, and one that
        # stops here keeps the logs of beliefs that tend to zero from growing without limit.
        least = np.minimum.reduceat(np.where(potentials > -math.inf, potentials, 0.0), plan.cells.starts[:-1])
        self._least_anchor = 2 * float(least.sum()) - 1000
        self._largest_message, self._least_gap = -1e3 * self._least_anchor, max(tolerance / 10, _ROUNDING)

    @property
    def converged(self) -> bool:
        return self.iteration > 0 and self.residual <= self._tolerance

    def rounds(self, most: int | None) -> Iterator[float]:
        """Run until the equations hold, and give the share of the allowed work that is done after each round."""
        done = 0.0
        if not self.is_impossible:
            self._try_a_single_loop()
        while not self.is_impossible and done < 1 and not (self._tolerance and self.converged):
            if not self._leap():
                self._step()
            self.iteration += 1
            done = self._sweeps / self._most_sweeps if most is None else self.iteration / most
            yield min(done, 1.0)

    def _try_a_single_loop(self) -> None:
        """Start from where plain generalised BP converges, if it soon does. Tangents are slow to move a hub."""
        inner, saved = self.plan.inner, self.saved()
        kept = np.maximum(inner.counting_numbers, 1.0 - np.diff(inner.first_links))
        best_gap, best_turn = math.inf, 0
        for turn in range(self._sweeps_a_round):
            self._move_anchors(1.0)
            gap, largest = self._sweep(kept)
            if gap < best_gap / 2:
                best_gap, best_turn = gap, turn
            if self.is_impossible or largest > self._largest_message or turn > best_turn + _PATIENCE // 4:
                break
            if self.residual <= self._least_gap:
                return
        self.restore(saved)

    def _leap(self) -> bool:
        """Let the anchors follow the beliefs for a while, then minimise the bound. Keep the result if F fell."""
        free_energy, residual, saved = self.free_energy, self.residual, self.saved()
        is_sound = self._follow() and (self._minimise_bound() or self._kept is self._safe)
        if self.is_impossible:
            return True
        slack = _ROUNDING * (abs(self._log_scale) + abs(free_energy) + len(self.plan.outer_regions))
        if is_sound and self.free_energy <= free_energy + slack:
            self._stride = min(2 * self._stride, self._sweeps_a_round)
            return True
        if is_sound or self._kept is self._safe:
            self._pace, self._stride = max(self._pace / 2, _LEAST_PACE), max(self._stride // 2, 1)
        else:
            self._kept = self._safe
        self.restore(saved)
        self.free_energy, self.residual = free_energy, residual
        return False

    def _step(self) -> None:
        """Minimise the bound that touches the free energy at the present beliefs."""
        saved = self.saved()
        if not self._minimise_bound() and not self.is_impossible and self._kept is not self._safe:
            self._kept = self._safe
            self.restore(saved)
            self._minimise_bound()

    def _follow(self) -> bool:
        """Move the anchors after every sweep. That is far quicker, but may oscillate. False if it ran away."""
        gaps = []
        self._move_anchors(1.0)
        for _ in range(self._stride):
            gap, largest = self._sweep(self._kept)
            if self.is_impossible or largest > self._largest_message:
                return False
            if self.residual <= self._least_gap:
                return True
            self._move_anchors(self._pace)
            gaps.append(gap)
        half = len(gaps) // 2
        if half >= _PATIENCE and min(gaps[half:]) > max(_WILD_GAP, min(gaps[:half]) / 2):
            self._pace = max(self._pace / 2, _LEAST_PACE)
        return True

    def _minimise_bound(self) -> bool:
        """The inner loop, with anchors at the present beliefs. Tell whether it reached the minimum."""
        self._move_anchors(1.0)
        best_gap, best_turn = math.inf, 0
        for turn in range(self._sweeps_a_round):
            gap, largest = self._sweep(self._kept)
            if gap < best_gap / 2:
                best_gap, best_turn = gap, turn
            is_lost = turn > best_turn + _PATIENCE or largest > self._largest_message
            if self.is_impossible or (is_lost and self._kept is not self._safe):
                return False
            if is_settled := gap <= max(self._least_gap, _PRECISION * min(self.residual, 1.0)):
                break
        self._stride = max(self._stride, turn)
        self.free_energy = self._lagrangian()
        return is_settled

    def _move_anchors(self, pace: float) -> None:
        anchors = self.state.anchors
        anchors *= 1 - pace
        anchors += pace * np.maximum(self.state.inner_beliefs, self._least_anchor)

    def _sweep(self, kept: Floats) -> tuple[float, float]:
        """Give the largest disagreement and the largest message. Sweeps go to and fro, so that two solve a tree."""
        plan, backward = self.plan, self._sweeps % 2 == 0
        self._sweeps += 1
        gap = drift = largest = 0.0
        for first, end, time in reversed(self._calls) if backward else self._calls:
            found = rules.sweep.sized(time)(self.state, plan.cells, plan.inner, plan.links, kept, first, end, backward)
            gap, drift, largest = max(gap, found[0]), max(drift, found[1]), max(largest, found[2])
            if found[0] < 0:
                # Messages that run away can overflow within one sweep, and that proves nothing about the zeros.
                self.is_impossible = largest <= self._largest_message
                return math.inf, largest
        self.residual = max(gap, drift)
        return gap, largest

    def _lagrangian(self) -> float:
        """The free energy plus each message times the disagreement on its link, which cancels that to first order:

        F = -sum_a log Z_a + sum_r E[c_r log belief_r + sum of the log messages from r]
        """
        log_total = self._rebuild_outer_beliefs()
        if self.is_impossible:
            return math.inf
        logs = self.state.inner_beliefs
        live = logs > -math.inf
        sent = np.bincount(self._inner_cell_of, self.state.messages, len(logs))
        inner_terms = exp(logs[live]) * (self._cell_numbers[live] * logs[live] + sent[live])
        return float(inner_terms.sum()) - log_total - self._log_scale

    def _rebuild_outer_beliefs(self) -> float:
        """Multiply potentials and messages afresh, which clears the sweeps' rounding. Gives the summed log totals."""
        beliefs = self.state.outer_beliefs
        beliefs[:] = self._potentials
        rules.multiply_into(beliefs, self.plan.cells, self.plan.links, self.state.messages)
        log_total = float(_normalise_regions(beliefs, self.plan).sum())
        self.is_impossible |= log_total == -math.inf
        return log_total

    def start_from(self, saved: Saved) -> None:
        """Take the state of another case, but not its zeros, since this one may allow those states."""
        messages, beliefs = saved
        messages = np.nan_to_num(messages, neginf=_FAINTEST_START).clip(self._least_anchor, -self._least_anchor)
        self.restore((messages, np.where(beliefs > _FAINTEST_START, beliefs, self.state.inner_beliefs)))

    def saved(self) -> Saved:
        return self.state.messages.copy(), self.state.inner_beliefs.copy()

    def restore(self, saved: Saved) -> None:
        self.state.messages[:], self.state.inner_beliefs[:] = saved
        self._rebuild_outer_beliefs()


def _normalise_regions(logs: Floats, plan: Plan) -> Floats:
    """Scale each outer region's table to sum to one, in place, and give the logs of the old sums."""
    starts, sizes = plan.cells.starts[:-1], np.diff(plan.cells.starts)
    peaks = np.maximum.reduceat(logs, starts)
    if (peaks == -math.inf).any():
        return peaks
    logs -= peaks.repeat(sizes)
    totals = log(np.add.reduceat(exp(logs), starts))
    logs -= totals.repeat(sizes)
    return peaks + totals
