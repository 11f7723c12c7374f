"""Evidence as users give it."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sumprod.algebra.arrays import Flags, Floats
from sumprod.errors import EvidenceError, ModelError
from sumprod.factors.tables import check_potentials
from sumprod.model.variables import Selection, check_collection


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
        seen, hidden = copied_array(True if mask is None else mask, "The mask")
        if hidden is not None:
            seen[hidden] = False
        if seen.dtype != bool and not np.isin(seen, (0, 1)).all():
            raise EvidenceError("A mask must hold only True and False.")
        labels, hidden = copied_array(states, "The states")
        selection = _snapshot(variables, ordered=labels.ndim + seen.ndim > 0)
        self._observations.append((selection, labels, hidden, seen.astype(bool)))
        return self

    def weigh(self, variables: Selection, log_likelihood: ArrayLike) -> Self:
        """Add soft evidence: a log likelihood for each state of each variable, with states on the last axis.

        The masked entries of a masked array say nothing: they count as a log likelihood of 0.
        """
        hidden = None
        if _has_mask(log_likelihood):
            given, hidden = copied_array(log_likelihood, "A log likelihood")
            log_likelihood = given if hidden is None else np.where(hidden, 0, given)
        logs = checked_numbers(log_likelihood, True, "A log likelihood")
        self._weights.append((_snapshot(variables, ordered=logs.ndim > 1), logs, hidden))
        return self

    def parts(self) -> tuple[Mapping[Any, Any], Sequence[Any], Sequence[Any]]:
        """For engines: the named findings, and the arguments of each call of `observe` and of `weigh`."""
        return self._named, self._observations, self._weights

    def __repr__(self) -> str:
        arrays = len(self._observations) + len(self._weights)
        return f"Evidence({self._named!r})" + (f" and {arrays} in arrays" if arrays else "")


EvidenceLike = Mapping[Any, Any] | Evidence | Sequence[Mapping[Any, Any] | Evidence | None] | None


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


def copied_array(given: Any, subject: str) -> tuple[NDArray[Any], Flags | None]:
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


def checked_numbers(given: ArrayLike, logs: bool, subject: str) -> Floats:
    try:
        values = np.array(given, np.float64)
        check_potentials(values, logs, subject)
    except ModelError as error:
        raise EvidenceError(str(error)) from None
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"{subject} must hold numbers: {error}.") from None
    return values
