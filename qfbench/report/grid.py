"""Runs laid out as the tables show them: models down, data sets across.

A cell holds the runs that may be averaged: they differ in nothing but seed and fold, and no two
were cut by different limits. A column holds the cells that may be compared. A row is one label,
whatever it sets for each data set, as long as no column has two cells of it. Otherwise the label
gets a row for each variant: each combination of the settings in which those cells differ.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, combinations
from typing import Literal, NamedTuple, get_args

from qfbench.core.errors import InputError
from qfbench.core.record import CURVE, Record, Status, StoredRun
from qfbench.core.wording import counted
from qfbench.task.metrics import Metric, metric_named

STATUS_WORDS = {status: status for status in get_args(Status)} | {"out_of_memory": "OOM"}

_SHORT_FINGERPRINT, _SHORT_SOURCE = 6, 8
_LONGEST_INLINE_VARIANT = 22
_DEFAULT = "default"
_FEWEST_STEPS, _LATE_GAIN = 10, 1 / 3
_BUDGET_SPREAD = 1.5  # the limits that a budget gives to one setup may differ by this factor
#: Resolved parameters that follow the seed or the machine, and so are no part of a setup.
_INCIDENTAL = ("seed", "random_state", "thread", "n_jobs", "device")

Measure = Literal[
    "test",
    "valid",
    "peak_memory_mb",
    "peak_gpu_memory_mb",
    "train_seconds",
    "predict_seconds",
    "model_size_mb",
]
#: Settings as (name, value) pairs of text, in order of name.
Variant = tuple[tuple[str, str], ...]
#: A setting's name, and its value as text in each cell that has it.
_Setting = tuple[str, dict["Cell", str]]


class EvaluationProtocol(NamedTuple):
    """The data, metric and folds, which runs must share to be compared."""

    dataset: str
    fingerprint: str
    stopped_on: str
    folds: int  # 0 for the data set's own splits
    rolling: str  # as in the record, or ""
    official: int  # as in the record, or 0

    @property
    def n_repeats(self) -> int:
        return self.folds // self.official if self.official else 1

    @property
    def folds_text(self) -> str:
        if self.official:
            repeats = f", {self.n_repeats} times" if self.n_repeats > 1 else ""
            return counted(self.official, "official fold") + repeats
        return f"{self.folds} rolling folds" if self.rolling else f"{self.folds} folds"


def protocol_of(run: StoredRun) -> EvaluationProtocol:
    record = run.record
    folds = record.folds or 0, record.rolling or "", record.official or 0
    return EvaluationProtocol(record.dataset, record.fingerprint, run.stopped_on, *folds)


def hardware_of(record: Record) -> str:
    """What a run computed on. A GPU that it did not use is no part of that."""
    where = record.environment
    text = f"{where.cpu}, {counted(where.threads, 'thread')}"
    # A run that ended during its fit has not resolved `auto`.
    return text if where.device in ("cpu", "auto") else f"{text}, {where.gpu or where.device}"


def is_too_early(run: StoredRun) -> bool:
    """Whether a limit stopped the run before its learning curve had ever flattened.

    A curve that falls in a straight line makes half of its gain in its second half, and a flat one
    makes none there. A later gain, as from a falling rate or another try, does not undo that.
    """
    record, metric = run.record, metric_named(run.stopped_on)
    if not (record.stopped_by_time or record.stopped_by_cap) or record.steps is None:
        return False
    if record.steps < _FEWEST_STEPS:
        return True
    try:
        losses = [metric.as_loss(score) for (score,) in run.read_trace(CURVE, "valid")]
        best, worst = list(accumulate(losses, min)), max(losses)
    except (InputError, ValueError):  # the curve is damaged or empty
        return False
    ends = range(min(_FEWEST_STEPS, len(best)) - 1, len(best))
    return all(best[end // 2] - best[end] >= _LATE_GAIN * (worst - best[end]) for end in ends)


class Cell:
    """The runs of one setup. A seed counts only if all its folds have a score."""

    def __init__(self, runs: Iterable[StoredRun]) -> None:
        self.runs = sorted(runs, key=lambda run: (run.record.seed, run.record.fold))
        n_folds = self.runs[0].record.folds or 1
        n_ok = Counter(run.record.seed for run in self.runs if run.record.status == "ok")
        self.seeds = [seed for seed, count in n_ok.items() if count >= n_folds]
        self.failed_seeds = sorted({run.record.seed for run in self.runs}.difference(self.seeds))
        self.n_tried_seeds = len(self.seeds) + len(self.failed_seeds)
        self.scored = [run for run in self.runs if run.record.seed in self.seeds]

        #: The run that stands for all: a scored one if there is any.
        self.first = (self.scored or self.runs)[0]
        self.record, self.protocol = self.first.record, protocol_of(self.first)
        self.metric = metric_named(self.record.metric)
        self.is_constant = self.record.model == "constant"

        records = [run.record for run in self.scored]
        self.stopped_by_time = any(record.stopped_by_time for record in records)
        #: The time limits that cut some of its runs short.
        self.cut_at = sorted({one.cut_by["seconds"] for one in records if one.cut_by})
        self.is_cut_by_budget = any(one.cut_by and one.budget for one in records)
        self.libraries = max((record.model_libraries for record in records), key=len, default={})
        self.stopped_by_cap = any(record.stopped_by_cap for record in records)
        self.was_cut = self.stopped_by_time or self.stopped_by_cap
        self.shared = any(record.environment.shared for record in records)
        self.hardware = sorted(set(map(hardware_of, records)))

    @property
    def status(self) -> Status:
        """`ok` if any seed has a score, else the commonest failure. Folds yet to run are none."""
        if self.scored:
            return "ok"
        counts = Counter(run.record.status for run in self.runs if run.record.status != "ok")
        counts["interrupted"] = 0  # only if there is no other
        return max(counts, key=counts.__getitem__)

    @cached_property
    def is_too_early(self) -> bool:
        """If so, its score says nothing against the model."""
        return any(map(is_too_early, self.scored))

    @property
    def is_deterministic(self) -> bool:
        """Whether it has several seeds, and all gave the very same scores."""
        records = [run.record for run in self.scored]
        outcomes = {(one.fold, one.test, one.valid, *one.metrics.values()) for one in records}
        return len(self.seeds) > 1 and len(outcomes) == (self.record.folds or 1)

    @cached_property
    def loss(self) -> float:
        """The mean test score, signed so that lower is better. Infinite where there is none."""
        score = self.mean("test")
        return math.inf if score is None else self.metric.as_loss(score)

    def mean(self, measure: Measure) -> float | None:
        values = self._values(measure)
        if len(set(values)) < 2:  # equal values are their own mean, with no rounding
            return values[0] if values else None
        # Dividing first keeps the huge score of a diverged run from overflowing, as hypot does.
        return math.fsum(value / len(values) for value in values)

    def std(self, measure: Measure) -> float | None:
        """The sample standard deviation. One run has none."""
        values, mean = self._values(measure), self.mean(measure)
        if mean is None or len(values) < 2:
            return None
        return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)

    def _values(self, measure: Measure) -> list[float]:
        return [value for run in self.scored if (value := getattr(run.record, measure)) is not None]


@dataclass(frozen=True)
class DatasetColumn:
    """Where a data set has several protocols, `name` has what tells them apart."""

    name: str
    protocol: EvaluationProtocol
    origin: str
    metric: Metric = field(compare=False)  # of the scores shown

    @property
    def dataset(self) -> str:
        return self.protocol.dataset

    @property
    def stopped_on(self) -> Metric:
        return metric_named(self.protocol.stopped_on)


@dataclass(frozen=True)
class ModelRow:
    """If the variant is too long for `name`, that has a number, which `legend` explains."""

    name: str
    label: str
    variant: Variant = ()
    legend: str = ""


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
    rows: list[ModelRow] = []
    placed = {}
    for label in sorted({cell.record.label for cell in cells}):
        variants = _variants([cell for cell in cells if cell.record.label == label])
        named = _rows(label, sorted(set(variants.values()), key=_by_number))
        rows += named.values()
        for cell, variant in variants.items():
            placed[named[variant], columns[cell.protocol]] = cell
    return Grid(rows, [columns[key] for key in sorted(columns)], placed)


def group_into_cells(runs: Iterable[StoredRun]) -> list[Cell]:
    groups = defaultdict(list)
    for run in runs:
        groups[protocol_of(run), run.record.label, run.record.setup, run.record.source].append(run)
    return [Cell(alike) for group in groups.values() for alike in _alike(group)]


def _alike(runs: Sequence[StoredRun]) -> Iterable[list[StoredRun]]:
    """The runs of one setup, parted by their libraries and by the time limit that cut them.

    A run that was not cut goes with those of the highest limit, if it would have kept that one.
    A limit that a budget set counts as a higher one that is near it.
    """
    scored = [run.record for run in runs if run.record.status == "ok"]
    limits: dict[str, float] = {}  # by run id, the limit that it counts as cut by
    for one in sorted(scored, key=lambda one: -one.cut_by.get("seconds", 0.0)):
        if own := one.cut_by.get("seconds"):
            reach = own * (_BUDGET_SPREAD if one.budget else 1)
            limits[one.id] = max([own, *(limit for limit in limits.values() if limit <= reach)])
    highest = max(limits.values(), default=0.0)
    is_budgeted = any(one.budget and limits.get(one.id) == highest for one in scored)
    longest = highest * (_BUDGET_SPREAD if is_budgeted else 1)
    # A run may have ended before it came to its library.
    usual = next((record.model_libraries for record in scored if record.model_libraries), {})
    groups = defaultdict(list)
    for run in runs:
        record, limit = run.record, highest
        if record.status == "ok":
            needed = min(record.train_seconds or 0.0, record.limits.get("seconds", math.inf))
            limit = limits.get(record.id, math.inf if 0 < longest < needed else highest)
        groups[limit, *(record.model_libraries or usual).items()].append(run)
    return groups.values()


def setting_text(value: object) -> str:
    """A value as a config would spell it."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def unique_prefix_length(hashes: Iterable[str], shortest: int) -> int:
    """How many leading characters keep these hashes apart."""
    every, length = set(hashes), shortest
    while len({one[:length] for one in every}) < len(every):
        length += 1
    return length


