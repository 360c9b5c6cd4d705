"""What the ONNX graphs of all models share: the user's columns in, and predictions out.

No library's exporter has strings, so the nodes that repeat the `Encoder` are written by hand.
"""

import json
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from qfbench import __version__
from qfbench.core.errors import InputError
from qfbench.core.table import Schema
from qfbench.core.wording import unused_name
from qfbench.data.read.cells import PADDING
from qfbench.features.crosses import Cross, Part
from qfbench.features.encoder import Encoder
from qfbench.features.target import TargetScale
from qfbench.features.target_encoding import Keys
from qfbench.models.base import Setup
from qfbench.serving.export import ExportedInputs
from qfbench.task.columns import category_keys
from qfbench.task.splits import SPLITMIX_GAMMA, SPLITMIX_ROUNDS

OPSET, ML_DOMAIN, ML_OPSET = 20, "ai.onnx.ml", 3
_IR_VERSION = 9  # the newest would need the newest onnxruntime
_UNSEEN = 2  # a key that no text has, but for a chance of 1 in 2**64
_PAD = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in PADDING) + "]"

#: The name of a node's output, or a constant.
Operand = str | NDArray[Any] | np.generic


class GraphBuilder:
    """A graph, a node at a time. Its names begin with `prefix`, to differ from the user's."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self._names = prefix, (f"{prefix}{number}" for number in count())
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
        return self.op("Gather", matrix, _int64(which), axis=1)

    def graph(self, name: str, inputs: list[Any], outputs: list[Any]) -> GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)

    def _constant(self, value: ArrayLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name


def _int64(values: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(values, np.int64)


def new_graph(schema: Schema) -> GraphBuilder:
    names = (*schema.numeric, *schema.categorical)
    if len(set(names) - {""}) < len(names):
        raise InputError("each input needs a name of its own. Rename the columns, and fit again.")
    return GraphBuilder(unused_name("qfbench", {name.partition("/")[0] for name in names}) + "/")


def finished(
    graph: GraphBuilder,
    values: str,
    title: str,
    setup: Setup,
    scale: TargetScale,
    inputs: ExportedInputs,
) -> ModelProto:
    """`values` are float64 (rows, 1 or classes), short of the target's scale."""
    schema = setup.schema
    names = (*schema.numeric, *schema.categorical)
    output = unused_name("probabilities" if schema.classes else "prediction", names)
    if not schema.classes:
        values = graph.op("Mul", graph.op("Squeeze", values, _int64([1])), np.float64(scale.unit))
        values = graph.op("Add", values, np.float64(scale.centre))
    graph.op("Identity", values, output=output)

    typed = helper.make_tensor_value_info
    columns = [typed(name, TensorProto.DOUBLE, ["rows", 1]) for name in schema.numeric]
    columns += [typed(name, TensorProto.STRING, ["rows", 1]) for name in schema.categorical]
    result = typed(output, TensorProto.DOUBLE, ["rows", *schema.prediction_shape(0)[1:]])
    proto = helper.make_model(
        graph.graph(title, columns, [result]),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)],
        ir_version=_IR_VERSION,
        producer_name="qfbench",
        producer_version=__version__,
    )
    classes = json.dumps(list(inputs.classes), ensure_ascii=False)
    properties = {"task": schema.task, "classes": classes}
    if factors := setup.metric.class_factors:
        properties["class_factors"] = json.dumps(factors)
    helper.set_model_props(proto, properties)
    return proto


def add_inputs(
    graph: GraphBuilder, schema: Schema, inputs: ExportedInputs
) -> tuple[str, list[str]]:
    """From an input for each feature to float32 (rows, numeric columns), and each column's keys."""
    numbers = ""
    if schema.numeric:
        numbers = graph.op("Concat", *schema.numeric, axis=1)
        for values in inputs.missing_numbers:
            is_missing = graph.op("Equal", numbers, np.array(values, np.float64))
            numbers = graph.op("Where", is_missing, np.float64("nan"), numbers)
        numbers = graph.op("Sub", numbers, np.array(inputs.offsets, np.float64))
        numbers = graph.cast(numbers, np.float32)
    columns = zip(schema.categorical, inputs.spellings, strict=True)
    return numbers, [_keys(graph, name, spellings, inputs.trims) for name, spellings in columns]


def add_encoder(graph: GraphBuilder, encoder: Encoder, numbers: str, keys: list[str]) -> str:
    """As `Encoder.transform`, after the coarsening."""
    crossed = _cross_keys(graph, encoder.plan.crosses.each, numbers, keys)
    own, codes = [key for at, key in enumerate(keys) if at not in encoder.skipped], []
    for column, key in enumerate([*own, *crossed]):
        known = encoder.known_keys(column)
        places = graph.op("Squeeze", add_places(graph, key, known), _int64([1]))
        outputs = encoder.encode_column(column, np.append(known, np.uint64(_UNSEEN)))
        codes.append(graph.op("Gather", outputs, places))
    return graph.op("Concat", *codes, axis=1)


