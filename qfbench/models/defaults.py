"""Each built-in model's default parameters, and where `tune` looks if a config gives no space."""

import pkgutil
from typing import Any

#: All three libraries know these two names. Everything else is left to the library.
BOOSTER = {"n_estimators": 10_000, "early_stopping_rounds": 100}
#: Each strong booster and its plain one. It chooses its own settings, so it needs no more defaults.
STRONG = {f"{name}-strong": name for name in ("lightgbm", "xgboost", "catboost")}

#: The classes that declare a model's parameters. None imports the model's library, and a run
#: imports only its own.
_SETTINGS = {
    "forest": "qfbench.forest.settings:ForestSettings",
    "forest-plus": "qfbench.forest.settings:ForestPlusSettings",
    "node": "qfbench.forest.settings:NodeSettings",
    "mlp": "qfbench.training.settings:MlpSettings",
    "tabm": "qfbench.training.settings:TabmSettings",
    "mgbdt": "qfbench.models.boosters.parameters:MgbdtSettings",
}
#: Where a library declares the parameters, these replace some of its defaults.
_LIBRARY_OVERRIDES = dict.fromkeys([*STRONG, *STRONG.values()], BOOSTER) | {
    "realmlp": {"n_epochs": 256}
}


def parameters(model: str) -> dict[str, Any]:
    """For a model on our trainer they include `device`, which the registry takes out."""
    if model in _SETTINGS:
        return dict(pkgutil.resolve_name(_SETTINGS[model]).defaults())
    return dict(_LIBRARY_OVERRIDES.get(model, {}))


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
