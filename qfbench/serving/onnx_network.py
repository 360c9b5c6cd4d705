"""A torch model as an ONNX graph: its preprocessing, and its module through torch's exporter."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, ModelProto, compose
from torch import Tensor, nn

from qfbench.core.errors import QfbenchError, is_out_of_memory
from qfbench.core.table import Floats, Schema
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.ensemble import TreeNetwork
from qfbench.kernels.features import N_KNOTS
from qfbench.models.on_trainer import TorchModel
from qfbench.serving.export import ExportedInputs
from qfbench.serving.onnx_graph import (
    OPSET,
    GraphBuilder,
    add_encoder,
    add_inputs,
    finished,
    in_turns,
    new_graph,
)

#: Rows in a turn of the loop: few enough that a layer's leaves stay in the cache, within limits.
_LEAVES_AT_A_TIME, _LEAST_ROWS, _MOST_ROWS = 1 << 19, 32, 256


def build_network(model: TorchModel[Any], inputs: ExportedInputs) -> ModelProto:
    schema = model.setup.schema
    graph = new_graph(schema)
    features = add_preprocessing(graph, model.preprocessor, schema, inputs)
    network = compose.add_prefix_graph(_exported(model), f"{graph.prefix}network/")

    def add_module(body: GraphBuilder, rows: str) -> str:
        body.op("Identity", rows, output=network.input[0].name)
        body.nodes += network.node
        body.constants += network.initializer
        return body.cast(network.output[0].name, np.float64)

    size, width = _rows_at_a_time(model.module), schema.n_classes or 1
    values = in_turns(graph, features, add_module, size, width)
    return finished(graph, values, model.name, model.setup, model.scale, inputs)


def add_preprocessing(
    graph: GraphBuilder, preprocessor: Preprocessor, schema: Schema, inputs: ExportedInputs
) -> str:
    """From one input for each feature, named after it, to float32 (rows, width)."""
    fitted, parts = preprocessor.statistics, []
    numbers, keys = add_inputs(graph, schema, inputs)
    if len(fitted.numeric):
        varying = graph.columns(numbers, fitted.numeric)
        parts.append(_interpolated(graph, varying, fitted.knots, fitted.scores))
    if len(fitted.encoded):
        chosen = graph.columns(
            add_encoder(graph, preprocessor.encoder, numbers, keys), fitted.encoded
        )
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
