"""mGBDT's parameters and their defaults. The registry reads them without importing XGBoost."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

_Count = Annotated[int, Field(ge=1)]
_Width = Annotated[int, Field(ge=1, le=1024)]


class MgbdtSettings(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")

    widths: Annotated[list[_Width], Field(min_length=1, max_length=16)] | None = None
    max_epochs: _Count = 100
    patience: _Count | None = 10
    rounds_per_epoch: _Count = 5
    depth: Annotated[int, Field(ge=1, le=30)] = 5
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.2
    loss: Literal["mse", "mae"] | None = None  # of a regression. None: as the metric
    alpha: Annotated[float, Field(gt=0)] | None = None
    epsilon: Annotated[float, Field(ge=0)] = 1.0
