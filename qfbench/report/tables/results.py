"""The tables of our own runs: accuracy, costs, the leaderboard, single runs and environments."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from qfbench.core.record import Record, StoredRun
from qfbench.core.wording import counted, format_seconds, listed
from qfbench.report.grid import (
    STATUS_WORDS,
    Cell,
    DatasetColumn,
    Grid,
    Measure,
    hardware_of,
    is_too_early,
    unique_prefix_length,
)
from qfbench.report.statistics.bootstrap import ENOUGH_SEEDS, LEVEL
from qfbench.report.statistics.comparison import Comparison
from qfbench.report.statistics.leaderboard import MEAN_ELO, Leaderboard
from qfbench.report.tables.layout import (
    NO_VALUE,
    WHOLE,
    DisplayTable,
    Heading,
    Note,
    NumberFormat,
    TableEntry,
    score_format,
)

#: What each choice of `--table` shows.
TABLES: dict[str, tuple[Measure, ...]] = {
    "accuracy": ("test",),
    "memory": ("peak_memory_mb", "peak_gpu_memory_mb"),
    "time": ("train_seconds",),
}
_COSTS: dict[Measure, tuple[str, str]] = {  # title and caption
    "peak_memory_mb": ("Peak memory", "MB, of the whole run."),
    "peak_gpu_memory_mb": ("Peak GPU memory", "MB, as PyTorch counts it."),
    "train_seconds": ("Training time", "Seconds."),
}
_MODEL = Heading("model", numeric=False)
_SHORTEST_ID = 8

UNTESTED = Note("?", "Not tested against the best, as the stored predictions do not allow it.")
_STOPPED = Note("t", "Stopped near its time limit, and scored at its best until then.")
_CAPPED = Note("c", "Still improving at its last step: raise max_steps, n_estimators or epochs.")
_TOO_EARLY = Note("early", "Cut before its learning curve flattened: not judged unless it leads.")
_REFITTED = Note("r", "Refitted: it also learned from the validation rows.")
_DETERMINISTIC = Note("d", "Deterministic: every seed gave the same score.")
_SHARED = Note("s", "Shared the machine with other runs.")


class CellWriter:
    """Knows what is usual among a table's cells, and so what to point out beside each figure."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = [cell for cell in cells if cell.scored]
        seeds = Counter(cell.n_tried_seeds for cell in self._cells)
        self.usual_seeds = max(seeds, key=lambda number: (seeds[number], number), default=1)
        used = Counter(hardware_of(run.record) for cell in self._cells for run in cell.scored)
        self._hardware = sorted(used, key=lambda hardware: (-used[hardware], hardware))

    def entry(
        self, cell: Cell, measure: Measure, digits: NumberFormat, *notes: Note, best: bool = False
    ) -> TableEntry:
        """The mean and spread over a cell's runs, or the way in which they all failed."""
        if not cell.scored:
            return TableEntry(STATUS_WORDS[cell.status], tone="failure")
        if (mean := cell.mean(measure)) is None:
            return NO_VALUE
        spread = digits.spread(cell.std(measure))
        if measure == "test" and cell.is_deterministic and not cell.protocol.folds:
            spread = ""
        notes += self.machine_notes(cell, measure) + self.run_notes(cell, measure)
        return TableEntry(digits.value(mean), spread, notes, "best" if best else "plain")

    def averaging(self) -> str:
        """How the figures were averaged, as the end of a caption."""
        if all(len(cell.runs) == 1 for cell in self._cells):
            return "One seed."
        if any(cell.protocol.folds for cell in self._cells):
            if self.usual_seeds == 1:
                return "One seed. Mean ± standard deviation over the folds."
            return f"Mean ± standard deviation over the folds and {self.usual_seeds} seeds."
        if self.usual_seeds == 1:
            return "One seed, or mean ± standard deviation where there are more."
        return f"Mean ± standard deviation over {counted(self.usual_seeds, 'seed')}."

    def hardware_remarks(self) -> list[str]:
        if len(self._hardware) < 2:
            return [f"Measured on {hardware}." for hardware in self._hardware]
        return [f"Hardware differs, so not all figures compare. Unmarked: {self._hardware[0]}."]

    def machine_notes(self, cell: Cell, measure: Measure) -> tuple[Note, ...]:
        """Hardware is marked on costs, and a shared machine on times alone."""
        notes = []
        if measure != "test" and cell.hardware != self._hardware[:1]:
            for index in sorted(map(self._hardware.index, cell.hardware)):
                lap, place = divmod(index, len(ascii_uppercase))  # A to Z, then A1 and so on
                notes.append(
                    Note(f"{ascii_uppercase[place]}{lap or ''}", f"{self._hardware[index]}.")
                )
        if measure == "train_seconds" and cell.shared:
            notes.append(_SHARED)
        return tuple(notes)

    def run_notes(self, cell: Cell, measure: Measure) -> tuple[Note, ...]:
        """How its runs were trained, and how many seeds they have."""
        notes = [_DETERMINISTIC] * (measure == "test" and cell.is_deterministic)
        notes += _training_notes(cell.scored)
        n_seeds, n_tried = len(cell.seeds), cell.n_tried_seeds
        if cell.failed_seeds:
            text = f"Only {n_seeds} of {n_tried} seeds gave a score. --runs says why."
            notes.append(Note(f"{n_seeds}/{n_tried}", text))
        elif n_seeds != self.usual_seeds:
            notes.append(Note(f"n={n_seeds}", f"From {counted(n_seeds, 'seed')}."))
        return tuple(notes)


