"""An experiment's config: what it may hold, where to find it, and the flags laid over it."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from qfbench.core import migrations
from qfbench.core.errors import InputError, suggestion, unknown
from qfbench.core.files import shipped_folder
from qfbench.core.table import Encoding
from qfbench.core.validation import validated
from qfbench.core.wording import parse_megabytes, parse_seconds
from qfbench.core.yaml_files import parse_yaml, read_yaml
from qfbench.models.defaults import STRONG
from qfbench.models.registry import model_spec, model_specs
from qfbench.task.metrics import metric_named

MOST_LABEL = 100
_MOST_SEED = 2**31 - 1  # the boosters take no more
_MOST_THREADS = 4096
_MOST_FOLDS = 100

#: What `train` and `tune` compare when there is no config, the cheapest first.
_DEFAULT = ["constant", "lightgbm", "xgboost", "forest-plus", "catboost", "forest"]
#: On a longer table the libraries' defaults are weak, and would flatter forest-plus, so `train`
#: takes the strong boosters in their place.
_MOST_ROWS_WITHOUT_STRONG = 50_000
#: On a longer table the paper's forest needs longer than all the others together, to end behind.
_MOST_ROWS_WITH_FOREST = 100_000

_TOP_KEYS = (
    *("datasets", "seeds", "device", "threads", "budget"),
    *("limits", "limits.time", "limits.memory"),
)
#: A model's parameter may have one of these names too, and then `--set` means that.
_SHARED_KEYS = ("metric", "folds", "refit")


class Range(BaseModel):
    """From `low` to `high`, both included. Whole numbers if both are written as such."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    low: float
    high: float
    log: bool = False

    @pydantic.model_validator(mode="after")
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
    if value == "official" or (type(value) is int and 2 <= value <= _MOST_FOLDS):
        return value
    raise ValueError(f"give a number from 2 to {_MOST_FOLDS}, or official, not {value!r}.")


Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Params = Annotated[dict[str, Any], AfterValidator(_finite)]
Seed = Annotated[int, Field(ge=0, le=_MOST_SEED)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @pydantic.model_validator(mode="before")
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


def written_limits(seconds: float | None, megabytes: float | None) -> dict[str, str]:
    """As a config spells them."""
    limits = ("time", seconds, "s"), ("memory", megabytes, "MB")
    return {key: f"{limit:.10g}{unit}" for key, limit, unit in limits if limit}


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
    tuned_rows: dict[str, str] = {}  # by data set: `Experiment.rows_of`, when it was tuned

    @pydantic.model_validator(mode="after")
    def _labelled(self) -> Self:
        if len(self.label) > MOST_LABEL or re.search(r"[\x00-\x1f\x7f-\x9f]", self.label):
            raise ValueError(f"a label must be one line of at most {MOST_LABEL} characters.")
        self.label = self.label.strip() or self.model
        self.tuned_on += migrations.unlisted_tuning(dict(self))
        return self

    def params_for(self, dataset: str) -> dict[str, Any]:
        return {**self.params, **self.per_dataset.get(dataset, {})}

    def takes_part(self, n_rows: int) -> bool:
        """Whether it runs on a data set of so many rows, in all splits together."""
        return True


class _ByLength(ModelEntry):
    """An entry of the default line-up, which only tables of some lengths get."""

    def takes_part(self, n_rows: int) -> bool:
        if self.model == "forest":
            return n_rows <= _MOST_ROWS_WITH_FOREST
        return (n_rows > _MOST_ROWS_WITHOUT_STRONG) == (self.model in STRONG)


def _line_up() -> list[ModelEntry]:
    entries: list[ModelEntry] = []
    for model in _DEFAULT:
        strong = [name for name, plain in STRONG.items() if plain == model]
        kind = _ByLength if strong or model == "forest" else ModelEntry
        entries += [kind(model=name) for name in (model, *strong)]
    return entries


def _as_entry(value: Any) -> Any:
    """A bare name is a model. Also catches two slips for which the nearest key is no help."""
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
    fold: Annotated[int, Field(ge=0)] | None = None  # the only one to train
    repeats: Name | None = None  # the id of the run that keeps this config
    limits: Limits = Limits()
    budget: Annotated[float | None, BeforeValidator(parse_seconds)] = None  # of the whole command
    refit: bool = False
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1, le=_MOST_THREADS)] | None = None
    models: Annotated[list[Annotated[ModelEntry, BeforeValidator(_as_entry)]], Field(min_length=1)]

    @pydantic.model_validator(mode="after")
    def _one_entry_per_label(self) -> Self:
        for label, count in Counter(entry.label for entry in self.models).items():
            if count > 1:
                raise ValueError(f"two models have the label {label!r}. Give each its own `label`.")
        return self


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


