"""Evidence as users give it, and as engines read it."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Flags, Floats, Ints, log, runs, starts_of
from sumprod.errors import EvidenceError, ModelError, UnknownNameError
from sumprod.factors.tables import check_potentials
from sumprod.model.states import States
from sumprod.model.variables import Selection, Variables, check_collection

UNOBSERVED = -1
# Log likelihoods are held to this when their sum would pass the range of floats, and so turn into -inf.
_LARGEST_TERM = 1e300

# Refuses a number of bytes, for a purpose and with advice, if they are too many.
Reserve = Callable[[float, str, str], None]


class Findings(NamedTuple):
    """Evidence in the terms of one model, with an axis over cases even when there is just one."""

    observed: Ints  # (cases, variables): a state's position, or UNOBSERVED.
    weighed: Ints  # The variables with soft evidence, in rising order.
    log_weights: Floats  # (cases, their states end to end).
    batched: bool
    # Which of `log_weights` are zero only because nothing was given, or None if there are no such.
    blank: Flags | None = None

    def of_cases(self, cases: slice | Ints) -> "Findings":
        log_weights = self.log_weights[cases] if len(self.weighed) else self.log_weights
        blank = None if self.blank is None else self.blank[cases]
        return self._replace(observed=self.observed[cases], log_weights=log_weights, blank=blank)


class _Soft(NamedTuple):
    """One part of the soft evidence."""

    rows: int | slice
    ids: Ints
    log_weights: Floats  # (cases or 1, their states end to end).
    blank: Flags | None = None


_NO_VARIABLES = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty((1, 0))


class Evidence:
    """Hard and soft evidence in arrays, for one case or a batch.

    Each method adds to this object and returns it. An extra leading axis on any array makes a batch, and
    whatever was given without that axis holds in every case.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> evidence = sp.Evidence().observe(x, [[0, 1], [1, 1]], mask=[True, False]).weigh(x[1], np.log([1, 3]))
    >>> sp.infer(graph).marginals(evidence)[x].to_numpy().round(2).tolist()
    [[[1.0, 0.0], [0.25, 0.75]], [[0.0, 1.0], [0.25, 0.75]]]
    """

    def __init__(self, findings: Mapping[Any, Any] | None = None) -> None:
        """Start empty, or from `{variable: state}` and `{variable: {state: likelihood}}` entries."""
        if findings is not None and not hasattr(findings, "keys"):
            raise EvidenceError(f"Evidence starts from a dict such as {{'wet': 'yes'}}, not {findings!r}.")
        self._named = {} if findings is None else dict(findings)
        self._observations: list[tuple[Selection, NDArray[Any], Flags | None, Flags]] = []
        self._weights: list[tuple[Selection, Floats, Flags | None]] = []

    def observe(self, variables: Selection, states: ArrayLike, mask: ArrayLike | None = None) -> Self:
        """Observe an array of variables.

        Parameters
        ----------
        states
            The state of each, by name: a number finds the state that is spelled so, or its interval.
            NaN, None and the masked entries of a masked array are unobserved.
        mask
            True where a variable was observed. Elsewhere `states` is not read.
        """
        seen, hidden = _array(True if mask is None else mask, "The mask")
        if hidden is not None:
            seen[hidden] = False
        if seen.dtype != bool and not np.isin(seen, (0, 1)).all():
            raise EvidenceError("A mask must hold only True and False.")
        labels, hidden = _array(states, "The states")
        selection = _snapshot(variables, ordered=labels.ndim + seen.ndim > 0)
        self._observations.append((selection, labels, hidden, seen.astype(bool)))
        return self

    def weigh(self, variables: Selection, log_likelihood: ArrayLike) -> Self:
        """Add soft evidence: a log likelihood for each state of each variable, with states on the last axis.

        The masked entries of a masked array say nothing: they count as a log likelihood of 0.
        """
        hidden = None
        if _has_mask(log_likelihood):
            given, hidden = _array(log_likelihood, "A log likelihood")
            log_likelihood = given if hidden is None else np.where(hidden, 0, given)
        logs = _numbers(log_likelihood, True, "A log likelihood")
        self._weights.append((_snapshot(variables, ordered=logs.ndim > 1), logs, hidden))
        return self

    def parts(self) -> tuple[Mapping[Any, Any], Sequence[Any], Sequence[Any]]:
        """For engines: the named findings, and the arguments of each call of `observe` and of `weigh`."""
        return self._named, self._observations, self._weights

    def __repr__(self) -> str:
        arrays = len(self._observations) + len(self._weights)
        return f"Evidence({self._named!r})" + (f" and {arrays} in arrays" if arrays else "")


EvidenceLike = Mapping[Any, Any] | Evidence | Sequence[Mapping[Any, Any] | Evidence | None] | None


def encode(evidence: EvidenceLike, variables: Variables, unobserved: Ints, reserve: Reserve | None = None) -> Findings:
    """Match evidence to a model's variables. `unobserved` is a row of UNOBSERVED, to copy."""
    if evidence is None:
        return Findings(unobserved.copy(), _NO_VARIABLES, _NO_WEIGHTS, False)
    if type(evidence) is dict:
        observed, named = unobserved.copy(), variables.named
        row = observed.data
        try:
            # Exact names are the common case, and a small query takes only microseconds.
            for name, label in evidence.items():
                variable, states = named[name]
                row[0, variable] = UNOBSERVED if label is None else states.positions[label]
            return Findings(observed, _NO_VARIABLES, _NO_WEIGHTS, False)
        except (KeyError, TypeError):
            pass
    if isinstance(evidence, Evidence | Mapping):
        return _Encoder(variables, reserve).encode(evidence if isinstance(evidence, Evidence) else Evidence(evidence))
    if isinstance(evidence, list | tuple):
        return _encode_cases(evidence, variables, unobserved, reserve)
    raise EvidenceError(
        f"Evidence is a dict such as {{'wet': 'yes'}}, an sp.Evidence, or a list of those for a batch, "
        f"not a {type(evidence).__name__}."
    )


