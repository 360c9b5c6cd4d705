"""Ways for a kernel to see float32 memory as vectors: as an array, or through a bare cursor."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from qfbench.kernels import LANES
from qfbench.kernels.jit import intrinsic
from qfbench.kernels.simd import FLOATS, vector

Vectors = Any
Cursor = Any

_INT = ir.IntType(32)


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
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_second_level, data = _INT(0), _INT(2), _INT(1)
        builder.call(function, [address, for_reading, into_second_level, data])

    return types.void(_cursor), generate
