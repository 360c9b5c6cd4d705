"""LightGBM behind the model contract: the rules for its parameters, and then the adapter."""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import _ConfigAliases  # the library's own list has no public name
from scipy.special import expit, softmax

from qfbench.core.errors import InputError
from qfbench.core.table import Floats, Reals, Rows, Task
from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.base import Booster, mse_from_rmse
from qfbench.models.boosters.parameters import Need, Params
from qfbench.models.boosters.strong import Strong, lightgbm_tries
from qfbench.models.features import Encoded, spans
from qfbench.task.stopping import Stopper

_FILE = "lightgbm.txt"
_BIN_SAMPLE_ROWS = 200_000  # LightGBM's default
#: LightGBM's names for each task's default metric and its tie-break.
_NATIVE_METRICS = {
    "regression": ["l2"],
    "binary": ["binary_error", "binary_logloss"],
    "multiclass": ["multi_error", "multi_logloss"],
}

_LEAVES_IN_A_BLOCK = 16_384  # about half a megabyte
#: With fewer, the calls cost more than the cache saves.
_LEAST_BLOCKS, _LEAST_ROWS = 4, 16

#: By objective, from the sum of the trees to a prediction. Any other is left to LightGBM.
_LINKS: dict[str, Callable[[Reals], Reals]] = {
    "regression": np.asarray,
    "regression_l1": np.asarray,
    "binary": expit,
    "multiclass": partial(softmax, axis=1),
}

_BAGGING = "bagging_fraction pos_bagging_fraction neg_bagging_fraction"
_ON_GPU = "gpu_platform_id gpu_device_id gpu_device_id_list gpu_use_dp num_gpu"


def _names() -> dict[str, str]:
    ours = {"num_iterations": p.ROUNDS, "early_stopping_round": p.PATIENCE}
    aliases = _ConfigAliases._get_all_param_aliases()
    return p.main_names((), ([ours.get(main, main), *rest] for main, rest in aliases.items()))


def _objective(wording: str, names: str) -> Need:
    return Need(wording, lambda params, task: params.get("objective", task) in names.split())


def _is_on(key: str, wording: str | None = None) -> Need:
    off = (None, False, "false")
    return Need(wording or f"`{key}: true`", lambda params, _: params.get(key) not in off)


def _bags(params: Params, _: Task) -> bool:
    """A fraction of 1 asks for nothing, so it needs nothing."""
    whole = all(params.get(key, 1) == 1 for key in _BAGGING.split())
    return whole or params.get("bagging_freq", 0) != 0


def _has_fraction(params: Params, _: Task) -> bool:
    return params["bagging_freq"] == 0 or any(key in params for key in _BAGGING.split())


def _uses_goss(params: Params, _: Task) -> bool:
    return "goss" in (params.get("data_sample_strategy"), params.get("boosting"))


_NEEDS = {
    _BAGGING: Need("`bagging_freq: 1` or more", _bags),
    "bagging_freq": Need("a `bagging_fraction`", _has_fraction),
    "pos_bagging_fraction neg_bagging_fraction": _objective("two classes", "binary"),
    "is_unbalance scale_pos_weight sigmoid": _objective(
        "the objective binary or multiclassova", "binary multiclassova multiclass_ova ova ovr"
    ),
    "reg_sqrt": Need("a regression data set", lambda _, task: task == "regression"),
    "alpha": _objective("the objective huber or quantile", "huber quantile"),
    "fair_c": p.set_to("objective", "fair"),
    "poisson_max_delta_step": p.set_to("objective", "poisson"),
    "tweedie_variance_power": p.set_to("objective", "tweedie"),
    "drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop": p.set_to("boosting", "dart"),
    "learning_rate": Need(
        "a `boosting` other than rf",
        lambda params, _: params.get("boosting") not in ("rf", "random_forest"),
    ),
    "top_rate other_rate": Need("`data_sample_strategy: goss`", _uses_goss),
    "linear_lambda": _is_on("linear_tree"),
    "monotone_constraints_method monotone_penalty": _is_on(
        "monotone_constraints", "`monotone_constraints`"
    ),
    "num_grad_quant_bins quant_train_renew_leaf stochastic_rounding": _is_on("use_quantized_grad"),
    "cegb_tradeoff": Need(
        "a `cegb_penalty_...`",
        lambda params, _: any(key.startswith("cegb_penalty") for key in params),
    ),
    _ON_GPU: p.set_to("device_type", "cuda", "gpu"),
}