def _reserve_cases(reserve: Reserve | None, cases: int, bytes_each: int) -> None:
    if reserve is not None and cases > 1:
        reserve(float(cases) * bytes_each, f"the evidence of {cases:,} cases", "Ask for fewer at once.")


def _encode_cases(cases: Sequence[Any], variables: Variables, unobserved: Ints, reserve: Reserve | None) -> Findings:
    _reserve_cases(reserve, len(cases), unobserved.nbytes)
    observed = np.empty((len(cases), unobserved.shape[1]), np.int32)
    soft: list[_Soft] = []
    for number, case in enumerate(cases):
        try:
            one = encode(case, variables, unobserved, reserve)
        except (EvidenceError, UnknownNameError) as error:
            raise type(error)(f"In case {number}: {error}") from None
        if one.batched:
            raise EvidenceError(f"Case {number} is itself a batch. A list must hold single cases.")
        observed[number] = one.observed
        if len(one.weighed):
            if not soft:
                _reserve_cases(reserve, len(cases), unobserved.nbytes + one.log_weights.nbytes)
            soft.append(_Soft(number, one.weighed, one.log_weights, one.blank))
    weighed, log_weights, blank = _gather_weights(soft, len(cases), variables, reserve)
    return Findings(observed, weighed, log_weights, True, blank)


def _gather_weights(
    parts: Sequence[_Soft], cases: int, variables: Variables, reserve: Reserve | None
) -> tuple[Ints, Floats, Flags | None]:
    """Add up soft evidence, as the `weighed`, `log_weights` and `blank` of findings."""
    if not parts:
        return _NO_VARIABLES, _NO_WEIGHTS, None
    named = np.zeros(len(variables), bool)
    named[np.concatenate([part.ids for part in parts])] = True
    starts = starts_of(variables.counts * named)
    _reserve_cases(reserve, cases, 4 * len(variables) + 9 * int(starts[-1]))
    log_weights, blank = np.zeros((cases, starts[-1])), None
    if any(part.blank is not None or isinstance(part.rows, int) for part in parts):
        blank = np.ones(log_weights.shape, bool)
    try:
        with np.errstate(over="raise"):
            for part in parts:
                _add_part(part, runs(starts[part.ids], variables.counts[part.ids]), log_weights, blank)
    except FloatingPointError:
        held = [part._replace(log_weights=_held(part.log_weights)) for part in parts]
        return _gather_weights(held, cases, variables, reserve)
    return np.flatnonzero(named), log_weights, blank


