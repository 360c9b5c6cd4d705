"""Which rows train, validate and test: in one split, or in each fold of a cross-validation.

The counts are exact, and the rows are the same on every machine. Only integer arithmetic is used,
as NumPy does not promise that its generators keep their streams. A rule sees the rows in order, a
block at a time, and answers with the number of each row's part, so its memory does not grow with
the rows.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfbench.core.errors import InputError
from qfbench.core.table import Integers, Rows, Schema, Table, chunks
from qfbench.core.wording import counted

Parts = NDArray[np.intp]

_GROUP_SEED = 0x4752_5550  # apart from those that split groups
_FEISTEL_ROUNDS = 6
_DRAWN_AT_ONCE = 32_768  # a call costs about as much as this many rows
_MOST_BUNDLES = 4096  # more groups than this are dealt several at a time

SPLITMIX_GAMMA = np.uint64(0x9E3779B97F4A7C15)
#: Each has a shift and a factor.
SPLITMIX_ROUNDS = np.array([[30, 0xBF58476D1CE4E5B9], [27, 0x94D049BB133111EB], [31, 1]], np.uint64)


def hash_numbers(numbers: ArrayLike, seed: int) -> NDArray[np.uint64]:
    """A hash of each integer. For one seed, no two integers have the same."""
    return salted_hash(numbers, salted_hash([1], np.uint64(seed % 2**64))[0])


def salted_hash(numbers: ArrayLike, salt: np.uint64) -> NDArray[np.uint64]:
    """SplitMix64 (Steele, Lea and Flood, 2014): the outputs at these steps from state `salt`."""
    values = np.asarray(numbers).astype(np.uint64) * SPLITMIX_GAMMA + salt
    for shift, factor in SPLITMIX_ROUNDS:
        values ^= values >> shift
        values *= factor
    return values


def permute(numbers: ArrayLike, total: int, seed: int) -> NDArray[np.uint64]:
    """Where each of `numbers` lands in a seeded permutation of 0 .. total - 1.

    A Feistel network permutes the next power of two; what lands past `total` goes through again.
    """
    positions = np.asarray(numbers).astype(np.uint64)
    if len(positions) and positions.max() >= total:
        raise ValueError(f"more rows than the {total} that were counted")
    bits = max(2, (total - 1).bit_length())
    pending = np.arange(len(positions))
    while len(pending):
        positions[pending] = _feistel(positions[pending], bits, seed)
        pending = pending[positions[pending] >= total]
    return positions


def _feistel(values: NDArray[np.uint64], bits: int, seed: int) -> NDArray[np.uint64]:
    high_bits, low_bits = np.uint64(bits - bits // 2), np.uint64(bits // 2)
    high, low = values >> low_bits, values & np.uint64(2 ** (bits // 2) - 1)
    for round_ in range(_FEISTEL_ROUNDS):
        high ^= hash_numbers(low, seed * _FEISTEL_ROUNDS + round_) >> (np.uint64(64) - high_bits)
        high, low, high_bits, low_bits = low, high, low_bits, high_bits
    return high << low_bits | low


def share_out(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers in proportion to `weights` that add up to `total` (largest remainders)."""
    whole = sum(weights)
    shares = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(total * weights[i] % whole))
    for index in by_remainder[: total - sum(shares)]:
        shares[index] += 1
    return shares


class RandomSplit:
    """Assigns `sum(sizes)` rows at random, exactly `sizes[i]` of them to part i."""

    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        self._ends, self._seed = np.cumsum(sizes, dtype=np.uint64), seed
        self._ready, self._drawn = np.empty(0, np.intp), 0

    def assign(self, n_rows: int) -> Parts:
        """The parts of the next `n_rows` rows."""
        if (missing := n_rows - len(self._ready)) > 0:
            total = int(self._ends[-1])
            count = max(missing, min(_DRAWN_AT_ONCE, total - self._drawn))
            positions = permute(np.arange(self._drawn, self._drawn + count), total, self._seed)
            drawn = np.searchsorted(self._ends, positions, side="right")
            self._ready, self._drawn = np.append(self._ready, drawn), self._drawn + count
        parts, self._ready = self._ready[:n_rows], self._ready[n_rows:]
        return parts


