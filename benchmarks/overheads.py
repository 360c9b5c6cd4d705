"""What the forest spends outside its steps: starting up, and streaming from the store.

python -m benchmarks.overheads
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.shapes import SHAPES, prepare
from benchmarks.step import CORES, seconds
from qfbench.core.table import count_rows
from qfbench.data.store.reader import open_dataset
from qfbench.forest.learner import ForestLearner
from qfbench.forest.settings import ForestSettings
from qfbench.training.batches import Batches, PreparedChunks
from qfbench.training.learner import LearnerConfig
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
    shape, settings = SHAPES[name], ForestSettings(device="cpu")
    dataset = prepare(shape, ROWS[name] / shape.rows[0], work)
    train = open_dataset(work / "datasets", dataset).split("train")
    learner = ForestLearner.start(LearnerConfig("forest", settings, n_threads=CORES), train)
    width, n_steps = learner.preprocessor.width, count_rows(train) // settings.batch_size
    chunks = PreparedChunks(train, partial(learner.examples, training=True), width)
    batches, start = Batches(chunks, settings.batch_size, seed=0), time.perf_counter()
    for step in range(n_steps):
        batch = batches[step]
    reading = (time.perf_counter() - start) / n_steps
    # Training rows stand in for the validation split, which is too short at this scale.
    valid = PreparedChunks(train, learner.examples, width, settings.validation_rows)
    reading += seconds(lambda: sum(1 for _ in valid), turns=2)[0] / settings.validate_every
    torch.set_num_threads(1)  # as in a run
    trainer = Trainer(learner.module, settings, learner.target)
    return reading / seconds(lambda: trainer.step(batch))[0]


def main() -> None:
    print(f"qfbench --help: {help_seconds():.2f} s (target: under 0.5)")
    with tempfile.TemporaryDirectory() as work:
        for name in ROWS:
            share = streaming_share(name, Path(work))
            print(f"streaming generated rows of {name}'s shape: {share:.1%} (target: under 5%)")


if __name__ == "__main__":
    main()
