"""XGBoost's parameters: which exist, which the harness owns, and which need others.

XGBoost itself reports a key that belongs to another objective or booster, when it trains.
"""

import xgboost

from qfbench.models.boosters import parameters as p
from qfbench.models.boosters.parameters import Need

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
        p.UNUSED: "callbacks feature_weights importance_type validate_parameters",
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
    # A low verbosity would hide the very warnings that the trial is for.
    untried="monotone_constraints interaction_constraints verbosity",
)