class StratifiedSplit:
    """Assigns exactly `sizes[i]` rows to part i, and each class in those proportions.

    `class_counts[c]` is the number of rows of class c. Rare classes are shared out first, and each
    gets a row in part 0 while there is room, so that training sees every class.
    """

    def __init__(self, class_counts: Sequence[int], sizes: Sequence[int], seed: int) -> None:
        if sum(class_counts) != sum(sizes):
            raise ValueError("the classes and the parts must hold the same rows")
        room = [int(size) for size in sizes]
        self._of_class: dict[int, RandomSplit] = {}
        for number in sorted(np.flatnonzero(class_counts).tolist(), key=class_counts.__getitem__):
            shares = share_out(int(class_counts[number]), room)
            if shares[0] == 0 and room[0] > 0:
                shares[shares.index(max(shares))] -= 1
                shares[0] = 1
            room = [left - share for left, share in zip(room, shares, strict=True)]
            self._of_class[number] = RandomSplit(shares, seed + ((number + 1) << 32))

    def assign(self, classes: NDArray[Any]) -> Parts:
        """The parts of the next rows, given the number of each one's class."""
        parts = np.empty(len(classes), np.intp)
        for number in np.unique(classes).tolist():
            rows = np.flatnonzero(classes == number)
            parts[rows] = self._of_class[int(number)].assign(len(rows))
        return parts


def cut_in_order(counts: ArrayLike, weights: Sequence[int]) -> Parts:
    """The part of each group in a row of them, so that the parts' `counts` come near `weights`.

    Given as many groups as parts with a weight, none of those parts is empty.
    """
    rows = np.asarray(counts, np.int64)
    used = np.flatnonzero(weights)
    row_ends = np.cumsum(share_out(int(rows.sum()), weights))[used]
    # A group goes to the part in which its middle row falls.
    cuts = np.searchsorted(2 * np.cumsum(rows) - rows, 2 * row_ends).tolist()
    for index in range(len(cuts)):
        earliest = (cuts[index - 1] if index else 0) + 1
        latest = len(rows) - (len(cuts) - 1 - index)
        cuts[index] = max(0, min(max(cuts[index], earliest), latest))
    return used[np.searchsorted(cuts, np.arange(len(rows)), side="right")]


def bundled(n_groups: int, n_classes: int, blocks: Iterable[tuple[Parts, Any]]) -> Integers:
    """(bundles, classes): the rows of each, from the numbers of all rows' groups and classes.

    Group i is in the bundle i % bundles, and alone there unless the groups are very many.
    """
    counts = np.zeros((min(n_groups, _MOST_BUNDLES), n_classes), np.int64)
    for groups, classes in blocks:
        np.add.at(counts, (groups % len(counts), classes.astype(np.intp)), 1)
    return counts


