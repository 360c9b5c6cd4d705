"""Every parameter of the forests, with its default and its range. Imports no torch."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictBool, model_validator

from qfbench.core.errors import InputError
from qfbench.forest.backends import BACKENDS
from qfbench.training.settings import Count, Integer, NonNegative, Positive, TrainingSettings

if TYPE_CHECKING:
    Kernel = str
else:
    Kernel = Literal["auto", *BACKENDS]
Attention = Literal["sigmoid", "softmax", "none"]
Selection = Literal["entmax", "dense"]
Precision = Literal["float32", "bf16"]

#: What a torch module does not take: its owner trains it, and moves it with `.to`.
TRAINING_ONLY = {
    *TrainingSettings.model_fields,
    *("snapshots", "average_decay", "rank_by_value", "orthogonal_steps", "leaf_pace"),
}

_MOST_FEATURES_WITH_TWO_CURVES = 80
_MOST_ROWS_WITH_FULL_DECAY = 2500
_LEAST_STEPS_UNVALIDATED, _MOST_STEPS_UNVALIDATED = 20, 100


class _TreeSize(BaseModel):
    """A base of its own, so that these two come first wherever the parameters are listed."""

    n_trees: Count = 1024
    depth: Count = 5


class TreeSettings(TrainingSettings, _TreeSize):
    """What all three models have."""

    precision: Precision = "float32"
    kernel: Kernel = "auto"

    @classmethod
    def of_module(cls, given: dict[str, Any]) -> Self:
        for name in TRAINING_ONLY & given.keys():
            raise TypeError(f"{name} is a matter of training. Give it to an estimator instead.")
        return cls(**given)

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

    def _unused(self) -> dict[str, str]:
        return {"response_dim": "with n_layers: 1"} if self.n_layers == 1 else {}


class ForestPlusSettings(TreeSettings):
    """An ensemble of small forests over learned embeddings."""

    n_trees: Annotated[Count, Field(multiple_of=16)] = 256
    depth: Count = 6
    learning_rate: Positive = 0.016
    weight_decay: NonNegative = 0.3
    batch_size: Count = 256
    patience: Count | None = 1000
    validate_every: Count | None = None  # type: ignore[assignment]  # `for_rows` gives a number
    trees_per_member: Annotated[Count, Field(multiple_of=16)] = 16
    embedding_dim: Annotated[Integer, Field(ge=0)] | None = None
    rank_by_value: StrictBool = True
    feature_scaling: StrictBool = True
    orthogonal_steps: StrictBool = True  # Muon, for the gates' weights
    start_sharpness: Annotated[Positive, Field(le=100)] | None = None
    start_steps: Annotated[NonNegative, Field(le=100)] = 3.0  # scales the initial jumps
    leaf_pace: Positive = 8.0  # the leaves' learning-rate multiplier
    average_decay: Annotated[NonNegative, Field(lt=1)] = 0.997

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
        """The deviation of the gates' first logits. Gates over fewer features start sharper."""
        return self.start_sharpness or min(5, max(1.5, 12 / math.sqrt(n_features)))

    def for_rows(self, n_rows: int) -> Self:
        """Scale weight decay down as rows grow.

        Validate small tables more often, because they overfit sooner.
        """
        share = _MOST_ROWS_WITH_FULL_DECAY / max(n_rows, _MOST_ROWS_WITH_FULL_DECAY)
        two_passes = max(_LEAST_STEPS_UNVALIDATED, 2 * n_rows // self.batch_size)
        changes = {
            "weight_decay": self.weight_decay * share,
            "validate_every": self.validate_every or min(two_passes, _MOST_STEPS_UNVALIDATED),
        }
        return self.model_copy(update=changes)

    def _unused(self) -> dict[str, str]:
        return {"start_steps": "with embedding_dim: 0"} if self.embedding_dim == 0 else {}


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
    return SETTINGS[model]().model_dump(exclude={"device"})
