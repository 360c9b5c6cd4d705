"""The fields of the CSV and JSON output. Their names are a promise: see docs/comparing.md."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from qfbench.core.record import Record
from qfbench.report import bootstrap
from qfbench.report.cells import Cell, Measure
from qfbench.report.comparison import Comparison
from qfbench.report.grid import Column, Row
from qfbench.report.matching import BesidePaper, Pairing
from qfbench.report.published import PublishedTable

FORMAT = 1


@dataclass(frozen=True)
class Export:
    """The same results twice: as one JSON document, and as rows for CSV."""

    document: object
    columns: list[str]
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class _Result:
    dataset: str
    label: str
    variant: dict[str, str]
    model: str
    status: str
    metric: str
    test: float | None
    test_std: float | None
    valid: float | None
    best: bool | None
    tied_with_best: bool | None
    p_value: float | None
    mean_rank: float | None
    peak_memory_mb: float | None
    peak_memory_mb_std: float | None
    peak_gpu_memory_mb: float | None
    train_seconds: float | None
    train_seconds_std: float | None
    predict_seconds: float | None
    seeds: list[int]
    failed_seeds: list[int]
    stopped_by_time: bool
    shared: bool
    hardware: list[str]
    origin: str
    fingerprint: str
    setup: str
    runs: list[str]


@dataclass(frozen=True)
class _PaperResult:
    table: int
    dataset: str
    model: str
    metric: str
    published: float | None
    published_status: str | None
    ours: float | None
    ours_std: float | None
    difference: float | None
    label: str | None = None
    status: str | None = None
    departures: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    failed_seeds: tuple[int, ...] = ()
    stopped_by_time: bool | None = None
    runs: tuple[str, ...] = ()


def export_results(comparison: Comparison) -> Export:
    rows = [vars(_result(comparison, *place)) for place in comparison.grid]
    test = {"level": bootstrap.LEVEL, "resamples": bootstrap.RESAMPLES, "seed": bootstrap.SEED}
    ranked = [column.name for column in comparison.ranking.columns]
    document = {"format": FORMAT, "bootstrap": test, "ranked_on": ranked, "results": rows}
    return Export(document, [field.name for field in fields(_Result)], rows)


def export_runs(records: list[Record]) -> Export:
    rows = [record.model_dump(mode="json") for record in records]
    return Export(rows, list(Record.model_fields), rows)


def export_paper(beside: BesidePaper) -> Export:
    tables = beside.published.tables
    rows = [
        asdict(_paper_result(beside, table, pairing))
        for table in tables
        for pairing in beside.pairings[table.number]
    ]
    caveats = [{"table": table.number, **dict(one)} for table in tables for one in table.caveats]
    source = beside.published.source
    document = {"format": FORMAT, "source": source, "results": rows, "caveats": caveats}
    return Export(document, [field.name for field in fields(_PaperResult)], rows)


def _result(comparison: Comparison, row: Row, column: Column, cell: Cell) -> _Result:
    verdict = comparison.verdicts.get(cell)
    test, test_std = _figures(cell, "test")
    memory, memory_std = _figures(cell, "peak_memory_mb")
    seconds, seconds_std = _figures(cell, "train_seconds")
    return _Result(
        dataset=column.dataset,
        label=row.label,
        variant=dict(row.variant),
        model=cell.record.model,
        status=cell.status,
        metric=column.metric,
        test=test,
        test_std=test_std,
        valid=_figures(cell, "valid")[0],
        best=verdict.best if verdict else None,
        tied_with_best=verdict.tied if verdict else None,
        p_value=verdict.p_value if verdict else None,
        mean_rank=comparison.ranking.mean_ranks.get(row),
        peak_memory_mb=memory,
        peak_memory_mb_std=memory_std,
        peak_gpu_memory_mb=_figures(cell, "peak_gpu_memory_mb")[0],
        train_seconds=seconds,
        train_seconds_std=seconds_std,
        predict_seconds=_figures(cell, "predict_seconds")[0],
        seeds=[run.record.seed for run in cell.scored],
        failed_seeds=[run.record.seed for run in cell.unscored],
        stopped_by_time=cell.stopped_by_time,
        shared=cell.shared,
        hardware=[str(hardware) for hardware in cell.hardware],
        origin=column.origin,
        fingerprint=column.fingerprint,
        setup=cell.record.setup,
        runs=[run.record.id for run in cell.runs],
    )


def _figures(cell: Cell, measure: Measure) -> tuple[float | None, float | None]:
    return cell.summary(measure) or (None, None)


def _paper_result(beside: BesidePaper, table: PublishedTable, pairing: Pairing) -> _PaperResult:
    figure, match = pairing.published, pairing.match
    ours, ours_std = pairing.ours or (None, None)
    metric = beside.published.splits[pairing.dataset].metric
    result = _PaperResult(
        table=table.number,
        dataset=pairing.dataset,
        model=pairing.model,
        metric=metric if table.measure == "test" else table.measure,
        published=None if figure == "OOM" else figure,
        published_status=None if figure is None else "out_of_memory" if figure == "OOM" else "ok",
        ours=ours,
        ours_std=ours_std,
        difference=pairing.difference,
    )
    if match is None:
        return result
    return replace(
        result,
        label=match.cell.record.label,
        status=match.cell.status,
        departures=match.departures,
        seeds=tuple(run.record.seed for run in match.cell.scored),
        failed_seeds=tuple(run.record.seed for run in match.cell.unscored),
        stopped_by_time=match.cell.stopped_by_time,
        runs=tuple(run.record.id for run in match.cell.runs),
    )
