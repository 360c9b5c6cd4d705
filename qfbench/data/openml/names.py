"""`openml:ID` is a task, which becomes the data set `openml-ID`. `openml-suite:ID` is a suite."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.files import write_json
from qfbench.core.versioned import read_versioned

_FORMAT = 1


class _StoredSuite(BaseModel):
    format: int = _FORMAT
    tasks: list[int]


def is_reference(name: str) -> bool:
    return name.startswith(("openml:", "openml-suite:")) or task_id_of(name) is not None


def task_id_of(name: str) -> int | None:
    found = re.fullmatch(r"openml[:-]([0-9]{1,12})", name)
    return int(found[1]) if found else None


def suite_id_of(name: str) -> int | None:
    found = re.fullmatch(r"openml-suite:([0-9]{1,12})", name)
    return int(found[1]) if found else None


def dataset_name(task_id: int) -> str:
    return f"openml-{task_id}"


def store_suite(data_dir: Path, suite_id: int, tasks: list[int]) -> None:
    """So that a config can name the suite without a network."""
    path = _suite_path(data_dir, suite_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, _StoredSuite(tasks=tasks).model_dump())


def dataset_names(names: Iterable[str], data_dir: Path) -> list[str]:
    """A config's names, with the data sets of each task and suite in its place."""
    found: list[str] = []
    for name in names:
        if (suite_id := suite_id_of(name)) is not None:
            path, cure = _suite_path(data_dir, suite_id), f"Run `qfbench download {name}`."
            if not path.exists():
                raise InputError(f"{name} is not prepared in {data_dir}. {cure}")
            suite = read_versioned(path, _StoredSuite, _FORMAT, cure=cure)
            found += map(dataset_name, suite.tasks)
        else:
            found.append(dataset_name(task_id) if (task_id := task_id_of(name)) else name)
    return list(dict.fromkeys(found))


def _suite_path(data_dir: Path, suite_id: int) -> Path:
    return data_dir / "openml" / f"suite-{suite_id}.json"
