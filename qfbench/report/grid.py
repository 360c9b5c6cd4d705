"""Runs laid out as the tables show them: models down, data sets across."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple, get_args

from qfbench.core.record import Record, Status, StoredRun, model_size_mb
from qfbench.core.wording import counted, listed
from qfbench.task.metrics import Metric, metric_named

# MERGED wording:
# Small pieces of text that tables, figures and the page share.

STATUS_WORDS = {status: status for status in get_args(Status)} | {"out_of_memory": "OOM"}


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which no format can hold in a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def which_is_better(metrics: Iterable[Metric]) -> str:
    higher = sorted({metric.label for metric in metrics if metric.higher_is_better})
    return f"higher is better for {listed(higher)}, else lower" if higher else "lower is better"


def unique_prefix_length(hashes: Iterable[str], shortest: int) -> int:
    """How many leading characters keep these hashes apart."""
    every, length = set(hashes), shortest
    while len({one[:length] for one in every}) < len(every):
        length += 1
    return length


# MERGED cells:
# A cell of the tables: the runs of one setup, which differ in nothing but seed and fold.

Measure = Literal[
    "test",
    "valid",
    "peak_memory_mb",
    "peak_gpu_memory_mb",
    "train_seconds",
    "predict_seconds",
    "model_size_mb",
]


class SeedSummary(NamedTuple):
    """Mean and sample standard deviation over runs. One run has no deviation."""

    mean: float
    std: float | None


class Contest(NamedTuple):
    """What runs must share to be set against each other."""

    dataset: str
    fingerprint: str
    stopped_on: str
    folds: int  # 0 for the data set's own splits
    rolling: str  # as in the record, or ""
    official: int = 0  # as in the record, or 0

    @property
    def n_repeats(self) -> int:
        return self.folds // self.official if self.official else 1

    @property
    def folds_text(self) -> str:
        if self.official:
            repeats = f", {self.n_repeats} times" if self.n_repeats > 1 else ""
            return counted(self.official, "official fold") + repeats
        return f"{self.folds} rolling folds" if self.rolling else f"{self.folds} folds"


def contest_of(run: StoredRun) -> Contest:
    record = run.record
    folds = record.folds or 0, record.rolling or "", record.official or 0
    return Contest(record.dataset, record.fingerprint, run.stopped_on, *folds)


class Hardware(NamedTuple):
    cpu: str
    threads: int
    device: str

    def __str__(self) -> str:
        text = f"{self.cpu}, {counted(self.threads, 'thread')}"
        return text if self.device == "cpu" else f"{text}, {self.device}"


def hardware_of(record: Record) -> Hardware:
    """What a run computed on. A GPU that it did not use is no part of that."""
    where = record.environment
    device = "cpu" if where.device == "cpu" else where.gpu or where.device
    return Hardware(where.cpu, where.threads, device)


@dataclass(frozen=True, eq=False)
class Cell:
    """`runs` are in order of seed and fold. A seed counts only if all its folds have a score."""

    runs: list[StoredRun]

    @cached_property
    def seeds(self) -> list[int]:
        """Those that count."""
        n_ok = Counter(run.record.seed for run in self.runs if run.record.status == "ok")
        return [seed for seed, count in n_ok.items() if count >= (self.runs[0].record.folds or 1)]

    @cached_property
    def failed_seeds(self) -> list[int]:
        return sorted({run.record.seed for run in self.runs}.difference(self.seeds))

    @property
    def n_tried_seeds(self) -> int:
        return len(self.seeds) + len(self.failed_seeds)

    @cached_property
    def scored(self) -> list[StoredRun]:
        return [run for run in self.runs if run.record.seed in self.seeds]

    @property
    def contest(self) -> Contest:
        return contest_of(self.first)

    @property
    def is_constant(self) -> bool:
        return self.record.model == "constant"

    @property
    def first(self) -> StoredRun:
        """The run that stands for all seeds: a scored one if there is any."""
        return (self.scored or self.runs)[0]

    @property
    def record(self) -> Record:
        return self.first.record

    @property
    def status(self) -> Status:
        """`ok` if any seed has a score, else the commonest failure. Folds yet to run are none."""
        if self.scored:
            return "ok"
        counts = Counter(run.record.status for run in self.runs if run.record.status != "ok")
        counts["interrupted"] = 0  # only if there is no other
        return max(counts, key=counts.__getitem__)

    @property
    def metric(self) -> Metric:
        return metric_named(self.record.metric)

    @cached_property
    def loss(self) -> float:
        """The mean test score, signed so that lower is better. Infinite where there is none."""
        summary = self.summary("test")
        return self.metric.as_loss(summary.mean) if summary else math.inf

    @property
    def stopped_by_time(self) -> bool:
        return any(run.record.stopped_by_time for run in self.scored)

    @property
    def stopped_by_cap(self) -> bool:
        return any(run.record.stopped_by_cap for run in self.scored)

    @property
    def shared(self) -> bool:
        return any(run.record.environment.shared for run in self.scored)

    @property
    def model_size_mb(self) -> float | None:
        """A record from before sizes were noted has it measured now."""
        summary = self.summary("model_size_mb")
        return summary.mean if summary else model_size_mb(self.first.folder)

    @cached_property
    def hardware(self) -> list[Hardware]:
        return sorted({hardware_of(run.record) for run in self.scored})

    def summary(self, measure: Measure) -> SeedSummary | None:
        values = [
            value for run in self.scored if (value := getattr(run.record, measure)) is not None
        ]
        if not values:
            return None
        # Dividing first, and hypot, keep the huge score of a diverged run from overflowing.
        mean = math.fsum(value / len(values) for value in values)
        if len(values) == 1:
            return SeedSummary(mean, None)
        if min(values) == max(values):
            return SeedSummary(values[0], 0.0)
        distance = math.hypot(*(value - mean for value in values))
        return SeedSummary(mean, distance / math.sqrt(len(values) - 1))


def group_into_cells(runs: Iterable[StoredRun]) -> list[Cell]:
    groups: dict[tuple[Contest, str, str], list[StoredRun]] = defaultdict(list)
    for run in runs:
        groups[contest_of(run), run.record.label, run.record.setup].append(run)
    return [
        Cell(sorted(group, key=lambda run: (run.record.seed, run.record.fold)))
        for group in groups.values()
    ]


# MERGED variants:
# Tells apart the setups that were run under one label.
#
# A label makes one row as long as no data set has two setups of it, whatever it sets for each data
# set. Otherwise it makes one row for each combination of the settings in which those setups differ.

#: Settings as (name, value) pairs of text, in order of name.
Variant = tuple[tuple[str, str], ...]
#: A setting's name, and its value as text in each cell that has it.
_Setting = tuple[str, dict[Cell, str]]

_SHORT_HASH = 8
_DEFAULT = "default"
# Resolved parameters that follow the seed or the machine, and so are no part of a setup.
_INCIDENTAL = ("seed", "random_state", "thread", "n_jobs", "device")


def setting_text(value: object) -> str:
    """A value as a config would spell it."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def describe(variant: Variant) -> str:
    return ", ".join(f"{name}={value}" for name, value in variant)


