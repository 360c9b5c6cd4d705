"""Each built-in model's default parameters, and where `tune` looks if a config gives no space.

The registry reads these without importing any model's library. The forests' parameters are in
`forest.settings`, and those of the trainer in `training.settings`.
"""

import math
from bisect import bisect_right
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qfbench.core.table import Schema
from qfbench.forest.settings import SETTINGS as FORESTS
from qfbench.training.settings import (
    Count,
    Integer,
    NonNegative,
    Positive,
    TrainingPlan,
    TrainingSettings,
)

_Share = Annotated[NonNegative, Field(lt=1)]
_Width = Annotated[int, Field(ge=1, le=1024)]

# TabM's authors double the batch, from 32, at each of these numbers of training rows.
_ROWS_THAT_DOUBLE_THE_BATCH = (2800, 4500, 6400, 32_000, 108_000)
_PASSES_OF_PATIENCE = 16
_MOST_ROWS_UNVALIDATED = 200_000


class NetworkSettings(TrainingSettings):
    """For any module. The defaults are those that TabM's authors recommend.

    We add a moving average of the weights, because forest-plus has one.
    """

    optimizer: Literal["qhadam", "adam"] = "adam"
    weight_decay: NonNegative = 3e-4
    gradient_norm: Positive | None = 1.0
    cooldown: Annotated[NonNegative, Field(le=1)] = 0.0
    average_decay: _Share = 0.99
    batch_size: Count | Literal["auto"] = "auto"  # type: ignore[assignment]
    patience: Count | Literal["auto"] | None = "auto"  # type: ignore[assignment]
    validate_every: Count | Literal["auto"] = "auto"  # type: ignore[assignment]

    def resolve(self, n_rows: int, schema: Schema) -> TrainingPlan:
        usual_batch = 32 << bisect_right(_ROWS_THAT_DOUBLE_THE_BATCH, n_rows)
        batch_size = usual_batch if self.batch_size == "auto" else self.batch_size
        automatic = {
            "batch_size": batch_size,
            "patience": _PASSES_OF_PATIENCE * math.ceil(n_rows / batch_size),
            "validate_every": math.ceil(min(n_rows, _MOST_ROWS_UNVALIDATED) / batch_size),
        }
        chosen = {name: value for name, value in automatic.items() if vars(self)[name] == "auto"}
        return self.model_copy(update=chosen)._plan(schema)


class MlpSettings(NetworkSettings):
    n_blocks: Count = 2
    d_block: Count = 512
    dropout: _Share = 0.1
    d_embedding: Annotated[Integer, Field(ge=0)] = 16  # 0: numbers are not embedded
    n_bins: Annotated[Integer, Field(ge=2)] = 48


class TabmSettings(MlpSettings):
    k: Count = 32
    arch_type: Literal["tabm", "tabm-mini", "tabm-packed"] = "tabm"


