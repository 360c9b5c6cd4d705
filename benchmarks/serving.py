"""The time to predict one row and many, from `load_run` and in onnxruntime, and to `explain`.

    QFBENCH_TEST_DATA=FOLDER python -m benchmarks.serving

All times are CPU times on one thread. The models train once, for at most two minutes, and are kept.
"""

import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow.parquet as pq

import qfbench
from qfbench.core.monitor import Progress
from qfbench.data.store.manifest import prepared_names
from qfbench.serving.explain import explain, validation_rows
from studies import tables
from studies.summaries import table

STUDY, FEW, MANY = "serving", 100, 10_000
#: The first two have much text, the third has dates, and the last has only numbers.
TABLES, EXPORTED = ("census_kdd", "diabetes130", "tennis", "covertype"), ("census_kdd", "covertype")
METRICS = {"covertype": "error"}
WIDE, WIDE_SHAPE = "generated-wide", (3000, 2000)


def seconds(call, repeat=3):
    return min(timeit.repeat(call, timer=process_time, number=1, repeat=repeat))


def milliseconds_a_row(predictor_of, rows):
    """The median over different rows, each predicted on its own."""
    return 1000 * np.median([seconds(predictor_of(rows[at : at + 1])) for at in range(FEW)])


def trained(dataset, models, *flags):
    flags = *flags, "--set=limits.time=2m", *(f"--model={model}" for model in models)
    tables.qfbench("train", "--dataset", dataset, *flags, study=STUDY)
    return {m: qfbench.load_run(f"{dataset}/{m}", tables.WORK / STUDY, threads=1) for m in models}


def in_onnxruntime(session, rows):
    feed = {
        one.name: rows[[one.name]].astype("string").fillna("").to_numpy(object)
        if "string" in one.type
        else rows[[one.name]].to_numpy(float)
        for one in session.get_inputs()
    }
    return partial(session.run, None, feed)


def exported(run, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with TemporaryDirectory() as folder:
        run.to_onnx(path := Path(folder, "model.onnx"))
        predictor_of = partial(in_onnxruntime, onnxruntime.InferenceSession(path, options))
    ours, theirs = seconds(partial(run.predict_proba, rows)), seconds(predictor_of(rows))
    figures = milliseconds_a_row(predictor_of, rows), 1000 * theirs, 1000 * ours, theirs / ours
    return [f"{figure:,.2f}" for figure in figures]


def predicting():
    alone = [["Table", "Model", "Data frame, ms", "Array, ms", "Columns"]]
    onnx = [["Table", "1 row, ms", f"{MANY:,} rows, ms", "The same by `load_run`, ms", "Ratio"]]
    for name in TABLES:
        tables.prepare(dataset := f"large-{name}")
        file = pq.ParquetFile(tables.data_folder() / "large" / f"{name}.parquet")
        rows = next(file.iter_batches(10 * MANY)).to_pandas().sample(MANY, random_state=0)
        flags = "--set=lightgbm.n_estimators=20", f"--metric={METRICS.get(name, 'log_loss')}"
        for model, run in trained(dataset, ["forest-plus", "lightgbm"], *flags).items():
            inputs = rows, rows[run.feature_names_in_].to_numpy()
            times = [milliseconds_a_row(partial(partial, run.predict_proba), x) for x in inputs]
            alone.append([name, model, *(f"{x:.2f}" for x in times), str(run.n_features_in_)])
            if model == "forest-plus" and name in EXPORTED:
                onnx.append([name, *exported(run, rows)])
    print(table("One row through `load_run`", f"The median of {FEW} real rows.", alone))
    print(table("`forest-plus` in onnxruntime", "On real rows.", onnx))


class PrintedNotes(Progress):
    def note(self, message):
        print(f"note: {message}")


def explaining():
    if WIDE not in prepared_names(tables.WORK / "datasets"):
        values = np.random.default_rng(0).normal(size=WIDE_SHAPE).astype(np.float32)
        rows = pd.DataFrame(values).add_prefix("x").assign(target=values[:, :3] @ [3, 2, 1])
        with TemporaryDirectory() as folder:
            rows.to_parquet(file := Path(folder, "rows.parquet"))
            tables.qfbench("import", file, "--name", WIDE, "--target", "target")
    run = trained(WIDE, ["forest-plus"], "--set=max_steps=2")["forest-plus"]
    valid, start = validation_rows(run.record, tables.WORK / "datasets"), process_time()
    found = explain(run._saved, valid, progress=PrintedNotes())
    print(
        f"On {WIDE_SHAPE[1]:,} generated columns, `explain` takes {process_time() - start:.0f} s "
        f"for `forest-plus`. It lists {len(found.importances):,} columns, measured on "
        f"{found.rows} rows."
    )


if __name__ == "__main__":
    predicting()
    explaining()
