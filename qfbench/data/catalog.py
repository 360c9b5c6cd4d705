"""Which data sets there are, in what state, and how a missing one is prepared.

`openml:ID` names a task, which becomes the data set `openml-ID`. `openml-suite:ID` names a suite.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.errors import InputError
from qfbench.core.files import write_json
from qfbench.core.record import SAMPLE_SUFFIX
from qfbench.data.fetch.cards import Card, card_paths, read_card
from qfbench.data.store.manifest import is_prepared, prepared_names
from qfbench.data.store.reader import Dataset, each_labels, open_dataset
from qfbench.task.metrics import Metric, chosen_metric, class_shares

SUGGESTED_SAMPLE_ROWS = 20_000
_OPENML_PAPER = "Vanschoren, van Rijn, Bischl and Torgo, SIGKDD Explorations 15(2), 2013"


@dataclass(frozen=True)
class DatasetInfo:
    """A row of `list datasets`. For a data set that is not prepared, the figures are its card's."""

    name: str
    state: Literal["prepared", "not prepared", "damaged"]
    task: str = ""
    rows: int | None = None
    features: int | None = None
    #: On disk, or an estimate of that where the data set is not prepared.
    bytes: int | None = None
    terms: str = ""
    note: str = ""  # what is wrong with a damaged one


def known_names(data_dir: Path) -> list[str]:
    """Every name that a config may use: cards, their samples, and whatever is prepared."""
    cards = card_paths(data_dir)
    return sorted({*cards, *(name + SAMPLE_SUFFIX for name in cards), *prepared_names(data_dir)})


def prepare_command(data_dir: Path, name: str) -> str:
    """The command that prepares `name`, without its --data-dir."""
    cards, full = card_paths(data_dir), name.removesuffix(SAMPLE_SUFFIX)
    if task_id := task_id_of(name):
        return f"qfbench download openml:{task_id}"
    if name in cards:
        return f"qfbench download {name}"
    if full in cards:
        return f"qfbench download {full} --rows {SUGGESTED_SAMPLE_ROWS}"
    return f"qfbench import FILE --name {shlex.quote(name)} --target COLUMN"


def list_datasets(data_dir: Path) -> list[DatasetInfo]:
    """Each card and each prepared data set, by name. What cannot be read is listed as damaged."""
    paths = card_paths(data_dir)
    infos = []
    for name in sorted({*paths, *prepared_names(data_dir)}):
        try:
            if is_prepared(data_dir, name):
                infos.append(_prepared_info(open_dataset(data_dir, name), paths))
            else:
                infos.append(_card_info(name, read_card(paths[name])))
        except InputError as error:
            infos.append(DatasetInfo(name, "damaged", note=str(error)))
    return infos


def _card_of(dataset: Dataset, cards: dict[str, Path]) -> Card | None:
    download = dataset.manifest.download
    try:
        return read_card(cards[download.card]) if download else None
    except (KeyError, InputError):  # the rows outlive their card
        return None


def citation(dataset: Dataset, cards: dict[str, Path]) -> str:
    """Empty for a table that the user has imported."""
    if dataset.manifest.download and (task_id := task_id_of(dataset.name)):
        return f"Task {task_id} of OpenML: {_OPENML_PAPER}"
    return card.citation if (card := _card_of(dataset, cards)) else ""


def _prepared_info(dataset: Dataset, cards: dict[str, Path]) -> DatasetInfo:
    card = _card_of(dataset, cards)
    return DatasetInfo(
        dataset.name,
        "prepared",
        dataset.schema.task,
        rows=dataset.manifest.n_rows,
        features=len(dataset.schema.numeric) + len(dataset.schema.categorical),
        bytes=dataset.manifest.n_bytes,
        terms=card.terms if card else "",
    )


def _card_info(name: str, card: Card) -> DatasetInfo:
    return DatasetInfo(
        name,
        "not prepared",
        card.task,
        rows=card.split.total,
        features=len(card.feature_names),
        bytes=card.stored_bytes(card.split.total),
        terms=card.terms,
    )


class _StoredSuite(BaseModel):
    format: int = migrations.OPENML_SUITE.newest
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
            suite = migrations.OPENML_SUITE.read(path, _StoredSuite, cure=cure)
            found += map(dataset_name, suite.tasks)
        else:
            found.append(dataset_name(task_id) if (task_id := task_id_of(name)) else name)
    return list(dict.fromkeys(found))


def _suite_path(data_dir: Path, suite_id: int) -> Path:
    return data_dir / "openml" / f"suite-{suite_id}.json"


def default_metric(dataset: Dataset) -> Metric:
    """It follows from the training rows, but the paper's data sets keep the paper's metrics."""
    schema, download = dataset.schema, dataset.manifest.download
    if not schema.classes or (download and download.card in card_paths()):
        return chosen_metric(None, schema.task)
    shares = class_shares(each_labels(dataset.split("train")), schema.n_classes)
    return chosen_metric(None, schema.task, shares)