RULES = p.ParameterRules(
    library="LightGBM",
    names=_names(),
    objectives={
        "regression": "regression regression_l2 l2 mean_squared_error mse l2_root rmse "
        "root_mean_squared_error regression_l1 l1 mean_absolute_error mae huber fair poisson "
        "quantile mape mean_absolute_percentage_error gamma tweedie",
        "binary": "binary cross_entropy xentropy",
        "multiclass": "multiclass softmax multiclassova multiclass_ova ova ovr",
    },
    absolute="regression_l1",
    refused={
        p.SEED: "seed bagging_seed feature_fraction_seed extra_seed drop_seed data_random_seed "
        "objective_seed",
        p.THREADS: "num_threads",
        p.METRIC: "metric first_metric_only early_stopping_min_delta metric_freq multi_error_top_k "
        "eval_at is_provide_training_metric auc_mu_weights",
        p.DATA: "data valid num_class categorical_feature label_column weight_column group_column "
        "ignore_column header",
        p.FILE: "forcedsplits_filename forcedbins_filename input_model",
        # For its command-line program, for ranking and for several machines.
        p.NO_EFFECT: "config task output_model output_result snapshot_freq "
        "saved_feature_importance_type two_round save_binary precise_float_parser "
        "parser_config_file refit_decay_rate convert_model convert_model_language "
        "start_iteration_predict num_iteration_predict predict_raw_score predict_leaf_index "
        "predict_contrib predict_disable_shape_check pred_early_stop pred_early_stop_freq "
        "pred_early_stop_margin bagging_by_query label_gain lambdarank_norm "
        "lambdarank_truncation_level lambdarank_position_bias_regularization tree_learner top_k "
        "pre_partition num_machines local_listen_port time_out machines machine_list_filename",
    },
    needs=_NEEDS,
)


class LightGbm(Booster):
    libraries = ("lightgbm",)
    rules = RULES
    library_error = lightgbm.basic.LightGBMError

    _trees: lightgbm.Booster

    def check(self) -> None:
        try:
            super().check()
        except InputError as error:
            if "not enabled in this build" not in str(error):
                raise
            raise InputError(
                "this build of LightGBM cannot use a GPU. Use `device: auto`, which leaves the "
                "boosters on the CPU, or give lightgbm `params: {device_type: cpu}`."
            ) from error

    def _complete(self, params: Params) -> Params:
        setup, task = self.setup, self.setup.schema.task
        ours: Params = {
            "num_class": setup.schema.n_classes if task == "multiclass" else 1,
            "seed": setup.seed,
            "num_threads": setup.threads,
            "device_type": "cuda" if setup.device.startswith("cuda") else "cpu",
            "verbosity": -1,
        }
        # Left alone, LightGBM chooses by timing both layouts, and row-wise doubles its data.
        if "force_row_wise" not in params:
            ours["force_col_wise"] = True
        params = ours | params
        self._device = "cpu" if params["device_type"] == "cpu" else "cuda"
        return {"deterministic": self._device == "cpu"} | params

    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        native = _NATIVE_METRICS[self.setup.schema.task] if self._library_can_score(valid) else []
        params = params | {"metric": native or "None"}
        train_set = _dataset(train, params)
        booster = lightgbm.Booster(params, train_set)
        booster.add_valid(_dataset(valid, params, train_set), "valid")
        lengths = []  # a round that finds no split adds no tree
        stopper.begin()
        while True:
            booster.update()
            lengths.append(booster.current_iteration())
            if not stopper.goes_on(*self._scores(booster, valid, native)):
                break
        text = booster.model_to_string(num_iteration=lengths[stopper.finish() - 1])
        self._trees = lightgbm.Booster(model_str=text)
        return dict(self._trees.params)

    def _scores(self, booster: lightgbm.Booster, valid: Encoded, native: list[str]) -> list[float]:
        def ours(outputs: Reals, _: lightgbm.Dataset) -> list[Any]:
            """LightGBM wants (name, value, higher is better), of which only the value is used."""
            return [("score", score, False) for score in self._scores_of(outputs, valid)]

        if not native:
            return [result[2] for result in booster.eval_valid(ours)]
        by_name = {result[1]: float(result[2]) for result in booster.eval_valid()}
        if native == ["l2"]:
            return [mse_from_rmse(math.sqrt(by_name["l2"]), self._scale)]
        return [by_name[name] for name in native]

    def _predict(self, rows: Rows) -> Reals:
        return predict_in_blocks(self._trees, self._features.of(rows), self.setup.threads)

    def onnx_refusal(self) -> str:
        for key in filter(self._trees.params.get, ("linear_tree", "zero_as_missing")):
            return f"the converter does not know `{key}`. Train without it"
        return ""

    def _save_trees(self, folder: Path) -> None:
        # Through Python, which reports a full disk and takes any path on Windows.
        (folder / _FILE).write_bytes(self._trees.model_to_string().encode())

    def _load_trees(self, folder: Path) -> None:
        text = (folder / _FILE).read_bytes().decode(errors="replace")
        if "end of parameters" not in text:  # on a cut file LightGBM ends the process
            raise self.library_error(f"{_FILE} is cut short")
        self._trees = lightgbm.Booster(model_str=text)


