"""CatBoost's parameters: which exist, which the harness owns, and which need others.

CatBoost itself refuses most combinations that make no sense, when it trains.
"""

import inspect

import catboost

from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.parameters import Need
from qfbench.task.table import Task

_ON_GPU = "devices gpu_ram_part pinned_memory_size gpu_cat_features_storage data_partition"
_SYNONYMS = (
    (p.ROUNDS, "iterations", "num_boost_round", "num_trees"),
    (p.PATIENCE, "od_wait"),
    ("objective", "loss_function"),
    ("learning_rate", "eta"),
    ("border_count", "max_bin"),
    ("depth", "max_depth"),
    ("rsm", "colsample_bylevel"),
    ("random_seed", "random_state"),
    ("l2_leaf_reg", "reg_lambda"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
)


def _bootstrap(kind: str) -> Need:
    def holds(params: p.Params, task: Task) -> bool:
        is_bayesian = task == "multiclass" or params.get("task_type") == "GPU"
        chosen: str = params.get("bootstrap_type", "Bayesian" if is_bayesian else "MVS")
        return chosen == kind

    return Need(f"`bootstrap_type: {kind}`", holds)


RULES = p.ParameterRules(
    library="CatBoost",
    names=p.main_names(inspect.signature(catboost.CatBoostClassifier).parameters, _SYNONYMS),
    objectives={
        "regression": "RMSE MAE Huber Quantile Expectile LogCosh Lq MAPE",
        "binary": "Logloss CrossEntropy Focal",
        "multiclass": "MultiClass",
    },
    absolute="MAE",
    refused={
        p.SEED: "random_seed",
        p.THREADS: "thread_count",
        p.METRIC: "eval_metric custom_metric custom_loss metric_period od_type od_pval "
        "use_best_model best_model_min_trees eval_fraction",
        p.DATA: "cat_features text_features embedding_features classes_count class_names "
        "target_border allow_const_label",
        p.FILE: "input_borders output_borders train_dir snapshot_file",
        p.UNUSED: "allow_writing_files save_snapshot snapshot_interval name metadata callback "
        "tokenizers dictionaries feature_calcers text_processing final_ctr_computation_mode "
        "device_config sampling_unit ctr_history_unit",
    },
    needs={
        "min_data_in_leaf": Need(
            "`grow_policy: Depthwise` or Lossguide",
            lambda params, _: params.get("grow_policy", "SymmetricTree") != "SymmetricTree",
        ),
        "bagging_temperature": _bootstrap("Bayesian"),
        "mvs_reg": _bootstrap("MVS"),
        "fold_len_multiplier": p.set_to("boosting_type", "Ordered"),
        "model_shrink_mode": p.any_set(
            "a `model_shrink_rate`", "model_shrink_rate langevin posterior_sampling"
        ),
        "penalties_coefficient": p.any_set(
            "feature penalties", "first_feature_use_penalties per_object_feature_penalties"
        ),
        _ON_GPU: p.set_to("task_type", "GPU"),
    },
    untried="monotone_constraints feature_weights first_feature_use_penalties "
    "per_object_feature_penalties per_float_feature_quantization per_feature_ctr "
    "ignored_features fixed_binary_splits class_weights",
)
