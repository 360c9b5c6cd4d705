"""A vector of 16 floats as a Numba type, with arithmetic.

Left to itself, the compiler vectorises some loops, at half width, behind checks for overlap. With
the type spelled out, each operation is one instruction (AVX-512), two (AVX2) or four (NEON).
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from qfbench.kernels import LANES
from qfbench.kernels.jit import intrinsic

# MERGED simd:
# (its docstring heads the file)

#: Inside a kernel: 16 float32 values. Numba's types mean nothing to mypy.
Vector = Any

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
FUSE = ("contract",)  # lets a multiply and an add become one instruction; nothing is reordered


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def broadcast(builder: Any, value: Any) -> Any:
    """Emit code that copies a float into every lane. A vector is returned as it is."""
    if value.type == FLOATS:
        return value
    first = builder.insert_element(FLOATS(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _on_vectors(emit: Callable[..., Any]) -> Any:
    """A code generator that spreads any plain numbers over the lanes, then calls `emit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value if kind == vector else context.cast(builder, value, kind, types.float32)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *(broadcast(builder, value) for value in operands))

    return generate


def _lanewise(emit: Callable[..., Any]) -> Any:
    """Make a kernel function from `emit(builder, a)` or `emit(builder, a, b)`."""
    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda typing, a: (vector(a), _on_vectors(emit)))
    return intrinsic(lambda typing, a, b: (vector(a, b), _on_vectors(emit)))


def _call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, **options)


def _define_operator(method: str, *operators: Any) -> None:
    generate = _on_vectors(lambda builder, a, b: getattr(builder, method)(a, b, flags=FUSE))
    for symbol in operators:
        type_callable(symbol)(lambda typing: lambda a, b: vector if vector in (a, b) else None)
        for pair in (vector, vector), (vector, types.Number), (types.Number, vector):
            lower_builtin(symbol, *pair)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)

splat = _lanewise(lambda builder, a: a)
sqrt = _lanewise(lambda builder, a: _call(builder, "sqrt", FLOATS, a))
# A NaN in the second operand comes through, so that clamping never hides a diverged model.
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@_lanewise
def where_positive(builder: Any, test: Any, value: Any) -> Any:
    """`value` in the lanes where `test` is above zero, and zero in the others."""
    return builder.select(builder.fcmp_ordered(">", test, FLOATS(None)), value, FLOATS(None))


@_lanewise
def low_bits_as_exponent(builder: Any, a: Any) -> Any:
    """The float whose exponent field holds the low bits of `a`: a power of two."""
    return builder.bitcast(builder.shl(builder.bitcast(a, _INTS), _INTS([23] * LANES)), FLOATS)


@intrinsic
def lane_sum(typing: Any, a: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = ir.FloatType()(0)
        return _call(builder, "vector.reduce.fadd", zero.type, zero, *values, fastmath=("reassoc",))

    return types.float32(vector), generate


@intrinsic
def lane_max(typing: Any, a: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", ir.FloatType(), *values)

    return types.float32(vector), generate


# MERGED vector_arrays:
# Ways for a kernel to see float32 memory as vectors: as an array, or through a bare cursor.

Vectors = Any
Cursor = Any

_INDEX = ir.IntType(32)


def _retyped(context: Any, builder: Any, signature: Any, value: Any, reshape: Any) -> Any:
    """Emit a view of an array with another item type; `reshape` maps its shape and strides."""
    source = context.make_array(signature.args[0])(context, builder, value)
    view = context.make_array(signature.return_type)(context, builder)
    item = context.get_data_type(signature.return_type.dtype)
    shape, strides = reshape(
        cgutils.unpack_tuple(builder, source.shape), cgutils.unpack_tuple(builder, source.strides)
    )
    data = builder.bitcast(source.data, item.as_pointer())
    populate_array(view, data, shape, strides, context.get_abi_sizeof(item), meminfo=None)
    return view._getvalue()


@intrinsic
def vectors(typing: Any, array: Any) -> Any:
    """View contiguous float32 (..., lanes) as (...) vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _retyped(context, builder, signature, values[0], lambda n, by: (n[:-1], by[:-1]))

    if array.layout != "C" or array.dtype != types.float32:
        return None
    return types.Array(vector, array.ndim - 1, "C", aligned=False)(array), generate


@intrinsic
def floats(typing: Any, array: Any) -> Any:
    """View contiguous (..., n) vectors as (..., n * lanes) floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def reshape(shape: Any, strides: Any) -> Any:
            index = shape[-1].type
            return [*shape[:-1], builder.mul(shape[-1], index(LANES))], [*strides[:-1], index(4)]

        return _retyped(context, builder, signature, values[0], reshape)

    if array.layout != "C" or array.dtype != vector:
        return None
    return types.Array(types.float32, array.ndim, "C")(array), generate


@intrinsic
def flat(typing: Any, array: Any) -> Any:
    """View contiguous (m, n) vectors as (m * n,)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _retyped(
            context, builder, signature, values[0], lambda n, by: ([builder.mul(*n)], by[1:])
        )

    if array.layout != "C" or array.ndim != 2:
        return None
    return array.copy(ndim=1)(array), generate


class _CursorType(types.Type):
    """The address of a run of vectors. Unlike an array, it has no shape and no negative index."""

    def __init__(self) -> None:
        super().__init__(name=f"{vector.name}*")


_cursor = _CursorType()


@register_model(_CursorType)
class _CursorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS.as_pointer())


@intrinsic
def cursor(typing: Any, array: Any) -> Any:
    """Point at the first of an array's contiguous vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, FLOATS.as_pointer())

    return (_cursor(array), generate) if array.layout == "C" else None


type_callable(operator.getitem)(lambda typing: lambda at, i: vector if at == _cursor else None)
type_callable(operator.add)(lambda typing: lambda at, i: _cursor if at == _cursor else None)
type_callable(operator.setitem)(
    lambda typing: lambda at, i, value: types.void if (at, value) == (_cursor, vector) else None
)


@lower_builtin(operator.add, _cursor, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@lower_builtin(operator.getitem, _cursor, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_advance(context, builder, signature, values), align=4)


@lower_builtin(operator.setitem, _cursor, types.Integer, vector)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _advance(context, builder, signature, values), align=4)


@intrinsic
def prefetch(typing: Any, at: Any) -> Any:
    """Ask for a vector that is needed soon. An address past the array's end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_second_level, data = _INDEX(0), _INDEX(2), _INDEX(1)
        builder.call(function, [address, for_reading, into_second_level, data])

    return types.void(_cursor), generate
