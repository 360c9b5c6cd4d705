"""Parameters that speak of columns or classes, put from the user's terms into a library's.

A library counts the columns of our matrix, whose order is our own affair. The user names a column,
or counts the features of their own file from 0. The keys are those of LightGBM, XGBoost, CatBoost
and scikit-learn, and mean the same in any estimator that has them.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from qfbench.core.errors import InputError, unknown
from qfbench.core.table import Doubles, Rows
from qfbench.core.wording import listed
from qfbench.models.base import Setup
from qfbench.task.metrics import class_shares

_MONOTONE = {"monotone_constraints", "monotone_constraint", "monotonic_cst"}
_AS_CATEGORIES = {"categorical_features", "categorical_feature", "cat_features"}
#: These hold a value for each column. One that the user leaves out gets this one.
_VALUES = dict.fromkeys(_MONOTONE, 0) | {
    "feature_contri": 1,
    "feature_weights": 1,
    "max_bin_by_feature": 255,
    "cegb_penalty_feature_lazy": 0,
    "cegb_penalty_feature_coupled": 0,
    "first_feature_use_penalties": 0,
    "per_object_feature_penalties": 0,
}
_LISTS = {"ignored_features", "fixed_binary_splits", *_AS_CATEGORIES}
_GROUPS = {"interaction_constraints", "interaction_cst"}
_PREFIXED = {"per_float_feature_quantization", "per_feature_ctr"}  # texts like "COLUMN:setting"
PER_COLUMN = {*_VALUES, *_LISTS, *_GROUPS, *_PREFIXED}
_PER_CLASS = {"class_weights", "class_weight", "priors", "class_prior"}
KEYS = PER_COLUMN | _PER_CLASS
#: Values that name no column.
_WORDS = None, "auto", "from_dtype", "pairwise", "no_interactions"
_OFF = None, False, "false"

#: A class weighs as its rows do, to the power of minus this.
_POWERS = {"Balanced": 1.0, "SqrtBalanced": 0.5, "balanced": 1.0, "balanced_subsample": 1.0}


def translated(
    params: dict[str, Any], setup: Setup, sources: Sequence[str] | None = None
) -> dict[str, Any]:
    """`params` for a matrix whose columns are made from the features in `sources`.

    Raises `InputError` for what cannot be kept. That takes no `sources`, so it is known in advance.
    """
    params = dict(params)
    for key, value in params.items():
        try:
            if key in PER_COLUMN and value not in _WORDS:
                params[key] = _Columns(key, setup, sources).translated(value, params)
            elif key in _PER_CLASS and setup.schema.classes and isinstance(value, list | dict):
                params[key] = _by_class(key, value, setup.schema.classes)
        except InputError as error:
            raise InputError(f"{key}: {error}") from error
    return params


def constraints_as_text(params: dict[str, Any]) -> dict[str, str]:
    """XGBoost would read a list as several values for one key."""
    spellers: dict[str, Any] = {"monotone_constraints": tuple, "interaction_constraints": list}
    return {key: str(spellers[key](x)) for key, x in params.items() if key in spellers and x}


class _Columns:
    """The user's columns, as the parameter `key` may speak of them."""

    def __init__(self, key: str, setup: Setup, sources: Sequence[str] | None) -> None:
        if setup.encoding == "crossed":
            raise InputError("a cross mixes columns, and would escape it. Choose another encoding.")
        self._key, self._schema = key, setup.schema
        numeric, categorical = setup.schema.numeric, setup.schema.categorical
        self._names = list(setup.columns or (*numeric, *categorical))
        self._is_ordered = bool(setup.columns) or not (numeric and categorical)
        sources = (*numeric, *categorical) if sources is None else sources
        self._width, self._places = len(sources), {name: list[int]() for name in self._names}
        for place, feature in enumerate(sources):  # a date's features are called "sold (year)"
            name = feature if feature in self._places else feature.rpartition(" (")[0]
            self._places[name].append(place)

    def translated(self, value: Any, params: dict[str, Any]) -> Any:
        key = self._key
        if isinstance(value, str) and value not in self._names:  # "(0,1,0)" or "[[0,1],[2]]"
            with suppress(ValueError):
                value = json.loads(value if value[:1] == "[" else f"[{value.strip('()')}]")
        if key in _VALUES:
            neutral = params.get("max_bin", 255) if key == "max_bin_by_feature" else _VALUES[key]
            values = self._values(value, neutral)
            if key in _MONOTONE and any(values):
                _refuse_refitted_leaves(params)
            return values
        items = value if isinstance(value, list) else [value]
        if key in _GROUPS:
            if not all(isinstance(group, list) for group in items):
                raise InputError("give lists of columns, as in [[a, b], [c]].")
            return [self._all_places(group) for group in items]
        if key in _PREFIXED:
            pairs = (str(item).partition(":")[::2] for item in items)
            return [f"{at}:{rest}" for name, rest in pairs for at in self._all_places([name])]
        if items and all(isinstance(item, bool) for item in items):
            return self._values(items, False)
        return self._all_places(items)

    def _values(self, given: Any, neutral: Any) -> list[Any]:
        values = [neutral] * self._width
        for name, value in _by_name(given, self._names, "column", self._is_ordered).items():
            if self._key in _MONOTONE and value not in (-1, 0, 1):
                raise InputError(f"give {name!r} 1, 0 or -1, and not {value!r}.")
            for place in self._places_of(name) if value != neutral else ():
                values[place] = value
        return values

    def _all_places(self, items: list[Any]) -> list[int]:
        names = [_named(item, self._names, "column", self._is_ordered) for item in items]
        return [place for name in names for place in self._places_of(name)]

    def _places_of(self, name: str) -> list[int]:
        if self._key not in _MONOTONE | _AS_CATEGORIES:
            return self._places[name]
        if name not in self._schema.numeric:
            kind = "categories" if name in self._schema.categorical else "dates or times"
            raise InputError(f"{name!r} holds {kind}, which qfbench encodes itself. Leave it out.")
        if self._key in _MONOTONE and self._schema.task == "multiclass":
            raise InputError("of more than two classes, no probability can be kept monotone.")
        return self._places[name][:1]  # and not a flag for its missing values


