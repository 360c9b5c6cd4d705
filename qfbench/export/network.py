"""The torch module, through torch's exporter, in a loop that bounds the memory for many rows."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, TensorProto, compose, helper
from torch import Tensor, nn

from qfbench.core.errors import QfbenchError, is_out_of_memory
from qfbench.export.graph import OPSET, GraphBuilder, integers
from qfbench.forest.ensemble import TreeEnsemble
from qfbench.training.learner import Learner

_ROWS_AT_A_TIME = 64


class _Decoding(nn.Module):
    """As `TargetTransform.decode`, short of the target's scale: (rows, 1 or classes)."""

    def __init__(self, learner: Learner[Any]) -> None:
        super().__init__()
        self.module = deepcopy(learner.module).cpu()
        if isinstance(self.module, TreeEnsemble):
            self.module.compute_with(kernel="torch", precision="float32")
        self._has_classes = bool(learner.target.schema.classes)

    def forward(self, inputs: Tensor) -> Tensor:
        members: Tensor = self.module.members(inputs)
        if not self._has_classes:
            return members.mean(1)
        if members.shape[2] == 1:
            members = torch.cat([torch.zeros_like(members), members], 2)
        return members.softmax(2).mean(1)


def add_network(graph: GraphBuilder, learner: Learner[Any], features: str, prefix: str) -> str:
    """float32 (rows, 1) standardised values, or (rows, classes) probabilities."""
    network = compose.add_prefix_graph(_exported(learner), f"{prefix}network/")
    turn, goes_on, so_far = (f"{prefix}loop/{name}" for name in ("turn", "goes_on", "so_far"))
    body, size = GraphBuilder(f"{prefix}loop/"), integers([_ROWS_AT_A_TIME])
    start = body.op("Mul", turn, size)
    part = features, start, body.op("Add", start, size), integers([0])
    body.op("Slice", *part, output=network.input[0].name)
    body.nodes += network.node
    body.constants += network.initializer
    joined = body.op("Concat", so_far, network.output[0].name, axis=0)

    width, typed = learner.target.schema.n_classes or 1, helper.make_tensor_value_info
    inputs = [typed(turn, TensorProto.INT64, []), typed(goes_on, TensorProto.BOOL, [])]
    inputs.append(typed(so_far, TensorProto.FLOAT, [None, width]))
    outputs = [typed(body.op("Identity", goes_on), TensorProto.BOOL, [])]
    outputs.append(typed(joined, TensorProto.FLOAT, [None, width]))
    n_rows = graph.op("Gather", graph.op("Shape", features), integers(0))
    n_turns = graph.op("Div", graph.op("Add", n_rows, size[0] - 1), size[0])
    nothing = np.empty((0, width), np.float32)
    return graph.op("Loop", n_turns, np.True_, nothing, body=body.graph("rows", inputs, outputs))


def _exported(learner: Learner[Any]) -> GraphProto:
    example, log = torch.zeros(3, learner.preprocessor.width), logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # it lists the operators of packages that are not installed
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Decoding(learner).eval(),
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
