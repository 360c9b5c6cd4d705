"""Counts over a data set that has just been stored, for the summary and the warnings."""

import numpy as np
from numpy.typing import NDArray

from qfbench.data.store import SPLITS, Dataset, SplitName
from qfbench.data.store.reader import each_labels
from qfbench.task.splits import hash_numbers
from qfbench.task.table import Rows, chunks, count_rows

_MOST_SOUGHT_ROWS = 20_000


def class_counts(dataset: Dataset) -> NDArray[np.int64]:
    """(splits, classes): the rows of each."""
    counts = np.zeros((len(SPLITS), dataset.schema.n_classes), np.int64)
    for row, split in zip(counts, SPLITS, strict=True):
        for rows in each_labels(dataset.split(split)):
            row += np.bincount(rows.labels().astype(np.intp), minlength=len(row))
    return counts


def time_spans(dataset: Dataset) -> dict[SplitName, tuple[float, float]]:
    """The first and the last time of each split. NaN if it has none."""
    spans = {}
    for split in SPLITS:
        first = last = np.nan
        for rows in each_labels(dataset.split(split)):
            first = np.fmin.reduce(np.asarray(rows.time), initial=first)
            last = np.fmax.reduce(np.asarray(rows.time), initial=last)
        spans[split] = float(first), float(last)
    return spans


def repeated_test_rows(dataset: Dataset) -> NDArray[np.bool_]:
    """For evenly spaced test rows, whether a training row has the same features and target."""
    test = dataset.split("test")
    step = 1 + count_rows(test) // _MOST_SOUGHT_ROWS
    sought = np.concatenate([_hashes(rows.take(slice(0, None, step))) for _, rows in chunks(test)])
    distinct, places = np.unique(sought, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    for _, rows in chunks(dataset.split("train")):
        hashes = _hashes(rows)
        nearest = distinct.searchsorted(hashes).clip(max=len(distinct) - 1)
        found[nearest[distinct[nearest] == hashes]] = True
    return found[places]


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    numeric = np.where(np.isnan(rows.numeric), np.float32("nan"), rows.numeric)
    parts = (numeric, rows.keys, rows.labels()[:, None])
    hashes = np.zeros(len(rows), np.uint64)
    for seed, part in enumerate(parts):
        words = np.ascontiguousarray(part).view(np.uint32)
        hashes += np.einsum("rw,w->r", words, hash_numbers(np.arange(words.shape[1]), seed))
    return hashes
