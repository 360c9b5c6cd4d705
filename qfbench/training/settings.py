"""The trainer's parameters: as a user gives them, and as resolved for one table. Imports no torch.

`TrainingSettings` has the defaults and the ranges, and each model extends it with its own: the
networks here, and the forests in `forest.settings`. Once in a fit, `resolve` turns them into a
`TrainingPlan`, which is all that the trainer reads.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from qfbench.core.errors import InputError
from qfbench.core.machine import DEVICE_PATTERN
from qfbench.core.table import Schema, Task


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_booleans)]
Number = Annotated[float, BeforeValidator(_refuse_booleans)]
Natural = Annotated[Integer, Field(ge=0)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[NonNegative, Field(le=1)]
BelowOne = Annotated[NonNegative, Field(lt=1)]

Loss = Literal["cross-entropy", "mse", "mae", "huber", "quantiles"]
#: The losses under which a few huge targets must decide nothing else either.
ROBUST_LOSSES = "mae", "huber"
#: Under the loss "quantiles", a module gives this many, and their mean is the prediction.
N_QUANTILES = 8

# TabM's authors double the batch, from 32, at each of these numbers of training rows.
_ROWS_THAT_DOUBLE_THE_BATCH = (2800, 4500, 6400, 32_000, 108_000)
PASSES_OF_PATIENCE = 16
_MOST_ROWS_UNVALIDATED = 200_000
_LONGEST_GAP = 16  # between validations that thin out, in `validate_every`


@dataclass(frozen=True)
class TrainingPlan:
    """How one model is trained on one table. A setting fills the field that has its name."""

    settings: Any  # the model's own, with a value for each "auto". They are saved and recorded
    loss: Loss
    optimizer: str
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_steps: int
    patience: int | None
    validate_every: int
    validation_rows: int
    thins_out: bool = False  # whether the gaps between validations grow with the steps
    least_gain: float = 0.0  # see `StoppingState`
    #: Where a `cooldown` ends, if the limits leave room for a much longer run after this one.
    trial_steps: int = 0
    cooldown: float = 0.0  # the last share of the run, in which the learning rate falls to 0
    eases_decay: bool = False  # whether the weight decay falls with the training loss
    gradient_norm: float | None = None  # what the gradient of all parameters is clipped to
    average_decay: float = 0.0  # above 0, a moving average of the weights is validated and kept
    snapshots: int = 1  # above 1, their mean over so many validations is validated and kept
    crosses: int = 0  # how many crosses of columns the inputs may gain
    rank_by_value: bool = False  # see `Preprocessor.fit`

    def validates_at(self, step: int) -> bool:
        """If they thin out, they are a quarter to an eighth of the steps apart, within limits.

        Step 0 is then the prior, so that the result is never worse than a constant. And a small
        table can be overfitted before the first regular validation, so that is halved twice.
        """
        every = self.validate_every
        if not self.thins_out:
            return step > 0 and step % every == 0
        longest = (
            _LONGEST_GAP if self.least_gain else max(1, (self.patience or 1000) // (4 * every))
        )
        gap = min(1 << max(0, (step // every).bit_length() - 3), longest)
        return step % (gap * every) == 0 or step in (every // 4, every // 2)


class TrainingSettings(BaseModel):
    """The defaults here are those of the paper's forest."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    #: The settings that may be "auto", which is the same as leaving them out.
    follows_table: ClassVar[tuple[str, ...]] = ()

    loss: Loss | None = None  # None: cross-entropy for classes, else mse
    optimizer: Literal["qhadam", "adam"] = "qhadam"
    learning_rate: Positive = 0.002
    weight_decay: NonNegative = 0.0
    batch_size: Count = 512
    max_steps: Count = 100_000
    patience: Count | None = 2000  # None: train to `max_steps`. The best state is kept either way
    validate_every: Count = 100
    validation_rows: Count = 30_000
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _without_auto(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in given.items() if k not in cls.follows_table or v != "auto"}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """As a config or an estimator shows them."""
        return cls().model_dump() | dict.fromkeys(cls.follows_table, "auto")

    def resolve(self, n_rows: int, schema: Schema) -> TrainingPlan:
        """The plan for a training table. Settings that follow the table override this."""
        return self._plan(schema)

    def _plan(self, schema: Schema, **derived: Any) -> TrainingPlan:
        named = self.model_dump(include={field.name for field in fields(TrainingPlan)})
        named.update(derived, loss=self.loss_for(schema.task))
        return TrainingPlan(self, **named)

    def loss_for(self, task: Task) -> Loss:
        """The loss to train with. Raises `InputError` if the chosen one does not suit the task."""
        regression = task == "regression"
        if self.loss is None:
            return "mse" if regression else "cross-entropy"
        if (self.loss == "cross-entropy") == regression:
            cure = "mse, mae, huber or quantiles" if regression else "cross-entropy"
            raise InputError(f"loss {self.loss!r} does not suit a {task} task. Use {cure}.")
        return self.loss

    def n_outputs(self, schema: Schema) -> int:
        """The module's: a logit for each of several classes, and otherwise mostly one value."""
        if self.loss == "quantiles":
            return N_QUANTILES
        return schema.n_classes if schema.task == "multiclass" else 1


class NetworkSettings(TrainingSettings):
    """For any module. The defaults are those that TabM's authors recommend."""

    follows_table: ClassVar[tuple[str, ...]] = "batch_size", "patience", "validate_every"

    optimizer: Literal["qhadam", "adam"] = "adam"
    weight_decay: NonNegative = 3e-4
    gradient_norm: Positive | None = 1.0
    cooldown: Share = 0.0
    #: TabM's authors use no moving average. forest-plus has one, so a fair comparison needs it.
    average_decay: BelowOne = 0.99

    def resolve(self, n_rows: int, schema: Schema) -> TrainingPlan:
        given = self.model_dump(include=self.model_fields_set)
        batch_size = given.get(
            "batch_size", 32 << bisect_right(_ROWS_THAT_DOUBLE_THE_BATCH, n_rows)
        )
        automatic = {
            "batch_size": batch_size,
            "patience": PASSES_OF_PATIENCE * math.ceil(n_rows / batch_size),
            "validate_every": math.ceil(min(n_rows, _MOST_ROWS_UNVALIDATED) / batch_size),
        }
        return self.model_copy(update=automatic | given)._plan(schema)


class MlpSettings(NetworkSettings):
    n_blocks: Count = 2
    d_block: Count = 512
    dropout: BelowOne = 0.1
    d_embedding: Natural = 16  # 0: numbers are not embedded
    n_bins: Annotated[Integer, Field(ge=2)] = 48


class TabmSettings(MlpSettings):
    k: Count = 32
    arch_type: Literal["tabm", "tabm-mini", "tabm-packed"] = "tabm"
