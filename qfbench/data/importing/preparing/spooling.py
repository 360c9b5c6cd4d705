"""The second pass of an import: each file's rows are converted, counted, and set aside on disk.

No row can be given its split, and no class its number, until all rows have been seen.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.data.importing.columns.convert import CellConverter, as_stored
from qfbench.data.importing.columns.target import TargetReader
from qfbench.data.importing.formats.raw import CellBatch, quoted_list
from qfbench.data.importing.options import MOST_CLASSES
from qfbench.data.importing.preparing.number_sample import NumberSample
from qfbench.data.importing.preparing.planning import ImportPlan
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.data.importing.source import TableSource
from qfbench.data.spool import Spool
from qfbench.data.store import SplitName
from qfbench.data.store.block import Block
from qfbench.task.keys import category_keys
from qfbench.task.table import Doubles, Integers

_FEWEST_ROWS_FOR_A_TOTAL = 10


@dataclass
class SpooledFile:
    """A file's rows on disk, and the counts that splitting them needs."""

    spool: Spool
    #: Rows by target value. Counting stops once there are too many values to be classes.
    target_counts: Counter[float] = field(default_factory=Counter)
    _counted: dict[str, list[tuple[NDArray[Any], Integers]]] = field(default_factory=dict)

    def add(self, block: Block) -> None:
        self.spool.add(block.batch)
        if len(self.target_counts) <= MOST_CLASSES:
            values, counts = np.unique(block.target, return_counts=True)
            self.target_counts.update(dict(zip(values[: MOST_CLASSES + 1], counts, strict=False)))
        for role, values in block.extras.items():
            if role != "weight":
                self._counted.setdefault(role, []).append(np.unique(values, return_counts=True))

    def distinct(self, role: Literal["group", "time"]) -> tuple[NDArray[Any], Integers]:
        """The distinct groups or times in ascending order, and the rows of each."""
        values, counts = map(np.concatenate, zip(*self._counted[role], strict=True))
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct, np.bincount(positions, counts).astype(np.int64)


@contextmanager
def spooled_file(
    plan: ImportPlan,
    split: SplitName,
    target: TargetReader,
    folder: Path,
    all_lines: Integers | None = None,
) -> Iterator[SpooledFile]:
    """Convert the file that was given for `split`, without the rows that lack a target or time.

    With `all_lines`, the line of each of the file's rows, a row's group is its number among them.
    The main file comes first, and settles the recipe's offsets. If it needs any, it is read again.
    """
    recipe, converter = plan.recipe, plan.converters[split]
    sample = NumberSample(len(recipe.numeric)) if split == "train" else None
    with ExitStack() as stack:
        file = SpooledFile(stack.enter_context(closing(Spool(folder))))
        _fill(file, plan, split, target, sample, all_lines)
        if sample and (offsets := sample.offsets(recipe, converter.source.progress)):
            recipe.format, recipe.offsets = 2, offsets
            stack.close()
            file = SpooledFile(stack.enter_context(closing(Spool(folder))))
            _fill(file, plan, split, target, None, all_lines)
        yield file


def _fill(
    file: SpooledFile,
    plan: ImportPlan,
    split: SplitName,
    target: TargetReader,
    sample: NumberSample | None,
    all_lines: Integers | None,
) -> None:
    converter, spool = plan.converters[split], file.spool
    source = converter.source
    n_unlabelled = n_timeless = last_line = 0
    target_sum = last_target = 0.0
    for batch in source.batches():
        values = target.read(converter, batch)
        keep = ~np.isnan(values)
        n_unlabelled += int((~keep).sum())
        groups = times = None
        if plan.time:
            times = converter.values(batch, plan.time) + 0.0  # turns -0.0 into 0.0
            if split == "train":  # the rows of another file have their split already
                n_timeless += int((keep & np.isnan(times)).sum())
                keep &= ~np.isnan(times)
            times = times[keep]
        if plan.group:
            groups = category_keys(converter.texts(batch, plan.group)).view(np.int64)[keep]
        if all_lines is not None:
            groups = all_lines.searchsorted(batch.lines[keep])
        if keep.any():
            batch, values = batch.where(keep), values[keep]
            numeric, texts = converter.features(batch, plan.recipe.columns, plan.recipe.offsets)
            if sample:
                sample.add(numeric)
            weights = _weights(converter, batch, plan.weight) if plan.weight else None
            file.add(Block.of(as_stored(numeric), values, texts, groups, weights, times))
            target_sum += float(values.sum())
            last_target, last_line = float(values[-1]), int(batch.lines[-1])

    name, progress = source.table.file, source.progress
    if not spool.n_rows:
        raise InputError(f"no row of {name} has a usable value for {plan.target.name!r}.")
    if n_unlabelled := n_unlabelled + source.n_unlabelled:
        hint = _class_hint(plan, source)
        progress.note(f"{name}: dropped {counted(n_unlabelled, 'row')} without a target{hint}")
    if n_timeless:
        progress.warn(f"{name}: dropped {counted(n_timeless, 'row')} without a value for --time")
    converter.report_unreadable()
    could_be_total = not plan.target.categorical and spool.n_rows > _FEWEST_ROWS_FOR_A_TOTAL
    sum_above = target_sum - last_target
    if could_be_total and abs(sum_above - last_target) < 1e-6 * abs(last_target):
        progress.warn(
            f"{source.table.place(last_line)}: the target is the sum of those above it. "
            "If this is a row of totals, delete it, and import again with --force."
        )


def _weights(converter: CellConverter, batch: CellBatch, column: ColumnRecipe) -> Doubles:
    weights = converter.values(batch, column) + 0.0
    if len(unusable := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        weight, line = weights[unusable[0]], batch.lines[unusable[0]]
        found = "missing" if np.isnan(weight) else f"{weight:g}"
        if weight < 0:
            found = f"negative ({found})"
        raise InputError(
            f"{converter.source.table.place(line)}: the weight in column {column.name!r} is "
            f"{found}. Give every row a finite weight of 0 or more, or delete that row."
        )
    return weights


def _class_hint(plan: ImportPlan, source: TableSource) -> str:
    """A label such as None is taken for a missing value, but may be a class."""
    spellings = source.missing_targets.union(plan.target_survey.missing_spellings)
    labels = sorted(spellings.difference(plan.target.not_gaps))
    if labels and plan.target.categorical:
        return f" (if {quoted_list(labels)} is a class, pass it to --not-missing)"
    return ""
