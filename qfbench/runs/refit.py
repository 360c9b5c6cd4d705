"""`refit`: the run that trains a finished run's setup again, on all the rows of its data set."""

from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.record import REFIT, StoredRun
from qfbench.models.registry import model_spec
from qfbench.runs.config import MOST_LABEL, Config, ModelEntry
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import short_hash
from qfbench.runs.saved_model import require_saved
from qfbench.runs.suite import Suite


def refit_suite(
    source: StoredRun, data_dir: Path, results_dir: Path, *, trust: bool, force: bool
) -> Suite:
    """Raises `InputError` unless the source's score would still estimate the new model."""
    record, spec = source.record, model_spec(source.record.model)
    if record.refit_of:
        raise InputError(f"run {record.id} has learnt from all rows already. Use it as it is.")
    require_saved(source)
    if spec.needs_trust and not trust:
        raise InputError(
            f"{record.model} can run code that its files name. If you made this run, or trust "
            "whoever did, add --trust."
        )
    label = record.label[: MOST_LABEL - len(REFIT)] + REFIT
    entry = {"model": record.model, "label": label, "params": record.overrides}
    entries = [ModelEntry.model_validate(entry | {"encoding": record.encoding})]
    config = Config(datasets=[record.dataset], metric=record.metric, models=entries)
    experiment = Experiment(config, data_dir)
    (run,) = experiment.runs_of(entries[0], record.dataset, record.seed, {})
    changes = {
        f"the data set {record.dataset}": run.fingerprint != record.fingerprint,
        record.model: (run.revision, run.source) != (record.revision, record.source),
    }
    for what in filter(changes.get, changes):
        raise InputError(
            f"{what} has changed since run {record.id}, whose score would say nothing of a refit. "
            "Train it again first."
        )
    own_id = short_hash([record.id, record.finished])  # a source may be trained again, for longer
    device = "cpu" if record.environment.device == "cpu" else "auto"
    of_source = {"refit_of": record.id, "source_folder": source.folder.absolute(), "device": device}
    run = run.model_copy(update=of_source | {"id": own_id, "setup": own_id, "config": None})
    return Suite(experiment, results_dir, [run], force=force)
