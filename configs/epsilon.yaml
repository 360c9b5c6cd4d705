# Every model on epsilon, with its defaults
datasets: [epsilon]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
