"""The forests' parameters, with their defaults and ranges. Imports no torch.

The paper's forest and NODE have fixed defaults. Those of forest-plus follow the table.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, StrictBool, model_validator

from qfbench.core.errors import InputError
from qfbench.core.table import Schema
from qfbench.features.crosses import MOST_CROSSES
from qfbench.forest.backends import BACKENDS
from qfbench.forest.packs import LARGE_TABLE, MOST_PACKS, ONLY_FLAT, Pack, first_pack, only_pack
from qfbench.kernels import LANES
from qfbench.training.settings import (
    BelowOne,
    Count,
    Natural,
    NonNegative,
    Positive,
    Share,
    TrainingPlan,
    TrainingSettings,
)

if TYPE_CHECKING:
    Kernel = str
else:
    Kernel = Literal["auto", *BACKENDS]
Attention = Literal["sigmoid", "softmax", "none"]
Selection = Literal["entmax", "dense"]
Precision = Literal["float32", "bf16"]
_WholeBlocks = Annotated[Count, Field(multiple_of=LANES)]

#: What a torch module does not take: its owner trains it, and moves it with `.to`.
TRAINING_ONLY = {
    *TrainingSettings.model_fields,
    *("snapshots", "average_decay", "rank_by_value", "orthogonal_steps", "leaf_pace"),
    *("cooldown", "crosses", "binary_logits", "n_packs", "least_gain"),
}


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
        """A module sees no table, so what is not given has the default in the class."""
        for name in TRAINING_ONLY & given.keys():
            raise TypeError(f"{name} is a matter of training. Give it to an estimator instead.")
        return cls(**cls(**given).model_dump())

    def idle(self) -> dict[str, str]:
        """Each parameter that was changed although another makes it meaningless, and why."""
        fields = type(self).model_fields
        return {k: why for k, why in self._unused().items() if vars(self)[k] != fields[k].default}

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
    #: For two classes. Its authors have two, and with one it learns more slowly.
    binary_logits: Annotated[Count, Field(le=2)] = 2

    def n_outputs(self, schema: Schema) -> int:
        if schema.task == "binary":
            return min(self.binary_logits, self.response_dim or 2)
        return super().n_outputs(schema)

    def _unused(self) -> dict[str, str]:
        return {"response_dim": "with n_layers: 1"} if self.n_layers == 1 else {}


_MOST_LEAF_VALUES = 32  # for more classes, one matrix maps a leaf's values to the logits
_STREAM_SHAPE = "stream_width", "stream_trees", "stream_depth"
_LEAST_BATCH, _MOST_BATCH, _LEAST_STEPS_IN_A_PASS = 256, 1024, 48
_LEAST_PATIENCE, _MOST_PATIENCE = 200, 2000  # between them, it starts as one pass


class ForestPlusSettings(TreeSettings):
    """An ensemble of small forests over learned embeddings, with the defaults of a torch module.

    Each member has its own loss and its own view of the features, so the mean cancels some of their
    overfitting. Layers let trees build on what other trees found.
    """

    follows_table: ClassVar[tuple[str, ...]] = (
        *("n_layers", "n_trees", "depth", *_STREAM_SHAPE, "response_dim", "crosses"),
        *("learning_rate", "cooldown", "batch_size", "patience", "n_packs", "least_gain"),
    )

    n_trees: _WholeBlocks = ONLY_FLAT.n_members * LANES
    depth: Count = ONLY_FLAT.depth
    learning_rate: Positive = ONLY_FLAT.learning_rate
    weight_decay: NonNegative = 0.3  # before `_scaled_decay`
    patience: Count | None = _LEAST_PATIENCE
    validate_every: Count | None = None  # type: ignore[assignment]  # None: by the rows
    n_packs: Count = MOST_PACKS
    least_gain: BelowOne = 0.003
    trees_per_member: _WholeBlocks = LANES
    n_layers: Count = ONLY_FLAT.n_layers
    stream_width: _WholeBlocks = 64
    stream_trees: _WholeBlocks = LANES
    stream_depth: Count = 4
    response_dim: Count | None = None  # None: one for each output, and no `Readout`
    embedding_dim: Natural | None = None  # None: see `n_curves`
    crosses: Natural = MOST_CROSSES
    rank_by_value: StrictBool = True
    feature_scaling: StrictBool = True  # learned factors let a member mute useless columns
    orthogonal_steps: StrictBool = True  # Muon, which separates similar features sooner
    start_sharpness: Annotated[Positive, Field(le=100)] | None = None  # None: see `sharpness`
    start_steps: Annotated[NonNegative, Field(le=100)] = 3.0  # scales the initial jumps
    leaf_pace: Positive = 8.0  # the leaves' learning-rate multiplier
    average_decay: BelowOne = 0.999
    cooldown: Share = 0.5

    @model_validator(mode="after")
    def _whole_members(self) -> Self:
        if "n_trees" in self.model_fields_set and self.n_trees % self.trees_per_member:
            raise ValueError("n_trees must be a multiple of trees_per_member")
        return self

    @property
    def n_members(self) -> int:
        return self.n_trees // self.trees_per_member

    def n_curves(self, n_continuous: int) -> int:
        """The curves that embed each continuous feature."""
        if self.embedding_dim is not None:
            return self.embedding_dim
        if self.n_layers > 1:  # only the map into the stream reads them, so about 256 are cheap
            return min(max(1, 256 // max(1, n_continuous)), 8)
        return 2 if n_continuous <= 80 else 1  # a second one costs each gate a weight

    def sharpness(self, n_features: int) -> float:
        """The deviation of the gates' first logits. Gates over fewer features start sharper."""
        n_features = n_features if self.n_layers == 1 else self.stream_width
        return self.start_sharpness or min(5, max(1.5, 12 / math.sqrt(n_features)))

    def resolve(self, n_rows: int, schema: Schema, pack: Pack | None = None) -> TrainingPlan:
        """The plan for a pack, by default the first. What was given holds in every pack."""
        given = self.model_dump(include=self.model_fields_set)
        given = {"n_packs": 1 if given.keys() & {"n_trees", "patience"} else MOST_PACKS} | given
        pack = only_pack(n_rows) if given["n_packs"] == 1 else pack or first_pack(n_rows)
        if "n_layers" in given or given.keys() & _STREAM_SHAPE:
            pack = pack.shaped(layered=given.get("n_layers") != 1)
        if pack.by_quantiles and self.loss is None and schema.task == "regression":
            given["loss"] = "quantiles"
        if not pack.has_curves and self.embedding_dim is None:
            given["embedding_dim"] = 0
        if not pack.has_crosses:
            given["crosses"] = 0
        given["weight_decay"] = self.weight_decay * pack.decay_factor
        sized = type(self)(**self._automatic(n_rows, schema.n_classes, pack) | given)
        return sized._plan(
            schema,
            weight_decay=sized._scaled_decay(n_rows),
            eases_decay=sized.n_layers > 1,
            validate_every=self.validate_every or self._gap(n_rows, sized.batch_size),
            thins_out=not self.validate_every,
            trial_steps=pack.trial_steps,
        )

    def _automatic(self, n_rows: int, n_classes: int, pack: Pack) -> dict[str, Any]:
        """The values for "auto" on this table. They fit the settings that were given."""
        given, n_members = self.model_fields_set, pack.n_members
        values: dict[str, Any] = {"n_layers": pack.n_layers, "depth": pack.depth}
        if pack.n_layers == 1:  # larger members share out the same trees
            n_members = math.ceil(n_members * LANES / self.trees_per_member)
        else:  # each class needs a leaf, and two values of the stream
            values["depth"] = min(max(pack.depth, math.ceil(math.log2(max(1, n_classes)))), 6)
            values["stream_width"] = min(max(64, LANES * math.ceil(2 * n_classes / LANES)), 256)
        if n_classes > _MOST_LEAF_VALUES:
            values["response_dim"] = _MOST_LEAF_VALUES
        fitting = 1 << (n_rows // _LEAST_STEPS_IN_A_PASS // 2).bit_length()
        size = min(max(fitting, _LEAST_BATCH), _MOST_BATCH)
        size = self.batch_size if "batch_size" in given else size
        gap = self.validate_every or self._gap(n_rows, size)
        return values | {
            "n_trees": n_members * self.trees_per_member,
            "learning_rate": pack.learning_rate,
            "batch_size": size,
            "patience": max(_LEAST_PATIENCE, 4 * gap, min(n_rows // size, _MOST_PATIENCE)),
            "least_gain": 0 if "patience" in given else self.least_gain,
        }

    def _scaled_decay(self, n_rows: int) -> float:
        """More rows need less of it, so it falls as 1 / rows."""
        if self.n_layers == 1:
            return self.weight_decay * (2500 / max(n_rows, 2500))
        # Layers shrink by this share in each step, at any learning rate.
        shrink = self.weight_decay * 5000 / max(n_rows, LARGE_TABLE)
        return min(shrink, 1) / self.learning_rate  # more would flip the weights' signs

    def _gap(self, n_rows: int, batch_size: int) -> int:
        """The steps between the first validations, which then take at most a fifth of the time.

        Predicting a row costs a third of training on it, and a third as many rows are validated.
        """
        steps = max(16, 2 * min(self.validation_rows, n_rows // 3) // batch_size)
        if "patience" in self.model_fields_set and self.patience is not None:
            return min(steps, math.ceil(self.patience / 4))
        return steps

    def _unused(self) -> dict[str, str]:
        unused = {"start_steps": "with embedding_dim: 0"} if self.embedding_dim == 0 else {}
        if self.n_layers == 1 and "n_layers" in self.model_fields_set:
            unused |= dict.fromkeys(_STREAM_SHAPE, "with n_layers: 1")
        if self.patience is None and (self.n_packs == 1 or "n_packs" not in self.model_fields_set):
            unused["least_gain"] = "with patience: null"
        return unused


def checked_response_dim(response_dim: int, n_outputs: int) -> int:
    if response_dim < n_outputs:
        raise InputError(f"response_dim must be at least {n_outputs}, the number of outputs.")
    return response_dim