def chosen_config(
    name: str | None = None,
    datasets: Sequence[str] | None = None,
    entry_names: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    settings: Sequence[str] | None = None,
    metric: str | None = None,
    folds: int | str | None = None,
    *,
    budget: str | None = None,
    refit: bool = False,
    by_length: bool = False,
) -> Config:
    """The config of that name, or the default comparison, with the user's changes.

    With `by_length`, the default comparison has other models for long tables.
    """
    config = (
        read_config(find_config(name))
        if name is not None
        else Config.model_validate({"models": _DEFAULT})
    )
    if entry_names:
        config.models = _chosen_entries(config.models, entry_names)
    elif name is None and by_length:
        config.models = _line_up()
    for entry in config.models:
        model_spec(entry.model)  # raises for an unknown model
    for setting in settings or ():
        _apply_setting(config, setting)
    for key, values, flag in ("datasets", datasets, "--dataset"), ("seeds", seeds, "--seed"):
        if values:
            _set_top(config, key, list(dict.fromkeys(values)), flag)
    if isinstance(folds, str):
        folds = parse_yaml(folds, "--folds")
    for key, value in ("metric", metric), ("folds", folds), ("budget", budget), ("refit", refit):
        if value is not None and value is not False:
            _set_top(config, key, value, f"--{key}")
    if not config.datasets:
        cure = "list `datasets` in the config" if name else "--config FILE_OR_SHIPPED_NAME"
        raise InputError(f"no data set is chosen. Give --dataset NAME, or {cure}.")
    return config


def _chosen_entries(entries: list[ModelEntry], names: Sequence[str]) -> list[ModelEntry]:
    """A model that the config lacks gets a new entry, with its defaults."""
    chosen: dict[str, ModelEntry] = {}
    for name in names:
        found = _entries_called(name, entries)
        if not found and ":" not in name and "." not in name:
            known = [spec.name for spec in model_specs()]
            if name not in known:
                raise unknown("model", name, [*known, *(entry.label for entry in entries)])
        chosen |= {entry.label: entry for entry in found or [ModelEntry(model=name)]}
    return list(chosen.values())


def _entries_called(name: str, entries: list[ModelEntry]) -> list[ModelEntry]:
    """The entry with that label, or else all the entries of that model."""
    labelled = [entry for entry in entries if entry.label == name]
    return labelled or [entry for entry in entries if entry.model == name]


def _apply_setting(config: Config, setting: str) -> None:
    flag = f"--set {setting}"
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals and text):
        raise InputError(f"{flag}: write it as KEY=VALUE, as in --set forest.depth=4.")
    if key in ("datasets", "seeds") and not text.startswith("["):
        text = f"[{text}]"
    value = parse_yaml(text, flag)
    is_shared = key in _SHARED_KEYS and all(key not in _known_keys(one) for one in config.models)
    if key in _TOP_KEYS or is_shared:
        _set_top(config, key, value, flag)
        return
    entries, name = _entries_set_by(config.models, key, flag)
    for entry in entries:
        _set_in_entry(entry, name, value, flag)


def _set_top(config: Config, key: str, value: Any, flag: str) -> None:
    if key.startswith("limits."):
        name = key.removeprefix("limits.")
        setattr(config.limits, name, getattr(validated(Limits, {name: value}, flag), name))
    else:
        checked = validated(Config, {key: value, "models": ["constant"]}, flag)
        setattr(config, key, getattr(checked, key))


def _entries_set_by(entries: list[ModelEntry], key: str, flag: str) -> tuple[list[ModelEntry], str]:
    """The entries that `key` speaks of, and the name that it sets in them."""
    owner, _, name = key.removeprefix("models.").rpartition(".")
    if owner.endswith(".training") and not _entries_called(owner, entries):
        owner, name = owner.removesuffix(".training"), f"training.{name}"
    owner = owner.removesuffix(".params")
    if owner in ("", "params"):
        if found := [entry for entry in entries if name in _known_keys(entry)]:
            return found, name
        known = set(_TOP_KEYS).union(_SHARED_KEYS, *map(_known_keys, entries))
        raise InputError(
            f"{flag}: no chosen model has {name!r}. {suggestion(name, known)} "
            f"For a key of a model's own library, write LABEL.{name}."
        )
    if found := _entries_called(owner, entries):
        return found, name
    if owner == "limits":
        raise InputError(f"{flag}: unknown key {key!r}. {suggestion(key, _TOP_KEYS)}")
    hint = suggestion(owner, [entry.label for entry in entries])
    raise InputError(f"{flag}: no chosen model has the label {owner!r}. {hint}")


def _known_keys(entry: ModelEntry) -> set[str]:
    """The keys that an entry is known to take, without importing its library."""
    spec = model_spec(entry.model)
    per_dataset = [key for params in entry.per_dataset.values() for key in params]
    return {"encoding", *spec.defaults, *spec.space, *entry.params, *per_dataset}


def _set_in_entry(entry: ModelEntry, name: str, value: Any, flag: str) -> None:
    if name == "encoding":
        entry.encoding = validated(ModelEntry, {"model": entry.model, name: value}, flag).encoding
        return
    validated(ModelEntry, {"model": entry.model, "params": {name: value}}, flag)
    entry.params = {**entry.params, name: value}
    # The command line has the last word, also over what a data set or a search would choose.
    for chosen in chain([entry.space or {}], entry.per_dataset.values(), *entry.per_fold.values()):
        chosen.pop(name, None)
