"""What the harness itself costs a run, in time and in memory. The rows are generated.

python -m benchmarks.harness
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.commands import environment, measure
from benchmarks.shapes import SHAPES, TINY, prepare, train, write_config

N_RUNS = 20
WATCHED_SECONDS = 10


def _seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return time.perf_counter() - start


def cost_per_run(work: Path, dataset: str) -> None:
    """`constant` does next to nothing, so its runs take what the harness takes."""

    def suite(n_runs: int) -> float:
        config = write_config(work, dataset, "constant", {}, threads=1, seeds=[*range(n_runs)])
        return measure(work, "train", "--config", config, "--force").seconds

    one, many = suite(1), suite(N_RUNS + 1)
    each = (many - one) / N_RUNS
    bare = sum(_seconds("-c", "import numpy, pyarrow.parquet") for _ in range(N_RUNS)) / N_RUNS
    print(f"each run            {each:6.2f} s, {each / bare:.1f}x importing NumPy and Arrow")
    print(f"each command        {one - each:6.2f} s, with one library to check")


def cost_of_watching(work: Path, dataset: str) -> None:
    endless = {"n_trees": 256, "max_steps": 10**7, "patience": None}
    config = write_config(work, dataset, "forest", endless, threads=1)
    command = [sys.executable, "-m", "qfbench", "train", "--config", config]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(command, env=environment(work), **output) as parent:
        try:
            if not any("step" in line for line in parent.stdout):
                sys.exit("error: the run ended before its first step.")
            share = parent.cpu_percent(WATCHED_SECONDS)
            memory = parent.memory_info().rss / 2**20
        finally:
            parent.terminate()
            parent.communicate()
    print(f"watching a run      {share:6.1f}% of a core, in a parent of {memory:.0f} MB")


def memory_by_rows(work: Path) -> None:
    names = [prepare(SHAPES["higgs"], scale, work) for scale in (0.1, 1)]
    tenth, whole = (train(work, name, "constant", {}) for name in names)
    assert tenth.peak_memory_mb and whole.peak_memory_mb
    print(
        f"peak of `constant`  {whole.peak_memory_mb:6.0f} MB at Higgs's shape, of which imports "
        f"{whole.import_memory_mb:.0f}; {whole.peak_memory_mb / tenth.peak_memory_mb:.2f}x that at "
        "a tenth of the rows"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        dataset = prepare(TINY, 1, work)
        cost_per_run(work, dataset)
        cost_of_watching(work, dataset)
        memory_by_rows(work)


if __name__ == "__main__":
    main()
