# Every model on year, with its defaults
datasets: [year]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
