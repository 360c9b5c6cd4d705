"""How long `qfbench compare` takes on many runs, and on a large test split.

The runs are generated. Each figure is the whole command, in a process of its own.

    python -m benchmarks.compare
"""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.made_up_runs import add_predicted_run, add_run, probabilities

TARGET_SECONDS, AUC_TARGET_SECONDS = 5.0, 10.0
# The peak is read inside the process, as its ru_maxrss would begin at this one's size.
_COMMAND = """
import sys
from pathlib import Path
from qfbench.cli.main import main
code = main(sys.argv[1:])
status = Path("/proc/self/status")
for line in status.read_text().splitlines() if status.exists() else []:
    if line.startswith("VmHWM"):
        print(int(line.split()[1]) // 1024, "MB", file=sys.stderr)
sys.exit(code)
"""


def generate(results: Path, shape: tuple[int, int, int], n_rows: int) -> None:
    """`shape` counts data sets, models and seeds. Records are about as long as a booster's."""
    params = {f"parameter_{number}": number / 7 for number in range(100)}
    for dataset, model, seed in product(*map(range, shape)):
        score = 0.25 + 0.001 * ((model * 7 + dataset) % 23) + 0.0002 * seed
        names = (f"set-{dataset}", f"model-{model}", seed)
        add_run(results, *names, test=score, n_rows=n_rows, params=params)


def generate_classifiers(results: Path, metric: str, n_rows: int) -> None:
    """Six models and five seeds, on two classes of which one is rare. No two scores are equal."""
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1, n_rows)
    target = random.logistic(size=n_rows) < logits
    for model, seed in product(range(6), range(5)):
        predictions = probabilities(logits + random.normal(0, 0.3 + model / 100, n_rows))
        names = ("set", f"model-{model}", seed)
        add_predicted_run(results, *names, target=target, predictions=predictions, metric=metric)


def timed(title: str, results: Path, *arguments: str, target: float | None = None) -> None:
    command = [sys.executable, "-c", _COMMAND, "compare", "--results-dir", str(results), *arguments]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    verdict = f"  {seconds / target:.2f} of the target, {target:.0f} s" if target else ""
    print(f"  {title:<24}{seconds:6.2f} s {done.stderr.strip():>8}{verdict}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder)
        print("5,000 runs: 20 data sets, 50 models, 5 seeds, 2,000 test rows")
        generate(results, (20, 50, 5), 2000)
        timed("first time", results)
        for name in ("table", "markdown", "latex", "csv", "json"):
            timed(f"cached, {name}", results, "--format", name, target=TARGET_SECONDS)
        for name in ("table", "json"):
            timed(f"--runs, {name}", results, "--runs", "--format", name, target=TARGET_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder)
        print("30 runs: 1 data set, 6 models, 5 seeds, 500,000 test rows")
        generate(results, (1, 6, 5), 500_000)
        timed("first time", results)
        timed("cached", results)
    for metric, flags in ("auc", []), ("error", ["--metric", "auc"]):
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder)
            print(f"The same by AUC, from runs that were stopped on {metric}")
            generate_classifiers(results, metric, 500_000)
            timed("first time", results, *flags, target=AUC_TARGET_SECONDS)
            timed("cached", results, *flags)


if __name__ == "__main__":
    main()
