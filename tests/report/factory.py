"""Made-up runs, with every file that a real one has. No figure here is a measurement."""

import hashlib
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core import record as files
from qfbench.core.explanation import (
    Explanation,
    ForestView,
    Gate,
    Importance,
    TreeDrawing,
    TreeWeight,
)
from qfbench.core.record import Environment, Record, StoredRun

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
    setup = fields.setdefault("setup", _hash(dataset, label, hashed))
    if fields["status"] == "ok":
        scores = {"test": test, "valid": test, "predict_seconds": 0.1, "steps": 100}
        fields = scores | {"peak_memory_mb": 500.0, "train_seconds": 12.0} | fields
    return Record(
        id=_hash(setup, seed),
        dataset=dataset,
        label=label,
        seed=seed,
        task="regression" if fields["metric"] == "mse" else "binary",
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


def add_traces(run):
    """A learning curve that falls to the run's score, and a memory trace that rises to its peak."""
    record = run.record
    share = np.linspace(0.01, 1, 300)
    seconds = share * (record.train_seconds or 5)
    valid = (record.valid or 1) * (1 + np.exp(-12 * share) + 0.05 * (share - 0.7) ** 2)
    memory = (record.peak_memory_mb or 900) * np.minimum(1, 0.2 + 6 * share)
    for name, header, columns in (
        (files.CURVE, "step,seconds,valid", [np.arange(1, 301), seconds, valid]),
        (files.MEMORY, "seconds,memory_mb", [seconds, memory]),
    ):
        np.savetxt(run.folder / name, np.transpose(columns), "%g", ",", header=header, comments="")
    return run


def add_explanation(run, features=("carat", "depth", "clarity=VS1", "table"), depth=3):
    """With a `depth`, that of a forest."""
    random = np.random.default_rng(0)
    importances = [
        Importance(feature=name, mean=0.3 / rank**2, std=0.004)
        for rank, name in enumerate(features, 1)
    ]
    attention = [
        TreeWeight(tree=tree, mean=mean, std=0.1, low=mean * 0.8, high=mean * 1.15)
        for tree, mean in enumerate(random.uniform(0.3, 1.7, 256))
    ]
    gates = [
        Gate(
            features=[(str(name), random.normal()) for name in random.permutation(features)[:3]],
            threshold=random.normal(),
            share=random.uniform(0.5, 1),
        )
        for _ in range(2**depth - 1)
    ]
    tree = TreeDrawing(tree=7, gates=gates, leaves=random.normal(size=(2**depth, 1)).tolist())
    forest = ForestView(attention=attention, tree=tree) if depth else None
    explanation = Explanation(
        metric=run.record.metric, rows=500, importances=importances, forest=forest
    )
    (run.folder / files.EXPLANATION).write_text(explanation.model_dump_json())
    return run
