"""Mean field: the product of one distribution for each variable that gives the greatest lower bound on log Z."""

import math
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, log
from sumprod.errors import QueryError
from sumprod.factors.forms import Chain, Form
from sumprod.loopy.arithmetic import Rule
from sumprod.loopy.contradictions import impossible_cases
from sumprod.loopy.engine import LoopyEngine
from sumprod.loopy.ladder import Recipe, Rung, Starter, cold_start, solve
from sumprod.loopy.problem import COLOURS, ORDERED_IN_FULL, Problem
from sumprod.loopy.run import Run
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.groups import FactorGroup
from sumprod.model.results import Posterior
from sumprod.model.variables import Selection

# A few rounds of belief propagation steer the search for a start towards likely assignments.
_GUIDE = Recipe("sum", (Rung("damped", COLOURS, 0.5),), max_iterations=30, tolerance=0.0)
_NUDGE, _GOLDEN = 0.01, 0.6180339887498949


def _linear_form(group: FactorGroup) -> Form:
    """A form whose rule, given logs for parameters, gives the expected log potential."""
    return group.numbers if isinstance(group.form, Chain) else group.form


class MeanFieldEngine(LoopyEngine):
    """Coordinate ascent on the evidence lower bound, which never falls. `log_z` is that bound.

        belief(state) is proportional to prior(state) * exp(sum over factors of E[log potential | state])

    On a model with zeros it starts from an assignment that they allow, so that the bound is finite.
    The options are those of "bp".

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=(3, 3), states=2)
    >>> _ = graph.add_factors(sp.grid_edges(x), table=[[1, 2], [2, 3]])
    >>> bound = sp.infer(graph, "mean-field").log_z()
    >>> bound <= sp.infer(graph).log_z(), bound.report.bound
    (True, 'lower')
    """

    method = "mean-field"
    bound = "lower"
    _rule = "mean"

    def __init__(
        self,
        model: Graph,
        *,
        order: Selection | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        precision: str = "float64",
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(
            model,
            order=order,
            max_iterations=max_iterations,
            tolerance=tolerance,
            precision=precision,
            max_memory=max_memory,
        )

    @classmethod
    def expands(cls, group: FactorGroup) -> bool:
        return True

    def _form_of(self, rule: Rule) -> Any:
        return _linear_form

    def _rungs(self, problem: Problem, rule: Rule) -> tuple[Rung, ...]:
        return (Rung("coordinate ascent", COLOURS if self._order is None else ORDERED_IN_FULL),)

    def _log_z_of(self, run: Run) -> Floats:
        beliefs = run.probabilities()
        totals, log_priors = run.split(None, beliefs)
        with np.errstate(invalid="ignore"):
            return totals + np.sum(beliefs * (log_priors - log(beliefs)), axis=1, where=beliefs > 0)

    def _starter(self, findings: Findings, warm_start: Posterior | None) -> Starter:
        problem = self._problem("mean")
        earlier = None
        if warm_start is not None:
            earlier = self._earlier(warm_start, findings).gathered(Run.log_beliefs, (self._everything.width,))

        def start(run: Run, cases: Ints) -> None:
            # A fixed nudge keeps a symmetric model from resting on its saddle.
            logs = run.log_priors + _NUDGE * (np.arange(run.log_priors.shape[1]) ** 2 * _GOLDEN % 1)
            if earlier is not None:
                # The old beliefs may put nothing on the states that the new evidence allows.
                logs = np.where(logs > -math.inf, np.nan_to_num(earlier[cases % len(earlier)], neginf=-60.0), logs)
            if problem.potentials.has_zeros:
                logs = np.array(
                    [
                        self._feasible(
                            problem,
                            run,
                            lane,
                            findings.of_cases(cases[[lane]]),
                            None if earlier is None else logs[lane],
                        )
                        for lane in range(len(cases))
                    ]
                )
            run.set_beliefs(np.nan_to_num(run.segments.shares(run.segments.centred(logs))))

        return start

    def _feasible(
        self, problem: Problem, run: Run, lane: int, findings: Findings, preferences: Floats | None
    ) -> Floats:
        """The logs of a start that puts everything on one allowed assignment."""
        if preferences is None:
            preferences = solve(problem, _GUIDE, findings, cold_start, 0).gathered(Run.log_beliefs, ())[0]
        found = self._search.find(run.log_priors[lane], np.nan_to_num(preferences, neginf=-1e300))
        logs = np.full(len(preferences), -math.inf)
        if found.states is not None:
            logs[self._model.variables.state_starts[:-1] + found.states] = 0
        elif found.impossible or impossible_cases(self._search, run.log_priors[[lane]], self.max_memory)[0]:
            run.state.impossible[lane] = 1
        else:
            raise QueryError(
                "Mean field must start from an assignment that the model's zeros allow, and a bounded search found "
                "none. The evidence may be impossible. 'bp' and 'trw' need no such start."
            )
        return logs