def _columns(cells: Sequence[Cell]) -> dict[EvaluationProtocol, DatasetColumn]:
    by_protocol = {cell.protocol: cell for cell in cells}
    columns = {}
    for protocol, cell in by_protocol.items():
        name, details = protocol.dataset, []
        siblings = [other for other in by_protocol if other.dataset == name]
        if len(versions := {other.fingerprint for other in siblings}) > 1:
            name += "@" + protocol.fingerprint[: unique_prefix_length(versions, _SHORT_FINGERPRINT)]
        if len({other.stopped_on for other in siblings}) > 1:
            details.append(protocol.stopped_on)
        if protocol.folds and len({other.folds_text for other in siblings}) > 1:
            details.append(protocol.folds_text)
        times = {other.rolling for other in siblings if other.fingerprint == protocol.fingerprint}
        if protocol.rolling and len(times - {""}) > 1:
            details.append(f"times {protocol.rolling[:_SHORT_FINGERPRINT]}")
        if details:
            name += f" [{', '.join(details)}]"
        columns[protocol] = DatasetColumn(name, protocol, cell.record.origin, cell.metric)
    return columns


def _rows(label: str, variants: Sequence[Variant]) -> dict[Variant, ModelRow]:
    if len(variants) == 1:
        return {variants[0]: ModelRow(label, label)}
    texts = {one: ", ".join(f"{name}={value}" for name, value in one) for one in variants}
    if max(map(len, texts.values())) <= _LONGEST_INLINE_VARIANT:
        return {one: ModelRow(f"{label} ({texts[one]})", label, one) for one in variants}
    return {
        one: ModelRow(f"{label} #{number}", label, one, f"{label} #{number}: {texts[one]}.")
        for number, one in enumerate(variants, 1)
    }


