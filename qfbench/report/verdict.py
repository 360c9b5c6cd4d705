"""What a comparison comes to on each data set: one sentence, one table, and the next command."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from qfbench.core.record import (
    BEST,
    SAMPLE_SUFFIX,
    StoredRun,
    best_of_each_protocol,
    by_validation,
    present_runs,
    read_runs,
)
from qfbench.core.wording import format_megabytes, format_seconds, listed, percent
from qfbench.report.grid import STATUS_WORDS, Cell, DatasetColumn
from qfbench.report.paper import read_published
from qfbench.report.selection import Selection
from qfbench.report.statistics.bootstrap import ENOUGH_SEEDS, LEVEL
from qfbench.report.statistics.comparison import Comparison, lacking_seeds
from qfbench.report.statistics.leaderboard import judged
from qfbench.report.tables.layout import (
    NO_VALUE,
    DisplayTable,
    Heading,
    Note,
    TableEntry,
    score_format,
)
from qfbench.report.tables.results import UNTESTED, CellWriter, time_limits
from qfbench.task.metrics import ERROR, is_lopsided

_MOST_COMMANDS = 3  # more data sets share one
_TIED = Note("~", "Statistically tied with the best. A gap without a mark is real.")


@dataclass(frozen=True)
class Verdict:
    """All is plain text, for the formats to escape."""

    column: DatasetColumn
    ranked: dict[Cell, str]  # the cells with a score and their names, the best first
    summary: str
    table: DisplayTable
    costs: list[str]  # for the JSON: a sentence for each of `ranked`
    warnings: list[str]
    next_step: str = ""  # what `command` does
    command: str = ""


def is_whole(said: Sequence[Verdict]) -> bool:
    """Whether these take the place of the three tables, as they do for a single data set."""
    return len({one.column.dataset for one in said}) == 1


def verdicts(comparison: Comparison, results_dir: Path, selection: Selection) -> list[Verdict]:
    """One for each column. A mark is explained where it first appears."""
    said, explained = [], dict[str, Note]()
    for column in comparison.grid.columns:
        said.append(_VerdictWriter(comparison, column).verdict(frozenset(explained.values())))
        explained |= {note.mark: note for note in said[-1].table.notes}
    of_paper = read_published().splits  # nobody ships a model of those, or of a sample
    own = [
        index
        for index, one in enumerate(said)
        if one.ranked and one.column.origin != "sample"
        if one.column.origin == "imported" or one.column.dataset not in of_paper
    ]
    if len(own) > _MOST_COMMANDS:
        text = "Next, train a data set's best model on all rows:"
        said[-1] = replace(said[-1], next_step=text, command=f"qfbench refit DATASET/{BEST}")
    elif own:
        stored = read_runs(results_dir)[0]
        for index in own:
            said[index] = _with_refit(said[index], stored, selection)
    return said


def _with_refit(verdict: Verdict, stored: list[StoredRun], selection: Selection) -> Verdict:
    """For the verdict's best run on validation. It is `DATASET/best` if `find_run` would agree."""
    cells = {run.folder: cell for cell in verdict.ranked for run in cell.scored}
    dataset = verdict.column.dataset
    stored = [run for run in stored if run.record.dataset == dataset]
    present = {run.folder for run in present_runs(stored, selection.fingerprints)}
    ranked = by_validation(run for cell in verdict.ranked for run in cell.scored)
    if not ranked or (run := ranked[0][0]).folder not in present or cells[run.folder].is_constant:
        return verdict
    is_best = [one.folder for one in best_of_each_protocol(stored)] == [run.folder]
    is_best &= all(one.record.label != BEST for one in stored)
    cell, leader = cells[run.folder], next(iter(verdict.ranked))
    why = "" if cell.loss == leader.loss else ", which is best on validation,"
    name = shlex.quote(f"{dataset}/{BEST}" if is_best else run.record.id)
    text = f"Next, train {verdict.ranked[cell]}{why} on all rows:"
    return replace(verdict, next_step=text, command=f"qfbench refit {name}")


