"""A config with its data sets opened, and the runs that follow from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from qfbench.core.errors import InputError, unknown
from qfbench.core.table import Task
from qfbench.data import catalog
from qfbench.data.catalog import dataset_name, dataset_names, task_id_of
from qfbench.data.store.manifest import is_prepared
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.models.registry import model_spec
from qfbench.runs.config import Config, ModelEntry
from qfbench.runs.parts import check_parts
from qfbench.runs.planned_run import PlannedRun
from qfbench.task.metrics import Metric, chosen_metric, default_metric


@dataclass(frozen=True)
class Experiment:
    """`skipped` has a message, with the cure, for each data set that cannot be used yet."""

    config: Config
    datasets: dict[str, Dataset]
    skipped: list[str]

    def runs(self) -> list[PlannedRun]:
        """Seed by seed, so that a suite which is cut short has filled the whole table once."""
        firsts = [self.run(entry, name) for name in self.datasets for entry in self.entries(name)]
        seeded = [run.changed(seed=seed) for seed in self.config.seeds for run in firsts]
        return [of_fold for run in seeded for of_fold in run.in_each_fold()]

    def entries(self, name: str) -> list[ModelEntry]:
        """Those that take part on one data set."""
        n_rows = sum(split.rows for split in self.datasets[name].manifest.splits.values())
        return [entry for entry in self.config.models if entry.takes_part(n_rows)]

    def metric(self, name: str) -> Metric:
        task = self.datasets[name].schema.task
        # A key such as `binary` stands for a task, unless a data set is called that.
        name_of_metric = self.config.metric_for(name, None if task in self.datasets else task)
        return chosen_metric(name_of_metric, task)

    def folds(self, name: str) -> tuple[int | None, int | None]:
        """How many there are in all and, if they are the official ones, in each repeat."""
        if self.config.folds != "official":
            return self.config.folds, None
        if (official := self.datasets[name].manifest.official_folds) is None:
            raise InputError(
                f"{name} has no official folds, which come with OpenML's tasks. Give a number of "
                "folds."
            )
        return official.n_folds * official.n_repeats, official.n_folds

    def check_data(self, *, inner: bool = False) -> list[str]:
        """Raise `InputError` for a metric or folds that a data set cannot have. Return warnings."""
        warnings = []
        for name, dataset in self.datasets.items():
            (folds, official), metric = self.folds(name), self.metric(name)
            warnings += check_parts(dataset, metric, folds, inner=inner, official=bool(official))
            for entry in self.config.models:
                _check_tuning_is_unseen(entry, name, None if inner else folds)
        return warnings

    def run(self, entry: ModelEntry, name: str) -> PlannedRun:
        """The run of `entry` on one data set, with the first seed and no fold yet."""
        dataset, spec, config = self.datasets[name], model_spec(entry.model), self.config
        params, device = {**spec.defaults, **entry.params_for(name)}, config.device
        if spec.device_in_params and isinstance(params.get("device"), str):
            device = params.pop("device")  # where it runs, which is no part of an id
        metric, (folds, official) = self.metric(name), self.folds(name)
        return PlannedRun(
            dataset=name,
            fingerprint=dataset.fingerprint,
            task=dataset.schema.task,
            origin=dataset.origin,
            label=entry.label,
            model=entry.model,
            revision=spec.revision,
            encoding=entry.encoding,
            params=params,
            seed=config.seeds[0],
            metric_name=None if metric is default_metric(dataset.schema.task) else metric.name,
            folds=folds,
            official=official,
            per_fold=entry.per_fold.get(name, []),
            times=dataset.time_fingerprint,
            source=spec.source(),
            weighted=dataset.manifest.weight_column is not None,
            device=device,
            threads=config.threads,
            limit_seconds=config.limits.time,
            limit_memory_mb=config.limits.memory,
        )


def plan_experiment(config: Config, data_dir: Path) -> Experiment:
    config = config.model_copy(update={"datasets": dataset_names(config.datasets, data_dir)})
    _check_names(config, data_dir)
    datasets, skipped = {}, []
    for name in config.datasets:
        if not is_prepared(data_dir, name):
            skipped.append(_not_prepared(name, data_dir))
            continue
        try:
            datasets[name] = open_dataset(data_dir, name)
        except InputError as error:
            skipped.append(str(error))
    if not datasets:
        raise InputError("\n".join(["nothing can run:", *skipped]) if skipped[1:] else skipped[0])
    return Experiment(config, datasets, skipped)


def _check_tuning_is_unseen(entry: ModelEntry, dataset: str, folds: int | None) -> None:
    if dataset in entry.per_fold and (tuned := len(entry.per_fold[dataset])) != folds:
        raise InputError(
            f"{entry.label} has parameters for each of {tuned} folds of {dataset}, and any other "
            f"test rows helped to choose them. Train it with --folds {tuned}."
        )
    if folds and entry.was_tuned_on(dataset):
        raise InputError(
            f"{entry.label} was tuned on rows of {dataset} that folds would test it on. Leave out "
            f"the folds, or tune the untuned model with --folds {folds} --nested."
        )


def _check_names(config: Config, data_dir: Path) -> None:
    named = [*config.datasets, *(name for entry in config.models for name in entry.per_dataset)]
    named += [name for entry in config.models for name in entry.per_fold]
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


def _not_prepared(name: str, data_dir: Path) -> str:
    message = f"{name} is not prepared. Run `{catalog.prepare_command(data_dir, name)}`"
    if is_prepared(data_dir, f"{name}-sample"):
        return f"{message}, or use its sample with --dataset {name}-sample."
    return f"{message}."
