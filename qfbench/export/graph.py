"""Putting an ONNX graph together, a node at a time."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET, ML_DOMAIN, ML_OPSET = 18, "ai.onnx.ml", 3

#: The name of a node's output, or a constant.
Operand = str | NDArray[Any] | np.generic


class GraphBuilder:
    """Its own names begin with `prefix`, which keeps them apart from the user's."""

    def __init__(self, prefix: str) -> None:
        self._names = (f"{prefix}{number}" for number in count())
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *operands: Operand, output: str = "", **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def look_up(self, value: str, default: int, **table: Any) -> str:
        """`table` has `keys_strings` or `keys_int64s`, and `values_int64s`."""
        return self.op("LabelEncoder", value, domain=ML_DOMAIN, default_int64=default, **table)

    def columns(self, matrix: str, which: ArrayLike) -> str:
        return self.op("Gather", matrix, integers(which), axis=1)

    def graph(
        self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)

    def _constant(self, value: ArrayLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name


def integers(values: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(values, np.int64)
