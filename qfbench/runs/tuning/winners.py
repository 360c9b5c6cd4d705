"""The config that `tune` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.yaml_files import dump_yaml
from qfbench.runs.planning.config import MOST_LABEL, TUNED, ModelEntry, find_config
from qfbench.runs.planning.experiment import Experiment
from qfbench.runs.tuning.study import Study

_HEADING = "# Written by `qfbench tune`: for each data set, the best parameters on validation\n"


def output_path(asked: Path | None, config: str | None, results_dir: Path) -> Path:
    """Where the winners go. Checked before the search, which may take days."""
    source = None if config is None else find_config(config)
    if asked is None:
        return results_dir / f"{source.stem if source else 'default'}{TUNED}.yaml"
    if source and asked.exists() and asked.samefile(source):
        raise InputError(f"{asked} is the config being tuned. Give -o another name.")
    if not asked.parent.is_dir():
        raise InputError(f"the folder {asked.parent} does not exist. Make it, or change -o.")
    return asked


def write_winners(path: Path, experiment: Experiment, studies: Sequence[Study]) -> None:
    config = experiment.config
    limits = {
        "time": config.limits.time and f"{config.limits.time:.10g}s",
        "memory": config.limits.memory and f"{config.limits.memory:.10g}MB",
    }
    entries = [
        _tuned(entry, [study for study in studies if study.base.label == entry.label])
        for entry in config.models
    ]
    written = {
        "datasets": list(experiment.datasets),
        "seeds": config.seeds,
        "metric": config.metric,
        # Unless each fold had its own search, folds would test on rows that chose the winners.
        "folds": None if studies[0].base.inner else config.folds,
        "limits": _filled(limits),
        "device": config.device,
        "threads": config.threads,
        "models": [entry for entry in entries if entry],
    }
    write_text(path, _HEADING + dump_yaml(_filled(written)))


def _tuned(entry: ModelEntry, studies: list[Study]) -> dict[str, Any] | None:
    """An entry that had nothing to search stays as it is. One that never scored is left out."""
    winners = {study.base.dataset: study.best.params for study in studies if study.best}
    if studies and not winners:
        return None
    per_fold: dict[str, list[dict[str, Any]]] = {}
    for study in studies:
        if study.base.fold is not None:
            winners.pop(study.base.dataset, None)
            per_fold.setdefault(study.base.dataset, []).append(
                study.best.params if study.best else {}
            )
    names = dict.fromkeys([*entry.per_dataset, *winners])
    per_dataset = {n: {**entry.per_dataset.get(n, {}), **winners.get(n, {})} for n in names}
    return _filled(
        {
            "model": entry.model,
            "label": entry.label[: MOST_LABEL - len(TUNED)] + TUNED if studies else entry.label,
            "encoding": entry.encoding,
            "params": entry.params,
            "per_dataset": _filled(per_dataset),
            "per_fold": per_fold,
            "tuned_on": list(dict.fromkeys([*entry.tuned_on, *winners])),
        }
    )


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
