"""Generated data sets in the shapes of the paper's six, and runs of `qfbench train` on them."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.commands import environment
from qfbench.core.record import Record, read_runs
from qfbench.core.table import Schema
from qfbench.data.store.manifest import SPLITS, Origin, is_prepared
from qfbench.data.store.spool import Block
from qfbench.data.store.writer import dataset_writer

BOOSTERS = ("lightgbm", "xgboost", "catboost")
_BLOCK_VALUES = 4_000_000
_INFORMATIVE = 8


@dataclass(frozen=True)
class Shape:
    """`rows` are train, valid and test. `ids` holds each id column's number of possible values."""

    name: str
    rows: tuple[int, int, int]
    n_numeric: int
    binary: bool
    ids: tuple[int, ...] = ()
    density: float = 1.0
    query_rows: int = 0  # on average, if the rows come in queries

    def dataset(self, scale: float) -> str:
        return f"generated-{self.name}" + ("" if scale == 1 else f"-{round(scale * 1000)}permille")


_CLICK_IDS = (30_000, 300_000, 15_000, 5_000_000, 500_000, 1_500_000, 1_200_000, 20_000_000)
SHAPES = {
    shape.name: shape
    for shape in (
        Shape("higgs", (8_400_000, 2_100_000, 500_000), 28, binary=True),
        Shape("click", (800_000, 100_000, 100_000), 3, binary=True, ids=_CLICK_IDS),
        Shape("year", (309_207, 103_069, 103_069), 90, binary=False),
        Shape("year-official", (370_972, 92_743, 51_630), 90, binary=False),
        Shape("microsoft", (580_539, 142_873, 241_521), 136, binary=False, query_rows=120),
        Shape("yahoo", (473_134, 71_083, 165_660), 699, False, density=0.32, query_rows=24),
        Shape("epsilon", (320_000, 80_000, 100_000), 2_000, binary=True),
    )
}
TINY = Shape("tiny", (300, 100, 100), 3, binary=False)


def prepare(shape: Shape, scale: float, work: Path, origin: Origin = "imported") -> str:
    """Write the data set into the store under `work`, unless it is there. Returns its name.

    With the origin "full" it takes the place of the real data set, under that one's name.
    """
    name, data_dir = shape.name if origin == "full" else shape.dataset(scale), work / "datasets"
    if is_prepared(data_dir, name):
        return name
    schema = Schema(
        task="binary" if shape.binary else "regression",
        numeric=tuple(f"x{index}" for index in range(shape.n_numeric)),
        categorical=tuple(f"id{index}" for index in range(len(shape.ids))),
        classes=("0", "1") if shape.binary else (),
    )
    random, n_written = np.random.default_rng(0), 0
    step = min(_BLOCK_VALUES // shape.n_numeric, 100_000)
    with dataset_writer(data_dir, name, schema) as writer:
        for split, full in zip(SPLITS, shape.rows, strict=True):
            n_rows = max(round(full * scale), 100)
            for start in range(0, n_rows, step):
                block = _block(shape, min(step, n_rows - start), n_written, random)
                writer.write(split, block)
                n_written += len(block)
        writer.commit(origin)
    return name


def _block(shape: Shape, n_rows: int, first_query: int, random: np.random.Generator) -> Block:
    numeric = random.random((n_rows, shape.n_numeric), np.float32)
    if shape.density < 1:
        numeric = np.maximum(numeric - np.float32(1 - shape.density), 0) / np.float32(shape.density)
    queries, noise = None, random.normal(0, 0.5, n_rows)
    if shape.query_rows:  # its rows share some noise, and a feature by which to recognise them
        queries = np.cumsum(random.random(n_rows) < 1 / shape.query_rows)
        numeric[:, -1] = random.random(n_rows + 1)[queries]
        noise += random.normal(0, 0.3, n_rows + 1)[queries]
        queries += first_query
    first = numeric[:, :_INFORMATIVE]
    signal = np.sin(4 * first).sum(axis=1) + 2 * first[:, 0] * first[:, 1]
    # A few ids are common and most are rare, as in a click log.
    ids = [(most * random.random(n_rows) ** 6).astype(np.int64) for most in shape.ids]
    signal = signal + sum(0.3 * np.sin(column) for column in ids) + noise
    target = signal > np.median(signal) if shape.binary else signal
    texts = [pa.array(column).cast(pa.string()) for column in ids]
    return Block.of(numeric, target, texts, group=queries)


def write_config(work: Path, dataset: str, model: str, params: dict, **keys: object) -> Path:
    config = {
        "datasets": [dataset],
        "device": "cpu",
        "models": [{"model": model, "params": params}],
    }
    (work / "config.yaml").write_text(json.dumps(config | keys))
    return work / "config.yaml"


def train(work: Path, dataset: str, model: str, params: dict[str, int]) -> Record:
    """One fresh run through the real command, and its record, whether or not it ended well."""
    config = write_config(work, dataset, model, params)
    command = [sys.executable, "-m", "qfbench", "train", "--config", config, "--force"]
    ran = subprocess.run(command, env=environment(work), capture_output=True, text=True)
    record = latest_record(work, dataset, model, params)
    if ran.returncode not in (0, 1) or record is None:
        raise SystemExit(ran.stderr)
    return record


def latest_record(work: Path, dataset: str, model: str, params: dict[str, int]) -> Record | None:
    records = [
        run.record
        for run in read_runs(work / "results")[0]
        if (run.record.dataset, run.record.model) == (dataset, model)
        and params.items() <= run.record.params.items()
    ]
    return max(records, key=lambda record: record.finished, default=None)
