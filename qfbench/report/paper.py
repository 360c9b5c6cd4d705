"""The paper's Tables 2 and 3, with our figures and the difference under each published one.

`paper.yaml` holds the published figures. Each is paired with the runs of ours that have the same
model, data and metric, and the setup that is nearest to the paper's.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from qfbench.core.record import PREDICTIONS, Record, StoredRun
from qfbench.core.wording import counted, listed
from qfbench.core.yaml_files import read_yaml
from qfbench.report.grid import Cell, group_into_cells, setting_text
from qfbench.report.selection import Selection
from qfbench.report.tables.layout import (
    NO_VALUE,
    DisplayTable,
    Heading,
    Note,
    NumberFormat,
    TableEntry,
)
from qfbench.report.tables.results import CellWriter
from qfbench.task.metrics import metric_named


class PublishedSplit(BaseModel):
    metric: str
    decimals: int
    test_rows: int
    encoding: str | None = None  # None without categories, where any encoding is the same


class PublishedModel(BaseModel):
    name: str
    settings: dict[str, Any] = {}
    free: list[str] = []


class Caveat(BaseModel):
    text: str
    about: list[str] = []  # the models and splits that it concerns; none means the whole table


class PublishedTable(BaseModel):
    number: int
    measure: Literal["test", "peak_memory_mb"]
    figures: dict[str, dict[str, float | Literal["OOM"]]]  # by model, then by split
    caveats: list[Caveat]


class Published(BaseModel):
    source: str
    splits: dict[str, PublishedSplit]
    models: dict[str, PublishedModel]
    tables: list[PublishedTable]


@dataclass(frozen=True)
class Pairing:
    """One place in a published table. It may lack a published figure, or runs of ours."""

    table: PublishedTable
    model: str
    dataset: str
    cell: Cell | None = None
    departures: Sequence[str] = ()  # how the cell's setup differs from the paper's

    @property
    def published(self) -> float | Literal["OOM"] | None:
        return self.table.figures.get(self.model, {}).get(self.dataset)

    @property
    def difference(self) -> float | None:
        """Ours less the published figure, so that below zero is better."""
        cell = self.cell
        ours = cell.mean(self.table.measure) if cell and not cell.is_too_early else None
        if ours is None or not isinstance(self.published, float):
            return None
        return ours - self.published


@dataclass(frozen=True)
class BesidePaper:
    published: Published
    pairings: list[Pairing]
    left_out: Counter[str]  # runs, by the reason for leaving them out

    @property
    def has_ours(self) -> bool:
        return any(pairing.cell for pairing in self.pairings)


def read_published() -> Published:
    return Published.model_validate(read_yaml(Path(__file__).with_suffix(".yaml")))


def set_beside_paper(
    published: Published, runs: Sequence[StoredRun], selection: Selection
) -> BesidePaper:
    left_out: Counter[str] = Counter()
    departures = {}
    for cell in group_into_cells(selection.of(runs)):
        if reason := _reason_to_leave_out(cell.record, published):
            left_out[reason] += len(cell.runs)
        else:
            departures[cell] = _departures(cell, published)
    nearest: dict[tuple[str, str], Cell] = {}
    for cell in sorted(departures, key=lambda one: _nearness(one, departures[one]), reverse=True):
        if nearest.setdefault((cell.record.model, cell.record.dataset), cell) is not cell:
            left_out["where another setup is at least as near to the paper's"] += len(cell.runs)

    pairings, ours = [], {model for model, _ in nearest}
    for table in published.tables:
        splits = {name for figures in table.figures.values() for name in figures}
        datasets = [one for one in published.splits if one in splits and selection.has_dataset(one)]
        for model, figures in table.figures.items():
            for dataset in datasets if selection.has_label(model) or model in ours else []:
                if match := nearest.get((model, dataset)):
                    pairings.append(Pairing(table, model, dataset, match, departures[match]))
                elif dataset in figures:
                    pairings.append(Pairing(table, model, dataset))
    return BesidePaper(published, pairings, left_out)


def _reason_to_leave_out(record: Record, published: Published) -> str | None:
    if record.origin == "sample":
        return "on samples"
    split = published.splits.get(record.dataset)
    if record.origin != "full" or split is None:
        return "on other data"
    if split.metric != record.metric or record.folds:
        return "with another metric, or with folds"
    if record.model not in published.models:
        return "of other models"
    if split.encoding not in (None, record.encoding):
        return f"on {record.dataset} without `encoding: {split.encoding}`"
    return None


def _departures(cell: Cell, published: Published) -> list[str]:
    record, model = cell.record, published.models[cell.record.model]
    stated = {name: record.params[name] for name in model.settings if name in record.params}
    found = [
        f"{name}={setting_text(value)}"
        for name, value in sorted((stated | record.overrides).items())
        if name not in model.free and (name not in model.settings or model.settings[name] != value)
    ]
    found += ["refit=true"] * record.refit
    # A user's own card may take a published split's name.
    if _count_test_rows(cell.first) not in (None, published.splits[record.dataset].test_rows):
        found.append("a test split of another size")
    return found


def _count_test_rows(run: StoredRun) -> int | None:
    with suppress(OSError, pa.ArrowException):
        return int(pq.read_metadata(run.folder / PREDICTIONS).num_rows)
    return None


def _nearness(cell: Cell, departures: Sequence[str]) -> tuple[int, bool, bool, int, str]:
    """Never the score: picking the best of several setups would be choosing on the test split."""
    record = cell.record
    plain = record.label == record.model
    return -len(departures), plain, bool(cell.scored), record.revision, record.finished


def paper_tables(beside: BesidePaper) -> list[DisplayTable]:
    shown = {pairing.table.number: pairing.table for pairing in beside.pairings}
    return [_table(beside, table) for table in shown.values()]


def _table(beside: BesidePaper, table: PublishedTable) -> DisplayTable:
    published, of_scores = beside.published, table.measure == "test"
    is_first = table is published.tables[0]  # what the tables share is said under that one
    places = {(one.model, one.dataset): one for one in beside.pairings if one.table is table}
    ours = {one.cell: one.departures for one in places.values() if one.cell}
    writer = CellWriter(ours)
    how = _describe_departures(ours) if is_first else "see the table above"
    departs = Note("!", f"Not the paper's setup: {how}.")

    headings = [Heading(text, numeric=False) for text in (["model", ""] if ours else ["model"])]
    digits, shown = {}, {dataset for _, dataset in places}
    for name, split in published.splits.items():
        if name in shown:
            digits[name] = NumberFormat(split.decimals if of_scores else 0)
            unit = metric_named(split.metric).label if of_scores else ""
            headings.append(Heading(name, unit, _caveat_notes(table, name)))
    rows = []
    for model in dict.fromkeys(model for model, _ in places):
        title = TableEntry(published.models[model].name, notes=_caveat_notes(table, model))
        own = [places.get((model, name)) or Pairing(table, model, name) for name in digits]
        entries = [_entries(one, digits[one.dataset], writer, departs) for one in own]
        of_paper, of_ours, differences = zip(*entries, strict=True)
        rows.append([title, TableEntry("paper"), *of_paper] if ours else [title, *of_paper])
        if any(one.cell for one in own):
            rows.append([TableEntry(), TableEntry("ours"), *of_ours])
        if any(entry.text for entry in differences):
            rows.append([TableEntry(), TableEntry("diff", tone="quiet"), *differences])

    subject, unit = ("accuracy", "On the test split") if of_scores else ("memory", "MB")
    caption = f"{unit}; lower is better. Published in {published.source}."
    if ours:
        caption += f" A diff is ours minus the paper's. Ours: {writer.averaging().lower()}"
    remarks = [caveat.text for caveat in table.caveats if not caveat.about]
    if not of_scores:
        remarks += writer.hardware_remarks()
    if is_first and beside.left_out:
        reasons = [f"{counted(number, 'run')} {why}" for why, number in beside.left_out.items()]
        remarks.append(f"Not compared with the paper: {'; '.join(reasons)}.")
    name = f"The paper's Table {table.number}: {subject}"
    return DisplayTable(name, headings, rows, caption, remarks, n_name_columns=2 if ours else 1)


def _entries(
    pairing: Pairing, digits: NumberFormat, writer: CellWriter, departs: Note
) -> tuple[TableEntry, TableEntry, TableEntry]:
    """The published figure, ours, and the difference."""
    published, ours, difference = NO_VALUE, NO_VALUE, TableEntry()
    if pairing.published == "OOM":
        published = TableEntry("OOM", tone="failure")
    elif pairing.published is not None:
        published = TableEntry(digits.value(pairing.published))
    if pairing.cell:
        notes = [departs] if pairing.departures else []
        ours = writer.entry(pairing.cell, pairing.table.measure, digits, *notes)
    if pairing.difference is not None:
        difference = TableEntry(digits.difference(pairing.difference), tone="quiet")
    return published, ours, difference


def _caveat_notes(table: PublishedTable, name: str) -> tuple[Note, ...]:
    """They are numbered, as the letters mark our own runs."""
    numbered = enumerate(table.caveats, 1)
    return tuple(Note(f"[{n}]", caveat.text) for n, caveat in numbered if name in caveat.about)


def _describe_departures(ours: dict[Cell, Sequence[str]]) -> str:
    """Each departure once, with the models and data sets that have it."""
    by_place = defaultdict(list)
    for departure in dict.fromkeys(one for own in ours.values() for one in own):
        found = [cell for cell, own in ours.items() if departure in own]
        every = [cell for cell in ours if cell.scored or cell in found]
        by_place[_where(found, every)].append(departure)
    return "; ".join(f"{where}: {listed(departures)}" for where, departures in by_place.items())


def _where(found: list[Cell], every: list[Cell]) -> str:
    """In few words: all, some models on all data sets, all models on some, or else each place."""
    if found == every and len({cell.record.label for cell in found}) > 1:
        return "all runs"
    for key in "label", "dataset":
        names = dict.fromkeys(getattr(cell.record, key) for cell in found)
        if found == [cell for cell in every if getattr(cell.record, key) in names]:
            return listed(names)
    return listed(f"{cell.record.label} on {cell.record.dataset}" for cell in found)
