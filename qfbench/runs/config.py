"""An experiment config: what it may hold, and where to find one."""

import json
import re
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from qfbench.core.errors import InputError, suggestion
from qfbench.core.files import shipped_folder
from qfbench.core.table import Task
from qfbench.core.validation import validated
from qfbench.core.wording import parse_megabytes, parse_seconds
from qfbench.core.yaml_files import read_yaml
from qfbench.runs.planned_run import Encoding
from qfbench.task.metrics import metric_named

# MERGED space:
# A search space: for each parameter, a list of choices or a range.


class Range(BaseModel):
    """From `low` to `high`, both included. Whole numbers if both are written as such."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError(
                f"the range from {self.low:g} to {self.high:g} is empty. Put low below high."
            )
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must begin above 0, not at {self.low:g}.")
        return self


class WholeRange(Range):
    low: int
    high: int


def _dimension(value: Any) -> Range | list[Any]:
    if isinstance(value, dict):
        whole = all(isinstance(value.get(end), int) for end in ("low", "high"))
        return validated(WholeRange if whole else Range, value, "bad range")
    if not isinstance(value, list) or not value:
        raise ValueError(
            f"{value!r} leaves nothing to search. Give choices, as in [4, 5, 6], or a range, "
            "as in {low: 1e-4, high: 1e-2, log: true}."
        )
    return value


Space = dict[str, Annotated[Range | list[Any], PlainValidator(_dimension)]]


def parse_space(value: dict[str, Any]) -> Space:
    return {key: _dimension(dimension) for key, dimension in value.items()}


# MERGED config:
# (its docstring heads the file)

MOST_SEED = 2**31 - 1  # the boosters take no more
MOST_THREADS = 4096
MOST_LABEL = 100
MOST_FOLDS = 100
TUNED = "-tuned"  # ends the labels that `tune` writes


def _finite(params: dict[str, Any]) -> dict[str, Any]:
    for key, value in params.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise ValueError(f"{key} must be finite, not {value!r}.") from None
    return params


def _distinct(values: list[Any]) -> list[Any]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice. Keep one.")
    return values


def _as_text(value: Any) -> Any:
    """A data set or label called 2024 reads as a number."""
    return str(value) if type(value) is int else value


def _metrics(value: Any) -> str | dict[str, str]:
    names = value.values() if isinstance(value, dict) else [value]
    for name in names:
        if not isinstance(name, str):
            raise ValueError("give a name, as in auc, or one for each data set: {churn: auc}.")
        metric_named(name)
    return dict(value) if isinstance(value, dict) else str(value)


def _folds(value: Any) -> Any:
    if value == "official" or (type(value) is int and 2 <= value <= MOST_FOLDS):
        return value
    raise ValueError(f"give a number from 2 to {MOST_FOLDS}, or official, not {value!r}.")


Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Params = Annotated[dict[str, Any], AfterValidator(_finite)]
Seed = Annotated[int, Field(ge=0, le=MOST_SEED)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, value: Any) -> Any:
        """`params:` with all its lines commented out is as good as no `params`."""
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}


class Limits(_Section):
    """For each run: seconds of training, and megabytes at its peak."""

    time: Annotated[float | None, BeforeValidator(parse_seconds)] = None
    memory: Annotated[float | None, BeforeValidator(parse_megabytes)] = None


class ModelEntry(_Section):
    """One row of the table: a model with its parameters, under a label."""

    model: Name
    label: Annotated[str, BeforeValidator(_as_text)] = ""
    params: Params = {}
    encoding: Encoding = "leak-free"
    per_dataset: dict[str, Params] = {}
    per_fold: dict[str, list[Params]] = {}  # by data set; from `tune --nested`
    space: Space | None = None
    tuned_on: list[Name] = []  # the data sets whose training and validation rows chose `params`

    @model_validator(mode="after")
    def _labelled(self) -> Self:
        if len(self.label) > MOST_LABEL or re.search(r"[\x00-\x1f\x7f-\x9f]", self.label):
            raise ValueError(f"a label must be one line of at most {MOST_LABEL} characters.")
        self.label = self.label.strip() or self.model
        return self

    def params_for(self, dataset: str) -> dict[str, Any]:
        return {**self.params, **self.per_dataset.get(dataset, {})}

    def takes_part(self, n_rows: int) -> bool:
        """Whether it runs on a data set of so many rows, in all splits together."""
        return True

    def was_tuned_on(self, dataset: str) -> bool:
        """A config that `tune` wrote before it noted `tuned_on` is known by its label."""
        has_winner = self.label.endswith(TUNED) and dataset in self.per_dataset
        return dataset in self.tuned_on or (has_winner and dataset not in self.per_fold)


def _spelt_out(value: Any) -> Any:
    """Also catches two slips for which the nearest key would be no help."""
    if not isinstance(value, dict):
        return {"model": value} if isinstance(value, str) else value
    strays = [
        key for key in value if not get_close_matches(key, ModelEntry.model_fields, cutoff=0.7)
    ]
    if strays and "model" in value:
        raise ValueError(f"unknown key {strays[0]!r}. A model's parameters go under `params`.")
    if strays and len(value) == 1:
        raise ValueError(f"write `model: {strays[0]}`, with its parameters under `params`.")
    return value


class Config(_Section):
    datasets: Annotated[list[Name], AfterValidator(_distinct)] = []
    seeds: Annotated[list[Seed], Field(min_length=1), AfterValidator(_distinct)] = [0]
    metric: Annotated[str | dict[str, str], PlainValidator(_metrics)] | None = None
    folds: Annotated[int | Literal["official"], PlainValidator(_folds)] | None = None
    limits: Limits = Limits()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1, le=MOST_THREADS)] | None = None
    models: Annotated[list[Annotated[ModelEntry, BeforeValidator(_spelt_out)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _one_entry_per_label(self) -> Self:
        for label, count in Counter(entry.label for entry in self.models).items():
            if count > 1:
                raise ValueError(f"two models have the label {label!r}. Give each its own `label`.")
        return self

    def metric_for(self, dataset: str, task: Task | None = None) -> str | None:
        if isinstance(self.metric, dict):
            return self.metric.get(dataset) or self.metric.get(str(task))
        return self.metric


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("configs").glob("*.yaml"))}


def find_config(name: str) -> Path:
    """The user's file of that name, or else the shipped config."""
    path, shipped = Path(name), shipped_configs()
    if path.exists() and not path.is_dir():
        return path
    if name.removesuffix(".yaml") in shipped:
        return shipped[name.removesuffix(".yaml")]
    nearby = [str(file) for ending in ("yaml", "yml") for file in path.parent.glob(f"*.{ending}")]
    raise InputError(
        f"{name!r} is neither a file nor a shipped config. {suggestion(name, [*shipped, *nearby])}"
    )


def read_config(path: Path) -> Config:
    return validated(Config, read_yaml(path), str(path))
