"""`Model`: named random variables, plates of them, and factors over them."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.errors import ModelError, TooLargeError
from sumprod.model.display import Displayed
from sumprod.runtime.memory import describe_bytes, usable_memory
from sumprod.variational import arguments
from sumprod.variational.expressions import (
    Expression,
    Selector,
    Shape,
    Variable,
    constant,
    elements,
    expression,
    joined,
    numbers,
    require,
)


@dataclass(frozen=True, eq=False)
class Factor:
    """A plate of factors. The part named "value" is what the factor is a density of, or a function of."""

    name: str
    kind: str
    shape: Shape
    parts: Mapping[str, Expression]
    selector: Selector | None
    variable: Variable | None = None  # The one that this factor declares.
    function: Callable[..., Any] | None = None
    step: Floats | None = None
    data: tuple[str, ...] = field(default=())  # The parts that go to a user's function.

    @functools.cached_property
    def unknowns(self) -> list[Variable]:
        found = [variable for part in self.parts.values() for variable in part.variables()]
        return list(dict.fromkeys([*found, self.selector.variable] if self.selector else found))

    @property
    def is_by_coordinate(self) -> bool:
        """Whether this declares vectors by a spread for each coordinate. That and the selector have an axis more."""
        return self.kind == "vector_gaussian" and not self.parts["precision"].event


class Model(Displayed):
    """A model with continuous and discrete unknowns, for `sp.infer(model, "vmp")` or `sp.infer(model, "ep")`.

    Each method that is named for a family declares a variable and returns it as an `Expression`. A plate's `shape` is
    what its arguments broadcast to. `observed` gives data, in which NaN or None is a blank. `step` places a factor in
    the sweeps of expectation propagation: lower steps go first, and equal ones iterate together until they settle.

    Examples
    --------
    >>> import sumprod as sp
    >>> m = sp.Model()
    >>> mu = m.gaussian("mu", mean=0, sd=1, shape=2)
    >>> _ = m.gaussian("y", mean=mu[[0, 0, 0, 1]], sd=1, observed=[1.0, 2.0, None, 4.0])
    >>> sp.infer(m, "vmp").marginals()["mu"].mean.round(6).tolist()
    [1.0, 2.0]
    """

    def __init__(self) -> None:
        self._factors: dict[str, Factor] = {}

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables, in the order of their declaration."""
        return tuple(name for name, factor in self._factors.items() if factor.variable)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(self._factors.values())

    def gaussian(
        self,
        name: str,
        *,
        mean: Any,
        sd: Any = None,
        variance: Any = None,
        precision: Any = None,
        shape: Any = (),
        observed: Any = None,
        step: Any = None,
    ) -> Expression:
        """Declare Gaussian numbers. `precision` may be a multiple of a Gamma variable. `sd=inf` is a flat prior."""
        parts = {
            "mean": arguments.parameter(f"The mean of {name!r}", mean),
            "precision": arguments.precision_of(name, sd, variance, precision),
        }
        return self._declare(name, "gaussian", parts, shape, observed, step=step)

    def vector_gaussian(
        self,
        name: str,
        *,
        mean: Any,
        sd: Any = None,
        variance: Any = None,
        precision: Any = None,
        dimension: int | None = None,
        shape: Any = (),
        observed: Any = None,
    ) -> Expression:
        """Declare Gaussian vectors, whose posteriors have full covariance matrices.

        A `variance` or `precision` with two axes or more is a matrix, and so is a Wishart variable. Any other spread,
        such as a plate of Gamma variables, gives independent coordinates and broadcasts along them.
        """
        role, spread = arguments.one_spread(name, sd, variance, precision)
        subject = f"The {role} of {name!r}"
        given = spread if isinstance(spread, Expression) else constant(numbers(spread, subject, finite=False))
        is_matrix = len(given.event) == 2 or (role != "sd" and not given.terms and len(given.shape) >= 2)
        if is_matrix:
            inverse = arguments.definite(subject, spread, inverted=role == "variance")
        else:
            inverse = arguments.precision_of(name, sd, variance, precision)
        centre = expression(mean, subject=f"The mean of {name!r}")
        if centre.terms or centre.shape[-1:] not in ((), (1,)):
            centre = arguments.parameter(f"The mean of {name!r}", centre, 1)
        sizes = [
            () if dimension is None else arguments.plate_shape(name, dimension),
            centre.event,
            (inverse.event or inverse.shape)[-1:] if inverse.shape[-1:] != (1,) or is_matrix else (),
            np.shape(observed)[-1:],
        ]
        events = set(filter(None, sizes))
        if len(events) != 1 or events == {(0,)}:
            found = f"its arguments give {sorted(size[0] for size in events)}" if events else "give dimension="
            raise ModelError(f"{name!r} needs one dimension, from 1 up: {found}.")
        (event,) = events
        centre = centre if centre.event else expression(mean, event, f"The mean of {name!r}")
        parts = {"mean": centre, "precision": inverse}
        return self._declare(name, "vector_gaussian", parts, shape, observed, event)

    def gamma(self, name: str, *, concentration: Any, rate: Any, shape: Any = (), observed: Any = None) -> Expression:
        """Declare positive numbers with mean `concentration / rate`. `rate` may be a multiple of a Gamma variable."""
        parts = {
            "concentration": arguments.positive(f"The concentration of {name!r}", concentration),
            "rate": arguments.positive(f"The rate of {name!r}", rate),
        }
        return self._declare(name, "gamma", parts, shape, observed)

    def wishart(self, name: str, *, degrees: Any, scale: Any, shape: Any = ()) -> Expression:
        """Declare precision matrices with mean `degrees * scale`."""
        rate = arguments.definite(f"The scale of {name!r}", scale, inverted=True)
        subject, least = f"The degrees of {name!r}", rate.event[0] - 1
        count = numbers(degrees, subject)
        require(count > least, count, subject, f"above {least}")
        return self._declare(name, "wishart", {"degrees": constant(count), "rate": rate}, shape, None, rate.event)

    def beta(self, name: str, *, successes: Any, failures: Any, shape: Any = ()) -> Expression:
        """Declare probabilities with mean `successes / (successes + failures)`."""
        parts = {
            "successes": arguments.positive(f"The successes of {name!r}", successes),
            "failures": arguments.positive(f"The failures of {name!r}", failures),
        }
        return self._declare(name, "beta", parts, shape, None)

    def dirichlet(self, name: str, *, concentration: Any, shape: Any = ()) -> Expression:
        """Declare vectors of probabilities. The last axis of `concentration` runs over the states."""
        subject = f"The concentration of {name!r}"
        counts = arguments.parameter(subject, arguments.positive(subject, concentration), 1)
        return self._declare(name, "dirichlet", {"concentration": counts}, shape, None, counts.event)

    def bernoulli(self, name: str, *, probability: Any, shape: Any = (), observed: Any = None) -> Expression:
        """Declare variables that are 1 with this probability, which may be a Beta variable, and otherwise 0."""
        parts = {"probability": arguments.chance(f"The probability of {name!r}", probability)}
        return self._declare(name, "bernoulli", parts, shape, observed, states=2)

    def categorical(self, name: str, *, probabilities: Any, shape: Any = (), observed: Any = None) -> Expression:
        """Declare variables with states 0, 1, ... `probabilities` may be a Dirichlet variable."""
        table = arguments.distribution(f"The probabilities of {name!r}", probabilities)
        return self._declare(name, "categorical", {"probabilities": table}, shape, observed, states=table.event[0])

    def poisson(self, name: str, *, rate: Any, shape: Any = (), observed: Any = None) -> Expression:
        """Declare counts. `rate` may be a multiple of a Gamma variable."""
        return self._declare(
            name, "poisson", {"rate": arguments.positive(f"The rate of {name!r}", rate)}, shape, observed
        )

    def greater(self, name: str, value: Any, than: Any = 0.0, *, sd: Any = 0.0, step: Any = None) -> None:
        """Observe that `value`, plus Gaussian noise of this `sd`, is above `than`."""
        self._bound(name, "greater", arguments.linear(name, value) - than, 0.0, math.inf, sd, step)

    def interval(self, name: str, value: Any, lower: Any, upper: Any, *, sd: Any = 0.0, step: Any = None) -> None:
        """Observe that `value`, plus Gaussian noise, lies between two numbers. An infinite or blank end is open."""
        self._bound(name, "interval", value, lower, upper, sd, step)

    def probit(self, name: str, value: Any, *, observed: Any, sd: Any = 1.0, step: Any = None) -> None:
        """Observe 1 where `value`, plus Gaussian noise, is above zero, and 0 where it is below."""
        seen = arguments.readings(name, "bernoulli", observed, (), 2)
        self._bound(
            name, "probit", value, np.where(seen == 1, 0, -math.inf), np.where(seen == 0, 0, math.inf), sd, step
        )

    def likelihood(self, name: str, log_likelihood: Callable[..., Any], value: Any, /, **data: Any) -> None:
        """Add any likelihood of one number, which expectation propagation integrates numerically.

        `log_likelihood(x, **data)` works on arrays, element by element. Give all that differs along the plate as
        `data`, since the function is called on parts of the plate. Elements with a blank in their data are left out.
        """
        if not callable(log_likelihood):
            raise ModelError(f"The likelihood {name!r} needs a function, not {log_likelihood!r}.")
        self._over(name, "likelihood", value, data, function=log_likelihood)

    def factor(self, name: str, kind: str, value: Any, /, **data: Any) -> None:
        """Add a factor over one number, of a kind whose rule you add with `sp.variational.rule`."""
        from sumprod.variational.table import check_own_kind

        check_own_kind(kind)
        self._over(name, kind, value, data)

    def _bound(self, name: str, kind: str, value: Any, lower: Any, upper: Any, sd: Any, step: Any) -> None:
        low, high = (numbers(end, f"An end of {name!r}", finite=False) for end in (lower, upper))
        low, high = np.where(np.isnan(low), -math.inf, low), np.where(np.isnan(high), math.inf, high)
        shape, _ = joined(repr(name), constant(low), constant(high))
        require(low < high, np.broadcast_to(low, shape), f"The lower end of {name!r}", "below the upper end")
        noise = arguments.positive(f"The sd of {name!r}", sd, or_zero=True)
        parts = {"value": arguments.linear(name, value), "lower": constant(low), "upper": constant(high), "sd": noise}
        self._add(self._plate(name, kind, parts, (), step))

    def _over(self, name: str, kind: str, value: Any, data: dict[str, Any], **more: Any) -> None:
        if "value" in data:
            raise ModelError(f"The data of {name!r} cannot be named 'value'.")
        parts = {key: constant(numbers(each, f"The {key} of {name!r}", finite=False)) for key, each in data.items()}
        plate = self._plate(name, kind, {"value": arguments.linear(name, value)} | parts, (), None)
        self._add(replace(plate, data=tuple(data), **more))

    def _declare(
        self,
        name: str,
        family: str,
        parts: dict[str, Expression],
        shape: Any,
        observed: Any,
        event: Shape = (),
        states: int = 0,
        step: Any = None,
    ) -> Expression:
        shapes = [arguments.plate_shape(name, shape)]
        if observed is not None:
            observed = arguments.readings(name, family, observed, event, states)
            shapes.append(observed.shape[: observed.ndim - len(event)])
        plate = self._plate(name, family, parts, shapes, step, event, max(math.prod(event), states))
        if observed is not None:
            observed = np.broadcast_to(observed, plate.shape + event)
        variable = Variable(plate.name, family, plate.shape, event, states, observed)
        is_known = observed is not None and not np.isnan(observed).any()
        value = (
            replace(constant(observed, event), name=plate.name, discrete=states > 0) if is_known else elements(variable)
        )
        self._add(replace(plate, parts={"value": value} | parts, variable=variable))
        return value

    def _plate(
        self,
        name: str,
        kind: str,
        parts: dict[str, Expression],
        shapes: Any,
        step: Any,
        event: Shape = (),
        width: int = 1,
    ) -> Factor:
        name = str(name)
        steps = None if step is None else numbers(step, f"The step of {name!r}")
        every = [*parts.values(), *(Expression(shape, (), np.zeros(1)) for shape in shapes)]
        every += [] if steps is None else [constant(steps)]
        if kind == "vector_gaussian" and not parts["precision"].event:
            # The spread has an entry for each coordinate.
            shape, _ = joined(repr(name), *(each for each in every if each is not parts["precision"]))
            whole = Expression(shape + event, (), np.zeros(1))
            shape, selector = joined(repr(name), whole, parts["mean"].coordinates(), parts["precision"])
            shape = shape[:-1]
        else:
            shape, selector = joined(repr(name), *every)
        needed = 8 * math.prod(shape) * width * (selector.variable.states if selector else 1)
        if needed > usable_memory():
            raise TooLargeError(
                f"{name!r} has shape {shape}, so each of its arrays would take {describe_bytes(needed)}."
            )
        return Factor(name, kind, shape, parts, selector, step=steps)

    def _add(self, factor: Factor) -> None:
        if factor.name in self._factors:
            raise ModelError(f"The model already has a variable or a factor named {factor.name!r}.")
        for variable in factor.unknowns:
            owner = self._factors.get(variable.name, factor)
            if variable is not owner.variable:
                raise ModelError(f"{factor.name!r} uses {variable.name!r}, which belongs to another model.")
        self._factors[factor.name] = factor

    def _grid(self) -> Any:
        def role(factor: Factor) -> str:
            return "factor" if not factor.variable else "unknown" if factor.variable.observed is None else "observed"

        rows = ([factor.name, factor.kind, factor.shape, role(factor)] for factor in self.factors)
        return "Model", ["name", "kind", "shape", "role"], rows
