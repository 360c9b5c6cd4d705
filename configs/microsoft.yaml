# Every model on microsoft, with its defaults
datasets: [microsoft]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
