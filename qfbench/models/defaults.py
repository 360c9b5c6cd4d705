"""Default parameters and search spaces of the models that are not forests."""

from typing import Any

from qfbench.models.mgbdt.settings import MgbdtSettings
from qfbench.models.neural.settings import SEARCH_SPACE
from qfbench.models.neural.settings import SETTINGS as NETWORKS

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
