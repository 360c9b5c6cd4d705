"""`export`: a run's model as one ONNX file, which reads its columns as `predict` does."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from qfbench.core.errors import InputError
from qfbench.data.importing.cells.basics import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.importing.recipe import ColumnRecipe, ImportRecipe, recipe_of
from qfbench.export.inputs import ExportedInputs
from qfbench.runs.finished.categories import CATEGORIES, read_categories
from qfbench.runs.finished.saved import SavedModel


def export_model(saved: SavedModel, path: Path) -> None:
    recipe, schema = recipe_of(saved.manifest), saved.manifest.columns
    if not saved.model.exports_to_onnx:
        offsets = [f"Subtract {x!r} from {name} first." for name, x in recipe.offsets.items()]
        advice = "\n".join([saved.model.instead_of_onnx(saved.state), *offsets])
        raise InputError(
            f"this run's model is {saved.name}, and only forests and networks on our trainer "
            f"become ONNX. {advice}"
        )
    from qfbench.export.writing import lacks_texts, write_onnx  # imports torch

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
    missing = _numbers_among(recipe.gaps)
    inputs = ExportedInputs(
        [recipe.offsets.get(name, 0.0) for name in schema.numeric],
        [_spellings(recipe, *pair) for pair in zip(columns, categories, strict=True)],
        recipe.labels or schema.classes,
        [[x if name in plain else math.nan for name in schema.numeric] for x in missing],
    )
    write_onnx(path, adapter.learner, inputs)


def _spellings(
    recipe: ImportRecipe, column: ColumnRecipe, texts: list[str]
) -> dict[str, str | None]:
    missing = {"", *ALWAYS_MISSING, *MAYBE_MISSING, *recipe.gaps}
    missing -= {*recipe.not_gaps, *column.not_gaps}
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
