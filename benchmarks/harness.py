"""What the harness itself costs a run, in time and in memory. The rows are generated.

python -m benchmarks.harness
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.project import Project, ended, wait_for
from benchmarks.shapes import SHAPES, Shape, prepare, train

N_RUNS = 20
WATCHED_SECONDS = 10
TINY = Shape("tiny", (300, 100, 100), 3, binary=False)


def _seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return time.perf_counter() - start


def cost_per_run(project: Project) -> None:
    """`constant` does next to nothing, so its runs take what the harness takes."""

    def suite(n_runs: int) -> float:
        project.configure("constant", seeds=list(range(n_runs)))
        start = time.perf_counter()
        project.finish("--force")
        return time.perf_counter() - start

    one, many = suite(1), suite(N_RUNS + 1)
    each = (many - one) / N_RUNS
    bare = sum(_seconds("-c", "import numpy, pyarrow.parquet") for _ in range(N_RUNS)) / N_RUNS
    print(f"each run            {each:6.2f} s, {each / bare:.1f}x importing NumPy and Arrow")
    print(f"each command        {one - each:6.2f} s, with one library to check")


def cost_of_watching(project: Project) -> None:
    endless = {"n_trees": 256, "max_steps": 10**7, "patience": None}
    project.configure({"model": "forest", "params": endless})
    parent = project.start()
    wait_for(lambda: "step" in parent.output.read_text())
    process = psutil.Process(parent.pid)
    share = process.cpu_percent(WATCHED_SECONDS)
    memory = process.memory_info().rss / 2**20
    parent.terminate()
    ended(parent, 143)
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
        project = Project(Path(folder), prepare(TINY, 1, Path(folder)))
        try:
            cost_per_run(project)
            cost_of_watching(project)
        finally:
            project.close()
    with tempfile.TemporaryDirectory() as folder:
        memory_by_rows(Path(folder))


if __name__ == "__main__":
    main()
