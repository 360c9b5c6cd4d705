"""The least that trains a booster on a prepared numeric table and predicts its test rows.

    python -P benchmarks/booster_alone.py PATH FOLDER regression|binary ROUNDS THREADS

It imports nothing of qfbench, and prints its peak memory in MB. Linux only.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

PATH, FOLDER, TASK = sys.argv[1:4]
ROUNDS, THREADS = map(int, sys.argv[4:6])


def files(split):
    path = Path(FOLDER, f"{split}.parquet")  # a wide split is a folder
    return (pq.ParquetFile(part, pre_buffer=False) for part in sorted(path.glob("*")) or [path])


def count_rows(split):
    return sum(file.metadata.num_rows for file in files(split))


def chunks(split):
    for file in files(split):
        for index in range(file.num_row_groups):
            *features, target = file.read_row_group(index, use_threads=False).columns
            yield np.column_stack(features), np.asarray(target, np.float32)


def whole(split, order="C"):
    n_rows, n_columns = count_rows(split), next(files(split)).metadata.num_columns
    matrix = np.empty((n_rows, n_columns - 1), np.float32, order)
    target, at = np.empty(n_rows, np.float32), 0
    for features, labels in chunks(split):
        matrix[at : at + len(labels)], target[at : at + len(labels)] = features, labels
        at += len(labels)
    return matrix, target


def lightgbm(streamed):
    import lightgbm as lgb

    class Rows(lgb.Sequence):
        def __init__(self, split):
            self.split, self.start, self.stop = split, 1, 1
            self.n_rows = count_rows(split)
            self.batch_size = next(files(split)).metadata.row_group(0).num_rows

        def __len__(self):
            return self.n_rows

        def __getitem__(self, which):
            row = which.start if isinstance(which, slice) else which
            if row < self.start:
                self.chunks, self.stop = chunks(self.split), 0
            while row >= self.stop:
                self.held = next(self.chunks)[0]
                self.start, self.stop = self.stop, self.stop + len(self.held)
            return (
                self.held if isinstance(which, slice) else self.held[row - self.start].astype(float)
            )

    def dataset(split, reference=None):
        if streamed or reference is not None:
            target = np.concatenate([f.read(["target"])[0] for f in files(split)], dtype="f4")
            return lgb.Dataset(Rows(split), target, reference=reference, params=params).construct()
        return lgb.Dataset(*whole(split), params=params).construct()

    params = {"objective": TASK, "force_col_wise": True, "num_threads": THREADS, "verbosity": -1}
    train = dataset("train")
    return lgb.train(params, train, ROUNDS, [dataset("valid", train)]).predict


def xgboost():
    import xgboost as xgb

    class Rows(xgb.DataIter):
        def __init__(self, split):
            super().__init__()
            self.split, self.chunks = split, chunks(split)

        def reset(self):
            self.chunks = chunks(self.split)

        def next(self, input_data):
            for features, labels in self.chunks:
                input_data(data=features, label=labels)
                return True
            return False

    train = xgb.QuantileDMatrix(Rows("train"), nthread=THREADS)
    valid = xgb.QuantileDMatrix(Rows("valid"), nthread=THREADS, ref=train)
    objective = "binary:logistic" if TASK == "binary" else "reg:squarederror"
    params = {"objective": objective, "nthread": THREADS}
    return xgb.train(params, train, ROUNDS, evals=[(valid, "valid")]).inplace_predict


def catboost():
    import catboost as cb

    train = cb.Pool(*whole("train", "F"), thread_count=THREADS)
    train.quantize()
    train = train.slice(np.arange(train.num_row()))  # lets go of the float values
    loss = "Logloss" if TASK == "binary" else "RMSE"
    params = {"loss_function": loss, "iterations": ROUNDS, "thread_count": THREADS}
    model = cb.CatBoost(params | {"allow_writing_files": False})
    return model.fit(train, eval_set=cb.Pool(*whole("valid", "F"), thread_count=THREADS)).predict


if __name__ == "__main__":
    if PATH.startswith("lightgbm"):
        predict = lightgbm(streamed=PATH == "lightgbm-sequence")
    else:
        predict = {"xgboost": xgboost, "catboost": catboost}[PATH]()
    for features, _ in chunks("test"):
        predict(features)
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)
