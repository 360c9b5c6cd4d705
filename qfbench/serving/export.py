"""`export`: a model as one ONNX file, which reads its columns as `predict` does."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError, missing_extra
from qfbench.core.files import replacing
from qfbench.core.table import MISSING
from qfbench.data.read import cells
from qfbench.data.read.recipe import ColumnRecipe, ImportRecipe
from qfbench.models.boosters.base import Booster
from qfbench.models.exportable import NO_TEXTS, Exportable
from qfbench.runs.saved_model import SavedModel
from qfbench.task.columns import category_keys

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
    trims: bool = True  # whether the spaces around a text mean nothing


def export_run(saved: SavedModel, path: Path) -> None:
    recipe, numeric = saved.recipe, saved.manifest.columns.numeric
    model, otherwise = saved.model, "serve this run from Python, with `qfbench.load_run`."
    if not isinstance(model, Exportable):
        raise InputError(
            f"this run's model is {saved.name}, and only LightGBM, XGBoost, CatBoost and the "
            f"models on our trainer become ONNX. Export one of those, or {otherwise}"
        )
    if refusal := model.onnx_refusal():
        raise InputError(f"this run cannot become ONNX: {refusal}, or {otherwise}")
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


def write_onnx(path: Path, model: Any, inputs: ExportedInputs) -> None:
    """A `Booster` or a `TorchModel`, whole or not at all. Only the second imports torch."""
    for column, spellings in enumerate(inputs.spellings):
        spelt = np.append(category_keys(list(spellings.values())), MISSING)
        if not np.isin(model.known_keys(column), spelt).all():
            raise InputError(NO_TEXTS)
    is_booster = isinstance(model, Booster)
    needed = ("onnxmltools", "onnxruntime") if is_booster else ("onnxscript",)
    if not all(map(find_spec, ("onnx", *needed))):
        raise missing_extra("an export to ONNX", "onnx")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if is_booster:
        from qfbench.serving.onnx_booster import checked_booster

        content = checked_booster(model, inputs)
    else:
        from qfbench.serving.onnx_network import build_network

        require_room(sum(weights.nbytes for weights in model.module.parameters()))
        content = build_network(model, inputs).SerializeToString()
    with replacing(path) as partial:
        partial.write_bytes(content)


def require_room(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise InputError("the model has more than the 2 GB of one ONNX file. Train a smaller one.")


def usual_spellings(
    texts: Sequence[str], holds: str, digits: int, missing: Collection[str]
) -> dict[str, str | None]:
    """The graph only looks texts up, so it is told each way in which programs write a category."""

    def spelt(written: Collection[str]) -> list[str]:
        array = cells.trimmed(pa.array(written, pa.string()))
        return [text or "" for text in cells.spell_categories(array, holds, digits).to_pylist()]

    meant: dict[str, str | None] = dict.fromkeys(["", *sorted(missing)])
    meant |= zip(spelt(texts), texts, strict=True)  # `download` stores them as they were written
    forms = {form for text in [*meant, "true", "false", "0", "1"] for form in _forms_of(text)}
    others = sorted(forms.difference(meant))
    known = (pair for pair in zip(others, spelt(others), strict=True) if pair[1] in meant)
    return meant | {form: meant[text] for form, text in known}


def _forms_of(text: str) -> set[str]:
    forms = {text, normalize("NFD", text), text.replace(" ", "\u00a0"), text.replace("\n", "\r\n")}
    if cells.PLAIN_NUMBER.fullmatch(text):
        numbers = {text, text.lstrip("0") or "0"} if text.isdigit() else {text}
        forms |= {f"{x}{'' if '.' in x else '.'}{'0' * n}" for x in numbers for n in (1, 2, 3)}
        forms |= {*numbers, str(float(text))}
    return forms | {text.upper(), text.title()} if text in cells.BOOLEANS else forms


def _spellings(
    recipe: ImportRecipe, column: ColumnRecipe, texts: list[str]
) -> dict[str, str | None]:
    missing = {*cells.USUALLY_MISSING, *recipe.missing} - {*recipe.not_missing, *column.not_missing}
    usual = usual_spellings(texts, column.holds, column.digits, missing)
    noted = column.aliases | recipe.spellings.get(column.name, {})
    return usual | {
        cell: text and usual.get(text) for cell, text in noted.items() if (text or "") in usual
    }


def _numbers_among(texts: list[str]) -> list[float]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return numbers
