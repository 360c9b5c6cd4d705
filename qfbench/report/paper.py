"""The paper's Tables 2 and 3, with our figures and the difference under each published one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from qfbench.core.record import Record, StoredRun
from qfbench.core.wording import counted, listed
from qfbench.core.yaml_files import read_yaml
from qfbench.report.grid import Cell, SeedSummary, group_into_cells, setting_text
from qfbench.report.selection import Selection
from qfbench.report.statistics.findings import count_test_rows
from qfbench.report.tables.layout import (
    NO_VALUE,
    WHOLE,
    DisplayTable,
    Heading,
    Note,
    NumberFormat,
    TableEntry,
)
from qfbench.report.tables.marks import RunMarks, cell_entry, with_notes
from qfbench.task.metrics import metric_named

# MERGED published:
# The paper's figures, as `published.yaml` holds them.


class PublishedSplit(BaseModel):
    """`encoding` is None where the data has no categories, and so any encoding is the same."""

    metric: str
    decimals: int
    test_rows: int
    encoding: str | None = None


class PublishedModel(BaseModel):
    name: str
    settings: dict[str, Any] = {}
    free: list[str] = []


class Caveat(BaseModel):
    """`about` names the models and splits that it concerns; none means the whole table."""

    text: str
    about: list[str] = []


class PublishedTable(BaseModel):
    """`figures` maps a model, then a split, to the figure."""

    number: int
    measure: Literal["test", "peak_memory_mb"]
    figures: dict[str, dict[str, float | Literal["OOM"]]]
    caveats: list[Caveat]


class Published(BaseModel):
    source: str
    splits: dict[str, PublishedSplit]
    models: dict[str, PublishedModel]
    tables: list[PublishedTable]


def read_published() -> Published:
    return Published.model_validate(read_yaml(Path(__file__).with_suffix(".yaml")))


# MERGED matching:
# Finds, for each published figure, the runs of ours that may be set against it.


@dataclass(frozen=True)
class Match:
    """`departures` lists how the runs' setup differs from the paper's."""

    cell: Cell
    departures: tuple[str, ...]


@dataclass(frozen=True)
class Pairing:
    """One place in a published table. It may lack a published figure, or a match of ours."""

    model: str
    dataset: str
    published: float | Literal["OOM"] | None = None
    match: Match | None = None
    ours: SeedSummary | None = None

    @property
    def difference(self) -> float | None:
        """Ours less the published figure, so that below zero is better."""
        if self.ours is None or self.published is None or self.published == "OOM":
            return None
        return self.ours.mean - self.published


@dataclass(frozen=True)
class BesidePaper:
    """`pairings` is by table number. `left_out` counts runs by the reason for leaving them out."""

    published: Published
    pairings: dict[int, list[Pairing]]
    left_out: dict[str, int]

    @property
    def has_ours(self) -> bool:
        return any(one.match for table in self.pairings.values() for one in table)


def set_beside_paper(
    published: Published, runs: Sequence[StoredRun], selection: Selection
) -> BesidePaper:
    candidates: dict[tuple[str, str], list[Match]] = defaultdict(list)
    left_out: dict[str, int] = defaultdict(int)
    for cell in group_into_cells(selection.of(runs)):
        record = cell.record
        if reason := _reason_to_leave_out(record, published):
            left_out[reason] += len(cell.runs)
            continue
        model, split = published.models[record.model], published.splits[record.dataset]
        candidates[record.model, record.dataset].append(
            Match(cell, _departures(cell, model, split))
        )
    matches = {place: max(found, key=_closeness) for place, found in candidates.items()}
    if passed_over := sum(
        len(match.cell.runs)
        for place, found in candidates.items()
        for match in found
        if match is not matches[place]
    ):
        left_out["where another setup is at least as near to the paper's"] = passed_over
    pairings = {
        table.number: _pairings(table, published, matches, selection) for table in published.tables
    }
    return BesidePaper(published, pairings, dict(left_out))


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


def _departures(cell: Cell, model: PublishedModel, split: PublishedSplit) -> tuple[str, ...]:
    record = cell.record
    stated = {name: record.params[name] for name in model.settings if name in record.params}
    found = [
        f"{name}={setting_text(value)}"
        for name, value in sorted((stated | record.overrides).items())
        if name not in model.free and (name not in model.settings or model.settings[name] != value)
    ]
    # A user's own card may take a published split's name.
    rows = count_test_rows(cell.first)
    if rows not in (None, split.test_rows):
        found.append("a test split of another size")
    return tuple(found)


def _closeness(match: Match) -> tuple[int, bool, bool, int, str]:
    """Never the score: picking the best of several setups would be choosing on the test split."""
    cell, record = match.cell, match.cell.record
    plain = record.label == record.model
    return -len(match.departures), plain, bool(cell.scored), record.revision, record.finished


def _pairings(
    table: PublishedTable,
    published: Published,
    matches: dict[tuple[str, str], Match],
    selection: Selection,
) -> list[Pairing]:
    splits = {name for figures in table.figures.values() for name in figures}
    datasets = [name for name in published.splits if name in splits and selection.has_dataset(name)]
    ours = {model for model, _ in matches}
    pairings = []
    for model, figures in table.figures.items():
        for dataset in datasets if selection.has_label(model) or model in ours else []:
            match = matches.get((model, dataset))
            if match or dataset in figures:
                summary = match.cell.summary(table.measure) if match else None
                pairings.append(Pairing(model, dataset, figures.get(dataset), match, summary))
    return pairings


# MERGED tables:
# (its docstring heads the file)

DEPARTS = "!"


def paper_tables(beside: BesidePaper) -> list[DisplayTable]:
    return [
        _PaperTable(beside, table).table()
        for table in beside.published.tables
        if beside.pairings[table.number]
    ]


class _PaperTable:
    def __init__(self, beside: BesidePaper, source: PublishedTable) -> None:
        self._beside, self._source = beside, source
        self._of_scores = source.measure == "test"
        pairings = beside.pairings[source.number]
        self._pairings = {(one.model, one.dataset): one for one in pairings}
        self._matches = [one.match for one in pairings if one.match]
        self._marks = RunMarks(match.cell for match in self._matches)
        self._models = list(dict.fromkeys(one.model for one in pairings))
        shown = {one.dataset for one in pairings}
        self._datasets = [name for name in beside.published.splits if name in shown]

    def table(self) -> DisplayTable:
        names = ["model", ""] if self._matches else ["model"]
        headings = [Heading(text, numeric=False) for text in names]
        for name in self._datasets:
            metric = self._beside.published.splits[name].metric
            unit = metric_named(metric).label if self._of_scores else ""
            headings.append(Heading(name, unit, self._caveat_marks(name)))
        rows = [row for model in self._models for row in self._rows(model)]
        subject, unit = ("accuracy", "On the test split") if self._of_scores else ("memory", "MB")
        caption = f"{unit}; lower is better. Published in {self._beside.published.source}."
        if self._matches:
            caption += " A diff is ours less the paper's."
            caption += f" Ours: {self._marks.over_seeds().lower()}"
        title = f"The paper's Table {self._source.number}: {subject}"
        table = DisplayTable(title, headings, rows, caption, n_name_columns=len(names))
        return with_notes(table, self._notes())

    def _rows(self, model: str) -> list[list[TableEntry]]:
        name = TableEntry(
            self._beside.published.models[model].name, marks=self._caveat_marks(model)
        )
        places = [self._pairings.get((model, one), Pairing(model, one)) for one in self._datasets]
        published = map(self._published, places)
        if not self._matches:
            return [[name, *published]]
        rows = [[name, TableEntry("paper"), *published]]
        if any(one.match for one in places):
            rows.append([TableEntry(), TableEntry("ours"), *map(self._ours, places)])
        if any(one.difference is not None for one in places):
            differences = map(self._difference, places)
            rows.append([TableEntry(), TableEntry("diff", tone="quiet"), *differences])
        return rows

    def _published(self, pairing: Pairing) -> TableEntry:
        if pairing.published is None:
            return NO_VALUE
        if pairing.published == "OOM":
            return TableEntry("OOM", tone="failure")
        return TableEntry(self._number_format(pairing).value(pairing.published))

    def _ours(self, pairing: Pairing) -> TableEntry:
        if pairing.match is None:
            return NO_VALUE
        cell, measure = pairing.match.cell, self._source.measure
        marks = self._marks.of(cell, measure)
        if pairing.match.departures:
            marks = (DEPARTS, *marks)
        return cell_entry(cell, measure, self._number_format(pairing), marks)

    def _difference(self, pairing: Pairing) -> TableEntry:
        if pairing.difference is None:
            return TableEntry()
        return TableEntry(self._number_format(pairing).difference(pairing.difference), tone="quiet")

    def _number_format(self, pairing: Pairing) -> NumberFormat:
        decimals = self._beside.published.splits[pairing.dataset].decimals
        return NumberFormat(decimals) if self._of_scores else WHOLE

    def _caveat_marks(self, name: str) -> tuple[str, ...]:
        caveats = enumerate(self._source.caveats)
        return tuple(_caveat_mark(index) for index, caveat in caveats if name in caveat.about)

    def _notes(self) -> list[Note]:
        notes = [
            Note(caveat.text, _caveat_mark(index) if caveat.about else "")
            for index, caveat in enumerate(self._source.caveats)
        ]
        first = self._source is self._beside.published.tables[0]
        how = _departure_notes(self._matches) if first else "see the table above"
        notes.append(Note(f"Not the paper's setup: {how}.", DEPARTS))
        if not self._of_scores:
            notes += self._marks.hardware_notes()
        if first and self._beside.left_out:
            counts = self._beside.left_out.items()
            reasons = "; ".join(f"{counted(number, 'run')} {why}" for why, number in counts)
            notes.append(Note(f"Not set against the paper: {reasons}."))
        return notes


def _caveat_mark(index: int) -> str:
    return chr(ord("a") + index)


def _departure_notes(matches: Sequence[Match]) -> str:
    """Each departure once, with the labels and data sets that have it."""
    places: dict[str, list[Match]] = defaultdict(list)
    for match in matches:
        for departure in match.departures:
            places[departure].append(match)
    alike: dict[str, list[str]] = defaultdict(list)
    for departure, found in places.items():
        alike[_where(found, matches)].append(departure)
    return "; ".join(f"{where}: {listed(departures)}" for where, departures in alike.items())


def _where(found: Sequence[Match], every: Sequence[Match]) -> str:
    """In few words: all, some models on all data sets, all models on some, or else each place."""
    places = [(match.cell.record.label, match.cell.record.dataset) for match in found]
    all_places = [
        (match.cell.record.label, match.cell.record.dataset)
        for match in every
        if match.cell.scored or match in found
    ]
    if places == all_places and len({label for label, _ in places}) > 1:
        return "all runs"
    for side in (0, 1):  # by label, then by data set
        names = dict.fromkeys(place[side] for place in places)
        if places == [place for place in all_places if place[side] in names]:
            return listed(names)
    return listed(f"{label} on {dataset}" for label, dataset in places)
