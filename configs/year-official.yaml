# Every model on year-official, with its defaults
datasets: [year-official]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
