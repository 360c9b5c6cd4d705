"""Which data sets there are, in what state, and how a missing one is prepared."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qfbench.core.errors import InputError
from qfbench.data.download.cards import SAMPLE_SUFFIX, Card, card_paths, read_card
from qfbench.data.openml.names import task_id_of
from qfbench.data.store import Dataset, is_prepared, open_dataset, prepared_names

SUGGESTED_SAMPLE_ROWS = 20_000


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


def _prepared_info(dataset: Dataset, cards: dict[str, Path]) -> DatasetInfo:
    download, files = dataset.manifest.download, dataset.manifest.splits.values()
    try:
        terms = read_card(cards[download.card]).terms if download else ""
    except (KeyError, InputError):  # the rows outlive their card
        terms = ""
    return DatasetInfo(
        dataset.name,
        "prepared",
        dataset.schema.task,
        rows=sum(file.rows for file in files),
        features=len(dataset.schema.numeric) + len(dataset.schema.categorical),
        bytes=sum(file.bytes for file in files),
        terms=terms,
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
