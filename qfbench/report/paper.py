"""The paper's Tables 2 and 3, with our figures and the difference under each published one.

`paper.yaml` holds the published figures. Each is paired with the runs of ours that have the same
model, data and metric, and the setup that is nearest to the paper's. Every other model and setup
that was run on those data gets an added row, named as in the other tables.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from qfbench.core.record import PREDICTIONS, SAMPLE_SUFFIX, Record, StoredRun
from qfbench.core.wording import counted, listed
from qfbench.core.yaml_files import read_yaml
from qfbench.report.grid import Cell, ModelRow, build_grid, setting_text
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

ON_SAMPLES = "on samples"  # a reason to leave a run out
_LONGEST_MESSAGE = 90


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


class BestFigure(BaseModel):
    figure: float
    source: str


class PublishedTable(BaseModel):
    number: int
    measure: Literal["test", "peak_memory_mb"]
    figures: dict[str, dict[str, float | Literal["OOM"]]]  # by model, then by split
    best: dict[str, BestFigure] = {}  # of any publication, by split
    caveats: list[Caveat]


class Published(BaseModel):
    source: str
    splits: dict[str, PublishedSplit]
    models: dict[str, PublishedModel]
    tables: list[PublishedTable]


@dataclass(frozen=True)
class Ours:
    """Our runs of one setup on one of the paper's splits, or on its sample."""

    row: ModelRow
    cell: Cell
    departures: tuple[str, ...]  # from the paper's setup, or else from the model's defaults
    has_papers_encoding: bool

    @property
    def failures(self) -> list[str]:
        failed = [run.record for run in self.cell.runs if run.record.status != "ok"]
        return list(dict.fromkeys(one.message for one in failed if one.message))


@dataclass(frozen=True)
class Pairing:
    """One place in a table. It may lack a published figure, or runs of ours."""

    table: PublishedTable
    model: str  # one of the paper's, or the name of an added row, which is never one of those
    split: str
    ours: Ours | None = None

    @property
    def published(self) -> float | Literal["OOM"] | None:
        return self.table.figures.get(self.model, {}).get(self.split)

    @property
    def difference(self) -> float | None:
        """Ours less the published figure, so that below zero is better."""
        if not (self.ours and self.ours.has_papers_encoding and isinstance(self.published, float)):
            return None
        cell = self.ours.cell
        mean = cell.mean(self.table.measure)
        if mean is None or cell.is_too_early or cell.record.origin == "sample":
            return None
        return mean - self.published


@dataclass(frozen=True)
class BesidePaper:
    published: Published
    pairings: list[Pairing]
    left_out: Counter[str]  # runs, by the reason for leaving them out
    samples: bool

    @property
    def has_ours(self) -> bool:
        return any(pairing.ours for pairing in self.pairings)


def read_published() -> Published:
    return Published.model_validate(read_yaml(Path(__file__).with_suffix(".yaml")))


def set_beside_paper(
    published: Published, runs: Sequence[StoredRun], selection: Selection, *, samples: bool = False
) -> BesidePaper:
    reasons = [
        (run, _reason_to_leave_out(run.record, published, samples)) for run in selection.of(runs)
    ]
    left_out = Counter(reason for _, reason in reasons if reason)
    grid = build_grid(run for run, reason in reasons if not reason)
    found = sorted((_ours(row, cell, published) for row, _, cell in grid), key=_nearness)

    # Of the setups for one place in a row, the nearest comes last and stays.
    rows = {
        model: {_split_of(one.cell.record): one for one in found if one.cell.record.model == model}
        for model in published.models
    }
    shown = {one for own in rows.values() for one in own.values()}
    # A selection that has none of the paper's models keeps them all, to stand beside.
    rows = {model: own for model, own in rows.items() if own or selection.has_label(model)} or rows
    for row in grid.rows:
        own = {_split_of(one.cell.record): one for one in found if one.row == row}
        if not shown.issuperset(own.values()):
            rows[f"{row.name} (added)" if row.name in published.models else row.name] = own
            shown.update(own.values())
    for one in set(found) - shown:
        left_out["where another setup is at least as near to the paper's"] += len(one.cell.runs)

    pairings = []
    splits = [
        name for name in published.splits if selection.has_dataset(name + SAMPLE_SUFFIX * samples)
    ]
    for table, (model, own), split in product(published.tables, rows.items(), splits):
        pairing = Pairing(table, model, split, own.get(split))
        if pairing.ours or pairing.published:
            pairings.append(pairing)
    return BesidePaper(published, pairings, left_out, samples)


