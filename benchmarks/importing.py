"""Peak memory and CPU time of `qfbench import` and `predict` as the file grows tenfold.

    python -m benchmarks.importing [--rows 3000000]

The rows are generated: 20 numbers, a word, a date and a target. Needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from qfbench.core.record import read_runs

TARGET_GROWTH = 1.25
_BLOCK_ROWS = 50_000
_MEASURED = """
import re, sys, time
from qfbench.cli.main import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], time.process_time())
sys.exit(code)
"""


def write_table(path: Path, n_rows: int) -> None:
    random = np.random.default_rng(0)
    block = pd.DataFrame(random.normal(size=(_BLOCK_ROWS, 20)).round(5)).add_prefix("x")
    block["word"] = [f"w{number}" for number in random.integers(0, 500, _BLOCK_ROWS)]
    block["date"] = pd.to_datetime(random.integers(18_000, 20_000, _BLOCK_ROWS), unit="D")
    block["target"] = (block.x0 + block.x1 * block.x2).round(5)
    header, _, rows = block.to_csv(index=False).partition("\n")
    with path.open("w") as file:
        file.writelines([header, "\n", *[rows] * max(1, n_rows // _BLOCK_ROWS)])


def measure(work: Path, *arguments: str) -> tuple[float, float]:
    """Peak megabytes and CPU seconds of one command."""
    places = {"QFBENCH_DATA_DIR": str(work / "data"), "QFBENCH_RESULTS_DIR": str(work / "results")}
    command = [sys.executable, "-c", _MEASURED, *arguments]
    done = subprocess.run(
        command, cwd=work, env=os.environ | places, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    kilobytes, seconds = done.stdout.split()[-2:]
    return int(kilobytes) / 1024, float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=3_000_000)
    n_rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        write_table(work / "small", n_rows // 10)
        write_table(work / "large", n_rows)
        files = ("small", "large")
        imports = [measure(work, "import", f, "--name", f, "--target", "target") for f in files]
        measure(
            work,
            "train",
            "--dataset=small",
            "--model=lightgbm",
            "--set=n_estimators=20",
            "--seed=0",
        )
        run = read_runs(work / "results")[0][0].record.id
        predictions = [measure(work, "predict", run, file, "-o", "out.csv") for file in files]
        print(f"{n_rows:,} rows, {(work / 'large').stat().st_size / 2**20:,.0f} MB of CSV")
    for name, ((small, _), (large, seconds)) in (("import", imports), ("predict", predictions)):
        print(
            f"{name}: {seconds:.0f} CPU seconds, peak {large:,.0f} MB: {large / small:.2f}x "
            f"the peak at a tenth of the rows (target: at most {TARGET_GROWTH}x)"
        )


if __name__ == "__main__":
    main()