def _add_part(part: _Soft, columns: Ints, log_weights: Floats, blank: Flags | None) -> None:
    rows, ids, values, _ = part
    width = log_weights.shape[1]
    if np.bincount(ids).max(initial=0) > 1:
        np.add.at(log_weights[rows].reshape(-1, width).T, columns, values.T)
    elif len(columns) == width and (ids[1:] > ids[:-1]).all():
        log_weights[rows] += values[0] if isinstance(rows, int) else values
    else:
        log_weights[rows, columns] += values[0] if isinstance(rows, int) else values
    if blank is not None and part.blank is not None:
        np.logical_and.at(blank[rows].reshape(-1, width).T, columns, part.blank.T)
    elif blank is not None:
        blank[rows, columns] = False


def _held(logs: Floats) -> Floats:
    return np.where(logs == -np.inf, logs, logs.clip(-_LARGEST_TERM, _LARGEST_TERM))


class _Encoder:
    """Collects the parts of one `Evidence`, each with an axis over cases of length 1 or the batch's."""

    def __init__(self, variables: Variables, reserve: Reserve | None) -> None:
        self.variables, self.reserve = variables, reserve
        self.cases: int | None = None
        self.hard: list[tuple[Ints, Ints]] = []
        self.soft: list[_Soft] = []

    def encode(self, evidence: Evidence) -> Findings:
        self.add_named(evidence._named)
        for selection, labels, hidden, mask in evidence._observations:
            self.add_observations(self.variables.select(selection), labels, hidden, mask)
        for selection, log_likelihood, hidden in evidence._weights:
            self.add_weights(self.variables.select(selection), log_likelihood, hidden)
        cases = 1 if self.cases is None else self.cases
        weighed, log_weights, blank = _gather_weights(self.soft, cases, self.variables, self.reserve)
        return Findings(self.observed(cases), weighed, log_weights, self.cases is not None, blank)

    def add_named(self, findings: Mapping[Any, Any]) -> None:
        ids, positions = [], []
        for name, finding in findings.items():
            if isinstance(name, str) and name in self.variables.blocks and name:
                if isinstance(finding, Mapping):
                    raise EvidenceError(
                        f"{name!r} is an array of variables. Give soft evidence on one of them by its own name, "
                        f"or on all with sp.Evidence().weigh({name!r}, log_likelihood)."
                    )
                self.add_observations(self.variables.select(name), *_array(finding, "The states"), np.array(True))
                continue
            variable = self.variables.find(name)
            states = self.variables.states_of(variable)
            if isinstance(finding, Mapping):
                self.soft.append(_Soft(slice(None), np.array([variable]), self.likelihoods(variable, finding)))
            elif isinstance(finding, list | tuple | set | np.ndarray):
                if finding is np.ma.masked:
                    continue
                raise EvidenceError(
                    f"The evidence on {name!r} is a {type(finding).__name__}. Give one state, or "
                    "{state: likelihood} for soft evidence. For a batch, give a list of dicts or an sp.Evidence."
                )
            else:
                ids.append(variable)
                positions.append(_position(states, finding, self.variables[variable]))
        self.hard.append((np.array(ids, np.int64), np.array([positions], np.int32)))

    def likelihoods(self, variable: int, given: Mapping[Any, Any]) -> Floats:
        name, states = self.variables[variable], self.variables.states_of(variable)
        positions = [states.find(label, name) for label in given]
        if sorted(positions) != list(range(states.count)):
            raise EvidenceError(
                f"Soft evidence on {name!r} needs one likelihood for each of its states, {list(states.names)}, "
                f"but has {list(given)}. A likelihood of 0 rules a state out."
            )
        likelihoods = _numbers(list(given.values()), False, f"The soft evidence on {name!r}")
        if likelihoods.ndim != 1:
            raise EvidenceError(f"Soft evidence on {name!r} needs one number for each state.")
        return log(likelihoods[np.argsort(positions)])[np.newaxis]

    def add_observations(self, ids: Ints, labels: NDArray[Any], hidden: Flags | None, mask: Flags) -> None:
        labels, mask = self.by_case(labels, ids.shape, "states"), self.by_case(mask, ids.shape, "mask")
        if hidden is not None:
            mask = mask & ~self.by_case(hidden, ids.shape, "states")
        labels, mask = np.broadcast_arrays(labels, mask)
        ids = ids.ravel()
        counts = self.variables.counts[ids]
        positions = np.full(labels.shape, UNOBSERVED, np.int32)
        unnamed = np.ones(len(ids), bool)
        for states, columns in self.variables.labelled_among(ids):
            positions[:, columns] = self.match(states, ids[columns], labels[:, columns], mask[:, columns])
            unnamed[columns] = False
        pending = mask & unnamed
        if labels.dtype.kind in "biuf":
            # Where states were declared by a count, a whole number is its own position.
            plain = pending & (labels >= 0) & (labels < counts)
            if labels.dtype.kind == "f":
                plain &= labels == np.floor(labels)
            np.copyto(positions, labels, casting="unsafe", where=plain)
            pending &= ~plain
        for count in np.unique(counts[pending.any(axis=0)]):
            columns = np.flatnonzero(unnamed & (counts == count))
            states = self.variables.states_of(int(ids[columns[0]]))
            found = self.match(states, ids[columns], labels[:, columns], pending[:, columns])
            positions[:, columns] = np.maximum(positions[:, columns], found)
        self.hard.append((ids, positions))

    def match(self, states: States, ids: Ints, labels: NDArray[Any], mask: Flags) -> Ints:
        """Find labels of shape (cases, variables) among one set of states, each different label once."""
        seen = labels[mask]
        if seen.dtype == object:
            # The type is part of the key since True, 1 and 1.0 are equal, yet may name different states.
            numbering: dict[tuple[type, Any], int] = {}
            try:
                inverse = np.array([numbering.setdefault((type(item), item), len(numbering)) for item in seen], int)
            except TypeError as error:
                raise EvidenceError(f"The states must be an array of names or numbers: {error}.") from None
            distinct: Any = [label for _, label in numbering]
        else:
            distinct, inverse = np.unique(seen, return_inverse=True)
        found = np.empty(len(distinct), np.int32)
        for number, label in enumerate(distinct):
            try:
                found[number] = _position(states, label, "")
            except UnknownNameError:
                case, column = np.argwhere(mask)[np.argmax(inverse == number)]
                try:
                    states.find(label, self.variables[ids[column]])
                except UnknownNameError as error:
                    raise UnknownNameError(f"In case {case}: {error}" if len(labels) > 1 else str(error)) from None
        positions = np.full(labels.shape, UNOBSERVED, np.int32)
        positions[mask] = found[inverse]
        return positions

    def add_weights(self, ids: Ints, log_likelihood: Floats, hidden: Flags | None) -> None:
        counts = self.variables.counts[ids.ravel()]
        most = int(counts.max(initial=0))
        if ids.size and log_likelihood.shape[-1:] != (most,):
            raise EvidenceError(
                f"The last axis of a log likelihood runs over the {most} states, but its shape is "
                f"{log_likelihood.shape}."
            )
        shape = (*ids.shape, *log_likelihood.shape[-1:])
        real = (np.arange(most) < counts[:, np.newaxis]).ravel() if (counts < most).any() else slice(None)
        values = self.by_case(log_likelihood, shape, "log likelihood")[:, real]
        blank = None if hidden is None else self.by_case(hidden, shape, "log likelihood")[:, real]
        if ids.size:
            self.soft.append(_Soft(slice(None), ids.ravel(), values, blank))

    def by_case(self, array: NDArray[Any], shape: tuple[int, ...], what: str) -> NDArray[Any]:
        """Spread an array over `shape`, and flatten all but its axis over cases."""
        cases = 1
        if array.ndim == len(shape) + 1:
            cases = len(array)
            if self.cases not in (None, cases):
                raise EvidenceError(f"One part of the evidence has {self.cases} cases, and another has {cases}.")
            self.cases = cases
            _reserve_cases(self.reserve, cases, max(4 * len(self.variables), array.itemsize * math.prod(shape)))
        try:
            return np.broadcast_to(array, (cases, *shape)).reshape(cases, math.prod(shape))
        except ValueError:
            raise EvidenceError(
                f"The shape of the {what} is {array.shape}. It must be {shape}, or have one more axis in "
                "front for a batch."
            ) from None

    def observed(self, cases: int) -> Ints:
        observed = np.full((cases, len(self.variables)), UNOBSERVED, np.int32)
        repeated = np.bincount(np.concatenate([ids for ids, _ in self.hard])).max(initial=0) > 1
        for ids, positions in self.hard:
            if repeated:
                np.maximum.at(observed.T, ids, positions.T)
            else:
                observed[:, ids] = positions
        for ids, positions in self.hard if repeated else ():
            for case, column in np.argwhere((observed[:, ids] != positions) & (positions != UNOBSERVED))[:1]:
                where = "" if self.cases is None else f" in case {case}"
                raise EvidenceError(f"The evidence gives {self.variables[ids[column]]!r} two states{where}.")
        return observed


