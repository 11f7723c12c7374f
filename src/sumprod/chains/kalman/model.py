"""The linear-Gaussian state-space model."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, Ints, frozen, runs
from sumprod.chains.kalman import queries
from sumprod.chains.kalman.batches import Series, sweep
from sumprod.chains.kalman.covariances import FILTER, SMOOTH
from sumprod.chains.kalman.matrices import System, applied, covariance, initial_covariance, matrix, numbers, stacked
from sumprod.chains.kalman.online import Tracker, first_state
from sumprod.chains.kalman.passage import NO_ROWS
from sumprod.chains.kalman.results import FILTERED
from sumprod.chains.passes import check_fits
from sumprod.chains.readings import Sequences, is_table, numeric_sequences, place_of
from sumprod.chains.results import Simulation
from sumprod.errors import EvidenceError, ModelError, listing
from sumprod.model import options
from sumprod.model.fitting import FitReport
from sumprod.model.holders import as_array, check_square
from sumprod.model.results import Report, reported

if TYPE_CHECKING:
    from sumprod.gaussian.graph import GaussianGraph

MOVES = ("transition", "process_cov", "control")
READS = ("observation", "observation_cov", "feedthrough")
NAMES = (*MOVES, *READS, "initial_mean", "initial_cov")


class StateSpace:
    """A hidden state that moves linearly, and noisy linear readings of it. It cannot be changed.

        state[t + 1] = transition @ state[t] + control @ controls[t] + noise of covariance process_cov
        reading[t] = observation @ state[t] + feedthrough @ controls[t] + noise of covariance observation_cov

    Any of those six matrices may have a first axis over steps. A covariance may be singular, and may be given as one
    variance for all or as its diagonal.

    Readings are an array (steps, readings), a data frame or a list, with NaN or None for a blank. A list of those, or
    an array with a further first axis, is a batch. `controls` has a row for each step; a batch may share them.

    Parameters
    ----------
    transition, process_cov
        (states, states).
    observation, observation_cov
        (readings, states) and (readings, readings).
    initial_mean, initial_cov
        The state at the first reading. An infinite variance gives a state an exact diffuse start, and "diffuse" gives
        one to all.
    control, feedthrough
        (states, controls) and (readings, controls), if there are known inputs.

    Examples
    --------
    >>> import sumprod as sp
    >>> walk = sp.StateSpace(transition=1, process_cov=1, observation=1, observation_cov=1)
    >>> walk.smooth([1.0, None, 5.0])
    log-likelihood = -3.61209 (Kalman smoother)
    step  component  mean  sd
    0     0          2     0.866025
    1     0          3     1
    2     0          4     0.866025
    """

    transition: Floats
    process_cov: Floats
    observation: Floats
    observation_cov: Floats
    initial_mean: Floats
    initial_cov: Floats
    control: Floats | None
    feedthrough: Floats | None
    fit_report: FitReport | None
    _system: System

    def __init__(
        self,
        *,
        transition: ArrayLike,
        process_cov: ArrayLike,
        observation: ArrayLike,
        observation_cov: ArrayLike,
        initial_mean: ArrayLike = 0.0,
        initial_cov: ArrayLike | str = "diffuse",
        control: ArrayLike | None = None,
        feedthrough: ArrayLike | None = None,
        fit_report: FitReport | None = None,
    ) -> None:
        moves = numbers("transition", transition)
        check_square("transition", transition)
        states = moves.shape[-1] if moves.ndim > 1 else 1
        given = {
            "transition": matrix("transition", moves, states, states),
            "process_cov": covariance("process_cov", process_cov, states)[0],
            "observation": matrix("observation", observation, None, states),
        }
        readings = given["observation"].shape[-2]
        given["observation_cov"], is_exact = covariance("observation_cov", observation_cov, readings)
        stacks = [stacked(each) for each in given.values()]
        mean = numbers("initial_mean", initial_mean)
        if mean.shape not in ((), (states,), (states, 1)) or not np.isfinite(mean).all():
            raise ModelError(f"initial_mean must be {states:,} finite numbers, one a state, not {initial_mean!r:.80}.")
        given["initial_mean"] = mean = np.full(states, mean.ravel())
        given["initial_cov"], spread = initial_covariance(initial_cov, states)
        if control is not None:
            given["control"] = matrix("control", control, states, None)
        if feedthrough is not None:
            inputs = given["control"].shape[-1] if control is not None else None
            given["feedthrough"] = matrix("feedthrough", feedthrough, readings, inputs)
        vars(self).update({name: frozen(given[name].view()) if name in given else None for name in NAMES})
        system = System(stacks[0], stacks[1], stacks[2], stacks[3], mean, spread, is_exact)
        vars(self).update(fit_report=fit_report, _system=system)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A StateSpace cannot be changed. Use replace({name}=...) for a new one.")

    def __getstate__(self) -> dict[str, Any]:
        return self.matrices() | {"fit_report": self.fit_report}

    def __setstate__(self, state: dict[str, Any]) -> None:
        StateSpace.__init__(self, **state)

    def matrices(self) -> dict[str, Any]:
        """The arrays that the model has, by the names that the constructor takes."""
        return {name: getattr(self, name) for name in NAMES if getattr(self, name) is not None}

    def replace(self, **changes: Any) -> Self:
        """A model like this one, with some of the constructor's arguments changed."""
        options.check_keywords(StateSpace, changes, "A StateSpace")
        return type(self)(**self.matrices() | changes)

    def filter(self, readings: Any, *, controls: Any = None) -> Any:
        """The state at each step, given the readings up to and at it: `.mean`, `.cov` and `.log_likelihood`."""
        return queries.states(self._system, self._series(readings, controls), FILTER)

    def smooth(self, readings: Any, *, controls: Any = None) -> Any:
        """The state at each step, given all the readings: `.mean`, `.cov` and `.log_likelihood`."""
        return queries.states(self._system, self._series(readings, controls), SMOOTH)

    def log_likelihood(self, readings: Any, *, controls: Any = None) -> Any:
        """The log density of a series, or of each in a batch. It is `-inf` for one that the model rules out."""
        series = self._series(readings, controls)
        totals = sweep(self._system, series, FILTER, keeps_states=False).log_likelihoods
        return reported(totals if series.batched else totals.reshape(()), FILTERED)

    def predict(self, readings: Any, *, controls: Any = None) -> Any:
        """The reading at each step, given those before it: `.mean` and `.cov`, and the same of `.state`."""
        return queries.predictions(self._system, self._series(readings, controls))

    def innovations(self, readings: Any, *, controls: Any = None) -> Any:
        """The errors of `predict`, as `.mean`, with their `.cov` and their `.standardized` values."""
        return queries.innovations(self._system, self._series(readings, controls))

    def forecast(self, readings: Any, steps: int = 1, *, controls: Any = None) -> Any:
        """The readings at the steps after the last: `.mean` and `.cov`, and the same of `.state`.

        Controls, and matrices that vary with time, must cover those steps too.

        Examples
        --------
        >>> import sumprod as sp
        >>> walk = sp.StateSpace(transition=1, process_cov=2, observation=1, observation_cov=1)
        >>> walk.forecast([7.0], steps=3).variance.ravel().tolist()
        [4.0, 6.0, 8.0]
        """
        steps = options.count("steps", steps, 1)
        return queries.predictions(self._system, self._series(readings, controls, steps), steps)

    def sample(self, steps: int, count: int | None = None, *, controls: Any = None, seed: Any = None) -> Simulation:
        """Simulate `.states` and `.readings` for one series, or for `count` of them along a first axis."""
        steps, many = options.count("steps", steps, 0), options.optional_count("count", count, 1)
        is_shared = not (many and self._takes(controls) and self._read_controls(controls, many).batched)
        blanks = self._series(np.empty((1 if is_shared else many or 1, 0, self.observation.shape[-2])), controls, steps)
        drawn = queries.simulation(self._system, blanks, many or 1, options.generator(seed))
        return drawn if many else Simulation(drawn.states[0], drawn.readings[0])

    def sample_posterior(self, readings: Any, count: int = 1, *, controls: Any = None, seed: Any = None) -> Any:
        """Draw whole paths of the state given the readings, as (count, steps, states). A batch gives a list."""
        series, report = self._series(readings, controls), Report("backward sampling", True)
        drawn = queries.paths(self._system, series, options.count("count", count, 1), options.generator(seed))
        return [reported(each, report) for each in drawn] if series.batched else reported(drawn[0], report)

    def start(self) -> Tracker:
        """The state before the first reading, from which to `update` and `predict` one step at a time."""
        return Tracker(self, first_state(self._system), 0, 0.0)

    def to_factor_graph(self, readings: Any, *, controls: Any = None) -> "GaussianGraph":
        """The same model and one series as a `GaussianGraph` over `state[0]`, `state[1]`, and so on.

        Its log Z is the log-likelihood. A graph's factors are densities, so no noise may be singular.
        """
        from sumprod.chains.kalman.graph import as_graph

        return as_graph(self._system, self.initial_cov, self._series(readings, controls))

    def _series(self, readings: Any, controls: Any, ahead: int = 0) -> Series:
        """Check readings and controls, and add `ahead` blank steps to each series."""
        values, starts, batched = numeric_sequences(readings, self.observation.shape[-2])
        if ahead:
            check_fits((len(values) + ahead * (len(starts) - 1), values.shape[1]), f"the readings of {ahead:,} steps")
            lengths, starts = np.diff(starts), starts + ahead * np.arange(len(starts))
            known, values = values, np.full((starts[-1], values.shape[1]), np.nan)
            values[runs(starts[:-1], lengths)] = known
        for name in (*MOVES, *READS):
            stack = getattr(self, name)
            if stack is not None and stack.ndim == 3:
                self._check_covers(name, int(np.diff(starts).max(initial=0)) - (name in MOVES))
        inputs = pushes = shifts = NO_ROWS
        if self._takes(controls):
            inputs = self._controls(controls, starts)
            pushes = NO_ROWS if self.control is None else applied(self.control, inputs, starts)
            if self.feedthrough is not None:
                shifts = applied(self.feedthrough, inputs, starts)
                values = values - shifts
        # A read-only array would have the kernels compiled again.
        return Series(values if values.flags.writeable else values.copy(), starts, batched, inputs, pushes, shifts)

    def _check_covers(self, name: str, steps: int) -> None:
        if len(getattr(self, name)) < steps:
            raise EvidenceError(
                f"{name} varies with time and has {len(getattr(self, name)):,} matrices, but {steps:,} are needed."
            )

    def _takes(self, controls: Any) -> bool:
        is_driven = self.control is not None or self.feedthrough is not None
        if is_driven and controls is None:
            raise EvidenceError("This model has known inputs. Give them as controls=, with a row for each step.")
        if controls is not None and not is_driven:
            raise EvidenceError("There are controls, but the model has no control or feedthrough matrix.")
        return is_driven

    def _read_controls(self, controls: Any, series: int) -> Sequences:
        effect: Any = self.feedthrough if self.control is None else self.control
        # Lists of one number are steps, unless there is one for each series of a batch.
        is_rows = effect.shape[-1] == 1 and is_table(controls, 1) and (series == 1 or len(controls) != series)
        try:
            return numeric_sequences(as_array(controls) if is_rows else controls, effect.shape[-1])
        except EvidenceError as error:
            raise EvidenceError(f"The controls are malformed. {error}") from None

    def _controls(self, controls: Any, starts: Ints) -> Floats:
        """A row of inputs for each row of readings."""
        given = self._read_controls(controls, len(starts) - 1)
        if np.isnan(given.values).any():
            place = place_of(int(np.isnan(given.values).any(axis=1).argmax()), given.starts, given.batched)
            raise EvidenceError(f"The control at {place} is blank. Controls must be known.")
        lengths, offered = np.diff(starts), np.diff(given.starts)
        if given.batched and len(offered) != len(lengths):
            raise EvidenceError(f"There are {len(offered):,} series of controls for {len(lengths):,} of readings.")
        # The last step's control moves no state that is read.
        short = offered < lengths - (self.feedthrough is None)
        if short.any():
            member = int(short.argmax())
            raise EvidenceError(
                f"There are {offered[member * given.batched]:,} rows of controls for {lengths[member]:,} steps"
                f"{f' in series {member:,}' * (len(lengths) > 1)}. Each step needs one, forecast steps too."
            )
        spare = np.concatenate([given.values, np.zeros((1, given.values.shape[1]))])
        return spare[runs(np.broadcast_to(given.starts[:-1], len(lengths)), lengths)]

    def __repr__(self) -> str:
        readings, states = self.observation.shape[-2:]
        varying = [name for name, each in self.matrices().items() if each.ndim == 3]
        note = f", with {listing(varying)} varying" * bool(varying)
        return f"<StateSpace: {states:,} state{'s' * (states != 1)}, {readings:,} reading{'s' * (readings != 1)}{note}>"
