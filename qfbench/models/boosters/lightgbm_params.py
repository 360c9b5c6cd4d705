"""LightGBM's parameters: which exist, which the harness owns, and which need others."""

from lightgbm.basic import _ConfigAliases  # the library's own list has no public name

from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.parameters import Need
from qfbench.task.table import Task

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


def _bags(params: p.Params, _: Task) -> bool:
    """A fraction of 1 asks for nothing, so it needs nothing."""
    whole = all(params.get(key, 1) == 1 for key in _BAGGING.split())
    return whole or params.get("bagging_freq", 0) != 0


def _has_fraction(params: p.Params, _: Task) -> bool:
    return params["bagging_freq"] == 0 or any(key in params for key in _BAGGING.split())


def _uses_goss(params: p.Params, _: Task) -> bool:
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
        p.UNUSED: "config task output_model output_result snapshot_freq "
        "saved_feature_importance_type two_round save_binary precise_float_parser "
        "parser_config_file refit_decay_rate convert_model convert_model_language "
        "start_iteration_predict num_iteration_predict predict_raw_score predict_leaf_index "
        "predict_contrib predict_disable_shape_check pred_early_stop pred_early_stop_freq "
        "pred_early_stop_margin bagging_by_query label_gain lambdarank_norm "
        "lambdarank_truncation_level lambdarank_position_bias_regularization tree_learner top_k "
        "pre_partition num_machines local_listen_port time_out machines machine_list_filename",
    },
    needs=_NEEDS,
    untried="monotone_constraints interaction_constraints feature_contri max_bin_by_feature "
    "cegb_penalty_feature_lazy cegb_penalty_feature_coupled",
)