def deal(counts: Integers, weights: Sequence[int], seed: int) -> Parts:
    """The part of each bundle, so that every class is shared out about as `weights` say.

    Bundles with rare classes come first. Each goes to a part that still lacks its classes or,
    failing that, to the one that is furthest behind in them. Parts that are still empty at the end
    get the last bundles.
    """
    used, has = np.flatnonzero(weights), counts > 0
    shares = -(-(counts << 20) // counts.sum(0).clip(1))  # of each class, in whole numbers
    factors = math.lcm(*filter(None, weights)) // np.asarray(weights)[used]
    rarity = np.where(has, has.sum(0), len(counts)).min(1)
    order = np.lexsort([hash_numbers(np.arange(len(counts)), seed), -has.sum(1), rarity])
    held, parts = np.zeros((len(used), counts.shape[1]), np.int64), np.empty(len(counts), np.intp)
    for n_dealt, bundle in enumerate(order):
        own, sizes = shares[bundle], held.sum(1)
        must_wait = (sizes > 0) & (len(order) - n_dealt <= (sizes == 0).sum())
        n_new, surplus = (held == 0) @ own.clip(max=1), (2 * held + own) @ own * factors
        part = np.lexsort([sizes * factors, surplus, -n_new, must_wait])[0]
        held[part] += own
        parts[bundle] = used[part]
    return parts


class GroupSplit:
    """Assigns whole groups at random, so that the parts' rows come near the shares in `weights`.

    `groups` holds each distinct id, and `counts` its rows. Without a seed, groups go in order of
    id, which suits moments in time.
    """

    def __init__(
        self, groups: ArrayLike, counts: ArrayLike, weights: Sequence[int], seed: int | None
    ) -> None:
        ids = np.asarray(groups)
        shuffled = np.argsort(ids if seed is None else hash_numbers(ids, seed))
        parts = np.empty(len(ids), np.intp)
        parts[shuffled] = cut_in_order(np.asarray(counts)[shuffled], weights)
        by_id = np.argsort(ids)
        self._ids, self._parts, self._weights, self._seed = ids[by_id], parts[by_id], weights, seed

    def assign(self, groups: ArrayLike) -> Parts:
        """The parts of rows, given the group of each."""
        return self._parts[np.searchsorted(self._ids, np.asarray(groups))]

    def stratify(self, n_classes: int, blocks: Iterable[tuple[Any, Any]]) -> None:
        """Assign the groups anew, with regard to the (groups, classes) of all rows."""
        numbered = ((np.searchsorted(self._ids, groups), classes) for groups, classes in blocks)
        counts = bundled(len(self._ids), n_classes, numbered)
        self._parts = np.resize(deal(counts, self._weights, self._seed or 0), len(self._ids))


class GroupStarts:
    """When each group first appears, from the (groups, times) of all rows, a block at a time."""

    def __init__(self, blocks: Iterable[tuple[Any, Any]]) -> None:
        earliest = zip(*(self._earliest(*block) for block in blocks), strict=True)
        self._groups, self._times = self._earliest(*map(np.concatenate, earliest))

    def of(self, groups: Any) -> NDArray[np.float64]:
        return np.asarray(self._times[np.searchsorted(self._groups, groups)])

    @staticmethod
    def _earliest(groups: NDArray[Any], times: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        order = np.argsort(times)
        distinct, first = np.unique(groups[order], return_index=True)
        return distinct, times[order[first]]


def group_hashes(rows: Rows) -> NDArray[np.uint64]:
    return hash_numbers(np.asarray(rows.group), _GROUP_SEED)


def last_group_of_sample(table: Table, n_rows: int) -> np.uint64:
    """The groups whose hash is at most this are a random sample of them, of `n_rows` or so."""
    lowest = np.empty(0, np.uint64)
    for _, rows in chunks(table):
        lowest = np.sort(np.concatenate([lowest, group_hashes(rows)]))[:n_rows]
    return np.uint64(lowest[-1])


# Cross-validation. A rule follows from the rows' labels alone, so every model gets the same folds.
# Of the rows that a fold does not test on, a fifth validate.

TRAIN, VALID, TEST, UNUSED = range(4)
#: Added to the role of a row that is left out, because its group began in an earlier part.
BEGAN_EARLIER = 4

#: Reads all rows anew, in chunks. They need no features.
ReadLabels = Callable[[], Iterator[Rows]]

_SEED = 0x464F_4C44
_TRAIN_TO_VALID = [4, 1]
_MOST_KEYS = 1 << 16


class FoldRule(Protocol):
    def roles(self, fold: int) -> Iterator[Parts]:
        """For each chunk, the role of each row in this fold: `TRAIN`, `VALID` and so on."""


def fold_rule(
    labels: ReadLabels, schema: Schema, n_folds: int, *, groups_apart: bool, old_folds: bool = False
) -> FoldRule:
    """Raises `InputError` if the rows cannot fill the folds. `Manifest` explains the two flags."""
    first = next(labels())
    if first.time is not None:
        return _Rolling(labels, n_folds, groups_apart and first.group is not None)
    if first.group is not None:
        return _ByGroup(labels, 0 if old_folds else schema.n_classes, n_folds)
    return _Stratified(labels, schema, n_folds, old_folds)


def with_validation(roles: NDArray[np.uint8], classes: NDArray[Any]) -> NDArray[np.uint8]:
    """A publisher's fold, in which a fifth of each class's training rows validate."""
    own = np.flatnonzero(roles == TRAIN)
    lined_up = own[np.lexsort([hash_numbers(own, _SEED), classes[own]])]
    roles, step = roles.copy(), sum(_TRAIN_TO_VALID)
    roles[lined_up[step - 1 :: step]] = VALID
    return roles


class _Stratified:
    """The rows line up class by class, each class in a seeded order, and take folds in turn.

    Every fifth of the other rows validates or, of a class with fewer than five, the second.
    """

    def __init__(self, labels: ReadLabels, schema: Schema, n_folds: int, old_folds: bool) -> None:
        self._labels, self._n_classes, self._n_folds = labels, schema.n_classes, n_folds
        self._heeds_rare_classes = bool(schema.classes) and not old_folds
        self._counts = np.zeros(max(1, schema.n_classes), np.intp)
        for rows in labels():
            self._counts += np.bincount(self._classes(rows), minlength=len(self._counts))
        if (count := int(self._counts.sum())) < n_folds:
            raise InputError(
                f"it has {counted(count, 'row')}, and each fold needs one to test on. "
                "Choose fewer folds, or add rows."
            )

    def roles(self, fold: int) -> Iterator[Parts]:
        def untested_before(places: Parts) -> Parts:
            return places - (places - fold + self._n_folds - 1) // self._n_folds

        starts, seen = np.cumsum(self._counts) - self._counts, np.zeros_like(self._counts)
        firsts, step = untested_before(starts), sum(_TRAIN_TO_VALID)
        is_rare = (
            untested_before(starts + self._counts) - firsts < step
        ) & self._heeds_rare_classes
        for rows in self._labels():
            classes, places = self._classes(rows), np.empty(len(rows), np.intp)
            for number in np.unique(classes).tolist():
                own = np.flatnonzero(classes == number)
                ranks = seen[number] + np.arange(len(own))
                within = permute(ranks, int(self._counts[number]), _SEED + number)
                places[own] = starts[number] + within.astype(np.intp)
                seen[number] += len(own)
            in_rare = is_rare[classes]
            if rows.copy is not None:  # a set of copies takes one place, whatever its classes
                places = np.where(rows.copy > 0, rows.copy, places)
                in_rare &= rows.copy == 0
            turns = untested_before(places)
            validates = np.where(in_rare, turns == firsts[classes] + 1, turns % step == 0)
            yield np.where(places % self._n_folds == fold, TEST, np.where(validates, VALID, TRAIN))

    def _classes(self, rows: Rows) -> Parts:
        return rows.labels().astype(np.intp) if self._n_classes else np.zeros(len(rows), np.intp)


class _ByGroup:
    """With classes, the groups are dealt to the folds, and a fold's other groups are dealt again.

    Without, they form a seeded ring. A fold tests on one stretch, and validates just before it.
    """

    def __init__(self, labels: ReadLabels, n_classes: int, n_folds: int) -> None:
        self._labels, self._distinct = labels, _DistinctKeys(labels, self._keys)
        if len(self._distinct) < n_folds:
            raise InputError(
                f"it has {counted(len(self._distinct), 'group')}, and each fold needs one to test "
                "on. Choose fewer folds."
            )
        self._counts = self._distinct.counts
        if n_classes:
            blocks = ((self._distinct.of(self._keys(rows)), rows.target) for rows in labels())
            self._counts = bundled(len(self._distinct), n_classes, blocks)
        self._folds = self._cut(self._counts, [1] * n_folds, _SEED)

    def roles(self, fold: int) -> Iterator[Parts]:
        roles = np.full(len(self._folds), TEST)
        others = np.r_[np.flatnonzero(self._folds > fold), np.flatnonzero(self._folds < fold)]
        roles[others] = self._cut(self._counts[others], _TRAIN_TO_VALID, _SEED + 1 + fold)
        return (roles[self._distinct.of(self._keys(rows)) % len(roles)] for rows in self._labels())

    @staticmethod
    def _cut(counts: Integers, weights: list[int], seed: int) -> Parts:
        return deal(counts, weights, seed) if counts.ndim == 2 else cut_in_order(counts, weights)

    @staticmethod
    def _keys(rows: Rows) -> NDArray[np.uint64]:
        return hash_numbers(np.asarray(rows.group), _SEED)


class _Rolling:
    """Time is cut into one period more than there are folds, and the first is never tested on."""

    def __init__(self, labels: ReadLabels, n_folds: int, groups_apart: bool) -> None:
        self._labels, self._distinct = labels, _DistinctKeys(labels, self._times)
        if len(self._distinct) < n_folds + 2:
            raise InputError(
                f"it has {counted(len(self._distinct), 'distinct time')}, and they need "
                f"{n_folds + 2}: one for each to test on, and two earlier ones. Choose fewer folds."
            )
        self._periods = cut_in_order(self._distinct.counts, [1] * (n_folds + 1))
        if self._periods[1]:  # the first fold needs one moment to train on, and one to validate
            counts = self._distinct.counts[2:]
            self._periods = np.r_[0, 0, 1 + cut_in_order(counts, [1] * n_folds)]
        self._starts = None
        if groups_apart:
            self._starts = GroupStarts((rows.group, rows.time) for rows in labels())

    def roles(self, fold: int) -> Iterator[Parts]:
        roles, earlier = np.where(self._periods == fold + 1, TEST, UNUSED), self._periods <= fold
        roles[earlier] = cut_in_order(self._distinct.counts[earlier], _TRAIN_TO_VALID)
        for rows in self._labels():
            own = roles[self._distinct.of(self._times(rows))]
            if self._starts is not None:
                own[own != roles[self._distinct.of(self._starts.of(rows.group))]] += BEGAN_EARLIER
            yield own

    @staticmethod
    def _times(rows: Rows) -> NDArray[np.float64]:
        times = np.asarray(rows.time)
        if np.isnan(times).any():
            raise InputError(
                "some rows of its --valid or --test file have no time. Give each row one, and "
                "import it again with --force."
            )
        return times


class _DistinctKeys:
    """The distinct keys in order, with their rows. To bound memory, neighbours may be merged."""

    def __init__(self, labels: ReadLabels, keys_of: Callable[[Rows], NDArray[Any]]) -> None:
        lowest, counts, has_merged = None, np.empty(0, np.int64), False
        for keys in map(keys_of, labels()):
            every = keys if lowest is None else np.concatenate([lowest, keys])
            lowest, places = np.unique(every, return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.ones(len(keys))]).astype(np.int64)
            if len(lowest) > _MOST_KEYS:
                merged = (np.cumsum(counts) - counts) * (_MOST_KEYS // 2) // counts.sum()
                firsts = np.unique(merged, return_index=True)[1]
                lowest, counts = lowest[firsts], np.add.reduceat(counts, firsts)
                has_merged = True
        self._lowest, self.counts = np.asarray(lowest), counts
        if has_merged:  # a later key may have cut a merged range, whose rows all stayed on the left
            counts[:] = 0
            for keys in map(keys_of, labels()):
                counts += np.bincount(self.of(keys), minlength=len(counts))

    def __len__(self) -> int:
        return len(self.counts)

    def of(self, keys: NDArray[Any]) -> Parts:
        return np.searchsorted(self._lowest, keys, side="right") - 1
