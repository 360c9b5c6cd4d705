"""What the forest spends outside its steps: starting up, and streaming from the store.

python -m benchmarks.overheads
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.shapes import SHAPES, prepare
from benchmarks.step import CORES, seconds
from qfbench.core.monitor import Monitor
from qfbench.core.table import count_rows
from qfbench.data.store.reader import open_dataset
from qfbench.models.base import Setup
from qfbench.models.forest import ForestModel
from qfbench.training.batches import Batches, PreparedChunks
from qfbench.training.trainer import Trainer

ROWS = {
    "higgs": 400_000,
    "click": 800_000,
    "microsoft": 100_000,
    "yahoo": 40_000,
    "epsilon": 32_000,
}


def help_seconds() -> float:
    command = [sys.executable, "-m", "qfbench", "--help"]
    return seconds(lambda: subprocess.run(command, capture_output=True, check=True))[0]


def streaming_share(name: str, work: Path) -> float:
    """The time to read, decode, preprocess and shuffle, over that of the steps which this feeds.

    It includes the validation rows, which on a wide table are read again for each validation.
    """
    shape = SHAPES[name]
    dataset = prepare(shape, ROWS[name] / shape.rows[0], work)
    train = open_dataset(work / "datasets", dataset).split("train")
    learner = ForestModel(Setup(train.schema, threads=CORES, device="cpu"))
    plan = learner.start(train, None, Monitor())
    width, n_steps = learner.preprocessor.width, count_rows(train) // plan.batch_size
    chunks = PreparedChunks(train, learner.examples, width, folder=work)
    batches, start = Batches(chunks, plan.batch_size, seed=0), time.perf_counter()
    for step in range(n_steps):
        batch = batches[step]
    reading = (time.perf_counter() - start) / n_steps
    # Training rows stand in for the validation split, which is too short at this scale.
    valid = PreparedChunks(train, learner.examples, width, plan.validation_rows, folder=work)
    reading += seconds(lambda: sum(1 for _ in valid), turns=2)[0] / plan.validate_every
    torch.set_num_threads(1)  # as in a run
    trainer = Trainer(learner.module, plan)
    return reading / seconds(lambda: trainer.step(batch))[0]


def main() -> None:
    print(f"qfbench --help: {help_seconds():.2f} s (target: under 0.5)")
    with tempfile.TemporaryDirectory() as work:
        for name in ROWS:
            share = streaming_share(name, Path(work))
            print(f"streaming generated rows of {name}'s shape: {share:.1%} (target: under 5%)")


if __name__ == "__main__":
    main()