def add_places(graph: GraphBuilder, key: str, known: Keys) -> str:
    """(rows, 1): each key's place in `known`, or the place after the last."""
    keys = [*known.view(np.int64).tolist(), _UNSEEN]
    return graph.look_up(key, len(known), keys_int64s=keys, values_int64s=[*range(len(keys))])


def _keys(graph: GraphBuilder, name: str, spellings: dict[str, str | None], trims: bool) -> str:
    """(rows, 1). Keys are unsigned, and ONNX looks up signed ones, which have the same bits."""
    keys = category_keys(list(spellings.values())).view(np.int64).tolist()
    table = {"keys_strings": list(spellings), "values_int64s": keys}
    if not trims:
        return graph.look_up(name, _UNSEEN, **table)
    # This strips the spaces, but gives no piece at all if every row is blank.
    pieces = graph.op("StringSplit", name, maxsplit=0)
    graph.nodes[-1].output.append(f"{pieces}/counts")
    shape = graph.op("Shape", graph.op("Unsqueeze", name, _int64([2])))
    blanks = graph.op("Expand", np.array([""]), shape)
    text = graph.op("Gather", graph.op("Concat", pieces, blanks, axis=2), _int64(0), axis=2)
    key = graph.look_up(text, _UNSEEN, **table)

    # ONNX can strip nothing else. To refuse a text, it reads past an array's end in a named node.
    is_padded = graph.op("RegexFullMatch", text, pattern=f"(?s){_PAD}.*|.*{_PAD}")
    is_refused = graph.op("And", is_padded, graph.op("Equal", key, _int64(_UNSEEN)))
    why = f"a text in {name!r} has a tab or other white space at one end. Strip it."
    zero = graph.op("Gather", _int64([0]), graph.cast(is_refused, np.int64), name=why)
    return graph.op("Add", key, zero)


def _cross_keys(
    graph: GraphBuilder, crosses: Sequence[Cross], numbers: str, keys: list[str]
) -> list[str]:
    """As `cross_keys`. All are hashed at once, as each node costs a row some microseconds."""
    if not crosses:
        return []
    codes = [[_code(graph, part, numbers, keys) for part in cross] for cross in crosses]
    key = _hashed(graph, graph.op("Concat", *(own[0] for own in codes), axis=1))
    for place in range(1, max(map(len, codes))):
        added = graph.op("Concat", *(own[min(place, len(own) - 1)] for own in codes), axis=1)
        has_part = np.array([place < len(own) for own in codes])
        key = graph.op("Where", has_part, _hashed(graph, graph.op("Add", key, added)), key)
    return [graph.columns(key, [number]) for number in range(len(crosses))]


def _code(graph: GraphBuilder, part: Part, numbers: str, keys: list[str]) -> str:
    if part.edges is None:
        return keys[part.column]
    edges = np.append(np.float32("-inf"), part.edges)  # NaN does not even pass this, and gets 0
    passed = graph.op("GreaterOrEqual", graph.columns(numbers, [part.column]), edges)
    return graph.op("ReduceSum", graph.cast(passed, np.int64), _int64([1]))


def _hashed(graph: GraphBuilder, value: str) -> str:
    """As `salted_hash` with a salt of 1. Signed sums and products wrap around alike."""
    value = graph.op("Add", graph.op("Mul", value, SPLITMIX_GAMMA.view(np.int64)), _int64(1))
    for shift, factor in SPLITMIX_ROUNDS:
        shifted = graph.op("BitShift", graph.cast(value, np.uint64), shift, direction="RIGHT")
        value = graph.op("BitwiseXor", value, graph.cast(shifted, np.int64))
        value = graph.op("Mul", value, factor.view(np.int64))
    return value


def in_turns(
    graph: GraphBuilder, features: str, add: Callable[[GraphBuilder, str], str], n: int, width: int
) -> str:
    """What `add` makes of `n` rows at a time, which bounds the memory: float64 (rows, `width`).

    The loop stacks the outputs of its turns, which must have one shape, so the last is padded.
    """
    body, top, size = GraphBuilder(f"{graph.prefix}loop/"), _int64([0]), _int64([n])
    turn, goes_on = (body.prefix + name for name in ("turn", "goes_on"))
    start, typed = body.op("Mul", turn, size), helper.make_tensor_value_info
    values = add(body, body.op("Slice", features, start, body.op("Add", start, size), top))
    padding = np.zeros((n, width))
    padded = body.op("Slice", body.op("Concat", values, padding, axis=0), top, size)

    inputs = [typed(turn, TensorProto.INT64, []), typed(goes_on, TensorProto.BOOL, [])]
    outputs = [typed(body.op("Identity", goes_on), TensorProto.BOOL, [])]
    outputs.append(typed(padded, TensorProto.DOUBLE, padding.shape))
    n_rows = graph.op("Shape", features, end=1)
    n_turns = graph.op("Squeeze", graph.op("Div", graph.op("Add", n_rows, size - 1), size))
    stacked = graph.op("Loop", n_turns, np.True_, body=body.graph("rows", inputs, outputs))
    return graph.op("Slice", graph.op("Reshape", stacked, _int64([-1, width])), top, n_rows)
