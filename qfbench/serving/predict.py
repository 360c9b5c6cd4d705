"""`predict`: a saved model applied to a user's file. The output is written whole or not at all."""

import codecs
import csv
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core.errors import InputError
from qfbench.core.files import replacing
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles
from qfbench.core.wording import unused_name
from qfbench.data.read.input_file import RawTable
from qfbench.data.read.new_rows import CopiedColumns, copied_text, open_table, read_rows
from qfbench.data.read.options import ReadOptions
from qfbench.runs.saved_model import SavedModel
from qfbench.runs.scoring import checked_predictions, in_parts
from qfbench.task.columns import one_array, to_cells
from qfbench.task.metrics import Metric

STANDARD_OUTPUT = Path("-")

Write = Callable[[list[pa.ChunkedArray], Doubles], object]

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".out": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)\Z)\s*[-=+@＝＋－＠]|[\t\r\n]")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_FLOAT = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def predict_file(
    saved: SavedModel,
    path: Path,
    output: Path,
    options: ReadOptions,
    progress: Progress,
    copy: Sequence[str] = (),
) -> int:
    """Write a row of `output` for each row of `path`, and return their number.

    The columns of `path` that `copy` names come first.
    """
    _check_output(output, path)
    table = open_table(path, saved.recipe, options, progress)
    copied, n_rows = CopiedColumns(table, copy), 0
    with _writing_predictions(output, saved, copied.schema, progress) as write:
        for values in predictions(saved, table, options, progress):
            write(copied.take(len(values)), values)
            n_rows += len(values)
    return n_rows


def predictions(
    saved: SavedModel, table: RawTable, options: ReadOptions, progress: Progress
) -> Iterator[Doubles]:
    """One for each row below the header: NaN for a row that is no data, such as an empty one."""
    schema, n_done = saved.manifest.columns, 0
    batches = read_rows(table, saved.manifest, saved.recipe, options, progress)
    for batch, places, length in batches:  # noqa: B007
        for rows in in_parts(batch, schema):
            own, places = places[: len(rows)], places[len(rows) :]
            values = np.full(schema.prediction_shape(own[-1] + 1 - n_done), np.nan)
            values[own - n_done] = checked_predictions(saved.model, rows)
            n_done += len(values)
            yield values
    if n_done < length:
        yield np.full(schema.prediction_shape(length - n_done), np.nan)


def _check_output(output: Path, table_file: Path) -> None:
    if output.is_dir():
        raise InputError(
            f"{output} is a folder. Name a file, such as {output / 'predictions.csv'}."
        )
    if output.suffix.lower() not in (*_PARQUET, *_SEPARATORS):
        raise InputError(
            f"cannot write {output.suffix} files. End the name in .csv, .tsv or .parquet."
        )
    if output.exists() and table_file.exists() and output.samefile(table_file):
        raise InputError(f"{output} is the file to predict, and would be lost. Choose another -o.")
    if not output.parent.is_dir():
        raise InputError(f"there is no folder {output.parent}. Make it, or choose another -o.")


@contextmanager
def _writing_predictions(
    output: Path, saved: SavedModel, copied: pa.Schema, progress: Progress
) -> Iterator[Write]:
    """What is yielded takes the copied columns, and values or rows of probabilities."""
    classes, metric = saved.class_names, saved.model.setup.metric
    own = ["prediction", *(f"probability_{name}" for name in classes)]
    names = [unused_name(x, {*own, *copied.names}) if x in own else x for x in copied.names] + own
    with _whole_or_nothing(output) as file:
        if output.suffix.lower() in _PARQUET:
            typed = typed_classes(saved) if classes else pa.array([], pa.float64())
            types = [*copied.types, typed.type, *[pa.float64()] * len(classes)]
            schema = pa.schema(zip(names, types, strict=True))
            with pq.ParquetWriter(file, schema, use_dictionary=["prediction"]) as writer:
                yield lambda cells, values: writer.write_table(
                    pa.table([*cells, *_columns(values, metric, typed)], schema=schema)
                )
            return
        n_marked = 0

        def harmless(text: str) -> str:
            nonlocal n_marked
            n_marked += (is_formula := bool(_FORMULA.match(text)))
            return f"'{text}" if is_formula else text

        def write(cells: list[pa.ChunkedArray], values: Doubles) -> None:
            texts = [_texts(*pair, harmless) for pair in zip(copied.names, cells, strict=True)]
            rows = zip(_rows(values, metric, labels), *texts, strict=True)
            lines.writerows([*first, *predicted] for predicted, *first in rows)

        separator, labels = _SEPARATORS[output.suffix.lower()], [*map(harmless, classes)]
        lines = csv.writer(
            codecs.getwriter("utf-8")(file), delimiter=separator, lineterminator="\n"
        )
        lines.writerow(map(harmless, names))
        yield write
    if n_marked:
        progress.note(
            "texts that a spreadsheet would run as a formula begin with ' in the output; "
            "a .parquet output has them unchanged"
        )


def _texts(name: str, column: pa.ChunkedArray, harmless: Callable[[str], str]) -> list[str]:
    """A copied column's cells for a text file. A typed number, such as -1e-7, is no formula."""
    is_number = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    values = one_array(column)
    if (cells := values if is_number else to_cells(values)) is None:
        raise InputError(f"column {name!r} holds {column.type}. To copy it, write a .parquet file.")
    texts: list[str] = copied_text(cells).fill_null("").to_pylist()
    # The csv module leaves a lone carriage return unquoted, where it would end the row.
    return texts if is_number else [harmless(re.sub("\r\n?", "\n", text)) for text in texts]


@contextmanager
def _whole_or_nothing(output: Path) -> Iterator[IO[bytes]]:
    if output != STANDARD_OUTPUT and (output.is_file() or not output.exists()):
        with replacing(output.resolve()) as partial, partial.open("wb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:  # a pipe or a device cannot be renamed over
        yield file
        file.seek(0)
        if output == STANDARD_OUTPUT:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            with output.open("wb") as device:
                shutil.copyfileobj(file, device)


def typed_classes(saved: SavedModel) -> pa.Array:
    """The classes in the type that the user's labels had."""
    classes = saved.class_names
    if not saved.recipe.text_classes:
        if all(map(_INTEGER.fullmatch, classes)):
            return pa.array(map(int, classes), pa.int64())
        if all(map(_FLOAT.fullmatch, classes)) and len({*map(float, classes)}) == len(classes):
            return pa.array(map(float, classes))
        if {name.lower() for name in classes} == {"false", "true"}:
            return pa.array([name.lower() == "true" for name in classes])
    return pa.array(classes, pa.string())


def _columns(values: Doubles, metric: Metric, classes: pa.Array) -> list[pa.Array]:
    columns = [pa.array(column, mask=np.isnan(column)) for column in np.atleast_2d(values.T)]
    if values.ndim > 1:
        chosen = pa.array(metric.decisions(values).astype(int), mask=np.isnan(values[:, 0]))
        columns.insert(0, classes.take(chosen))
    return columns


def _rows(values: Doubles, metric: Metric, classes: Sequence[str]) -> Iterator[Sequence[object]]:
    if values.ndim == 1:
        return zip("" if math.isnan(value) else value for value in values.tolist())
    return (
        [""] * (1 + len(row)) if math.isnan(row[0]) else [classes[best], *row.tolist()]
        for best, row in zip(metric.decisions(values).astype(int).tolist(), values, strict=True)
    )
