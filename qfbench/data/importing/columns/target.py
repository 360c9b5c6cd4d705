"""The target's values as the rows go by, and the task and classes that they come to."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells import categories
from qfbench.data.importing.cells.basics import DistinctTexts
from qfbench.data.importing.columns.convert import CellConverter
from qfbench.data.importing.formats.raw import CellBatch, quoted_list
from qfbench.data.importing.options import MOST_CLASSES
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.task.table import Doubles, Task


class TargetReader:
    """Classes get their numbers only when all are known, so labels are first given a code."""

    def __init__(self, column: ColumnRecipe) -> None:
        self._column = column
        self._codes: dict[str, int] = {}
        #: Set by `settle`: each class's label, in order, with the value that `read` gave its rows.
        self.classes: dict[str, float] = {}

    def read(self, converter: CellConverter, batch: CellBatch) -> Doubles:
        """Each row's number or the code of its label, and NaN where it has neither."""
        column = self._column
        if not column.categorical:
            values = converter.values(batch, column) + 0.0  # turns -0.0 into 0.0
            return np.where(np.isfinite(values), values, np.nan)
        distinct = DistinctTexts(converter.texts(batch, column, verbatim=column.holds == "text"))
        labels = distinct.texts.to_pylist()
        codes = [self._codes.setdefault(label, len(self._codes)) for label in labels]
        if len(self._codes) > MOST_CLASSES:
            raise InputError(
                f"the target {column.name!r} has more than {MOST_CLASSES:,} classes, the "
                f"limit, such as {quoted(labels[-1])}. Choose another --target, or if its values "
                "are amounts, pass --task regression."
            )
        return distinct.spread(np.array(codes, np.float64))

    def settle(self, seen: Collection[float], asked: Task | None) -> Task:
        """`seen` are the distinct values of `read` in the rows that stay; `asked` is --task."""
        name, values = self._column.name, self._values_by_label(seen)
        if len(values) < 2:
            raise InputError(
                f"the target {name!r} has only one value, {quoted(next(iter(values)))}, so "
                "there is nothing to learn. Choose another --target, or add rows of another class."
            )
        if not self._column.categorical and (asked == "regression" or len(values) > 2):
            return "regression"
        task: Task = "binary" if len(values) == 2 else "multiclass"
        if asked not in (None, task):
            raise InputError(
                f"--task {asked} does not fit the target {name!r}, which has {len(values)} "
                f"classes ({quoted_list(list(values))}). Pass --task {task}."
            )
        classes = sorted(values, key=float) if self._column.holds == "numbers" else sorted(values)
        self.classes = {label: values[label] for label in classes}
        return task

    def labels_of(self, seen: Collection[float]) -> list[str]:
        """The classes among some values of `read`, or none if the target may be an amount."""
        return sorted(self._values_by_label(seen)) if self._column.categorical else []

    def encode(self, values: Doubles) -> Doubles:
        """From what `read` gave to what is stored: an amount, or the number of a class."""
        if not self.classes:
            return values
        of_classes = list(self.classes.values())
        order = np.argsort(of_classes)
        return order[np.searchsorted(of_classes, values, sorter=order)].astype(np.float64)

    def _values_by_label(self, seen: Collection[float]) -> dict[str, float]:
        if self._column.categorical:
            return {label: code for label, code in self._codes.items() if code in seen}
        values = sorted(seen)
        labels = categories.spell_numbers(pa.array(values).cast(pa.string()))
        return dict(zip(labels.to_pylist(), values, strict=True))
