"""A config with its data sets opened: whether it can be run, and the runs that follow from it."""

from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np

from qfbench.core.errors import InputError, unknown
from qfbench.core.record import SAMPLE_SUFFIX
from qfbench.core.table import Rows, Task
from qfbench.core.wording import counted
from qfbench.data import catalog
from qfbench.data.catalog import dataset_name, dataset_names, task_id_of
from qfbench.data.fetch.cards import card_paths, read_card
from qfbench.data.store.manifest import is_prepared
from qfbench.data.store.reader import Dataset, StoredTable, each_labels, open_dataset
from qfbench.models.registry import model_spec
from qfbench.runs.config import Config, ModelEntry
from qfbench.runs.planned_run import PlannedRun, folds_of, short_hash
from qfbench.task.metrics import JointMetric, Metric, UndefinedScore, metric_named


class Experiment:
    def __init__(self, config: Config, data_dir: Path, *, with_cards: bool = False) -> None:
        """`with_cards` is for a forecast, which needs no data set to be prepared."""
        names = dataset_names(config.datasets, data_dir)
        _check_names(config, names, data_dir)
        self.config, self.data_dir = config, data_dir
        self.datasets: dict[str, Dataset] = {}
        #: A message, with the cure, for each data set that cannot be used yet.
        self.skipped: list[str] = []
        paths = card_paths(data_dir)
        unprepared = (name for name in names if name in paths and not is_prepared(data_dir, name))
        self.cards = {name: read_card(paths[name]) for name in unprepared if with_cards}
        for name in (name for name in names if name not in self.cards):
            try:
                self.datasets[name] = _open_prepared(data_dir, name)
            except InputError as error:
                self.skipped.append(str(error))
        if not (self.datasets or self.cards):
            heading = "nothing can run:\n" if len(names) > 1 else ""
            raise InputError(heading + "\n".join(self.skipped))
        self._metrics = {
            name: self._asked_metric(name, dataset.schema.task) or catalog.default_metric(dataset)
            for name, dataset in self.datasets.items()
        }
        self._citations = {
            name: catalog.citation(dataset, paths) for name, dataset in self.datasets.items()
        }
        self.specs = {name: model_spec(name) for name in {entry.model for entry in config.models}}
        self._code_hashes = {name: spec.code().hash() for name, spec in self.specs.items()}

    def runs(self) -> list[PlannedRun]:
        """Seed by seed, so that a suite which is cut short has filled the whole table once."""
        runs = []
        for seed, name, entry in product(self.config.seeds, self.datasets, self.config.models):
            if entry.takes_part(self.datasets[name].manifest.n_rows):
                runs += self.runs_of(entry, name, seed, {})
        return [run for run in runs if self.config.fold in (None, run.fold)]

    def runs_of(
        self,
        entry: ModelEntry,
        name: str,
        seed: int,
        drawn: dict[str, Any],
        *,
        inner: bool = False,
        is_trial: bool = False,
    ) -> list[PlannedRun]:
        """The run of `entry` on one data set, or one for each fold. `drawn` are a trial's params.

        This is where a run's settings are resolved, and where it gets its id: the hash of all that
        decides its result. The device, the threads, the limits and the libraries' versions are
        only recorded: see `PlannedRun.why_again`.
        """
        config, dataset, spec = self.config, self.datasets[name], self.specs[entry.model]
        params, device = spec.defaults | entry.params_for(name) | drawn, config.device
        if spec.device_in_params and isinstance(params.get("device"), str):
            device = params.pop("device")
        per_fold, (folds, official) = entry.per_fold.get(name, []), self._folds(name)
        times = dataset.manifest.time_fingerprint or dataset.fingerprint
        rolling = short_hash(times) if folds and dataset.manifest.time_column else None
        decisive: dict[str, Any] = {
            "dataset": name,
            "fingerprint": dataset.fingerprint,
            "label": entry.label,
            "model": entry.model,
            "revision": spec.revision,
            "source": self._code_hashes[entry.model],
            "encoding": entry.encoding,
            "metric": self._metrics[name].name,
            "folds": folds,
            "official": official,
            "inner": inner,
            "refit": config.refit and not is_trial,
            "column_order": dataset.manifest.column_order,  # which a list in the params follows
        }
        setup, runs = short_hash([decisive, times, params, per_fold]), []
        limits = {"seconds": config.limits.time, "memory_mb": config.limits.memory}
        for fold in range(folds) if folds else [None]:
            own = params | (per_fold[fold or 0] if per_fold else {})
            run = PlannedRun(
                **decisive,
                id=short_hash([setup, seed, fold]),
                setup=setup,
                seed=seed,
                fold=fold,
                params=own,
                overrides=dict(item for item in own.items() if item not in spec.defaults.items()),
                task=dataset.schema.task,
                columns=dataset.schema,
                origin=dataset.origin,
                weighted=dataset.manifest.weight_column is not None,
                giveaways=dataset.manifest.giveaways,
                citation=self._citations[name],
                rolling=rolling,
                lacks_source=not (spec.is_ours or decisive["source"]),
                limits={key: limit for key, limit in limits.items() if limit},
                device=device,
                threads=config.threads,
                config=None if is_trial else self._config_of(entry, name, seed, fold),
            )
            runs.append(run)
        return runs

    def _config_of(
        self, entry: ModelEntry, name: str, seed: int, fold: int | None
    ) -> dict[str, Any]:
        """It spells out the metric and the model's defaults, which a later release may change."""
        own = {
            "params": self.specs[entry.model].defaults | entry.params_for(name),
            "per_fold": {key: x for key, x in entry.per_fold.items() if key == name},
            "tuned_on": [key for key in entry.tuned_on if key == name],
            "tuned_rows": {key: x for key, x in entry.tuned_rows.items() if key == name},
        }
        model = entry.model_dump(include={"model", "label", "encoding"})
        config = {
            **{"datasets": [name], "seeds": [seed], "metric": self._metrics[name].name},
            **self.config.model_dump(include={"folds", "refit", "device", "threads"}),
            "fold": fold,
            "models": [model | {key: value for key, value in own.items() if value}],
        }
        return {key: value for key, value in config.items() if value is not None}

    def check_data(self, *, inner: bool = False) -> list[str]:
        """Raise `InputError` for a metric or folds that a data set cannot have. Return warnings.

        Without folds, no test row is read.
        """
        for name, card in self.cards.items():  # better now than after a long download
            self._folds(name)
            if asked := self._asked_metric(name, card.columns.task):
                asked.require_task(card.columns.task, name)
        warnings = []
        for name, dataset in self.datasets.items():
            (n_folds, official), metric = self._folds(name), self._metrics[name]
            _check_metric_suits(metric, dataset)
            if self.config.fold not in (None, *range(n_folds or 0)):
                cure = f"They count from 0 to {n_folds - 1}" if n_folds else "Set `folds` too"
                raise InputError(f"{name} has no fold {self.config.fold}. {cure}.")
            may_lack_a_score = isinstance(metric, JointMetric) or dataset.manifest.weight_column
            if n_folds:
                folds = folds_of(dataset, n_folds, inner=inner, official=bool(official))
                for fold in range(n_folds):
                    for split, view in folds.views(fold).items():
                        if may_lack_a_score:
                            rows = f"{split} rows of {name}'s fold {fold}"
                            _check_has_score(metric, view, rows, dataset.manifest.old_folds)
                if most := max(folds.n_left_out.values()):
                    rows = f"up to {counted(most, 'row')} whose group began too early"
                    warnings.append(f"{name}: a fold leaves out {rows}.")
            elif may_lack_a_score:
                _check_has_score(metric, dataset.split("valid"), f"valid rows of {name}")
            for entry in self.config.models:
                _check_tuning_is_unseen(entry, name, None if inner else n_folds, self.rows_of(name))
        return warnings

    def rows_of(self, name: str) -> str:
        """A hash of what decides which rows are tested, beside the number of folds."""
        manifest, is_official = self.datasets[name].manifest, self.config.folds == "official"
        return short_hash([manifest.fingerprint, manifest.time_fingerprint, is_official])

    def _asked_metric(self, name: str, task: Task) -> Metric | None:
        asked = self.config.metric
        if isinstance(asked, dict):
            # A key such as `binary` stands for a task, unless a data set is called that.
            asked = asked.get(name) or (None if task in self.datasets else asked.get(task))
        return None if asked is None else metric_named(asked)

    def _folds(self, name: str) -> tuple[int | None, int | None]:
        """How many there are in all and, if they are the official ones, in each repeat."""
        if self.config.folds != "official":
            return self.config.folds, None
        official = None if name in self.cards else self.datasets[name].manifest.official_folds
        if official is None:
            raise InputError(
                f"{name} has no official folds, which come with OpenML's tasks. Give a number of "
                "folds."
            )
        return official.n_folds * official.n_repeats, official.n_folds


