"""A vector of 16 floats as a Numba type: its arithmetic, and ways to see an array as vectors.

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
from qfbench.kernels.jit import inline, intrinsic

# Numba's types mean nothing to mypy, so these names are for the reader.
Vector = Any  # 16 float32 values
Vectors = Any  # an array of those
Cursor = Any  # the address of a run of those; unlike an array it has no shape or negative index

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
FUSE = ("contract",)  # lets a multiply and an add become one instruction; nothing is reordered
_LOG2_E = 1.4426950408889634
# Adding 1.5 * 2**23 rounds a float32 to a whole number, which lands in its low bits. 127 is the
# bias of the exponent field.
_ROUNDER = 1.5 * 2**23 + 127


class _MachineType(types.Type):
    """A Numba type that is just one of LLVM's."""

    def __init__(self, name: str, in_llvm: Any) -> None:
        super().__init__(name)
        self.in_llvm = in_llvm


register_model(_MachineType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.in_llvm))
_vector = _MachineType(f"float32x{LANES}", FLOATS)
_cursor = _MachineType(f"float32x{LANES}*", FLOATS.as_pointer())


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
            value if kind == _vector else context.cast(builder, value, kind, types.float32)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *(broadcast(builder, value) for value in operands))

    return generate


def _lanewise(emit: Callable[..., Any]) -> Any:
    """Make a kernel function from `emit(builder, a)` or `emit(builder, a, b)`."""
    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda typing, a: (_vector(a), _on_vectors(emit)))
    return intrinsic(lambda typing, a, b: (_vector(a, b), _on_vectors(emit)))


def _call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, **options)


def _define_operator(method: str, *operators: Any) -> None:
    generate = _on_vectors(lambda builder, a, b: getattr(builder, method)(a, b, flags=FUSE))
    for symbol in operators:
        type_callable(symbol)(lambda typing: lambda a, b: _vector if _vector in (a, b) else None)
        for pair in (_vector, _vector), (_vector, types.Number), (types.Number, _vector):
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


def _across_lanes(operation: str, *start: Any, **options: Any) -> Any:
    """Make a kernel function that reduces a vector to one float."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"vector.reduce.{operation}"
        return _call(builder, name, ir.FloatType(), *start, *values, **options)

    return intrinsic(lambda typing, a: (types.float32(_vector), generate))


lane_sum = _across_lanes("fadd", ir.FloatType()(0), fastmath=("reassoc",))
lane_max = _across_lanes("fmax")


@inline
def _power_of_two(x: Vector) -> tuple[Vector, Vector]:
    """2**x within a millionth of itself, as a numerator and a denominator.

    It is 2**round(x) times the best ratio of two mirrored quadratics in the rest. A call to libm
    would not vectorise.
    """
    x = minimum(100.0, maximum(-100.0, x))
    rounded = x + _ROUNDER
    rest = x - (rounded - _ROUNDER)
    even = rest * rest + 25.0391067
    return (even + 8.6778388 * rest) * low_bits_as_exponent(rounded), even - 8.6778388 * rest


@inline
def exp(x: Vector) -> Vector:
    above, below = _power_of_two(x * _LOG2_E)
    return above / below


@inline
def sigmoid(x: Vector) -> Vector:
    above, below = _power_of_two(x * -_LOG2_E)
    return below / (below + above)


def _view(array: Any, item: Any, ndim: int, reshape: Callable[..., Any]) -> Any:
    """The intrinsic for another view of a contiguous array. `reshape` maps shape and strides."""
    result = types.Array(item, ndim, "C", aligned=item != _vector)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old = context.make_array(array)(context, builder, values[0])
        new, in_llvm = context.make_array(result)(context, builder), context.get_data_type(item)
        shape, strides = (cgutils.unpack_tuple(builder, own) for own in (old.shape, old.strides))
        data = builder.bitcast(old.data, in_llvm.as_pointer())
        shape, strides = reshape(builder, shape, strides)
        populate_array(new, data, shape, strides, context.get_abi_sizeof(in_llvm), meminfo=None)
        return new._getvalue()

    return (result(array), generate) if array.layout == "C" else None


@intrinsic
def vectors(typing: Any, array: Any) -> Any:
    """View float32 (..., lanes) as (...) vectors."""
    view = _view(array, _vector, array.ndim - 1, lambda _, shape, by: (shape[:-1], by[:-1]))
    return view if array.dtype == types.float32 else None


@intrinsic
def floats(typing: Any, array: Any) -> Any:
    """View (..., n) vectors as (..., n * lanes) floats."""

    def reshape(builder: Any, shape: Any, strides: Any) -> Any:
        index = shape[-1].type
        return [*shape[:-1], builder.mul(shape[-1], index(LANES))], [*strides[:-1], index(4)]

    return _view(array, types.float32, array.ndim, reshape) if array.dtype == _vector else None


@intrinsic
def flat(typing: Any, array: Any) -> Any:
    """View (m, n) vectors as (m * n,)."""
    view = _view(array, _vector, 1, lambda builder, shape, by: ([builder.mul(*shape)], by[1:]))
    return view if (array.dtype, array.ndim) == (_vector, 2) else None


@intrinsic
def cursor(typing: Any, array: Any) -> Any:
    """Point at the first of an array's contiguous vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, FLOATS.as_pointer())

    return (_cursor(array), generate) if array.layout == "C" else None


type_callable(operator.getitem)(lambda typing: lambda at, i: _vector if at == _cursor else None)
type_callable(operator.add)(lambda typing: lambda at, i: _cursor if at == _cursor else None)
type_callable(operator.setitem)(
    lambda typing: lambda at, i, value: types.void if (at, value) == (_cursor, _vector) else None
)


@lower_builtin(operator.add, _cursor, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@lower_builtin(operator.getitem, _cursor, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_advance(context, builder, signature, values), align=4)


@lower_builtin(operator.setitem, _cursor, types.Integer, _vector)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _advance(context, builder, signature, values), align=4)


@intrinsic
def prefetch(typing: Any, at: Any) -> Any:
    """Ask for a vector that is needed soon. An address past the array's end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_second_level, data = _INT(0), _INT(2), _INT(1)
        builder.call(function, [address, for_reading, into_second_level, data])

    return types.void(_cursor), generate
