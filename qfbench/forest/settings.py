"""Each forest's parameters, with their defaults, ranges and search spaces. Imports no torch."""

from typing import Annotated, Any, Literal

from pydantic import Field

from qfbench.core.errors import InputError
from qfbench.forest.plus_settings import ForestPlusSettings
from qfbench.forest.tree_settings import Selection, TreeSettings
from qfbench.task.table import Schema
from qfbench.training.settings import Count, Positive

Attention = Literal["sigmoid", "softmax", "none"]


class ForestSettings(TreeSettings):
    """The paper's forest."""

    attention: Attention = "sigmoid"
    reduction: Count = 16
    selection: Selection = "entmax"
    response_dim: Count | None = None  # None: one for each output
    feature_fraction: Annotated[Positive, Field(le=1)] = 1.0

    def _unused(self) -> dict[str, str]:
        names = ("reduction", "response_dim") if self.attention == "none" else ()
        return dict.fromkeys(names, "with attention: none")


class NodeSettings(TreeSettings):
    """NODE. `n_trees` is the total over all layers."""

    n_trees: Count = 2048
    depth: Count = 6
    learning_rate: Positive = 0.001
    patience: Count | None = 5000
    n_layers: Count = 1
    response_dim: Count | None = None  # None: 3 for regression, else classes + 1
    snapshots: Count = 5
    binary_logits: Annotated[Count, Field(le=2)] = 2  # for two classes; its authors have two

    def n_outputs(self, schema: Schema) -> int:
        if schema.task == "binary":
            return min(self.binary_logits, self.response_dim or 2)
        return super().n_outputs(schema)

    def _unused(self) -> dict[str, str]:
        return {"response_dim": "with n_layers: 1"} if self.n_layers == 1 else {}


SETTINGS: dict[str, type[TreeSettings]] = {
    "forest": ForestSettings,
    "forest-plus": ForestPlusSettings,
    "node": NodeSettings,
}

#: Where `tune` looks when the config gives no space.
SEARCH_SPACES: dict[str, dict[str, Any]] = {
    "forest": {
        "learning_rate": {"low": 5e-4, "high": 2e-2, "log": True},
        "depth": [4, 5, 6],
        "n_trees": [256, 512, 1024],
        "attention": ["sigmoid", "softmax", "none"],
        "selection": ["entmax", "dense"],
    },
    "forest-plus": {
        "learning_rate": {"low": 3e-3, "high": 5e-2, "log": True},
        "depth": [4, 5, 6, 7],
        "weight_decay": {"low": 0.03, "high": 3.0, "log": True},
        "start_sharpness": {"low": 1.0, "high": 8.0, "log": True},
        "embedding_dim": [0, 1, 2, 3],
    },
    "node": {
        "n_layers": [2, 4, 8],
        "n_trees": [1024, 2048],
        "depth": [6, 8],
    },
}


def checked_response_dim(response_dim: int, n_outputs: int) -> int:
    if response_dim < n_outputs:
        raise InputError(f"response_dim must be at least {n_outputs}, the number of outputs.")
    return response_dim


def defaults(model: str) -> dict[str, Any]:
    """The defaults that decide a result. The device is the run's to choose, and is left out."""
    kind = SETTINGS[model]
    return kind().model_dump(exclude={"device"}) | dict.fromkeys(kind.follows_table, "auto")
