"""What an HMM or a CRF answers.

For a batch, an attribute that has an entry for each step is an array with a first axis over the sequences if they
are equally long, and otherwise a list. Indexing a batch's result gives that of one sequence.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Floats, Ints, frozen, runs
from sumprod.errors import QueryError
from sumprod.model.display import Displayed, data_frame, free_name
from sumprod.model.results import Report
from sumprod.model.states import States

_MOST_SHOWN = 12


class Outline(NamedTuple):
    """How the rows of a result fall into sequences, and what its states are called."""

    states: States
    starts: Ints
    batched: bool


def by_sequence(values: NDArray[Any], starts: Ints, batched: bool) -> Any:
    """Cut an array of all steps into the form that users get."""
    values = frozen(values.view())
    if not batched:
        return values
    lengths = np.diff(starts)
    if len(lengths) and (lengths == lengths[0]).all():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return [values[first:stop] for first, stop in itertools.pairwise(starts.tolist())]


def picked(pick: Callable[[int], Any], count: int, key: Any) -> Any:
    """One result of a batch or, for a slice, a list of them."""
    try:
        chosen = range(count)[key]
    except IndexError:
        raise IndexError(f"There is no sequence {key} in a batch of {count:,}.") from None
    except TypeError:
        raise QueryError(f"A batch is indexed by a position or a slice, not by {key!r:.60}.") from None
    return [pick(member) for member in chosen] if isinstance(chosen, range) else pick(chosen)


class _ByStep(Displayed):
    """Arrays with a row for each step, and numbers for each sequence."""

    __slots__ = ("_cut", "_numbers", "_outline", "_report", "_rows")

    def __init__(self, outline: Outline, report: Report, rows: dict[str, Any], numbers: dict[str, Floats]) -> None:
        self._outline, self._report, self._rows, self._numbers = outline, report, rows, numbers
        self._cut: dict[str, Any] = {}

    @property
    def report(self) -> Report:
        return self._report

    def __len__(self) -> int:
        """The number of sequences in a batch, or of steps in one sequence."""
        starts = self._outline.starts
        return len(starts) - 1 if self._outline.batched else int(starts[-1])

    def __getitem__(self, key: Any) -> Any:
        if not self._outline.batched:
            raise QueryError("Only the result of a batch can be indexed. This is that of one sequence.")
        return picked(self._one, len(self), key)

    def _one(self, sequence: int) -> Self:
        first, stop = self._outline.starts[sequence : sequence + 2]
        one = copy.copy(self)
        one._outline, one._cut = Outline(self._outline.states, np.array([0, stop - first]), False), {}
        one._rows = {name: values[first:stop] for name, values in self._rows.items()}
        one._numbers = {name: values[sequence : sequence + 1] for name, values in self._numbers.items()}
        return one

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each step. `backend` is pandas, polars or pyarrow."""
        return data_frame(self._columns(slice(None)), backend)

    def _steps(self, name: str) -> Any:
        if name not in self._cut:
            self._cut[name] = self._split(self._rows[name])
        return self._cut[name].copy() if isinstance(self._cut[name], list) else frozen(self._cut[name])

    def _split(self, values: NDArray[Any]) -> Any:
        return by_sequence(values, self._outline.starts, self._outline.batched)

    def _number(self, name: str) -> Any:
        return frozen(self._numbers[name].view()) if self._outline.batched else float(self._numbers[name][0])

    def _own_columns(self, rows: slice) -> dict[str, Any]:
        raise NotImplementedError

    def _columns(self, rows: slice) -> dict[str, Any]:
        own, lengths = self._own_columns(rows), np.diff(self._outline.starts)
        places: dict[str, Any] = (
            {"sequence": np.repeat(np.arange(len(lengths)), lengths)} if self._outline.batched else {}
        )
        places["step"] = runs(np.zeros_like(lengths), lengths)
        return {free_name(name, own): values[rows] for name, values in places.items()} | own

    def _grid(self) -> tuple[str, Sequence[str], Iterable[Sequence[object]]]:
        columns = dict(itertools.islice(self._columns(slice(100)).items(), _MOST_SHOWN))
        totals = [f"{name.replace('_', ' ')} {values.sum():.6g}" for name, values in self._numbers.items()]
        size = f"{len(self):,} {'sequence' if self._outline.batched else 'step'}{'s' * (len(self) != 1)}"
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        return ", ".join([f"{self._report.method}: {size}", *totals]), list(columns), rows