def _by_number(variant: Variant) -> list[tuple[int, str]]:
    """A sort key under which 64 comes before 1024."""
    return [(len(value) if value.isdigit() else 0, value) for _, value in variant]


def _variants(cells: Sequence[Cell]) -> dict[Cell, Variant]:
    """For the cells of one label, the settings that decide each one's row."""
    # Another model, or another revision of it, is another row even on another data set.
    models = {cell.record.model for cell in cells}
    settings = [_field(cells, "model")] if len(models) > 1 else []
    if len({(cell.record.model, cell.record.revision) for cell in cells}) > len(models):
        settings.append(_field(cells, "revision"))
    elif len({(cell.record.model, cell.record.source) for cell in cells}) > len(models):
        settings.append(("code", {cell: str(cell.record.source)[:_SHORT_SOURCE] for cell in cells}))
    # Two cells in one column need two rows. Add settings, the most telling kind first, until
    # each such pair differs in one.
    pairs = [pair for pair in combinations(cells, 2) if pair[0].protocol == pair[1].protocol]
    for candidates in (_set_by_user, _conditions, _resolved_params, _first_run):
        pairs = [pair for pair in pairs if not any(_differs(one, pair) for one in settings)]
        if pairs:
            settings += [one for one in candidates(cells) if any(_differs(one, p) for p in pairs)]
    return {
        cell: tuple(sorted({(name, values.get(cell, _DEFAULT)) for name, values in settings}))
        for cell in cells
    }


