"""The hidden Markov model."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, frozen, log
from sumprod.chains import parameters, passes, questions
from sumprod.chains.drawing import draw_paths
from sumprod.chains.emissions import Emissions
from sumprod.chains.forecasts import FILTERED, Forecast, Tracker
from sumprod.chains.potentials import Chains, Links
from sumprod.chains.readings import by_name
from sumprod.chains.results import Outline, Path, Simulation, StateProbabilities
from sumprod.errors import ModelError, QueryError
from sumprod.model import options
from sumprod.model.fitting import FitReport
from sumprod.model.graphs import FactorGraph
from sumprod.model.holders import labels_of
from sumprod.model.states import States, StatesLike, as_states

_SQUARE = "(states, states) or (moves, states, states)"


class HMM:
    """A Markov chain of hidden states, each of which emits a reading. It cannot be changed.

    Readings are one sequence, or a list of sequences for a batch. NaN or None is a missing reading.

    Parameters
    ----------
    initial
        The probability of each state at the first step.
    transition
        Shape (from, to), or (moves, from, to) where matrix t leads from step t to step t + 1. Zeros forbid moves.
    emissions
        One of `sp.emissions`, whose rows are the states.
    states
        Their names, or their count. With only this and a kind of emissions, the model is one for `sp.learn.fit`.
    columns
        The names of a reading's values, by which the columns of frames are matched. Fitting to a frame sets them.

    Examples
    --------
    >>> import sumprod as sp
    >>> umbrella = sp.emissions.Categorical([[0.8, 0.2], [0.1, 0.9]], symbols=["no", "yes"])
    >>> hmm = sp.HMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], umbrella, states=["dry", "rain"])
    >>> hmm.smooth(["yes", "yes"]).probabilities.round(3).tolist()
    [[0.117, 0.883], [0.117, 0.883]]
    >>> hmm.viterbi(["yes", None, "yes", "no"]).states
    ['rain', 'rain', 'rain', 'dry']
    """

    def __init__(
        self,
        initial: ArrayLike | None = None,
        transition: ArrayLike | None = None,
        emissions: Emissions | type[Emissions] | None = None,
        *,
        states: StatesLike | None = None,
        columns: Iterable[str] | None = None,
        fit_report: FitReport | None = None,
    ) -> None:
        if isinstance(emissions, type) and issubclass(emissions, Emissions):
            emissions = emissions()
        if not isinstance(emissions, Emissions):
            raise ModelError(
                f"emissions must be one of sp.emissions, such as Categorical or Gaussian, not {emissions!r:.60}. "
                "A model to be fitted is made as HMM(states=3, emissions=sp.emissions.Gaussian())."
            )
        self._initial: Any = (
            None if initial is None else parameters.distributions(initial, "initial", (1,), "(states,)")
        )
        self._transition: Any = None if transition is None else _checked_transition(transition, (2, 3))
        self._emissions, self._fit_report = emissions, fit_report
        self._columns = None if columns is None else list(map(str, columns))
        if self._columns is not None and emissions.width not in (None, len(self._columns)):
            raise ModelError(f"There are {len(self._columns):,} columns, but a reading has {emissions.width:,} values.")
        named = None if states is None else as_states(states, "states")
        given = {
            "states": named and named.count,
            "initial": None if self._initial is None else len(self._initial),
            "transition": None if self._transition is None else self._transition.shape[-1],
            "emissions": emissions.state_count,
        }
        counts = {name: count for name, count in given.items() if count}
        if len(set(counts.values())) != 1:
            found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            raise ModelError(f"The numbers of states differ: {found}." if counts else "Give states=, a count or names.")
        self._states = named or as_states(max(counts.values()), "states")
        axes = {"initial": labels_of(initial), "transition": labels_of(transition), "emissions": emissions.row_labels}
        parameters.check_labels(self._states, "state", axes)

    @property
    def initial(self) -> Floats:
        return self._initial

    @property
    def transition(self) -> Floats:
        return self._transition

    @property
    def emissions(self) -> Any:
        return self._emissions

    @property
    def states(self) -> list[str]:
        """The names of the states, in the order of their positions."""
        return list(self._states.names)

    @property
    def state_names(self) -> States:
        """The states as they were declared, to give to another model."""
        return self._states

    @property
    def columns(self) -> list[str] | None:
        """The names of a reading's values, if it has any."""
        return self._columns and self._columns.copy()

    @property
    def fit_report(self) -> FitReport | None:
        """How the model was fitted, if it was."""
        return self._fit_report

    def filter(self, readings: Any) -> StateProbabilities:
        """The `probabilities` of the states at each step given the readings up to it, and the `log_likelihood`."""
        chains, outline = self._read(readings)
        log_z, probabilities = passes.filtered(chains)
        passes.check_possible(chains, log_z, outline.batched)
        return StateProbabilities(outline, FILTERED, {"probabilities": probabilities}, {"log_likelihood": log_z})

    def smooth(self, readings: Any, *, pairs: bool = False) -> StateProbabilities:
        """The `probabilities` of the states given all readings, the `log_likelihood` and, if asked, `pairs`."""
        chains, outline = self._read(readings)
        rows, log_z = questions.smooth(chains, outline, pairs)
        return StateProbabilities(outline, questions.SMOOTHED, rows, {"log_likelihood": log_z})

    def viterbi(self, readings: Any) -> Path:
        """The most probable `path`, with the names of its `states` and its `log_score`."""
        chains, outline = self._read(readings)
        log_scores, paths = passes.best_paths(chains)
        passes.check_possible(chains, log_scores, outline.batched)
        return Path(outline, questions.BEST, {"path": paths}, {"log_score": log_scores})

    def log_likelihood(self, readings: Any) -> Any:
        """The log probability or density of a sequence, or of each in a batch. It is `-inf` for an impossible one."""
        chains, outline = self._read(readings)
        return questions.per_sequence(passes.log_partition(chains), outline)

    def sample_posterior(self, readings: Any, count: int = 1, *, seed: Any = None) -> Any:
        """Draw whole paths given the readings, as positions of shape (count, steps). A batch gives a list."""
        return questions.sample_paths(*self._read(readings), count, seed)

    def forecast(self, readings: Any, steps: int = 1) -> Forecast:
        """The states and readings at the steps that follow. With no readings, the first of them is step 0."""
        steps = options.count("steps", steps, 1)
        chains, outline = self._read(readings)
        log_z, filtered = passes.filtered(chains)
        passes.check_possible(chains, log_z, outline.batched)
        lengths = np.diff(chains.starts)
        self._check_covers(int(lengths.max(initial=0)) + steps)
        ahead = passes.allocate((len(lengths), steps, self._states.count), "the forecast")
        ahead[:, 0], begun = self._initial, lengths > 0
        ahead[begun, 0] = self._moved(filtered[chains.starts[1:][begun] - 1], lengths[begun] - 1)
        for step in range(1, steps):
            ahead[:, step] = self._moved(ahead[:, step - 1], lengths + step - 1)
        outline = outline._replace(starts=np.arange(len(lengths) + 1) * steps)
        return Forecast(outline, ahead.reshape(-1, self._states.count), log_z, self._emissions)

    def start(self) -> Tracker:
        """The state at step 0, before its reading. `update` takes a reading, and `predict` moves on a step."""
        return Tracker(self, self._links.initial, 0, 0.0)

    def sample(self, steps: int, count: int | None = None, *, seed: Any = None) -> Simulation:
        """Simulate `.states` and `.readings` for one sequence, or for `count` of them along a first axis.

        Several sequences of readings have the shape (count, steps, width), which is how a batch is read.
        """
        steps, many = options.count("steps", steps, 0), options.optional_count("count", count, 1)
        self._check_covers(steps)
        generator = options.generator(seed)
        paths = draw_paths(self._initial, self._transition, many or 1, steps, generator)
        readings = np.asarray(self._emissions.sample(paths.ravel(), generator))
        if many is None:
            return Simulation(frozen(paths[0]), frozen(readings))
        return Simulation(frozen(paths), frozen(readings.reshape(many, steps, *(readings.shape[1:] or [1]))))

    def to_factor_graph(self, readings: Any) -> FactorGraph:
        """The graph over `state[0]`, `state[1]`, ... given one sequence. Its log Z is the log-likelihood."""
        return questions.factor_graph(*self._read(readings), "state", "emissions")

    def log_transition(self, step: int, transition: ArrayLike | None = None) -> Floats:
        """The logs of the matrix that leads on from a step, or of one that is given in its place."""
        if transition is not None:
            matrix = _checked_transition(transition, (2,))
            if len(matrix) != self._states.count:
                raise ModelError(f"transition has {len(matrix):,} states, but the model has {self._states.count:,}.")
            return log(matrix)
        self._check_covers(step + 2)
        return frozen(self._links.transition[step] if self._links.varies else self._links.transition)

    def _fitted(self, initial: Floats, transition: Floats, emissions: Emissions, **details: Any) -> "HMM":
        """A model of the same states, whose probabilities need no check."""
        model = HMM(emissions=emissions, states=self._states, **details)
        shape = transition.shape if self._transition is None else self._transition.shape
        model._initial, model._transition = frozen(initial.copy()), frozen(transition.reshape(shape).copy())
        return model

    @functools.cached_property
    def _links(self) -> Links:
        lacks = {"initial": self._initial is None, "transition": self._transition is None}
        lacks["parameters for its emissions"] = not self._emissions.is_complete
        if any(lacks.values()):
            missing = " and no ".join(name for name, is_missing in lacks.items() if is_missing)
            raise ModelError(f"This HMM has no {missing}. Give them, or get them from sp.learn.fit(hmm, data).")
        return Links(log(self._transition), log(self._initial))

    def _read(self, readings: Any) -> tuple[Chains, Outline]:
        links = self._links
        values, starts, batched = self._emissions.read(by_name(readings, self._columns), links.states)
        chains = Chains(self._emissions.scores(values, links.states), links, starts)
        return chains, Outline(self._states, starts, batched)

    def _check_covers(self, steps: int) -> None:
        if self._links.varies and steps > len(self._transition) + 1:
            covered = len(self._transition) + 1
            raise QueryError(
                f"This needs {steps:,} steps, but the transitions vary with time and cover only {covered:,}."
            )

    def _moved(self, probabilities: Floats, steps: Any) -> Floats:
        if self._transition.ndim == 2:
            return probabilities @ self._transition
        return np.einsum("si,sij->sj", probabilities, self._transition[steps])

    def __reduce__(self) -> Any:
        build = functools.partial(type(self), states=self._states, columns=self._columns, fit_report=self._fit_report)
        return build, (self._initial, self._transition, self._emissions)

    def __repr__(self) -> str:
        is_complete = self._initial is not None and self._transition is not None and self._emissions.is_complete
        kind = type(self._emissions).__name__
        return f"<HMM: {self._states.count:,} states, {kind} emissions{'' if is_complete else ', to be fitted'}>"


def _checked_transition(given: ArrayLike, axes: tuple[int, ...]) -> Floats:
    transition = parameters.distributions(given, "transition", axes, _SQUARE if 3 in axes else "(states, states)")
    if transition.shape[-1] != transition.shape[-2]:
        raise ModelError(f"transition has shape {transition.shape}, but must have shape {_SQUARE}.")
    return transition
