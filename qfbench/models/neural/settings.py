"""The networks' parameters, with their defaults, ranges and search spaces. Imports no torch."""

import math
from bisect import bisect_right
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from qfbench.task.table import Schema
from qfbench.training.settings import Count, Integer, NonNegative, Positive, TrainingSettings

Share = Annotated[NonNegative, Field(lt=1)]

# TabM's authors double the batch, from 32, at each of these numbers of training rows.
_ROWS_THAT_DOUBLE_THE_BATCH = (2800, 4500, 6400, 32_000, 108_000)
_PASSES_OF_PATIENCE = 16
_MOST_ROWS_UNVALIDATED = 200_000


class NetworkSettings(TrainingSettings):
    """For any module. The defaults are TabM's authors', with the forests' average of weights."""

    optimizer: Literal["qhadam", "adam"] = "adam"
    weight_decay: NonNegative = 3e-4
    gradient_norm: Positive | None = 1.0
    cooldown: Annotated[NonNegative, Field(le=1)] = 0.0
    average_decay: Share = 0.99
    batch_size: Count | Literal["auto"] = "auto"  # type: ignore[assignment]
    patience: Count | Literal["auto"] | None = "auto"  # type: ignore[assignment]
    validate_every: Count | Literal["auto"] = "auto"  # type: ignore[assignment]

    def share_to_cool(self) -> float:
        return self.cooldown

    def longest_gradient(self) -> float | None:
        return self.gradient_norm

    def sized_for(self, n_rows: int, schema: Schema) -> Self:
        usual_batch = 32 << bisect_right(_ROWS_THAT_DOUBLE_THE_BATCH, n_rows)
        batch_size = usual_batch if self.batch_size == "auto" else self.batch_size
        sized = {
            "batch_size": batch_size,
            "patience": _PASSES_OF_PATIENCE * math.ceil(n_rows / batch_size),
            "validate_every": math.ceil(min(n_rows, _MOST_ROWS_UNVALIDATED) / batch_size),
        }
        return self.model_copy(
            update={name: value for name, value in sized.items() if getattr(self, name) == "auto"}
        )


class MlpSettings(NetworkSettings):
    n_blocks: Count = 2
    d_block: Count = 512
    dropout: Share = 0.1
    d_embedding: Annotated[Integer, Field(ge=0)] = 16  # 0: numbers are not embedded
    n_bins: Annotated[Integer, Field(ge=2)] = 48


class TabmSettings(MlpSettings):
    k: Count = 32
    arch_type: Literal["tabm", "tabm-mini", "tabm-packed"] = "tabm"


SETTINGS: dict[str, type[NetworkSettings]] = {"mlp": MlpSettings, "tabm": TabmSettings}

#: That of the TabM paper, for the MLP too. Its weight decay may also be 0.
SEARCH_SPACE: dict[str, Any] = {
    "n_blocks": {"low": 1, "high": 4},
    "d_block": {"low": 64, "high": 1024},
    "dropout": {"low": 0.0, "high": 0.5},
    "learning_rate": {"low": 1e-4, "high": 5e-3, "log": True},
    "weight_decay": {"low": 1e-4, "high": 1e-1, "log": True},
    "n_bins": {"low": 2, "high": 128},
    "d_embedding": {"low": 8, "high": 32},
}
