"""The size of a model, and its time to predict, in onnxruntime and from `load_run`, on one core.

    QFBENCH_TEST_DATA=FOLDER python -m benchmarks.serving

The models have their default sizes. A forest takes few steps, which changes neither figure.
"""

import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd

import qfbench
from studies import tables
from studies.summaries import table

STUDY, MANY = "serving", 10_000
TABLES = {"suite-adult": "suite/adult/test.csv.gz", "large-covertype": "large/covertype.parquet"}


def milliseconds(predictor_of, rows):
    """For one row and for all, each the best of several calls."""
    calls = (predictor_of(rows[:1]), 50), (predictor_of(rows), 2)
    return [f"{1000 * min(timeit.repeat(call, number=1, repeat=n)):,.2f}" for call, n in calls]


def in_onnxruntime(path, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {
        one.name: rows[[one.name]].fillna("").to_numpy(object)
        if "string" in one.type
        else rows[[one.name]].to_numpy(float)
        for one in session.get_inputs()
    }
    return partial(session.run, None, feed)


def in_lightgbm(path, rows):
    """With columns that are numbers already."""
    columns = rows.drop(columns="target")
    texts = columns.select_dtypes(exclude="number")
    codes = [pd.factorize(column, sort=True)[0] for _, column in texts.items()]
    matrix = np.column_stack([columns.select_dtypes("number"), *codes]).astype(float)
    return partial(lightgbm.Booster(model_file=path).predict, matrix, num_threads=1)


def growth():
    """With a small forest and many classes, whatever is not linear in the rows stands out."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(10 * MANY, 4)), columns=[*"abcd"])
    model = qfbench.ForestClassifier(n_trees=16, depth=2, max_steps=1)
    with TemporaryDirectory() as folder:
        model.fit(rows[:1000], np.arange(1000) % 26).to_onnx(path := Path(folder, "model.onnx"))
        calls = in_onnxruntime(path, rows[:MANY]), in_onnxruntime(path, rows)
    few, many = (min(timeit.repeat(call, timer=process_time, number=1, repeat=3)) for call in calls)
    return (
        f"On generated rows, onnxruntime takes {few:.3f} CPU seconds for {MANY:,} and {many:.3f} "
        f"for {len(rows):,}: {many / few:.1f} times as long."
    )


def main():
    lines = [["Table", "Model", "Through", "MB", "1 row, ms", f"{MANY:,} rows, ms"]]
    for dataset, file in TABLES.items():
        tables.prepare(dataset)
        models = "--model=forest-plus", "--model=lightgbm", "--set=max_steps=20"
        tables.qfbench("train", "--dataset", dataset, *models, study=STUDY)
        read = pd.read_parquet if file.endswith("parquet") else pd.read_csv
        rows, folder = read(tables.data_folder() / file)[:MANY], tables.WORK / STUDY
        for model in "forest-plus", "lightgbm":
            run = qfbench.load_run(f"{dataset}/{model}", folder, threads=1)
            if model == "lightgbm":
                path, name, alone = run.folder / "model/state/lightgbm.txt", "LightGBM", in_lightgbm
            else:
                path, name, alone = folder / "model.onnx", "onnxruntime", in_onnxruntime
                run.to_onnx(path)
            times = milliseconds(partial(alone, path), rows)
            lines.append([dataset, model, name, f"{path.stat().st_size / 2**20:.1f}", *times])
            times = milliseconds(partial(partial, run.predict_proba), rows)
            lines.append([dataset, model, "load_run", f"{run.record.model_size_mb:.1f}", *times])
    print(table("Serving", "On one thread.", lines))
    print(growth())


if __name__ == "__main__":
    main()
