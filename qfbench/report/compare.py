"""What `compare` can show: results over seeds, the leaderboard, single runs or the paper's tables.

Each view has tables for people, and an export for programs as JSON or CSV. The exports' keys are a
promise: see docs/comparing.md.
"""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from qfbench.core.errors import InputError
from qfbench.core.record import SAMPLE_SUFFIX, Record, StoredRun
from qfbench.report import paper
from qfbench.report.grid import Cell, DatasetColumn, ModelRow, build_grid, protocol_of
from qfbench.report.selection import Selection, load_runs, select_runs
from qfbench.report.statistics import bootstrap
from qfbench.report.statistics.comparison import Gap, compare_runs
from qfbench.report.statistics.leaderboard import LEAST_DATASETS, leaderboard_of
from qfbench.report.tables import results
from qfbench.report.tables.latex import to_latex
from qfbench.report.tables.layout import DisplayTable
from qfbench.report.tables.markdown import to_markdown
from qfbench.report.verdict import Verdict, is_whole, verdicts

_FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class CompareView:
    """`document` is the JSON. The CSV has its `rows`, and their `keys` even if there is none."""

    tables: list[DisplayTable]
    document: object
    keys: Sequence[str]
    rows: list[dict[str, Any]]
    warnings: list[str]
    verdicts: Sequence[Verdict] = ()

    @property
    def tables_beside_verdicts(self) -> list[DisplayTable]:
        return [] if is_whole(self.verdicts) else self.tables

    def text(self, format_name: str) -> str:
        if format_name == "json":
            return json.dumps(self.document, indent=2, allow_nan=False) + "\n"
        if format_name == "csv":
            return to_csv(self.keys, self.rows)
        if format_name == "latex":
            return to_latex(self.tables)
        return to_markdown(self.tables_beside_verdicts, self.verdicts)


def results_view(results_dir: Path, selection: Selection, only: str | None = None) -> CompareView:
    """With `only`, one of the tables "accuracy", "memory" and "time", and no verdict."""
    runs, warnings = select_runs(results_dir, selection)
    comparison = compare_runs(runs, results_dir, selection.metric)
    said = [] if only else verdicts(comparison, results_dir, selection)
    others = [keys for name, keys in _KEYS_OF_TABLE.items() if only not in (None, name)]
    keys = [key for key in _RESULT_KEYS if not any(key in own for own in others)]
    rows, ranking = [], comparison.ranking
    for row, column, cell in comparison.grid:
        gap, interval = comparison.gaps[cell], comparison.interval(cell)
        result = _Result(row, column, cell, gap, interval, ranking.mean_ranks.get(row))
        rows.append({key: _RESULT_KEYS[key](result) for key in keys})
    test = {"level": bootstrap.LEVEL, "resamples": bootstrap.RESAMPLES, "seed": bootstrap.SEED}
    ranked = [column.name for column in ranking.columns]
    document = {"format": _FORMAT, "bootstrap": test, "ranked_on": ranked, "results": rows}
    document["verdicts"] = [_verdict_entry(one) for one in said if one.ranked]
    tables = results.result_tables(comparison, only)
    return CompareView(tables, document, keys, rows, warnings + comparison.problems, said)


def leaderboard_view(results_dir: Path, selection: Selection) -> CompareView:
    runs, warnings = _scored_runs(results_dir, selection)
    grid = build_grid(runs)
    if (board := leaderboard_of(grid)) is None:
        raise InputError(
            f"a leaderboard needs two models that were both run on {LEAST_DATASETS} data sets or "
            "more, and not stopped too early. Train more, or leave out --leaderboard."
        )
    rows = []
    for entry in board.entries:
        figures = {key: value for key, value in vars(entry).items() if key != "row"}
        rows.append({"label": entry.row.label, "variant": dict(entry.row.variant), **figures})
    ranked = [column.name for column in board.columns]
    document = {"format": _FORMAT, "ranked_on": ranked, "results": rows}
    table, unranked = results.leaderboard_table(board, grid), results.unranked(board, grid)
    return CompareView([table], document, list(rows[0]), rows, warnings + unranked)


def runs_view(results_dir: Path, selection: Selection) -> CompareView:
    runs, warnings = _scored_runs(results_dir, selection)
    keys, rows = list(Record.model_fields), [run.record.model_dump(mode="json") for run in runs]
    if selection.metric is not None:
        keys.append("stopped_on")
        rows = [row | {"stopped_on": run.stopped_on} for row, run in zip(rows, runs, strict=True)]
    tables = [results.runs_table(build_grid(runs))] if runs else []
    return CompareView(tables, rows, keys, rows, warnings)


