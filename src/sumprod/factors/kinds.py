"""What a kind of factor is, and the checks on what it gives."""

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Floats, frozen
from sumprod.errors import ModelError
from sumprod.factors.forms import Band, Chain, Form
from sumprod.factors.tables import Tables, check_potentials, real_array


class Kind:
    """A rule that gives a factor its numbers. A subclass defines `form`, and every engine can then run it.

    Examples
    --------
    >>> import sumprod as sp
    >>> class AtMostOne(sp.factors.Kind):
    ...     def form(self, shape):
    ...         return sp.factors.chain(shape, lambda place, seen, state: None if seen and state else seen or state)
    >>> graph = sp.FactorGraph()
    >>> _ = graph.add_factor(graph.add_variables("x", shape=3, states=2), AtMostOne())
    >>> sp.infer(graph).marginals()["x[0]"].to_numpy().round(2).tolist()
    [0.75, 0.25]
    """

    def form(self, shape: tuple[int, ...]) -> Form:
        """The factor over variables with these numbers of states, from `table`, `band` or `chain`.

        Raise `ModelError` for a shape that the kind does not fit.
        """
        raise ModelError("A kind must define form(self, shape).")

    def __repr__(self) -> str:
        shown = (f"{name}={value if np.isscalar(value) else _brief(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: object) -> object:
    return value if isinstance(value, np.ndarray) and value.size == 1 else "..."


def table(shape: tuple[int, ...], logs: ArrayLike) -> Tables:
    """A kind's form from its log table, or from one for each factor."""
    values, shape = real_array(logs, "The log table"), tuple(shape)
    if shape not in (values.shape, values.shape[1:]):
        raise ModelError(f"The log table has shape {values.shape}, but the scope needs {shape}.")
    return Tables(values.reshape(-1, *shape), logs=True)


def band(shape: tuple[int, ...], logs: ArrayLike) -> Band:
    """A kind's form from its log potential at each distance between two states, or from a row for each factor.

    The last entry holds for every greater distance too.
    """
    if len(shape) != 2:
        raise ModelError(f"It joins two variables, not {len(shape)}.")
    rows = np.atleast_2d(real_array(logs, "The band"))
    if rows.ndim != 2 or not rows.shape[1]:
        raise ModelError(f"A band has an entry for each distance, or a row of them for each factor, not {rows.shape}.")
    rows = rows[:, : max(shape)]
    # The rule's cost grows with the columns, so those that repeat the last are dropped.
    differing = np.flatnonzero((rows != rows[:, -1:]).any(axis=0))
    return Band(shape, rows[:, : differing.max(initial=-1) + 2])


def parameter(value: ArrayLike, name: str, least: float = -np.inf, most: float = np.inf, axes: int = 1) -> Floats:
    """Copy and check a parameter that is one number, or an array with at most so many axes."""
    values = real_array(value, f"The {name}")
    if values.ndim > axes:
        each = "one number, or one for each factor" if axes == 1 else f"an array with at most {axes} axes"
        raise ModelError(f"The {name} has shape {values.shape}. It must be {each}.")
    for wrong in values[~((values >= least) & (values <= most))][:1]:
        raise ModelError(f"The {name} is {wrong:g}. It must be a number from {least:g} to {most:g}.")
    return frozen(values)


def check_binary(shape: tuple[int, ...]) -> None:
    for place, count in enumerate(shape):
        if count != 2:
            raise ModelError(f"Its variables must have 2 states, but the one at place {place} has {count}.")


def checked_form(kind: Kind, shape: tuple[int, ...], count: int, owner: str) -> Form:
    """Ask a kind for the form of `count` factors, and give a checked, read-only copy."""
    if not isinstance(kind, Kind):
        raise ModelError(f"The kind of {owner} must be one such as sp.factors.Potts(1.0), not {kind!r}.")
    try:
        return checked_copy(kind.form(shape), shape, count)
    except ModelError as error:
        raise ModelError(f"{type(kind).__name__} cannot be used for {owner}. {error}") from None


def checked_copy(form: Form, shape: tuple[int, ...], count: int) -> Form:
    """A read-only copy of the form of `count` factors of one shape, in which all that kernels trust holds."""
    if not isinstance(form, Form):
        raise ModelError(f"Its form is a {type(form).__name__}. Return sp.factors.table, band or chain.")
    values = frozen(real_array(form.values if isinstance(form, Tables) else form.logs, "Its form"))
    check_potentials(values, not isinstance(form, Tables) or form.logs, "Its form")
    if isinstance(form, Tables):
        form = Tables(values, form.logs)
    elif isinstance(form, Band):
        form = band(tuple(form.shape), values)
        form = form._replace(logs=frozen(form.logs.copy()))
    else:
        form = _checked_chain(form._replace(logs=values))
    if tuple(form.shape) != shape:
        raise ModelError(f"Its form has shape {form.shape}, but the scope needs {shape}.")
    if row_count(form) not in (1, count):
        raise ModelError(f"It has parameters for {row_count(form):,} factors, not for {count:,}.")
    return form


def _checked_chain(chain: Chain) -> Chain:
    """Kernels index with these arrays unchecked, and a wrong claim of `unambiguous` would give a wrong maximum."""
    widths, starts, sources, states, targets = (frozen(np.array(each, np.int64)) for each in chain[1:6])
    shape, lengths = tuple(chain.shape), np.diff(starts.ravel())
    if not (
        widths.shape == starts.shape == (len(shape) + 1,)
        and (widths[0], widths[-1], starts[0]) == (1, 1, 0)
        and lengths.min(initial=1) > 0
        and sources.shape == states.shape == targets.shape == chain.logs.shape[1:] == (starts[-1],)
        and all(
            ((each >= 0) & (each < np.repeat(limits, lengths))).all()
            for each, limits in ((sources, widths[:-1]), (states, np.array(shape, int)), (targets, widths[1:]))
        )
    ):
        raise ModelError("The arrays of its chain do not fit each other. sp.factors.chain builds them.")
    chain = Chain(shape, widths, starts, sources, states, targets, chain.logs, False)
    return chain._replace(unambiguous=chain.is_deterministic())


def row_count(form: Form) -> int:
    return len(form.values if isinstance(form, Tables) else form.logs)


def of_rows(form: Form, rows: ArrayLike) -> Form:
    """The form of some of a group's factors."""
    if row_count(form) == 1:
        return form
    if isinstance(form, Tables):
        return Tables(frozen(form.values[np.asarray(rows)]), form.logs)
    return form._replace(logs=frozen(form.logs[np.asarray(rows)]))