def result_tables(comparison: Comparison, only: str | None = None) -> list[DisplayTable]:
    """Accuracy, memory and time, or `only` one of those."""
    grid, writer = comparison.grid, CellWriter(comparison.grid.cells.values())
    has_gpu = any(cell.mean("peak_gpu_memory_mb") is not None for _, _, cell in grid)
    return [
        _accuracy_table(comparison, writer) if one == "test" else _cost_table(grid, writer, one)
        for name in ([only] if only else TABLES)
        for one in TABLES[name]
        if grid.cells and (has_gpu or one != "peak_gpu_memory_mb")
    ]


def _accuracy_table(comparison: Comparison, writer: CellWriter) -> DisplayTable:
    grid, ranks = comparison.grid, comparison.ranking.mean_ranks
    entries, notes_of_ties = {}, {True: [_tie_note(comparison)], False: [], None: [UNTESTED]}
    for column in grid.columns:
        cells = grid.down(column).values()
        digits = score_format(column.metric, (cell.loss for cell in cells))
        for cell in cells:
            gap = comparison.gaps[cell]
            notes = notes_of_ties[gap.is_tied] if gap.size and not cell.is_too_early else []
            entries[cell] = writer.entry(cell, "test", digits, *notes, best=bool(gap.is_best))
    headings = [_MODEL, *(Heading(column.name, column.metric.label) for column in grid.columns)]
    rows = _rows(grid, entries)
    if ranks:
        headings.append(Heading("mean", "rank"))
        for model, row in zip(grid.rows, rows, strict=True):
            row.append(_figure(ranks.get(model), NumberFormat(2)))

    higher = sorted({one.metric.label for one in grid.columns if one.metric.higher_is_better})
    better = f"higher is better for {listed(higher)}, else lower" if higher else "lower is better"
    caption = f"On the test split; {better}. {writer.averaging()}"
    remarks = _rank_remarks(comparison) + _legends(grid) + _protocol_remarks(grid)
    if few := {one.name for _, one, cell in grid if comparison.gaps[cell].of_methods is False}:
        remarks.append(
            f"On {listed(sorted(few))}, the marks compare these fitted models and not the methods. "
            f"That takes {ENOUGH_SEEDS} seeds of each model: add them with `train --seed`."
        )
    if any(column.name.startswith(f"{column.dataset}@") for column in grid.columns):
        remarks.append("NAME@FINGERPRINT: the data under one name changed between runs.")
    if samples := [column.name for column in grid.columns if column.origin == "sample"]:
        remarks.append(f"Scored on samples, not on the full data sets: {listed(samples)}.")
    return DisplayTable("Accuracy", headings, rows, caption, remarks)


def _cost_table(grid: Grid, writer: CellWriter, cost: Measure) -> DisplayTable:
    entries = {}
    for column in grid.columns:
        cells = grid.down(column).values()
        means = {cell: mean for cell in cells if (mean := cell.mean(cost)) is not None}
        digits = WHOLE
        if cost == "train_seconds" and means and min(means.values()) < 100:
            digits = NumberFormat(1 if max(means.values()) >= 10 else 2)
        # That the constant predictor is the cheapest, or a run that barely began, says nothing.
        rivals = {one: means[one] for one in means if not (one.is_constant or one.is_too_early)}
        for cell in cells:
            best = len(rivals) > 1 and rivals.get(cell) == min(rivals.values())
            entries[cell] = writer.entry(cell, cost, digits, best=best)
    title, unit = _COSTS[cost]
    headings = [_MODEL, *(Heading(column.name) for column in grid.columns)]
    caption = f"{unit} {writer.averaging()}"
    return DisplayTable(title, headings, _rows(grid, entries), caption, writer.hardware_remarks())


