"""Baum-Welch: fitting an HMM by EM, from a given model or from data alone."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, log
from sumprod.chains import parameters, passes
from sumprod.chains.emissions.base import Emissions, Settings
from sumprod.chains.hmm import HMM
from sumprod.chains.labels import check_aligned, label_sequences, positions_of
from sumprod.chains.parameters import normalise
from sumprod.chains.potentials import Chains, Links
from sumprod.chains.readings import by_name, columns_of
from sumprod.errors import EvidenceError, ModelError
from sumprod.learn.climbing import Climb, ascend, warn_unless_converged
from sumprod.model import options
from sumprod.model.fitting import FitReport
from sumprod.model.states import CountedStates
from sumprod.runtime import allocating_kernel

_PARTS = ("initial", "transition", "emissions")
_RESTARTS = 10
# Restarts are compared at this tolerance, and only the best goes on.
_ROUGH = 1e-7
_NO_COUNTS = np.zeros((0, 0))


class Point(NamedTuple):
    tables: Floats  # (2, rows, states): probabilities and their logs, in the order of `Links.of_rows`.
    emissions: Emissions

    @property
    def initial(self) -> Floats:
        return self.tables[0, 0]

    @property
    def transition(self) -> Floats:
        """With the rows of all its matrices end to end."""
        return self.tables[0, 1:-1]


def _point(initial: Floats, transition: Floats, emissions: Emissions) -> Point:
    rows = np.concatenate([initial, transition.ravel(), np.ones(len(initial))]).reshape(-1, len(initial))
    return Point(np.array([rows, log(rows)]), emissions)


def fit(
    hmm: HMM,
    data: Any,
    *,
    states: Any = None,
    fixed: str | Iterable[str] = (),
    pseudocount: float = 0.0,
    min_variance: float | None = None,
    restarts: int | None = None,
    seed: Any = 0,
    max_iterations: int = 1000,
    tolerance: float = 1e-11,
) -> HMM:
    """Fit an HMM to one sequence or a list of them. Zeros in its probabilities stay zeros.

    Parameters
    ----------
    states
        The state at each step, in the shape of `data`, with None or NaN where it is not known.
    fixed
        Parts to keep as they are: "initial", "transition" or "emissions".
    pseudocount
        Added to the expected count of each first state, move and symbol that is allowed.
    min_variance
        The least variance of Gaussian emissions. By default it only keeps a collapsed state finite.
    restarts
        The number of climbs, of which the best is kept. The first starts from what the model has. By default there
        is one, or ten if its emissions have no parameters.

    Examples
    --------
    >>> import sumprod as sp
    >>> blank = sp.HMM(states=2, emissions=sp.emissions.Poisson())
    >>> sp.learn.fit(blank, [1, 0, 2, 1, 30, 34, 26, 30]).emissions.rates.round(3).tolist()
    [1.0, 30.0]
    """
    if min_variance is not None:
        min_variance = options.number("min_variance", min_variance, math.ulp(0), 1e300, "above 0")
    settings = Settings(options.number("pseudocount", pseudocount, 0, 1e300, "from 0 up"), min_variance)
    columns = hmm.columns or columns_of(data)
    problem = _Problem(hmm, by_name(data, columns), states, _fixed_parts(hmm, fixed), settings)
    if restarts is None:
        restarts = 1 if hmm.emissions.is_complete or problem.is_labelled else _RESTARTS
    restarts = options.count("restarts", restarts, 1)
    is_given = restarts == 1 and hmm.emissions.is_complete and hmm.transition is not None
    # A generator takes as long to make as a short iteration does, and a valid seed needs none to check it.
    streams = [None] if is_given and type(seed) is int and seed >= 0 else options.generator(seed).spawn(restarts)
    start, climb = _best_climb(problem, streams, *options.limits(max_iterations, tolerance))
    warn_unless_converged(climb, tolerance)
    total = climb.history[-1] - problem.log_prior(climb.point)
    report = FitReport("Baum-Welch", climb.converged, climb.history, total, problem.parameters(start), problem.steps)
    is_anonymous = hmm.initial is hmm.transition is states is None and isinstance(hmm.state_names, CountedStates)
    point = _sorted(climb.point) if is_anonymous and not hmm.emissions.is_complete else climb.point
    return hmm._fitted(point.initial, point.transition, point.emissions, columns=columns, fit_report=report)


def log_likelihood(hmm: HMM, data: Any) -> Any:
    """The log probability, or density, of a sequence or of each in a list."""
    return hmm.log_likelihood(data)


def _best_climb(problem: "_Problem", streams: list[Any], rounds: int, tolerance: float) -> tuple[Point, Climb[Point]]:
    """The best of a climb for each stream, with where it started."""

    def rank(attempt: tuple[Point, Climb[Point]]) -> tuple[bool, float]:
        # A state that has shrunk onto one reading has a likelihood without bound, which is no merit.
        return not attempt[1].point.emissions.collapsed, attempt[1].history[-1]

    rough = max(tolerance, _ROUGH) if tolerance and len(streams) > 1 else tolerance
    starts = (problem.start(stream, is_first=not number) for number, stream in enumerate(streams))
    start, climb = max(((each, ascend(problem.step, each, rounds, rough)) for each in starts), key=rank)
    if rough == tolerance:
        return start, climb
    if len(climb.history) == rounds:
        return start, climb._replace(converged=False)
    rest = ascend(problem.step, climb.point, rounds - len(climb.history), tolerance)
    return start, rest._replace(history=climb.history + rest.history)


def _fixed_parts(hmm: HMM, fixed: str | Iterable[str]) -> set[str]:
    given = fixed if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
    parts = {options.choice("A fixed part", part, _PARTS) for part in given}
    for part in sorted(parts):
        if getattr(hmm, part) is None or (part == "emissions" and not hmm.emissions.is_complete):
            raise ModelError(f"{part} cannot be fixed, since the model has no values for it.")
    return parts


def _sorted(point: Point) -> Point:
    """States that nothing tells apart beforehand, in the order of their means."""
    kind: Any = point.emissions
    if not kind.by_state:
        return point
    given = kind.arguments()
    order = np.argsort(given[kind.by_state[0]].reshape(len(point.initial), -1)[:, 0], kind="stable")
    emissions = type(kind)(**given | {name: given[name][order] for name in kind.by_state if name in given})
    emissions.collapsed = kind.collapsed
    return _point(point.initial[order], point.transition[np.ix_(order, order)], emissions)


class _Problem:
    """The data, read once, and the steps of EM on it."""

    def __init__(self, hmm: HMM, data: Any, states: Any, fixed: set[str], settings: Settings) -> None:
        self.hmm, self.fixed, self.settings, self.states = hmm, fixed, settings, hmm.state_names.count
        self.kind: Emissions = hmm.emissions.for_data(data)
        self.values, self.starts, self.batched = self.kind.read(data, self.states)
        self.steps = len(self.values)
        if not self.steps:
            raise EvidenceError("There are no readings to fit.")
        self.varies = hmm.transition is not None and hmm.transition.ndim == 3
        self.frees = "initial" not in fixed, "transition" not in fixed
        self.smooth: Callable[[Chains], passes.Smoothed] | None = None
        self.labels: Ints | None = None
        if states is not None:
            labels = label_sequences(states, "state")
            check_aligned(labels, self.starts, "state")
            self.labels = positions_of(labels, hmm.state_names, "state")
        self.is_labelled = self.labels is not None and bool((self.labels < self.states).all())

    def start(self, generator: np.random.Generator, is_first: bool) -> Point:
        def keeps(part: str) -> bool:
            return is_first or part in self.fixed

        def table(part: str, weights: Callable[[], Floats]) -> Floats:
            given = getattr(self.hmm, part)
            if given is not None and keeps(part):
                return given
            allowed = weights() if given is None else weights() * (given > 0)
            return allowed / allowed.sum(axis=-1, keepdims=True)

        def moves() -> Floats:
            # States tend to last in most data, but not in all, so restarts differ in how much they expect it.
            stay = count * (2 if is_first else generator.choice([0, 1, 4])) * np.eye(count)
            return generator.uniform(0.5, 1.5, (count, count)) + stay

        emissions, count = self.kind, self.states
        if not (emissions.is_complete and keeps("emissions")):
            emissions = emissions.guess(self.values, self.labels, count, generator)
        return _point(table("initial", lambda: np.ones(count)), table("transition", moves), emissions)

    def step(self, point: Point) -> tuple[float, Point]:
        """The objective at a point, and a better point."""
        (tables, emissions), states, pseudocount = point, self.states, self.settings.pseudocount
        scores = emissions.scores(self.values, states)
        if self.labels is not None:
            scores = scores.held_to(self.labels)
        chains = Chains(scores, Links.of_rows(tables[1], self.varies), self.starts)
        self.smooth = self.smooth or passes.smoother(chains, "summed" if self.frees[1] else None)
        log_z, marginals, pairs = self.smooth(chains)
        better, moves = tables.copy(), _NO_COUNTS if pairs is None else pairs.reshape(-1, states)
        run = _improve_links.sized(10 * tables.size + log_z.size * states)
        total = run(log_z, self.starts, marginals, moves, self.frees[0], pseudocount, tables, better)
        if total == -math.inf:
            passes.check_possible(chains, log_z, self.batched)
        if "emissions" not in self.fixed:
            emissions = emissions.improved(self.values, marginals, self.settings)
        return total + self.log_prior(point) if pseudocount else total, Point(better, emissions)

    def log_prior(self, point: Point) -> float:
        if not self.settings.pseudocount:
            return 0.0
        tables = (parameters.log_prior(getattr(point, part), self.settings.pseudocount) for part in self._free_tables())
        return sum(tables) + (0 if "emissions" in self.fixed else point.emissions.log_prior(self.settings))

    def parameters(self, start: Point) -> int:
        """The number that were free. It is counted at the start, since fitting can make new zeros."""
        tables = sum(parameters.free_entries(getattr(start, part)) for part in self._free_tables())
        return tables + (0 if "emissions" in self.fixed else start.emissions.free_parameters(self.values))

    def _free_tables(self) -> list[str]:
        return [part for part in _PARTS[:2] if part not in self.fixed]


@allocating_kernel
def _improve_links(
    log_z: Floats, starts: Ints, marginals: Floats, moves: Floats, frees_initial: bool, pseudocount: float,
    old: Floats, new: Floats,
) -> float:  # fmt: skip
    """The M-step of a point's tables, whose fixed rows are left alone. Give the sum of `log_z`."""
    firsts, total = np.zeros(old.shape[2]), 0.0
    for sequence in range(len(log_z)):
        total += log_z[sequence]
        for state in range(len(firsts) if starts[sequence] < starts[sequence + 1] else 0):
            firsts[state] += marginals[starts[sequence], state]
    for row in range(0 if frees_initial else 1, 1 + len(moves)):
        normalise(moves[row - 1] if row else firsts, old[0, row], pseudocount, new[0, row], new[1, row])
    return float(total)