class LightGbmStrong(Strong, LightGbm):
    tries = staticmethod(lightgbm_tries)


class _RowSequence(lightgbm.Sequence):
    """A split that LightGBM reads in order, twice: some rows for the bins, then all of them."""

    def __init__(self, split: Encoded) -> None:
        self.target = np.empty(len(split), np.float32)  # complete once every row has been read
        self._split = split
        self._spans = list(spans(split.table))
        self._held = -1
        self._matrix: Floats = np.empty((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, which: int | slice | list[int]) -> Reals:
        if isinstance(which, slice):
            return self._between(which.start, which.stop)
        if isinstance(which, list):
            return np.array([self[row] for row in which])
        return self._between(which, which + 1)[0].astype(np.float64)  # it bins doubles only

    def _between(self, start: int, stop: int) -> Floats:
        index = bisect_right(self._spans, start, key=lambda span: span.stop)
        span = self._spans[index]
        if index != self._held:
            self._matrix, self.target[span] = self._split.chunk(index)
            self._held = index
        head = self._matrix[start - span.start : stop - span.start]
        return head if stop <= span.stop else np.vstack([head, self._between(span.stop, stop)])


def _dataset(
    split: Encoded, params: Params, reference: lightgbm.Dataset | None = None
) -> lightgbm.Dataset:
    """Bin a split by the leaner of two paths, and let go of its values.

    Streaming holds its sample for the bins twice over in float64, which pays only for a table
    that is much longer than that sample. Columns go unnamed, as LightGBM refuses many names.
    """
    values: Floats | _RowSequence
    sample_rows = int(params.get("bin_construct_sample_cnt", _BIN_SAMPLE_ROWS))
    streams = reference is not None or len(split) > 2 * sample_rows
    if streams and not params.get("linear_tree"):  # linear trees keep the values themselves
        values = _RowSequence(split)
        target = values.target
    else:
        values, target = split.whole()
    native: list[int] = list(split.features.native)
    dataset = lightgbm.Dataset(
        values, target, reference, split.weights, params=params, categorical_feature=native
    )
    return dataset.construct()


def predict_in_blocks(trees: lightgbm.Booster, matrix: Floats, threads: int) -> Reals:
    """What `trees.predict` gives, but for the order of a sum of doubles.

    LightGBM takes each row through every tree before the next row. Once the trees outgrow the
    cache, nearly all of that time is spent waiting for memory. A block of trees stays in the cache
    for all the rows.
    """
    predict = partial(trees.predict, matrix, num_threads=threads)
    # Each call copies every row, so a block has at least a tree for each column.
    n_trees = max(_LEAVES_IN_A_BLOCK // trees.params["num_leaves"], matrix.shape[1])
    rounds = max(1, n_trees // trees.num_model_per_iteration())
    starts, params = range(0, trees.current_iteration(), rounds), trees.params
    is_plain_sum = params["boosting"] != "rf" and not params["reg_sqrt"] and params["sigmoid"] == 1
    link = _LINKS.get(params["objective"]) if is_plain_sum else None
    if link is None or len(starts) < _LEAST_BLOCKS or len(matrix) < _LEAST_ROWS:
        return np.asarray(predict())
    blocks = (predict(start_iteration=at, num_iteration=rounds, raw_score=True) for at in starts)
    return link(reduce(np.add, map(np.asarray, blocks)))
