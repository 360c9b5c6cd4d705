"""The trainer's parameters, with their defaults and ranges. Imports no torch."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from qfbench.core.errors import InputError
from qfbench.core.table import Schema, Task


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_booleans)]
Number = Annotated[float, BeforeValidator(_refuse_booleans)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]

Loss = Literal["cross-entropy", "mse", "mae", "huber"]
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"


class TrainingSettings(BaseModel):
    """A model's settings extend these with its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    loss: Loss | None = None  # None: cross-entropy for classes, else mse
    optimizer: Literal["qhadam", "adam"] = "qhadam"
    learning_rate: Positive = 0.002
    weight_decay: NonNegative = 0.0
    batch_size: Count = 512
    max_steps: Count = 100_000
    patience: Count | None = 2000
    validate_every: Count = 100
    validation_rows: Count = 30_000
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] = "auto"

    def loss_for(self, task: Task) -> Loss:
        """The loss to train with. Raises `InputError` if the chosen one does not suit the task."""
        regression = task == "regression"
        if self.loss is None:
            return "mse" if regression else "cross-entropy"
        if (self.loss == "cross-entropy") == regression:
            cure = "mse, mae or huber" if regression else "cross-entropy"
            raise InputError(f"loss {self.loss!r} does not suit a {task} task. Use {cure}.")
        return self.loss

    @property
    def resists_outliers(self) -> bool:
        return self.loss in ("mae", "huber")

    def n_outputs(self, schema: Schema) -> int:
        """The module's: a logit for each of several classes, and otherwise one value."""
        return schema.n_classes if schema.task == "multiclass" else 1

    def ranks_values(self) -> bool:
        """Whether a column that is mostly one value is ranked among its distinct values too."""
        return False

    def most_crosses(self) -> int:
        """How many crosses of columns the inputs may gain."""
        return 0

    def share_to_cool(self) -> float:
        """The last part of the run, over which the learning rate falls to 0."""
        return 0.0

    def eases_decay(self) -> bool:
        """Whether the weight decay falls with the training loss."""
        return False

    def longest_gradient(self) -> float | None:
        """The norm that the gradient of all parameters is clipped to."""
        return None

    def validates_at(self, step: int) -> bool:
        return step > 0 and step % self.validate_every == 0

    def sized_for(self, n_rows: int, schema: Schema) -> Self:
        """With a value for each setting that was left to the table, as saved and recorded."""
        return self

    def for_rows(self, n_rows: int) -> Self:
        """The settings that the trainer gets, for a training table of this size."""
        return self