def _check_names(config: Config, datasets: list[str], data_dir: Path) -> None:
    named = datasets + [name for one in config.models for name in one.per_dataset | one.per_fold]
    named += set(config.metric) - set(get_args(Task)) if isinstance(config.metric, dict) else ()
    for name in named:
        if (task_id := task_id_of(name)) and name != dataset_name(task_id):
            raise InputError(f"as a key, {name!r} must be written {dataset_name(task_id)!r}.")
    absent = [name for name in named if not (is_prepared(data_dir, name) or task_id_of(name))]
    known = catalog.known_names(data_dir) if absent else []
    for name in absent:
        if name not in known:
            raise InputError(
                f"{unknown('data set', name, known)} A table of your own comes in with "
                "`qfbench import`."
            )


def _open_prepared(data_dir: Path, name: str) -> Dataset:
    if is_prepared(data_dir, name):
        return open_dataset(data_dir, name)
    cure = f"Run `{catalog.prepare_command(data_dir, name)}`"
    if is_prepared(data_dir, name + SAMPLE_SUFFIX):
        cure += f", or use its sample with --dataset {name}{SAMPLE_SUFFIX}"
    raise InputError(f"{name} is not prepared. {cure}.")


def _check_metric_suits(metric: Metric, dataset: Dataset) -> None:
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
    grades = [int(name) for name in schema.classes if name.isdecimal()]
    if metric.needs_groups and len(grades) == 2 and grades[0] > grades[1]:
        raise InputError(
            f"{metric.name} takes the positive class as relevant, and in {dataset.name} that is "
            f"the lower grade. Import it again with --positive {grades[0]}."
        )


