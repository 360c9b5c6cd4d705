"""`export`: a model as one ONNX file, which reads its columns as `predict` does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qfbench.core.errors import InputError, missing_extra
from qfbench.core.files import replacing
from qfbench.core.table import MISSING
from qfbench.data.read.cells import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe
from qfbench.runs.saved_model import SavedModel
from qfbench.task.columns import category_keys

if TYPE_CHECKING:  # a booster's run is refused without torch
    from qfbench.models.on_trainer import TorchModel

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer, with room for the graph


class ExportedInputs(NamedTuple):
    """What the file must know of the user's columns, beyond what the model has."""

    offsets: Sequence[float]  # for each numeric column
    #: For each categorical column, each text that it knows and the category that this stands for.
    #: None stands for a missing value.
    spellings: Sequence[dict[str, str | None]]
    classes: Sequence[str]
    #: Each has, for each numeric column, a number that stands for a missing value there, or NaN.
    missing_numbers: Sequence[Sequence[float]] = ()


def export_run(saved: SavedModel, path: Path) -> None:
    recipe, numeric = saved.recipe, saved.manifest.columns.numeric
    model: Any = saved.model
    if not model.exports_to_onnx:
        offsets = [f"Subtract {x!r} from {name} first." for name, x in recipe.offsets.items()]
        advice = "\n".join([model.instead_of_onnx(saved.state), *offsets])
        raise InputError(
            f"this run's model is {saved.name}, and only forests and networks on our trainer "
            f"become ONNX. {advice}"
        )
    columns = [column for column in recipe.columns if column.categorical]
    plain = {column.name for column in recipe.columns if column.holds == "numbers"}
    missing = _numbers_among(recipe.missing)
    inputs = ExportedInputs(
        [recipe.offsets.get(name, 0.0) for name in numeric],
        [_spellings(recipe, *pair) for pair in zip(columns, model.category_texts(), strict=True)],
        saved.class_names,
        [[x if name in plain else math.nan for name in numeric] for x in missing],
    )
    write_onnx(path, model, inputs)


def write_onnx(path: Path, model: TorchModel[Any], inputs: ExportedInputs) -> None:
    """Whole or not at all."""
    for column, spellings in enumerate(inputs.spellings):
        spelt = np.append(category_keys(list(spellings.values())), MISSING)
        if not np.isin(model.preprocessor.encoder.known_keys(column), spelt).all():
            raise InputError(
                "this model was saved without the text of its categories, which an export needs. "
                "Train it again: a run with --force, or an estimator with `fit`."
            )
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise missing_extra("an export to ONNX", "onnx")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if sum(weights.nbytes for weights in model.module.parameters()) > _MOST_BYTES:
        raise InputError("the model has more than the 2 GB of one ONNX file. Train a smaller one.")
    from qfbench.serving.onnx_graph import build_model

    content = build_model(model, inputs).SerializeToString()
    with replacing(path) as partial:
        partial.write_bytes(content)


def _spellings(
    recipe: ImportRecipe, column: ColumnRecipe, texts: list[str]
) -> dict[str, str | None]:
    missing = {"", *ALWAYS_MISSING, *MAYBE_MISSING, *recipe.missing}
    missing -= {*recipe.not_missing, *column.not_missing}
    spellings: dict[str, str | None] = dict.fromkeys(sorted(missing))
    for truth in sorted({"false", "true"}.intersection(texts)):
        spellings |= {truth.upper(): truth, truth.title(): truth}
    spellings |= {alias: text for alias, text in column.aliases.items() if text in texts}
    return spellings | {text: text for text in texts}


def _numbers_among(texts: list[str]) -> list[float]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return numbers
