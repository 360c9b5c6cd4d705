# Every model on yahoo, with its defaults
datasets: [yahoo]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
