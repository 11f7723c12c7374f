"""Linear-Gaussian models, as graphs of real variables."""

import copy
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Flags, Ints
from sumprod.errors import ModelError, TooLargeError
from sumprod.gaussian.factors import LinearGroup, Quadratic, linear_group, numbers, quadratic
from sumprod.model.holders import as_array, check_order, check_square, frame_of, is_frame, labels_of
from sumprod.model.variables import Selection, Variables

# A vector's covariance is held whole, and this one takes 3.2 GB.
MAX_SIZE = 20_000
# A factor whose numbers lie within this size, and whose noise is above its inverse, passes every check.
_ORDINARY = 1e70
_PLAIN = (float, int, np.int64)


class GaussianGraph:
    """Real variables, each a number or a vector, and Gaussian factors that are linear in them.

    A factor is the density of its noise, with its normalising constant. So if the factors are a prior, transitions and
    readings, log Z is the log-likelihood of the readings.

    The noise of a factor is given by just one keyword. `sd`, `variance` and `precision` are for independent entries:
    one number, or one for each entry. `cov` is a full covariance matrix.

    Attributes
    ----------
    variables
        The names of the variables, in the order of their ids.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.GaussianGraph()
    >>> _ = graph.add_variable("start"), graph.add_variable("end")
    >>> graph.add_prior("start", mean=0, sd=3)
    >>> graph.add_factor({"end": 1, "start": -1}, value=10, sd=4)
    >>> sp.infer(graph).marginals()
    log Z = 0 (exact)
    variable  mean  sd
    start     0     3
    end       10    5
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        # A variable's count of states stands for its length.
        self.variables = Variables()
        self._is_vector = bytearray()
        self._groups: list[LinearGroup] = []
        # Single factors on numbers wait here by their arity and kind of noise, and are made into groups in bulk. Each
        # adds its scope to one list, and its coefficients, value and noise to the other.
        self._waiting: dict[tuple[int, str], tuple[list[int], list[Any]]] = {}
        self._quadratic: Quadratic | None = None

    @classmethod
    def from_precision(
        cls,
        precision: Any,
        information: ArrayLike | None = None,
        *,
        size: int | None = None,
        names: Sequence[object] | None = None,
    ) -> Self:
        """The model whose density is proportional to exp(information @ x - x @ precision @ x / 2).

        Parameters
        ----------
        precision
            A symmetric matrix: a SciPy sparse one, an array, or a data frame, whose columns name the variables.
        information
            The precision times the mean. The default is zero. A pandas series is matched to `names` by its labels.
        size
            If given, each run of this many rows is one vector variable.
        names
            A name for each variable. The default is "0", "1" and so on.

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.GaussianGraph.from_precision([[2, -1], [-1, 2]], [3, 0])
        >>> sp.infer(graph).marginals().mean.round(6).tolist()
        [2.0, 1.0]
        """
        graph = cls()
        if is_frame(precision):
            check_square("the precision", precision)
            frame = frame_of(precision)
            if names is not None:
                check_order(labels_of(precision)[1], list(map(str, names)), "The precision's columns", "the names")
            precision, names = frame.to_numpy(), frame.columns if names is None and size is None else names
        if names is not None and size is None and hasattr(information, "reindex"):
            series: Any = information
            information = series.reindex(names) if set(series.index) == set(names) else series
        graph._quadratic = quadratic(precision, information)
        count, spare = divmod(len(graph._quadratic.information), _length(size, "each variable"))
        if spare or (names is not None and len(names) != count):
            variables = "variables" if names is None else f"{len(names):,} variables"
            rows = len(graph._quadratic.information)
            raise ModelError(f"The precision has {rows:,} rows, which do not make {variables} of size {size or 1}.")
        if names is None:
            graph.add_variables("", count, size)
        for name in () if names is None else names:
            graph.add_variable(name, size)
        return graph

    def add_variable(self, name: object, size: int | None = None) -> int:
        """Add a number, or with `size` a vector of that length, and give its id."""
        variable = self.variables.add(str(name), 1 if size is None else _length(size, repr(name)))
        self._is_vector.append(size is not None)
        return variable

    def add_variables(self, name: object, shape: int | Sequence[int], size: int | None = None) -> Ints:
        """Add an array of numbers, or with `size` of vectors, with names such as `pose[3]`, and give their ids."""
        ids = self.variables.add_block(str(name), shape, _length(size, repr(name)))
        self._is_vector += bytes([size is not None]) * ids.size
        return ids

    def add_prior(
        self,
        variables: Selection,
        mean: ArrayLike = 0.0,
        *,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cov: ArrayLike | None = None,
    ) -> None:
        """Add a Gaussian on one variable, or on each of an array of them. A noisy reading of a variable is one too.

        `mean` and the noise are shared, or have the axes of `variables` in front.
        """
        ids = self.variables.select(variables)
        if not ids.size:
            return
        first, spreads = int(ids.flat[0]), {"sd": sd, "variance": variance, "precision": precision, "cov": cov}
        if not ids.ndim and self._put_off([first], [1.0, mean], spreads):
            return
        for name, given in {"mean": mean, "sd": sd, "variance": variance, "precision": precision}.items():
            # Numbers as labels are the row numbers of some table, and only text would name variables.
            if ids.ndim == 1 and hasattr(given, "iloc") and given.index.inferred_type == "string":  # type: ignore[union-attr]
                names = [self.variables[variable] for variable in ids.tolist()]
                check_order(labels_of(given)[0], names, f"The entries of {name}", "the variables")
        own = (self.variables.count_of(first),) * self._is_vector[first]
        for name, spread in spreads.items():
            if spread is not None and ids.ndim > 1:
                spreads[name] = _flattened(spread, ids.shape, own * (1 + (name == "cov")), f"The {name} of a prior")
        mean = _flattened(mean, ids.shape, own, "The mean of a prior") if ids.ndim > 1 else mean
        self._groups.append(linear_group(self.variables, ids.reshape(-1, 1), [1.0], mean, spreads, bulk=ids.ndim > 0))

    def add_factor(
        self,
        terms: Mapping[Any, ArrayLike],
        value: ArrayLike = 0.0,
        *,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cov: ArrayLike | None = None,
    ) -> None:
        """Say that the sum of `coefficient @ variable` over `{variable: coefficient}` is `value`, but for noise.

        A coefficient is a number, or a matrix with a column for each entry of its variable. A flat list is one row for
        a vector variable, and one column for a number.
        """
        if not isinstance(terms, Mapping) or not terms:
            raise ModelError(f"A factor's terms are a dict such as {{'end': 1, 'start': -1}}, not {terms!r}.")
        scope = list(map(self.variables.find, terms))
        spreads = {"sd": sd, "variance": variance, "precision": precision, "cov": cov}
        if not self._put_off(scope, [*terms.values(), value], spreads):
            self._groups.append(
                linear_group(self.variables, np.array([scope]), [*terms.values()], value, spreads, bulk=False)
            )

    def add_factors(
        self,
        scopes: Selection,
        coefficients: Sequence[ArrayLike],
        value: ArrayLike = 0.0,
        *,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cov: ArrayLike | None = None,
    ) -> None:
        """Add many factors like that of `add_factor`.

        Parameters
        ----------
        scopes
            (factors, arity): ids or names, in an array or a data frame. The variables of a column have one size.
        coefficients
            One for each column: a number, a matrix (rows, size), or a matrix each (factors, rows, size). Variables
            that are numbers may also have a number each, (factors,).
        value, sd, variance, precision
            A number, (rows,) or (factors, rows). If there is one row, (factors,).
        cov
            (rows, rows) or (factors, rows, rows).

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.GaussianGraph()
        >>> walk = graph.add_variables("walk", 4)
        >>> graph.add_prior(walk[0], sd=1)
        >>> graph.add_factors(sp.grid_edges(walk), [-1, 1], sd=1)
        >>> sp.infer(graph).marginals()[walk].variance.round(6).tolist()
        [1.0, 2.0, 3.0, 4.0]
        """
        ids = self.variables.select(as_array(scopes) if is_frame(scopes) else scopes)
        if ids.shape[:1] == (0,):
            return
        if ids.ndim != 2 or not ids.size:
            raise ModelError(f"The scopes must have a row for each factor, all equally long, not shape {ids.shape}.")
        spreads = {"sd": sd, "variance": variance, "precision": precision, "cov": cov}
        self._groups.append(linear_group(self.variables, ids, coefficients, value, spreads, bulk=True))

    @property
    def is_vector(self) -> Flags:
        """Whether each variable is a vector, which may be one of length one."""
        return np.array(self._is_vector, bool)

    @property
    def factor_count(self) -> int:
        """The number of factors. A precision matrix counts as one."""
        waiting = sum(len(ids) // arity for (arity, _), (ids, _) in self._waiting.items())
        return waiting + sum(len(group.scopes) for group in self._groups) + (self._quadratic is not None)

    def copy(self) -> Self:
        """A model to which more can be added without changing this one."""
        twin = copy.copy(self)
        twin.variables, twin._groups, twin._waiting = self.variables.copy(), self._all_groups(), {}
        twin._is_vector = self._is_vector.copy()
        return twin

    def _put_off(self, scope: list[int], given: list[Any], spreads: dict[str, Any]) -> bool:
        """Let a factor wait, if it is plainly sound. `given` is its coefficients and then its value."""
        names = [name for name, spread in spreads.items() if spread is not None]
        if len(names) != 1 or len(set(scope)) < len(scope) or any(map(self._is_vector.__getitem__, scope)):
            return False
        row = [*given, spreads[names[0]]]
        for number in row:
            if not (isinstance(number, _PLAIN) and -_ORDINARY < number < _ORDINARY):
                return False
        if row[-1] < 1 / _ORDINARY:
            return False
        ids, rows = self._waiting.setdefault((len(scope), names[0]), ([], []))
        ids += scope
        rows += row
        return True

    def _all_groups(self) -> list[LinearGroup]:
        groups = self._groups.copy()
        for (arity, name), (ids, rows) in self._waiting.items():
            *coefficients, value, spread = np.array(rows, float).reshape(-1, arity + 2).T
            scopes = np.array(ids).reshape(-1, arity)
            groups.append(linear_group(self.variables, scopes, coefficients, value, {name: spread}, bulk=True))
        return groups

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<GaussianGraph{name}: {len(self.variables):,} variables, {self.factor_count:,} factors>"


def _length(size: object, subject: str) -> int:
    if size is None:
        return 1
    if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 1:
        raise ModelError(
            f"The size of {subject} is {size!r}. It must be a whole number from 1 up, or None for a number."
        )
    if int(size) > MAX_SIZE:
        raise TooLargeError(f"The size of {subject} is {size}. A vector may have {MAX_SIZE:,}: use add_variables.")
    return int(size)


def _flattened(values: ArrayLike, leading: tuple[int, ...], own: tuple[int, ...], subject: str) -> ArrayLike:
    """Join the axes that run over variables into one."""
    array = numbers(values, subject)
    if array.ndim <= len(own):
        return array
    try:
        return np.broadcast_to(array, leading + own).reshape(math.prod(leading), *own)
    except ValueError:
        raise ModelError(f"{subject} has shape {array.shape}, which does not fit {leading + own}.") from None
