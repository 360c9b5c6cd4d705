"""The README's commands with five minutes, from a file to ONNX. Writes results/published/budget.md.

    QFBENCH_TEST_DATA=FOLDER python -m studies.budget [TABLE...]

It needs the machine to itself. What it has measured for a table is kept, and not measured again.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd

from qfbench.core.files import write_json, write_text
from qfbench.core.record import read_runs
from qfbench.data.store.manifest import dataset_folder, split_path
from qfbench.serving.lookup import find_run
from studies.summaries import table
from studies.tables import PUBLISHED, WORK, made_at, prepare, qfbench

TABLES = ("large-groceries", "large-fremtpl2", "dev-credit-1000")
_RESULTS, _CHECKED_ROWS = WORK / "budget", 20_000


def timed(*arguments: str | Path) -> float:
    started = time.monotonic()
    print(qfbench(*arguments, study="budget"), end="")
    return time.monotonic() - started


def disagreement(name: str, folder: Path) -> float:
    """The largest difference between a probability from the ONNX file and from `predict`."""
    rows = pd.read_parquet(split_path(dataset_folder(WORK / "datasets", name), "test"))
    rows = rows.sample(min(_CHECKED_ROWS, len(rows)), random_state=0)
    rows.to_parquet(folder / "rows.parquet", index=False)
    timed("predict", f"{name}/best-refit", folder / "rows.parquet", "-o", folder / "out.parquet")
    predicted = pd.read_parquet(folder / "out.parquet").filter(like="probability_")
    session, inputs = onnxruntime.InferenceSession(folder / "model.onnx"), {}
    for column in session.get_inputs():
        values = rows[[column.name]]
        is_text = "string" in column.type
        inputs[column.name] = (values.astype(object).fillna("") if is_text else values).to_numpy(
            object if is_text else float
        )
    return float(np.abs(session.run(None, inputs)[0] - predicted.to_numpy()).max())


def measure(name: str) -> dict[str, str]:
    prepare(name)
    found = {
        "Seconds of `train --budget 5m`": f"{timed('train', '--dataset', name, '--budget=5m'):.0f}"
    }
    records = [run.record for run in read_runs(_RESULTS)[0] if run.record.dataset == name]
    best = find_run(_RESULTS, f"{name}/best").record
    found["Runs, and those cut short"] = (
        f"{len(records)}, {sum(x.stopped_by_time for x in records)}"
    )
    found["`best`"] = f"`{best.label}`"
    found["Its test score"] = f"{best.metric} {best.test:.4f}"
    found["Seconds of `refit`"] = f"{timed('refit', f'{name}/best'):.0f}"
    with TemporaryDirectory() as folder:
        seconds = timed("export", f"{name}/best-refit", "-o", Path(folder, "model.onnx"))
        found["Seconds of `export`"] = f"{seconds:.0f}"
        found["ONNX against `predict`, at most"] = f"{disagreement(name, Path(folder)):.0e}"
    if name.startswith("large-"):
        timed("train", "--config", PUBLISHED / "configs" / "budget.yaml", "--dataset", name)
        records = [run.record for run in read_runs(_RESULTS)[0] if run.record.dataset == name]
        alone = min((one for one in records if one.test is not None), key=lambda one: one.test)
        found["Best with five minutes of its own"] = f"`{alone.label}`, {alone.test:.4f}"
        found["The score of `best` over that"] = f"{best.test / alone.test:.4f}"
    return found


def main(names: list[str]) -> None:
    for name in names:
        if not (path := _RESULTS / f"{name}.json").exists():
            write_json(path, measure(name))
    paths = {name: _RESULTS / f"{name}.json" for name in TABLES}
    columns = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = [["", *columns], *([key, *(x.get(key, "-") for x in columns.values())] for key in keys)]
    caption = (
        f"These are [real tables](README.md#the-tables). {made_at(read_runs(_RESULTS)[0])}\n"
        "`python -m studies.budget` makes this page. Times are of whole commands. The models that "
        "had five minutes of their own are in [this config](configs/budget.yaml)."
    )
    text = table("From a file to ONNX in five minutes", caption, rows).removeprefix("##")
    write_text(PUBLISHED / "budget.md", text)
    print(text)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TABLES))
