"""The parameters of forest-plus, with their defaults and ranges. Imports no torch."""

import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, StrictBool, model_validator

from qfbench.forest import plus_sizes as sizes
from qfbench.forest.tree_settings import TreeSettings
from qfbench.task.table import Schema
from qfbench.training.settings import Count, Integer, NonNegative, Positive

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
        n_layers = sizes.layers_for(n_rows)
        if given.keys() & _OF_THE_STREAM:
            n_layers = max(n_layers, 2)
        n_layers = given.get("n_layers", n_layers)
        n_trees = math.ceil(self.n_trees / self.trees_per_member) * self.trees_per_member
        chosen = self.model_dump()
        chosen.update(n_layers=n_layers, n_trees=n_trees, response_dim=sizes.leaf_values(schema))
        if n_layers > 1:
            chosen |= sizes.deep_defaults(n_rows, schema, self.trees_per_member)
        chosen |= given
        if "patience" not in given and n_rows >= sizes.LEAST_ROWS_FOR_LAYERS:
            chosen["patience"] = sizes.patience_for(n_rows, chosen["batch_size"])
        return type(self)(**chosen)

    def for_rows(self, n_rows: int) -> Self:
        every = sizes.steps_between_validations(n_rows, self.batch_size, self.validation_rows)
        if self.patience is not None and n_rows >= sizes.LEAST_ROWS_FOR_LAYERS:
            every = min(every, math.ceil(self.patience / 4))
        decay = sizes.scaled_decay(self.weight_decay, n_rows, self.n_layers, self.learning_rate)
        changes = {"weight_decay": decay, "validate_every": self.validate_every or every}
        scaled = self.model_copy(update=changes)
        scaled._validates_early = self.validate_every is None
        return scaled

    def _unused(self) -> dict[str, str]:
        unused = {"start_steps": "with embedding_dim: 0"} if self.embedding_dim == 0 else {}
        if self.n_layers == 1 and "n_layers" in self.model_fields_set:
            unused |= dict.fromkeys(_OF_THE_STREAM, "with n_layers: 1")
        return unused