def _rows(grid: Grid, entries: dict[Cell, TableEntry]) -> list[list[TableEntry]]:
    rows = []
    for row in grid.rows:
        cells = [grid.cells.get((row, column)) for column in grid.columns]
        rows.append([TableEntry(row.name), *(entries[one] if one else NO_VALUE for one in cells)])
    return rows


def _tie_note(comparison: Comparison) -> Note:
    grid, analyses, units = comparison.grid, comparison.analyses, []
    for kind, words in ("groups", "whole groups"), ("time", "blocks of time"):
        if names := [one.name for one in grid.columns if analyses[one.protocol].units == kind]:
            units.append(f"{words} on {listed(names)}")
    rows = f"test rows ({'; '.join(units)})" if units else "test rows"
    tie = "Statistically tied with the best, which does not show that they are equal."
    test = f"a paired bootstrap over {rows}, at the {LEVEL:.0%} level"
    correction = "corrected for all pairs of models on a data set"
    return Note("~", f"{tie} The test is {test}, {correction}.")


def _rank_remarks(comparison: Comparison) -> list[str]:
    grid, ranked, ranks = comparison.grid, comparison.ranking.columns, comparison.ranking.mean_ranks
    sentences = []
    if ranked and (names := [column.name for column in grid.columns if column not in ranked]):
        n_datasets = len({one.dataset for one in grid.columns})
        reason = " or to count each data set once" if n_datasets < len(grid.columns) else ""
        sentences.append(f"Mean rank leaves out {listed(names)}, for lack of results{reason}.")
    if ranked and len(ranks) < len(grid.rows):
        sentences.append("A model has no rank unless it can be judged on every ranked data set.")
    if any(not grid.cells[row, column].scored for row in ranks for column in ranked):
        sentences.append("A failure ranks last.")
    return [" ".join(sentences)] if sentences else []


def _legends(grid: Grid) -> list[str]:
    return [row.legend for row in grid.rows if row.legend]


def _protocol_remarks(grid: Grid) -> list[str]:
    """For each column that is not scored as in the paper, how it is."""
    remarks = []
    for column in grid.columns:
        facts = [column.protocol.folds_text] if column.protocol.folds else []
        if column.stopped_on is not column.metric:
            stopped_on = column.stopped_on.label
            facts.append(f"scored by {column.metric.label}, after early stopping on {stopped_on}")
        if any(cell.record.weighted for cell in grid.down(column).values()):
            facts.append("weighted rows")
        for limit, names in time_limits(grid, column).items():
            facts.append(f"a time limit of {limit} cut {listed(names)} short")
        if facts:
            remarks.append(f"{column.name}: {'; '.join(facts)}.")
    return remarks


def time_limits(grid: Grid, column: DatasetColumn) -> dict[str, list[str]]:
    """The models that each limit cut short. Those that a budget set count as one range."""
    cut = {row.name: cell for row, cell in grid.down(column).items() if cell.cut_at}
    of_budget = [limit for cell in cut.values() if cell.is_cut_by_budget for limit in cell.cut_at]
    names = defaultdict(list)
    for name, cell in sorted(cut.items(), key=lambda item: item[1].cut_at):
        limits = of_budget if cell.is_cut_by_budget else cell.cut_at
        ends = dict.fromkeys(map(format_seconds, (min(limits), max(limits))))
        names[" to ".join(ends)].append(name)
    return names


def leaderboard_table(board: Leaderboard, grid: Grid) -> DisplayTable:
    headings = [_MODEL, Heading("Elo"), Heading("interval", f"{1 - LEVEL:.0%}")]
    headings += [Heading("mean", "rank"), Heading("win", "rate"), Heading("failed", "data sets")]
    headings += [Heading("out of time", "data sets"), Heading("training", "median s")]
    top = board.entries[0].elo
    rows = [
        [
            TableEntry(one.row.name),
            TableEntry(f"{one.elo:.0f}", tone="best" if top - one.elo < 1e-6 else "plain"),
            TableEntry(f"{one.elo_low:.0f} to {one.elo_high:.0f}"),
            TableEntry(f"{one.mean_rank:.2f}"),
            TableEntry(f"{one.win_rate:.0%}"),
            TableEntry(str(one.n_failed), tone="failure" if one.n_failed else "quiet"),
            TableEntry(
                str(n_stopped := one.n_stopped_by_time), tone="plain" if n_stopped else "quiet"
            ),
            _figure(one.median_seconds, NumberFormat(1)),
        ]
        for one in board.entries
    ]
    caption = (
        f"Over {len(board.columns)} data sets, by their test scores. The mean Elo is "
        f"{MEAN_ELO:.0f}, and a lead of 400 means odds of ten to one. The intervals are from "
        "resampling the data sets. A failed run loses, and one that ran out of time is scored at "
        "its best until then."
    )
    remarks = _legends(grid) + unranked(board, grid)
    if refitted := dict.fromkeys(row.name for row, _, cell in grid if cell.record.refit):
        remarks.append(f"Refitted with the validation rows: {listed(refitted)}.")
    return DisplayTable("Leaderboard", headings, rows, caption, remarks)


