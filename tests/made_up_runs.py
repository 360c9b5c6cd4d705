"""Records and predictions of runs that were never trained. No figure here is a measurement."""

import hashlib
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core import migrations
from qfbench.core import record as files
from qfbench.core.record import Environment, Record, StoredRun
from qfbench.core.table import Rows
from qfbench.task.metrics import metric_named
from qfbench.task.predictions import writing_predictions

ENVIRONMENT = {
    "qfbench": "0.1.0",
    "python": "3.11.7",
    "system": "Linux",
    "cpu": "Example CPU",
    "threads": 2,
    "device": "cpu",
    "libraries": {"numpy": "2.4.6"},
}


def _hash(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def make_record(dataset="houses", label="forest", seed=0, test=0.25, environment=(), **fields):
    """`overrides` also go into `params`, and `setup` and `id` follow, as in a real record."""
    fields = {
        "fingerprint": _hash(dataset),
        "metric": "mse",
        "origin": "imported",
        "model": label,
        "revision": 1,
        "encoding": "leak-free",
        "overrides": {},
        "status": "ok",
        "finished": "2026-01-01T00:00:00Z",
    } | fields
    fields["params"] = fields.get("params", {}) | fields["overrides"]
    hashed = [
        fields[name] for name in ("fingerprint", "model", "revision", "encoding", "overrides")
    ]
    metric = metric_named(fields["metric"])
    if fields["metric"] not in ("mse", "error") or "folds" in fields:
        hashed += [fields["metric"], fields.get("folds")]
    hashed += ["refit"] * fields.get("refit", False)
    setup = fields.setdefault("setup", _hash(dataset, label, hashed))
    if fields["status"] == "ok":
        scores = {"test": test, "valid": test, "predict_seconds": 0.1, "steps": 100}
        fields = scores | {"peak_memory_mb": 500.0, "train_seconds": 12.0} | fields
    return Record(
        format=migrations.RECORD.newest,
        id=_hash(setup, seed, *([fields["fold"]] if "fold" in fields else [])),
        dataset=dataset,
        label=label,
        seed=seed,
        task=metric.tasks[0],
        higher_is_better=metric.higher_is_better,
        environment=Environment(**ENVIRONMENT | dict(environment)),
        **fields,
    )


def add_run(results, *names, errors=None, groups=None, n_rows=200, **fields):
    """Store a run whose test predictions miss by `errors`, or by noise that scores `test`."""
    record = make_record(*names, **fields)
    folder = results / "runs" / record.id
    folder.mkdir(parents=True)
    if record.status == "ok":
        errors = _noise(record, n_rows) if errors is None else np.asarray(errors, float)
        targets = np.arange(len(errors)) % 2.0
        guesses = targets + errors if record.metric == "mse" else np.abs(targets - errors)
        columns = {"target": targets, "prediction": guesses}
        columns |= {} if groups is None else {"group": groups}
        pq.write_table(pa.table(columns), folder / files.PREDICTIONS)
        if "test" not in fields or record.metric == "error":
            record.test = float(np.mean(errors**2))
    (folder / files.RECORD).write_text(record.model_dump_json())
    return StoredRun(record, folder)


def add_predicted_run(results, *names, target, predictions, labels=None, **fields):
    """Store a run with these test predictions. `labels` may give a weight, group or time."""
    record = make_record(*names, **fields)
    folder = results / "runs" / record.id
    folder.mkdir(parents=True)
    nothing = np.empty((len(target), 0))
    rows = Rows(nothing, nothing, np.asarray(target, float), **labels or {})
    with writing_predictions(folder / files.PREDICTIONS) as write:
        write(rows, predictions)
    record.test = metric_named(record.metric).score(
        rows.target, predictions, rows.weight, rows.group
    )
    (folder / files.RECORD).write_text(record.model_dump_json())
    return StoredRun(record, folder)


def probabilities(logits):
    """Of two classes."""
    positive = 1 / (1 + np.exp(-logits))
    return np.column_stack([1 - positive, positive])


def _noise(record, n_rows):
    """Partly the data set's own, so that models err on the same rows, as real ones do."""
    common, own = (
        np.random.default_rng(zlib.crc32(text.encode())).normal(size=n_rows)
        for text in (record.dataset, record.id)
    )
    noise = common + 0.4 * own
    if record.metric == "error":
        return (noise.argsort().argsort() < round(record.test * n_rows)) * 1.0
    return noise * np.sqrt(record.test / np.mean(noise**2))
