"""Coordinate ascent: one variable at a time takes the belief that most raises the bound."""

import contextlib
import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.gaussian import Gaussian
from sumprod.errors import ImpossibleEvidenceError, QueryError
from sumprod.model.results import Report
from sumprod.variational.engine import Run
from sumprod.variational.expressions import GAUSSIANS, SELECTORS, Variable
from sumprod.variational.posteriors import Posteriors
from sumprod.variational.sums import Beliefs, Message
from sumprod.variational.vmp import starts
from sumprod.variational.vmp.beliefs import belief_of, gaussian_belief, standard_gaussian, total
from sumprod.variational.vmp.means import meeting, solve_means
from sumprod.variational.vmp.merging import merges
from sumprod.variational.vmp.rules import Messenger
from sumprod.variational.vmp.scales import Scale, scales
from sumprod.variational.vmp.symmetries import Symmetry, symmetries

_SLOW = 1e-4  # Merges are tried once an iteration gains less than this share of the bound.
_CREEPING = 0.3  # Of the gain before.
_SWEEPS_A_START, _SWEEPS_A_MERGE = 8, 20
_HALVINGS = 60


class Ascent(Run):
    def __init__(
        self,
        variables: Sequence[Variable],
        rules: Sequence[Messenger],
        random: np.random.Generator,
        start: Mapping[Variable, Floats],
    ) -> None:
        self.rules, self.beliefs = rules, dict[Variable, Any]()
        self._rules_of: dict[Variable, list[Messenger]] = {variable: [] for variable in variables}
        for rule in rules:
            for variable in rule.unknowns:
                self._rules_of[variable].append(rule)
        self._coupled = {variable for rule in rules for variable in rule.coupled}
        self._curved = {variable for rule in rules for variable in rule.curved}
        self.is_exact = all(len(rule.unknowns) <= 1 for rule in rules) and not self._coupled and not self._curved
        # Means go before spreads, which would otherwise start from the error of a vague prior's mean.
        self._order = sorted(
            variables, key=lambda each: (each.family in SELECTORS, each.family not in GAUSSIANS, each in start)
        )
        self._symmetries: dict[Variable, list[Symmetry]] = {}
        for symmetry in symmetries(rules, self._rules_of):
            self._symmetries.setdefault(max(symmetry.sides, key=self._order.index), []).append(symmetry)
        # A merge frees a state for good only if its weight is learned, and no element is known to be in it.
        self._learning_selectors = [
            variable
            for variable, (own, *others) in self._rules_of.items()
            if variable.observed is None
            and len(own.unknowns) > 1
            and any(rule.selector is variable and len(rule.unknowns) > 1 for rule in others)
        ]
        self._meeting = meeting(variables, rules)
        self._scales: Mapping[Variable, Scale] = {}
        # The bound's own size depends on the data's units, and may be near zero.
        self._least_size = max(sum(rule.plate.rows.count // rule.plate.rows.alternatives for rule in rules), 1)
        self._gain = math.inf
        self._begin(random, start)
        self.bound, self._iterations, self._next_merge, self._next_joint = -math.inf, 0, 1, 2

    def _begin(self, random: np.random.Generator, start: Mapping[Variable, Floats]) -> None:
        for variable, rules in self._rules_of.items():
            if variable.family in GAUSSIANS:
                self.beliefs[variable] = standard_gaussian(variable)
            message = total(rules[0].messages(variable, self.beliefs))
            if variable.family in GAUSSIANS and not rules[0].plate.factor.parts["precision"].event:
                message = _without_flat(message)
            self.beliefs[variable] = belief_of(variable, message, self.beliefs.get(variable))
        multiplied = {variable for rule in self.rules for variable in rule.multiplied}
        self._narrow(self._curved - multiplied - set(start))
        told_apart = {}
        for variable, rules in self._rules_of.items():
            prior, choosing = self.beliefs[variable], [rule for rule in rules if rule.selector is variable]
            if variable in start or variable in multiplied:
                values = start[variable] if variable in start else starts.drawn(prior, random)
                self.beliefs[variable] = starts.placed(variable, prior, values)
            elif variable.size and any(len(rule.unknowns) > 1 for rule in choosing):
                clustered = starts.placed(variable, prior, starts.labels(variable, choosing, random))
                if starts.looks_alike(variable, choosing, self.beliefs):
                    self.beliefs[variable] = clustered
                else:
                    self._update(variable)
                    told_apart[variable] = self.beliefs[variable], prior, clustered
            elif choosing:
                self._update(variable)
        if told_apart:
            self._choose_start(
                [dict(zip(told_apart, each, strict=True)) for each in zip(*told_apart.values(), strict=True)]
            )

    def _narrow(self, variables: Set[Variable]) -> None:
        """Narrow these beliefs while that pays. Under a wide prior, a user's rule may be too steep to climb."""
        best, highest = self.beliefs, -math.inf
        for _ in range(_HALVINGS if variables else 0):
            with contextlib.suppress(ImpossibleEvidenceError, QueryError):
                bound = lower_bound(self.rules, self.beliefs)
                if bound <= highest:
                    break
                best, highest = self.beliefs, bound
            self.beliefs = {
                variable: type(each)(each.mean, 4 * each.precision, each.known) if variable in variables else each
                for variable, each in self.beliefs.items()
            }
        self.beliefs = best

    def _choose_start(self, candidates: Sequence[Beliefs]) -> None:
        """Try each for a few sweeps. The priors' own verdict alone would shun an alternative for being vague."""
        first, best, highest = self.beliefs, self.beliefs, -math.inf
        for candidate in candidates:
            self.beliefs = {**first, **candidate}
            # A start may ignore a zero in some table.
            with contextlib.suppress(ImpossibleEvidenceError, QueryError):
                for _ in range(_SWEEPS_A_START):
                    self._sweep()
                if self.bound > highest:
                    best, highest = self.beliefs, self.bound
        self.beliefs = best

    def iterate(self) -> float:
        before, self._iterations = self.bound, self._iterations + 1
        self._sweep()
        swept = self.bound
        if self._meeting and self._iterations >= self._next_joint:
            self._solve_jointly()
            has_helped = self.bound - swept >= swept - before
            self._next_joint = self._iterations + 1 if has_helped else 2 * self._iterations
        if self._iterations >= self._next_merge and self.bound - before < _SLOW * abs(self.bound):
            has_merged = any(self._merge(selector) for selector in self._learning_selectors)
            self._next_merge = self._iterations + 1 if has_merged else 2 * self._iterations
        gain, size = max(self.bound - before, 0.0), max(abs(self.bound), self._least_size)
        # Any sooner, a precision could shut off a plate that has yet to find its pattern in the data.
        if _CREEPING * self._gain < gain < _SLOW * size:
            self._scales = self._scales or scales(self._rules_of)
        self._gain = gain
        return gain / size

    def _sweep(self) -> None:
        for variable in self._order:
            self._update(variable)
            for symmetry in self._symmetries.get(variable, ()):
                self._try(symmetry.rotated(self.beliefs), symmetry.rule)
                for side in (0, 1):
                    self.beliefs.update(symmetry.shifted(side, self.beliefs))
        self.bound = lower_bound(self.rules, self.beliefs)

    def _merge(self, selector: Variable) -> bool:
        """Keep the first merge that has raised the bound within a few sweeps."""
        beliefs, bound = dict(self.beliefs), self.bound
        for merged in merges(beliefs[selector]):
            self.beliefs[selector], last = merged, -math.inf
            for left in reversed(range(_SWEEPS_A_MERGE)):
                self._sweep()
                if self.bound > bound:
                    return True
                if self.bound + left * (self.bound - last) < bound:
                    break
                last = self.bound
            self.beliefs, self.bound = dict(beliefs), bound
        return False

    def _try(self, moved: Beliefs, unchanged: Messenger) -> None:
        """Take these beliefs and refit their priors' parameters, unless that lowers the bound."""
        parents = [each for variable in moved for each in self._rules_of[variable][0].unknowns if each not in moved]
        changed = list(dict.fromkeys([*moved, *parents]))
        rules = [rule for rule in self.rules if rule is not unchanged and set(rule.unknowns) & set(changed)]

        def share() -> float:
            for parent in parents:
                self._update(parent)
            return sum(rule.expected_log(self.beliefs) for rule in rules) + sum(
                self.beliefs[variable].entropy() for variable in changed
            )

        if moved and set(parents).isdisjoint(unchanged.unknowns):
            before, old = share(), dict(self.beliefs)
            self.beliefs.update(moved)
            if not share() >= before:
                self.beliefs.update(old)

    def posteriors(self, report: Report) -> Posteriors:
        return Posteriors(self.beliefs, self.bound, report)

    def message(self, variable: Variable, first: int = 0) -> Message:
        """The sum from the variable's factors, from the `first` on. Its prior is number 0."""
        rules = self._rules_of[variable][first:]
        return total([each for rule in rules for each in rule.messages(variable, self.beliefs)])

    def _update(self, variable: Variable) -> None:
        current = self.beliefs[variable]
        if variable in self._curved:
            self._search(variable, current, *self.message(variable))
        elif variable in self._coupled:
            message = self.message(variable)
            self.beliefs[variable] = belief_of(variable, message, current).at(current.mean)
            solve_means(self.beliefs, {variable: message[0]}, self.message)
        elif variable in self._scales:
            self.beliefs.update(self._scales[variable].settled(self.beliefs, self.message(variable, first=1)))
        else:
            self.beliefs[variable] = belief_of(variable, self.message(variable), current)

    def _solve_jointly(self) -> None:
        """Move the means of variables that meet in factors, which creep when they take turns if they are correlated."""
        before = dict(self.beliefs)
        solve_means(self.beliefs, {variable: self.message(variable)[0] for variable in self._meeting}, self.message)
        bound = lower_bound(self.rules, self.beliefs)
        if bound >= self.bound:
            self.bound = bound
        else:
            self.beliefs = before

    def _search(self, variable: Variable, current: Gaussian, slope: Floats, precision: Floats) -> None:
        """Go towards the messages' belief, which is uphill, halving the step until the bound does not fall."""

        def share() -> float:
            logs = sum(rule.expected_log(self.beliefs) for rule in self._rules_of[variable])
            return logs + self.beliefs[variable].entropy()

        before, best, highest = share(), current, -math.inf
        for halvings in range(_HALVINGS):
            length = 0.5**halvings
            try:
                blend = length * precision + (1 - length) * current.precision
                self.beliefs[variable] = gaussian_belief(current, length * slope, blend)
            except np.linalg.LinAlgError:
                continue
            found = share()
            if best is not current and not found > highest:
                break
            if found >= before:
                best, highest = self.beliefs[variable], found
        self.beliefs[variable] = best


def lower_bound(rules: Sequence[Messenger], beliefs: Beliefs) -> float:
    """The expected log of every factor, plus the entropy of every belief."""
    bound = sum([belief.entropy() for belief in beliefs.values()])
    for rule in rules:
        expected, name = rule.expected_log(beliefs), rule.plate.factor.name
        if expected == -math.inf and not rule.plate.factor.parts["value"].terms and rule.plate.factor.variable:
            raise ImpossibleEvidenceError(f"An observed value of {name!r} has probability zero.")
        if not math.isfinite(expected):
            raise QueryError(f"The expected log of {name!r} is {expected}, so there is no bound to raise.")
        bound += expected
    return bound


def _without_flat(message: Message) -> Message:
    """Give each number that has a flat prior a precision of one to start from."""
    slope, precision = message
    if precision.ndim == 1:
        return slope, np.where(precision == 0, 1.0, precision)
    return slope, precision + (np.diagonal(precision, 0, 1, 2) == 0)[:, np.newaxis] * np.eye(precision.shape[1])
