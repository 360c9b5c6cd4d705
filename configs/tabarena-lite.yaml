# TabArena's 51 tasks, on the first fold of each: first `qfbench download openml-suite:457`
#
# A task's own three splits are its first fold. For all folds and repeats, add `--folds official`.
# The metrics are TabArena's. Its leaderboard also bags and tunes each model, which this does not.
datasets: ["openml-suite:457"]
metric: {binary: auc, multiclass: log_loss, regression: rmse}
limits: {time: 1h}
models: [forest, forest-plus, node, lightgbm-strong, xgboost-strong, catboost-strong, mlp, tabm, realmlp]
