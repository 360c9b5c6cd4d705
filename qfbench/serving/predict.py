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
from qfbench.data.read.input_file import RawTable
from qfbench.data.read.new_rows import read_rows
from qfbench.data.read.options import ReadOptions
from qfbench.runs.saved_model import SavedModel
from qfbench.runs.scoring import checked_predictions, in_parts
from qfbench.task.metrics import Metric

STANDARD_OUTPUT = Path("-")

Write = Callable[[Doubles], object]

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".out": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)\Z)\s*[-=+@＝＋－＠]|[\t\r\n]")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_FLOAT = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def predict_file(
    saved: SavedModel, path: Path, output: Path, options: ReadOptions, progress: Progress
) -> int:
    """Write a row of `output` for each row of `path`, and return their number."""
    _check_output(output, path)
    n_rows = 0
    with _writing_predictions(output, saved, progress) as write:
        for values in predictions(saved, path, options, progress):
            write(values)
            n_rows += len(values)
    return n_rows


def predictions(
    saved: SavedModel, origin: Path | RawTable, options: ReadOptions, progress: Progress
) -> Iterator[Doubles]:
    """One for each row below the header: NaN for a row that is no data, such as an empty one."""
    schema, n_done = saved.manifest.columns, 0
    batches = read_rows(origin, saved.manifest, saved.recipe, options, progress)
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
def _writing_predictions(output: Path, saved: SavedModel, progress: Progress) -> Iterator[Write]:
    """What is yielded takes values, or rows of probabilities."""
    classes, metric = saved.class_names, saved.model.setup.metric
    names = ["prediction", *(f"probability_{name}" for name in classes)]
    with _whole_or_nothing(output) as file:
        if output.suffix.lower() in _PARQUET:
            typed = typed_classes(saved) if classes else pa.array([], pa.float64())
            schema = pa.schema(
                zip(names, [typed.type, *[pa.float64()] * len(classes)], strict=True)
            )
            with pq.ParquetWriter(file, schema, use_dictionary=["prediction"]) as writer:
                yield lambda values: writer.write_batch(_batch(values, metric, typed, schema))
            return
        harmless = [f"'{name}" if _FORMULA.match(name) else name for name in classes]
        if harmless != list(classes):
            progress.note(
                "classes that a spreadsheet would run as a formula begin with ' in the output; "
                "a .parquet output has them unchanged"
            )
        separator = _SEPARATORS[output.suffix.lower()]
        lines = csv.writer(
            codecs.getwriter("utf-8")(file), delimiter=separator, lineterminator="\n"
        )
        lines.writerow(names)
        yield lambda values: lines.writerows(_rows(values, metric, harmless))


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


def _batch(values: Doubles, metric: Metric, classes: pa.Array, schema: pa.Schema) -> pa.RecordBatch:
    columns = [pa.array(column, mask=np.isnan(column)) for column in np.atleast_2d(values.T)]
    if values.ndim > 1:
        chosen = pa.array(metric.decisions(values).astype(int), mask=np.isnan(values[:, 0]))
        columns.insert(0, classes.take(chosen))
    return pa.record_batch(columns, schema=schema)


def _rows(values: Doubles, metric: Metric, classes: Sequence[str]) -> Iterator[Sequence[object]]:
    if values.ndim == 1:
        return zip("" if math.isnan(value) else value for value in values.tolist())
    return (
        [""] * (1 + len(row)) if math.isnan(row[0]) else [classes[best], *row.tolist()]
        for best, row in zip(metric.decisions(values).astype(int).tolist(), values, strict=True)
    )
