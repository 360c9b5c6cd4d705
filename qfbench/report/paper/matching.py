"""Finds, for each published figure, the runs of ours that may be set against it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from qfbench.core.record import Record, StoredRun
from qfbench.report.cells import Cell, SeedSummary, group_into_cells
from qfbench.report.paper.published import Published, PublishedModel, PublishedSplit, PublishedTable
from qfbench.report.selection import Selection
from qfbench.report.statistics.evidence import count_test_rows
from qfbench.report.variants import setting_text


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
