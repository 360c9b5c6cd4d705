"""What a run of forest-plus costs besides its steps, on data sets that you have prepared.

python -m benchmarks.startup DATA_DIR DATASET...
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.shapes import train

_ONE_STEP = {"max_steps": 1, "validation_rows": 1000}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    """`command` and its `CPU` include two imports of torch, the last predictions and saving."""
    print(f"{'seconds':20} {'fit':>7} {'test':>7} {'command':>7} {'CPU':>7} {'peak MB':>8}")
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as work:
            Path(work, "datasets").symlink_to(Path(sys.argv[1]).resolve())
            began, cpu = time.perf_counter(), children_seconds()
            run = train(Path(work), name, "forest-plus", _ONE_STEP)
        if run.status != "ok":
            sys.exit(f"{name}: {run.message}")
        command, cpu = time.perf_counter() - began, children_seconds() - cpu
        seconds = run.train_seconds, run.predict_seconds, command, cpu
        print(f"{name:20}", *(f"{x:7.1f}" for x in seconds), f"{run.peak_memory_mb:8.0f}")


if __name__ == "__main__":
    main()
