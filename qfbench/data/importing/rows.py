"""The second pass of an import: each file's rows are converted, counted, and set aside on disk.

No row can be given its split, and no class its number, until all rows have been seen.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.record import SPLIT_BY_TIME
from qfbench.core.table import Doubles, Integers
from qfbench.core.wording import counted
from qfbench.data.importing.plan import ImportPlan, NumberSample
from qfbench.data.read.convert import CellConverter, TargetReader, as_stored
from qfbench.data.read.input_file import CellBatch, quoted_list
from qfbench.data.read.options import MOST_CLASSES
from qfbench.data.read.recipe import ColumnRecipe
from qfbench.data.read.source import TableSource
from qfbench.data.store.block import Block
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.spool import Spool
from qfbench.task.columns import category_keys
from qfbench.task.splits import (
    GroupSplit,
    GroupStarts,
    Parts,
    RandomSplit,
    StratifiedSplit,
    share_out,
)

# MERGED spooling:
# (its docstring heads the file)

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
            recipe.offsets = offsets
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
    labels = sorted(spellings.difference(plan.target.not_missing))
    if labels and plan.target.categorical:
        return f" (if {quoted_list(labels)} is a class, pass it to --not-missing)"
    return ""


# MERGED splitting:
# Which split each row of the main file goes to.

_SEED = 0

#: The split of a row that gets none.
LEFT_OUT = -1


class SplitRule(NamedTuple):
    #: Takes the blocks in order, and gives the position in `SPLITS` of each row's split.
    deal: Callable[[Block], Parts]
    words: str
    groups_apart: bool = True


def all_to(split: SplitName) -> SplitRule:
    return SplitRule(lambda block: np.full(len(block), SPLITS.index(split)), "as given")


def choose_rule(
    plan: ImportPlan, classes: Collection[float], files: Mapping[SplitName, SpooledFile]
) -> SplitRule:
    """The main file's rule. `classes` are their values in the spool."""
    if len(files) == len(SPLITS):
        return all_to("train")._replace(
            groups_apart=not (plan.time and plan.group and _groups_last(files))
        )
    # In fifths of the main file. A split that has a file of its own takes none.
    valid, test = (0 if split in files else 1 for split in ("valid", "test"))
    main, weights = files["train"], [5 - valid - test, valid, test]
    if plan.time:
        moments = _dealer("time", plan.time.name, main, weights)
        by_time = SplitRule(
            lambda block: moments.assign(np.asarray(block.time)),
            f"{SPLIT_BY_TIME} {plan.time.name!r}",
        )
        if not plan.group:
            return by_time
        progress = plan.converters["train"].source.progress
        return _with_groups(by_time, moments, main, plan.group.name, progress)
    if plan.group:
        groups = _dealer("group", plan.group.name, main, weights)
        words = f"by whole groups of {plan.group.name!r}"
        return SplitRule(lambda block: groups.assign(np.asarray(block.group)), words)
    sizes = share_out(main.spool.n_rows, weights)
    if classes:
        counts = [int(main.target_counts[value]) for value in classes]
        stratified = StratifiedSplit(counts, sizes, _SEED)
        return SplitRule(
            lambda block: stratified.assign(block.target), "at random within each class"
        )
    at_random = RandomSplit(sizes, _SEED)
    return SplitRule(lambda block: at_random.assign(len(block)), "at random")


def _groups_last(files: Mapping[SplitName, SpooledFile]) -> bool:
    """Whether most rows of the test file belong to groups of the main file."""
    groups, counts = files["test"].distinct("group")
    return bool(
        2 * counts[np.isin(groups, files["train"].distinct("group")[0])].sum() > counts.sum()
    )


def _dealer(
    role: Literal["group", "time"], column: str, file: SpooledFile, weights: list[int]
) -> GroupSplit:
    """The rows of one moment are a group too, and those groups are not shuffled."""
    groups, counts = file.distinct(role)
    if len(groups) < (n_splits := np.count_nonzero(weights)):
        raise InputError(
            f"--{role} {column!r} has {counted(len(groups), 'distinct value')}, and {n_splits} "
            "splits need one each. Choose another column."
        )
    return GroupSplit(groups, counts, weights, _SEED if role == "group" else None)


def _with_groups(
    by_time: SplitRule, moments: GroupSplit, file: SpooledFile, column: str, progress: Progress
) -> SplitRule:
    """A group belongs to the split in which it begins, and its rows after that are left out.

    Leaving out the earlier rows instead would choose the training rows by their future.
    """
    starts = GroupStarts((block.group, block.time) for block in map(Block, file.spool))

    def deal(block: Block) -> Parts:
        parts = by_time.deal(block)
        return np.where(parts == moments.assign(starts.of(block.group)), parts, LEFT_OUT)

    n_rows, n_lost = np.zeros((2, len(SPLITS)), np.intp)
    for block in map(Block, file.spool):
        parts = by_time.deal(block)
        n_rows += np.bincount(parts, minlength=len(SPLITS))
        n_lost += np.bincount(parts[deal(block) == LEFT_OUT], minlength=len(SPLITS))
    if (2 * n_lost > n_rows).any():
        progress.warn(
            f"the same groups of {column!r} last from early rows to late ones, so time alone "
            "decides the splits, and they share groups. The scores are for the future of known "
            "groups. To score on new groups, leave out --time."
        )
        return by_time._replace(groups_apart=False)
    if n_lost.any():
        progress.warn(
            f"left out {counted(int(n_lost.sum()), 'row')} whose group of {column!r} began in an "
            "earlier split. To keep them, leave out --group."
        )
    return SplitRule(deal, f"{by_time.words}, with no group of {column!r} in two splits")
