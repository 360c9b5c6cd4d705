"""The weights that a booster's parameters put on the classes.

They multiply the predicted odds, which only log loss punishes. So under that metric they are
divided out again, or every round would score worse than the one before.
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from qfbench.models.boosters.parameters import Params
from qfbench.task.table import Doubles, Table, all_labels

#: In any of the three libraries.
KEYS = {"scale_pos_weight", "is_unbalance", "class_weights", "auto_class_weights"}

_FILE = "class-weights.safetensors"
_POWERS = {"Balanced": 1.0, "SqrtBalanced": 0.5}


def of(params: Params, train: Table) -> Doubles | None:
    """(classes,), up to a common factor. None if the parameters weigh no class."""
    if not KEYS & params.keys():
        return None
    n_classes, labels = train.schema.n_classes, all_labels(train)
    classes, weights = labels.labels().astype(np.intp), np.ones(n_classes)
    if given := params.get("class_weights"):
        weights *= (
            [given[key] for key in sorted(given, key=float)] if isinstance(given, dict) else given
        )
    if power := _POWERS.get(params.get("auto_class_weights", "")):  # CatBoost sums the weights
        weights /= np.bincount(classes, labels.weight, n_classes).clip(1) ** power
    if n_classes == 2:
        weights[1] *= params.get("scale_pos_weight", 1)
        if params.get("is_unbalance") not in (None, False, "false"):  # LightGBM counts the rows
            weights /= np.bincount(classes, minlength=2).clip(1)
    return np.where(weights > 0, weights, 1)


def save(weights: Doubles | None, folder: Path) -> None:
    if weights is not None:
        save_file({"weights": weights}, folder / _FILE)


def load(folder: Path) -> Doubles | None:
    return load_file(folder / _FILE)["weights"] if (folder / _FILE).exists() else None
