"""Which split each row of the main file goes to."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.data.importing.preparing.planning import ImportPlan
from qfbench.data.importing.preparing.spooling import SpooledFile
from qfbench.data.store import SPLITS, SplitName
from qfbench.data.store.block import Block
from qfbench.task.splits import GroupDealer, Parts, RandomDealer, StratifiedDealer, share_out

_SEED = 0

#: Takes the blocks in order, and gives the position in `SPLITS` of each row's split.
SplitRule = Callable[[Block], Parts]


def all_to(split: SplitName) -> SplitRule:
    return lambda block: np.full(len(block), SPLITS.index(split))


def choose_rule(
    plan: ImportPlan, classes: Collection[float], files: Mapping[SplitName, SpooledFile]
) -> tuple[SplitRule, str]:
    """The main file's rule, and the same in words. `classes` are their values in the spool."""
    if len(files) == len(SPLITS):
        return all_to("train"), "as given"
    # In fifths of the main file. A split that has a file of its own takes none.
    valid, test = (0 if split in files else 1 for split in ("valid", "test"))
    main, weights = files["train"], [5 - valid - test, valid, test]
    if plan.group:
        name = plan.group.name
        return _by_group(f"--group {name!r}", main, weights, _SEED), f"by whole groups of {name!r}"
    if plan.time:  # the rows of one moment are a group, and the groups are not shuffled
        name = plan.time.name
        return _by_group(f"--time {name!r}", main, weights, None), f"in the order of {name!r}"
    sizes = share_out(main.spool.n_rows, weights)
    if classes:
        counts = [int(main.target_counts[value]) for value in classes]
        stratified = StratifiedDealer(counts, sizes, _SEED)
        return lambda block: stratified.deal(block.target), "at random within each class"
    at_random = RandomDealer(sizes, _SEED)
    return lambda block: at_random.deal(len(block)), "at random"


def _by_group(flag: str, file: SpooledFile, weights: list[int], seed: int | None) -> SplitRule:
    groups, counts = file.groups()
    if len(groups) < (n_splits := np.count_nonzero(weights)):
        values = counted(len(groups), "distinct value")
        raise InputError(
            f"{flag} has {values}, and {n_splits} splits need one each. Choose another column."
        )
    dealer = GroupDealer(groups, counts, weights, seed)
    return lambda block: dealer.deal(np.asarray(block.group))
