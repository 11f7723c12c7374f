"""Variables, and the expressions that a model's factors read.

An expression has a plate `shape`, and each of its elements has an `event` shape: () for a number, (dimension,) for a
vector. Its arrays broadcast to `shape + (alternatives,)`. That last axis has length one unless a categorical variable
chooses among alternatives.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import ModelError

Shape = tuple[int, ...]
GAUSSIANS = ("gaussian", "vector_gaussian")
SELECTORS = ("bernoulli", "categorical")


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    family: str
    shape: Shape
    event: Shape = ()
    states: int = 0  # Of a Bernoulli or categorical variable.
    observed: Floats | None = None  # With shape `shape + event`, and NaN for a blank.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Sparse(NamedTuple):
    """A matrix whose row `i` has `weights[starts[i] : starts[i + 1]]`, in the columns that `ids` gives there."""

    starts: Ints
    ids: Ints
    weights: Floats


class Term(NamedTuple):
    """`weights * variable[ids]`, or else `weights` times a product with `other`.

    Where `other` is a variable or a matrix of data, the product is `other[other_ids] . variable[ids]`. Where it is
    `Sparse`, the product is `other[ids] . variable`.
    """

    variable: Variable
    ids: Ints
    weights: Floats
    other: Variable | Floats | Sparse | None = None
    other_ids: Ints = np.zeros(1, np.int64)


class Selector(NamedTuple):
    variable: Variable
    ids: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A plate of values that depend on a model's variables. The methods of `Model` return these.

    Combine them with `+`, `-`, `*`, `/` and `@`. Index them as arrays, or by a categorical variable. They broadcast
    as arrays do. `@` is the inner product of two vectors, or a matrix of data times a plate of scalars.

    Examples
    --------
    >>> import sumprod as sp
    >>> skill = sp.Model().gaussian("skill", mean=0, sd=1, shape=3)
    >>> skill[[0, 0]] - 2 * skill[[1, 2]]
    <expression of 'skill', shape (2,)>
    """

    shape: Shape
    event: Shape
    offset: Floats  # Its event axes come after the alternatives.
    terms: tuple[Term, ...] = ()
    selector: Selector | None = None
    name: str | None = None  # Set when this is a whole variable.
    discrete: bool = False  # Whether this is a known state, which can index.

    # NumPy then leaves `array + expression` to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000  # And so do pandas's columns and frames.

    def variables(self) -> list[Variable]:
        """Those in the terms. The selector is not among them."""
        both = [each for term in self.terms for each in (term.variable, term.other) if type(each) is Variable]
        return list(dict.fromkeys(both))

    def __repr__(self) -> str:
        names = [self.name] if self.name else [variable.name for variable in self.variables()]
        return f"<expression of {', '.join(map(repr, names)) or 'constants'}, shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This expression is not a plate, so it has no length.")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise ModelError("An expression is neither true nor false. To choose by a variable, index by it.")

    def __array__(self, *_: Any, **__: Any) -> Any:
        """One opaque object, so that SciPy leaves `sparse @ expression` to this class."""
        return np.array(object())

    def __getitem__(self, key: Any) -> "Expression":
        if isinstance(key, Expression):
            return self._chosen(key) if key.terms or not key.discrete else self[key.offset[..., 0].astype(np.int64)]
        try:
            places = np.asarray(np.arange(math.prod(self.shape)).reshape(self.shape)[key])
        except (IndexError, ValueError) as error:
            advice = " For a vector's coordinate, use a row such as [1, 0] @ vector." if len(self.event) == 1 else ""
            raise ModelError(f"That is no index into {self}: {error}.{advice}") from None

        def pick(array: Any, event: Shape = ()) -> Any:
            tail = array.shape[array.ndim - len(event) - 1 :]
            if array.size == math.prod(tail):
                return array.reshape(tail)
            return _spread(array, self.shape + tail).reshape(-1, *tail).take(places, axis=0)

        return self._mapped(pick, places.shape)

    def _mapped(self, change: Any, shape: Shape) -> "Expression":
        terms = tuple(
            term._replace(ids=change(term.ids), weights=change(term.weights), other_ids=change(term.other_ids))
            for term in self.terms
        )
        selector = self.selector and self.selector._replace(ids=change(self.selector.ids))
        return Expression(shape, self.event, change(self.offset, self.event), terms, selector, None, self.discrete)

    def _chosen(self, key: "Expression") -> "Expression":
        term = key.only_term()
        if term is None or term.variable.family not in SELECTORS or key.selector or (term.weights != 1).any():
            raise ModelError(f"Only a categorical or Bernoulli variable can be an index, and {key} is not one.")
        if self.selector or self.shape[:1] != (term.variable.states,):
            raise ModelError(
                f"{term.variable.name!r} has {term.variable.states} states, so it chooses along a first axis of that "
                f"length, in an expression with no other choice. It cannot index {self}."
            )

        def turn(array: Any, event: Shape = ()) -> Any:
            return np.moveaxis(np.broadcast_to(array, (*self.shape, 1, *event)), 0, len(self.shape)).squeeze(
                len(self.shape) - 1
            )

        ids = term.ids.reshape(term.ids.shape + (1,) * (len(self.shape) - 1))
        return replace(self._mapped(turn, key.shape + self.shape[1:]), selector=Selector(term.variable, ids))

    def only_term(self) -> Term | None:
        """The term, if this is just a multiple of some elements of one variable."""
        is_plain = len(self.terms) == 1 and self.terms[0].other is None and not self.offset.any()
        return self.terms[0] if is_plain else None

    def coordinates(self) -> "Expression":
        """A plate of vectors as a plate of numbers, with one more axis."""
        axes = np.arange(self.event[0])[:, np.newaxis]
        spread = self._mapped(lambda array, event=(): np.expand_dims(array, -2 - len(event)), self.shape + self.event)
        terms = tuple(term._replace(ids=term.ids * len(axes) + axes) for term in spread.terms)
        return replace(spread, event=(), offset=np.swapaxes(self.offset, -1, -2), terms=terms)

    def __add__(self, other: Any) -> "Expression":
        other = expression(other, self.event)
        if other.event != self.event:
            raise ModelError(f"{self} and {other} cannot be added: elements of shape {self.event} and {other.event}.")
        shape, selector = joined("a sum", self, other)
        return Expression(shape, self.event, self.offset + other.offset, self.terms + other.terms, selector)

    def __mul__(self, other: Any) -> "Expression":
        other = expression(other)
        if other.terms and (not self.terms or self.event or other.event):
            if self.terms or self.event:
                raise ModelError(f"{self} times {other} has no rule. For an inner product of vectors, use @.")
            return other * self
        if other.terms:
            return self._product(other)
        if other.event:
            raise ModelError(f"{self} can be multiplied by a number for each element, and {other} holds vectors.")
        shape, selector = joined("a product", self, other)
        offset = self.offset
        if offset.any():
            offset = offset * other.offset.reshape(other.offset.shape + (1,) * len(self.event))
        terms = tuple(term._replace(weights=term.weights * other.offset) for term in self.terms)
        return Expression(shape, self.event, offset, terms, selector)

    def _product(self, other: "Expression") -> "Expression":
        left, right = self.only_term(), other.only_term()
        if left is None or right is None or self.event != other.event:
            raise ModelError(f"A product of unknowns takes two variables of one dimension, not {self} and {other}.")
        shape, selector = joined("a product", self, other)
        term = Term(left.variable, left.ids, left.weights * right.weights, right.variable, right.ids)
        return Expression(shape, (), np.zeros(1), (term,), selector)

    def __matmul__(self, other: Any) -> "Expression":
        if not self.event and not isinstance(other, Expression):
            return self._combined(other.T if hasattr(other, "tocsr") else numbers(other, "A matrix").T)
        other = expression(other, self.event, exact=True)
        if not self.event and not self.terms and not self.selector:
            return other.__rmatmul__(np.broadcast_to(self.offset[..., 0], self.shape))
        if len(self.event) != 1 or other.event != self.event:
            raise ModelError(f"@ takes two vectors of one dimension, not {self} and {other}.")
        if other.terms:
            return self._product(other) if self.terms else other @ self
        shape, selector = joined("a product", self, other)
        matrix = other.offset.reshape(-1, *self.event)
        rows = np.arange(len(matrix)).reshape(other.offset.shape[:-1])
        terms = tuple(term._replace(other=matrix, other_ids=rows) for term in self.terms)
        return Expression(shape, (), np.einsum("...i,...i->...", self.offset, other.offset), terms, selector)

    def __rmatmul__(self, other: Any) -> "Expression":
        return self @ other if self.event else self._combined(other)

    def _combined(self, matrix: Any) -> "Expression":
        """A dense or sparse matrix times a plate of scalars."""
        if hasattr(matrix, "tocsr"):
            rows, shape = matrix.tocsr(), matrix.shape
            sparse = Sparse(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), numbers(rows.data, "A matrix"))
        else:
            dense = np.atleast_1d(numbers(matrix, "A matrix"))
            shape, width = dense.shape, max(dense.shape[-1], 1)
            sparse = Sparse(np.arange(0, dense.size + 1, width), np.arange(dense.size) % width, dense.ravel())
        if self.shape != shape[-1:]:
            raise ModelError(f"A matrix of shape {shape} cannot multiply {self}.")
        return self.combination(sparse, shape[:-1])

    def combination(self, matrix: Sparse, shape: Shape) -> "Expression":
        """Weighted sums of this plate's elements, one for each row of the matrix."""
        if self.selector or any(term.other is not None for term in self.terms):
            raise ModelError(f"A matrix multiplies sums of variables, and {self} has a product or a choice in it.")
        count = math.prod(shape)

        def picked(array: Any) -> Any:
            return _spread(array[..., 0], self.shape)[matrix.ids]

        offset: Any = np.zeros(1)
        rows = np.arange(count).reshape(*shape, 1)
        if self.offset.any():
            owners = np.repeat(np.arange(count), np.diff(matrix.starts))
            offset = np.bincount(owners, picked(self.offset) * matrix.weights, count).reshape(*shape, 1)
        terms = tuple(
            Term(
                each.variable,
                rows,
                np.ones(1),
                Sparse(matrix.starts, picked(each.ids), picked(each.weights) * matrix.weights),
            )
            for each in self.terms
        )
        return Expression(shape, (), offset, terms)

    def sum(self, axis: int | None = None) -> "Expression":
        """The sum of a plate of numbers, or its sums along one axis."""
        if self.event or axis not in (None, *range(-len(self.shape), len(self.shape))):
            raise ModelError(f"sum takes a plate of numbers and one of its axes, not {self} and {axis}.")
        places = np.arange(math.prod(self.shape))
        summed = places if axis is None else np.moveaxis(places.reshape(self.shape), axis, -1)
        starts = np.arange(math.prod(summed.shape[:-1]) + 1) * summed.shape[-1]
        flat = self[np.unravel_index(places, self.shape)] if self.shape else self[np.newaxis]
        return flat.combination(Sparse(starts, summed.ravel(), np.ones(len(places))), summed.shape[:-1])

    def _not_linear(self, _: Any) -> NoReturn:
        raise ModelError(
            f"{self} takes +, -, * and @, and / by numbers. To observe a comparison use Model.greater, and for any "
            "other function Model.likelihood."
        )

    __pow__ = __rpow__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _not_linear

    def __pos__(self) -> "Expression":
        return self

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __sub__(self, other: Any) -> "Expression":
        return self + -expression(other, self.event)

    def __rsub__(self, other: Any) -> "Expression":
        return -self + other

    def __truediv__(self, other: Any) -> "Expression":
        divisor = numbers(other, "A divisor")
        if not divisor.all():
            raise ModelError(f"{self} is divided by zero.")
        return self * (1 / divisor)

    __radd__, __rmul__ = __add__, __mul__


