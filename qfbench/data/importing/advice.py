"""Warnings about a table that reads well but would mislead: leaks and rare classes.

Columns are judged on the first chunk of the training split, which is a random sample of it.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfbench.core.monitor import Progress
from qfbench.core.wording import counted
from qfbench.data.read.cells import lookalikes
from qfbench.data.read.input_file import quoted
from qfbench.data.read.recipe import recipe_of
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.reader import Dataset, each_labels

_SAMPLE_ROWS = 10_000
_FEWEST_ROWS = 20
#: A column gives the target away if it alone leaves this share of a constant's error.
_LEAK_ERROR = 0.01
_MOST_NAMED = 5
_MOST_LIKELY_CLASSES = 20


def warn_if_classes(target_values: Collection[float], dataset: Dataset, progress: Progress) -> None:
    """A few whole numbers, each of which recurs, may be classes rather than amounts."""
    few = len(target_values) <= min(_MOST_LIKELY_CLASSES, dataset.manifest.n_rows / 3)
    if few and all(value.is_integer() for value in target_values):
        progress.warn(
            f"the target has only {len(target_values)} values, and was read as an amount. "
            "If they are classes, import again with --task multiclass --force."
        )


def warn_of_columns(dataset: Dataset, progress: Progress) -> None:
    schema = dataset.schema
    if schema.classes:
        _warn_of_rare_classes(dataset, progress)
    for name, texts in schema.levels.items():
        if pair := lookalikes(text for text in texts if len(text) > 1):
            progress.warn(
                f"column {name!r} has both {quoted(pair[0])} and {quoted(pair[1])}, which count as "
                "different values. If they are one, spell them alike."
            )


def note_giveaways(dataset: Dataset, progress: Progress) -> None:
    """Name the columns that alone give the target away, and keep them in the manifest."""
    schema, found = dataset.schema, dataset.manifest.giveaways
    rows = dataset.split("train").chunk(0).take(slice(_SAMPLE_ROWS))
    if rows.copy is not None:  # a row's copies would be its neighbours in every column
        units = np.where(rows.copy > 0, -rows.copy, np.arange(len(rows)))
        rows = rows.take(np.sort(np.unique(units, return_index=True)[1]))
    if len(rows) < _FEWEST_ROWS:
        return
    columns = {of: one.name for one in recipe_of(dataset.manifest).columns for of in one.features}
    features = (*schema.numeric, *schema.categorical)
    for feature, values in zip(features, (*rows.numeric.T, *rows.keys.T), strict=True):
        name = columns[feature]
        if name not in found and _gives_away(values, rows.labels(), bool(schema.classes)):
            found.append(name)
            is_imported = dataset.origin == "imported"
            cure = f"import again with --drop {name!r} --force" if is_imported else "leave it out"
            progress.warn(
                f"column {name!r} alone gives the target away. If it is not known at the time "
                f"of prediction, {cure}."
            )


def _gives_away(values: NDArray[Any], target: NDArray[np.float64], has_classes: bool) -> bool:
    """Predict each row by its neighbour in the column's order, and compare with a constant."""
    order = np.argsort(values, kind="stable")
    values, target = values[order], target[order]
    if has_classes:
        changes = target[1:] != target[:-1]
        counts = np.bincount(target.astype(np.intp))
        unavoidable = np.count_nonzero(counts) - 1  # changes of class even in a perfect order
        chance = len(target) * (1 - np.square(counts / len(target)).sum())
        enough = chance - unavoidable >= _FEWEST_ROWS / 2
        return bool(enough and changes.sum() - unavoidable <= _LEAK_ERROR * chance)
    # Ranks, so that a few huge targets decide nothing.
    ranks = np.searchsorted(np.sort(target), target).astype(np.float64)
    steps = np.diff(ranks)
    if values.dtype == np.uint64:  # categories have no order: only equal ones are neighbours
        steps = steps[values[1:] == values[:-1]]
    enough = len(steps) >= max(_FEWEST_ROWS - 1, len(ranks) / 2) and ranks.var() > 0
    return bool(enough and np.square(steps).mean() / 2 <= _LEAK_ERROR * ranks.var())


def _warn_of_rare_classes(dataset: Dataset, progress: Progress) -> None:
    counts = class_counts(dataset)
    rare = np.flatnonzero((counts == 0).any(axis=0))
    for number in rare[:_MOST_NAMED]:
        lacking = " or ".join(
            split for split, n in zip(SPLITS, counts[:, number], strict=True) if not n
        )
        name, own = quoted(dataset.schema.classes[number]), counts[:, number]
        why, cure = "is too rare to split", "Merge it with another, or add rows."
        if own.sum() >= len(SPLITS):
            why, cure = _why_a_split_lacks(dataset, own) or (why, cure)
        progress.warn(
            f"class {name} {why}: it has {counted(own.sum(), 'row')}, and none in {lacking}. {cure}"
        )
    if len(rare) > _MOST_NAMED:
        progress.warn(f"{len(rare) - _MOST_NAMED} more classes are missing from a split.")


def _why_a_split_lacks(dataset: Dataset, counts: NDArray[np.int64]) -> tuple[str, str] | None:
    """The cause, if it is not the class's number of rows, and the cure."""
    manifest, files = dataset.manifest, recipe_of(dataset.manifest).files
    of_file = {split: files.get(split, files["train"]) for split in SPLITS}
    having = {of_file[split] for split, count in zip(SPLITS, counts, strict=True) if count}
    if lacking := sorted(set(of_file.values()) - having):
        return f"is not in {' or '.join(lacking)}", "Add rows of it, or import one file."
    if manifest.time_column:
        why = "occurs only in some periods" if counts[0] else "begins after the training period"
        return why, "Merge it with another, or to test on all periods, leave out --time."
    if manifest.group_column:
        return "occurs in too few groups", "Merge it with another, or add groups that have it."
    return None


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
