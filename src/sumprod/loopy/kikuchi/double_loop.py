"""Minimising the Kikuchi free energy by the double loop of Heskes, Albers and Kappen.

With outer regions a, inner regions r and counting numbers c, over beliefs that agree where they overlap:

    F = sum_a E[log belief_a - log potential_a] + sum_r c_r E[log belief_r]

Terms with negative c are concave. A round replaces enough of them by tangents to leave a convex upper bound, and
sweeps until it has that bound's minimum. The bound touches F at the last round's beliefs, so F cannot rise.
"""

import math
from collections.abc import Iterator

import numpy as np

from sumprod.algebra.arrays import Floats, exp, log, runs
from sumprod.loopy.kikuchi import rules
from sumprod.loopy.kikuchi.plan import Plan

# With no limit on rounds a case gets about so many nanoseconds of counted work, but never too few sweeps.
_TIME, _TIME_A_SWEEP, _LEAST_SWEEPS = 1.5e10, 40_000, 400
# A round that has not found its bound's minimum in so many sweeps stops short of it.
_SWEEPS_A_ROUND = 2_000
# Sweeps on the tight bound may oscillate. They are given up if so many do not halve the disagreement.
_PATIENCE = 40
# A bound is minimised once the beliefs disagree by this share of how far they moved from the anchors.
_PRECISION = 1e-3
_ROUNDING = 1e-13
_FIRST_STRIDE, _LONGEST_STRIDE = 4, 512


class DoubleLoop:
    """The iteration for one case. `potentials` has the log table of each outer region, evidence included."""

    def __init__(self, plan: Plan, potentials: Floats, tolerance: float) -> None:
        self.plan, self._tolerance = plan, tolerance
        self.iteration, self.residual = 0, math.inf
        self._potentials = potentials
        self._log_scale = float(_normalise_runs(potentials, plan).sum())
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
        self._kept, self._stride = plan.convex_numbers, _FIRST_STRIDE
        self._safe = np.maximum(plan.inner.counting_numbers, 0.0)
        # No assignment that is possible is as unlikely as this. Any anchor gives a valid bound, and one that
        # stops here keeps the logs of beliefs that tend to zero from growing without limit.
        least = np.minimum.reduceat(np.where(potentials > -math.inf, potentials, 0.0), plan.cells.starts[:-1])
        self._least_anchor = 2 * float(least.sum()) - 1000

    @property
    def converged(self) -> bool:
        return self.residual <= self._tolerance

    def rounds(self, most: int | None) -> Iterator[float]:
        """Run until the equations hold, and give the share of the allowed work that is done after each round."""
        done = 0.0
        while not self.is_impossible and done < 1 and not (self._tolerance and self.converged):
            if not (self.iteration and self._leap()):
                self._step()
            self.iteration += 1
            done = self._sweeps / self._most_sweeps if most is None else self.iteration / most
            yield min(done, 1.0)

    def _leap(self) -> bool:
        """Try moving the anchors after every sweep for a while, which is far quicker but may not descend."""
        if not self._stride:
            self._stride = 1
            return False
        before, saved = (self.free_energy, self.residual), self._saved()
        is_settled = self._minimise_bound(self._stride)
        slack = _ROUNDING * (abs(self._log_scale) + abs(before[0]) + len(self.plan.outer_regions))
        if self.is_impossible:
            return True
        if self.free_energy <= before[0] + slack and (is_settled or self._kept is self._safe):
            self._stride = min(2 * self._stride, _LONGEST_STRIDE, self._sweeps_a_round)
            return True
        self._restore(saved)
        (self.free_energy, self.residual), self._stride = before, self._stride // 4
        return False

    def _step(self) -> None:
        """Minimise the bound that touches the free energy at the present beliefs."""
        saved = self._saved()
        if not self._minimise_bound(0) and not self.is_impossible and self._kept is not self._safe:
            # With no negative counting number kept, a sweep is coordinate ascent on the dual, which must converge.
            self._kept = self._safe
            self._restore(saved)
            self._minimise_bound(0)

    def _minimise_bound(self, stride: int) -> bool:
        """Sweep, with new anchors for the first `stride` + 1 sweeps. Tell whether the minimum was reached."""
        least_gap = max(self._tolerance / 10, _ROUNDING)
        is_safe, best_gap, best_turn = self._kept is self._safe, math.inf, 0
        for turn in range(stride + self._sweeps_a_round):
            if turn <= stride:
                np.maximum(self.state.inner_beliefs, self._least_anchor, out=self.state.anchors)
            gap, drift, largest = self._sweep()
            self.residual = max(gap, drift)
            has_diverged = largest > -1e3 * self._least_anchor and (turn < stride or not is_safe)
            if self.is_impossible or has_diverged:
                self.free_energy = math.inf
                return False
            is_settled = gap <= max(least_gap, _PRECISION * min(drift, 1.0))
            if turn <= stride or gap < best_gap / 2:
                best_gap, best_turn = gap, turn
            has_stalled = turn > best_turn + _PATIENCE and not is_safe
            if (is_settled and turn >= stride) or self.residual <= least_gap or has_stalled:
                break
        self.free_energy = self._lagrangian()
        return is_settled

    def _sweep(self) -> tuple[float, float, float]:
        """Sweeps go to and fro, so that two of them solve a tree."""
        plan, backward = self.plan, self._sweeps % 2 == 0
        self._sweeps += 1
        gap = drift = largest = 0.0
        for first, end, time in reversed(self._calls) if backward else self._calls:
            found = rules.sweep.sized(time)(
                self.state, plan.cells, plan.inner, plan.links, self._kept, first, end, backward
            )
            self.is_impossible |= found[0] < 0
            gap, drift, largest = max(gap, found[0]), max(drift, found[1]), max(largest, found[2])
        return gap, drift, largest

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
        log_total = float(_normalise_runs(beliefs, self.plan).sum())
        self.is_impossible |= log_total == -math.inf
        return log_total

    def _saved(self) -> tuple[Floats, Floats]:
        return self.state.messages.copy(), self.state.inner_beliefs.copy()

    def _restore(self, saved: tuple[Floats, Floats]) -> None:
        self.state.messages[:], self.state.inner_beliefs[:] = saved
        self._rebuild_outer_beliefs()


def _normalise_runs(logs: Floats, plan: Plan) -> Floats:
    """Scale each outer region's table to sum to one, in place, and give the logs of the old sums."""
    starts, sizes = plan.cells.starts[:-1], np.diff(plan.cells.starts)
    peaks = np.maximum.reduceat(logs, starts)
    if (peaks == -math.inf).any():
        return peaks
    logs -= peaks.repeat(sizes)
    totals = log(np.add.reduceat(exp(logs), starts))
    logs -= totals.repeat(sizes)
    return peaks + totals
