"""The real tables that accuracy is measured on, and a work folder for their runs.

They are not shipped. QFBENCH_TEST_DATA names a folder with `suite/NAME/{train,valid,test}.csv.gz`
and `large/NAME.parquet`. `other_tables` has the rest.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.other_tables import PACKAGES, TABLES
from qfbench.core.record import StoredRun, read_runs
from qfbench.core.yaml_files import read_yaml
from qfbench.data.store.manifest import SPLITS, prepared_names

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
_CENSUS_CODES = ["industry_code", "occupation_code", "self_employed", "veterans_benefits"]
_DIABETES_CODES = [
    *("diag_1", "diag_2", "diag_3"),
    *("admission_type_id", "discharge_disposition_id", "admission_source_id"),
]
_FLIGHT_COLUMNS = ["month", "day", "dep_time", "carrier", "origin", "dest"]
_OPTIONS = {
    "year": ["--task=regression"],
    "microsoft": ["--task=regression"],
    "click": [f"--categorical={column}" for column in _CLICK_IDS],
    "letter": ["--task=multiclass"],
    "covertype": ["--task=multiclass"],
    "beijing_pm25": ["--task=regression", "--drop=time"],
    "census_kdd": ["--drop=weight", *(f"--categorical={column}" for column in _CENSUS_CODES)],
    "tennis": ["--time=date"],
    "groceries": ["--time=day", "--categorical=household_size", "--categorical=kids_count"],
    "sepsis": ["--group=patient"],
    "diabetes130": [
        "--group=patient_nbr",
        *(f"--categorical={column}" for column in _DIABETES_CODES),
    ],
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
        sys.exit("error: set QFBENCH_TEST_DATA to the folder that holds suite/ and large/.")
    return Path(os.environ["QFBENCH_TEST_DATA"])


def _packages() -> Path:
    """Kept out of the environment: one of them would put a package named `tests` there."""
    folder = WORK / "packages"
    if not all((folder / table.file).exists() for table in TABLES.values()):
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
        if subprocess.run([*install, "--quiet", "--upgrade", *PACKAGES], check=False).returncode:
            sys.exit("error: pip could not fetch the packages that ship these tables.")
    return folder


def _write_departures(file: Path) -> None:
    """The delay at departure, which follows from the timetable that two ids and a time imply."""
    rows = pd.read_csv(data_folder() / "raw" / "flights" / "flights.csv.zip")
    rows = rows.dropna(subset="dep_delay")
    rows[_FLIGHT_COLUMNS].assign(target=rows["dep_delay"].clip(-60, 180)).to_parquet(file)


def prepare(dataset: str) -> None:
    """`suite-NAME` has its own fixed splits. `import` splits any other table."""
    if dataset in prepared_names(WORK / "datasets"):
        return
    if dataset in TABLES:
        table = TABLES[dataset]
        with TemporaryDirectory() as folder:
            table.write(_packages(), file := Path(folder, "rows.csv"))
            options = ["--name", dataset, "--target", table.target, "--task", table.task]
            qfbench("import", file, *options, *(f"--categorical={c}" for c in table.categorical))
        return
    kind, _, name = dataset.partition("-")
    options = ["--name", dataset, "--target", "target", *_OPTIONS.get(name, [])]
    if dataset == "large-flights":
        with TemporaryDirectory() as folder:
            _write_departures(file := Path(folder, "rows.parquet"))
            qfbench("import", file, *options, "--task=regression")
        return
    if kind == "large":
        qfbench("import", data_folder() / "large" / f"{name}.parquet", *options)
        return
    train, valid, test = (data_folder() / "suite" / name / f"{split}.csv.gz" for split in SPLITS)
    qfbench("import", train, "--valid", valid, "--test", test, *options)


def run_study(study: str, jobs: int = 1) -> list[StoredRun]:
    """Train what is left of `results/configs/STUDY.yaml`, and return its runs."""
    config = RESULTS / "configs" / f"{study}.yaml"
    for dataset in read_yaml(config)["datasets"]:
        prepare(dataset)
    print(qfbench("train", "--config", config, f"--jobs={jobs}", study=study), end="")
    return read_runs(WORK / study)[0]