def _position(states: States, label: object, variable: str) -> int:
    """Find a label's state. None and NaN are unobserved, whatever the states are called."""
    if label is None or (isinstance(label, float | np.floating) and math.isnan(label)):
        return UNOBSERVED
    return states.find(label, variable)


def _snapshot(selection: Selection, ordered: bool) -> Selection:
    """A copy that can be read at every query. `ordered` is whether the variables are paired with anything."""
    if isinstance(selection, np.ndarray):
        return selection.copy()
    if isinstance(selection, str | range) or not isinstance(selection, Iterable):
        return selection
    check_collection(selection, ordered)
    return [_snapshot(item, ordered) if isinstance(item, list | np.ndarray) else item for item in selection]


def _has_mask(given: Any) -> bool:
    """Whether this is a masked array, or a list with one inside. `np.array` would drop its mask."""
    # The module is slow to import, and there can be no masked array without it.
    if "numpy.ma" not in sys.modules:
        return False
    if isinstance(given, list | tuple):
        nested = any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, given)))
        return nested and any(map(_has_mask, given))
    return isinstance(given, np.ma.MaskedArray)


def _split_mask(given: Any) -> tuple[Any, Any]:
    if isinstance(given, list | tuple):
        parts = [_split_mask(item) for item in given]
        return [data for data, _ in parts], [hidden for _, hidden in parts]
    return given.data[()] if isinstance(given, np.ma.MaskedArray) else given, np.ma.getmaskarray(given)


def _array(given: Any, subject: str) -> tuple[NDArray[Any], Flags | None]:
    """Copy a user's array, and give its masked entries if it has a mask."""
    try:
        given, hidden = _split_mask(given) if _has_mask(given) else (given, None)
        array = np.array(given)
    except ValueError:
        raise EvidenceError(f"{subject} must form an array, with rows of one length.") from None
    # NumPy would turn numbers and NaN among strings into strings.
    if array.dtype.kind == "U" and not isinstance(given, np.ndarray):
        array = np.array(given, object)
    return array, None if hidden is None else np.array(hidden, bool)


def _numbers(given: ArrayLike, logs: bool, subject: str) -> Floats:
    try:
        values = np.array(given, np.float64)
        check_potentials(values, logs, subject)
    except ModelError as error:
        raise EvidenceError(str(error)) from None
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"{subject} must hold numbers: {error}.") from None
    return values
