"""XGBoost behind the model contract: the rules for its parameters, and then the adapter."""

import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from qfbench.core.errors import InputError
from qfbench.core.table import Reals, Rows
from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.base import Booster, mse_from_rmse
from qfbench.models.boosters.parameters import Need, Params
from qfbench.models.boosters.strong import Strong, xgboost_tries
from qfbench.models.features import Encoded, Features, spans
from qfbench.models.per_column import constraints_as_text
from qfbench.task.metrics import MSE
from qfbench.task.stopping import Stopper

_FILE = "xgboost.ubj"
#: XGBoost's names for each task's default metric and its tie-break.
_NATIVE_METRICS = {
    "regression": ["rmse"],
    "binary": ["error", "logloss"],
    "multiclass": ["merror", "mlogloss"],
}

# The scikit-learn class lists the common keys. These are the rest.
_RARER = (
    "rate_drop one_drop skip_drop sample_type normalize_type huber_slope quantile_alpha "
    "tweedie_variance_power max_cached_hist_node sparse_threshold boost_from_average num_class "
    "updater process_type refresh_leaf seed_per_iteration disable_default_eval_metric"
)
_SYNONYMS = (
    (p.ROUNDS, "num_boost_round", "num_round"),
    ("learning_rate", "eta"),
    ("gamma", "min_split_loss"),
    ("reg_lambda", "lambda"),
    ("reg_alpha", "alpha"),
    ("seed", "random_state"),
    ("nthread", "n_jobs"),
)

# `XgBoost.check` catches a key that belongs to another objective or booster.
RULES = p.ParameterRules(
    library="XGBoost",
    names=p.main_names([*xgboost.XGBRegressor().get_params(), *_RARER.split()], _SYNONYMS),
    objectives={
        "regression": "reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror reg:gamma reg:tweedie reg:logistic count:poisson",
        "binary": "binary:logistic reg:logistic",
        "multiclass": "multi:softprob",
    },
    absolute="reg:absoluteerror",
    refused={
        p.SEED: "seed seed_per_iteration",
        p.THREADS: "nthread",
        p.METRIC: "eval_metric disable_default_eval_metric",
        p.DATA: "num_class enable_categorical feature_types missing",
        p.NO_EFFECT: "callbacks feature_weights importance_type validate_parameters",
        "works on existing trees. Use `tree_method`.": "updater process_type refresh_leaf",
    },
    needs={
        "max_bin max_leaves grow_policy": Need(
            "`tree_method: hist` or approx", lambda params, _: params.get("tree_method") != "exact"
        ),
        "sampling_method": p.any_set("a `subsample`", "subsample"),
        "multi_strategy": Need("several classes", lambda _, task: task == "multiclass"),
        "scale_pos_weight": Need("two classes", lambda _, task: task == "binary"),
    },
)