class _VerdictWriter:
    def __init__(self, comparison: Comparison, column: DatasetColumn) -> None:
        self._comparison, self._column, self._gaps = comparison, column, comparison.gaps
        self._analysis = comparison.analyses[column.protocol]
        self._names = {cell: row.name for row, cell in comparison.grid.down(column).items()}
        self._cells = sorted(self._names, key=lambda cell: (cell.loss, cell.record.setup))
        self._ranked = [cell for cell in self._cells if cell.scored]
        self._judged, self._marks = judged(self._ranked), CellWriter(self._ranked)
        self._digits = score_format(column.metric, (cell.loss for cell in self._ranked))

    def verdict(self, explained: frozenset[Note]) -> Verdict:
        column, ranked = self._column, {cell: self._names[cell] for cell in self._ranked}
        where = column.name
        if column.origin == "sample":
            whole = column.dataset.removesuffix(SAMPLE_SUFFIX)
            where = f"a sample of {whole}{where.removeprefix(column.dataset)}"
        if column.protocol.folds and column.protocol.folds_text not in column.name:
            where += f", over {column.protocol.folds_text}"
        headings = [Heading("model", numeric=False), Heading("score")]
        headings += [Heading(f"{1 - LEVEL:.0%} interval"), Heading("gap", notes=self._few_seeds())]
        headings += map(Heading, ("time", "memory", "size"))
        rows = list(map(self._row, self._cells))
        table = DisplayTable(column.name, headings, rows, "", self._remarks(), explained=explained)
        costs = [f"{name} {self._costs(cell)}." for cell, name in ranked.items()]
        summary = f"On {where}, {self._finding()}."
        return Verdict(column, ranked, summary, table, costs, self._warnings())

    def _finding(self) -> str:
        if not self._ranked:
            return "no model has a score"
        best, metric = self._ranked[0], self._column.metric
        score = self._digits.value(metric.as_loss(best.loss))
        if len(self._judged) == 1:
            rivals = "has a score" if len(self._ranked) == 1 else "can be judged yet"
            return f"{self._names[best]} scores {score} by {metric.label}; no other model {rivals}"
        behind = [cell for cell in self._judged if not self._gaps[cell].is_best]
        leaders = [cell for cell in self._judged if cell not in behind]
        verb = "has" if len(leaders) == 1 else "share"
        text = f"{self._named(leaders)} {verb} the best {metric.label}, {score}"
        if tied := [cell for cell in behind if self._gaps[cell].is_tied]:
            them = "it" if len(leaders) == 1 else "them"
            return f"{text}, but {self._named_with_verb(tied)} statistically tied with {them}"
        if not behind:
            return text
        if self._gaps[behind[0]].is_tied is None:
            return f"{text}, but the lead over {self._names[behind[0]]} is not tested"
        return f"{text}, clear of the runner-up, {self._names[behind[0]]}"

    def _row(self, cell: Cell) -> list[TableEntry]:
        name = TableEntry(self._names[cell])
        if (score := cell.mean("test")) is None:
            return [name, TableEntry(STATUS_WORDS[cell.status], tone="failure"), *[NO_VALUE] * 5]
        notes = [note for note in self._marks.run_notes(cell, "test") if note.mark != "t"]
        interval, seconds = self._comparison.interval(cell), cell.mean("train_seconds")
        memory, size = cell.mean("peak_memory_mb"), cell.mean("model_size_mb")
        machine = self._marks.machine_notes(cell, "train_seconds")
        return [
            replace(name, notes=(*[self._time_note()] * cell.stopped_by_time, *notes)),
            TableEntry(self._short(score, 3)),
            TableEntry("\N{EN DASH}".join(map(self._short, interval))) if interval else NO_VALUE,
            self._gap(cell),
            NO_VALUE if seconds is None else TableEntry(format_seconds(seconds), notes=machine),
            TableEntry(format_megabytes(memory)) if memory else NO_VALUE,
            TableEntry(_file_size(size)) if size else NO_VALUE,
        ]

    def _short(self, number: float, decimals: int = 2) -> str:
        """As 2.35e9 where the full figure is too long, so that the table fits 80 columns."""
        text = self._digits.value(number)
        if not number or len(text) <= len("0.001234" if number < 1 else "100,000"):
            return text
        return np.format_float_scientific(number, decimals, False, exp_digits=1).replace("+", "")

    def _gap(self, cell: Cell) -> TableEntry:
        """A score in the target's units has any size, so its gap is a share of the best."""
        gap, metric, best = self._gaps[cell], self._column.metric, self._ranked[0].loss
        if not gap.size or cell not in self._judged:
            return TableEntry("best") if gap.is_best else NO_VALUE
        text = self._digits.difference(metric.as_loss(gap.size))
        if metric.decimals is None and best > 0 and (share := gap.size / best) < np.inf:
            text = f"{share:+.1%}" if share < 0.9995 else f"{1 + share:.3g}x"
        notes = {True: (_TIED,), False: (), None: (UNTESTED,)}[gap.is_tied]
        return TableEntry(text, notes=notes)

    def _time_note(self) -> Note:
        limits = time_limits(self._comparison.grid, self._column)
        each = "; ".join(f"{limit} for {listed(names)}" for limit, names in limits.items())
        limit = f" of {next(iter(limits)) if len(limits) == 1 else each}" if limits else ""
        cure = "--budget" if any(cell.is_cut_by_budget for cell in self._ranked) else "limit"
        return Note("t", f"Cut short by a time limit{limit}. A larger {cure} may help.")

    def _few_seeds(self) -> tuple[Note, ...]:
        if len(self._judged) < 2 or not (few := lacking_seeds(self._judged)):
            return ()
        tried = {run.record.seed for cell in few for run in cell.runs}
        n_more = ENOUGH_SEEDS - min(len(cell.seeds) for cell in few)
        flags = islice((f"--seed {seed}" for seed in count() if seed not in tried), n_more)
        return (
            Note("f", f"Compares these fits, not the methods. For those, add {' '.join(flags)}."),
        )

    def _remarks(self) -> list[str]:
        column, cells = self._column, self._comparison.grid.down(self._column)
        remarks = [row.legend for row in cells if row.legend]
        if self._marks.usual_seeds > 1:
            remarks.append(f"Means of {self._marks.usual_seeds} seeds.")
        if column.stopped_on is not column.metric:
            remarks.append(f"Early stopping used {column.stopped_on.label}.")
        if any(cell.record.weighted for cell in self._ranked):
            remarks.append("The rows are weighted.")
        if len({hardware for cell in self._ranked for hardware in cell.hardware}) > 1:
            remarks += self._marks.hardware_remarks()
        peaks = {row.name: cell.mean("peak_gpu_memory_mb") for row, cell in cells.items()}
        if on_gpu := [f"{name} {format_megabytes(peak)}" for name, peak in peaks.items() if peak]:
            remarks.append(f"Peak GPU memory: {', '.join(on_gpu)}.")
        return remarks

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
            parts.append(f"takes {_file_size(size)} on disk")
        return _with_and(parts) if parts else "has no measured costs"

    def _warnings(self) -> list[str]:
        models = [cell for cell in self._ranked if not (cell.is_constant or cell.is_too_early)]
        floor = next((cell.loss for cell in self._ranked if cell.is_constant), np.inf)
        weak = [
            one for one in models if one.loss >= floor or self._gaps[one].beats_constant is False
        ]
        warnings = []
        if names := dict.fromkeys(name for cell in self._ranked for name in cell.record.giveaways):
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
            other = "auc" if self._ranked[0].record.task == "binary" else "balanced_error"
            warnings.append(
                f"{why}, so the error rate says little. Use --metric {other} or --metric log_loss, "
                "with `compare` or `train`."
            )
        return warnings

    def _named(self, cells: Sequence[Cell]) -> str:
        return _with_and([self._names[cell] for cell in cells])

    def _named_with_verb(self, cells: Sequence[Cell]) -> str:
        return f"{self._named(cells)} {'is' if len(cells) == 1 else 'are'}"


def _with_and(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _file_size(mb: float) -> str:
    return f"{_few_digits(mb)} MB" if 1024 * mb >= 999.5 else f"{_few_digits(1024 * mb)} kB"


def _few_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
