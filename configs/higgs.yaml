# Every model on higgs, with its defaults
datasets: [higgs]
seeds: [0, 1, 2]
models: [catboost, xgboost, lightgbm, node, mgbdt, forest, forest-plus]
