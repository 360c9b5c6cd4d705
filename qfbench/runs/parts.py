"""The rows that one run trains, stops and is scored on: a data set's splits, or a fold's views."""

from dataclasses import replace

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.table import ChangedTable, Rows, Table, count_rows
from qfbench.core.wording import counted
from qfbench.data.store.folds import Folds
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.reader import Dataset, StoredTable, each_labels
from qfbench.models.base import Model
from qfbench.task.metrics import JointMetric, Metric, UndefinedScore


class RunParts:
    """`inner` folds are cut from the training and validation splits alone."""

    def __init__(
        self,
        dataset: Dataset,
        n_folds: int | None,
        fold: int | None,
        *,
        inner: bool = False,
        official: bool = False,
    ) -> None:
        self._dataset = dataset
        self._views = None
        if n_folds:
            self._views = _folds(dataset, n_folds, inner, official).views(fold or 0)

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


def check_parts(
    dataset: Dataset, metric: Metric, n_folds: int | None, *, inner: bool, official: bool = False
) -> list[str]:
    """Raise `InputError` if no model could be scored, and return any warnings.

    Without folds, no test row is read.
    """
    _check_metric(dataset, metric)
    could_be_undefined = isinstance(metric, JointMetric) or dataset.manifest.weight_column
    if not n_folds:
        if could_be_undefined:
            _check_defined(metric, dataset.split("valid"), f"the valid rows of {dataset.name}")
        return []
    folds = _folds(dataset, n_folds, inner, official)
    for fold in range(n_folds):
        for name, view in folds.views(fold).items():
            if could_be_undefined:
                _check_defined(metric, view, f"the {name} rows of {dataset.name}'s fold {fold}")
    if most := max(folds.n_left_out.values()):
        rows = counted(most, "row")
        return [f"{dataset.name}: a fold leaves out up to {rows} whose group began too early."]
    return []


def _check_defined(metric: Metric, table: StoredTable, which: str) -> None:
    labels = Rows.join([_extremes(rows) for rows in each_labels(table)])
    anything = np.zeros(table.schema.prediction_shape(len(labels)))
    try:
        metric.score(labels.labels(), anything, labels.weight, labels.group)
    except UndefinedScore as error:
        raise InputError(error.explained(which, metric.label)) from error


def _extremes(rows: Rows) -> Rows:
    """A few rows that have a score only if all do: the lowest, and the ends of those that count."""
    target, counts = rows.labels(), rows.weights() > 0
    lowest, highest = np.where(counts, target, np.inf), np.where(counts, target, -np.inf)
    return rows.take(np.array([target.argmin(), lowest.argmin(), highest.argmax()]))


def _check_metric(dataset: Dataset, metric: Metric) -> None:
    schema = dataset.schema
    metric.require_task(schema.task, dataset.name)
    if metric.needs_groups and dataset.manifest.group_column is None:
        raise InputError(
            f"{metric.name} ranks the rows of each group, and {dataset.name} has no groups. "
            "Import it with --group COL, or choose another metric."
        )
    if metric.needs_groups and schema.n_classes > 2 and not all(map(str.isdigit, schema.classes)):
        raise InputError(
            f"{metric.name} needs grades of relevance, and the classes of {dataset.name} have no "
            "order. Write them as 0, 1, 2 and so on, and import it again."
        )


def require_weights(model: Model, *, weighted: bool) -> None:
    if weighted and not model.takes_weights():
        raise InputError(
            "the data set has weights, and this model cannot take them. Choose a model that can, "
            "such as an estimator whose `fit` has `sample_weight`, or import without --weight."
        )


def _folds(dataset: Dataset, n_folds: int, inner: bool, official: bool) -> Folds:
    if inner and official:
        raise InputError(
            "official folds test on every row, so one search for them all would see test rows. "
            "Add --nested, or tune with a number of folds."
        )
    return Folds(dataset, n_folds, SPLITS[:2] if inner else SPLITS, official=official)
