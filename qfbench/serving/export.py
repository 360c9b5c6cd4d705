"""`export`: a run's model as one ONNX file, which reads its columns as `predict` does."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from qfbench.core.errors import InputError, missing_extra
from qfbench.core.files import replacing
from qfbench.core.table import MISSING
from qfbench.data.read.cells import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe, recipe_of
from qfbench.runs.saved_model import CATEGORIES, SavedModel, read_categories
from qfbench.task.columns import category_keys
from qfbench.training.learner import Learner

# MERGED inputs:
# What an exported model must know of the user's columns, beyond what the learner has.


@dataclass(frozen=True)
class ExportedInputs:
    offsets: Sequence[float]  # for each numeric column
    #: For each categorical column, each text that it knows and the category that this stands for.
    #: None stands for a missing value.
    spellings: Sequence[dict[str, str | None]]
    classes: Sequence[str]
    #: Each has, for each numeric column, a number that stands for a missing value there, or NaN.
    missing_numbers: Sequence[Sequence[float]] = ()


# MERGED writing:
# Writing the ONNX file, whole or not at all.

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer, with room for the graph


def write_onnx(path: Path, learner: Learner[Any], inputs: ExportedInputs) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise missing_extra("an export to ONNX", "onnx")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if sum(weights.nbytes for weights in learner.module.parameters()) > _MOST_BYTES:
        raise InputError("the model has more than the 2 GB of one ONNX file. Train a smaller one.")
    from qfbench.serving.onnx_graph import build_model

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


# MERGED export:
# (its docstring heads the file)


def export_model(saved: SavedModel, path: Path) -> None:
    recipe, schema = recipe_of(saved.manifest), saved.manifest.columns
    if not saved.model.exports_to_onnx:
        offsets = [f"Subtract {x!r} from {name} first." for name, x in recipe.offsets.items()]
        advice = "\n".join([saved.model.instead_of_onnx(saved.state), *offsets])
        raise InputError(
            f"this run's model is {saved.name}, and only forests and networks on our trainer "
            f"become ONNX. {advice}"
        )
    adapter: Any = saved.model
    categories = [list(schema.levels.get(name, ())) for name in schema.categorical]
    if (saved.folder / CATEGORIES).exists():
        categories = read_categories(saved.folder, len(categories))
    if lacks_texts(adapter.learner, categories):
        raise InputError(
            "this run is from a qfbench that did not keep the text of its categories, which an "
            "export needs. Train it again with --force."
        )
    columns = [column for column in recipe.columns if column.categorical]
    plain = {column.name for column in recipe.columns if column.holds == "numbers"}
    missing = _numbers_among(recipe.missing)
    inputs = ExportedInputs(
        [recipe.offsets.get(name, 0.0) for name in schema.numeric],
        [_spellings(recipe, *pair) for pair in zip(columns, categories, strict=True)],
        recipe.class_names or schema.classes,
        [[x if name in plain else math.nan for name in schema.numeric] for x in missing],
    )
    write_onnx(path, adapter.learner, inputs)


def _spellings(
    recipe: ImportRecipe, column: ColumnRecipe, texts: list[str]
) -> dict[str, str | None]:
    missing = {"", *ALWAYS_MISSING, *MAYBE_MISSING, *recipe.missing}
    missing -= {*recipe.not_missing, *column.not_missing}
    spellings: dict[str, str | None] = dict.fromkeys(sorted(missing))
    for truth in sorted({"false", "true"}.intersection(texts)):
        spellings |= {truth.upper(): truth, truth.title(): truth}
    return spellings | {text: text for text in texts}


def _numbers_among(texts: list[str]) -> list[float]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return numbers
