"""XGBoost's parameters: which exist, which the harness owns, and which need others.

XGBoost itself reports a key that belongs to another objective or booster, when it trains.
"""

import xgboost

from qfbench.models.boosters import parameters as words
from qfbench.models.boosters.parameters import ROUNDS, Need, Vocabulary

#: Those that predict the target's value or a probability. The first is the default.
OBJECTIVES = {
    "regression": "reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
    "reg:quantileerror reg:gamma reg:tweedie reg:logistic count:poisson",
    "binary": "binary:logistic reg:logistic",
    "multiclass": "multi:softprob",
}

# The scikit-learn class lists the common keys. These are the rest.
_RARER = (
    "rate_drop one_drop skip_drop sample_type normalize_type huber_slope quantile_alpha "
    "tweedie_variance_power max_cached_hist_node sparse_threshold boost_from_average num_class "
    "updater process_type refresh_leaf seed_per_iteration disable_default_eval_metric"
)
_SYNONYMS = (
    (ROUNDS, "num_boost_round", "num_round"),
    ("learning_rate", "eta"),
    ("gamma", "min_split_loss"),
    ("reg_lambda", "lambda"),
    ("reg_alpha", "alpha"),
    ("seed", "random_state"),
    ("nthread", "n_jobs"),
)

VOCABULARY = Vocabulary(
    library="XGBoost",
    names=words.main_names([*xgboost.XGBRegressor().get_params(), *_RARER.split()], _SYNONYMS),
    reserved=words.reserve(
        ("seed seed_per_iteration", words.SEED),
        ("nthread", words.THREADS),
        ("eval_metric disable_default_eval_metric", words.METRIC),
        ("num_class enable_categorical feature_types missing", words.DATA),
        ("updater process_type refresh_leaf", "works on existing trees. Use `tree_method`."),
        ("callbacks feature_weights importance_type validate_parameters", words.UNUSED),
    ),
    needs=(
        Need(
            "max_bin max_leaves grow_policy",
            "`tree_method: hist` or approx",
            lambda params, _: params.get("tree_method") != "exact",
        ),
        Need("sampling_method", "a `subsample`", lambda params, _: "subsample" in params),
        Need("multi_strategy", "several classes", lambda _, task: task == "multiclass"),
        Need("scale_pos_weight", "two classes", lambda _, task: task == "binary"),
    ),
    # A low verbosity would hide the very warnings that the trial is for.
    untried=frozenset({"monotone_constraints", "interaction_constraints", "verbosity"}),
)