def _check_has_score(
    metric: Metric, table: StoredTable, which: str, old_folds: bool = False
) -> None:
    labels = Rows.join([_extremes(rows) for rows in each_labels(table)])
    anything = np.zeros(table.schema.prediction_shape(len(labels)))
    try:
        metric.score(labels.labels(), anything, labels.weight, labels.group)
    except UndefinedScore as error:
        message = error.explained(f"the {which}", metric.label)
        if old_folds and table.schema.classes:
            message += " Once it is imported again with --force, its folds share out every class."
        raise InputError(message) from error


def _extremes(rows: Rows) -> Rows:
    """A few rows that have a score only if all do: the lowest, and the ends of those that count."""
    target, counts = rows.labels(), rows.weights() > 0
    lowest, highest = np.where(counts, target, np.inf), np.where(counts, target, -np.inf)
    return rows.take(np.array([target.argmin(), lowest.argmin(), highest.argmax()]))


def _check_tuning_is_unseen(entry: ModelEntry, dataset: str, folds: int | None, rows: str) -> None:
    if dataset in entry.per_fold and (tuned := len(entry.per_fold[dataset])) != folds:
        raise InputError(
            f"{entry.label} has parameters for each of {tuned} folds of {dataset}, and any other "
            f"test rows helped to choose them. Train it with --folds {tuned}."
        )
    if folds and dataset in entry.tuned_on:
        raise InputError(
            f"{entry.label} was tuned on rows of {dataset} that folds would test it on. Leave out "
            f"the folds, or tune the untuned model with --folds {folds} --nested."
        )
    if entry.tuned_rows.get(dataset, rows) != rows:
        raise InputError(
            f"{entry.label} was tuned on another import or other folds of {dataset}, so it could "
            "be tested on rows that chose it. Tune the untuned model again."
        )