def _refuse_refitted_leaves(params: dict[str, Any]) -> None:
    """These set a leaf's value anew once the tree has grown, without regard to the constraints."""
    for key in ("objective", "loss"):
        if re.search("l1|mae|mape|absolute|quantile", str(params.get(key))):
            raise InputError(f"the {key} {params[key]} would break it. Set another `{key}`.")
    for key in ("linear_tree", "quant_train_renew_leaf"):
        if params.get(key) not in _OFF:
            raise InputError(f"{key} would break it. Remove one of the two.")


def _by_class(key: str, given: Any, classes: Sequence[str]) -> Any:
    """The libraries count classes in sorted order, which a positive class may have upset."""
    order: Any = str
    with suppress(ValueError):
        order = {name: float(name) for name in classes}.get
    values = _by_name(given, classes, "class", sorted(classes, key=order) == list(classes))
    if key in ("priors", "class_prior") and len(values) < len(classes):
        raise InputError("give a value for every class.")
    each = [values.get(name, 1) for name in classes]
    return dict(enumerate(each)) if key == "class_weight" else each


def _by_name(given: Any, names: Sequence[str], kind: str, is_ordered: bool) -> dict[str, Any]:
    """From a mapping, or from a list with a value for each of `names`."""
    if isinstance(given, dict):
        return {_named(key, names, kind, is_ordered): value for key, value in given.items()}
    if not (isinstance(given, list) and len(given) == len(names) and is_ordered):
        whole = f"list {len(names)} values in the order {listed(names, 8)}"
        rest = f", or {whole}" if is_ordered else ". A list could be read in two orders"
        raise InputError(f"name each {kind} that you mean, as in {{{names[-1]}: 1}}{rest}.")
    return dict(zip(names, given, strict=True))


def _named(item: Any, names: Sequence[str], kind: str, is_ordered: bool) -> str:
    """From a name or, where the order is the user's own and no name looks like one, a place."""
    if (text := json.dumps(item) if isinstance(item, bool) else str(item)) in names:
        return text
    places = {str(place): name for place, name in enumerate(names)}
    if not (is_ordered and text in places and places.keys().isdisjoint(names)):
        raise unknown(kind, text, names)
    return places[text]


def class_weights(params: dict[str, Any], labels: Rows, n_classes: int) -> Doubles:
    """What `translated` parameters weigh each class by, up to a common factor."""
    classes, weights = labels.labels().astype(np.intp), np.ones(n_classes)
    totals = np.bincount(classes, labels.weight, n_classes).clip(1)
    for key, value in params.items():
        if key in ("auto_class_weights", "class_weight") and isinstance(value, str):
            weights /= totals ** _POWERS.get(value, 0)
        elif key in _PER_CLASS and isinstance(value, list | dict):
            by_number = value if isinstance(value, dict) else dict(enumerate(value))
            weights *= [by_number.get(number, 1) for number in range(n_classes)]
            weights /= totals if "prior" in key else 1
    if params.get("is_unbalance") not in _OFF:  # LightGBM counts the rows
        weights /= np.bincount(classes, minlength=n_classes).clip(1)
    if n_classes == 2:
        weights *= [params.get(f"{sign}_bagging_fraction", 1) for sign in ("neg", "pos")]
        weights[1] *= params.get("scale_pos_weight") or 1
    return np.where(weights > 0, weights, 1)


def with_weighted_classes(setup: Setup, labels: Rows, weights: Doubles) -> Setup:
    """A weight raises a probability as more rows would, and decisions must allow for that."""
    weighted = weights * class_shares([labels], len(weights))
    return replace(setup, class_shares=tuple((weighted / weighted.sum()).tolist()))
