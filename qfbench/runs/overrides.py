"""The command line laid over a config: --dataset, --model, --seed, --set, --metric, --folds."""

from collections.abc import Sequence
from typing import Any

from qfbench.core.errors import InputError, suggestion, unknown
from qfbench.core.validation import validated
from qfbench.core.yaml_files import parse_yaml
from qfbench.models.defaults import STRONG
from qfbench.models.registry import model_spec, model_specs
from qfbench.runs.config import Config, Limits, ModelEntry, find_config, read_config

#: What `train --dataset NAME` compares when there is no config.
_DEFAULT = {"models": ["constant", "forest", "forest-plus", "lightgbm", "xgboost", "catboost"]}
#: On a longer table the libraries' defaults are weak, and would flatter the forests.
_MOST_ROWS_WITHOUT_STRONG = 50_000

_TOP_KEYS = ("datasets", "seeds", "device", "threads", "limits", "limits.time", "limits.memory")
#: A model's parameter may have one of these names too, and then `--set` means that.
_SHARED_KEYS = ("metric", "folds")


class _ForLongTables(ModelEntry):
    def takes_part(self, n_rows: int) -> bool:
        return n_rows > _MOST_ROWS_WITHOUT_STRONG


def chosen_config(
    name: str | None = None,
    datasets: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    settings: Sequence[str] | None = None,
    metric: str | None = None,
    folds: int | str | None = None,
    *,
    with_strong: bool = False,
) -> Config:
    """The config of that name, or the default comparison, with the user's changes.

    `with_strong` adds the strong boosters to the default comparison, for long tables.
    """
    config = Config.model_validate(_DEFAULT) if name is None else read_config(find_config(name))
    if labels:
        config.models = _chosen_entries(config.models, labels)
    elif name is None and with_strong:
        config.models += [_ForLongTables(model=model) for model in STRONG]
    for entry in config.models:
        model_spec(entry.model)  # raises for an unknown model
    for setting in settings or ():
        _apply(config, setting)
    if datasets:
        _set_top(config, "datasets", list(dict.fromkeys(datasets)), "--dataset")
    if seeds:
        _set_top(config, "seeds", list(dict.fromkeys(seeds)), "--seed")
    if isinstance(folds, str):
        folds = parse_yaml(folds, "--folds")
    for key, value in ("metric", metric), ("folds", folds):
        if value is not None:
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


def _apply(config: Config, setting: str) -> None:
    source = f"--set {setting}"
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals and text):
        raise InputError(f"{source}: write it as KEY=VALUE, as in --set forest.depth=4.")
    if key in ("datasets", "seeds") and not text.startswith("["):
        text = f"[{text}]"
    value = parse_yaml(text, source)
    is_shared = key in _SHARED_KEYS and all(key not in _known_keys(one) for one in config.models)
    if key in _TOP_KEYS or is_shared:
        _set_top(config, key, value, source)
        return
    entries, name = _addressed(config.models, key, source)
    for entry in entries:
        _set_in_entry(entry, name, value, source)


def _set_top(config: Config, key: str, value: Any, source: str) -> None:
    if key.startswith("limits."):
        name = key.removeprefix("limits.")
        setattr(config.limits, name, getattr(validated(Limits, {name: value}, source), name))
    else:
        checked = validated(Config, {key: value, "models": ["constant"]}, source)
        setattr(config, key, getattr(checked, key))


def _addressed(entries: list[ModelEntry], key: str, source: str) -> tuple[list[ModelEntry], str]:
    """The entries that `key` speaks of, and the name that it sets in them."""
    owner, _, name = key.removeprefix("models.").rpartition(".")
    if owner.endswith(".training") and not _entries_called(owner, entries):
        owner, name = owner.removesuffix(".training"), f"training.{name}"
    owner = owner.removesuffix(".params")
    if owner in ("", "params"):
        found = [entry for entry in entries if name in _known_keys(entry)]
    else:
        found = _entries_called(owner, entries)
    if found:
        return found, name
    if owner in ("", "params"):
        known = [
            *_TOP_KEYS,
            *_SHARED_KEYS,
            *(one for entry in entries for one in _known_keys(entry)),
        ]
        raise InputError(
            f"{source}: no chosen model has {name!r}. {suggestion(name, known)} "
            f"For a key of a model's own library, write LABEL.{name}."
        )
    if owner == "limits":
        raise InputError(f"{source}: unknown key {key!r}. {suggestion(key, _TOP_KEYS)}")
    hint = suggestion(owner, [entry.label for entry in entries])
    raise InputError(f"{source}: no chosen model has the label {owner!r}. {hint}")


def _known_keys(entry: ModelEntry) -> set[str]:
    """The keys that an entry is known to take, without importing its library."""
    spec = model_spec(entry.model)
    per_dataset = [key for params in entry.per_dataset.values() for key in params]
    return {"encoding", *spec.defaults, *spec.space, *entry.params, *per_dataset}


def _set_in_entry(entry: ModelEntry, name: str, value: Any, source: str) -> None:
    if name == "encoding":
        entry.encoding = validated(ModelEntry, {"model": entry.model, name: value}, source).encoding
        return
    validated(ModelEntry, {"model": entry.model, "params": {name: value}}, source)
    entry.params = {**entry.params, name: value}
    # The command line has the last word, also over what a data set or a search would choose.
    entry.per_dataset = {
        dataset: _without(params, name) for dataset, params in entry.per_dataset.items()
    }
    entry.per_fold = {
        dataset: [_without(params, name) for params in each]
        for dataset, each in entry.per_fold.items()
    }
    if entry.space is not None:
        entry.space = _without(entry.space, name)


def _without(values: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != name}
