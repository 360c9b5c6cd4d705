"""The second pass of an import: each file's rows are converted, and wait on disk to be stored.

Until all rows have been seen, no row has its split, no class its number, and no column its offset.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qfbench.core.errors import InputError, unknown
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles, Reals, Schema, Task
from qfbench.core.wording import counted
from qfbench.data.importing.plan import ImportPlan
from qfbench.data.read.convert import CellConverter, TargetReader, as_stored
from qfbench.data.read.input_file import CellBatch, quoted_list
from qfbench.data.read.options import MOST_CLASSES
from qfbench.data.read.recipe import ColumnRecipe
from qfbench.data.store.manifest import SplitName
from qfbench.data.store.spool import Block, Labels, Pool
from qfbench.data.store.writer import SplitRule
from qfbench.task.columns import category_keys, merging_warning, offset_for, sample_rows
from qfbench.task.splits import TRAIN

_AFFIRMATIVE = ["1", "true", "yes"]


class ConvertedRows:
    """A pool for each file of a plan. Its numbers are float64, and its classes are still codes.

    With `numbered`, a file's lines count its rows from 1, and each row keeps its number.
    """

    def __init__(self, plan: ImportPlan, folder: Path, *, numbered: bool = False) -> None:
        self._plan, self._numbered, self._swaps_classes = plan, numbered, False
        self.pools = {split: Pool(folder) for split in plan.converters}
        self.target = TargetReader(plan.target)
        #: The distinct targets in the pools, or enough of them to show that they are no classes.
        self.target_values: set[float] = set()

    def read(self, asked: Task | None, progress: Progress) -> Schema:
        """Fill the pools, and settle the task, the classes and the recipe's offsets."""
        recipe, sample = self._plan.recipe, NumberSample(len(self._plan.recipe.numeric))
        values = {split: self._read_file(split, sample) for split in self.pools}
        # A date needs no offset, as its day and its hour are features of their own.
        plain = {column.name for column in recipe.columns if column.holds == "numbers"}
        recipe.offsets = sample.offsets(recipe.numeric, plain, progress)
        self._require_shared_classes(values)
        self.target_values = set().union(*values.values())
        task = self.target.settle(self.target_values, asked)
        return Schema(task, recipe.numeric, recipe.categorical, tuple(self.target.classes))

    def labels(self) -> Iterator[Labels]:
        """Those of the main file, as a rule for splitting sees them: with the classes sorted."""
        for labels in self.pools["train"].labels():
            yield labels | {"target": self.target.encode(labels["target"])}

    def with_positive_last(self, schema: Schema, rule: SplitRule, asked: str | None) -> Schema:
        """Of two classes, the second is the positive one to every metric, figure and library.

        It is the one `asked` for, or else 1, true or yes, or else the rarer in the training rows.
        """
        classes = schema.classes
        if schema.task != "binary":
            if asked is not None:
                raise InputError(
                    f"--positive needs two classes, and this is a {schema.task} task. Leave it out."
                )
            return schema
        words = _AFFIRMATIVE if asked is None else [asked.casefold()]
        named = [asked] if asked in classes else [x for x in classes if x.casefold() in words]
        if len(named) == 1:
            self._swaps_classes = named[0] == classes[0]
        elif asked is not None:
            raise unknown("--positive class", asked, classes)
        else:
            trained = (labels["target"][rule(labels) == TRAIN] for labels in self.labels())
            self._swaps_classes = sum(2 * target.sum() - len(target) for target in trained) > 0
        return replace(schema, classes=classes[::-1]) if self._swaps_classes else schema

    def finished(self, block: Block) -> Block:
        """A pool's block as it is stored."""
        names, offsets = self._plan.recipe.numeric, self._plan.recipe.offsets
        return narrowed(block, names, offsets, lambda y: self._swapped(self.target.encode(y)))

    def by_sorted_classes(self, rule: SplitRule) -> SplitRule:
        """The rule for finished blocks, so that no split depends on which class is positive."""
        return lambda labels: rule(labels | {"target": self._swapped(labels["target"])})

    def _swapped(self, target: Doubles) -> Doubles:
        return 1 - target if self._swaps_classes else target

    def close(self) -> None:
        for pool in self.pools.values():
            pool.close()

    def _read_file(self, split: SplitName, sample: "NumberSample") -> set[float]:
        """Pool the rows that have a target and any time that is needed. Return their targets."""
        plan, pool, converter = self._plan, self.pools[split], self._plan.converters[split]
        reader, target_values = converter.reader, set[float]()
        n_unlabelled = n_timeless = 0
        for batch in reader.batches():
            labels = {"target": self.target.read(converter, batch)}
            keep = ~np.isnan(labels["target"])
            n_unlabelled += int((~keep).sum())
            if plan.time:
                labels["time"] = converter.values(batch, plan.time) + 0.0  # turns -0.0 into 0.0
                if split == "train":  # the rows of another file have their split already
                    n_timeless += int((keep & np.isnan(labels["time"])).sum())
                    keep &= ~np.isnan(labels["time"])
            if not keep.any():
                continue
            batch, labels = batch.where(keep), {role: all_[keep] for role, all_ in labels.items()}
            numeric, texts = converter.features(batch, plan.recipe.columns, {})
            if split == "train":
                sample.add(numeric)
            if len(target_values) <= MOST_CLASSES:
                target_values.update(np.unique(labels["target"])[: MOST_CLASSES + 1].tolist())
            groups = category_keys(converter.texts(batch, plan.group)) if plan.group else None
            block = Block.of(
                numeric.T,
                labels["target"],
                texts,
                dtype=np.float64,
                group=None if groups is None else groups.view(np.int64),
                weight=_weights(converter, batch, plan.weight) if plan.weight else None,
                time=labels.get("time"),
                row_number=batch.lines - 1 if self._numbered else None,
            )
            pool.add(block)

        name, progress = reader.table.file, reader.progress
        if not pool.n_rows:
            raise InputError(f"no row of {name} has a usable value for {plan.target.name!r}.")
        if n_unlabelled := n_unlabelled + reader.n_unlabelled:
            progress.note(f"{name}: dropped {counted(n_unlabelled, 'row')} without a target")
        if n_timeless:
            progress.warn(
                f"{name}: dropped {counted(n_timeless, 'row')} without a value for --time"
            )
        converter.report_unreadable()
        return target_values

    def _require_shared_classes(self, values: Mapping[SplitName, set[float]]) -> None:
        """Two files that spell every class differently would give each model an error of 1."""
        trained = self.target.classes_among(values["train"])
        files = {split: one.reader.table.file for split, one in self._plan.converters.items()}
        for split, file in files.items():
            own = self.target.classes_among(values[split])
            if trained and set(trained).isdisjoint(own):
                raise InputError(
                    f"{file} shares no class with {files['train']}: it has {quoted_list(own)}, "
                    f"and that has {quoted_list(trained)}. Spell the classes alike."
                )


