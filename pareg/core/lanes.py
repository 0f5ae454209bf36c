"""Eight float32 values as one number, for compiled loops.

numba turns only long, plain loops into vector instructions. The loops over frames take short runs from changing
places, so they say themselves what goes together. LLVM maps this type onto whatever vectors the processor has.
Arithmetic works as on numbers, and a plain number stands for eight of itself. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_lanes = _LanesType()
Lanes = Any


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _operation(build: Callable[..., Any], result: Any = _lanes) -> Any:
    """A compiled function of one to four `Lanes`, from a function that builds its instructions."""

    def typed(*kinds: Any) -> tuple[Any, Any]:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return build(builder, *(_vector(context, builder, *given) for given in zip(values, kinds, strict=True)))

        return result(*kinds), generate

    by_count = (
        lambda _, a: typed(a),
        lambda _, a, b: typed(a, b),
        lambda _, a, b, c: typed(a, b, c),
        lambda _, a, b, c, d: typed(a, b, c, d),
    )
    return intrinsic(by_count[build.__code__.co_argcount - 2])


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _is_packed(array: Any) -> bool:
    return isinstance(array, types.Array) and (array.dtype, array.layout) == (types.float32, "C")


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The values from this index of the flattened array on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_lanes(array, index), generate) if _is_packed(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(_vector(context, builder, values[2], lanes), _address(context, builder, signature, values), 4)
        return context.get_dummy_value()

    return (types.none(array, index, lanes), generate) if _is_packed(array) else None


def _leading_equal(builder: Any, values: Any) -> Any:
    differs = builder.fcmp_unordered("!=", values, builder.shuffle_vector(values, values, _INTEGERS(None)))
    bits = builder.zext(builder.bitcast(differs, ir.IntType(LANES)), ir.IntType(64))
    bits = builder.or_(builder.and_(bits, bits.type(-2)), bits.type(1 << LANES))
    return builder.cttz(bits, ir.IntType(1)(0))


spread = _operation(lambda builder, a: a)
"""A number in every lane."""
steps = _operation(lambda builder, a: builder.fadd(a, _FLOATS([float(lane) for lane in range(LANES)])))
"""A number plus 0, 1, 2..."""
floor = _operation(lambda builder, a: _call(builder, f"llvm.floor.v{LANES}f32", _FLOATS, a))
first = _operation(lambda builder, a: builder.extract_element(a, ir.IntType(32)(0)), types.float32)
total = _operation(
    lambda builder, a: _call(
        builder, f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType(), ir.FloatType()(-0.0), a, fastmath=("reassoc",)
    ),
    types.float32,
)
if_less = _operation(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no))
"""`yes` where a < b, else `no`; NaN gives `no`."""
if_known = _operation(lambda builder, a, yes: builder.select(builder.fcmp_ordered("ord", a, a), yes, _FLOATS(None)))
"""`yes` where a is not NaN, else 0."""
bits_of = _operation(lambda builder, a: builder.sitofp(builder.bitcast(a, _INTEGERS), _FLOATS))
"""Each value's bit pattern, read as an integer."""
leading_equal = _operation(_leading_equal, types.int64)
"""How many lanes, from the first on, equal the first; at least one."""


def _arithmetic(instruction: str, *operators: Any) -> None:
    operation = _operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: operation(a, b)) if _lanes in (a, b) else None)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
