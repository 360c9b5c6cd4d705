"""The ten small real tables that accuracy is measured on, and a work folder for their runs.

They are not shipped. QFBENCH_TEST_DATA names a folder with `suite/NAME/{train,valid,test}.csv.gz`.
"""

import os
import subprocess
import sys
from pathlib import Path

from qfbench.core.record import StoredRun, read_runs
from qfbench.core.yaml_files import read_yaml
from qfbench.data.store import prepared_names

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "results"
WORK = Path(os.environ.get("QFBENCH_BENCH_DIR", ROOT / "build" / "bench"))

_CLICK_IDS = [
    "url_hash",
    "ad_id",
    "advertiser_id",
    "query_id",
    "keyword_id",
    "title_id",
    "description_id",
    "user_id",
]
_OPTIONS = {
    "year": ["--task=regression"],
    "microsoft": ["--task=regression"],
    "click": [f"--categorical={column}" for column in _CLICK_IDS],
    "letter": ["--task=multiclass"],
    "covertype": ["--task=multiclass"],
}


def qfbench(*arguments: str | Path, study: str | None = None) -> str:
    """Run a command with the work folder's data, and the runs of one study. Returns its stdout."""
    places = {"QFBENCH_DATA_DIR": WORK / "datasets", "QFBENCH_RESULTS_DIR": WORK / (study or "")}
    command = [sys.executable, "-m", "qfbench", *arguments]
    done = subprocess.run(command, env=os.environ | places, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.decode()


def data_folder() -> Path:
    if "QFBENCH_TEST_DATA" not in os.environ:
        sys.exit("error: set QFBENCH_TEST_DATA to the folder that holds suite/.")
    return Path(os.environ["QFBENCH_TEST_DATA"])


def prepare(dataset: str) -> None:
    """`suite-NAME`, with its own fixed splits."""
    if dataset not in prepared_names(WORK / "datasets"):
        name = dataset.removeprefix("suite-")
        train, valid, test = (
            data_folder() / "suite" / name / f"{split}.csv.gz"
            for split in ("train", "valid", "test")
        )
        options = ["--name", dataset, "--target", "target", *_OPTIONS.get(name, [])]
        qfbench("import", train, "--valid", valid, "--test", test, *options)


def run_study(study: str) -> list[StoredRun]:
    """Train what is left of `results/configs/STUDY.yaml`, and return its runs."""
    config = RESULTS / "configs" / f"{study}.yaml"
    for dataset in read_yaml(config)["datasets"]:
        prepare(dataset)
    print(qfbench("train", "--config", config, study=study), end="")
    return read_runs(WORK / study)[0]
