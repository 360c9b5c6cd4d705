"""One run before it has happened: its settings, and the rows that it trains and is scored on."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.record import Record, RunSpec
from qfbench.core.table import ChangedTable, Encoding, Schema, Table, count_rows
from qfbench.data.store.folds import Folds, FoldView, pooled
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.reader import Dataset, Split, StoredTable, each_labels

#: Training is asked to end at this share of the time limit.
NEAR_THE_LIMIT = 0.95

_ID_LENGTH = 12


class PlannedRun(RunSpec):
    """One data set, one model, one seed and one fold, as `Experiment.runs_of` has resolved them.

    With a `trial` number it is scored on validation alone. It reads no test row and saves no model.
    """

    columns: Schema
    column_order: Sequence[str] = ()  # see `Manifest.column_order`
    encoding: Encoding
    metric: str
    inner: bool  # the folds are cut from the training and validation splits alone
    device: str
    threads: int | None
    lacks_source: bool = False  # it is plugged in, and nobody could tell an edit
    trial: int | None = None
    source_folder: Path | None = None  # of the run that it is `refit_of`
    config: dict[str, Any] | None = None  # which gives this run alone, without its limits

    @property
    def limit_seconds(self) -> float:
        return self.limits.get("seconds", math.inf)

    @property
    def limit_memory_mb(self) -> float:
        return self.limits.get("memory_mb", math.inf)

    @property
    def title(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial + 1}"
        fold = "" if self.fold is None else f", fold {self.fold}"
        return f"{self.label} on {self.dataset}, {which}{fold}"

    def is_done_by(self, stored: Record | None) -> bool:
        return stored is not None and self.why_again(stored) is None

    def why_again(self, stored: Record) -> str | None:
        """Why the record of this id does not answer what is asked now, or None if it stands.

        This is the one rule for `train` and `tune`, on all that the id leaves out. Only a trial's
        failure can stand, as a search expects some of its parameters to fail.
        """
        may_fail = self.trial is not None and not stored.transient
        if stored.status == "interrupted" or not (stored.status == "ok" or may_fail):
            return stored.status
        if any(self.limits.get(name, math.inf) > limit for name, limit in stored.cut_by.items()):
            return "a higher limit"
        for name, version in stored.model_libraries.items():
            # The client of a cluster need not have the library.
            if (installed_version(name) or version).partition("+")[0] != version:
                return f"another version of {name}"
        return "its source is not found" if self.lacks_source else None


class RunParts:
    """A run's training, validation and test rows: the data set's splits, or a fold's views."""

    def __init__(self, dataset: Dataset, run: RunSpec, *, inner: bool = False) -> None:
        self._dataset, self._views = dataset, dict[SplitName, Split | FoldView]()
        if run.folds:
            folds = folds_of(dataset, run.folds, inner=inner, official=bool(run.official))
            self._views.update(folds.views(run.fold or 0))

    def stored(self, name: SplitName) -> Split | FoldView:
        """A split is opened when first asked for. It then outlives a new import of its name."""
        if name not in self._views:
            self._views[name] = self._dataset.split(name)
        return self._views[name]

    def pooled(self, *names: SplitName) -> FoldView:
        return pooled([self.stored(name) for name in names])

    def for_model(self, table: StoredTable) -> Table:
        """With weights that average 1, as the models' penalties assume."""
        if self._dataset.manifest.weight_column is None:
            return table
        n_rows = count_rows(table)
        mean = sum(float((np.asarray(rows.weight) / n_rows).sum()) for rows in each_labels(table))
        return ChangedTable(
            table, lambda rows: replace(rows, weight=np.asarray(rows.weight) / mean)
        )


def refit_cost(growth: float) -> float:
    """At most, as a multiple of the fit's. It has `growth` times the rows, and more rounds too."""
    return float(growth**1.5)


def folds_of(dataset: Dataset, n_folds: int, *, inner: bool, official: bool) -> Folds:
    if inner and official:
        raise InputError(
            "official folds test on every row, so one search for them all would see test rows. "
            "Add --nested, or tune with a number of folds."
        )
    return Folds(dataset, n_folds, SPLITS[:2] if inner else SPLITS, official=official)


@cache
def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def short_hash(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]
