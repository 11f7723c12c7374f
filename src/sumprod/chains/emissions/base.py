"""What an HMM asks of its emissions, and the kinds whose numbers come from the user."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.chains.potentials import Scores
from sumprod.chains.readings import gathered, numeric_sequences, place_of, plain_reading
from sumprod.errors import EvidenceError, ModelError, QueryError
from sumprod.factors.tables import real_array


class Settings(NamedTuple):
    """The options of fitting that bear on emissions."""

    pseudocount: float
    min_variance: float | None


class Emissions:
    """The base of all emissions. For your own, define `log_likelihoods` and, if wanted, `refit` and `sample`.

    Attributes
    ----------
    width
        The number of values in a reading, or None for any.
    parameters
        The number of free parameters, for the BIC.

    Examples
    --------
    >>> import sumprod as sp
    >>> class Waits(sp.emissions.Emissions):
    ...     def __init__(self, mean):
    ...         self.mean = np.asarray(mean)
    ...     def log_likelihoods(self, readings):
    ...         return -readings / self.mean - np.log(self.mean)
    ...     def refit(self, readings, weights):
    ...         return Waits(readings[:, 0] @ weights / weights.sum(axis=0))
    >>> hmm = sp.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Waits([1, 10]))
    >>> sp.learn.fit(hmm, [0.1, 0.3, 0.2, 40, 60, 50]).emissions.mean.round().tolist()
    [0.0, 50.0]
    """

    width: int | None = None
    parameters = 0
    # The number of states, if the parameters fix it.
    state_count: int | None = None
    is_complete = True
    # Whether fitting had to hold a variance at its floor.
    collapsed = False
    # The labels of the rows of each parameter that came with some.
    row_labels: Sequence[list[str]] = ()

    def log_likelihoods(self, readings: Floats) -> Floats:
        """The log-likelihood of each reading in each state: (steps, width) to (steps, states).

        Steps that are wholly missing are left out. Those missing in part hold NaN.
        """
        raise ModelError(f"{type(self).__name__} must define log_likelihoods(readings).")

    def refit(self, readings: Floats, weights: Floats) -> "Emissions":
        """New emissions that fit readings with a weight for each step and state. By default nothing is fitted."""
        return self

    def sample(self, states: Ints, generator: np.random.Generator) -> Any:
        """Draw a reading in each of these states."""
        raise QueryError(
            f"{type(self).__name__} emissions cannot be simulated: they define no sample(states, generator)."
        )

    def moments(self) -> tuple[Floats, Floats]:
        """The mean of a reading in each state, and its variance, or its covariance if it is a vector."""
        raise QueryError(f"{type(self).__name__} emissions have no mean or variance.")

    # The rest is for the library, whose own kinds work on whole encoded sequences.

    def read(self, data: Any, states: int) -> Any:
        """The `values`, `starts` and `batched` of a user's data."""
        return numeric_sequences(data, self.width)

    def scores(self, values: Any, states: int) -> Scores:
        seen = ~np.isnan(values).all(axis=1)
        logs = np.zeros((len(values), states))
        if seen.any():
            found = real_array(self.log_likelihoods(frozen(values[seen])), "The result of log_likelihoods")
            if found.shape != (wanted := (int(seen.sum()), states)):
                raise ModelError(f"The log-likelihoods have shape {found.shape}, but must have shape {wanted}.")
            logs[seen] = found
        return Scores(logs)

    def score_plain(self, reading: Any) -> Floats | None:
        """One reading's scores, if it is too plain to need `read`. One that `read` refuses must score no number."""
        return None

    def for_data(self, data: Any) -> "Emissions":
        """Emissions that can `read` this data, even if they have no parameters yet."""
        return self

    def guess(self, values: Any, labels: Ints | None, states: int, generator: np.random.Generator) -> "Emissions":
        """A random place to start fitting. `labels` has each step's state, or `states` where it is not known."""
        return self

    def improved(self, values: Any, weights: Floats, settings: Settings) -> "Emissions":
        """The M-step."""
        seen = ~np.isnan(values).all(axis=1)
        better = self.refit(values[seen], weights[seen])
        if not isinstance(better, Emissions):
            raise ModelError(f"{type(self).__name__}.refit must return new emissions, not {better!r:.60}.")
        return better

    def free_parameters(self, values: Any) -> int:
        """How many of `parameters` these readings bear on."""
        return self.parameters

    def log_prior(self, settings: Settings) -> float:
        return 0.0

    def __repr__(self) -> str:
        shape = "" if self.state_count is None else f": {self.state_count:,} states"
        return f"<{type(self).__name__} emissions{shape if self.is_complete else ', to be fitted'}>"


class BuiltIn(Emissions):
    """A kind that is wholly described by the arguments of its constructor."""

    # The arguments whose first axis is over states. States that were learned from nothing are sorted by the first.
    by_state: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        return {}

    def log_likelihoods(self, readings: Any) -> Floats:
        """The log-likelihood of each reading in each state, as (steps, states). A missing one has zeros."""
        if self.state_count is None:
            raise ModelError(f"These {type(self).__name__} emissions have no parameters yet.")
        return self.scores(self.read(readings, self.state_count).values, self.state_count).dense()

    def __reduce__(self) -> Any:
        return functools.partial(type(self), **self.arguments()), ()


class Custom(Emissions):
    """Emissions from a function that maps readings, as (steps, width), to log-likelihoods, as (steps, states).

    Examples
    --------
    >>> import sumprod as sp
    >>> laplace = sp.emissions.Custom(lambda readings: -abs(readings - [0, 5]) - np.log(2))
    >>> sp.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], laplace).viterbi([0.2, None, -1, 6]).path.tolist()
    [0, 0, 0, 1]
    """

    def __init__(self, function: Callable[[Floats], Any], width: int | None = None) -> None:
        if not callable(function):
            raise ModelError("Custom takes a function. To give an array in place of readings, use LogLikelihoods().")
        self.function, self.width = function, width

    def log_likelihoods(self, readings: Floats) -> Floats:
        return self.function(readings)


class LogLikelihoods(BuiltIn):
    """Each reading is itself a row of log-likelihoods, one for each state, as a classifier might give.

    Examples
    --------
    >>> import sumprod as sp
    >>> hmm = sp.HMM([0.5, 0.5], [[1, 0], [0, 1]], sp.emissions.LogLikelihoods())
    >>> hmm.smooth(np.log([[1, 3], [1, 1]])).probabilities[1].round(9).tolist()
    [0.25, 0.75]
    """

    def read(self, data: Any, states: int) -> Any:
        found = gathered(data, states)
        if found.values.max(initial=0) < np.inf:
            return found
        values = np.where(np.isnan(found.values).all(axis=1, keepdims=True), 0, found.values)
        for step in np.flatnonzero(~(values < np.inf).all(axis=1))[:1]:
            raise EvidenceError(
                f"The log-likelihoods at {place_of(step, found.starts, found.batched)} are {values[step].tolist()}. "
                "Each must be finite or -inf, unless all are missing."
            )
        return found._replace(values=values)

    def scores(self, values: Floats, states: int) -> Scores:
        return Scores(values)

    def score_plain(self, reading: Any) -> Floats | None:
        return None if (values := plain_reading(reading)) is None else values[0]

    def improved(self, values: Any, weights: Floats, settings: Settings) -> Emissions:
        return self
