"""Which split each row of the main file goes to."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.record import SPLIT_BY_TIME
from qfbench.core.wording import counted
from qfbench.data.importing.preparing.planning import ImportPlan
from qfbench.data.importing.preparing.spooling import SpooledFile
from qfbench.data.store import SPLITS, SplitName
from qfbench.data.store.block import Block
from qfbench.task.splits import (
    GroupDealer,
    GroupStarts,
    Parts,
    RandomDealer,
    StratifiedDealer,
    share_out,
)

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
            lambda block: moments.deal(np.asarray(block.time)),
            f"{SPLIT_BY_TIME} {plan.time.name!r}",
        )
        if not plan.group:
            return by_time
        progress = plan.converters["train"].source.progress
        return _with_groups(by_time, moments, main, plan.group.name, progress)
    if plan.group:
        groups = _dealer("group", plan.group.name, main, weights)
        words = f"by whole groups of {plan.group.name!r}"
        return SplitRule(lambda block: groups.deal(np.asarray(block.group)), words)
    sizes = share_out(main.spool.n_rows, weights)
    if classes:
        counts = [int(main.target_counts[value]) for value in classes]
        stratified = StratifiedDealer(counts, sizes, _SEED)
        return SplitRule(lambda block: stratified.deal(block.target), "at random within each class")
    at_random = RandomDealer(sizes, _SEED)
    return SplitRule(lambda block: at_random.deal(len(block)), "at random")


def _groups_last(files: Mapping[SplitName, SpooledFile]) -> bool:
    """Whether most rows of the test file belong to groups of the main file."""
    groups, counts = files["test"].distinct("group")
    return bool(
        2 * counts[np.isin(groups, files["train"].distinct("group")[0])].sum() > counts.sum()
    )


def _dealer(
    role: Literal["group", "time"], column: str, file: SpooledFile, weights: list[int]
) -> GroupDealer:
    """The rows of one moment are a group too, and those groups are not shuffled."""
    groups, counts = file.distinct(role)
    if len(groups) < (n_splits := np.count_nonzero(weights)):
        raise InputError(
            f"--{role} {column!r} has {counted(len(groups), 'distinct value')}, and {n_splits} "
            "splits need one each. Choose another column."
        )
    return GroupDealer(groups, counts, weights, _SEED if role == "group" else None)


def _with_groups(
    by_time: SplitRule, moments: GroupDealer, file: SpooledFile, column: str, progress: Progress
) -> SplitRule:
    """A group belongs to the split in which it begins, and its rows after that are left out.

    Leaving out the earlier rows instead would choose the training rows by their future.
    """
    starts = GroupStarts((block.group, block.time) for block in map(Block, file.spool))

    def deal(block: Block) -> Parts:
        parts = by_time.deal(block)
        return np.where(parts == moments.deal(starts.of(block.group)), parts, LEFT_OUT)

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
