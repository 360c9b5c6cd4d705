"""A torch model as an ONNX graph: the user's columns in, and predictions out.

The module goes through torch's exporter. That has no strings, so the nodes that repeat
`Preprocessor.transform` are written by hand.
"""

import json
import logging
import warnings
from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper
from torch import Tensor, nn

from qfbench import __version__
from qfbench.core.errors import InputError, QfbenchError, is_out_of_memory
from qfbench.core.table import Floats, Schema
from qfbench.core.wording import unused_name
from qfbench.data.read.cells import PADDING
from qfbench.features.crosses import Cross, Part
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.ensemble import TreeNetwork
from qfbench.kernels.features import N_KNOTS
from qfbench.models.on_trainer import TorchModel
from qfbench.serving.export import ExportedInputs
from qfbench.task.columns import category_keys
from qfbench.task.splits import SPLITMIX_GAMMA, SPLITMIX_ROUNDS

OPSET, ML_DOMAIN, ML_OPSET = 20, "ai.onnx.ml", 3
_IR_VERSION = 9  # the newest would need the newest onnxruntime
#: Rows in a turn of the loop: few enough that a layer's leaves stay in the cache, within limits.
_LEAVES_AT_A_TIME, _LEAST_ROWS, _MOST_ROWS = 1 << 19, 32, 256
_UNSEEN = 2  # a key that no text has, but for a chance of 1 in 2**64
_PAD = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in PADDING) + "]"

#: The name of a node's output, or a constant.
Operand = str | NDArray[Any] | np.generic


class GraphBuilder:
    """A graph, a node at a time. Its names begin with `prefix`, to differ from the user's."""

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
        return self.op("Gather", matrix, _int64(which), axis=1)

    def graph(self, name: str, inputs: list[Any], outputs: list[Any]) -> GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)

    def _constant(self, value: ArrayLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name


def _int64(values: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(values, np.int64)


def build_model(model: TorchModel[Any], inputs: ExportedInputs) -> ModelProto:
    schema, scale = model.setup.schema, model.scale
    names = (*schema.numeric, *schema.categorical)
    if len(set(names) - {""}) < len(names):
        raise InputError("each input needs a name of its own. Rename the columns, and fit again.")
    output = unused_name("probabilities" if schema.classes else "prediction", names)
    prefix = unused_name("qfbench", {name.partition("/")[0] for name in names}) + "/"
    graph = GraphBuilder(prefix)
    features = add_preprocessing(graph, model.preprocessor, schema, inputs)
    values = graph.cast(_add_network(graph, model, features, prefix), np.float64)
    if not schema.classes:
        values = graph.op("Mul", graph.op("Squeeze", values, _int64([1])), np.float64(scale.unit))
        values = graph.op("Add", values, np.float64(scale.centre))
    graph.op("Identity", values, output=output)

    typed = helper.make_tensor_value_info
    columns = [typed(name, TensorProto.DOUBLE, ["rows", 1]) for name in schema.numeric]
    columns += [typed(name, TensorProto.STRING, ["rows", 1]) for name in schema.categorical]
    result = typed(output, TensorProto.DOUBLE, ["rows", *schema.prediction_shape(0)[1:]])
    proto = helper.make_model(
        graph.graph(model.name, columns, [result]),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)],
        ir_version=_IR_VERSION,
        producer_name="qfbench",
        producer_version=__version__,
    )
    classes = json.dumps(list(inputs.classes), ensure_ascii=False)
    properties = {"task": schema.task, "classes": classes}
    if factors := model.setup.metric.class_factors:
        properties["class_factors"] = json.dumps(factors)
    helper.set_model_props(proto, properties)
    return proto


def add_preprocessing(
    graph: GraphBuilder, preprocessor: Preprocessor, schema: Schema, inputs: ExportedInputs
) -> str:
    """From one input for each feature, named after it, to float32 (rows, width)."""
    fitted, parts, numbers = preprocessor.statistics, [], ""
    if schema.numeric:
        numbers = graph.op("Concat", *schema.numeric, axis=1)
        for values in inputs.missing_numbers:
            is_missing = graph.op("Equal", numbers, np.array(values, np.float64))
            numbers = graph.op("Where", is_missing, np.float64("nan"), numbers)
        numbers = graph.op("Sub", numbers, np.array(inputs.offsets, np.float64))
        numbers = graph.cast(numbers, np.float32)
    columns = zip(schema.categorical, inputs.spellings, strict=True)
    keys = [_keys(graph, name, spellings, inputs.trims) for name, spellings in columns]
    if len(fitted.numeric):
        varying = graph.columns(numbers, fitted.numeric)
        parts.append(_interpolated(graph, varying, fitted.knots, fitted.scores))
    if len(fitted.encoded):
        crossed = _cross_keys(graph, preprocessor.plan.crosses.each, numbers, keys)
        codes = [_encoded(graph, preprocessor, *pair) for pair in enumerate([*keys, *crossed])]
        chosen = graph.columns(graph.op("Concat", *codes, axis=1), fitted.encoded)
        parts.append(graph.op("Div", graph.op("Sub", chosen, fitted.centres), fitted.scales))
    if len(fitted.flagged):
        is_missing = graph.op("IsNaN", graph.columns(numbers, fitted.flagged))
        parts.append(graph.cast(is_missing, np.float32))
    if not parts:  # no column varies, and the network reads zeros
        shape = graph.op("Shape", (*schema.numeric, *schema.categorical)[0])
        return graph.op("ConstantOfShape", shape)
    return graph.op("Concat", *parts, axis=1)


