"""What a comparison comes to on each data set, in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from qfbench.core.wording import format_megabytes, format_seconds, percent
from qfbench.report.grid import STATUS_WORDS, Cell, DatasetColumn
from qfbench.report.statistics.bootstrap import ENOUGH_SEEDS, LEVEL
from qfbench.report.statistics.comparison import Comparison, lacking_seeds
from qfbench.report.statistics.leaderboard import judged
from qfbench.report.tables.layout import score_format
from qfbench.task.metrics import ERROR, is_lopsided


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
        self._column, self._gaps = column, comparison.gaps
        self._analysis = comparison.analyses[column.protocol]
        self._names = {cell: row.name for row, cell in comparison.grid.down(column).items()}
        scored = [cell for cell in self._names if cell.scored]
        self.ranked = sorted(scored, key=lambda cell: (cell.loss, cell.record.setup))
        self._judged = judged(self.ranked)
        self._digits = score_format(column.metric, (cell.loss for cell in scored))

    def verdict(self) -> Verdict:
        findings = [self._who_is_best(), *self._who_is_behind(), *self._what_seeds_show()]
        summary = " ".join(findings + self._caveats())
        costs = [f"{self._names[cell]} {self._costs(cell)}." for cell in self.ranked]
        return Verdict(self._column, summary, costs, self._warnings())

    def _who_is_best(self) -> str:
        column, best = self._column, self.ranked[0]
        sample = "a sample of " if column.origin == "sample" else ""
        where = f"On {sample}{column.name}, by {column.metric.label}"
        if column.protocol.folds and column.protocol.folds_text not in column.name:
            where += f" over {column.protocol.folds_text}"
        score = self._digits.value(column.metric.as_loss(best.loss))
        if len(self._judged) == 1:
            rivals = "has a score" if len(self.ranked) == 1 else "can be judged yet"
            return f"{where}, {self._names[best]} scores {score}. No other model {rivals}."
        leaders = [cell for cell in self.ranked if self._gaps[cell].is_best]
        verb = "has" if len(leaders) == 1 else "share"
        return f"{where}, {self._named(leaders)} {verb} the best score, {score}."

    def _who_is_behind(self) -> list[str]:
        behind = {cell: gap for cell in self._judged if (gap := self._gaps[cell]).size}
        if not behind:
            return []
        sentences = []
        if tied := [cell for cell, gap in behind.items() if gap.is_tied]:
            best = "it" if len(self._judged) - len(behind) == 1 else "them"
            sentences.append(f"{self._named_with_verb(tied)} statistically tied with {best}.")
        if worse := [cell for cell, gap in behind.items() if gap.is_tied is False]:
            fitted = "" if behind[worse[0]].of_methods else "As fitted here, "
            sentences.append(f"{fitted}{self._named_with_verb(worse)} significantly worse.")
        second, gap = next(iter(behind.items()))
        text = f"The runner-up, {self._names[second]}, is behind by {self._size(gap.size or 0)}"
        if gap.interval:
            text += f" ({1 - LEVEL:.0%} interval: {' to '.join(map(self._size, gap.interval))})"
        sentences.append(f"{text}.")
        if untested := [cell for cell, gap in behind.items() if gap.is_tied is None]:
            sentences.append(f"Not tested against the best: {self._named(untested)}.")
        return sentences

    def _what_seeds_show(self) -> list[str]:
        sentences = []
        if same := [one for one in self.ranked if one.is_deterministic and not one.is_constant]:
            sentences.append(f"{self._named_with_verb(same)} deterministic: all seeds score alike.")
        if len(self._judged) > 1 and (few := lacking_seeds(self._judged)):
            tried = {run.record.seed for cell in few for run in cell.runs}
            n_more = ENOUGH_SEEDS - min(len(cell.seeds) for cell in few)
            flags = islice((f"--seed {seed}" for seed in count() if seed not in tried), n_more)
            sentences.append(
                f"With fewer than {ENOUGH_SEEDS} seeds, this compares these fitted models and not "
                f"the methods. To compare those, train again with {' '.join(flags)}."
            )
        return sentences

    def _caveats(self) -> list[str]:
        column, sentences = self._column, []
        if column.stopped_on is not column.metric:
            sentences.append(f"Early stopping used {column.stopped_on.label}.")
        if cut := [cell for cell in self.ranked if cell.was_cut and not cell.is_too_early]:
            sentences.append(f"Stopped early by a limit, and may improve: {self._named(cut)}.")
        if early := [cell for cell in self.ranked if cell.is_too_early]:
            sentences.append(
                f"It is too early to judge {self._named(early)}: a limit ended training before the "
                "learning curve flattened. Raise the limit."
            )
        if failed := [cell for cell in self._names if not cell.scored]:
            ways = ", ".join(dict.fromkeys(STATUS_WORDS[cell.status] for cell in failed))
            sentences.append(f"There is no score for {self._named(failed)} ({ways}).")
        if partial := [cell for cell in self.ranked if cell.failed_seeds]:
            sentences.append(f"Only some seeds of {self._named(partial)} have a score.")
        if len({hardware for cell in self.ranked for hardware in cell.hardware}) > 1:
            sentences.append("The runs used different hardware, so not all costs are comparable.")
        if any(cell.shared for cell in self.ranked):
            sentences.append("Some runs shared the machine, which lengthens their times.")
        return sentences

    def _costs(self, cell: Cell) -> str:
        parts, n_rows = [], self._analysis.test_rows
        if (seconds := cell.mean("train_seconds")) is not None:
            verb = "is stopped after" if cell.was_cut else "trains in"
            parts.append(f"{verb} {format_seconds(seconds)}")
        if (seconds := cell.mean("predict_seconds")) is not None and n_rows:
            parts.append(f"predicts 1,000 rows in {_few_digits(1e6 * seconds / n_rows)} ms")
        if memory := cell.mean("peak_memory_mb"):
            parts.append(f"needs {format_megabytes(memory)} of memory")
        if size := cell.mean("model_size_mb"):
            text = f"{_few_digits(size)} MB" if size >= 1 else f"{_few_digits(1024 * size)} kB"
            parts.append(f"takes {text} on disk")
        return _with_and(parts) if parts else "has no measured costs"

    def _warnings(self) -> list[str]:
        models = [cell for cell in self.ranked if not (cell.is_constant or cell.is_too_early)]
        floor = next((cell.loss for cell in self.ranked if cell.is_constant), np.inf)
        weak = [
            one for one in models if one.loss >= floor or self._gaps[one].beats_constant is False
        ]
        warnings = []
        if names := dict.fromkeys(name for cell in self.ranked for name in cell.record.giveaways):
            warnings.append(
                f"the target is given away by {_with_and([*map(repr, names)])}. These scores hold "
                "only if that is known at the time of prediction."
            )
        if weak:
            warnings.append(
                f"{self._named_with_verb(weak)} not significantly better than constant."
            )
        share = self._analysis.commonest_share
        if self._column.metric is ERROR and (is_lopsided(share) or (weak and weak == models)):
            why = "no model is shown to beat constant"
            if is_lopsided(share):
                why = f"one class is {percent(share)} of the rows"
            other = "auc" if self.ranked[0].record.task == "binary" else "balanced_error"
            warnings.append(
                f"{why}, so the error rate says little here. Use --metric {other} or "
                "--metric log_loss: with `compare` to score these runs again, or with `train` to "
                "stop on it too."
            )
        return warnings

    def _named(self, cells: Sequence[Cell]) -> str:
        return _with_and([self._names[cell] for cell in cells])

    def _named_with_verb(self, cells: Sequence[Cell]) -> str:
        return f"{self._named(cells)} {'is' if len(cells) == 1 else 'are'}"

    def _size(self, number: float) -> str:
        """As in the table, unless that would round it to nothing."""
        text = self._digits.value(number)
        if number and not float(text.replace(",", "")):
            return np.format_float_positional(number, precision=1, fractional=False)
        return text


def _with_and(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _few_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