class XgBoost(Booster):
    libraries = ("xgboost",)
    rules = RULES
    library_error = xgboost.core.XGBoostError

    _trees: xgboost.Booster

    def check(self) -> None:
        # XGBoost only warns of a key that it has no use for.
        with warnings.catch_warnings(record=True) as caught, xgboost.config_context(verbosity=1):
            warnings.simplefilter("always")
            super().check()
        for warning in caught:
            if unused := re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message)):
                raise InputError(
                    f"XGBoost: {unused[1]} has no effect with this objective, booster and tree "
                    "method. Remove it, or change those."
                )

    def _complete(self, params: Params) -> Params:
        setup, task = self.setup, self.setup.schema.task
        ours: Params = {
            "eval_metric": _NATIVE_METRICS[task],
            "seed": setup.seed,
            "nthread": setup.threads,
            "device": "cpu" if setup.device == "auto" else setup.device,
        }
        if task == "multiclass":
            ours["num_class"] = setup.schema.n_classes
        if params.get("booster") == "gblinear":
            raise InputError("XGBoost: gblinear builds no trees. Use gbtree or dart.")
        params = params | constraints_as_text(params)
        for key, value in params.items():
            if isinstance(value, list | dict):
                raise InputError(f"XGBoost: {key} takes a single value, not {value!r}.")
        return ours | params

    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        threads = self.setup.threads
        if params.get("tree_method") in ("exact", "approx"):
            train_set, valid_set = _unbinned(train, threads), _unbinned(valid, threads)
        else:
            train_set = binned(train, threads, params.get("max_bin"))
            valid_set = binned(valid, threads, params.get("max_bin"), train_set)
        booster = xgboost.Booster(params, [train_set, valid_set])
        resolved = _resolved(json.loads(booster.save_config()))
        self._device = "cpu" if resolved["device"] == "cpu" else "cuda"
        if params["device"] != "cpu" and self._device == "cpu":  # it falls back with a warning
            raise self._no_cuda()
        stopper.begin()
        while True:
            booster.update(train_set, stopper.state.step)
            if self._library_can_score(valid):
                scores = self._native_scores(booster, valid_set)
            else:
                scores = self._scores_of(booster.predict(valid_set), valid)
            if not stopper.goes_on(*scores):
                break
        # Unlike the other libraries, XGBoost would predict with the rounds after its best too.
        self._trees = booster[: stopper.finish()]
        return _resolved(json.loads(booster.save_config()))

    def _native_scores(self, booster: xgboost.Booster, valid: xgboost.DMatrix) -> list[float]:
        scores = [float(part.rpartition(":")[2]) for part in booster.eval(valid).split("\t")[1:]]
        return [mse_from_rmse(scores[0], self._scale)] if self.setup.metric is MSE else scores

    def _predict(self, rows: Rows) -> Reals:
        return np.asarray(self._trees.inplace_predict(self._features.of(rows)))

    def onnx_refusal(self) -> str:
        if self.setup.params.get("multi_strategy") == "multi_output_tree":
            return "the converter does not know `multi_output_tree`. Train without it"
        return ""

    def _save_trees(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(self._trees.save_raw("ubj"))

    def _load_trees(self, folder: Path) -> None:
        self._trees = xgboost.Booster({"nthread": self.setup.threads}, model_file=folder / _FILE)


class XgBoostStrong(Strong, XgBoost):
    tries = staticmethod(xgboost_tries)

    def _complete(self, params: Params) -> Params:
        """Its deep trees with fine bins would keep gigabytes of histograms, for the same trees."""
        cache = {} if params.get("tree_method") == "exact" else {"max_cached_hist_node": 256}
        return super()._complete(cache | params)


class _ChunkIterator(xgboost.DataIter):
    """Hands a split to XGBoost without ever holding its values whole."""

    def __init__(self, split: Encoded) -> None:
        super().__init__()
        self._split, self._spans = split, list(spans(split.table))
        self._next = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._spans):
            return False
        matrix, target = self._split.chunk(self._next)
        weights, types = self._split.weights, _types(self._split.features)
        weight = None if weights is None else weights[self._spans[self._next]]
        input_data(data=matrix, label=target, weight=weight, feature_types=types)
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def binned(
    split: Encoded, threads: int, max_bin: Any = None, reference: xgboost.DMatrix | None = None
) -> xgboost.DMatrix:
    """About a byte a value. Columns go unnamed, as XGBoost refuses some names."""
    return xgboost.QuantileDMatrix(
        _ChunkIterator(split),
        ref=reference,
        max_bin=max_bin,
        nthread=threads,
        enable_categorical=True,
    )


def _unbinned(split: Encoded, threads: int) -> xgboost.DMatrix:
    """For the tree methods that need the values themselves."""
    matrix, target = split.whole()
    types = _types(split.features)
    return xgboost.DMatrix(
        matrix,
        target,
        weight=split.weights,
        feature_types=types,
        nthread=threads,
        enable_categorical=True,
    )


def _types(features: Features) -> list[str]:
    return ["c" if column in features.native else "q" for column in range(features.width)]


def _resolved(config: Params) -> Params:
    """The parameters in XGBoost's nested configuration, where every value is text."""
    flat: Params = {}
    for key, value in config.items():
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict):
                flat |= _resolved(part)
            elif key in RULES.names:
                flat[key] = _as_number(part)
    return flat


def _as_number(text: str) -> Any:
    try:
        number = json.loads(text)
    except ValueError:
        return text
    return float(f"{number:.7g}") if isinstance(number, float) else number  # 0.300000012 is 0.3