def _differs(setting: _Setting, pair: tuple[Cell, Cell]) -> bool:
    _, values = setting
    return len({values[cell] for cell in pair if cell in values}) == 2


def _field(cells: Sequence[Cell], name: str) -> _Setting:
    return name, {cell: setting_text(getattr(cell.record, name)) for cell in cells}


def _set_by_user(cells: Sequence[Cell]) -> list[_Setting]:
    """A default is spelt out only where it was the same in all runs."""
    settings = [_field(cells, "encoding"), _field(cells, "refit")]
    for name in {name for cell in cells for name in cell.record.overrides}:
        chosen = _texts(cells, name, "overrides")
        usual = set(_texts([cell for cell in cells if cell not in chosen], name, "params").values())
        default = usual.pop() if len(usual) == 1 else _DEFAULT
        settings.append((name, {cell: chosen.get(cell, default) for cell in cells}))
    return settings


def _conditions(cells: Sequence[Cell]) -> list[_Setting]:
    limits = {cell: f"{cell.cut_at[-1]:g}s" if cell.cut_at else "not reached" for cell in cells}
    settings = [("limit", limits)]
    for name in {name for cell in cells for name in cell.libraries}:
        versions = {cell: cell.libraries[name] for cell in cells if name in cell.libraries}
        settings.append((name, versions))
    return settings


def _resolved_params(cells: Sequence[Cell]) -> list[_Setting]:
    """For setups that differ in a default, as they may between two releases."""
    names = {name for cell in cells for name in cell.record.params}
    telling = [name for name in names if not any(word in name for word in _INCIDENTAL)]
    return [(name, _texts(cells, name, "params")) for name in telling]


def _first_run(cells: Sequence[Cell]) -> list[_Setting]:
    return [_field(cells, "id")]


def _texts(cells: Sequence[Cell], name: str, field: str) -> dict[Cell, str]:
    held = {cell: getattr(cell.record, field) for cell in cells}
    return {cell: setting_text(values[name]) for cell, values in held.items() if name in values}
