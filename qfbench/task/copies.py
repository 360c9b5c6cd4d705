"""Copies: rows with the same features, unless chance explains them, or they are a recurring case.

Each set of copies gets a number from 1, and every other row gets 0. The sets are numbered class by
class and then by size, so dealing them out by their numbers gives each part its share.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Rows
from qfbench.task.splits import TEST, UNUSED, hash_numbers

#: Reads all rows anew, in chunks.
ReadRows = Callable[[], Iterable[Rows]]

_MOST_HASHES = 1 << 23  # in memory at once; a longer table is read more often
_SAMPLE_VALUES, _FEWEST_ROWS = 1 << 19, 500
_UNLIKELY = 0.05  # equal rows that chance would give a row
_COMMON = 0.1  # a row that fills more of the table is a usual case, such as an empty form
_VARIED = 0.2  # of the disagreement that unrelated labels have
_MOST_REPLICATES = 10


def find_copies(read: ReadRows, n_rows: int, *, at_random: bool = True) -> NDArray[np.int32] | None:
    """Each row's set, in the order of `read`. None if the equal rows are no copies.

    If their labels vary, each is an observation of its own, such as a shop on another Monday. Only
    a split `at_random` keeps a few such replicates together, because it loses no row by that.
    """
    repeated, sizes = map(np.concatenate, zip(*_repeated_hashes(read, n_rows), strict=True))
    if not len(repeated):
        return None
    repeated, sizes = np.sort(repeated), sizes[np.argsort(repeated)]
    sets, labels, samples = [], [], list[Rows]()
    for rows in read():
        hashes = _hashes(rows)
        places = repeated.searchsorted(hashes).clip(max=len(repeated) - 1)
        sets.append(own := np.where(repeated[places] == hashes, places + 1, 0).astype(np.int32))
        labels.append(rows.labels()[own > 0])
        # The sample has up to `size` of the repeated rows, once each, and about as many others.
        size = max(_FEWEST_ROWS, _SAMPLE_VALUES // (rows.numeric.shape[1] + rows.keys.shape[1]))
        is_drawn = np.where(own > 0, own <= size, hashes % np.uint64(1 + n_rows // size) == 0)
        sample = Rows.join([*samples, rows.take(is_drawn)])
        samples = [sample := sample.take(np.unique(_hashes(sample), return_index=True)[1])]
    n_distinct = n_rows - (sizes - 1).sum()
    chances = _chances(sample) * (scale := n_distinct / len(sample))
    is_unlikely, is_set = chances < _UNLIKELY, sizes <= max(2, _COMMON * n_rows)
    n_unlikely = is_unlikely[np.isin(_hashes(sample), repeated)].mean() * len(repeated)
    # Among many rows, some that are unlikely to repeat do so all the same.
    if n_unlikely <= max(len(repeated) / 2, scale * chances[is_unlikely].sum()) or not is_set.any():
        return None
    of_row, label_of_set = np.concatenate(sets), np.zeros(len(repeated))
    members, label = of_row[of_row > 0] - 1, np.concatenate(labels)
    label_of_set[members] = label
    differing = np.count_nonzero(label != label_of_set[members]) / (sizes - 1).sum()
    unrelated = 1 - np.square(np.unique(label, return_counts=True)[1] / len(label)).sum()
    if differing > _VARIED * unrelated and (not at_random or np.median(sizes) > _MOST_REPLICATES):
        return None
    order, numbers = np.lexsort([sizes, label_of_set]), np.zeros(1 + len(repeated), np.int32)
    numbers[1 + order[is_set[order]]] = 1 + np.arange(is_set.sum())
    return numbers[of_row]


def without_seen_copies(parts: NDArray[Any], copy: NDArray[Any]) -> NDArray[Any]:
    """A set that spans several parts stays in the last alone, so that no test row is lost."""
    last, is_used = np.zeros(copy.max() + 1, parts.dtype), (copy > 0) & (parts <= TEST)
    np.maximum.at(last, copy[is_used], parts[is_used])
    return np.where(parts < last[copy], UNUSED, parts)


def _repeated_hashes(read: ReadRows, n_rows: int) -> Iterator[tuple[NDArray[Any], ...]]:
    """The hashes that several rows have, and how many rows. Each pass finds a share of them."""
    for share in range(n_passes := 1 + n_rows // _MOST_HASHES):
        hashes = np.concatenate([h[h % np.uint64(n_passes) == share] for h in map(_hashes, read())])
        hashes.sort()
        repeated, n_further = np.unique(hashes[1:][hashes[1:] == hashes[:-1]], return_counts=True)
        yield repeated, n_further + 1


def _chances(rows: Rows) -> Doubles:
    """For each of these distinct rows, about how many equal rows chance would give it.

    Columns are compared one by one, those with few values first. While other rows still agree with
    a row, they are counted, so columns that go together, as a survey's do, are no surprise. Once it
    stands alone, each further column would agree only as often as its value occurs.
    """
    n_rows = len(rows)
    columns = [np.unique(one, return_inverse=True) for one in (*rows.numeric.T, *rows.keys.T)]
    so_far, chances = np.zeros(n_rows, np.intp), np.full(n_rows, float(n_rows))
    for values, codes in sorted(columns, key=lambda column: len(column[0])):
        so_far = np.unique(so_far * n_rows + codes, return_inverse=True)[1]
        n_alike, counts = np.bincount(so_far)[so_far] - 1, np.bincount(codes).astype(np.float64)
        if values.dtype.kind == "f":  # a measurement to four decimals is rarer than a table shows
            small = np.where(abs(values) < 1e4, values, 0)
            counts[(counts == 1) & (small != small.round(3))] = 0.01
        chances = np.where(n_alike > 0, n_alike, chances * counts[codes] / n_rows)
    return chances


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    """Of the features. NaN has many bit patterns, and 0 has two."""
    numeric = np.where(np.isnan(rows.numeric), np.float32("nan"), rows.numeric + np.float32(0))
    hashes = np.zeros(len(rows), np.uint64)
    for seed, part in enumerate((numeric, rows.keys)):
        words = np.ascontiguousarray(part).view(np.uint32)
        hashes += np.einsum("rw,w->r", words, hash_numbers(np.arange(words.shape[1]), seed))
    return hash_numbers(hashes, 0)
