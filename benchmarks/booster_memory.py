"""Each booster's peak memory under `qfbench train`, against a minimal script on the same rows.

    python -m benchmarks.booster_memory [--shapes higgs year] [--scale 0.5]

The script is `booster_alone.py`. LightGBM has two lean input paths, and the leaner one counts.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.shapes import BOOSTERS, SHAPES, prepare, train
from qfbench.core.record import Record
from qfbench.data.store.manifest import dataset_folder

ROUNDS = 10
_SCRIPT = Path(__file__).with_name("booster_alone.py")


def peak_alone(like: Record, folder: Path) -> float:
    paths = ["lightgbm-array", "lightgbm-sequence"] if like.model == "lightgbm" else [like.model]
    arguments = [str(folder), like.task, str(ROUNDS), str(like.environment.threads)]
    outputs = [
        subprocess.check_output([sys.executable, "-P", _SCRIPT, path, *arguments]) for path in paths
    ]
    return min(float(output.split()[-1]) for output in outputs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    numeric = [name for name, shape in SHAPES.items() if not shape.ids]
    parser.add_argument("--shapes", nargs="+", choices=numeric, default=["year", "microsoft"])
    parser.add_argument("--scale", type=float, default=1.0, help="share of the rows")
    options = parser.parse_args()
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as temporary:
            work = Path(temporary)
            dataset = prepare(SHAPES[shape], options.scale, work)
            for model in BOOSTERS:
                record = train(work, dataset, model, {"n_estimators": ROUNDS})
                if record.status != "ok":
                    raise SystemExit(f"{model} on {dataset}: {record.status}. {record.message}")
                ours = record.peak_memory_mb
                alone = peak_alone(record, dataset_folder(work / "datasets", dataset))
                print(
                    f"{dataset}, {model}: {ours:,.0f} MB under qfbench, {alone:,.0f} MB alone: "
                    f"{ours / alone:.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
