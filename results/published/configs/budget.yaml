# Five minutes for each model alone: what a budget of five minutes for all of them is measured against
datasets: [large-groceries, large-fremtpl2]
limits: {time: 5m}
models: [lightgbm-strong, xgboost-strong, catboost-strong, forest-plus]
