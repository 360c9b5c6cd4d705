"""The whole ONNX model: the user's columns in, and predictions out."""

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from qfbench import __version__
from qfbench.core.errors import InputError
from qfbench.core.wording import unused_name
from qfbench.export.graph import ML_DOMAIN, ML_OPSET, OPSET, GraphBuilder, integers
from qfbench.export.inputs import ExportedInputs
from qfbench.export.network import add_network
from qfbench.export.preprocessing import add_preprocessing
from qfbench.training.learner import Learner

_IR_VERSION = 9  # the newest would need the newest onnxruntime


def build_model(learner: Learner[Any], inputs: ExportedInputs) -> ModelProto:
    schema, scale = learner.target.schema, learner.target.scale
    names = (*schema.numeric, *schema.categorical)
    output = "probabilities" if schema.classes else "prediction"
    if output in names:
        raise InputError(
            f"a feature is called {output!r}, as the output is. Rename it, and train again."
        )
    prefix = unused_name("qfbench", {name.partition("/")[0] for name in names}) + "/"
    graph = GraphBuilder(prefix)
    features = add_preprocessing(graph, learner.preprocessor, schema, inputs)
    values = graph.cast(add_network(graph, learner, features, prefix), np.float64)
    if not schema.classes:
        values = graph.op("Mul", graph.op("Squeeze", values, integers([1])), np.float64(scale.unit))
        values = graph.op("Add", values, np.float64(scale.centre))
    graph.op("Identity", values, output=output)

    typed = helper.make_tensor_value_info
    columns = [typed(name, TensorProto.DOUBLE, ["rows", 1]) for name in schema.numeric]
    columns += [typed(name, TensorProto.STRING, ["rows", 1]) for name in schema.categorical]
    result = typed(output, TensorProto.DOUBLE, ["rows", *schema.prediction_shape(0)[1:]])
    model = helper.make_model(
        graph.graph(learner.config.model, columns, [result]),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)],
        ir_version=_IR_VERSION,
        producer_name="qfbench",
        producer_version=__version__,
    )
    classes = json.dumps(list(inputs.classes), ensure_ascii=False)
    helper.set_model_props(model, {"task": schema.task, "classes": classes})
    return model