def _spread(array: Any, shape: Shape) -> Any:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def numbers(values: Any, subject: str, finite: bool = True) -> Floats:
    """A copy of some data as floats."""
    if isinstance(values, Expression):
        if values.terms or values.selector:
            raise ModelError(f"{subject} must be known numbers, not {values}.")
        values = np.broadcast_to(values.offset, (*values.shape, 1, *values.event)).squeeze(len(values.shape))
    try:
        if getattr(getattr(values, "dtype", None), "kind", None) == "c":
            raise TypeError("they are complex")
        if hasattr(values, "isna") and hasattr(values, "astype"):
            # pandas has a blank of its own, which NumPy cannot convert.
            values = values.astype("Float64").to_numpy(float, na_value=np.nan)
        # Asking NumPy whether it is masked would import that module.
        array = values.astype(float).filled(np.nan) if hasattr(values, "filled") else np.array(values, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{subject} must be an array of numbers: {error}.") from None
    if finite:
        require(np.isfinite(array), array, subject, "finite")
    return array


def require(valid: Any, values: Floats, subject: str, demand: str) -> None:
    """Refuse the first value that is not valid, and say where it is."""
    if not valid.all():
        place = tuple(np.argwhere(~np.asarray(valid))[0].tolist())
        where = f" at {list(place)}" if place else ""
        raise ModelError(f"{subject} must be {demand}, but is {values[place].tolist()}{where}.")


def constant(values: Floats, event: Shape = ()) -> Expression:
    shape = values.shape[: values.ndim - len(event)]
    return Expression(shape, event, values.reshape(*shape, 1, *event))


def expression(value: Any, event: Shape = (), subject: str = "A constant", exact: bool = False) -> Expression:
    """Read an expression, or data whose last axes have the shape `event`, or unless `exact` broadcast to it."""
    if isinstance(value, Expression):
        return value
    values = numbers(value, subject)
    if not exact and len(event) == 1 and values.shape[-1:] in ((), (1,)):
        values = np.broadcast_to(values, values.shape[:-1] + event)
    if values.shape[values.ndim - len(event) :] != event:
        raise ModelError(f"{subject} has shape {values.shape}, which must end in {event}.")
    return constant(values, event)


def elements(variable: Variable) -> Expression:
    """A whole variable, as unknown."""
    term = Term(variable, np.arange(variable.size).reshape(*variable.shape, 1), np.ones(1))
    return Expression(variable.shape, variable.event, np.zeros((1, *variable.event)), (term,), name=variable.name)


def joined(subject: str, *parts: Expression) -> tuple[Shape, Selector | None]:
    """The shape that expressions broadcast to, and the one choice that they share."""
    distinct = {part.shape for part in parts} - {()}
    try:
        shape = np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
    except ValueError:
        shapes = " and ".join(str(part.shape) for part in parts if part.shape)
        raise ModelError(f"The shapes in {subject} do not broadcast together: {shapes}.") from None
    selectors = [part.selector for part in parts if part.selector]
    for other in selectors[1:]:
        if other.variable is not selectors[0].variable or (other.ids != selectors[0].ids).any():
            names = f"{selectors[0].variable.name!r} and {other.variable.name!r}"
            raise ModelError(f"Each element of {subject} can depend on one choice, but there are two: {names}.")
    return shape, selectors[0] if selectors else None


def choose(index: Expression, alternatives: Any) -> Expression:
    """Pick among constants, or among expressions, by a categorical or Bernoulli variable.

    Parameters
    ----------
    index
        The variable, or some of its elements.
    alternatives
        One for each state: an array with the states first, or a list that has expressions in it.

    Examples
    --------
    >>> import sumprod as sp
    >>> m = sp.Model()
    >>> ill = m.bernoulli("ill", probability=0.5)
    >>> _ = m.bernoulli("test", probability=sp.variational.choose(ill, [0.1, 0.9]), observed=1)
    >>> round(float(sp.infer(m, "vmp").marginals()["ill"].mean), 6)
    0.9
    """
    given = (
        [each for each in alternatives if isinstance(each, Expression)]
        if isinstance(alternatives, list | tuple)
        else []
    )
    if not given:
        return expression(alternatives, subject="The alternatives")[index]
    masks = np.eye(len(alternatives))
    parts = [
        expression(each, given[0].event) * constant(mask)[index] for each, mask in zip(alternatives, masks, strict=True)
    ]
    return sum(parts[1:], parts[0])