class Marginals(_ByStep):
    """The probability of each state at each step."""

    __slots__ = ()

    @property
    def probabilities(self) -> Any:
        """Shape (steps, states)."""
        return self._steps("probabilities")

    @property
    def states(self) -> list[str]:
        """The names of the columns of `probabilities`."""
        return list(self._outline.states.names)

    @property
    def pairs(self) -> Any:
        """The joint probability of the states at each step and the next: shape (steps - 1, states, states)."""
        if "pairs" not in self._rows:
            raise QueryError("There are no pair marginals here. Ask for them with smooth(..., pairs=True).")
        found = self._steps("pairs")
        return [each[:-1] for each in found] if isinstance(found, list) else found[..., :-1, :, :]

    def _own_columns(self, rows: slice) -> dict[str, Any]:
        return dict(zip(self.states, self._rows["probabilities"][rows].T, strict=True))


class StateProbabilities(Marginals):
    """The probability of each state of an HMM at each step."""

    __slots__ = ()

    @property
    def log_likelihood(self) -> Any:
        """The log probability, or density, of the readings. A batch has one for each sequence."""
        return self._number("log_likelihood")


class TagProbabilities(Marginals):
    """The probability of each tag of a CRF at each token."""

    __slots__ = ()

    @property
    def log_z(self) -> Any:
        """The log of the summed scores of all paths. A batch has one for each sequence."""
        return self._number("log_z")


class Path(_ByStep):
    """The most probable sequence of states."""

    __slots__ = ()

    @property
    def path(self) -> Any:
        """The position of the state at each step."""
        return self._steps("path")

    @property
    def states(self) -> list[Any]:
        """The name of the state at each step."""
        names = self._names(slice(None))
        if not self._outline.batched:
            return names
        return [names[first:stop] for first, stop in itertools.pairwise(self._outline.starts.tolist())]

    @property
    def log_score(self) -> Any:
        """For an HMM, the log probability of the path and the readings together. For a CRF, its summed weights."""
        return self._number("log_score")

    def _names(self, rows: slice) -> list[str]:
        return np.array(self._outline.states.names, dtype=object)[self._rows["path"][rows]].tolist()

    def _own_columns(self, rows: slice) -> dict[str, Any]:
        return {"state": self._names(rows)}


class Tagging(Path):
    """The most probable sequence of tags."""

    __slots__ = ()

    @property
    def tags(self) -> list[Any]:
        return self.states

    @property
    def log_probability(self) -> Any:
        """The log probability of the path given the features."""
        return self._number("log_probability")

    @property
    def probability(self) -> Any:
        return np.exp(self.log_probability)

    def _own_columns(self, rows: slice) -> dict[str, Any]:
        return {"tag": self._names(rows)}


class Online(Displayed):
    """What every model knows while it takes one reading at a time."""

    __slots__ = ("_log_likelihood", "_step")
    _log_likelihood: float
    _step: int

    @property
    def step(self) -> int:
        """The number of moves so far."""
        return self._step

    @property
    def log_likelihood(self) -> float:
        """The log probability, or density, of the readings so far."""
        return self._log_likelihood

    def _heading(self) -> str:
        return f"step {self._step:,}, log likelihood {self._log_likelihood:.6g}"


class Simulation(NamedTuple):
    """Draws from a model, with a row for each step, after an axis over sequences if a count was given."""

    states: Any
    readings: Any
    report: Report = Report("ancestral sampling", True)
