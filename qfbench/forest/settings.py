"""Every parameter of the forests, with its default and its range. Imports no torch."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from qfbench.core.errors import InputError


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_not_a_flag)]
Share = Annotated[Number, Field(ge=0, lt=1)]

Attention = Literal["sigmoid", "softmax", "none"]
Selection = Literal["entmax", "dense"]
Loss = Literal["cross-entropy", "mse", "mae", "huber"]
Kernel = Literal["auto", "numba", "torch"]
Precision = Literal["float32", "bf16"]

#: What a torch module does not take: its owner trains it, and moves it with `.to`.
TRAINING_ONLY = {
    *("loss", "optimizer", "learning_rate", "weight_decay", "batch_size", "max_steps", "patience"),
    *("validate_every", "validation_rows", "snapshots", "average_decay", "device"),
    *("rank_by_value", "orthogonal_steps", "leaf_pace"),
}

_MOST_FEATURES_WITH_TWO_CURVES = 80
_MOST_ROWS_WITH_FULL_DECAY = 2500
_LEAST_STEPS_UNVALIDATED, _MOST_STEPS_UNVALIDATED = 20, 100


class Settings(BaseModel):
    """What the trainer needs, whichever model it trains."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    n_trees: Count = 1024
    depth: Count = 5
    loss: Loss | None = None  # None: cross-entropy for classes, else mse
    optimizer: Literal["qhadam", "adam"] = "qhadam"
    learning_rate: Annotated[Number, Field(gt=0)] = 0.002
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    batch_size: Count = 512
    max_steps: Count = 100_000
    patience: Count | None = 2000
    validate_every: Count = 100
    validation_rows: Count = 30_000
    precision: Precision = "float32"
    kernel: Kernel = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"

    @classmethod
    def of_module(cls, given: dict[str, Any]) -> Self:
        for name in TRAINING_ONLY & given.keys():
            raise TypeError(f"{name} is a matter of training. Give it to an estimator instead.")
        return cls(**given)

    def loss_for(self, task: str) -> Loss:
        return self.loss or ("mse" if task == "regression" else "cross-entropy")

    def ranks_values(self) -> bool:
        """Whether a column that is mostly one value is ranked among its distinct values too."""
        return False

    def for_rows(self, n_rows: int) -> Self:
        """The settings that the trainer gets, for a training table of this size."""
        return self

    def idle(self) -> dict[str, str]:
        """Each parameter that was changed although another makes it meaningless, and why."""
        fields = type(self).model_fields
        return {
            name: why
            for name, why in self._unused().items()
            if getattr(self, name) != fields[name].default
        }

    def _unused(self) -> dict[str, str]:
        return {}


class ForestSettings(Settings):
    """The paper's forest."""

    attention: Attention = "sigmoid"
    reduction: Count = 16
    selection: Selection = "entmax"
    response_dim: Count | None = None  # None: one for each output
    feature_fraction: Annotated[Number, Field(gt=0, le=1)] = 1.0

    def _unused(self) -> dict[str, str]:
        names = ("reduction", "response_dim") if self.attention == "none" else ()
        return dict.fromkeys(names, "with attention: none")


class NodeSettings(Settings):
    """NODE. `n_trees` is the total over all layers."""

    n_trees: Count = 2048
    depth: Count = 6
    learning_rate: Annotated[Number, Field(gt=0)] = 0.001
    patience: Count | None = 5000
    n_layers: Count = 1
    response_dim: Count | None = None  # None: 3 for regression, else classes + 1
    snapshots: Count = 5

    def _unused(self) -> dict[str, str]:
        return {"response_dim": "with n_layers: 1"} if self.n_layers == 1 else {}


class ForestPlusSettings(Settings):
    """An ensemble of small forests over learned embeddings."""

    n_trees: Annotated[Count, Field(multiple_of=16)] = 256
    depth: Count = 6
    learning_rate: Annotated[Number, Field(gt=0)] = 0.016
    weight_decay: Annotated[Number, Field(ge=0)] = 0.3
    batch_size: Count = 256
    patience: Count | None = 1000
    validate_every: Count | None = None  # type: ignore[assignment]  # `for_rows` gives a number
    trees_per_member: Annotated[Count, Field(multiple_of=16)] = 16
    embedding_dim: Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)] | None = None
    rank_by_value: StrictBool = True
    feature_scaling: StrictBool = True
    orthogonal_steps: StrictBool = True
    start_sharpness: Annotated[Number, Field(gt=0, le=100)] | None = None
    start_steps: Annotated[Number, Field(ge=0, le=100)] = 3.0
    leaf_pace: Annotated[Number, Field(gt=0)] = 8.0
    average_decay: Share = 0.997

    @model_validator(mode="after")
    def _whole_members(self) -> Self:
        if self.n_trees % self.trees_per_member:
            raise ValueError("n_trees must be a multiple of trees_per_member")
        return self

    @property
    def n_members(self) -> int:
        return self.n_trees // self.trees_per_member

    def ranks_values(self) -> bool:
        return self.rank_by_value

    def n_curves(self, n_continuous: int) -> int:
        """A feature's second curve costs a column, so by default wide tables do without."""
        if self.embedding_dim is not None:
            return self.embedding_dim
        return 2 if n_continuous <= _MOST_FEATURES_WITH_TWO_CURVES else 1

    def sharpness(self, n_features: int) -> float:
        """A cut across few features can be trusted sooner than one across many."""
        return self.start_sharpness or min(5, max(1.5, 12 / math.sqrt(n_features)))

    def for_rows(self, n_rows: int) -> Self:
        """The decay stands for a prior, which more rows outweigh. Few are overfitted early."""
        share = _MOST_ROWS_WITH_FULL_DECAY / max(n_rows, _MOST_ROWS_WITH_FULL_DECAY)
        two_passes = max(_LEAST_STEPS_UNVALIDATED, 2 * n_rows // self.batch_size)
        changes = {
            "weight_decay": self.weight_decay * share,
            "validate_every": self.validate_every or min(two_passes, _MOST_STEPS_UNVALIDATED),
        }
        return self.model_copy(update=changes)

    def _unused(self) -> dict[str, str]:
        return {"start_steps": "with embedding_dim: 0"} if self.embedding_dim == 0 else {}


SETTINGS: dict[str, type[Settings]] = {
    "forest": ForestSettings,
    "forest-plus": ForestPlusSettings,
    "node": NodeSettings,
}

_SPACES: dict[str, dict[str, Any]] = {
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
    return SETTINGS[model]().model_dump(exclude={"device"})


def search_space(model: str) -> dict[str, Any]:
    """Where `tune` looks when the config gives no space."""
    return _SPACES[model]