def paper_view(
    results_dir: Path, selection: Selection, only: str | None = None, *, samples: bool = False
) -> CompareView:
    published = paper.read_published()
    if only is not None:
        published.tables = [one for one in published.tables if one.measure in results.TABLES[only]]
        if not published.tables:
            raise InputError(f"the paper has no table of {only}. Leave out --table or --paper.")
    runs, warnings = load_runs(results_dir)
    why = (
        "--paper takes only the paper's models and whole data sets, their samples with --samples, "
        "and the labels that have a run."
    )
    datasets = [name.removesuffix(SAMPLE_SUFFIX * samples) for name in selection.datasets]
    labels = {run.record.label for run in runs}.union(published.models)
    replace(selection, datasets=datasets).check(published.splits, labels, why)
    selection = replace(selection, datasets=[name + SAMPLE_SUFFIX * samples for name in datasets])
    runs, left_out = selection.present(runs)
    warnings += left_out
    beside = paper.set_beside_paper(published, runs, selection, samples=samples)
    if not beside.has_ours:
        warnings.append(_how_to_get_runs(beside))
    rows = [_paper_row(one, beside) for one in beside.pairings]
    keys = list(_paper_row(paper.Pairing(published.tables[0], "", "higgs"), beside))
    caveats = [{"table": one.number, **dict(c)} for one in published.tables for c in one.caveats]
    document = {"format": _FORMAT, "source": published.source, "results": rows, "caveats": caveats}
    return CompareView(paper.paper_tables(beside), document, keys, rows, warnings)


def verdicts_beside(run_ids: Collection[str], results_dir: Path) -> tuple[list[Verdict], list[str]]:
    """On these runs, and all stored runs that they can be compared with. Also any warnings."""
    runs, _ = select_runs(results_dir, Selection())
    protocols = {protocol_of(run) for run in runs if run.record.id in run_ids}
    comparison = compare_runs([run for run in runs if protocol_of(run) in protocols], results_dir)
    said = [one for one in verdicts(comparison, results_dir, Selection()) if one.ranked]
    return said, comparison.problems


def _scored_runs(results_dir: Path, selection: Selection) -> tuple[list[StoredRun], list[str]]:
    """The selected runs, scored again if the selection names a metric, and the warnings."""
    runs, warnings = select_runs(results_dir, selection)
    if selection.metric is None:
        return runs, warnings
    comparison = compare_runs(runs, results_dir, selection.metric)
    runs = [run for _, _, cell in comparison.grid for run in cell.runs]
    return runs, warnings + comparison.problems


class _Result(NamedTuple):
    row: ModelRow
    column: DatasetColumn
    cell: Cell
    gap: Gap
    interval: tuple[float, float] | None
    mean_rank: float | None


_RESULT_KEYS: dict[str, Callable[[_Result], object]] = {
    "dataset": lambda one: one.column.dataset,
    "label": lambda one: one.row.label,
    "variant": lambda one: dict(one.row.variant),
    "model": lambda one: one.cell.record.model,
    "status": lambda one: one.cell.status,
    "metric": lambda one: one.column.metric.name,
    "test": lambda one: one.cell.mean("test"),
    "test_std": lambda one: one.cell.std("test"),
    "valid": lambda one: one.cell.mean("valid"),
    "best": lambda one: one.gap.is_best,
    "tied_with_best": lambda one: one.gap.is_tied,
    "p_value": lambda one: one.gap.p_value,
    "mean_rank": lambda one: one.mean_rank,
    "peak_memory_mb": lambda one: one.cell.mean("peak_memory_mb"),
    "peak_memory_mb_std": lambda one: one.cell.std("peak_memory_mb"),
    "peak_gpu_memory_mb": lambda one: one.cell.mean("peak_gpu_memory_mb"),
    "train_seconds": lambda one: one.cell.mean("train_seconds"),
    "train_seconds_std": lambda one: one.cell.std("train_seconds"),
    "predict_seconds": lambda one: one.cell.mean("predict_seconds"),
    "seeds": lambda one: one.cell.seeds,
    "failed_seeds": lambda one: one.cell.failed_seeds,
    "stopped_by_time": lambda one: one.cell.stopped_by_time,
    "shared": lambda one: one.cell.shared,
    "hardware": lambda one: one.cell.hardware,
    "origin": lambda one: one.column.origin,
    "fingerprint": lambda one: one.column.protocol.fingerprint,
    "setup": lambda one: one.cell.record.setup,
    "runs": lambda one: [run.record.id for run in one.cell.runs],
    "higher_is_better": lambda one: one.column.metric.higher_is_better,
    "stopped_on": lambda one: one.column.protocol.stopped_on,
    "folds": lambda one: one.cell.record.folds,
    "gap": lambda one: one.gap.size,
    "gap_low": lambda one: one.gap.interval and one.gap.interval[0],
    "gap_high": lambda one: one.gap.interval and one.gap.interval[1],
    "beats_constant": lambda one: one.gap.beats_constant,
    "stopped_by_cap": lambda one: one.cell.stopped_by_cap,
    "too_early": lambda one: one.cell.is_too_early,
    "deterministic": lambda one: one.cell.is_deterministic,
    "compares_methods": lambda one: one.gap.of_methods,
    "model_size_mb": lambda one: one.cell.mean("model_size_mb"),
    "test_low": lambda one: one.interval and one.interval[0],
    "test_high": lambda one: one.interval and one.interval[1],
    "refit": lambda one: one.cell.record.refit,
}
#: The keys that belong to one table alone. The others say what was run, and go with each.
_KEYS_OF_TABLE = {
    "accuracy": {
        *("test", "test_std", "valid", "best", "tied_with_best", "p_value", "mean_rank"),
        *("gap", "gap_low", "gap_high", "beats_constant", "deterministic", "compares_methods"),
        *("test_low", "test_high"),
    },
    "memory": {"peak_memory_mb", "peak_memory_mb_std", "peak_gpu_memory_mb", "model_size_mb"},
    "time": {"train_seconds", "train_seconds_std", "predict_seconds"},
}


