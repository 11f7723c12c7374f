"""Evidence as engines read it, matched to one model's variables and states."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Flags, Floats, Ints, log, runs, starts_of
from sumprod.errors import EvidenceError, UnknownNameError
from sumprod.model.evidence import Evidence, EvidenceLike, checked_numbers, copied_array
from sumprod.model.states import States
from sumprod.model.variables import Variables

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
    rows, ids, values, hidden = parts[0]
    if len(parts) == cases == 1 and rows == slice(None) and hidden is None and (ids[1:] > ids[:-1]).all():
        return ids, np.array(values), None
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
        named, observations, weights = evidence.parts()
        self.add_named(named)
        for selection, labels, hidden, mask in observations:
            self.add_observations(self.variables.select(selection), labels, hidden, mask)
        for selection, log_likelihood, hidden in weights:
            self.add_weights(self.variables.select(selection), log_likelihood, hidden)
        cases = 1 if self.cases is None else self.cases
        weighed, log_weights, blank = _gather_weights(self.soft, cases, self.variables, self.reserve)
        return Findings(self.observed(cases), weighed, log_weights, self.cases is not None, blank)

    def add_named(self, findings: Mapping[Any, Any]) -> None:
        ids, positions, soft = [], [], []
        for name, finding in findings.items():
            if isinstance(name, str) and name in self.variables.blocks and name:
                if isinstance(finding, Mapping):
                    raise EvidenceError(
                        f"{name!r} is an array of variables. Give soft evidence on one of them by its own name, "
                        f"or on all with sp.Evidence().weigh({name!r}, log_likelihood)."
                    )
                self.add_observations(self.variables.select(name), *copied_array(finding, "The states"), np.array(True))
                continue
            variable = self.variables.find(name)
            states = self.variables.states_of(variable)
            if isinstance(finding, Mapping):
                soft.append((variable, self.likelihoods(variable, finding)))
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
        if ids:
            self.hard.append((np.array(ids, np.int64), np.array([positions], np.int32)))
        if soft:
            soft.sort(key=lambda each: each[0])
            logs = log(np.array([[number for _, numbers in soft for number in numbers]], np.float64))
            self.soft.append(_Soft(slice(None), np.array([variable for variable, _ in soft]), logs))

    def likelihoods(self, variable: int, given: Mapping[Any, Any]) -> list[float]:
        name, states = self.variables[variable], self.variables.states_of(variable)
        positions = [states.find(label, name) for label in given]
        if sorted(positions) != list(range(states.count)):
            raise EvidenceError(
                f"Soft evidence on {name!r} needs one likelihood for each of its states, {list(states.names)}, "
                f"but has {list(given)}. A likelihood of 0 rules a state out."
            )
        numbers = list(given.values())
        if not all(isinstance(number, float) and 0 <= number < math.inf for number in numbers):
            checked = checked_numbers(numbers, False, f"The soft evidence on {name!r}")
            if checked.ndim != 1:
                raise EvidenceError(f"Soft evidence on {name!r} needs one number for each state.")
            numbers = checked.tolist()
        return [number for _, number in sorted(zip(positions, numbers, strict=True))]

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
        repeated = self.hard and np.bincount(np.concatenate([ids for ids, _ in self.hard])).max(initial=0) > 1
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