def _interpolated(graph: GraphBuilder, values: str, knots: Floats, scores: Floats) -> str:
    """As `kernels.features`: a binary search of each column's knots, and a line between two."""
    inside = graph.op("Min", graph.op("Max", values, knots[:, 0]), knots[:, -1])
    places = graph.op("Expand", np.int32(0), graph.op("Shape", values))
    for step in N_KNOTS >> np.arange(1, N_KNOTS.bit_length()):
        middles = graph.op("GatherElements", knots.T[step :: 2 * step], places)
        bit = graph.cast(graph.op("LessOrEqual", middles, inside), np.int32)
        places = graph.op("Add", graph.op("Add", places, places), bit)
    wide_knots, wide_scores = knots.astype(np.float64), scores.astype(np.float64)
    runs, rises = (np.diff(x, append=x[:, -1:]) for x in (wide_knots, wide_scores))
    slopes = np.divide(rises, runs, out=np.zeros_like(runs), where=runs > 0)
    knot, slope, score = (
        graph.op("GatherElements", x.T, places) for x in (wide_knots, slopes, wide_scores)
    )
    along = graph.op("Sub", graph.cast(inside, np.float64), knot)
    mapped = graph.cast(graph.op("Add", score, graph.op("Mul", along, slope)), np.float32)
    return graph.op("Where", graph.op("IsNaN", values), np.float32(0), mapped)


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


def _encoded(graph: GraphBuilder, preprocessor: Preprocessor, column: int, key: str) -> str:
    keys = np.append(preprocessor.encoder.known_keys(column), np.uint64(_UNSEEN))
    table = {"keys_int64s": keys.view(np.int64).tolist(), "values_int64s": [*range(len(keys))]}
    places = graph.op("Squeeze", graph.look_up(key, len(keys) - 1, **table), _int64([1]))
    return graph.op("Gather", preprocessor.encoder.encode_column(column, keys), places)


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


def _add_network(graph: GraphBuilder, model: TorchModel[Any], features: str, prefix: str) -> str:
    """The module, in a loop that bounds the memory for many rows. It gives float32.

    The loop stacks the outputs of its turns, which must have one shape, so the last is padded.
    """
    network = compose.add_prefix_graph(_exported(model), f"{prefix}network/")
    turn, goes_on = (f"{prefix}loop/{name}" for name in ("turn", "goes_on"))
    size = _int64([_rows_at_a_time(model.module)])
    body, top = GraphBuilder(f"{prefix}loop/"), _int64([0])
    width, typed = model.setup.schema.n_classes or 1, helper.make_tensor_value_info
    start = body.op("Mul", turn, size)
    body.op(
        "Slice", features, start, body.op("Add", start, size), top, output=network.input[0].name
    )
    body.nodes += network.node
    body.constants += network.initializer
    padding = np.zeros((*size, width), np.float32)
    padded = body.op("Slice", body.op("Concat", network.output[0].name, padding, axis=0), top, size)

    inputs = [typed(turn, TensorProto.INT64, []), typed(goes_on, TensorProto.BOOL, [])]
    outputs = [typed(body.op("Identity", goes_on), TensorProto.BOOL, [])]
    outputs.append(typed(padded, TensorProto.FLOAT, padding.shape))
    n_rows = graph.op("Shape", features, end=1)
    n_turns = graph.op("Squeeze", graph.op("Div", graph.op("Add", n_rows, size - 1), size))
    stacked = graph.op("Loop", n_turns, np.True_, body=body.graph("rows", inputs, outputs))
    return graph.op("Slice", graph.op("Reshape", stacked, _int64([-1, width])), top, n_rows)


def _rows_at_a_time(module: nn.Module) -> int:
    if not isinstance(module, TreeNetwork):
        return 2 * _LEAST_ROWS
    n_leaves = max(trees.shape.n_trees * trees.shape.n_leaves for trees in module.tree_layers())
    return min(max(_LEAVES_AT_A_TIME // n_leaves, _LEAST_ROWS), _MOST_ROWS)


def _exported(model: TorchModel[Any]) -> GraphProto:
    example, log = torch.zeros(3, model.preprocessor.width), logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # it lists the operators of packages that are not installed
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Decoding(model).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
                opset_version=OPSET,
                verbose=False,
            )
    except Exception as error:
        if is_out_of_memory(error):
            raise
        why = str(error.__cause__ or error).strip().partition("\n")[0]
        raise QfbenchError(
            f"torch cannot export this module ({why}). Write it without branches on values or on "
            "the number of rows, or use it with `qfbench.load_run`."
        ) from error
    finally:
        log.setLevel(level)
    assert program is not None
    graph: GraphProto = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph


class _Decoding(nn.Module):
    """As `mean_prediction`, short of the target's scale: (rows, 1 or classes)."""

    def __init__(self, model: TorchModel[Any]) -> None:
        super().__init__()
        self.module = deepcopy(model.module).cpu()
        if isinstance(self.module, TreeNetwork):
            self.module.compute_with(kernel="torch", precision="float32")
        self._has_classes = bool(model.setup.schema.classes)

    def forward(self, inputs: Tensor) -> Tensor:
        members: Tensor = self.module.members(inputs)
        if not self._has_classes:
            return members.mean(1).mean(1, keepdim=True)
        if members.shape[2] == 1:
            members = torch.cat([torch.zeros_like(members), members], 2)
        return members.softmax(2).mean(1)