def _split_of(record: Record) -> str:
    return record.dataset.removesuffix(SAMPLE_SUFFIX * (record.origin == "sample"))


def _reason_to_leave_out(record: Record, published: Published, samples: bool) -> str | None:
    split = published.splits.get(_split_of(record))
    if record.origin == "imported" or split is None:
        return "on other data"
    if (record.origin == "sample") != samples:
        return "on whole data sets" if samples else ON_SAMPLES
    if split.metric != record.metric or record.folds:
        return "with another metric, or with folds"
    return None


def _ours(row: ModelRow, cell: Cell, published: Published) -> Ours:
    record, split = cell.record, published.splits[_split_of(cell.record)]
    model = published.models.get(record.model) or PublishedModel(name=record.model)
    stated = {name: record.params[name] for name in model.settings if name in record.params}
    found = [
        f"{name}={setting_text(value)}"
        for name, value in sorted((stated | record.overrides).items())
        if name not in model.free and (name not in model.settings or model.settings[name] != value)
    ]
    found += ["refit=true"] * record.refit
    if not (has_papers_encoding := split.encoding in (None, record.encoding)):
        found.append(f"encoding={record.encoding}")
    # A user's own card may take a published split's name.
    if record.origin == "full" and _count_test_rows(cell.first) not in (None, split.test_rows):
        found.append("a test split of another size")
    return Ours(row, cell, tuple(found), has_papers_encoding)


def _count_test_rows(run: StoredRun) -> int | None:
    with suppress(OSError, pa.ArrowException):
        return int(pq.read_metadata(run.folder / PREDICTIONS).num_rows)
    return None


def _nearness(ours: Ours) -> tuple[bool, int, bool, bool, int, float, str]:
    """Never the score: picking the best of several setups would be choosing on the test split."""
    record = ours.cell.record
    setup = ours.has_papers_encoding, -len(ours.departures), record.label == record.model
    time_given = min(ours.cell.cut_at, default=math.inf)
    return *setup, bool(ours.cell.scored), record.revision, time_given, record.finished


def paper_tables(beside: BesidePaper) -> list[DisplayTable]:
    shown = {pairing.table.number: pairing.table for pairing in beside.pairings}
    return [_table(beside, table) for table in shown.values()]


def _table(beside: BesidePaper, table: PublishedTable) -> DisplayTable:
    published, samples, of_scores = beside.published, beside.samples, table.measure == "test"
    is_first = table is published.tables[0]  # what the tables share is said under that one
    places = {(one.model, one.split): one for one in beside.pairings if one.table is table}
    ours = list(dict.fromkeys(one.ours for one in places.values() if one.ours))
    writer = CellWriter(one.cell for one in ours)
    how = _describe(ours, lambda one: one.departures) if is_first else "see the table above"
    departs = Note("!", f"Not the paper's setup, or not an added model's defaults: {how}.")

    headings = [Heading("model", numeric=False), *[Heading("", numeric=False)] * bool(ours)]
    n_names, digits, shown = len(headings), {}, {split for _, split in places}
    for name, split in published.splits.items():
        if name in shown:
            digits[name] = NumberFormat(split.decimals if of_scores else 0)
            unit = metric_named(split.metric).label if of_scores else ""
            headings.append(
                Heading(name + SAMPLE_SUFFIX * samples, unit, _caveat_notes(table, name))
            )
    rows: list[list[TableEntry]] = []
    added: list[list[TableEntry]] = []
    for model in dict.fromkeys(model for model, _ in places):
        own = [places.get((model, name)) or Pairing(table, model, name) for name in digits]
        entries = [_entries(one, digits[one.split], writer, departs) for one in own]
        of_paper, of_ours, differences = zip(*entries, strict=True)
        side = TableEntry("sample" if samples else "ours")
        if model not in published.models:
            added.append([TableEntry(model), side, *of_ours])
            continue
        title = TableEntry(published.models[model].name, notes=_caveat_notes(table, model))
        if model in table.figures:
            rows.append([title, *[TableEntry("paper")] * bool(ours), *of_paper])
            title = TableEntry()
        if any(one.ours for one in own):
            rows.append([title, side, *of_ours])
        if any(entry.text for entry in differences):
            rows.append([title, TableEntry("diff", tone="quiet"), *differences])
    if table.best:
        sources = "; ".join(f"{name}: {table.best[name].source}" for name in digits)
        note = Note("[b]", f"The best published figure of a single model. {sources}.")
        best = [TableEntry(digits[name].value(table.best[name].figure)) for name in digits]
        rows.append(
            [TableEntry("Best published", notes=(note,)), *[TableEntry()] * bool(ours), *best]
        )

    subject, unit = ("accuracy", "On the test split") if of_scores else ("memory", "MB")
    name = f"The paper's Table {table.number}: {subject}"
    caption = f"{unit}; lower is better. Published in {published.source}."
    remarks = [caveat.text for caveat in table.caveats if not caveat.about]
    if samples:
        name, remarks = f"Samples only, laid out as the paper's Table {table.number}: {subject}", []
        caption += " Published figures are of the whole data sets. Ours do not compare with them."
    elif ours:
        caption += " A diff is ours minus the paper's."
    if ours:
        caption += f" Ours: {writer.averaging().lower()} A dash among ours means no run."
    remarks += dict.fromkeys(one.row.legend for one in ours if one.row.legend)
    if not of_scores:
        remarks += writer.hardware_remarks()
    if is_first and (failures := _describe(ours, _short_failures)):
        remarks.append(f"Runs without a score: {failures}.")
    if is_first and beside.left_out:
        reasons = [f"{counted(number, 'run')} {why}" for why, number in beside.left_out.items()]
        remarks.append(f"Left out: {'; '.join(reasons)}.")
    return DisplayTable(name, headings, rows + added, caption, remarks, n_names)