def unranked(board: Leaderboard, grid: Grid) -> list[str]:
    """A sentence on the models that the leaderboard leaves out, and one on the data sets."""
    sentences, ranked = [], {entry.row for entry in board.entries}
    if names := listed(row.name for row in grid.rows if row not in ranked):
        sentences.append(f"Not ranked, as not run or stopped too early on a data set: {names}.")
    if names := listed(column.name for column in grid.columns if column not in board.columns):
        sentences.append(f"Left out, for lack of results or to count a data set once: {names}.")
    return sentences


def runs_table(grid: Grid) -> DisplayTable:
    """Every run, whatever its status, with the message of each that has one as a remark."""
    runs = [(row, column, run) for row, column, cell in grid for run in cell.runs]
    short = unique_prefix_length((run.record.id for _, _, run in runs), _SHORTEST_ID)
    digits = {
        column: score_format(column.metric, (cell.loss for cell in grid.down(column).values()))
        for column in grid.columns
    }
    has_folds = any(column.protocol.folds for column in grid.columns)
    headings = [Heading(text, numeric=False) for text in ("run", "data set", "model")]
    headings += [Heading("seed"), Heading("fold")] if has_folds else [Heading("seed")]
    headings += [Heading("status", numeric=False), *map(Heading, ("test", "MB", "seconds"))]
    rows, remarks = [], _legends(grid) + _protocol_remarks(grid)
    for row, column, run in runs:
        record = run.record
        names = [record.id[:short], column.name, row.name, str(record.seed)]
        if has_folds:
            names.append("-" if record.fold is None else str(record.fold))
        is_ok, shared = record.status == "ok", [_SHARED] if record.environment.shared else []
        outcome = [
            TableEntry(STATUS_WORDS[record.status], tone="plain" if is_ok else "failure"),
            _figure(record.test if is_ok else None, digits[column], *_training_notes([run])),
            _figure(record.peak_memory_mb, WHOLE),
            _figure(record.train_seconds, NumberFormat(1), *shared),
        ]
        rows.append([*map(TableEntry, names), *outcome])
        if record.message:
            remarks.append(f"{record.id[:short]}: {record.message}")
    statuses = Counter(STATUS_WORDS[run.record.status] for _, _, run in runs)
    tally = ", ".join(f"{number:,} {word}" for word, number in statuses.most_common())
    return DisplayTable("Runs", headings, rows, f"{counted(len(runs), 'run')}: {tally}.", remarks)


def environment_table(records: Sequence[Record]) -> DisplayTable:
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for record in records:
        where = record.environment
        groups[hardware_of(record), where.system, where.python, where.qfbench].append(record)
    names = ("hardware", "system", "Python", "qfbench", "libraries", "forest kernel", "memory from")
    headings = [Heading("runs"), *(Heading(name, numeric=False) for name in names)]
    rows = []
    for shared, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        libraries = {" ".join(pair) for one in group for pair in one.environment.libraries.items()}
        kernels = {one.environment.kernel for one in group if one.environment.kernel}
        methods = {one.memory_method for one in group if one.memory_method}
        lists = [", ".join(sorted(texts)) for texts in (libraries, kernels, methods)]
        texts = [f"{len(group):,}", *shared, *lists]
        rows.append([TableEntry(text) if text else NO_VALUE for text in texts])
    return DisplayTable("Environment", headings, rows)


def _training_notes(runs: Sequence[StoredRun]) -> list[Note]:
    notes = [_STOPPED] * any(run.record.stopped_by_time for run in runs)
    notes += [_CAPPED] * any(run.record.stopped_by_cap for run in runs)
    notes += [_TOO_EARLY] * any(map(is_too_early, runs))
    return notes + [_REFITTED] * any(run.record.refit for run in runs)


def _figure(number: float | None, digits: NumberFormat, *notes: Note) -> TableEntry:
    return NO_VALUE if number is None else TableEntry(digits.value(number), notes=notes)
