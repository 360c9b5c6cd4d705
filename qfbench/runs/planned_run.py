"""One run before it has happened: its settings, and the rows that it trains and is scored on."""

import hashlib
import json
import math
from dataclasses import replace

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.record import Record, RunSpec
from qfbench.core.table import ChangedTable, Encoding, Schema, Table, count_rows
from qfbench.data.store.folds import Folds
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.reader import Dataset, StoredTable, each_labels

#: Training is asked to end at this share of the time limit.
NEAR_THE_LIMIT = 0.95

_ID_LENGTH = 12


class PlannedRun(RunSpec):
    """One data set, one model, one seed and one fold, as `Experiment.runs_of` has resolved them.

    With a `trial` number it is scored on validation alone. It reads no test row and saves no model.
    """

    columns: Schema
    encoding: Encoding
    metric: str
    inner: bool  # the folds are cut from the training and validation splits alone
    device: str
    threads: int | None
    trial: int | None = None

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
        """Whether a stored score stands, so that the run is not trained again."""
        if stored is None or stored.is_outdated_by(self.source):
            return False
        if self.trial is None:
            return stored.test is not None
        # Another search may have given the same trial less time.
        return stored.status == "ok" and not stored.stopped_by_time


class RunParts:
    """A run's training, validation and test rows: the data set's splits, or a fold's views."""

    def __init__(self, dataset: Dataset, run: RunSpec, *, inner: bool = False) -> None:
        self._dataset, self._views = dataset, None
        if run.folds:
            folds = folds_of(dataset, run.folds, inner=inner, official=bool(run.official))
            self._views = folds.views(run.fold or 0)

    def stored(self, name: SplitName) -> StoredTable:
        """A split's file is not opened until it is asked for."""
        return self._dataset.split(name) if self._views is None else self._views[name]

    def for_model(self, name: SplitName) -> Table:
        """With weights that average 1, as the models' penalties assume."""
        table = self.stored(name)
        if self._dataset.manifest.weight_column is None:
            return table
        n_rows = count_rows(table)
        mean = sum(float((np.asarray(rows.weight) / n_rows).sum()) for rows in each_labels(table))
        return ChangedTable(
            table, lambda rows: replace(rows, weight=np.asarray(rows.weight) / mean)
        )


def folds_of(dataset: Dataset, n_folds: int, *, inner: bool, official: bool) -> Folds:
    if inner and official:
        raise InputError(
            "official folds test on every row, so one search for them all would see test rows. "
            "Add --nested, or tune with a number of folds."
        )
    return Folds(dataset, n_folds, SPLITS[:2] if inner else SPLITS, official=official)


def short_hash(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]
