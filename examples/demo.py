"""`make demo`: import three real tables that come with our dependencies, train, and compare."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from plotnine.data import diamonds
from sklearn.datasets import load_breast_cancer, load_digits

from qfbench.cli.options import DATA_DIR
from qfbench.data.store.manifest import prepared_names


def qfbench(*arguments: str) -> None:
    print(f"\n$ qfbench {shlex.join(arguments)}", flush=True)
    if code := subprocess.call([sys.executable, "-m", "qfbench", *arguments]):
        sys.exit(code)


def import_table(name: str, table: pd.DataFrame, target: str, task: str) -> None:
    if name not in prepared_names(Path(os.environ.get("QFBENCH_DATA_DIR", DATA_DIR))):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, f"{name}.csv")
            table.to_csv(file, index=False)
            qfbench("import", str(file), "--name", name, "--target", target, "--task", task)


def main() -> None:
    import_table("demo-diamonds", diamonds, "price", "regression")
    import_table("demo-digits", load_digits(as_frame=True).frame, "target", "multiclass")
    import_table("demo-cancer", load_breast_cancer(as_frame=True).frame, "target", "binary")
    qfbench("train", "--config", "demo")
    qfbench("compare", *(f"--dataset=demo-{name}" for name in ("diamonds", "digits", "cancer")))


if __name__ == "__main__":
    main()
