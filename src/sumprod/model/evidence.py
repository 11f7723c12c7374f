"""Evidence as users give it, and as engines read it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Flags, Floats, Ints, log, runs, starts_of
from sumprod.errors import EvidenceError, ModelError, UnknownNameError
from sumprod.factors.tables import check_potentials
from sumprod.model.states import States
from sumprod.model.variables import Selection, Variables

UNOBSERVED = -1


class Findings(NamedTuple):
    """Evidence in the terms of one model, with an axis over cases even when there is just one."""

    observed: Ints  # (cases, variables): a state's position, or UNOBSERVED.
    weighed: Ints  # The variables with soft evidence, in rising order.
    log_weights: Floats  # (cases, their states end to end).
    batched: bool

    def of_cases(self, cases: slice | Ints) -> "Findings":
        log_weights = self.log_weights[cases] if len(self.weighed) else self.log_weights
        return self._replace(observed=self.observed[cases], log_weights=log_weights)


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
        self._named = dict(findings or {})
        self._observations: list[tuple[Selection, NDArray[Any], Flags]] = []
        self._weights: list[tuple[Selection, Floats]] = []

    def observe(self, variables: Selection, states: ArrayLike, mask: ArrayLike | None = None) -> Self:
        """Observe an array of variables.

        Parameters
        ----------
        states
            The state of each, by name: a number finds the state that is spelled so, or its interval.
            NaN and None are unobserved.
        mask
            True where a variable was observed. Elsewhere `states` is not read.
        """
        seen = np.array(True if mask is None else mask)
        if seen.dtype != bool and not np.isin(seen, (0, 1)).all():
            raise EvidenceError("A mask must hold only True and False.")
        self._observations.append((_snapshot(variables), _labels(states), seen.astype(bool)))
        return self

    def weigh(self, variables: Selection, log_likelihood: ArrayLike) -> Self:
        """Add soft evidence: a log likelihood for each state of each variable, with states on the last axis."""
        self._weights.append((_snapshot(variables), _numbers(log_likelihood, True, "A log likelihood")))
        return self

    def __repr__(self) -> str:
        arrays = len(self._observations) + len(self._weights)
        return f"Evidence({self._named!r})" + (f" and {arrays} in arrays" if arrays else "")


EvidenceLike = Mapping[Any, Any] | Evidence | Sequence[Mapping[Any, Any] | Evidence | None] | None


def encode(evidence: EvidenceLike, variables: Variables, unobserved: Ints) -> Findings:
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
                row[0, variable] = states.positions[label]
            return Findings(observed, _NO_VARIABLES, _NO_WEIGHTS, False)
        except (KeyError, TypeError):
            pass
    if isinstance(evidence, Evidence | Mapping):
        return _Encoder(variables).encode(evidence if isinstance(evidence, Evidence) else Evidence(evidence))
    if isinstance(evidence, list | tuple):
        return _encode_cases(evidence, variables, unobserved)
    raise EvidenceError(
        f"Evidence is a dict such as {{'wet': 'yes'}}, an sp.Evidence, or a list of those for a batch, "
        f"not a {type(evidence).__name__}."
    )


def _encode_cases(cases: Sequence[Any], variables: Variables, unobserved: Ints) -> Findings:
    encoded = []
    for number, case in enumerate(cases):
        try:
            encoded.append(encode(case, variables, unobserved))
        except (EvidenceError, UnknownNameError) as error:
            raise type(error)(f"In case {number}: {error}") from None
        if encoded[-1].batched:
            raise EvidenceError(f"Case {number} is itself a batch. A list must hold single cases.")
    observed = np.concatenate([unobserved[:0], *(case.observed for case in encoded)])
    soft = [(number, case.weighed, case.log_weights) for number, case in enumerate(encoded) if len(case.weighed)]
    return Findings(observed, *_gather_weights(soft, len(cases), variables), True)


def _gather_weights(parts: Sequence[tuple[Any, Ints, Floats]], cases: int, variables: Variables) -> tuple[Ints, Floats]:
    """Add up soft evidence. A part is which cases, which variables, and their log weights end to end."""
    if not parts:
        return _NO_VARIABLES, _NO_WEIGHTS
    named = np.zeros(len(variables), bool)
    named[np.concatenate([ids for _, ids, _ in parts])] = True
    starts = starts_of(variables.counts * named)
    log_weights = np.zeros((cases, starts[-1]))
    for rows, ids, values in parts:
        columns = runs(starts[ids], variables.counts[ids])
        if np.bincount(ids).max(initial=0) > 1:
            np.add.at(log_weights[rows].reshape(-1, starts[-1]).T, columns, values.T)
        elif len(columns) == starts[-1] and (ids[1:] > ids[:-1]).all():
            log_weights[rows] += values[0] if isinstance(rows, int) else values
        else:
            log_weights[rows, columns] += values[0] if isinstance(rows, int) else values
    return np.flatnonzero(named), log_weights


class _Encoder:
    """Collects the parts of one `Evidence`, each with an axis over cases of length 1 or the batch's."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.cases: int | None = None
        self.hard: list[tuple[Ints, Ints]] = []
        self.soft: list[tuple[slice, Ints, Floats]] = []

    def encode(self, evidence: Evidence) -> Findings:
        self.add_named(evidence._named)
        for selection, labels, mask in evidence._observations:
            self.add_observations(self.variables.select(selection), labels, mask)
        for selection, log_likelihood in evidence._weights:
            self.add_weights(self.variables.select(selection), log_likelihood)
        cases = 1 if self.cases is None else self.cases
        weighed, log_weights = _gather_weights(self.soft, cases, self.variables)
        return Findings(self.observed(cases), weighed, log_weights, self.cases is not None)

    def add_named(self, findings: Mapping[Any, Any]) -> None:
        ids, positions = [], []
        for name, finding in findings.items():
            if isinstance(name, str) and name in self.variables.blocks and name:
                self.add_observations(self.variables.select(name), _labels(finding), np.array(True))
                continue
            variable = self.variables.find(name)
            states = self.variables.states_of(variable)
            if isinstance(finding, Mapping):
                self.soft.append((slice(None), np.array([variable]), self.likelihoods(variable, finding)))
            elif isinstance(finding, list | tuple | set | np.ndarray):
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

    def add_observations(self, ids: Ints, labels: NDArray[Any], mask: Flags) -> None:
        labels, mask = self.by_case(labels, ids.shape, "states"), self.by_case(mask, ids.shape, "mask")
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
            inverse = np.array([numbering.setdefault((type(item), item), len(numbering)) for item in seen], int)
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

    def add_weights(self, ids: Ints, log_likelihood: Floats) -> None:
        counts = self.variables.counts[ids.ravel()]
        most = int(counts.max(initial=0))
        if ids.size and log_likelihood.shape[-1:] != (most,):
            raise EvidenceError(
                f"The last axis of a log likelihood runs over the {most} states, but its shape is "
                f"{log_likelihood.shape}."
            )
        values = self.by_case(log_likelihood, (*ids.shape, *log_likelihood.shape[-1:]), "log likelihood")
        if (counts < most).any():
            values = values[:, (np.arange(most) < counts[:, np.newaxis]).ravel()]
        if ids.size:
            self.soft.append((slice(None), ids.ravel(), values))

    def by_case(self, array: NDArray[Any], shape: tuple[int, ...], what: str) -> NDArray[Any]:
        """Spread an array over `shape`, and flatten all but its axis over cases."""
        cases = 1
        if array.ndim == len(shape) + 1:
            cases = len(array)
            if self.cases not in (None, cases):
                raise EvidenceError(f"One part of the evidence has {self.cases} cases, and another has {cases}.")
            self.cases = cases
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


def _snapshot(selection: Selection) -> Selection:
    return selection.copy() if isinstance(selection, np.ndarray | list) else selection


def _labels(states: Any) -> NDArray[Any]:
    try:
        labels = np.array(states)
    except ValueError:
        raise EvidenceError("The states must form an array, with rows of one length.") from None
    # NumPy would turn numbers and NaN among strings into strings.
    return np.array(states, object) if labels.dtype.kind == "U" and not isinstance(states, np.ndarray) else labels


def _numbers(given: ArrayLike, logs: bool, subject: str) -> Floats:
    try:
        values = np.array(given, np.float64)
        check_potentials(values, logs, subject)
    except ModelError as error:
        raise EvidenceError(str(error)) from None
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"{subject} must hold numbers: {error}.") from None
    return values
