"""The target's values as the rows go by, and the task and classes that they come to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.data.importing.cells import categories
from qfbench.data.importing.cells.basics import DistinctTexts, Doubles
from qfbench.data.importing.columns.convert import CellConverter
from qfbench.data.importing.formats.raw import CellBatch, listed, quoted
from qfbench.data.importing.options import MOST_CLASSES
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.task.table import Task

#: A numeric target is watched until it has more distinct values than this.
_FEW_VALUES = 20


@dataclass(frozen=True)
class TargetCoding:
    """`codes[i]` is what `TargetReader.read` gave for class i."""

    task: Task
    classes: tuple[str, ...] = ()
    codes: tuple[float, ...] = ()

    def numbered(self, values: Doubles) -> Doubles:
        if not self.classes:
            return values
        by_code = np.argsort(self.codes)
        return by_code[np.searchsorted(self.codes, values, sorter=by_code)].astype(np.float64)


class TargetReader:
    """Gives each row its value, or a provisional code for its class; NaN where it has neither."""

    def __init__(self, column: ColumnRecipe, task: Task | None) -> None:
        self.column, self._task = column, task
        self._labels: dict[str, int] = {}
        self.values: set[float] = set()  # complete only up to _FEW_VALUES

    def read(self, converter: CellConverter, batch: CellBatch) -> Doubles:
        if not self.column.categorical:
            values = converter.values(batch, self.column)
            return np.where(np.isfinite(values), values + 0.0, np.nan)
        distinct = DistinctTexts(
            converter.texts(batch, self.column, verbatim=self.column.holds == "text")
        )
        texts = distinct.texts.to_pylist()
        codes = [self._labels.setdefault(text, len(self._labels)) for text in texts]
        if len(self._labels) > MOST_CLASSES:
            raise InputError(
                f"the target {self.column.name!r} has more than {MOST_CLASSES:,} classes, the "
                f"limit, such as {quoted(texts[-1])}. Choose another --target, or if its values "
                "are amounts, pass --task regression."
            )
        return distinct.spread(np.array(codes, np.float64))

    def note(self, kept: Doubles) -> None:
        """Hear of the values of the rows that stay."""
        if self.column.categorical or len(self.values) <= _FEW_VALUES:
            self.values.update(np.unique(kept)[: MOST_CLASSES + 1].tolist())

    def might_be_classes(self, n_rows: int) -> bool:
        """A few whole numbers, each of which recurs."""
        few = len(self.values) <= min(_FEW_VALUES, n_rows / 3)
        return few and all(value.is_integer() for value in self.values)

    def outcome(self) -> TargetCoding:
        name, labels = self.column.name, self._codes_by_label()
        if len(labels) < 2:
            raise InputError(
                f"the target {name!r} has only one value, {quoted(next(iter(labels)))}, so "
                "there is nothing to learn. Choose another --target, or add rows of another class."
            )
        if not self.column.categorical and (self._task or len(labels) > 2):
            return TargetCoding("regression")
        task: Task = "binary" if len(labels) == 2 else "multiclass"
        if self._task not in (None, task):
            raise InputError(
                f"--task {self._task} does not fit the target {name!r}, which has {len(labels)} "
                f"classes ({listed(list(labels))}). Pass --task {task}."
            )
        by_value = self.column.holds == "numbers"
        classes = sorted(labels, key=float) if by_value else sorted(labels)
        return TargetCoding(task, tuple(classes), tuple(labels[label] for label in classes))

    def _codes_by_label(self) -> dict[str, float]:
        if self.column.categorical:
            return {label: code for label, code in self._labels.items() if code in self.values}
        values = sorted(self.values)
        labels = categories.spell_numbers(pa.array(values).cast(pa.string()))
        return dict(zip(labels.to_pylist(), values, strict=True))