def variants_of(cells: Sequence[Cell]) -> dict[Cell, Variant]:
    """For the cells of one label, the settings that decide each one's row."""
    # Another model, or another revision of it, is another row even on another data set.
    settings = []
    if len({cell.record.model for cell in cells}) > 1:
        settings.append(_field(cells, "model"))
    if any(
        one.record.model == other.record.model and one.record.revision != other.record.revision
        for one, other in combinations(cells, 2)
    ):
        settings.append(_field(cells, "revision"))
    # Two cells in one column need two rows. Add settings, the most telling kind first, until
    # each such pair differs in one.
    data = {cell: cell.contest for cell in cells}
    pairs = [(one, other) for one, other in combinations(cells, 2) if data[one] == data[other]]
    for candidates in (_set_by_user, _resolved_params, _setup_hash):
        pairs = [pair for pair in pairs if not any(_differs(one, pair) for one in settings)]
        if pairs:
            settings += [one for one in candidates(cells) if any(_differs(one, p) for p in pairs)]
    return {
        cell: tuple(sorted({(name, values.get(cell, _DEFAULT)) for name, values in settings}))
        for cell in cells
    }


def _differs(setting: _Setting, pair: tuple[Cell, Cell]) -> bool:
    values = setting[1]
    return pair[0] in values and pair[1] in values and values[pair[0]] != values[pair[1]]


def _field(cells: Sequence[Cell], name: str) -> _Setting:
    return name, {cell: str(getattr(cell.record, name)) for cell in cells}


def _set_by_user(cells: Sequence[Cell]) -> list[_Setting]:
    """A default is spelt out only where it was the same in all runs."""
    settings = [_field(cells, "encoding")]
    for name in {name for cell in cells for name in cell.record.overrides}:
        chosen = _texts(cells, name, "overrides")
        usual = set(_texts([cell for cell in cells if cell not in chosen], name, "params").values())
        default = usual.pop() if len(usual) == 1 else _DEFAULT
        settings.append((name, {cell: chosen.get(cell, default) for cell in cells}))
    return settings


def _resolved_params(cells: Sequence[Cell]) -> list[_Setting]:
    """For setups that differ in a default, as they may between two releases."""
    names = {name for cell in cells for name in cell.record.params}
    return [
        (name, _texts(cells, name, "params"))
        for name in names
        if not any(word in name for word in _INCIDENTAL)
    ]


def _setup_hash(cells: Sequence[Cell]) -> list[_Setting]:
    length = unique_prefix_length((cell.record.setup for cell in cells), _SHORT_HASH)
    return [("setup", {cell: cell.record.setup[:length] for cell in cells})]


def _texts(cells: Sequence[Cell], name: str, field: str) -> dict[Cell, str]:
    held = {cell: getattr(cell.record, field) for cell in cells}
    return {cell: setting_text(values[name]) for cell, values in held.items() if name in values}


# MERGED grid:
# (its docstring heads the file)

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
