"""CatBoost's parameters: which exist, which the harness owns, and which need others.

CatBoost itself refuses most combinations that make no sense, when it trains.
"""

import inspect

import catboost

from qfbench.models.boosters import parameters as words
from qfbench.models.boosters.parameters import ROUNDS, WAIT, Need, Params, Vocabulary
from qfbench.task.table import Task

#: Those whose raw output is the target's value or a logit. The first is the default.
OBJECTIVES = {
    "regression": "RMSE MAE Huber Quantile Expectile LogCosh Lq MAPE",
    "binary": "Logloss CrossEntropy Focal",
    "multiclass": "MultiClass",
}

#: What `Pool.quantize` must be told, as training then finds the bins made.
BINNING = (
    "border_count",
    "feature_border_type",
    "per_float_feature_quantization",
    "nan_mode",
    "ignored_features",
    "sparse_features_conflict_fraction",
    "dev_efb_max_buckets",
    "task_type",
    "used_ram_limit",
    "random_seed",
)

_SYNONYMS = (
    (ROUNDS, "iterations", "num_boost_round", "num_trees"),
    (WAIT, "od_wait"),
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


def _on_gpu(params: Params, _: Task) -> bool:
    return params.get("task_type") == "GPU"


def _shrinks(params: Params, _: Task) -> bool:
    return any(key in params for key in ("model_shrink_rate", "langevin", "posterior_sampling"))


VOCABULARY = Vocabulary(
    library="CatBoost",
    names=words.main_names(inspect.signature(catboost.CatBoostClassifier).parameters, _SYNONYMS),
    reserved=words.reserve(
        ("random_seed", words.SEED),
        ("thread_count", words.THREADS),
        (
            "eval_metric custom_metric custom_loss metric_period od_type od_pval use_best_model "
            "best_model_min_trees eval_fraction",
            words.METRIC,
        ),
        (
            "cat_features text_features embedding_features classes_count class_names "
            "target_border allow_const_label",
            words.DATA,
        ),
        ("input_borders output_borders train_dir snapshot_file", "names a file. Remove it."),
        (
            "allow_writing_files save_snapshot snapshot_interval name metadata callback "
            "tokenizers dictionaries feature_calcers text_processing final_ctr_computation_mode "
            "device_config sampling_unit ctr_history_unit",
            words.UNUSED,
        ),
    ),
    needs=(
        Need(
            "min_data_in_leaf",
            "`grow_policy: Depthwise` or Lossguide",
            lambda params, _: params.get("grow_policy", "SymmetricTree") != "SymmetricTree",
        ),
        Need(
            "bagging_temperature",
            "`bootstrap_type: Bayesian`",
            lambda params, task: (
                params.get("bootstrap_type", "Bayesian" if task == "multiclass" else "MVS")
                == "Bayesian"
            ),
        ),
        Need(
            "mvs_reg",
            "`bootstrap_type: MVS`",
            lambda params, task: (
                params.get("bootstrap_type", "Bayesian" if task == "multiclass" else "MVS") == "MVS"
            ),
        ),
        Need(
            "fold_len_multiplier",
            "`boosting_type: Ordered`",
            lambda params, _: params.get("boosting_type") == "Ordered",
        ),
        Need("model_shrink_mode", "a `model_shrink_rate`", _shrinks),
        Need(
            "penalties_coefficient",
            "feature penalties",
            lambda params, _: any(key.endswith("_penalties") for key in params),
        ),
        Need(
            "devices gpu_ram_part pinned_memory_size gpu_cat_features_storage data_partition",
            "`task_type: GPU`",
            _on_gpu,
        ),
    ),
    untried=frozenset(
        {
            "monotone_constraints",
            "feature_weights",
            "first_feature_use_penalties",
            "per_object_feature_penalties",
            "per_float_feature_quantization",
            "per_feature_ctr",
            "ignored_features",
            "fixed_binary_splits",
            "class_weights",
        }
    ),
)
