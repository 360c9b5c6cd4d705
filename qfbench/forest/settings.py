"""Each forest's parameters, with their defaults, ranges and search spaces. Imports no torch."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, StrictBool, model_validator

from qfbench.core.errors import InputError
from qfbench.core.table import Schema
from qfbench.features.crosses import MOST_CROSSES
from qfbench.forest.backends import BACKENDS
from qfbench.kernels import LANES
from qfbench.training.settings import Count, Integer, NonNegative, Positive, TrainingSettings

if TYPE_CHECKING:
    Kernel = str
else:
    Kernel = Literal["auto", *BACKENDS]

# MERGED tree_settings:
# The parameters that all three forests have. Imports no torch.

Selection = Literal["entmax", "dense"]
Precision = Literal["float32", "bf16"]

#: What a torch module does not take: its owner trains it, and moves it with `.to`.
TRAINING_ONLY = {
    *TrainingSettings.model_fields,
    *("snapshots", "average_decay", "rank_by_value", "orthogonal_steps", "leaf_pace"),
    *("cooldown", "crosses", "binary_logits"),
}


class _TreeSize(BaseModel):
    """A base of its own, so that these two come first wherever the parameters are listed."""

    n_trees: Count = 1024
    depth: Count = 5


class TreeSettings(TrainingSettings, _TreeSize):
    """What all three models have."""

    #: The settings that may be "auto", which is the same as leaving them out.
    follows_table: ClassVar[tuple[str, ...]] = ()

    precision: Precision = "float32"
    kernel: Kernel = "auto"

    @model_validator(mode="before")
    @classmethod
    def _without_auto(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in given.items() if k not in cls.follows_table or v != "auto"}

    @classmethod
    def of_module(cls, given: dict[str, Any]) -> Self:
        for name in TRAINING_ONLY & given.keys():
            raise TypeError(f"{name} is a matter of training. Give it to an estimator instead.")
        return cls(**given)

    def idle(self) -> dict[str, str]:
        """Each parameter that was changed although another makes it meaningless, and why."""
        return {
            name: why
            for name, why in self._unused().items()
            if getattr(self, name) != type(self).model_fields[name].default
        }

    def _unused(self) -> dict[str, str]:
        return {}


# MERGED plus_sizes:
# How the defaults of forest-plus follow the table. Imports no torch.

LEAST_ROWS_FOR_LAYERS = 40_000
_LEAST_ROWS_FOR_FEW_MEMBERS = 100_000
_MOST_LEAF_VALUES = 32
_PASSES_OF_PATIENCE, _LEAST_PATIENCE = 16, 1000
_FULL_DECAY_ROWS, _FULL_SHRINK_ROWS = 2500, 5000
_LEAST_STEPS_UNVALIDATED, _MOST_STEPS_UNVALIDATED = 20, 100
# Predicting a row costs a third of training on it, so validation takes a fifteenth of the time.
_ROWS_PER_VALIDATED_ROW = 5


def layers_for(n_rows: int) -> int:
    if n_rows < LEAST_ROWS_FOR_LAYERS:
        return 1
    return 3 if n_rows < _LEAST_ROWS_FOR_FEW_MEMBERS else 6


def leaf_values(schema: Schema) -> int | None:
    return _MOST_LEAF_VALUES if schema.n_classes > _MOST_LEAF_VALUES else None


def deep_defaults(n_rows: int, schema: Schema, trees_per_member: int) -> dict[str, Any]:
    """For a model of several layers."""
    is_long = n_rows >= _LEAST_ROWS_FOR_FEW_MEMBERS
    return {
        "n_trees": (4 if is_long else 8) * trees_per_member,
        "depth": min(max(2 if is_long else 4, math.ceil(math.log2(max(1, schema.n_classes)))), 6),
        "stream_width": LANES * min(max(4, math.ceil(schema.n_classes / 8)), 16),
        "crosses": MOST_CROSSES,
        "learning_rate": 0.008 if is_long else 0.016,
        "cooldown": 0.5,
        "batch_size": 1024 if is_long else 512,
    }


def patience_for(n_rows: int, batch_size: int) -> int:
    return max(_LEAST_PATIENCE, _PASSES_OF_PATIENCE * n_rows // batch_size)


def steps_between_validations(n_rows: int, batch_size: int, validation_rows: int) -> int:
    """At most two passes. A long table validates at most 16 times in one."""
    two_passes = max(_LEAST_STEPS_UNVALIDATED, 2 * n_rows // batch_size)
    if n_rows < LEAST_ROWS_FOR_LAYERS:
        return min(two_passes, _MOST_STEPS_UNVALIDATED)
    rows_between = max(n_rows // 16, _ROWS_PER_VALIDATED_ROW * validation_rows)
    return min(two_passes, math.ceil(rows_between / batch_size))


def scaled_decay(decay: float, n_rows: int, n_layers: int, learning_rate: float) -> float:
    """More rows need less of it. Several layers shrink by as much at any learning rate."""
    if n_layers == 1:
        return decay * (_FULL_DECAY_ROWS / max(n_rows, _FULL_DECAY_ROWS))
    shrink = decay * _FULL_SHRINK_ROWS / max(n_rows, LEAST_ROWS_FOR_LAYERS)
    return min(shrink, 1) / learning_rate  # more would flip the weights' signs


# MERGED plus_settings:
# The parameters of forest-plus, with their defaults and ranges. Imports no torch.

_MOST_FEATURES_WITH_TWO_CURVES = 80
_CURVES_OF_A_STREAM, _MOST_CURVES = 256, 8
_OF_THE_STREAM = "stream_width", "stream_trees", "stream_depth"
#: Step 0 is the prior. A model can be overfitted before its first regular validation.
_EARLY_STEPS = 0, 4, 8, 16, 32, 64


class ForestPlusSettings(TreeSettings):
    """An ensemble of small forests over learned embeddings.

    The defaults here are those of a single layer. `sized_for` gives a long table more of them.
    """

    follows_table: ClassVar[tuple[str, ...]] = (
        *("n_layers", "n_trees", "depth", *_OF_THE_STREAM, "response_dim", "crosses"),
        *("learning_rate", "cooldown", "batch_size", "patience"),
    )

    n_trees: Annotated[Count, Field(multiple_of=16)] = 256
    depth: Count = 6
    learning_rate: Positive = 0.016
    weight_decay: NonNegative = 0.3
    batch_size: Count = 256
    patience: Count | None = 1000
    validate_every: Count | None = None  # type: ignore[assignment]  # `for_rows` gives a number
    trees_per_member: Annotated[Count, Field(multiple_of=16)] = 16
    n_layers: Count = 1
    stream_width: Annotated[Count, Field(multiple_of=16)] = 64
    stream_trees: Annotated[Count, Field(multiple_of=16)] = 16
    stream_depth: Count = 4
    response_dim: Count | None = None  # None: one for each output, and no `Readout`
    embedding_dim: Annotated[Integer, Field(ge=0)] | None = None
    crosses: Annotated[Integer, Field(ge=0)] = 0
    rank_by_value: StrictBool = True
    feature_scaling: StrictBool = True
    orthogonal_steps: StrictBool = True  # Muon, for the gates' weights
    start_sharpness: Annotated[Positive, Field(le=100)] | None = None
    start_steps: Annotated[NonNegative, Field(le=100)] = 3.0  # scales the initial jumps
    leaf_pace: Positive = 8.0  # the leaves' learning-rate multiplier
    average_decay: Annotated[NonNegative, Field(lt=1)] = 0.997
    cooldown: Annotated[NonNegative, Field(le=1)] = 0.0

    _validates_early: bool = False

    @model_validator(mode="after")
    def _whole_members(self) -> Self:
        if "n_trees" in self.model_fields_set and self.n_trees % self.trees_per_member:
            raise ValueError("n_trees must be a multiple of trees_per_member")
        return self

    @classmethod
    def of_module(cls, given: dict[str, Any]) -> Self:
        """A module sees no table, so it has the defaults of one layer."""
        return cls(**super().of_module(given).model_dump())

    @property
    def n_members(self) -> int:
        return self.n_trees // self.trees_per_member

    def ranks_values(self) -> bool:
        return self.rank_by_value

    def most_crosses(self) -> int:
        return self.crosses

    def share_to_cool(self) -> float:
        return self.cooldown

    def eases_decay(self) -> bool:
        return self.n_layers > 1

    def validates_at(self, step: int) -> bool:
        return (self._validates_early and step in _EARLY_STEPS) or super().validates_at(step)

    def n_curves(self, n_continuous: int) -> int:
        """A feature's second curve costs a column, so by default wide tables do without."""
        if self.embedding_dim is not None:
            return self.embedding_dim
        if self.n_layers > 1:  # only the inlet reads them
            return min(max(1, _CURVES_OF_A_STREAM // max(1, n_continuous)), _MOST_CURVES)
        return 2 if n_continuous <= _MOST_FEATURES_WITH_TWO_CURVES else 1

    def sharpness(self, n_features: int) -> float:
        """The deviation of the gates' first logits. Gates over fewer features start sharper."""
        n_features = n_features if self.n_layers == 1 else self.stream_width
        return self.start_sharpness or min(5, max(1.5, 12 / math.sqrt(n_features)))

    def sized_for(self, n_rows: int, schema: Schema) -> Self:
        given = self.model_dump(include=self.model_fields_set)
        n_layers = layers_for(n_rows)
        if given.keys() & _OF_THE_STREAM:
            n_layers = max(n_layers, 2)
        n_layers = given.get("n_layers", n_layers)
        n_trees = math.ceil(self.n_trees / self.trees_per_member) * self.trees_per_member
        chosen = self.model_dump()
        chosen.update(n_layers=n_layers, n_trees=n_trees, response_dim=leaf_values(schema))
        if n_layers > 1:
            chosen |= deep_defaults(n_rows, schema, self.trees_per_member)
        chosen |= given
        if "patience" not in given and n_rows >= LEAST_ROWS_FOR_LAYERS:
            chosen["patience"] = patience_for(n_rows, chosen["batch_size"])
        return type(self)(**chosen)

    def for_rows(self, n_rows: int) -> Self:
        every = steps_between_validations(n_rows, self.batch_size, self.validation_rows)
        if self.patience is not None and n_rows >= LEAST_ROWS_FOR_LAYERS:
            every = min(every, math.ceil(self.patience / 4))
        decay = scaled_decay(self.weight_decay, n_rows, self.n_layers, self.learning_rate)
        changes = {"weight_decay": decay, "validate_every": self.validate_every or every}
        scaled = self.model_copy(update=changes)
        scaled._validates_early = self.validate_every is None
        return scaled

    def _unused(self) -> dict[str, str]:
        unused = {"start_steps": "with embedding_dim: 0"} if self.embedding_dim == 0 else {}
        if self.n_layers == 1 and "n_layers" in self.model_fields_set:
            unused |= dict.fromkeys(_OF_THE_STREAM, "with n_layers: 1")
        return unused


# MERGED settings:
# (its docstring heads the file)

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
