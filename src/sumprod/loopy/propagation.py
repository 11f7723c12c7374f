"""Loopy belief propagation, sum-product and max-product."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import QueryError
from sumprod.loopy.arithmetic import Rule, arithmetic
from sumprod.loopy.decoding import decode, repaired, score_bound
from sumprod.loopy.engine import LoopyEngine
from sumprod.loopy.ladder import Recipe, Solution, cold_start
from sumprod.loopy.parity import ParityDecoder
from sumprod.loopy.parity.graphs import checks_hold, parity_checks
from sumprod.loopy.problem import FROM_ROOTS
from sumprod.loopy.run import Run, Tuning
from sumprod.loopy.steps import Step
from sumprod.loopy.sweeps import IMPOSSIBLE
from sumprod.model.engine import Answer
from sumprod.model.evidence import EvidenceLike
from sumprod.model.findings import Findings
from sumprod.model.graphs import Graph
from sumprod.model.options import number
from sumprod.model.results import Best, Layout, Posterior, Report
from sumprod.model.variables import Selection


class PropagationEngine(LoopyEngine):
    """Belief propagation. It is exact on a forest, and on loops gives the Bethe approximation.

    With no `schedule`, `order` or `damping` it tries plain sweeps, then damped ones, then a double loop that
    converges, and `report.solver` says which gave the answer. If any of them is given, it is obeyed as given.

    Parameters
    ----------
    schedule
        "parallel", or "sequential": by colours, or by the wavefronts of `order` down and then up.
    order
        Every variable once.
    damping
        message = (1 - damping) * new + damping * old, on normalised messages.
    max_iterations
        The most sweeps. The default is at least 1,000, and more on small models.
    tolerance
        It has converged when no undamped update changes a message by this fraction. With 0 all the sweeps are done.
    precision
        "float64" or "float32".
    scale, offset
        For max-product: each log message is scaled, and then moved towards zero by the offset.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=(3, 3), states=2)
    >>> _ = graph.add_factors(sp.grid_edges(x), table=[[1.2, 1], [1, 1.2]])
    >>> posterior = sp.infer(graph, "bp").marginals({"x[0,0]": 1})
    >>> round(posterior["x[0,1]"]["1"], 3), posterior.report.converged
    (0.546, True)
    """

    method = "bp"

    def __init__(
        self,
        model: Graph,
        *,
        schedule: str | None = None,
        order: Selection | None = None,
        damping: float | None = None,
        max_iterations: int | None = None,
        tolerance: float | None = None,
        precision: str = "float64",
        scale: float = 1.0,
        offset: float = 0.0,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(
            model,
            schedule=schedule,
            order=order,
            damping=damping,
            max_iterations=max_iterations,
            tolerance=tolerance,
            precision=precision,
            max_memory=max_memory,
        )
        self._scale = number("scale", scale, math.ulp(0), 1, "above 0, up to 1")
        self._offset = number("offset", offset, 0, 1e30, "from 0 up")

    def steps(
        self, evidence: EvidenceLike = None, *, warm_start: Posterior | None = None, rule: Literal["sum", "max"] = "sum"
    ) -> Iterator[Step]:
        """Go through the rounds of `marginals`, or with `rule="max"` those of `map`."""
        if rule == "sum":
            return super().steps(evidence, warm_start=warm_start)
        if rule != "max" or warm_start is not None:
            raise QueryError(f"rule is {rule!r}. It must be 'sum', or 'max' with no warm_start.")
        return self._steps("max", self._one_case(evidence, "steps"), cold_start)

    def decode(self, evidence: EvidenceLike = None, *, rule: str = "min-sum") -> Best:
        """On a model of parity checks, pass messages only until the likeliest states satisfy every check.

        This is much quicker than `map`, and a batch streams through the lanes. `report.converged` says for each case
        whether the checks hold with no bit undecided. The schedule is layered, unless the engine's is "parallel".

        Parameters
        ----------
        rule
            "min-sum", with the engine's `scale` and `offset`, or "sum-product".

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.FactorGraph()
        >>> x = graph.add_variables("x", shape=3, states=2)
        >>> _ = graph.add_factors([[0, 1], [1, 2]], sp.factors.Parity(odd=[True, False]))
        >>> sp.infer(graph, "bp").decode({"x[0]": 1}).assignment[x].tolist()
        [1, 0, 0]
        """
        if self._damping or self._order is not None:
            raise QueryError("decode takes no damping or order. It goes through the checks as they were added.")
        findings, (starts, members, is_odd) = self._encode(evidence), parity_checks(self._model)
        cases, size = findings.observed.shape
        self._reserve(48.0 * cases * size, f"the ratios of {cases:,} cases", "Ask for fewer at once.")
        potentials = self._problem("max").potentials
        logs = potentials.log_priors(findings).reshape(cases, size, 2)
        is_impossible = (logs == -math.inf).all(axis=2).any(axis=1)
        if is_impossible.any():
            logs = np.where(is_impossible[:, np.newaxis, np.newaxis], 0.0, logs)
        schedule = "flooding" if self._schedule == "parallel" else "layered"
        tuning = {"scale": self._scale, "offset": self._offset}
        decoder = ParityDecoder(
            starts, members, size, rule=rule, schedule=schedule, precision=self._precision, **tuning
        )
        syndromes = np.broadcast_to(is_odd, (cases, len(is_odd)))
        decoded = decoder.decode(logs[..., 0] - logs[..., 1], syndromes, max_iterations=self._max_iterations or 50)
        scores = np.where(decoded.bits, logs[..., 1], logs[..., 0]).sum(axis=1) + potentials.log_scale
        scores[is_impossible | ~checks_hold(starts, members, is_odd, decoded)] = -math.inf
        bounds = np.where(is_impossible, -math.inf, logs.max(axis=2).sum(axis=1) + potentials.log_scale)
        report = Report(self.method, False, decoded.success, decoded.iterations, None, is_impossible, schedule)
        answer = Answer(decoded.bits.astype(np.int32), scores, report)
        report = self._checked(answer, findings, "raise")
        return Best(self._assignment(answer.values, findings, (), report), scores, bounds)

    def _recipe(self, rule: Rule) -> Recipe:
        recipe = super()._recipe(rule)
        return recipe._replace(scale=self._scale, offset=self._offset) if rule == "max" else recipe

    def _log_z_of(self, run: Run) -> Floats:
        """The Bethe estimate: sum of log Z_f, plus for each variable E[remainder] + (1 - degree) * entropy."""
        totals, remainders = run.split(None)
        beliefs = run.probabilities()
        if run.arithmetic.maximises:
            # At zero temperature there is no entropy, and each belief is its best state.
            best = run.segments.best_states(beliefs) + self._model.variables.state_starts[:-1]
            return totals + np.take_along_axis(remainders, best, axis=1).sum(axis=1)
        with np.errstate(invalid="ignore"):
            remainders *= beliefs
            totals += remainders.sum(axis=1, where=beliefs > 0)
            terms = np.log(beliefs, out=remainders, where=beliefs > 0)
            terms *= beliefs
        terms[~(beliefs > 0)] = 0
        return totals + (run.segments.sums(terms) * (run.layout.families.degrees - 1)).sum(axis=1)

    def _map(self, findings: Findings) -> tuple[Answer, Floats]:
        return self._best_of(self._solve("max", findings, cold_start), findings)

    def _best_of(self, solution: Solution, findings: Findings) -> tuple[Answer, Floats]:
        problem = solution.problem
        loaded = problem.loaded(FROM_ROOTS, 1, arithmetic("max", False, "float64"))
        parent_weights = problem.structure.ends(FROM_ROOTS, last=False)
        start, states = solution.as_start(keeps_zeros=True), np.zeros_like(findings.observed)
        scores, bounds = np.full((2, len(states)), -math.inf)
        possible = np.flatnonzero(solution.status != IMPOSSIBLE)
        for case in possible[:, np.newaxis]:
            run = Run(loaded, problem.potentials.log_priors(findings.of_cases(case)), Tuning())
            start(run, case)
            if case[0] == possible[-1]:
                # This, and then the run, hold all the messages. They go before the scorer is made.
                del start
            bounds[case], decoded, beliefs = score_bound(run, parent_weights), decode(run)[0], run.log_beliefs()[0]
            log_prior = run.log_priors[0]
            del run
            best = repaired(self._search, log_prior, decoded, beliefs)
            states[case], scores[case], is_impossible = best
            bounds[case] = -math.inf if is_impossible else np.maximum(bounds[case], scores[case])
        solution.status[bounds == -math.inf] = IMPOSSIBLE
        return Answer(states, scores, solution.report(self.method)), bounds

    def _max_marginals(self, findings: Findings, layout: Layout) -> Answer:
        solution = self._solve("max", findings, cold_start)
        best, _ = self._best_of(solution, findings)
        logs = solution.gathered(Run.log_beliefs, (self._everything.width,))
        return best._replace(values=layout.picked(logs) + best.total[:, np.newaxis])
