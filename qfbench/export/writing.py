"""Writing the ONNX file, whole or not at all."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from qfbench.core.errors import InputError, missing_extra
from qfbench.core.files import replacing
from qfbench.export.inputs import ExportedInputs
from qfbench.task.keys import category_keys
from qfbench.task.table import MISSING
from qfbench.training.learner import Learner

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer, with room for the graph


def write_onnx(path: Path, learner: Learner[Any], inputs: ExportedInputs) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise missing_extra("an export to ONNX", "onnx")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if sum(weights.nbytes for weights in learner.module.parameters()) > _MOST_BYTES:
        raise InputError("the model has more than the 2 GB of one ONNX file. Train a smaller one.")
    from qfbench.export.model import build_model

    content = build_model(learner, inputs).SerializeToString()
    with replacing(path) as partial:
        partial.write_bytes(content)


def lacks_texts(learner: Learner[Any], categories: Sequence[Sequence[str]]) -> bool:
    """Whether the model knows a category that is not among the texts of its column."""
    encoder = learner.preprocessor.encoder
    return any(
        not np.isin(encoder.known_keys(column), np.append(category_keys(texts), MISSING)).all()
        for column, texts in enumerate(categories)
    )