class MgbdtSettings(BaseModel):
    """The published settings are unknown, so these were chosen on small tables' validation rows."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")

    #: Of the hidden layers. None: one layer as wide as the classes, from 4 to 16.
    widths: Annotated[list[_Width], Field(min_length=1, max_length=16)] | None = None
    max_epochs: Count = 100
    patience: Count | None = 10
    rounds_per_epoch: Count = 5
    depth: Annotated[int, Field(ge=1, le=30)] = 5
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.2
    loss: Literal["mse", "mae"] | None = None  # of a regression. None: as the metric
    alpha: Annotated[float, Field(gt=0)] | None = None  # None: 0.5 for regression, 3 for classes
    epsilon: Annotated[float, Field(ge=0)] = 1.0


#: All three libraries know these two names. Everything else is left to the library.
BOOSTER = {"n_estimators": 10_000, "early_stopping_rounds": 100}
#: Each strong booster and its plain one. It chooses its own settings, so it needs no more defaults.
STRONG = {f"{name}-strong": name for name in ("lightgbm", "xgboost", "catboost")}

#: For a model on our trainer they include `device`, which the registry takes out.
PARAMETERS: dict[str, dict[str, Any]] = {
    **{name: settings.defaults() for name, settings in FORESTS.items()},
    **dict.fromkeys([*STRONG, *STRONG.values()], BOOSTER),
    "mgbdt": MgbdtSettings().model_dump(),
    "mlp": MlpSettings().model_dump(),
    "tabm": TabmSettings().model_dump(),
    "realmlp": {"n_epochs": 256},  # the others are pytabkit's, and differ by task
}


def _between(low: float, high: float, *, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log}


SPACES: dict[str, dict[str, Any]] = {
    "forest": {
        "learning_rate": _between(5e-4, 2e-2, log=True),
        "depth": [4, 5, 6],
        "n_trees": [256, 512, 1024],
        "attention": ["sigmoid", "softmax", "none"],
        "selection": ["entmax", "dense"],
    },
    "forest-plus": {
        "learning_rate": _between(3e-3, 5e-2, log=True),
        "depth": [4, 5, 6, 7],
        "weight_decay": _between(0.03, 3.0, log=True),
        "start_sharpness": _between(1.0, 8.0, log=True),
        "embedding_dim": [0, 1, 2, 3],
    },
    "node": {"n_layers": [2, 4, 8], "n_trees": [1024, 2048], "depth": [6, 8]},
    "lightgbm": {
        "learning_rate": _between(0.01, 0.2, log=True),
        "num_leaves": _between(8, 256, log=True),
        "min_data_in_leaf": _between(2, 200, log=True),
        "feature_fraction": _between(0.4, 1.0),
        "bagging_fraction": _between(0.5, 1.0),
        "bagging_freq": [1],
        "lambda_l2": _between(1e-3, 100.0, log=True),
    },
    "xgboost": {
        "learning_rate": _between(0.01, 0.3, log=True),
        "max_depth": _between(3, 11),
        "min_child_weight": _between(0.01, 100.0, log=True),
        "colsample_bytree": _between(0.4, 1.0),
        "subsample": _between(0.5, 1.0),
        "reg_lambda": _between(1e-3, 100.0, log=True),
    },
    "catboost": {
        "learning_rate": _between(0.01, 0.2, log=True),
        "depth": _between(4, 10),
        "l2_leaf_reg": _between(0.5, 30.0, log=True),
        "random_strength": _between(0.1, 10.0, log=True),
        "leaf_estimation_iterations": _between(1, 10),
    },
    "mgbdt": {
        "depth": _between(3, 8),
        "learning_rate": _between(0.03, 0.4, log=True),
        "epsilon": _between(0.1, 2.0, log=True),
        "rounds_per_epoch": [3, 5, 8],
    },
    "tabm": {  # that of the TabM paper, whose weight decay may also be 0
        "n_blocks": _between(1, 4),
        "d_block": _between(64, 1024),
        "dropout": _between(0.0, 0.5),
        "learning_rate": _between(1e-4, 5e-3, log=True),
        "weight_decay": _between(1e-4, 1e-1, log=True),
        "n_bins": _between(2, 128),
        "d_embedding": _between(8, 32),
    },
    "realmlp": {  # that of the RealMLP paper
        "num_emb_type": ["none", "pbld", "pl", "plr"],
        "add_front_scale": [True, False],
        "lr": _between(0.02, 0.3, log=True),
        "p_drop": [0.0, 0.15, 0.3],
        "wd": [0.0, 0.02],
        "plr_sigma": _between(0.05, 0.5, log=True),
        "act": ["relu", "selu", "mish"],
        "hidden_sizes": [[256] * 3, [64] * 5, [512]],
    },
}
SPACES |= {"mlp": SPACES["tabm"]} | {strong: SPACES[plain] for strong, plain in STRONG.items()}
