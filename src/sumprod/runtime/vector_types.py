"""Teaches Numba the vectors of `vectors.py`, as LLVM's own. LLVM splits them to fit the machine's registers."""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, models, register_model, type_callable

from sumprod.runtime import vectors
from sumprod.runtime.choices import ChoiceType, type_of

_INDEX = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc, unused-ignore]
    def __init__(self, element: Any, width: int) -> None:
        super().__init__(f"vector({element}, {width})")
        self.element, self.width = element, width


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.width))


_vector_of: dict[ChoiceType, VectorType] = {}


def type_of_width(kind: vectors.Width) -> ChoiceType:
    choice = type_of(kind)
    _vector_of[choice] = VectorType(getattr(numba, kind.precision), kind.width)
    return choice


def _teach(function: Any, result: Callable[..., Any], emit: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    """Give the type of a call whose arguments fit one of the patterns, and its code."""

    def typer(*given: Any) -> Any:
        fits = any(len(each) == len(given) and all(map(isinstance, given, each)) for each in patterns)
        return result(*given) if fits else None

    # Numba reads the number of arguments from the typer's signature.
    by_count = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(function)(lambda _: by_count[len(patterns[0]) - 1])
    for pattern in patterns:
        lower_builtin(function, *pattern)(
            lambda context, builder, signature, values: emit(_Call(context, builder, signature), *values)
        )


class _Call:
    """The code for one call, as it is being written."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.vector = next(each for each in (*self.types, signature.return_type) if isinstance(each, VectorType))
        self.llvm = context.get_value_type(self.vector)

    def number(self, place: int, value: Any, wanted: Any = types.intp) -> Any:
        return self.context.cast(self.builder, value, self.types[place], wanted)

    def shuffle(self, value: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))

    def operand(self, place: int, value: Any) -> Any:
        """An argument as a vector. A number is spread over the lanes."""
        if isinstance(self.types[place], VectorType):
            return value
        first = self.builder.insert_element(self.llvm(None), self.number(place, value, self.vector.element), _INDEX(0))
        return self.shuffle(first, [0] * self.vector.width)

    def address(self, place: int, array: Any, start: Any) -> Any:
        if self.types[place].dtype != self.vector.element or self.types[place].layout != "C":
            raise TypeError(f"A {self.vector} cannot lie in an {self.types[place]}.")
        data = self.context.make_array(self.types[place])(self.context, self.builder, array).data
        return self.builder.bitcast(self.builder.gep(data, [self.number(place + 1, start)]), self.llvm.as_pointer())

    def bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, ir.VectorType(ir.IntType(self.vector.element.bitwidth), self.vector.width))

    def sign(self, value: Any) -> Any:
        bits = self.bits(value)
        return self.builder.and_(bits, bits.type([1 << self.vector.element.bitwidth - 1] * self.vector.width))

    def flipped(self, value: Any, signs: Any) -> Any:
        return self.builder.bitcast(self.builder.xor(self.bits(value), self.sign(signs)), self.llvm)

    def pick(self, comparison: str, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(comparison, left, right), left, right)


def _load(call: _Call, _: Any, array: Any, start: Any) -> Any:
    return call.builder.load(call.address(1, array, start), align=call.vector.element.bitwidth // 8)


def _store(call: _Call, array: Any, start: Any, value: Any) -> Any:
    call.builder.store(value, call.address(0, array, start), align=call.vector.element.bitwidth // 8)
    return call.context.get_dummy_value()


def _peak(call: _Call, value: Any) -> Any:
    half = call.vector.width
    while half := half // 2:
        value = call.pick(">", call.shuffle(value, [*range(half)]), call.shuffle(value, [*range(half, 2 * half)]))
    return call.builder.extract_element(value, _INDEX(0))


def _to_bits(call: _Call, mask: Any) -> Any:
    return call.builder.zext(call.builder.bitcast(mask, ir.IntType(call.vector.width)), ir.IntType(64))


def _from_bits(call: _Call, _: Any, bits: Any) -> Any:
    return call.builder.bitcast(call.builder.trunc(call.number(1, bits), ir.IntType(call.vector.width)), call.llvm)


def _same(*given: Any) -> VectorType:
    return next(each for each in reversed(given) if isinstance(each, VectorType))


def _mask(*given: Any) -> VectorType:
    return VectorType(types.boolean, _same(*given).width)


def _binary(function: Any, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    patterns = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    _teach(function, result, lambda call, a, b: emit(call, call.operand(0, a), call.operand(1, b)), *patterns)


def _arithmetic(instruction: str, *functions: Any) -> None:
    for function in functions:
        _binary(function, _same, lambda call, left, right: getattr(call.builder, instruction)(left, right))


def _comparison(function: Any, sign: str) -> None:
    _binary(function, _mask, lambda call, left, right: call.builder.fcmp_ordered(sign, left, right))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv, operator.itruediv)
_comparison(operator.eq, "==")
_comparison(operator.lt, "<")
_comparison(operator.gt, ">")
_binary(vectors.smaller, _same, lambda call, left, right: call.pick("<", left, right))
_binary(vectors.larger, _same, lambda call, left, right: call.pick(">", left, right))
_binary(vectors.flipped, _same, _Call.flipped)
_teach(abs, _same, lambda call, value: call.flipped(value, value), (VectorType,))
_teach(vectors.where, _same, lambda call, *values: call.builder.select(*values), (VectorType,) * 3)
_teach(vectors.peak, lambda vector: vector.element, _peak, (VectorType,))
_teach(vectors.load, lambda kind, *_: _vector_of[kind], _load, (ChoiceType, types.Array, types.Integer))
_teach(vectors.store, lambda *_: types.none, _store, (types.Array, types.Integer, VectorType))
_teach(
    vectors.spread, lambda kind, _: _vector_of[kind], lambda call, _, x: call.operand(1, x), (ChoiceType, types.Number)
)
_teach(vectors.to_bits, lambda _: types.int64, _to_bits, (VectorType,))
_teach(vectors.from_bits, lambda kind, _: _mask(_vector_of[kind]), _from_bits, (ChoiceType, types.Integer))
