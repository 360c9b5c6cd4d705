"""What a comparison comes to on each data set, in plain sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qfbench.core.wording import format_megabytes, format_seconds, percent
from qfbench.report.grid import STATUS_WORDS, Cell, DatasetColumn
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.comparison import Comparison
from qfbench.report.statistics.findings import Findings
from qfbench.report.tables.layout import score_format
from qfbench.task.metrics import ERROR, LOPSIDED


@dataclass(frozen=True)
class Verdict:
    """All is plain text, for the formats to escape."""

    column: DatasetColumn
    summary: str
    costs: list[str]  # a sentence for each model, the best first
    warnings: list[str]


def verdicts(comparison: Comparison) -> list[Verdict]:
    """One for each column that has a score."""
    writers = [_VerdictWriter(comparison, column) for column in comparison.grid.columns]
    return [writer.verdict() for writer in writers if writer.ranked]


class _VerdictWriter:
    def __init__(self, comparison: Comparison, column: DatasetColumn) -> None:
        self._column, self._standings = column, comparison.standings
        self._findings = comparison.findings[column.contest]
        self._names = {cell: row.name for row, cell in comparison.grid.down(column).items()}
        scored = [cell for cell in self._names if cell.scored]
        self.ranked = sorted(scored, key=lambda cell: (cell.loss, cell.record.setup))
        self._digits = score_format(column.metric, (cell.loss for cell in scored))

    def verdict(self) -> Verdict:
        summary = " ".join([*self._who_is_best(), *self._who_is_near(), *self._reservations()])
        costs = [f"{self._names[cell]} {_costs(cell, self._findings)}." for cell in self.ranked]
        return Verdict(self._column, summary, costs, self._warnings())

    def _who_is_best(self) -> list[str]:
        column, metric, (best, *others) = self._column, self._column.metric, self.ranked
        where = f"On {column.name}, by {metric.label}"
        if column.contest.folds and column.contest.folds_text not in column.name:
            where += f" over {column.contest.folds_text}"
        score = self._digits.value(metric.as_loss(best.loss))
        if not others:
            return [f"{where}, {self._names[best]} scores {score}. No other model has a score."]
        leaders = [cell for cell in self.ranked if cell.loss == best.loss]
        verb = "is best" if len(leaders) == 1 else "share the best score"
        sentences = [f"{where}, {self._named(leaders)} {verb}, with {score}."]
        for cell in self.ranked[len(leaders) :][:1]:
            standing, interval = self._standings[cell], ""
            if standing.interval:
                low, high = map(self._size, standing.interval)
                interval = f" ({1 - LEVEL:.0%} interval: {low} to {high})"
            gap = self._size(standing.gap)
            sentences.append(f"Next is {self._names[cell]}, behind by {gap}{interval}.")
        return sentences

    def _who_is_near(self) -> list[str]:
        behind = [cell for cell in self.ranked[1:] if not self._standings[cell].best]
        tied = [cell for cell in behind if self._standings[cell].tied]
        untested = [cell for cell in behind if self._standings[cell].tied is None]
        sentences = []
        if tied:
            sentences.append(f"The test cannot tell {self._named(tied)} from the best.")
        elif behind and not untested:
            sentences.append("Every other model is behind by more than chance.")
        if untested:
            sentences.append(f"No test against the best was possible for {self._named(untested)}.")
        return sentences

    def _reservations(self) -> list[str]:
        column, sentences = self._column, []
        if column.stopped_on is not column.metric:
            sentences.append(f"The runs were stopped on {column.stopped_on.label}.")
        if cut := [cell for cell in self.ranked if cell.stopped_by_time or cell.stopped_by_cap]:
            sentences.append(f"A limit on time or steps cut {self._named(cut)} short.")
        if failed := [cell for cell in self._names if not cell.scored]:
            ways = ", ".join(dict.fromkeys(STATUS_WORDS[cell.status] for cell in failed))
            sentences.append(f"There is no score for {self._named(failed)} ({ways}).")
        if partial := [cell for cell in self.ranked if cell.failed_seeds]:
            sentences.append(f"Only some seeds of {self._named(partial)} have a score.")
        if len({hardware for cell in self.ranked for hardware in cell.hardware}) > 1:
            sentences.append("The hardware differs between runs, so not all costs compare.")
        if any(cell.shared for cell in self.ranked):
            sentences.append("Some runs shared the machine, which lengthens their times.")
        return sentences

    def _warnings(self) -> list[str]:
        models = [cell for cell in self.ranked if not cell.is_constant]
        floor = min((cell.loss for cell in self.ranked if cell.is_constant), default=math.inf)
        losers = [
            cell
            for cell in models
            if floor < math.inf
            and (cell.loss >= floor or self._standings[cell].beats_constant is False)
        ]
        warnings = []
        if losers:
            verb = "does" if len(losers) == 1 else "do"
            warnings.append(f"{self._named(losers)} {verb} not beat constant by more than chance.")
        share = self._findings.commonest_share or 0.0
        is_lopsided = share >= LOPSIDED - 1e-9  # a share of exactly that may have been rounded
        if self._column.metric is ERROR and (is_lopsided or (losers and losers == models)):
            why = "no model beats constant"
            if is_lopsided:
                why = f"one class is {percent(share)} of the rows"
            other = "auc" if self.ranked[0].record.task == "binary" else "balanced_error"
            warnings.append(
                f"{why}, so the error rate says little here. Use --metric {other} or "
                "--metric log_loss: with `compare` to score these runs again, or with `train` to "
                "stop on it too."
            )
        return warnings

    def _named(self, cells: Sequence[Cell]) -> str:
        return _in_a_row([self._names[cell] for cell in cells])

    def _size(self, number: float) -> str:
        """As in the table, unless that would round it to nothing."""
        text = self._digits.value(number)
        if number and not float(text.replace(",", "")):
            return np.format_float_positional(number, precision=1, fractional=False)
        return text


def _costs(cell: Cell, findings: Findings) -> str:
    parts = []
    if seconds := cell.summary("train_seconds"):
        parts.append(f"trains in {format_seconds(seconds.mean)}")
    if (seconds := cell.summary("predict_seconds")) and findings.test_rows:
        parts.append(
            f"predicts 1,000 rows in {_few_digits(1e6 * seconds.mean / findings.test_rows)} ms"
        )
    if memory := cell.summary("peak_memory_mb"):
        parts.append(f"needs {format_megabytes(memory.mean)} of memory")
    if size := cell.model_size_mb:
        text = f"{_few_digits(size)} MB" if size >= 1 else f"{_few_digits(1024 * size)} kB"
        parts.append(f"takes {text} on disk")
    return _in_a_row(parts) if parts else "has no measured costs"


def _in_a_row(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _few_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