def _entries(
    pairing: Pairing, digits: NumberFormat, writer: CellWriter, departs: Note
) -> tuple[TableEntry, TableEntry, TableEntry]:
    """The published figure, ours, and the difference."""
    published, ours, difference = NO_VALUE, NO_VALUE, TableEntry()
    if pairing.published == "OOM":
        published = TableEntry("OOM", tone="failure")
    elif pairing.published is not None:
        published = TableEntry(digits.value(pairing.published))
    if pairing.ours:
        notes = [departs] if pairing.ours.departures else []
        ours = writer.entry(pairing.ours.cell, pairing.table.measure, digits, *notes)
    if pairing.difference is not None:
        difference = TableEntry(digits.difference(pairing.difference), tone="quiet")
    return published, ours, difference


def _caveat_notes(table: PublishedTable, name: str) -> tuple[Note, ...]:
    """They are numbered, as the letters mark our own runs."""
    numbered = enumerate(table.caveats, 1)
    return tuple(Note(f"[{n}]", caveat.text) for n, caveat in numbered if name in caveat.about)


def _short_failures(ours: Ours) -> list[str]:
    return [shorten(text, _LONGEST_MESSAGE).removesuffix(".") for text in ours.failures]


def _describe(ours: list[Ours], facts_of: Callable[[Ours], Sequence[str]]) -> str:
    """Each fact once, with the rows and data sets that have it."""
    by_place = defaultdict(list)
    for fact in dict.fromkeys(fact for one in ours for fact in facts_of(one)):
        found = [one for one in ours if fact in facts_of(one)]
        every = [one for one in ours if one.cell.scored or one in found]
        by_place[_where(found, every)].append(fact)
    return "; ".join(f"{where}: {listed(facts)}" for where, facts in by_place.items())


def _where(found: list[Ours], every: list[Ours]) -> str:
    """In few words: all, some rows, some data sets, some rows on some data sets, or each place."""
    rows = dict.fromkeys(one.row.name for one in found)
    datasets = dict.fromkeys(one.cell.record.dataset for one in found)
    in_rows = [one for one in every if one.row.name in rows]
    on_datasets = [one for one in every if one.cell.record.dataset in datasets]
    for words, meant in (
        ("all runs", every if len(rows) > 1 else []),
        (listed(rows), in_rows),
        (listed(datasets), on_datasets),
        (f"{listed(rows)} on {listed(datasets)}", [one for one in in_rows if one in on_datasets]),
    ):
        if meant == found:
            return words
    return listed(f"{one.row.name} on {one.cell.record.dataset}" for one in found)
