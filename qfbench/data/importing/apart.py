"""Storing the rows of a user's files so that no test row has been seen: by its group, or a copy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Rows
from qfbench.core.wording import counted
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.spool import Block, Pool
from qfbench.data.store.writer import DatasetWriter, SplitRule
from qfbench.task.columns import category_keys, to_arrow
from qfbench.task.copies import find_copies, without_seen_copies

#: Fibonacci numbers: any run of such steps covers the ring evenly.
_STEP, _RING = 46_368, 75_025


def all_to(split: SplitName) -> SplitRule:
    return lambda labels: np.full(len(labels["target"]), SPLITS.index(split))


def require_whole_groups(pools: Mapping[SplitName, Pool], cure: str) -> None:
    for one, other in combinations(pools, 2):
        groups, others = (pools[split].counts("group")[0] for split in (one, other))
        if shared := len(np.intersect1d(groups, others)):
            raise InputError(
                f"the {one} and {other} files share {counted(shared, 'group')}. To score on new "
                f"groups, keep each in one file, under an id of its own. {cure}"
            )


def write_apart(
    writer: DatasetWriter,
    pools: Mapping[SplitName, Pool],
    finished: Callable[[Block], Block],
    rule: SplitRule,
    dealt: Sequence[int],
) -> None:
    """Empty the pools, whose blocks are stored `finished`. `rule` splits the first, "train".

    If it does so at random, `dealt` has the splits' shares, and sets of copies are dealt whole.
    """
    rules = {split: all_to(split) for split in pools} | {"train": rule}

    def read() -> Iterator[Rows]:
        for block in (one for pool in pools.values() for one in pool.blocks()):
            keys = np.array([category_keys(texts) for texts in block.categories], np.uint64)
            yield Rows(finished(block).numeric, keys.reshape(-1, len(block)).T, block.target)

    n_rows = sum(pool.n_rows for pool in pools.values())
    if (copy := find_copies(read, n_rows, at_random=np.count_nonzero(dealt) == 3)) is None:
        for split, pool in pools.items():
            writer.split_and_write(map(finished, pool.drain()), rules[split], pool.n_rows)
        return
    blocks = ((split, finished(one)) for split, pool in pools.items() for one in pool.blocks())
    parts = np.concatenate([rules[split](one.labels).astype(np.uint8) for split, one in blocks])
    if dealt:
        rows = np.flatnonzero(((copy > 0) & (parts < len(dealt)))[: pools["train"].n_rows])
        places = (copy[rows].astype(np.int64) - 1) * _STEP % _RING * sum(dealt) // _RING
        parts[rows] = np.cumsum(dealt).searchsorted(places, "right")
    parts, done = _kept_apart(parts, copy, writer.progress), 0
    for block in (finished(one) for pool in pools.values() for one in pool.drain()):
        own, done = slice(done, done + len(block)), done + len(block)
        marked = Block(block.batch.append_column("copy", to_arrow(copy[own].astype(np.int64))))
        for number, split in enumerate(SPLITS):
            writer.write(split, marked.take(parts[own] == number))


def _kept_apart(parts: NDArray[Any], copy: NDArray[Any], progress: Progress) -> NDArray[Any]:
    kept = without_seen_copies(parts, copy)
    n_copies = np.count_nonzero(copy) - copy.max()
    progress.note(f"copies of a row stay in one split: {counted(n_copies, 'row')} repeated another")
    for number, split in enumerate(SPLITS):
        n_rows, n_kept = np.count_nonzero(parts == number), np.count_nonzero(kept == number)
        if 2 * n_kept < n_rows:
            raise InputError(
                f"{n_rows - n_kept:,} of the {n_rows:,} {split} rows have a copy among the rows "
                "of a later split. Delete the copies, keep a column that tells them apart, or "
                "give one file to be split at random."
            )
        if n_kept < n_rows:
            lost = counted(int(n_rows - n_kept), f"{split} row")
            progress.warn(f"left out {lost} with a copy in a later split")
    return kept