def _verdict_entry(verdict: Verdict) -> dict[str, object]:
    protocol = verdict.column.protocol
    return {
        "dataset": protocol.dataset,
        "fingerprint": protocol.fingerprint,
        "stopped_on": protocol.stopped_on,
        "folds": protocol.folds or None,
        "summary": verdict.summary,
        "costs": verdict.costs,
        "warnings": verdict.warnings,
    }


def _how_to_get_runs(beside: paper.BesidePaper) -> str:
    if beside.samples:
        return (
            "there is no run on a sample of the paper's data sets yet. Make them with "
            "`qfbench download --rows 20000`, then `qfbench train --config quick`."
        )
    return (
        "there is no run to compare with the paper's figures yet. Make them with "
        "`qfbench download`, then `qfbench train --config paper`."
    ) + " Add --samples to see the runs on samples." * (paper.ON_SAMPLES in beside.left_out)


def _paper_row(pairing: paper.Pairing, beside: paper.BesidePaper) -> dict[str, Any]:
    figure, ours, measure = pairing.published, pairing.ours, pairing.table.measure
    cell, best = ours.cell if ours else None, pairing.table.best.get(pairing.split)
    status = "out_of_memory" if figure == "OOM" else "ok"
    return {
        "table": pairing.table.number,
        "dataset": pairing.split + SAMPLE_SUFFIX * beside.samples,
        "model": pairing.model,
        "metric": beside.published.splits[pairing.split].metric if measure == "test" else measure,
        "published": None if figure == "OOM" else figure,
        "published_status": None if figure is None else status,
        "ours": cell and cell.mean(measure),
        "ours_std": cell and cell.std(measure),
        "difference": pairing.difference,
        "label": cell and cell.record.label,
        "status": cell and cell.status,
        "departures": list(ours.departures) if ours else [],
        "seeds": cell.seeds if cell else [],
        "failed_seeds": cell.failed_seeds if cell else [],
        "stopped_by_time": cell and cell.stopped_by_time,
        "too_early": cell and cell.is_too_early,
        "runs": [run.record.id for run in cell.runs] if cell else [],
        "stopped_by_cap": cell and cell.stopped_by_cap,
        "failures": ours.failures if ours else [],
        "our_model": cell and cell.record.model,
        "added": pairing.model not in beside.published.models,
        "sample": beside.samples,
        "best_published": best and best.figure,
        "best_published_source": best and best.source,
    }


def to_csv(keys: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    lines = [keys, *([_csv_field(row[key]) for key in keys] for row in rows)]
    return "".join(map(_csv_line, lines))


def _csv_line(fields: Sequence[str]) -> str:
    """csv quotes only the line breaks that its terminator has, so that must have both kinds."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(fields)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _csv_field(value: object) -> str:
    """Text that a spreadsheet would run gets an apostrophe. What is not text is spelt as JSON."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value)
    return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
