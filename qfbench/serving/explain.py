"""`explain`: what a run's model relies on, measured on validation rows and never on test."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from timeit import timeit

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.explanation import Explanation, Importance, screen
from qfbench.core.monitor import Progress
from qfbench.core.record import Record
from qfbench.core.table import Rows, Table, chunks, count_rows
from qfbench.data.catalog import prepare_command
from qfbench.data.read.recipe import ColumnRecipe
from qfbench.data.store.manifest import is_prepared
from qfbench.data.store.reader import open_dataset
from qfbench.models.base import Model
from qfbench.runs.planned_run import RunParts
from qfbench.runs.saved_model import SavedModel
from qfbench.runs.scoring import checked_predictions, checked_score
from qfbench.task.splits import group_hashes, last_group_of_sample, permute

_SHUFFLES = 5
_SEED = 0
_FEWEST_ROWS, _MOST_ROWS = 500, 10_000
_ROWS_TIMES_COLUMNS = 200_000
#: For all the shuffles, and for each pass of a screening, of which a wide table needs two to five.
_SECONDS, _SCREENING_SECONDS = 60, 10
_FEWEST_MEASURED, _SCREENING_ROWS = 30, 32


def explain(
    saved: SavedModel,
    valid: Table,
    *,
    n_rows: int | None = None,
    tree: int | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """With `n_rows` it measures every column. Otherwise it does what fits in a minute or two."""
    columns, progress = saved.recipe.columns, progress or Progress()
    if n_rows is None:
        n_rows, columns = _affordable(saved.model, valid, columns, progress)
    rows = sample(valid, n_rows, whole_groups=saved.model.setup.metric.needs_groups)
    forest = saved.model.look_inside(Rows(rows.numeric, rows.keys), tree)
    if tree is not None and forest is None:
        raise InputError(f"--tree is for the forests, and this run is {saved.name}. Leave it out.")
    for gate in forest.tree.gates if forest else ():
        if (rule := gate.rule) and rule.value is not None:
            value = rule.value + saved.recipe.offsets.get(rule.column, 0.0)
            gate.rule = rule.model_copy(update={"value": value})
    importances = []
    with progress.start("shuffling", "columns") as activity:
        for importance in _importances(saved.model, rows, columns):
            importances.append(importance)
            activity.advance(len(importances), len(columns))
    return Explanation(
        metric=saved.model.setup.metric.name,
        rows=len(rows),
        importances=sorted(importances, key=lambda importance: -importance.mean),
        forest=forest,
    )


def _affordable(
    model: Model, valid: Table, columns: list[ColumnRecipe], progress: Progress
) -> tuple[int, list[ColumnRecipe]]:
    """The rows and the columns to measure. Rows are given up first, and then columns."""
    rows, n_columns = sample(valid, _FEWEST_ROWS), len(columns)
    rows = rows.take(np.random.default_rng(_SEED).permutation(len(rows)))
    usual = min(max(_ROWS_TIMES_COLUMNS // n_columns, _FEWEST_ROWS), _MOST_ROWS, count_rows(valid))
    predict, few = partial(checked_predictions, model), rows.take(slice(_SCREENING_ROWS))
    seconds_a_try = min(timeit(partial(predict, few), number=1) for _ in range(2))  # one warms up
    n_cells = int(len(rows) * _SECONDS / _SHUFFLES / timeit(partial(predict, rows), number=1))
    n_measured = min(max(n_cells // len(rows), _FEWEST_MEASURED), n_columns)
    if (n_rows := min(max(n_cells // n_measured, len(few)), usual)) < usual:
        progress.note(f"to save time, {n_rows:,} rows are used. For more, pass --rows {usual}.")
    if n_measured == n_columns:
        return n_rows, columns
    n_tries = max(int(_SCREENING_SECONDS / seconds_a_try), _FEWEST_MEASURED)
    rows = rows.take(slice(len(few) * max(1, n_tries // n_columns)))
    progress.note(
        f"to save time, {n_columns:,} columns are screened on {len(rows):,} rows, and only the "
        f"{n_measured:,} that move the predictions most are listed. For all, pass --rows {usual}."
    )
    places = dict(zip((*valid.schema.numeric, *valid.schema.categorical), count()))
    with progress.start("screening"):
        changes = screen(predict, rows, [[places[x] for x in c.features] for c in columns], n_tries)
    return n_rows, [columns[at] for at in np.argsort(-changes, kind="stable")[:n_measured]]


def validation_rows(record: Record, data_dir: Path) -> Table:
    """The very rows that the run was stopped on."""
    name = record.dataset
    if record.refit or record.refit_of:
        cure = f"run {record.refit_of}, its source" if record.refit_of else "a run without `refit`"
        raise InputError(
            f"run {record.id} has learnt from its validation rows, so they cannot show what it "
            f"relies on for new ones. Explain {cure}."
        )
    if not is_prepared(data_dir, name):
        raise InputError(
            f"explain needs the validation rows of {name!r}, which is not in {data_dir}. "
            f"Pass --data-dir, or prepare it with `{prepare_command(data_dir, name)}`."
        )
    dataset = open_dataset(data_dir, name)
    if dataset.fingerprint != record.fingerprint:
        raise InputError(
            f"the data set {name!r} has changed since run {record.id} was trained, so its "
            "validation rows may be ones that the model has seen. Train on it again."
        )
    return RunParts(dataset, record).stored("valid")


def sample(table: Table, n_rows: int, *, whole_groups: bool = False) -> Rows:
    """A seeded choice from all chunks: validation rows keep their file's order, sorted or not."""
    if whole_groups:
        last = last_group_of_sample(table, n_rows)
        return Rows.join([rows.take(group_hashes(rows) <= last) for _, rows in chunks(table)])
    total = count_rows(table)
    parts = [
        rows.take(permute(np.arange(first, first + len(rows)), total, _SEED) < n_rows)
        for first, rows in chunks(table)
    ]
    return Rows.join(parts)


def _importances(model: Model, rows: Rows, columns: Sequence[ColumnRecipe]) -> Iterator[Importance]:
    """Permutation importance (Breiman, 2001). The features of one date move together."""
    schema = model.setup.schema
    position = {
        name: at for names in (schema.numeric, schema.categorical) for at, name in enumerate(names)
    }
    orders = [
        permute(np.arange(len(rows)), len(rows), _SEED + 1 + shuffle).astype(np.intp)
        for shuffle in range(_SHUFFLES)
    ]
    unshuffled = _loss(model, rows)
    for column in columns:
        matrix = rows.keys if column.categorical else rows.numeric
        positions = [position[feature] for feature in column.features]
        original = matrix[:, positions]
        losses = []
        for order in orders:
            matrix[:, positions] = original[order]
            losses.append(_loss(model, rows) - unshuffled)
        matrix[:, positions] = original
        mean, std = float(np.mean(losses)), float(np.std(losses, ddof=1))
        yield Importance(feature=column.name, mean=mean, std=std)


def _loss(model: Model, rows: Rows) -> float:
    metric, predictions = model.setup.metric, checked_predictions(model, rows)
    score = partial(metric.score, rows.labels(), predictions, rows.weight, rows.group)
    return metric.as_loss(checked_score(metric, f"the {len(rows):,} rows of --rows", score))
