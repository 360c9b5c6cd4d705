"""Peak memory and CPU time of `qfbench import` and `predict` as the file grows tenfold.

    python -m benchmarks.importing [--rows 3000000]

The rows are generated: 20 numbers, a word, a date and a target. Needs Linux.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import measure
from benchmarks.shapes import train

_BLOCK_ROWS = 50_000


def write_table(path: Path, n_rows: int) -> None:
    random = np.random.default_rng(0)
    block = pd.DataFrame(random.normal(size=(_BLOCK_ROWS, 20)).round(5)).add_prefix("x")
    block["word"] = [f"w{number}" for number in random.integers(0, 500, _BLOCK_ROWS)]
    block["date"] = pd.to_datetime(random.integers(18_000, 20_000, _BLOCK_ROWS), unit="D")
    block["target"] = (block.x0 + block.x1 * block.x2).round(5)
    header, _, rows = block.to_csv(index=False).partition("\n")
    with path.open("w") as file:
        file.writelines([header, "\n", *[rows] * max(1, n_rows // _BLOCK_ROWS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=3_000_000)
    n_rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        files = work / "small", work / "large"
        for file, own_rows in zip(files, (n_rows // 10, n_rows), strict=True):
            write_table(file, own_rows)
        imports = [measure(work, "import", f, "--name", f.name, "--target=target") for f in files]
        run = train(work, "small", "lightgbm", {"n_estimators": 20}).id
        predictions = [measure(work, "predict", run, f, "-o", work / "out.csv") for f in files]
        print(f"{n_rows:,} rows, {files[1].stat().st_size / 2**20:,.0f} MB of CSV")
    for name, (small, large) in (("import", imports), ("predict", predictions)):
        print(
            f"{name}: {large.cpu_seconds:.0f} CPU seconds, peak {large.peak_bytes >> 20:,} MB: "
            f"{large.peak_bytes / small.peak_bytes:.2f}x the peak at a tenth of the rows"
        )


if __name__ == "__main__":
    main()
