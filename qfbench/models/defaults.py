"""Default parameters and search spaces of the models that are not forests."""

import math
from bisect import bisect_right
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from qfbench.core.table import Schema
from qfbench.training.settings import Count, Integer, NonNegative, Positive, TrainingSettings

# MERGED settings:
# mGBDT's parameters and their defaults. The registry reads them without importing XGBoost.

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


# MERGED settings:
# The networks' parameters, with their defaults, ranges and search spaces. Imports no torch.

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


NETWORKS: dict[str, type[NetworkSettings]] = {"mlp": MlpSettings, "tabm": TabmSettings}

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


# MERGED defaults:
# (its docstring heads the file)

#: All three libraries know these two names. Everything else is left to the library.
BOOSTER = {"n_estimators": 10_000, "early_stopping_rounds": 100}

PARAMETERS: dict[str, dict[str, Any]] = {
    "lightgbm": BOOSTER,
    "xgboost": BOOSTER,
    "catboost": BOOSTER,
    "mgbdt": MgbdtSettings().model_dump(exclude={"loss"}),  # a new default would change run ids
}


def _between(low: float, high: float, *, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log}


SPACES: dict[str, dict[str, Any]] = {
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
}

#: Each chooses its own settings, so it needs no defaults of its own.
STRONG = {f"{name}-strong": name for name in ("lightgbm", "xgboost", "catboost")}
PARAMETERS |= dict.fromkeys(STRONG, BOOSTER)
SPACES |= {strong: SPACES[plain] for strong, plain in STRONG.items()}

PARAMETERS |= {name: kind().model_dump(exclude={"device"}) for name, kind in NETWORKS.items()}
SPACES |= dict.fromkeys(NETWORKS, SEARCH_SPACE)

#: The other defaults are pytabkit's, and differ by task. The space is that of the RealMLP paper.
PARAMETERS["realmlp"] = {"n_epochs": 256}
SPACES["realmlp"] = {
    "num_emb_type": ["none", "pbld", "pl", "plr"],
    "add_front_scale": [True, False],
    "lr": _between(0.02, 0.3, log=True),
    "p_drop": [0.0, 0.15, 0.3],
    "wd": [0.0, 0.02],
    "plr_sigma": _between(0.05, 0.5, log=True),
    "act": ["relu", "selu", "mish"],
    "hidden_sizes": [[256] * 3, [64] * 5, [512]],
}
