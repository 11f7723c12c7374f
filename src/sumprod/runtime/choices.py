"""Teaches Numba the `Choice`: an argument whose attributes are compile-time constants."""

import inspect
import itertools
from typing import Any

import numba
from numba.core import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from sumprod.runtime.cache import source_digest
from sumprod.runtime.compiler import make_callable
from sumprod.runtime.kernels import Choice

_choices: dict[str, Choice] = {}
_serial_numbers = itertools.count()


class ChoiceType(types.Dummy):  # type: ignore[misc, unused-ignore]
    """Holds only a name, so that it is equal to its copy in a cache index."""

    def __init__(self, name: str, cacheable: bool) -> None:
        super().__init__(name)
        self.cacheable = cacheable


def type_of(choice: Choice) -> ChoiceType:
    """Give a choice its own type."""
    functions = [value for value in vars(choice).values() if inspect.isfunction(value)]
    for function in functions:
        make_callable(function)
    if choice.cache_name is None:
        name = f"choice_{next(_serial_numbers)}"
    else:
        # A kernel's own digest cannot see the functions and constants that reach it through a choice.
        name = f"choice_{choice.cache_name}_{source_digest(type(choice).__init__, *functions)[:12]}"
    _choices[name] = choice
    return ChoiceType(name, cacheable=choice.cache_name is not None)


def _unbox(choice_type: ChoiceType, boxed: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.context.get_dummy_value())


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = ChoiceType

    def generic_resolve(self, choice_type: ChoiceType, name: str) -> Any:
        return self.context.resolve_value_type(getattr(_choices[choice_type.name], name))


def _lower_attribute(context: Any, builder: Any, choice_type: ChoiceType, _: Any, name: str) -> Any:
    value = getattr(_choices[choice_type.name], name)
    if callable(value):
        # A call is resolved from the function's type alone.
        return context.get_dummy_value()
    return context.get_constant(numba.typeof(value), value)


register_model(ChoiceType)(models.OpaqueModel)
unbox(ChoiceType)(_unbox)
infer_getattr(_Attributes)
lower_getattr_generic(ChoiceType)(_lower_attribute)
