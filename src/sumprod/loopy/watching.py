"""Every message of every round as arrays, for a viewer that shows them all at once.

A link is a variable's place in a factor's scope. Links are in the order of the factors, and a row of messages holds
each link's states in turn.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, log, runs
from sumprod.loopy.arithmetic import Rule
from sumprod.loopy.engine import LoopyEngine
from sumprod.loopy.problem import Problem
from sumprod.loopy.run import Run, _by_state
from sumprod.loopy.segments import Segments
from sumprod.model.evidence import EvidenceLike
from sumprod.structure.hypergraph import hypergraph_of


class Round(NamedTuple):
    """The state after a round, with the numbers that a `Step` gives one at a time. All are normalised."""

    beliefs: Floats
    free_energy: float
    to_variables: Floats
    to_factors: Floats
    converged: bool


class Rounds:
    """The start, and then each round of `engine.steps`. The engine must keep to one schedule, with no `order`.

    Attributes
    ----------
    stages
        For each variable, its turn within a round. A factor's message is made from this round's messages of the
        variables with an earlier turn than its receiver's, and from the last round's of the others.
    """

    def __init__(self, engine: LoopyEngine, evidence: EvidenceLike, maximises: bool = False) -> None:
        self._engine, self._findings = engine, engine._one_case(evidence, "steps")
        self._rule: Rule = "max" if maximises else engine._rule
        self._problem = engine._problem(self._rule)
        (rung,) = engine._recipe(self._rule).rungs
        stages = self._problem.structure.schedule(rung.schedule).stage_of
        self.stages = np.zeros(len(self._problem.model.variables), int) if stages is None else stages

    def __iter__(self) -> Iterator[Round]:
        engine, starts, links = self._engine, [], None
        begin = engine._starter(self._findings, None)

        def start(run: Run, cases: Ints) -> None:
            begin(run, cases)
            starts.append(run.fork())

        for step in engine._steps(self._rule, self._findings, start):
            if links is None:
                links = _Links(self._problem, starts[0])
                yield self._round(starts[0], links, False)
            yield self._round(step._run, links, bool(step._report.converged))

    def _round(self, run: Run, links: "_Links", converged: bool) -> Round:
        with np.errstate(invalid="ignore"):
            log_z = float(self._engine._log_z_of(run)[0])
        return Round(run.probabilities()[0], -log_z, *links.messages(run), converged)


class _Links:
    """Where a run keeps each link's message."""

    def __init__(self, problem: Problem, run: Run) -> None:
        model, families = problem.model, problem.families
        members = hypergraph_of(model).members
        self._segments = Segments(model.variables.counts[members])
        self._states = runs(model.variables.state_starts[members], self._segments.sizes)
        # A factor over one variable sends its table, and so has no place.
        self._fixed = np.zeros(len(self._states))
        places, signs = np.full(len(self._states), -1), np.zeros(len(self._states), int)
        found = [
            run._message_places(number, np.arange(len(each.scopes))) for number, each in enumerate(families.families)
        ]
        end = 0
        for group in model.factors:
            own = slice(end, end := end + len(group) * sum(group.shape))
            if group.position in families.places:
                family, first = families.places[group.position]
                places[own] = found[family][0][first : first + len(group)].ravel()
                signs[own] = np.tile(found[family][1], len(group))
            elif own.stop > own.start:
                self._fixed[own] = model.log_table(group).ravel()
        self._is_sent = places >= 0
        self._places, self._signs = places[self._is_sent], signs[self._is_sent]

    def messages(self, run: Run) -> tuple[Floats, Floats]:
        stored, incoming = run.state.messages[self._places, np.newaxis].astype(float), self._fixed.copy()
        incoming[self._is_sent] = _by_state(stored if run.arithmetic.in_logs else log(stored), self._signs)[:, 0]
        both = np.stack([incoming, self._outgoing(run, incoming)])
        to_variables, to_factors = self._segments.shares(self._segments.centred(both))
        return to_variables, to_factors

    def _outgoing(self, run: Run, incoming: Floats) -> Floats:
        """The belief with the link's own message divided out. Mean field sends the belief itself."""
        beliefs = run.log_beliefs()[0, self._states]
        if run.arithmetic.averages:
            return beliefs
        is_zero = self._is_sent & (incoming == -math.inf)
        with np.errstate(invalid="ignore"):
            outgoing = np.where(beliefs == -math.inf, beliefs, beliefs - incoming)
        if run.loaded.weights is not None or not is_zero.any():
            return outgoing
        # A zero cannot be divided out, so a link that has one takes the product of the others.
        priors, own = run.log_priors[0], np.where(self._is_sent & ~is_zero, incoming, 0)
        products = (priors + np.bincount(self._states, own, len(priors)))[self._states] - own
        products[np.bincount(self._states, is_zero)[self._states] > is_zero] = -math.inf
        has_zero = self._segments.spread(self._segments.peaks(is_zero[np.newaxis].astype(float)))[0] > 0
        return np.where(has_zero, products, outgoing)
