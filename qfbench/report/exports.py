"""Results for programs, as JSON or CSV. The keys are a promise: see docs/comparing.md."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from qfbench.core.record import Record, StoredRun
from qfbench.report.grid import Cell, DatasetColumn, Measure, ModelRow
from qfbench.report.paper import BesidePaper, Pairing
from qfbench.report.statistics import bootstrap
from qfbench.report.statistics.comparison import Comparison, Standing
from qfbench.report.statistics.leaderboard import Leaderboard
from qfbench.report.verdict import Verdict, verdicts

FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Export(NamedTuple):
    """The same results twice: as one JSON document, and as rows for CSV."""

    document: object
    columns: list[str]
    rows: list[dict[str, Any]]


class _Result(NamedTuple):
    row: ModelRow
    column: DatasetColumn
    cell: Cell
    standing: Standing | None
    mean_rank: float | None

    @property
    def gap(self) -> float | None:
        if self.standing:
            return self.standing.gap
        return 0.0 if self.cell.scored else None

    @property
    def interval(self) -> tuple[float | None, float | None]:
        return (self.standing and self.standing.interval) or (None, None)

    def mean(self, measure: Measure) -> float | None:
        return summary.mean if (summary := self.cell.summary(measure)) else None

    def std(self, measure: Measure) -> float | None:
        return summary.std if (summary := self.cell.summary(measure)) else None


_RESULT_KEYS: dict[str, Callable[[_Result], object]] = {
    "dataset": lambda one: one.column.dataset,
    "label": lambda one: one.row.label,
    "variant": lambda one: dict(one.row.variant),
    "model": lambda one: one.cell.record.model,
    "status": lambda one: one.cell.status,
    "metric": lambda one: one.column.metric.name,
    "test": lambda one: one.mean("test"),
    "test_std": lambda one: one.std("test"),
    "valid": lambda one: one.mean("valid"),
    "best": lambda one: one.standing and one.standing.best,
    "tied_with_best": lambda one: one.standing and one.standing.tied,
    "p_value": lambda one: one.standing and one.standing.p_value,
    "mean_rank": lambda one: one.mean_rank,
    "peak_memory_mb": lambda one: one.mean("peak_memory_mb"),
    "peak_memory_mb_std": lambda one: one.std("peak_memory_mb"),
    "peak_gpu_memory_mb": lambda one: one.mean("peak_gpu_memory_mb"),
    "train_seconds": lambda one: one.mean("train_seconds"),
    "train_seconds_std": lambda one: one.std("train_seconds"),
    "predict_seconds": lambda one: one.mean("predict_seconds"),
    "seeds": lambda one: one.cell.seeds,
    "failed_seeds": lambda one: one.cell.failed_seeds,
    "stopped_by_time": lambda one: one.cell.stopped_by_time,
    "shared": lambda one: one.cell.shared,
    "hardware": lambda one: [str(hardware) for hardware in one.cell.hardware],
    "origin": lambda one: one.column.origin,
    "fingerprint": lambda one: one.column.contest.fingerprint,
    "setup": lambda one: one.cell.record.setup,
    "runs": lambda one: [run.record.id for run in one.cell.runs],
    "higher_is_better": lambda one: one.column.metric.higher_is_better,
    "stopped_on": lambda one: one.column.contest.stopped_on,
    "folds": lambda one: one.cell.record.folds,
    "gap": lambda one: one.gap,
    "gap_low": lambda one: one.interval[0],
    "gap_high": lambda one: one.interval[1],
    "beats_constant": lambda one: one.standing and one.standing.beats_constant,
    "stopped_by_cap": lambda one: one.cell.stopped_by_cap,
    "model_size_mb": lambda one: one.cell.model_size_mb,
}
#: The keys that belong to one table alone. The others say what was run, and go with each.
_KEYS_OF_TABLE = {
    "accuracy": {
        *("test", "test_std", "valid", "best", "tied_with_best", "p_value", "mean_rank"),
        *("gap", "gap_low", "gap_high", "beats_constant"),
    },
    "memory": {"peak_memory_mb", "peak_memory_mb_std", "peak_gpu_memory_mb", "model_size_mb"},
    "time": {"train_seconds", "train_seconds_std", "predict_seconds"},
}


def export_results(comparison: Comparison, only: str | None = None) -> Export:
    standings, ranking = comparison.standings, comparison.ranking
    others = [keys for name, keys in _KEYS_OF_TABLE.items() if only not in (None, name)]
    columns = [key for key in _RESULT_KEYS if not any(key in keys for keys in others)]
    rows = []
    for row, column, cell in comparison.grid:
        result = _Result(row, column, cell, standings.get(cell), ranking.mean_ranks.get(row))
        rows.append({key: _RESULT_KEYS[key](result) for key in columns})
    test = {"level": bootstrap.LEVEL, "resamples": bootstrap.RESAMPLES, "seed": bootstrap.SEED}
    ranked = [column.name for column in ranking.columns]
    document = {"format": FORMAT, "bootstrap": test, "ranked_on": ranked, "results": rows}
    document["verdicts"] = [] if only else list(map(_verdict_entry, verdicts(comparison)))
    return Export(document, columns, rows)


def _verdict_entry(verdict: Verdict) -> dict[str, object]:
    contest = verdict.column.contest
    return {
        "dataset": contest.dataset,
        "fingerprint": contest.fingerprint,
        "stopped_on": contest.stopped_on,
        "folds": contest.folds or None,
        "summary": verdict.summary,
        "costs": verdict.costs,
        "warnings": verdict.warnings,
    }


def export_leaderboard(board: Leaderboard) -> Export:
    rows = []
    for entry in board.entries:
        figures = {key: value for key, value in vars(entry).items() if key != "row"}
        rows.append({"label": entry.row.label, "variant": dict(entry.row.variant), **figures})
    ranked = [column.name for column in board.columns]
    return Export({"format": FORMAT, "ranked_on": ranked, "results": rows}, list(rows[0]), rows)


def export_runs(runs: list[StoredRun], *, rescored: bool) -> Export:
    rows = [run.record.model_dump(mode="json") for run in runs]
    if not rescored:
        return Export(rows, list(Record.model_fields), rows)
    rows = [row | {"stopped_on": run.stopped_on} for row, run in zip(rows, runs, strict=True)]
    return Export(rows, [*Record.model_fields, "stopped_on"], rows)


def export_paper(beside: BesidePaper) -> Export:
    published = beside.published
    rows, caveats = [], []
    for table in published.tables:
        caveats += [{"table": table.number, **dict(caveat)} for caveat in table.caveats]
        for pairing in beside.pairings[table.number]:
            metric = published.splits[pairing.dataset].metric
            measured = metric if table.measure == "test" else table.measure
            rows.append(_paper_row(table.number, measured, pairing))
    document = {"format": FORMAT, "source": published.source, "results": rows, "caveats": caveats}
    columns = list(_paper_row(0, "", Pairing("", "")))  # also without rows
    return Export(document, columns, rows)


def _paper_row(table: int, metric: str, pairing: Pairing) -> dict[str, Any]:
    figure, match = pairing.published, pairing.match
    status = "out_of_memory" if figure == "OOM" else "ok"
    ours, ours_std = pairing.ours or (None, None)
    return {
        "table": table,
        "dataset": pairing.dataset,
        "model": pairing.model,
        "metric": metric,
        "published": None if figure == "OOM" else figure,
        "published_status": None if figure is None else status,
        "ours": ours,
        "ours_std": ours_std,
        "difference": pairing.difference,
        "label": match.cell.record.label if match else None,
        "status": match.cell.status if match else None,
        "departures": match.departures if match else [],
        "seeds": match.cell.seeds if match else [],
        "failed_seeds": match.cell.failed_seeds if match else [],
        "stopped_by_time": match.cell.stopped_by_time if match else None,
        "runs": [run.record.id for run in match.cell.runs] if match else [],
    }


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """The header is there even when no row is."""
    lines = [_line(columns), *(_line([_field(row[name]) for name in columns]) for row in rows)]
    return "".join(lines)


def _line(fields: Sequence[str]) -> str:
    """csv quotes only the line breaks that its terminator has, so that must have both kinds."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(fields)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _field(value: object) -> str:
    """Text that a spreadsheet would run gets an apostrophe. What is not text is spelt as JSON."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value)
    return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
