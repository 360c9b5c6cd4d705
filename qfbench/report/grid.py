"""Runs laid out as the tables show them: models down, data sets across."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from qfbench.core.record import StoredRun
from qfbench.report.cells import Cell, Contest, group_into_cells
from qfbench.report.variants import Variant, describe, variants_of
from qfbench.report.wording import unique_prefix_length
from qfbench.task.metrics import Metric, metric_named

_SHORT_FINGERPRINT = 6
_LONGEST_INLINE_VARIANT = 22


@dataclass(frozen=True)
class DatasetColumn:
    """A contest. Where a data set has several, `name` has what tells them apart."""

    name: str
    contest: Contest
    origin: str
    metric: Metric = field(compare=False)  # of the scores shown

    @property
    def dataset(self) -> str:
        return self.contest.dataset

    @property
    def stopped_on(self) -> Metric:
        return metric_named(self.contest.stopped_on)


@dataclass(frozen=True)
class ModelRow:
    """`numbered` says that the variant was too long for `name`, which has a number instead."""

    name: str
    label: str
    variant: Variant = ()
    numbered: bool = False


@dataclass(frozen=True)
class Grid:
    rows: list[ModelRow]
    columns: list[DatasetColumn]
    cells: dict[tuple[ModelRow, DatasetColumn], Cell]

    def down(self, column: DatasetColumn) -> dict[ModelRow, Cell]:
        return {row: cell for row in self.rows if (cell := self.cells.get((row, column)))}

    def __iter__(self) -> Iterator[tuple[ModelRow, DatasetColumn, Cell]]:
        for column in self.columns:
            for row, cell in self.down(column).items():
                yield row, column, cell


def build_grid(runs: Iterable[StoredRun]) -> Grid:
    cells = group_into_cells(runs)
    columns = _columns(cells)
    by_label: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_label[cell.record.label].append(cell)
    rows: list[ModelRow] = []
    placed = {}
    for label in sorted(by_label):
        variants = variants_of(by_label[label])
        named = _rows(label, sorted(set(variants.values()), key=_by_number))
        rows += named.values()
        for cell, variant in variants.items():
            placed[named[variant], columns[cell.contest]] = cell
    return Grid(rows, [columns[key] for key in sorted(columns)], placed)


def _columns(cells: Sequence[Cell]) -> dict[Contest, DatasetColumn]:
    by_contest = {cell.contest: cell for cell in cells}
    columns = {}
    for contest, cell in by_contest.items():
        name, details = contest.dataset, []
        siblings = [other for other in by_contest if other.dataset == name]
        if len(versions := {other.fingerprint for other in siblings}) > 1:
            name += "@" + contest.fingerprint[: unique_prefix_length(versions, _SHORT_FINGERPRINT)]
        if len({other.stopped_on for other in siblings}) > 1:
            details.append(contest.stopped_on)
        if contest.folds and len({(other.folds_text, other.rolling) for other in siblings}) > 1:
            details.append(contest.folds_text)
        if contest.rolling and len({other.rolling for other in siblings} - {""}) > 1:
            details.append(f"times {contest.rolling[:_SHORT_FINGERPRINT]}")
        if details:
            name += f" [{', '.join(details)}]"
        columns[contest] = DatasetColumn(name, contest, cell.record.origin, cell.metric)
    return columns


def _rows(label: str, variants: Sequence[Variant]) -> dict[Variant, ModelRow]:
    if len(variants) == 1:
        return {variants[0]: ModelRow(label, label)}
    if all(len(describe(variant)) <= _LONGEST_INLINE_VARIANT for variant in variants):
        return {one: ModelRow(f"{label} ({describe(one)})", label, one) for one in variants}
    return {
        one: ModelRow(f"{label} #{number}", label, one, numbered=True)
        for number, one in enumerate(variants, 1)
    }


def _by_number(variant: Variant) -> list[tuple[int, str]]:
    """A sort key under which 64 comes before 1024."""
    return [(len(value) if value.isdigit() else 0, value) for _, value in variant]