def narrowed(
    block: Block,
    names: Sequence[str],
    offsets: Mapping[str, float],
    encode: Callable[[Doubles], Doubles] = np.asarray,
) -> Block:
    """With its numbers in float32, less their offsets, and its target encoded."""
    numeric, labels = np.asarray(block.numeric, np.float64), block.labels
    if offsets:
        numeric = numeric - np.array([offsets.get(name, 0.0) for name in names])
    target = encode(labels.pop("target"))
    return Block.of(as_stored(numeric.T), target, block.categories, dtype=np.float32, **labels)


def _weights(converter: CellConverter, batch: CellBatch, column: ColumnRecipe) -> Doubles:
    weights = converter.values(batch, column) + 0.0
    if len(unusable := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        weight, line = weights[unusable[0]], batch.lines[unusable[0]]
        found = "missing" if np.isnan(weight) else f"{weight:g}"
        if weight < 0:
            found = f"negative ({found})"
        raise InputError(
            f"{converter.reader.table.place(line)}: the weight in column {column.name!r} is "
            f"{found}. Give every row a finite weight of 0 or more, or delete that row."
        )
    return weights


class NumberSample:
    """The main file's first rows and evenly spaced ones, to find the columns that need an offset.

    How the file is cut into batches plays no part.
    """

    def __init__(self, n_columns: int) -> None:
        self._size, self._n_seen, self._step = sample_rows(n_columns), 0, 1
        self._first = self._spaced = np.empty((n_columns, 0))

    def add(self, numeric: Reals) -> None:
        """`numeric` is (columns, rows)."""
        if (room := self._size - self._n_seen) > 0:
            self._first = np.hstack([self._first, numeric[:, :room]])
        self._spaced = np.hstack(
            [self._spaced, numeric[:, -self._n_seen % self._step :: self._step]]
        )
        self._n_seen += numeric.shape[1]
        while self._spaced.shape[1] > self._size:
            self._spaced, self._step = self._spaced[:, ::2], 2 * self._step

    def offsets(
        self, names: Sequence[str], plain: Collection[str], progress: Progress
    ) -> dict[str, float]:
        """Of the `plain` ones among the columns."""
        found = {}
        for name, *parts in zip(names, self._first, self._spaced, strict=True):
            if name in plain:
                offset = offset_for(np.concatenate(parts))
                if offset.value:
                    found[name] = offset.value
                    progress.note(
                        f"column {name!r}: models see it less {offset.value:.15g}, which keeps its "
                        "values apart in float32"
                    )
                if offset.still_merges:
                    progress.warn(merging_warning(name))
        return found
